"""User-defined functions (UDFs): classes with parameters and a set-up, or plain functions, which need neither."""

import functools
import inspect
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast, overload

from udm.errors import ModuleError
from udm.modules import Module, Result

Target = TypeVar("Target", bound=Callable[..., Any])
"""The function or class that is decorated."""


class UDF(Module, Generic[Result]):
    """A function of one event that has parameters, or needs a model or a look-up table. Use it in `tp.call`.

    `__init__` only keeps the parameters. Define `__call__` as the function, which gets the query's arguments by
    position. It is deterministic, and may be `vectorized`.
    """

    def setup(self) -> None:
        """Load what `__call__` needs, and keep it on `self`.

        It runs once in each process, before the first call there, and not where a query is only planned.
        What it makes is never pickled, and is no part of what a checkpoint knows the query by.
        """

    @abstractmethod
    def __call__(self, *args: Any, **kwargs: Any) -> Result:
        """Return the result for the arguments that the query gives, which come by position."""


def is_function(module: Any) -> bool:
    """Tell whether a loaded module is a plain function or a `UDF`."""
    return isinstance(module, UDF) or not isinstance(module, Module)


@overload
def function(target: Target, /) -> Target: ...
@overload
def function(*, output: Any = None, vectorized: bool | None = None) -> Callable[[Target], Target]: ...
def function(target: Any = None, /, *, output: Any = None, vectorized: bool | None = None) -> Any:
    """Declare a function's properties without registering it, as a decorator with or without arguments.

    Args:
        target: The function.
        output: The result's Python or Arrow type. The default is the return annotation, or else `float`.
        vectorized: Whether it takes and returns columns, a batch at a time.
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
