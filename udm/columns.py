"""Reads the columns that a module returns, in whichever form they come."""

from collections.abc import Mapping, Sequence
from typing import Any

from udm.frames import MATRIX, Form, form_of
from udm.records import as_mapping


def columns_in(value: Any, names: Sequence[str] = ()) -> dict[str, Any] | None:
    """Return the columns of a frame, a structured array, or a dict or record of arrays, and else `None`.

    The columns of a 2-D array, or the arrays in a tuple, take the `names`. Raises `ValueError` if they do not line up.
    """
    if type(value) is list:
        return None
    value, form = as_mapping(value), form_of(type(value))
    if form and form.is_frame:
        return _frame_columns(value, form)
    if form == MATRIX and value.dtype.names:
        return {name: value[name] for name in value.dtype.names}
    is_matrix = form == MATRIX and value.ndim == 2
    if is_matrix or (type(value) is tuple and value and all(map(is_array, value))):
        arrays = value.T if is_matrix else value
        if len(arrays) != len(names):
            raise ValueError(f"it gave {len(arrays)} columns, but its output has {len(names)}: {list(names)}.")
        value = dict(zip(names, arrays, strict=True))
    if not isinstance(value, Mapping) or not value:
        return None
    value = {name: _unless_nested(each) for name, each in value.items()}
    columns = {name: each for name, each in value.items() if is_array(each) or isinstance(each, list | tuple | range)}
    if len(columns) < len(value) and not any(map(is_array, columns.values())):
        return None  # one row, which may hold a list
    if len(lengths := set(map(len, columns.values()))) > 1:
        raise ValueError(f"its columns differ in length: { ({name: len(each) for name, each in columns.items()}) }.")
    count = lengths.pop()
    return {name: columns[name] if name in columns else [each] * count for name, each in value.items()}


def _unless_nested(value: Any) -> Any:
    """A struct column may itself be given as arrays."""
    fields = as_mapping(value)
    is_nested = isinstance(fields, Mapping) and any(map(is_array, fields.values()))
    if not is_nested:
        return value
    import numpy as np

    return np.fromiter(rows_in(columns_in(fields) or {}), object)


def is_array(value: Any) -> bool:
    """Tell whether a value is one column in any library's form."""
    form = form_of(type(value))
    return form is not None and not form.is_frame and getattr(value, "ndim", 1) > 0


def _frame_columns(frame: Any, form: Form) -> dict[str, Any]:
    if form.library == "pandas":
        has_own_index = all(frame.index.names) and not set(frame.index.names) & set(frame.columns)
        pairs = list((frame.reset_index() if has_own_index else frame).items())  # `groupby` leaves its keys there
    else:
        table = frame.to_arrow() if form.library == "polars" else frame
        pairs = list(zip(table.schema.names, table.columns, strict=True))
    if len(columns := dict(pairs)) < len(pairs):
        raise ValueError(f"some of its columns have the same name: {[name for name, _ in pairs]}.")
    return columns


def rows_in(columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return columns as dicts of Python values. What pandas counts as missing is `None`."""
    import pyarrow as pa

    def values(column: Any) -> Any:
        if not is_array(column) or getattr(column, "ndim", 1) > 1:
            return column
        return (column if isinstance(column, pa.Array | pa.ChunkedArray) else pa.array(column)).to_pylist()

    return [dict(zip(columns, row, strict=True)) for row in zip(*map(values, columns.values()), strict=True)]
