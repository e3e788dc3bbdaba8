"""Translates the format-1 state of the operators that are not windows. It had key ids and row numbers for values."""

import pyarrow.compute as pc

from temporal.query import binary, nodes, patterns, sequences
from temporal.query.pickling import pickled, unpickled
from temporal.runtime.checkpoint.format_1_tables import State, stored_events


def translated_operator(node: nodes.Node, state: State) -> State:
    match node:
        case nodes.HoldEnds():
            return state
        case binary.Join():
            left, right = (stored_events(state["keys"], side) for side in state["sides"])
            return {"left": left, "right": right, "coverage": state["coverage"] and _coverage(state["coverage"])}
        case sequences.Merge():
            return _coverage(state)
        case patterns.Previous():
            return {"events": stored_events(state["keys"], state["events"])}
        case patterns.Match():
            rows = state["ledger"]["rows"].drop_columns(["start", "end"])
            rows = rows.rename_columns([name.removeprefix("result_") for name in rows.column_names])
            emitted = stored_events(
                state["keys"], state["ledger"] | {"rows": rows.filter(pc.less(rows["start"], rows["end"]))}
            )
            return {
                "events": stored_events(state["keys"], state["events"]),
                "emitted": emitted,
                "promised": state["promised"],
            }
    events, notes = stored_events(state["keys"], state["events"]), state["events"]["rows"]["note"]
    if isinstance(node, sequences.Scan):
        steps = unpickled(state["pickled"], node.module)
        in_order = [steps[note][1:] for note in notes.to_pylist()]
        return {"events": events, "cti": state["cti"], "steps": pickled(in_order, node.module)}
    annotated = {"events": events.append_column("note", notes), "cti": state["cti"]}
    if isinstance(node, binary.ClipBy):
        return annotated | {"cuts": stored_events(state["keys"], {"rows": state["cuts"]})}
    return annotated | {"bound": state["bound"]} if isinstance(node, sequences.Fill) else annotated


def _coverage(state: State) -> State:
    return {name: stored_events(state["keys"], {"rows": state[name]}) for name in ("covers", "subjects", "emitted")}
