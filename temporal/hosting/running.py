"""Runs one partition of a stage, with one engine for all its keys."""

import itertools
import operator
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from temporal.hosting import parcels
from temporal.hosting.stages import Exchange, SourceFeed, Stage, sources_by_port
from temporal.model.batch import Batch, Progress
from temporal.model.changes import history_table
from temporal.model.time import BEGINNING
from temporal.query.stream import Stream
from temporal.runtime.ingress.data import CHUNK_ROWS
from temporal.runtime.ingress.source import Push
from temporal.runtime.planner import MAX_WINDOWS
from temporal.runtime.running import HistoryEngine, OnReject, final_events, output_shape


def run_stage(
    stage: Stage,
    data: Iterable[pa.RecordBatch],
    *,
    on_reject: OnReject = None,
    optimize: bool = True,
    max_windows: int | None = None,
) -> Iterator[pa.RecordBatch]:
    """Takes a partition of the source's rows, or of sorted parcels, and yields batches of `stage.schema`.

    The options are those of `tp.evaluate`.
    """
    limit = MAX_WINDOWS if max_windows is None else max_windows
    if stage.source:
        engine = _StageEngine(stage, on_reject, optimize, limit)
        yield from engine.output(engine.read_rows(stage.source, data))
        return
    arrivals = (parcel for batch in data for parcel in batch.to_pylist())
    for _, bucket in itertools.groupby(arrivals, operator.itemgetter("bucket")):
        engine = _StageEngine(stage, on_reject, optimize, limit)
        yield from engine.output(engine.read_parcels(bucket))


class _StageEngine(HistoryEngine):
    def __init__(self, stage: Stage, on_reject: OnReject, optimize: bool, max_windows: int) -> None:
        super().__init__(optimize, None, on_reject, max_windows=max_windows, workers=1)  # the host spreads the work
        self._route, self._query = stage._route, self.start(Stream(stage._plan))
        self._job = self._dispatcher.jobs[0]
        self._inputs = sources_by_port(stage._plan)

    def read_rows(self, feed: SourceFeed, batches: Iterable[pa.RecordBatch]) -> Iterator[Batch]:
        # Every partition must settle on the same types, whatever rows it happens to have.
        self.push(feed.name, feed.schema.empty_table())
        rows = (_widened(batch, feed.schema) for batch in batches if len(batch))
        if (first := next(rows, None)) is not None:
            yield from self.load(self._query, self._inputs[0], itertools.chain([first], rows))

    def read_parcels(self, arrivals: Iterable[dict[str, Any]]) -> Iterator[Batch]:
        exchanges = [source for source in self._inputs if isinstance(source, Exchange)]
        for exchange in exchanges:
            decoder = self._source(exchange.name).decoder
            decoder.schema, decoder.clock = exchange.shape.schema, exchange.shape.clock
        for turn, sent in itertools.groupby(arrivals, operator.itemgetter("turn")):
            if not turn:
                horizons = [(parcel["port"], parcel["horizon"]) for parcel in sent]
                for port, exchange in enumerate(exchanges):
                    reached = (horizon for sender, horizon in horizons if sender == port)
                    self.reach_horizon(exchange.name, max(reached, default=BEGINNING))
                continue
            exchange = exchanges[turn - 1]
            for events in parcels.gathered(parcels.unpacked(p["events"], exchange.shape.schema) for p in sent):
                self._take(exchange, events)
                yield from final_events(self._query)

    def output(self, early_events: Iterable[Batch]) -> Iterator[pa.RecordBatch]:
        for events in parcels.gathered(itertools.chain(early_events, self._last_events())):
            if self._route:
                yield parcels.event_parcels(events, self._route)
            else:
                yield from history_table(events, output_shape(self._query)).to_batches(CHUNK_ROWS)
        if self._route:
            # It has come down this stage's operators, so each has moved it as it would in one engine.
            assert self._job.output is not None
            yield parcels.horizon_parcels(self._job.output.progress.horizon, self._route)

    def _last_events(self) -> Iterator[Batch]:
        self.finish()
        yield from final_events(self._query)

    def _take(self, exchange: Exchange, events: Batch) -> None:
        """Unlike `push`, it leaves the horizon alone: only the query's own sources raise that."""
        ingress = self._source(exchange.name)
        progress = Progress(horizon=ingress.progress.horizon)
        self._dispatcher.dispatch(exchange.name, Push(ingress.decoder, progress, BEGINNING, [events], [None]))


def _widened(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """The query as written may still name a column that it never reads, if only to drop it."""
    given = set(batch.schema.names)
    arrays = [batch[f.name] if f.name in given else pa.nulls(len(batch), f.type) for f in schema]
    return pa.RecordBatch.from_arrays(arrays, schema.names)
