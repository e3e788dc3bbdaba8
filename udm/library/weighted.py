"""Modules that weigh each value by how long it held."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from udm.errors import ModuleError, suggest
from udm.events import INFINITY, Event, Window
from udm.library._measures import elapsed, ticks_inside
from udm.library._parameters import column_name
from udm.modules import TimeSensitiveUDA, TimeSensitiveUDO
from udm.repository import register


@register("time_weighted_average", version="1.0")
class TimeWeightedAverage(TimeSensitiveUDA):
    """The mean of the values, each weighted by how long it held within the window.

    `over="window"` divides by the window's length, so time without a value counts as zero.
    `over="covered"` divides by the events' total time. An open window gives the limit as it grows.
    """

    commutative = True

    def __init__(self, over: str = "window") -> None:
        choices = ("window", "covered")
        if over not in choices:
            raise ModuleError(f"`over` must be 'window' or 'covered', not {over!r}.{suggest(over, choices)}")
        self.over = over

    def compute_result(self, events: list[Event], window: Window) -> float | None:
        held = [(float(event.payload), ticks_inside(event, window)) for event in events]
        endless = [value for value, ticks in held if ticks is None]
        if endless:
            return sum(endless) / (len(endless) if self.over == "covered" else 1)
        if self.over == "covered":
            length = sum(ticks for _, ticks in held if ticks)
        elif window.end == INFINITY:
            return 0.0
        else:
            length = window.end - window.start
        # Dividing first keeps a large value times nanoseconds from overflowing.
        return sum((value * (ticks / length) for value, ticks in held if ticks), 0.0) if length else None


@register("time_in_state", version="1.0")
class TimeInState(TimeSensitiveUDO):
    """For each value of `column`, how long it held within the window, and its share of the window.

    States are reported as text unless `state_type` gives the column's own type. Nulls are left out.
    """

    commutative = True

    def __init__(self, column: str, state_type: Any = str) -> None:
        self.column = column_name("column", column)
        if column in ("duration", "share"):
            raise ModuleError(f"The output has its own column {column!r}. Rename the input's first.")
        self.state_type = state_type
        self.reads = (column,)
        self.output = {column: state_type, "duration": float, "share": float}

    def compute_result(self, events: list[Event], window: Window) -> Iterator[Event]:
        spells: dict[Any, list[int | None]] = defaultdict(list)
        for event in events:
            state, ticks = event.payload[self.column], ticks_inside(event, window)
            if state is not None and ticks != 0:
                spells[str(state) if self.state_type is str else state].append(ticks)
        for state, lengths in spells.items():
            total = sum(ticks for ticks in lengths if ticks)
            duration = None if None in lengths else elapsed(total, window)
            share = None if window.end == INFINITY else total / (window.end - window.start)
            yield Event(window.start, window.end, {self.column: state, "duration": duration, "share": share})
