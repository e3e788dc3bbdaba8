"""Long feeds of inexact floats against DuckDB. The oracle's feeds are too small to meet such sizes and rounding."""

import functools
import itertools

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import temporal as tp
from temporal import agg

EVENTS, KEYS, LATENESS = 100_000, 20, 300
SOURCES = {
    "points": tp.points("s", time="a", lateness=LATENESS),
    "intervals": tp.intervals("s", start="a", end="b", lateness=LATENESS),
    "changes": tp.changes("s", lateness=LATENESS),
}


def hopping(size, hop):
    spans = f"""
        SELECT n * {hop} AS low, low + {size} AS high, k, v
        FROM events, unnest(range(floor((a - {size}) / {hop})::BIGINT + 1, (b - 1) // {hop} + 1)) AS numbers(n)"""
    return tp.Hopping(size, hop), spans


def sessions(gap):
    last = "if(b = a + 1, a, b)"  # the gap counts from an event's end, or from the start of a point
    spans = f"""
        WITH reached AS (
            SELECT *, max({last} + {gap}) OVER earlier AS reach
            FROM events WINDOW earlier AS (PARTITION BY k ORDER BY a RANGE UNBOUNDED PRECEDING EXCLUDE GROUP)
        ), numbered AS (SELECT *, count(*) FILTER (a > reach) OVER (PARTITION BY k ORDER BY a) AS session FROM reached)
        SELECT min(a) OVER own AS low, max({last} + {gap}) OVER own AS high, k, v
        FROM numbered WINDOW own AS (PARTITION BY k, session)"""
    return tp.Session(gap), spans


def overlapping(windows):
    """Each window with its members. The join goes through blocks of time, since a plain range join is slow."""
    return f"""
        WITH windows AS ({windows}),
        w AS (SELECT *, unnest(range(low // 64, (high - 1) // 64 + 1)) AS block FROM windows WHERE high IS NOT NULL),
        e AS (SELECT *, unnest(range(a // 64, (b - 1) // 64 + 1)) AS block FROM events)
        SELECT low, high, k, v FROM w JOIN e USING (k, block)
        WHERE a < high AND b > low AND block = greatest(a, low) // 64"""


def snapshots():
    return tp.Snapshot(), overlapping("""
        SELECT k, t AS low, lead(t) OVER (PARTITION BY k ORDER BY t) AS high
        FROM (SELECT k, a AS t FROM events UNION SELECT k, b FROM events)""")


def trailing(size):
    return tp.Trailing(size), overlapping(f"SELECT DISTINCT k, a + 1 - {size} AS low, a + 1 AS high FROM events")


@functools.cache
def feed_and_history(kind):
    """The rows to push, a little out of order, and the events that they leave standing."""
    draw = np.random.default_rng(13)
    arrival = 1000 + np.arange(EVENTS)
    start = arrival - draw.integers(0, 100, EVENTS)
    length = np.where(draw.random(EVENTS) < 0.002, 5000, draw.integers(1, 120, EVENTS))
    end = start + (1 if kind == "points" else length)
    payload = {
        "k": draw.integers(0, KEYS, EVENTS),
        "v": draw.normal(0.1, 1, EVENTS) * 10.0 ** draw.integers(-3, 4, EVENTS),
    }
    if kind != "changes":
        events = pa.table({"a": start, "b": end, **payload})
        return events, events

    is_revised, is_deleted = (chance := draw.random(EVENTS)) < 0.2, chance < 0.1
    payload["v"][chance < 0.01] = 1e18  # subtracting one of these from a sum would wipe out the other values
    new_end = np.where(is_deleted, start, np.where(is_revised, start + draw.integers(1, 120, EVENTS), end))
    is_revised &= new_end != end
    changes = {"_start": start, "_end": end, "_new_end": new_end, **payload}
    inserts = pa.table({"_kind": ["insert"] * EVENTS, **changes, "_new_end": pa.nulls(EVENTS, pa.int64())})
    retractions = pa.table({"_kind": ["retract"] * EVENTS, **changes}).filter(is_revised)
    arrival = np.append(arrival, (arrival + draw.integers(1, 150, EVENTS))[is_revised])
    feed = pa.concat_tables([inserts, retractions]).take(np.argsort(arrival, kind="stable"))
    return feed, pa.table({"a": start, "b": new_end, **payload}).filter(~is_deleted)


def streamed(stream, feed, emit, sizes):
    """The history of the output, with a restore into a new engine halfway."""
    engine, output, pushed = tp.Engine(), [], 0
    engine.start(stream, emit, sink=output.append)
    for size in itertools.cycle(sizes):
        if pushed >= len(feed):
            break
        engine.push("s", feed.slice(pushed, size))
        if pushed < len(feed) // 2 <= pushed + size:
            snapshot, engine = engine.snapshot(), tp.Engine()
            engine.start(stream, emit, sink=output.append)
            engine.restore(snapshot)
        pushed += size
    engine.finish()
    return tp.history(output)


SMALL, LARGE, MIXED = (700,), (30_000,), (1, 9000, 40, 2500)
RUNS = {
    "tumbling points": (hopping(500, 500), "points", "final", LARGE),
    "tumbling changes": (hopping(500, 500), "changes", "eager", SMALL),
    "hopping points": (hopping(1000, 150), "points", "speculative", SMALL),
    "hopping intervals": (hopping(1000, 150), "intervals", "eager", MIXED),
    "hopping changes": (hopping(1000, 150), "changes", "final", MIXED),
    "sessions points": (sessions(40), "points", "final", MIXED),
    "sessions intervals": (sessions(10), "intervals", "eager", LARGE),
    "sessions changes": (sessions(10), "changes", "speculative", SMALL),
    "snapshots intervals": (snapshots(), "intervals", "final", LARGE),
    "snapshots changes": (snapshots(), "changes", "speculative", MIXED),
    "trailing points": (trailing(200), "points", "speculative", MIXED),
    "trailing changes": (trailing(200), "changes", "final", SMALL),
}


@pytest.mark.filterwarnings("error::temporal.TemporalWarning")
@pytest.mark.parametrize("run", RUNS)
def test_a_long_feed_gives_what_duckdb_does(run):
    (spec, members), kind, emit, sizes = RUNS[run]
    feed, events = feed_and_history(kind)
    windows = SOURCES[kind].group_by("k").window(spec)
    stream = windows.aggregate(n=agg.count(), top=agg.max("v"), total=agg.sum("v"), mean=agg.mean("v"))
    found = streamed(stream, feed, emit, sizes).sort_by([("k", "ascending"), ("_start", "ascending")])
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.register("events", events)
        expected = connection.sql(f"""
            SELECT low AS _start, high AS _end, k, count(*) AS n, max(v) AS top, fsum(v) AS total, sum(abs(v)) AS scale
            FROM ({members}) GROUP BY ALL ORDER BY k, low""").fetchnumpy()

    assert len(found) > 1000
    for name in ("_start", "_end", "k", "n", "top"):
        np.testing.assert_array_equal(found[name], expected[name], err_msg=name)
    # Rounding is bounded by the members' magnitudes, however much they cancel.
    for total in (found["total"].to_numpy(), found["mean"].to_numpy() * expected["n"]):
        np.testing.assert_array_less(np.abs(total - expected["total"]), 1e-13 * expected["scale"])
