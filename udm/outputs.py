"""Work out a module's result type from what it declares or annotates."""

import inspect
import sys
import types
import typing
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any

from udm.errors import ModuleError
from udm.modules import Aggregate, AlgebraicUDA, Module

_NUMPY_KINDS = {"b": bool, "i": int, "u": int, "U": str, "S": bytes, "M": datetime, "m": timedelta}


def output_of(module: Any, name: str) -> Any:
    """Return a type for a UDA or function, and `{column: type}` or `None` for a UDO or scan."""
    declared = getattr(module, "output", None)
    if isinstance(module, Module) and not isinstance(module, Aggregate):
        if declared is not None and not isinstance(declared, Mapping):
            raise ModuleError(
                f"Module {name!r} yields rows, so its output must be a dict such as "
                f"{{'price': float}}, not {declared!r}."
            )
        return None if declared is None else _reduce(declared)
    if declared is not None:
        return _reduce(declared)
    if isinstance(module, AlgebraicUDA):
        return _return_type(module.lower, name)
    return _return_type(getattr(module, "compute_result", module), name)


def _return_type(function: Callable[..., Any], name: str) -> Any:
    try:
        annotation = inspect.signature(function).return_annotation
    except (TypeError, ValueError):  # some built-ins have no signature
        return float
    if annotation is inspect.Signature.empty:
        return float
    # Only the return annotation is resolved: the others may name imports made for type checkers alone.
    holder = types.SimpleNamespace(__annotations__={"return": annotation})
    written = inspect.unwrap(getattr(function, "func", function))
    try:
        resolved = _reduce(typing.get_type_hints(holder, getattr(written, "__globals__", {}))["return"])
    except Exception as error:
        raise ModuleError(
            f"The return annotation {annotation!r} of module {name!r} can't be resolved ({error}). "
            "Import what it names at the top of the file, or declare `output`."
        ) from error
    return float if resolved is Any else resolved


def _reduce(annotation: Any) -> Any:
    """Drop what a column's type doesn't record: every column is nullable, and holds scalars."""
    if isinstance(annotation, Mapping):
        return {field: _reduce(kind) for field, kind in annotation.items()}
    if typing.is_typeddict(annotation):
        return _reduce(typing.get_type_hints(annotation))
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        members = [_reduce(member) for member in arguments if member is not types.NoneType]
        if members in ([int, float], [float, int]):
            return float
        return members[0] if len(members) == 1 else annotation
    if origin is list and arguments:
        return types.GenericAlias(list, _reduce(arguments[0]))
    return _numpy_scalar(annotation) or annotation


def _numpy_scalar(annotation: Any) -> type | None:
    """Return the Python type of a NumPy scalar type, or of the elements of a NumPy array type."""
    numpy = sys.modules.get("numpy")  # if it isn't loaded, the annotation can't be one of its types
    if numpy is None:
        return None
    origin = typing.get_origin(annotation) or annotation
    if isinstance(origin, type) and issubclass(origin, numpy.generic):
        if issubclass(origin, numpy.integer) and origin is not numpy.timedelta64:
            return int
        return float if issubclass(origin, numpy.inexact) else _NUMPY_KINDS.get(numpy.dtype(origin).kind)
    if origin is numpy.ndarray or origin is numpy.dtype or getattr(origin, "__name__", "") == "NDArray":
        arguments = typing.get_args(annotation)
        return (_numpy_scalar(arguments[-1]) if arguments else None) or float
    return None
