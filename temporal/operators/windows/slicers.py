"""Which events share a slice, for each kind of window that can be sliced."""

import numpy as np

from temporal.model.batch import Batch
from temporal.model.compiled import NO_INTS, Ints
from temporal.model.time import INFINITY
from temporal.operators.windows.geometry.base import Reach, membership_spans
from temporal.operators.windows.geometry.grid import Grid, Tally


class Slicer:
    """For snapshots, where every endpoint bounds a window: only events with one lifetime share a slice."""

    slices_are_shared = False
    """Whether it pays to look for an event's slice before making one."""

    def members(self, events: Batch) -> Ints | None:
        """The rows that are in any window, if not all are."""
        return None

    def tally(self, keys: Ints, key_count: int, events: Batch) -> Tally | None:
        """A shortcut past `locate`, for large batches of events that fall into few slices."""
        return None

    def locate(self, events: Batch) -> tuple[Ints, Ints]:
        """Two numbers that are equal for the events of a slice. The second may be empty for all zeros."""
        return events.start, events.end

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

    def __init__(self, grid: Grid) -> None:
        self._grid = grid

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
