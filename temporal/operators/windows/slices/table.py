"""The slices of all keys, as integers. A slice's number is its *slot*, under which the aggregates keep its partials.

Slots are handed out in a round, so that slices that come together lie together in memory. A hash directory finds the
open slice of a cell. It is only a cache: closing a slice just makes the next event of its cell open another.
"""

import numpy as np

from temporal.model.compiled import NO_INTS, Ints, MutableBools, MutableInts, MutableIntTable, helper, kernel
from temporal.model.interner import ABSENT, home_bucket
from temporal.model.time import BEGINNING, INFINITY

KEY, START, END, FIRST, LAST, SIZE, CHECKSUM, GENERATION, NEWEST, DELIMITERS, EVENT = range(11)
"""A slice's fields. `START` and `END` are a lifetime that overlaps the same windows as its events' do.

`FIRST` and `LAST` are as in a `SliceView`. `SIZE` counts its events, and `CHECKSUM` adds up a hash of each.
It takes more events while its `GENERATION` is the table's. `NEWEST` is its last row in the event log, and `EVENT` its
number in the event index.
"""

CLOSED, PARKED = -1, -2
"""In place of a generation."""

_BUCKETS_PER_SLOT = 4


class SliceTable:
    def __init__(self) -> None:
        self.fields, self.in_use = np.zeros((EVENT + 1, 0), np.int64), np.zeros(0, np.bool_)
        self.generation = self.capacity = 0
        self._directory = NO_INTS
        self._counters = np.zeros(3, np.int64)  # the next slot to try, the slots in use, and the directory's fill
        self._grow(8)

    def __len__(self) -> int:
        return int(self._counters[1])

    def __getitem__(self, field: int) -> Ints:
        return self._rows[field]

    @property
    def nbytes(self) -> int:
        return self.fields.nbytes + self.in_use.nbytes + self._directory.nbytes

    def open(self, keys: Ints, start: Ints, end: Ints) -> Ints:
        """A slice of one event for each of these lifetimes."""
        if 4 * (len(self) + len(keys)) > 3 * self.capacity:  # a quarter stays free, so that a free slot is near
            self._grow(max(2 * self.capacity, 3 * (len(self) + len(keys)) // 2))
        return _open_each(self.fields, self.in_use, self._counters, keys, start, end)

    def place(self, keys: Ints, start: Ints, end: Ints, counts: Ints, most: int) -> tuple[Ints, Ints]:
        """Counts events into the open slices of their cells, each of which takes at most `most`.

        It returns a slot for each cell, and those of them that are new. Without `counts` a cell stands for one event.
        """
        slots, new, progress = np.empty_like(keys), np.empty_like(keys), np.zeros(2, np.int64)
        while progress[0] < len(keys):
            if 4 * len(self) >= 3 * self.capacity:
                self._grow(2 * self.capacity)
            if 2 * self._counters[2] >= len(self._directory):
                self._directory = _directory_of(self.fields, self.generation, _BUCKETS_PER_SLOT, self._counters)
            state = self.fields, self.in_use, self._directory, self._counters, self.generation, most
            _place(*state, keys, start, end, counts, slots, new, progress)
        return slots, new[: progress[1]]

    def release(self, slots: Ints) -> None:
        _release(self[GENERATION], self.in_use, self._counters, slots)

    def _grow(self, capacity: int) -> None:
        capacity += 8  # so that the fields of one slice do not compete for one set of the processor's cache
        fields, in_use = np.zeros((len(self.fields), capacity), np.int64), np.zeros(capacity, np.bool_)
        fields[GENERATION] = CLOSED
        fields[:, : self.capacity], in_use[: self.capacity] = self.fields, self.in_use
        self.fields, self.in_use, self.capacity, self._directory = fields, in_use, capacity, NO_INTS
        self._rows: list[Ints] = list(fields)


@helper
def _open(fields: MutableIntTable, in_use: MutableBools, counters: MutableInts, key: int, start: int, end: int) -> int:
    slot = counters[0]
    while in_use[np.uint64(slot)]:
        slot = slot + 1 if slot + 1 < len(in_use) else 0
    at = np.uint64(slot)
    in_use[at], counters[0], counters[1] = True, slot, counters[1] + 1
    fields[KEY, at], fields[START, at], fields[END, at], fields[FIRST, at] = key, start, end, start
    fields[LAST, at], fields[NEWEST, at] = start if end == start + 1 else end, ABSENT
    return int(slot)


@kernel
def _open_each(
    fields: MutableIntTable, in_use: MutableBools, counters: MutableInts, keys: Ints, start: Ints, end: Ints
) -> Ints:
    slots = np.empty_like(keys)
    for row in range(len(keys)):
        slots[row] = _open(fields, in_use, counters, keys[row], start[row], end[row])
        fields[SIZE, np.uint64(slots[row])] = 1
    return slots


@kernel
def _release(generation: MutableInts, in_use: MutableBools, counters: MutableInts, slots: Ints) -> None:
    counters[1] -= len(slots)
    for slot in slots:
        generation[np.uint64(slot)], in_use[np.uint64(slot)] = CLOSED, False


@helper
def _probe(fields: MutableIntTable, directory: Ints, generation: int, key: int, start: int, end: int) -> int:
    """The bucket of the cell's open slice, or the empty one where it belongs."""
    bucket = home_bucket(key, start, end, len(directory))
    while directory[np.uint64(bucket)] != ABSENT:
        at = np.uint64(directory[np.uint64(bucket)])
        if (
            fields[START, at] == start
            and fields[KEY, at] == key
            and fields[END, at] == end
            and fields[GENERATION, at] == generation
        ):
            break
        bucket = bucket + 1 if bucket + 1 < len(directory) else 0
    return bucket


@kernel
def _directory_of(fields: MutableIntTable, generation: int, buckets_per_slot: int, counters: MutableInts) -> Ints:
    directory, counters[2] = np.full(buckets_per_slot * fields.shape[1], ABSENT), 0
    for slot in range(fields.shape[1]):
        if fields[GENERATION, slot] == generation:
            directory[
                _probe(fields, directory, generation, fields[KEY, slot], fields[START, slot], fields[END, slot])
            ] = slot
            counters[2] += 1
    return directory


@kernel
def _place(
    fields: MutableIntTable,
    in_use: MutableBools,
    directory: MutableInts,
    counters: MutableInts,
    generation: int,
    most: int,
    keys: Ints,
    start: Ints,
    end: Ints,
    counts: Ints,
    slots: MutableInts,
    new: MutableInts,
    progress: MutableInts,
) -> None:
    """Stops early if the table is full. `progress` counts the cells that are done, and the new slices."""
    for row in range(progress[0], len(keys)):
        if 4 * counters[1] >= 3 * len(in_use) or 2 * counters[2] >= len(directory):
            return
        bucket = _probe(fields, directory, generation, keys[row], start[row], end[row])
        slot, count = directory[bucket], counts[row] if len(counts) else 1
        if slot == ABSENT or fields[SIZE, slot] + count > most:
            if slot != ABSENT:
                fields[GENERATION, slot] = CLOSED
            slot = directory[bucket] = _open(fields, in_use, counters, keys[row], start[row], end[row])
            fields[SIZE, slot], fields[CHECKSUM, slot], fields[GENERATION, slot] = 0, 0, generation
            new[progress[1]], progress[1], counters[2] = slot, progress[1] + 1, counters[2] + 1
        slots[row], fields[SIZE, slot], progress[0] = slot, fields[SIZE, slot] + count, row + 1


@kernel
def widen(fields: MutableIntTable, fresh: Ints, slots: Ints, start: Ints, end: Ints) -> None:
    """Takes events into their slices' exact `FIRST` and `LAST`, which begin anew for the `fresh` ones."""
    for slot in fresh:
        fields[FIRST, slot], fields[LAST, slot] = INFINITY, BEGINNING
    for row in range(len(slots)):
        at, last = np.uint64(slots[row]), end[row] if len(end) and end[row] != start[row] + 1 else start[row]
        if start[row] < fields[FIRST, at]:
            fields[FIRST, at] = start[row]
        fields[LAST, at] = max(fields[LAST, at], last)


@kernel
def tally(fields: MutableIntTable, slots: Ints, hashes: Ints, size: int, sign: int) -> None:
    """For each event, adds `size` to its slice's size, and its hash with this sign to the checksum."""
    for row in range(len(slots)):
        at = np.uint64(slots[row])
        fields[SIZE, at] += size
        fields[CHECKSUM, at] = np.uint64(fields[CHECKSUM, at]) + np.uint64(sign) * np.uint64(hashes[row])
