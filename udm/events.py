"""What a time-sensitive module sees. Both are named tuples, as the engine builds one per event."""

from typing import Any, Final, Generic, Literal, NamedTuple, TypeAlias

from typing_extensions import TypeVar

INFINITY: Final = 2**63 - 1
"""The end of a lifetime or window that is still open."""


Clip: TypeAlias = Literal["full", "left", "right", "none"]
"""Which ends of a lifetime are trimmed to the window."""

Payload = TypeVar("Payload", covariant=True, default=Any)


class Event(NamedTuple, Generic[Payload]):
    """A payload that holds over the ticks `[start, end)`. A point lasts one tick."""

    start: int
    end: int
    payload: Payload


class Window(NamedTuple):
    """The ticks `[start, end)`. `ticks_per_second` is `None` on an integer clock."""

    start: int
    end: int
    ticks_per_second: int | None = None
