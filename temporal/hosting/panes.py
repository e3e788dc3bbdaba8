"""Rewrites a window so that each partition combines its own events, and only the partial results are shuffled.

A pane is a span that no window's edge divides, so its partial result stands for its events in all their windows.
A part of a session stands for its events likewise.

    events -> [a tumbling window of panes] -> points -> shuffle -> [the window, merging] -> [finishing]
    events -> [sessions, with a tick less of gap]    -> shuffle -> [sessions, with that tick] -> [finishing]
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import attrs
import pyarrow as pa

from temporal.model.batch import Shape
from temporal.model.time import NANOSECONDS, Clock, Duration
from temporal.query import steps
from temporal.query.aggregates import Aggregate
from temporal.query.expressions import Expr, as_term, col
from temporal.query.nodes import Node, Revisions, ShiftTime, Source, ToPoints, Transform
from temporal.query.numbering import NumberRows
from temporal.query.terms import Column, Term
from temporal.query.window_node import Window
from temporal.query.windows import Calendar, Hopping, Session, WindowSpec, altered

_HALF = 1 << 32


class Panes(NamedTuple):
    partial: Window
    merging: Window
    """It has the window's own input still. It takes any events that stand for some of those, with their partials."""
    finishing: tuple[steps.Step, ...]

    @property
    def in_engines(self) -> Window | None:
        """The merging window over the partial one, unless that would count an event twice."""
        if isinstance(self.partial.spec, Session):
            return attrs.evolve(self.merging, input=self.partial)
        if not _has_one_pane_for_each_event(self.merging):
            return None
        return attrs.evolve(self.merging, input=ToPoints(self.partial, "start"), members="overlap")


def split_at_panes(window: Window, shape_of: Callable[[Node], Shape]) -> Panes | None:
    specs = _specs(window, shape_of(window.input).clock)
    if specs is None or not window.aggregates or window.expire is not None or window.stamping == "time_bound":
        return None
    if window.input.traits("final").revisions != Revisions.NONE:
        return None
    parts, results = _Parts(window.keys), {key: col(key) for key in window.keys}
    for name, aggregate in window.aggregates:
        if aggregate.is_mergeable:
            results[name] = parts.merged(attrs.evolve(aggregate, phase="partial"))
            continue
        arguments = tuple((f"argument {number}", term) for number, term in enumerate(aggregate.arguments))
        types = shape_of(Transform(window.input, (steps.Project(arguments, False),))).visible.schema.types
        if aggregate.uda or (result := parts.result_of(aggregate, *types)) is None:
            return None
        results[name] = result
    partial = Window(window.input, window.keys, specs[0], members="start", aggregates=parts.partial)
    merging = attrs.evolve(window, spec=specs[1], order_by=None, aggregates=parts.merging)
    finishing = steps.Project(tuple((name, as_term(each)) for name, each in results.items()), False)
    return Panes(partial, merging, (finishing,))


def _specs(window: Window, clock: Clock) -> tuple[WindowSpec, WindowSpec] | None:
    """The specs of the window that gives partial results and of the one that merges them."""
    spec = window.spec
    if isinstance(spec, Hopping):
        length = Duration(math.gcd(spec.size.amount, spec.hop.amount), spec.size.timed)
        return altered(spec, size=length, hop=length), spec
    if isinstance(spec, Session) and window.members != "end":
        tick = Duration(NANOSECONDS[clock.unit or "ns"], spec.gap.timed)
        shorter = Duration(spec.gap.amount - tick.amount, tick.timed)
        # A part of one tick would pass for a point, which reaches from its start.
        return (Session(shorter), Session(tick)) if shorter.amount > tick.amount else None
    return (spec, spec) if isinstance(spec, Calendar) else None


def _has_one_pane_for_each_event(window: Window) -> bool:
    traits = window.input.traits("final")
    # An open event that starts beyond the horizon has windows only by a rule that a point does not follow.
    is_from_source = all(
        isinstance(each, Transform | ShiftTime | NumberRows) or type(each) is Source for each in window.input.walk()
    )
    return traits.only_points or (window.members == "start" and (is_from_source or not traits.may_be_open))


def _merging(partial: Aggregate, outcomes: Column) -> Aggregate:
    if partial.uda:
        return attrs.evolve(partial, arguments=(outcomes,), as_tuples=False, has_marker=False, phase="final")
    return Aggregate("sum" if partial.function == "count" else partial.function, (outcomes,))


class _Parts:
    """The aggregates that the panes compute, each once."""

    def __init__(self, keys: tuple[str, ...]) -> None:
        self._keys = keys
        self._names: dict[Aggregate, str] = {}

    @property
    def partial(self) -> tuple[tuple[str, Aggregate], ...]:
        return tuple((name, aggregate) for aggregate, name in self._names.items())

    @property
    def merging(self) -> tuple[tuple[str, Aggregate], ...]:
        return tuple((name, _merging(each, Column(name))) for name, each in self.partial)

    def result_of(self, aggregate: Aggregate, kind: pa.DataType = None, *_: pa.DataType) -> Expr | None:
        function, arguments = aggregate.function, aggregate.arguments
        if function in ("count", "min", "max"):
            return self._merged(function, *arguments)
        if function not in ("sum", "mean") or not (pa.types.is_floating(kind) or pa.types.is_signed_integer(kind)):
            return None
        total = self._total(arguments[0], kind, is_exact=function == "sum")
        return total if function == "sum" else total / self._merged("count", *arguments)

    def _total(self, values: Term, kind: pa.DataType, *, is_exact: bool) -> Expr:
        if kind != pa.int64():
            return self._merged("sum", values)
        # Only a window's own total may overflow, and so a pane sums the halves of its values apart.
        high, low = (self._merged("sum", as_term(half)) for half in (Expr(values) // _HALF, Expr(values) % _HALF))
        return (high + low // _HALF) * (_HALF if is_exact else float(_HALF)) + low % _HALF

    def _merged(self, function: str, *arguments: Term) -> Expr:
        return self.merged(Aggregate(function, arguments))

    def merged(self, aggregate: Aggregate) -> Expr:
        """What the merging window makes of this aggregate of the panes."""
        if aggregate not in self._names:
            name = f"partial {aggregate}"
            while name in self._keys or name in self._names.values():
                name += "'"
            self._names[aggregate] = name
        return col(self._names[aggregate])
