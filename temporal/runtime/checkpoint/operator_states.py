"""Saves the state of a query's operators, and loads it into operators that are built anew."""

import functools
from collections.abc import Callable, Mapping

import attrs

from temporal.model.batch import Batch, Progress, Shape
from temporal.model.errors import SnapshotError
from temporal.model.time import BEGINNING
from temporal.operators.base import Operator, Saved
from temporal.operators.versions import Versions
from temporal.query.aggregates import Aggregate
from temporal.query.binary import Join
from temporal.query.description import aggregate_names, text_of
from temporal.query.modules import ModuleRef
from temporal.query.nodes import Node, Revisions, Transform
from temporal.query.slices import Slices
from temporal.query.steps import Step, Where
from temporal.query.uses import parts as parts_of
from temporal.query.window_node import Window
from temporal.runtime.checkpoint.filing import Address
from temporal.runtime.checkpoint.recipes import EarlierSteps, encoded
from temporal.runtime.graph import Graph, Vertex
from temporal.runtime.jobs import Job
from temporal.runtime.planner import Planner
from temporal.runtime.start_filter import StartingFrom

_CUT_OFFS: dict[type, str] = {Window: "first_whole", StartingFrom: "time"}
"""The field in which a node of a late query has the time before which it gives nothing."""
_OPTIONAL = ("steps", "row numbers")
"""The roles of parts that a plan can gain or lose without harm to its state."""


class Loader:
    """Gives queries their operators, and then loads those: a slice store must know all its windows by then.

    A part that an edit has changed brings its state as `edited`, and its number only says with whom it is shared.
    `unsettled` gives the events of a query's vertex that can still be retracted, which only an edit asks for.
    """

    def __init__(
        self,
        states: list[Saved],
        planner: Planner,
        unsettled: Callable[[Job, Vertex], list[Batch] | None] = lambda job, vertex: None,
    ) -> None:
        self._states, self._planner, self._unsettled = states, planner, unsettled
        self._waiting: dict[Vertex, tuple[Job, Saved]] = {}
        self._seen: set[Vertex] = set()

    def join(self, job: Job, graph: Graph, shapes: Mapping[str, Shape], operators: list[Saved]) -> None:
        parts = parts_by_address(operators)
        origins: dict[Node, object] = {}
        versions: dict[Node | None, Saved] = {}

        def restored(address: Address, node: Node) -> Node:
            if (part := parts.get(address)) is None:
                return node
            for port, feed in enumerate(part.get("inputs", ())):
                if "versions" in (state := self.state(feed)).get("state", {}):
                    steps = Transform(*steps_above(node.inputs[port]), versioned=len(versions) + 1)
                    node = node.with_inputs(*node.inputs[:port], steps, *node.inputs[port + 1 :])
                    origins[steps], versions[steps] = (part["state"], port), state
            node = _as_saved(node, part, self.state(part)["state"] or {})
            origins[node] = part["state"]
            return node

        job.join(graph, shapes, restored, origins)
        states = {job.vertices.get(address): self.state(part) for address, part in parts.items()}
        lost = [each for each, part in parts.items() if each not in job.vertices and each.role not in _OPTIONAL]
        new = [each for each, vertex in job.vertices.items() if vertex not in states and each.role not in _OPTIONAL]
        for address in (*lost, *new):
            raise planned_differently(job, f"{address.role!r} of operator {address.operator + 1}")
        states |= {
            each: versions[each.node] for own in job.vertices.values() for each in own.inputs if each.node in versions
        }
        for vertex in graph.vertices:  # slices before their readers
            if vertex in states and vertex not in self._seen:
                self._seen.add(vertex)
                self._waiting[vertex] = job, states[vertex]

    def load(self) -> None:
        waiting, self._waiting = self._waiting, {}
        for vertex, (job, saved) in waiting.items():
            vertex.events_in, vertex.events_out, vertex.retractions, vertex.deletions = saved["counts"]
            vertex.progress = Progress(*saved.get("progress", ()))
            vertex.failure_debt = saved.get("failure_debt", 0)
            try:
                if isinstance(vertex.operator, Versions):
                    build = functools.partial(self._earlier_version, job, vertex)
                    unsettled = functools.partial(self._unsettled, job, vertex.inputs[0])
                    vertex.operator.revive(saved["state"], build, unsettled)
                elif vertex.operator and saved["state"]:
                    vertex.operator.load(saved["state"])
            except KeyError as error:
                raise planned_differently(job, vertex.label) from error

    def state(self, part: Saved) -> Saved:
        state: Saved = part.get("edited") or (self._states[part["state"]] if "state" in part else {})
        return state

    def _earlier_version(self, job: Job, vertex: Vertex, recipe: Saved) -> Operator:
        inputs = [each.shape for each in vertex.inputs]
        if isinstance(vertex.node, Join):
            return self._planner.operator(attrs.evolve(vertex.node, versioned=False), inputs, job.query.emit)
        return EarlierSteps(recipe, job.resolved, inputs[0], vertex.shape)


def planned_differently(job: Job, part: str) -> SnapshotError:
    return SnapshotError(
        f"Query {job.query.name!r} is planned differently, and its state does not fit: {part}. "
        "A module declares something else now."
    )


def parts_by_address(operators: list[Saved]) -> dict[Address, Saved]:
    return {
        Address(place, part["role"], part["copy"]): part
        for place, operator in enumerate(operators)
        for part in operator["parts"]
    }


def state_references(operators: list[Saved]) -> list[Saved]:
    """The parts, and those of their inputs, that have the number of a `state`."""
    parts = parts_by_address(operators).values()
    return [*parts, *(feed for part in parts for feed in part.get("inputs", ()) if "state" in feed)]


def steps_above(node: Node) -> tuple[Node, tuple[Step, ...]]:
    """The nearest node that is no transform, and the steps from there up to this one."""
    if not isinstance(node, Transform):
        return node, ()
    origin, steps = steps_above(node.input)
    return origin, steps + node.steps


def save_vertex(vertex: Vertex) -> Saved:
    counts = [vertex.events_in, vertex.events_out, vertex.retractions, vertex.deletions]
    state = vertex.operator.save() if vertex.operator else None
    saved = {"counts": counts, "progress": list(vertex.progress), "state": state}
    return saved | ({"failure_debt": vertex.failure_debt} if vertex.failure_debt else {})


def save_operators(job: Job, numbers: Mapping[Vertex, int]) -> list[Saved]:
    operators: list[Saved] = [description | {"parts": []} for description in job.description]
    for address, vertex in job.vertices.items():
        node, part = vertex.node, {"role": address.role, "copy": address.copy, "state": numbers[vertex]}
        if field := _CUT_OFFS.get(type(node)):
            part["cut_off"] = getattr(node, field)
        if address.role != "steps":
            part["inputs"] = [_feed(job, vertex, port, numbers) for port in range(len(vertex.inputs))]
        if isinstance(node, Window | Slices):
            part |= _aggregation(node)
        operators[address.operator]["parts"].append(part)
    return operators


def _feed(job: Job, vertex: Vertex, port: int, numbers: Mapping[Vertex, int]) -> Saved:
    """What an edit must know of the steps before an operator, and of the columns that the operator keeps."""
    upstream = vertex.inputs[port]
    assert vertex.operator is not None
    assert upstream.node is not None
    origin, steps = steps_above(upstream.node)
    kept = vertex.operator.kept_columns(port)
    feed = {
        "text": text_of(steps),
        "versions": [each.loaded.version for each in parts_of(steps) if isinstance(each, ModuleRef)],
        "filters": [text_of(step.condition) for step in steps if isinstance(step, Where)],
        "steps": encoded(steps) if origin.traits(job.query.emit).revisions != Revisions.NONE else None,
        "columns": sorted(set(upstream.shape.schema.names if kept is None else kept)),
    }
    return feed | (
        {"state": numbers[upstream]} if isinstance(upstream.node, Transform) and upstream.node.versioned else {}
    )


def _aggregation(node: Window | Slices) -> Saved:
    aggregates = node.aggregates if isinstance(node, Slices) else tuple(each for _, each in node.aggregates)
    names = _plain_names(aggregates)
    since = {"since": {names[each]: each.since for each in aggregates if each.since != BEGINNING}}
    if isinstance(node, Slices):
        return since | {"as_points": node.as_points, "inverts": node.inverts}
    return since | {
        "aggregates": {column: names[each] for column, each in node.aggregates},
        "arguments": {text_of(term): column for term, column in node.argument_columns.items()},
        "waits": node.waits,
        "time_sensitive": node.time_sensitive,
    }


def _plain_names(aggregates: tuple[Aggregate, ...]) -> dict[Aggregate, str]:
    """The name that each has whenever it was added."""
    plain = {each: attrs.evolve(each, since=BEGINNING) for each in aggregates}
    names = aggregate_names(plain.values())
    return {each: names[plain[each]] for each in aggregates}


def _as_saved(node: Node, part: Saved, state: Saved) -> Node:
    """The node with what its history has settled, which the query as it is written does not tell."""
    fields = {_CUT_OFFS[type(node)]: part["cut_off"]} if type(node) in _CUT_OFFS else {}
    if isinstance(node, Window) and "waits" in part:
        fields["waits"] = part["waits"] and node.strategy == "swept"
    if isinstance(node, Slices) and node.inverts and not part.get("inverts"):
        fields["inverts"] = False
    if isinstance(node, Join) and "versions" in state:
        fields["versioned"] = True
    if isinstance(node, Window | Slices) and (since := part.get("since")):
        names = _plain_names(node.aggregates if isinstance(node, Slices) else tuple(dict(node.aggregates).values()))
        added = {each: attrs.evolve(each, since=since.get(name, BEGINNING)) for each, name in names.items()}
        if isinstance(node, Slices):
            fields["aggregates"] = tuple(added[each] for each in node.aggregates)
        else:
            fields["aggregates"] = tuple((column, added[each]) for column, each in node.aggregates)
    return attrs.evolve(node, **fields) if fields else node
