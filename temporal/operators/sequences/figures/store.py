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
from temporal.model.compiled import NO_INTS, Bools, Ints, MutableInts, grown, kernel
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
from temporal.operators.state.sorted_runs import END, REF, START, RunView
from temporal.operators.ties import TieWarning
from temporal.query.nodes import Traits


class OrderedEvents(KeyedEvents):
    """Changes only keep a key's run sorted by start. `admit` then settles its ties, and tells the calculators."""

    def __init__(
        self,
        stored: Shape,
        keys: KeyTable,
        calculators: Sequence[Calculator] = (),
        order: EventOrder | None = None,
        *,
        traits: Traits,
    ) -> None:
        self._slotted = [each for each in calculators if each.has_slots]
        # Points that no retraction will look for need no ends, so their slots take that field.
        self._only_points, self._has_ends = traits.only_points, not traits.only_points or bool(traits.revisions)
        self._slot = REF + 1 if self._has_ends else END
        super().__init__(stored.schema, *["slot"] * (self._has_ends and bool(self._slotted)))
        self.calculators, self._keys, self._clock = calculators, keys, stored.clock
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

    def add(self, keys: Ints, events: Batch, *extra_fields: Ints) -> None:
        if self._has_ends:
            super().add(keys, events)
        else:
            self.runs.insert(keys, events.start.copy(), NO_INTS, self.payloads.append(events.payload, len(events)))

    def change(self, ids: Ints, batch: Batch) -> tuple[Ints, Ints]:
        """Applies changes. Returns their distinct keys, and the earliest start of each."""
        keys, earliest = self._keys.earliest(ids, batch.start)
        if (earliest < (admitted := self._admitted[keys])).any():
            view = self.runs.view(keys)
            self._release(view.rows_from(earliest), view.rows_from(admitted))
            self._admitted[keys] = np.minimum(admitted, earliest)
        self.apply(ids, batch)
        return keys, earliest

    def source(self, view: RunView) -> Source:
        slot_of = self.runs.arena[self._slot] if self._slotted else NO_INTS
        return Source(view, self.payloads, slot_of, self._pool, self._only_points, self._describe)

    def admit(self, keys: Ints, view: RunView, until: Ints) -> Stretch:
        """Admits the waiting events that start before a time, and returns them."""
        first = view.rows_from(self._admitted[keys])
        stop = np.maximum(first, view.rows_from(until))
        self._admitted[keys] = np.where(stop > view.head, view.start.take(stop - 1, mode="clip") + 1, BEGINNING)
        members = Stretch(self.source(view), keys, first, stop)
        if self._order:
            self._settle_ties(self._order, members.source, *_ties(view.start, view.ref, first, stop))
        if self._slotted:
            members.slots = self._pool.take(len(members))
            _put_in_ranges(self.runs.arena[self._slot], first, stop, members.slots)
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
            calculator.discard(keys, self.source(view), kept)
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
        slots = rows.fields[self._slot, is_settled] if self._slotted else NO_INTS
        if not self._has_ends:
            rows.fields[END] = rows.start + 1
        return {
            "settled": save_rows(self._keys, rows.where(is_settled), self.payloads if self._reads_settled else None),
            "unsettled": save_rows(self._keys, rows.where(~is_settled), self.payloads),
            "slots": {_name(each): each.save(slots) for each in self._slotted},
        }

    def load(self, saved: Saved) -> None:
        slots, first = self._pool.take(len(saved["settled"])), 0
        schema = self.payloads.schema if self._reads_settled else pa.schema([])
        for ids, events, _ in saved_events(self._keys, schema, saved["settled"]):
            count = len(events)
            refs = self.payloads.append(events.payload, count) if self._reads_settled else np.full(count, NO_ROW)
            fields = {START: events.start, END: events.end, REF: refs}
            fields |= {self._slot: slots[first : first + count]} if self._slotted else {}
            self.runs.insert(ids, *fields.values())
            self.reserve(self._keys.capacity)
            np.maximum.at(self.settled, ids, events.start + 1)
            keys, first = np.unique(ids), first + count
            view, self._admitted[keys] = self.runs.view(keys), self.settled[keys]
            self._count_bare(keys, view, view.head)
        for each in self._slotted:
            each.load(slots, self._pool.capacity, saved["slots"].get(_name(each)))
        load_events(self._keys, self, saved["unsettled"])
        # Waiting rows have no slots, so they are merged in before those of another partition come with theirs.
        self.reserve(self._keys.capacity)
        self.runs.view(NO_INTS)

    def _release(self, first: Ints, stop: Ints) -> None:
        if self._slotted and len(slots := self._pool.release(self.runs.arena[self._slot], first, stop)):
            for calculator in self._slotted:
                calculator.release(slots)

    def _count_bare(self, keys: Ints, view: RunView, head: Ints) -> None:
        if not self._reads_settled:
            bare = np.maximum(view.rows_from(self.settled[keys]) - head, 0)
            self._all_bare += int((bare - self._bare[keys]).sum())
            self._bare[keys] = bare

    def _settle_ties(self, order: EventOrder, source: Source, places: Ints, tie: Ints, refs: Ints) -> None:
        if not len(places):
            return
        sequence = self.payloads.take(refs, order.sequence)
        lead = next(iter(sequence.values()), None)
        if lead is not None and lead.type == pa.int64() and not lead.null_count:
            numbers = columns.raw_values(lead, np.int64)
            if ((numbers[1:] > numbers[:-1]) | (tie[1:] != tie[:-1])).all():  # they came in order, as they mostly do
                return
        ranked = self._ties.sort(
            order, tie, tie, lambda tied: source.events(places[tied]), lambda tied: columns.take(sequence, tied)
        )
        for field in (END, REF):
            self.runs.overwrite(field, places, gather(self.runs.arena[field], places[ranked]))

    def _describe(self, key: int, start: int) -> str:
        return f"for the event at {self._clock.show(start)}{self._keys.describe(key)}"


def _name(calculator: Calculator) -> str:
    return ", ".join(name.removeprefix(columns.HIDDEN) for name in calculator.schema.names)


@kernel
def _put_in_ranges(target: MutableInts, first: Ints, stop: Ints, values: Ints) -> None:
    done = 0
    for group in range(len(first)):
        for at in range(stop[group] - first[group]):
            target[np.uint64(first[group] + at)] = values[np.uint64(done + at)]
        done += stop[group] - first[group]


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
