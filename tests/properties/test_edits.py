"""A query that is edited at a restore gives a valid stream, whose history is right on both sides of the edit.

Each row says in `era` how many edits came before it. So one query of the oracle can tell what a mix of old and new is.
"""

import math
import random
from collections import Counter

import pytest

import temporal as tp
from tests import oracle
from tests.oracle.changes import Fold, ticks
from tests.properties import test_late_starters as late
from tests.properties.harness import EXAMPLES, SEED
from tests.properties.scenarios import build

pytestmark = pytest.mark.filterwarnings("ignore:A tie between events")

END = 70
COLUMNS = '"k": int, "v": int, "x": int, "era": int'
SCHEMA = f'schema={{"t": int, "u": int, {COLUMNS}}}, lateness=LATENESS'
SOURCES = {
    "a": f'tp.points("a", time="t", {SCHEMA})',
    "b": f'tp.points("b", time="t", {SCHEMA})',
    "spans": f'tp.intervals("spans", start="t", end="u", {SCHEMA})',
    "rates": f'tp.edges("rates", time="t", by="k", delete=col("v") == 0, {SCHEMA})',
    "named": f'tp.changes("named", id="id", schema={{"id": int, {COLUMNS}}})',
    "plain": f'tp.changes("plain", schema={{{COLUMNS}}})',
    "names": 'tp.table("names", schema={"k": int, "w": int, "era": int})',
}
STEPS = [step.replace("join(names,", 'join(names.drop("era"),') for step in late.STEPS]
STEPS += ['X.group_by("k").scan(Trail).select("k", v=col("_start"))', 'X.to_points().to_edges(by="k")']
WINDOWS = [f"tp.{each}" for each in (*late.WINDOWS, "Rows(3)", 'Delimited(col("v") == 3)')]
WINDOWS += [
    'tp.Hopping(6, 3), members="start"',
    'tp.Tumbling(6), timestamps="time_bound"',
    'tp.Tumbling(7), members="end"',
]
TAILS = [
    "",
    '.where(col("v") > 1)',
    '.where(col("v") < 3).with_columns(v=col("v") * 2)',
    '.with_columns(v=col("v") + 9)',
]
TAILS += ['.with_columns(y=col("v") + 1)', '.select("v")']
HEADS = ['col("v") >= 0', 'col("v") > 1', 'col("x") < 2', 'tp.call(is_small, "x")']
AGGREGATES = [
    'agg.max("x")',
    'agg.sum(col("x") * 2)',
    'agg.mean(col("v") + 1)',
    'agg.median("x")',
    'agg.count_distinct("x")',
]
AGGREGATES += ['agg.arg_max("x", "x")', 'agg.variance("x")']
AGGREGATES += [
    f'agg.call({each}, "x")' for each in ("SortedListing", "IncrementalListing", "Checksum", "CompiledChecksum")
]


def each_seed(count):
    return pytest.mark.parametrize("number", range(math.ceil(count * EXAMPLES)))


class Feed:
    """Pushes that are out of order but never late, with an edit before each of the `cuts`."""

    def __init__(self, rng, edits, end=END):
        self._rng, self._live, self._ids = rng, {"named": [], "plain": []}, iter(range(10**6))
        times = range(0, end, 5)
        self.cuts = sorted(rng.sample(times[2:8], edits))
        self.rounds = {now: self._round(now, sum(now >= cut for cut in self.cuts)) for now in times}

    def _round(self, now, era):
        rng, pushes = self._rng, []
        for name in rng.sample(["a", "b", "spans", "rates", "named", "plain"], 6):
            times = [time - rng.randrange(4) for time in sorted(rng.choices(range(now, now + 5), k=rng.randint(1, 4)))]
            values = [{"k": rng.randrange(3), "v": rng.randrange(4), "x": rng.randrange(4), "era": era} for _ in times]
            rows = [{"t": t, "u": t + rng.randint(1, 9)} | each for t, each in zip(times, values, strict=True)]
            pushes.append((name, self._changes(name, rows, now) if name in self._live else rows))
        return pushes

    def _changes(self, name, rows, now):
        rng, live, cti, items = self._rng, self._live[name], now - 4, []
        for row in rows:
            start, end = row.pop("t"), row.pop("u")
            live.append(
                (start, rng.choice([end, end, None]), row | ({"id": next(self._ids)} if name == "named" else {}))
            )
            items.append(("Insert", *live[-1]))
        for start, end, row in [each for each in live if each[1] is None or each[1] >= cti]:
            if rng.random() < 0.3 or (end is None and start < now - 10):
                new_end = max(start, cti + rng.randrange(8))
                if new_end != end:
                    live.remove((start, end, row))
                    live += [(start, new_end, row)] * (new_end > start)
                    items.append(("Retract", start, end, new_end, row))
        return [*items, ("Cti", now + 1)]


def for_api(api, items):
    return [getattr(api, item[0])(*item[1:]) if isinstance(item, tuple) else item for item in items]


def plan(text, api, lateness=4):
    sources = {name: build(each.replace("LATENESS", str(lateness)), api) for name, each in SOURCES.items()}
    return build(text, api, **sources)


def table(era):
    return [{"k": k, "w": 10 * era + n, "era": era} for n, k in enumerate([era % 3, 1])]


def expected(text, feed, rows):
    run = oracle.Run(plan(text, oracle))
    for name, items in [("names", rows), *(push for pushes in feed.rounds.values() for push in pushes)]:
        if name in run.ingresses:
            run.push(name, for_api(oracle, items))
    return run.history().events


def edited_run(texts, feed, rng, *, tables=lambda era: table(0)):
    """The history of a query that becomes each of the texts in turn, and the output's CTI at each edit."""
    emit, optimize = rng.choice(["final", "speculative", "eager"]), rng.random() < 0.8
    engine, fold, ctis = tp.Engine(optimize=optimize), Fold(), []
    query = engine.start(plan(texts[0], tp), emit, name="q")
    sources = engine.stats()["sources"]
    if "names" in sources:
        engine.push("names", tables(0))

    def read():
        while changes := query.read():
            for change in changes:
                assert emit != "final" or not isinstance(change, tp.Retract)
                fold.take(getattr(oracle, type(change).__name__)(*(getattr(change, f) for f in change.__match_args__)))

    for now, pushes in feed.rounds.items():
        if now in feed.cuts or rng.random() < 0.1:
            ctis += [engine.stats()["queries"]["q"]["cti"]] * (now in feed.cuts)
            saved, engine = engine.snapshot(), tp.Engine(optimize=optimize)
            query = engine.start(plan(texts[len(ctis)], tp, 4 + len(ctis) % 2), emit, name="q")
            engine.restore(saved, evolve=True, tables={"names": tables(len(ctis))} if "names" in sources else None)
        for name, items in pushes:
            if name in sources:
                engine.push(name, for_api(tp, items))
        if rng.random() < 0.5:
            read()
    engine.finish()
    read()
    return fold.events, [-oracle.OPEN if cti is None else cti for cti in ctis], emit


def events_of(query):
    rows = tp.history(query.read()).to_pylist()
    return [oracle.Event(row.pop("_start"), ticks(row.pop("_end")), row) for row in rows]


def alive(events, time):
    return Counter(tuple(event.payload.items()) for event in events if event.start <= time < event.end)


def history(events):
    return Counter((event.start, event.end, *event.payload.items()) for event in events)


def random_body(rng, depth, leaves, step=None):
    if not depth:
        return f'{rng.choice(leaves)}.select("k", "v")'
    inputs = random_body(rng, depth - 1, leaves), random_body(rng, rng.randrange(depth), leaves)
    return (step or rng.choice(STEPS)).replace("X", inputs[0]).replace("Y", inputs[1])


@each_seed(len(STEPS))
def test_the_last_steps(number):
    rng = random.Random(f"{SEED} {number}")
    body = random_body(rng, rng.randint(1, 2), ["a", "b", "spans", "rates", "named"], STEPS[number % len(STEPS)])
    # A filter on a key runs ahead of the operators, so the other keys have no state to go on from.
    tails = [
        rng.choice(TAILS),
        rng.choice([*TAILS, '.where(col("k") > 0)', '.with_columns(v=col("_end").fill_null(0))']),
    ]
    texts, feed = [body + tail for tail in tails], Feed(rng, 1)
    found, (cut,), emit = edited_run(texts, feed, rng)
    old, new = (expected(text, feed, table(0)) for text in texts)
    is_reissued = emit != "final" and body.endswith(f"(tp.Hopping(6, 2)){late.SUM}")
    for time in range(-10, END + 20):
        got, before, after = (alive(events, time) for events in (found, old, new))
        if time < cut:
            assert got == before, (texts, emit, time)
        elif is_reissued and time >= cut + 6:
            assert got == after, (texts, emit, time)
        else:
            assert not got - (before + after), (texts, emit, time)
            assert after & before <= got or "with_columns" in "".join(tails), (texts, emit, time)
            assert got.total() == before.total() or "where" in "".join(tails), (texts, emit, time)
    assert history(e for e in found if e.start >= END - 5) == history(e for e in new if e.start >= END - 5), texts


@each_seed(len(STEPS))
def test_earlier_filters_and_formulas(number):
    rng = random.Random(f"{SEED} {number}")
    source = rng.choice(["a", "spans", "named", "plain", "plain"])
    body = random_body(rng, rng.randint(1, 2), ["HEAD", "HEAD", "HEAD", "b", "rates"], STEPS[number % len(STEPS)])
    body += f'.group_by("k").window(tp.Tumbling(9)){late.SUM}'
    feed, tests, step = Feed(rng, 2), rng.choices(HEADS, k=3), rng.randrange(2)
    heads = [f'{source}.where({test}).with_columns(v=col("v") + {era * step})' for era, test in enumerate(tests)]
    texts = [body.replace("HEAD", head) for head in heads]
    either = " | ".join(f'((col("era") == {era}) & ({test}))' for era, test in enumerate(tests))
    mixed = body.replace("HEAD", f'{source}.where({either}).with_columns(v=col("v") + col("era") * {step})')
    assert history(edited_run(texts, feed, rng)[0]) == history(expected(mixed, feed, table(0))), texts


@each_seed(len(STEPS))
def test_steps_between_operators(number):
    """What the edit mixes has no one right answer. But the stream is valid, and in the end that of the new query."""
    rng = random.Random(f"{SEED} {number}")
    leaves = [f'{each}.select("k", "v"){{}}' for each in rng.sample(["a", "spans", "named", "plain"], k=3)]
    steps = [STEPS[number % len(STEPS)], rng.choice(STEPS)]
    inner, outer = (each.replace("{", "{{").replace("}", "}}").replace("Y", leaves.pop()) for each in steps)
    body = outer.replace("X", inner.replace("X", leaves[0]) + "{}") + "{}"
    texts, feed = [body.format(*rng.choices(TAILS[:4], k=5)) for _ in range(3)], Feed(rng, 2, end=120)
    found, new = edited_run(texts, feed, rng)[0], expected(texts[-1], feed, table(0))
    if not any(word in body for word in ("scan", "to_edges", "clip_by", "Count", "Session", "merge", "sustained")):
        assert history(e for e in found if e.start >= 105) == history(e for e in new if e.start >= 105), texts


@each_seed(4 * len(WINDOWS))
def test_aggregates_that_come_and_go(number):
    rng = random.Random(f"{SEED} {number}")
    spec, feed = WINDOWS[number % len(WINDOWS)], Feed(rng, 2)
    window = f'{rng.choice(["a", "spans", "named", "plain"])}.group_by("k").window({spec})'
    kept, (gone, first, second) = 'agg.sum(col("v") + 1)', rng.sample(AGGREGATES, 3)
    lists = [f"gone={gone}, s={kept}", f"first={first}, s={kept}", f"second={second}, first={first}, total={kept}"]
    texts = [f"{window}.aggregate({each})" for each in lists]
    found, _, emit = edited_run(texts, feed, rng)
    every = f'gone={gone}, first={first}, second={second}, s={kept}, total={kept}, era=agg.min("era")'
    whole = expected(f"{window}.aggregate({every})", feed, [])
    for time in range(-10, END + 20):
        got, right = ([e for e in events if e.start <= time < e.end] for events in (found, whole))
        assert len(got) == len(right), (texts, emit, time)
        for event in got:
            assert any(fits(event, each, feed.cuts) for each in right), (texts, emit, event, right)


def fits(event, right, cuts):
    """An added aggregate is null if the window has a member from before the edit, and right if it began long after."""
    for name, value in event.payload.items():
        era = {"first": 1, "second": 2}.get(name, 0)
        is_partial, may_be_null = right.payload["era"] < era, era and right.start < cuts[era - 1] + 20
        if value != (None if is_partial else pytest.approx(right.payload[name])) and not (
            may_be_null and value is None
        ):
            return False
    return True


@each_seed(len(late.STEPS))
def test_a_query_that_builds_on_a_running_window(number):
    rng = random.Random(f"{SEED} {number}")
    spec = rng.choice(["tp.Tumbling(4)", "tp.Hopping(6, 2)", 'tp.Tumbling(3), timestamps="end"', "tp.Session(2)"])
    body = f'{rng.choice(["a", "spans", "named", "rates"])}.group_by("k").window({spec}){late.SUM}'
    text = STEPS[number % len(late.STEPS)].replace("X", body + rng.choice(TAILS[:4])).replace("Y", 'b.select("k", "v")')
    feed, engine = Feed(rng, 1, end=120), tp.Engine()
    others = {"old": body, "b": 'b.join(names, on="k")'}
    for name, each in others.items():
        engine.start(plan(each, tp), name=name)
    for now, pushes in {-1: [("names", table(0))], **feed.rounds}.items():
        if now in (feed.cuts[0], feed.cuts[0] + 10):
            saved, engine = engine.snapshot(), tp.Engine()
            query, *_ = (engine.start(plan(each, tp), name=name) for name, each in ({"new": text} | others).items())
            engine.restore(saved)
        for name, items in pushes:
            if name in engine.stats()["sources"]:
                engine.push(name, for_api(tp, items))
    is_exact = "started late" not in engine.explain()
    engine.finish()
    found, whole = history(events_of(query)), history(expected(text, feed, table(0)))
    assert not is_exact or not found - whole, text
    assert not is_exact or "Session" in text or not [row for row in whole - found if row[0] >= 95], text


@each_seed(24)
def test_a_refreshed_table(number):
    rng = random.Random(f"{SEED} {number}")
    source, how = rng.choice(["a", "spans", "named", "plain"]), ["inner", "left", "semi", "anti"][number % 4]
    rest, feed = rng.choice(["", '.window(tp.Snapshot()).aggregate(n=agg.sum("v"))']), Feed(rng, 2)
    text = f'{source}.join(names.drop("era"), on="k", how="{how}"){rest}'
    mixed = f'{source}.join(names, on=["k", "era"], how="{how}"){rest}'
    found = edited_run([text] * 3, feed, rng, tables=table)[0]
    assert history(found) == history(expected(mixed, feed, table(0) + table(1) + table(2))), text


@each_seed(len(STEPS))
def test_a_query_that_extends_another(number):
    rng = random.Random(f"{SEED} {number}")
    body = random_body(rng, 1, ["a", "b", "spans", "rates", "named"], STEPS[number % len(STEPS)])
    body = rng.choice([body + '.to_points().to_edges(by="k")', f'{body}.group_by("k").window(tp.Snapshot()){late.SUM}'])
    emit, feed, text = rng.choice(["final", "speculative", "eager"]), Feed(rng, 1), body + rng.choice(TAILS)
    engine = tp.Engine()
    engine.start(plan(body, tp), emit, name="old")
    sources = engine.stats()["sources"]
    for now, pushes in {-1: [("names", table(0))], **feed.rounds}.items():
        if now in feed.cuts:
            saved, cut, engine = engine.snapshot(), engine.stats()["queries"]["old"]["cti"], tp.Engine()
            query, old = engine.start(plan(text, tp), emit, name="new"), engine.start(plan(body, tp), emit, name="old")
            engine.restore(saved)
        for name, items in pushes:
            if name in sources:
                engine.push(name, for_api(tp, items))
    engine.finish()
    # The old query had given its final results already.
    since = feed.cuts[0] if emit == "final" else -10 if cut is None else cut
    for each, written, first in ((query, text, since), (old, body, -10)):
        found = events_of(each)
        whole = expected(written, feed, table(0))
        assert not history(found) - history(whole), (written, emit)
        assert all(alive(found, time) == alive(whole, time) for time in range(first, END + 20)), (written, emit)
