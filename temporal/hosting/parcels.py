"""What passes between stages: events packed as Arrow IPC, addressed to a bucket of the next stage.

The host moves only bytes. So it need not have the engine's types, and it is the engine's idea of equal
keys that decides what meets.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from temporal.hosting.stages import CARRIED, Route, Spread
from temporal.model import columns
from temporal.model.batch import Batch
from temporal.model.columns import HIDDEN
from temporal.model.fingerprints import fingerprint, mixed

PARCELS = pa.schema(
    {"bucket": pa.int32(), "turn": pa.int32(), "port": pa.int32(), "horizon": pa.int64(), "events": pa.binary()}
)
"""A parcel holds either events or its sender's horizon. `port` is the sender's place among the inputs.

`turn` puts the horizons first, because the windows of an open event are counted as it arrives.
"""

_ROWS_AT_ONCE = 1 << 18
_BYTES_AT_ONCE = 1 << 25
_ROUTING_SEED = 3  # apart from the seeds of the engine's own tables, which would otherwise fill unevenly


def event_parcels(events: Batch, route: Route) -> pa.RecordBatch:
    if route.placement is Spread.EVERYWHERE or route.buckets == 1:
        return _parcels(route, list(range(route.buckets)), None, [_packed(events)] * route.buckets)
    if isinstance(route.placement, Spread):
        marks = mixed(events.start)
    else:
        marks = fingerprint([events.payload[name] for name in route.placement], len(events), _ROUTING_SEED)
    buckets = (marks % route.buckets).astype(np.min_scalar_type(route.buckets))
    events, counts = events.take(np.argsort(buckets, kind="stable")), np.bincount(buckets)
    firsts, used = np.cumsum(counts) - counts, counts.nonzero()[0].tolist()
    return _parcels(route, used, None, [_packed(events.slice(firsts[b], counts[b])) for b in used])


def horizon_parcels(horizon: int, route: Route) -> pa.RecordBatch:
    """Every bucket hears from every sender, since the horizon is one value for all keys."""
    return _parcels(route, list(range(route.buckets)), horizon, [None] * route.buckets)


def unpacked(packed: bytes, schema: pa.Schema) -> Batch:
    given = columns.columns_of(pa.ipc.open_stream(packed).read_next_batch())
    start, end = (columns.raw_values(given[n], np.int64) if n in given else None for n in ("_start", "_end"))
    assert start is not None
    names = {name: CARRIED + name.removeprefix(HIDDEN) for name in schema.names if name.startswith(HIDDEN)}
    return Batch(start, end, None, {name: given[names.get(name, name)] for name in schema.names})


def gathered(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Joins small batches, since each parcel and each push has a cost of its own."""
    waiting: list[Batch] = []
    rows = size = 0
    for batch in batches:
        waiting.append(batch)
        rows, size = rows + len(batch), size + sum(column.nbytes for column in batch.payload.values())
        if rows >= _ROWS_AT_ONCE or size >= _BYTES_AT_ONCE:
            yield Batch.concatenate(waiting)
            waiting, rows, size = [], 0, 0
    if rows:
        yield Batch.concatenate(waiting)


def _packed(events: Batch) -> bytes:
    times = {"_start": events.start} | ({} if events.new_ends is None else {"_end": events.new_ends})
    batch, sink = pa.record_batch(times | events.payload), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    packed: bytes = sink.getvalue().to_pybytes()
    return packed


def _parcels(route: Route, buckets: list[int], horizon: int | None, events: object) -> pa.RecordBatch:
    turn = 1 + route.port if horizon is None else 0
    shared = [[value] * len(buckets) for value in (turn, route.port, horizon)]
    return pa.record_batch([buckets, *shared, events], schema=PARCELS)
