"""Keyed events as they are saved: one table of values, in chunks, with no ids or hashes.

start  end  ...  key.<column> ...  payload.<column> ...

Loading converts the values exactly to the loader's types, which are wider if a source has widened since.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch
from temporal.model.casts import recast
from temporal.model.columns import Columns
from temporal.model.compiled import Ints
from temporal.operators.base import saved_ints
from temporal.operators.state.keyed_events import KeyedEvents, PayloadRuns
from temporal.operators.state.keys import KeyTable
from temporal.operators.state.rows import RowStore
from temporal.operators.state.sorted_runs import RunRows, SortedRuns


def save_events(keys: KeyTable, store: SortedRuns | PayloadRuns, **fields: int) -> pa.Table:
    """All the events of a store, by key and start. `fields` names further fields of its runs to save."""
    runs = store if isinstance(store, SortedRuns) else store.runs
    payloads = None if isinstance(store, SortedRuns) else store.payloads
    return save_rows(keys, runs.select(np.arange(runs.keys)), payloads, **fields)


def save_rows(keys: KeyTable, rows: RunRows, payloads: RowStore | None, **fields: int) -> pa.Table:
    """As `save_events`, for rows whose `group` is their key."""
    times = {"start": rows.start, "end": rows.end} | {name: rows.fields[field] for name, field in fields.items()}
    payload = {} if payloads is None else payloads.chunked(rows.ref)
    return pa.table(times | prefixed("key", keys.chunked_values(rows.group)) | prefixed("payload", payload))


def load_events(keys: KeyTable, store: SortedRuns | KeyedEvents, saved: pa.Table) -> None:
    """Adds saved events to a store. The caller then reserves room for the keys."""
    schema = pa.schema([]) if isinstance(store, SortedRuns) else store.payloads.schema
    for ids, events, _ in saved_events(keys, schema, saved):
        if isinstance(store, SortedRuns):
            store.apply(ids, events)
        else:
            store.add(ids, events)


def saved_events(
    keys: KeyTable, schema: pa.Schema, saved: pa.Table, *fields: str
) -> Iterator[tuple[Ints, Batch, list[Ints]]]:
    """For each chunk: the ids that its keys now have, its events, and its further fields."""
    for chunk in filter(len, saved.to_batches()):
        events = Batch(saved_ints(chunk, "start"), saved_ints(chunk, "end"), None, unprefixed("payload", schema, chunk))
        ids = keys.encode(events.with_payload(unprefixed("key", keys.schema, chunk)))
        yield ids, events, [saved_ints(chunk, name) for name in fields]


def payload_chunks(saved: pa.Table, schema: pa.Schema, count: int) -> Iterator[tuple[slice, Columns]]:
    """Which of `count` rows each chunk of their payloads has, and its columns."""
    first = 0
    for chunk in saved.to_batches() if saved.num_columns else [None]:
        size = count if chunk is None else len(chunk)
        yield (
            slice(first, first := first + size),
            recast({} if chunk is None else columns.columns_of(chunk), schema, size),
        )


def prefixed(prefix: str, values: Columns) -> Columns:
    return {f"{prefix}.{name}": column for name, column in values.items()}


def unprefixed(prefix: str, schema: pa.Schema, chunk: pa.RecordBatch) -> Columns:
    """The schema's columns, by name. One of the planner's that was not saved is null."""
    needed = {*columns.visible(schema.names)}
    names = [name for name in schema.names if name in needed or f"{prefix}.{name}" in chunk.schema.names]
    return recast({name: chunk[f"{prefix}.{name}"] for name in names}, schema, len(chunk))
