"""Copies that share no memory with the caller's data.

Arrow wraps NumPy arrays and frames without copying them, and their owner may refill them once a call has returned.
"""

import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch

_COMMON_TYPES = {kind.id for kind in (pa.int64(), pa.float64(), pa.string(), pa.bool_(), pa.timestamp("us"))}


def owned(batch: Batch) -> Batch:
    new_ends, old_ends = (None if ends is None else ends.copy() for ends in (batch.new_ends, batch.old_ends))
    copy = Batch(batch.start.copy(), new_ends, old_ends, {k: owned_column(v) for k, v in batch.payload.items()})
    copy.known_extent, copy.known_reach = batch.known_extent, batch.known_reach
    return copy


def owned_column(column: pa.Array) -> pa.Array:
    # Concatenation copies only the rows of a slice, but shares dictionaries and the text behind views.
    copy = pa.concat_arrays([column])
    return copy if _is_plain(column.type) else copy.copy_to(pa.default_cpu_memory_manager())


def owned_rows(rows: pa.RecordBatch) -> pa.RecordBatch:
    if not rows.num_columns:
        return rows
    return pa.RecordBatch.from_arrays(list(map(owned_column, rows.columns)), schema=rows.schema)


def _is_plain(kind: pa.DataType) -> bool:
    return kind.id in _COMMON_TYPES or bool(columns.plain_type(kind) == kind)
