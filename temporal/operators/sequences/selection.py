"""Operators that keep some events and drop their rivals. The note is 0 for an event that is dropped."""

import numpy as np
import pyarrow as pa

from temporal.model.batch import Batch, Shape
from temporal.model.compiled import Ints
from temporal.model.errors import QueryError
from temporal.model.interner import Interner, occurrences
from temporal.model.ordering import EventOrder, SortKey, run_starts, sort_with_ties
from temporal.operators.sequences.annotating import NOTE, AnnotatingOperator, next_start
from temporal.operators.spans.evaluation import evaluate
from temporal.operators.state.keys import KeyTable
from temporal.operators.state.searches import saturating_add
from temporal.operators.state.sorted_runs import RunRows
from temporal.query.per_key import settling_column
from temporal.query.sequences import DistinctWithin, Ranking, Top


class Selection(AnnotatingOperator):
    def __init__(self, node: Ranking, upstream: Shape, emit: str) -> None:
        super().__init__(upstream, KeyTable(upstream.schema, node.keys), upstream.schema, emit, settling_column(node))
        self._order = EventOrder.of(upstream.schema, None)

    def render(self, rows: RunRows) -> Batch:
        return self.stored.events(rows, rows.fields[NOTE].nonzero()[0])


class FirstWithin(Selection):
    """Drops an event that follows another of its key too soon, whether or not that one was kept."""

    def __init__(self, node: DistinctWithin, upstream: Shape, emit: str, *, ends_move: bool) -> None:
        super().__init__(node, upstream, emit)
        self._within, self._ends_move = upstream.clock.ticks(node.within, "within"), ends_move

    def annotate(self, keys: Ints, rows: RunRows, since: Ints) -> Ints:
        order = sort_with_ties(
            rows.group, rows.start, lambda tied: self._order.tie_breakers(self.stored.events(rows, tied))
        )
        is_clear = run_starts(rows.group)
        is_clear[1:] |= rows.start[1:] >= saturating_add(rows.start[:-1], self._within)
        # Of a settled start, whether one event is kept is settled too, but a new end may change which.
        is_first = run_starts(rows.group, rows.start)
        is_known = rows.start < np.maximum(since, self.settled(keys))[rows.group]
        has_winner = np.maximum.reduceat(rows.fields[NOTE], is_first.nonzero()[0]) == 1 if len(order) else is_first
        is_clear[is_known] = (is_first & has_winner[np.cumsum(is_first) - 1])[is_known]
        notes = np.empty(len(order), np.int64)
        notes[order] = is_clear
        return notes

    def last_use(self, rows: RunRows) -> Ints:
        as_predecessor = next_start(rows, self._within - 1)
        return np.maximum(as_predecessor, rows.end) if self._ends_move else as_predecessor


class Greatest(Selection):
    """Keeps the k greatest of each key and lifetime. Ends do not move here: the planner has seen to that."""

    def __init__(self, node: Top, upstream: Shape, emit: str) -> None:
        super().__init__(node, upstream, emit)
        self._k, self._by, self._rank = node.k, node.ranking, node.rank
        if node.rank in upstream.schema.names:
            raise QueryError(f"top's rank={node.rank!r} is the name of a column. Give it another.")
        if node.rank:
            self.shape = Shape(upstream.schema.append(pa.field(node.rank, pa.int64())), upstream.clock)
        for term in self._by:
            evaluate(term, Batch.empty(upstream.schema), upstream.clock)

    def annotate(self, keys: Ints, rows: RunRows, since: Ints) -> Ints:
        contested = (rows.start >= since[rows.group]).nonzero()[0]
        contests, _ = Interner().intern(rows.group[contested], rows.start[contested], rows.end[contested])

        def ranking(tied: Ints) -> list[SortKey]:
            events = self.stored.events(rows, contested[tied])
            keys = [(evaluate(term, events, self.shape.clock), True) for term in self._by]
            return keys + self._order.tie_breakers(events)

        order = sort_with_ties(contests, np.zeros_like(contests), ranking)
        notes = rows.fields[NOTE].copy()
        place = occurrences(contests[order]) + 1
        notes[contested[order]] = np.where(place <= self._k, place if self._rank else 1, 0)
        return np.asarray(notes)

    def render(self, rows: RunRows) -> Batch:
        events, place = super().render(rows), rows.fields[NOTE]
        return events.with_payload(events.payload | {self._rank: pa.array(place[place > 0])}) if self._rank else events

    def last_use(self, rows: RunRows) -> Ints:
        return rows.start
