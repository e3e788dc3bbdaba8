"""The forms in which users hand over data."""

import itertools
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import pyarrow as pa

from temporal.model.changes import Cancel, Cti, Insert, Retract
from temporal.model.columns import CONVERSION_ERRORS
from temporal.model.errors import DataError

Chunk: TypeAlias = pa.RecordBatch | list[Any]
"""An Arrow batch, or a list of dicts or of `Insert`, `Retract`, `Cancel` and `Cti` items."""

CHUNK_ROWS = 1 << 16
_ITEMS = (dict, Insert, Retract, Cancel, Cti, Mapping)


def chunks(data: Any, *, live: bool = False) -> Iterator[Chunk]:
    """With `live`, a single item of an iterator is a chunk at once, and does not wait for others."""
    if isinstance(data, pa.RecordBatch):
        yield data
    elif isinstance(data, _ITEMS):
        yield [data]
    elif isinstance(data, list) and all(issubclass(kind, _ITEMS) for kind in set(map(type, data))):
        if data:
            yield data
    elif (table := _as_arrow(data)) is not None:
        yield from _batches(table)
    elif isinstance(data, Iterable) and not isinstance(data, str | bytes):
        for is_item, run in itertools.groupby(data, lambda part: isinstance(part, _ITEMS)):
            if is_item and not live:
                while items := list(itertools.islice(run, CHUNK_ROWS)):
                    yield items
            else:
                for part in run:
                    yield from chunks(part, live=live)
    else:
        raise DataError(
            f"Expected data, not {repr(data)[:80]} ({type(data).__name__}). Give an Arrow table, a pandas or "
            f"Polars frame, a list of dicts, or an iterable of these.{_mend(data)}"
        )


def _mend(data: Any) -> str:
    if isinstance(data, str | os.PathLike):
        return " Read a file with adapters.files.read(path)."
    return " Collect it first." if type(data).__name__ == "LazyFrame" else ""


def can_fit(data: Any) -> bool:
    """Whether it has `fitted_to(declaration)`, which gives its rows as a query expects them."""
    return hasattr(type(data), "fitted_to")


def _as_arrow(data: Any) -> pa.Table | pa.RecordBatchReader | None:
    if isinstance(data, pa.Table | pa.RecordBatchReader):
        return data
    try:
        if "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame):
            has_named_index = any(name is not None for name in data.index.names)
            return pa.Table.from_pandas(data, preserve_index=has_named_index)
        # A reader of ours reports its own errors better than Arrow's C interface relays them.
        if hasattr(data, "__arrow_c_stream__") and not getattr(data, "iterates_batches", False):
            return pa.RecordBatchReader.from_stream(data)
    except CONVERSION_ERRORS as error:
        raise DataError(f"The {type(data).__name__} cannot be read as a table: {error}") from error
    return None


def _batches(table: pa.Table | pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    is_empty = True
    for batch in table.to_batches() if isinstance(table, pa.Table) else table:
        is_empty = False
        yield batch
    if is_empty:  # it still tells the columns
        yield pa.RecordBatch.from_pylist([], table.schema)
