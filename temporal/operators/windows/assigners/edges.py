"""Where slices are cut: wherever a window that reads them can begin or end.

Tumbling(4)   0       4       8       12
Tumbling(6)   0           6           12
cells         [0      [4  [6  [8      [12
"""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from temporal.model.batch import extent
from temporal.model.calendar import LocalCalendar
from temporal.model.columns import gather
from temporal.model.compiled import Ints, IntTable, MutableInts, MutableIntTable, helper, kernel
from temporal.model.time import BEGINNING, INFINITY

Recurrence: TypeAlias = tuple[int, int]
"""Edges at equal distances: that distance, and the first that is not negative."""

UNCOUNTED = np.zeros((0, 0), np.int64)
_MOST_DIVIDED = 2**31 - 1


class Edges:
    """The union of some recurring edges and some calendars' bounds. A cell is known by its first tick."""

    def __init__(self, recurrences: Iterable[Recurrence], calendars: Iterable[LocalCalendar] = ()) -> None:
        self._recurrences = np.array(sorted(set(recurrences)), np.int64).reshape(-1, 2)
        self._calendars = list(calendars)

    def united(self, others: Sequence["Edges"]) -> "Edges":
        parts = [self, *others]
        recurrences = [(every, first) for part in parts for every, first in part._recurrences.tolist()]
        return Edges(recurrences, [calendar for part in parts for calendar in part._calendars])

    def listed(self, least: int, most: int, limit: int) -> Ints | None:
        """The cells from that of `least` to that of `most`, unless they are many more than `limit`."""
        listed = _between(self._recurrences, least, most, limit + 2 * len(self._recurrences))
        if listed is None or (self._calendars and most - least > limit * self._calendars[0].hop):
            return None
        if self._calendars:
            listed[0] = self.cells(np.array([least]))[0]
            listed = np.concatenate(
                [listed, *(part for each in self._calendars for part in _bounds(each, least, most))]
            )
        return np.unique(listed) if self._calendars or len(self._recurrences) > 1 else listed

    def cells(self, times: Ints) -> Ints:
        """The cell of each time."""
        least, most = extent(times)
        if len(times) > 1 and (listed := self.listed(least, most, len(times))) is not None:
            return gather(listed, refined(np.zeros_like(times), times, listed, least, most, UNCOUNTED))
        edges = _floor(self._recurrences, times)
        for calendar in self._calendars:
            edges = np.maximum(edges, calendar.starts(calendar.first_starting_after(times) - 1))
            edges = np.maximum(edges, calendar.ends(calendar.first_ending_after(times) - 1))
        return edges


def _bounds(calendar: LocalCalendar, least: int, most: int) -> tuple[Ints, Ints]:
    """The starts and the ends that come after `least` and by `most`."""
    times = np.array([least, most])
    begun, ended = np.arange(*calendar.first_starting_after(times)), np.arange(*calendar.first_ending_after(times))
    return calendar.starts(begun), calendar.ends(ended)


@kernel
def _floor(recurrences: IntTable, times: Ints) -> Ints:
    edges = np.full(len(times), BEGINNING + 1)
    for number in range(len(recurrences)):
        every, first = recurrences[number, 0], recurrences[number, 1]
        for row in range(len(times)):
            past = (times[row] % every - first) % every
            if times[row] > BEGINNING + past:
                edges[row] = max(edges[row], times[row] - past)
    return edges


@kernel
def _between(recurrences: IntTable, least: int, most: int, limit: int) -> Ints | None:
    """The last edge by `least`, and then those up to `most`, a recurrence at a time. None if they are too many."""
    if np.uint64(most) - np.uint64(least) >= np.uint64(INFINITY // 2):
        return None
    edges, count = np.empty(limit + 1, np.int64), 1
    edges[0] = BEGINNING + 1
    for number in range(len(recurrences)):
        every = recurrences[number, 0]
        past = (least % every - recurrences[number, 1]) % every
        if least > BEGINNING + past:
            edges[0] = max(edges[0], least - past)
        more = (most - least - (every - past)) // every + 1
        if count + more > len(edges):
            return None
        for step in range(more):
            edges[count + step] = least + (every - past) + step * every
        count += more
    return edges[:count]


@kernel
def refined(coarse: Ints, times: Ints, cells: Ints, least: int, most: int, counts: MutableIntTable) -> Ints:
    """Each time's place among the cells, plus their number times its `coarse` one. A time after `most` is in the last.

    The numbers are counted in the rows of `counts` by turns, so that a count need not wait for the one before.
    """
    numbers, length = np.empty_like(times), _even_length(cells, most)
    if length > 0:
        _divide(coarse, times, cells, most, length, numbers)
    else:
        _search(coarse, times, cells, least, most, np.empty(len(times) // 64 + 4 * len(cells) + 2, np.int64), numbers)
    for row in range(len(times) if len(counts) else 0):
        counts[np.uint64(row & (len(counts) - 1)), np.uint64(numbers[row])] += 1
    return numbers


@helper
def _even_length(cells: Ints, most: int) -> int:
    """The one length of the cells up to `most`, or 0 if they differ or span more ticks than `_divide` can take."""
    if np.uint64(most) - np.uint64(cells[0]) >= np.uint64(_MOST_DIVIDED):
        return 0
    length = cells[1] - cells[0] if len(cells) > 1 and cells[1] <= most else most - cells[0] + 1
    for place in range((most - cells[0]) // length + 1):
        if place == len(cells) or cells[place] != cells[0] + place * length:
            return 0
    return int(length) if place + 1 == len(cells) or cells[place + 1] > most else 0


@helper
def _divide(coarse: Ints, times: Ints, cells: Ints, most: int, length: int, numbers: MutableInts) -> None:
    """Multiplies by a reciprocal of 32 bits, which the processor does for several rows at once.

    That is exact for offsets below 2**31: rounding it up adds less than `1 / length` to their quotients.
    """
    first, width, shift = cells[0], len(cells), 31
    while 1 << (shift - 31) < length:
        shift += 1
    reciprocal = np.uint64(np.uint32((1 << shift) // length + 1))
    for row in range(len(times)):
        cell = np.int64(np.uint64(np.uint32(times[row] - first)) * reciprocal >> np.uint64(shift))
        numbers[row] = coarse[row] * width + (cell if times[row] <= most else width - 1)


@helper
def _search(
    coarse: Ints, times: Ints, cells: Ints, least: int, most: int, near: MutableInts, numbers: MutableInts
) -> None:
    """`near` becomes a table of every `2**shift`th tick's place, which leaves little to search."""
    shift, at, last = 0, 0, len(cells) - 1
    while (most - least) >> shift >= len(near):
        shift += 1
    for step in range(((most - least) >> shift) + 1):
        while at < last and cells[at + 1] <= least + (step << shift):
            at += 1
        near[step] = at
    for row in range(len(times)):
        cell = near[np.uint64(times[row] - least) >> np.uint64(shift)] if times[row] <= most else last
        while cell < last and cells[np.uint64(cell + 1)] <= times[row]:
            cell += 1
        numbers[row] = coarse[row] * len(cells) + cell
