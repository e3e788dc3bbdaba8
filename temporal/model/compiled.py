"""How kernels are declared: numba functions over NumPy arrays, compiled at their first call.

A kernel's annotations are its numba signature. That gives each one a single compiled form, whether an
argument is a read-only view of Arrow memory or an array of our own, and has numba refuse a write to an
argument that is not marked mutable. The disk cache notices changes to a kernel's own file only, so a
kernel calls only helpers from that file.
"""

import functools
from collections.abc import Callable
from typing import Annotated, Any, ParamSpec, TypeAlias, TypeVar, cast, get_type_hints

import numba
import numpy as np
from numpy.typing import NDArray


def _array(element: Any, dimensions: int = 1, *, mutable: bool = False) -> Any:
    return numba.types.Array(element, dimensions, "C", readonly=not mutable)


Ints: TypeAlias = Annotated[NDArray[np.int64], _array(numba.int64)]
Floats: TypeAlias = Annotated[NDArray[np.float64], _array(numba.float64)]
Bools: TypeAlias = Annotated[NDArray[np.bool_], _array(numba.boolean)]
Bytes: TypeAlias = Annotated[NDArray[np.uint8], _array(numba.uint8)]
IntTable: TypeAlias = Annotated[NDArray[np.int64], _array(numba.int64, 2)]
MutableInts: TypeAlias = Annotated[NDArray[np.int64], _array(numba.int64, mutable=True)]
MutableBools: TypeAlias = Annotated[NDArray[np.bool_], _array(numba.boolean, mutable=True)]
MutableIntTable: TypeAlias = Annotated[NDArray[np.int64], _array(numba.int64, 2, mutable=True)]
MutableFloatTable: TypeAlias = Annotated[NDArray[np.float64], _array(numba.float64, 2, mutable=True)]

NO_INTS: Ints = np.empty(0, np.int64)

# glibc hands freed memory back to the system, so that each batch would fault its arrays in again, until it
# has seen a large block freed. This one is never touched, and so costs nothing.
np.empty(31 << 20, np.uint8)

_SCALARS = {int: numba.int64, float: numba.float64, bool: numba.boolean}
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def kernel(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Compiles `function` when Python first calls it. It takes positional arguments only."""
    compiled = None

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal compiled
        if compiled is None:
            compiled = _compile(function)
        return compiled(*arguments)

    return cast(Callable[_Arguments, _Result], call)


def helper(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Marks a function that kernels call. It may not allocate arrays."""
    # With its runtime on, numba counts references to every array argument at every call, atomically.
    jit = numba.njit(_nrt=False, forceinline=True, error_model="numpy")
    return cast(Callable[_Arguments, _Result], jit(function))


def _compile(function: Callable[..., Any]) -> Any:
    hints = get_type_hints(function, include_extras=True)
    del hints["return"]
    signature = tuple(_SCALARS.get(hint) or hint.__metadata__[0] for hint in hints.values())
    jit = functools.partial(numba.njit, signature, nogil=True, error_model="numpy")
    try:
        return jit(cache=True)(function)
    except (RuntimeError, OSError):  # numba found no folder that it may write, or the disk is full
        return jit()(function)


def grown(array: NDArray[Any], size: int, fill: object) -> NDArray[Any]:
    """Returns `array` with at least `size` rows. It at least doubles, so growth is amortised."""
    if size <= len(array):
        return array
    larger = np.full((max(size, 2 * len(array)), *array.shape[1:]), fill, array.dtype)
    larger[: len(array)] = array
    return larger
