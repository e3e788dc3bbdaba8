"""Local days, weeks, months, quarters and years: a grid whose windows differ in length."""

import numpy as np

from temporal.model.batch import Batch
from temporal.model.calendar import LocalCalendar
from temporal.model.compiled import Ints
from temporal.model.errors import QueryError
from temporal.operators.state.lanes import Rows
from temporal.operators.windows.geometry.base import Cut, Scope
from temporal.operators.windows.geometry.grid import Grid


class CalendarGrid(Grid):
    def __init__(self, calendar: LocalCalendar, members: str, *, label: str, max_windows: int) -> None:
        if calendar.bound <= 0:
            raise QueryError(f"{label} is too long for the calendar. Spell it in hours.")
        super().__init__(calendar.size, calendar.hop, 0, members, label=label, max_windows=max_windows)
        self._calendar, self._bound = calendar, calendar.bound

    def first_ending_after(self, times: Ints) -> Ints:
        return self._calendar.first_ending_after(times)

    def first_starting_from(self, times: Ints) -> Ints:
        return self.first_starting_after(np.maximum(times, -self._bound) - 1)

    def first_starting_after(self, times: Ints) -> Ints:
        return self._calendar.first_starting_after(times)

    def starts(self, numbers: Ints) -> Ints:
        return self._calendar.starts(numbers)

    def ends(self, numbers: Ints) -> Ints:
        return self._calendar.ends(numbers)

    def tally(self, keys: Ints, key_count: int, points: Batch) -> None:
        """The shortcut is for windows of one length."""

    def cut(self, events: Rows, scope: Scope) -> Cut:
        cut = super().cut(events, scope)
        return cut.only(cut.start < cut.end)  # a zone can skip a whole day

    def _start_of_first_ending_after(self, time: int) -> int:
        return int(self.starts(self.first_ending_after(np.array([time])))[0])
