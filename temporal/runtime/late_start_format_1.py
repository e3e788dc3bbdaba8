"""How the first release planned a query that started late. Its snapshots hold the state of those plans."""

from collections.abc import Mapping

import attrs

from temporal.model.time import Clock, Duration, moved
from temporal.query import nodes, sequences
from temporal.query.binary import BandJoin
from temporal.query.window_node import Window
from temporal.query.windows import Session
from temporal.runtime.late_start import Missed, last_partial_end


def whole_windows_only(plan: nodes.Node, sources: Mapping[str, Missed], clock: Clock, emit: str) -> nodes.Node:
    """The plan, with each window told where the first whole one can start."""
    missed: dict[nodes.Node, Missed] = {}
    done: dict[nodes.Node, nodes.Node] = {}
    for node in plan.walk():
        done[node] = node.with_inputs(*(done[each] for each in node.inputs))
        if isinstance(node, nodes.Source):
            missed[node] = sources.get(node.name, Missed())
            continue
        missed[node] = upstream = Missed(*map(max, zip(*(missed[each] for each in node.inputs), strict=True)))
        if upstream == Missed():
            continue
        if isinstance(node, Window):
            first = _first_whole(node, upstream, clock, emit)
            done[node] = attrs.evolve(node, input=done[node.input], first_whole=first)
            end = last_partial_end(node, first, clock)
            missed[node] = Missed(*[first if end is None else end] * 2)
        else:
            missed[node] = _after(node, upstream, clock)
    return done[plan]


def _first_whole(window: Window, missed: Missed, clock: Clock, emit: str) -> int:
    if isinstance(window.spec, Session):
        reach = clock.ticks(window.spec.gap, "gap") - window.input.traits(emit).only_points
        return moved(missed.ends, reach + 1)
    by_start = window.membership == "start" or (window.spec.sets_members and window.membership != "end")
    return missed.starts if by_start else missed.ends


def _after(node: nodes.Node, missed: Missed, clock: Clock) -> Missed:
    def ticks(duration: Duration) -> int:
        return clock.ticks(duration, "a duration")

    match node:
        case nodes.ShiftTime(by=by):
            return missed.moved(ticks(by))
        case nodes.WithDuration(duration=Duration() as duration):
            return Missed(missed.starts, moved(missed.starts, ticks(duration) - 1))
        case nodes.ToPoints(at=at):
            return Missed(*[missed.starts if at == "start" else missed.ends] * 2)
        case sequences.SkipFirst(duration=duration):
            return missed.moved(ticks(duration))
        case sequences.DistinctWithin(within=within):
            return missed.moved(ticks(within))
        case BandJoin(before=before, after=after):
            return missed.moved(max(ticks(before), ticks(after), 0))
    return missed
