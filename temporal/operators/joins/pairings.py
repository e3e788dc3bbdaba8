"""Which events of two streams pair up in time, and for how long a side must be kept.

Port 0 is the left input. A change pairs with the other side's events that overlap its *span*. Changes and events are
sorted by key and time, so one sweep over each key finds the pairs.
"""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from temporal.model.batch import Batch
from temporal.model.compiled import Ints, kernel
from temporal.model.time import INFINITY, moved
from temporal.operators.state.run_searches import first_from
from temporal.operators.state.searches import saturating_add
from temporal.operators.state.sorted_runs import RunView

PAIRS_AT_ONCE = 1 << 19

Times: TypeAlias = tuple[Ints, Ints | None, Ints | None]
"""The start, new end and old end of changes, as a `Batch` has them."""


class Overlap:
    """Pairs that overlap, for as long as they do."""

    def spans(self, port: int, changes: Batch) -> tuple[Ints, Ints]:
        """A change matters only to the events that overlap the stretch by which the end moves."""
        return changes.sync, changes.end if changes.old_ends is None else np.maximum(changes.was, changes.end)

    def times(self, port: int, changes: Batch, partners: Batch) -> Times:
        first, end = np.maximum(changes.start, partners.start), partners.end
        was = None if changes.old_ends is None else np.maximum(first, np.minimum(changes.was, end))
        return first, np.maximum(first, np.minimum(changes.end, end)), was

    def covered(self, events: Batch, changes: Batch, partners: Batch) -> Times:
        """The part that a pair covers of its event among `events`, which are the changes or their partners."""
        return self.times(0, changes, partners)

    def least_end(self, port: int, other_cti: int) -> int:
        """The end below which an event on this port can meet no more changes from the other."""
        return moved(other_cti, 1)

    def cti(self, left: int, right: int) -> int:
        return min(left, right)

    def left_cti(self, left: int, right: int) -> int:
        """The time up to which it is settled which left events have partners."""
        return min(left, right)

    def right_cti(self, left: int, right: int) -> int:
        return min(left, right)


class BandPairing(Overlap):
    """Points with `left - before <= right <= left + after`."""

    def __init__(self, before: int, after: int, time: str) -> None:
        self._before, self._after, self._time = before, after, time

    def spans(self, port: int, changes: Batch) -> tuple[Ints, Ints]:
        back, ahead = (self._before, self._after) if port == 0 else (self._after, self._before)
        return saturating_add(changes.start, -back), saturating_add(changes.start, ahead + 1)

    def times(self, port: int, changes: Batch, partners: Batch) -> Times:
        if self._time == "later":
            return _points(np.maximum(changes.start, partners.start), changes)
        return _points(changes.start if (self._time == "left") == (port == 0) else partners.start, changes)

    def covered(self, events: Batch, changes: Batch, partners: Batch) -> Times:
        return _points(events.start, changes)

    def least_end(self, port: int, other_cti: int) -> int:
        return moved(other_cti, 1 - (self._after if port == 0 else self._before))

    def cti(self, left: int, right: int) -> int:
        if self._time == "later":
            return min(left, right)
        return self.left_cti(left, right) if self._time == "left" else self.right_cti(left, right)

    def left_cti(self, left: int, right: int) -> int:
        return min(left, moved(right, -self._after))

    def right_cti(self, left: int, right: int) -> int:
        return min(right, moved(left, -self._before))


def _points(start: Ints, changes: Batch) -> Times:
    if changes.old_ends is None:
        return start, None, None
    is_insert = changes.was == changes.start
    return start, start + is_insert, start + ~is_insert


def pairs(
    group: Ints, spans: tuple[Ints, Ints], events: RunView, frontier: int, *, only_points: bool
) -> Iterator[tuple[Ints, Ints]]:
    """Spans, and the places of the events before the frontier that overlap them, a bounded number at a time."""
    done = 0
    while done < len(group):
        done, span, place = _sweep(group, *spans, *events.times, frontier, only_points, done, PAIRS_AT_ONCE)
        if len(span):
            yield span, place


@kernel
def _sweep(
    group: Ints,
    low: Ints,
    high: Ints,
    start: Ints,
    end: Ints,
    head: Ints,
    tail: Ints,
    frontier: int,
    only_points: bool,
    done: int,
    limit: int,
) -> tuple[int, Ints, Ints]:
    """Goes on from the span `done` until it has `limit` pairs, and returns how many spans are done then."""
    most = (tail - head).max() + 1
    size = min(limit, most * len(group)) + most
    spans, places, begun = np.empty(size, np.int64), np.empty(size, np.int64), np.empty(most, np.int64)
    count, own, at, stop, living = 0, -1, 0, 0, 0
    while done < len(group) and count < limit:
        first, last = low[np.uint64(done)], high[np.uint64(done)]
        if group[np.uint64(done)] != own:
            own, living = group[done], 0
            stop = tail[own] if frontier == INFINITY else first_from(start, head[own], tail[own], frontier)
            at = first_from(start, head[own], stop, first) if only_points else head[own]
        while at < stop and start[np.uint64(at)] < first:
            begun[np.uint64(living)], living, at = at, living + (end[np.uint64(at)] > first), at + 1
        kept = 0
        for each in range(living):
            place = begun[np.uint64(each)]
            begun[np.uint64(kept)], spans[np.uint64(count + kept)], places[np.uint64(count + kept)] = place, done, place
            kept += end[np.uint64(place)] > first
        living, count, place = kept, count + kept, at
        while place < stop and start[np.uint64(place)] < last:
            spans[np.uint64(count)], places[np.uint64(count)], count, place = done, place, count + 1, place + 1
        done += 1
    return done, spans[:count], places[:count]
