"""The border with users' modules: what they are handed, and how their results and failures come back."""

import copy
import datetime
import decimal
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import udm
from temporal.model.columns import children, has_codes, python_values, raw_values
from temporal.model.errors import ModuleError
from udm.columns import columns_in, rows_in
from udm.frames import form_of, numpy_values
from udm.records import as_mapping

ErrorLocator = Callable[[int], str]
"""Says where the result with this number was computed, such as "in window [0, 10) of key k='x'"."""

SCALARS = frozenset({type(None), bool, int, float, str, bytes, datetime.datetime, decimal.Decimal, np.float64})


class ContractError(Exception):
    """A rule that a module was caught breaking. The caller knows the module's name, and where it happened."""


def failure(name: str, place: str, error: Exception) -> ModuleError:
    if isinstance(error, ContractError):
        return ModuleError(f"Module {name!r} failed {place}: {error}")
    return ModuleError(f"Module {name!r} raised {type(error).__name__} {place}: {error}")


def detached(result: Any) -> Any:
    """A copy of a result, at every depth, since it may be part of a state that the module goes on changing.

    A record becomes a dict, unless it is a named tuple, which may also stand for a list.
    """
    if type(result) in SCALARS:
        return result
    if isinstance(result, dict | Mapping):
        if SCALARS.issuperset(map(type, result.values())):
            return dict(result)
        return {key: detached(value) for key, value in result.items()}
    if isinstance(result, udm.Event):
        return udm.Event(result.start, result.end, detached(result.payload))
    if isinstance(result, np.ndarray):
        return copy.deepcopy(result)
    if isinstance(result, bytearray | memoryview):
        return bytes(result)
    if not isinstance(result, list | tuple):
        if (fields := as_mapping(result)) is not result:
            return detached(fields)
        if isinstance(result, str | bytes | int | pa.Scalar) or not isinstance(result, Collection):
            return result  # Arrow takes no other object that can change
        if (form := form_of(type(result))) and form.is_frame:
            return rows_in(columns_in(result) or {})
    items = list(result) if SCALARS.issuperset(map(type, result)) else list(map(detached, result))
    return getattr(result, "_make", tuple)(items) if isinstance(result, tuple) else items


def module_values(column: pa.Array) -> list[Any]:
    """Python values in which every NaN is one object. Only by identity can `list.remove` or a dict find a NaN."""
    values = python_values(column)
    return _with_one_nan(values) if _has_nan(column) else values


def _has_nan(column: pa.Array) -> bool:
    if pa.types.is_floating(column.type):
        return bool(np.isnan(raw_values(column, f"f{column.type.byte_width}")).any())  # perhaps only under a null
    return column.type.num_fields > 0 and any(map(_has_nan, children(column)))


def _with_one_nan(value: Any) -> Any:
    if type(value) is float:
        return value if value == value else math.nan
    if type(value) is dict:
        return {name: _with_one_nan(each) for name, each in value.items()}
    return type(value)(map(_with_one_nan, value)) if type(value) in (list, tuple) else value


def exact_values(column: pa.Array) -> NDArray[Any]:
    """As `numpy_values` where that loses nothing, and else an array of the values as Python has them."""
    kind = column.type
    if pa.types.is_string(kind) or (has_codes(kind) and not pa.types.is_temporal(kind) and not column.null_count):
        return np.asarray(numpy_values(column))
    return np.fromiter(module_values(column), object, len(column))
