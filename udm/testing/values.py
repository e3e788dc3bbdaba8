"""Measure an example's floats, and decide whether a result is of its declared type."""

import math
import typing
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
import pyarrow as pa

_ACCEPTED: dict[Any, Any] = {float: Real, int: Integral, bool: (bool, np.bool_)}


def magnitude(example: Any) -> float:
    """Return the greatest finite float in an example, which bounds the rounding that it can cause."""
    if isinstance(example, Mapping):
        example = list(example.values())
    if isinstance(example, list | tuple):
        return max(map(magnitude, example), default=0.0)
    return abs(example) if isinstance(example, float) and math.isfinite(example) else 0.0


def conforms(value: Any, kind: Any) -> bool:
    """Tell whether a column of the type `kind` can hold `value`."""
    if value is None:
        return True
    if isinstance(kind, Mapping):
        has_fields = isinstance(value, Mapping) and value.keys() == kind.keys()
        return has_fields and all(conforms(value[field], kind[field]) for field in kind)
    if typing.get_origin(kind) is list:
        (element,) = typing.get_args(kind)
        return isinstance(value, list | tuple | np.ndarray) and all(conforms(each, element) for each in value)
    if isinstance(kind, pa.DataType):
        return _fits_arrow(value, kind)
    if kind in (int, float) and isinstance(value, bool):
        return False
    return isinstance(value, _ACCEPTED.get(kind, typing.get_origin(kind) or kind))


def _fits_arrow(value: Any, kind: pa.DataType) -> bool:
    if pa.types.is_integer(kind) and not isinstance(value, Integral):
        return False  # Arrow would drop the fraction without a word
    try:
        pa.scalar(value, kind)
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        return False
    return True
