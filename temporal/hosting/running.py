"""Runs one partition of a stage over a whole history, with one engine for all the keys of a bucket."""

import functools
import itertools
import operator
from collections.abc import Iterable, Iterator
from typing import Protocol

import pyarrow as pa

from temporal.hosting import packing, shuffle
from temporal.hosting.stages import Exchange, Route, Stage, sources_by_port
from temporal.hosting.stripes import Stripes
from temporal.model import columns
from temporal.model.batch import Batch, Progress
from temporal.model.changes import history_table
from temporal.model.fingerprints import fingerprint
from temporal.model.time import BEGINNING
from temporal.operators.spans.numbering import RowNumbering
from temporal.query.nodes import Node
from temporal.query.stream import Stream
from temporal.runtime.graph import Graph
from temporal.runtime.ingress.data import CHUNK_ROWS
from temporal.runtime.ingress.push import Push
from temporal.runtime.planner import MAX_WINDOWS
from temporal.runtime.running import HistoryEngine, OnReject, final_events, output_shape

_MOST_PANES = 1 << 18
_ROWS_IN_A_PARTITION = 1 << 33


class StageRun(Protocol):
    """One engine's work on a stage: it reads either rows or shuffle blocks, and then ends."""

    @property
    def rows_read(self) -> int:
        """How many of a source's rows it has taken."""

    def read_rows(self, batches: Iterator[pa.RecordBatch], first_number: int) -> Iterator[Batch]:
        """Takes a source's rows, which it numbers from `first_number` on, and yields the events that are settled."""

    def read_blocks(self, blocks: Iterable[shuffle.Block]) -> Iterator[Batch]:
        """Takes one bucket's blocks, and yields the events that are settled."""

    def last_events(self) -> Iterator[Batch]:
        """The events that are left once all is read."""

    def history(self, events: Batch) -> pa.Table:
        """The events of a last stage, as rows of its schema."""

    def trailer(self) -> Iterator[pa.RecordBatch]:
        """What the stage sends after its events, such as its progress."""


@functools.singledispatch
def new_run(stage: Stage, number: int, on_reject: OnReject, *, optimize: bool, max_windows: int) -> StageRun:
    """`number` is that of the partition of rows, or of the bucket. A backfill registers its own kind of run."""
    return _StageEngine(stage, _plan_for(stage, number), on_reject, optimize, max_windows)


def run_stage(
    stage: Stage,
    data: Iterable[pa.RecordBatch],
    *,
    partition: int = 0,
    on_reject: OnReject = None,
    optimize: bool = True,
    max_windows: int | None = None,
) -> Iterator[pa.RecordBatch]:
    """Takes a partition of the source's rows, or of sorted shuffle blocks, and yields batches of `stage.schema`.

    Tied rows of a lower `partition` come first. The other options are those of `tp.evaluate`.
    """
    limit = MAX_WINDOWS if max_windows is None else max_windows
    begin = functools.partial(new_run, stage, on_reject=on_reject, optimize=optimize, max_windows=limit)
    if stage.source:
        first_number = partition * _ROWS_IN_A_PARTITION
        for rows in _shares(with_all_columns(data, stage.source.schema), stage):
            run = begin(partition)
            yield from _output(run, run.read_rows(rows, first_number), stage._route)
            first_number += run.rows_read
        return
    blocks = (block for batch in data for block in batch.to_pylist())
    for number, bucket in itertools.groupby(blocks, operator.itemgetter("bucket")):
        run = begin(number)
        yield from _output(run, run.read_blocks(bucket), stage._route)


def _output(run: StageRun, settled: Iterable[Batch], route: Route | None) -> Iterator[pa.RecordBatch]:
    for events in packing.gathered(itertools.chain(settled, run.last_events())):
        for batch in [shuffle.event_blocks(events, route)] if route else run.history(events).to_batches():
            yield from packing.bounded(batch)
    yield from run.trailer()


def with_all_columns(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Long batches with all of a source's columns. A query may name one that it never reads, if only to drop it."""
    waiting: list[pa.RecordBatch] = []
    for batch in itertools.chain((each for each in batches if len(each)), [None]):
        waiting += [] if batch is None else [batch]
        if waiting and (batch is None or sum(map(len, waiting)) + len(batch) > CHUNK_ROWS):
            rows, waiting = pa.concat_batches(waiting), []
            given = set(rows.schema.names)
            arrays = [rows[f.name] if f.name in given else pa.nulls(len(rows), f.type) for f in schema]
            yield pa.RecordBatch.from_arrays(arrays, schema.names)


def _shares(rows: Iterator[pa.RecordBatch], stage: Stage) -> Iterator[Iterator[pa.RecordBatch]]:
    """Divides a partition's rows among engines that run one after another. Related changes stay together."""
    if not sources_by_port(stage._plan)[0].retracts:  # an engine stops reading when it holds many panes
        yield from (itertools.chain([first], rows) for first in rows)
        return
    assert stage.source is not None
    share, size = list[pa.RecordBatch](), packing.SizeCounter()
    for batch in rows:
        if size.is_full_with(len(batch), batch.nbytes) and (
            last := _start_of_last_group(batch, stage.source.sorted_by)
        ):
            yield iter([*share, batch.slice(0, last)])
            share, size, batch = [], packing.SizeCounter(), batch.slice(last)
        share += [batch] if len(batch) else []
    if share:
        yield iter(share)


def _start_of_last_group(batch: pa.RecordBatch, names: tuple[str, ...]) -> int:
    """The first of the rows that the next batch may still refer to."""
    if not names:
        return len(batch)
    hashes = fingerprint([columns.plain(batch[name]) for name in names], len(batch), 0)
    return int((hashes == hashes[-1]).argmax())


def numberings(graph: Graph) -> list[RowNumbering]:
    return [vertex.operator for vertex in graph.vertices if isinstance(vertex.operator, RowNumbering)]


def _plan_for(stage: Stage, bucket: int) -> Node:
    first = sources_by_port(stage._plan)[0]
    if isinstance(first, Exchange) and isinstance(first.placement, Stripes):
        return first.placement.plan_for(stage._plan, first, bucket)
    return stage._plan


class _StageEngine(HistoryEngine):
    def __init__(self, stage: Stage, plan: Node, on_reject: OnReject, optimize: bool, max_windows: int) -> None:
        super().__init__(optimize, None, on_reject, max_windows=max_windows, workers=1)  # the host spreads the work
        self._route, self._query = stage._route, self.start(Stream(plan))
        self._job = self._dispatcher.jobs[0]
        self._feed, self._inputs = stage.source, sources_by_port(plan)

    @property
    def rows_read(self) -> int:
        return self._dispatcher.sources[self._inputs[0].name].counts["events_in"]

    def read_rows(self, batches: Iterator[pa.RecordBatch], first_number: int) -> Iterator[Batch]:
        # Every partition must settle on the same types, whatever rows it happens to have.
        assert self._feed is not None
        self.push(self._feed.name, self._feed.schema.empty_table())
        if self._inputs[0].retracts:  # its rows refer to each other
            yield from self.load(self._query, self._inputs[0], batches)
            return
        assert self._job.graph is not None
        operators = [vertex.operator for vertex in self._job.graph.vertices if vertex.operator]
        for numbering in numberings(self._job.graph):
            numbering.next_number = first_number
        for batch in batches:
            yield from self.load(self._query, self._inputs[0], batch)
            if sum(each.state_size()[0] for each in operators) > _MOST_PANES:
                return

    def read_blocks(self, blocks: Iterable[shuffle.Block]) -> Iterator[Batch]:
        exchanges = [source for source in self._inputs if isinstance(source, Exchange)]
        for exchange in exchanges:
            decoder = self._source(exchange.name).decoder
            decoder.schema, decoder.clock = exchange.shape.schema, exchange.shape.clock
        for is_horizon, sent in itertools.groupby(blocks, lambda block: block["sequence"] == shuffle.HORIZON_SEQUENCE):
            if is_horizon:
                for block in sorted(sent, key=operator.itemgetter("horizon"), reverse=True):
                    self._receive_horizon(exchanges[block["port"]], block["horizon"])
                continue
            for by_port, cti in _in_steps(sent, exchanges):
                for exchange, events in zip(exchanges, by_port, strict=True):
                    self._take(exchange, events, BEGINNING if exchange.is_static else cti)
                yield from final_events(self._query)

    def last_events(self) -> Iterator[Batch]:
        self.finish()
        yield from final_events(self._query)

    def history(self, events: Batch) -> pa.Table:
        return history_table(events, output_shape(self._query))

    def trailer(self) -> Iterator[pa.RecordBatch]:
        if self._route:
            # The horizon has come down this stage's operators, so each has moved it as it would in one engine.
            assert self._job.output is not None
            yield shuffle.horizon_blocks(self._job.output.progress.horizon, self._route)

    def _receive_horizon(self, exchange: Exchange, horizon: int) -> None:
        if horizon > self._source(exchange.name).progress.horizon:
            self.reach_horizon(exchange.name, horizon)

    def _take(self, exchange: Exchange, events: list[Batch], cti: int) -> None:
        """Pushes an exchange's events. Unlike `push`, it leaves the horizon to the query's own sources."""
        ingress, batches = self._source(exchange.name), [Batch.concatenate(events)] if events else []
        progress = Progress(cti, ingress.progress.horizon, cti)
        self._dispatcher.dispatch(exchange.name, Push(ingress.decoder, progress, BEGINNING, batches))


def _in_steps(sent: Iterable[shuffle.Block], exchanges: list[Exchange]) -> Iterator[tuple[list[list[Batch]], int]]:
    """The events of some blocks for each port, and the CTI that holds after them."""
    by_port: list[list[Batch]] = [[] for _ in exchanges]
    size, cti = packing.SizeCounter(), BEGINNING
    for block in sent:
        events, cti = packing.received(block["events"], exchanges[block["port"]].shape.schema), block["sequence"]
        by_port[block["port"]].append(events)
        if size.is_full_with(len(events), packing.bytes_of(events)):
            yield by_port, cti
            by_port, size = [[] for _ in exchanges], packing.SizeCounter()
    yield by_port, cti
