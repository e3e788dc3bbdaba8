"""Durations as people write them: `"5m"`, `"1h30m"`, `"1.5 seconds"` or a `timedelta`."""

import re
from datetime import timedelta
from fractions import Fraction

from udm.errors import TemporalError, suggest

_SECOND = 10**9
_UNITS = {
    spelling: size
    for size, spellings in {
        1: "ns nanosecond nanoseconds",
        10**3: "us \N{MICRO SIGN}s \N{GREEK SMALL LETTER MU}s microsecond microseconds",
        10**6: "ms millisecond milliseconds",
        _SECOND: "s sec secs second seconds",
        60 * _SECOND: "m min mins minute minutes",
        3600 * _SECOND: "h hr hrs hour hours",
        86_400 * _SECOND: "d day days",
        7 * 86_400 * _SECOND: "w week weeks",
    }.items()
    for spelling in spellings.split()
}
_CALENDAR_UNITS = {"mo", "mon", "month", "months", "q", "quarter", "quarters", "y", "yr", "year", "years"}
_TERM = re.compile(r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)\s*([^\W\d_]+)\s*")
_DURATION = re.compile(rf"-?(?:{_TERM.pattern})+")
_HOW_TO_WRITE = "Write a number and a unit (ns, us, ms, s, m, h, d or w), such as '5m' or '1h30m'."


def nanoseconds(value: str | timedelta) -> int:
    """Return a duration's exact length. A day is 24 hours, and a leading minus negates the whole."""
    if isinstance(value, timedelta):
        microseconds = (value.days * 86_400 + value.seconds) * 10**6 + value.microseconds
        # pandas' Timedelta is a timedelta with three more digits.
        return microseconds * 1000 + int(getattr(value, "nanoseconds", 0))
    if not isinstance(value, str) or not _DURATION.fullmatch(value.strip()):
        raise TemporalError(f"{value!r} is not a duration. {_HOW_TO_WRITE}")
    total = sum(Fraction(number) * _unit_size(unit, value) for number, unit in _TERM.findall(value))
    if total != int(total):
        raise TemporalError(f"The duration {value!r} is not a whole number of nanoseconds.")
    return -int(total) if value.lstrip().startswith("-") else int(total)


def calendar_unit(value: object) -> str | None:
    """Returns "w" if a duration is spelt in whole weeks, "d" if in whole days or those and weeks, and else None."""
    terms = _TERM.findall(value) if isinstance(value, str) else []
    sizes = {_UNITS.get(unit.lower()) if Fraction(number).denominator == 1 else None for number, unit in terms}
    return "w" if sizes == {_UNITS["w"]} else "d" if sizes and sizes <= {_UNITS["d"], _UNITS["w"]} else None


def _unit_size(unit: str, duration: str) -> int:
    # Elsewhere a capital M means months, so reading it as minutes would be silently wrong.
    if unit == "M" or unit.lower() in _CALENDAR_UNITS:
        raise TemporalError(
            f"The duration {duration!r} has no fixed length, because months and years vary. "
            "Give it in days, such as '30d' (minutes are 'm')."
        )
    if unit.lower() not in _UNITS:
        raise TemporalError(
            f"The duration {duration!r} has the unknown unit {unit!r}.{suggest(unit, _UNITS)} {_HOW_TO_WRITE}"
        )
    return _UNITS[unit.lower()]
