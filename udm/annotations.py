"""Resolve a module's annotations, which are text under `from __future__ import annotations`."""

import contextlib
import functools
import inspect
import sys
import types
import typing
from collections.abc import Callable, Iterator
from typing import Any

from typing_extensions import get_type_hints

from udm.functions import UDF
from udm.modules import Aggregate, AlgebraicUDA, Fold, Module, Operator
from udm.windows import WindowType


class Scope:
    """The names that the annotations of one function or method can mean.

    A class that was defined inside a function has no global name. It is found if the module's code refers to it.
    """

    def __init__(self, module: Any, function: Callable[..., Any]) -> None:
        self._module, self._globals = module, getattr(_written(function), "__globals__", {})

    def resolve(self, annotation: Any, **more: Any) -> Any:
        """Resolve one annotation alone, as the others may name imports that were made only for type checkers."""
        holder = types.SimpleNamespace(__annotations__={"value": annotation})
        return get_type_hints(holder, self._globals, self._local_classes | more)["value"]

    def resolve_loosely(self, annotation: Any) -> Any:
        """Read each unknown name as `list`, since an `Iterator[Row]` tells its rows whatever `Iterator` is."""
        unknown: dict[str, Any] = {}
        while True:
            try:
                return self.resolve(annotation, **unknown)
            except NameError as error:
                if not error.name or error.name in unknown:
                    raise
                unknown[error.name] = list

    def fields(self, record: type) -> dict[str, Any]:
        """Return the resolved annotations of a record's class, which may come from another file."""
        names = {} if record.__module__ in sys.modules else dict(self._globals)  # as for a file that was loaded
        if names or "<locals>" in record.__qualname__ or record in self._local_classes.values():
            names |= self._local_classes
        return get_type_hints(record, localns=names | dict(_classes_in(record)))

    @functools.cached_property
    def _local_classes(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        waiting, seen = [self._module, *type(self._module).__mro__], set()
        for part in waiting:
            if id(part) in seen or getattr(part, "__module__", None) in ("builtins", Module.__module__):
                continue
            seen.add(id(part))
            if isinstance(part, type):
                found = dict(_classes_in(part)) | found
                waiting += filter(inspect.isroutine, vars(part).values())
            else:
                cells = dict(_closure(_written(part)))
                found = {k: v for k, v in cells.items() if isinstance(v, type | types.ModuleType)} | found
                waiting += filter(inspect.isfunction, cells.values())
        return found


def result_method(module: Any) -> Any:
    """Return the method that gives a module's results, or the module itself if it is a function."""
    methods = {AlgebraicUDA: "lower", Aggregate: "compute_result", Operator: "compute_result", Fold: "step"}
    methods |= {UDF: "__call__", WindowType: "spans"}
    return next((getattr(module, name) for kind, name in methods.items() if isinstance(module, kind)), module)


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """A built-in that has no signature counts as taking anything."""
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return inspect.signature(lambda *arguments, **options: None)


def type_argument(module: Any, *parameters: Any) -> Any:
    """Return what a module's class gave one of these type parameters, as in `UDA[list[float], int]`, else `Any`."""
    for cls in type(module).__mro__:
        for base in vars(cls).get("__orig_bases__", ()):
            declared = getattr(typing.get_origin(base), "__parameters__", ())
            for parameter, given in zip(declared, typing.get_args(base), strict=False):
                if parameter in parameters and not isinstance(given, typing.TypeVar):
                    return given
    return Any


def _written(function: Any) -> Any:
    """The Python function behind a partial, a decorator, a method or a callable object."""
    function = inspect.unwrap(function.func if isinstance(function, functools.partial) else function)
    if callable(function) and not inspect.isroutine(function):
        function = inspect.unwrap(function.__call__)
    return getattr(function, "__func__", function)


def _classes_in(owner: type) -> Iterator[tuple[str, type]]:
    return ((name, value) for name, value in vars(owner).items() if isinstance(value, type))


def _closure(function: Any) -> Iterator[tuple[str, Any]]:
    if inspect.isfunction(function):
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # not assigned yet
                yield name, cell.cell_contents
