"""Trailing windows: for each distinct start, the `size` ticks that end with it."""

import numpy as np

from temporal.model.compiled import Ints
from temporal.model.ordering import run_starts
from temporal.model.time import INFINITY, moved, moved_exactly
from temporal.operators.state.searches import expand_ranges, saturating_add
from temporal.operators.windows.assigners.base import Outlook, Scope, WindowAssigner, next_change
from temporal.operators.windows.ranges import SliceView, WindowRanges


class Trailing(WindowAssigner):
    def __init__(self, size: int, members: str) -> None:
        super().__init__(members)
        self._back = size - 1

    def spans(self, slices: SliceView, scope: Scope) -> WindowRanges:
        group, rows = expand_ranges(slices.rows_from(scope.since), slices.rows_from(scope.last_end))
        is_new = run_starts(group, slices.start[rows])
        last = slices.start[rows[is_new]]
        return WindowRanges.by_span(slices, group[is_new], moved_exactly(last, -self._back), last + 1)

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
