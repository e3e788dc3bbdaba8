"""Modules that draw charts and read them."""

import itertools
import math
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import numpy as np

from udm.batching import batched
from udm.errors import ModuleError
from udm.events import Event
from udm.library._measures import by_window, elapsed, floats, for_members, known, length, owners, payloads, point_at
from udm.library._parameters import Duration, column_name, finite_number
from udm.modules import TimeSensitiveUDO
from udm.repository import register


@register("m4", version="1.0")
class M4(TimeSensitiveUDO):
    """The first and last rows and those with the least and greatest `column`, as points.

    With one window for each pixel column, a line through these looks like a line through all rows.
    A row is given once, ties go to the earlier event, and nulls and NaNs are left out.
    """

    def __init__(self, column: str) -> None:
        self.column = column_name("column", column)

    @batched
    def compute_result(self, events: Any, bounds: Any, windows: Any) -> list[list[Event]]:
        rows, values = known(events.payload[self.column])
        rows, values = rows[values == values], values[values == values]
        drawn = np.unique(np.searchsorted(rows, bounds))  # the bounds of the windows that have such rows
        kept = [drawn[:-1], drawn[1:] - 1]
        for extreme in (np.minimum, np.maximum):
            found = np.flatnonzero(values == for_members(extreme.reduceat(values, drawn[:-1]), drawn))
            kept.append(found[np.searchsorted(found, drawn[:-1])])
        rows = rows[np.unique(kept)]
        window = owners(bounds)[rows]
        starts = events.start[rows].tolist(), windows.start[window].tolist()
        return by_window(map(point_at, *starts, payloads(events.payload, rows)), window, bounds)


@register("double_bottom", version="1.0")
class DoubleBottom(TimeSensitiveUDO):
    """A point where the price in `column` completes a W, by rising above the peak between two similar lows.

    A turn counts once the price has moved back by the fraction `swing`. The second low must be within the fraction
    `tolerance` of the first, and `within` limits the time from the first low to the breakout. Prices that are null, or
    not positive and finite, are left out.
    """

    output = {"first_low": float, "peak": float, "second_low": float, "breakout": float, "duration": float}
    time_bound = True  # a match is reported at its last quote, and depends on none after it

    def __init__(
        self, column: str, swing: float = 0.05, tolerance: float = 0.02, within: int | str | timedelta | None = None
    ) -> None:
        self.column = column_name("column", column)
        self.swing = finite_number("swing", swing)
        self.tolerance = finite_number("tolerance", tolerance)
        if self.swing <= 0:
            raise ModuleError(f"`swing` must be a fraction above zero, such as 0.05, not {swing!r}.")
        if self.tolerance < 0:
            raise ModuleError(f"`tolerance` must be a fraction of zero or more, not {tolerance!r}.")
        self.within = None if within is None else Duration("within", within)
        self.reads = (column,)

    @batched
    def compute_result(self, events: Any, bounds: Any, windows: Any) -> list[list[Event]]:
        rows, prices = known(events.payload[self.column])
        is_quote = ((prices := floats(prices)) > 0) & (prices < math.inf)
        rows, prices = rows[is_quote], prices[is_quote]
        listed, stretches = prices.tolist(), itertools.pairwise(np.searchsorted(rows, bounds).tolist())
        shapes = [shape for first, stop in stretches for shape in self._breakouts(listed, first, stop)]
        quotes = np.array(shapes, np.int64).reshape(-1, 4)
        ticks = length(events.start[rows[quotes[:, 0]]], events.start[rows[quotes[:, 3]]])
        with np.errstate(all="ignore"):
            is_match = abs(prices[quotes[:, 2]] - prices[quotes[:, 0]]) <= self.tolerance * prices[quotes[:, 0]]
        if self.within is not None:
            is_match &= ticks <= self.within.ticks(windows)
        figures = np.column_stack([prices[quotes[is_match]], elapsed(ticks[is_match], windows)])
        rows = rows[quotes[is_match, 3]]
        window, results = owners(bounds)[rows], (dict(zip(self.output, row, strict=True)) for row in figures.tolist())
        starts = events.start[rows].tolist(), windows.start[window].tolist()
        return by_window(map(point_at, *starts, results), window, bounds)

    def _breakouts(self, prices: list[float], first: int, stop: int) -> Iterator[tuple[int, ...]]:
        """The places of each low, peak and low, and of the quote at which the next rise first passes that peak."""
        swing = self.swing * (1 - 1e-9)  # so that rounding doesn't reject a move of exactly `swing`
        turns: list[int] = []
        # Starting on a rise means that the first low must be reached by a fall.
        rising, extreme = True, first
        for place in range(first + 1, stop):
            price, furthest = prices[place], prices[extreme]
            if price > furthest if rising else price < furthest:
                extreme = place
            elif (furthest / price if rising else price / furthest) - 1 >= swing:
                turns = [*turns[-2:], extreme]
                rising, extreme = not rising, place
            if rising and len(turns) == 3 and price > prices[turns[1]]:
                yield *turns, place
                turns = turns[2:]
