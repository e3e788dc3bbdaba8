"""Runs one partition of a stage up to a CTI.

A stage sends its events as they stand at the end, settled or not, and so only inserts. Its CTI goes with them. The next
stage moves time on by the starts that it reads, but never beyond that CTI, so it keeps all that could still change.

    blocks of a bucket    progress of each sender | tables | events, by start | states, which are passed on
"""

import itertools
import operator
import struct
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from temporal.hosting import packing, shuffle
from temporal.hosting.backfill.ingress import IngressUntil
from temporal.hosting.backfill.stages import STATE, StageUntil
from temporal.hosting.running import numberings, run_stage, runs_of, widened
from temporal.model.batch import Batch, Progress
from temporal.model.changes import history_table
from temporal.model.time import BEGINNING, INFINITY, moved
from temporal.operators.state.unsettled import UnsettledEvents
from temporal.query.binary import Join
from temporal.query.nodes import Node, Revisions, Source
from temporal.runtime.checkpoint import container
from temporal.runtime.checkpoint.operator_states import save_vertex
from temporal.runtime.graph import Flow, Flows, Graph, Vertex
from temporal.runtime.ingress.data import CHUNK_ROWS
from temporal.runtime.planner import MAX_WINDOWS, Planner
from temporal.runtime.running import OnReject

Block = dict[str, Any]

_ROW_BITS = 33
"""A partition numbers its rows from its own number shifted by this."""
_PROGRESS = struct.Struct("<qq")
"""A sender's CTI and horizon, as the `events` of the blocks that come first."""


@run_stage.register
def _run(
    stage: StageUntil,
    data: Iterable[pa.RecordBatch],
    *,
    partition: int = 0,
    on_reject: OnReject = None,
    optimize: bool = True,
    max_windows: int | None = None,
) -> Iterator[pa.RecordBatch]:
    planner = Planner(optimize, MAX_WINDOWS if max_windows is None else max_windows)
    if stage.source:
        for rows in runs_of(widened(data, stage.source.schema), stage):
            run = _Partition(stage, planner, partition)
            yield from run.output(run.read_rows(rows, on_reject))
        return
    blocks = (block for batch in data for block in batch.to_pylist())
    for number, bucket in itertools.groupby(blocks, operator.itemgetter("bucket")):
        run = _Partition(stage, planner, number)
        yield from run.output(run.read_blocks(bucket))


def idle_progress(stage: StageUntil) -> Progress:
    """Where a stage ends if it has no rows. It raises if `until` does not fit a source's clock."""
    run = _Partition(stage, Planner(), 0)
    list(run.read_rows([], None) if stage.source else run.read_blocks([]))
    return run.last.progress


class _Partition:
    def __init__(self, stage: StageUntil, planner: Planner, number: int) -> None:
        self._stage, self._number, self._graph = stage, number, Graph(planner, 0)
        self._taps = [Vertex(port.node, str(port.node), port.shape) for port in stage._ports]
        self._vertices: dict[Node | None, Vertex] = {tap.node: tap for tap in self._taps}
        for node in stage._nodes:
            inputs = tuple(self._taps if node is stage._nodes[0] else map(self._vertices.__getitem__, node.inputs))
            made = planner.operator(node, [each.shape for each in inputs], "final")
            made.connect([each.operator for each in inputs])
            self._vertices[node] = Vertex(node, str(node), made.shape, made, inputs)
        self.last, traits = self._vertices[stage._plan], stage._plan.traits("final")
        self._unsettled: UnsettledEvents | None = None
        if not stage._route:
            outlet = planner.outlet(stage._plan, self.last.shape, "final", is_net=True)
            self.last = self._vertices[None] = Vertex(None, "output", outlet.shape, outlet, (self.last,))
        elif traits.revisions != Revisions.NONE:
            self._unsettled = UnsettledEvents(self.last.shape.schema, ends_move=traits.settles_by_end)
        self._graph.vertices = [*self._taps, *(each for each in self._vertices.values() if each.operator)]
        self._sources: dict[str, Any] = {}
        self._received_states: list[bytes] = []

    def read_rows(self, data: Iterable[pa.RecordBatch], on_reject: OnReject) -> Iterator[Batch]:
        stage, ((source, shape, _),) = self._stage, self._stage._ports
        assert stage.source is not None
        assert isinstance(source, Source)
        for numbering in numberings(self._graph):
            numbering.next_number = self._number << _ROW_BITS
        ingress = IngressUntil(source, shape, stage._until, hands_over=stage._hands_over)
        for push in ingress.pushes(stage.source.schema, data, on_reject):
            yield from self._step([(push.batches, push.progress)])
        if source in stage._saves:
            self._sources[source.name] = ingress.save()

    def read_blocks(self, blocks: Iterable[Block]) -> Iterator[Batch]:
        told: list[list[tuple[int, int]]] = [[] for _ in self._taps]
        events: list[list[Batch]] = [[] for _ in self._taps]
        size = packing.SizeCounter()

        def step(cti: int) -> Iterator[Batch]:
            flows = []
            for port, own, batches in zip(self._stage._ports, told, events, strict=True):
                ctis, horizons = zip(*own or [port.idle[:2]], strict=True)
                # The watermark lags, so that no scan works ahead: a task that is run again must send the same.
                progress = Progress(least := min(cti, *ctis), max(horizons), moved(least, -1))
                flows.append(([Batch.concatenate(batches)] if batches else [], progress))
                batches.clear()
            return self._step(flows)

        for block in blocks:
            if block["sequence"] == shuffle.HORIZON_SEQUENCE:
                told[block["port"]].append(_PROGRESS.unpack(block["events"]))
            elif block["sequence"] == INFINITY:
                self._received_states.append(block["events"])
            else:
                events[block["port"]].append(batch := packing.unpacked(block["events"]))
                if size.is_full_with(len(batch), packing.bytes_of(batch)):
                    size = packing.SizeCounter()
                    yield from step(block["sequence"])
        yield from step(INFINITY)

    def output(self, settled: Iterable[Batch]) -> Iterator[pa.RecordBatch]:
        stage, route = self._stage, self._stage._route
        for events in packing.gathered(itertools.chain(settled, self._released(INFINITY))):
            if route:
                yield from packing.bounded(shuffle.event_blocks(events, route))
            else:
                rows = history_table(events, self.last.shape)
                rows = rows.append_column(STATE, pa.nulls(len(rows), pa.binary())) if stage._hands_over else rows
                for batch in rows.to_batches():
                    yield from packing.bounded(batch)
        if route:
            progress = _PROGRESS.pack(self.last.progress.cti, self.last.progress.horizon)
            sent = {"sequence": shuffle.HORIZON_SEQUENCE, "port": route.port, "events": progress}
            yield pa.RecordBatch.from_pylist([sent | {"bucket": n} for n in range(route.buckets)], stage.schema)
        for state in [*self._received_states, *([self._state()] if stage._saves else [])]:
            row = {"bucket": self._number % route.buckets, "sequence": INFINITY, "events": state} if route else {}
            yield pa.RecordBatch.from_pylist([row or {STATE: state}], stage.schema)

    def _step(self, given: list[Flow]) -> Iterator[Batch]:
        """Yields the events that are settled."""
        flows: Flows = dict(zip(self._taps, given, strict=True))
        busy = True
        while busy:
            busy = self._graph.run(flows, checked=False)
            for error in filter(None, (vertex.error for vertex in self._graph.vertices)):
                raise error
            flow, flows = flows.get(self.last), {}
            for changes in flow[0] if isinstance(flow, tuple) else ():
                if self._unsettled is None:
                    yield changes
                else:
                    self._unsettled.apply(changes)
            yield from self._released(self.last.progress.cti)

    def _released(self, cti: int) -> Iterator[Batch]:
        while (
            self._unsettled is not None
            and cti != BEGINNING
            and (events := self._unsettled.pop_settled(cti, CHUNK_ROWS))
        ):
            yield events

    def _state(self) -> bytes:
        parts = []
        for node, address in self._stage._saves.items():
            parts.append((address, saved := save_vertex(self._vertices[node])))
            if self._number and isinstance(node, Join) and node.right.is_static:  # the first sends the table
                saved["state"]["right"] = saved["state"]["right"].slice(0, 0)
        return container.encode({"sources": self._sources, "parts": parts})
