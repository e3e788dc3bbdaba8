"""The events of the slices that can still change, kept in the event log until the CTI has settled their slice.

A retraction finds its event here, and so its slice. What is left of a slice is folded again from its other events,
so nothing is ever subtracted from a partial result.
"""

import numpy as np
import pyarrow as pa

from temporal.model.batch import Batch
from temporal.model.columns import gather
from temporal.model.compiled import NO_INTS, Ints, MutableInts, MutableIntTable, grown, kernel
from temporal.model.fingerprints import mixed
from temporal.model.interner import ABSENT
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.state.event_log import EXPIRY, OWN_FIELDS, TOMBSTONE, EventLog
from temporal.operators.state.timers import TimerQueue
from temporal.operators.windows.slices.table import KEY, NEWEST, SIZE, SliceTable

_START, _END = 1, 2  # of an event's name
_SLOT, _EARLIER = OWN_FIELDS, OWN_FIELDS + 1  # a slice's rows are linked, from its newest


class SliceEvents:
    def __init__(self, table: SliceTable, schema: pa.Schema, *, ends_move: bool) -> None:
        self._table, self._log, self._ends_move = table, EventLog(schema, 2), ends_move
        self._last_change, self._timers = NO_INTS, TimerQueue()
        """For each slice, the last sync time that a change to one of its events can have."""

    def __len__(self) -> int:
        return len(self._log)

    @property
    def nbytes(self) -> int:
        return self._log.nbytes + self._timers.nbytes + self._last_change.nbytes

    def add(self, slots: Ints, distinct: Ints, events: Batch, hashes: Ints) -> None:
        self._relink(self._log.make_room(len(slots)))
        names = mixed(hashes, gather(self._table[KEY], slots)), events.start, events.end
        # Its slice says when a row goes, so none expires by itself.
        rows = self._log.append(names, np.full(len(slots), INFINITY), events.payload)
        self._last_change = grown(self._last_change, self._table.capacity, 0)
        self._timers.reserve(self._table.capacity)
        last_change = events.end if self._ends_move else events.start
        _link(self._log.records, self._table[NEWEST], rows, slots, last_change, self._last_change)
        self._timers.set(distinct, self._last_change[distinct])

    def remove(self, keys: Ints, start: Ints, end: Ints, hashes: Ints) -> Ints:
        """Returns each event's slot, or `ABSENT` if the log has no such event."""
        rows = self._log.remove_named((mixed(hashes, keys), start, end))
        return np.where(rows == ABSENT, ABSENT, self._log.field(_SLOT, rows))

    def rows(self, slots: Ints) -> Ints:
        """The rows of these slices' events, each slice's from its oldest. Removed ones are unlinked on the way."""
        return _rows_of(self._log.records, self._table[NEWEST], slots, int(self._table[SIZE][slots].sum()))

    def slots(self, rows: Ints) -> Ints:
        return self._log.field(_SLOT, rows)

    def lifetimes(self, rows: Ints) -> Batch:
        return Batch(self._log.field(_START, rows), self._log.field(_END, rows), None, {})

    def events(self, rows: Ints) -> Batch:
        return self.lifetimes(rows).with_payload(self._log.payloads(rows))

    def saved(self) -> tuple[Ints, Batch]:
        """Every event, in chunked columns, and its slot."""
        rows = self._log.live()
        return self.slots(rows), self.lifetimes(rows).with_payload(self._log.chunked_payloads(rows))

    def settled(self, cti: int) -> Ints:
        """The slices that no retraction can reach any more."""
        return self._timers.due(cti - 1) if cti != BEGINNING else NO_INTS

    def forget(self, slots: Ints) -> None:
        """Frees these slices' events. Every slice that lost an event must have had its `rows` read since."""
        slots = slots[slots < len(self._last_change)]
        self._log.remove(self.rows(slots))
        self._table[NEWEST][slots] = ABSENT
        self._timers.clear(slots)
        self._log.advance(BEGINNING)
        self._relink(self._log.compact_if_sparse())

    def _relink(self, moved: Ints | None) -> None:
        if moved is not None:
            self._table[NEWEST][:], rows = ABSENT, np.arange(len(moved))
            _link(self._log.records, self._table[NEWEST], rows, self.slots(rows), NO_INTS, self._last_change)


@kernel
def _link(
    records: MutableIntTable, newest: MutableInts, rows: Ints, slots: Ints, times: Ints, greatest: MutableInts
) -> None:
    for at in range(len(rows)):
        row, slot = np.uint64(rows[at]), np.uint64(slots[at])
        if len(times):
            greatest[slot] = times[at] if newest[slot] == ABSENT else max(greatest[slot], times[at])
        records[row, _SLOT], records[row, _EARLIER], newest[slot] = slot, newest[slot], row


@kernel
def _rows_of(records: MutableIntTable, newest: MutableInts, slots: Ints, most: int) -> Ints:
    """Follows all the slices' links side by side, since one after another would wait for memory at every step."""
    rows, count = np.empty(most + 1, np.int64), 0
    row, later, walking = newest[slots], np.full(len(slots), ABSENT), len(slots)
    while walking:
        walked, walking = walking, 0
        for walk in range(walked):
            own, last = row[walk], later[walk]
            if own == ABSENT:
                continue
            earlier = records[np.uint64(own), _EARLIER]
            if records[np.uint64(own), EXPIRY] != TOMBSTONE:
                rows[count], count, last = own, count + 1, own
            elif last == ABSENT:
                newest[records[own, _SLOT]] = earlier
            else:
                records[last, _EARLIER] = earlier
            row[walking], later[walking], walking = earlier, last, walking + 1
    return rows[:count][::-1].copy()
