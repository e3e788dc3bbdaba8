"""Cuts the plan that one engine would run for final output, before each operator that has state."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

import udm
from temporal.hosting.backfill.running import idle_progress
from temporal.hosting.backfill.stages import STATE, Port, StageUntil
from temporal.hosting.cutting import Cutter, hosted_plan
from temporal.hosting.feeding import named_inputs
from temporal.hosting.placement import placements
from temporal.hosting.shuffle import SHUFFLE_BLOCKS
from temporal.hosting.stages import Placement, Route, Spread, Stage, history_schema
from temporal.model.batch import Shape
from temporal.model.errors import QueryError, require_count
from temporal.model.time import Clock
from temporal.query import optimizer
from temporal.query.nodes import HoldEnds, Node, Revisions, Source
from temporal.query.numbering import with_row_numbers
from temporal.query.slices import Slices
from temporal.query.stream import Stream, plan_of
from temporal.runtime.checkpoint.filing import Address, file_nodes
from temporal.runtime.planner import Planner


def cut(
    stream: Stream,
    schemas: Mapping[str, pa.Schema] | pa.Schema,
    partitions: int,
    repository: udm.Repository | None = None,
    *,
    until: Any,
    optimize: bool = True,
    hands_over: bool = False,
) -> Stage:
    """Checks a query, and returns the last of its stages. They give the rows of `tp.evaluate` with `until`.

    With `hands_over` they take only the changes before `until`, and give their states too.
    """
    require_count(partitions, "partitions")
    if until is None:
        raise QueryError("until= is the time at which the history gives way to the live feed, so it cannot be None.")
    resolved = optimizer.resolve(plan_of(stream), repository)
    given = named_inputs(stream, schemas)
    return _BackfillCutter(resolved, given, partitions, until, optimize=optimize, hands_over=hands_over).last_stage()


class _BackfillCutter(Cutter):
    def __init__(
        self,
        resolved: Node,
        schemas: Mapping[str, pa.Schema],
        partitions: int,
        until: Any,
        *,
        optimize: bool,
        hands_over: bool,
    ) -> None:
        self._written = hosted_plan(resolved)
        super().__init__(self._written, schemas, partitions)
        if hands_over and self._written != with_row_numbers(resolved):
            # The engine that carries on cuts days in its clock's zone, which must therefore not be the host's.
            for source in (each for each in resolved.walk() if isinstance(each, Source) and not each.timezone):
                self._shapes[source.name] = _in_utc(self._shapes[source.name])
        planner, self._until, self._hands_over = Planner(optimize), until, hands_over
        self._prepared = planner.prepare(self._written, "final")
        self._node_shapes = planner.shapes(self._prepared, self._shapes, "final")
        self._unsaved: dict[Node | None, Address] = {}
        for address, node in file_nodes(self._written, self._prepared, None)[1].items() if hands_over else ():
            self._unsaved.setdefault(node, address)

    def last_stage(self) -> StageUntil:
        if self._prepared.traits("final").revisions == Revisions.NONE:
            return self._stage_up_to(self._prepared, None)
        return self._stage_of([], self._prepared, None)

    def _stage_up_to(self, last: Node, route: Route | None) -> StageUntil:
        """The stage from the nearest source, operator with state or union up to this node."""
        nodes = [last]
        while self._placements(nodes[0]) == (Spread.ANYWHERE,) and not isinstance(nodes[0], HoldEnds):
            nodes.insert(0, nodes[0].inputs[0])
        if nodes[0].inputs and isinstance(slices := nodes[0].inputs[0], Slices):
            # Slices are cut and kept for all the windows that share them.
            nodes[:1] = [slices, *(each for each in self._prepared.walk() if slices in each.inputs)]
        return self._stage_of(nodes, last, route)

    def _stage_of(self, nodes: list[Node], last: Node, route: Route | None) -> StageUntil:
        """The stage that runs these nodes. Without any, it only withholds what is not final."""
        saved: list[Node | None] = [*nodes, *([] if route else [None])]
        saves = {node: self._unsaved.pop(node) for node in saved if node in self._unsaved}
        feed, inputs, partitions = None, list[StageUntil](), self._partitions
        if nodes and isinstance(source := nodes[0], Source):
            feed, nodes, ports = self._feed(self._written, source), nodes[1:], [Port(source, self._node_shapes[source])]
        else:
            senders, wanted = (nodes[0].inputs, self._placements(nodes[0])) if nodes else ((last,), (Spread.ANYWHERE,))
            partitions = 1 if () in wanted else partitions
            inputs = [
                self._stage_up_to(each, Route(port, wanted[port], partitions)) for port, each in enumerate(senders)
            ]
            ports = [Port(each._plan, self._node_shapes[each._plan], idle_progress(each)) for each in inputs]
        return StageUntil(
            feed,
            tuple(inputs),
            partitions,
            SHUFFLE_BLOCKS if route else self._result_schema(),
            last,
            route,
            until=self._until,
            ports=tuple(ports),
            nodes=tuple(nodes),
            hands_over=self._hands_over,
            saves=saves,
        )

    def _placements(self, node: Node) -> tuple[Placement, ...]:
        return (Spread.ANYWHERE,) if isinstance(node, HoldEnds) else placements(node, self._node_shapes.__getitem__)

    def _result_schema(self) -> pa.Schema:
        schema = history_schema(self._node_shapes[self._prepared])
        return schema.append(pa.field(STATE, pa.binary())) if self._hands_over else schema


def _in_utc(shape: Shape) -> Shape:
    return Shape(shape.schema, Clock(shape.clock.unit, shape.clock.timezone and "UTC"))
