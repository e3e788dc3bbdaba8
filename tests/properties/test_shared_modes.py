"""Queries in all output modes read one slices operator, and each gives what the oracle gives for it alone."""

import random

import pytest

import temporal as tp
from tests import oracle
from tests.oracle.changes import Fold
from tests.properties.comparing import assert_same
from tests.properties.harness import for_engine, from_engine
from tests.properties.scenarios import build
from tests.properties.thresholds import lowered

MODES = ("final", "speculative", "eager")
SOURCES = {
    "points": 'tp.points("a", time="t", lateness=12)',
    "intervals": 'tp.intervals("a", start="t", end="until", lateness=12)',
    "changes": 'tp.changes("a", lateness=12)',
}
FAMILIES = {
    "edges": ["tp.Tumbling(4, offset=1)", "tp.Hopping(7, 3)", "tp.Hopping(2, 5)", "tp.Session(3)"],
    "ticks": ["tp.Trailing(5)", "tp.Trailing(2)"],
    "endpoints": ["tp.Snapshot()"],
}
AGGREGATES = 'n=agg.count(), s=agg.sum("v"), hi=agg.max("v"), m=agg.median("v")'


def pushes(kind, draw):
    """Disordered events, none of them late. As changes, some are deleted or get another end."""
    now, live = 0, []
    for _ in range(12):
        items = []
        for _ in range(draw.choice([1, 3, 9])):
            now += draw.choice([0, 0, 1, 2, 7])
            start, payload = now - draw.randrange(6), {"k": draw.randrange(2), "v": draw.randrange(-9, 9)}
            end = start + draw.choice([1, 2, 5, 20])
            if kind != "changes":
                items.append({"t": start, "until": end, **payload})
                continue
            items.append(oracle.Insert(start, end, payload))
            live = [each for each in [*live, items[-1]] if each.start >= now - 12]
            if draw.random() < 0.4:
                old = live.pop(draw.randrange(len(live)))
                new_end = draw.choice([old.start, old.end - 1, old.end + 4])
                items.append(oracle.Retract(old.start, old.end, new_end, old.payload))
        yield items


def started(queries):
    engine = tp.Engine()
    return engine, {each: engine.start(stream, each[1], name=str(each)) for each, stream in queries.items()}


def read_into(outputs, running):
    for each, query in running.items():
        for change in query.read():
            assert each[1] != "final" or not isinstance(change, tp.Retract), each
            outputs[each].take(from_engine(change))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize("grain", FAMILIES)
def test_all_modes_share_slices_and_give_what_each_would_alone(grain, kind, seed):
    def stream(window, api):
        return build(f'{SOURCES[kind]}.group_by("k").window({window}).aggregate({AGGREGATES})', api)

    queries = {(window, emit): stream(window, tp) for window in FAMILIES[grain] for emit in MODES}
    expected = {window: oracle.Run(stream(window, oracle)) for window in FAMILIES[grain]}
    outputs, outputs_alone = ({each: Fold() for each in queries} for _ in range(2))
    with lowered(f"{grain} {kind}", chance=seed / 2):
        (engine, running), alone = started(queries), [started({each: queries[each]}) for each in queries]
        for number, items in enumerate(pushes(kind, random.Random(f"{grain} {kind} {seed}"))):
            if number == 6:
                snapshot, (engine, running) = engine.snapshot(), started(queries)
                engine.restore(snapshot)
            engine.push("a", for_engine(items))
            read_into(outputs, running)
            for own_engine, own_query in alone:
                own_engine.push("a", for_engine(items))
                read_into(outputs_alone, own_query)
            for window, run in expected.items():
                run.push("a", items)
                assert_same(outputs[window, "eager"].events, run.history().events, f"{window} after push {number}")
            for each in queries:
                assert_same(outputs[each].events, outputs_alone[each].events, f"{each} after push {number}")
                assert outputs[each].cti == outputs_alone[each].cti, each

            operators = [each["operator"] for each in engine.stats()["operators"]]
            assert sum(each.startswith("slices") for each in operators) == 1, engine.explain()
        engine.finish()
        read_into(outputs, running)
    for (window, emit), output in outputs.items():
        assert_same(output.events, expected[window].history().events, f"{window}, {emit}")


def test_restored_events_are_cut_at_the_edges_of_every_query():
    windows = {size: tp.changes("a").window(tp.Tumbling(size)) for size in (10, 4)}
    queries = {(size, "final"): each.aggregate(n=tp.agg.count()) for size, each in windows.items()}
    before, _ = started(queries)
    before.push("a", [tp.Insert(31, 32, {"v": 1}), tp.Insert(35, 36, {"v": 1})])
    engine, running = started(queries)
    engine.restore(before.snapshot())
    engine.finish()
    assert tp.history(running[4, "final"].read()).to_pydict() == {"_start": [28, 32], "_end": [32, 36], "n": [1, 1]}
