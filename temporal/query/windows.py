"""Window specs: which spans of time a window operator cuts."""

import numbers

import attrs

from temporal.model.errors import QueryError, require_choice
from temporal.model.time import ZERO, Duration, DurationLike


@attrs.frozen
class WindowSpec:
    """The base of every window type."""


@attrs.frozen(init=False)
class Hopping(WindowSpec):
    """`[offset + k*hop, offset + k*hop + size)` for every integer k. Time zero is the Unix epoch."""

    size: Duration
    hop: Duration
    offset: Duration = ZERO

    def __init__(self, size: DurationLike, hop: DurationLike, offset: DurationLike = 0) -> None:
        fields = {
            "size": Duration.of(size, "A window's size", least=1),
            "hop": Duration.of(hop, "A window's hop", least=1),
            "offset": Duration.of(offset, "A window's offset"),
        }
        if len({duration.timed for duration in fields.values() if duration.amount}) > 1:
            raise QueryError(
                f"Mixed clocks in a window: size {size!r}, hop {hop!r}, offset {offset!r}. "
                "Use whole numbers for all, or durations with units for all."
            )
        for name, duration in fields.items():
            object.__setattr__(self, name, duration)

    def __str__(self) -> str:
        offset = f", offset={self.offset}" if self.offset.amount else ""
        if self.size == self.hop:
            return f"Tumbling({self.size}{offset})"
        return f"Hopping({self.size}, {self.hop}{offset})"


@attrs.frozen(init=False)
class Tumbling(Hopping):
    """Hopping windows that neither overlap nor leave gaps."""

    def __init__(self, size: DurationLike, offset: DurationLike = 0) -> None:
        Hopping.__init__(self, size, size, offset)


@attrs.frozen
class Snapshot(WindowSpec):
    """The spans between consecutive distinct endpoints, in each of which nothing changes."""

    def __str__(self) -> str:
        return "Snapshot()"


@attrs.frozen
class Count(WindowSpec):
    """Each run of `n` consecutive distinct starts, or of last ticks with `by="end"`."""

    n: int
    by: str = "start"

    def __attrs_post_init__(self) -> None:
        require_count(self.n, "A count window's n")
        require_choice("by", self.by, ("start", "end"))

    def __str__(self) -> str:
        return f"Count({self.n}, by={self.by!r})"


def require_count(value: object, role: str) -> None:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or not 0 < int(value) < 2**62:
        raise QueryError(f"{role} must be a positive whole number, not {value!r}.")
