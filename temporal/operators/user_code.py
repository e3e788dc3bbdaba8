"""The border with users' modules: what they are handed, and how their results and failures come back."""

import datetime
import decimal
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from temporal.model.columns import CONVERSION_ERRORS, is_number
from temporal.model.errors import ModuleError

Place = Callable[[int], str]
"""Says where the result with this number was computed, such as "in window [0, 10) of key k='x'"."""


def failure(name: str, place: str, error: Exception) -> ModuleError:
    return ModuleError(f"Module {name!r} raised {type(error).__name__} {place}: {error}")


def typed_results(name: str, results: Sequence[Any], kind: pa.DataType, place: Place) -> pa.Array:
    """A module's results as a column of its declared type."""
    try:
        return _converted(results, kind)
    except CONVERSION_ERRORS as whole_error:
        for number, result in enumerate(results):
            try:
                _converted([result], kind)
            except CONVERSION_ERRORS:
                found = f"{repr(result)[:200]} ({type(result).__name__})"
                raise ModuleError(
                    f"Module {name!r} returned {found} {place(number)}, but its output type is {kind}. "
                    "Return that, or declare another with `output`."
                ) from None
        raise ModuleError(f"Module {name!r} returned values that are not {kind}: {whole_error}") from None


def _converted(results: Sequence[Any], kind: pa.DataType) -> pa.Array:
    if pa.types.is_integer(kind):
        return _integers(results, kind)
    if pa.types.is_floating(kind):
        return _floats(results, kind)
    _check_parts(results, kind)
    return pa.array(results, kind)


def _integers(results: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """Asked for integers, Arrow would cut 2.5 down to 2 in silence. A cast refuses to."""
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


def _check_parts(results: Sequence[Any], kind: pa.DataType) -> None:
    """Refuses what Arrow would change in silence, at any depth."""
    if pa.types.is_timestamp(kind):
        times = [result for result in results if isinstance(result, datetime.datetime)]
        if any((time.tzinfo is None) != (kind.tz is None) for time in times):
            raise TypeError("only one of the time and the type has a zone")
    elif pa.types.is_struct(kind):
        rows = [result for result in results if isinstance(result, dict)]
        if not set().union(*rows) <= {field.name for field in kind}:
            raise TypeError("a field is not declared")
        for field in kind:
            _converted([row.get(field.name) for row in rows], field.type)
    elif pa.types.is_list(kind):
        if any(isinstance(result, str) for result in results):
            raise TypeError("text is not a list")
        lists = [result for result in results if isinstance(result, list | tuple | np.ndarray)]
        _converted([item for items in lists for item in items], kind.value_type)


def numpy_values(column: pa.Array) -> NDArray[Any]:
    """A copy that the module may change. Nulls in a numeric column become NaN."""
    values: NDArray[Any] = column.to_numpy(zero_copy_only=False, writable=True)
    return values
