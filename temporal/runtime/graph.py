"""The operators of the queries that began together, with equal sub-plans shared."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

import attrs
import numpy as np

from temporal.model.batch import Batch, Progress, Shape
from temporal.operators.base import Operator
from temporal.query.explain import fingerprints
from temporal.query.nodes import Node, Source
from temporal.runtime.planner import Planner

Flow: TypeAlias = tuple[list[Batch], Progress]
Flows: TypeAlias = dict["Vertex", Flow | Exception]


@attrs.define(eq=False)
class Vertex:
    """An operator at work, or a source's tap if there is none."""

    identity: str
    """The same in every process. A snapshot files the operator's state under it."""
    label: str
    shape: Shape
    operator: Operator | None = None
    inputs: tuple["Vertex", ...] = ()
    progress: Progress = attrs.field(factory=Progress)
    error: Exception | None = None
    events_in: int = 0
    events_out: int = 0
    retractions: int = 0
    deletions: int = 0
    is_pure: bool = attrs.field(init=False)
    """Whether nothing from the sources up to here keeps state."""

    def __attrs_post_init__(self) -> None:
        self.is_pure = self.operator is None or (self.operator.is_pure and all(v.is_pure for v in self.inputs))

    @property
    def replay_ratio(self) -> float:
        """The changes that it gave for each event that still stands."""
        standing = self.events_out - self.retractions - self.deletions
        return self.events_out / standing if standing else 1.0


class Graph:
    def __init__(self, planner: Planner, since: int) -> None:
        self.since = since
        """The number of the first push that it sees."""
        self._planner = planner
        self._taps: dict[str, Vertex] = {}
        self._shared: dict[tuple[Node, str | None], Vertex] = {}
        self.vertices: list[Vertex] = []
        """Inputs first."""

    def reads(self, source: str) -> bool:
        return source in self._taps

    def tap(self, source: str) -> Vertex:
        return self._taps[source]

    def add(self, plan: Node, emit: str, sources: Mapping[str, Shape], name: str) -> Vertex:
        """Adds a prepared plan, and returns the vertex that gives its output."""
        made: dict[Node, Vertex] = {}
        modes: dict[Node, str | None] = {}
        for node, digest in fingerprints(plan).items():
            modes[node] = mode = emit if node.speculates or any(modes[each] for each in node.inputs) else None
            if (node, mode) not in self._shared:
                identity = f"{digest}/{mode}"
                if isinstance(node, Source):
                    vertex = self._taps[node.name] = Vertex(identity, str(node), sources[node.name])
                else:
                    inputs = tuple(made[each] for each in node.inputs)
                    operator = self._planner.operator(node, [each.shape for each in inputs], emit)
                    vertex = Vertex(identity, str(node), operator.shape, operator, inputs)
                self._shared[node, mode] = vertex
                self.vertices.append(vertex)
            made[node] = self._shared[node, mode]
        last = made[plan].operator
        outlet = self._planner.outlet(plan, made[plan].shape, emit, is_net=last is not None and last.gives_net_changes)
        self.vertices.append(Vertex("output", f"output of {name}, emit={emit}", outlet.shape, outlet, (made[plan],)))
        return self.vertices[-1]

    def keep_only(self, outputs: Iterable[Vertex]) -> None:
        """Frees the operators that none of these outputs needs."""
        needed = {vertex for output in outputs for vertex in upstream_of(output)}
        self.vertices = [vertex for vertex in self.vertices if vertex in needed]
        self._shared = {key: vertex for key, vertex in self._shared.items() if vertex in needed}
        self._taps = {name: vertex for name, vertex in self._taps.items() if vertex in needed}

    def rehearse(self, source: str, batches: list[Batch], progress: Progress) -> Flows:
        """Runs a push through the operators that keep no state, and lets the next ones refuse it."""
        flows: Flows = {self._taps[source]: (batches, progress)}
        for vertex in self.vertices:
            if vertex.operator is None or not any(each in flows for each in vertex.inputs):
                continue
            if vertex.is_pure:
                flows[vertex] = _step(vertex, flows, checked=True)
            elif not isinstance(flow := flows.get(vertex.inputs[0]), Exception) and flow is not None:
                vertex.operator.check(*flow)
        return flows

    def run(self, flows: Flows, *, checked: bool) -> bool:
        """Completes a step, adding each vertex's output to `flows`. Returns whether another is needed."""
        busy = False
        for vertex in self.vertices:
            operator = vertex.operator
            if vertex not in flows:
                if operator is None or vertex.error or not (operator.busy or any(v in flows for v in vertex.inputs)):
                    continue
                flows[vertex] = _step(vertex, flows, checked=checked and vertex.inputs[0].is_pure)
            flow = flows[vertex]
            if isinstance(flow, Exception):
                vertex.error = flow
                continue
            batches, vertex.progress = flow
            busy |= operator is not None and operator.busy
            for upstream in vertex.inputs:
                vertex.events_in += sum(map(len, _flow_of(upstream, flows)[0]))
            for batch in batches:
                vertex.events_out += len(batch)
                if batch.old_ends is not None:
                    vertex.retractions += batch.retractions
                    vertex.deletions += int(np.count_nonzero(batch.end == batch.start))
        return busy


def upstream_of(output: Vertex) -> list[Vertex]:
    """A vertex and all that feed it, each once, in an order that depends only on the plan."""
    found = {output: None}
    waiting = [output]
    while waiting:
        fresh = [each for each in dict.fromkeys(waiting.pop().inputs) if each not in found]
        found |= dict.fromkeys(fresh)
        waiting += fresh
    return list(found)


def _flow_of(vertex: Vertex, flows: Flows) -> Flow:
    flow = flows.get(vertex, ([], vertex.progress))
    if isinstance(flow, Exception):
        raise flow
    return flow


def _step(vertex: Vertex, flows: Flows, *, checked: bool) -> Flow | Exception:
    """An error is returned, because it must stop only the queries downstream of it."""
    operator = vertex.operator
    assert operator is not None
    try:
        inputs = [_flow_of(each, flows) for each in vertex.inputs]
        if not checked:
            operator.check(*inputs[0])
        outputs = [operator.receive(port, batch) for port, (batches, _) in enumerate(inputs) for batch in batches]
        last, progress = operator.advance(*(progress for _, progress in inputs))
    except Exception as error:
        return error
    return [batch for batch in (*outputs, *last) if batch is not None and len(batch)], progress
