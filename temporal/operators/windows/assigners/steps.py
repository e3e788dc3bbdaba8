"""The spans of edge events: from each distinct start to the next. Members are the events that start one."""

import numpy as np

from temporal.model.compiled import Ints
from temporal.operators.state.searches import expand_ranges, saturating_add
from temporal.operators.windows.assigners.base import Outlook, Scope, WindowAssigner, next_change, steps_between
from temporal.operators.windows.ranges import SliceView, WindowRanges


class Steps(WindowAssigner):
    lag = 1

    def spans(self, slices: SliceView, scope: Scope) -> WindowRanges:
        first = np.maximum(slices.rows_after(scope.since) - 1, slices.head)
        stop = np.minimum(slices.rows_after(np.maximum(scope.last_end, scope.last_start)) + 1, slices.tail)
        return scope.narrow(steps_between(slices, *expand_ranges(first, stop)))

    def outlook(self, slices: SliceView, settled: Ints, *, begun: bool) -> Outlook:
        start = slices.starts_at(slices.rows_after(settled) - 1)
        least = np.minimum(start, saturating_add(settled, 1))
        return Outlook(start, next_change(slices, settled), least, least)
