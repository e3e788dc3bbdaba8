"""Reads a source's times as ticks: integers, timestamps, dates, ISO text, and epoch numbers."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from temporal.model import columns
from temporal.model.compiled import Ints
from temporal.model.errors import DataError
from temporal.model.time import INFINITY, NANOSECONDS, Clock
from temporal.query.nodes import Source


class TimeReader:
    def __init__(self, source: Source) -> None:
        self._source = source

    def declared_clock(self) -> Clock | None:
        source = self._source
        if source.unit or source.timezone:
            return Clock(source.resolution, source.timezone or "UTC")
        return Clock() if source.clock == "int" else None

    def clock_of(self, name: str, times: pa.Array) -> Clock | None:
        """The clock that the first times suggest, unless they are all null and of no type."""
        kind = self._parsed(name, times).type
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            return Clock(self._source.resolution, getattr(kind, "tz", None))
        if pa.types.is_null(kind):
            return None
        return Clock(self._source.resolution) if self._source.clock == "timestamp" else Clock()

    def ticks(self, name: str, times: pa.Array, clock: Clock | None) -> Ints:
        """Null is `INFINITY`."""
        if times.null_count == len(times):
            return np.full(len(times), INFINITY)
        assert clock is not None
        if times.type != clock.type:
            times = self._parsed(name, times)
            try:
                times = (
                    self._numbers(name, times, clock)
                    if columns.is_number(times.type)
                    else self._timestamps(name, times, clock)
                )
            except pa.ArrowInvalid as error:
                raise DataError(f"the times in {name!r} do not fit a clock of {clock}: {error}") from None
        ticks = columns.raw_values(times, np.int64)
        return np.where(columns.validity(times), ticks, INFINITY) if times.null_count else ticks

    def _parsed(self, name: str, times: pa.Array) -> pa.Array:
        kind = columns.plain_type(times.type)
        times = times if kind == times.type else times.cast(kind)
        if pa.types.is_string(kind):
            return _iso_times(name, times)
        if not (
            columns.is_number(kind)
            or pa.types.is_timestamp(kind)
            or pa.types.is_date(kind)
            or pa.types.is_null(kind)
        ):
            raise DataError(f"the time column {name!r} is {kind}, but must hold integers or timestamps")
        return times

    def _numbers(self, name: str, times: pa.Array, clock: Clock) -> pa.Array:
        unit = self._source.unit
        if clock.unit and not unit:
            raise DataError(
                f"mixed clocks: {name!r} has numbers, but the source counts {clock}. "
                "If they are epoch times, give the source unit='s' or 'ms'"
            )
        if not pa.types.is_integer(times.type):
            values = pc.cast(times, pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            known = ~np.isnan(values) & (values != np.inf)
            whole = np.floor(np.where(known, values, 0))
            fraction = np.where(known, values, 0) - whole
            if fraction.any():
                if not (unit and clock.unit):
                    raise DataError(
                        f"the time column {name!r} has fractions, such as {values[fraction.argmax()]}, but a tick is a "
                        "whole number. If they are epoch seconds, give the source unit='s'"
                    )
                ticks = self._numbers(name, pa.array(whole, mask=~known), clock).view(pa.int64())
                rest = np.rint(fraction * NANOSECONDS[unit] / NANOSECONDS[clock.unit]).astype(np.int64)
                return pc.add_checked(ticks, rest)
            times = pa.array(whole, mask=~known)
        times = times.cast(pa.int64())
        return self._timestamps(name, times.view(pa.timestamp(unit, "UTC")), clock) if unit else times

    def _timestamps(self, name: str, times: pa.Array, clock: Clock) -> pa.Array:
        if not clock.unit:
            raise DataError(f"mixed clocks: {name!r} has timestamps, but the source counts {clock}")
        if pa.types.is_date(times.type):
            times = times.cast(pa.timestamp("s"))
        if times.type.tz is None and self._source.timezone:
            times = _localised(name, times, self._source.timezone)
        if (times.type.tz is None) != (clock.timezone is None):
            raise DataError(
                f"mixed clocks: {name!r} has times {'without' if clock.timezone else 'with'} a time zone, but the "
                f"source counts {clock}. Give the source timezone= to say how times without one are meant"
            )
        if times.type.unit == "ns" and clock.unit == "us":
            finer = columns.validity(times) & (columns.raw_values(times, np.int64) % 1000 != 0)
            if finer.any():
                row = int(finer.argmax())
                raise DataError(
                    f"{name!r} has nanoseconds in row {row} ({times[row : row + 1].cast(pa.string())[0]}), which the "
                    "clock would lose. Give the source resolution='ns'"
                )
        return times.cast(clock.type)


def _iso_times(name: str, text: pa.Array) -> pa.Array:
    for unit in ("us", "ns"):
        for timezone in (None, "UTC"):
            try:
                return text.cast(pa.timestamp(unit, timezone))
            except pa.ArrowInvalid as error:
                if timezone is None:
                    reason = str(error)
    raise DataError(
        f"the time column {name!r} is text, but not ISO 8601 times that all have or all lack an offset: {reason}. "
        "Convert it to timestamps or integers first"
    )


def _localised(name: str, times: pa.Array, timezone: str) -> pa.Array:
    try:
        return pc.assume_timezone(times, timezone)
    except pa.ArrowInvalid as error:
        raise DataError(
            f"{name!r} has a local time that a daylight saving change repeats or skips ({error}). "
            "Give the times with their offsets, or in UTC"
        ) from None
