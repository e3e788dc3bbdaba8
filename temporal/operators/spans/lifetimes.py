"""Operators that give events new lifetimes."""

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch, Progress, Shape
from temporal.model.compiled import Ints
from temporal.model.errors import DataError, QueryError
from temporal.model.time import INFINITY, Duration, moved_exactly
from temporal.operators.base import Operator, Saved, Standing
from temporal.operators.spans.evaluation import evaluate
from temporal.operators.state.unsettled import UnsettledEvents
from temporal.query import nodes
from temporal.query.terms import Term

_VALUE = "value"


class ShiftTime(Operator):
    is_pure = True

    def __init__(self, node: nodes.ShiftTime, upstream: Shape) -> None:
        self.shape = upstream
        self._ticks = upstream.clock.ticks(node.by, "shift_time's duration")

    def receive(self, port: int, batch: Batch) -> Batch | None:
        start, end = moved_exactly(batch.start, self._ticks), moved_exactly(batch.end, self._ticks)
        was = None if batch.old_ends is None else moved_exactly(batch.old_ends, self._ticks)
        return Batch(start, None if batch.new_ends is None else end, was, batch.payload)

    def advance(self, *inputs: Progress) -> tuple[list[Batch], Progress]:
        return [], inputs[0].moved(self._ticks)


class WithDuration(Operator):
    is_pure = True

    def __init__(self, node: nodes.WithDuration, upstream: Shape) -> None:
        self.shape, self._reads_end = upstream, node.reads_end
        self._duration: int | Term | None
        if isinstance(node.duration, Duration):
            self._duration = upstream.clock.ticks(node.duration, "with_duration's duration")
        else:
            self._duration = node.duration
            self.receive(0, Batch.empty(upstream.schema))

    def receive(self, port: int, batch: Batch) -> Batch | None:
        batch = unfolded(batch) if self._reads_end else _arrivals_and_deletions(batch)
        if self._duration is None:
            return _ending_at(batch, np.full(len(batch), INFINITY))
        if isinstance(self._duration, int):
            return _ending_at(batch, moved_exactly(batch.start, self._duration))
        ticks = self._ticks(self._duration, batch)
        batch = batch.where(ticks > 0)
        return _ending_at(batch, moved_exactly(batch.start, ticks[ticks > 0]))

    def _ticks(self, duration: Term, batch: Batch) -> Ints:
        clock = self.shape.clock
        lengths = evaluate(duration, batch, clock)
        if pa.types.is_null(lengths.type):
            return np.zeros(len(batch), np.int64)
        if not (pa.types.is_duration if clock.unit else pa.types.is_integer)(lengths.type):
            mend = "Multiply a whole number by a timedelta." if clock.unit else "Cast it to int."
            raise QueryError(f"with_duration({duration}) is {lengths.type}, but the stream counts {clock}. {mend}")
        try:
            lengths = lengths.cast(pa.duration(clock.unit) if clock.unit else pa.int64())
        except pa.ArrowInvalid as error:
            raise DataError(f"with_duration({duration}) does not fit the clock: {error}.") from None
        return np.where(columns.validity(lengths), columns.order_codes(lengths), 0)


class PointsAtStart(Operator):
    is_pure = True

    def __init__(self, upstream: Shape) -> None:
        self.shape = upstream

    def receive(self, port: int, batch: Batch) -> Batch | None:
        return points_at_starts(batch)


def points_at_starts(changes: Batch) -> Batch:
    changes = _arrivals_and_deletions(changes)
    if changes.old_ends is None:
        return Batch(changes.start, None, None, changes.payload)
    return _ending_at(changes, changes.start + 1)


class PointsAtEnd(Operator):
    is_pure = True

    def __init__(self, upstream: Shape, *, ends_move: bool) -> None:
        self.shape = upstream
        # An event that ends at the CTI can still change, and its last tick is one earlier.
        self._lag = int(ends_move)

    def receive(self, port: int, batch: Batch) -> Batch | None:
        batch = unfolded(batch)
        end = np.maximum(batch.was, batch.end)
        batch, end = batch.where(end != INFINITY), end[end != INFINITY]
        if batch.old_ends is None:
            return Batch(end - 1, None, None, batch.payload)
        is_insert = batch.was == batch.start
        return Batch(end - 1, end - 1 + is_insert, end - is_insert, batch.payload)

    def advance(self, *inputs: Progress) -> tuple[list[Batch], Progress]:
        return [], inputs[0].lagging(self._lag)


class SkipFirst(Operator):
    is_pure = True

    def __init__(self, duration: Duration, upstream: Shape) -> None:
        self.shape = upstream
        self._ticks = upstream.clock.ticks(duration, "sustained's duration")

    def receive(self, port: int, batch: Batch) -> Batch | None:
        start = moved_exactly(batch.start, self._ticks)
        end, was = np.maximum(batch.end, start), np.maximum(batch.was, start)
        return Batch(start, end, None if batch.old_ends is None else was, batch.payload).where(end != was)


class HoldEnds(Operator):
    """Turns a change of end into a deletion and an insert, and holds the CTI so that both are in time."""

    relays = True

    def __init__(self, upstream: Shape, column: str | None) -> None:
        self.shape = upstream
        self._hold_by(column)

    def receive(self, port: int, batch: Batch) -> Batch | None:
        lifetimes = batch.with_payload({_VALUE: batch.payload[self._column]} if self._column else {})
        self._lifetimes.apply(lifetimes.added())
        if batch.old_ends is not None:  # one that took over from a backfill may not know an event that is deleted
            self._lifetimes.remove(lifetimes.removed())
        return unfolded(batch)

    def advance(self, *inputs: Progress) -> tuple[list[Batch], Progress]:
        self._lifetimes.frontier.advance(inputs[0])
        self._lifetimes.pop_settled(inputs[0].cti)
        return [], self._lifetimes.held(inputs[0])

    def standing(self, *inputs: Standing) -> list[Batch] | None:
        return inputs[0].events

    def state_size(self) -> tuple[int, int]:
        return len(self._lifetimes), self._lifetimes.nbytes

    def save(self) -> Saved:
        return self._lifetimes.save()

    def load(self, saved: Saved) -> None:
        if self._column and len(saved["times"]) and _VALUE not in saved["payload"].column_names:
            self._hold_by(None)  # before an edit it had no such column, so its events may be of any value
        self._lifetimes.load(saved)

    def _hold_by(self, column: str | None) -> None:
        """With a column, an event holds the CTI of its own value in that, and the least."""
        schema = pa.schema({_VALUE: self.shape.schema.field(column).type} if column else {})
        self._column, self._lifetimes = column, UnsettledEvents(schema, ends_move=True, column=_VALUE)


def unfolded(batch: Batch) -> Batch:
    """The same changes as inserts and deletions alone, still in order."""
    if batch.old_ends is None:
        return batch
    sides = np.stack([batch.was != batch.start, batch.end != batch.start], axis=1)
    rows, is_insert = np.divmod(sides.ravel().nonzero()[0], 2)
    both = batch.take(rows)
    end, was = np.where(is_insert, both.end, both.start), np.where(is_insert, both.start, both.was)
    return Batch(both.start, end, was, both.payload)


def _arrivals_and_deletions(batch: Batch) -> Batch:
    """The batch without its changes of end, which mean nothing where the end is about to be replaced."""
    if batch.old_ends is None:
        return batch
    return batch.where((batch.was == batch.start) | (batch.end == batch.start))


def _ending_at(batch: Batch, end: Ints) -> Batch:
    if batch.old_ends is None:
        return Batch(batch.start, end, None, batch.payload)
    is_insert = batch.was == batch.start
    new_ends, old_ends = np.where(is_insert, end, batch.start), np.where(is_insert, batch.start, end)
    return Batch(batch.start, new_ends, old_ends, batch.payload)
