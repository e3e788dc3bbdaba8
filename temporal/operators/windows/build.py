"""Puts a window operator together for a plan node."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Shape
from temporal.model.errors import QueryError
from temporal.model.ordering import EventOrder
from temporal.model.time import Clock
from temporal.operators.aggregates.combiner import Arguments, Combiner
from temporal.operators.feeds import Feed
from temporal.operators.state.event_index import EventIndex
from temporal.operators.state.keys import KeyTable
from temporal.operators.windows.calculators import Aggregation, Application
from temporal.operators.windows.geometry.base import Geometry
from temporal.operators.windows.geometry.build import geometry_of
from temporal.operators.windows.geometry.grid import Grid
from temporal.operators.windows.geometry.sessions import WHOLE_SESSIONS, Sessions
from temporal.operators.windows.horizon import OpenEvents
from temporal.operators.windows.hosts import Host, IncrementalHost, Reuse
from temporal.operators.windows.members import Calculator
from temporal.operators.windows.operator import WindowOperator
from temporal.operators.windows.policy import Policy
from temporal.operators.windows.session_store import SessionStore
from temporal.operators.windows.slicers import GridSlicer, Slicer
from temporal.operators.windows.slices import SliceStore
from temporal.operators.windows.stores import EventStore, Store
from temporal.query.nodes import Revisions
from temporal.query.window_node import Window
from temporal.query.windows import Delimited, Session, Snapshot


def build_window(node: Window, upstream: Shape, emit: str, max_windows: int) -> WindowOperator:
    keys = KeyTable(upstream.schema, node.keys)
    clock, order = upstream.clock, EventOrder.of(upstream.schema, node.order_by)
    geometry = geometry_of(node.spec, clock, node.members, max_windows)
    policy, arguments = (_policy(node, geometry, clock, emit), Arguments(upstream.schema, node.argument_columns, order))
    open_events = OpenEvents(geometry) if isinstance(geometry, Grid) else None
    retractable = node.input.traits(emit).revisions != Revisions.NONE
    stored = _stored_columns(node, upstream.schema, order)
    store: Store
    if node.strategy == "indexed":
        index = EventIndex(stored, retractable=retractable, flag=_delimiter(node, upstream.schema))
        store = EventStore(index, _calculator(node, upstream, arguments, geometry, policy), order)
    elif isinstance(node.spec, Session):
        store = SessionStore(keys, clock.ticks(node.spec.gap, "gap"), Combiner(dict(node.aggregates), arguments))
        geometry = Sessions(WHOLE_SESSIONS)
    else:
        slicer = GridSlicer(geometry) if isinstance(geometry, Grid) else Slicer()
        store = SliceStore(slicer, Combiner(dict(node.aggregates), arguments), stored if retractable else None)
        # A slice's own lifetime already says which windows it is in.
        geometry = geometry_of(node.spec, clock, "overlap", max_windows)
    fields = [*map(keys.schema.field, columns.visible(keys.names)), *store.schema]
    return WindowOperator(Shape(pa.schema(fields), clock), keys, geometry, store, policy, open_events)


def _delimiter(node: Window, schema: pa.Schema) -> str | None:
    if not isinstance(node.spec, Delimited):
        return None
    name = node.argument_columns[node.spec.condition]
    if schema.field(name).type not in (pa.bool_(), pa.null()):
        raise QueryError(f"The condition of {node.spec} is {schema.field(name).type}, not true or false.")
    return name


def _policy(node: Window, geometry: Geometry, clock: Clock, emit: str) -> Policy:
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
        clip=node.clip if node.time_sensitive else None,
        sees_moving_ends=sees_moving_ends,
        expire=clock.ticks(node.expire, "expire") if node.expire is not None and expires else None,
        expiry_waits_for_ends=expires
        and (sees_moving_ends or by_end or (node.time_sensitive and isinstance(node.spec, Delimited))),
        module=node.udo.name if node.udo and node.module_sets_lifetimes else "",
    )


def _calculator(node: Window, upstream: Shape, arguments: Arguments, geometry: Geometry, policy: Policy) -> Calculator:
    def host_for(feed: Feed, finish: Callable[[Any], Any]) -> Host:
        settings = feed, node.clip, upstream.clock.ticks_per_second, finish
        if not feed.module.incremental:
            return Host(*settings)
        if not feed.module.time_sensitive and (policy.running_results or not geometry.is_fixed):
            return IncrementalHost(*settings, Reuse.NEIGHBOUR)
        return IncrementalHost(*settings, Reuse.OWN if policy.corrects else Reuse.NEVER)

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
    geometry = geometry_of(node.spec, clock, node.members)
    return geometry.first_start(time - geometry.lag)
