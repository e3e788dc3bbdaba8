"""Order-sensitive keyed state: a fold over each key's events, replayed from wherever one turns up late.

It works ahead of the CTI for final output too, so that a CTI only has to release what the barrier holds. Where that
would take many steps, as under heavy disorder, it waits instead, and each event has one step.
"""

import functools
import operator
from typing import Any

import numpy as np
import pyarrow as pa

import udm.modules
from temporal.model import columns
from temporal.model.batch import Batch, Progress, Shape
from temporal.model.compiled import NO_INTS, Ints, IntTable, MutableInts, grown, kernel
from temporal.model.errors import QueryError
from temporal.model.ordering import EventOrder, run_starts, sort_order
from temporal.model.time import INFINITY, moved
from temporal.operators import module_calls
from temporal.operators.base import Saved, saved_ints
from temporal.operators.migration import Migration, migration, written_by
from temporal.operators.module_input import ModuleInput
from temporal.operators.outputs import RowReader, as_step
from temporal.operators.sequences.annotating import NO_NOTE, NOTE, AnnotatingOperator, next_start
from temporal.operators.state.keys import KeyTable
from temporal.operators.state.sorted_runs import RunRows
from temporal.operators.ties import TieWarning
from temporal.operators.user_code import failure
from temporal.query.per_key import settling_column
from temporal.query.pickling import pickled, unpickled
from temporal.query.sequences import Scan

STEPS_AHEAD = 4096
"""For final output it works ahead only if that takes fewer steps than this."""
_FOLLOWS, _FIRST_ROW, _STOP_ROW = range(3)
_FREED = -1


class ScanOperator(AnnotatingOperator):
    """An event's note is the number of its step, which stands while it still follows the step that it followed."""

    def __init__(self, node: Scan, upstream: Shape, emit: str) -> None:
        if not isinstance(node.module.module, udm.modules.Fold):
            raise QueryError(
                f"Module {node.module.name!r} is not a udm.Scan or udm.TimeSensitiveScan, which scan() needs."
            )
        keys = KeyTable(upstream.schema, node.keys)
        self._feed = ModuleInput(node.module, upstream.schema)
        self._methods = module_calls.step(node.module.module)
        self._reader = RowReader(node.module, upstream.schema, self._feed.names, node.keys)
        fields = [*map(keys.schema.field, columns.visible(node.keys)), *self._reader.schema]
        super().__init__(Shape(pa.schema(fields), upstream.clock), keys, upstream.schema, emit, settling_column(node))
        self._names, self._order = self.shape.schema.names, EventOrder.of(upstream.schema, node.order_by)
        self._ties = TieWarning(f"the scan {node.module.name!r}", self._order)
        self._expire = INFINITY if node.expire is None else upstream.clock.ticks(node.expire, "expire")
        self._steps = np.zeros((1, 3), np.int64)
        self._states: list[Any] = []  # after each step
        self._rows: list[Any] = []  # of all the steps

    def frontier_for(self, progress: Progress) -> int:
        return max(progress.cti, moved(progress.watermark, 1)) if self.has_few_due(STEPS_AHEAD) else progress.cti

    def annotate(self, keys: Ints, rows: RunRows, since: Ints) -> Ints:
        notes: Ints = rows.fields[NOTE].copy()
        due, follows = _plan(rows.group, rows.start, self._sorted(rows), since, self._steps, notes, len(self._states))
        self._take_steps(keys, rows, due, follows, notes)
        return notes

    def render(self, rows: RunRows) -> Batch:
        order = sort_order(NO_INTS, rows.fields[NOTE])
        first, stop = self._steps[rows.fields[NOTE][order], _FIRST_ROW:].T.copy()
        owner = order.repeat(stop - first)
        keys, start = rows.group[owner], rows.start[owner]
        payload, (own_start, end, output) = (
            self.keys.values(keys),
            self._lifetimes(start, self._rows_between(first, stop)),
        )
        payload = payload | self._reader.columns(output, payload, lambda row: self._place(keys[row], start[row]))
        return Batch(own_start, end, None, {name: payload[name] for name in self._names})

    def last_use(self, rows: RunRows) -> Ints:
        return next_start(rows, self._expire)

    def settle(self, cti: int) -> None:
        super().settle(cti)
        if len(self._states) > 2 * len(self.stored):
            self._free_steps()

    def save(self) -> Saved:
        """Saves the events, and for each one that has had its step a pickle of the state and the rows that it gave."""
        saved = super().save()
        notes = saved_ints(saved["events"], "note")
        has_step, bounds = notes != NO_NOTE, self._steps[:, _FIRST_ROW:]
        steps = [(self._saved_state(self._states[n]), self._rows[slice(*bounds[n])]) for n in notes[has_step].tolist()]
        numbers = np.where(has_step, np.cumsum(has_step) - 1, NO_NOTE)
        return _with_notes(saved, numbers) | {"steps": pickled(steps, self._feed)} | written_by(self._feed)

    def load(self, saved: Saved) -> None:
        first, notes = len(self._states), saved_ints(saved["events"], "note")
        migrate, steps = migration(saved, self._feed), unpickled(saved["steps"], self._feed)
        self._states += [self._loaded_state(state, migrate) for state, _ in steps]
        super().load(_with_notes(saved, np.where(notes == NO_NOTE, NO_NOTE, notes + first)))
        rows = self.stored.runs.select(self.keys.ids())
        rows = rows.where(rows.fields[NOTE] >= first)
        notes, follows = rows.fields[NOTE][self._sorted(rows)], np.empty(len(steps), np.int64)
        follows[notes - first] = np.where(run_starts(rows.group), NO_NOTE, np.roll(notes, 1))
        kept = [row for _, given in steps for row in given]
        self._rows += kept if written_by(self._feed).items() <= saved.items() else map(self._upgraded_row, kept)
        self._record(follows, np.array([len(given) for _, given in steps], np.int64))

    def _sorted(self, rows: RunRows) -> Ints:
        return self._ties.sort(self._order, rows.group, rows.start, lambda tied: self.stored.events(rows, tied))

    def _take_steps(self, keys: Ints, rows: RunRows, due: Ints, follows: Ints, notes: Ints) -> None:
        """Takes a step for each of the rows `due`. Their `notes` count on from the steps so far."""
        first, payload = len(self._states), self.stored.payloads.take(rows.ref[due], self._feed.names)
        try:
            self._fold(follows, columns.python_rows(payload, len(due)))
        except Exception as error:
            row = due[len(self._states) - first]
            raise failure(self._feed.name, self._place(keys[rows.group[row]], rows.start[row]), error) from error

    def _lifetimes(self, start: Ints, given: list[Any]) -> tuple[Ints, Ints | None, list[Any]]:
        """The starts, ends and payloads of rows that steps at these starts have given."""
        return start, None, given

    def _saved_state(self, state: Any) -> Any:
        return state

    def _loaded_state(self, saved: Any, migrate: Migration | None) -> Any:
        return migrate(saved) if migrate else saved

    def _upgraded_row(self, row: Any) -> Any:
        """A row that another version of the module gave, without the columns that are gone."""
        return {name: row.get(name) for name in self._reader.schema.names} if isinstance(row, dict) else row

    def _fold(self, follows: Ints, payloads: list[dict[str, Any]]) -> None:
        """Takes a step for each payload. Its rows are copied at once, since the module may use them again."""
        states, given, create, copy = self._states, self._rows, self._feed.module.create_state, self._reader.copy
        first, counts = len(states), np.ones(len(follows), np.int64)
        jumps = np.where(follows == np.arange(first - 1, first - 1 + len(follows)), 0, np.maximum(follows, -2) + 1)
        state = states[-1] if states else None
        for jump, payload, step in zip(jumps.tolist(), payloads, self._methods, strict=False):
            if jump:
                state = states[jump - 1] if jump > 0 else create()
            match step(state, payload):
                case (state, [row]) if type(row) is dict:
                    given.append(copy(row))
                case (state, []):
                    counts[len(states) - first] = 0
                case returned:
                    state, rows = as_step(returned)
                    counts[len(states) - first] = len(rows)
                    given += rows
            states.append(state)
        self._record(follows, counts)

    def _record(self, follows: Ints, counts: Ints) -> None:
        """Describes the steps whose states and rows were added last."""
        self._steps, stop = grown(self._steps, len(self._states), 0), len(self._rows) - counts.sum() + counts.cumsum()
        new = self._steps[len(self._states) - len(follows) : len(self._states)]
        new[:, _FOLLOWS], new[:, _FIRST_ROW], new[:, _STOP_ROW] = follows, stop - counts, stop

    def _free_steps(self) -> None:
        """Keeps the steps that some event has as its note, and numbers them afresh."""
        places = self.stored.runs.places()
        notes = self.stored.runs.arena[NOTE][places]
        kept, numbers = notes[notes != NO_NOTE], np.full(len(self._states), _FREED)
        notes[notes != NO_NOTE] = numbers[kept] = np.arange(len(kept))
        self.stored.runs.overwrite(NOTE, places, notes)
        follows, first, stop = self._steps[kept].T.copy()
        follows[follows >= 0] = numbers[follows[follows >= 0]]
        self._states = [self._states[note] for note in kept.tolist()]
        self._rows = self._rows_between(first, stop)
        self._steps = self._steps[:1].copy()
        self._record(follows, stop - first)

    def _rows_between(self, first: Ints, stop: Ints) -> list[Any]:
        """Steps that were taken in a row are read as one stretch."""
        breaks = (first[1:] != stop[:-1]).nonzero()[0]
        stretches = map(slice, [*first[:1], *first[breaks + 1].tolist()], [*stop[breaks].tolist(), *stop[-1:]])
        return functools.reduce(operator.iadd, map(self._rows.__getitem__, stretches), [])

    def _place(self, key: int, start: int, cause: str = "event") -> str:
        return f"for the {cause} at {self.shape.clock.show(start)}{self.keys.describe(int(key))}"


def _with_notes(saved: Saved, notes: Ints) -> Saved:
    return saved | {"events": saved["events"].drop_columns("note").append_column("note", pa.array(notes))}


@kernel
def _plan(
    group: Ints, start: Ints, order: Ints, since: Ints, steps: IntTable, notes: MutableInts, number: int
) -> tuple[Ints, Ints]:
    """Gives new numbers to the rows that need a step. Returns those in event order, and the step that each follows."""
    due, follows, count = np.empty_like(order), np.empty_like(order), 0
    for place, row in enumerate(order):
        previous = notes[order[place - 1]] if place and group[place - 1] == group[place] else NO_NOTE
        if start[row] >= since[group[row]] and (notes[row] == NO_NOTE or steps[notes[row], _FOLLOWS] != previous):
            due[count], follows[count], notes[row] = row, previous, number + count
            count += 1
    return due[:count], follows[:count]
