"""Runs one partition of a stage up to a CTI.

A stage sends its events as they stand at the end, settled or not, and so only inserts. Its CTI goes with them. The next
stage moves time on by the starts that it reads, but never beyond that CTI, so it keeps all that could still change.

    blocks of a bucket    progress of each sender | tables | events, by start | states, which are passed on
"""

import struct
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from temporal.hosting import packing, shuffle
from temporal.hosting.backfill.ingress import IngressUntil
from temporal.hosting.backfill.stages import STATE, StageUntil
from temporal.hosting.running import StageRun, new_run, numberings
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
from temporal.runtime.planner import Planner
from temporal.runtime.running import OnReject

_CTI = struct.Struct("<q")
"""A sender's CTI, as the `events` of the blocks that have its horizon."""


@new_run.register
def _new_run(stage: StageUntil, number: int, on_reject: OnReject, *, optimize: bool, max_windows: int) -> StageRun:
    return _RunUntil(stage, Planner(optimize, max_windows), number, on_reject)


def idle_progress(stage: StageUntil) -> Progress:
    """Where a stage ends if it has no rows. It raises if `until` does not fit a source's clock."""
    run = _RunUntil(stage, Planner(), 0, None)
    list(run.read_rows([], 0) if stage.source else run.read_blocks([]))
    return run.last.progress


class _RunUntil:
    """A `StageRun` over the very nodes that one engine would run, so that its states fit that engine."""

    def __init__(self, stage: StageUntil, planner: Planner, number: int, on_reject: OnReject) -> None:
        self._on_reject, self.rows_read = on_reject, 0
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

    def read_rows(self, batches: Iterable[pa.RecordBatch], first_number: int) -> Iterator[Batch]:
        stage, ((source, shape, _),) = self._stage, self._stage._ports
        assert stage.source is not None
        assert isinstance(source, Source)
        for numbering in numberings(self._graph):
            numbering.next_number = first_number
        ingress = IngressUntil(source, shape, stage._until, hands_over=stage._hands_over)
        for push in ingress.pushes(stage.source.schema, batches, self._on_reject):
            yield from self._step([(push.batches, push.progress)])
        self.rows_read = ingress.counts["events_in"]
        if source in stage._saves:
            self._sources[source.name] = ingress.save()

    def read_blocks(self, blocks: Iterable[shuffle.Block]) -> Iterator[Batch]:
        reported: list[list[tuple[int, int]]] = [[] for _ in self._taps]
        events: list[list[Batch]] = [[] for _ in self._taps]
        size = packing.SizeCounter()

        def step(cti: int) -> Iterator[Batch]:
            flows = []
            for port, own, batches in zip(self._stage._ports, reported, events, strict=True):
                ctis, horizons = zip(*own or [port.idle[:2]], strict=True)
                # The watermark lags, so that no scan works ahead: a task that is run again must send the same.
                progress = Progress(least := min(cti, *ctis), max(horizons), moved(least, -1))
                flows.append(([Batch.concatenate(batches)] if batches else [], progress))
                batches.clear()
            return self._step(flows)

        for block in blocks:
            if block["sequence"] == shuffle.HORIZON_SEQUENCE:
                reported[block["port"]].append((*_CTI.unpack(block["events"]), block["horizon"]))
            elif block["sequence"] == INFINITY:
                self._received_states.append(block["events"])
            else:
                events[block["port"]].append(batch := packing.unpacked(block["events"]))
                if size.is_full_with(len(batch), packing.bytes_of(batch)):
                    size = packing.SizeCounter()
                    yield from step(block["sequence"])
        yield from step(INFINITY)

    def last_events(self) -> Iterator[Batch]:
        return self._released(INFINITY)

    def history(self, events: Batch) -> pa.Table:
        rows = history_table(events, self.last.shape)
        return rows.append_column(STATE, pa.nulls(len(rows), pa.binary())) if self._stage._hands_over else rows

    def trailer(self) -> Iterator[pa.RecordBatch]:
        stage, route, progress = self._stage, self._stage._route, self.last.progress
        if route:
            yield shuffle.horizon_blocks(progress.horizon, route, _CTI.pack(progress.cti))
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
