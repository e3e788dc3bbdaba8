"""An incremental module is handed the values that enter and leave, and not its windows' members again."""

from collections import Counter

import pytest

import temporal as tp
import udm
from temporal import agg
from tests.temporal.support import rows, started

EVENTS, PER_PUSH = 2000, 20
handed = Counter()


class Total(udm.IncrementalUDA):
    def create_state(self):
        return 0

    def add(self, state, values):
        handed["added"] += len(values)
        return state + sum(values)

    def remove(self, state, values):
        handed["removed"] += len(values)
        return state - sum(values)

    def compute_result(self, state) -> int:
        return state


@pytest.fixture(autouse=True)
def _count_afresh():
    handed.clear()


def totals(source, spec):
    """The query with the module, and the same with the built-in sum."""
    return [source.window(spec).aggregate(total=each) for each in (agg.call(Total, "v"), agg.sum("v"))]


@pytest.mark.parametrize(
    ("spec", "length", "emit"),
    [
        (tp.Snapshot(), 500, "final"),
        (tp.Snapshot(), 500, "speculative"),
        (tp.Trailing(500), 1, "final"),
        (tp.Trailing(500), 1, "speculative"),
        (tp.Session(5), 1, "final"),
        (tp.Session(5), 1, "eager"),
        (tp.Tumbling(500), 1, "eager"),
    ],
    ids=str,
)
def test_an_event_in_order_enters_once_and_leaves_at_most_once(spec, length, emit):
    stream, built_in = totals(tp.intervals("s", start="a", end="b", lateness=0), spec)
    starts = [number + 10 * (number // 700) for number in range(EVENTS)]  # the pauses end sessions
    feed = [{"a": start, "b": start + length, "v": start % 7} for start in starts]
    engine, query = started(stream, emit)
    for first in range(0, EVENTS, PER_PUSH):
        engine.push("s", feed[first : first + PER_PUSH])
    engine.finish()

    assert handed["added"] == EVENTS
    assert handed["removed"] <= EVENTS
    assert rows(tp.history(query.read())) == rows(tp.evaluate(built_in, feed))


@pytest.mark.parametrize(
    ("spec", "emit"), [(tp.Tumbling(EVENTS), "speculative"), (tp.Session(5), "speculative")], ids=str
)
def test_a_correction_to_a_large_window_costs_one_value(spec, emit):
    stream, built_in = totals(tp.changes("s"), spec)
    feed = [tp.Insert(start, start + 1, {"v": 1}) for start in [*range(EVENTS), EVENTS + 100]]
    engine, query = started(stream, emit)
    engine.push("s", feed)
    for start in range(100, 1000, 100):
        for change, call in [
            (tp.Insert(start, start + 1, {"v": 5}), "added"),
            (tp.Retract(start + 1, start + 2, start + 1, {"v": 1}), "removed"),
        ]:
            handed.clear()
            engine.push("s", [change])
            feed.append(change)
            assert +handed == {call: 1}
    engine.finish()
    assert rows(tp.history(query.read())) == rows(tp.evaluate(built_in, feed))
