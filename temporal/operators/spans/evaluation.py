"""Evaluates an expression over a batch. Evaluating it over an empty one checks its names and types."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import udm
from temporal.model import columns
from temporal.model.batch import Batch
from temporal.model.compiled import Bools
from temporal.model.errors import DataError, ModuleError, QueryError, unknown_name
from temporal.model.time import Clock
from temporal.operators.module_calls import returning
from temporal.operators.spans.functions import FUNCTIONS
from temporal.operators.spans.operands import Value, aligned
from temporal.operators.user_code import detached, failure, numpy_values, typed_results
from temporal.query.aggregates import Aggregated
from temporal.query.terms import Builtin, Column, Literal, Term, UserFunction

_TAKE_PATTERNS = ("matches", "replace_matches", "split")


def evaluate(term: Term, batch: Batch, clock: Clock) -> pa.Array:
    return _as_column(_value(term, batch, clock), len(batch))


def holds(condition: Term, batch: Batch, clock: Clock) -> Bools:
    """Where a condition is true."""
    result = evaluate(condition, batch, clock)
    if not (pa.types.is_boolean(result.type) or pa.types.is_null(result.type)):
        raise QueryError(f"The condition {condition} is {result.type}, not true or false. Compare it with something.")
    return columns.truth(result if pa.types.is_boolean(result.type) else result.cast(pa.bool_()))


def _as_column(value: Value, count: int) -> pa.Array:
    if not isinstance(value, pa.Scalar):
        return value
    return pa.repeat(value, count) if count else pa.nulls(0, value.type)


def _value(term: Term, batch: Batch, clock: Clock) -> Value:
    if isinstance(term, Column):
        return _column(term.name, batch, clock)
    if isinstance(term, Literal):
        return _scalar(term)
    if isinstance(term, UserFunction):
        return _call(term, [evaluate(operand, batch, clock) for operand in term.operands], len(batch))
    if not isinstance(term, Builtin):
        places = "window(...).aggregate(...) or " if isinstance(term, Aggregated) else ""
        raise QueryError(f"{term} reads several events, so it belongs in {places}the define= or measures= of match.")
    if term.function == "when":
        return _cases(term, batch, clock)
    operands = [_value(operand, batch, clock) for operand in term.operands]
    function = FUNCTIONS[term.function]
    try:
        if len(batch):
            return function(*operands, *term.options)
        # Arrow finds some faults, such as a malformed pattern, only once it has a row to work on.
        trial = [value if isinstance(value, pa.Scalar) else pa.nulls(1, value.type) for value in operands]
        result = function(*trial, *term.options)
        return result if isinstance(result, pa.Scalar) else result[:0]
    except columns.CONVERSION_ERRORS as error:
        if len(batch):
            raise _uncomputable(term, error) from None
        if isinstance(error, pa.ArrowInvalid) and term.function in _TAKE_PATTERNS:
            raise QueryError(f"The pattern in {term} cannot be used: {error}.") from None
        reason = None if isinstance(error, pa.ArrowNotImplementedError) else str(error)
        raise _wrong_type(term, term.operands, operands, reason) from None


def _uncomputable(term: Term, error: Exception) -> DataError:
    return DataError(f"Cannot compute {term}: {str(error).rstrip('.')}.")


def _wrong_type(term: Term, parts: Sequence[Term], values: Sequence[Value], reason: str | None) -> QueryError:
    types = dict.fromkeys(f"{part} is {value.type}" for part, value in zip(parts, values, strict=True))
    mend = "Convert a value with .cast(...)"
    if any(isinstance(value, pa.NullArray) for value in values):
        mend = "A column whose first rows are all null has no type, so declare it with schema="
    because = f" ({reason})" if reason else ""
    return QueryError(f"Wrong type in {term}: {', '.join(types)}{because}. {mend}.")


def _column(name: str, batch: Batch, clock: Clock) -> pa.Array:
    if name in batch.payload:
        return batch.payload[name]
    if name == "_start":
        return clock.column(batch.start)
    if name == "_end":
        # Only inserts and deletions come here, and a deletion must read as the event that it deletes.
        return clock.column(np.maximum(batch.was, batch.end))
    raise unknown_name("column", name, columns.visible(batch.payload))


@functools.lru_cache(maxsize=1024)
def _scalar(literal: Literal) -> pa.Scalar:
    return columns.scalar(literal.value)


def _cases(term: Builtin, batch: Batch, clock: Clock) -> pa.Array:
    """Evaluates `when`. Each branch sees only its own rows, so a condition can guard a value that would fail."""
    *branches, otherwise = term.operands
    left, places, values = np.arange(len(batch)), [], []
    for condition, value in zip(branches[::2], branches[1::2], strict=True):
        chosen = holds(condition, batch, clock)
        places.append(left[chosen])
        values.append(_value(value, batch.where(chosen), clock))
        left, batch = left[~chosen], batch.where(~chosen)
    places.append(left)
    values.append(_value(otherwise, batch, clock))
    try:
        alike = aligned(*values)
        kind = pc.coalesce(*(pa.nulls(1, value.type) for value in alike)).type
    except columns.CONVERSION_ERRORS:
        raise _wrong_type(term, [*branches[1::2], otherwise], values, "its values need one type") from None
    try:
        parts = [_as_column(value, len(rows)).cast(kind) for value, rows in zip(alike, places, strict=True)]
    except columns.CONVERSION_ERRORS as error:
        raise _uncomputable(term, error) from None
    return pa.concat_arrays(parts).take(np.argsort(np.concatenate(places), kind="stable"))


def _call(term: UserFunction, arguments: list[pa.Array], count: int) -> pa.Array:
    loaded = term.function.loaded
    function, name = loaded.module, loaded.name
    if isinstance(function, udm.Module):
        raise QueryError(f"Module {name!r} is not a function. Use it after window(...), in aggregate or apply.")
    kind = columns.arrow_type(loaded.output, f"The output of {name!r}")
    if not count:
        return pa.nulls(0, kind)

    def place(row: int) -> str:
        return f"for the arguments ({', '.join(repr(column[row].as_py())[:200] for column in arguments)})"

    if getattr(function, "vectorized", False):
        try:
            results = function(*map(numpy_values, arguments))
        except Exception as error:
            raise failure(name, f"on a batch of {count} rows", error) from error
        if _length(results) != count:
            raise ModuleError(f"Module {name!r} is vectorized, so it must return one value for each of {count} rows.")
        return typed_results(name, results, kind, place)
    results, call = [], returning(function, name)
    rows = zip(*map(columns.python_values, arguments), strict=True) if arguments else [()] * count
    try:
        for row in rows:
            results.append(detached(call(*row)))
    except Exception as error:
        raise failure(name, place(len(results)), error) from error
    return typed_results(name, results, kind, place)


def _length(results: Any) -> int | None:
    try:
        return None if isinstance(results, str | bytes | dict) else len(results)
    except TypeError:
        return None
