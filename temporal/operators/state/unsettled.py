"""Events that a retraction can still reach, for the operators that hold a CTI on their account."""

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch
from temporal.model.compiled import Ints, grown
from temporal.model.difference import payload_marks
from temporal.model.interner import Interner
from temporal.model.time import INFINITY
from temporal.operators.base import Saved, load_batch, save_batch
from temporal.operators.state.agenda import Agenda
from temporal.operators.state.rows import RowStore


class UnsettledEvents:
    """A multiset of events, each settled by a CTI beyond its end, or beyond its start if ends never move."""

    def __init__(self, schema: pa.Schema, *, ends_move: bool) -> None:
        self._ends_move = ends_move
        self._ids = Interner()
        self._payloads = RowStore(schema)
        self._copies, self._rows = np.zeros(0, np.int64), np.zeros(0, np.int64)
        self._last_change, self._starts = Agenda(), Agenda()

    def __len__(self) -> int:
        return len(self._ids)

    @property
    def nbytes(self) -> int:
        parts = (self._ids, self._payloads, self._copies, self._rows, self._last_change, self._starts)
        return sum(part.nbytes for part in parts)

    @property
    def earliest_start(self) -> int:
        return self._starts.earliest

    def last_change(self, events: Batch) -> Ints:
        """The greatest sync time that a change to each event can have."""
        return events.end if self._ends_move else events.start

    def apply(self, batch: Batch) -> None:
        self._add(batch.added())
        if batch.old_ends is not None:
            removed = batch.removed()
            ids = self._ids.find(removed.start, removed.end, payload_marks(removed))
            assert (ids >= 0).all(), "a retraction repeats an event that its stream has not settled"
            np.subtract.at(self._copies, ids, 1)
            self._free(np.unique(ids[self._copies[ids] == 0]))

    def pop_settled(self, cti: int, limit: int = INFINITY) -> Batch | None:
        ids = self._ids.ids()[:limit] if cti == INFINITY else self._last_change.due(cti - 1, limit)
        if not len(ids):
            return None
        events = self._events(ids)
        self._free(ids)
        return events

    def all(self) -> Batch:
        return self._events(self._ids.ids())

    def save(self) -> Saved:
        return save_batch(self.all())

    def load(self, saved: Saved) -> None:
        events = load_batch(saved)
        self._add(events.with_payload(columns.padded(events.payload, self._payloads.schema, len(events))))

    def _add(self, events: Batch) -> None:
        if not len(events):
            return
        ids, new_rows = self._ids.intern(events.start, events.end, payload_marks(events))
        capacity = self._ids.capacity
        self._copies, self._rows = grown(self._copies, capacity, 0), grown(self._rows, capacity, 0)
        self._last_change.reserve(capacity)
        self._starts.reserve(capacity)
        new, new_ids = events.take(new_rows), ids[new_rows]
        self._copies[new_ids] = 0
        np.add.at(self._copies, ids, 1)
        self._rows[new_ids] = self._payloads.append(new.payload, len(new))
        self._last_change.set(new_ids, self.last_change(new))
        self._starts.set(new_ids, new.start)

    def _events(self, ids: Ints) -> Batch:
        ids = np.repeat(ids, self._copies[ids])
        return Batch(self._ids.words[ids, 0], self._ids.words[ids, 1], None, self._payloads.take(self._rows[ids]))

    def _free(self, ids: Ints) -> None:
        self._ids.release(ids)
        self._last_change.clear(ids)
        self._starts.clear(ids)
        if self._payloads.is_mostly_garbage(len(self)):
            live = self._ids.ids()
            self._rows[live] = self._payloads.compact(self._rows[live])
