"""The slices of all keys: their partial results, and for each key a lane of those that the CTI has reached."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from temporal.model.batch import Batch
from temporal.model.compiled import Ints, IntTable, MutableInts, grown, kernel
from temporal.model.interner import Interner, translate
from temporal.model.ordering import sort_order
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.aggregates.combiner import Combiner
from temporal.operators.aggregates.programs import Program
from temporal.operators.base import Saved, saved_ints
from temporal.operators.slicing.edges import Cells
from temporal.operators.slicing.ranges import combine_runs
from temporal.operators.state.agenda import Agenda
from temporal.operators.state.lanes import Lanes, View
from temporal.operators.user_code import Place

_SPARE = -1


class Runs(NamedTuple):
    """Windows. Each is the slices from `low` up to `high` in its group's lane."""

    group: Ints
    start: Ints
    end: Ints
    low: Ints
    high: Ints

    def take(self, which: Ints | slice) -> "Runs":
        return Runs(*(field[which] for field in self))


class SliceTable:
    """A slice is known by its key, its edge and the generation of edges that cut it. Its id is its slot.

    It joins its lane once the CTI has passed its first event. Nothing can come before it then, so lanes only grow
    at their tails, although the last slice may still take events. A row's start is that time, and its mark the edge.
    """

    def __init__(self, combiner: Combiner) -> None:
        self.combiner, self.lanes = combiner, Lanes()
        self.generation = 0
        self.is_exact = False
        """Whether slices know the starts of their first and last events. Otherwise the edge stands for both."""
        self.first, self.last = np.zeros(0, np.int64), np.zeros(0, np.int64)
        self.held = np.zeros(0, np.int64)
        """How many slots each key has."""
        self._ids, self._waiting = Interner(), Agenda()
        self._has_node = np.zeros(0, np.bool_)

    def __len__(self) -> int:
        return len(self._ids)

    @property
    def nbytes(self) -> int:
        parts = (self.combiner, self.lanes, self.first, self.last, self.held, self._ids, self._waiting)
        return sum(part.nbytes for part in parts)

    def reserve(self, keys: int) -> None:
        self.held = grown(self.held, keys, 0)
        self.lanes.reserve(keys)

    def add(self, keys: Ints, edges: Ints, events: Batch, place: Place) -> None:
        slices = self._slices(keys, edges)
        self._widen(slices, events)
        self.combiner.add(slices, events, place)

    def add_cells(self, cells: Cells, events: Batch, place: Place) -> None:
        slices, sizes = self._slices(cells.key, cells.edge), cells.sizes[cells.occupied]
        cells.sizes[cells.occupied] = slices
        translate(cells.cell, cells.sizes)
        self._widen(cells.cell, events)
        self.combiner.add_counted(cells.cell, events, place, slices, sizes)

    def list_before(self, cti: int) -> Ints:
        """Moves the slices that begin before the CTI into their lanes, and returns their keys."""
        slices = self._waiting.due(cti - 1)
        if not len(slices):
            return slices
        self._waiting.clear(slices)
        keys, edges, _ = self._ids.triples(slices)
        order = sort_order(keys, edges)  # slices that are cut by rows can begin at the same time
        slices, first = slices[order], self.first[slices[order]]
        self.lanes.insert(keys[order], first, first, slices, edges[order])
        return keys

    def spares(self, keys: Ints, owner: int) -> Ints:
        """For each key, a slot that is in no lane and that its owner has to release."""
        slots, new = self._ids.intern(keys, np.full(len(keys), owner), np.full(len(keys), _SPARE))
        self._open(slots[new])
        return slots

    def combine(self, lanes: View, runs: Runs, place: Place) -> Ints:
        """Each run's slot, which holds until `tidy`. All their slices must have had their last event."""
        origins = lanes.head - lanes.passed
        steps, slots = combine_runs(
            lanes.ref, self._has_node, origins, runs.group, runs.low, runs.high, len(self.lanes)
        )
        try:
            self.run(steps, lambda slot: place(Program(steps, slots, 0).window_fed_by(slot)))
        except Exception:
            self._has_node[:] = False
            raise
        return slots

    def run(self, steps: IntTable, place: Place) -> None:
        if len(steps):
            self.combiner.run(steps, 2 * self._ids.capacity + len(steps), place)

    def tidy(self) -> None:
        self.combiner.forget(2 * self._ids.capacity)

    def release(self, slots: Ints) -> None:
        if len(slots):
            _count(self.held, self._ids.words, slots, -1)
            self._ids.release(slots)
            self.combiner.release(slots)
            self.combiner.release(slots[self._has_node[slots]] + self._ids.capacity)

    def save(self) -> Saved:
        ids = self._ids.ids()
        ids = ids[self._ids.triples(ids)[2] != _SPARE]
        fields = dict(zip(("key", "edge", "generation"), self._ids.triples(ids), strict=True))
        return {
            "slices": pa.table(fields | {"first": self.first[ids], "last": self.last[ids]}),
            "partials": self.combiner.save(ids),
            "generation": self.generation,
        }

    def load(self, saved: Saved) -> None:
        """No slice is in a lane afterwards."""
        table, self.generation = saved["slices"], saved["generation"]
        slices, _ = self._ids.intern(*(saved_ints(table, name) for name in ("key", "edge", "generation")))
        self._open(slices)
        self.first[slices], self.last[slices] = saved_ints(table, "first"), saved_ints(table, "last")
        self._waiting.set(slices, self.first[slices])
        self.combiner.load(slices, saved["partials"])

    def _slices(self, keys: Ints, edges: Ints) -> Ints:
        generation = np.full(len(keys), self.generation) if self.generation else keys[:0]
        slices, rows = self._ids.intern(keys, edges, generation)
        if len(rows):
            new = slices[rows]
            self._open(new)
            if self.is_exact:
                self.first[new], self.last[new] = INFINITY, BEGINNING
            else:
                self.first[new] = self.last[new] = edges = edges[rows]
                self._waiting.set(new, edges)
        return slices

    def _open(self, slots: Ints) -> None:
        capacity = self._ids.capacity
        if len(self._has_node) < capacity:
            # The nodes' slots have just become those of slices.
            self.combiner.release(np.flatnonzero(self._has_node) + len(self._has_node))
            self.first, self.last = grown(self.first, capacity, 0), grown(self.last, capacity, 0)
            self._has_node = np.zeros(capacity, np.bool_)
            self._waiting.reserve(capacity)
        self._has_node[slots] = False
        _count(self.held, self._ids.words, slots, 1)
        self.combiner.clear(slots, 2 * capacity)

    def _widen(self, slices: Ints, events: Batch) -> None:
        if self.is_exact:
            earlier = _take_in(self.first, self.last, slices, events.start)
            self._waiting.set(earlier, self.first[earlier])


@kernel
def _count(held: MutableInts, words: IntTable, slots: Ints, change: int) -> None:
    for slot in slots:
        held[words[slot, 0]] += change


@kernel
def _take_in(first: MutableInts, last: MutableInts, slices: Ints, times: Ints) -> Ints:
    """Returns the slices that now begin earlier, perhaps with repeats."""
    earlier, count = np.empty(len(slices), np.int64), 0
    for row in range(len(slices)):
        own, time = np.uint64(slices[row]), times[row]
        earlier[np.uint64(count)] = own
        count += time < first[own]
        first[own], last[own] = min(first[own], time), max(last[own], time)
    return earlier[:count]
