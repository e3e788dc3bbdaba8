"""A module's parameters by value, as text that is the same in every process."""

import contextlib
import copyreg
import datetime
import decimal
import dis
import enum
import hashlib
import inspect
import pathlib
import types
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.fingerprints import fingerprint

_LONGEST_TEXT = 120
_first_seen: dict[int, dict[str, tuple[object, str]]] = {}
"""By the id of their owner, each parameter as it was before a query first ran it, with its text."""


def parameters_of(owner: object, values: Mapping[str, object]) -> dict[str, str]:
    """The text of each value as it was when `owner` first came, since a module may count or cache in them.

    A value that has been replaced since then counts anew, unless the owner's own methods assign it.
    """
    if (seen := _first_seen.get(id(owner))) is None:
        seen = {name: (value, value_text(value)) for name, value in values.items()}
        with contextlib.suppress(TypeError):  # not every callable can be weakly referenced
            weakref.finalize(owner, _first_seen.pop, id(owner))
            _first_seen[id(owner)] = seen
    replaced = {name for name, (value, _) in seen.items() if values.get(name, value) is not value}
    for name in replaced.difference(_assigned_by_methods(type(owner))) if replaced else ():
        seen[name] = values[name], value_text(values[name])
    return {name: text for name, (_, text) in seen.items()}


def attributes_of(instance: object) -> Mapping[str, object]:
    """The attributes that pickling would keep, so that `__getstate__` can leave one out. A function has none."""
    if inspect.isroutine(instance):
        return {}
    try:
        state: Any = [*instance.__reduce_ex__(4), None][2]
    except Exception:
        state = getattr(instance, "__dict__", None)
    if isinstance(state, tuple) and all(isinstance(part, dict | None) for part in state):  # it has slots
        return {name: value for part in state for name, value in (part or {}).items()}
    return state if isinstance(state, dict) else {} if state is None else {"state": state}


def value_text(value: object) -> str:
    """Text that differs when the value does. A long one ends in a digest. Code counts by its name alone."""
    done: dict[int, tuple[object, str]] = {}  # holds each value, so that no id is used twice

    def text(part: Any) -> str:
        if (plain := _plain_text(part)) is not None:
            return _shortened(plain)
        if id(part) not in done:
            done[id(part)] = part, f"<{type(part).__name__}>"  # for a cycle, and for what has no value, like a lock
            with contextlib.suppress(Exception):
                done[id(part)] = part, _shortened(composite(part))
        return done[id(part)][1]

    def composite(part: Any) -> str:
        return collection_text(part, text) or f"{type(part).__name__}({', '.join(map(text, _contents(part)))})"

    return text(value)


def collection_text(value: Any, text: Callable[[Any], str]) -> str | None:
    """A mapping, set, list or tuple, from the `text` of its items and with sets in order. None for anything else."""
    if isinstance(value, Mapping):
        return f"{{{', '.join(sorted(f'{text(k)}: {text(v)}' for k, v in value.items()))}}}"
    if isinstance(value, set | frozenset):
        return f"{{{', '.join(sorted(map(text, value)))}}}"
    return f"[{', '.join(map(text, value))}]" if isinstance(value, list | tuple) else None


def _plain_text(value: object) -> str | None:
    if isinstance(value, np.number | np.bool_ | np.str_) and not isinstance(value, np.timedelta64):
        value = value.item()
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, type | types.FunctionType | types.ModuleType):
        return f"<{value.__name__}>"
    if isinstance(value, int | float | complex | str | bytes | decimal.Decimal | None):
        return repr(value)
    is_printed = datetime.date | datetime.time | datetime.timedelta | np.generic | pathlib.PurePath | pa.DataType
    return f"{type(value).__name__}({value})" if isinstance(value, is_printed) else None


def _contents(value: Any) -> list[Any]:
    """What makes up an array, a frame or any other object, however it lies in memory."""
    library = type(value).__module__.partition(".")[0]
    if type(value) is np.ndarray:
        if value.dtype.hasobject or value.size <= _LONGEST_TEXT:
            return [value.tolist()]
        return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    if library == "pandas" and hasattr(value, "to_numpy"):
        parts = [part.to_numpy() for _, part in value.items()] if value.ndim == 2 else value.to_numpy()
        return [parts, [axis.to_numpy() for axis in getattr(value, "axes", ())]]
    if library == "polars" and hasattr(value, "to_arrow"):
        return [value.to_arrow()]
    if isinstance(value, pa.Array | pa.ChunkedArray | pa.Table | pa.RecordBatch):
        table = pa.table({"": value}) if isinstance(value, pa.Array | pa.ChunkedArray) else value
        plain = {name: columns.plain(column) for name, column in columns.columns_of(table).items()}
        return [[(name, column.type) for name, column in plain.items()], fingerprint(plain.values(), len(table))]
    reducer = copyreg.dispatch_table.get(type(value))
    reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return [reduced]
    arguments = [each for each in reduced[1] if each is not type(value)]
    return [*arguments, *filter(None, [reduced[2:3], *(list(items or ()) for items in reduced[3:5])])]


def _shortened(text: str) -> str:
    if len(text) <= _LONGEST_TEXT:
        return text
    return f"{text[:60]}... #{hashlib.sha256(text.encode(errors='backslashreplace')).hexdigest()[:32]}"


def _assigned_by_methods(kind: type) -> Iterator[str]:
    for base in kind.__mro__:
        for name, member in vars(base).items():
            method = inspect.unwrap(getattr(member, "fget", member))
            if inspect.isfunction(method) and name not in ("__init__", "__post_init__", "__attrs_post_init__"):
                yield from (each.argval for each in dis.get_instructions(method) if each.opname == "STORE_ATTR")
