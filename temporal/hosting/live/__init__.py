"""The interface for hosts, such as Spark Structured Streaming, that run a continuous query in micro-batches.

`cut` turns a query into a tree of stages, each with some buckets. A bucket is an engine, whose state the host keeps in
a `Store`. In each micro-batch the host does three things, and everything between them is laid out as `MESSAGES`:

1. It passes each partition of a source's new rows through `address`.
2. For each stage, inputs first, and for each `bucket` that has messages, it calls `step` once with all of them and the
   bucket's store. A stage's messages are from `address` if it has a `source`, and else from its `inputs`.
3. It passes the last stage's messages through `changes`, those with the same `bucket` in one call.

        rows -> address -> [judge lateness, filter] -> by key -> [window] -> changes

Whoever speaks in a micro-batch tells its progress to every bucket that it could send to. So idle buckets advance
without timers, and the host's own idea of time plays no part.
"""

from temporal.hosting.live.backlog import Position
from temporal.hosting.live.buckets import step
from temporal.hosting.live.cache import CACHE_BYTES
from temporal.hosting.live.messages import MESSAGES, REJECTIONS
from temporal.hosting.live.output import changes
from temporal.hosting.live.sending import address
from temporal.hosting.live.stages import Stage, cut
from temporal.hosting.live.states import HEAD, Store

__all__ = [
    "CACHE_BYTES",
    "HEAD",
    "MESSAGES",
    "REJECTIONS",
    "Position",
    "Stage",
    "Store",
    "address",
    "changes",
    "cut",
    "step",
]
