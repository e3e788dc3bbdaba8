"""Which strategy runs a window, whether it stores events, and why.

This is the decision tree of general stream slicing: events are kept only where the algebra, the window, its measure
or retractions need them.
"""

from typing import NamedTuple

import udm
from temporal.query.aggregates import are_invertible
from temporal.query.nodes import Revisions
from temporal.query.window_node import Window
from temporal.query.windows import Band, Calendar, Hopping, LastRows, Rows, Snapshot, UserWindow, context_aware_type


class Choice(NamedTuple):
    strategy: str
    """One of "sliced", "swept" and "indexed"."""
    reason: str
    storage: str = "stores events until their windows are final"


def choose_strategy(window: Window, emit: str) -> Choice:
    if reason := _need_of_events(window, emit):
        return Choice("indexed", reason)
    strategy, reason = "sliced", "every aggregate combines partial results, so an event updates one slice"
    if isinstance(window.spec, Snapshot):
        strategy, reason = "swept", "every aggregate combines partial results, so one sweep over the endpoints serves"
    elif isinstance(window.spec, Band | UserWindow):
        reason = "the window is context-free and every aggregate combines, so an event updates one slice"
    return Choice(strategy, reason, _storage(window, emit))


def _need_of_events(window: Window, emit: str) -> str | None:
    if window.pattern:
        return "a pattern takes the members of each window"
    if window.udo:
        return f"the UDO {window.udo.name} takes the members of each window"
    for _, aggregate in window.aggregates:
        if aggregate.needs_events:
            return f"{aggregate} takes the members of each window, and cannot combine slices"
        if not aggregate.is_commutative and window.input.traits(emit).ends_move:
            return f"{aggregate} is not commutative, and a new end can change the order of events"
    if aware := context_aware_type(window.spec):
        return f"{aware.name} is context-aware: a late event can split any slice, so each event is one"
    return None


def inverts_retractions(window: Window, emit: str) -> bool:
    """Whether a sliced window takes retracted events out of their slices, which it can find by time alone."""
    aggregates = [each for _, each in window.aggregates]
    is_grid = isinstance(window.spec, Hopping | Calendar) and not window.gives_running_results
    can = is_grid and are_invertible(aggregates) and all(each.is_commutative for each in aggregates)
    return can and window.input.traits(emit).revisions != Revisions.NONE


def _storage(window: Window, emit: str) -> str:
    if inverts_retractions(window, emit):
        return "stores no events, because the aggregates commute and their exact invert takes a retraction out"
    if window.input.traits(emit).revisions != Revisions.NONE:
        cause = "a retraction recomputes the slice that it leaves"
    elif isinstance(window.spec, Rows | LastRows):
        cause = "a late event shifts the count of all later ones"
    elif in_order := next((each for _, each in window.aggregates if not each.is_commutative), None):
        cause = f"{in_order} is not commutative, and takes them in event order"
    else:
        return "stores no events, because the input is append-only and the aggregates commute"
    return f"stores events until the CTI passes them, because {cause}"


def window_notes(window: Window, emit: str, optimized: bool) -> list[str]:
    """What `explain` says under a window."""
    choice = choose_strategy(window, emit) if optimized else Choice("indexed", "the optimizer is off")
    notes = [f"strategy: {choice.strategy}, because {choice.reason}", choice.storage]
    for reference in window.modules:
        module = reference.module
        flags = ("incremental", "time_sensitive", "commutative", "vectorized", "compiled", "exact_invert", "time_bound")
        declared = [flag.replace("_", "-") for flag in flags if getattr(module, flag, False)]
        if hasattr(module, "combine"):
            declared.append("algebraic")
        if isinstance(module, udm.MergeableUDA):
            declared.append("mergeable")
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
