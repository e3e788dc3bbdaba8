"""Hands a module columns in the form that it takes, and reads its results as plain values."""

import enum
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from udm.columns import columns_in, is_array, rows_in
from udm.events import Event
from udm.frames import function_arguments
from udm.loading import Loaded
from udm.records import as_mapping


def window_input(loaded: Loaded, values: list[Any]) -> Any:
    """Return a window's values, tuples, payloads or events as columns."""
    if loaded.module.time_sensitive and isinstance(values[0], Event):
        start, end, payloads = zip(*values, strict=True)
        times: Any = np.array(start), np.array(end)
        return Event(times[0], times[1], window_input(loaded, list(payloads)))
    first, columns = values[0], _arrow_columns(values)
    if form := loaded.window_form(takes_payloads=isinstance(first, dict)):
        return form.holding({name: columns[name] for name in loaded.module.reads or columns if name in columns})
    arrays = [column.to_numpy(zero_copy_only=False, writable=True) for column in columns.values()]
    if isinstance(first, dict):
        return dict(zip(columns, arrays, strict=True))
    return tuple(arrays) if isinstance(first, tuple) else arrays[0]


def function_input(loaded: Loaded, values: list[Any]) -> list[Any]:
    """Return a vectorized function's arguments. Dicts name the columns of a frame."""
    columns = _arrow_columns(values)
    return function_arguments(loaded.with_parameters, loaded.forms, len(columns))(list(columns), [*columns.values()])


def _arrow_columns(values: list[Any]) -> dict[str, Any]:
    if isinstance(values[0], dict):
        return {name: pa.array([row[name] for row in values]) for name in values[0]}
    rows = values if isinstance(values[0], tuple) else [(value,) for value in values]
    return {str(place): pa.array(column) for place, column in enumerate(zip(*rows, strict=True))}


def listed_rows(returned: Any, names: Sequence[str]) -> Any:
    """Return an operator's columns, or its one event of columns, as a list. Anything else stays as it is."""
    if not isinstance(returned, Event):
        return returned if (columns := columns_in(returned, names)) is None else rows_in(columns)
    if not (is_array(returned.start) or is_array(returned.end)):
        return returned
    times, rows = listed_rows({"start": returned.start, "end": returned.end}, ()), listed_rows(returned.payload, names)
    return [Event(**time, payload=row) for time, row in zip(times, rows or [{}] * len(times), strict=True)]


def listed_results(returned: Any, output: Any) -> list[Any]:
    """Return a vectorized function's result for each row."""
    if isinstance(output, Mapping | pa.StructType):
        return list(listed_rows(returned, list(output) if isinstance(output, Mapping) else output.names))
    if isinstance(returned, np.ndarray | tuple):
        is_column = np.ndim(returned) == 2 and np.shape(returned)[1] == 1 and output in (bool, int, float, str)
        return list(np.ravel(returned) if is_column else returned)
    (column,) = (columns_in(returned) or {"": returned}).values()
    return [row[""] for row in rows_in({"": column})]


def plain(value: Any) -> Any:
    """Return a result with dicts in place of records, at any depth."""
    if isinstance(value, Event):
        return value._replace(payload=plain(value.payload))
    if isinstance(value := as_mapping(value), Mapping):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(plain, value))
    if not isinstance(value, np.ndarray) and (columns := columns_in(value)):
        return rows_in(columns)
    return value.value if isinstance(value, enum.Enum) else value
