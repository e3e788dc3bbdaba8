"""The shuffle blocks that pass between the stages of a query over a whole history."""

from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from temporal.hosting import packing
from temporal.hosting.stages import Route, Spread
from temporal.model.batch import Batch
from temporal.model.time import BEGINNING

SHUFFLE_BLOCKS = pa.schema(
    {"bucket": pa.int32(), "sequence": pa.int64(), "port": pa.int32(), "horizon": pa.int64(), "events": pa.binary()}
)
"""A shuffle block holds either events or its sender's horizon. `port` is the sender's place among the inputs.

The horizons have the first `sequence`, because the windows of an open event are counted as it arrives. Tables have the
next, and then events by their least start. So a block's sequence is a CTI for all that follow it.
"""

Block: TypeAlias = dict[str, Any]
"""One row of `SHUFFLE_BLOCKS`."""

HORIZON_SEQUENCE, TABLE_SEQUENCE = BEGINNING - 1, BEGINNING

_PIECES, _LEAST_ROWS = 32, 256
"""A receiver holds a block until time has passed all of it, so each is to cover a short time."""
_BYTES_IN_A_BLOCK = 1 << 18
"""A host may batch blocks by their number, as if they were rows."""


def event_blocks(events: Batch, route: Route) -> pa.RecordBatch:
    if (events.start[1:] < events.start[:-1]).any():
        events = events.take(np.argsort(events.start))
    buckets, sequences, pieces = [], [], []
    for bucket, share in packing.by_bucket(events, route):
        fitting = max(1, _BYTES_IN_A_BLOCK * len(share) // max(1, packing.bytes_of(share)))
        rows = min(fitting, max(_LEAST_ROWS, -(-len(share) // _PIECES)))
        for first in range(0, len(share), rows):
            buckets.append(bucket)
            sequences.append(TABLE_SEQUENCE if route.placement is Spread.EVERYWHERE else int(share.start[first]))
            pieces.append(packing.packed(share.slice(first, rows)))
    ports, horizons = [route.port] * len(sequences), [None] * len(sequences)
    return pa.record_batch([buckets, sequences, ports, horizons, pieces], schema=SHUFFLE_BLOCKS)


def horizon_blocks(horizon: int, route: Route, extra: bytes | None = None) -> pa.RecordBatch:
    """A block with the sender's horizon for every bucket, since it is one for all keys. `extra` goes in `events`."""
    shared = [[value] * route.buckets for value in (HORIZON_SEQUENCE, route.port, horizon, extra)]
    return pa.record_batch([range(route.buckets), *shared], schema=SHUFFLE_BLOCKS)
