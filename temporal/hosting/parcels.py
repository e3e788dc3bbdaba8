"""What passes between the stages of a query over a whole history."""

import numpy as np
import pyarrow as pa

from temporal.hosting import packing
from temporal.hosting.stages import Route, Spread
from temporal.model.batch import Batch
from temporal.model.time import BEGINNING

PARCELS = pa.schema(
    {"bucket": pa.int32(), "turn": pa.int64(), "port": pa.int32(), "horizon": pa.int64(), "events": pa.binary()}
)
"""A parcel holds either events or its sender's horizon. `port` is the sender's place among the inputs.

The horizons have the first `turn`, because the windows of an open event are counted as it arrives. Tables have the
next, and then events by their least start. So a parcel's turn is a CTI for all that follow it.
"""

HORIZONS_TURN, TABLES_TURN = BEGINNING - 1, BEGINNING

_PIECES, _LEAST_ROWS = 32, 256
"""A receiver holds a parcel until time has passed all of it, so each is to cover a short time."""


def event_parcels(events: Batch, route: Route) -> pa.RecordBatch:
    if (events.start[1:] < events.start[:-1]).any():
        events = events.take(np.argsort(events.start))
    buckets, turns, pieces = [], [], []
    for bucket, share in packing.by_bucket(events, route):
        rows = max(_LEAST_ROWS, -(-len(share) // _PIECES))
        for first in range(0, len(share), rows):
            buckets.append(bucket)
            turns.append(TABLES_TURN if route.placement is Spread.EVERYWHERE else int(share.start[first]))
            pieces.append(packing.packed(share.slice(first, rows)))
    return pa.record_batch([buckets, turns, [route.port] * len(turns), [None] * len(turns), pieces], schema=PARCELS)


def horizon_parcels(horizon: int, route: Route) -> pa.RecordBatch:
    """Every bucket hears from every sender, since the horizon is one value for all keys."""
    shared = [[value] * route.buckets for value in (HORIZONS_TURN, route.port, horizon, None)]
    return pa.record_batch([range(route.buckets), *shared], schema=PARCELS)
