"""Local days and months, numbered from the start of 1970, and where each begins on a clock."""

import datetime
import functools
from typing import NamedTuple

import numpy as np

from temporal.model import zones
from temporal.model.compiled import Ints
from temporal.model.time import NANOSECONDS

DAY = 86_400 * 10**9
FIRST_MONDAY = 4

_EPOCH = datetime.datetime(1970, 1, 1)
_SECOND = datetime.timedelta(seconds=1)
_DAYS_IN_A_MONTH = 30.436875
_YEARS = {"us": 1_900, "ns": 280}
"""How far from 1970 the calendar reaches, on each clock."""


class Period(NamedTuple):
    """Window k has the `size` local days, or months, from number `origin + k * hop` on."""

    in_months: bool
    size: int
    hop: int
    origin: int = 0


PERIODS = {"day": Period(False, 1, 1), "week": Period(False, 7, 7, FIRST_MONDAY - 7)}
PERIODS |= {unit: Period(True, months, months) for unit, months in {"month": 1, "quarter": 3, "year": 12}.items()}


class LocalCalendar:
    """Numbers the windows of a `Period`. `offset` moves each bound on the local wall clock."""

    def __init__(self, period: Period, zone: str | None, offset: int, unit: str) -> None:
        self._period, self._offset, self._zone = period, offset, zones.tzinfo(zone or "UTC")
        self._second = 10**9 // NANOSECONDS[unit]
        self._length = int((_DAYS_IN_A_MONTH if period.in_months else 1) * 86_400) * self._second
        self.size, self.hop = period.size * self._length, period.hop * self._length
        """In ticks, on average."""
        self.bound = _YEARS[unit] * 365 * 86_400 * self._second - (self.size + self.hop + abs(offset))
        """It takes times up to this far from the epoch."""
        self._start_of = functools.lru_cache(maxsize=4096)(self._work_out_start)

    def first_ending_after(self, times: Ints) -> Ints:
        return (self._unit_holding(times) - self._period.origin - self._period.size) // self._period.hop + 1

    def first_starting_after(self, times: Ints) -> Ints:
        return (self._unit_holding(times) - self._period.origin) // self._period.hop + 1

    def starts(self, numbers: Ints) -> Ints:
        return self._unit_starts(numbers * self._period.hop + self._period.origin)

    def ends(self, numbers: Ints) -> Ints:
        return self._unit_starts(numbers * self._period.hop + self._period.origin + self._period.size)

    def _unit_holding(self, times: Ints) -> Ints:
        times = np.clip(times, -self.bound, self.bound)
        # Zones, and months of unequal length, put a time at most two units away from this estimate.
        near = np.unique(np.add.outer(_distinct((times - self._offset) // self._length), np.arange(-2, 3)))
        return near.take(np.searchsorted(self._unit_starts(near), times, "right") - 1)

    def _unit_starts(self, units: Ints) -> Ints:
        distinct = _distinct(units)
        return np.array(list(map(self._start_of, distinct.tolist())), np.int64).take(np.searchsorted(distinct, units))

    def _work_out_start(self, number: int) -> int:
        if self._period.in_months:
            years, month = divmod(number, 12)
            local = _EPOCH.replace(year=1970 + years, month=month + 1)
        else:
            local = _EPOCH + datetime.timedelta(days=number)
        seconds, rest = divmod(self._offset, self._second)
        local += seconds * _SECOND
        early, late = sorted(int(local.replace(tzinfo=self._zone, fold=fold).timestamp()) for fold in (0, 1))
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
