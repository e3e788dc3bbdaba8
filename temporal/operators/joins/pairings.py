"""Which events of two streams pair up in time, and for how long a side must be kept.

Port 0 is the left input. Changes and rows are sorted by group and sync time, so pairs are found by searching
and never by comparing all events of a key.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from temporal.model.batch import Batch
from temporal.model.compiled import Ints, kernel
from temporal.model.time import moved
from temporal.operators.state.lanes import Lanes, Rows
from temporal.operators.state.searches import extremes, places, saturating_add

Times: TypeAlias = tuple[Ints, Ints | None, Ints | None]
"""The start, new end and old end of changes, as a `Batch` has them."""


class Ranges(NamedTuple):
    """`owner[i]` pairs with `partner[first[i]:stop[i]]`. The owners are changes, or else stored rows."""

    owner: Ints
    partner: Ints
    first: Ints
    stop: Ints
    owners_are_changes: bool


class Overlap:
    """Pairs that overlap, for as long as they do."""

    def find(self, port: int, keys: Ints, group: Ints, changes: Batch, stored: Lanes) -> tuple[Rows, list[Ranges]]:
        # A change matters only to the events that overlap the stretch by which the end moves.
        low, high = changes.sync, np.maximum(changes.was, changes.end)
        order = np.arange(len(group))
        rows = stored.select(keys, None, extremes(group, low, len(keys))[0] + 1, extremes(group, high, len(keys))[1])
        numbers = np.arange(len(rows.group))
        # Of two spans that overlap, one starts within the other.
        first, stop = (places(rows.group, rows.start, group, time) for time in (low, high))
        within_changes = Ranges(order, numbers, first, stop, owners_are_changes=True)
        first, stop = (places(group, low, rows.group, time) for time in (rows.start + 1, rows.end))
        return rows, [within_changes, Ranges(numbers, order, first, stop, owners_are_changes=False)]

    def times(self, port: int, changes: Batch, start: Ints, end: Ints) -> Times:
        first = np.maximum(changes.start, start)
        was = None if changes.old_ends is None else np.maximum(first, np.minimum(changes.was, end))
        return first, np.maximum(first, np.minimum(changes.end, end)), was

    def left_times(self, port: int, changes: Batch, start: Ints, end: Ints) -> Times:
        """The part of its left event that a pair covers."""
        return self.times(port, changes, start, end)

    def least_end(self, port: int, other_cti: int) -> int:
        """An event on this port that ends earlier can meet no more changes from the other."""
        return moved(other_cti, 1)

    def cti(self, left: int, right: int) -> int:
        return min(left, right)

    def left_cti(self, left: int, right: int) -> int:
        """Up to here, it is settled which left events have partners."""
        return min(left, right)


class Band(Overlap):
    """Points with `left - before <= right <= left + after`."""

    def __init__(self, before: int, after: int, time: str) -> None:
        self._before, self._after, self._time = before, after, time

    def find(self, port: int, keys: Ints, group: Ints, changes: Batch, stored: Lanes) -> tuple[Rows, list[Ranges]]:
        back, ahead = (self._before, self._after) if port == 0 else (self._after, self._before)
        start = changes.start
        bounds = np.searchsorted(group, np.arange(len(keys) + 1))
        least, most = start[bounds[:-1]], start[bounds[1:] - 1]
        rows = stored.select(keys, saturating_add(least, -back), None, saturating_add(most, ahead))
        first, stop = (_advance(rows.group, rows.start, group, saturating_add(start, by)) for by in (-back, ahead + 1))
        return rows, [Ranges(np.arange(len(group)), np.arange(len(rows.group)), first, stop, owners_are_changes=True)]

    def times(self, port: int, changes: Batch, start: Ints, end: Ints) -> Times:
        if self._time == "later":
            return _points(np.maximum(changes.start, start), changes)
        return _points(changes.start if (self._time == "left") == (port == 0) else start, changes)

    def left_times(self, port: int, changes: Batch, start: Ints, end: Ints) -> Times:
        return _points(changes.start if port == 0 else start, changes)

    def least_end(self, port: int, other_cti: int) -> int:
        return moved(other_cti, 1 - (self._after if port == 0 else self._before))

    def cti(self, left: int, right: int) -> int:
        if self._time == "later":
            return min(left, right)
        return self.left_cti(left, right) if self._time == "left" else min(right, moved(left, -self._before))

    def left_cti(self, left: int, right: int) -> int:
        return min(left, moved(right, -self._after))


def _points(start: Ints, changes: Batch) -> Times:
    if changes.old_ends is None:
        return start, None, None
    is_insert = changes.was == changes.start
    return start, start + is_insert, start + ~is_insert


@kernel
def _advance(group: Ints, times: Ints, probe_group: Ints, probe_times: Ints) -> Ints:
    """`places` for sorted probes: one merge, without the branches that a search would mispredict."""
    found, row, probe = np.empty_like(probe_group), np.uint64(0), np.uint64(0)
    while probe < len(found) and row < len(group):
        is_before = (group[row] < probe_group[probe]) | (
            (group[row] == probe_group[probe]) & (times[row] < probe_times[probe])
        )
        found[probe] = row
        row, probe = row + np.uint64(is_before), probe + np.uint64(not is_before)
    for rest in range(probe, len(found)):
        found[rest] = len(group)
    return found
