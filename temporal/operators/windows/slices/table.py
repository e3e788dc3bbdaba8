"""The slices of all keys, as integers. A slice's number is its *slot*, under which the aggregates keep its partials.

Slots are handed out in a round, so that slices that come together lie together in memory. A hash directory finds the
open slice of a cell. It is only a cache: closing a slice just makes the next event of its cell open another.
"""

from typing import TypeAlias

import numpy as np

from temporal.model.compiled import NO_INTS, Ints, IntTable, MutableBools, MutableInts, MutableIntTable, helper, kernel
from temporal.model.fingerprints import mix
from temporal.model.interner import ABSENT, home_bucket
from temporal.model.ordering import sort_order
from temporal.model.time import BEGINNING, INFINITY

KEY, START, END, FIRST, LAST, SIZE, CHECKSUM, GENERATION, NEWEST, DELIMITERS, EVENT = range(11)
"""A slice's fields. `START` and `END` are a lifetime that overlaps the same windows as its events' do.

`FIRST` and `LAST` are as in a `SliceView`. `SIZE` counts its events, and `CHECKSUM` adds up a hash of each.
It takes more events while its `GENERATION` is the table's. `NEWEST` is its last row in the event log, and `EVENT` its
number in the event index.
"""

CLOSED, PARKED = 0, -1
"""In place of a generation."""

Slices: TypeAlias = tuple[Ints, Ints, Ints, Ints]
"""The slots, keys, starts and ends of some slices."""

_BUCKETS_PER_SLOT, _TAG_SHIFT = 4, 38


class SliceTable:
    def __init__(self) -> None:
        self.fields, self.in_use = np.zeros((EVENT + 1, 0), np.int64), np.zeros(0, np.bool_)
        self.generation, self.capacity = CLOSED + 1, 0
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

    def open(self, keys: Ints, start: Ints, end: Ints, checksums: Ints = NO_INTS) -> tuple[Ints, Slices]:
        """A slice of one event for each lifetime, which is also its checksum unless one is given.

        Returns each event's slot, and the slices. They take their slots in the order in which they will be read.
        """
        if 4 * (len(self) + len(keys)) > 3 * self.capacity:  # a quarter stays free, so that a free slot is near
            self._grow(max(2 * self.capacity, 3 * (len(self) + len(keys)) // 2))
        state, order = (self.fields, self.in_use, self._counters), sort_order(keys, start)
        slots, opened = _open_each(*state, order, keys, start, end, checksums)
        return slots, (opened[0], opened[1], opened[2], opened[3])

    def place(self, keys: Ints, start: Ints, end: Ints, counts: Ints, most: int) -> tuple[Ints, Slices]:
        """Counts events into the open slices of their cells, each of which takes at most `most`.

        It returns a slot for each cell, and the new slices. Without `counts` a cell stands for one event. With no limit
        a slice only grows, so its size serves as its checksum.
        """
        slots, opened, done, new = np.empty(len(keys), np.int64), np.empty((4, len(keys)), np.int64), 0, 0
        while True:
            state = self.fields, self.in_use, self._directory, self._counters, self.generation, most
            done, new = _place(*state, keys, start, end, counts, slots, opened, done, new)
            if done == len(keys):
                return slots, (opened[0, :new], opened[1, :new], opened[2, :new], opened[3, :new])
            if 4 * len(self) >= 3 * self.capacity:
                self._grow(2 * self.capacity)
            self._directory = _directory_of(self.fields, self.generation, _BUCKETS_PER_SLOT, self._counters)

    def find(self, keys: Ints, start: Ints, end: Ints) -> Ints:
        """The open slice of each cell, or `ABSENT`."""
        if not len(self._directory):
            self._directory = _directory_of(self.fields, self.generation, _BUCKETS_PER_SLOT, self._counters)
        return _find(self.fields, self._directory, self.generation, keys, start, end)

    def reopen(self, slots: Ints) -> None:
        """Makes loaded slices, each of a cell of its own, take events again."""
        self[GENERATION][slots], self._directory = self.generation, NO_INTS

    def release(self, slots: Ints) -> None:
        _release(self[GENERATION], self.in_use, self._counters, slots)

    def _grow(self, capacity: int) -> None:
        capacity += 8  # so that the fields of one slice do not compete for one set of the processor's cache
        fields, in_use = np.zeros((len(self.fields), capacity), np.int64), np.zeros(capacity, np.bool_)
        in_use[: self.capacity] = self.in_use
        for field, values in enumerate(self.fields):
            if values.any():  # one that this store has no use for takes no memory
                fields[field, : self.capacity] = values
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
    fields: MutableIntTable,
    in_use: MutableBools,
    counters: MutableInts,
    order: Ints,
    keys: Ints,
    start: Ints,
    end: Ints,
    checksums: Ints,
) -> tuple[Ints, IntTable]:
    slots, opened = np.empty_like(keys), np.empty((4, len(keys)), np.int64)
    for place in range(len(order)):
        row = np.uint64(order[place])
        slots[row] = slot = _open(fields, in_use, counters, keys[row], start[row], end[row])
        opened[0, place], opened[1, place], opened[2, place], opened[3, place] = slot, keys[row], start[row], end[row]
        fields[SIZE, np.uint64(slot)] = 1
        fields[CHECKSUM, np.uint64(slot)] = checksums[row] if len(checksums) else mix(mix(1, start[row]), end[row])
    return slots, opened


@kernel
def _release(generation: MutableInts, in_use: MutableBools, counters: MutableInts, slots: Ints) -> None:
    counters[1] -= len(slots)
    for slot in slots:
        in_use[np.uint64(slot)] = False
        if generation[np.uint64(slot)] != CLOSED:
            generation[np.uint64(slot)] = CLOSED


@helper
def _probe(fields: IntTable, directory: Ints, generation: int, key: int, start: int, end: int) -> tuple[int, int]:
    """The bucket of the cell's open slice or the empty one where it belongs, and the tag of its entry.

    An entry is a slot below a tag, which spares most looks at other slices. Neighbouring keys get neighbouring buckets.
    """
    home = home_bucket(key >> 2, start, end, 1 << 32)
    bucket, tag = ((home >> 4) * len(directory) >> 28) + (key & 3), ((home << 2 | key & 3) & 0xFFFFFF) << _TAG_SHIFT
    while True:
        bucket -= len(directory) if bucket >= len(directory) else 0
        entry = directory[np.uint64(bucket)]
        if entry == ABSENT:
            return bucket, tag
        if entry >> _TAG_SHIFT == tag >> _TAG_SHIFT:
            at = np.uint64(entry ^ tag)
            is_cell = (fields[KEY, at] == key) & (fields[START, at] == start) & (fields[END, at] == end)
            if is_cell & (fields[GENERATION, at] == generation):
                return bucket, tag
        bucket += 1


@kernel
def _directory_of(fields: IntTable, generation: int, buckets_per_slot: int, counters: MutableInts) -> Ints:
    directory, counters[2] = np.full(buckets_per_slot * fields.shape[1], ABSENT), 0
    for slot in range(fields.shape[1]):
        if fields[GENERATION, slot] == generation:
            bucket, tag = _probe(
                fields, directory, generation, fields[KEY, slot], fields[START, slot], fields[END, slot]
            )
            directory[bucket], counters[2] = tag | slot, counters[2] + 1
    return directory


@kernel
def _find(fields: IntTable, directory: Ints, generation: int, keys: Ints, start: Ints, end: Ints) -> Ints:
    slots = np.empty_like(keys)
    for row in range(len(keys)):
        bucket, tag = _probe(fields, directory, generation, keys[row], start[row], end[row])
        slots[row] = ABSENT if directory[bucket] == ABSENT else directory[bucket] ^ tag
    return slots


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
    opened: MutableIntTable,
    done: int,
    new: int,
) -> tuple[int, int]:
    """Stops early if the table is full. Returns how many cells are done, and how many slices are new."""
    for row in range(done, len(keys)):
        if 4 * counters[1] >= 3 * len(in_use) or 2 * counters[2] >= len(directory):
            return row, new
        bucket, tag = _probe(fields, directory, generation, keys[row], start[row], end[row])
        slot, count = (
            ABSENT if directory[bucket] == ABSENT else directory[bucket] ^ tag,
            counts[row] if len(counts) else 1,
        )
        if slot == ABSENT or fields[SIZE, slot] + count > most:
            if slot != ABSENT:
                fields[GENERATION, slot] = CLOSED
            slot = _open(fields, in_use, counters, keys[row], start[row], end[row])
            directory[bucket] = tag | slot
            fields[SIZE, slot], fields[CHECKSUM, slot], fields[GENERATION, slot] = 0, 0, generation
            opened[0, new], opened[1, new], opened[2, new], opened[3, new] = slot, keys[row], start[row], end[row]
            new, counters[2] = new + 1, counters[2] + 1
        slots[row], fields[SIZE, slot] = slot, fields[SIZE, slot] + count
        fields[CHECKSUM, slot] += count if most == INFINITY else 0
    return len(keys), new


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
