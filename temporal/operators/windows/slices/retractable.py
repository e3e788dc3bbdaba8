"""The events of the slices that can still change, kept in the event log until the CTI has settled their slice.

A retraction finds its event here, and so its slice. What is left of a slice is folded again from its other events,
so nothing is ever subtracted from a partial result.

A slice lets go of all its rows at once, by beginning a new *epoch*. The log is swept for such rows, and for slices that
are settled, when about half of its rows may be dead, which costs a constant for each row.
"""

import numpy as np
import pyarrow as pa

from temporal.model.batch import Batch
from temporal.model.compiled import NO_INTS, Ints, IntTable, MutableInts, MutableIntTable, grown, kernel
from temporal.model.interner import ABSENT
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.state.event_log import EXPIRY, LEAST_CAPACITY, OWN_FIELDS, TOMBSTONE, EventLog, sampled_median
from temporal.operators.state.frontier import Frontier
from temporal.operators.windows.slices.table import CLOSED, GENERATION, KEY, NEWEST, SIZE, SliceTable

_START, _END = 1, 2  # of an event's name
_SLOT, _EARLIER, _EPOCH = range(OWN_FIELDS, OWN_FIELDS + 3)  # a slice's rows are linked, from its newest
_LAST_CHANGE, _CURRENT_EPOCH = range(2)


class SliceEvents:
    def __init__(self, table: SliceTable, schema: pa.Schema, *, ends_move: bool) -> None:
        self._table, self._log, self._ends_move = table, EventLog(schema, 3), ends_move
        self._slices = np.zeros((0, 2), np.int64)
        """For each slice: the last sync time that a change to one of its events can have, and its epoch."""
        self._cti, self._sweep_after = BEGINNING, INFINITY
        self._swept_rows = self._changes = 0

    def __len__(self) -> int:
        return len(self._current())

    @property
    def nbytes(self) -> int:
        return self._log.nbytes + self._slices.nbytes

    @property
    def keeps_arrays(self) -> bool:
        return self._log.keeps_arrays

    def add(self, slots: Ints, events: Batch, names: Ints) -> None:
        """`names` has a hash of each event and its key, or is empty if none will be retracted."""
        self._relink(self._log.make_room(len(slots)))
        start, end = events.start, events.end
        # Its slice says when a row goes, so none expires by itself.
        rows = self._log.append(
            (names if len(names) else start, start, end), np.full(len(slots), INFINITY), events.payload
        )
        self._slices = grown(self._slices, self._table.capacity, 0)
        last_change = _link(
            self._log.records, self._table[NEWEST], self._slices, rows, slots, end if self._ends_move else start
        )
        self._changes += len(rows)
        if self._log.held <= LEAST_CAPACITY or self._changes > self._swept_rows:
            self._sweep_after = min(self._sweep_after, last_change)

    def remove(self, names: Ints, start: Ints, end: Ints) -> Ints:
        """Returns each event's slot, or `ABSENT` if the log has no such event."""
        return _slots_of(self._log.records, self._slices, self._log.remove_named((names, start, end)))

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
        rows = self._current()
        return self.slots(rows), self.lifetimes(rows).with_payload(self._log.chunked_payloads(rows))

    def forget(self, slots: Ints) -> None:
        """Lets go of these slices' events."""
        slots = slots[self._table[NEWEST][slots] != ABSENT]
        self._table[NEWEST][slots] = ABSENT
        self._slices[:, _CURRENT_EPOCH][slots] += 1
        self._changes += int(self._table[SIZE][slots].sum())
        if self._changes > self._swept_rows or self._log.held <= LEAST_CAPACITY:
            self.sweep(self._cti)

    def needs_sweep(self, cti: int) -> bool:
        return cti > self._sweep_after or self._changes > 4 * self._swept_rows + 16 * LEAST_CAPACITY

    def sweep(self, cti: int, frontier: Frontier | None = None) -> None:
        """Closes the slices that no retraction can reach any more, and frees the rows that no slice has.

        Every slice that lost an event must have had its `rows` read since.
        """
        log, table = self._log, self._table
        if frontier and frontier.greatest > cti:  # a slice that its own CTI has passed is due whatever the stream's
            slots = self.slots(self._current())
            is_settled = self._slices[slots, _LAST_CHANGE] < frontier.of(table[KEY][slots], cti)
            self._slices[slots[is_settled], _LAST_CHANGE] = BEGINNING
        dead, last_changes = _sweep(
            log.records, log.first, log.held, table[NEWEST], table[GENERATION], self._slices, max(cti, BEGINNING + 1)
        )
        log.remove(dead)
        log.advance(BEGINNING)
        self._relink(log.compact_if_sparse())
        self._cti, self._swept_rows, self._changes = cti, len(last_changes), 0
        self._sweep_after = sampled_median(last_changes)

    def _current(self) -> Ints:
        rows = self._log.live()
        return rows.compress(_slots_of(self._log.records, self._slices, rows) != ABSENT)

    def _relink(self, moved: Ints | None) -> None:
        if moved is not None:
            self._table[NEWEST][:], rows = ABSENT, self._current()
            _link(self._log.records, self._table[NEWEST], self._slices, rows, self.slots(rows), NO_INTS)


@kernel
def _link(
    records: MutableIntTable, newest: MutableInts, slices: MutableIntTable, rows: Ints, slots: Ints, times: Ints
) -> int:
    """Puts rows at the head of their slices' lists, and returns the greatest of their last changes."""
    greatest = BEGINNING
    for at in range(len(rows)):
        row, slot = np.uint64(rows[at]), np.uint64(slots[at])
        if len(times):
            slices[slot, _LAST_CHANGE] = max(
                BEGINNING if newest[slot] == ABSENT else slices[slot, _LAST_CHANGE], times[at]
            )
            greatest = max(greatest, times[at])
        records[row, _SLOT], records[row, _EPOCH] = slot, slices[slot, _CURRENT_EPOCH]
        records[row, _EARLIER], newest[slot] = newest[slot], row
    return greatest


@kernel
def _slots_of(records: IntTable, slices: IntTable, rows: Ints) -> Ints:
    """`ABSENT` stands for no row, and for a row that its slice has let go of."""
    slots = np.full(len(rows), ABSENT)
    for at in range(len(rows)):
        row = np.uint64(rows[at])
        if rows[at] != ABSENT and records[row, _EPOCH] == slices[np.uint64(records[row, _SLOT]), _CURRENT_EPOCH]:
            slots[at] = records[row, _SLOT]
    return slots


@kernel
def _sweep(
    records: IntTable,
    first: int,
    held: int,
    newest: MutableInts,
    generation: MutableInts,
    slices: MutableIntTable,
    cti: int,
) -> tuple[Ints, Ints]:
    """Returns the rows that have become dead, and the last changes of the others' slices."""
    dead, last_changes, deaths, lives = np.empty(held, np.int64), np.empty(held, np.int64), 0, 0
    for number in range(first, first + held):
        row = np.uint64(number & (len(records) - 1))
        slot, is_there = np.uint64(records[row, _SLOT]), records[row, EXPIRY] != TOMBSTONE
        is_current = is_there & (records[row, _EPOCH] == slices[slot, _CURRENT_EPOCH])
        if is_current & (slices[slot, _LAST_CHANGE] < cti):
            newest[slot], generation[slot], is_current = ABSENT, min(generation[slot], CLOSED), False
            slices[slot, _CURRENT_EPOCH] += 1
        dead[deaths], last_changes[lives] = row, slices[slot, _LAST_CHANGE]
        deaths, lives = deaths + (is_there & (not is_current)), lives + is_current
    return dead[:deaths], last_changes[:lives]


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
