"""Format 1 had key ids and row numbers where format 2 has values. These put the values in their place."""

from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from temporal.model.compiled import Ints

State: TypeAlias = dict[str, Any]
NO_ROWS = pa.table({})


def ints(table: pa.Table, name: str) -> Ints:
    return np.array(table[name], np.int64)


def keyed(keys: State, ids: Ints, /, **fields: Any) -> pa.Table:
    """A table of these fields, with the values of each row's key."""
    places = pa.array(np.searchsorted(ints(keys["ids"], "id"), ids))
    return pa.table(fields | {f"key.{name}": keys["values"][name].take(places) for name in keys["values"].column_names})


def stored_events(keys: State, store: State) -> pa.Table:
    """A store's rows, with the values that their `key` and `ref` stood for."""
    rows, payloads = store["rows"], store.get("payloads", NO_ROWS)
    values = {f"payload.{name}": payloads[name].take(rows["ref"]) for name in payloads.column_names}
    return keyed(keys, ints(rows, "key"), start=rows["start"], end=rows["end"], **values)


def batch_events(batch: State, keys: tuple[str, ...], end: Ints) -> pa.Table:
    """A saved batch's events with these ends. Their keys are among their columns."""
    payload = batch["payload"]
    values = {f"key.{name}": payload[name] for name in payload.column_names if name in keys}
    values |= {f"payload.{name}": payload[name] for name in payload.column_names}
    return pa.table({"start": batch["times"]["start"], "end": end} | values)
