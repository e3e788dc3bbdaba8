"""Running results for `timestamps="time_bound"`: each window is cut at its members' starts.

window    [0 .................. 10)
events         2        5
pieces         [2,5)    [5,10)       each over the members that have started

A piece is final once the CTI has passed the start that ends it, so the settled events of a window become one slice.
"""

import numpy as np

from temporal.model.batch import Batch
from temporal.model.compiled import Ints
from temporal.model.ordering import run_starts, sort_order
from temporal.model.time import INFINITY
from temporal.operators.state.run_searches import first_rows_from
from temporal.operators.state.searches import expand_ranges, saturating_add
from temporal.operators.windows.assigners.base import Outlook, Scope, WindowAssigner, next_change
from temporal.operators.windows.ranges import SliceView, WindowRanges
from temporal.operators.windows.sweep import Snapshots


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
        pieces = WindowRanges(whole.group[window], start, end, low, row, end + ~is_last, opens, whole.end[window])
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


class TimedRunningResults(RunningResults):
    """For a time-sensitive aggregate, pieces are also cut at their members' ends.

    window    [0 .................. 10)
    event          [2 .. 6)
    pieces         [2,6)   [6,10)      in the first, the event seems to last until 10
    """

    def spans(self, slices: SliceView, scope: Scope) -> WindowRanges:
        pieces = super().spans(slices, scope)
        group, rows = expand_ranges(slices.head, slices.tail)
        rows = rows[sort_order(group, slices.end[rows])]
        ends, bounds = np.append(slices.end[rows], INFINITY), np.append(0, np.cumsum(slices.tail - slices.head))
        first, stop = (
            first_rows_from(ends, bounds[:-1], bounds[1:], times, pieces.group)
            for times in (pieces.start + 1, pieces.end)
        )
        piece, place = expand_ranges(first, stop)
        if self.members == "start":
            is_member = slices.start[rows[place]] >= pieces.opens[piece]
            piece, place = piece[is_member], place[is_member]
        piece, start = np.append(np.arange(len(pieces)), piece), np.append(pieces.start, ends[place])
        order = sort_order(piece, start)
        is_new = run_starts(piece[order], start[order])
        piece, start = piece[order][is_new], start[order][is_new]
        is_cut = np.diff(piece, append=-1) == 0
        end = np.where(is_cut, np.roll(start, -1), pieces.end[piece])
        final_at, spans = np.where(is_cut, end + 1, pieces.final_at[piece]), (pieces.opens[piece], pieces.closes[piece])
        return scope.narrow(
            WindowRanges(pieces.group[piece], start, end, pieces.low[piece], pieces.high[piece], final_at, *spans)
        )

    def outlook(self, slices: SliceView, settled: Ints, *, begun: bool) -> Outlook:
        outlook = super().outlook(slices, settled, begun=begun)
        # An end at the settled time itself begins a piece that is shown a tick later.
        next_end = np.maximum(next_change(slices, saturating_add(settled, -1)), saturating_add(settled, 1))
        return outlook._replace(due=np.minimum(outlook.due, next_end))


class OpenSnapshots(Snapshots):
    """For a time-sensitive aggregate. At a snapshot's start its end is not known, so it seems to have none."""

    def windows(self, slices: SliceView, scope: Scope) -> WindowRanges:
        windows = super().windows(slices, scope)
        windows.closes = np.full(len(windows), INFINITY)
        return windows
