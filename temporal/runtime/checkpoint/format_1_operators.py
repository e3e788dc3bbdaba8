"""Translates the format-1 state of the operators that are not windows. It had key ids and row numbers for values."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from temporal.model.batch import Progress
from temporal.model.columns import columns_of
from temporal.model.fingerprints import fingerprint
from temporal.model.interner import pair_up
from temporal.model.time import BEGINNING, INFINITY
from temporal.query import binary, nodes, patterns, sequences
from temporal.query.pickling import pickled, unpickled
from temporal.runtime.checkpoint.format_1_tables import NO_ROWS, State, ints, stored_events


def translated_operator(node: nodes.Node, state: State, emit: str) -> State:
    match node:
        case nodes.HoldEnds():
            return state
        case nodes.ToEdges():
            return _edges(state, emit)
        case binary.Join():
            return _join(node, state, emit)
        case sequences.Merge():
            return _coverage(state)
        case patterns.Previous():
            return {"events": stored_events(state["keys"], state["events"])}
    events, notes = stored_events(state["keys"], state["events"]), state["events"]["rows"]["note"]
    if isinstance(node, sequences.Scan):
        steps = unpickled(state["pickled"], node.module)
        in_order = [steps[note][1:] for note in notes.to_pylist()]
        events = events.append_column("note", pa.array(np.arange(len(events))))
        return {"events": events, "cti": state["cti"], "steps": pickled(in_order, node.module)}
    annotated = {"events": events.append_column("note", notes), "cti": state["cti"]}
    if isinstance(node, binary.ClipBy):
        return annotated | {"cuts": stored_events(state["keys"], {"rows": state["cuts"]})}
    return annotated | {"bound": state["bound"]} if isinstance(node, sequences.Fill) else annotated


def translated_match(state: State, previous: State | None) -> State:
    """`previous` is the state of the operator that computed `prev` for it, whose timers tell what was settled."""
    rows = state["ledger"]["rows"].drop_columns(["start", "end"])
    rows = rows.rename_columns([name.removeprefix("result_") for name in rows.column_names])
    emitted = stored_events(state["keys"], state["ledger"] | {"rows": rows.filter(pc.less(rows["start"], rows["end"]))})
    events, waiting, cti = stored_events(state["keys"], state["events"]), NO_ROWS, BEGINNING
    if previous:
        waiting, events = events, stored_events(previous["keys"], previous["events"])
        start, due = ints(events, "start"), ints(previous["due"], "time").min(initial=INFINITY)
        cti = int((start[start + 1 < due] + 1).max(initial=BEGINNING))
        in_order = [("start", "ascending"), (f"payload.{patterns.RANK}", "ascending")]
        waiting = waiting.filter(ints(waiting, "start") < cti).sort_by(in_order)
    return {"events": events, "waiting": waiting, "emitted": emitted, "cti": cti, "promised": state["promised"]}


def _join(node: binary.Join, state: State, emit: str) -> State:
    """Every stored event had been joined, so the frontier lies beyond them all."""
    left, right = (stored_events(state["keys"], side) for side in state["sides"])
    least = BEGINNING if node.waits_for_cti(emit) else INFINITY
    frontier = max(int((ints(side, "start") + 1).max(initial=least)) for side in (left, right))
    coverage = state["coverage"] and _coverage(state["coverage"])
    return {"left": left, "right": right, "coverage": coverage, "frontier": frontier}


def _edges(state: State, emit: str) -> State:
    """Edges were windows. An event's note is the end of the result that repeats it, if the ledger has one."""
    store, ledger, cti = state["store"]["events"], state["ledger"], Progress(*state["time"]["progress"]).cti
    rows, shown = store["rows"], ledger["rows"]
    shown = shown.filter((ints(shown, "ref") >= 0) & (ints(shown, "result_start") < ints(shown, "result_end")))
    names, start = ledger["payloads"].column_names, ints(rows, "start")
    held, said = (
        fingerprint(columns_of(payloads.select(names).take(each["ref"])).values() if names else (), len(each))
        for payloads, each in ((store["payloads"], rows), (ledger["payloads"], shown))
    )
    event = pair_up((ints(shown, "key"), ints(shown, "result_start"), said), (ints(rows, "key"), start, held))
    notes = np.where((start < cti) | (emit != "final"), start, BEGINNING)
    notes[event[event >= 0]] = ints(shown, "result_end")[event >= 0]
    return {"events": stored_events(state["keys"], store).append_column("note", pa.array(notes)), "cti": cti}


def _coverage(state: State) -> State:
    return {name: stored_events(state["keys"], {"rows": state[name]}) for name in ("covers", "subjects", "emitted")}
