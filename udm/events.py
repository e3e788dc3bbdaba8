"""What a time-sensitive module sees. Both are named tuples, as the engine builds one per event."""

from datetime import tzinfo
from typing import Any, Final, Generic, Literal, NamedTuple, Self, TypeAlias

from typing_extensions import TypeVar

from udm.clocks import Clock

INFINITY: Final = 2**63 - 1
"""The end of a lifetime or window that is still open."""


Clip: TypeAlias = Literal["full", "left", "right", "none"]
"""Which ends of a lifetime are trimmed to the window."""

Payload = TypeVar("Payload", covariant=True, default=Any)
"""What an event carries: a value, a tuple or a dict."""


class Event(NamedTuple, Generic[Payload]):
    """A `payload` that holds from the tick `start` until just before `end`, as a named tuple.

    A point lasts one tick, and an open event ends at `INFINITY`.
    """

    start: int
    end: int
    payload: Payload


class _Ticks(NamedTuple):
    start: int
    end: int
    ticks_per_second: int | None = None


class Window(_Ticks):
    """A window's bounds and its stream's clock, as a named tuple.

    Args:
        start: The first tick.
        end: The tick after the last, or `INFINITY` if the window is open.
        ticks_per_second: `None` on an integer clock.
        timezone: The stream's zone, if it has one. It is no item of the tuple, which unpacks and compares as three.
    """

    timezone: tzinfo | None = None

    def __new__(cls, start: int, end: int, ticks_per_second: int | None = None, timezone: tzinfo | None = None) -> Self:
        window = tuple.__new__(cls, (start, end, ticks_per_second))
        if timezone is not None:
            window.timezone = timezone
        return window

    @property
    def clock(self) -> Clock:
        """Turns ticks into local times of the stream's zone, and back."""
        return Clock(self.ticks_per_second, self.timezone)
