"""Where slices are cut: wherever a window of any reader can begin or end.

Tumbling(4)   0       4       8       12
Tumbling(6)   0           6           12
slices        [0      [4  [6  [8      [12
"""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

import numpy as np

from temporal.model.batch import Batch
from temporal.model.compiled import Ints, IntTable, kernel
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.windows.geometry.grid import Grid

Period: TypeAlias = tuple[int, int]
"""Edges that recur: their distance, and the first that is not negative."""

_WORTH_LISTING = 256


class Cells(NamedTuple):
    """A batch's events in a table of keys by edges."""

    cell: Ints
    """Each event's cell."""
    sizes: Ints
    """For every cell, how many events it has."""
    occupied: Ints
    key: Ints
    """For each occupied cell, its key and its edge."""
    edge: Ints


class Edges:
    """The union of some periods' edges and some calendars' bounds, in ticks or in numbers of rows."""

    def __init__(self, periods: Iterable[Period], calendars: Iterable[Grid] = ()) -> None:
        self._periods = np.array(sorted(set(periods)), np.int64).reshape(-1, 2)
        self._calendars = list(calendars)

    def floor(self, positions: Ints) -> Ints:
        """The last edge at or before each position."""
        if len(self._periods) > 2 and len(positions) >= _WORTH_LISTING:
            listed = self._over(int(positions.min()), int(positions.max()), len(positions))
            if listed is not None:
                return listed[np.searchsorted(listed, positions, "right") - 1]
        edges = _floor(self._periods, positions)
        for grid in self._calendars:
            edges = np.maximum(edges, grid.starts(grid.first_starting_after(positions) - 1))
            edges = np.maximum(edges, grid.ends(grid.first_ending_after(positions) - 1))
        return edges

    def cells(self, keys: Ints, key_count: int, points: Batch) -> Cells | None:
        """A shortcut past `floor` and a hash table, for a batch that spans so few cells that a table will do."""
        if len(points) < _WORTH_LISTING:
            return None
        least, most = points.extent
        edges = self._over(least, most, 2 * len(points) // key_count)
        if edges is None:
            return None
        shift = ((most - least) // (len(points) // 4)).bit_length()
        return Cells(*_tally(keys, points.start, np.append(edges, INFINITY), least, most, shift, key_count))

    def _over(self, least: int, most: int, limit: int) -> Ints | None:
        """The edges of the slices that reach from `least` to `most`, unless there are more than `limit`."""
        if most - least >= INFINITY // 2 or (listed := _between(self._periods, least, most, limit)) is None:
            return None
        parts = [self.floor(np.array([least])), listed]
        for grid in self._calendars:
            for first_after, bounds in ((grid.first_starting_after, grid.starts), (grid.first_ending_after, grid.ends)):
                first, stop = first_after(np.array([least, most])).tolist()
                if stop - first > limit:
                    return None
                parts.append(bounds(np.arange(first, stop)))
        edges = np.concatenate(parts)
        return edges if len(parts) == 2 and len(self._periods) == 1 else np.unique(edges)


@kernel
def _floor(periods: IntTable, positions: Ints) -> Ints:
    edges = np.full(len(positions), BEGINNING + 1)
    for number in range(len(periods)):
        period, phase = periods[number, 0], periods[number, 1]
        for row in range(len(positions)):
            past = positions[row] % period - phase
            past += period if past < 0 else 0
            if positions[row] > BEGINNING + past:
                edges[row] = max(edges[row], positions[row] - past)
    return edges


@kernel
def _between(periods: IntTable, least: int, most: int, limit: int) -> Ints | None:
    """The edges after `least` and up to `most`, a period at a time."""
    edges, count = np.empty(limit, np.int64), 0
    for number in range(len(periods)):
        period, phase = periods[number, 0], periods[number, 1]
        ahead = (phase - least % period - 1) % period + 1
        if ahead <= most - least:
            more = (most - least - ahead) // period + 1
            if count + more > limit:
                return None
            for step in range(more):
                edges[count + step] = least + ahead + step * period
            count += more
    return edges[:count]


@kernel
def _tally(
    keys: Ints, times: Ints, edges: Ints, least: int, most: int, shift: int, key_count: int
) -> tuple[Ints, Ints, Ints, Ints, Ints]:
    """`edges` ends in infinity. A table of every `2**shift`th tick's slice leaves little or nothing to search."""
    width, near, at = len(edges) - 1, np.empty(((most - least) >> shift) + 1, np.uint32), 0
    for step in range(len(near)):
        while edges[at + 1] <= least + (step << shift):
            at += 1
        near[step] = at
    cells, sizes, following = np.empty_like(keys), np.zeros(width * key_count, np.int64), edges[1:]
    for row in range(len(keys)):
        column = np.uint64(near[np.uint64(times[row] - least) >> np.uint64(shift)])
        while following[column] <= times[row]:
            column += np.uint64(1)
        cell = np.uint64(keys[row] * width) + column
        cells[row] = cell
        sizes[cell] += 1
    room = min(len(sizes), len(keys)) + 1
    occupied, key, edge, count = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room, np.int64), 0
    for own in range(key_count):
        for place in range(width):
            occupied[count], key[count], edge[count] = own * width + place, own, edges[place]
            count += sizes[own * width + place] > 0
    return cells, sizes, occupied[:count], key[:count], edge[:count]
