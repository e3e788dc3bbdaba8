"""Count windows: each run of n consecutive distinct starts, or last ticks. The store ranks its slices by those."""

import numpy as np

from temporal.model.compiled import Ints
from temporal.model.time import INFINITY
from temporal.operators.state.searches import expand_ranges, saturating_add
from temporal.operators.windows.assigners.base import Outlook, Scope, WindowAssigner, next_change
from temporal.operators.windows.ranges import SliceView, WindowRanges, last_tick_view


class Counts(WindowAssigner):
    waits_for_events = True

    def __init__(self, n: int, by: str) -> None:
        super().__init__(by)
        self._back = n - 1

    def spans(self, slices: SliceView, scope: Scope) -> WindowRanges:
        view = self._positions(slices)
        oldest, first, stop = map(
            view.ranks_at, (view.head, view.rows_from(scope.since), view.rows_from(scope.last_end))
        )
        group, newest = expand_ranges(np.maximum(first, oldest + self._back), stop)
        low, high = view.rows_ranked(newest - self._back, group), view.rows_ranked(newest + 1, group)
        return WindowRanges(group, view.start[low], view.start[high - 1] + 1, low, high)

    def outlook(self, slices: SliceView, settled: Ints, *, begun: bool) -> Outlook:
        view = self._positions(slices)
        unsettled = view.rows_from(settled)
        first = view.rows_ranked(view.ranks_at(unsettled) - self._back)
        start = np.where(first < unsettled, view.starts_at(first), INFINITY)
        least, by_end = np.minimum(start, settled), self.members == "end"
        return Outlook(start, next_change(slices, settled), saturating_add(least, 1), None if by_end else least)

    def _positions(self, slices: SliceView) -> SliceView:
        return last_tick_view(slices) if self.members == "end" else slices
