"""What passes between operators: a columnar batch of changes, and the progress of time."""

from collections.abc import Sequence
from typing import NamedTuple

import attrs
import numpy as np
import pyarrow as pa

from temporal.model import casts, columns
from temporal.model.columns import Columns, gather
from temporal.model.compiled import NO_INTS, Bools, Ints, kernel
from temporal.model.time import BEGINNING, INFINITY, Clock, moved


class Reach(NamedTuple):
    """What one pass over a batch's ends tells."""

    greatest_end: int
    """Of those that are not open."""
    has_open: bool
    has_empty: bool


@attrs.define(eq=False)
class Batch:
    """Changes in stream order. Each one moves an event's end from `was` to `end`.

    An empty lifetime stands for no event, so one form covers every change:

        insert      was == start
        deletion    end == start
        sync time   min(was, end)

    The common cases cost no memory: `old_ends` is None when every change is an insert, and `new_ends` is
    None when every change also is a point. Batches are shared between operators and never modified.
    """

    start: Ints
    new_ends: Ints | None
    old_ends: Ints | None
    payload: Columns
    known_extent: tuple[int, int] | None = attrs.field(default=None, init=False)
    known_reach: Reach | None = attrs.field(default=None, init=False)

    @classmethod
    def empty(cls, schema: pa.Schema) -> "Batch":
        return cls(NO_INTS, NO_INTS, None, columns.empty_columns(schema))

    @classmethod
    def concatenate(cls, batches: Sequence["Batch"]) -> "Batch":
        if len(batches) == 1:
            return batches[0]
        only_points = all(batch.new_ends is None for batch in batches)
        only_inserts = all(batch.old_ends is None for batch in batches)
        return cls(
            np.concatenate([batch.start for batch in batches]),
            None if only_points else np.concatenate([batch.end for batch in batches]),
            None if only_inserts else np.concatenate([batch.was for batch in batches]),
            columns.concatenate([batch.payload for batch in batches]),
        )

    def __len__(self) -> int:
        return len(self.start)

    @property
    def end(self) -> Ints:
        return self.start + 1 if self.new_ends is None else self.new_ends

    @property
    def was(self) -> Ints:
        return self.start if self.old_ends is None else self.old_ends

    @property
    def sync(self) -> Ints:
        return self.start if self.old_ends is None else np.minimum(self.old_ends, self.end)

    @property
    def extent(self) -> tuple[int, int]:
        """The least and the greatest start."""
        self.known_extent = self.known_extent or extent(self.start)
        return self.known_extent

    @property
    def reach(self) -> Reach:
        self.known_reach = self.known_reach or Reach(*_reach(self.start, self.end))
        return self.known_reach

    def recast(self, schema: pa.Schema) -> "Batch":
        """Raises `pa.ArrowInvalid` for a value that its type in the schema cannot hold."""
        return self.with_payload(casts.recast(self.payload, schema, len(self)))

    def with_payload(self, payload: Columns) -> "Batch":
        batch = Batch(self.start, self.new_ends, self.old_ends, payload)
        batch.known_extent, batch.known_reach = self.known_extent, self.known_reach
        return batch

    def take(self, rows: Ints) -> "Batch":
        return Batch(
            gather(self.start, rows),
            None if self.new_ends is None else gather(self.new_ends, rows),
            None if self.old_ends is None else gather(self.old_ends, rows),
            columns.take(self.payload, rows),
        )

    def where(self, keep: Bools) -> "Batch":
        kept = np.count_nonzero(keep)
        if kept == len(self):
            return self
        if kept < len(self) * 0.95 or kept < 4096:
            return self.take(keep.nonzero()[0])
        # Long runs of rows are copied whole.
        mask, lifetimes = pa.array(keep), (self.new_ends, self.old_ends)
        new_ends, old_ends = (None if ends is None else ends[keep] for ends in lifetimes)
        return Batch(self.start[keep], new_ends, old_ends, {k: v.filter(mask) for k, v in self.payload.items()})

    def slice(self, first: int, count: int) -> "Batch":
        rows = slice(first, first + count)
        return Batch(
            self.start[rows],
            None if self.new_ends is None else self.new_ends[rows],
            None if self.old_ends is None else self.old_ends[rows],
            {name: column.slice(first, count) for name, column in self.payload.items()},
        )

    def added(self) -> "Batch":
        """The events that these changes put into the CHT, as inserts."""
        if self.old_ends is None:
            return self
        return Batch(self.start, self.end, None, self.payload).where(self.end != self.start)

    def removed(self) -> "Batch":
        """The events that these changes take out of the CHT, as inserts."""
        return Batch(self.start, self.was, None, self.payload).where(self.was != self.start)


class KeyCtis(NamedTuple):
    """The values of a column whose own CTIs have moved in one step. Every value is at least as far as `least`."""

    least: int
    values: tuple[Ints, ...] = (NO_INTS,)
    """The three words of the `identities` of values of this `type`. Of a value's several CTIs the last counts."""
    type: pa.DataType = pa.null()
    ctis: Ints = NO_INTS

    def moved(self, ticks: int) -> "KeyCtis":
        low, high = max(BEGINNING, BEGINNING - ticks), min(INFINITY - 1, INFINITY - 1 - ticks)
        ctis = np.where(self.ctis == BEGINNING, BEGINNING, np.clip(self.ctis, low, high) + ticks)
        return self._replace(least=moved(self.least, ticks), ctis=ctis)


class Progress(NamedTuple):
    """How far time has come at one place in a plan.

    `cti` is a promise: no later change has a sync time below it. `horizon` ends the windows of open
    events. `watermark` is how far speculative output reaches.
    """

    cti: int = BEGINNING
    horizon: int = BEGINNING
    watermark: int = BEGINNING

    @property
    def finished(self) -> bool:
        return self.cti == INFINITY

    def with_cti(self, cti: int) -> "Progress":
        return self if cti == self.cti else Progress(cti, self.horizon, max(cti, self.watermark))

    def moved(self, ticks: int) -> "Progress":
        return Progress(moved(self.cti, ticks), moved(self.horizon, ticks), moved(self.watermark, ticks))

    @property
    def key_ctis(self) -> dict[str, KeyCtis]:
        """One for each input of the unions and joins on the way here. A value is as far as the least of them says."""
        return {"": KeyCtis(self.cti)}

    def with_key_ctis(self, key_ctis: dict[str, KeyCtis]) -> "Progress":
        progress = KeyedProgress(*self)
        progress.inputs = key_ctis
        return progress

    def unmoved(self) -> "Progress":
        """The same for a later step, in which no value moves."""
        return self

    def lagging(self, ticks: int) -> "Progress":
        """With every CTI that much earlier."""
        return self.with_cti(moved(self.cti, -ticks))


class KeyedProgress(Progress):
    """Progress under `per_key=True`. The plan says which column it speaks of, and only the three times are saved."""

    inputs: dict[str, KeyCtis]

    @property
    def key_ctis(self) -> dict[str, KeyCtis]:
        return self.inputs

    def with_cti(self, cti: int) -> Progress:
        """An operator that sets the CTI promises no more than that for any value, unless it says so."""
        return Progress(*self).with_cti(cti)

    def moved(self, ticks: int) -> Progress:
        return super().moved(ticks).with_key_ctis({name: each.moved(ticks) for name, each in self.inputs.items()})

    def unmoved(self) -> Progress:
        return self.with_key_ctis({name: KeyCtis(each.least) for name, each in self.inputs.items()})

    def lagging(self, ticks: int) -> Progress:
        return super().lagging(ticks).with_key_ctis(self.moved(-ticks).key_ctis)


@attrs.frozen(eq=False)
class Shape:
    """The types of a stream: its payload's columns and its clock."""

    schema: pa.Schema
    clock: Clock

    @property
    def visible(self) -> "Shape":
        """Without the planner's columns."""
        return Shape(pa.schema(map(self.schema.field, columns.visible(self.schema.names))), self.clock)

    def padded(self, names: Sequence[str]) -> "Shape":
        """With a column of nulls for each of these names that it lacks."""
        nulls = [pa.field(name, pa.null()) for name in names if name not in self.schema.names]
        return Shape(pa.schema([*self.schema, *nulls]), self.clock)


@kernel
def extent(values: Ints) -> tuple[int, int]:
    least, most = INFINITY, BEGINNING
    for row in range(len(values)):
        least, most = min(least, values[row]), max(most, values[row])
    return least, most


@kernel
def _reach(start: Ints, end: Ints) -> tuple[int, bool, bool]:
    greatest, open_ends, empty = BEGINNING, 0, 0
    for row in range(len(end)):
        greatest = max(greatest, end[row] if end[row] != INFINITY else BEGINNING)
        open_ends, empty = open_ends + (end[row] == INFINITY), empty + (end[row] <= start[row])
    return greatest, open_ends > 0, empty > 0
