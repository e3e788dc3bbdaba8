"""Sorts events into cells: those of one key whose starts, and whose last ticks, lie between the same edges.

Where a batch has few cells for its events, they are numbered densely and counted, so that the slice table is asked once
for each cell. Otherwise it is asked once for each event.
"""

from typing import NamedTuple

import numpy as np

from temporal.model.batch import Batch
from temporal.model.compiled import NO_INTS, Ints, kernel
from temporal.model.time import INFINITY
from temporal.operators.windows.assigners.edges import Edges, refined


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
    if starts is not None and ends is not None and len(starts) * (len(ends) + (end is not None)) <= room:
        numbers = refined(keys, events.start, starts, *events.extent)
        if end is not None:  # an end is compared with the cells moved by a tick, and open ones have the last
            ends = np.append(ends + 1, INFINITY)
            numbers = refined(numbers, end, ends, last_ticks[0] + 1, last_ticks[1] + 1)
        *cells, greatest = _counted(numbers, key_count, starts, ends)
        if greatest <= most:
            return Cells(*cells, numbers)  # type: ignore[call-arg]
    start = edges.cells(events.start)
    if end is None:
        return Cells(keys, start, start + 1)
    last = edges.cells(np.where(end == INFINITY, events.start, end - 1))
    return Cells(keys, start, np.where(end == INFINITY, INFINITY, np.maximum(start, last) + 1))


@kernel
def _counted(numbers: Ints, key_count: int, starts: Ints, ends: Ints) -> tuple[Ints, Ints, Ints, Ints, Ints, int]:
    width = max(len(ends), 1)
    size = key_count * len(starts) * width
    # With few cells, each count would wait for the one before, so events take turns among four tables.
    tables = np.zeros((4 if size < 256 else 1, size), np.int64)
    for row in range(len(numbers)):
        tables[np.uint64(row & (len(tables) - 1)), np.uint64(numbers[row])] += 1
    counts = tables[0]
    for table in tables[1:]:
        counts += table
    used = np.flatnonzero(counts)
    keys, start, end = np.empty_like(used), np.empty_like(used), np.empty_like(used)
    for cell, number in enumerate(used):
        keys[cell], place = divmod(number // width, len(starts))
        start[cell], end[cell] = starts[place], ends[number % width] if len(ends) else starts[place] + 1
    return keys, start, end, counts[used], used, counts.max()
