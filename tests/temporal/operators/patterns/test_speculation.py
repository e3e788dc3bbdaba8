"""Speculation must give exactly what the sequential search does."""

import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import temporal as tp
from temporal import agg, col
from temporal.operators.patterns.speculation import dispatch
from temporal.operators.patterns.speculation.markov import CompletionModel
from temporal.operators.patterns.speculation.scheduler import Scheduler

EVENTS = tp.points("p", time="t")
LASTING = tp.intervals("p", start="t", end="until")
DEFINE = {"a": col("v") < 3, "b": col("v") >= 3, "c": col("v") == 9}
BOUND = {"bound": agg.collect("t")}

QUERIES = {
    "counts": EVENTS.match("a b{12} c", DEFINE, BOUND, within=tp.Rows(30), contiguity="skip"),
    "loops": EVENTS.match("a (a | b)+? c", DEFINE, BOUND, within=25, contiguity="strict", consume=["b", "c"]),
    "each": EVENTS.group_by("k").match("a b c", DEFINE, BOUND, within=40, contiguity="skip", each="c", consume=["c"]),
    "absence": EVENTS.match("a b{3} !c", DEFINE, BOUND, within=12, contiguity="skip"),
    "looking back": EVENTS.match("a b{4} c", DEFINE | {"b": col("v") > tp.ref("a", "v") + 4}, BOUND, 30, "skip"),
    "nothing consumed": EVENTS.match("a b c", DEFINE, BOUND, within=9, contiguity="skip", consume="none"),
    "sliding windows": EVENTS.window(tp.Rows(40, 10)).match("PERMUTE(a, b, c)", DEFINE, BOUND, contiguity="skip"),
    "copied windows": LASTING.window(tp.Hopping(30, 10)).match("a b{5} c", DEFINE, BOUND, contiguity="skip"),
}


def events(seed, count=400):
    rng, t = np.random.default_rng(seed), np.arange(count)
    columns = {"until": t + rng.integers(1, 30, count), "k": rng.integers(0, 2, count), "v": rng.integers(0, 10, count)}
    return pa.table({"t": t} | columns)


def speculate_always(monkeypatch, rng, counts):
    """With random k, bundles and quanta, and the jobs of each cycle in a random order."""

    def in_any_order(jobs):
        steps = {number: jobs[number]() for number in rng.sample(range(len(jobs)), len(jobs))}
        return list(steps.values())

    def speculate(self, task, attempts, consumed):
        bundles = rng.choice([2, 7, 30, len(attempts.opener)])
        scheduler = Scheduler(task, attempts, bundles, self._model)
        matches = scheduler.run(consumed, rng.choice([1, 2, 3, 8, 32]), rng.choice([1, 8, 40, 500]), in_any_order)
        counts.update(scheduler.counts)
        return matches

    monkeypatch.setattr(dispatch.Dispatch, "_pays", lambda self, windows: self._workers > 1)
    monkeypatch.setattr(dispatch.Dispatch, "_speculate", speculate)


@pytest.mark.parametrize("name", QUERIES)
def test_any_schedule_gives_the_sequential_output(name, monkeypatch):
    counts = Counter()
    speculate_always(monkeypatch, random.Random(name), counts)
    for seed in range(8):
        expected = tp.evaluate(QUERIES[name], events(seed), workers=1)
        assert len(expected) > 3
        assert tp.evaluate(QUERIES[name], events(seed), workers=2) == expected
    assert counts["versions"] > 8
    assert (counts["rollbacks"] > 0) == (name != "nothing consumed")


def test_an_error_under_a_wrong_assumption_is_not_raised(monkeypatch):
    """Only a window that opens at an event which an earlier match consumes would overflow."""
    rows = pa.table({"t": np.arange(300), "v": np.tile([1, 2**62, 2], 100)})
    query = EVENTS.match("a b c", {"b": tp.ref("a", "v") * 4 > 0}, BOUND, within=3, contiguity="strict")
    speculate_always(monkeypatch, random.Random(1), Counter())
    for _ in range(5):
        assert len(tp.evaluate(query, rows, workers=2)) == 100
    with pytest.raises(tp.DataError, match="overflow"):
        tp.evaluate(query, rows[1:], workers=2)


def run_in_batches(rows, workers):
    engine = tp.Engine(workers=workers)
    source = tp.points("p", time="t", lateness=0)
    query = engine.start(source.match("a b{150} c", DEFINE | {"b": col("v") > tp.ref("a", "v")}, BOUND, 175, "skip"))
    for batch in rows.to_batches(40_000):
        engine.push("p", batch)
    engine.finish()
    return tp.history(query.read()), engine.stats()["operators"][-2]["speculation"]


@pytest.mark.parametrize("workers", [2, 5])
def test_threads_take_over_a_long_search_and_not_a_short_one(workers, monkeypatch):
    monkeypatch.setattr(dispatch, "QUANTUM", 5000)
    rows = events(1, 120_000)
    (expected, alone), (found, together) = run_in_batches(rows, 1), run_in_batches(rows, workers)
    assert len(found) > 100
    assert found == expected
    assert alone["searches"] == run_in_batches(rows[:40], workers)[1]["searches"] == 0
    assert together["searches"] > 0
    assert 0 < together["useful_steps"] <= together["steps"]


def test_the_model_learns_how_fast_matches_complete():
    model = CompletionModel(3)
    assert model.probability(1, 10) == 0.5
    moves = model.new_counts()
    for level in (3, 2, 1):
        moves[level, level], moves[level, level - 1] = 90, 10
    model.learn(moves)
    assert model.probability(2, 7) == pytest.approx(1 - 0.9**7)
    assert model.probability(1, 2) == pytest.approx(0.1**2)

    moves[1, 1], moves[1, 0] = 50, 50
    model.learn(moves)
    assert model.probability(2, 1) == pytest.approx(0.7 * 0.5 + 0.3 * 0.1)
