"""Puts a window operator together for a plan node."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Shape
from temporal.model.ordering import EventOrder
from temporal.model.time import INFINITY, Clock
from temporal.operators.aggregates.combiner import Arguments, Combiner
from temporal.operators.feeds import Feed
from temporal.operators.state.keys import KeyTable
from temporal.operators.windows.calculators import Aggregation, Application
from temporal.operators.windows.geometry.base import Geometry
from temporal.operators.windows.geometry.counts import CountByEnd, CountByStart
from temporal.operators.windows.geometry.grid import Grid
from temporal.operators.windows.geometry.snapshots import Snapshots
from temporal.operators.windows.horizon import OpenEvents
from temporal.operators.windows.hosts import Host, IncrementalHost, Reuse
from temporal.operators.windows.operator import WindowOperator
from temporal.operators.windows.policy import Policy
from temporal.operators.windows.slicers import GridSlicer, Slicer
from temporal.operators.windows.slices import SliceStore
from temporal.operators.windows.stores import EventStore, Store
from temporal.query.nodes import Revisions
from temporal.query.window_node import Window
from temporal.query.windows import Count, Hopping, Snapshot


def build_window(node: Window, upstream: Shape, emit: str, max_windows: int) -> WindowOperator:
    keys = KeyTable(upstream.schema, node.keys)
    # A slice's own lifetime already says which windows it is in.
    geometry = _geometry(
        node, upstream.clock, node.members if node.strategy == "indexed" else "overlap", max_windows
    )
    by_event = _geometry(node, upstream.clock, node.members, max_windows)
    policy = _policy(node, geometry, upstream.clock, emit)
    store = _store(node, upstream, by_event, policy)
    fields = [*map(keys.schema.field, columns.visible(keys.names)), *store.schema]
    open_events = OpenEvents(by_event) if isinstance(by_event, Grid) else None
    return WindowOperator(
        Shape(pa.schema(fields), upstream.clock), keys, geometry, store, policy, open_events
    )


def _geometry(node: Window, clock: Clock, members: str, max_windows: int) -> Geometry:
    match node.spec:
        case Hopping(size, hop, offset):
            lengths = {"size": size, "hop": hop, "offset": offset}
            size_ticks, hop_ticks, offset_ticks = (
                clock.ticks(d, f"the window's {n}") for n, d in lengths.items()
            )
            return Grid(
                size_ticks, hop_ticks, offset_ticks, members, label=str(node.spec), max_windows=max_windows
            )
        case Snapshot():
            return Snapshots(members)
        case Count(n, by):
            return CountByStart(int(n)) if by == "start" else CountByEnd(int(n))
    raise AssertionError(node.spec)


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
        clip=node.clip if node.time_sensitive else None,
        sees_moving_ends=sees_moving_ends,
        expire=clock.ticks(node.expire, "expire") if node.expire is not None and expires else None,
        expiry_waits_for_ends=expires and (sees_moving_ends or by_end),
        module=node.udo.name if node.udo and node.module_sets_lifetimes else "",
    )


def _store(node: Window, upstream: Shape, geometry: Geometry, policy: Policy) -> Store:
    order = EventOrder.of(upstream.schema, node.order_by)
    arguments = Arguments(upstream.schema, node.argument_columns, order)
    retractable = node.input.traits(policy.emit).revisions != Revisions.NONE
    stored = _stored_columns(node, upstream.schema, order)
    if node.strategy != "indexed":
        slicer = GridSlicer(geometry) if isinstance(geometry, Grid) else Slicer()
        return SliceStore(slicer, Combiner(dict(node.aggregates), arguments), stored if retractable else None)

    def host_for(feed: Feed, finish: Callable[[Any], Any]) -> Host:
        settings = feed, node.clip, upstream.clock.ticks_per_second, finish
        if not feed.module.incremental:
            return Host(*settings)
        if not feed.module.time_sensitive and (policy.running_results or not geometry.is_fixed):
            return IncrementalHost(*settings, Reuse.NEIGHBOUR)
        return IncrementalHost(*settings, Reuse.OWN if policy.corrects else Reuse.NEVER)

    if node.udo:
        return EventStore(
            stored,
            Application(node.udo, upstream.schema, node.keys, order, host_for),
            retractable=retractable,
        )
    return EventStore(
        stored, Aggregation(dict(node.aggregates), arguments, host_for), retractable=retractable
    )


def _stored_columns(node: Window, schema: pa.Schema, order: EventOrder) -> pa.Schema:
    reads = node.reads
    wanted = {*(schema.names if reads is None else reads), *(order.columns if node.needs_order else ())}
    if reads is None:
        wanted -= set(node.keys) - set(columns.visible(node.keys))
    return pa.schema([field for field in schema if field.name in wanted])


def earliest_window_start(node: Window, clock: Clock, time: int) -> int:
    """The earliest start of a window whose members all start at or after this time."""
    geometry = _geometry(node, clock, node.members, INFINITY)
    return geometry.first_start(time - geometry.lag)
