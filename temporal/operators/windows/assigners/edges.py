"""Where slices are cut: wherever a window that reads them can begin or end.

Tumbling(4)   0       4       8       12
Tumbling(6)   0           6           12
cells         [0      [4  [6  [8      [12
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from temporal.model.calendar import LocalCalendar
from temporal.model.compiled import NO_INTS, Ints, IntTable, kernel
from temporal.model.time import BEGINNING, INFINITY

Recurrence: TypeAlias = tuple[int, int]
"""Edges at equal distances: that distance, and the first that is not negative."""


class Cells(NamedTuple):
    """Time i lies in the cell that `times[number[i]]` stands for. Without numbers, `times` has one for each."""

    number: Ints
    times: Ints

    def each(self) -> Ints:
        return self.times[self.number] if len(self.number) else self.times


class Edges:
    """The union of some recurring edges and some calendars' bounds. A cell is known by its first tick."""

    def __init__(self, recurrences: Iterable[Recurrence], calendars: Iterable[LocalCalendar] = ()) -> None:
        self._recurrences = np.array(sorted(set(recurrences)), np.int64).reshape(-1, 2)
        self._calendars = list(calendars)

    def united(self, others: Sequence["Edges"]) -> "Edges":
        parts = [self, *others]
        recurrences = [(every, first) for part in parts for every, first in part._recurrences.tolist()]
        return Edges(recurrences, [calendar for part in parts for calendar in part._calendars])

    def cells(self, times: Ints, least: int, most: int) -> Cells:
        """`least` and `most` bound the times. The edges between them are listed, unless they outnumber the times."""
        listed = _between(self._recurrences, least, most, len(times) + 2 * len(self._recurrences))
        if listed is None or (self._calendars and most - least > len(times) * self._calendars[0].hop):
            return Cells(NO_INTS, self._floor(times))
        if self._calendars:
            listed[0] = self._floor(np.array([least]))[0]
            listed = np.concatenate(
                [listed, *(part for each in self._calendars for part in _bounds(each, least, most))]
            )
        if self._calendars or len(self._recurrences) > 1:
            listed = np.unique(listed)
        return Cells(_numbers(times, listed, least, most), listed)

    def _floor(self, times: Ints) -> Ints:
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
def _numbers(times: Ints, edges: Ints, least: int, most: int) -> Ints:
    """Each time's place among the edges. A table of every `2**shift`th tick's place leaves little to search."""
    shift, at = 0, 0
    while (most - least) >> shift > len(times) // 16 + len(edges):
        shift += 1
    following, near = np.full(len(edges), INFINITY), np.empty(((most - least) >> shift) + 1, np.uint32)
    following[:-1] = edges[1:]
    for step in range(len(near)):
        while following[at] <= least + (step << shift):
            at += 1
        near[step] = at
    numbers = np.empty_like(times)
    for row in range(len(times)):
        place = np.uint64(near[np.uint64(times[row] - least) >> np.uint64(shift)])
        while following[place] <= times[row]:
            place += np.uint64(1)
        numbers[row] = place
    return numbers
