"""The EventIndex: the events that modules need, in an ordered map by end and then by start.

That is the order in which CTIs free events, so the map is only ever cut at its front. Its entries are *leaves*: runs of
events as columns. A Python object for each event would cost more than most modules' work on it.
"""

import attrs
import numpy as np
import pyarrow as pa
from sortedcontainers import SortedDict

from temporal.model import columns
from temporal.model.batch import Batch
from temporal.model.columns import Columns
from temporal.model.compiled import NO_INTS, Ints
from temporal.model.ordering import run_starts, sort_order
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.state.rows import RowStore

LEAF_EVENTS = 16_384
_LEAF = 1 << 40  # an event's number is its leaf's times this, plus its row


@attrs.define(eq=False)
class _Leaf:
    number: int
    rows: RowStore
    live: int = 0
    last_end: int = BEGINNING
    first_start: int = INFINITY


class EventIndex:
    def __init__(self, schema: pa.Schema) -> None:
        self._schema, self._by_end = schema, SortedDict()
        self._filling = _Leaf(0, RowStore(schema))
        self._leaves = {0: self._filling}
        self._held = self._live = 0

    @property
    def nbytes(self) -> int:
        return sum(leaf.rows.nbytes for leaf in self._leaves.values())

    def add(self, events: Batch) -> Ints:
        """Returns the events' numbers."""
        leaf = self._filling
        numbers = leaf.number * _LEAF + leaf.rows.append(events.payload, len(events))
        leaf.last_end, leaf.first_start = (
            max(leaf.last_end, int(events.end.max())),
            min(leaf.first_start, events.extent[0]),
        )
        leaf.live, self._live, self._held = leaf.live + len(events), self._live + len(events), self._held + len(events)
        if len(leaf.rows) >= LEAF_EVENTS:
            self._by_end[leaf.last_end, leaf.first_start, leaf.number] = leaf
            self._filling = self._leaves[leaf.number + 1] = _Leaf(leaf.number + 1, RowStore(self._schema))
        return numbers

    def take(self, numbers: Ints, names: list[str] | None = None) -> Columns:
        order, parts = self._by_leaf(numbers)
        taken = columns.concatenate([leaf.rows.take(rows, names) for leaf, rows in parts])
        if len(parts) == 1:
            return taken
        back = np.empty_like(order)
        back[order] = np.arange(len(order))
        return columns.take(taken, back)

    def chunked(self, ascending: Ints) -> dict[str, pa.ChunkedArray]:
        """As `take`, for columns of any size."""
        parts = [leaf.rows.chunked(rows) for leaf, rows in self._by_leaf(ascending)[1]]
        return {
            f.name: pa.chunked_array([c for part in parts for c in part[f.name].chunks], f.type) for f in self._schema
        }

    def release(self, numbers: Ints) -> bool:
        """Frees the leaves that have ended. Returns whether most of the rest is garbage, for `compact`."""
        for leaf, rows in self._by_leaf(numbers)[1]:
            leaf.live -= len(rows)
        self._live -= len(numbers)
        while self._by_end and not self._by_end.peekitem(0)[1].live:
            self._held -= len(self._leaves.pop(self._by_end.popitem(0)[1].number).rows)
        return self._held > (3 * self._live + LEAF_EVENTS // 16 if self._live else 0)

    def compact(self, numbers: Ints, start: Ints, end: Ints) -> Ints:
        """Keeps only these events, in leaves of like ends, and returns their new numbers."""
        order, renumbered, fresh = np.lexsort((start, end)), np.empty_like(numbers), EventIndex(self._schema)
        for first in range(0, len(order), LEAF_EVENTS):
            rows = order[first : first + LEAF_EVENTS]
            renumbered[rows] = fresh.add(Batch(start[rows], end[rows], None, self.take(numbers[rows])))
        vars(self).update(vars(fresh))
        return renumbered

    def _by_leaf(self, numbers: Ints) -> tuple[Ints, list[tuple[_Leaf, Ints]]]:
        """The order that groups events by their leaves, and each leaf with its rows. There is at least one."""
        leaves, rows = numbers // _LEAF, numbers & (_LEAF - 1)
        if not len(numbers) or leaves.min() == leaves.max():
            return rows, [(self._leaves[int(leaves[0])] if len(numbers) else self._filling, rows)]
        order = sort_order(NO_INTS, leaves)
        firsts = np.flatnonzero(run_starts(leaves[order]))
        owners = map(self._leaves.__getitem__, leaves[order[firsts]].tolist())
        return order, list(zip(owners, np.split(rows[order], firsts[1:]), strict=True))
