"""How the library's modules order values and measure time."""

from typing import Any

from udm.events import INFINITY, Event, Window


def rank(value: Any) -> tuple[bool, Any]:
    """A sort key that makes NaN the greatest value, as the built-in aggregates and Spark do."""
    return (True, 0) if value != value else (False, value)


def ticks_inside(event: Event, window: Window) -> int | None:
    """How long the event lasts within the window, whatever the query's `clip`; `None` is for ever."""
    end = min(event.end, window.end)
    return None if end == INFINITY else max(0, end - max(event.start, window.start))


def elapsed(ticks: int, window: Window) -> float:
    """A length of time as it is reported: seconds on a timestamp clock, else ticks."""
    return ticks / (window.ticks_per_second or 1)


def point_at(event: Event, window: Window, payload: Any) -> Event:
    """A point at the event's start, moved up to the window's, before which no output may begin."""
    start = max(event.start, window.start)
    return Event(start, start + 1, payload)
