"""Each key's events in event order, with the calculators that read them.

a key's run    [ settled   | admitted          | waiting ]
has a slot       yes         yes                 no
has a payload    if read     yes                 yes
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch, Shape
from temporal.model.columns import Columns, gather
from temporal.model.compiled import NO_INTS, Bools, Ints, grown, kernel
from temporal.model.ordering import EventOrder
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.base import Saved
from temporal.operators.sequences.figures.calculator import Calculator
from temporal.operators.sequences.figures.frames import Source, Stretch, starts_at
from temporal.operators.sequences.figures.slots import SlotPool
from temporal.operators.state.keyed_events import NO_ROW, KeyedEvents
from temporal.operators.state.keys import KeyTable
from temporal.operators.state.saving import load_events, save_rows, saved_events
from temporal.operators.state.searches import expand_ranges
from temporal.operators.state.sorted_runs import END, REF, RunView
from temporal.operators.ties import TieWarning

_SLOT = 3


class OrderedEvents(KeyedEvents):
    """Changes only keep a key's run sorted by start. `admit` then settles its ties, and tells the calculators."""

    def __init__(
        self,
        stored: Shape,
        keys: KeyTable,
        calculators: Sequence[Calculator] = (),
        order: EventOrder | None = None,
        *,
        only_points: bool,
    ) -> None:
        self._slotted = [each for each in calculators if each.has_slots]
        super().__init__(stored.schema, *["slot"] * bool(self._slotted))
        self.calculators, self._keys, self._clock, self._only_points = calculators, keys, stored.clock, only_points
        self._order, self._ties, self._pool = order, TieWarning("a figure for each row", order), SlotPool()
        self._reads_settled = any(each.reads_payloads for each in calculators)
        self.settled, self._admitted = np.zeros(0, np.int64), np.zeros(0, np.int64)
        """For each key, the times before which its events are settled, and admitted."""
        self._bare, self._all_bare = np.zeros(0, np.int64), 0
        """How many events have given up their payloads, of each key and in all."""

    @property
    def nbytes(self) -> int:
        return super().nbytes + 3 * self.settled.nbytes + sum(each.nbytes for each in self.calculators)

    def reserve(self, keys: int) -> None:
        self.runs.reserve(keys)
        self.settled, self._admitted = (grown(each, keys, BEGINNING) for each in (self.settled, self._admitted))
        self._bare = grown(self._bare, keys, 0)

    def change(self, ids: Ints, batch: Batch) -> tuple[Ints, Ints]:
        """Applies changes. Returns their distinct keys, and the earliest start of each."""
        keys, earliest = self._keys.earliest(ids, batch.start)
        if (earliest < (admitted := self._admitted[keys])).any():
            view = self.runs.view(keys)
            self._release(view.rows_from(earliest), view.rows_from(admitted))
            self._admitted[keys] = np.minimum(admitted, earliest)
        self.apply(ids, batch)
        return keys, earliest

    def stretch(self, keys: Ints, view: RunView, first: Ints, stop: Ints) -> Stretch:
        slot_of = self.runs.arena[_SLOT] if self._slotted else NO_INTS
        source = Source(view, self.payloads, slot_of, self._pool, self._only_points, self._describe)
        return Stretch(source, keys, first, stop)

    def admit(self, keys: Ints, view: RunView, until: Ints) -> Stretch:
        """Admits the waiting events that start before a time, and returns them."""
        first = view.rows_from(self._admitted[keys])
        stop = np.maximum(first, view.rows_from(until))
        self._admitted[keys] = np.where(stop > view.head, view.start.take(stop - 1, mode="clip") + 1, BEGINNING)
        if self._order:
            self._settle_ties(self._order, *_ties(view.start, view.ref, first, stop))
        members = self.stretch(keys, view, first, stop)
        if self._slotted:
            members.slots = self._pool.take(len(members))
            self.runs.overwrite(_SLOT, members.places, members.slots)
        for calculator in self.calculators:
            calculator.admit(members)
        return members

    def figures(self, subjects: Stretch, members: Source) -> Columns:
        return {name: column for each in self.calculators for name, column in each.compute(subjects, members).items()}

    def free(self, keys: Ints, view: RunView, since: Ints, is_closed: Bools) -> None:
        """Frees the events that no subject from a time on needs, and all those of closed keys. `view` is then void."""
        needed = [each.frame.first_needed(view, since) for each in self.calculators] or [view.rows_from(since)]
        least = np.where(is_closed, INFINITY, starts_at(view, np.minimum.reduce(needed)))
        kept = view.rows_from(least)
        for calculator in self.calculators:
            calculator.discard(keys, view, self.payloads, kept)
        self._release(view.head, np.minimum(kept, view.rows_from(self._admitted[keys])))
        self._admitted[keys[least == INFINITY]] = BEGINNING
        self._count_bare(keys, view, kept)
        self.discard(keys, least)

    def collect_garbage(self) -> None:
        # Compacting visits every key.
        if self.payloads.is_mostly_garbage(len(self) and len(self) - self._all_bare + len(self._keys)):
            keys = self._keys.ids()
            view = self.runs.view(keys)
            places = expand_ranges(view.head + self._bare[keys], view.tail)[1]
            self.runs.overwrite(REF, places, self.payloads.compact(gather(view.ref, places)))

    def save(self) -> Saved:
        rows = self.runs.select(np.arange(self.runs.keys))
        is_settled = rows.start < self.settled[rows.group]
        settled = rows.where(is_settled)
        return {
            "settled": save_rows(self._keys, settled, self.payloads if self._reads_settled else None),
            "unsettled": save_rows(self._keys, rows.where(~is_settled), self.payloads),
            "slots": {_name(each): each.save(settled.fields[_SLOT].copy()) for each in self._slotted},
        }

    def load(self, saved: Saved) -> None:
        slots, first = self._pool.take(len(saved["settled"])), 0
        schema = self.payloads.schema if self._reads_settled else pa.schema([])
        for ids, events, _ in saved_events(self._keys, schema, saved["settled"]):
            count = len(events)
            refs = self.payloads.append(events.payload, count) if self._reads_settled else np.full(count, NO_ROW)
            self.runs.insert(ids, events.start, events.end, refs, *[slots[first : first + count]] * bool(self._slotted))
            self.reserve(self._keys.capacity)
            np.maximum.at(self.settled, ids, events.start + 1)
            keys, first = np.unique(ids), first + count
            view, self._admitted[keys] = self.runs.view(keys), self.settled[keys]
            self._count_bare(keys, view, view.head)
        for each in self._slotted:
            each.load(slots, self._pool.capacity, saved["slots"].get(_name(each)))
        load_events(self._keys, self, saved["unsettled"])

    def _release(self, first: Ints, stop: Ints) -> None:
        if self._slotted and len(slots := self._pool.release(self.runs.arena[_SLOT], first, stop)):
            for calculator in self._slotted:
                calculator.release(slots)

    def _count_bare(self, keys: Ints, view: RunView, head: Ints) -> None:
        if not self._reads_settled:
            bare = np.maximum(view.rows_from(self.settled[keys]) - head, 0)
            self._all_bare += int((bare - self._bare[keys]).sum())
            self._bare[keys] = bare

    def _settle_ties(self, order: EventOrder, places: Ints, tie: Ints, refs: Ints) -> None:
        if not len(places):
            return
        sequence = self.payloads.take(refs, order.sequence)
        lead = next(iter(sequence.values()), None)
        if lead is not None and lead.type == pa.int64() and not lead.null_count:
            numbers = columns.raw_values(lead, np.int64)
            if ((numbers[1:] > numbers[:-1]) | (tie[1:] != tie[:-1])).all():  # they came in order, as they mostly do
                return
        rows = self.runs.at(tie, places)
        ranked = self._ties.sort(
            order, tie, rows.start, lambda tied: self.events(rows, tied), lambda tied: columns.take(sequence, tied)
        )
        for field in (END, REF):
            self.runs.overwrite(field, places, gather(rows.fields[field], ranked))

    def _describe(self, key: int, start: int) -> str:
        return f"for the event at {self._clock.show(start)}{self._keys.describe(key)}"


def _name(calculator: Calculator) -> str:
    return ", ".join(name.removeprefix(columns.HIDDEN) for name in calculator.schema.names)


@kernel
def _ties(start: Ints, ref: Ints, first: Ints, stop: Ints) -> tuple[Ints, Ints, Ints]:
    """The places whose start a neighbour shares, a number for each one's tie, and their refs."""
    places, count = np.empty((stop - first).sum() + 1, np.int64), np.uint64(0)
    for group in range(len(first)):
        follows = False
        for place in range(first[group], stop[group]):
            leads = place + 1 < stop[group] and start[np.uint64(place)] == start[np.uint64(place + 1)]
            places[count] = place if follows else ~place  # which marks the first of a tie
            count, follows = count + np.uint64(follows | leads), leads
    ties, refs, tie = np.empty(count, np.int64), np.empty(count, np.int64), 0
    for row in range(count):
        tie += places[row] < 0
        places[row] = max(places[row], ~places[row])
        ties[row], refs[row] = tie, ref[np.uint64(places[row])]
    return places[:count], ties, refs
