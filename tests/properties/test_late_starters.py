"""A query that starts late gives only rows of the whole answer, and from some time on all of them."""

import random
from collections import Counter

import pytest

import temporal as tp
from tests import oracle
from tests.properties.scenarios import build

pytestmark = pytest.mark.filterwarnings("ignore:A tie between events")

SCHEMA = 'schema={"t": int, "u": int, "k": int, "v": int}, lateness=4'
SOURCES = {
    "a": f'tp.points("a", time="t", {SCHEMA})',
    "b": f'tp.points("b", time="t", {SCHEMA})',
    "spans": f'tp.intervals("spans", start="t", end="u", {SCHEMA})',
    "rates": f'tp.edges("rates", time="t", by="k", delete=col("v") == 0, {SCHEMA})',
    "names": 'tp.table("names", schema={"k": int, "w": int})',
}
LEAVES = ["a", "b", "spans", "rates", "a.with_duration(7)"]
SUM = '.aggregate(v=agg.sum("v"))'
WINDOWS = ["Tumbling(5)", "Hopping(6, 2)", "Snapshot()", "Session(2)", "Trailing(4)", "Count(2)"]
STEPS = [
    *(f'X.group_by("k").window(tp.{window}){SUM}' for window in WINDOWS),
    f'X.group_by("k").window(tp.Tumbling(4), members="start", timestamps="end"){SUM}',
    f'X.group_by("k").window(tp.Tumbling(4), members="end"){SUM}',
    f'X.group_by("k").window(tp.Snapshot(), members="start"){SUM}',
    f'X.group_by("k").window(tp.Snapshot(), timestamps="end"){SUM}',
    f'X.group_by("k").window(tp.Tumbling(6), timestamps="time_bound"){SUM}',
    f'X.group_by("k", expire=3).window(tp.Tumbling(5)){SUM}',
    f'X.group_by("k").window(tp.Tumbling(2)){SUM}.fill(0, limit=3)',
    f'X.group_by("k").window(tp.Hopping(4, 2), timestamps="end"){SUM}.fill("forward", limit=2)',
    'X.where(col("v") > 1)',
    'X.with_columns(v=col("_start"))',
    "X.shift_time(-3)",
    "X.with_duration(4)",
    "X.to_points()",
    'X.to_points("end")',
    "X.with_columns(v=1).distinct()",
    'X.distinct(on="k", within=4)',
    "X.with_columns(v=1).merge_adjacent()",
    "X.with_columns(v=1).sustained(2)",
    'X.top(1, by=col("v") * 3 + col("k"))',
    'X.group_by("k").match("p !q", define={"q": col("v") > 1}, measures={"v": agg.count()}, within=5, '
    'contiguity="skip")',
    'X.group_by("k").match("p !q r", define={"q": col("v") > 2, "r": col("v") < 2}, measures={"v": agg.count()}, '
    'within=6, contiguity="skip", consume="none", timestamps="end")',
    'X.join(names, on="k", how="left").select("k", v=col("w"))',
    f'X.to_points().join(Y.group_by("k").window(tp.Session(2)){SUM}.where(col("v") > 2), on="k", how="left")'
    '.select("k", v=col("v_right"))',
    "X.union(Y)",
    'X.clip_by(Y, on="k")',
    *(
        f'X.asof_join(Y, on="k", tolerance=5, direction="{direction}").select("k", v=col("v_right"))'
        for direction in ("backward", "forward")
    ),
    *(f'X.join(Y, on="k", how="{how}")' for how in ("semi", "anti")),
    *(f'X.join(Y, on="k", how="{how}").select("k", v=col("v_right"))' for how in ("inner", "left", "right", "full")),
    'X.band_join(Y, on="k", before=2, after=4, how="full", time="left").select("k", v=col("v_right"))',
    *(f'X.band_join(Y, on="k", before=3, after=2, how="{how}")' for how in ("semi", "anti")),
    *(
        f'X.band_join(Y, on="k", before=2, after=4, how="left", time="{time}").select("k", v=col("v_right"))'
        for time in ("later", "left", "right")
    ),
    'X.group_by("k").with_columns(v=agg.sum("v").over(5, closed="both"))',
    'X.group_by("k", expire=4).with_columns(v=col("v").lead() + agg.count().over(3))',
    *(f'X.window_join(Y, on="k", before={before}, after=3){SUM}' for before in (4, -2)),
]
START, CAUGHT_UP, END = 30, 95, 120


def random_query(rng, depth, step=None):
    if not depth:
        return f'{rng.choice(LEAVES)}.select("k", "v")'
    step = step or rng.choice(STEPS)
    return step.replace("X", random_query(rng, depth - 1)).replace("Y", random_query(rng, rng.randrange(depth)))


def random_pushes(rng):
    """Out of order, but never late."""
    pushes = [("names", [{"k": 0, "w": 7}, {"k": 1, "w": 8}])]
    for now in range(0, END, 10):
        for name in rng.sample(["a", "b", "spans", "rates"], 4):
            times = [time - rng.randrange(4) for time in sorted(rng.choices(range(now, now + 10), k=rng.randint(3, 9)))]
            rows = [{"t": t, "u": t + rng.randint(1, 9), "k": rng.randrange(3), "v": rng.randrange(4)} for t in times]
            pushes.append((name, rows))
    return pushes


def assert_catches_up(text, rng):
    def plan(api):
        return build(text, api, **{name: build(source, api) for name, source in SOURCES.items()})

    def started(*names):
        engine = tp.Engine(optimize=optimize)
        for name in SOURCES.keys() - {"names"}:
            engine.start(build(SOURCES[name], tp).join(build(SOURCES["names"], tp), on="k"), name=name).stop()
        return engine, [engine.start(plan(tp), emit, name=name) for name in names]

    emit, optimize = rng.choice(["final", "final", "speculative", "eager"]), rng.random() < 0.8
    pushes, run = random_pushes(rng), oracle.Run(plan(oracle))
    start = 1 + 4 * START // 10 + rng.randrange(4)
    restore = rng.choice([start, start + 2, None])
    engine, _ = started("early")
    for number, (name, rows) in enumerate(pushes):
        if number == restore:
            saved, (engine, (_, late)) = engine.snapshot(), started("early", "late")
            engine.restore(saved)
        elif number == start:
            late = engine.start(plan(tp), emit, name="late")
        if name in run.ingresses:
            run.push(name, rows)
            engine.push(name, rows)
    notes = [line for line in engine.explain().splitlines() if "started late" in line and "intervals(" not in line]
    engine.finish()
    found = Counter(tuple(row.values()) for row in tp.history(late.read()).to_pylist())
    if not notes:
        events = run.history().events
        whole = Counter((e.start, None if e.end == oracle.OPEN else e.end, *e.payload.values()) for e in events)
        assert not found - whole, text
        assert not [row for row in whole - found if row[0] >= CAUGHT_UP], text


@pytest.mark.parametrize("number", range(len(STEPS)))
def test_each_operator_alone_and_after_others(number):
    rng = random.Random(number)
    for depth in (1, 2, 3):
        assert_catches_up(random_query(rng, depth, STEPS[number]), rng)
