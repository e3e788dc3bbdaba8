"""Windows that a `udm.ContextFreeWindow` lists, looked up in its timetable."""

import contextlib
from collections.abc import Sequence

import numpy as np

from temporal.model.batch import Batch
from temporal.model.compiled import Ints
from temporal.model.errors import ModuleError
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.windows.assigners.base import membership_spans
from temporal.operators.windows.assigners.edges import Edges
from temporal.operators.windows.assigners.fixed import LOOKED_UP, FixedWindows, Spans
from temporal.operators.windows.assigners.timetable import Timetable


class ContextFree(FixedWindows):
    """`stops_at_horizon` is for spans that may go on for ever, so that an open event cannot be in them all."""

    is_endless, looks_windows_up = False, True

    def __init__(self, timetable: Timetable, members: str, *, stops_at_horizon: bool) -> None:
        super().__init__(members)
        self.timetable, self.stops_at_horizon, self.edges = timetable, stops_at_horizon, _ListedEdges(timetable)

    def spans_around(self, times: Ints) -> Spans:
        """The type is not asked about the infinities."""
        times = times[(times > BEGINNING) & (times < INFINITY)]
        self.timetable.cover(times, times + 1)
        return Spans(LOOKED_UP, *self.timetable.spans)

    def cover(self, start: Ints, end: Ints) -> None:
        start, end = membership_spans(self.members, start, end)
        self.timetable.cover(start, np.where(end == INFINITY, start + 1, end))

    def first_starts(self, settled: Ints) -> Ints:
        self.spans_around(settled)
        start = self.timetable.starts(self.timetable.first_ending_after(settled))
        return np.where(start == INFINITY, settled, start)

    def first_start(self, settled: int) -> int:
        return settled if settled == BEGINNING else int(self.first_starts(np.array([settled]))[0])

    def last_end_before(self, time: int) -> int:
        if self.first_start(time) >= time:
            return time
        return min(int(self.timetable.ends(self.timetable.first_starting_from(np.array([time])) - 1)[0]), INFINITY - 1)

    def forget_before(self, settled: int) -> None:
        self.timetable.forget_before(settled)

    def check(self, events: Batch, horizon: int) -> None:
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


class _ListedEdges(Edges):
    """A timetable knows the edges after a time but not those before it, so a cell is known by its last tick so far."""

    def __init__(self, timetable: Timetable) -> None:
        self._table = timetable

    def united(self, others: Sequence[Edges]) -> Edges:
        """Only windows of one type share these slices."""
        return self

    def listed(self, least: int, most: int, limit: int) -> None:
        return None

    def cells(self, times: Ints) -> Ints:
        table = self._table
        table.cover(times, times + 1)
        edge = np.minimum(table.ends(table.first_ending_after(times)), table.starts(table.first_starting_after(times)))
        return np.asarray(np.minimum(edge - 1, times.max()))
