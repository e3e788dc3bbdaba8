"""Order-sensitive keyed state, run at once on arrival and replayed from wherever an event turns up late."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

import udm
from temporal.model import columns
from temporal.model.batch import Batch, Shape
from temporal.model.compiled import Ints
from temporal.model.errors import QueryError
from temporal.model.ordering import EventOrder, run_starts, sort_with_ties
from temporal.model.time import INFINITY
from temporal.operators import module_calls
from temporal.operators.base import Saved
from temporal.operators.module_input import ModuleInput
from temporal.operators.outputs import RowReader
from temporal.operators.sequences.annotating import NO_NOTE, NOTE, AnnotatingOperator, next_start
from temporal.operators.state.keys import KeyTable
from temporal.operators.state.searches import saturating_add
from temporal.operators.state.sorted_runs import RunRows
from temporal.operators.ties import TieWarning
from temporal.operators.user_code import failure
from temporal.query.pickling import pickled, unpickled
from temporal.query.sequences import Scan


class Step(NamedTuple):
    """What one event did. It stands as long as the step before it is still the one that it follows."""

    follows: int
    state: Any
    rows: list[Any]


class ScanOperator(AnnotatingOperator):
    """An event's note is the number of its step. A CTI frees all steps before it but each key's last."""

    def __init__(self, node: Scan, upstream: Shape) -> None:
        if not isinstance(node.module.module, udm.Scan):
            raise QueryError(f"Module {node.module.name!r} is not a udm.Scan, so scan() cannot run it.")
        keys = KeyTable(upstream.schema, node.keys)
        self._feed = ModuleInput(node.module, upstream.schema)
        self._step = module_calls.step(node.module.module)
        self._reader = RowReader(node.module, upstream.schema, self._feed.names, node.keys)
        fields = [*map(keys.schema.field, columns.visible(node.keys)), *self._reader.schema]
        super().__init__(Shape(pa.schema(fields), upstream.clock), keys, upstream.schema)
        self._order = EventOrder.of(upstream.schema, node.order_by)
        self._ties = TieWarning(f"the scan {node.module.name!r}", self._order)
        self._expire = INFINITY if node.expire is None else upstream.clock.ticks(node.expire, "expire")
        self._steps: dict[int, Step] = {}
        self._taken = 0

    def annotate(self, keys: Ints, rows: RunRows, since: Ints) -> Ints:
        events = self.events(rows)
        order = self._order.sort(rows.group, events)
        self._warn_of_ties(rows, order)
        payloads = self._feed.plain_values(self._feed.narrowed(events).take(order))
        is_context = (rows.start < since[rows.group]).tolist()
        module, steps, notes, groups = (
            self._feed.module,
            self._steps,
            rows.fields[NOTE][order].tolist(),
            rows.group.tolist(),
        )
        for place, note in enumerate(notes):
            previous = notes[place - 1] if place and groups[place - 1] == groups[place] else NO_NOTE
            if is_context[place] or (note != NO_NOTE and steps[note].follows == previous):
                continue
            try:
                state = module.create_state() if previous == NO_NOTE else steps[previous].state
                steps[self._taken] = Step(previous, *self._step(state, payloads[place]))
            except Exception as error:
                raise failure(self._feed.name, self._place(keys[groups[place]], rows.start[place]), error) from error
            notes[place] = self._taken
            self._taken += 1
        result = np.empty(len(order), np.int64)
        result[order] = notes
        return result

    def render(self, rows: RunRows) -> Batch:
        lists = [self._steps[note].rows for note in rows.fields[NOTE].tolist()]
        owner = np.repeat(np.arange(len(lists)), np.array(list(map(len, lists)), np.int64))
        keys, start = rows.group[owner], rows.start[owner]
        output = [row for each in lists for row in each]
        payload = self.keys.values(keys)
        payload = payload | self._reader.columns(output, payload, lambda row: self._place(keys[row], start[row]))
        return Batch(start, None, None, {name: payload[name] for name in self.shape.schema.names})

    def last_use(self, rows: RunRows) -> Ints:
        if self._expire == INFINITY:
            return next_start(rows)
        return np.minimum(next_start(rows), saturating_add(rows.start, self._expire))

    def dropped(self, notes: Ints) -> None:
        for note in notes.tolist():
            del self._steps[note]

    def save(self) -> Saved:
        """Saves the events, and a pickle of the state after each one and of the rows that it gave."""
        saved = super().save()
        steps = [self._steps[note][1:] for note in saved["events"]["note"].to_pylist()]
        return saved | {"events": saved["events"].drop_columns("note"), "steps": pickled(steps, self._feed)}

    def load(self, saved: Saved) -> None:
        steps = unpickled(saved["steps"], self._feed)
        super().load(saved | {"events": saved["events"].append_column("note", pa.array(np.arange(len(steps))))})
        rows = self._stored.runs.select(self.keys.ids())
        order = sort_with_ties(
            rows.group, rows.start, lambda tied: self._order.tie_breakers(self.events_at(rows, tied))
        )
        notes = rows.fields[NOTE][order]
        follows = np.where(run_starts(rows.group), NO_NOTE, np.roll(notes, 1)).tolist()
        self._steps = {note: Step(last, *steps[note]) for note, last in zip(notes.tolist(), follows, strict=True)}
        self._taken = len(steps)

    def _place(self, key: int, start: int) -> str:
        return f"for the event at {self.shape.clock.show(start)}{self.keys.describe(int(key))}"

    def _warn_of_ties(self, rows: RunRows, order: Ints) -> None:
        if self._ties.is_armed:
            is_tied = (rows.group[1:] == rows.group[:-1]) & (rows.start[1:] == rows.start[:-1])
            if (is_tied & (rows.hash[order[1:]] != rows.hash[order[:-1]])).any():
                self._ties.warn()
