"""Aggregates that pick one member: first, last, arg_min, arg_max, and the extremes of text."""

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch
from temporal.model.compiled import Bools, Ints, IntTable, MutableIntTable, grown, helper, kernel
from temporal.model.fingerprints import fingerprint
from temporal.model.ordering import EventOrder, SortKey, sort_with_ties
from temporal.operators.aggregates.partials import Partials
from temporal.operators.base import Saved, saved_ints
from temporal.operators.state.keyed_events import NO_ROW
from temporal.operators.state.rows import RowStore
from temporal.operators.state.saving import prefixed, unprefixed
from temporal.operators.ties import TieWarning
from temporal.operators.user_code import ErrorLocator

_ROW, _LEAD, _VALUE, _TIED = range(4)


class Picks(Partials):
    """A slot holds its best event so far, so picks combine in any order.

    Events are ranked by a lead: an integer that the start or the `by` column gives. Only events that
    tie on it are stored and compared in full.
    """

    def __init__(
        self, schema: pa.Schema, value: str, by: str | None, *, greatest: bool, order: EventOrder | None, label: str
    ) -> None:
        self._value, self._by, self._greatest, self._order = value, by, greatest, order
        names = dict.fromkeys([value, by or value, *(order.columns if order else ())])
        times = [(name, pa.int64()) for name in ("_start", "_end")]
        self._schema = pa.schema(map(schema.field, names))
        self._events = RowStore(pa.schema([*self._schema, *times]))
        self._table = np.empty((0, _TIED + 1), np.int64)
        self._ties = TieWarning(label, order if by is None else None)

    def reserve(self, slots: int) -> None:
        self._table = grown(self._table, slots, NO_ROW)

    def clear(self, slots: Ints) -> None:
        self._table[slots, _ROW] = NO_ROW

    def release(self, slots: Ints) -> None:
        self.clear(slots[slots < len(self._table)])

    def add(self, slots: Ints, events: Batch, place: ErrorLocator) -> None:
        payload = events.payload
        valid = columns.validity(payload[self._value]) & columns.validity(payload[self._by or self._value])
        lead = self._lead(events)
        rows = _contenders(self._table, slots, lead, valid)
        slots = slots[rows]
        contenders = events.with_payload({n: payload[n] for n in self._schema.names}).take(rows)
        times = {"_start": pa.array(contenders.start), "_end": pa.array(contenders.end)}
        numbers = self._events.append(contenders.payload | times, len(rows))
        hashes = fingerprint([contenders.payload[self._value]], len(rows))
        # Each contender gets a slot of its own, from where a program moves the best one in.
        waiting = np.stack([numbers, lead[rows], hashes, np.zeros_like(rows)], axis=1)
        held = np.unique(slots)
        table = np.concatenate([self._table[held], waiting])
        local = np.searchsorted(held, slots)
        self._run(table, np.stack([local, local, len(held) + np.arange(len(rows))], axis=1))
        self._table[held] = table[: len(held)]

    def run(self, steps: IntTable, place: ErrorLocator) -> None:
        self._run(self._table, steps)

    def result(self, function: str, slots: Ints, place: ErrorLocator) -> pa.Array:
        rows = self._table[slots, _ROW]
        found = rows != NO_ROW
        if self._table[slots[found], _TIED].any():
            self._ties.warn()
        values = self._events.take(rows[found])[self._value]
        return values.take(columns.from_numpy(np.cumsum(found) - 1, pa.int64(), found))

    def collect_garbage(self, live_slots: int) -> None:
        if self._events.is_mostly_garbage(live_slots):
            self._table[live_slots:, _ROW] = NO_ROW
            held = (self._table[:, _ROW] != NO_ROW).nonzero()[0]
            self._table[held, _ROW] = self._events.compact(self._table[held, _ROW])

    @property
    def nbytes(self) -> int:
        return self._table.nbytes + self._events.nbytes

    def save(self, slots: Ints) -> Saved:
        held = np.flatnonzero(self._table[slots, _ROW] != NO_ROW)
        events = self._events.chunked(self._table[slots[held], _ROW])
        times = {"start": events.pop("_start"), "end": events.pop("_end")}
        return {
            "events": pa.table(
                {"slot": held, "tied": self._table[slots[held], _TIED]} | times | prefixed("payload", events)
            )
        }

    def load(self, slots: Ints, saved: Saved) -> None:
        for chunk in filter(len, saved["events"].to_batches()):
            held, start, end, tied = (saved_ints(chunk, name) for name in ("slot", "start", "end", "tied"))
            self.add(slots[held], Batch(start, end, None, unprefixed("payload", self._schema, chunk)), str)
            self._table[slots[held], _TIED] = tied

    def _lead(self, events: Batch) -> Ints:
        if self._by is None:
            lead = events.start
        elif columns.has_codes(events.payload[self._by].type):
            lead = columns.order_codes(events.payload[self._by])
        else:
            return np.zeros(len(events), np.int64)
        return ~lead if self._greatest else lead

    def _run(self, table: MutableIntTable, steps: IntTable) -> None:
        sources = _sources(table, steps)
        rows, first = np.unique(table[sources, _ROW], return_index=True)
        leads = table[sources[first], _LEAD]
        ranks = np.empty(len(rows), np.int64)
        order = sort_with_ties(np.zeros_like(rows), leads, lambda tied: self._tie_breakers(rows[tied]))
        ranks[order] = np.arange(len(rows))
        _combine(table, steps, rows, ranks)

    def _tie_breakers(self, rows: Ints) -> list[SortKey]:
        stored = self._events.take(rows)
        keys = [(stored[self._by], self._greatest), (stored["_start"], False)] if self._by else []
        if self._order:
            events = Batch(stored["_start"].to_numpy(), stored["_end"].to_numpy(), None, stored)
            keys += self._order.tie_breakers(events, descending=self._greatest and self._by is None)
        return keys


@kernel
def _contenders(table: MutableIntTable, slots: Ints, lead: Ints, valid: Bools) -> Ints:
    """The rows whose lead is their slot's best. A slot whose event is beaten is emptied."""
    for row in range(len(slots)):
        if table[slots[row], _ROW] == NO_ROW:
            table[slots[row], _LEAD] = 2**63 - 1
    for row in range(len(slots)):
        if valid[row] and lead[row] < table[slots[row], _LEAD]:
            table[slots[row], _ROW], table[slots[row], _LEAD] = NO_ROW, lead[row]
    rows, count = np.empty(len(slots), np.int64), 0
    for row in range(len(slots)):
        rows[count] = row
        count += valid[row] and lead[row] == table[slots[row], _LEAD]
    return rows[:count]


@kernel
def _sources(table: IntTable, steps: IntTable) -> Ints:
    """The slots with an event that a program reads before it writes them."""
    seen, sources, count = np.zeros(len(table), np.bool_), np.empty(2 * len(steps), np.int64), 0
    for row in range(len(steps)):
        for slot in (steps[row, 1], steps[row, 2]):
            if not seen[slot] and table[slot, _ROW] != NO_ROW:
                sources[count] = slot
                count += 1
            seen[slot] = True
        seen[steps[row, 0]] = True
    return sources[:count]


@helper
def _beats(table: IntTable, one: int, other: int, rows: Ints, ranks: Ints) -> bool:
    if table[one, _LEAD] != table[other, _LEAD]:
        return bool(table[one, _LEAD] < table[other, _LEAD])
    return bool(ranks[np.searchsorted(rows, table[one, _ROW])] < ranks[np.searchsorted(rows, table[other, _ROW])])


@kernel
def _combine(table: MutableIntTable, steps: IntTable, rows: Ints, ranks: Ints) -> None:
    for step in range(len(steps)):
        target, left, right = steps[step, 0], steps[step, 1], steps[step, 2]
        winner = right if table[left, _ROW] == NO_ROW else left
        tied = table[winner, _TIED]
        if table[left, _ROW] != NO_ROW and table[right, _ROW] != NO_ROW:
            winner = left if _beats(table, left, right, rows, ranks) else right
            tied = table[winner, _TIED]
            if table[left, _LEAD] == table[right, _LEAD]:
                tied = table[left, _TIED] | table[right, _TIED] | (table[left, _VALUE] != table[right, _VALUE])
        for field in (_ROW, _LEAD, _VALUE):
            table[target, field] = table[winner, field]
        table[target, _TIED] = tied
