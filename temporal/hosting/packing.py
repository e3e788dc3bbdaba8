"""Divides events among the buckets of the next stage, and packs them as Arrow IPC.

The host moves only bytes. So it need not have the engine's types, and it is the engine's idea of equal
keys that decides what meets.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from temporal.hosting.stages import CARRIED, Route, Spread
from temporal.hosting.stripes import Stripes
from temporal.model import columns
from temporal.model.batch import Batch
from temporal.model.columns import HIDDEN
from temporal.model.fingerprints import fingerprint, mixed

_ROWS_AT_ONCE = 1 << 18
_BYTES_AT_ONCE = 1 << 25
_BYTES_IN_A_BATCH = 1 << 21
_NARROW_FROM = 1 << 9
_ROUTING_SEED = 3  # apart from the seeds of the engine's own tables, which would otherwise fill unevenly
_LIFETIME = ("_start", "_new_end", "_end")


def by_bucket(events: Batch, route: Route) -> Iterator[tuple[int, Batch]]:
    """Each bucket's events, in their order. A retraction goes where its insert went.

    A continuous query's state lies where this put its keys, so the choice is part of a checkpoint's format.
    """
    placement = route.placement
    if placement is Spread.EVERYWHERE or route.buckets == 1:
        yield from ((bucket, events) for bucket in range(route.buckets))
        return
    if isinstance(placement, Spread):
        hashes = mixed(events.start)
    else:
        keys = placement.keys if isinstance(placement, Stripes) else placement
        hashes = fingerprint([events.payload[name] for name in keys], len(events), _ROUTING_SEED)
    rows, buckets = placement.destinations(events, hashes) if isinstance(placement, Stripes) else (None, hashes)
    buckets = (buckets % route.buckets).astype(np.min_scalar_type(route.buckets))
    order, counts = np.argsort(buckets, kind="stable"), np.bincount(buckets)
    events, firsts = events.take(order if rows is None else rows[order]), np.cumsum(counts) - counts
    yield from ((bucket, events.slice(firsts[bucket], counts[bucket])) for bucket in counts.nonzero()[0].tolist())


def packed(events: Batch) -> bytes:
    lifetime = zip(_LIFETIME, (events.start, events.new_ends, events.old_ends), strict=True)
    given = {name: pa.array(times) for name, times in lifetime if times is not None} | events.payload
    fields, arrays = zip(*(_narrowed(name, column) for name, column in given.items()), strict=True)
    batch = pa.RecordBatch.from_arrays(list(arrays), schema=pa.schema(fields))
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return bytes(sink.getvalue())


def unpacked(data: bytes) -> Batch:
    batch = pa.ipc.open_stream(data).read_next_batch()
    given = {field.name: _widened(field, column) for field, column in zip(batch.schema, batch.columns, strict=True)}
    start, new_ends, old_ends = (columns.raw_values(given.pop(n), np.int64) if n in given else None for n in _LIFETIME)
    assert start is not None
    return Batch(start, new_ends, old_ends, given)


def _narrowed(name: str, column: pa.Array) -> tuple[pa.Field, pa.Array]:
    """Close times and integers travel as offsets from their least, since a host copies each byte many times."""
    is_word = column.type == pa.int64() or pa.types.is_timestamp(column.type)
    if is_word and len(column) >= _NARROW_FROM and not column.null_count:
        values = columns.raw_values(column, np.int64)
        least = int(values.min())
        if (kind := np.min_scalar_type(int(values.max()) - least)).itemsize < 8:
            offsets = pa.array(np.subtract(values, least, np.empty(len(values), kind), casting="unsafe"))
            was = {
                "least": str(least),
                "unit": getattr(column.type, "unit", ""),
                "zone": getattr(column.type, "tz", ""),
            }
            return pa.field(name, offsets.type, metadata={key: text or "" for key, text in was.items()}), offsets
    return pa.field(name, column.type), column


def _widened(field: pa.Field, column: pa.Array) -> pa.Array:
    if not field.metadata:
        return column
    least, unit, zone = (field.metadata[key].decode() for key in (b"least", b"unit", b"zone"))
    kind = pa.timestamp(unit, zone or None) if unit else pa.int64()
    return columns.from_numpy(np.add(column.to_numpy(), int(least), dtype=np.int64), kind)


def received(data: bytes, schema: pa.Schema) -> Batch:
    """The events that crossed a cut, with the planner's columns under their own names again."""
    events = unpacked(data)
    names = {name: CARRIED + name.removeprefix(HIDDEN) for name in schema.names if name.startswith(HIDDEN)}
    return events.with_payload({name: events.payload[names.get(name, name)] for name in schema.names})


class SizeCounter:
    """Counts the rows and bytes gathered so far, since each block and each push has a fixed cost."""

    def __init__(self) -> None:
        self.rows = self._size = 0

    def is_full_with(self, rows: int, size: int) -> bool:
        self.rows += rows
        self._size += size
        return self.rows >= _ROWS_AT_ONCE or self._size >= _BYTES_AT_ONCE


def bytes_of(events: Batch) -> int:
    return sum(column.nbytes for column in events.payload.values())


def bounded(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Halves a batch until each part is small or a single row, since a host holds several of them at a time."""
    if len(batch) <= 1 or batch.nbytes <= _BYTES_IN_A_BATCH:
        yield batch
        return
    yield from bounded(batch.slice(0, len(batch) // 2))
    yield from bounded(batch.slice(len(batch) // 2))


def gathered(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Joins small batches."""
    waiting: list[Batch] = []
    size = SizeCounter()
    for batch in batches:
        waiting.append(batch)
        if size.is_full_with(len(batch), bytes_of(batch)):
            yield Batch.concatenate(waiting)
            waiting, size = [], SizeCounter()
    if size.rows:
        yield Batch.concatenate(waiting)
