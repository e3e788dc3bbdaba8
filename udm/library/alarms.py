"""Modules that watch a signal for trouble."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from udm.errors import ModuleError
from udm.events import INFINITY, Event, Window
from udm.library._measures import elapsed
from udm.library._parameters import Duration, column_name, finite_number
from udm.modules import Scan, TimeSensitiveUDO
from udm.repository import register


@register("threshold_alarm", version="1.0")
class ThresholdAlarm(Scan):
    """A row when `column` reaches `trigger`, and another when it is back at `clear`.

    Between the two levels nothing changes, so a noisy signal doesn't flap. A `trigger` below `clear`
    makes it an alarm for low values. Nulls and NaNs change nothing.
    """

    output = {"alarm": bool, "value": float}

    def __init__(self, column: str, trigger: float, clear: float) -> None:
        self.column = column_name("column", column)
        self.trigger = finite_number("trigger", trigger)
        self.clear = finite_number("clear", clear)
        if self.trigger == self.clear:
            raise ModuleError(
                "`trigger` and `clear` must differ: put `clear` below for an alarm on high values, "
                "or above for one on low values."
            )
        self.reads = (column,)

    def create_state(self) -> bool:
        return False

    def step(self, state: bool, payload: dict[str, Any]) -> tuple[bool, list[dict[str, Any]]]:
        if payload[self.column] is None:
            return state, []
        value = float(payload[self.column])
        level, other = (self.clear, self.trigger) if state else (self.trigger, self.clear)
        if value >= level if level > other else value <= level:
            return not state, [{"alarm": not state, "value": value}]
        return state, []


@register("gaps", version="1.0")
class Gaps(TimeSensitiveUDO):
    """Each stretch of the window, `at_least` long, in which no event is alive.

    With `edges=False`, the stretches before the first event and after the last are left out.
    """

    output = {"duration": float}
    reads = ()
    commutative = True

    def __init__(self, at_least: int | str | timedelta, edges: bool = True) -> None:
        self.at_least = Duration("at_least", at_least)
        if not isinstance(edges, bool):
            raise ModuleError(f"`edges` must be True or False, not {edges!r}.")
        self.edges = edges

    def compute_result(self, events: list[Event], window: Window) -> Iterator[Event]:
        shortest = self.at_least.ticks(window)
        for start, end in _uncovered(events, window):
            at_edge = start == window.start or end == window.end
            if end - start >= shortest and (self.edges or not at_edge):
                yield Event(start, end, {"duration": None if end == INFINITY else elapsed(end - start, window)})


def _uncovered(events: list[Event], window: Window) -> Iterator[tuple[int, int]]:
    reach = window.start
    for start, end in sorted((event.start, event.end) for event in events):
        if reach < min(start, window.end):
            yield reach, min(start, window.end)
        reach = max(reach, end)
    if reach < window.end:
        yield reach, window.end
