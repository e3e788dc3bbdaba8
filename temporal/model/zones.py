"""Conversions between instants and wall-clock times.

Arrow reads only the list of transitions in a zone's file, which ends in 2037, and not the rule that continues it.
So Arrow converts earlier times, and later ones go by a table of periods that is worked out with `zoneinfo`.
"""

import contextlib
import datetime
import functools
import re
import zoneinfo
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from temporal.model import columns
from temporal.model.compiled import Bools, Ints

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_DAY = 86_400
_RULES_FROM = 24_472 * _DAY  # 2037-01-01
_CYCLE = 146_097 * _DAY
"""The calendar, and so every rule, repeats after 400 years."""
_BLOCK = 512 * _DAY


class _Period(NamedTuple):
    """From `start` until the next period, the wall clock is `offset` ahead of UTC. Both are seconds."""

    start: int
    offset: int
    abbreviation: str

    @property
    def iso_offset(self) -> str:
        hours, minutes = divmod(abs(self.offset) // 60, 60)
        return f"{'-' if self.offset < 0 else '+'}{hours:02}{minutes:02}"


def tzinfo(zone: str) -> datetime.tzinfo:
    """Arrow may choose pytz for a named zone, which also stops in 2037."""
    with contextlib.suppress(zoneinfo.ZoneInfoNotFoundError):  # such as "+05:30"
        return zoneinfo.ZoneInfo(zone)
    fixed: datetime.tzinfo = pa.scalar(0, pa.timestamp("s", zone)).as_py().tzinfo
    return fixed


def on_wall_clock(function: Callable[[Any], Any], times: Any) -> Any:
    """Applies an Arrow function that reads local dates or times, such as `pc.hour`, to an array or a scalar."""
    return _by_offset(times, function, lambda wall, _: function(wall))


def wall_times(times: Any) -> Any:
    return on_wall_clock(pc.local_timestamp, times)


def as_text(times: Any) -> Any:
    """As a cast to text writes them."""
    return _by_offset(
        times,
        lambda early: early.cast(pa.string()),
        lambda wall, period: pc.binary_join_element_wise(wall.cast(pa.string()), period.iso_offset, ""),
    )


def strftime(times: Any, format: str) -> Any:
    def late(wall: pa.Array, period: _Period) -> pa.Array:
        colon_offset = f"{period.iso_offset[:3]}:{period.iso_offset[3:]}"
        known = {"%z": period.iso_offset, "%Ez": colon_offset, "%Oz": colon_offset, "%Z": period.abbreviation}
        zoned = wall.view(pa.timestamp(wall.type.unit, "UTC"))  # without a zone, Arrow refuses even "%%z"
        return pc.strftime(zoned, re.sub("%[EO]?.", lambda code: known.get(code[0], code[0]), format))

    return _by_offset(times, lambda early: pc.strftime(early, format), late)


def localised(wall: Any, zone: str, *, ambiguous: str = "raise", nonexistent: str = "raise") -> Any:
    """As `pc.assume_timezone`, but a time that the clocks skip can only raise or take the "latest"."""
    assert nonexistent in ("raise", "latest")
    if not _has_late_times(wall, zone):
        return pc.assume_timezone(wall, zone, ambiguous=ambiguous, nonexistent=nonexistent)
    if isinstance(wall, pa.Scalar):
        return localised(pa.repeat(wall, 1), zone, ambiguous=ambiguous, nonexistent=nonexistent)[0]
    is_late, ticks, seconds = _late_part(wall)
    table = _Periods(zone, seconds)
    before, after = (table.offsets[table.find(seconds + days * _DAY)] for days in (-1, 1))
    fits_before, fits_after = (table.offsets[table.find(seconds - offset)] == offset for offset in (before, after))
    is_skipped, is_repeated = ~fits_before & ~fits_after, fits_before & fits_after & (before != after)
    for is_wrong, policy, fault in (
        (is_skipped, nonexistent, "doesn't exist"),
        (is_repeated, ambiguous, "is ambiguous"),
    ):
        if policy == "raise" and is_wrong.any():
            time = wall.filter(is_late).cast(pa.string())[int(is_wrong.argmax())]
            raise pa.ArrowInvalid(f"Timestamp {fault} in timezone {zone!r}: {time}")
    per_second = _PER_SECOND[wall.type.unit]
    offsets = np.where(fits_after & (~fits_before | (ambiguous == "latest")), after, before)
    past_gap = (seconds - before - table.starts[table.find(seconds - before)]) * per_second + ticks % per_second
    instants = pc.subtract_checked(ticks, offsets * per_second + np.where(is_skipped, past_gap, 0))
    early = pc.assume_timezone(pc.if_else(is_late, None, wall), zone, ambiguous=ambiguous, nonexistent=nonexistent)
    return pc.replace_with_mask(early, is_late, instants.view(early.type))


def _by_offset(times: Any, early: Callable[[Any], Any], late: Callable[[pa.Array, _Period], pa.Array]) -> Any:
    """`early` takes times that Arrow reads rightly. `late` takes the others, as wall-clock times of one offset."""
    if not _has_late_times(times, zone := getattr(times.type, "tz", None) or "UTC"):
        return early(times)
    if isinstance(times, pa.Scalar):
        return _by_offset(pa.repeat(times, 1), early, late)[0]
    is_late, ticks, seconds = _late_part(times)
    table, unit = _Periods(zone, seconds), times.type.unit
    alike = [period._replace(start=0) for period in table.periods]
    found, result = table.find(seconds), early(pc.if_else(is_late, None, times))
    for period in set(alike):
        is_chosen, mask = np.array([each == period for each in alike])[found], is_late.copy()
        mask[is_late] = is_chosen
        wall = pc.add_checked(ticks[is_chosen], period.offset * _PER_SECOND[unit]).view(pa.timestamp(unit))
        result = pc.replace_with_mask(result, mask, late(wall, period))
    return result


def _has_late_times(times: Any, zone: str) -> bool:
    if zone == "UTC" or zone[0] in "+-":
        return False
    latest = (times if isinstance(times, pa.Scalar) else pc.max(times)).value
    return latest is not None and latest >= _RULES_FROM * _PER_SECOND[times.type.unit]


def _late_part(times: pa.Array) -> tuple[Bools, Ints, Ints]:
    """Which times are late, their ticks, and their seconds moved by whole cycles to years that Python can hold."""
    ticks, per_second = columns.raw_values(times, np.int64), _PER_SECOND[times.type.unit]
    is_late = columns.validity(times) & (ticks >= _RULES_FROM * per_second)
    seconds = ticks[is_late] // per_second
    return is_late, ticks[is_late], np.minimum(seconds, _CYCLE + seconds % _CYCLE)


class _Periods:
    """A zone's periods within two days of some times."""

    def __init__(self, zone: str, seconds: Ints) -> None:
        self.periods: list[_Period] = []
        for block in np.union1d((seconds - 2 * _DAY) // _BLOCK, (seconds + 2 * _DAY) // _BLOCK).tolist():
            first, *rest = _periods_in(zone, block)
            continues = bool(self.periods) and self.periods[-1][1:] == first[1:]
            self.periods += rest if continues else [first, *rest]
        self.starts = np.array([period.start for period in self.periods])
        self.offsets = np.array([period.offset for period in self.periods])

    def find(self, seconds: Ints) -> Ints:
        return np.searchsorted(self.starts, seconds, "right") - 1


@functools.lru_cache(maxsize=4096)
def _periods_in(zone: str, block: int) -> tuple[_Period, ...]:
    """`zoneinfo` does not list transitions, so each is found by bisecting the day on which the offset changes."""
    epoch, rules = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC), tzinfo(zone)

    def at(second: int) -> _Period:
        local = (epoch + datetime.timedelta(seconds=second)).astimezone(rules)
        return _Period(second, int((local.utcoffset() or datetime.timedelta()).total_seconds()), local.tzname() or "")

    periods = [at(block * _BLOCK)]
    for day in range(block * _BLOCK, (block + 1) * _BLOCK, _DAY):
        old, new = day, day + _DAY
        if at(new)[1:] != periods[-1][1:]:
            while new - old > 1:
                middle = (old + new) // 2
                old, new = (middle, new) if at(middle)[1:] == periods[-1][1:] else (old, middle)
            periods.append(at(new))
    return tuple(periods)
