"""Edge events: each point holds until the next of its key. Its note is that end, or its own start if it holds nothing.

starts    1     4  4     7 (a delete)    9
edges     [1 .. 4) [4 .. 7)              [9 .. open        of a tie, only the last holds
"""

import numpy as np

from temporal.model.batch import Batch, Shape
from temporal.model.compiled import Ints, IntTable, MutableInts, kernel
from temporal.model.ordering import EventOrder
from temporal.operators.sequences.annotating import NOTE, AnnotatingOperator, next_start
from temporal.operators.spans.evaluation import holds
from temporal.operators.state.keys import KeyTable
from temporal.operators.state.sorted_runs import REF, START, RunRows
from temporal.operators.ties import TieWarning
from temporal.query.nodes import ToEdges
from temporal.query.per_key import settling_column


class EdgesOperator(AnnotatingOperator):
    gives_net_changes = False  # an equal row may take the place of one that it ties with

    def __init__(self, node: ToEdges, upstream: Shape, emit: str) -> None:
        super().__init__(upstream, KeyTable(upstream.schema, node.keys), upstream.schema, emit, settling_column(node))
        self._order, self._delete = EventOrder.of(upstream.schema, node.order_by), node.delete
        self._ties = TieWarning("which edge holds", self._order)
        if node.delete:
            holds(node.delete, Batch.empty(upstream.schema), upstream.clock)

    def annotate(self, keys: Ints, rows: RunRows, since: Ints) -> Ints:
        order = self._ties.sort(self._order, rows.group, rows.start, lambda tied: self.stored.events(rows, tied))
        ends = next_start(rows)
        _empty_losers(ends, rows.group, rows.start, order)
        if self._delete:
            winners = (ends != rows.start).nonzero()[0]
            deletes = winners[holds(self._delete, self.stored.events(rows, winners), self.shape.clock)]
            ends[deletes] = rows.start[deletes]
        return ends

    def correct(self, keys: Ints, rows: RunRows, notes: Ints) -> list[Batch]:
        changes, moved = _changes(rows.fields, notes)
        (start, end, was, ref), count = changes, changes.shape[1]
        payload = self.stored.payloads.take(ref)
        return [
            Batch(start, end, was, payload).slice(0, moved),
            Batch(start, end, None, payload).slice(moved, count - moved),
        ]

    def render(self, rows: RunRows) -> Batch:
        rows = rows.where(rows.fields[NOTE] != rows.start)
        return Batch(rows.start, rows.fields[NOTE], None, self.stored.payloads.take(rows.ref))

    def last_use(self, rows: RunRows) -> Ints:
        return np.asarray(rows.fields[NOTE])


@kernel
def _empty_losers(ends: MutableInts, group: Ints, start: Ints, order: Ints) -> None:
    for place in range(len(order) - 1):
        if start[place] == start[place + 1] and group[place] == group[place + 1]:
            ends[order[place]] = start[place]


@kernel
def _changes(fields: IntTable, ends: Ints) -> tuple[IntTable, int]:
    """The start, end, old end and ref of each change, retractions first, and how many those are."""
    start, was, places = fields[START], fields[NOTE], np.empty((2, len(ends) + 1), np.uint64)
    moved = new = 0
    for row in range(len(ends)):
        places[0, np.uint64(moved)] = places[1, np.uint64(new)] = row
        is_shown = was[row] > start[row]
        moved, new = moved + (is_shown & (ends[row] != was[row])), new + (~is_shown & (ends[row] != start[row]))
    changes = np.empty((4, moved + new), np.int64)
    for at in range(moved + new):
        place = places[0, at] if at < moved else places[1, np.uint64(at - moved)]
        changes[0, at], changes[1, at] = start[place], ends[place]
        changes[2, at], changes[3, at] = was[place], fields[REF, place]
    return changes, moved
