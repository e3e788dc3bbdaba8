"""The border with users' modules: what they are handed, and how their results and failures come back."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from temporal.model.columns import CONVERSION_ERRORS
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
                raise ModuleError(
                    f"Module {name!r} returned {repr(result)[:200]} ({type(result).__name__}) {place(number)}, "
                    f"but its output type is {kind}. Return that, or declare another with `output`."
                ) from None
        raise ModuleError(f"Module {name!r} returned values that are not {kind}: {whole_error}") from None


def _converted(results: Sequence[Any], kind: pa.DataType) -> pa.Array:
    if pa.types.is_integer(kind) and not isinstance(results, np.ndarray):
        # Asked for integers, Arrow would cut 2.5 down to 2 in silence. A cast refuses to.
        found = pa.array(results) if kind != pa.uint64() else pa.array(results, kind)
        if pa.types.is_string(found.type) or pa.types.is_binary(found.type):
            raise TypeError("text is not a number")
        return found.cast(kind)
    if pa.types.is_struct(kind):
        known = {field.name for field in kind}
        if any(isinstance(result, dict) and not result.keys() <= known for result in results):
            raise TypeError("a field is not declared")
    if pa.types.is_list(kind) and any(isinstance(result, str) for result in results):
        raise TypeError("text is not a list")
    return pa.array(results, kind)


def numpy_values(column: pa.Array) -> NDArray[Any]:
    """A copy that the module may change. Nulls in a numeric column become NaN."""
    values: NDArray[Any] = column.to_numpy(zero_copy_only=False, writable=True)
    return values
