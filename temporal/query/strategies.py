"""Which strategy runs a window, and why."""

from temporal.query.nodes import Revisions
from temporal.query.window_node import Window
from temporal.query.windows import Band, Calendar, Hopping, LastRows, Session, Snapshot, UserWindow, context_aware_type


def choose_strategy(window: Window, emit: str) -> tuple[str, str]:
    """Returns "sliced", "swept" or "indexed", and the reason."""
    if window.udo:
        return "indexed", f"the UDO {window.udo.name} takes the members of each window"
    for _, aggregate in window.aggregates:
        if not aggregate.combines:
            return "indexed", f"{aggregate} takes the members of each window, and cannot combine slices"
    if isinstance(window.spec, Snapshot) and window.members == "overlap":
        return "swept", "every aggregate combines partial results, so one sweep over the endpoints serves"
    if isinstance(window.spec, Session) and window.members != "end":
        if window.input.traits(emit).revisions != Revisions.NONE:
            return "indexed", "a retraction can split a session, which takes its events"
        return ("sliced", "every aggregate combines partial results, and sessions only fuse, so each is one slice")
    if aware := context_aware_type(window.spec):
        return "indexed", f"{aware.name} is context-aware: a late event can split any slice, so each event is one"
    if isinstance(window.spec, Band | UserWindow):
        return "sliced", "the window is context-free and every aggregate combines, so an event updates one slice"
    if not isinstance(window.spec, Hopping | Calendar):
        return "indexed", "the members of these windows depend on single events"
    if window.stamping == "time_bound":
        return "indexed", "a running result is cut at each member's start"
    return "sliced", "every aggregate combines partial results, so an event updates one slice"


def window_notes(window: Window, emit: str, optimized: bool) -> list[str]:
    """What `explain` says under a window."""
    reason = choose_strategy(window, emit)[1] if optimized else "the optimizer is off"
    notes = [f"strategy: {window.strategy}, because {reason}"]
    if window.strategy != "indexed":
        retractable = window.input.traits(emit).revisions != Revisions.NONE
        notes.append(
            "stores events, because a retraction recomputes the slice that it leaves"
            if retractable
            else "stores no events, because the input is append-only"
        )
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
