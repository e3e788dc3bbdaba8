"""Running results for `timestamps="time_bound"`: each window is cut at its members' starts.

window    [0 .................. 10)
events         2        5
pieces         [2,5)    [5,10)       each over the members that have started

A piece is final once the CTI has passed the start that ends it, so the settled events of a window become one slice.
"""

import numpy as np

from temporal.model.batch import Batch
from temporal.model.compiled import Ints
from temporal.operators.state.searches import expand_ranges, saturating_add
from temporal.operators.windows.assigners.base import Outlook, Scope, WindowAssigner
from temporal.operators.windows.ranges import SliceView, WindowRanges


class RunningResults(WindowAssigner):
    is_fixed = stops_at_horizon = True

    def __init__(self, whole: WindowAssigner) -> None:
        super().__init__(whole.members)
        self._whole, self.looks_windows_up = whole, whole.looks_windows_up

    def check(self, events: Batch, horizon: int) -> None:
        self._whole.check(events, horizon)

    def check_span(self, start: int, end: int, culprit: str) -> None:
        self._whole.check_span(start, end, culprit)

    def cover(self, start: Ints, end: Ints) -> None:
        self._whole.cover(start, end)

    def forget_before(self, settled: int) -> None:
        self._whole.forget_before(settled)

    def spans(self, slices: SliceView, scope: Scope) -> WindowRanges:
        """A piece is known by the row that ends it, or by its window's `high` if it is the last."""
        whole = self._whole.spans(slices, scope)
        first, last = (
            rows[whole.group] for rows in (slices.rows_from(scope.since), slices.rows_after(scope.last_start))
        )
        window, row = expand_ranges(np.clip(first, whole.low, whole.high), np.clip(last, whole.low, whole.high) + 1)
        low, opens, is_last = whole.low[window], whole.start[window], row == whole.high[window]
        start = np.where(row > low, slices.start.take(row - 1, mode="clip"), opens)
        end = np.where(is_last, whole.end[window], slices.start.take(row, mode="clip"))
        pieces = WindowRanges(whole.group[window], start, end, low, row, end + ~is_last, opens)
        return scope.narrow(pieces.only(start < end))

    def outlook(self, slices: SliceView, settled: Ints, *, begun: bool) -> Outlook:
        outlook, next_start = (
            self._whole.outlook(slices, settled, begun=begun),
            slices.starts_at(slices.rows_from(settled)),
        )
        return outlook._replace(due=np.minimum(outlook.due, np.maximum(next_start, saturating_add(settled, 1))))

    def distinctions(self, slices: SliceView, group: Ints, rows: Ints, settled: Ints) -> list[Ints]:
        """The last start before the settled time stays apart, since the unfinished piece begins there."""
        current = slices.starts_at(slices.rows_from(settled) - 1)[group]
        return [
            *self._whole.distinctions(slices, group, rows, settled),
            (slices.start[rows] == current).astype(np.int64),
        ]
