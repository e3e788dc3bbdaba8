"""Backfills a scenario's history in partitions, carries on in one engine, and holds the whole to `tp.evaluate`."""

import functools
import itertools
import random
import re
import warnings

import cloudpickle
import pyarrow as pa
import pyarrow.compute as pc

import temporal as tp
from temporal import hosting
from temporal.hosting import backfill
from tests import oracle
from tests.oracle.changes import Fold, fold, ticks
from tests.properties.comparing import assert_same
from tests.properties.harness import FAR, SEED, from_engine
from tests.properties.scenarios import build
from tests.properties.strategies import FLOATS, INTEGERS
from tests.properties.thresholds import lowered

SOURCES = {
    "points": functools.partial(tp.points, time="t"),
    "intervals": functools.partial(tp.intervals, start="t", end="u"),
    "edges": functools.partial(tp.edges, time="t", by="k", delete=tp.col("v") == 0),
    "changes": functools.partial(tp.changes, clock="int"),
    "corrections": functools.partial(tp.changes, id="id", clock="int"),
}
PAYLOAD = {"k": pa.string(), "v": pa.int64(), "x": pa.float64(), "n": pa.int64()}
LAST_START, PARTITION = 30, "_partition"


def run_stages(stage, data, draw):
    """A host that splits rows at random, and runs no partition that is empty."""
    if feed := stage.source:
        rows = data[feed.name].select(feed.columns)
        if feed.together_by:
            shares = pa.array([hash(each or 0) % 3 for each in rows[feed.together_by[-1]].to_pylist()], pa.int64())
        else:
            shares = pa.array(sorted(draw.choices(range(3), k=len(rows))), pa.int64())
    else:
        rows = pa.concat_tables(run_stages(each, data, draw) for each in stage.inputs)
        rows = rows.take(pa.array(draw.sample(range(len(rows)), len(rows)), pa.int64()))
        rows = rows.sort_by([("bucket", "ascending"), ("sequence", "ascending")])
        shares = pc.bit_wise_and(rows["bucket"], 1)
    shipped, partitions = (
        cloudpickle.loads(cloudpickle.dumps(stage)),
        (rows.filter(pc.equal(shares, n)) for n in range(3)),
    )
    batches = [
        batch
        for n, each in enumerate(partitions)
        if len(each)
        for batch in hosting.run_stage(shipped, each.to_batches(7), partition=n)
    ]
    return pa.Table.from_batches(batches, stage.schema)


def backfilled(query, data, until, draw):
    """The settled rows, and the snapshot."""
    last = backfill.cut(query, {name: rows.schema for name, rows in data.items()}, 3, until=until, hands_over=True)
    given = run_stages(last, data, draw)
    settled = given.filter(pc.is_null(given[backfill.STATE])).drop_columns(backfill.STATE)
    return settled, backfill.merged(query, last, given[backfill.STATE].drop_null().to_pylist())


def events_of(rows):
    return [oracle.Event(row.pop("_start"), ticks(row.pop("_end")), row) for row in rows.to_pylist()]


def random_payload(draw):
    values = ["p", "p", "q", "r", "s", None], INTEGERS, FLOATS, [0, 1, 2]
    return dict(zip(PAYLOAD, map(draw.choice, values), strict=True))


def random_rows(kind, draw):
    """A source's rows in any order, and the sync time of each. The changes to one event come in order of those."""
    rows = []
    for number, start in enumerate([*draw.choices(range(LAST_START), k=draw.choice([1, 12, 25])), LAST_START]):
        end, payload = draw.choice([None, *(start + n for n in (1, 2, 3, 4, 6, 9, 17))]), random_payload(draw)
        if kind not in ("changes", "corrections"):
            rows.append((start, {"t": start, "u": end} | payload))
            continue
        change, sync = {"_start": start, "_end": end, "id": number} | payload, start
        rows.append((start, change | {"_kind": "insert"}))
        while draw.random() < 0.4 and (new_end := sync + draw.choice([0, 1, 2, 5, 11])) != end != start:
            sync = min(new_end, ticks(end))
            rows.append((sync, change | {"_kind": "retract", "_end": end, "_new_end": (end := new_end)}))
    times = {"t": pa.int64(), **({"u": pa.int64()} if kind == "intervals" else {})}
    if kind in ("changes", "corrections"):
        names = "_start", "_end", "_new_end", *(["id"] if kind == "corrections" else [])
        times = {"_kind": pa.string()} | dict.fromkeys(names, pa.int64())
    syncs, rows = zip(*rows, strict=True)
    return pa.Table.from_pylist(rows, pa.schema(times | PAYLOAD)), pa.array(syncs)


def assert_carries_on(text, number, kinds=tuple(SOURCES)):
    """The query reads the sources `a` and `b`, and the table `lookup`."""
    draw, sources, data, syncs = random.Random(f"{SEED} {text} {number}"), {}, {}, {}
    if re.search(r"\blookup\b", text):
        sources["lookup"] = tp.table("lookup")
        data["lookup"] = pa.Table.from_pylist([random_payload(draw) for _ in range(5)], pa.schema(PAYLOAD))
    for name in sorted(set(re.findall(r"""(?<![\w"'])[ab](?![\w"'=])""", text))):
        kind = draw.choice(kinds)
        data[name], syncs[name] = random_rows(kind, draw)
        schema = draw.choice([None, pa.schema(f for f in data[name].schema if not f.name.startswith("_"))])
        sources[name] = SOURCES[kind](name, lateness=1000, order_by=draw.choice([None, None, "n"]), schema=schema)
    with warnings.catch_warnings(), lowered(f"{text} {number}"):
        warnings.filterwarnings("ignore", category=tp.TemporalWarning)
        assert_backfills(build(text, tp, **sources), data, syncs, draw.randrange(5, LAST_START), draw)


def assert_backfills(query, data, syncs, until, draw):
    """`syncs` has the sync times of each source's rows, except a table's."""
    last = backfill.cut(query, {name: rows.schema for name, rows in data.items()}, 3, until=until)
    expected = events_of(tp.evaluate(query, data, until))
    assert_same(events_of(run_stages(last, data, draw)), expected, f"the stages are wrong until {until}")

    bounds, tables = [-FAR, until, until + draw.randrange(1, 9), FAR], {k: data[k] for k in data.keys() - syncs}
    pushes = [
        {name: data[name].filter(pc.and_(pc.greater_equal(sync, a), pc.less(sync, b))) for name, sync in syncs.items()}
        for a, b in itertools.pairwise(bounds)
    ]
    settled, snapshot = backfilled(query, {k: _with_narrow_integers(rows) for k, rows in data.items()}, until, draw)
    expected = events_of(tp.evaluate(query, tables | pushes[0], until))
    assert_same(events_of(settled), expected, f"wrong rows settle at {until}")

    whole = events_of(tp.evaluate(query, tables | {name: [each[name] for each in pushes] for name in syncs}))
    for emit in ("final", "speculative", "eager"):
        partitioned = [name for name in syncs if draw.random() < 0.3]
        fitted = functools.partial(functools.reduce, _with_partitions, partitioned)
        engine, output = tp.Engine(on_reject=_refuse), Fold()
        running = engine.start(fitted(query), emit, name="q")
        engine.restore(backfill.adopted(snapshot, {"q": query}, {"q": emit}, fitted), tables=tables)
        for push, cti in zip(pushes, [until, bounds[2], None], strict=True):  # the history is passed over
            for name, rows in push.items():
                engine.push(
                    name, rows.append_column(PARTITION, pa.repeat(1, len(rows))) if name in partitioned else rows
                )
                engine.advance(name, cti and min(cti, LAST_START))  # a later one would move the horizon
            for change in running.read():
                output.take(from_engine(change))
            if emit == "eager" and cti == until:
                so_far = _eager_results(query, tables | push, until)
                assert_same(events_of(settled) + output.events, so_far, f"eager output does not begin at {until}")
        assert_same(events_of(settled) + output.events, whole, f"{emit} output does not carry on from {until}")


def _eager_results(query, data, until):
    engine = tp.Engine()
    running = engine.start(query, "eager")
    for name, rows in data.items():
        engine.push(name, rows)
    for name in (name for name, source in hosting.declarations(query).items() if source.kind != "table"):
        engine.advance(name, until)
    return fold(map(from_engine, running.read()))


def _with_narrow_integers(rows):
    return rows.cast(pa.schema(field.with_type(pa.int32()) if field.name == "n" else field for field in rows.schema))


def _with_partitions(query, source):
    return hosting.with_partitions(query, source, PARTITION, [0, 1], None)


def _refuse(rejected):
    raise AssertionError(rejected)
