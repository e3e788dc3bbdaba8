"""Retractions in a store that keeps no events, because all its aggregates commute and have an exact inverse.

    slice      [0,4) holds a + b + c
    retract b  [0,4) holds invert(a + b + c, b)

An event's slice is the open one of its cell. So each cell has only one, which is not merged, parked or freed while a
retraction can reach it, and the edges never change: only equal windows share such a store.
"""

from collections.abc import Callable

import numpy as np

from temporal.model.batch import Batch
from temporal.model.compiled import Bools, Ints
from temporal.model.interner import ABSENT
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.aggregates.combiner import Combiner
from temporal.operators.user_code import ErrorLocator
from temporal.operators.windows.assigners.edges import Edges
from temporal.operators.windows.slices.cells import cell_of_each
from temporal.operators.windows.slices.table import END, START, SliceTable


class Inverter:
    def __init__(self, table: SliceTable, combiner: Combiner, edges: Edges, *, ends_move: bool) -> None:
        self._table, self._combiner, self._edges, self._ends_move = table, combiner, edges, ends_move

    def take_out(self, keys: Ints, events: Batch, locator: Callable[[Ints, Batch], ErrorLocator]) -> tuple[Ints, Bools]:
        """Takes events out of their slices' partial results. Returns the slots of those that had one, and which."""
        slots = self._table.find(*cell_of_each(self._edges, keys, events)[:3])
        found = slots != ABSENT
        slots, events = slots[found], events.where(found)
        # The slots after the slices' and the tree's are free.
        self._combiner.remove(slots, events, 2 * self._table.capacity, locator(slots, events))
        return slots, found

    def first_cells(self, ctis: Ints) -> Ints:
        """The cell of the earliest last tick that an event can have, and yet be retracted after each CTI."""
        cells, is_finite = ctis.copy(), (ctis > BEGINNING + 1) & (ctis < INFINITY)
        if is_finite.any():
            cells[is_finite] = self._edges.cells(ctis[is_finite] - 1)
        return cells

    def can_change(self, slots: Ints, ctis: Ints) -> Bools:
        last_cells = self._table[END][slots] - 1 if self._ends_move else self._table[START][slots]
        return np.asarray(last_cells >= self.first_cells(ctis))
