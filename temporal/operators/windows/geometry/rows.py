"""Windows whose members are counted off in event order."""

import numpy as np

from temporal.model.compiled import Bools, Ints
from temporal.model.ordering import run_starts
from temporal.model.time import INFINITY
from temporal.operators.state.lane_searches import count_before
from temporal.operators.state.lanes import Rows, View
from temporal.operators.state.searches import expand_ranges, places
from temporal.operators.windows.geometry.base import Cut, Geometry, Reach, Scope
from temporal.operators.windows.geometry.grid import Grid


class RowWindows(Geometry):
    """Window i has the events from number `i * hop` up to `i * hop + size`. A lane counts those it let go."""

    waits_for_events = counts_events = True

    def __init__(self, size: int, hop: int, *, partial: bool) -> None:
        self._size, self._hop, self._partial = size, hop, partial

    def cut(self, events: Rows, scope: Scope) -> Cut:
        skipped, size = scope.skipped, self._size
        bounds = np.searchsorted(events.group, np.arange(len(skipped) + 1))
        group, number = expand_ranges(
            self._first_unfinished(skipped), self._first_unfinished(skipped + np.diff(bounds))
        )
        stop_row = bounds[group] + number * self._hop + size - skipped[group]
        first_row = np.maximum(stop_row - size, bounds[group])
        end = events.start[stop_row - 1] + 1
        return _with_runs(group, events.start[first_row], end, first_row, stop_row, len(events.group))

    def reach(self, lanes: View, settled: Ints) -> Reach:
        held = count_before(lanes.start, lanes.head, lanes.tail, settled)
        first = np.maximum(self._first_unfinished(lanes.passed + held) * self._hop - lanes.passed, 0)
        # The last settled event stays even if no window needs it, since the count would go with the lane.
        kept = _start_at(lanes, np.minimum(first, held - 1), held > 0, settled)
        skipped = lanes.passed + count_before(lanes.start, lanes.head, lanes.tail, kept)
        return Reach(np.where(first < held, kept, INFINITY), kept, None, skipped)

    def _first_unfinished(self, events: Ints) -> Ints:
        number = (events - self._size) // self._hop + 1
        return number if self._partial else np.maximum(number, 0)


class LastRows(Geometry):
    """For each tumbling window in which an event starts, the last n events that start before its end."""

    waits_for_events = counts_events = ends_after_its_events = True

    def __init__(self, n: int, grid: Grid) -> None:
        self._n, self._grid = n, grid

    def cut(self, events: Rows, scope: Scope) -> Cut:
        number = self._grid.first_ending_after(events.start)
        is_new = run_starts(events.group, number)
        group, end = events.group[is_new], self._grid.ends(number[is_new])
        stop_row = places(events.group, events.start, group, end)
        first_row = np.maximum(stop_row - self._n, np.searchsorted(events.group, group))
        return _with_runs(group, self._grid.starts(number[is_new]), end, first_row, stop_row, len(number))

    def reach(self, lanes: View, settled: Ints) -> Reach:
        start = self.first_starts(settled)
        held = count_before(lanes.start, lanes.head, lanes.tail, start)
        return Reach(np.full(len(settled), INFINITY), _start_at(lanes, np.maximum(held - self._n, 0), held > 0, start))

    def next_change(self, lanes: View, settled: Ints, *, begun: bool) -> Ints:
        start = self.first_starts(settled)
        held = count_before(lanes.start, lanes.head, lanes.tail, start)
        is_more = held < lanes.tail - lanes.head
        return np.where(is_more, self.first_end(_start_at(lanes, held, is_more, settled)), INFINITY)

    def first_end(self, settled: Ints) -> Ints:
        return self._grid.first_end(settled)

    def first_starts(self, settled: Ints) -> Ints:
        return self._grid.starts(self._grid.first_ending_after(settled))

    def first_start(self, settled: int) -> int:
        return self._grid.first_start(settled)


def _start_at(lanes: View, place: Ints, exists: Bools, otherwise: Ints) -> Ints:
    return np.where(exists, lanes.start.take(lanes.head + place, mode="clip"), otherwise)


def _with_runs(group: Ints, start: Ints, end: Ints, first_row: Ints, stop_row: Ints, rows: int) -> Cut:
    """Each window's members are a run of rows, and the runs ascend."""
    first, stop = (np.cumsum(np.bincount(bound, minlength=rows + 1))[:rows] for bound in (stop_row, first_row))
    return Cut(group, start, end, end, np.arange(rows), first, stop)
