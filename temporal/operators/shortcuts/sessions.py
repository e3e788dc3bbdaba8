"""Sessions from a table of keys by gaps of time, made afresh for each step. Unfinished sessions keep their events.

The events of a cell are less than a gap apart, so only its first and its last decide where sessions part.
"""

import numpy as np

from temporal.model.batch import Batch
from temporal.model.columns import gather
from temporal.model.compiled import Ints, kernel
from temporal.model.interner import translate
from temporal.model.time import BEGINNING, EXACT_IN_A_FLOAT, INFINITY, MODERATE, Clock
from temporal.operators.aggregates.combiner import Combiner
from temporal.operators.shortcuts import budget
from temporal.operators.shortcuts.backlog import Backlog, release_unused
from temporal.operators.shortcuts.base import Remains, Shortcut
from temporal.operators.slicing.sessions import SessionReader
from temporal.operators.state.agenda import Agenda
from temporal.operators.state.keys import KeyTable

_CELLS_FOR_AN_EVENT = 8  # a cell costs about this much less than an event


class SessionSweep(Shortcut):
    def __init__(self, reader: SessionReader, holds: Agenda, keys: KeyTable, combiner: Combiner, clock: Clock) -> None:
        self._reader, self._holds, self._keys, self._combiner, self._clock = reader, holds, keys, combiner, clock
        self._backlog, self._budget, self._swept = Backlog(), budget.Budget(), BEGINNING

    def take(self, events: Batch) -> bool:
        if has_room := self._backlog.has_room_for(events):
            self._backlog.add(events, self._keys.encode(events))
            self._budget.earn(len(events))
        return has_room

    def advance(self, cti: int) -> bool:
        backlog, gap = self._backlog, self._reader.gap
        if cti > max(self._swept, backlog.earliest):
            latest = min(backlog.latest, cti - 1)
            span, keys = latest - backlog.earliest, int(self._keys.ids()[-1]) + 1
            cells = (span // gap + 1) * keys
            fits = cells <= budget.MOST_CELLS and max(span, gap) < EXACT_IN_A_FLOAT and latest < MODERATE
            if not (fits and self._budget.spend(len(backlog) + cells // _CELLS_FOR_AN_EVENT)):
                return False
            self._sweep(cti, latest, keys)
        self._holds.set(np.zeros(1, np.int64), np.array([backlog.earliest]))
        return True

    def remains(self) -> Remains:
        return Remains(events=self._backlog.whole()[0] if self._backlog else None)

    def state_size(self) -> tuple[int, int]:
        return len(self._backlog), self._backlog.nbytes

    def _sweep(self, cti: int, latest: int, keys: int) -> None:
        (events, ids), self._swept, earliest = self._backlog.whole(), cti, self._backlog.earliest
        slots, *cells = _cells(ids, events.start, keys, earliest, latest, self._reader.gap)
        session_of, owner, start, end = _sessions(cells[0], cells[1], cells[2], keys, self._reader.gap, cti)

        def place(session: int) -> str:
            return self._keys.describe_window(self._clock, start[session], end[session], owner[session])

        if count := len(owner):
            translate(slots, session_of)
            self._combiner.clear(np.arange(count + 1), count + 1)
            self._combiner.add(slots, events, place)
            self._reader.deliver(
                lambda: Batch(start, end, None, self._keys.values(owner) | self._combiner.read(np.arange(count), place))
            )
            kept = np.flatnonzero(slots == count)
            self._backlog.keep((events.take(kept), gather(ids, kept)))
            release_unused(self._keys, self._backlog)


@kernel
def _cells(ids: Ints, times: Ints, keys: int, earliest: int, latest: int, gap: int) -> tuple[Ints, Ints, Ints, Ints]:
    """Each event's cell, and each cell's key and first and last time.

    The cells that have events are numbered from 1, in time order. The events after `latest` share the cell 0.
    """
    rows, size, share = len(times), ((latest - earliest) // gap + 1) * keys, 1.0 / gap
    number_at, slots, cells = np.zeros(size + 1, np.int32), np.empty(rows, np.int64), 0
    for row in range(rows):
        column = int((min(times[row], latest) - earliest + 0.5) * share)
        slots[row] = column * keys + ids[row] if times[row] <= latest else size
        number_at[np.uint64(slots[row])] = 1
    key_of = np.empty(rows + 2, np.int64)
    for at in range(0, size, keys):
        for key in range(keys):
            is_used = number_at[np.uint64(at + key)]
            key_of[np.uint64(cells + 1)] = key
            cells += is_used
            number_at[np.uint64(at + key)] = cells
    number_at[size] = 0
    first, last = np.full(cells + 1, INFINITY), np.full(cells + 1, BEGINNING)
    for row in range(rows):
        cell = np.uint64(number_at[np.uint64(slots[row])])
        slots[row], first[cell], last[cell] = cell, min(first[cell], times[row]), max(last[cell], times[row])
    return slots, key_of, first, last


@kernel
def _sessions(key_of: Ints, first: Ints, last: Ints, keys: int, gap: int, cti: int) -> tuple[Ints, Ints, Ints, Ints]:
    """Each cell's final session, or else one past the last, and the final sessions' keys, starts and ends."""
    cells = len(first) - 1
    # Written without branches, since with many keys a new session is a toss of a coin.
    owner, start, end = np.empty(cells + 1, np.int64), np.empty(cells + 1, np.int64), np.empty(cells + 1, np.int64)
    session_of, current, reach, count = np.empty_like(first), np.zeros(keys, np.int64), np.full(keys, BEGINNING), 0
    for used in range(1, cells + 1):
        own = np.uint64(key_of[used])
        owner[np.uint64(count)], start[np.uint64(count)] = own, first[used]
        is_new = int(first[used] > reach[own])
        current[own] = session_of[used] = current[own] + (count - current[own]) * is_new
        reach[own] = end[np.uint64(current[own])] = last[used] + gap
        count += is_new
    slot_of, final = np.empty(count, np.int64), 0
    for session in range(count):
        is_final = end[session] < cti
        owner[final], start[final], end[final] = owner[session], start[session], end[session]
        slot_of[session] = final if is_final else count
        final += is_final
    for used in range(1, cells + 1):
        session_of[used] = min(slot_of[np.uint64(session_of[used])], final)
    session_of[0] = final
    return session_of, owner[:final], start[:final], end[:final]
