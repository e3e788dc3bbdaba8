"""What a time-sensitive module sees. Both are named tuples, as the engine builds one per event."""

from typing import Any, Final, NamedTuple

INFINITY: Final = 2**63 - 1
"""The end of a lifetime or window that is still open."""


class Event(NamedTuple):
    """A payload that holds over the ticks `[start, end)`. A point lasts one tick."""

    start: int
    end: int
    payload: Any


class Window(NamedTuple):
    """The ticks `[start, end)`. `ticks_per_second` is `None` on an integer clock."""

    start: int
    end: int
    ticks_per_second: int | None = None
