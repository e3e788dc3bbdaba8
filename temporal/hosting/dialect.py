"""Translates the first steps after a source into a host's own expressions, as far as the host vouches for them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import pyarrow as pa

from temporal.model import columns
from temporal.operators.spans.operands import aligned
from temporal.query import optimizer, steps
from temporal.query.nodes import Node, Source, Transform
from temporal.query.numbering import NumberRows
from temporal.query.terms import Builtin, Column, Literal, Term


class HostExpression(Protocol):
    @property
    def type(self) -> pa.DataType: ...


class Dialect(Protocol):
    """Builds a host's expressions over one source's rows.

    Each method gives None unless the host would compute the engine's value and type for every row, and could fail for
    none. So the host may evaluate them in any order, and for rows that the engine would have dropped before.
    """

    def column(self, name: str) -> HostExpression | None: ...

    def constant(self, value: pa.Scalar) -> HostExpression | None: ...

    def call(self, function: str, operands: Sequence[Any], options: tuple[Any, ...]) -> HostExpression | None:
        """The built-in of that name in `operators/spans/functions.py`, or "when"."""


Known: TypeAlias = Mapping[str, HostExpression | None]
"""Columns by name. One that the host cannot compute with is None."""


class Translation(NamedTuple):
    conditions: tuple[HostExpression, ...]
    """Those of the filters that were translated."""
    columns: Known | None
    """The plan's output, if every step was translated."""


def translated(plan: Node, known: Known, dialect: Dialect) -> Translation:
    """Follows a plan with one source, whose columns are `known`, in the order in which the engine would run it.

    It stops at the first step that the host cannot do, since a later filter must not hide that step's errors.
    """
    conditions: list[HostExpression] = []
    for node in optimizer.prepare(plan, "final", optimize=True).walk():
        if isinstance(node, Source | NumberRows):
            continue
        for step in node.steps if isinstance(node, Transform) else [None]:
            if isinstance(step, steps.Where) and (condition := _expression(step.condition, known, dialect)):
                conditions.append(condition)
            elif (after := _columns_after(step, known, dialect)) is not None:
                known = after
            else:
                return Translation(tuple(conditions), None)
    return Translation(tuple(conditions), known)


def _columns_after(step: steps.Step | None, known: Known, dialect: Dialect) -> Known | None:
    match step:
        case steps.Project(terms, keeps_others):
            computed = {name: _expression(term, known, dialect) for name, term in terms}
            if all(computed[name] or isinstance(term, Column) for name, term in terms):
                return {**known, **computed} if keeps_others else computed
        case steps.Rename(pairs):
            return {dict(pairs).get(name, name): each for name, each in known.items()}
        case steps.Drop(names):
            return {name: each for name, each in known.items() if name not in names}
        case steps.Prune(names):
            return {name: each for name, each in known.items() if name in names}
    return None


def _expression(term: Term, known: Known, dialect: Dialect) -> HostExpression | None:
    if isinstance(term, Column):
        return known.get(term.name)
    if isinstance(term, Literal):
        return dialect.constant(columns.scalar(term.value))
    if not isinstance(term, Builtin):
        return None
    operands = [_expression(each, known, dialect) for each in term.operands]
    times = [each.type for each in operands if each and pa.types.is_timestamp(each.type) | pa.types.is_date(each.type)]
    for place, each in enumerate(term.operands):
        if times and isinstance(each, Literal) and isinstance(each.value, str):
            operands[place] = _time_constant(each.value, times[0], dialect)
    return dialect.call(term.function, operands, term.options) if all(operands) else None


def _time_constant(text: str, kind: pa.DataType, dialect: Dialect) -> HostExpression | None:
    """Text beside a time is a time, unless it is a duration."""
    try:
        return dialect.constant(aligned(pa.nulls(0, kind), pa.scalar(text))[1])
    except pa.ArrowInvalid:
        return None
