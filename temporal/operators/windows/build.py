"""Puts a window operator together for a plan node."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Shape
from temporal.model.errors import QueryError
from temporal.model.ordering import EventOrder
from temporal.model.time import Clock, moved
from temporal.operators.aggregates.combiner import Arguments, Combiner
from temporal.operators.base import Operator
from temporal.operators.feeds import Feed
from temporal.operators.patterns.matcher import Matcher
from temporal.operators.patterns.windowed import MatchStore
from temporal.operators.shortcuts.hopping import SpeculativeRing, can_speculate
from temporal.operators.shortcuts.snapshots import SnapshotSweep, can_sweep
from temporal.operators.state.event_index import EventIndex
from temporal.operators.state.keys import KeyTable
from temporal.operators.windows.aware_operator import ContextAwareOperator
from temporal.operators.windows.calculators import Aggregation, Application
from temporal.operators.windows.geometry.base import Geometry, Outline
from temporal.operators.windows.geometry.build import geometry_of
from temporal.operators.windows.geometry.context_aware import ContextAware, settled_without_events
from temporal.operators.windows.geometry.context_free import ContextFree
from temporal.operators.windows.geometry.grid import Grid
from temporal.operators.windows.geometry.sessions import WHOLE_SESSIONS, Sessions
from temporal.operators.windows.horizon import OpenEvents
from temporal.operators.windows.hosts import Host, IncrementalHost, Reuse
from temporal.operators.windows.members import Calculator
from temporal.operators.windows.operator import WindowOperator
from temporal.operators.windows.policy import Policy
from temporal.operators.windows.session_store import SessionStore
from temporal.operators.windows.slicers import ContextFreeSlicer, GridSlicer, Slicer
from temporal.operators.windows.slices import SliceStore
from temporal.operators.windows.stores import EventStore, Store
from temporal.query.modules import ModuleRef
from temporal.query.nodes import Revisions
from temporal.query.window_node import Window
from temporal.query.windows import Delimited, Session, Snapshot, UserWindow, context_aware_type


def build_window(node: Window, upstream: Shape, emit: str, max_windows: int, workers: int) -> Operator:
    if reference := context_aware_type(node.spec):
        return _build_context_aware(node, reference, upstream, emit, max_windows, workers)
    keys = KeyTable(upstream.schema, node.keys)
    clock, order = upstream.clock, EventOrder.of(upstream.schema, node.order_by)
    geometry = geometry_of(node.spec, clock, node.members, max_windows)
    policy, arguments = (_policy(node, geometry, clock, emit), Arguments(upstream.schema, node.argument_columns, order))
    open_events = None
    if isinstance(geometry, Grid) or (isinstance(geometry, ContextFree) and geometry.stops_at_horizon):
        open_events = OpenEvents(geometry)
    retractable = node.input.traits(emit).revisions != Revisions.NONE
    stored = _stored_columns(node, upstream.schema, order)
    store: Store
    if node.strategy == "indexed":
        store = _event_store(node, upstream, geometry, policy, workers)
    elif isinstance(node.spec, Session):
        store = SessionStore(keys, clock.ticks(node.spec.gap, "gap"), Combiner(dict(node.aggregates), arguments))
        geometry = Sessions(WHOLE_SESSIONS)
    else:
        slicer = _slicer(geometry, halves=emit == "final" and not retractable and type(geometry) is Grid)
        store = SliceStore(slicer, Combiner(dict(node.aggregates), arguments), stored if retractable else None)
        # A slice's own lifetime already says which windows it is in.
        if isinstance(geometry, ContextFree):
            geometry = ContextFree(geometry.timetable, "overlap", stops_at_horizon=geometry.stops_at_horizon)
        else:
            geometry = geometry_of(node.spec, clock, "overlap", max_windows)
    general = WindowOperator(_output_shape(keys, store, clock), keys, geometry, store, policy, open_events)
    if node.strategy == "sliced" and type(geometry) is Grid:
        combiner = Combiner(dict(node.aggregates), arguments)
        if can_speculate(node, emit, geometry, combiner):
            return SpeculativeRing(node, upstream, geometry, combiner, general)
    return SnapshotSweep(node, upstream, general, workers) if can_sweep(node, upstream) else general


def _build_context_aware(
    node: Window, reference: ModuleRef, upstream: Shape, emit: str, max_windows: int, workers: int
) -> Operator:
    keys, order = KeyTable(upstream.schema, node.keys), EventOrder.of(upstream.schema, node.order_by)
    window_type, traits = ContextAware(reference, upstream, order, max_windows), node.input.traits(emit)
    policy = _policy(node, window_type, upstream.clock, emit)
    store = _event_store(node, upstream, window_type, policy, workers)
    shape = _output_shape(keys, store, upstream.clock)
    return ContextAwareOperator(
        shape, keys, window_type, store, policy, members=node.members, ends_move=traits.ends_move
    )


def _event_store(node: Window, upstream: Shape, geometry: Outline, policy: Policy, workers: int) -> EventStore:
    order = EventOrder.of(upstream.schema, node.order_by)
    arguments, flag = Arguments(upstream.schema, node.argument_columns, order), _delimiter(node, upstream.schema)
    retractable = node.input.traits(policy.emit).revisions != Revisions.NONE
    if node.pattern:
        matcher = Matcher(node.pattern, upstream, workers)
        return MatchStore(EventIndex(matcher.stored, retractable=retractable, flag=flag), matcher, order)
    index = EventIndex(_stored_columns(node, upstream.schema, order), retractable=retractable, flag=flag)
    return EventStore(index, _calculator(node, upstream, arguments, geometry, policy), order)


def _output_shape(keys: KeyTable, store: Store, clock: Clock) -> Shape:
    return Shape(pa.schema([*map(keys.schema.field, columns.visible(keys.names)), *store.schema]), clock)


def _slicer(geometry: Geometry, *, halves: bool) -> Slicer:
    if isinstance(geometry, ContextFree):
        return ContextFreeSlicer(geometry)
    return GridSlicer(geometry, halves=halves) if isinstance(geometry, Grid) else Slicer()


def _delimiter(node: Window, schema: pa.Schema) -> str | None:
    if not isinstance(node.spec, Delimited):
        return None
    name = node.argument_columns[node.spec.condition]
    if schema.field(name).type not in (pa.bool_(), pa.null()):
        raise QueryError(f"The condition of {node.spec} is {schema.field(name).type}, not true or false.")
    return name


def _policy(node: Window, geometry: Outline, clock: Clock, emit: str) -> Policy:
    ends_move, by_end = node.input.traits(emit).ends_move, node.membership == "end"
    sees_moving_ends = node.time_sensitive and node.clip in ("left", "none") and ends_move and not by_end
    expires = node.expire is not None and geometry.waits_for_events
    return Policy(
        emit,
        lag=max(geometry.lag, int(by_end and ends_move)),
        stamping=node.stamping,
        runs_with_cti=node.runs_with_cti,
        shows_begun=isinstance(node.spec, Snapshot) or node.stamping == "time_bound",
        running_results=node.stamping == "time_bound" and geometry.is_fixed and not node.time_sensitive,
        windows_repeat=geometry.counts_events,
        starts_repeat=isinstance(node.spec, UserWindow),
        clip=node.clip if node.time_sensitive else None,
        sees_moving_ends=sees_moving_ends,
        keeps_moving_ends=node.pattern is not None and ends_move,
        expire=clock.ticks(node.expire, "expire") if node.expire is not None and expires else None,
        expiry_waits_for_ends=expires
        and (sees_moving_ends or by_end or (node.time_sensitive and isinstance(node.spec, Delimited))),
        module=node.udo.name if node.udo and node.module_sets_lifetimes else "",
        first_whole=node.first_whole,
        stripe=node.stripe,
    )


def _calculator(node: Window, upstream: Shape, arguments: Arguments, geometry: Outline, policy: Policy) -> Calculator:
    def host_for(feed: Feed, finish: Callable[[Any], Any]) -> Host:
        settings = feed, node.clip, upstream.clock.ticks_per_second, finish
        if not feed.module.incremental:
            return Host(*settings)
        if not feed.module.time_sensitive and (policy.running_results or not geometry.is_fixed):
            return IncrementalHost(*settings, Reuse.NEIGHBOUR)
        # The state of an open span that a context-aware type withdraws would never be freed.
        keeps_states = policy.corrects and not isinstance(geometry, ContextAware)
        return IncrementalHost(*settings, Reuse.OWN if keeps_states else Reuse.NEVER)

    if node.udo:
        return Application(node.udo, upstream.schema, node.keys, arguments.order, host_for)
    return Aggregation(dict(node.aggregates), arguments, host_for)


def _stored_columns(node: Window, schema: pa.Schema, order: EventOrder) -> pa.Schema:
    reads = node.reads
    wanted = {*(schema.names if reads is None else reads), *(order.columns if node.needs_order else ())}
    if reads is None:
        wanted -= set(node.keys) - set(columns.visible(node.keys))
    return pa.schema([field for field in schema if field.name in wanted])


def earliest_window_start(node: Window, clock: Clock, time: int) -> int:
    """The earliest start of a window whose members all start at or after this time."""
    if reference := context_aware_type(node.spec):
        return settled_without_events(reference, clock, moved(time, -int(node.members == "end")))
    geometry = geometry_of(node.spec, clock, node.members)
    return geometry.first_start(time - geometry.lag)
