"""Records, which are dataclasses, attrs classes, named tuples and typed dicts, as types and as values."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import attrs
from typing_extensions import is_typeddict


def field_names(kind: Any) -> tuple[str, ...] | None:
    """Return the fields of a record's class in order, or `None` for anything else."""
    return _field_names(kind) if isinstance(kind, type) else None


@functools.lru_cache(maxsize=256)
def _field_names(kind: type) -> tuple[str, ...] | None:
    if is_typeddict(kind):
        return tuple(kind.__annotations__)
    if issubclass(kind, tuple):
        return getattr(kind, "_fields", None)
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return tuple(field.name for field in attrs.fields(kind)) if attrs.has(kind) else None


def as_mapping(value: Any) -> Any:
    """Return a record's fields as a dict, without looking inside them. Any other value is returned as it is."""
    names = None if isinstance(value, Mapping) else field_names(type(value))
    return value if names is None else {name: getattr(value, name) for name in names}
