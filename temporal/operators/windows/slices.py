"""The sliced and swept strategies: events that are in the same windows share one partial result.

A slice is all the events of a key that are in the same run of windows. Each event updates one slice, or two if
it is very long, and in the lanes a slice stands in for its events as one row with a lifetime that overlaps
just those windows. The geometry cannot tell the difference.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from temporal.model.batch import Batch, extent
from temporal.model.compiled import NO_INTS, Ints, MutableBools, MutableInts, grown, kernel
from temporal.model.interner import ABSENT, Interner, Numbering, translate
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.aggregates.combiner import Combiner
from temporal.operators.aggregates.programs import Fold
from temporal.operators.base import Saved, saved_ints
from temporal.operators.state.event_index import EventIndex
from temporal.operators.state.lanes import Lanes, Rows
from temporal.operators.user_code import Place
from temporal.operators.windows.geometry.base import Cut, Reach
from temporal.operators.windows.geometry.grid import Tally
from temporal.operators.windows.members import Results
from temporal.operators.windows.shelf import Shelf
from temporal.operators.windows.slicers import Slicer
from temporal.operators.windows.stores import Store

SHELVE_FROM = 256
"""With fewer slices in a lane, folding them all again is cheaper than keeping them on the shelf."""
SHELVE_FOR_STEPS = 16
"""A slice goes on the shelf if it would outlast this many steps like the last."""


class SliceStore(Store):
    """Given a `stored` schema it also keeps the events, to recompute a slice that a retraction leaves."""

    def __init__(self, slicer: Slicer, combiner: Combiner, stored: pa.Schema | None) -> None:
        self.lanes, self.schema, self.computes_cheaply = (
            Lanes(slack=slicer.slack),
            combiner.schema,
            combiner.is_built_in,
        )
        self._slicer, self._combiner, self._shelf = slicer, combiner, Shelf()
        self._events = None if stored is None else EventIndex(stored, retractable=True)
        # Of key and the slicer's two numbers. A slice's id is its slot in the combiner.
        self._slices = Interner() if slicer.slices_are_shared or stored is not None else Numbering()
        self._marks = np.zeros(0, np.int64)
        self._outdated, self._seen = np.zeros(0, np.bool_), np.zeros(0, np.bool_)
        self._has_summaries = False  # once the shelf is used, its slots are reserved
        self._prepared = BEGINNING, BEGINNING  # the `until` of the step before, and of this one

    def apply(self, keys: Ints, batch: Batch, place: Place) -> tuple[Ints, Ints]:
        if self._events is None and (tally := self._slicer.tally(keys, self.lanes.keys, batch)):
            return self._add_tallied(tally, batch, place)
        if self._events is None:
            slices, rows = self._add(keys, batch, place)
            if not self._slicer.slices_are_shared:
                self._marks[slices] = 1
                return keys, batch.start
            # Slices only grow here, so their sizes serve as marks.
            touched = _count_into(self._marks, self._seen, slices)
            self._unshelve(touched)
            # A key whose events are in no window must fall due too, to be freed.
            return self._rows(touched)[:2] if rows is None else (keys, batch.start)
        marks = self._events.marks(batch)
        come, gone = (batch.end != batch.start).nonzero()[0], (batch.was != batch.start).nonzero()[0]
        # Additions go first, since a batch may retract an event that it inserts.
        added = batch.added()
        slices, rows = self._add(keys[come], added, lambda row: place(int(come[row])))
        np.add.at(self._marks, slices, marks[come if rows is None else come[rows]])
        self._events.add(slices, *((added, marks[come]) if rows is None else (added.take(rows), marks[come[rows]])))
        self._unshelve(slices)
        self._remove(keys[gone], Batch(batch.start[gone], batch.was[gone], None, {}), marks[gone])
        return keys, batch.sync

    def adopt(self, keys: Ints, points: Batch, sizes: Ints, partials: Saved) -> None:
        """It must be empty."""
        slices, _ = self._slices.intern(keys, *self._slicer.locate(points))
        self._open(slices, *self._rows(slices))
        self._marks[slices] = sizes
        self._combiner.load(slices, partials)

    def prepare(self, keys: Ints, until: int) -> None:
        if until != self._prepared[1]:
            self._prepared = self._prepared[1], until
        if self._has_summaries:
            self._shelf.reserve(self.lanes.keys, self._slices.capacity)
            ending = self._shelf.take_ending_by(keys, self._slicer.window_start(np.full(len(keys), until)))
            self.lanes.insert(*self._rows(ending), ending, ending)
            self._summarise(keys)

    def marks(self, rows: Rows, which: Ints) -> Ints | None:
        are_single_events = isinstance(self._slices, Numbering) and not self._has_summaries
        return None if are_single_events else self._marks[rows.ref[which]]

    def compute(self, keys: Ints, rows: Rows, cut: Cut, place: Place) -> Results:
        slots = rows.ref[cut.event]
        if self._events is not None:
            self._recompute(slots, lambda slot: place(int(cut.first[(slots == slot).argmax()])))
        return Results(self._combiner.fold(Fold(slots, cut.first, cut.stop, len(cut), self._live_slots), place))

    def discard(self, keys: Ints, settled: Ints, reach: Reach) -> Ints:
        slices = self.lanes.discard(keys, reach.least_start, reach.least_end)
        self._slices.release(slices)
        self._combiner.release(slices)
        if self._events is not None:
            self._events.discard(slices, np.full(len(slices), INFINITY))
        left = self.lanes.sizes(keys)
        if (
            len(self.lanes) >= SHELVE_FROM
            and extent(left)[1] >= SHELVE_FROM
            and BEGINNING < self._prepared[0] <= self._prepared[1] < INFINITY
        ):
            crowded = left >= SHELVE_FROM
            self._shelve(keys[crowded], self._slicer.last_settled_start(settled, reach)[crowded])
        return left

    def state_size(self) -> tuple[int, int]:
        parts: list[Any] = [self.lanes, self._slices, self._combiner, self._marks, self._shelf, self._events]
        return len(self._slices) + len(self._events or ()), sum(p.nbytes for p in parts if p is not None)

    def save(self) -> Saved:
        ids = self._slices.ids()
        key, first, second = self._slices.triples(ids)
        fields = {"key": key, "first": first, "second": second, "mark": self._marks[ids]}
        return {
            "slices": pa.table({"id": ids, **fields, "outdated": self._outdated[ids]}),
            "partials": self._combiner.save(ids),
            "events": None if self._events is None else self._events.save(),
        }

    def load(self, saved: Saved) -> None:
        table = saved["slices"]
        ids, *words = (saved_ints(table, name) for name in ("id", "key", "first", "second"))
        self._slices = self._slices.holding(ids, *words)
        self._open(ids, *self._rows(ids))
        self._marks[ids], self._outdated[ids] = saved_ints(table, "mark"), saved_ints(table, "outdated")
        self._combiner.load(ids, saved["partials"])
        if self._events is not None:
            self._events.load(saved["events"])

    @property
    def _live_slots(self) -> int:
        return self._slices.capacity * (2 if self._has_summaries else 1)

    def _add(self, keys: Ints, events: Batch, place: Place) -> tuple[Ints, Ints | None]:
        """Returns the slice of each event that is in a window, and which those are if not all."""
        rows = self._slicer.members(events)
        if rows is not None:
            keys, events = keys[rows], events.take(rows)
        located = self._slicer.locate(events)
        if halves := self._slicer.halved(*located):
            twice, located = halves[0], halves[1:]
            rows, keys, events = twice if rows is None else rows[twice], keys[twice], events.take(twice)
        slices, new_rows = self._slices.intern(keys, *located)
        if isinstance(self._slices, Numbering):
            self._open(slices, keys, *self._slicer.lifetimes(*located))
        elif len(new_rows):
            self._open(slices[new_rows], *self._rows(slices[new_rows]))
        self._combiner.add(slices, events, place if rows is None else lambda row: place(int(rows[row])))
        return slices, rows

    def _add_tallied(self, tally: Tally, events: Batch, place: Place) -> tuple[Ints, Ints]:
        slices, new = self._slices.intern(tally.key, tally.first)
        start, end = self._slicer.lifetimes(tally.first, NO_INTS)
        if len(new):
            self._open(slices[new], tally.key[new], start[new], end[new])
        sizes = tally.sizes[tally.occupied]
        self._marks[slices] += sizes
        self._unshelve(slices)
        tally.sizes[tally.occupied] = slices
        translate(tally.cell, tally.sizes)
        self._combiner.add_counted(tally.cell, events, place, slices, sizes)
        return tally.key, start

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
        self._unshelve(touched)
        np.subtract.at(self._marks, slices[held], marks[held])
        self._outdated[touched] = True
        emptied = touched[self._events.lanes.sizes(touched) == 0]
        self.lanes.remove(*self._rows(emptied), emptied)
        self._slices.release(emptied)
        self._combiner.release(emptied)

    def _open(self, slices: Ints, keys: Ints, start: Ints, end: Ints) -> None:
        capacity = self._slices.capacity
        if len(self._marks) < 2 * capacity:
            self._marks, self._seen = grown(self._marks, 2 * capacity, 0), grown(self._seen, capacity, False)
            self._outdated = grown(self._outdated, 2 * capacity, False)
        self._marks[slices], self._outdated[slices] = 0, False
        self._combiner.clear(slices, capacity)
        self.lanes.insert(keys, start, end, slices, slices)
        if self._events is not None:
            self._events.lanes.reserve(capacity)

    def _rows(self, slices: Ints) -> tuple[Ints, Ints, Ints]:
        key, first, second = self._slices.triples(slices)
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

    def _shelve(self, keys: Ints, last_start: Ints) -> None:
        before, until = self._prepared
        far = min(until + SHELVE_FOR_STEPS * (until - before), INFINITY - 1)
        rows = self.lanes.select(
            keys, np.full(len(keys), BEGINNING + 1), self._slicer.window_start(np.full(len(keys), far)) + 1, last_start
        )
        chosen = (rows.start <= last_start[rows.group]) & ~self._outdated[rows.ref]
        if chosen.any():
            self._has_summaries = True
            owners, slices = keys[rows.group[chosen]], rows.ref[chosen]
            self.lanes.remove(owners, rows.start[chosen], rows.end[chosen], slices)
            self._shelf.reserve(self.lanes.keys, self._slices.capacity)
            self._shelf.put(owners, slices, rows.end[chosen])
            self._summarise(keys)

    def _unshelve(self, slices: Ints) -> None:
        """Their key is now due, and `prepare` will bring its summary up to date."""
        if self._shelf.count:
            self._shelf.reserve(self.lanes.keys, self._slices.capacity)
            slices = self._shelf.among(slices)
            keys, start, end = self._rows(slices)
            self._shelf.take(keys, slices)
            self.lanes.insert(keys, start, end, slices, slices)

    def _summarise(self, keys: Ints) -> None:
        """A summary is a row from the beginning of time until the first slice on the shelf ends."""
        self.lanes.discard(keys, np.full(len(keys), BEGINNING + 1))
        keys = keys[self._shelf.keys_in_use(keys)]
        steps, slots, ends = self._shelf.summarise(keys, self._marks)
        self._combiner.run(steps, self._live_slots, lambda slot: "while combining slices")
        self.lanes.insert(keys, np.full(len(keys), BEGINNING), ends, slots, slots)


@kernel
def _count_into(counts: MutableInts, seen: MutableBools, slices: Ints) -> Ints:
    """Returns the distinct slices. `seen` is all false before and after."""
    distinct, found = np.empty(min(len(slices), len(seen)), np.int64), 0
    for each in slices:
        counts[np.uint64(each)] += 1
        if not seen[np.uint64(each)]:
            seen[each], distinct[found] = True, each
            found += 1
    for place in range(found):
        seen[distinct[place]] = False
    return distinct[:found]
