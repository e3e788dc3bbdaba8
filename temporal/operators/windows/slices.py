"""The sliced and swept strategies: events that are in the same windows share one partial result.

A slice is all the events of a key that are in the same run of windows. Each event updates one slice however
long it lives, and in the lanes a slice stands in for its events as one row with a lifetime that overlaps
just those windows. The geometry cannot tell the difference.
"""

import numpy as np
import pyarrow as pa

from temporal.model.batch import Batch
from temporal.model.compiled import NO_INTS, Ints, MutableInts, grown, kernel
from temporal.model.interner import ABSENT, Interner
from temporal.model.time import INFINITY
from temporal.operators.aggregates.combiner import Combiner
from temporal.operators.aggregates.programs import plan_fold
from temporal.operators.base import Saved, saved_ints
from temporal.operators.state.event_index import EventIndex
from temporal.operators.state.lanes import Lanes, Rows
from temporal.operators.user_code import Place
from temporal.operators.windows.geometry.base import Cut, Reach
from temporal.operators.windows.geometry.grid import Grid
from temporal.operators.windows.members import Results
from temporal.operators.windows.stores import Store


class Slicer:
    """For snapshots, where every endpoint bounds a window: only events with one lifetime share a slice."""

    def members(self, events: Batch) -> Ints | None:
        """The rows that are in any window, if not all are."""
        return None

    def locate(self, events: Batch) -> tuple[Ints, Ints]:
        """Two numbers that are equal for the events of a slice. The second may be empty for all zeros."""
        return events.start, events.end

    def lifetimes(self, first: Ints, second: Ints) -> tuple[Ints, Ints]:
        return first, second


class GridSlicer(Slicer):
    """A slice is known by its first window, and by how many more it is in than a point is."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid

    def members(self, events: Batch) -> Ints | None:
        return (events.end != INFINITY).nonzero()[0] if self._grid.members == "end" else None

    def locate(self, events: Batch) -> tuple[Ints, Ints]:
        grid = self._grid
        if grid.windows_per_point and (events.new_ends is None or grid.members == "start"):
            return grid.first_ending_after(events.start), NO_INTS
        start, end = grid.spans(events.start, events.end)
        first = grid.first_ending_after(start)
        return first, np.where(
            end == INFINITY, INFINITY, grid.first_starting_from(end) - first - grid.windows_per_point
        )

    def lifetimes(self, first: Ints, second: Ints) -> tuple[Ints, Ints]:
        end = self._grid.starts(first + second + self._grid.windows_per_point)
        return self._grid.ends(first - 1), np.where(second == INFINITY, INFINITY, end)


class SliceStore(Store):
    """Given a `stored` schema it also keeps the events, to recompute a slice that a retraction leaves."""

    def __init__(self, slicer: Slicer, combiner: Combiner, stored: pa.Schema | None) -> None:
        self.lanes, self.schema = Lanes(), combiner.schema
        self._slicer, self._combiner = slicer, combiner
        self._slices = Interner()  # of key and the slicer's two numbers; its ids are the combiner's slots
        self._marks = np.zeros(0, np.int64)
        self._outdated = np.zeros(0, np.bool_)
        self._events = None if stored is None else EventIndex(stored, retractable=True)

    def apply(self, keys: Ints, batch: Batch, place: Place) -> tuple[Ints, Ints]:
        if self._events is None:
            return self._append(keys, batch, place)
        marks = self._events.marks(batch)
        come, gone = (batch.end != batch.start).nonzero()[0], (batch.was != batch.start).nonzero()[0]
        # Additions go first, since a batch may retract an event that it inserts.
        added = Batch(batch.start, batch.end, None, batch.payload).take(come)
        self._add(keys[come], added, marks[come], lambda row: place(int(come[row])))
        self._remove(keys[gone], Batch(batch.start[gone], batch.was[gone], None, {}), marks[gone])
        return keys, batch.sync

    def marks(self, rows: Rows) -> Ints:
        return self._marks[rows.ref]

    def compute(self, keys: Ints, rows: Rows, cut: Cut, place: Place) -> Results:
        slots = rows.ref[cut.event]
        if self._events is not None:
            self._recompute(slots, lambda slot: place(int(cut.first[(slots == slot).argmax()])))
        program = plan_fold(slots, cut.first, cut.stop, len(cut), self._slices.capacity)
        return Results(self._combiner.fold(program, self._slices.capacity, place))

    def discard(self, keys: Ints, settled: Ints, reach: Reach) -> Ints:
        slices = self.lanes.discard(keys, reach.least_start, reach.least_end)
        self._slices.release(slices)
        if self._events is not None:
            self._events.discard(slices, np.full(len(slices), INFINITY))
        return self.lanes.sizes(keys)

    def state_size(self) -> tuple[int, int]:
        parts = [self.lanes, self._slices, self._combiner, self._marks, self._events]
        return len(self._slices) + len(self._events or ()), sum(
            part.nbytes for part in parts if part is not None
        )

    def save(self) -> Saved:
        ids = self._slices.ids()
        key, first, second = np.ascontiguousarray(self._slices.words[ids].T)
        fields = {"key": key, "first": first, "second": second, "mark": self._marks[ids]}
        return {
            "slices": pa.table({"id": ids, **fields, "outdated": self._outdated[ids]}),
            "partials": self._combiner.save(ids),
            "events": None if self._events is None else self._events.save(),
        }

    def load(self, saved: Saved) -> None:
        table = saved["slices"]
        ids, *words = (saved_ints(table, name) for name in ("id", "key", "first", "second"))
        self._slices = Interner.holding(ids, *words)
        self._open(ids)
        self._marks[ids], self._outdated[ids] = saved_ints(table, "mark"), saved_ints(table, "outdated")
        self._combiner.load(ids, saved["partials"])
        if self._events is not None:
            self._events.load(saved["events"])

    def _append(self, keys: Ints, events: Batch, place: Place) -> tuple[Ints, Ints]:
        if (rows := self._slicer.members(events)) is not None:
            self._append_members(keys[rows], events.take(rows), lambda row: place(int(rows[row])))
        else:
            self._append_members(keys, events, place)
        return keys, events.start

    def _append_members(self, keys: Ints, events: Batch, place: Place) -> None:
        slices = self._slices_for(keys, events)
        # Slices only grow here, so their sizes serve as marks.
        _count_into(self._marks, slices)
        self._combiner.add(slices, events, place)

    def _add(self, keys: Ints, events: Batch, marks: Ints, place: Place) -> None:
        assert self._events is not None
        if (rows := self._slicer.members(events)) is not None:
            keys, events, marks = keys[rows], events.take(rows), marks[rows]
        slices = self._slices_for(keys, events)
        np.add.at(self._marks, slices, marks)
        self._combiner.add(slices, events, place if rows is None else lambda row: place(int(rows[row])))
        self._events.add(slices, events, marks)

    def _remove(self, keys: Ints, events: Batch, marks: Ints) -> None:
        assert self._events is not None
        if (rows := self._slicer.members(events)) is not None:
            keys, events, marks = keys[rows], events.take(rows), marks[rows]
        slices = self._slices.find(keys, *self._slicer.locate(events))
        held = slices != ABSENT
        if not held.any():
            return
        self._events.lanes.remove(slices[held], events.start[held], events.end[held], marks[held])
        self._events.collect_garbage()
        touched = np.unique(slices[held])
        np.subtract.at(self._marks, slices[held], marks[held])
        self._outdated[touched] = True
        emptied = touched[self._events.lanes.sizes(touched) == 0]
        self.lanes.remove(*self._rows(emptied), emptied)
        self._slices.release(emptied)

    def _slices_for(self, keys: Ints, events: Batch) -> Ints:
        slices, new_rows = self._slices.intern(keys, *self._slicer.locate(events))
        if len(new_rows):
            self._open(slices[new_rows])
        return slices

    def _open(self, slices: Ints) -> None:
        capacity = self._slices.capacity
        self._marks, self._outdated = grown(self._marks, capacity, 0), grown(self._outdated, capacity, False)
        self._marks[slices], self._outdated[slices] = 0, False
        self._combiner.clear(slices, capacity)
        self.lanes.insert(*self._rows(slices), slices, slices)
        if self._events is not None:
            self._events.lanes.reserve(capacity)

    def _rows(self, slices: Ints) -> tuple[Ints, Ints, Ints]:
        key, first, second = np.ascontiguousarray(self._slices.words.take(slices, axis=0).T)
        return key, *self._slicer.lifetimes(first, second)

    def _recompute(self, slots: Ints, place: Place) -> None:
        assert self._events is not None
        slices = slots[self._outdated[slots]]
        if len(slices):
            rows = self._events.lanes.select(slices)
            self._combiner.clear(slices, self._slices.capacity)
            self._combiner.add(
                slices[rows.group], self._events.events(rows), lambda row: place(slices[rows.group[row]])
            )
            self._outdated[slices] = False


@kernel
def _count_into(counts: MutableInts, slices: Ints) -> None:
    for each in slices:
        counts[np.uint64(each)] += 1
