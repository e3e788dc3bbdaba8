"""Iterators that refill one buffer or dict for each part, whose parts must be copied before the next is asked for."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import attrs
import numpy as np

from temporal.model.changes import Cancel, Insert, Retract
from temporal.model.ownership import owned_rows
from temporal.runtime.ingress.data import Chunk, chunks

_MUTABLE = frozenset({list, dict, bytearray, np.ndarray})


def may_refill(data: Any) -> bool:
    """Whether reading on can run the caller's code. A table or frame, which has a shape, is there all at once."""
    kind = type(data)
    if kind is list or kind is tuple:
        return bool(data) and may_refill(data[0])
    if kind is dict or hasattr(kind, "shape") or getattr(data, "iterates_batches", False):
        return False
    is_feed = isinstance(data, Iterable) and not isinstance(data, str | bytes | Mapping)
    return is_feed or hasattr(kind, "__arrow_c_stream__")


def owned_chunks(data: Any, *, lists_too: bool = True) -> Iterator[Chunk]:
    """Chunks that stay as they are while later ones are read. Lists need no copy if each is decoded at once."""
    for chunk in chunks(with_owned_items(data)):
        if isinstance(chunk, list):
            yield list(map(_owned_item, chunk)) if lists_too else chunk
        else:
            yield owned_rows(chunk)


def with_owned_items(data: Any) -> Any:
    """The same data, with a copy of each single row that an iterator gives, since `chunks` gathers those."""
    if not may_refill(data) or hasattr(type(data), "__arrow_c_stream__"):
        return data
    return (with_owned_items(_owned_item(part)) for part in data)


def _owned_item(item: Any) -> Any:
    if isinstance(item, dict):
        return dict(item) if _MUTABLE.isdisjoint(map(type, item.values())) else copy.deepcopy(item)
    return (
        attrs.evolve(item, payload=_owned_item(item.payload)) if isinstance(item, Insert | Retract | Cancel) else item
    )
