"""What a calculator is given, and what it gives back."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import attrs
import numpy as np
import pyarrow as pa

from temporal.model.batch import Batch
from temporal.model.columns import Columns
from temporal.model.compiled import Bools, Ints, kernel
from temporal.model.ordering import EventOrder
from temporal.model.time import INFINITY
from temporal.operators.base import Saved
from temporal.operators.windows.geometry.base import Cut

_PAIRS_AT_ONCE = 1 << 19


@attrs.define(eq=False)
class Members:
    """Windows to compute. Row i of `events` and `marks` is the event of the cut's membership i."""

    cut: Cut
    events: Batch
    marks: Ints
    keys: Ints
    """The key id of each of the cut's groups."""
    place: Callable[[int], str]
    """Names a window and its key."""

    def take(self, rows: Ints) -> "Members":
        return Members(self.cut.with_members(rows), self.events.take(rows), self.marks[rows], self.keys, self.place)

    def where(self, keep: Bools) -> "Members":
        return self if keep.all() else self.take(keep.nonzero()[0])

    def sorted(self, order: EventOrder) -> "Members":
        return self.take(order.sort(self.cut.group[self.cut.first], self.events))

    def lists(self) -> Iterator[tuple[int, Ints, Ints]]:
        """Spells out the members of each window, in the order of the rows, for some windows at a time.

        Yields the first of those windows, the bounds of each one's list, and the rows in the lists.
        """
        bounds = np.concatenate([[0], np.cumsum(self.cut.totals())])
        first = 0
        while first < len(self.cut):
            stop = max(int(np.searchsorted(bounds, bounds[first] + _PAIRS_AT_ONCE, "right")) - 1, first + 1)
            part = bounds[first : stop + 1] - bounds[first]
            yield first, part, _fill(self.cut.first, self.cut.stop, first, part)
            first = stop


class Results(NamedTuple):
    """Result rows. Without `window` there is one for each window; without lifetimes, the window sets them."""

    payload: Columns
    window: Ints | None = None
    start: Ints | None = None
    end: Ints | None = None


class Calculator:
    """Computes results from the members of windows."""

    schema: pa.Schema

    def compute(self, members: Members) -> Results:
        raise NotImplementedError

    def forget(self, keys: Ints, settled: Ints, window_start: Ints) -> None:
        """Frees what was kept for settled windows. Each key's first unsettled one is at `window_start`."""

    def __len__(self) -> int:
        """How many windows it keeps state for."""
        return 0

    def save(self) -> Saved:
        return {}

    def load(self, saved: Saved) -> None:
        pass


def clipped(events: Batch, clip: str, start: Ints | int, end: Ints | int) -> Batch:
    """The lifetimes that a time-sensitive module sees in a window."""
    left, right = (start if clip in ("full", "left") else -INFINITY, end if clip in ("full", "right") else INFINITY)
    start = np.maximum(events.start, left)
    # A member that was counted in, and ended before the window began, is left with no lifetime.
    return Batch(start, np.maximum(start, np.minimum(events.end, right)), None, events.payload)


@kernel
def _fill(first: Ints, stop: Ints, base: int, bounds: Ints) -> Ints:
    rows, filled = np.empty(bounds[-1], np.int64), bounds[:-1].copy()
    for row in range(len(first)):
        for window in range(max(first[row] - base, 0), min(stop[row] - base, len(filled))):
            rows[filled[window]] = row
            filled[window] += 1
    return rows
