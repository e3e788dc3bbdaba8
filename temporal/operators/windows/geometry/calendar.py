"""Local days, weeks, months, quarters and years: a grid whose windows differ in length."""

import datetime
import functools

import numpy as np
import pyarrow as pa

from temporal.model.batch import Batch
from temporal.model.compiled import Ints
from temporal.model.time import NANOSECONDS, Clock
from temporal.operators.state.lanes import Rows
from temporal.operators.windows.geometry.base import Cut, Scope
from temporal.operators.windows.geometry.grid import Grid

_EPOCH = datetime.datetime(1970, 1, 1)
_SECOND = datetime.timedelta(seconds=1)
_DAYS = {"day": 1, "week": 7, "month": 30.436875, "quarter": 91.310625, "year": 365.2425}
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_YEARS = {"us": 1_900, "ns": 280}
"""How far from 1970 the calendar reaches, on each clock."""


class CalendarGrid(Grid):
    """Window 0 is the one that holds 1 January 1970. `offset` moves each bound on the local wall clock."""

    def __init__(
        self, unit: str, zone: str | None, offset: int, clock: Clock, members: str, *, label: str, max_windows: int
    ) -> None:
        assert clock.unit is not None
        self._second = 10**9 // NANOSECONDS[clock.unit]
        length = int(_DAYS[unit] * 86_400) * self._second
        super().__init__(length, length, 0, members, label=label, max_windows=max_windows)
        self._unit, self._shift = unit, offset
        self._zone = pa.scalar(0, pa.timestamp("s", zone or "UTC")).as_py().tzinfo
        self._bound = _YEARS[clock.unit] * 365 * 86_400 * self._second
        self._start_of = functools.lru_cache(maxsize=4096)(self._work_out_start)

    def first_ending_after(self, times: Ints) -> Ints:
        times = np.clip(times, -self._bound, self._bound)
        # Zones, and months of unequal length, put a time at most two windows away from this estimate.
        near = np.unique(np.add.outer(_distinct((times - self._shift) // self._hop), np.arange(-2, 3)))
        return near.take(np.searchsorted(self.starts(near), times, "right") - 1)

    def first_starting_from(self, times: Ints) -> Ints:
        return self.first_starting_after(np.maximum(times, -self._bound) - 1)

    def first_starting_after(self, times: Ints) -> Ints:
        return self.first_ending_after(times) + 1

    def starts(self, numbers: Ints) -> Ints:
        distinct = _distinct(numbers)
        return np.array(list(map(self._start_of, distinct.tolist())), np.int64).take(np.searchsorted(distinct, numbers))

    def ends(self, numbers: Ints) -> Ints:
        return self.starts(numbers + 1)

    def tally(self, keys: Ints, key_count: int, points: Batch) -> None:
        """The shortcut is for windows of one length."""

    def cut(self, events: Rows, scope: Scope) -> Cut:
        cut = super().cut(events, scope)
        return cut.only(cut.start < cut.end)  # a zone can skip a whole day

    def _start_of_first_ending_after(self, time: int) -> int:
        return int(self.starts(self.first_ending_after(np.array([time])))[0])

    def _work_out_start(self, number: int) -> int:
        if self._unit in _MONTHS:
            years, month = divmod(number * _MONTHS[self._unit], 12)
            local = _EPOCH.replace(year=1970 + years, month=month + 1)
        else:
            local = _EPOCH + datetime.timedelta(days=number if self._unit == "day" else 7 * number - 3)
        seconds, rest = divmod(self._shift, self._second)
        local += seconds * _SECOND
        early, late = sorted(
            (local - _EPOCH - self._zone.utcoffset(local.replace(fold=fold))) // _SECOND for fold in (0, 1)
        )
        if self._wall_time(early) >= local:  # of a repeated time, this is the first occurrence
            return int(early * self._second + rest)
        while late - early > 1:  # the time falls into a gap, and moves to its end
            middle = (early + late) // 2
            early, late = (early, middle) if self._wall_time(middle) >= local else (middle, late)
        return int(late * self._second)

    def _wall_time(self, seconds: int) -> datetime.datetime:
        return (_EPOCH.replace(tzinfo=datetime.UTC) + seconds * _SECOND).astimezone(self._zone).replace(tzinfo=None)


def _distinct(numbers: Ints) -> Ints:
    """At least the distinct numbers, in order. A batch spans few, so they are not worth a sort."""
    if len(numbers) and (spread := int(numbers.max()) - (least := int(numbers.min()))) < len(numbers):
        return np.arange(least, least + spread + 1)
    return np.unique(numbers)
