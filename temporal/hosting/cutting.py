"""Cuts a plan wherever its events have to change partitions."""

from collections.abc import Mapping

import attrs
import pyarrow as pa

import udm
from temporal.hosting.dialect import Dialect
from temporal.hosting.feeding import named_inputs
from temporal.hosting.narrowing import columns_read, narrowed, selecting
from temporal.hosting.panes import Panes, split_at_panes
from temporal.hosting.placement import is_hashed_by, is_placed, placements
from temporal.hosting.pushdown import PushdownPlanner, SliceSource
from temporal.hosting.shuffle import SHUFFLE_BLOCKS
from temporal.hosting.stages import (
    CARRIED,
    CarryRowNumbers,
    Dispatched,
    Exchange,
    Placement,
    Route,
    SourceFeed,
    Stage,
    history_schema,
    sources_by_port,
)
from temporal.hosting.stripes import Stripes
from temporal.model.batch import Shape
from temporal.model.columns import HIDDEN, RESERVED, ROW_NUMBER, require_columns
from temporal.model.errors import require_count
from temporal.query import optimizer, steps
from temporal.query.nodes import Node, Revisions, Source, Traits, Transform
from temporal.query.numbering import with_row_numbers
from temporal.query.per_key import key_columns
from temporal.query.sequences import Fill
from temporal.query.stream import Stream, plan_of
from temporal.query.terms import Column
from temporal.query.window_node import Window
from temporal.query.windows import Hopping, altered
from temporal.runtime.planner import Planner
from temporal.runtime.running import HistoryEngine, final_events

_SORTED_ALIKE = (pa.int32(), pa.int64(), pa.string())


def cut(
    stream: Stream,
    schemas: Mapping[str, pa.Schema] | pa.Schema,
    partitions: int,
    repository: udm.Repository | None = None,
    *,
    optimize: bool = True,
    split_keys: int = 1,
    dialects: Mapping[str, Dialect] | None = None,
    slices: bool = True,
) -> Stage:
    """Checks a query against the schemas of its sources' data, and returns the last of its stages.

    Modules are loaded here, so whatever runs the stages needs no repository. `split_keys` is how many engines share
    the hopping windows of one key. Without `optimize`, the plan is only cut. A host that can meet a `Pushdown` gives
    each source's dialect, and turns `slices` off if it wants each rejected row whole.
    """
    require_count(partitions, "partitions")
    require_count(split_keys, "split_keys")
    plan = hosted_plan(optimizer.resolve(plan_of(stream), repository))
    given = named_inputs(stream, schemas)
    if not optimize:
        cutter = Cutter(plan, given, partitions)
        return cutter.stage(cutter.last_part(plan), None)
    cutter = _OptimizingCutter(plan, given, int(partitions), int(split_keys), dialects or {}, slices=slices)
    return cutter.stage(cutter.last_part(narrowed(plan, cutter.shape_of)), None)


def hosted_plan(resolved: Node) -> Node:
    """Settles what no single stage can see: which sources number their rows, and the zone of day windows.

    A host's timestamps carry the zone of its session, which must not change a result.
    """
    done: dict[Node, Node] = {}
    zones: dict[Node, str] = {}
    for node in resolved.walk():
        zones[node] = node.timezone or "UTC" if isinstance(node, Source) else zones[node.inputs[0]]
        done[node] = new = node.with_inputs(*(done[each] for each in node.inputs))
        if isinstance(new, Window | Fill) and isinstance(new.spec, Hopping) and new.spec.local_unit:
            done[node] = attrs.evolve(new, spec=altered(new.spec, timezone=zones[node]))
    return with_row_numbers(done[resolved])


def _source_shapes(plan: Node, schemas: Mapping[str, pa.Schema]) -> dict[str, Shape]:
    """Each source's types, from an engine that is given no rows but raises every error that types alone show."""
    engine = HistoryEngine()
    query = engine.start(Stream(plan))
    for name, schema in schemas.items():
        engine.push(name, schema.empty_table())
    engine.finish()
    final_events(query)
    shapes = {name: engine._dispatcher.sources[name].decoder.shape for name in schemas}
    known = {name: shape for name, shape in shapes.items() if shape is not None}
    for name, shape in known.items():  # a stage sees too little of the query to match names in another case
        require_columns(shape.visible.schema.names, schemas[name].names)
    return known


class Cutter:
    """Puts an `Exchange` wherever an input is not placed as its node needs, and makes stages of the parts."""

    def __init__(self, plan: Node, schemas: Mapping[str, pa.Schema], partitions: int) -> None:
        self._schemas, self._shapes, self._partitions = dict(schemas), _source_shapes(plan, schemas), int(partitions)
        self._senders: dict[Exchange, Node] = {}

    def last_part(self, plan: Node) -> Node:
        """The part of the plan that lies after its last cuts."""
        parts: dict[Node, Node] = {}
        for node in plan.walk():
            inputs, wanted = [parts[upstream] for upstream in node.inputs], placements(node, self.shape_of)
            # Several inputs need more than that each is in place: their partitions must line up.
            if len(inputs) > 1 or not all(is_placed(*each, self.shape_of) for each in zip(inputs, wanted, strict=True)):
                parts[node] = self._after_cut(node.with_inputs(*inputs), wanted)
            else:
                parts[node] = node.with_inputs(*inputs)
        return parts[plan]

    def stage(self, plan: Node, route: Route | None) -> Stage:
        shape = self.shape_of(plan)
        schema = SHUFFLE_BLOCKS if route else history_schema(shape)
        sources = sources_by_port(plan)
        exchanges = [source for source in sources if isinstance(source, Exchange)]
        if not exchanges:
            return Stage(self._feed(plan, *sources), (), self._partitions, schema, plan, route)
        partitions = 1 if any(exchange.placement == () for exchange in exchanges) else self._partitions
        buckets = stripes.buckets if isinstance(stripes := exchanges[0].placement, Stripes) else partitions
        inputs = tuple(
            self.stage(self._senders[exchange], Route(port, exchange.placement, buckets))
            for port, exchange in enumerate(exchanges)
        )
        return Stage(None, inputs, partitions, schema, plan, route)

    def shape_of(self, plan: Node) -> Shape:
        slices = {each.name: each.shape for each in plan.walk() if isinstance(each, SliceSource)}
        return Planner().check(plan, self._shapes | slices)

    def _after_cut(self, node: Node, wanted: tuple[Placement, ...]) -> Node:
        """The node as the first of a new stage."""
        inputs = list(node.inputs)
        moving = [port for port, upstream in enumerate(inputs) if not self._stays(upstream, wanted[port])]
        whole = {port: self._exchange(inputs[port], wanted[port]) for port in moving}
        read = columns_read(node.with_inputs(*(whole.get(port, each) for port, each in enumerate(inputs))))
        for port, exchange in whole.items():
            inputs[port] = self._exchange(selecting(inputs[port], read.get(exchange.name), self.shape_of), wanted[port])
        return node.with_inputs(*inputs)

    def _stays(self, upstream: Node, placement: Placement) -> bool:
        """Whether one of several inputs needs no cut. A continuous query's cuts are part of its stored state."""
        return False

    def _traits(self, upstream: Node) -> Traits:
        """The traits of a stage's output, which over a whole history is its final events."""
        return attrs.evolve(upstream.traits("final"), revisions=Revisions.NONE)

    def _exchange(self, upstream: Node, placement: Placement) -> Exchange:
        shape, name = self.shape_of(upstream), f"{HIDDEN}exchange {len(self._senders)}"
        kind = "table" if upstream.is_static else "intervals"
        traits, sources = self._traits(upstream), upstream.united_sources
        exchange = Exchange(
            name,
            kind,
            shape=shape,
            placement=placement,
            upstream_traits=traits,
            upstream_sources=sources,
            upstream_key_columns=key_columns(upstream).output,
        )
        for column in (column for column in shape.schema.names if column.startswith(HIDDEN)):
            copy = steps.Project(((column.replace(HIDDEN, CARRIED, 1), Column(column)),), keeps_others=True)
            upstream = (CarryRowNumbers if column == ROW_NUMBER else Transform)(upstream, (copy,))
        if upstream.is_static:
            upstream = Dispatched(upstream, (steps.Project((), keeps_others=True),))
        self._shapes[name], self._senders[exchange] = shape, upstream
        return exchange

    def _feed(self, plan: Node, source: Source) -> SourceFeed:
        schema, needed = self._schemas[source.name], columns_read(plan).get(source.name)
        is_changes = source.kind == "changes"
        # Without an id, a retraction names its event by the whole row. An error shows the whole row too.
        takes_all = needed is None or (is_changes and not source.id) or source.invalid == "error"
        read = {*(needed or ()), *RESERVED, *source.own_columns}
        columns = tuple(name for name in schema.names if takes_all or name in read)
        retracts = is_changes and "_kind" in schema.names
        together_by = source.ids or (("_start",) if retracts else ())
        sorted_by = list(together_by)
        if retracts and not source.id and source.schema is None:  # very many events may have one start
            sorted_by += [f.name for f in schema if f.name not in RESERVED and f.type in _SORTED_ALIKE]
        return SourceFeed(source.name, schema, columns, together_by, source.id is not None, tuple(sorted_by))


class _OptimizingCutter(Cutter):
    """Also combines events before a shuffle, leaves work to the host, and spreads the windows of a key over time."""

    def __init__(
        self,
        plan: Node,
        schemas: Mapping[str, pa.Schema],
        partitions: int,
        split_keys: int,
        dialects: Mapping[str, Dialect],
        *,
        slices: bool,
    ) -> None:
        super().__init__(plan, schemas, partitions)
        self._split_keys = split_keys
        self._pushdowns = {
            name: PushdownPlanner(plan, dialect, schemas[name], self._shapes[name], may_slice=slices)
            for name, dialect in dialects.items()
        }

    def _after_cut(self, node: Node, wanted: tuple[Placement, ...]) -> Node:
        if not isinstance(node, Window):
            return super()._after_cut(node, wanted)
        panes = split_at_panes(node, self.shape_of)
        if panes and (merging := self._over_slices(panes) or panes.in_engines):
            return Transform(self._striped(merging), panes.finishing)
        return self._striped(node)

    def _stays(self, upstream: Node, placement: Placement) -> bool:
        return is_hashed_by(upstream, placement, self.shape_of)

    def _over_slices(self, panes: Panes) -> Window | None:
        source = sources_by_port(panes.partial)[0]
        planner = self._pushdowns.get(source.name)
        return planner.over_slices(panes, source, self.shape_of(panes.partial).visible.schema) if planner else None

    def _feed(self, plan: Node, source: Source) -> SourceFeed:
        if isinstance(source, SliceSource):
            schema = source.shape.schema
            return SourceFeed(source.name, schema, tuple(schema.names), (), False, pushdown=source.pushdown)
        planner = self._pushdowns.get(source.name)
        return attrs.evolve(super()._feed(plan, source), pushdown=planner.filtering(plan, source) if planner else None)

    def _striped(self, window: Window) -> Node:
        count, groups = (self._split_keys, self._partitions) if window.keys else (self._partitions, 1)
        stripes = Stripes.of(window, self.shape_of(window.input).clock, min(count, self._partitions), groups)
        return super()._after_cut(window, (stripes or window.keys,))
