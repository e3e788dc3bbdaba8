"""Makes the last stage's messages into the query's changes."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from temporal.hosting import packing
from temporal.hosting.live.messages import REJECTED_PORT, unpacked_rejected
from temporal.hosting.live.stages import Stage
from temporal.model.changes import Changes
from temporal.model.time import INFINITY
from temporal.runtime.ingress.rejections import Rejected


def changes(stage: Stage, messages: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch | Rejected]:
    """Yields batches of `stage.change_schema`, and the rejected rows if `cut` was asked for them. It keeps no state.

    A micro-batch's changes are net, so they apply in any order. It has at most one CTI, which holds after all of them.
    """
    cti = previous_cti = INFINITY
    for message in (message for batch in messages for message in batch.to_pylist()):
        if message["is_progress"]:
            cti, previous_cti = min(cti, message["cti"]), min(previous_cti, message["previous_cti"])
        elif message["port"] == REJECTED_PORT:
            yield unpacked_rejected(message["events"])
        else:
            yield from Changes(
                [packing.received(message["events"], stage._shape.schema)], stage._shape
            ).table.to_batches()
    if cti > previous_cti:
        yield from Changes([cti], stage._shape).table.to_batches()
