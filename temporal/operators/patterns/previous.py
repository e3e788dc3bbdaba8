"""Reading each key's events in event order, with the values that `prev` gives them."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch, Progress, Shape
from temporal.model.columns import HIDDEN, gather
from temporal.model.compiled import NO_INTS, Ints
from temporal.model.difference import difference
from temporal.model.ordering import EventOrder, run_starts
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.base import Operator, Saved
from temporal.operators.spans.evaluation import evaluate
from temporal.operators.state.frontier import frontier_of
from temporal.operators.state.keyed_events import KeyedEvents
from temporal.operators.state.keyed_state import KeyedState
from temporal.operators.state.keys import KeyTable
from temporal.operators.state.run_searches import distinct_starts_back
from temporal.operators.state.searches import expand_ranges, extremes, saturating_add
from temporal.operators.ties import TieWarning
from temporal.query.nodes import replace_all
from temporal.query.patterns import RANK, Match, Previous
from temporal.query.per_key import settling_column
from temporal.query.terms import Alias, PreviousValue, Term


class OrderedOperator(KeyedState, Operator):
    """Keeps the events from the CTI on, and before them as many as `prev` reaches back."""

    def __init__(self, node: Match | Previous, previous: Iterable[tuple[str, Term]], upstream: Shape, use: str) -> None:
        self._keys = KeyTable(upstream.schema, node.keys)
        self._frontier = frontier_of(self._keys, settling_column(node))
        self._due = self._frontier.timers()
        self._events = KeyedEvents(upstream.schema)
        self.keeps_input = self._events.payloads.keeps_arrays
        self._stores, self._timers = {"events": self._events}, (self._due,)
        self._previous, self._clock = dict(previous), upstream.clock
        self._reach = max(map(_reach, self._previous.values()), default=0)
        self._operands = frozenset[str]().union(*(term.reads for term in self._previous.values()))
        self._expire = INFINITY if node.expire is None else upstream.clock.ticks(node.expire, "expire")
        self._order = EventOrder.of(upstream.schema, node.order_by)
        self._ties = TieWarning(use, self._order)
        nothing = Batch.empty(upstream.schema)
        added = {name: self._shifted(term, nothing, NO_INTS, NO_INTS) for name, term in self._previous.items()}
        self._input = Shape(columns.schema_of(nothing.payload | added), upstream.clock)

    def save(self) -> Saved:
        return super().save() | self._frontier.save()

    def load(self, saved: Saved) -> None:
        self._frontier.load(saved)
        super().load(saved)

    def _read(self, keys: Ints, since: Ints, until: Ints | int, names: Sequence[str]) -> tuple[Ints, Batch]:
        """The events that start from `since` up to `until`, with these columns of `_input`, and each one's group."""
        view = self._events.runs.view(keys)
        context = np.minimum(distinct_starts_back(view.start, view.head, view.tail, since, self._reach), since)
        first, own, stop = map(view.rows_from, (context, since, np.full(len(keys), until)))
        group, places = expand_ranges(first, stop)
        start, end, ref = (gather(field, places) for field in (view.start, view.end, view.ref))
        order = self._ties.sort(
            self._order,
            group,
            start,
            lambda tied: Batch(start[tied], end[tied], None, self._events.payloads.take(ref[tied])),
            lambda tied: self._events.payloads.take(ref[tied], self._order.sequence),
        )
        stored = [name for name in self._events.payloads.schema.names if name in names or name in self._operands]
        events = Batch(start, gather(end, order), None, self._events.payloads.take(gather(ref, order), stored))
        ends = np.cumsum(stop - first)
        group, rows = expand_ranges(ends - (stop - own), ends)
        added = {
            name: self._shifted(term, events, ends - (stop - first), rows) for name, term in self._previous.items()
        }
        events = events.with_payload({name: events.payload[name] for name in stored if name in names})
        events = events.take(rows) if self._reach else events
        return group, events.with_payload(events.payload | added)

    def _free(self, keys: Ints, cti: Ints) -> Ints:
        """Drops the events before the CTI that `prev` no longer reads. Returns when each key has more to drop."""
        view = self._events.runs.view(keys)
        unsettled = view.rows_from(cti)
        next_start = np.where(unsettled < view.tail, view.start.take(unsettled, mode="clip") + 1, INFINITY)
        has_context = (unsettled > view.head) & (self._reach > 0)
        expiry = np.where(has_context, saturating_add(view.start[unsettled - 1] + 1, self._expire), BEGINNING)
        context = distinct_starts_back(view.start, view.head, view.tail, cti, self._reach)
        self._events.discard(keys, np.where(expiry <= cti, cti, context))
        return np.minimum(next_start, np.where(expiry > cti, expiry, INFINITY))

    def _shifted(self, term: Term, events: Batch, firsts: Ints, rows: Ints) -> pa.Array:
        """A `prev` for some rows. `firsts` are the rows at which the keys begin."""
        (operand,) = term.arguments
        if names := {each: f"{HIDDEN}inner {n}" for n, each in enumerate(operand.outermost(PreviousValue))}:
            inner = {name: self._shifted(each, events, firsts, np.arange(len(events))) for each, name in names.items()}
            operand = replace_all(operand, PreviousValue, lambda each: Alias(names[each], str(each)))
            events = events.with_payload(events.payload | inner)
        values, follows = evaluate(operand, events, self._clock), np.ones(len(events) + 1, np.bool_)
        follows[firsts] = False
        return values.take(columns.from_numpy(rows - 1, pa.int64(), follows.take(rows)))


class PreviousOperator(OrderedOperator):
    """Adds the `prev` columns ahead of `window(...).match(...)`, whose windows hold only a part of a group.

    A change alters nothing before its own start, so the CTI passes through.
    """

    def __init__(self, node: Previous, upstream: Shape) -> None:
        super().__init__(node, node.columns, upstream, "what prev reads")
        self.shape = Shape(self._input.schema.append(pa.field(RANK, pa.int64())), upstream.clock)

    def receive(self, port: int, batch: Batch) -> Batch | None:
        ids = self._keys.encode(batch)
        self._reserve()
        keys, group = self._keys.groups(ids)
        since = extremes(group, batch.start, len(keys))[0]
        before = self._output(keys, since)
        self._events.apply(ids, batch)
        self._due.bring_forward(keys, since + 1)
        return difference(before, self._output(keys, since))

    def advance(self, *inputs: Progress) -> tuple[list[Batch], Progress]:
        (progress,) = inputs
        self._frontier.advance(progress)
        keys = self._keys.ids() if progress.finished else self._due.due(progress.cti)
        if len(keys):
            self._due.set(keys, self._free(keys, self._frontier.of(keys, progress.cti)))
            self._keys.release(keys[self._events.runs.sizes(keys) == 0])
        self._frontier.settle()
        return [], progress

    def _output(self, keys: Ints, since: Ints) -> Batch:
        group, events = self._read(keys, since, INFINITY, self.shape.schema.names)
        position = np.arange(len(events))
        rank = position - np.maximum.accumulate(position * run_starts(group, events.start))
        return events.with_payload(events.payload | {RANK: pa.array(rank)})


def _reach(term: Term) -> int:
    """How many events back a term reads."""
    return isinstance(term, PreviousValue) + max(map(_reach, term.arguments), default=0)
