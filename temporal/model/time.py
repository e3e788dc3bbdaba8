"""Ticks, the clocks that count them, and durations."""

import datetime
import numbers
import zoneinfo
from typing import Any, TypeAlias

import attrs
import numpy as np
import pyarrow as pa

import udm
from temporal.model import zones
from temporal.model.columns import from_numpy
from temporal.model.compiled import Ints
from temporal.model.errors import DataError, QueryError, TemporalError
from udm.durations import nanoseconds
from udm.errors import suggest

INFINITY = 2**63 - 1
"""An open end, and the CTI at the end of time."""
BEGINNING = -INFINITY
"""The CTI before any promise. Event times lie strictly between this and `INFINITY`."""

NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_UNITS = {"d": 86_400 * 10**9, "h": 3_600 * 10**9, "m": 60 * 10**9, **NANOSECONDS}
_NUMPY_UNITS = {"W": 7 * _UNITS["d"], "D": _UNITS["d"], **_UNITS}

DurationLike: TypeAlias = int | str | datetime.timedelta
"""A whole number on an integer clock. On a timestamp clock, a `timedelta` or text such as "250ms" or "1h30m"."""


def moved(time: int, ticks: int) -> int:
    """Moves a bound such as a CTI. Both infinities stay put, and the result stops at them."""
    if time in (BEGINNING, INFINITY):
        return time
    return max(BEGINNING, min(INFINITY - 1, time + ticks))


def moved_exactly(times: Ints, ticks: int | Ints) -> Ints:
    """Moves event times. Open ends stay open, and a time that would leave the clock is an error."""
    is_open = times == INFINITY
    result: Ints = times + ticks
    wrapped = (result < times) != (ticks < 0)
    lost = (wrapped | (result == INFINITY) | (result <= BEGINNING)) & ~is_open
    if lost.any():
        row = int(lost.argmax())
        by = ticks if isinstance(ticks, int) else ticks[row]
        raise DataError(f"Moving the time {times[row]} by {by} ticks leaves the range of a 64-bit clock.")
    result[is_open] = INFINITY
    return result


def timezone_name(timezone: object) -> str:
    name = str(timezone)
    try:
        pa.scalar(0, pa.timestamp("s", name)).as_py()
    except (pa.ArrowException, ValueError, KeyError, OSError):
        hint = suggest(name, zoneinfo.available_timezones())
        raise QueryError(f"Unknown time zone {name!r}.{hint} Use a name such as 'Europe/Berlin'.") from None
    return name


@attrs.frozen
class Duration:
    """A count of ticks for an integer clock, or of nanoseconds for a timestamp clock."""

    amount: int
    timed: bool

    @classmethod
    def of(cls, value: "DurationLike | Duration", role: str, *, least: int | None = None) -> "Duration":
        """Reads what a query wrote for `role`. `least` is 1 if it must be positive, 0 if not negative."""
        duration = cls._parse(value, role)
        if least is not None and duration.amount < least:
            raise QueryError(f"{role} must be {'positive' if least else 'zero or more'}, not {value!r}.")
        return duration

    @classmethod
    def _parse(cls, value: Any, role: str) -> "Duration":
        if isinstance(value, Duration):
            return value
        if isinstance(value, np.timedelta64):
            unit, step = np.datetime_data(value.dtype)
            if np.isnat(value) or unit not in _NUMPY_UNITS:
                raise QueryError(f"{role} must have a fixed length, which {value!r} has not.")
            return cls(int(value.astype(np.int64)) * step * _NUMPY_UNITS[unit], timed=True)
        if isinstance(value, numbers.Integral) and not isinstance(value, bool):
            return cls(int(value), timed=False)
        if not isinstance(value, str | datetime.timedelta):
            raise QueryError(
                f"{role} must be a whole number of ticks, a timedelta or text such as '5m', not {value!r}."
            )
        try:
            return cls(nanoseconds(value), timed=True)
        except TemporalError as error:
            raise QueryError(f"{role}: {error}") from None

    def __str__(self) -> str:
        if not self.timed or not self.amount:
            return str(self.amount)
        return next(f"{self.amount // size}{unit}" for unit, size in _UNITS.items() if not self.amount % size)


ZERO = Duration(0, timed=False)


def seconds(value: DurationLike, role: str, *, least: int = 0) -> float:
    duration = Duration.of(value, role, least=least)
    if duration.amount and not duration.timed:
        raise QueryError(f"{role} is wall-clock time. Write it with a unit, such as '5s'.")
    return duration.amount / NANOSECONDS["s"]


@attrs.frozen
class Clock:
    """What a tick means: a plain integer, or a microsecond or nanosecond since the epoch."""

    unit: str | None = None
    timezone: str | None = None

    @property
    def type(self) -> pa.DataType:
        return pa.timestamp(self.unit, self.timezone) if self.unit else pa.int64()

    @property
    def ticks_per_second(self) -> int | None:
        return 10**9 // NANOSECONDS[self.unit] if self.unit else None

    def for_modules(self) -> udm.Clock:
        return udm.Clock(self.ticks_per_second, zones.tzinfo(self.timezone) if self.timezone else None)

    def ticks(self, duration: Duration, role: str) -> int:
        # Zero is the same on every clock.
        if duration.amount and duration.timed != bool(self.unit):
            mend = (
                "Write a duration with its unit, such as '5m'."
                if self.unit
                else "Write a whole number, or give the source unit='s' or 'ms' if it has epoch times."
            )
            raise QueryError(f"Mixed clocks: {role} is {duration}, but the stream counts {self}. {mend}")
        ticks, rest = divmod(duration.amount, NANOSECONDS[self.unit or "ns"])
        if rest:
            raise QueryError(f"{role} is {duration}, finer than the clock. Give the source resolution='ns'.")
        if abs(ticks) >= INFINITY:
            raise QueryError(f"{role} is {duration}, more than a 64-bit clock can count.")
        return ticks

    def column(self, ticks: Ints) -> pa.Array:
        """Times as users see them: in the clock's type, and null where open."""
        return from_numpy(ticks, self.type, valid=ticks != INFINITY)

    def show(self, tick: int) -> str:
        if tick == INFINITY:
            return "open"
        try:
            return str(pa.scalar(int(tick), self.type).as_py())
        except (OverflowError, ValueError):
            return f"{tick} {self.unit}"

    def __str__(self) -> str:
        if not self.unit:
            return "integer ticks"
        return f"timestamps in {self.unit} ({self.timezone or 'no time zone'})"
