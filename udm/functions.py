"""User-defined functions (UDFs), which are plain functions with two optional attributes."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast, overload

from udm.errors import ModuleError

Target = TypeVar("Target", bound=Callable[..., Any])


@overload
def function(target: Target, /) -> Target: ...
@overload
def function(*, output: Any = None, vectorized: bool | None = None) -> Callable[[Target], Target]: ...
def function(target: Any = None, /, *, output: Any = None, vectorized: bool | None = None) -> Any:
    """Declare a UDF's properties without registering it.

    `output` is the result's Python or Arrow type (default: the return annotation, else `float`).
    A `vectorized` function takes and returns NumPy arrays, a batch at a time.
    """

    def decorate(target: Target) -> Target:
        if not callable(target):
            raise ModuleError(f"udm.function decorates a function, not {target!r}. To name one, use udm.register.")
        return declare(target, output=output, vectorized=vectorized)

    return decorate if target is None else decorate(target)


def declare(target: Target, **properties: Any) -> Target:
    """Set the properties that are not `None`, on a wrapper if the target takes no attributes."""
    if hasattr(target, "__name__") and not (inspect.isfunction(target) or inspect.isclass(target)):
        target = _wrap(target)  # a built-in or a ufunc is shared, and pickling it drops attributes
    try:
        for name, value in properties.items():
            if value is not None:
                setattr(target, name, value)
    except AttributeError:
        return declare(_wrap(target), **properties)
    return target


def _wrap(target: Target) -> Target:
    @functools.wraps(target)
    def wrapper(*args: Any) -> Any:
        return target(*args)

    return cast(Target, wrapper)
