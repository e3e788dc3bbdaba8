"""Windows whose members are counted off in event order. The store ranks its slices by the events before them."""

import numpy as np

from temporal.model.batch import Batch
from temporal.model.compiled import Ints, kernel
from temporal.model.time import INFINITY
from temporal.operators.state.run_searches import gallop
from temporal.operators.state.searches import saturating_add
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
        first, stop = self._first_unfinished(slices, scope.since), self._first_unfinished(slices, scope.last_end)
        rows = slices.start, slices.head, slices.tail, slices.rank, slices.slot, slices.last
        return WindowRanges(*_spans(*rows, first, stop, self._size, self._hop))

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


@kernel
def _spans(
    times: Ints,
    head: Ints,
    tail: Ints,
    rank: Ints,
    slot: Ints,
    last: Ints,
    first: Ints,
    stop: Ints,
    size: int,
    hop: int,
) -> tuple[Ints, Ints, Ints, Ints, Ints]:
    """The group, span and rows of each group's windows from number `first` up to `stop`."""
    room, count = np.maximum(stop - first, 0).sum(), 0
    rows, start, end = np.empty((3, room), np.int64), np.empty(room, np.int64), np.empty(room, np.int64)
    for group in range(len(head)):
        low = high = head[group]
        for number in range(first[group], stop[group]):
            low, high = (
                gallop(rank, low, tail[group], number * hop),
                gallop(rank, high, tail[group], number * hop + size),
            )
            # An event that is alone in its slice may have an end, which `last` would give.
            newest = np.uint64(high - 1)
            end[count] = (times[newest] if rank[newest] + 1 == number * hop + size else last[slot[newest]]) + 1
            rows[0, count], rows[1, count], rows[2, count], start[count] = group, low, high, times[np.uint64(low)]
            count += 1
    return rows[0], start, end, rows[1], rows[2]
