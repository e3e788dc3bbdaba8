"""The slice store: what all the windows over one stream keep of it, whatever their type and output mode.

A slice is some events of one key that lie in the same windows, with a partial result for each aggregate.

    edges       0       4       8
    events       x  x x   x        x
    slices      [3      )[1     )[1      an insert is folded into its slice at once

Where windows have edges that are known in advance, events share the slice of their cell. Otherwise each event opens
a slice, and settled neighbours that no window tells apart are merged later. If events can be retracted, the event log
keeps them until their slice is settled, unless `inverting.py` can do without.
Append-only input is the case in which that log has nothing to do.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch, Shape
from temporal.model.columns import gather
from temporal.model.compiled import NO_INTS, Bools, Ints
from temporal.model.difference import consolidated, row_hashes
from temporal.model.fingerprints import mixed
from temporal.model.interner import ABSENT, Grouping
from temporal.model.ordering import EventOrder
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.aggregates.combiner import Combiner
from temporal.operators.state.frontier import frontier_of
from temporal.operators.state.keys import KeyTable
from temporal.operators.ties import TieWarning
from temporal.operators.user_code import ErrorLocator
from temporal.operators.windows.assigners.edges import Edges
from temporal.operators.windows.indexed.event_index import EventIndex
from temporal.operators.windows.slices.cells import cells_of, to_slots
from temporal.operators.windows.slices.inverting import Inverter
from temporal.operators.windows.slices.long_intervals import LongIntervals
from temporal.operators.windows.slices.order import UNRANKED, SliceOrder
from temporal.operators.windows.slices.retractable import SliceEvents
from temporal.operators.windows.slices.table import (
    CHECKSUM,
    CLOSED,
    DELIMITERS,
    END,
    EVENT,
    FIRST,
    GENERATION,
    KEY,
    LAST,
    NEWEST,
    SIZE,
    START,
    Slices,
    SliceTable,
    tally,
    widen,
)

MOST_RETRACTABLE = 4096
"""The most events in a slice that may have to be folded again, which bounds what one retraction costs."""


class StoreLayout(NamedTuple):
    """What a store keeps, as its plan node decides."""

    schema: pa.Schema
    """The columns that it reads."""
    retractable: bool
    ends_move: bool
    keeps_events: bool = False
    """Whether it keeps every event in an `EventIndex`, and so never merges slices."""
    order: EventOrder | None = None
    """Set if slices with one start must be in event order."""
    ties: str | None = None
    """What a tie in that order decides, if it is worth a warning."""
    rank_by: int = UNRANKED
    delimiter: str | None = None
    sees_ends: bool = False
    """Whether a result can depend on an event's end, and not just on its being a member."""
    revives: bool = True
    """Whether a later end brings an event back that was already freed."""
    inverts: bool = False
    """Whether an `Inverter` takes retracted events out of their slices, in place of the event log."""
    settles_by: str | None = None
    """The key column whose values have CTIs of their own."""


class SliceStore:
    def __init__(self, upstream: Shape, keys: tuple[str, ...], combiner: Combiner, layout: StoreLayout) -> None:
        self.keys, self.combiner, self.layout = KeyTable(upstream.schema, keys), combiner, layout
        self.clock, self.table, self.frontier = upstream.clock, SliceTable(), frontier_of(self.keys, layout.settles_by)
        self.order = SliceOrder(self.table, layout.rank_by, self._sort_ties if layout.order else None)
        self.long_intervals = LongIntervals(self.table, self.order, combiner)
        self.index = EventIndex(layout.schema) if layout.keeps_events else None
        self.log: SliceEvents | None = None
        if (layout.retractable and not layout.inverts) or (layout.order and self.index is None):
            self.log = SliceEvents(
                self.table, pa.schema([]) if layout.keeps_events else layout.schema, ends_move=layout.ends_move
            )
        self.inverter: Inverter | None = None
        self.open_events = 0
        self.without_events = NO_INTS
        """In a store that keeps events: the slices from before the edit that made it do so. Each has a blank event."""
        self.on_release: list[Callable[[Ints], None]] = []
        """Each is told of slices just before they are freed."""
        self._edges: Edges | None = None
        self._has_exact_times = False
        self._stale: list[Ints] = []
        self._slot_groups = Grouping()
        self._ties = TieWarning(layout.ties or "", layout.order if layout.ties else None)

    def state_size(self) -> tuple[int, int]:
        parts: list[Any] = [self.table, self.order, self.keys, self.combiner, self.long_intervals, self.log, self.index]
        parts.append(self.frontier)
        logged = len(self.log) if self.log is not None and self._edges else 0
        return len(self.table) + len(self.keys) + logged, sum(part.nbytes for part in parts if part is not None)

    def cut_at(self, edges: Edges | None, *, exact_times: bool) -> None:
        """From now on. Slices that were cut otherwise take no more events."""
        if self.inverter:
            return
        if self.layout.inverts and edges:
            self.inverter = Inverter(self.table, self.combiner, edges, ends_move=self.layout.ends_move)
        self._edges, self._has_exact_times = edges, exact_times
        self.table.generation += 1

    def encode(self, batch: Batch) -> Ints:
        keys = self.keys.encode(batch)
        self.order.reserve(self.keys.capacity)
        return keys

    def apply(self, keys: Ints, batch: Batch) -> Ints:
        """Returns the slices that got events. Additions go first, since a batch may retract what it inserts."""
        if batch.old_ends is None:
            return self.insert(keys, batch)
        if self._edges:
            hashes, comes, goes = self.hashes(batch), batch.end != batch.start, (batch.was != batch.start).nonzero()[0]
            kept = slice(None) if comes.all() else comes
            slots = self.insert(keys[kept], batch.added(), hashes[kept])
            if not self.inverter:
                self._remove(*(gather(each, goes) for each in (keys, batch.start, batch.was, hashes)))
            elif len(goes):
                self._invert(self.inverter, keys[goes], batch.removed(), hashes[goes])
            return slots
        # Changes that differ only in columns that are not stored must count as one event's.
        batch = batch.with_payload(
            {name: batch.payload[name] for name in (*self.keys.names, *self.layout.schema.names)}
        )
        is_insert = batch.was == batch.start
        moved = [self.insert(keys[is_insert], Batch(batch.start, batch.end, None, batch.payload).where(is_insert))]
        keys, batch = keys[~is_insert], batch.where(~is_insert)
        for is_net in (False, True):  # a retraction misses at first if it names the outcome of another
            if len(batch):
                slots, missed = self._move_ends(keys, batch)
                batch = batch.where(missed) if is_net else consolidated(batch.where(missed))
                keys, moved = self.encode(batch), [*moved, slots]
        if len(batch) and self.layout.revives:
            moved.append(self.insert(keys[batch.end != batch.start], batch.added()))
        return np.concatenate(moved)

    def insert(self, keys: Ints, events: Batch, hashes: Ints | None = None) -> Ints:
        if not len(events):
            return NO_INTS
        table, layout = self.table, self.layout
        if hashes is None and (layout.retractable or layout.ties):
            hashes = self.hashes(events)
        if self._edges:
            slots, touched, counts, new = self._place(self._edges, keys, events, hashes)
        else:
            checksums = NO_INTS if hashes is None else self._checksums(hashes, events.end)
            slots, new = table.open(keys, events.start, events.end, checksums)
            touched, counts = new[0], NO_INTS
        if len(new[0]):
            self.order.insert(*new)
            self.combiner.clear(new[0], table.capacity)
        self.order.note_changes(touched)
        if self.order.longest == INFINITY and events.reach.has_open:
            self.open_events += int(np.count_nonzero(events.end == INFINITY))
        if layout.delimiter:
            table[DELIMITERS][slots] = columns.truth(events.payload[layout.delimiter].cast(pa.bool_()))
        if self.index is not None:
            table[EVENT][slots] = self.index.add(events)
        if self.log is not None:
            self.log.add(slots, events, mixed(hashes, keys) if layout.retractable and hashes is not None else NO_INTS)
        self.combiner.add(slots, events, self._locator(slots, events), (touched, counts) if len(counts) else None)
        return touched

    def hashes(self, events: Batch) -> Ints:
        """A hash of each event that stays the same when its end changes."""
        stored = events.with_payload({name: events.payload[name] for name in self.layout.schema.names})
        return mixed(row_hashes(stored), events.start)

    def events(self, slots: Ints, names: list[str] | None = None) -> Batch:
        """The events of slices that have one each, with all or these of their columns."""
        table = self.table
        if self.index is None:
            assert self.log is not None
            return self.log.events(table[NEWEST][slots])
        payload = self.index.take(gather(table[EVENT], slots), names)
        return Batch(gather(table[START], slots), gather(table[END], slots), None, payload)

    def refresh(self) -> None:
        """Comes before any reading."""
        if self._stale:
            self._fold_again(self._slot_groups.of(np.concatenate(self._stale), self.table.capacity)[0])
        self.long_intervals.summarise()
        self.release(self.order.refresh())

    def settle(self, cti: int) -> None:
        """Lets go of the events that no retraction can name any more. Their slices keep the partial results."""
        if self.log is not None and self.log.needs_sweep(cti):
            self.refresh()
            self.log.sweep(cti, self.frontier)

    def merge(self, slots: Ints, joins: Bools) -> None:
        """Of slices in order, merges each that `joins` into the one before it. None may have events in the log."""
        first = np.flatnonzero(~joins)
        kept, absorbed, table = slots[first], slots[joins], self.table
        into = kept[np.cumsum(~joins)[joins] - 1]
        self.combiner.run(np.stack([into, into, absorbed], axis=1), table.capacity, lambda _: "while merging slices")
        self.combiner.condense(np.unique(into))
        # Merged points stay a point, which spares every window the search for slices that reach into it.
        for field, combine in _MERGES[self.order.longest == 1 :]:
            table[field][kept] = combine.reduceat(table[field][slots], first)
        table[GENERATION][into], table[SIZE][absorbed] = CLOSED, 0
        self.order.note_changes(into)
        self.order.note_changes(into, only_ends=True)
        self.refresh()

    def release(self, slots: Ints) -> None:
        """Frees slices that are in no key's order."""
        table = self.table
        if not len(slots):
            return
        for tell in self.on_release:
            tell(slots)
        if self.open_events:
            self.open_events -= int(table[SIZE][slots[table[END][slots] == INFINITY]].sum())
        if self.log is not None:
            self.log.forget(slots)
        if len(self.without_events):
            self.without_events = np.setdiff1d(self.without_events, slots)
        table.release(slots)
        if not self.combiner.is_flat:
            self.combiner.release(np.append(slots, slots + table.capacity))  # and the nodes that are filed under them
        # The summaries of long intervals, which start at the beginning of time, have no event.
        if self.index is not None and self.index.release(table[EVENT][slots[table[START][slots] != BEGINNING]]):
            live = np.flatnonzero(table.in_use & (table[START] != BEGINNING))
            table[EVENT][live] = self.index.compact(table[EVENT][live], table[START][live], table[END][live])

    def _place(self, edges: Edges, keys: Ints, events: Batch, hashes: Ints | None) -> tuple[Ints, Ints, Ints, Slices]:
        """Returns each event's slot, a slot for each cell, how many events each cell has, and the new slices."""
        table, most = self.table, MOST_RETRACTABLE if self.layout.retractable else INFINITY
        most = INFINITY - 1 if self.inverter else most  # with no limit at all, a slice would be taken only to grow
        cells = cells_of(edges, keys, self.keys.capacity, events, most)
        slots, new = touched, _ = table.place(*cells[:4], most)
        if len(cells.numbers):
            to_slots(slots := cells.of_events, cells.numbers, touched)
        if self._has_exact_times:
            widen(table.fields, new[0], slots, events.start, NO_INTS if events.new_ends is None else events.new_ends)
        if hashes is not None:
            tally(table.fields, slots, hashes, 0, 1)
        return slots, touched, cells.counts, new

    def _take_from_log(self, keys: Ints, start: Ints, end: Ints, hashes: Ints) -> tuple[Ints, Bools]:
        """Returns the slots of the events that the log had, and which those are."""
        assert self.log is not None
        found = (slots := self.log.remove(mixed(hashes, keys), start, end)) != ABSENT
        self.long_intervals.unpark(slots := slots[found])
        self.open_events -= int(np.count_nonzero(found & (end == INFINITY)))
        return slots, found

    def _remove(self, keys: Ints, start: Ints, end: Ints, hashes: Ints) -> None:
        """Takes events out of slices that are cut at edges. One that is not there was freed already."""
        slots, found = self._take_from_log(keys, start, end, hashes)
        tally(self.table.fields, slots, hashes[found], -1, -1)
        self._stale.append(slots := self._slot_groups.of(slots, self.table.capacity)[0])
        self.order.note_changes(slots)

    def _invert(self, inverter: Inverter, keys: Ints, events: Batch, hashes: Ints) -> None:
        slots, found = inverter.take_out(keys, events, self._locator)
        self.open_events -= int(np.count_nonzero(found & (events.end == INFINITY)))
        tally(self.table.fields, slots, hashes[found], -1, -1)
        self.order.note_changes(slots)

    def _move_ends(self, keys: Ints, changes: Batch) -> tuple[Ints, Bools]:
        """An event that is a slice by itself keeps its place and its partials. Returns the slots, and the misses."""
        assert self.log is not None
        table, hashes = self.table, self.hashes(changes)
        slots, found = self._take_from_log(keys, changes.start, changes.was, hashes)
        hashes, changes = hashes[found], changes.where(found)
        stays, events = changes.end != changes.start, changes.added()
        moved, table[NEWEST][slots], table[SIZE][slots] = slots[stays], ABSENT, stays
        table[END][moved], table[CHECKSUM][moved] = events.end, self._checksums(hashes[stays], events.end)
        table[LAST][moved] = np.where(events.end == events.start + 1, events.start, events.end)
        self.open_events += int(np.count_nonzero(events.end == INFINITY))
        self.log.add(moved, events, mixed(hashes[stays], table[KEY][moved]))
        self.order.note_changes(moved, only_ends=True)
        self.order.note_changes(slots if self.layout.sees_ends or self.layout.order else slots[~stays])
        return moved, ~found

    def _fold_again(self, slots: Ints) -> None:
        assert self.log is not None
        self._stale, rows = [], self.log.rows(slots)
        owners, events = self.log.slots(rows), self.log.events(rows)
        self.combiner.clear(slots, self.table.capacity)
        if len(rows):
            self.combiner.add(owners, events, self._locator(owners, events))
        if self._has_exact_times:
            widen(self.table.fields, slots, owners, events.start, events.end)

    def _checksums(self, hashes: Ints, end: Ints) -> Ints:
        return mixed(hashes, end) if self.layout.sees_ends else hashes

    def _sort_ties(self, group: Ints, start: Ints, slots: Ints) -> Ints:
        assert self.layout.order is not None
        # Slices whose events are gone were in order by then.
        rows = np.arange(len(slots)) if self.index is not None else np.flatnonzero(self.table[NEWEST][slots] != ABSENT)
        order = np.arange(len(slots))
        order[rows] = rows[
            self._ties.sort(self.layout.order, group[rows], start[rows], lambda tied: self.events(slots[rows[tied]]))
        ]
        return order

    def _locator(self, slots: Ints, events: Batch) -> ErrorLocator:
        return lambda row: self.keys.describe_event(self.clock, events.start[row], self.table[KEY][slots[row]])


_MERGES = [
    (END, np.maximum),
    (FIRST, np.minimum),
    (LAST, np.maximum),
    (SIZE, np.add),
    (CHECKSUM, np.add),
    (DELIMITERS, np.add),
]
