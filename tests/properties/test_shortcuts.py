"""Shortcuts are held to the oracle on small feeds, and to the general operators on feeds of the size they are for."""

import itertools

import numpy as np
import pyarrow as pa
import pytest

import temporal as tp
from temporal import agg, col
from temporal.operators.shortcuts import bands, budget, ring, sessions, snapshots
from tests.properties.harness import assert_matches_oracle
from tests.properties.modules import CompiledChecksum

SUMS = "n=agg.count(), m=agg.count('v'), s=agg.sum('v'), mean=agg.mean('v')"


@pytest.mark.parametrize(
    ("window", "emit"),
    [
        *((window, emit) for window in ("tp.Tumbling(3)", "tp.Hopping(6, 2, 1)") for emit in ("final", "speculative")),
        ("tp.Session(2)", "final"),
    ],
)
def test_windows_over_points(window, emit):
    query = f"a.group_by('k').window({window}).aggregate({SUMS})"
    assert_matches_oracle(query, examples=80, kinds=("points",), emit=emit, optimize=True)


def test_snapshots():
    query = f"a.group_by('k').window(tp.Snapshot()).aggregate({SUMS})"
    assert_matches_oracle(query, examples=120, kinds=("intervals", "points"), emit="final", optimize=True)


POINTS, OTHERS = (tp.points(name, time="t", lateness=300) for name in "ab")
SPANS = tp.intervals("a", start="t", end="u", lateness=300)
TOTALS = {"n": agg.count(), "whole": agg.sum("i"), "part": agg.sum("v"), "mean": agg.mean("v")}
HOPPING = POINTS.group_by("k").window(tp.Hopping(500, 100)).aggregate(**TOTALS, top=agg.max("v"))
LARGE = {
    "tumbling": (POINTS.group_by("k").window(tp.Tumbling(70)).aggregate(**TOTALS), "final", ring, "_close"),
    "hopping": (HOPPING, "final", ring, "_close"),
    "speculative": (HOPPING, "speculative", ring, "_close"),
    "compiled": (
        POINTS.window(tp.Hopping(90, 30)).aggregate(c=agg.call(CompiledChecksum, "i")),
        "final",
        ring,
        "_close",
    ),
    "sessions": (POINTS.group_by("k").window(tp.Session(9)).aggregate(**TOTALS), "final", sessions, "_sessions"),
    "snapshots": (SPANS.group_by("k").window(tp.Snapshot()).aggregate(**TOTALS), "final", snapshots, "_snapshots"),
    "band": (POINTS.band_join(OTHERS, on="k", before=1, after=3, where=col("i") > 0), "final", bands, "_pairs"),
}


def batches(seed, text_keys):
    """Large batches, in which the keys drift; then a few small ones, on which a shortcut no longer pays."""
    rng, count = np.random.default_rng(seed), 100_000
    time = np.arange(count) // 10 - 4000 - rng.integers(0, 300, count) * (rng.random(count) < 0.2)
    key = pa.array(rng.integers(0, 40, count) + np.arange(count) // 5000)
    value = pa.array(rng.integers(-999, 999, count) / 8, mask=rng.random(count) < 0.1 * seed)
    rows = {"t": time, "u": time + rng.integers(1, 200, count), "k": key.cast(pa.string()) if text_keys else key}
    whole = pa.record_batch(rows | {"i": rng.integers(-9, 99, count), "v": value})
    bounds = [0, 40_000, 75_000, 95_000, *range(95_100, count + 1, 700)]
    return [whole[first:stop] for first, stop in itertools.pairwise(bounds)]


def steps(query, emit, feeds, restore_at=None):
    """After each push, the CTI and the CHT of what that push changed."""
    engine = tp.Engine(workers=2)
    running, output = engine.start(query, emit), []
    for number, round_ in enumerate(zip(*feeds.values(), strict=True)):
        if number == restore_at:
            snapshot, engine = engine.snapshot(), tp.Engine()
            running = engine.start(query, emit)
            engine.restore(snapshot)
        for source, batch in zip(feeds, round_, strict=True):
            engine.push(source, batch)
        output.append(running.read().table)
    engine.finish()
    output.append(running.read().table)
    return [each.sort_by([(name, "ascending") for name in each.schema.names]) for each in output]


@pytest.mark.parametrize(("seed", "restore_at"), [(0, None), (1, 2)])
@pytest.mark.parametrize("name", LARGE)
def test_each_push_gives_what_the_general_operator_gives(name, seed, restore_at, monkeypatch):
    (query, emit, module, kernel), calls = LARGE[name], []
    feeds = {source: batches(seed + n, text_keys=seed) for n, source in enumerate("ab" if name == "band" else "a")}
    original = getattr(module, kernel)
    monkeypatch.setattr(module, kernel, lambda *arguments: calls.append(1) or original(*arguments))
    found = steps(query, emit, feeds, restore_at)
    assert calls

    calls.clear()
    monkeypatch.setattr(budget, "MOST_CELLS", 0)
    monkeypatch.setattr(budget, "LEAST_EVENTS", 10**9)
    monkeypatch.setattr("temporal.runtime.engine.is_small", lambda data: False)
    assert steps(query, emit, feeds) == found
    assert not calls


@pytest.mark.parametrize("odd", [float("nan"), float("inf"), 1e300, 1e-300])
def test_a_value_that_fixed_point_cannot_hold_leaves_no_trace_in_snapshots(odd):
    count = 5000
    data = pa.table({"t": range(count), "u": range(2, count + 2), "v": [odd] + [0.1] * (count - 1)})
    totals = tp.evaluate(SPANS.window(tp.Snapshot()).aggregate(s=agg.sum("v")), data)["s"].to_pylist()
    assert (repr(totals[0]), set(totals[2:-1])) == (repr(odd), {0.2})
