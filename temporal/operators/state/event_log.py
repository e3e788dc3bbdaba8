"""The events that a retraction can still name, in the order in which they came.

It keeps a ring of records, a hash index over their names, and their payloads in buckets of consecutive rows. A name is
hashed once, when a look-up first follows its row. Removing a row leaves a tombstone, which a later look-up unlinks:

    rows       0  1  2 | 3  4  5 | 6  7
    expiry     4  x  5 | 9  x  7 | 8  9        x is a tombstone
    CTI 6      ^^^^^^^ freed whole

A CTI moves the front past the rows that are dead, and frees the buckets behind it. Where a long-lived row holds the
front back, the live rows are compacted once they are far outnumbered, which costs a constant for each row.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numba
import numpy as np
import pyarrow as pa
from llvmlite import ir
from numba.core.cgutils import voidptr_t
from numba.extending import intrinsic

from temporal.model.columns import Columns, gather_field
from temporal.model.compiled import NO_INTS, Ints, IntTable, MutableInts, MutableIntTable, helper, kernel
from temporal.model.interner import ABSENT, home_bucket, three_words, words_at
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.state.rows import RowStore

Names: TypeAlias = tuple[Ints, ...]
"""Up to three words for each row. One that is left out counts as zero."""

OLDER, EXPIRY, OWN_FIELDS = 3, 4, 5
"""A record is its name, the next older row in its hash chain, its expiry, and then the owner's fields."""

TOMBSTONE = BEGINNING - 1
LEAST_CAPACITY = 256
AHEAD = 16


class EventLog:
    """A row is dead once it is removed, or the CTI is beyond its expiry.

    Owners know a row by its position in `records`, which changes only in `make_room` and `compact_if_sparse`.
    """

    def __init__(self, schema: pa.Schema, own_fields: int) -> None:
        self.records = np.empty((0, OWN_FIELDS + own_fields), np.int64)
        self._index = NO_INTS
        self.first = self._indexed = self._stop = 0
        self.cti = BEGINNING
        self._payloads = RowStore(schema)
        self._removed, self._review_at = 0, INFINITY
        self._rebuild(NO_INTS, 0)

    def __len__(self) -> int:
        return len(self.live())

    @property
    def capacity(self) -> int:
        return len(self.records)

    @property
    def held(self) -> int:
        """The rows from the front on, dead ones included."""
        return self._stop - self.first

    @property
    def nbytes(self) -> int:
        return self.records.nbytes + self._index.nbytes + self._payloads.nbytes

    @property
    def keeps_arrays(self) -> bool:
        """Whether it refers to some of the payload columns that it is given."""
        return self._payloads.keeps_arrays

    def index(self) -> Ints:
        """For each hash value, the number of the newest row. Row n is at the position n modulo the capacity."""
        if not len(self._index):
            self._index = np.full(self.capacity, ABSENT)
        if self._indexed < self._stop:
            _index_rows(self.records, self._index, max(self._indexed, self.first), self._stop, self.cti)
            self._indexed = self._stop
        return self._index

    def live(self) -> Ints:
        """The positions of the live rows, oldest first."""
        return _live(self.records, self.first, self._stop, self.cti)

    def field(self, field: int, positions: Ints) -> Ints:
        return gather_field(self.records, field, np.ascontiguousarray(positions))

    def payloads(self, positions: Ints, names: Sequence[str] | None = None) -> Columns:
        return self._payloads.take(self._numbers(positions), names)

    def chunked_payloads(self, positions: Ints) -> dict[str, pa.ChunkedArray]:
        return self._payloads.chunked(self._numbers(positions))

    def make_room(self, rows: int) -> Ints | None:
        """Comes before `append`. If rows had to move, it returns the old position of each new one."""
        return self._rebuild(self.live(), rows) if self.held + rows > self.capacity else None

    def append(self, names: Names, expiry: Ints, payload: Columns) -> Ints:
        """Returns the new rows' positions. The owner fills in its own fields."""
        positions = _append(self.records, self._stop, *three_words(names), expiry)
        self._payloads.append(payload, len(expiry))
        self._stop += len(expiry)
        return positions

    def append_records(self, records: IntTable, rows: Ints, payload: Columns) -> Ints:
        """Appends these rows of a table that is laid out like `records`. `payload` has one row for each."""
        positions = _append_records(self.records, self._stop, records, rows)
        self._payloads.append(payload, len(rows))
        self._stop += len(rows)
        return positions

    def remove_named(self, names: Names) -> Ints:
        """Removes one live row for each name, and returns its position or `ABSENT`. It can be read until `advance`."""
        self._removed += len(names[0])
        return _remove(self.records, self.index(), self.first, self.cti, *three_words(names))

    def remove(self, positions: Ints) -> None:
        self._removed += len(positions)
        self.records[:, EXPIRY][positions] = TOMBSTONE

    def advance(self, cti: int) -> None:
        self.cti = cti
        self.first = _first_live(self.records, self.first, self._stop, cti)
        self._payloads.drop_before(self.first)

    def compact_if_sparse(self) -> Ints | None:
        """If rows moved, it returns the old position of each new one."""
        held = self.held
        is_roomy = self.capacity > 64 * max(held, LEAST_CAPACITY) and self._stop > self.capacity
        if not (is_roomy or (held > LEAST_CAPACITY and (4 * self._removed > 3 * held or self.cti > self._review_at))):
            return None
        live = self.live()
        if is_roomy or 4 * len(live) < held:
            return self._rebuild(live, 0)
        self._plan_review(live)
        return None

    def _numbers(self, positions: Ints) -> Ints:
        return self.first + ((positions - self.first) & (self.capacity - 1))

    def _rebuild(self, live: Ints, room: int) -> Ints:
        records = self.records
        self._payloads.compact(self._numbers(live))
        capacity = max(1 << (3 * (len(live) + room) // 2).bit_length(), LEAST_CAPACITY)
        self.records, self._index = np.empty((capacity, records.shape[1]), np.int64), NO_INTS
        self.first, self._indexed, self._stop = 0, 0, len(live)
        self._plan_review(_append_records(self.records, 0, records, live))
        return live

    def _plan_review(self, live: Ints) -> None:
        """Nobody counts rows as they expire, so they are counted again when about half of them have."""
        self._removed, self._review_at = 0, sampled_median(self.field(EXPIRY, live))


def sampled_median(times: Ints) -> int:
    """About the median, or `INFINITY` of no times."""
    sample = np.sort(times[:: len(times) // 64 + 1])
    return int(sample[len(sample) // 2]) if len(sample) else INFINITY


@helper
def is_live(records: IntTable, position: int, cti: int) -> bool:
    return bool(records[np.uint64(position), EXPIRY] >= cti and cti != INFINITY)


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(typing_context: Any, array: Any, offset: Any) -> Any:
    """Asks the processor to fetch an element of a contiguous array into its cache, without waiting for it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        element = builder.gep(context.make_array(array)(context, builder, arguments[0]).data, [arguments[1]])
        options = [ir.IntType(32)(option) for option in (0, 3, 1)]  # to read, into every level, as data
        kind = ir.FunctionType(ir.VoidType(), [voidptr_t, *(option.type for option in options)])
        function = builder.module.declare_intrinsic("llvm.prefetch", [voidptr_t], kind)
        builder.call(function, [builder.bitcast(element, voidptr_t), *options])

    return numba.void(array, numba.int64), generate


@helper
def spread(a: int, b: int, c: int) -> int:
    """A name's hash. Consecutive ids get consecutive buckets, which keeps the look-ups of recent ones in the cache."""
    return home_bucket(a >> 10, b, c, 1 << 32) + (a & 1023)


@helper
def fill_spreads(spreads: MutableInts, first: Ints, second: Ints, third: Ints) -> None:
    """The room after the last name is for look-ups that are fetched ahead."""
    for row in range(len(first)):
        spreads[row] = spread(*words_at(first, second, third, row))


@helper
def prefetch(records: IntTable, index: Ints, spreads: Ints, row: int) -> None:
    """Hides the two cache misses of look-ups to come: the bucket of a far name, and the record of a near one."""
    _prefetch(index, spreads[np.uint64(row + AHEAD)] & (len(index) - 1))
    position = index[np.uint64(spreads[np.uint64(row + AHEAD // 2)] & (len(index) - 1))] & (len(records) - 1)
    _prefetch(records, position * records.shape[1])
    _prefetch(records, (position + 1) * records.shape[1] - 1)


@helper
def insert(records: MutableIntTable, index: MutableInts, row: int, hashed: int, a: int, b: int, c: int) -> int:
    """Makes a row the newest of its name, and returns its position."""
    position, bucket = row & (len(records) - 1), np.uint64(hashed & (len(index) - 1))
    at = np.uint64(position)
    records[at, 0], records[at, 1], records[at, 2], records[at, OLDER] = a, b, c, index[bucket]
    index[bucket] = row
    return position


@helper
def relink(records: MutableIntTable, index: MutableInts, link: int, row: int) -> None:
    """Points a link of a hash chain at a row. A link is a record's position, or the complement of a bucket."""
    if link < 0:
        index[np.uint64(~link)] = row
    else:
        records[np.uint64(link), OLDER] = row


@helper
def locate(
    records: MutableIntTable, index: MutableInts, first: int, cti: int, hashed: int, a: int, b: int, c: int
) -> tuple[int, int]:
    """The number of the newest live row with this name or `ABSENT`, and the link to it. Dead rows are unlinked."""
    link = ~(hashed & (len(index) - 1))
    row = index[np.uint64(~link)]
    while row >= first:
        position = row & (len(records) - 1)
        at = np.uint64(position)
        if not is_live(records, position, cti):
            relink(records, index, link, records[at, OLDER])
        elif ((records[at, 0] ^ a) | (records[at, 1] ^ b) | (records[at, 2] ^ c)) == 0:
            return row, link
        else:
            link = position
        row = records[at, OLDER]
    return ABSENT, link


@kernel
def _append(records: MutableIntTable, stop: int, first: Ints, second: Ints, third: Ints, expiry: Ints) -> Ints:
    positions = np.empty_like(expiry)
    for row in range(len(expiry)):
        positions[row] = at = np.uint64((stop + row) & (len(records) - 1))
        records[at, 0], records[at, 1], records[at, 2] = words_at(first, second, third, row)
        records[at, EXPIRY] = expiry[row]
    return positions


@kernel
def _append_records(records: MutableIntTable, stop: int, new: IntTable, rows: Ints) -> Ints:
    positions = np.empty_like(rows)
    for place in range(len(rows)):
        positions[place] = at = np.uint64((stop + place) & (len(records) - 1))
        for field in range(new.shape[1]):
            records[at, np.uint64(field)] = new[np.uint64(rows[place]), np.uint64(field)]
    return positions


@kernel
def _index_rows(records: MutableIntTable, index: MutableInts, first: int, stop: int, cti: int) -> None:
    for row in range(first, stop):
        at = np.uint64(row & (len(records) - 1))
        if is_live(records, row & (len(records) - 1), cti):
            bucket = np.uint64(spread(records[at, 0], records[at, 1], records[at, 2]) & (len(index) - 1))
            records[at, OLDER], index[bucket] = index[bucket], row


@kernel
def _remove(
    records: MutableIntTable, index: MutableInts, front: int, cti: int, first: Ints, second: Ints, third: Ints
) -> Ints:
    positions, spreads = np.full(len(first), ABSENT), np.zeros(len(first) + AHEAD, np.int64)
    fill_spreads(spreads, first, second, third)
    for at in range(len(first)):
        prefetch(records, index, spreads, at)
        row, link = locate(records, index, front, cti, spreads[at], *words_at(first, second, third, at))
        if row != ABSENT:
            positions[at] = position = row & (len(records) - 1)
            records[position, EXPIRY] = TOMBSTONE
            relink(records, index, link, records[position, OLDER])
    return positions


@kernel
def _live(records: IntTable, first: int, stop: int, cti: int) -> Ints:
    positions, count = np.empty(stop - first + 1, np.int64), 0
    for row in range(first, stop):
        positions[count] = row & (len(records) - 1)
        count += is_live(records, positions[count], cti)
    return positions[:count]


@kernel
def _first_live(records: IntTable, first: int, stop: int, cti: int) -> int:
    while first < stop and not is_live(records, first & (len(records) - 1), cti):
        first += 1
    return first
