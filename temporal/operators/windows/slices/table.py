"""The slices of all keys, as integers. A slice's number is its *slot*, under which the aggregates keep its partials.

Slots are handed out in a round, so that slices that come together lie together in memory. A hash directory finds the
open slice of a cell. It is only a cache: closing a slice just makes the next event of its cell open another.
"""

import numpy as np

from temporal.model.batch import Batch
from temporal.model.compiled import NO_INTS, Ints, MutableBools, MutableInts, MutableIntTable, helper, kernel
from temporal.model.interner import ABSENT, home_bucket
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.windows.assigners.edges import Cells

KEY, START, END, FIRST, LAST, SIZE, CHECKSUM, GENERATION, NEWEST, DELIMITERS, EVENT = range(11)
"""A slice's fields. `START` and `END` are a lifetime that overlaps the same windows as its events' do.

`FIRST` and `LAST` are as in a `SliceView`. `SIZE` counts its events, and `CHECKSUM` adds up a hash of each. It takes more
events while its `GENERATION` is the table's. `NEWEST` is its last row in the event log, and `EVENT` that in the event index.
"""

CLOSED, PARKED = -1, -2
"""In place of a generation."""

_BUCKETS_PER_SLOT = 4


class SliceTable:
    def __init__(self) -> None:
        self.fields, self.in_use = np.zeros((EVENT + 1, 0), np.int64), np.zeros(0, np.bool_)
        self.generation = 0
        self._directory = NO_INTS
        self._counters = np.zeros(3, np.int64)  # the next slot to try, the slots in use, and the directory's fill
        self._grow(16)

    def __len__(self) -> int:
        return int(self._counters[1])

    def __getitem__(self, field: int) -> Ints:
        return self.fields[field]  # type: ignore[no-any-return]

    @property
    def capacity(self) -> int:
        return len(self.in_use)

    @property
    def nbytes(self) -> int:
        return self.fields.nbytes + self.in_use.nbytes + self._directory.nbytes

    def open(self, keys: Ints, start: Ints, end: Ints) -> Ints:
        """A slice of one event for each of these lifetimes."""
        if 4 * (len(self) + len(keys)) > 3 * self.capacity:  # a quarter stays free, so that a free slot is near
            self._grow(max(2 * self.capacity, 3 * (len(self) + len(keys)) // 2))
        return _open_each(self.fields, self.in_use, self._counters, keys, start, end)

    def place(
        self, keys: Ints, key_count: int, events: Batch, starts: Cells, ends: Cells, most: int
    ) -> tuple[Ints, Ints, Ints]:
        """Counts each event into a slice of its cells, which takes at most `most` events.

        It returns each event's slot, the slots that got events, and those of them that are new.
        """
        width = len(starts.times) * max(len(ends.times), 1)
        is_dense = (
            len(starts.number) and (len(ends.number) or not len(ends.times)) and key_count * width <= 4 * len(keys)
        )
        recent = np.full(key_count * width if is_dense else 0, ABSENT)
        slots, touched, new = np.empty_like(keys), np.empty_like(keys), np.empty_like(keys)
        progress, end = np.zeros(3, np.int64), events.end if len(ends.times) else NO_INTS
        while progress[0] < len(keys):
            if 4 * len(self) >= 3 * self.capacity:
                self._grow(2 * self.capacity)
            if 2 * self._counters[2] >= len(self._directory):
                self._directory = _directory_of(self.fields, self.generation, _BUCKETS_PER_SLOT, self._counters)
            state = self.fields, self.in_use, self._directory, self._counters, self.generation, most
            _place(*state, keys, end, *starts, *ends, recent, slots, touched, new, progress)
        return slots, touched[: progress[1]], new[: progress[2]]

    def release(self, slots: Ints) -> None:
        self.in_use[slots], self[GENERATION][slots] = False, CLOSED
        self._counters[1] -= len(slots)

    def _grow(self, capacity: int) -> None:
        fields, in_use = np.full((len(self.fields), capacity), CLOSED), np.zeros(capacity, np.bool_)
        fields[:, : self.capacity], in_use[: self.capacity] = self.fields, self.in_use
        self.fields, self.in_use, self._directory = fields, in_use, NO_INTS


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
    end: Ints,
    start_cell: Ints,
    start_times: Ints,
    end_cell: Ints,
    end_times: Ints,
    recent: MutableInts,
    slots: MutableInts,
    touched: MutableInts,
    new: MutableInts,
    progress: MutableInts,
) -> None:
    """Stops early if the table is full. `recent`, if given, has a slot for each key and pair of cells in the batch."""
    sizes, row, width, is_dense = fields[SIZE], progress[0], len(start_times), len(recent) > 0
    while row < len(keys):
        # The common case has a loop to itself, so that all it needs stays in registers.
        slot = cell = np.uint64(0)
        while is_dense and row < len(keys):
            at = np.uint64(row)
            cell = np.uint64(keys[at] * width + start_cell[at])
            if len(end):
                cell = cell * np.uint64(len(end_times)) + np.uint64(
                    end_cell[at] if end[at] != INFINITY else len(end_times) - 1
                )
            slot = np.uint64(recent[cell])
            if slot >= np.uint64(len(sizes)) or sizes[slot] >= most:
                break
            slots[at], sizes[slot], row = slot, sizes[slot] + 1, row + 1
        if row == len(keys) or 4 * counters[1] >= 3 * len(in_use) or 2 * counters[2] >= len(directory):
            break
        start = last = start_times[start_cell[row] if len(start_cell) else row]
        if len(end):
            last = (
                INFINITY - 1 if end[row] == INFINITY else max(start, end_times[end_cell[row] if len(end_cell) else row])
            )
        bucket = _probe(fields, directory, generation, keys[row], start, last + 1)
        found = directory[bucket]
        if found == ABSENT or sizes[found] >= most:
            if found != ABSENT:
                fields[GENERATION, found] = CLOSED
            found = directory[bucket] = _open(fields, in_use, counters, keys[row], start, last + 1)
            sizes[found], fields[CHECKSUM, found], fields[GENERATION, found] = 0, 0, generation
            new[progress[2]], progress[2], counters[2] = found, progress[2] + 1, counters[2] + 1
        if is_dense:
            recent[cell] = found
        touched[progress[1]], progress[1] = found, progress[1] + 1
        slots[row], sizes[found], row = found, sizes[found] + 1, row + 1
    progress[0] = row


@kernel
def widen(fields: MutableIntTable, fresh: Ints, slots: Ints, start: Ints, end: Ints) -> None:
    """Takes events into their slices' exact `FIRST` and `LAST`, which begin anew for the `fresh` ones."""
    for slot in fresh:
        fields[FIRST, slot], fields[LAST, slot] = INFINITY, BEGINNING
    for row in range(len(slots)):
        at, last = np.uint64(slots[row]), end[row] if len(end) and end[row] != start[row] + 1 else start[row]
        fields[FIRST, at], fields[LAST, at] = min(fields[FIRST, at], start[row]), max(fields[LAST, at], last)
