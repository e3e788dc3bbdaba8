"""Windows whose members are counted off in event order. The store ranks its slices by the events before them."""

import numpy as np

from temporal.model.batch import Batch
from temporal.model.compiled import Ints
from temporal.model.time import INFINITY
from temporal.operators.state.searches import expand_ranges, saturating_add
from temporal.operators.windows.assigners.base import Outlook, Scope, WindowAssigner, next_change
from temporal.operators.windows.assigners.hopping import Hopping
from temporal.operators.windows.ranges import SliceView, WindowRanges


class RowWindows(WindowAssigner):
    """Window i has the events from number `i * hop` up to `i * hop + size`."""

    waits_for_events = counts_events = True

    def __init__(self, size: int, hop: int, *, partial: bool) -> None:
        super().__init__("start")
        self._size, self._hop, self._partial = size, hop, partial

    def spans(self, slices: SliceView, scope: Scope) -> WindowRanges:
        group, number = expand_ranges(*(self._first_unfinished(slices, time) for time in scope[:2]))
        low, high = (slices.rows_ranked(number * self._hop + ahead, group) for ahead in (0, self._size))
        # An event that is alone in its slice may have an end, which `last` would give.
        last = np.where(
            slices.rank[high - 1] + 1 == number * self._hop + self._size,
            slices.start[high - 1],
            slices.last[slices.slot[high - 1]],
        )
        return WindowRanges(group, slices.start[low], last + 1, low, high)

    def outlook(self, slices: SliceView, settled: Ints, *, begun: bool) -> Outlook:
        first = slices.rows_ranked(self._first_unfinished(slices, settled) * self._hop)
        start = np.where(first < slices.rows_from(settled), slices.starts_at(first), INFINITY)
        least = np.minimum(start, settled)
        return Outlook(start, next_change(slices, settled), saturating_add(least, 1), least)

    def distinctions(self, slices: SliceView, group: Ints, rows: Ints, settled: Ints) -> list[Ints]:
        return [slices.rank[rows] // self._hop, (slices.rank[rows] - self._size) // self._hop]

    def _first_unfinished(self, slices: SliceView, times: Ints) -> Ints:
        """The first window that the events before each time do not fill."""
        number = (slices.ranks_at(slices.rows_from(times)) - self._size) // self._hop + 1
        return number if self._partial else np.maximum(number, 0)


class LastRows(WindowAssigner):
    """For each tumbling window in which an event starts, the last n events that start before its end."""

    waits_for_events = counts_events = ends_after_its_events = True

    def __init__(self, n: int, every: Hopping) -> None:
        super().__init__("start")
        self._n, self._every = n, every

    def spans(self, slices: SliceView, scope: Scope) -> WindowRanges:
        windows = self._every.spans(slices, scope)
        windows.low = np.maximum(windows.high - self._n, slices.head[windows.group])
        return windows

    def outlook(self, slices: SliceView, settled: Ints, *, begun: bool) -> Outlook:
        start, due, _, _ = self._every.outlook(slices, settled, begun=False)
        least = np.minimum(slices.starts_at(np.maximum(slices.rows_from(start) - self._n, slices.head)), start)
        return Outlook(np.full(len(settled), INFINITY), due, saturating_add(least, 1), least)

    def distinctions(self, slices: SliceView, group: Ints, rows: Ints, settled: Ints) -> list[Ints]:
        return [rows]

    def first_end(self, settled: Ints) -> Ints:
        return self._every.first_end(settled)

    def first_starts(self, settled: Ints) -> Ints:
        return self._every.starts(self._every.first_ending_after(settled))

    def first_start(self, settled: int) -> int:
        return self._every.first_start(settled)

    def check(self, events: Batch, horizon: int) -> None:
        self._every.check(events, horizon)
