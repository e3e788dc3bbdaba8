"""What a window does with its saved state when one of its modules has a new version."""

import numpy as np
import pyarrow as pa

from temporal.model.errors import SnapshotError, TemporalError
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.base import Saved, saved_ints
from temporal.operators.windows.assigners.base import WindowAssigner, membership_spans
from temporal.operators.windows.assigners.context_free import ContextFree
from temporal.operators.windows.slices.store import SliceStore
from temporal.operators.windows.slices.table import END, SIZE, START


def with_stale_checksums(emitted: pa.Table, cti: int) -> pa.Table:
    """Has the windows computed again, except those with a result that began before the output's CTI."""
    checksums = saved_ints(emitted, "checksum")
    has_begun = np.isin(checksums, checksums[saved_ints(emitted, "start") < cti])
    stale = pa.array(np.where(has_begun, checksums, checksums + 1))
    return emitted.set_column(emitted.schema.get_field_index("checksum"), "checksum", stale)


def save_open_spans(assigner: WindowAssigner, store: SliceStore, settled: int) -> Saved:
    """For a context-free type: the windows that have begun or have members, and are not settled."""
    if not isinstance(assigner, ContextFree) or settled == INFINITY:
        return {}
    table, timetable = store.table, assigner.timetable
    slots = np.flatnonzero(table.in_use & (table[SIZE] > 0) & (table[START] > BEGINNING + 1))
    start, end = membership_spans(assigner.members, table[START][slots], table[END][slots])
    start = np.append(np.maximum(start, settled), settled)
    end = np.append(np.where(end == INFINITY, start[:-1] + 1, end), settled + 1)
    is_open = (start < end) & (start != BEGINNING)
    try:
        timetable.cover(start := start[is_open], end := end[is_open])
    except TemporalError:  # it stops the query at its next step, and must not stop a snapshot
        return {}
    first, stop, count = (
        timetable.first_ending_after(start),
        timetable.first_starting_from(end),
        len(timetable.spans[0]),
    )
    is_met = np.cumsum(np.bincount(first, minlength=count + 1) - np.bincount(stop, minlength=count + 1))[:count] > 0
    return {"open_spans": pa.table({"from": timetable.spans[0][is_met], "to": timetable.spans[1][is_met]})}


def require_same_spans(saved: Saved, assigner: WindowAssigner, store: SliceStore, settled: int) -> None:
    """Slices cannot be cut again, and events that a longer window would need are gone."""
    if "open_spans" not in saved or not isinstance(assigner, ContextFree):
        return
    name, now = assigner.timetable.name, save_open_spans(assigner, store, settled)
    if name in saved["upgraded"] and saved["open_spans"] != now.get("open_spans"):
        raise SnapshotError(
            f"Module {name!r}{saved['upgraded'][name]} moves windows that are open. Have it keep the spans that have "
            "begun or have events, or give the query a new name."
        )
