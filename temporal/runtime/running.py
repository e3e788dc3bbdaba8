"""Running one query from start to end: over a whole history, or continuously over a feed."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

import udm
from temporal.model.batch import Batch, Shape
from temporal.model.changes import Changes, history_table
from temporal.model.errors import DataError, QueryError, unknown_name
from temporal.query.declarations import declared_by
from temporal.query.nodes import Source
from temporal.query.sources import changes as changes_source
from temporal.query.stream import Stream, plan_of
from temporal.runtime.engine import Engine
from temporal.runtime.ingress.data import CHUNK_ROWS, Chunk, can_fit, chunks
from temporal.runtime.ingress.refills import may_refill, owned_chunks, with_owned_items
from temporal.runtime.ingress.rejections import Rejected
from temporal.runtime.planner import MAX_WINDOWS
from temporal.runtime.query import Query
from temporal.typing import Emit, Resolution

OnReject = Callable[[Rejected], object] | None
"""A function that is handed the rows that a source rejects."""


class OneQueryEngine(Engine):
    """An engine whose only query starts before any input, so that it retains nothing for later ones."""

    _takes_late_starters = False


class HistoryEngine(OneQueryEngine):
    """An engine for input that is a whole history: nothing is late, and CTIs in the data are ignored."""

    _whole_history = True

    def load(self, query: Query, source: Source, data: Any) -> Iterator[Batch]:
        """Pushes all of a source's data, and yields the results that are final on the way."""
        is_signed = source.kind == "changes" and source.id is None  # its changes cancel in any order
        for chunk in [data] if is_signed else bounded(chunks(with_owned_items(data))):
            self.push(source.name, chunk)
            yield from final_events(query)

    def tables(self, stream: Stream, inputs: Any, until: Any, rows_at_once: float) -> Iterator[pa.Table]:
        """A query's CHT in parts, each ordered by start. The last may be empty."""
        query, feeds, events, rows = self.start(stream), bind_inputs(stream, inputs), [], 0
        for batch in (batch for source, data in feeds.items() for batch in self.load(query, source, data)):
            events.append(batch)
            if (rows := rows + len(batch)) >= rows_at_once:
                yield _history_table(events, output_shape(query))
                events, rows = [], 0
        if until is None:
            self.finish()
        else:
            for source in feeds:
                self.advance(source.name, None if source.is_static else until)
        events += final_events(query)
        yield _history_table(events, output_shape(query))

    def reach_horizon(self, source: str, horizon: int) -> None:
        """Raises a source's horizon to that of the whole history, of which this engine sees only a part."""
        self._dispatcher.dispatch(source, self._source(source).prepare_horizon(horizon))


def final_events(query: Query) -> list[Batch]:
    if query.error is not None:
        raise query.error
    return [part for part in query._mailbox.take() if isinstance(part, Batch)]


def _history_table(events: list[Batch], shape: Shape) -> pa.Table:
    """Results from before a source widened take the types that the query has now."""
    try:
        events = [batch.recast(shape.schema) for batch in events]
    except pa.ArrowInvalid as error:
        raise DataError(
            f"A source's column has widened, and an earlier result does not fit that type: {error}. "
            "Declare the type with schema=."
        ) from None
    return history_table(Batch.concatenate(events or [Batch.empty(shape.schema)]), shape)


def output_shape(query: Query) -> Shape:
    return query._mailbox.shape


def evaluate(
    stream: Stream,
    inputs: Any,
    until: Any = None,
    *,
    repository: udm.Repository | None = None,
    on_reject: OnReject = None,
    optimize: bool = True,
    max_windows: int = MAX_WINDOWS,
    workers: int | None = None,
) -> pa.Table:
    """The query's result over a whole history, ordered by start: `_start`, `_end` (null when open), then the payload.

    Rows may be in any order, and none is late. `repository`, `on_reject`, `optimize`, `max_windows` and `workers` are
    as for `Engine`.

    Args:
        stream: The query.
        inputs: `{source name: data}`, or just the data where there is one source. Data is as for `Engine.push`.
        until: Gives only the results that a CTI at this time would make final.
    """
    engine = HistoryEngine(optimize, repository, on_reject, max_windows=max_windows, workers=workers)
    (table,) = engine.tables(stream, inputs, until, rows_at_once=math.inf)
    return table


def run(
    stream: Stream,
    inputs: Any,
    emit: Emit = "final",
    *,
    repository: udm.Repository | None = None,
    on_reject: OnReject = None,
    optimize: bool = True,
    max_windows: int = MAX_WINDOWS,
    workers: int | None = None,
) -> Iterator[Changes]:
    """Runs a query over feeds, and yields its output as it comes. When the feeds end, it flushes every window.

    `repository`, `on_reject`, `optimize`, `max_windows` and `workers` are as for `Engine`.

    Args:
        stream: The query.
        inputs: `{source name: feed}`, or just the feed where there is one source. A feed is any data that `Engine.push`
            takes, such as an iterator of rows. Of several, the one that is furthest behind is read next.
        emit: The output mode, as for `Engine.start`.
    """
    engine = OneQueryEngine(optimize, repository, on_reject, max_windows=max_windows, workers=workers)
    query = engine.start(stream, emit)
    bound = bind_inputs(stream, inputs)
    feeds = {source.name: bounded(chunks(data, live=True)) for source, data in bound.items()}
    return _drive(engine, query, feeds)


def history(changes: Any) -> pa.Table:
    """Applies inserts and retractions, and returns the events that remain, as a table like that of `evaluate`.

    `changes` is `Changes`, items such as `Insert`, tables laid out like `Changes.table`, or an iterable of these.
    """
    # Output from before a query knew its columns holds nothing but CTIs.
    given = owned_chunks(changes) if may_refill(changes) else chunks(changes)
    parts = [chunk for chunk in given if isinstance(chunk, list) or not _tells_nothing(chunk)]
    resolution: Resolution = "ns" if any(map(_has_nanoseconds, parts)) else "us"
    # A table of CTIs alone tells its columns too, although a source waits for an event before it trusts them.
    # The last table has the widest types.
    parts[:0] = [chunk.slice(0, 0) for chunk in parts[-1:] if not isinstance(chunk, list)]
    return evaluate(changes_source("history", invalid="error", resolution=resolution), {"history": parts})


def bind_inputs(streams: Stream | Sequence[Stream], inputs: Any) -> dict[Source, Any]:
    """Each source's data, tables first. Data that can fit itself to the query does so."""
    plans = list(map(plan_of, streams if isinstance(streams, list | tuple) else [streams]))
    sources = {node.name: node for plan in plans for node in plan.walk() if isinstance(node, Source)}
    if not isinstance(inputs, Mapping):
        if len(sources) > 1:
            raise QueryError(f"The query has the sources {list(sources)}. Give its inputs as {{name: data}}.")
        inputs = dict.fromkeys(sources, inputs)
    if missing := [name for name in sources if name not in inputs]:
        unknown = [name for name in inputs if name not in sources]
        if len(unknown) == 1:
            raise unknown_name("source", unknown[0], sources)
        raise QueryError(
            f"There is no input for the source {missing[0]!r}. A dict of inputs is {{source name: data}}; "
            "if this one holds columns, wrap it in pyarrow.table(...)."
        )
    tables_first = sorted(sources.values(), key=lambda source: not source.is_static)
    bound = {source: inputs[source.name] for source in tables_first}
    return {s: data.fitted_to(declared_by(*plans)[s.name]) if can_fit(data) else data for s, data in bound.items()}


def watermark_of(engine: Engine, source: str) -> int:
    return engine._dispatcher.sources[source].progress.watermark


def _drive(engine: Engine, query: Query, feeds: dict[str, Iterator[Chunk]]) -> Iterator[Changes]:
    while feeds:
        name = min(feeds, key=lambda each: watermark_of(engine, each))
        if (chunk := next(feeds[name], None)) is not None:
            engine.push(name, chunk)
        elif len(feeds) > 1:
            engine.advance(name, None)
        else:
            engine.finish()
        if chunk is None:
            del feeds[name]
        while changes := query.read(CHUNK_ROWS):
            yield changes


def bounded(feed: Iterable[Chunk]) -> Iterator[Chunk]:
    for chunk in feed:
        # The first list settles the types, so all of it is looked at.
        if isinstance(chunk, list) or len(chunk) <= CHUNK_ROWS:
            yield chunk
        else:
            yield from (chunk.slice(first, CHUNK_ROWS) for first in range(0, len(chunk), CHUNK_ROWS))


def _has_nanoseconds(chunk: Chunk) -> bool:
    if isinstance(chunk, list):
        names = ("start", "end", "new_end")
        return any(getattr(getattr(item, name, None), "nanosecond", 0) for item in chunk for name in names)
    return "_start" in chunk.schema.names and getattr(chunk.schema.field("_start").type, "unit", "") == "ns"


def _tells_nothing(batch: pa.RecordBatch) -> bool:
    has_payload = batch.num_columns > 4 or "_kind" not in batch.schema.names
    return not has_payload and set(batch.column("_kind").unique().to_pylist()) <= {"cti"}
