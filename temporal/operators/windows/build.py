"""Puts the operators of a window together from its plan nodes."""

import functools
from collections.abc import Callable, Collection
from typing import Any

import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Shape
from temporal.model.errors import QueryError
from temporal.model.ordering import EventOrder
from temporal.model.time import Clock, moved
from temporal.operators.aggregates.combiner import Arguments, Combiner
from temporal.operators.module_input import ModuleInput
from temporal.operators.spans.lifetimes import points_at_starts
from temporal.operators.windows.assigners.base import WindowAssigner
from temporal.operators.windows.assigners.build import assigner_of
from temporal.operators.windows.assigners.context_aware import ContextAware, settled_without_events
from temporal.operators.windows.assigners.running import OpenSnapshots, RunningResults, TimedRunningResults
from temporal.operators.windows.context_aware import ContextAwareReader
from temporal.operators.windows.indexed.calculators import Aggregation, Application
from temporal.operators.windows.indexed.incremental import RollingState, StatePerWindow
from temporal.operators.windows.indexed.invoker import ModuleInvoker
from temporal.operators.windows.members import Calculator
from temporal.operators.windows.operator import WindowOperator
from temporal.operators.windows.policy import Policy
from temporal.operators.windows.reader import WindowReader
from temporal.operators.windows.slices.order import BY_START, UNRANKED
from temporal.operators.windows.slices.store import SliceStore, StoreLayout
from temporal.operators.windows.slices.table import DELIMITERS, SIZE
from temporal.operators.windows.slicing import SlicingOperator
from temporal.query.nodes import Revisions
from temporal.query.per_key import settling_column
from temporal.query.slices import Slices, grain_of
from temporal.query.window_node import Window
from temporal.query.windows import Delimited, Snapshot, UserWindow, context_aware_type

StoreFor = Callable[[pa.Schema], SliceStore]
"""Makes a window's store, which keeps these columns of its events."""

_RANKS = {"ticks": BY_START, "rows": SIZE, "delimiters": DELIMITERS}
_ROW_TIES = "the members of a row window"


def build_slices(node: Slices, upstream: Shape, emit: str) -> SlicingOperator:
    order, traits = EventOrder.of(upstream.schema, node.order_by), node.input.traits(emit)
    aggregates = {f"{columns.HIDDEN}{number}": each for number, each in enumerate(node.aggregates)}
    arguments = Arguments(upstream.schema, dict(node.arguments), order)
    combiner, as_points = Combiner(aggregates, arguments), node.as_points
    read = {name for each in node.aggregates for name in arguments.reads(each)}
    layout = StoreLayout(
        _among(upstream.schema, {*read, node.delimiter, *(order.columns if node.reads_order else ())}),
        traits.revisions != Revisions.NONE,
        traits.ends_move and not as_points,
        order=order if node.in_order else None,
        ties=_ROW_TIES if node.grain == "rows" else None,
        rank_by=_RANKS.get(node.grain, UNRANKED),
        delimiter=node.delimiter,
        revives=not node.delimiter,
        inverts=node.inverts,
        settles_by=settling_column(node),
    )
    store = SliceStore(upstream, node.keys, combiner, layout)
    calculator = Aggregation(
        aggregates, arguments, combiner.schema, functools.partial(_listing_invoker, "none", upstream.clock)
    )
    slices = SlicingOperator(store, calculator, points_at_starts if as_points else None)
    # A late query would find events there that were open when it started, and rows would be counted from before that.
    slices.serves_late_starters = (traits.only_points or as_points) and node.grain != "rows"
    return slices


def build_window(
    node: Window,
    upstream: Shape,
    emit: str,
    max_windows: int,
    own_slices: Callable[[StoreFor], SlicingOperator] | None = None,
) -> WindowOperator:
    """`own_slices` is for a window with a pattern, which brings its own calculator."""
    assigner = _assigner(node, upstream, max_windows)
    policy, keys = _policy(node, assigner, upstream.clock, emit), columns.visible(node.keys)

    def reader_for(slices: SlicingOperator) -> WindowReader:
        if isinstance(assigner, ContextAware):
            return ContextAwareReader(slices.store, assigner, slices.calculator, policy)
        return WindowReader(slices.store, assigner, slices.calculator, policy)

    if isinstance(node.input, Slices):
        origins = {name: name for name in keys}
        origins |= {name: f"{columns.HIDDEN}{node.input.aggregates.index(each)}" for name, each in node.aggregates}
        types = {name: upstream.schema.field(origin).type for name, origin in origins.items()}
        return WindowOperator(Shape(pa.schema(types), upstream.clock), origins, reader_for, node.first_whole)

    arguments = Arguments(upstream.schema, node.argument_columns, EventOrder.of(upstream.schema, node.order_by))
    store_for = functools.partial(_indexed_store, node, upstream, arguments, assigner, emit)
    if own_slices:
        slices = own_slices(store_for)
    else:
        store = store_for(_stored_columns(node, upstream.schema, arguments.order))
        invoker_for = functools.partial(_invoker, node, store, assigner, policy)
        calculator: Calculator
        if node.udo:
            calculator = Application(node.udo, upstream.schema, node.keys, invoker_for)
        else:
            calculator = Aggregation(dict(node.aggregates), arguments, store.combiner.schema, invoker_for)
        slices = SlicingOperator(store, calculator)
    return WindowOperator(
        slices.shape, {name: name for name in slices.shape.schema.names}, reader_for, node.first_whole, slices
    )


def earliest_window_start(node: Window, clock: Clock, time: int) -> int:
    """The earliest start of a window whose members all start at or after this time."""
    if reference := context_aware_type(node.spec):
        return settled_without_events(reference, clock, moved(time, -int(node.members == "end")))
    assigner = assigner_of(node.spec, clock, node.members)
    return assigner.first_start(time - assigner.lag)


def _assigner(node: Window, upstream: Shape, max_windows: int) -> WindowAssigner:
    if reference := context_aware_type(node.spec):
        return ContextAware(reference, upstream, node.members, max_windows)
    assigner = assigner_of(node.spec, upstream.clock, node.members, max_windows)
    if not node.gives_running_results:
        return OpenSnapshots(node.members) if node.hides_later_ends else assigner
    return (TimedRunningResults if node.hides_later_ends else RunningResults)(assigner)


def _indexed_store(
    node: Window, upstream: Shape, arguments: Arguments, assigner: WindowAssigner, emit: str, schema: pa.Schema
) -> SliceStore:
    traits, delimiter = node.input.traits(emit), None
    if isinstance(node.spec, Delimited):
        delimiter = node.argument_columns[node.spec.condition]
        if (kind := upstream.schema.field(delimiter).type) not in (pa.bool_(), pa.null()):
            raise QueryError(f"The condition of {node.spec} is {kind}, not true or false.")
    layout = StoreLayout(
        schema,
        traits.revisions != Revisions.NONE,
        traits.ends_move,
        keeps_events=True,
        order=arguments.order if node.needs_order else None,
        ties=_ROW_TIES if assigner.counts_events else f"the pattern {node.pattern.text!r}" if node.pattern else None,
        rank_by=_RANKS.get(grain_of(node), UNRANKED),
        delimiter=delimiter,
        sees_ends=node.time_sensitive and not node.hides_later_ends,
        revives=not (node.goes_by_starts or delimiter),
        settles_by=settling_column(node),
    )
    sliced = {name: each for name, each in node.aggregates if not each.needs_events}
    return SliceStore(upstream, node.keys, Combiner(sliced, arguments, dict(node.aggregates).values()), layout)


def _invoker(
    node: Window,
    store: SliceStore,
    assigner: WindowAssigner,
    policy: Policy,
    feed: ModuleInput,
    finish: Callable[[Any], Any],
) -> ModuleInvoker:
    if feed.module.incremental and not feed.module.time_sensitive and (policy.running_results or not assigner.is_fixed):
        return RollingState(feed, finish, store)
    if feed.module.incremental and policy.corrects and not (assigner.counts_events or node.hides_later_ends):
        return StatePerWindow(feed, node.clip, store.clock.for_modules(), finish, assigner.members)
    return _listing_invoker(node.clip, store.clock, feed, finish)


def _listing_invoker(clip: str, clock: Clock, feed: ModuleInput, finish: Callable[[Any], Any]) -> ModuleInvoker:
    return ModuleInvoker(feed, clip, clock.for_modules(), finish)


def _policy(node: Window, assigner: WindowAssigner, clock: Clock, emit: str) -> Policy:
    ends_move, by_end = node.input.traits(emit).ends_move, node.membership == "end"
    sees_ends = node.time_sensitive and not node.hides_later_ends
    sees_moving_ends = sees_ends and node.clip in ("left", "none") and ends_move and not by_end
    expires = node.expire is not None and assigner.waits_for_events
    return Policy(
        emit,
        lag=max(assigner.lag, int(by_end and ends_move)),
        stamping=node.stamping,
        runs_with_cti=node.runs_with_cti,
        shows_begun=isinstance(node.spec, Snapshot) or node.stamping == "time_bound",
        running_results=node.gives_running_results,
        cuts_at_ends=node.gives_running_results and node.hides_later_ends,
        windows_repeat=assigner.counts_events,
        starts_repeat=isinstance(node.spec, UserWindow),
        clip=node.clip if sees_ends else None,
        sees_moving_ends=sees_moving_ends,
        keeps_moving_ends=node.pattern is not None and ends_move,
        expire=clock.ticks(node.expire, "expire") if node.expire is not None and expires else None,
        expiry_waits_for_ends=expires
        and (sees_moving_ends or by_end or (node.time_sensitive and isinstance(node.spec, Delimited))),
        module=node.udo.name if node.udo and node.module_sets_lifetimes else "",
        stripe=node.stripe,
    )


def _stored_columns(node: Window, schema: pa.Schema, order: EventOrder) -> pa.Schema:
    reads = node.reads
    wanted = {*(schema.names if reads is None else reads), *(order.columns if node.needs_order else ())}
    if reads is None:
        wanted -= set(node.keys) - set(columns.visible(node.keys))
    return _among(schema, wanted)


def _among(schema: pa.Schema, names: Collection[str | None]) -> pa.Schema:
    return pa.schema([field for field in schema if field.name in names])
