"""Windows that a `udm.ContextFreeWindow` lists. They are cut like a grid's, but looked up and not computed."""

import contextlib

import numpy as np

from temporal.model.batch import Batch
from temporal.model.compiled import Ints
from temporal.model.errors import ModuleError
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.state.lane_searches import first_start_reaching
from temporal.operators.state.lanes import Rows, View
from temporal.operators.state.searches import saturating_add
from temporal.operators.windows.geometry.base import Cut, Geometry, Reach, Scope, membership_spans
from temporal.operators.windows.geometry.grid import cut_numbered
from temporal.operators.windows.geometry.timetable import Timetable


class ContextFree(Geometry):
    """`stops_at_horizon` is for spans that may go on for ever, so that an open event cannot be in them all."""

    is_fixed = True

    def __init__(self, timetable: Timetable, members: str, *, stops_at_horizon: bool) -> None:
        self.timetable, self.members, self.stops_at_horizon = timetable, members, stops_at_horizon

    def cut(self, events: Rows, scope: Scope) -> Cut:
        if not self.stops_at_horizon:
            scope = scope._replace(horizon=INFINITY)
        low, high = membership_spans(self.members, events.start, events.end)
        shown_until = np.maximum(scope.last_end, min(scope.last_start, INFINITY - 1) + 1)
        high = np.minimum(np.where(high == INFINITY, scope.horizon, high), shown_until[events.group])
        low = np.maximum(low, scope.since[events.group])
        low, high = low[low < INFINITY], high[low < INFINITY]
        self.timetable.cover(low, np.maximum(high, low + 1))
        return cut_numbered(self.timetable, self.members, events, scope)

    def reach(self, lanes: View, settled: Ints) -> Reach:
        start = self.next_span(settled)[0]
        return Reach(start, np.where(start == INFINITY, INFINITY, BEGINNING), saturating_add(start, 1))

    def next_change(self, lanes: View, settled: Ints, *, begun: bool) -> Ints:
        earliest = first_start_reaching(*lanes.times, saturating_add(self.next_span(settled)[0], 1))
        change = self.first_end(np.maximum(earliest, settled))
        if begun:
            # A window that begins at the settled time itself has not been shown yet.
            begins = self.timetable.starts(self.timetable.first_starting_from(settled))
            change = np.minimum(change, np.maximum(begins, saturating_add(settled, 1)))
        return np.where(earliest == INFINITY, INFINITY, change)

    def first_end(self, settled: Ints) -> Ints:
        start, end = self.next_span(settled)
        # Beyond the last span, a key is still due, to be freed.
        return np.where(start == INFINITY, saturating_add(settled, 1), end)

    def first_start(self, settled: int) -> int:
        start = int(self.next_span(np.array([settled]))[0][0])
        return settled if start == INFINITY else start

    def forget_before(self, settled: int) -> None:
        self.timetable.forget_before(settled)

    def next_span(self, times: Ints) -> tuple[Ints, Ints]:
        """The first span that ends after each time, or `INFINITY`. The type is not asked about the infinities."""
        finite = times[(times > BEGINNING) & (times < INFINITY)]
        self.timetable.cover(finite, finite + 1)
        number, is_early = self.timetable.first_ending_after(times), times <= BEGINNING
        start, end = self.timetable.starts(number), self.timetable.ends(number)
        return np.where(is_early, BEGINNING, start), np.where(is_early, BEGINNING + 1, end)

    def check(self, events: Batch, horizon: int) -> None:
        """Refuses inserts that one by one open too many windows."""
        if events.new_ends is not None and self.members == "overlap":
            self._check(events.start, np.where(events.end == INFINITY, horizon, events.end), "An event")

    def check_span(self, start: int, end: int, culprit: str) -> None:
        if start > BEGINNING:
            self._check(np.array([start]), np.array([end]), culprit)

    def _check(self, start: Ints, end: Ints, culprit: str) -> None:
        table = self.timetable
        # An error here would refuse the push for every query. The type's own recurs in the step, and stops just one.
        with contextlib.suppress(ModuleError):
            table.cover(start, end)
            counts = table.first_starting_from(end) - table.first_ending_after(start)
            for row in np.flatnonzero(counts > table.max_windows)[:1]:
                span = f"over the ticks {start[row]} to {end[row]}"
                raise table.refusal(f"{culprit}, {span}, would open {counts[row]:,} windows")
