"""Which strategy runs a window, whether it stores events, and why.

This is the decision tree of general stream slicing: events are kept only where the algebra, the window, its measure
or retractions need them.
"""

from typing import NamedTuple

import udm
from temporal.query.aggregates import Aggregate
from temporal.query.nodes import Revisions
from temporal.query.slices import grain_of
from temporal.query.window_node import Window
from temporal.query.windows import (
    Band,
    Calendar,
    Delimited,
    Hopping,
    LastRows,
    Rows,
    Session,
    Snapshot,
    UserWindow,
    context_aware_type,
)

_NO_EVENTS = "stores no events, because the input is append-only and the aggregates commute"


class Choice(NamedTuple):
    strategy: str
    """One of "sliced", "swept" and "indexed"."""
    reason: str
    storage: str = "stores events until their windows are final"
    shares: bool = False
    """Whether it reads slices that other windows can share."""


def choose_strategy(window: Window, emit: str) -> Choice:
    spec, retractable = window.spec, window.input.traits(emit).revisions != Revisions.NONE
    if window.pattern:
        return Choice("indexed", "a pattern takes the members of each window")
    if window.udo:
        return Choice("indexed", f"the UDO {window.udo.name} takes the members of each window")
    for _, aggregate in window.aggregates:
        if not (aggregate.combines or _is_algebraic(aggregate)):
            return Choice("indexed", f"{aggregate} takes the members of each window, and cannot combine slices")
    in_order = next((each for _, each in window.aggregates if not each.combines), None)
    if (obstacle := _obstacle_to_sharing(window, emit)) is None:
        reason = "every aggregate combines partial results, so an event updates one slice"
        return Choice("sliced", reason, _storage_of_shared(window, in_order), shares=True)
    if in_order:
        return Choice("indexed", f"{in_order} is not commutative, and {obstacle}")

    storage = "stores events, because a retraction recomputes the slice that it leaves" if retractable else _NO_EVENTS
    if isinstance(spec, Snapshot) and window.members == "overlap":
        reason = "every aggregate combines partial results, so one sweep over the endpoints serves"
        return Choice("swept", reason, storage)
    if isinstance(spec, Session) and window.members != "end":
        if retractable:
            return Choice("indexed", "a retraction can split a session, which takes its events")
        reason = "every aggregate combines partial results, and sessions only fuse, so each is one slice"
        return Choice("sliced", reason, storage)
    if aware := context_aware_type(spec):
        return Choice(
            "indexed", f"{aware.name} is context-aware: a late event can split any slice, so each event is one"
        )
    if window.stamping == "time_bound":
        return Choice("indexed", "a running result is cut at each member's start")
    if isinstance(spec, Hopping | Calendar | Band | UserWindow):
        reason = "the window is context-free and every aggregate combines, so an event updates one slice"
        return Choice("sliced", reason, storage)
    return Choice("indexed", f"the window's bounds depend on single events, and {obstacle}")


def _is_algebraic(aggregate: Aggregate) -> bool:
    return aggregate.uda is not None and isinstance(aggregate.uda.module, udm.AlgebraicUDA)


def _obstacle_to_sharing(window: Window, emit: str) -> str | None:
    """Shared slices only ever grow, each event is in just one, and a window is read once."""
    traits = window.input.traits(emit)
    if traits.revisions != Revisions.NONE:
        return "its input can be retracted"
    if emit != "final" or window.stamping == "time_bound":
        return "its results go out before they are final"
    if window.stripe:
        return "it has the members of only some of its windows"
    if grain_of(window) is None:
        return f"{window.spec} has no edges that are known in advance"
    by_start = window.membership == "start" or isinstance(window.spec, Rows | LastRows)
    if not (traits.only_points or (by_start and not isinstance(window.spec, Session))):
        return "the ends of events decide which windows they are in"
    return None


def _storage_of_shared(window: Window, in_order: Aggregate | None) -> str:
    if isinstance(window.spec, Rows | LastRows):
        cause = "a late event shifts the count of all later ones"
    elif isinstance(window.spec, Delimited):
        cause = "a late delimiter splits a slice"
    elif in_order:
        cause = f"{in_order} is not commutative, and takes them in event order"
    else:
        return _NO_EVENTS
    return f"stores events until the CTI passes them, because {cause}"


def window_notes(window: Window, emit: str, optimized: bool) -> list[str]:
    """What `explain` says under a window."""
    choice = choose_strategy(window, emit) if optimized else Choice("indexed", "the optimizer is off")
    notes = [f"strategy: {choice.strategy}, because {choice.reason}", choice.storage]
    for reference in window.modules:
        module = reference.module
        flags = ("incremental", "time_sensitive", "commutative", "vectorized", "compiled", "time_bound")
        declared = [flag.replace("_", "-") for flag in flags if getattr(module, flag, False)]
        if hasattr(module, "combine"):
            declared.append("algebraic")
        if module.reads is not None:
            declared.append(f"reads [{', '.join(module.reads)}]")
        if declared:
            notes.append(f"{reference.name} declares: {', '.join(declared)}")
    if window.pattern:
        notes += window.pattern.notes(optimized=optimized)
    if window.needs_order and window.reads is not None:
        notes.append("reads only its own columns; the others are kept to settle ties in event order")
    if window.stamping == "time_bound":
        notes.append("time-bound, so every CTI passes straight through")
    if window.spec.waits_for_events and window.expire is None:
        holds = "" if isinstance(window.spec, LastRows) else "holds the CTI and "
        notes.append(f"one idle key {holds}keeps its state; group_by(..., expire=) frees it")
    if context_aware_type(window.spec) and window.expire is None:
        notes.append("an idle key with an unsettled span holds the CTI; group_by(..., expire=) frees it")
    return notes
