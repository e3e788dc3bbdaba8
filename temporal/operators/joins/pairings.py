"""Which events of two streams pair up in time, and for how long a side must be kept.

Port 0 is the left input. Changes and rows are sorted by group and sync time, so pairs are found by searching
and never by comparing all events of a key.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from temporal.model.batch import Batch
from temporal.model.compiled import Ints, MutableInts, helper, kernel
from temporal.model.time import BEGINNING, INFINITY, moved
from temporal.operators.state.searches import extremes, places, saturating_add
from temporal.operators.state.sorted_runs import RunRows, SortedRuns

Times: TypeAlias = tuple[Ints, Ints | None, Ints | None]
"""The start, new end and old end of changes, as a `Batch` has them."""


class Ranges(NamedTuple):
    """Change i pairs with the stored rows from `first[i]` up to `stop[i]`, or the other way round."""

    first: Ints
    stop: Ints
    owners_are_changes: bool


class Overlap:
    """Pairs that overlap, for as long as they do."""

    def find(
        self, port: int, keys: Ints, group: Ints, changes: Batch, stored: SortedRuns
    ) -> tuple[RunRows, list[Ranges]]:
        # A change matters only to the events that overlap the stretch by which the end moves.
        low, high = changes.sync, np.maximum(changes.was, changes.end)
        rows = stored.select(keys, None, extremes(group, low, len(keys))[0] + 1, extremes(group, high, len(keys))[1])
        # Of two spans that overlap, one starts within the other.
        first, stop = (places(rows.group, rows.start, group, time) for time in (low, high))
        within_changes = Ranges(first, stop, owners_are_changes=True)
        first, stop = (places(group, low, rows.group, time) for time in (rows.start + 1, rows.end))
        return rows, [within_changes, Ranges(first, stop, owners_are_changes=False)]

    def times(self, port: int, changes: Batch, partners: Batch) -> Times:
        first, end = np.maximum(changes.start, partners.start), partners.end
        was = None if changes.old_ends is None else np.maximum(first, np.minimum(changes.was, end))
        return first, np.maximum(first, np.minimum(changes.end, end)), was

    def left_times(self, port: int, changes: Batch, partners: Batch) -> Times:
        """The part of its left event that a pair covers."""
        return self.times(port, changes, partners)

    def least_end(self, port: int, other_cti: int) -> int:
        """The end below which an event on this port can meet no more changes from the other."""
        return moved(other_cti, 1)

    def cti(self, left: int, right: int) -> int:
        return min(left, right)

    def left_cti(self, left: int, right: int) -> int:
        """The time up to which it is settled which left events have partners."""
        return min(left, right)


class BandPairing(Overlap):
    """Points with `left - before <= right <= left + after`."""

    def __init__(self, before: int, after: int, time: str) -> None:
        self._before, self._after, self._time = before, after, time

    def find(
        self, port: int, keys: Ints, group: Ints, changes: Batch, stored: SortedRuns
    ) -> tuple[RunRows, list[Ranges]]:
        back, ahead = (self._before, self._after) if port == 0 else (self._after, self._before)
        start = changes.start
        bounds = np.searchsorted(group, np.arange(len(keys) + 1))
        least, most = start[bounds[:-1]], start[bounds[1:] - 1]
        rows = stored.select(keys, saturating_add(least, -back), None, saturating_add(most, ahead))
        row_bounds = np.searchsorted(rows.group, np.arange(len(keys) + 1))
        return rows, [
            Ranges(*_within_band(row_bounds, rows.start, bounds, start, back, ahead), owners_are_changes=True)
        ]

    def times(self, port: int, changes: Batch, partners: Batch) -> Times:
        if self._time == "later":
            return _points(np.maximum(changes.start, partners.start), changes)
        return _points(changes.start if (self._time == "left") == (port == 0) else partners.start, changes)

    def left_times(self, port: int, changes: Batch, partners: Batch) -> Times:
        return _points(changes.start if port == 0 else partners.start, changes)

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
def _within_band(row_bounds: Ints, times: Ints, bounds: Ints, probes: Ints, back: int, ahead: int) -> tuple[Ints, Ints]:
    """For each probe, its group's rows from `back` before it until `ahead` after it. Both are sorted."""
    first, stop = np.empty_like(probes), np.empty_like(probes)
    for group in range(len(bounds) - 1):
        last_row, last_probe = np.uint64(row_bounds[group + 1]), np.uint64(bounds[group + 1])
        low = high = np.uint64(row_bounds[group])
        early = late = np.uint64(bounds[group])
        # Two merges without branches, side by side, since each step of one must wait for its last.
        while max(low, high) < last_row and max(early, late) < last_probe:
            low, early = _merge_step(times, probes, first, low, early, -back)
            high, late = _merge_step(times, probes, stop, high, late, ahead + 1)
        while low < last_row and early < last_probe:
            low, early = _merge_step(times, probes, first, low, early, -back)
        while high < last_row and late < last_probe:
            high, late = _merge_step(times, probes, stop, high, late, ahead + 1)
        first[early:last_probe], stop[late:last_probe] = last_row, last_row
    return first, stop


@helper
def _merge_step(
    times: Ints, probes: Ints, found: MutableInts, row: np.uint64, probe: np.uint64, shift: int
) -> tuple[np.uint64, np.uint64]:
    is_before = times[row] < min(max(probes[probe], BEGINNING - min(shift, 0)), INFINITY - max(shift, 0)) + shift
    found[probe] = row
    return row + np.uint64(is_before), probe + np.uint64(not is_before)
