"""Local days, weeks, months, quarters and years: hopping windows that differ in length, and so are looked up."""

import numpy as np

from temporal.model.calendar import LocalCalendar
from temporal.model.compiled import NO_INTS, Ints
from temporal.model.errors import QueryError
from temporal.model.time import INFINITY
from temporal.operators.state.searches import expand_ranges
from temporal.operators.windows.assigners.base import membership_spans
from temporal.operators.windows.assigners.edges import Edges
from temporal.operators.windows.assigners.fixed import LOOKED_UP, Spans
from temporal.operators.windows.assigners.hopping import Hopping


class Calendar(Hopping):
    looks_windows_up = True

    def __init__(self, calendar: LocalCalendar, members: str, *, label: str, max_windows: int) -> None:
        if calendar.bound <= 0:
            raise QueryError(f"{label} is too long for the calendar. Spell it in hours.")
        super().__init__(calendar.size, calendar.hop, 0, members, label=label, max_windows=max_windows)
        self._calendar, self._bound, self.edges = calendar, calendar.bound, Edges([], [calendar])
        self._numbers, self._spans = NO_INTS, Spans(LOOKED_UP)

    def spans_around(self, times: Ints) -> Spans:
        self.cover(times, np.minimum(times, INFINITY - 2) + 1)
        return self._spans

    def cover(self, start: Ints, end: Ints) -> None:
        start, end = membership_spans(self.members, start, end)
        first, stop = (
            self.first_ending_after(start),
            self.first_starting_from(np.where(end == INFINITY, start + 1, end)),
        )
        order = np.argsort(first)
        stop = np.maximum.accumulate(stop[order] + 1)
        _, numbers = expand_ranges(np.maximum(first[order], np.append(first[order][:1], stop[:-1])), stop)
        if len(numbers := np.setdiff1d(numbers, self._numbers)):
            self._list(numbers)

    def forget_before(self, settled: int) -> None:
        gone = int(np.searchsorted(self._spans.ends, settled, "right"))
        self._numbers, self._spans = self._numbers[gone:], Spans(LOOKED_UP, *(each[gone:] for each in self._spans[1:]))

    def first_ending_after(self, times: Ints) -> Ints:
        return self._calendar.first_ending_after(times)

    def first_starting_after(self, times: Ints) -> Ints:
        return self._calendar.first_starting_after(times)

    def starts(self, numbers: Ints) -> Ints:
        return self._calendar.starts(numbers)

    def ends(self, numbers: Ints) -> Ints:
        return self._calendar.ends(numbers)

    def _list(self, numbers: Ints) -> None:
        start, end = self.starts(numbers), self.ends(numbers)
        exists = start < end  # a zone can skip a whole day
        known = self._numbers, *self._spans[1:]
        numbers, start, end = (
            np.append(old, new[exists]) for old, new in zip(known, (numbers, start, end), strict=True)
        )
        order = np.argsort(numbers)
        self._numbers, self._spans = numbers[order], Spans(LOOKED_UP, start[order], end[order])

    def _start_of_first_ending_after(self, time: int) -> int:
        return int(self.starts(self.first_ending_after(np.array([time])))[0])
