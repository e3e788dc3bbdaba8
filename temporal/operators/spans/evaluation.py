"""Turns an expression into a function of a batch. Calling that on an empty batch checks the names and types.

The first call settles casts, constants and Arrow functions, so all of a formula's batches must have the same types.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from temporal.model import columns
from temporal.model.batch import Batch
from temporal.model.compiled import Bools
from temporal.model.errors import DataError, QueryError, unknown_name
from temporal.model.time import Clock
from temporal.operators.failures import piecewise
from temporal.operators.spans.calls import FunctionCall
from temporal.operators.spans.functions import resolve
from temporal.operators.spans.operands import Value, aligned
from temporal.query.aggregates import Aggregated
from temporal.query.figure_terms import Figure
from temporal.query.terms import Builtin, Column, Literal, Term, UserFunction

_TAKE_PATTERNS = ("matches", "replace_matches", "split")


def formula(term: Term, clock: Clock) -> Callable[[Batch], pa.Array]:
    compute = _compiled(term, clock)
    return lambda batch: _as_column(compute(batch), len(batch.start))


def predicate(condition: Term, clock: Clock) -> Callable[[Batch], Bools]:
    """Says where a condition is true."""
    compute = formula(condition, clock)
    return lambda batch: _truth(condition, compute(batch))


def evaluate(term: Term, batch: Batch, clock: Clock) -> pa.Array:
    """For an operator that cannot leave a row out. Where failures are collected, such a row's value is null."""
    compute = formula(term, clock)
    pieces = piecewise(compute, batch)
    if len(pieces) == 1 and pieces[0] is not None:
        return pieces[0]
    null = pa.nulls(1, compute(batch.slice(0, 0)).type)
    return pa.concat_arrays([null if piece is None else piece for piece in pieces])


def holds(condition: Term, batch: Batch, clock: Clock) -> Bools:
    return _truth(condition, evaluate(condition, batch, clock))


def _truth(condition: Term, result: pa.Array) -> Bools:
    if not isinstance(result, pa.BooleanArray | pa.NullArray):
        raise QueryError(f"The condition {condition} is {result.type}, not true or false. Compare it with something.")
    return columns.truth(result.cast(pa.bool_()) if isinstance(result, pa.NullArray) else result)


def _as_column(value: Value, count: int) -> pa.Array:
    if not isinstance(value, pa.Scalar):
        return value
    return pa.repeat(value, count) if count else pa.nulls(0, value.type)


def _compiled(term: Term, clock: Clock) -> Callable[[Batch], Value]:
    if isinstance(term, Column):
        return functools.partial(_column, term.name, clock)
    if isinstance(term, Literal):
        constant = columns.scalar(term.value)
        return lambda batch: constant
    if isinstance(term, UserFunction):
        arguments, call = [formula(operand, clock) for operand in term.operands], FunctionCall(term)
        return lambda batch: call([argument(batch) for argument in arguments], len(batch))
    if isinstance(term, Figure):
        raise QueryError(
            f"{term} reads the events around each one, which only with_columns, select and where can do. "
            "Give it a name there first, as in group_by(...).with_columns(x=...)."
        )
    if not isinstance(term, Builtin):
        places = "window(...).aggregate(...), before .over(...), or in " if isinstance(term, Aggregated) else ""
        raise QueryError(f"{term} reads several events, so it belongs in {places}the define= or measures= of match.")
    if term.function != "when":
        return _builtin(term, [_compiled(operand, clock) for operand in term.operands])
    tests = [predicate(condition, clock) for condition in term.operands[:-1:2]]
    outcomes = (*term.operands[1::2], term.operands[-1])
    return functools.partial(_cases, term, tests, [_compiled(outcome, clock) for outcome in outcomes])


def _builtin(term: Builtin, parts: list[Callable[[Batch], Value]]) -> Callable[[Batch], Value]:
    function: Callable[..., Value] | None = None

    def compute(batch: Batch) -> Value:
        nonlocal function
        operands = [part(batch) for part in parts]
        try:
            # Arrow finds some faults, such as a malformed pattern, only once it has a row to work on.
            given = operands if len(batch.start) else list(map(_one_null, operands))
            function = function or resolve(term.function, given, term.options)
            result = function(*given)
            return result if given is operands or isinstance(result, pa.Scalar) else result[:0]
        except columns.CONVERSION_ERRORS as error:
            if any(isinstance(each, pa.NullArray) for each in operands):  # checked again once the column has a type
                return pa.nulls(len(batch))
            if len(batch):
                raise _uncomputable(term, error) from None
            if isinstance(error, pa.ArrowInvalid) and term.function in _TAKE_PATTERNS:
                raise QueryError(f"The pattern in {term} cannot be used: {error}.") from None
            reason = None if isinstance(error, pa.ArrowNotImplementedError) else str(error)
            raise _wrong_type(term, term.operands, operands, reason) from None

    return compute


def _one_null(value: Value) -> Value:
    return value if isinstance(value, pa.Scalar) else pa.nulls(1, value.type)


def _uncomputable(term: Term, error: Exception) -> DataError:
    return DataError(f"Cannot compute {term}: {str(error).rstrip('.')}.")


def _wrong_type(term: Term, parts: Sequence[Term], values: Sequence[Value], reason: str | None) -> QueryError:
    types = dict.fromkeys(f"{part} is {value.type}" for part, value in zip(parts, values, strict=True))
    because = f" ({reason})" if reason else ""
    return QueryError(f"Wrong type in {term}: {', '.join(types)}{because}. Convert a value with .cast(...).")


def _column(name: str, clock: Clock, batch: Batch) -> pa.Array:
    if name in batch.payload:
        return batch.payload[name]
    if name == "_start":
        return clock.column(batch.start)
    if name == "_end":
        # Only inserts and deletions come here, and a deletion must read as the event that it deletes.
        return clock.column(np.maximum(batch.was, batch.end))
    raise unknown_name("column", name, columns.visible(batch.payload))


def _cases(term: Builtin, tests: list[Any], outcomes: list[Any], batch: Batch) -> pa.Array:
    """Evaluates `when`. Each branch sees only its own rows, so a condition can guard a value that would fail."""
    left, places, values = np.arange(len(batch)), [], []
    if len(batch):  # an empty one keeps all its columns, for an error to suggest
        batch = batch.with_payload({name: batch.payload[name] for name in term.reads & batch.payload.keys()})
    for test, outcome in zip(tests, outcomes, strict=False):
        chosen = test(batch)
        places.append(left[chosen])
        values.append(outcome(batch.where(chosen)))
        left, batch = left[~chosen], batch.where(~chosen)
    places.append(left)
    values.append(outcomes[-1](batch))
    try:
        alike = aligned(*values)
        kind = pc.coalesce(*(pa.nulls(1, value.type) for value in alike)).type
    except columns.CONVERSION_ERRORS:
        raise _wrong_type(term, [*term.operands[1::2], term.operands[-1]], values, "its values need one type") from None
    try:
        parts = [_as_column(value, len(rows)).cast(kind) for value, rows in zip(alike, places, strict=True)]
    except columns.CONVERSION_ERRORS as error:
        raise _uncomputable(term, error) from None
    computed = np.concatenate(places)
    back = np.empty_like(computed)
    back[computed] = np.arange(len(computed))
    return pa.concat_arrays(parts).take(back)
