"""The interface for hosts, such as Spark, that run one query over a history in many partitions.

`cut` turns a query into a tree of stages, and `run_stage` runs one partition of a stage. Both speak only
Arrow, so a host needs to know nothing of plans or operators. It does three things:

1. A stage with a `source` takes that source's rows, partitioned in any way that its `SourceFeed` allows.
2. Any other takes the output of all its `inputs`, which is laid out as `SHUFFLE_BLOCKS`. Blocks with the same
   `bucket` must reach one call of `run_stage`, which takes them sorted by `bucket` and then `sequence`.
3. The last stage, which `cut` returns, gives the query's CHT.

        rows -> [read, filter, compute keys] -> blocks, by key -> [window, filter] -> CHT

A host that gives `cut` a `Dialect` is left the filters and the slicing that it can do itself, as a `Pushdown`.
`live` is the same for a continuous query in micro-batches, and `describe` gives the stages of either as text.
`backfill` cuts stages that stop at a CTI, and that can hand their state over to one engine.
`feeding` serves a host that pushes to an engine itself, `DurableEngine` a service, and `tracing` a debugger.
`arrow_type`, `seconds` and `unknown_name` let an adapter read its options as the engine does, and `at_time_of_day` a
date with a time. `in_common_types` joins output whose types have widened, and `bisect_errors` finds bad rows.
"""

from temporal.hosting.cutting import cut
from temporal.hosting.describing import describe
from temporal.hosting.dialect import Dialect
from temporal.hosting.feeding import (
    declarations,
    earlier_layouts,
    evaluated_in_parts,
    follow_partitions,
    in_order_of_progress,
    named_inputs,
    outermost,
    record_batches,
    source_streams,
    with_partitions,
    with_unseen_column,
)
from temporal.hosting.pushdown import Pushdown, Slicing
from temporal.hosting.renaming import former_names
from temporal.hosting.running import run_stage
from temporal.hosting.shuffle import SHUFFLE_BLOCKS
from temporal.hosting.stages import SourceFeed, Stage
from temporal.model.bisecting import bisect_errors
from temporal.model.columns import arrow_type
from temporal.model.errors import unknown_name
from temporal.model.time import seconds
from temporal.query.declarations import Declaration
from temporal.query.edits import PARTITION
from temporal.query.uses import Use
from temporal.runtime.durable import DurableEngine
from temporal.runtime.ingress.conform import in_common_types
from temporal.runtime.ingress.time_of_day import at_time_of_day

__all__ = [
    "PARTITION",
    "SHUFFLE_BLOCKS",
    "Declaration",
    "Dialect",
    "DurableEngine",
    "Pushdown",
    "Slicing",
    "SourceFeed",
    "Stage",
    "Use",
    "arrow_type",
    "at_time_of_day",
    "bisect_errors",
    "cut",
    "declarations",
    "describe",
    "earlier_layouts",
    "evaluated_in_parts",
    "follow_partitions",
    "former_names",
    "in_common_types",
    "in_order_of_progress",
    "named_inputs",
    "outermost",
    "record_batches",
    "run_stage",
    "seconds",
    "source_streams",
    "unknown_name",
    "with_partitions",
    "with_unseen_column",
]
