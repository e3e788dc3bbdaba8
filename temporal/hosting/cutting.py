"""Cuts a plan wherever its events have to change partitions."""

from collections.abc import Mapping

import attrs
import pyarrow as pa

import udm
from temporal.hosting.parcels import PARCELS
from temporal.hosting.placement import is_placed, placements
from temporal.hosting.stages import CARRIED, Dispatched, Exchange, Placement, Route, SourceFeed, Stage, sources_by_port
from temporal.model.batch import Shape
from temporal.model.columns import HIDDEN, RESERVED
from temporal.query import optimizer, steps
from temporal.query.nodes import Node, Revisions, Source, Transform
from temporal.query.stream import Stream, plan_of
from temporal.query.terms import Column
from temporal.query.windows import require_count
from temporal.runtime.planner import Planner
from temporal.runtime.running import HistoryEngine, bind_inputs, final_events


def cut(
    stream: Stream,
    schemas: Mapping[str, pa.Schema] | pa.Schema,
    partitions: int,
    repository: udm.Repository | None = None,
) -> Stage:
    """Checks a query against the schemas of its sources' data, and returns the last of its stages.

    Modules are loaded here, so whatever runs the stages needs no repository.
    """
    require_count(partitions, "partitions")
    plan = optimizer.resolve(plan_of(stream), repository)
    given = {source.name: schema for source, schema in bind_inputs(stream, schemas).items()}
    cutter = _Cutter(given, _source_shapes(plan, given), int(partitions))
    return cutter.stage(cutter.last_part(plan), None)


def _source_shapes(plan: Node, schemas: Mapping[str, pa.Schema]) -> dict[str, Shape]:
    """An engine that is given no rows still raises every error that the types alone show."""
    engine = HistoryEngine()
    query = engine.start(Stream(plan))
    for name, schema in schemas.items():
        engine.push(name, schema.empty_table())
    engine.finish()
    final_events(query)
    shapes = {name: engine._dispatcher.sources[name].decoder.shape for name in schemas}
    return {name: shape for name, shape in shapes.items() if shape is not None}


class _Cutter:
    def __init__(self, schemas: Mapping[str, pa.Schema], shapes: dict[str, Shape], partitions: int) -> None:
        self._schemas, self._shapes, self._partitions = schemas, shapes, partitions
        self._senders: dict[Exchange, Node] = {}

    def last_part(self, plan: Node) -> Node:
        """The plan from its last cuts on."""
        parts: dict[Node, Node] = {}
        for node in plan.walk():
            inputs, wanted = [parts[upstream] for upstream in node.inputs], placements(node, self._shape)
            # Several inputs are always cut, since only a shuffle of them all lines their partitions up.
            if len(inputs) > 1 or not all(is_placed(*each, self._shape) for each in zip(inputs, wanted, strict=True)):
                inputs = self._cut_below(node, inputs, wanted)
            parts[node] = node.with_inputs(*inputs)
        return parts[plan]

    def stage(self, plan: Node, route: Route | None) -> Stage:
        shape = self._shape(plan).visible
        lifetime = [("_start", shape.clock.type), ("_end", shape.clock.type)]
        schema = PARCELS if route else pa.schema([*lifetime, *shape.schema])
        sources = sources_by_port(plan)
        exchanges = [source for source in sources if isinstance(source, Exchange)]
        if not exchanges:
            return Stage(self._feed(plan, *sources), (), self._partitions, schema, plan, route)
        buckets = 1 if any(exchange.placement == () for exchange in exchanges) else self._partitions
        inputs = tuple(
            self.stage(self._senders[exchange], Route(port, exchange.placement, buckets))
            for port, exchange in enumerate(exchanges)
        )
        return Stage(None, inputs, buckets, schema, plan, route)

    def _cut_below(self, node: Node, inputs: list[Node], wanted: tuple[Placement, ...]) -> list[Node]:
        whole = list(map(self._exchange, inputs, wanted))
        read = _columns_read(node.with_inputs(*whole))
        return [
            self._exchange(self._narrowed(upstream, read.get(exchange.name)), placement)
            for upstream, exchange, placement in zip(inputs, whole, wanted, strict=True)
        ]

    def _narrowed(self, plan: Node, needed: frozenset[str] | None) -> Node:
        if needed is None:
            return plan
        kept = [name for name in self._shape(plan).visible.schema.names if name in needed]
        return Transform(plan, (steps.Project(tuple((name, Column(name)) for name in kept), False),))

    def _exchange(self, upstream: Node, placement: Placement) -> Exchange:
        shape, name = self._shape(upstream), f"{HIDDEN}exchange {len(self._senders)}"
        traits = attrs.evolve(upstream.traits("final"), revisions=Revisions.NONE)
        kind = "table" if upstream.is_static else "intervals"
        exchange = Exchange(name, kind, shape=shape, placement=placement, upstream_traits=traits)
        if hidden := [column for column in shape.schema.names if column.startswith(HIDDEN)]:
            copies = tuple((column.replace(HIDDEN, CARRIED, 1), Column(column)) for column in hidden)
            upstream = Transform(upstream, (steps.Project(copies, keeps_others=True),))
        if upstream.is_static:
            upstream = Dispatched(upstream, (steps.Project((), keeps_others=True),))
        self._shapes[name], self._senders[exchange] = shape, upstream
        return exchange

    def _shape(self, plan: Node) -> Shape:
        return Planner().check(plan, self._shapes)

    def _feed(self, plan: Node, source: Source) -> SourceFeed:
        schema, needed = self._schemas[source.name], _columns_read(plan).get(source.name)
        is_changes = source.kind == "changes"
        # Without an id, a retraction names its event by the whole row. An error shows the whole row too.
        takes_all = needed is None or (is_changes and not source.id) or source.invalid == "error"
        read = {*(needed or ()), *RESERVED, source.start, source.end, source.id, source.order_by, source.progress_by}
        columns = tuple(name for name in schema.names if takes_all or name in read)
        retracts = is_changes and "_kind" in schema.names
        together_by = source.id or ("_start" if retracts else None)
        return SourceFeed(source.name, schema, columns, together_by, in_order=source.id is not None)


def _columns_read(plan: Node) -> dict[str, frozenset[str]]:
    """What the optimizer prunes each source to. A source that is read whole is left out."""
    return {
        node.input.name: frozenset(node.steps[0].names)
        for node in optimizer.prepare(plan, "final", optimize=True).walk()
        if isinstance(node, Transform) and isinstance(node.input, Source) and isinstance(node.steps[0], steps.Prune)
    }
