"""Rewrites a window so that each partition combines its own events, and only the partial results are shuffled.

A pane is a span that no window's edge divides, so its partial result stands for its events in all their windows.

    events -> [a tumbling window of panes] -> points -> shuffle -> [the window, merging] -> [finishing]
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa

from temporal.model.batch import Shape
from temporal.model.time import Duration
from temporal.query import steps
from temporal.query.aggregates import Aggregate
from temporal.query.expressions import Expr, as_term, col
from temporal.query.nodes import Node, Revisions, ShiftTime, Source, ToPoints, Transform
from temporal.query.numbering import NumberRows
from temporal.query.terms import Column, Term
from temporal.query.window_node import Window
from temporal.query.windows import Calendar, Hopping, WindowSpec, altered

_HALF = 1 << 32


class Panes(NamedTuple):
    partial: Window
    merging: Window
    """Its input is the panes, and may be in any partition."""
    finishing: tuple[steps.Step, ...]


def split_at_panes(window: Window, shape_of: Callable[[Node], Shape]) -> Panes | None:
    pane = _pane(window.spec)
    if pane is None or not window.aggregates or window.expire is not None or window.stamping == "time_bound":
        return None
    if not _has_one_pane_for_each_event(window):
        return None
    parts, results = _Parts(window.keys), {key: col(key) for key in window.keys}
    for name, aggregate in window.aggregates:
        arguments = tuple((f"argument {number}", term) for number, term in enumerate(aggregate.arguments))
        types = shape_of(Transform(window.input, (steps.Project(arguments, False),))).visible.schema.types
        if aggregate.uda or (result := parts.result_of(aggregate, *types)) is None:
            return None
        results[name] = result
    partial = Window(window.input, window.keys, pane, members="start", aggregates=parts.partial)
    merging = Window(
        ToPoints(partial, "start"), window.keys, window.spec, timestamps=window.timestamps, aggregates=parts.merging
    )
    finishing = steps.Project(tuple((name, as_term(each)) for name, each in results.items()), False)
    return Panes(partial, merging, (finishing,))


def halves(values: Term) -> dict[str, Term]:
    return {"high": as_term(Expr(values) // _HALF), "low": as_term(Expr(values) % _HALF)}


def _pane(spec: WindowSpec) -> WindowSpec | None:
    if isinstance(spec, Hopping):
        length = Duration(math.gcd(spec.size.amount, spec.hop.amount), spec.size.timed)
        return altered(spec, size=length, hop=length)
    return spec if isinstance(spec, Calendar) else None


def _has_one_pane_for_each_event(window: Window) -> bool:
    traits = window.input.traits("final")
    if traits.revisions != Revisions.NONE:
        return False
    # An open event that starts beyond the horizon has windows only by a rule that a point does not follow.
    is_from_source = all(
        isinstance(each, Transform | ShiftTime | NumberRows) or type(each) is Source for each in window.input.walk()
    )
    return traits.only_points or (window.members == "start" and (is_from_source or not traits.may_be_open))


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
        return tuple(
            (name, Aggregate("sum" if each.function == "count" else each.function, (Column(name),)))
            for name, each in self.partial
        )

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
        high, low = (self._merged("sum", half) for half in halves(values).values())
        return (high + low // _HALF) * (_HALF if is_exact else float(_HALF)) + low % _HALF

    def _merged(self, function: str, *arguments: Term) -> Expr:
        aggregate = Aggregate(function, arguments)
        if aggregate not in self._names:
            name = f"partial {aggregate}"
            while name in self._keys or name in self._names.values():
                name += "'"
            self._names[aggregate] = name
        return col(self._names[aggregate])
