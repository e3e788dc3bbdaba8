"""For each key, rows of integers sorted by time: the ordered index under every stateful operator.

All runs share one arena, in which each has a stretch with room to grow. Streams are nearly in order, so
new rows merge in from a run's tail and old ones leave at its head, and neither moves the rows between.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from temporal.model.batch import Batch
from temporal.model.compiled import NO_INTS, Bools, Ints, IntTable, MutableInts, MutableIntTable, grown, helper, kernel
from temporal.model.interner import ABSENT, pair_up
from temporal.model.ordering import sort_order
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.state.run_searches import first_from, first_rows_from
from temporal.operators.state.searches import expand_ranges, gather_table

START, END, REF, HASH = range(4)
"""A row's fields: the time it is sorted by, its end, what it stands for, and perhaps an identity."""

_BASE, _HEAD, _TAIL, _LIMIT, _PASSED, _COMING, _LAST = range(7)
ARENA_SLACK = 1 << 20
"""The rows that an arena may have to spare, so that a large step does not shrink what the next must grow again."""
FEW_TIES = 8
"""Among more rows with one start than this, a row is found by hashing and not by walking."""


class RunRows(NamedTuple):
    """Rows of some keys, sorted by key and time. `group` is the place of a row's key among those keys."""

    group: Ints
    fields: IntTable

    @property
    def start(self) -> Ints:
        return np.asarray(self.fields[START])

    @property
    def end(self) -> Ints:
        return np.asarray(self.fields[END])

    @property
    def ref(self) -> Ints:
        return np.asarray(self.fields[REF])

    @property
    def hash(self) -> Ints:
        return np.asarray(self.fields[HASH])

    def where(self, keep: Bools) -> "RunRows":
        rows = keep.nonzero()[0]
        return RunRows(self.group[rows], gather_table(self.fields, rows, len(rows)))


class RunView(NamedTuple):
    """Some keys' runs in place, for a kernel to search: group g has the rows `head[g]` to `tail[g]`."""

    start: Ints
    end: Ints
    head: Ints
    tail: Ints
    ref: Ints
    origin: Ints
    """Where each run's head would be had it discarded nothing since it was last empty."""

    @property
    def times(self) -> tuple[Ints, Ints, Ints, Ints]:
        return self.start, self.end, self.head, self.tail

    def rows_from(self, times: Ints) -> Ints:
        """For each group, the first row that starts at or after a time, or the tail."""
        return first_rows_from(self.start, self.head, self.tail, times, NO_INTS)


class SortedRuns:
    """Methods that take `keys` with bounds take distinct keys, and a bound for each."""

    def __init__(self, fields: Sequence[str] = ("start", "end", "ref")) -> None:
        self._arena = np.zeros((len(fields), 1), np.int64)
        self._stretches = np.zeros((0, 7), np.int64)
        self._used = 0
        self._count = 0
        # Inserts wait until someone reads, so that a history that comes in any order is sorted just once.
        self._waiting: list[tuple[Ints, ...]] = []

    def __len__(self) -> int:
        return self._count

    @property
    def nbytes(self) -> int:
        waiting = sum(field.nbytes for fields in self._waiting for field in fields)
        return self._arena.nbytes + self._stretches.nbytes + waiting

    @property
    def keys(self) -> int:
        return len(self._stretches)

    @property
    def arena(self) -> IntTable:
        """The table in which a `RunView` has its rows, for an owner that edits them in place."""
        return self._arena

    def reserve(self, keys: int) -> None:
        self._stretches = grown(self._stretches, keys, 0)

    def insert(self, keys: Ints, *fields: Ints) -> None:
        """It keeps these arrays. An empty field, and those after the last one given, are left undefined."""
        if len(keys):
            self._waiting.append((keys, *fields))
            self._count += len(keys)

    def remove(
        self, keys: Ints, start: Ints, end: Ints, hashes: Callable[[Ints, Ints], tuple[Ints, Ints]] | None = None
    ) -> tuple[Ints, RunRows]:
        """Removes a row for each of these lifetimes that has one. Returns those, and their rows with keys for groups.

        Where several rows may have a lifetime, `hashes` tells them apart. It is given some lifetimes and some refs.
        """
        self._settle()
        places, first, stop = _locate(self._arena, self._stretches, keys, start, end, FEW_TIES)
        if len(unsure := (first < stop).nonzero()[0]):
            first, distinct = first[unsure], np.unique(first[unsure], return_index=True)[1]
            tie, rivals = expand_ranges(first[distinct], stop[unsure[distinct]])
            named, held = hashes(unsure, self._arena[REF, rivals]) if hashes else (0 * unsure, 0 * rivals)
            found = pair_up((first, end[unsure], named), (first[distinct[tie]], self._arena[END, rivals], held))
            places[unsure] = np.where(found == ABSENT, ABSENT, rivals[found])
        found = (places != ABSENT).nonzero()[0]
        keys, places = keys[found], places[found]
        rows = self.at(keys, places)
        self._count -= _remove(self._arena, self._stretches, keys, places, places.argsort())
        return found, rows

    def apply(self, keys: Ints, changes: Batch) -> None:
        """For runs of lifetimes alone. Additions go first, since a batch may retract what it inserts."""
        come, gone = changes.end != changes.start, changes.was != changes.start
        self.insert(keys[come], changes.start[come], changes.end[come])
        if gone.any():
            self.remove(keys[gone], changes.start[gone], changes.was[gone])

    def sizes(self, keys: Ints) -> Ints:
        self._settle()
        return _bounds(self._stretches, keys)[3]  # type: ignore[no-any-return]

    def view(self, keys: Ints) -> RunView:
        self._settle()
        arena, bounds = self._arena, _bounds(self._stretches, keys)
        return RunView(arena[START], arena[END], bounds[0], bounds[1], arena[REF], bounds[2])

    def at(self, group: Ints, places: Ints) -> RunRows:
        """The rows at these places of a `RunView`."""
        return RunRows(group, gather_table(self._arena, places, len(places)))

    def overwrite(self, field: int, places: Ints, values: Ints) -> None:
        _scatter(self._arena[field], places, np.ascontiguousarray(values))

    def places(self) -> Ints:
        """Of all the rows."""
        self._settle()
        return expand_ranges(self._stretches[:, _HEAD].copy(), self._stretches[:, _TAIL].copy())[1]

    def truncate(self, keys: Ints, tail: Ints) -> None:
        """Removes the rows from these places of a `RunView` on."""
        self._count -= _truncate(self._stretches, keys, tail)

    def select(
        self, keys: Ints, least_start: Ints | None = None, least_end: Ints | None = None, until: Ints | None = None
    ) -> RunRows:
        """The rows that start and end no earlier than this, up to the first that starts after `until`."""
        self._settle()
        bounds = _or(least_start, keys, BEGINNING), _or(until, keys, INFINITY)
        rows = self.at(*expand_ranges(*_selected(self._arena[START], self._stretches, keys, *bounds)))
        return rows if least_end is None else rows.where(rows.end >= least_end[rows.group])

    def discard(self, keys: Ints, least_start: Ints | None = None, least_end: Ints | None = None) -> Ints:
        """Removes the rows that start or end earlier than this, and returns their refs."""
        return self._discard(keys, _or(least_start, keys, BEGINNING), _or(least_end, keys, BEGINNING), END)[0]

    def expire(self, keys: Ints, time: int | Ints, field: int = END) -> Ints:
        """Removes the rows whose start and `field` are before the time, or all at `INFINITY`.

        Returns for each key a time that the next to go has not passed. That is `INFINITY` only if none is left.
        """
        bound = np.full(len(keys), time)
        return self._discard(keys, np.where(bound == INFINITY, INFINITY, BEGINNING), bound, field)[1]

    def pop_from(self, keys: Ints, least_start: Ints) -> RunRows:
        """Removes and returns the rows that start no earlier than this."""
        rows = self.select(keys, least_start)
        self._stretches[keys, _TAIL] -= np.bincount(rows.group, minlength=len(keys))
        self._count -= len(rows.group)
        return rows

    def _discard(self, keys: Ints, least_start: Ints, least_end: Ints, field: int) -> tuple[Ints, Ints]:
        self._settle()
        refs, due = _discard(self._arena, self._stretches, keys, least_start, least_end, field)
        self._count -= len(refs)
        if self._arena.shape[1] > 16 * self._count + len(self._stretches) + ARENA_SLACK:
            self._repack(0)
        return refs, due

    def _settle(self) -> None:
        if not self._waiting:
            return
        waiting, self._waiting = self._waiting, []
        keys, *fields = waiting[0] if len(waiting) == 1 else map(np.concatenate, zip(*waiting, strict=True))
        start = np.ascontiguousarray(fields[START])
        touched, room, in_order = _count_coming(self._stretches, keys, start)
        if self._used + room > self._arena.shape[1]:
            self._repack(3 * self._count)
        order = NO_INTS if in_order else sort_order(NO_INTS, start)
        self._used, places = _open_places(self._arena, self._stretches, self._used, touched, keys, start, order)
        for field, values in enumerate(fields):
            if len(values):
                self.overwrite(field, places, values)

    def _repack(self, room: int) -> None:
        held = int((self._stretches[:, _TAIL] - self._stretches[:, _HEAD]).sum())
        # Room for a row of every key, so that the walk over all keys here is paid for before the next.
        arena = np.empty((len(self._arena), 2 * held + room + len(self._stretches)), np.int64)
        self._used = _move_all(self._arena, arena, self._stretches)
        self._arena = arena


def _or(bounds: Ints | None, keys: Ints, default: int) -> Ints:
    return np.full(len(keys), default) if bounds is None else bounds


@helper
def _copy(source: IntTable, at: int, target: MutableIntTable, to: int) -> None:
    for field in range(source.shape[0]):
        target[field, np.uint64(to)] = source[field, np.uint64(at)]


@kernel
def _bounds(stretches: IntTable, keys: Ints) -> IntTable:
    """Each run's head, tail, origin and size."""
    bounds = np.empty((4, len(keys)), np.int64)
    for group, key in enumerate(keys):
        head, tail = stretches[key, _HEAD], stretches[key, _TAIL]
        bounds[0, group], bounds[1, group] = head, tail
        bounds[2, group], bounds[3, group] = head - stretches[key, _PASSED], tail - head
    return bounds


@kernel
def _truncate(stretches: MutableIntTable, keys: Ints, tail: Ints) -> int:
    removed = 0
    for group, key in enumerate(keys):
        removed, stretches[key, _TAIL] = removed + stretches[key, _TAIL] - tail[group], tail[group]
    return removed


@helper
def _room_wanted(stretches: IntTable, key: int) -> int:
    """The size of a new stretch, or 0 if the coming rows fit, or leave a third free once the run slides back."""
    tail, limit = stretches[key, _TAIL] + stretches[key, _COMING], stretches[key, _LIMIT]
    size = tail - stretches[key, _HEAD]
    return 0 if tail <= limit or 3 * size <= 2 * (limit - stretches[key, _BASE]) else int(2 * size)


@kernel
def _count_coming(stretches: MutableIntTable, keys: Ints, start: Ints) -> tuple[Ints, int, bool]:
    """Counts the rows that are coming. Returns their keys, the room they need, and whether each key's are in order."""
    touched, count, in_order, room = np.empty(min(len(keys), len(stretches)), np.int64), 0, True, 0
    for row in range(len(keys)):
        key = np.uint64(keys[row])
        if not stretches[key, _COMING]:
            touched[count], count, stretches[key, _LAST] = key, count + 1, BEGINNING
        in_order &= start[row] >= stretches[key, _LAST]
        stretches[key, _COMING], stretches[key, _LAST] = stretches[key, _COMING] + 1, start[row]
    for each in touched[:count]:
        room += _room_wanted(stretches, each)
    return touched[:count], room, in_order


@kernel
def _open_places(
    arena: MutableIntTable, stretches: MutableIntTable, used: int, touched: Ints, keys: Ints, start: Ints, order: Ints
) -> tuple[int, Ints]:
    """Returns the arena's fill, and a free place for each row that was counted. `order` sorts them, or is empty."""
    for key in touched:
        head, tail = stretches[key, _HEAD], stretches[key, _TAIL]
        if tail + stretches[key, _COMING] > stretches[key, _LIMIT]:
            room = _room_wanted(stretches, key)
            if room:
                stretches[key, _BASE], stretches[key, _LIMIT], used = used, used + room, used + room
            base = stretches[key, _BASE]
            for field in range(arena.shape[0]):
                for at in range(tail - head):
                    arena[field, np.uint64(base + at)] = arena[field, np.uint64(head + at)]
            stretches[key, _HEAD], tail = base, base + tail - head
        # Until its rows have come, `_LAST` follows the last old row that has not moved.
        stretches[key, _TAIL], stretches[key, _LAST] = tail + stretches[key, _COMING], tail
    places = np.empty(len(keys), np.int64)
    for rank in range(len(keys) - 1, -1, -1):  # from the back, so that an old row moves once
        row = np.uint64(order[np.uint64(rank)] if len(order) else rank)
        own = np.uint64(keys[row])
        head, coming, moved = stretches[own, _HEAD], stretches[own, _COMING], stretches[own, _LAST]
        tail = moved
        while tail > head and arena[START, np.uint64(tail - 1)] > start[row]:
            tail -= 1
        if tail < moved:
            for field in range(arena.shape[0]):
                for at in range(moved - 1, tail - 1, -1):
                    arena[field, np.uint64(at + coming)] = arena[field, np.uint64(at)]
        places[row], stretches[own, _COMING], stretches[own, _LAST] = tail + coming - 1, coming - 1, tail
    return used, places


@kernel
def _scatter(target: MutableInts, places: Ints, values: Ints) -> None:
    for row in range(len(places)):
        target[np.uint64(places[row])] = values[row]


@kernel
def _move_all(source: IntTable, target: MutableIntTable, stretches: MutableIntTable) -> int:
    used = 0
    for key in range(len(stretches)):
        head, size = stretches[key, _HEAD], stretches[key, _TAIL] - stretches[key, _HEAD]
        for field in range(source.shape[0]):
            for at in range(size):
                target[field, np.uint64(used + at)] = source[field, np.uint64(head + at)]
        stretches[key, _BASE], stretches[key, _HEAD], stretches[key, _TAIL] = used, used, used + size
        used += 2 * size
        stretches[key, _LIMIT] = used
    return used


@kernel
def _selected(start: Ints, stretches: IntTable, keys: Ints, least_start: Ints, until: Ints) -> tuple[Ints, Ints]:
    first, stop = np.empty(len(keys), np.int64), np.empty(len(keys), np.int64)
    for group, key in enumerate(keys):
        stop[group] = tail = stretches[key, _TAIL]
        first[group] = first_from(start, stretches[key, _HEAD], tail, least_start[group])
        if until[group] != INFINITY:
            stop[group] = min(tail, first_from(start, first[group], tail, until[group] + 1) + 1)
    return first, stop


@kernel
def _discard(
    arena: MutableIntTable, stretches: MutableIntTable, keys: Ints, least_start: Ints, least_end: Ints, field: int
) -> tuple[Ints, Ints]:
    start, end, stop, due, most = arena[START], arena[field], np.empty_like(keys), np.full(len(keys), INFINITY), 0
    for group, key in enumerate(keys):
        head, tail = stretches[key, _HEAD], stretches[key, _TAIL]
        stop[group] = first_from(start, head, tail, max(least_start[group], least_end[group]))
        most += stop[group] - head
    refs, count = np.empty(most, np.int64), 0
    for group, key in enumerate(keys):
        head = stop[group]
        if head < stretches[key, _TAIL]:
            due[group] = min(start[head], INFINITY - 1)
        for place in range(stop[group] - 1, stretches[key, _HEAD] - 1, -1):
            at = np.uint64(place)
            if start[at] < least_start[group] or end[at] < least_end[group]:
                refs[np.uint64(count)], count = arena[REF, at], count + 1
            else:
                head, due[group] = head - 1, min(due[group], end[at], INFINITY - 1)
                _copy(arena, place, arena, head)
        passed = stretches[key, _PASSED] + head - stretches[key, _HEAD]
        stretches[key, _HEAD], stretches[key, _PASSED] = head, passed if head < stretches[key, _TAIL] else 0
    return refs[:count], due


@kernel
def _locate(
    arena: IntTable, stretches: IntTable, keys: Ints, start: Ints, end: Ints, few: int
) -> tuple[Ints, Ints, Ints]:
    """The one row with each lifetime, or `ABSENT`. Where that is not plain to see: the rows with its start."""
    places, first, stop = np.full(len(keys), ABSENT), np.zeros(len(keys), np.int64), np.zeros(len(keys), np.int64)
    for row, key in enumerate(keys):
        tail, count = stretches[key, _TAIL], 0
        at = least = first_from(arena[START], stretches[key, _HEAD], tail, start[row])
        while at < tail and arena[START, at] == start[row] and at - least <= few:
            if arena[END, at] == end[row]:
                places[row], count = at, count + 1
            at += 1
        if count > 1 or at - least > few:
            first[row], stop[row] = least, first_from(arena[START], at, tail, start[row] + 1)
    return places, first, stop


@kernel
def _remove(arena: MutableIntTable, stretches: MutableIntTable, keys: Ints, places: Ints, order: Ints) -> int:
    """`order` sorts the places, so one pass over each run serves all of them."""
    removed = done = 0
    while done < len(order):
        key, kept = keys[order[done]], places[order[done]]
        for at in range(kept, stretches[key, _TAIL]):
            if done == len(order) or places[order[done]] != at:
                _copy(arena, at, arena, kept)
                kept += 1
            while done < len(order) and places[order[done]] == at:
                done += 1
        removed, stretches[key, _TAIL] = removed + stretches[key, _TAIL] - kept, kept
    return removed
