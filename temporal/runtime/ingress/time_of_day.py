"""Joins a column of dates and a column of times of day into timestamps."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from temporal.model import columns, zones
from temporal.model.compiled import Bools, Ints
from temporal.model.errors import DataError
from temporal.runtime.ingress.times import iso_times, localised

_SECOND = 10**9
_DAY = 86_400 * _SECOND
_SPELLING = (
    r"(?i)^T?(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?)?"
    r"[\s\pZ]*(?:(?P<half>[ap])\.?m\.?)?"
    r"\s*(?P<zone>(?:Z|UTC|GMT)?(?:(?P<sign>[+-])(?P<zone_hour>[01]?\d)(?::?(?P<zone_minute>[0-5]\d))?)?)$"
)


def at_time_of_day(name: str, dates: pa.Array, times: pa.Array, latest: int = 0) -> pa.Array:
    """Each date at its time of day, or null if either is null. `name` is that of the times' column, for errors.

    The result is in UTC if the times have zones, and otherwise has the zone of the dates, if any. A timestamp among
    the dates must be a midnight, or show its time of day already, and then it is the instant itself. A midnight
    with "24:00" is always a date, and gives the next midnight. `latest` is the greatest of the earlier times, if those
    were numbers, and shows whether they had seconds.
    """
    dates, times = columns.plain(dates), columns.plain(times)
    if pa.types.is_string(times.type):
        times = pc.utf8_trim_whitespace(times)
        times = pc.if_else(pc.equal(times, ""), None, times)
    if len(dates) and not (is_given := columns.validity(dates) & columns.validity(times)).all():
        if not is_given.any():
            return pa.nulls(len(dates))
        joined = at_time_of_day(name, dates.filter(is_given), times.filter(is_given), latest)
        return pc.replace_with_mask(pa.nulls(len(dates), joined.type), is_given, joined)
    try:
        return _joined(name, _timestamps(name, dates), *_since_midnight(name, times, latest))
    except pa.ArrowInvalid as error:
        raise DataError(f"the times of day in {name!r} cannot be joined to their dates: {error}") from None


def looks_like_time_of_day(name: str, column: pa.Array) -> bool:
    """Digits alone could be anything, so they count only under a name that suggests a time."""
    sample = columns.plain(column.slice(0, 100)).drop_null()
    is_named = any(word in name.casefold() for word in ("time", "hour", "hhmm", "zeit", "heure", "hora"))
    if pa.types.is_string(sample.type) and len(sample) and not pc.match_substring_regex(sample, _SPELLING).false_count:
        return is_named or bool(pc.match_substring(sample, ":").true_count)
    return bool(pa.types.is_time(sample.type)) or is_named


def _timestamps(name: str, dates: pa.Array) -> pa.Array:
    if pa.types.is_string(dates.type):
        dates = iso_times(f"the dates of {name}", dates)
    if not (pa.types.is_timestamp(dates.type) or pa.types.is_date(dates.type) or pa.types.is_null(dates.type)):
        raise DataError(f"the dates that go with {name!r} are {dates.type}, but must be dates, timestamps or ISO text")
    return dates if pa.types.is_timestamp(dates.type) else dates.cast(pa.timestamp("us"))


def _joined(name: str, dates: pa.Array, time: Ints, offset: Ints | None) -> pa.Array:
    unit, tick = ("ns", 1) if dates.type.unit == "ns" or (time % 1000).any() else ("us", 1000)
    zone, day, time = dates.type.tz, _DAY // tick, time // tick
    dates = dates.cast(pa.timestamp(unit, zone))
    instant = columns.raw_values(dates, np.int64)
    wall = columns.raw_values(zones.wall_times(dates), np.int64) if zone else instant
    shown = instant + offset // tick if zone and offset is not None else wall
    is_instant = shown % day == time
    _refuse(name, dates, ~is_instant & (wall % day != 0), "goes with {}, which has another time of day")
    joined = np.where(is_instant, shown, wall + time)
    if offset is not None:
        return columns.from_numpy(joined - offset // tick, pa.timestamp(unit, "UTC"))
    if not zone:
        return columns.from_numpy(joined, dates.type)
    others = localised(name, columns.from_numpy(joined, pa.timestamp(unit), ~is_instant), zone)
    return pc.if_else(is_instant, dates, others)


def _since_midnight(name: str, times: pa.Array, latest: int) -> tuple[Ints, Ints | None]:
    """Nanoseconds since midnight, and how many each time's zone is ahead of UTC."""
    if pa.types.is_time(times.type) or pa.types.is_duration(times.type):
        kind = pa.time64("ns") if pa.types.is_time(times.type) else pa.duration("ns")
        time = columns.raw_values(times.cast(kind), np.int64)
        _refuse(name, times, (time < 0) | (time > _DAY), "has {}, which is no time of day")
        return time, None
    if columns.is_number(times.type):
        times = times.cast(pa.int64())
    elif not (pa.types.is_string(times.type) or pa.types.is_null(times.type)):
        raise DataError(f"{name!r} is {times.type}, but times of day must be times, durations, text or integers")
    distinct = times.cast(pa.string()).dictionary_encode()
    earlier = pa.array([str(latest)] if latest and columns.is_number(times.type) else [], pa.string())
    time, offset = _parsed(name, pa.concat_arrays([distinct.dictionary, earlier]))
    rows = distinct.indices.to_numpy()
    return time[rows], None if offset is None else offset[rows]


def _parsed(name: str, text: pa.Array) -> tuple[Ints, Ints | None]:
    spelled = _with_colons(name, text)
    parts = pc.extract_regex(spelled, _SPELLING)
    mend = "has {}, which is no time of day. Write it as 09:15:00, 9:15 PM or 0915, with a zone such as Z or +02:00"
    _refuse(name, text, ~columns.validity(parts), mend)

    def number(part: str, width: int = 1) -> Ints:
        return columns.raw_values(pc.utf8_rpad(parts.field(part), width, "0").cast(pa.int64()), np.int64)

    def has(part: str, pattern: str = ".") -> Bools:
        return columns.truth(pc.match_substring_regex(parts.field(part), pattern, ignore_case=True))

    hour, minute, second, has_half = number("hour"), number("minute"), number("second"), has("half")
    is_wrong = np.where(has_half, (hour < 1) | (hour > 12), ~has("minute")) | (minute > 59) | (second > 59)
    hour = np.where(has_half, hour % 12 + 12 * has("half", "p"), hour)
    time = ((hour * 60 + minute) * 60 + second) * _SECOND + number("fraction", 9)
    _refuse(name, text, is_wrong | (time > _DAY), mend)
    if not has("zone").any():
        return time, None
    _refuse(name, text, ~has("zone"), "has {} among times with a zone. Give all of them a zone, or none")
    return time, (number("zone_hour") * 60 + number("zone_minute")) * 60 * _SECOND * np.where(has("sign", "-"), -1, 1)


def _with_colons(name: str, text: pa.Array) -> pa.Array:
    """Up to four digits are HHMM, and five or six HHMMSS. Numbers have lost the zeros that would tell more."""

    def matches(pattern: str) -> Bools:
        return columns.truth(pc.match_substring_regex(text, pattern))

    doubt = "has {}, which could be %s. Give the times as text with their leading zeros, or with colons"
    if matches(r"^\d{5,6}$").any():
        _refuse(name, text, matches(r"^[1-9]\d{0,3}$"), doubt % "HHMM, or HHMMSS like other rows")
    if not matches(r"^(\d{3,4}|2[5-9]|[3-5]\d)$").any():
        _refuse(name, text, matches(r"^(0?[1-9]|1\d|2[0-4])$"), doubt % "an hour, or minutes after midnight")
    text = pc.if_else(matches(r"^\d\d?$"), pc.utf8_lpad(text, 4, "0"), text)
    text = pc.replace_substring_regex(text, r"^(T?\d\d?)(\d\d)(\d\d)(\D|$)", r"\1:\2:\3\4")
    return pc.replace_substring_regex(text, r"^(T?\d\d?)(\d\d)(\D|$)", r"\1:\2\3")


def _refuse(name: str, values: pa.Array, is_wrong: Bools, complaint: str) -> None:
    if is_wrong.any():
        raise DataError(f"{name!r} {complaint.format(repr(str(values[int(is_wrong.argmax())])))}")
