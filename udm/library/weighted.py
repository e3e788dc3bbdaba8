"""Modules that weigh each value by how long it held."""

import itertools
from typing import Any, Literal

import numpy as np

from udm.batching import batched
from udm.errors import ModuleError, suggest
from udm.events import INFINITY, Event
from udm.library._measures import by_window, elapsed, floats, for_members, known, length, owners, ticks_inside, totals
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

    def __init__(self, over: Literal["window", "covered"] = "window") -> None:
        choices = ("window", "covered")
        if over not in choices:
            raise ModuleError(f"`over` must be 'window' or 'covered', not {over!r}.{suggest(over, choices)}")
        self.over = over

    @batched
    def compute_result(self, events: Any, bounds: Any, windows: Any) -> Any:
        values, (ticks, end) = floats(events.payload), ticks_inside(events, bounds, windows)
        lengths, is_open = length(windows.start, windows.end), windows.end == INFINITY
        if is_open.any():  # in the limit, events without an end weigh alike, and the others nothing
            is_endless = end == INFINITY
            is_limit = totals(is_endless, bounds) > 0 if self.over == "covered" else is_open
            ticks, lengths = np.where(for_members(is_limit, bounds), is_endless, ticks), np.where(is_open, 1, lengths)
        lengths = totals(ticks, bounds) if self.over == "covered" else lengths.astype(np.float64)
        with np.errstate(all="ignore"):
            # Dividing first keeps a large value times nanoseconds from overflowing.
            weighted = values * (ticks / for_members(lengths, bounds))
            weighted[ticks == 0] = 0.0
            return np.where(lengths > 0, totals(weighted, bounds), np.array(None))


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

    @batched
    def compute_result(self, events: Any, bounds: Any, windows: Any) -> list[list[Event]]:
        (ticks, end), (rows, values) = ticks_inside(events, bounds, windows), known(events.payload[self.column])
        rows, states = rows[ticks[rows] > 0], values[ticks[rows] > 0].tolist()
        states = list(map(str, states)) if self.state_type is str else states
        numbers = np.fromiter(map(dict[Any, int]().setdefault, states, itertools.count()), np.int64, len(states))
        window = owners(bounds)[rows]
        # A spell is a state in a window, and is known by the first of its rows.
        _, first, spell = np.unique(window * len(rows) + numbers, return_index=True, return_inverse=True)
        first, spell = np.sort(first), first[spell]
        total, endless = (np.bincount(spell, each[rows])[first] for each in (ticks, end == INFINITY))
        start, end = windows.start[window[first]], windows.end[window[first]]
        durations = np.where(endless, np.array(None), elapsed(total, windows))
        shares = np.where(end == INFINITY, np.array(None), total / length(start, end))
        results = (
            {self.column: states[row], "duration": duration, "share": share}
            for row, duration, share in zip(first.tolist(), durations, shares, strict=True)
        )
        return by_window(map(Event, start.tolist(), end.tolist(), results), window[first], bounds)
