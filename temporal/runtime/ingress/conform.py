"""Brings each chunk's columns to the types that the source began with, or says why it cannot."""

import datetime
import decimal
import itertools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from temporal.model import columns
from temporal.model.columns import CONVERSION_ERRORS, Columns
from temporal.model.errors import DataError
from temporal.model.time import NANOSECONDS


def columns_from_rows(rows: Sequence[Mapping[str, Any]], schema: pa.Schema | None) -> Columns:
    """A key that a row lacks is null there."""
    names = dict.fromkeys([*(schema.names if schema else ()), *itertools.chain.from_iterable(rows)])
    known = {} if schema is None else dict(zip(schema.names, schema.types, strict=True))

    def column(name: Any) -> pa.Array:
        if not isinstance(name, str):
            raise DataError(f"a column's name must be text, not {name!r}")
        if schema is not None and name not in known:  # only its name is wanted
            return pa.nulls(len(rows))
        return column_from_values(name, list(map(operator.methodcaller("get", name), rows)), known.get(name))

    return {name: column(name) for name in names}


def column_from_values(name: str, values: list[Any], expected: pa.DataType | None = None) -> pa.Array:
    try:
        column = pa.array(values, expected if expected is not None and pa.types.is_map(expected) else None)
    except CONVERSION_ERRORS as error:
        values = list(map(_ordinary, values))
        column = _second_try(name, values, expected, error)
    if pa.types.is_date(column.type) and any(isinstance(value, datetime.datetime) for value in values):
        raise DataError(f"column {name!r} mixes dates and datetimes. Use one of them")
    if pa.types.is_decimal(column.type) and expected is None:
        return _with_room(column)
    return _exact_timestamps(name, values, column) if pa.types.is_timestamp(column.type) else column


def _ordinary(value: Any) -> Any:
    """Arrow takes no NumPy time that is coarser than seconds."""
    is_coarse = isinstance(value, np.datetime64) and np.datetime_data(value.dtype)[0] not in NANOSECONDS
    return value.astype("datetime64[s]") if is_coarse else value


def _second_try(name: str, values: list[Any], expected: pa.DataType | None, error: Exception) -> pa.Array:
    """Reads pandas' marks for null, and integers that need another type than int64."""
    present = {type(value): (row, value) for row, value in reversed(list(enumerate(values)))}
    present.pop(type(None), None)
    is_float = expected is not None and pa.types.is_floating(expected)
    try:
        if is_float or present.keys() == {int, float}:
            return pa.array([float(v) if isinstance(v, int) else v for v in values], pa.float64())
        return pa.array(values, pa.uint64() if expected == pa.uint64() else None, from_pandas=True)
    except CONVERSION_ERRORS:
        if len(present) > 1:
            (_, first), (row, other), *_ = sorted(present.values())
            raise DataError(f"column {name!r} mixes types: {first!r} and, in row {row}, {other!r}") from None
        if isinstance(error, OverflowError) and int in present:
            largest = max(filter(None, values), key=abs)
            raise DataError(
                f"column {name!r} has {largest}, which does not fit a 64-bit integer. "
                "Declare it as float or pa.uint64() with schema="
            ) from None
        raise DataError(f"column {name!r} cannot be read: {error}") from None


def _with_room(decimals: pa.Array) -> pa.Array:
    """Arrow gives decimals just the digits that these few need, which the next row could exceed."""
    try:
        return decimals.cast(columns.arrow_type(decimal.Decimal, "A decimal"))
    except pa.ArrowInvalid:
        return decimals


def _exact_timestamps(name: str, values: list[Any], column: pa.Array) -> pa.Array:
    """Arrow reads every datetime as the first one suggests, and drops nanoseconds, both in silence."""
    times = [value for value in values if value is not None]
    if all(isinstance(time, np.datetime64) for time in times):
        return column
    if not all(isinstance(time, datetime.datetime) for time in times):
        raise DataError(f"column {name!r} mixes datetimes and other values")
    if len({time.tzinfo is None for time in times if time == time}) > 1:
        raise DataError(f"column {name!r} mixes times with and without a time zone")
    if set(map(type, times)) == {datetime.datetime}:
        return column
    has_nanoseconds = any(getattr(time, "nanosecond", 0) > 0 for time in times)
    return pa.array(values, pa.timestamp("ns" if has_nanoseconds else "us", column.type.tz), from_pandas=True)


def conformed(name: str, column: pa.Array, kind: pa.DataType, *, declared: bool) -> pa.Array:
    """Converts only where no value changes its meaning."""
    if column.type == kind:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), kind)
    column, reason = columns.plain(column), ""
    if _converts(column.type, kind):
        try:
            return _cast(column, kind)
        except CONVERSION_ERRORS as error:
            reason = f" ({error})"
    origin = "its schema says" if declared else "the first rows made it"
    mend = "Mend the data or the schema" if declared else "Declare the type with schema="
    raise DataError(f"column {name!r} is {column.type} here, but {origin} {kind}{reason}. {mend}")


def _cast(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """A float may be rounded, but not to infinity."""
    result = pc.cast(column, kind, safe=not pa.types.is_floating(kind))
    is_narrowed = pa.types.is_float64(column.type) and pa.types.is_float32(kind)
    if is_narrowed and pc.is_inf(result).true_count > pc.is_inf(column).true_count:
        raise ValueError("a value is too large")
    return result


def _converts(found: pa.DataType, kind: pa.DataType) -> bool:
    types = pa.types
    if found == kind or types.is_null(found) or (columns.is_number(found) and columns.is_number(kind)):
        return True
    if types.is_list(found) and types.is_list(kind):
        return _converts(found.value_type, kind.value_type)
    if types.is_struct(found) and types.is_struct(kind):
        fields = {field.name: field.type for field in kind}
        return all(field.name in fields and _converts(field.type, fields[field.name]) for field in found)
    if types.is_timestamp(found) and types.is_timestamp(kind):
        return (found.tz is None) == (kind.tz is None)
    if types.is_timestamp(kind) or types.is_date(kind):
        return bool(types.is_string(found) or (types.is_date(found) and getattr(kind, "tz", None) is None))
    return any(test(found) and test(kind) for test in (types.is_duration, types.is_time, types.is_map))
