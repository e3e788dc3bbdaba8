"""Delimited windows: from each start at which a condition holds to the next. The store ranks slices by those."""

import numpy as np

from temporal.model.compiled import Ints
from temporal.operators.state.searches import expand_ranges, saturating_add
from temporal.operators.windows.assigners.base import Outlook, Scope, WindowAssigner, next_change, steps_between
from temporal.operators.windows.ranges import SliceView, WindowRanges


class Delimited(WindowAssigner):
    lag = 1
    waits_for_events = True

    def spans(self, slices: SliceView, scope: Scope) -> WindowRanges:
        oldest, first, stop = map(slices.ranks_at, (slices.head, *map(slices.rows_after, scope[:2])))
        group, number = expand_ranges(np.maximum(first - 1, oldest), stop)
        return scope.narrow(steps_between(slices, group, slices.rows_ranked(number + 1, group) - 1))

    def outlook(self, slices: SliceView, settled: Ints, *, begun: bool) -> Outlook:
        start = self._last_delimiter(slices, settled)
        return Outlook(start, next_change(slices, settled), saturating_add(np.minimum(start, settled), 1))

    def distinctions(self, slices: SliceView, group: Ints, rows: Ints, settled: Ints) -> list[Ints]:
        """No delimiter can come before the settled time, so only ends beyond it matter."""
        if self.members == "end":
            return super().distinctions(slices, group, rows, settled)
        is_earlier = slices.start[rows] < self._last_delimiter(slices, settled)[group]
        end = np.where(is_earlier, slices.end[rows], np.maximum(slices.end[rows], settled[group]))
        return [is_earlier.astype(np.int64), end]

    def _last_delimiter(self, slices: SliceView, times: Ints) -> Ints:
        """The last start by each time at which the condition holds, or `INFINITY`."""
        return slices.starts_at(slices.rows_ranked(slices.ranks_at(slices.rows_after(times))) - 1)
