"""The ways in which people write numbers and times. Each turns its values into plain numbers or ISO 8601."""

import functools
from collections.abc import Callable

import attrs
import pyarrow as pa
import pyarrow.compute as pc

from temporal.hosting.values import localised

NUMBERS = (pa.int64(), pa.float64())
TIMES = (pa.date32(), *(pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")))
_MISFIT = "?"


@attrs.frozen(eq=False)
class Spelling:
    name: str
    """Checkpoints hold it."""
    plain: Callable[[pa.Array], pa.Array]
    """Takes trimmed text. What it makes of a value in another spelling has no type."""
    types: tuple[pa.DataType, ...]
    keeps: tuple[pa.DataType, ...] = ()
    """The types whose plain values mean the same in this spelling."""


_SIGN, _SPACES = r"[-+\x{2212}]?", r"' \x{a0}\x{2019}\x{202f}"


def _without_marks(values: pa.Array, mark: str) -> pa.Array:
    return pc.replace_substring(pc.replace_substring_regex(values, f"[{mark}{_SPACES}]", ""), "\u2212", "-")


def _decimal_point(values: pa.Array) -> pa.Array:
    fits = pc.match_substring_regex(values, rf"^{_SIGN}([1-9]\d{{0,2}}([,{_SPACES}]\d{{3}})+|\d+)(\.\d+)?$")
    return pc.if_else(fits, _without_marks(values, ","), values)


def _decimal_comma(values: pa.Array) -> pa.Array:
    number = rf"[1-9]\d{{0,2}}([.{_SPACES}]\d{{3}})+(,\d+)?|\d+(,\d+)?([eE][-+]?\d+)?|(?i:inf|infinity|nan)"
    is_address = pc.match_substring_regex(values, r"^\d+(\.[12]\d\d){3}$")  # such as 192.168.100.200
    fits = pc.and_not(pc.match_substring_regex(values, f"^{_SIGN}({number})$"), is_address)
    return pc.if_else(fits, pc.replace_substring(_without_marks(values, "."), ",", "."), _MISFIT)


_CLOCK = (
    r"(?:(?:T|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?P<fraction>[.,]\d+)?)?"
    r" ?(?P<half>[AaPp][Mm])? ?(?:UTC|GMT)??(?P<zone>Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?)?"
)
_DAY, _MONTH, _YEAR = r"(?P<day>\d\d?)", r"(?P<month>\d\d?)", r"(?P<year>\d{4}|\d\d)"
_WEEKDAY, _MONTH_NAME = r"(?:(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?", r"(?P<month>[A-Za-z]{3,9})\.?"
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    spelt: str(number)
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for spelt in (name, name[:3], name[:4], f"{number}", f"{number:02}")
}


def _iso(pattern: str, values: pa.Array) -> pa.Array:
    found = pc.extract_regex(values, f"^{pattern}$")
    part = dict.fromkeys(("fraction", "half", "zone"), pa.scalar("")) | dict(
        zip(found.type.names, found.flatten(), strict=True)
    )
    has_clock, is_short = pc.not_equal(part["hour"], ""), pc.equal(pc.binary_length(part["year"]), 2)
    century = pc.if_else(is_short, pc.if_else(pc.less(part["year"], "69"), "20", "19"), "")
    month = pa.array(_MONTHS.values()).take(pc.index_in(pc.ascii_lower(part["month"]), pa.array(_MONTHS)))
    date = _joined(century, part["year"], "-", _padded(month), "-", _padded(part["day"]))

    hour, half = _padded(part["hour"]).cast(pa.int8()), pc.ascii_lower(part["half"])
    is_morning, is_afternoon = pc.equal(half, "am"), pc.equal(half, "pm")
    hour = pc.if_else(pc.and_(pc.equal(hour, 12), is_morning), 0, hour)
    hour = pc.if_else(pc.and_(pc.less(hour, 12), is_afternoon), pc.add(hour, 12), hour)
    clock = [_padded(each) for each in (hour.cast(pa.string()), part["minute"], part["second"])]
    fraction = pc.replace_substring(part["fraction"], ",", ".")
    zone = pc.replace_substring_regex(part["zone"], "UTC|GMT", "Z")
    text = pc.if_else(has_clock, _joined(date, " ", clock[0], ":", clock[1], ":", clock[2], fraction, zone), date)

    is_version = pc.and_not(pc.and_not(is_short, has_clock), pc.match_substring_regex(values, "[/A-Za-z]"))  # 1.2.10
    return pc.if_else(values.is_valid(), pc.if_else(is_version, _MISFIT, text).fill_null(_MISFIT), values)


def _joined(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def _padded(digits: pa.Array) -> pa.Array:
    return pc.ascii_lpad(digits, 2, "0")


def _dates(name: str, date: str, clock: str = _CLOCK, keeps: tuple[pa.DataType, ...] = ()) -> Spelling:
    return Spelling(name, functools.partial(_iso, date + clock), TIMES, keeps)


def in_zone(timezone: str) -> Spelling:
    """ISO 8601, where only some times have an offset."""

    def plain(values: pa.Array) -> pa.Array:
        has_offset = pc.match_substring_regex(values, r":\d\d(\.\d+)?(Z|[+-][\d:]+)$")
        try:
            local = localised(pc.if_else(has_offset, None, values).cast(pa.timestamp("us")), timezone)
        except pa.ArrowInvalid:
            return values
        return pc.if_else(has_offset, values, local.cast(pa.timestamp("us", "UTC")).cast(pa.string()))

    return Spelling("some offsets", plain, (pa.timestamp("us", "UTC"),))


PLAIN = Spelling("plain", lambda values: values, (*NUMBERS, pa.bool_(), *TIMES))
POINT = Spelling("decimal point", _decimal_point, NUMBERS, keeps=NUMBERS)
COMMA = Spelling("decimal comma", _decimal_comma, NUMBERS, keeps=(pa.int64(),))
DAY_FIRST = _dates("day first", rf"{_DAY}[-./]{_MONTH}[-./]{_YEAR}")
MONTH_FIRST = _dates("month first", rf"{_MONTH}[-/]{_DAY}[-/]{_YEAR}")
COMPACT = _dates(
    "compact",
    r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)",
    r"T?(?P<hour>\d\d)?(?P<minute>\d\d)?(?P<second>\d\d)?(?P<zone>Z)?",
)
"""Such as 20240131. It passes for a number, unless the column must hold times."""
LOCAL_NUMBERS = (POINT, COMMA)
LOCAL_TIMES = (
    _dates("year first", rf"(?P<year>\d{{4}})[-./]{_MONTH}[-./]{_DAY}", keeps=TIMES),
    DAY_FIRST,
    MONTH_FIRST,
    _dates("day and month name", rf"{_WEEKDAY}{_DAY}\.?[- /]{_MONTH_NAME}[- /]{_YEAR}"),
    _dates("month name and day", rf"{_WEEKDAY}{_MONTH_NAME} {_DAY},? {_YEAR}"),
)
BY_NAME = {each.name: each for each in (PLAIN, COMPACT, *LOCAL_NUMBERS, *LOCAL_TIMES)}
