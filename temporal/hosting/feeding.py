"""For a host that feeds an engine itself: what a query declares about its sources, and how far each has come."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import pyarrow as pa

from temporal.model.time import Duration, DurationLike
from temporal.query import steps
from temporal.query.declarations import Declaration, declared_by
from temporal.query.nodes import Source, Transform, replace_all
from temporal.query.stream import Stream, plan_of
from temporal.runtime.engine import Engine
from temporal.runtime.ingress.conform import columns_from_rows
from temporal.runtime.ingress.data import can_fit, chunks
from temporal.runtime.query import Query
from temporal.runtime.running import HistoryEngine, OnReject, bind_inputs, bounded, watermark_of


def source_streams(stream: Stream) -> dict[str, Stream]:
    """Each source that a query reads, other than a table, as a query of its own."""
    nodes = plan_of(stream).walk()
    return {node.name: Stream(node) for node in nodes if isinstance(node, Source) and not node.is_static}


def declarations(*streams: Stream) -> dict[str, Declaration]:
    return declared_by(*map(plan_of, streams))


def named_inputs(stream: Stream | Sequence[Stream], inputs: Any) -> dict[str, Any]:
    """Reads `inputs` as `tp.evaluate` does. Tables come first."""
    return {source.name: data for source, data in bind_inputs(stream, inputs).items()}


def record_batches(data: Any, source: Declaration) -> Iterator[pa.RecordBatch]:
    """Any data that a source takes, in batches of a bounded size."""
    for chunk in bounded(chunks(data.fitted_to(source) if can_fit(data) else data)):
        yield pa.record_batch(columns_from_rows(chunk, None, declared=False)) if isinstance(chunk, list) else chunk


def outermost(streams: Mapping[str, Stream]) -> list[str]:
    """The names of the streams that no other of them builds on, each stream once."""
    inner = {upstream for stream in streams.values() for node in plan_of(stream).walk() for upstream in node.inputs}
    return list({plan_of(stream): name for name, stream in streams.items() if plan_of(stream) not in inner}.values())


def evaluated_in_parts(stream: Stream, inputs: Any, on_reject: OnReject) -> Iterator[pa.Table]:
    """As `tp.evaluate`, but results that are final early are not all held. Each part is ordered by start."""
    return HistoryEngine(on_reject=on_reject).tables(stream, inputs, None, rows_at_once=1 << 19)


def earlier_layouts(query: Query) -> int:
    """In how many sets of columns from before an edit the query has unread output. One read never spans two."""
    return query._mailbox.earlier_layouts


def in_order_of_progress(engine: Engine, sources: Sequence[str]) -> list[str]:
    return sorted(sources, key=lambda name: watermark_of(engine, name))


def with_partitions(
    stream: Stream, source: str, column: str, partitions: Sequence[int], idle: DurationLike | None
) -> Stream:
    """The same query, with a source that follows its slowest partition. The query does not see that column."""
    patience = None if idle is None else Duration.of(idle, "idle", least=0)
    options = {"progress_by": column, "partitions": tuple(partitions), "idle": patience}
    return with_unseen_column(stream, source, pa.field(column, pa.int64()), **options)


def with_unseen_column(stream: Stream, source: str, column: pa.Field, **options: Any) -> Stream:
    """The same query, whose source has these options, and a further column that nothing after it sees."""

    def extended(node: Source) -> Source | Transform:
        if node.name != source:
            return node
        schema = None if node.schema is None else node.schema.append(column)
        return Transform(attrs.evolve(node, schema=schema, **options), (steps.Drop((column.name,)),))

    return Stream(replace_all(plan_of(stream), Source, extended))


def follow_partitions(engine: Engine, source: str, partitions: Sequence[int], backlogged: Collection[int]) -> None:
    """Says which partitions a source of `with_partitions` has now, without a change to the query.

    Time waits for all of them, and `idle` leaves out none that is `backlogged`. Say it again after a restore.
    """
    values, is_backlogged = pa.array(partitions, pa.int64()), np.isin(partitions, list(backlogged))
    with engine._lock:
        engine._dispatcher.dispatch(source, engine._source(source).prepare_partitions(values, is_backlogged))
