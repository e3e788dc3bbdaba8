"""Turns what a module returned into a column of its declared type, and refuses what Arrow would change in silence."""

import datetime
import decimal
import enum
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from temporal.model.columns import CONVERSION_ERRORS, is_number, plain
from temporal.model.errors import ModuleError
from temporal.operators.user_code import SCALARS, ErrorLocator
from udm.columns import columns_in, is_array
from udm.frames import form_of
from udm.records import as_mapping

_MEND = "Return that, or declare another with `output`."
_CONDITION_MEND = "Return True, False or None, such as with bool(...)."
_EXACT_FLOATS = 2**53  # up to here, a float holds every integer


def typed_results(
    name: str, results: Sequence[Any], kind: pa.DataType, place: ErrorLocator, is_declared: bool = True
) -> pa.Array:
    """A module's results, in a list or an array, as a column of its type.

    A type that is not declared is `bool` for a condition, and else a float that may round no integer.
    """
    try:
        column = typed_column(results, kind)
    except CONVERSION_ERRORS as whole_error:
        results = results if isinstance(results, np.ndarray) else list(results)
        for number, result in enumerate(results):
            try:
                _converted(results[number : number + 1], kind)
            except CONVERSION_ERRORS:
                found = f"{repr(result)[:200]} ({type(result).__name__})"
                mend = _CONDITION_MEND if kind == pa.bool_() and not is_declared else _MEND
                raise ModuleError(
                    f"Module {name!r} returned {found} {place(number)}, but its output type is {kind}. {mend}"
                ) from None
        raise ModuleError(f"Module {name!r} returned values that are not {kind}: {whole_error}") from None
    if not is_declared and pa.types.is_floating(kind):
        _require_unrounded(name, results, column, place)
    return column


def _require_unrounded(name: str, results: Sequence[Any], column: pa.Array, place: ErrorLocator) -> None:
    """Refuses an integer result, such as an id or a hash, that its float in `column` does not equal."""
    large = np.flatnonzero(np.abs(column.to_numpy(zero_copy_only=False)) >= _EXACT_FLOATS)
    if not len(large) or (isinstance(results, np.ndarray) and results.dtype.kind == "f"):
        return
    values = _indexable(results)
    values = values.to_pylist() if isinstance(values, pa.Array) else values
    for row in large.tolist():
        if isinstance(values[row], int | np.integer) and int(values[row]) != column[row].as_py():
            raise ModuleError(
                f"Module {name!r} returned {values[row]} {place(row)}, which its default output type, float, would "
                "round. Annotate it with `-> int`, or with `-> float` to allow that."
            )


def typed_column(results: Any, kind: pa.DataType) -> pa.Array:
    """Raises one of `CONVERSION_ERRORS` if a result does not fit."""
    column = _converted(_indexable(results), kind)
    # Arrow wraps an array's memory without copying it, and the module may fill that array again.
    return column if isinstance(results, list) else pa.concat_arrays(getattr(column, "chunks", [column]))


def typed_batch(
    name: str, returned: Any, count: int, kind: pa.DataType, place: ErrorLocator, is_declared: bool = True
) -> pa.Array | None:
    """A vectorized function's results, which may be the columns of a struct. None if they are not `count` many."""
    is_struct, is_matrix = pa.types.is_struct(kind), isinstance(returned, np.ndarray) and returned.ndim == 2
    if is_matrix and returned.shape[1] == 1 and not pa.types.is_nested(kind):
        returned = returned[:, 0]
    try:
        is_positional = not is_struct and (is_matrix or type(returned) is tuple)
        fields = None if is_positional else columns_in(returned, kind.names if is_struct else ())
    except ValueError as error:
        raise ModuleError(f"Module {name!r} failed on a batch of {count} rows: {error}") from None
    if fields is None:
        is_sized = hasattr(returned, "__len__") and getattr(returned, "ndim", 1) > 0
        fits = is_sized and not isinstance(returned, str | bytes | Mapping) and len(returned) == count
        return typed_results(name, returned, kind, place, is_declared) if fits else None
    if len(fields) == 1 and not is_struct:
        return typed_batch(name, next(iter(fields.values())), count, kind, place, is_declared)
    if not is_struct or not fields.keys() <= set(kind.names):
        raise ModuleError(
            f"Module {name!r} returned the columns {list(fields)}, but its output type is {kind}. {_MEND}"
        )
    parts = [typed_batch(name, fields.get(f.name, [None] * count), count, f.type, place) for f in kind]
    return None if any(part is None for part in parts) else pa.StructArray.from_arrays(parts, fields=list(kind))


def _indexable(results: Any) -> Any:
    """A list, or an array of NumPy's or Arrow's. What pandas counts as missing becomes null."""
    if isinstance(results, list | np.ndarray):
        return results
    if (form := form_of(type(results))) is None:
        return list(results)
    if form.library == "pandas" and results.dtype == np.dtype("O"):
        return results.where(results.notna(), None).tolist()
    column = results.to_arrow() if form.library == "polars" else results
    column = pa.array(column) if form.library == "pandas" else column
    return plain(column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column)


def _converted(results: Any, kind: pa.DataType) -> pa.Array:
    if isinstance(results, pa.Array):
        if results.type == kind:
            return results
        if is_number(results.type) and is_number(kind):
            return results.cast(kind, safe=not pa.types.is_floating(kind))
        results = results.to_pylist()
    if pa.types.is_struct(kind):
        return _structs(results, kind)
    if pa.types.is_list(kind):
        return _lists(results, kind)
    try:
        return _scalars(results, kind)
    except CONVERSION_ERRORS:
        if not any(isinstance(result, enum.Enum) for result in results):
            raise
        return _scalars([each.value if isinstance(each, enum.Enum) else each for each in results], kind)


def _scalars(results: Any, kind: pa.DataType) -> pa.Array:
    if pa.types.is_integer(kind):
        return _integers(results, kind)
    if pa.types.is_floating(kind):
        return _floats(results, kind)
    if pa.types.is_timestamp(kind) and not (isinstance(results, np.ndarray) and results.dtype.kind == "M"):
        times = [result for result in results if isinstance(result, datetime.datetime)]
        if any((time.tzinfo is None) != (kind.tz is None) for time in times):
            raise TypeError("only one of the time and the type has a zone")
    if kind == pa.bool_() and isinstance(results, np.ndarray) and results.dtype.kind in "fiu":
        if not np.isin(results[results == results], (0, 1)).all():
            raise TypeError("a number is not true or false")
        return pa.array(results, from_pandas=True).cast(kind)
    if pa.types.is_decimal(kind):  # a float stands for the shortest decimal that reads back as it
        results = [decimal.Decimal(str(each)) if isinstance(each, float) else each for each in results]
    return pa.array(results, kind)


def _integers(results: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """Values as integers, by a cast that refuses 2.5, which Arrow would otherwise cut to 2 in silence."""
    try:
        # In an array, NaN is the only way to say null, and it is how the nulls came in.
        found = pa.array(results, from_pandas=isinstance(results, np.ndarray))
    except OverflowError:
        return pa.array(results, kind)
    if not (is_number(found.type) or found.type in (pa.bool_(), pa.null())):
        raise TypeError(f"{found.type} is not a number")
    return found.cast(kind)


def _floats(results: Sequence[Any], kind: pa.DataType) -> pa.Array:
    try:
        return pa.array(results, kind)
    except CONVERSION_ERRORS:  # Arrow refuses a number that it would have to round
        rounded = [float(r) if isinstance(r, int | np.integer | decimal.Decimal) else r for r in results]
        return pa.array(rounded, kind)


def _structs(results: Any, kind: pa.DataType) -> pa.Array:
    names = kind.names
    rows = [each if type(each) is dict or each is None else _fields(each, names) for each in results]
    if not set().union(*filter(None, rows)) <= set(names):
        raise TypeError("a field is not declared")
    fields = [_converted([None if row is None else row.get(f.name) for row in rows], f.type) for f in kind]
    return pa.StructArray.from_arrays(fields, fields=list(kind), mask=_missing(rows))


def _fields(result: Any, names: list[str]) -> Mapping[str, Any] | None:
    """A record's fields go by name. Those of a tuple go by place, unless it has the declared names."""
    if isinstance(result, pa.Scalar) and (result := result.as_py()) is None:
        return None
    fields = as_mapping(result)
    if isinstance(result, tuple | np.ndarray) and not (isinstance(fields, dict) and fields.keys() <= set(names)):
        return dict(zip(names, result, strict=True))
    if isinstance(fields, str | bytes):
        raise TypeError("text is not a struct")
    return dict(fields)


def _lists(results: Any, kind: pa.DataType) -> pa.Array:
    if isinstance(results, np.ndarray) and results.ndim > 1:
        items = results.reshape(results.shape[0] * results.shape[1], *results.shape[2:])
        lengths, missing = np.full(len(results), results.shape[1]), None
    else:
        lists = [each if type(each) is list or each is None else _items(each) for each in results]
        items = [item for each in lists if each for item in each]  # type: ignore[assignment]
        lengths, missing = np.array([len(each or ()) for each in lists], np.int64), _missing(lists)
    offsets = pa.array(np.append(0, lengths.cumsum()), pa.int32())
    return pa.ListArray.from_arrays(offsets, _converted(items, kind.value_type), kind, mask=missing)


def _items(result: Any) -> list[Any] | None:
    if isinstance(result, pa.Scalar):
        return None if (result := result.as_py()) is None else _items(result)
    if type(result) in SCALARS or isinstance(result, str | Mapping):
        raise TypeError(f"{type(result).__name__} is not a list")
    if is_array(result) and not isinstance(result, np.ndarray):
        result = _indexable(result)
    return result.to_pylist() if isinstance(result, pa.Array) else list(result)


def _missing(values: list[Any]) -> pa.Array:
    return pa.array([value is None for value in values], pa.bool_())
