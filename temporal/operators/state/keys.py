"""Group keys, encoded once to dense ids that are reused when a key's state is freed."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch
from temporal.model.casts import exact_cast
from temporal.model.columns import Columns
from temporal.model.compiled import Ints, MutableInts, grown, kernel
from temporal.model.errors import DataError
from temporal.model.fingerprints import fingerprint, text_identities
from temporal.model.interner import ABSENT, Grouping, Interner
from temporal.model.time import Clock
from temporal.operators.state.rows import RowStore

_SMALL_KEYS = 1 << 12


def identities(values: list[pa.Array], count: int) -> tuple[Ints, ...]:
    """Words that are equal for equal rows. A number or short text is exact, the rest is 128 hashed bits."""
    if not values:
        return (np.zeros(count, np.int64),)
    if len(values) == 1:
        (column,) = values
        if columns.has_codes(column.type):
            codes = columns.order_codes(column)
            if not column.null_count:
                return (codes,)
            valid = columns.validity(column)
            return np.where(valid, codes, 0), (~valid).astype(np.int64)
        if pa.types.is_string(column.type) or pa.types.is_binary(column.type):
            return tuple(text_identities(column))
    return fingerprint(values, count, seed=1), fingerprint(values, count, seed=2)


def recast_identities(words: tuple[Ints, ...], was: pa.DataType, kind: pa.DataType) -> tuple[Ints, ...]:
    """The three words of the `identities` that single values of the type `was` have as values of `kind`."""
    count = len(words[0])
    if was == kind or not count:
        return words
    values = columns.from_order_codes(words[0], was, words[1] == 0) if columns.has_codes(was) else None
    if values is None and not pa.types.is_null(was):
        raise DataError(f"only fingerprints are kept of the {was} values so far")
    found = identities([pa.nulls(count, kind) if values is None else exact_cast(values, kind)], count)
    return (*found, *[np.zeros(count, np.int64)] * (3 - len(found)))


class KeyTable:
    """Without key columns there is one key. Null is a key like any other."""

    def __init__(self, schema: pa.Schema, names: tuple[str, ...]) -> None:
        columns.require_columns(names, schema.names)
        self.names = names
        self.schema = pa.schema([schema.field(name) for name in names])
        self._ids = Interner()
        self._values = RowStore(self.schema)
        self._rows = np.zeros(self.capacity, np.int64)
        self._grouping = Grouping()
        self._small = np.full(_SMALL_KEYS, ABSENT)  # the ids of small integer keys, which then need no hashing
        self.on_new_keys: list[Callable[[Ints, Columns], None]] = []
        """Each is told the ids and values of keys as they are first encoded."""

    def __len__(self) -> int:
        return len(self._ids)

    @property
    def capacity(self) -> int:
        return self._ids.capacity

    @property
    def nbytes(self) -> int:
        return self._ids.nbytes + self._values.nbytes + self._rows.nbytes

    def ids(self) -> Ints:
        return self._ids.ids()

    def encode(self, batch: Batch) -> Ints:
        values = list(map(batch.payload.__getitem__, self.names))
        words = identities(values, len(batch.start))
        if len(words) == 1 and (ids := _look_up(self._small, words[0])) is not None:
            return ids
        ids, new_rows = self._ids.intern(*words)
        if len(new_rows):
            self._remember(ids[new_rows], columns.take(dict(zip(self.names, values, strict=True)), new_rows))
        if len(words) == 1:
            _note_small(self._small, words[0], ids)
        return ids

    def groups(self, ids: Ints) -> tuple[Ints, Ints]:
        """The distinct ids, and each row's place among them."""
        return self._grouping.of(ids, self.capacity)

    def earliest(self, ids: Ints, times: Ints) -> tuple[Ints, Ints]:
        """The distinct ids, and the least time of each."""
        return self._grouping.earliest(ids, times, self.capacity)

    def values(self, ids: Ints) -> Columns:
        return self._values.take(columns.gather(self._rows, ids))

    def chunked_values(self, ids: Ints) -> dict[str, pa.ChunkedArray]:
        return self._values.chunked(self._rows[ids])

    def describe(self, key: int) -> str:
        """For an error message: " of key k='x'", or nothing where there are no keys."""
        values = self.values(np.array([key]))
        parts = [f"{name}={values[name][0].as_py()!r}" for name in columns.visible(values)]
        return f" of key {', '.join(parts)}" if parts else ""

    def describe_window(self, clock: Clock, start: int, end: int, key: int) -> str:
        return f"in window [{clock.show(start)}, {clock.show(end)}){self.describe(key)}"

    def describe_event(self, clock: Clock, start: int, key: int) -> str:
        return f"for the event at {clock.show(start)}, in the windows{self.describe(key)}"

    def release(self, ids: Ints) -> None:
        _note_small(self._small, self._ids.triples(ids)[0], np.full(len(ids), ABSENT))
        self._ids.release(ids)
        if self._values.is_mostly_garbage(len(self)):
            live = self.ids()
            self._rows[live] = self._values.compact(self._rows[live])

    def _remember(self, ids: Ints, values: Columns) -> None:
        self._rows = grown(self._rows, self.capacity, 0)
        # 0.0 and -0.0 are one key, and which of them came first must not show.
        canonical = {
            name: columns.from_order_codes(columns.order_codes(column), column.type, columns.validity(column))
            for name, column in values.items()
            if pa.types.is_floating(column.type)
        }
        self._rows[ids] = self._values.append(values | canonical, len(ids))
        for tell in self.on_new_keys:
            tell(ids, values)


@kernel
def _look_up(small: Ints, keys: Ints) -> Ints | None:
    """The ids, if all the keys are small and known."""
    ids = np.empty_like(keys)
    for row in range(len(keys)):
        if np.uint64(keys[row]) >= np.uint64(len(small)) or small[np.uint64(keys[row])] == ABSENT:
            return None
        ids[row] = small[np.uint64(keys[row])]
    return ids


@kernel
def _note_small(small: MutableInts, keys: Ints, ids: Ints) -> None:
    for row in range(len(keys)):
        if np.uint64(keys[row]) < np.uint64(len(small)):
            small[keys[row]] = ids[row]
