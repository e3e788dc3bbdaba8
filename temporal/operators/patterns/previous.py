"""`prev`: gives each event values from the events before it in its group."""

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch, Progress, Shape
from temporal.model.columns import HIDDEN
from temporal.model.compiled import Bools, Ints
from temporal.model.difference import difference
from temporal.model.ordering import EventOrder, run_starts
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.base import Operator, Saved
from temporal.operators.spans.evaluation import evaluate
from temporal.operators.state.keyed_events import KeyedEvents
from temporal.operators.state.keys import KeyTable
from temporal.operators.state.run_searches import distinct_starts_back, first_rows_from
from temporal.operators.state.saving import load_events, save_events
from temporal.operators.state.searches import extremes, saturating_add
from temporal.operators.state.timers import TimerQueue
from temporal.operators.ties import TieWarning
from temporal.query.nodes import Revisions, replace_all
from temporal.query.patterns import RANK, Previous
from temporal.query.terms import Alias, PreviousValue, Term


class PreviousOperator(Operator):
    """Adds the `prev` columns. A change alters nothing before its own start, so the CTI passes through."""

    def __init__(self, node: Previous, upstream: Shape, emit: str) -> None:
        self._columns, self._clock, self._keys = (
            dict(node.columns),
            upstream.clock,
            KeyTable(upstream.schema, node.keys),
        )
        self._reach = max(map(_reach, self._columns.values()))
        self._expire = INFINITY if node.expire is None else upstream.clock.ticks(node.expire, "expire")
        self._order = EventOrder.of(upstream.schema, node.order_by)
        self._ties = TieWarning("what prev reads", self._order)
        self._events = KeyedEvents(upstream.schema, retractable=node.input.traits(emit).revisions != Revisions.NONE)
        self._due = TimerQueue()
        nothing = np.arange(0)
        self.shape = Shape(columns.schema_of(self._annotated(nothing, nothing, nothing).payload), upstream.clock)

    def receive(self, port: int, batch: Batch) -> Batch | None:
        ids = self._keys.encode(batch)
        self._reserve()
        keys, group = self._keys.groups(ids)
        since = extremes(group, batch.start, len(keys))[0]
        context = np.minimum(self._needed_from(keys, since), since)
        before = self._annotated(keys, context, since)
        self._events.apply(ids, batch)
        self._due.bring_forward(keys, since + 1)
        return difference(before, self._annotated(keys, context, since))

    def advance(self, *inputs: Progress) -> tuple[list[Batch], Progress]:
        (progress,) = inputs
        keys = self._keys.ids() if progress.finished else self._due.due(progress.cti)
        if len(keys):
            self._free(keys, progress.cti)
        return [], progress

    def state_size(self) -> tuple[int, int]:
        return len(self._events) + len(self._keys), self._events.nbytes + self._keys.nbytes + self._due.nbytes

    def save(self) -> Saved:
        return {"events": save_events(self._keys, self._events)}

    def load(self, saved: Saved) -> None:
        load_events(self._keys, self._events, saved["events"])
        self._reserve()
        self._due.wake(self._keys.ids())

    def _reserve(self) -> None:
        self._events.runs.reserve(self._keys.capacity)
        self._due.reserve(self._keys.capacity)

    def _needed_from(self, keys: Ints, times: Ints) -> Ints:
        view = self._events.runs.view(keys)
        return distinct_starts_back(view.start, view.head, view.tail, times, self._reach)

    def _annotated(self, keys: Ints, context: Ints, since: Ints) -> Batch:
        """The output for the events from `since` on, worked out from those from `context` on."""
        rows = self._events.runs.select(keys, context)
        order = self._ties.sort(self._order, rows.group, rows.start, lambda tied: self._events.events(rows, tied))
        events, follows, position = self._events.events(rows, order), ~run_starts(rows.group), np.arange(len(order))
        added = {name: self._shifted(term, events, follows) for name, term in self._columns.items()}
        added[RANK] = pa.array(position - np.maximum.accumulate(position * run_starts(rows.group, rows.start)))
        return events.with_payload(events.payload | added).where(rows.start >= since[rows.group])

    def _shifted(self, term: Term, events: Batch, follows: Bools) -> pa.Array:
        (operand,) = term.arguments
        names = {inner: f"{HIDDEN}inner {n}" for n, inner in enumerate(operand.outermost(PreviousValue))}
        inner = {name: self._shifted(each, events, follows) for each, name in names.items()}
        operand = replace_all(operand, PreviousValue, lambda each: Alias(names[each], str(each)))
        values = evaluate(operand, events.with_payload(events.payload | inner), self._clock)
        return values.take(columns.from_numpy(np.arange(len(events)) - follows, pa.int64(), follows))

    def _free(self, keys: Ints, cti: int) -> None:
        now, view = np.full(len(keys), cti), self._events.runs.view(keys)
        unsettled = first_rows_from(view.start, view.head, view.tail, now)
        next_start = np.where(unsettled < view.tail, view.start.take(unsettled, mode="clip") + 1, INFINITY)
        last = np.where(unsettled > view.head, view.start[unsettled - 1], BEGINNING)
        expiry = np.where(unsettled > view.head, saturating_add(last + 1, self._expire), BEGINNING)
        self._events.discard(keys, np.where(expiry <= cti, cti, self._needed_from(keys, now)))
        self._due.set(keys, np.minimum(next_start, np.where(expiry > cti, expiry, INFINITY)))
        self._keys.release(keys[self._events.runs.sizes(keys) == 0])


def _reach(term: Term) -> int:
    """How many events back a term reads."""
    return isinstance(term, PreviousValue) + max(map(_reach, term.arguments), default=0)
