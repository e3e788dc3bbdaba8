"""Which events share a slice, for each kind of window that can be sliced."""

import numpy as np

from temporal.model.batch import Batch
from temporal.model.compiled import NO_INTS, Bools, Ints, kernel
from temporal.model.time import INFINITY
from temporal.operators.windows.geometry.base import Reach, membership_spans
from temporal.operators.windows.geometry.context_free import ContextFree
from temporal.operators.windows.geometry.grid import Grid, Tally

HALVE_FROM = 8


class Slicer:
    """For snapshots, where every endpoint bounds a window: only events with one lifetime share a slice."""

    slices_are_shared = False
    """Whether it pays to look for an event's slice before making one."""
    slack = 0
    """The most by which a slice's lifetime can end before it starts."""

    def members(self, events: Batch) -> Ints | None:
        """The rows that are in any window, if not all are."""
        return None

    def tally(self, keys: Ints, key_count: int, events: Batch) -> Tally | None:
        """A shortcut past `locate`, for large batches of events that fall into few slices."""
        return None

    def locate(self, events: Batch) -> tuple[Ints, Ints]:
        """Two numbers that are equal for the events of a slice. The second may be empty for all zeros."""
        return events.start, events.end

    def halved(self, first: Ints, second: Ints) -> tuple[Ints, Ints, Ints] | None:
        """Where that makes for fewer slices: rows, some of them twice, and the two numbers for each."""
        return None

    def lifetimes(self, first: Ints, second: Ints) -> tuple[Ints, Ints]:
        return first, second

    def window_start(self, times: Ints) -> Ints:
        """A slice that ends after this is in every window up to the first that ends after `times`."""
        return times

    def last_settled_start(self, settled: Ints, reach: Reach) -> Ints:
        """A slice that starts by this neither bounds an unsettled window nor starts after one."""
        return np.where(reach.window_start == INFINITY, -INFINITY, reach.window_start - 1)


class GridSlicer(Slicer):
    """A slice is known by its first window, and by how many more it is in than a point is."""

    slices_are_shared = True

    def __init__(self, grid: Grid, *, halves: bool) -> None:
        self._grid, self.slack = grid, grid.numbers[0] if halves else 0

    def members(self, events: Batch) -> Ints | None:
        return (events.end != INFINITY).nonzero()[0] if self._grid.members == "end" else None

    def tally(self, keys: Ints, key_count: int, events: Batch) -> Tally | None:
        return self._grid.tally(keys, key_count, events) if self._go_by_start(events) else None

    def locate(self, events: Batch) -> tuple[Ints, Ints]:
        grid = self._grid
        if self._go_by_start(events):
            return grid.first_ending_after(events.start), NO_INTS
        start, end = membership_spans(grid.members, events.start, events.end)
        first = grid.first_ending_after(start)
        more = grid.first_starting_from(end) - first - grid.windows_per_point
        return first, np.where(end == INFINITY, INFINITY, more)

    def halved(self, first: Ints, second: Ints) -> tuple[Ints, Ints, Ints] | None:
        """Long events begin and end in so many pairs of windows that few would share a slice.

        So a long run of windows is cut at its roundest number, which many runs have in common.
        """
        is_needed = self.slack and np.count_nonzero((second >= HALVE_FROM) & (second != INFINITY))
        return _halved(first, second, self._grid.windows_per_point, HALVE_FROM) if is_needed else None

    def lifetimes(self, first: Ints, second: Ints) -> tuple[Ints, Ints]:
        if not len(second):
            return self._grid.ends(first - 1), self._grid.starts(first + self._grid.windows_per_point)
        end = self._grid.starts(first + np.where(second == INFINITY, 0, second) + self._grid.windows_per_point)
        return self._grid.ends(first - 1), np.where(second == INFINITY, INFINITY, end)

    def window_start(self, times: Ints) -> Ints:
        return np.where(times == INFINITY, INFINITY, self._grid.starts(self._grid.first_ending_after(times)))

    def last_settled_start(self, settled: Ints, reach: Reach) -> Ints:
        return settled

    def _go_by_start(self, events: Batch) -> bool:
        return bool(self._grid.windows_per_point) and (events.new_ends is None or self._grid.members == "start")


class ContextFreeSlicer(Slicer):
    """A slice is known by its lifetime: the shortest and latest one that overlaps just its windows."""

    slices_are_shared = True

    def __init__(self, geometry: ContextFree) -> None:
        self._geometry, self._table = geometry, geometry.timetable

    def members(self, events: Batch) -> Ints | None:
        first, stop, is_open = self._windows(events)
        is_member = np.where(is_open, self._table.starts(first) != INFINITY, first < stop)
        if self._geometry.members == "end":
            is_member &= events.end != INFINITY
        return None if is_member.all() else is_member.nonzero()[0]

    def locate(self, events: Batch) -> tuple[Ints, Ints]:
        first, stop, is_open = self._windows(events)
        following = np.where(is_open, INFINITY, self._table.starts(stop))
        # A slice of an open window must still end, or it would pass for one of open events.
        start = np.minimum(np.minimum(self._table.ends(first), following), INFINITY - 1) - 1
        return start, np.where(is_open, INFINITY, np.maximum(start, self._table.starts(stop - 1)) + 1)

    def window_start(self, times: Ints) -> Ints:
        return self._geometry.next_span(times)[0]

    def last_settled_start(self, settled: Ints, reach: Reach) -> Ints:
        return settled

    def _windows(self, events: Batch) -> tuple[Ints, Ints, Bools]:
        """Each event's run of windows, and whether it is open, so that the run has no stop."""
        low, high = membership_spans(self._geometry.members, events.start, events.end)
        is_open = high == INFINITY
        high = np.where(is_open, low + 1, high)
        self._table.cover(low, high)
        return self._table.first_ending_after(low), self._table.first_starting_from(high), is_open


@kernel
def _halved(first: Ints, more: Ints, usual: int, least: int) -> tuple[Ints, Ints, Ints]:
    room, count = 2 * len(first), 0
    rows, firsts, mores = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room, np.int64)
    for row in range(len(first)):
        rows[count], firsts[count], mores[count] = row, first[row], more[row]
        count += 1
        if least <= more[row] < INFINITY:
            last = first[row] + usual + more[row] - 1
            below = first[row] ^ last
            for shift in (1, 2, 4, 8, 16, 32):
                below |= below >> shift
            middle = last & ~(below >> 1)
            mores[count - 1] = middle - first[row] - usual
            rows[count], firsts[count], mores[count] = row, middle, last + 1 - middle - usual
            count += 1
    return rows[:count], firsts[:count], mores[:count]
