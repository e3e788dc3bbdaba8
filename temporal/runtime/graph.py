"""The operators of the queries that are handed the same input, with equal sub-plans shared."""

import functools
from collections.abc import Iterable, Mapping
from typing import TypeAlias

import attrs

from temporal.model.batch import Batch, Progress, Shape
from temporal.model.compiled import Ints, kernel
from temporal.model.ownership import owned
from temporal.operators.base import Operator
from temporal.operators.failures import COLLECTED, Failure, piecewise
from temporal.query.nodes import Node, Source
from temporal.runtime.failed_rows import debt_after
from temporal.runtime.planner import Planner

Flow: TypeAlias = tuple[list[Batch], Progress]
Flows: TypeAlias = dict["Vertex", Flow | Exception]


@attrs.define(eq=False)
class Vertex:
    """An operator at work, or a source's tap if there is none."""

    node: Node | None
    """None for a query's output."""
    label: str
    shape: Shape
    operator: Operator | None = None
    inputs: tuple["Vertex", ...] = ()
    source: str | None = None
    """The name of the source, if it is a tap."""
    progress: Progress = attrs.field(factory=Progress)
    error: Exception | None = None
    events_in: int = 0
    events_out: int = 0
    retractions: int = 0
    deletions: int = 0
    failure_debt: int = 0
    origin: object = None
    """The saved state that it was restored from. Equal nodes with different origins are not shared."""
    is_pure: bool = attrs.field(init=False)
    """Whether nothing from the sources up to here keeps state."""

    def __attrs_post_init__(self) -> None:
        self.is_pure = self.operator is None or (self.operator.is_pure and all(v.is_pure for v in self.inputs))

    def count(self, output: Flow, flows: Flows) -> None:
        batches, self.progress = output
        for upstream in self.inputs:
            if isinstance(flow := flows.get(upstream), tuple):
                for batch in flow[0]:
                    self.events_in += len(batch.start)
        for batch in batches:
            self.events_out += len(batch.start)
            if batch.old_ends is not None:
                retractions, deletions = _count_changes(batch.start, batch.end, batch.old_ends)
                self.retractions += retractions
                self.deletions += deletions

    @property
    def serves_late_starters(self) -> bool:
        operator = self.operator
        return self.is_pure or bool(operator and operator.serves_late_starters and self.inputs[0].is_pure)

    @property
    def replay_ratio(self) -> float:
        """The changes that the operator gave for each event that still stands."""
        standing = self.events_out - self.retractions - self.deletions
        return self.events_out / standing if standing else 1.0


class Graph:
    def __init__(self, planner: Planner, since: int) -> None:
        self.since = since
        """The number of its first push. Retractions of events that came before it are kept from it."""
        self._planner = planner
        self._taps: dict[str, Vertex] = {}
        self._shared: dict[tuple[Node, str | None, int | None], list[Vertex]] = {}
        self.vertices: list[Vertex] = []
        """Inputs first."""
        self._front: list[Vertex] = []  # those that have a pure input
        self.failures: list[tuple[Vertex, list[Failure]]] = []
        """What the last step has set aside."""

    def reads(self, source: str) -> bool:
        return source in self._taps

    def tap(self, source: str) -> Vertex:
        return self._taps[source]

    def add(
        self, plan: Node, emit: str, sources: Mapping[str, Shape], name: str, since: int, origins: Mapping[Node, object]
    ) -> Vertex:
        """Adds the prepared plan of a query that began at the push `since`, and returns the vertex of its output."""
        made: dict[Node, Vertex] = {}
        modes: dict[Node, str | None] = {}
        for node in plan.walk():
            modes[node] = mode = emit if node.speculates or any(modes[each] for each in node.inputs) else None
            inputs, origin = tuple(made[each] for each in node.inputs), origins.get(node)
            equals = (each for key in (None, since) for each in self._shared.get((node, mode, key), ()))
            vertex = next((v for v in equals if v.inputs == inputs and (v.is_pure or origin in (None, v.origin))), None)
            if vertex is None:
                if isinstance(node, Source):
                    vertex = self._taps[node.name] = Vertex(node, str(node), sources[node.name], source=node.name)
                else:
                    operator = self._planner.operator(node, [each.shape for each in inputs], emit)
                    operator.connect([each.operator for each in inputs])
                    vertex = Vertex(node, str(node), operator.shape, operator, inputs, origin=origin)
                self._shared.setdefault((node, mode, None if vertex.serves_late_starters else since), []).append(vertex)
                self.vertices.append(vertex)
                self._front += [vertex] if any(each.is_pure for each in vertex.inputs) else []
            made[node] = vertex
        last = made[plan].operator
        outlet = self._planner.outlet(plan, made[plan].shape, emit, is_net=last is not None and last.gives_net_changes)
        self.vertices.append(Vertex(None, f"output of {name}, emit={emit}", outlet.shape, outlet, (made[plan],)))
        return self.vertices[-1]

    def keep_only(self, outputs: Iterable[Vertex]) -> None:
        """Frees the operators that none of these outputs needs."""
        needed = {vertex for output in outputs for vertex in upstream_of(output)}
        for vertex in self.vertices:
            if vertex.operator and vertex not in needed:
                vertex.operator.disconnect()
        self.vertices = [vertex for vertex in self.vertices if vertex in needed]
        self._front = [vertex for vertex in self._front if vertex in needed]
        self._shared = {
            key: kept for key, equals in self._shared.items() if (kept := [v for v in equals if v in needed])
        }
        self._taps = {name: vertex for name, vertex in self._taps.items() if vertex in needed}

    def dry_run(self, source: str, batches: list[Batch], progress: Progress) -> Flows:
        """Runs a push through the operators that keep no state, and lets the next ones refuse it."""
        flows: Flows = {self._taps[source]: (batches, progress)}
        self.failures.clear()
        for vertex in self._front:
            if vertex.operator is None or flows.keys().isdisjoint(vertex.inputs):
                continue
            if vertex.is_pure:
                flows[vertex] = self._step(vertex, flows, checked=True)
            elif not isinstance(flow := flows.get(vertex.inputs[0]), Exception) and flow is not None:
                vertex.operator.check(*flow)
        return flows

    def run(self, flows: Flows, *, checked: bool) -> bool:
        """Completes a step, adding each vertex's output to `flows`. Returns whether another is needed."""
        busy, stepped = False, flows.keys()
        copied: set[Vertex] = set()
        for vertex in self.vertices:
            operator, flow = vertex.operator, flows.get(vertex)
            if flow is None:
                if operator is None or vertex.error or (stepped.isdisjoint(vertex.inputs) and not operator.busy):
                    continue
                if operator.keeps_input and not vertex.is_pure:
                    _own_inputs(vertex, flows, copied)
                flow = flows[vertex] = self._step(vertex, flows, checked=checked and vertex.inputs[0].is_pure)
                busy |= operator.busy and not isinstance(flow, Exception)
            if isinstance(flow, Exception):
                vertex.error = flow
            else:
                vertex.count(flow, flows)
        return busy

    def _step(self, vertex: Vertex, flows: Flows, *, checked: bool) -> Flow | Exception:
        """Steps one operator. An error is returned, because it must stop only the queries downstream of it."""
        operator, outputs, inputs, rows_in = vertex.operator, [], [], 0
        assert operator is not None
        failures: list[Failure] = []
        collecting = COLLECTED.set(failures) if self._planner.sets_failures_aside else None
        is_piecewise = collecting and operator.is_pure
        try:
            for port, upstream in enumerate(vertex.inputs):
                flow = flows.get(upstream) or ([], upstream.progress.unmoved())
                if isinstance(flow, Exception):
                    return flow
                if not (checked or port):
                    operator.check(*flow)
                for batch in flow[0]:
                    rows_in += len(batch.start)
                    output = _in_pieces(operator, port, batch) if is_piecewise else operator.receive(port, batch)
                    if output is not None and len(output.start):
                        outputs.append(output)
                inputs.append(flow[1])
            last, progress = operator.advance(*inputs)
            outputs += filter(len, last)
            if collecting:
                rows = max(rows_in, sum(map(len, outputs)))
                vertex.failure_debt = debt_after(vertex.failure_debt, rows, failures)
                self.failures += [(vertex, failures)] if failures else []
        except Exception as error:
            return error
        finally:
            if collecting:
                COLLECTED.reset(collecting)
        return outputs, progress


def upstream_of(output: Vertex) -> list[Vertex]:
    """A vertex and all that feed it, each once, in an order that depends only on the plan."""
    found = {output: None}
    waiting = [output]
    while waiting:
        fresh = [each for each in dict.fromkeys(waiting.pop().inputs) if each not in found]
        found |= dict.fromkeys(fresh)
        waiting += fresh
    return list(found)


@kernel
def _count_changes(start: Ints, end: Ints, was: Ints) -> tuple[int, int]:
    """Counts the retractions, and the deletions among them."""
    retractions = deletions = 0
    for row in range(len(start)):
        retractions += was[row] != start[row]
        deletions += end[row] == start[row]
    return retractions, deletions


def _own_inputs(vertex: Vertex, flows: Flows, copied: set[Vertex]) -> None:
    """Copies the inputs that may still be the caller's memory. One copy serves all their readers."""
    for upstream in vertex.inputs:
        if upstream.is_pure and upstream not in copied and isinstance(flow := flows.get(upstream), tuple):
            flows[upstream] = list(map(owned, flow[0])), flow[1]
            copied.add(upstream)


def _in_pieces(operator: Operator, port: int, batch: Batch) -> Batch | None:
    """A pure operator takes a batch that it fails on in pieces, without the rows at fault."""
    outputs = [each for each in piecewise(functools.partial(operator.receive, port), batch) if each is not None]
    return Batch.concatenate(outputs) if outputs else None
