"""Sorts events into cells: those of one key whose starts, and whose last ticks, lie between the same edges.

Where a batch has few cells for its events, they are numbered densely and counted, so that the slice table is asked once
for each cell. Otherwise it is asked once for each event.
"""

from typing import NamedTuple

import numpy as np

from temporal.model.batch import Batch
from temporal.model.compiled import NO_INTS, Ints, IntTable, MutableInts, kernel
from temporal.model.time import INFINITY
from temporal.operators.windows.assigners.edges import UNCOUNTED, Edges, refined

_OPEN = np.array([INFINITY])


class Cells(NamedTuple):
    """Each cell's key, a lifetime that overlaps the same windows as its events do, and how many those are."""

    keys: Ints
    start: Ints
    end: Ints
    counts: Ints = NO_INTS
    """Empty if there is a cell for each event."""
    numbers: Ints = NO_INTS
    """Each cell's dense number."""
    of_events: Ints = NO_INTS
    """The dense number of each event's cell."""


def cells_of(edges: Edges, keys: Ints, key_count: int, events: Batch, most: int) -> Cells:
    """No cell has more than `most` events."""
    room, end = 4 * len(keys) // key_count, events.new_ends
    starts, ends = edges.listed(*events.extent, room), NO_INTS if end is None else None
    if starts is not None and end is not None:
        last_ticks = events.extent[0], max(events.reach.greatest_end - 1, events.extent[0])
        ends = edges.listed(*last_ticks, room // len(starts)) if last_ticks[1] < INFINITY // 2 else None
    if starts is not None and ends is not None and len(starts) * (len(ends) + 1) <= room:
        size = key_count * len(starts) * (len(ends) + 1)
        counts = np.zeros((4 if size < 256 else 1, size), np.int64)
        numbers = refined(keys, events.start, starts, *events.extent, counts if end is None else UNCOUNTED)
        if end is not None:  # an end is compared with the cells moved by a tick, and open ones have the last
            ends = np.concatenate((ends + 1, _OPEN))
            numbers = refined(numbers, end, ends, last_ticks[0] + 1, last_ticks[1] + 1, counts)
        *cells, greatest = _used_cells(counts, starts, ends)
        if greatest <= most:
            return Cells(*cells, numbers)  # type: ignore[call-arg]
    return cell_of_each(edges, keys, events)


def cell_of_each(edges: Edges, keys: Ints, events: Batch) -> Cells:
    start, end = edges.cells(events.start), events.new_ends
    if end is None:
        return Cells(keys, start, start + 1)
    last = edges.cells(np.where(end == INFINITY, events.start, end - 1))
    return Cells(keys, start, np.where(end == INFINITY, INFINITY, np.maximum(start, last) + 1))


@kernel
def _used_cells(counts: IntTable, starts: Ints, ends: Ints) -> tuple[Ints, Ints, Ints, Ints, Ints, int]:
    """The fields of `Cells` for the numbers that were counted, and the greatest count."""
    found, cells, number, greatest = np.empty((5, counts.shape[1]), np.int64), 0, 0, 0
    for key in range(counts.shape[1] // (len(starts) * max(len(ends), 1))):
        for start in starts:
            for place in range(max(len(ends), 1)):
                count = 0
                for turn in range(len(counts)):
                    count += counts[turn, number]
                found[0, cells], found[1, cells], found[2, cells] = key, start, ends[place] if len(ends) else start + 1
                found[3, cells], found[4, cells] = count, number
                cells, number, greatest = cells + (count > 0), number + 1, max(greatest, count)
    return found[0, :cells], found[1, :cells], found[2, :cells], found[3, :cells], found[4, :cells], greatest


@kernel
def to_slots(of_events: MutableInts, numbers: Ints, slots: Ints) -> None:
    """Replaces each event's dense number by the slot of that cell."""
    slot_of = np.empty(numbers[-1] + 1, np.int64)
    for cell in range(len(numbers)):
        slot_of[numbers[cell]] = slots[cell]
    for row in range(len(of_events)):
        of_events[row] = slot_of[np.uint64(of_events[row])]
