"""The errors and the warning that the engine raises."""

import numbers
from collections.abc import Iterable

from udm.errors import ModuleError, TemporalError, suggest

__all__ = [
    "DataError",
    "LateError",
    "LimitError",
    "ModuleError",
    "QueryError",
    "SnapshotError",
    "TemporalError",
    "TemporalWarning",
    "require_choice",
    "require_count",
    "suggest",
    "unknown_name",
]


class QueryError(TemporalError):
    """The query is malformed, or does not fit its sources."""


class DataError(TemporalError):
    """The data cannot be read or computed with."""


class LateError(DataError):
    """A change is behind the CTI, and its source says `late="error"`."""


class LimitError(DataError):
    """The input would take the engine past a documented limit."""


class SnapshotError(TemporalError):
    """A snapshot is damaged, or does not fit the engine that is restoring it."""


class TemporalWarning(UserWarning):
    """Something that the user should know, such as a dropped row."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> QueryError:
    names = list(known)
    listing = f"The {kind}s are {', '.join(map(repr, names))}." if names else f"There are no {kind}s."
    return QueryError(f"Unknown {kind} {name!r}.{suggest(str(name), names)} {listing}")


def require_choice(option: str, value: object, choices: Iterable[str]) -> None:
    allowed = list(choices)
    if not isinstance(value, str) or value not in allowed:
        listing = ", ".join(map(repr, allowed))
        raise QueryError(f"{option}={value!r} is not one of {listing}.{suggest(str(value), allowed)}")


def require_count(value: object, role: str) -> None:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or not 0 < int(value) < 2**62:
        raise QueryError(f"{role} must be a positive whole number, not {value!r}.")
