"""Each key's events in event order, with the calculators that read them."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from temporal.model.batch import Batch, Shape
from temporal.model.columns import Columns, gather
from temporal.model.compiled import NO_INTS, Bools, Ints, grown, kernel
from temporal.model.ordering import EventOrder
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.base import Saved
from temporal.operators.sequences.figures.calculator import Calculator
from temporal.operators.sequences.figures.frames import Stretch, starts_at
from temporal.operators.state.keyed_events import KeyedEvents
from temporal.operators.state.keys import KeyTable
from temporal.operators.state.saving import save_events, saved_events
from temporal.operators.state.sorted_runs import END, REF, RunView
from temporal.operators.ties import TieWarning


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
        super().__init__(stored.schema)
        self.calculators, self._keys, self._clock, self._only_points = calculators, keys, stored.clock, only_points
        self._order, self._ties = order, TieWarning("a figure for each row", order)
        self._changed = np.zeros(0, np.int64)
        """For each key, the start from which its events have not been admitted as they now are."""

    @property
    def nbytes(self) -> int:
        return super().nbytes + self._changed.nbytes + sum(each.nbytes for each in self.calculators)

    def reserve(self, keys: int) -> None:
        self.runs.reserve(keys)
        self._changed = grown(self._changed, keys, INFINITY)

    def change(self, ids: Ints, batch: Batch) -> tuple[Ints, Ints]:
        """Applies changes. Returns their distinct keys, and the earliest start of each."""
        self.apply(ids, batch)
        keys, earliest = self._keys.earliest(ids, batch.start)
        self._changed[keys] = np.minimum(self._changed[keys], earliest)
        return keys, earliest

    def stretch(self, keys: Ints, view: RunView, first: Ints, stop: Ints) -> Stretch:
        return Stretch(keys, view, (first, stop), self.payloads, self._describe, only_points=self._only_points)

    def admit(self, keys: Ints, view: RunView, until: Ints) -> Stretch:
        """Admits the changed events that start before a time, and returns them."""
        first = view.rows_from(self._changed[keys])
        stop = np.maximum(first, view.rows_from(until))
        self._changed[keys] = starts_at(view, stop)
        if self._order:
            self._settle_ties(self._order, *_ties(view.start, first, stop))
        members = self.stretch(keys, view, first, stop)
        for calculator in self.calculators:
            calculator.admit(members)
        return members

    def figures(self, subjects: Stretch, view: RunView) -> Columns:
        return {k: v for each in self.calculators for k, v in each.compute(subjects, view, self.payloads).items()}

    def free(self, keys: Ints, view: RunView, since: Ints, is_closed: Bools) -> None:
        """Frees the events that no subject from a time on needs, and all those of closed keys. `view` is then void."""
        needed = [each.frame.first_needed(view, since) for each in self.calculators] or [view.rows_from(since)]
        least = np.where(is_closed, INFINITY, starts_at(view, np.minimum.reduce(needed)))
        for calculator in self.calculators:
            calculator.discard(keys, view, self.payloads, view.rows_from(least))
        self.discard(keys, least)

    def save(self, settled: Ints) -> Saved:
        """`settled` has, by key, the time before which events are there only for the figures of later ones."""
        rows = self.runs.select(np.arange(self.runs.keys))
        is_settled = rows.start < settled[rows.group]
        saved = {"events": save_events(self._keys, self).append_column("settled", pa.array(is_settled.astype(np.int8)))}
        return saved | {each.schema.names[0]: each.save(rows.ref[is_settled]) for each in self.calculators}

    def load(self, saved: Saved) -> tuple[Ints, Ints, Ints]:
        """Returns the keys, and for each a time after its settled events and the start of its first other one."""
        first_ref, ids, start, is_settled = len(self.payloads), [NO_INTS], [NO_INTS], [NO_INTS]
        for own, events, (flags,) in saved_events(self._keys, self.payloads.schema, saved["events"], "settled"):
            self.add(own, events)
            ids, start, is_settled = [*ids, own], [*start, events.start], [*is_settled, flags]
        self.reserve(self._keys.capacity)
        (keys, group), rows = (
            np.unique(np.concatenate(ids), return_inverse=True),
            np.concatenate(is_settled).nonzero()[0],
        )
        view, settled = self.runs.view(keys), np.full(len(keys), BEGINNING)
        np.maximum.at(settled, group[rows], np.concatenate(start)[rows] + 1)
        members = self.stretch(keys, view, view.head, view.rows_from(settled))
        for each in self.calculators:
            each.load(members, first_ref + rows, saved[each.schema.names[0]])
        self._changed[keys] = starts_at(view, members.stop)
        return keys, settled, self._changed[keys]

    def _settle_ties(self, order: EventOrder, places: Ints, tie: Ints) -> None:
        if not len(places):
            return
        rows = self.runs.at(tie, places)
        ranked = self._ties.sort(
            order,
            tie,
            rows.start,
            lambda tied: self.events(rows, tied),
            lambda tied: self.payloads.take(gather(rows.ref, tied), order.sequence),
        )
        for field in (END, REF):
            self.runs.overwrite(field, places, gather(rows.fields[field], ranked))

    def _compact(self) -> None:
        """Refs keep their order, so that a calculator can move its slots down in place."""
        places, count = self.runs.places(), len(self.payloads)
        kept, refs = _renumbered(gather(self.runs.arena[REF], places), count)
        self.payloads.compact(kept)
        self.runs.overwrite(REF, places, refs)
        for calculator in self.calculators:
            calculator.renumber(kept, count)

    def _describe(self, key: int, start: int) -> str:
        return f"for the event at {self._clock.show(start)}{self._keys.describe(key)}"


@kernel
def _ties(start: Ints, first: Ints, stop: Ints) -> tuple[Ints, Ints]:
    """The places whose start a neighbour shares, and a number for each one's tie."""
    most = (stop - first).sum()
    places, ties, count = np.empty(most, np.int64), np.empty(most, np.int64), 0
    for group in range(len(first)):
        for place in range(first[group] + 1, stop[group]):
            if start[np.uint64(place)] == start[np.uint64(place - 1)]:
                if not count or places[count - 1] != place - 1:
                    places[count], ties[count], count = place - 1, count, count + 1
                places[count], ties[count], count = place, ties[count - 1], count + 1
    return places[:count], ties[:count]


@kernel
def _renumbered(refs: Ints, count: int) -> tuple[Ints, Ints]:
    """These distinct refs in ascending order, and each one's place among those."""
    numbers, kept, found = np.zeros(count, np.int64), np.empty(len(refs) + 1, np.int64), 0
    for ref in refs:
        numbers[np.uint64(ref)] = 1
    for ref in range(count):
        kept[np.uint64(found)] = ref
        numbers[ref], found = found, found + numbers[ref]
    places = np.empty_like(refs)
    for row in range(len(refs)):
        places[row] = numbers[np.uint64(refs[row])]
    return kept[:found], places
