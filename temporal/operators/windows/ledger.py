"""What a window operator has said about unsettled windows, so that it need not ask a module again."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from temporal.model.batch import Batch
from temporal.model.compiled import Bools, Ints
from temporal.model.time import INFINITY
from temporal.operators.state.event_index import NO_ROW, PayloadLanes

_RESULT_START, _RESULT_END = 4, 5


class Entries(NamedTuple):
    """Results, each with its window's group, anchor and signature.

    A window that gave nothing has one entry with `NO_ROW`, and a result that is not shown has no lifetime.
    """

    group: Ints
    anchor: Ints
    signature: Ints
    start: Ints
    end: Ints
    row: Ints

    def where(self, keep: Bools) -> "Entries":
        rows = keep.nonzero()[0]
        return Entries(*(field[rows] for field in self))


class Ledger(PayloadLanes):
    """Each key's entries in order of their anchors."""

    def __init__(self, schema: pa.Schema) -> None:
        super().__init__(schema, "result_start", "result_end")

    def pop_after(self, keys: Ints, since: Ints) -> Entries:
        rows = self.lanes.pop_from(keys, np.minimum(since, INFINITY - 1) + 1)
        return Entries(
            rows.group, rows.start, rows.mark, rows.fields[_RESULT_START], rows.fields[_RESULT_END], rows.ref
        )

    def record(self, keys: Ints, entries: Entries) -> None:
        anchor = entries.anchor
        self.lanes.insert(
            keys[entries.group], anchor, anchor, entries.row, entries.signature, entries.start, entries.end
        )

    def discard_through(self, keys: Ints, settled: Ints) -> None:
        self.lanes.pop_from(keys[settled == INFINITY], settled[settled == INFINITY])
        self.discard(keys, np.minimum(settled, INFINITY - 1) + 1)

    def events(self, entries: Entries) -> tuple[Ints, Batch]:
        """The results that are shown, and their groups."""
        shown = entries.where((entries.row != NO_ROW) & (entries.start < entries.end))
        return shown.group, Batch(shown.start, shown.end, None, self.payloads.take(shown.row))
