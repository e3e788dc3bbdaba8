"""A `changes` source: items such as `Insert` and `Retract`, or tables laid out like `Changes.table` or a CHT."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch
from temporal.model.changes import KINDS, Cancel, Cti, Insert, Retract
from temporal.model.columns import RESERVED, Columns
from temporal.model.compiled import Bytes, Ints, kernel
from temporal.model.errors import DataError
from temporal.model.fingerprints import word_at
from temporal.runtime.ingress.arrivals import CANCEL, CTI, INSERT, RETRACT, Arrivals
from temporal.runtime.ingress.conform import column_from_values, columns_from_rows, conformed
from temporal.runtime.ingress.data import Chunk
from temporal.runtime.ingress.decoder import Decoder, cti_column, require

_ITEM_KINDS = {Insert: INSERT, Retract: RETRACT, Cti: CTI, Cancel: CANCEL}
_KIND_WORDS = tuple(int.from_bytes(kind.encode(), "little") | len(kind) << 56 for kind in KINDS)


class ChangeDecoder(Decoder):
    def decode(self, chunk: Chunk) -> Arrivals:
        kinds, given = self._from_items(chunk) if isinstance(chunk, list) else self._from_table(chunk)
        return self._changes(kinds, given)

    def _from_items(self, items: list[Any]) -> tuple[Ints, Columns]:
        kinds = np.array([_ITEM_KINDS.get(type(item), -1) for item in items])
        if (kinds < 0).all() and "_start" in items[0]:
            lacking = {field.name: pa.nulls(len(items)) for field in self._expected or ()}
            return self._from_table(pa.record_batch(lacking | columns_from_rows(items, None)))
        if (kinds < 0).any():
            raise DataError(
                "a changes source takes Insert, Retract, Cancel and Cti items. Rows go to tp.points or tp.upserts"
            )
        for item in items:
            if type(item) is Cti and type(item.time) is not int:
                cti_column(item.time)
        times = {
            "_start": [item.time if type(item) is Cti else getattr(item, "start", None) for item in items],
            "_end": [getattr(item, "end", None) for item in items],
            "_new_end": [getattr(item, "new_end", None) for item in items],
        }
        payloads = [getattr(item, "payload", {}) for item in items]
        if not all(issubclass(kind, Mapping) for kind in set(map(type, payloads))):
            raise DataError("an event's payload must be a dict of its columns")
        given = self._columns(payloads)
        for name in given.keys() & RESERVED:
            raise DataError(f"the column name {name!r} is the engine's own. Rename it")
        return kinds, given | {name: column_from_values(name, values) for name, values in times.items()}

    def _from_table(self, table: pa.RecordBatch) -> tuple[Ints, Columns]:
        given = self._columns(table)
        require(["_start", "_end"], given)
        given.setdefault("_new_end", pa.nulls(table.num_rows))
        if "_kind" not in given:  # a CHT
            return np.full(table.num_rows, INSERT), given
        names = conformed("_kind", given.pop("_kind"), pa.string(), declared=True)
        text = np.frombuffer(names.buffers()[2] or b"", np.uint8)
        kinds = _kind_numbers(columns.raw_values(names, np.int32, extra=1).astype(np.int64), text)
        if names.null_count or kinds.min(initial=0) < 0:
            row = int(((kinds < 0) | ~columns.validity(names)).argmax())
            raise DataError(f"row {row} has the _kind {names[row].as_py()!r}, which is none of {', '.join(KINDS)}")
        return kinds, given

    def _changes(self, kinds: Ints, given: Columns) -> Arrivals:
        start, end, new_end = self._ticks(RESERVED[1:], given)
        given = {name: column for name, column in given.items() if name not in RESERVED[1:]}
        if self.schema is None and len(kinds) and (kinds == CTI).all():
            return Arrivals(Batch(start, new_end, end, {}), kinds)
        if not self.source.ids and CANCEL in kinds:
            raise DataError("a cancel names its event by an id. Give the source id=, or retract the event to its start")
        has_ids = bool(self.source.ids) and given.keys() >= set(self.source.ids)
        if self._expected is None and has_ids and len(kinds) and (kinds != INSERT).all():
            return Arrivals(Batch(start, new_end, end, given), kinds)  # these name only their ids
        if self.schema is not None and has_ids and not np.count_nonzero(kinds == INSERT):
            given = {field.name: pa.nulls(len(kinds)) for field in self.schema} | given
        return self._arrivals(start, new_end, end, given, kinds)


@kernel
def _kind_numbers(bounds: Ints, text: Bytes) -> Ints:
    """The place of each text in `KINDS`, or -1. Each kind fits in one word together with its length."""
    kinds = np.empty(len(bounds) - 1, np.int64)
    for row in range(len(kinds)):
        first, stop = bounds[row], bounds[row + 1]
        word = word_at(text, first, min(stop, first + 7)) | min(stop - first, 8) << 56
        number = (word == _KIND_WORDS[0]) + 2 * (word == _KIND_WORDS[1]) + 3 * (word == _KIND_WORDS[2])
        kinds[row] = number + 4 * (word == _KIND_WORDS[3]) - 1
    return kinds
