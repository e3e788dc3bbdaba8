"""Translates the format-1 state of the operators that are not windows. It had key ids and row numbers for values."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from temporal.query import binary, nodes, patterns, sequences
from temporal.query.pickling import pickled, unpickled

_State = dict[str, Any]


def translated_operator(node: nodes.Node, state: _State) -> _State:
    match node:
        case nodes.HoldEnds():
            return state
        case binary.Join():
            left, right = (_events(state["keys"], side) for side in state["sides"])
            return {"left": left, "right": right, "coverage": state["coverage"] and _coverage(state["coverage"])}
        case sequences.Merge():
            return _coverage(state)
        case patterns.Previous():
            return {"events": _events(state["keys"], state["events"])}
        case patterns.Match():
            rows = state["ledger"]["rows"].drop_columns(["start", "end"])
            rows = rows.rename_columns([name.removeprefix("result_") for name in rows.column_names])
            emitted = _events(
                state["keys"], state["ledger"] | {"rows": rows.filter(pc.less(rows["start"], rows["end"]))}
            )
            return {
                "events": _events(state["keys"], state["events"]),
                "emitted": emitted,
                "promised": state["promised"],
            }
    events, notes = _events(state["keys"], state["events"]), state["events"]["rows"]["note"]
    if isinstance(node, sequences.Scan):
        steps = unpickled(state["pickled"], node.module)
        in_order = [steps[note][1:] for note in notes.to_pylist()]
        return {"events": events, "cti": state["cti"], "steps": pickled(in_order, node.module)}
    annotated = {"events": events.append_column("note", notes), "cti": state["cti"]}
    if isinstance(node, binary.ClipBy):
        return annotated | {"cuts": _events(state["keys"], {"rows": state["cuts"]})}
    return annotated | {"bound": state["bound"]} if isinstance(node, sequences.Fill) else annotated


def _coverage(state: _State) -> _State:
    return {name: _events(state["keys"], {"rows": state[name]}) for name in ("covers", "subjects", "emitted")}


def _events(keys: _State, store: _State) -> pa.Table:
    """A store's rows, with the values that their `key` and `ref` stood for."""
    rows, payloads = store["rows"], store.get("payloads", pa.table({}))
    places = pa.array(np.searchsorted(keys["ids"]["id"].to_numpy(), rows["key"].to_numpy()))
    values = {f"key.{name}": keys["values"][name].take(places) for name in keys["values"].column_names}
    values |= {f"payload.{name}": payloads[name].take(rows["ref"]) for name in payloads.column_names}
    return pa.table({"start": rows["start"], "end": rows["end"]} | values)
