"""A query that starts late reports only the windows that lie after all that it missed."""

from collections.abc import Mapping
from typing import NamedTuple

import attrs
import numpy as np

from temporal.model.time import BEGINNING, INFINITY, Clock, Duration, moved
from temporal.operators.windows.geometry.build import geometry_of
from temporal.operators.windows.geometry.context_free import ContextFree
from temporal.operators.windows.geometry.grid import Grid
from temporal.query import nodes, sequences
from temporal.query.binary import BandJoin
from temporal.query.window_node import Window
from temporal.query.windows import Session, context_aware_type


class Missed(NamedTuple):
    """The events that a query never saw start before the one time, and end by the other, if they end at all."""

    starts: int = BEGINNING
    ends: int = BEGINNING

    def moved(self, ticks: int) -> "Missed":
        return Missed(moved(self.starts, ticks), moved(self.ends, ticks))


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
            missed[node] = Missed(*[_last_partial_end(node, first, clock)] * 2)
        else:
            missed[node] = _after(node, upstream, clock)
    return done[plan]


def _first_whole(window: Window, missed: Missed, clock: Clock, emit: str) -> int:
    if isinstance(window.spec, Session):
        reach = clock.ticks(window.spec.gap, "gap") - window.input.traits(emit).only_points
        return moved(missed.ends, reach + 1)
    by_start = window.membership == "start" or (window.spec.sets_members and window.membership != "end")
    return missed.starts if by_start else missed.ends


def _last_partial_end(window: Window, first_whole: int, clock: Clock) -> int:
    geometry = None if context_aware_type(window.spec) else geometry_of(window.spec, clock, window.members)
    first = np.array([first_whole])
    if isinstance(geometry, Grid):
        return int(geometry.ends(geometry.first_starting_from(first) - 1)[0])
    if isinstance(geometry, ContextFree) and geometry.next_span(first)[0][0] < first_whole:
        geometry.timetable.cover(first, first + 1)
        return min(int(geometry.timetable.ends(geometry.timetable.first_starting_from(first) - 1)[0]), INFINITY - 1)
    return first_whole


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
