from collections import Counter

import numpy as np

import temporal as tp
import udm
from temporal import Cti, Insert, Retract, agg
from tests.temporal.support import CHANGES, POINTS, at, refused, rows, series


class Total(udm.IncrementalUDA):
    """A sum that notes what it is handed."""

    output = int

    def __init__(self):
        self.added, self.removed = [], []

    def create_state(self):
        return 0

    def add(self, state, values):
        self.added += values
        return state + sum(values)

    def remove(self, state, values):
        self.removed += values
        return state - sum(values)

    def compute_result(self, state):
        return state


class Watched:
    def __init__(self, spec, emit="eager"):
        self.total, self.output = Total(), []
        self.engine = tp.Engine()
        self.engine.start(CHANGES.window(spec).aggregate(r=agg.call(self.total, "x")), emit, self.output.append)

    def deltas(self, *changes):
        """The values that these changes add and remove."""
        self.total.added, self.total.removed = [], []
        self.engine.push("s", changes)
        return sorted(self.total.added), sorted(self.total.removed)

    @property
    def history(self):
        return rows(tp.history(self.output))


def event(start, end, x):
    return Insert(start, end, {"x": x})


def test_a_tumbling_window_hands_over_only_what_changed():
    run = Watched(tp.Tumbling(10))
    assert run.deltas(event(1, 2, 1), event(2, 3, 2), event(11, 12, 4)) == ([1, 2, 4], [])
    assert run.deltas(event(3, 4, 8)) == ([8], [])
    assert run.deltas(Retract(1, 2, 1, {"x": 1})) == ([], [1])
    assert run.deltas(Retract(2, 3, 5, {"x": 2})) == ([], [])
    assert run.deltas(Cti(20)) == ([], [])
    assert run.history == [(0, 10, 10), (10, 20, 4)]


def test_a_late_event_is_added_once_to_each_of_its_hopping_windows():
    run = Watched(tp.Hopping(20, 10), "speculative")
    run.deltas(*(event(time, time + 1, 1) for time in range(50)))
    assert run.deltas(event(15, 16, 100)) == ([100, 100], [])
    assert run.history == [(-10, 10, 10), (0, 20, 120), (10, 30, 120), (20, 40, 20)]


def test_final_hopping_windows_add_a_value_at_most_once_for_each():
    run = Watched(tp.Hopping(30, 10), "final")
    added, _ = run.deltas(*(event(time, time + 1, time) for time in range(100)), Cti(None))
    assert set(added) == set(range(100))
    assert max(Counter(added).values()) <= 3


def test_snapshots_roll_one_state_through_overlapping_events():
    run = Watched(tp.Snapshot(), "final")
    added, removed = run.deltas(*(event(n, n + 100, n) for n in range(100)), Cti(None))
    assert added == list(range(100))
    assert len(removed) == len(set(removed))


def test_snapshots_in_order_hand_over_each_event_once():
    run = Watched(tp.Snapshot(), "speculative")
    run.deltas(event(0, None, 0))
    for n in range(1, 20):
        assert run.deltas(event(n, None, n), Cti(n)) == ([n], [])


def test_a_snapshot_split_and_merge_leave_the_other_members_alone():
    run = Watched(tp.Snapshot())
    run.deltas(*(event(0, 10, 1) for _ in range(50)))
    assert run.deltas(event(3, 6, 100)) == ([100], [100])
    assert run.history == [(0, 3, 50), (3, 6, 150), (6, 10, 50)]
    assert run.deltas(Retract(3, 6, 3, {"x": 100})) == ([], [])
    assert run.history == [(0, 10, 50)]


def test_an_add_that_forgets_to_return_the_state_is_named():
    class Forgetful(Total):
        def add(self, state, values):
            pass

    with refused(tp.ModuleError, "'Forgetful'", "add returned None"):
        tp.evaluate(POINTS.window(tp.Tumbling(10)).aggregate(r=agg.call(Forgetful, "t")), at(1))


def test_a_vectorized_uda_gets_arrays_without_nulls_that_no_other_window_shares():
    class Spoiling(udm.UDA):
        vectorized = True

        def compute_result(self, values) -> int:
            assert values.dtype == np.int64
            total, values[:] = values.sum(), 0
            return total

    stream = POINTS.window(tp.Hopping(4, 2)).aggregate(r=agg.call(Spoiling, "x"))
    assert tp.evaluate(stream, series([1, 2, None, 4]))["r"].to_pylist() == [3, 7, 4]


def test_a_vectorized_uda_gets_an_array_for_each_column():
    class Dot(udm.UDA):
        vectorized = True

        def compute_result(self, columns):
            return np.dot(*columns)

    stream = POINTS.window(tp.Tumbling(10)).aggregate(r=agg.call(Dot, ["t", "x"]))
    assert tp.evaluate(stream, series([5, 6, 7]))["r"].to_pylist() == [20]


def test_a_uda_gets_values_in_event_order_and_only_the_columns_that_it_reads():
    class Shown(udm.UDA):
        reads = ["x"]

        def compute_result(self, values) -> str:
            return str(values)

    stream = POINTS.window(tp.Tumbling(10)).aggregate(r=agg.call(Shown))
    assert tp.evaluate(stream, at(2, x=1) + at(1, x=2))["r"].to_pylist() == ["[{'x': 2}, {'x': 1}]"]
