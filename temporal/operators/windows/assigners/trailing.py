"""Trailing windows: for each distinct start, the `size` ticks that end with it."""

import numpy as np

from temporal.model.compiled import Ints, kernel
from temporal.model.time import BEGINNING, INFINITY, moved, moved_exactly
from temporal.operators.state.run_searches import first_from, gallop
from temporal.operators.state.searches import saturating_add
from temporal.operators.windows.assigners.base import Outlook, Scope, WindowAssigner, next_change
from temporal.operators.windows.ranges import SliceView, WindowRanges


class Trailing(WindowAssigner):
    def __init__(self, size: int, members: str) -> None:
        super().__init__(members)
        self._back = size - 1

    def spans(self, slices: SliceView, scope: Scope) -> WindowRanges:
        windows, earliest = _spans(slices.start, slices.head, slices.tail, scope.since, scope.last_end, self._back)
        if earliest - self._back <= BEGINNING:
            moved_exactly(np.array([earliest]), -self._back)  # raises
        return WindowRanges(*windows)

    def outlook(self, slices: SliceView, settled: Ints, *, begun: bool) -> Outlook:
        """A key is due at its next start. Without one, it is due when a slice can go."""
        earliest = self.first_starts(settled)
        idle = slices._replace(head=np.maximum(slices.head, slices.tail - 1)) if slices.longest == 1 else slices
        leaves = saturating_add(next_change(idle, earliest), self._back)
        due = np.minimum(saturating_add(slices.starts_at(slices.rows_from(settled)), 1), leaves)
        return Outlook(np.full(len(settled), INFINITY), due, saturating_add(earliest, 1))

    def first_starts(self, settled: Ints) -> Ints:
        return saturating_add(settled, -self._back)

    def first_start(self, settled: int) -> int:
        return moved(settled, -self._back)


@kernel
def _spans(
    times: Ints, head: Ints, tail: Ints, since: Ints, until: Ints, back: int
) -> tuple[tuple[Ints, Ints, Ints, Ints, Ints], int]:
    """The group, span and rows of the window of each distinct start from `since` up to `until`, and the first start."""
    first, stop, earliest = np.empty_like(head), np.empty_like(head), INFINITY
    for group in range(len(head)):
        first[group] = first_from(times, head[group], tail[group], since[group])
        stop[group] = first_from(times, first[group], tail[group], until[group])
    room, count = (stop - first).sum() + 1, 0
    rows, start, end = np.empty((3, room), np.int64), np.empty(room, np.int64), np.empty(room, np.int64)
    for group in range(len(head)):
        low = head[group]
        for row in range(first[group], stop[group]):
            time = times[np.uint64(row)]
            if row + 1 == stop[group] or times[np.uint64(row + 1)] != time:
                low, earliest = gallop(times, low, row, time - back), min(earliest, time)
                rows[0, count], rows[1, count], rows[2, count] = group, low, row + 1
                start[count], end[count], count = time - back, time + 1, count + 1
    return (rows[0, :count], start[:count], end[:count], rows[1, :count], rows[2, :count]), earliest
