"""`fill`: a row for each empty window that follows a result. A result's note is the window that ends its run.

results    1  .  .  7  .  .         the horizon is after the last dot
forward    1  1  1  7  7  7
linear     1  3  5  7               a run reads the next result too, so the CTI waits at the gap after 7
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from temporal.model import columns
from temporal.model.batch import Batch, Progress, Shape
from temporal.model.columns import Columns
from temporal.model.compiled import Ints
from temporal.model.errors import LimitError, QueryError
from temporal.model.ordering import EventOrder, run_starts, sort_with_ties
from temporal.model.time import BEGINNING, INFINITY, moved
from temporal.operators.base import Saved
from temporal.operators.sequences.annotating import NOTE, AnnotatingOperator, next_start
from temporal.operators.state.keys import KeyTable
from temporal.operators.state.searches import expand_ranges, saturating_add
from temporal.operators.state.sorted_runs import RunRows
from temporal.operators.windows.assigners.build import assigner_of
from temporal.operators.windows.assigners.hopping import Hopping
from temporal.query.per_key import settling_column
from temporal.query.sequences import LINEAR, Fill
from temporal.query.terms import Literal


class FillOperator(AnnotatingOperator):
    def __init__(self, node: Fill, upstream: Shape, emit: str, max_windows: int) -> None:
        # A window's result is final before the CTI has passed its start, so it never waits.
        self._column = settling_column(node)
        super().__init__(upstream, KeyTable(upstream.schema, node.keys), upstream.schema, "eager", self._column)
        # For keys with CTIs of their own: when the next window is to be filled, and where an open gap holds the CTI.
        self._next_windows, self._open_gaps = self.key_ctis.timers(lag=1), self.key_ctis.holds()
        grid = assigner_of(node.spec, upstream.clock, "start")
        assert isinstance(grid, Hopping)
        self._grid, self._emit, self._at_end, self._max_windows = grid, emit, node.at_end, max_windows
        self._limit, self._order = node.limit, EventOrder.of(upstream.schema, None)
        fields = [field for field in upstream.schema if field.name not in node.keys]
        fillings = [(field, dict(node.columns).get(field.name, node.value)) for field in fields]
        self._values = {f.name: _fitted(each.value, f) for f, each in fillings if isinstance(each, Literal)}
        self._linear = [_interpolated(field) for field, each in fillings if each == LINEAR]
        self._only_between = all(each == LINEAR for each in node.given)
        # A blank column has the type of its filling.
        types = {name: value.type for name, value in self._values.items()} | dict.fromkeys(self._linear, pa.float64())
        self.shape = Shape(pa.schema({f.name: types.get(f.name, f.type) for f in upstream.schema}), upstream.clock)
        self._bound = BEGINNING  # the first window that is not to be filled yet
        self._input_cti, self._first_open_gap = BEGINNING, INFINITY

    def receive(self, port: int, batch: Batch) -> Batch | None:
        if self._linear:
            self.take_back_before(self.encode(batch), batch.start)
        return super().receive(port, batch)

    def advance(self, *inputs: Progress) -> tuple[list[Batch], Progress]:
        (progress,), cti = inputs, inputs[0].cti
        if self._linear and cti > self._input_cti:
            self._input_cti, self._first_open_gap = cti, self._open_gap_before(cti)
        if (bound := self._bound_for(progress)) > self._bound or progress.finished:
            self._bound, keys = max(bound, self._bound), self.keys.ids()
            self.changes.bring_forward(keys, self.settled(keys))
        if self._column:
            self.key_ctis.advance(progress, self._limit_of_ctis(progress))
            keys = self._next_windows.before(BEGINNING)
            self.changes.bring_forward(keys, self.settled(keys))
        output = self.revise(cti)
        if len(self.keys) and not progress.finished:
            if self._bound != BEGINNING:
                cti = min(cti, int(self._lifetimes(np.array([self._bound]))[0][0]))
            cti = max(self.cti, min(cti, self._first_open_gap))
        self.settle(cti)
        return output, self.key_ctis.passed_on(progress.with_cti(cti), self._open_gaps)

    def annotate(self, keys: Ints, rows: RunRows, since: Ints) -> Ints:
        own, starts = self._numbers(rows), next_start(rows)
        following = np.where(starts == INFINITY, INFINITY, self._first_from(starts))
        bound = self._visit(keys)[rows.group] if self._column else self._bound
        stop = np.minimum(np.minimum(following, bound), reach := self._reach(own))
        if self._only_between:
            stop = np.where((following <= reach) & (following != INFINITY), stop, own)
        elif self._linear and self._emit == "final" and self._input_cti != INFINITY:
            # The constants wait with the interpolated values, until the next result comes or cannot be near.
            stop = np.where((following != INFINITY) | (reach < bound), stop, own)
        # With `expire`, a window may have a result for each side of a pause. The last one fills.
        order = sort_with_ties(
            rows.group, rows.start, lambda tied: self._order.tie_breakers(self.stored.events(rows, tied))
        )
        stop[order[:-1][~run_starts(rows.group, rows.start)[1:]]] = BEGINNING
        return np.maximum(stop, own + 1)

    def render(self, rows: RunRows) -> Batch:
        own = self._numbers(rows)
        # What lies before the CTI is the same before and after any change, so it is left out of both.
        settled = self.settled(rows.group) if self._column and not self._linear else np.array([self.cti])
        first = np.maximum(own, self._first_from(settled))
        if (most := int((rows.fields[NOTE] - first).max(initial=0))) > self._max_windows:
            raise LimitError(f"fill would add {most:,} windows in a row. Give it a limit=, or raise max_windows.")
        row, number = expand_ranges(first, rows.fields[NOTE])
        payload, is_result = columns.take(self.stored.events(rows).payload, row), pa.array(number == own[row])
        filled = self._values
        if self._linear:
            payload |= {name: _floats(payload[name]) for name in self._linear}
            filled = filled | self._between(rows, payload, row, number - own[row])
        payload |= {name: pc.if_else(is_result, payload[name], value) for name, value in filled.items()}
        return Batch(*self._lifetimes(number), None, payload)

    def last_use(self, rows: RunRows) -> Ints:
        if self._limit is None:
            return next_start(rows)
        last = self._reach(self._numbers(rows)) - (not self._linear)
        is_near = last < (self._bounds(np.array([self.key_ctis.greatest])) if self._column else self._bound)
        return np.minimum(next_start(rows), np.where(is_near, self._lifetimes(last * is_near)[0], INFINITY))

    def reserve(self) -> None:
        super().reserve()
        for queue in (self._next_windows, self._open_gaps) if self._column else ():
            queue.reserve(self.keys.capacity)

    def release(self, keys: Ints) -> None:
        for queue in (self._next_windows, self._open_gaps) if self._column else ():
            queue.clear(keys)
        super().release(keys)

    def save(self) -> Saved:
        return super().save() | {"bound": self._bound}

    def load(self, saved: Saved) -> None:
        self._bound = saved["bound"]
        super().load(saved)
        if self._column:
            self._visit(self.keys.ids())

    def _visit(self, keys: Ints) -> Ints:
        """Sets the timers of keys that have CTIs of their own, and returns their bounds."""
        ctis = self.key_ctis.of(keys, self.cti)
        coming = self._first_from(ctis)
        self._next_windows.set(keys, np.where(ctis == BEGINNING, BEGINNING + 1, self._lifetimes(coming)[0]))
        if self._linear:
            view = self.stored.runs.view(keys)
            places = view.rows_from(ctis)
            own = self._numbers(self.stored.runs.at(keys, np.where(places > view.head, places - 1, 0)))
            is_open = (places > view.head) & (self._reach(own) >= coming)
            # A later result holds it too, since a gap may follow that.
            following = np.where(places < view.tail, view.start.take(places, mode="clip"), INFINITY)
            self._open_gaps.set(keys, np.where(is_open, self._lifetimes(own * is_open + 1)[0], following))
        return self._bounds(ctis)

    def _bounds(self, ctis: Ints) -> Ints:
        return np.maximum(np.where(ctis == BEGINNING, BEGINNING, self._first_from(ctis)), self._bound)

    def _limit_of_ctis(self, progress: Progress) -> int:
        """The start of the first window that no key may fill yet."""
        bound = self._bound_for(progress._replace(cti=INFINITY))
        return bound if bound == BEGINNING else int(self._lifetimes(np.array([bound]))[0][0])

    def _between(self, rows: RunRows, before: Columns, row: Ints, steps: Ints) -> Columns:
        """The values that lie so many windows along the line to each row's next result, or null if none is near."""
        view, own = self.stored.runs.view(rows.group), self._numbers(rows)
        places = view.rows_from(rows.start + 1)
        following = self.stored.runs.at(rows.group, np.where(places < view.tail, places, view.head))
        is_near = (places < view.tail) & (self._numbers(following) <= self._reach(own))
        near = np.flatnonzero(is_near[row])
        after = self.stored.payloads.take(following.ref[row[near]], self._linear)
        length = (self._numbers(following) - own)[row[near]]
        place = columns.from_numpy(np.cumsum(is_near[row]) - 1, pa.int64(), is_near[row])

        def line(first: pa.Array, last: pa.Array) -> pa.Array:
            return pc.add(first, pc.divide(pc.multiply(pc.subtract(last, first), steps[near] * 1.0), length * 1.0))

        return {name: line(before[name].take(near), _floats(after[name])).take(place) for name in self._linear}

    def _open_gap_before(self, cti: int) -> int:
        """The start of the earliest gap that a result at or after the CTI could still close, and so change."""
        keys = self.keys.ids()
        own = self._numbers(self.last_before(keys, np.full(len(keys), cti))[0])
        own = own[self._reach(own) >= self._first_from(np.array([cti]))] if cti != INFINITY else own[:0]
        return int(self._lifetimes(own + 1)[0].min(initial=INFINITY))

    def _reach(self, own: Ints) -> Ints:
        """The first window after each that the limit leaves empty."""
        return np.full(len(own), INFINITY) if self._limit is None else saturating_add(own, self._limit + 1)

    def _bound_for(self, progress: Progress) -> int:
        """How far to fill: a window is filled once its result would have shown, and only before the horizon."""
        shown = {"final": progress.cti, "speculative": progress.watermark, "eager": INFINITY}[self._emit]
        if BEGINNING in (progress.horizon, shown):
            return BEGINNING
        first_not_shown = self._first_from if self._emit == "final" else self._grid.first_ending_after
        beyond = self._grid.first_starting_after(np.array([moved(progress.horizon, -1)]))
        return int(min(first_not_shown(np.array([shown]))[0], beyond[0]))

    def _numbers(self, rows: RunRows) -> Ints:
        return self._grid.first_ending_after(rows.end - 1)

    def _first_from(self, times: Ints) -> Ints:
        """The first window whose result starts at or after each time."""
        return (self._grid.first_ending_after if self._at_end else self._grid.first_starting_from)(times)

    def _lifetimes(self, numbers: Ints) -> tuple[Ints, Ints]:
        end = self._grid.ends(numbers)
        return end - 1 if self._at_end else self._grid.starts(numbers), end


def _interpolated(field: pa.Field) -> str:
    if not (columns.is_number(field.type) or pa.types.is_null(field.type)):
        raise QueryError(
            f"Wrong type in fill('linear'): {field.name!r} is {field.type}, not a number. "
            f"Say how to fill each column, as in fill({{{field.name!r}: 'forward', ...}})."
        )
    return str(field.name)


def _floats(column: pa.Array) -> pa.Array:
    return (column.cast(pa.string()) if pa.types.is_decimal(column.type) else column).cast(pa.float64(), safe=False)


def _fitted(value: object, field: pa.Field) -> pa.Scalar:
    try:
        given = pa.scalar(value)
        if pa.types.is_null(field.type):
            return given
        if value is None or given.type == field.type or all(map(columns.is_number, (given.type, field.type))):
            return given.cast(field.type)
    except columns.CONVERSION_ERRORS:
        pass
    raise QueryError(f"Wrong type in fill({value!r}): {field.name!r} is {field.type}. Fill with None, then fill_null.")
