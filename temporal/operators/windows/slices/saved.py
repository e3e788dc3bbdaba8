"""A slice store as it is saved: the events that it still has, and the slices of those that it has let go.

Neither depends on how slices were cut or numbered. Checksums only spare a restored query from computing windows again.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from temporal.model.batch import Batch
from temporal.model.compiled import NO_INTS, Ints
from temporal.model.errors import SnapshotError
from temporal.model.interner import ABSENT
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.base import Saved, saved_ints
from temporal.operators.state.saving import prefixed, saved_events, unprefixed
from temporal.operators.windows.slices.store import SliceStore
from temporal.operators.windows.slices.table import (
    CHECKSUM,
    DELIMITERS,
    END,
    EVENT,
    FIRST,
    GENERATION,
    KEY,
    LAST,
    NEWEST,
    PARKED,
    SIZE,
    START,
)

_FIELDS = {"first": FIRST, "last": LAST, "events": SIZE, "delimiters": DELIMITERS, "checksum": CHECKSUM}
_OPEN = "takes_retractions"


def save_store(store: SliceStore) -> Saved:
    table, keys = store.table, store.keys.ids()
    slots = np.append(store.order.slots(keys), np.flatnonzero(table[GENERATION] == PARKED))
    slots = slots[(table[SIZE][slots] > 0) & (table[START][slots] != BEGINNING)]
    slots = slots[np.sort(np.unique(slots, return_index=True)[1])]
    owners, events = NO_INTS, Batch.empty(store.layout.schema)
    if store.index is not None:
        has_event = ~np.isin(slots, store.without_events)
        owners, slots = slots[has_event][np.argsort(table[EVENT][slots[has_event]])], slots[~has_event]
        events = Batch(table[START][owners], table[END][owners], None, store.index.chunked(table[EVENT][owners]))
    elif store.log is not None:
        (owners, events), slots = store.log.saved(), slots[table[NEWEST][slots] == ABSENT]
    fields = {name: table[field][slots] for name, field in _FIELDS.items()}
    fields["delimiters"] *= store.layout.delimiter is not None
    if store.inverter:
        fields[_OPEN] = (table[GENERATION][slots] == table.generation).astype(np.int64)
    counted = keys[store.order.passed[keys] > 0]
    return {
        "slices": keyed_table(
            store, table[KEY][slots], Batch(table[START][slots], table[END][slots], None, {}), **fields
        ),
        "partials": store.combiner.save(slots),
        "events": keyed_table(store, table[KEY][owners], events),
        "counted": keyed_table(store, counted, None, events=store.order.passed[counted]),
    }


def load_store(store: SliceStore, saved: Saved) -> None:
    """Loads into an empty store, which must know its edges."""
    table, nothing, loaded = store.table, pa.schema([]), [NO_INTS]
    for keys, counts in loaded_keys(store, saved["counted"], "events"):
        store.order.passed[keys] = counts[0]
    for keys, slices, fields in saved_events(store.keys, nothing, saved["slices"], *_FIELDS):
        store.order.reserve(store.keys.capacity)
        # A slice that ends before it starts is only in the windows that span both, and so in no range.
        start = np.where(slices.end > slices.start, slices.start, BEGINNING + 1)
        slots, opened = table.open(keys, start, slices.end)
        loaded.append(slots)
        for field, values in zip(_FIELDS.values(), fields, strict=True):
            table[field][slots] = values
        if store.index is not None:
            table[EVENT][slots] = store.index.add(Batch(start, slices.end, None, {}).recast(store.layout.schema))
            store.without_events = np.append(store.without_events, slots)
        store.order.insert(*opened)
        store.order.note_changes(slots)
        store.open_events += int(table[SIZE][slots[slices.end == INFINITY]].sum())
    store.combiner.clear(slots := np.concatenate(loaded), table.capacity)
    if _OPEN in saved["slices"].column_names and len(changing := slots[saved_ints(saved["slices"], _OPEN) > 0]):
        if not store.inverter:
            raise SnapshotError(
                "A window has stored no events, because its modules declared exact_invert, and now it needs them. "
                "Declare it again, or give the query a new name."
            )
        table.reopen(changing)
    if len(slots):
        store.combiner.load(slots, saved["partials"])
    for keys, events, _ in saved_events(store.keys, store.layout.schema, saved["events"]):
        store.order.reserve(store.keys.capacity)
        store.insert(keys, events)


def keyed_table(store: SliceStore, keys: Ints, events: Batch | None, /, **fields: Ints) -> pa.Table:
    own = {} if events is None else {"start": events.start, "end": events.end} | prefixed("payload", events.payload)
    return pa.table(own | fields | prefixed("key", store.keys.chunked_values(keys)))


def loaded_keys(store: SliceStore, saved: pa.Table, *fields: str) -> Iterator[tuple[Ints, list[Ints]]]:
    """For each chunk of a table that has no events: the ids that its keys now have, and its fields."""
    for chunk in filter(len, saved.to_batches()):
        values = [saved_ints(chunk, name) for name in fields]
        yield store.encode(Batch(values[0], None, None, unprefixed("key", store.keys.schema, chunk))), values
