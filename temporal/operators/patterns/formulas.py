"""Splits each variable's condition into what one event decides, and code for the rest."""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from temporal.model import columns
from temporal.model.batch import Batch
from temporal.model.compiled import BoolTable, IntTable
from temporal.model.time import NANOSECONDS, Clock
from temporal.operators.patterns import machine
from temporal.operators.patterns.machine import Formulas
from temporal.operators.spans.evaluation import evaluate
from temporal.operators.spans.operands import aligned, span_beside
from temporal.query.aggregates import Aggregated
from temporal.query.nodes import replace_all
from temporal.query.terms import Builtin, Literal, Reference, Term

_ON_INTEGERS = {
    "+": machine.ADD,
    "-": machine.SUBTRACT,
    "*": machine.MULTIPLY,
    "//": machine.FLOOR_DIVIDE,
    "%": machine.REMAINDER,
}
_ON_FLOATS = {
    "+": machine.ADD_FLOATS,
    "-": machine.SUBTRACT_FLOATS,
    "*": machine.MULTIPLY_FLOATS,
    "/": machine.DIVIDE_FLOATS,
}
_LOGIC = {"&": machine.AND, "|": machine.OR, "not": machine.NOT, "is_null": machine.IS_NULL}
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_PICKS = {"min": machine.LEAST, "max": machine.GREATEST, "first": machine.FIRST_KNOWN, "last": machine.LAST_KNOWN}


class NotCompiledError(Exception):
    """The machine lacks an operation or a type that this condition needs."""


def split_condition(variable: str, condition: Term) -> tuple[Term | None, Term | None]:
    """The parts of a conjunction that read only the event on trial, and those that look back."""
    condition = replace_all(condition, Reference, lambda each: each.operands[0] if each.variable == variable else each)
    parts = list(_conjuncts(condition))
    return _all([part for part in parts if not looks_back(part)]), _all([part for part in parts if looks_back(part)])


def looks_back(term: Term) -> bool:
    return any(term.outermost((Reference, Aggregated)))


def _conjuncts(term: Term) -> Iterator[Term]:
    if isinstance(term, Builtin) and term.function == "&":
        for operand in term.operands:
            yield from _conjuncts(operand)
    else:
        yield term


def _all(parts: list[Term]) -> Term | None:
    return functools.reduce(lambda left, right: Builtin((left, right), "&"), parts) if parts else None


class FormulaCompiler:
    """Compiles conditions. Whatever reads one event is an *input*, computed for all events as a vector.

    `type_of` has checked the conditions. So this need only be right where it does not give up.
    """

    def __init__(
        self, variables: Sequence[str], conditions: Sequence[Term | None], type_of: Callable[[Term], pa.DataType]
    ) -> None:
        self._numbers, self._type_of = {name: n for n, name in enumerate(variables)}, functools.cache(type_of)
        self._code: list[tuple[int, ...]] = []
        self._inputs: dict[Term, int] = {}
        self._trackers: dict[tuple[int, int, int, bool], int] = {}
        spans = np.array([self._condition(condition) for condition in conditions])
        tables = (np.array(list(rows), np.int64).reshape(-1, 4) for rows in (self._code, self._trackers))
        self.formulas = Formulas(next(tables), spans, next(tables))

    @property
    def tracked(self) -> set[int]:
        variables = {variable for _, variable, _, _ in self._trackers}
        return set(self._numbers.values()) if machine.ANY_VARIABLE in variables else variables

    def inputs(self, events: Batch, clock: Clock) -> tuple[IntTable, BoolTable]:
        """Each input's values, and which are not null. Text and the like is ranked among all of its type."""
        values = np.empty((len(self._inputs), len(events)), np.int64)
        known = np.empty(values.shape, np.bool_)
        ranked: dict[pa.DataType, dict[int, pa.Array]] = {}
        for term, number in self._inputs.items():
            column = evaluate(term, events, clock)
            known[number] = columns.validity(column)
            if pa.types.is_floating(column.type):
                values[number] = columns.raw_values(column.cast(pa.float64()), np.int64)
            elif columns.has_codes(column.type):
                values[number] = columns.order_codes(column)
            elif not pa.types.is_null(column.type):
                ranked.setdefault(column.type, {})[number] = column
        for alike in ranked.values():
            ranks = pc.rank(pa.chunked_array(alike.values()), tiebreaker="dense")
            values[list(alike)] = ranks.to_numpy().reshape(len(alike), -1)
        return values, known

    def _condition(self, condition: Term | None) -> tuple[int, int, int]:
        first, inputs, trackers = len(self._code), dict(self._inputs), dict(self._trackers)
        try:
            if condition is not None:
                self._value(condition)
            return first, len(self._code), False
        except NotCompiledError:
            assert condition is not None
            del self._code[first:]
            self._inputs, self._trackers = inputs, trackers
            read = [part.variable for part in condition.outermost(Aggregated)]
            for variable in read + [part.variable for part in condition.outermost(Reference)]:
                self._trackers.setdefault((machine.TRAIL, self._owner(variable), 0, False), len(self._trackers))
            return first, first + 1, True

    def _value(self, term: Term) -> int:
        if isinstance(term, Literal) and columns.has_codes(self._type_of(term)):
            return self._constant(columns.scalar(term.value))
        if not looks_back(term):
            return self._emit(machine.ON_TRIAL, self._input(term))
        if isinstance(term, Reference):
            return self._tracked(machine.LATEST, term.variable, term.operands[0])
        if isinstance(term, Aggregated):
            return self._aggregate(term)
        if not isinstance(term, Builtin):
            raise NotCompiledError
        if term.function in _LOGIC:
            operands = [self._value(operand) for operand in term.operands]
            return self._emit(_LOGIC[term.function], operands[0], operands[-1])
        if term.function in _COMPARISONS:
            return self._comparison(term.function, *term.operands)
        return self._function(term, self._type_of(term))

    def _function(self, term: Builtin, kind: pa.DataType) -> int:
        function, operands = term.function, term.operands
        if function == "fill_null":
            value, other = (self._converted(operand, kind) for operand in operands)
            return self._emit(machine.CHOOSE, self._emit(machine.IS_NULL, value), other, value)
        if function == "when":
            chosen = self._converted(operands[-1], kind)
            for condition, branch in zip(operands[-3::-2], operands[-2::-2], strict=True):
                chosen = self._emit(machine.CHOOSE, self._value(condition), self._converted(branch, kind), chosen)
            return chosen
        if function == "total_seconds":
            ticks, per_second = self._value(operands[0]), 10**9 / NANOSECONDS[self._type_of(operands[0]).unit]
            seconds = self._emit(machine.TO_FLOAT, ticks, ticks), self._constant(pa.scalar(per_second))
            return self._emit(machine.DIVIDE_FLOATS, *seconds)
        if not (pa.types.is_floating(kind) or _is_whole(kind) or _is_timed(kind)):
            raise NotCompiledError
        operations = _ON_FLOATS if pa.types.is_floating(kind) else _ON_INTEGERS
        if function in ("negate", "abs"):
            value, minus_one = self._converted(operands[0], kind), -1.0 if operations is _ON_FLOATS else -1
            negated = self._emit(operations["*"], value, self._constant(pa.scalar(minus_one)))
            if function == "negate":
                return negated
            is_negative = self._emit(machine.LESS, value, self._constant(pa.scalar(0)))  # a float's sign bit, too
            return self._emit(machine.CHOOSE, is_negative, negated, value)
        if function not in operations or (_is_timed(kind) and function not in ("+", "-")):
            raise NotCompiledError
        return self._emit(operations[function], *(self._converted(each, kind) for each in self._beside(*operands)))

    def _comparison(self, symbol: str, left: Term, right: Term) -> int:
        left, right = self._beside(left, right)
        kinds = [kind for kind in map(self._type_of, (left, right)) if not pa.types.is_null(kind)] or [pa.null()]
        common = next(filter(pa.types.is_floating, kinds), kinds[0])
        if all(map(_is_timed, kinds)):
            common = min(kinds, key=lambda kind: NANOSECONDS[kind.unit])
        one, other = self._converted(left, common), self._converted(right, common)
        if pa.types.is_floating(common):
            one, other = self._emit(machine.TO_ORDER, one, one), self._emit(machine.TO_ORDER, other, other)
        operands = (other, one) if symbol in (">", "<=") else (one, other)
        result = self._emit(machine.EQUAL if symbol in ("==", "!=") else machine.LESS, *operands)
        return self._emit(machine.NOT, result, result) if symbol in ("!=", "<=", ">=") else result

    def _beside(self, left: Term, right: Term) -> tuple[Term, Term]:
        """Text beside a time is a duration or a time."""

        def read(term: Term, other: Term) -> Term:
            if not (isinstance(term, Literal) and isinstance(term.value, str) and _is_timed(self._type_of(other))):
                return term
            model = pa.nulls(1, self._type_of(other))
            return Literal(aligned(span_beside(pa.scalar(term.value), model), model)[0])

        return read(left, right), read(right, left)

    def _converted(self, term: Term, kind: pa.DataType) -> int:
        own, value = self._type_of(term), self._value(term)
        if own == kind or pa.types.is_null(own) or (_is_whole(own) and _is_whole(kind)):
            return value
        if pa.types.is_floating(kind) and (_is_whole(own) or pa.types.is_floating(own)):
            return self._emit(machine.TO_FLOAT, value, value) if _is_whole(own) else value
        if not (_is_timed(own) and _is_timed(kind)) or NANOSECONDS[own.unit] < NANOSECONDS[kind.unit]:
            raise NotCompiledError
        scale = NANOSECONDS[own.unit] // NANOSECONDS[kind.unit]
        return value if scale == 1 else self._emit(machine.MULTIPLY, value, self._constant(pa.scalar(scale)))

    def _aggregate(self, term: Aggregated) -> int:
        function, variable = term.aggregate.function, term.variable
        if function not in ("count", "sum", "mean", *_PICKS):
            raise NotCompiledError
        (argument,) = term.arguments or (Literal(0),)
        kind = self._type_of(argument)
        if function == "count":
            return self._tracked(machine.COUNT, variable, argument)
        if function in _PICKS:
            return self._tracked(_PICKS[function], variable, argument)
        is_float = pa.types.is_floating(kind)
        if not (is_float or _is_whole(kind) or pa.types.is_boolean(kind) or (_is_timed(kind) and function == "sum")):
            raise NotCompiledError
        total = self._tracked(machine.FLOAT_SUM if is_float else machine.SUM, variable, argument)
        if function == "sum":
            return total
        count = self._tracked(machine.COUNT, variable, argument)
        dividend = total if is_float else self._emit(machine.TO_FLOAT, total, total)
        return self._emit(machine.DIVIDE_FLOATS, dividend, self._emit(machine.TO_FLOAT, count, count))

    def _tracked(self, kind: int, variable: str | None, source: Term) -> int:
        tracker = kind, self._owner(variable), self._input(source), pa.types.is_floating(self._type_of(source))
        number = self._trackers.setdefault(tracker, len(self._trackers))
        return self._emit(machine.TRACKED, number, kind == machine.COUNT)  # a count is never null

    def _owner(self, variable: str | None) -> int:
        return machine.ANY_VARIABLE if variable is None else self._numbers[variable]

    def _input(self, term: Term) -> int:
        kind = self._type_of(term)
        if pa.types.is_nested(kind) or pa.types.is_interval(kind):
            raise NotCompiledError
        return self._inputs.setdefault(term, len(self._inputs))

    def _constant(self, scalar: pa.Scalar) -> int:
        column = pa.repeat(scalar, 1)
        is_float = pa.types.is_floating(scalar.type)
        bits = columns.raw_values(column.cast(pa.float64()), np.int64) if is_float else columns.order_codes(column)
        return self._emit(machine.CONSTANT, int(bits[0]), scalar.is_valid)

    def _emit(self, operation: int, first: int, second: int = 0, third: int = 0) -> int:
        self._code.append((operation, first, second, third))
        return len(self._code) - 1


def _is_whole(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) and not pa.types.is_uint64(kind))


def _is_timed(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_duration(kind))
