"""Events that a retraction can still reach, for the operators that hold a CTI on their account."""

import numpy as np
import pyarrow as pa

from temporal.model.batch import Batch, Progress
from temporal.model.columns import Columns
from temporal.model.compiled import Bools, Ints
from temporal.model.difference import row_hashes
from temporal.model.interner import ABSENT
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.base import Saved, saved_ints
from temporal.operators.state.event_log import EXPIRY, EventLog
from temporal.operators.state.frontier import Frontier, KeyedFrontier
from temporal.operators.state.log_index import LogIndex
from temporal.operators.state.saving import payload_chunks

_START, _END = range(2)
"""An event's name is its start, its end and its payload's fingerprint."""


class UnsettledEvents:
    """A multiset of events, each settled by a CTI beyond its end, or beyond its start if ends never move.

    Settled events are handed out, so they leave the log by removal and never by expiry. With a `column`, each
    goes by the CTI of its value in that, which the `frontier` must be told.
    """

    def __init__(self, schema: pa.Schema, *, ends_move: bool, column: str | None = None) -> None:
        self._schema, self._ends_move = schema, ends_move
        self._log = EventLog(schema, own_fields=0)
        self._indexes: dict[tuple[str, ...], LogIndex] = {}
        self._column = column if column in schema.names else None
        self.frontier = KeyedFrontier(schema.field(column), self._log.live) if self._column else Frontier()
        self._index_times()

    def __len__(self) -> int:
        return len(self._log)

    @property
    def nbytes(self) -> int:
        return self._log.nbytes + self._last_changes.nbytes + self._starts.nbytes + self.frontier.nbytes

    @property
    def earliest_start(self) -> int:
        return self._starts.earliest

    def held(self, progress: Progress) -> Progress:
        """The progress, with every CTI held at the earliest start that it has. None may be settled."""
        self.frontier.settle()
        return self.frontier.passed_on(progress.with_cti(min(progress.cti, self._starts.earliest)), self._starts)

    def last_change(self, events: Batch) -> Ints:
        """The greatest sync time that a change to each event can have."""
        return events.end if self._ends_move else events.start

    def apply(self, batch: Batch) -> None:
        if not len(batch):
            return
        hashes, added = row_hashes(batch), batch.added()
        if self._log.make_room(len(added)) is not None:
            self._index_times()
        # Additions go first, since a batch may retract an event that it inserts.
        names = added.start, added.end, hashes[batch.end != batch.start]
        positions = self._log.append(names, np.minimum(self.last_change(added), INFINITY - 1), added.payload)
        self.frontier.assign(positions, added.payload)
        self._set_times(positions)
        if batch.old_ends is not None:
            gone = (batch.was != batch.start).nonzero()[0]
            positions = self._log.remove_named((batch.start[gone], batch.was[gone], hashes[gone]))
            assert ABSENT not in positions, "a retraction repeats an event that its stream has not settled"
            self._free(positions)

    def remove(self, events: Batch) -> Bools:
        """Takes out those of these events that it has, and says which they are."""
        positions = self._log.remove_named((events.start, events.end, row_hashes(events)))
        self._free(positions[positions != ABSENT])
        return np.asarray(positions != ABSENT)

    def pop_settled(self, cti: int, limit: int = INFINITY) -> Batch | None:
        """Takes out up to `limit` settled events, in the order in which they came."""
        positions = self._last_changes.due(cti - 1, limit)
        if not len(positions):
            return None
        oldest = np.searchsorted(positions, self._log.first % self._log.capacity)
        events = self._events(np.concatenate([positions[oldest:], positions[:oldest]]))
        self._log.remove(positions)
        self._free(positions)
        return events

    def all(self) -> Batch:
        return self._events(self._log.live())

    def having(self, values: Columns) -> Batch:
        """Those with these values, of which each column has one. The cost does not grow with the others."""
        names = tuple(sorted(values))
        if names not in self._indexes:
            self._indexes[names] = LogIndex(self._log, names)
        return self._events(self._indexes[names].find([values[name] for name in names]))

    def save(self) -> Saved:
        live = self._log.live()
        times = pa.table({"start": self._log.field(_START, live), "end": self._log.field(_END, live)})
        return {"times": times, "payload": pa.table(self._log.chunked_payloads(live))} | self.frontier.save()

    def load(self, saved: Saved) -> None:
        if self._column:
            self.frontier.load(saved)
        start, end = (saved_ints(saved["times"], name) for name in ("start", "end"))
        for rows, payload in payload_chunks(saved["payload"], self._schema, len(start)):
            self.apply(Batch(start[rows], end[rows], None, payload))

    def _events(self, positions: Ints) -> Batch:
        log = self._log
        return Batch(log.field(_START, positions), log.field(_END, positions), None, log.payloads(positions))

    def _index_times(self) -> None:
        """Builds the two queues, which know an event by its position in the log."""
        self._last_changes, self._starts = self.frontier.timers(lag=1), self.frontier.holds()
        self._last_changes.reserve(self._log.capacity)
        self._starts.reserve(self._log.capacity)
        live = self._log.live()
        if self._column and len(live):
            self.frontier.assign(live, self._log.payloads(live))
        self._set_times(live)

    def _set_times(self, positions: Ints) -> None:
        self._last_changes.set(positions, self._log.field(EXPIRY, positions))
        self._starts.set(positions, self._log.field(_START, positions))

    def _free(self, positions: Ints) -> None:
        self._last_changes.clear(positions)
        self._starts.clear(positions)
        self._log.advance(BEGINNING)
        if self._log.compact_if_sparse() is not None:
            self._index_times()
