"""The root of Spanwise's errors, which lives here because everything else imports `udm`."""

from collections.abc import Iterable
from difflib import get_close_matches


class TemporalError(Exception):
    """Every error that Spanwise raises on purpose derives from this one."""


class ModuleError(TemporalError):
    """A user-defined module is malformed, was given bad parameters, failed, or broke a law."""


class SetupError(ModuleError):
    """A UDF's `setup` failed, which is the fault of no row."""


class RepositoryError(TemporalError):
    """A module could not be registered, found or loaded."""


def suggest(name: str, candidates: Iterable[str]) -> str:
    """Return `" Did you mean 'x'?"` for the candidate nearest to `name`, or `""` if none is near."""
    by_folded = {str(candidate).casefold(): candidate for candidate in candidates}
    nearest = get_close_matches(str(name).casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""
