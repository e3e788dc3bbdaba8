"""Work out a module's result type from what it declares or annotates."""

import contextlib
import enum
import inspect
import sys
import types
import typing
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

import attrs

from udm.annotations import Scope, result_method, signature_of, type_argument
from udm.errors import ModuleError
from udm.events import Event
from udm.frames import form_of
from udm.functions import is_function
from udm.modules import Aggregate, Fold, Result, Row
from udm.records import field_names

_NUMPY_KINDS = {"b": bool, "i": int, "u": int, "U": str, "S": bytes, "M": datetime, "m": timedelta}


def output_of(module: Any, name: str, *, in_columns: bool) -> Any:
    """Return a type for a UDA or function, `{column: type}` for a UDO or scan, or `None` if it tells none.

    A module that works `in_columns` may annotate a record's fields as arrays, which then stand for their elements.
    """
    method = result_method(module)
    scope, is_aggregate = Scope(module, method), isinstance(module, Aggregate)
    types_of = _Types(scope, in_columns and not is_aggregate)
    gives_rows, declared = not (is_aggregate or is_function(module)), getattr(module, "output", None)
    if declared is not None:
        if gives_rows and not (isinstance(declared, Mapping) or field_names(declared)):
            raise ModuleError(
                f"Module {name!r} yields rows, so its output must be a dict such as "
                f"{{'price': float}}, or a dataclass, not {declared!r}."
            )
        with _explained(f"The output {declared!r} of module {name!r}", "Import what it names at the top of the file."):
            return types_of.result(declared)
    annotation, argument = signature_of(method).return_annotation, type_argument(module, Result, Row)
    annotation = Any if annotation is inspect.Signature.empty else annotation
    if gives_rows:
        # The annotation of a module that keeps its input's columns need not make sense here.
        with contextlib.suppress(Exception):
            returned = scope.resolve_loosely(annotation)
            rows = typing.get_args(returned)[1:] if isinstance(module, Fold) else (returned,)
            records = list(_records_in(rows)) or list(_records_in([scope.resolve(argument)]))
            if records and not any(Any in scope.fields(record).values() for record in records):
                return {column: kind for record in records for column, kind in types_of.result(record).items()}
        return None
    mend = "Import what it names at the top of the file, or declare `output`."
    with _explained(f"The return annotation {annotation!r} of module {name!r}", mend):
        return types_of.result(scope.resolve(argument if annotation is Any else annotation))


@contextlib.contextmanager
def _explained(subject: str, mend: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise ModuleError(f"{subject} can't be resolved ({error}). {mend}") from error


def _records_in(annotations: Sequence[Any]) -> Iterator[type]:
    """The records in an annotation such as `Iterator[Event[Alarm]]`."""
    for annotation in annotations:
        if field_names(annotation) and annotation is not Event:
            yield annotation
        else:
            yield from _records_in(typing.get_args(annotation))


@attrs.frozen
class _Types:
    """Drops what a column's type doesn't record: every column is nullable, and a record is its fields."""

    scope: Scope
    in_columns: bool
    within: tuple[type, ...] = ()

    def result(self, annotation: Any) -> Any:
        if _is_array(annotation):
            return _numpy_scalar(annotation)
        return None if annotation is Any or form_of(annotation) else self._part(annotation)

    def _part(self, annotation: Any) -> Any:
        if isinstance(annotation, Mapping):
            return {field: self._part(kind) for field, kind in annotation.items()}
        if names := field_names(annotation):
            return self._record(annotation, names)
        if isinstance(annotation, type) and issubclass(annotation, enum.Enum):
            return self._either([type(each.value) for each in annotation.__members__.values()], annotation)
        if isinstance(annotation, typing.NewType):
            return self._part(annotation.__supertype__)
        origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
        if origin in (typing.Union, types.UnionType):
            return self._either(arguments, annotation)
        if origin is typing.Literal:
            return self._either(list(map(type, arguments)), annotation)
        if arguments and (origin in (list, Sequence) or (origin is tuple and len({*arguments} - {...}) == 1)):
            return types.GenericAlias(list, (self._part(arguments[0]),))
        if arguments and origin is dict:
            return types.GenericAlias(dict, tuple(map(self._part, arguments)))
        if _is_array(annotation):
            element = _numpy_scalar(annotation) or float
            return element if self.in_columns else types.GenericAlias(list, (element,))
        return _numpy_scalar(annotation) or annotation

    def _record(self, record: type, names: Sequence[str]) -> dict[str, Any]:
        if record in self.within:
            raise TypeError(f"{record.__name__} contains itself, which no column can")
        declared = {field.name: field.type for field in attrs.fields(record)} if attrs.has(record) else {}
        declared |= self.scope.fields(record)
        inner = attrs.evolve(self, within=(*self.within, record))
        return {name: inner._part(declared.get(name) or float) for name in names}

    def _either(self, options: Sequence[Any], annotation: Any) -> Any:
        members = [self._part(option) for option in options if option is not types.NoneType]
        if members and all(member == members[0] for member in members):
            return members[0]
        return float if members and all(member in (int, float) for member in members) else annotation


def _is_array(annotation: Any) -> bool:
    return (form := form_of(annotation)) is not None and form.library == "numpy"


def _numpy_scalar(annotation: Any) -> type | None:
    """Return the Python type of a NumPy scalar type, or of the elements of a NumPy array type that tells it."""
    numpy = sys.modules.get("numpy")  # if it isn't loaded, the annotation can't be one of its types
    if numpy is None:
        return None
    origin = typing.get_origin(annotation) or annotation
    if isinstance(origin, type) and issubclass(origin, numpy.generic):
        if issubclass(origin, numpy.integer) and origin is not numpy.timedelta64:
            return int
        return float if issubclass(origin, numpy.inexact) else _NUMPY_KINDS.get(numpy.dtype(origin).kind)
    if (origin is numpy.dtype or _is_array(annotation)) and (arguments := typing.get_args(annotation)):
        return _numpy_scalar(arguments[-1])
    return None
