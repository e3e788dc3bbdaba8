"""The right side of an as-of join: the points that can still be a partner.

Points that tie are put in event order when a look-up meets them, so the partner is the one at the edge of its tie.
A row's end is its last use. That is its start, except for the last point that the CTI has passed:

    starts     1   4   4   8      the CTI is 6, and the tolerance 5
    last use   1   4   9   8
               ^^^^^ freed
"""

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch
from temporal.model.columns import Columns
from temporal.model.compiled import Ints, kernel
from temporal.model.interner import ABSENT
from temporal.model.ordering import EventOrder
from temporal.operators.state.keyed_events import KeyedEvents
from temporal.operators.state.run_searches import first_from, gallop
from temporal.operators.state.searches import expand_ranges, saturating_add
from temporal.operators.state.sorted_runs import END, REF, RunView
from temporal.operators.ties import TieWarning

NO_PARTNER = 0
"""The ref of a row of nulls."""


class Candidates(KeyedEvents):
    """Left events refer to its payloads too, so those are freed only by `compact`."""

    def __init__(self, schema: pa.Schema, tolerance: int, *, forward: bool) -> None:
        super().__init__(schema)
        self.payloads.append(columns.padded({}, schema, 1), 1)
        self._tolerance, self._forward, self._order = tolerance, forward, EventOrder.of(schema, None)
        self._ties = TieWarning("the partner of an as-of join", self._order)

    def apply(self, keys: Ints, batch: Batch) -> None:
        """Takes net changes."""
        points = Batch(batch.start, batch.start, None, batch.payload)
        if batch.old_ends is not None:
            is_insert = batch.was == batch.start
            self.remove(keys[~is_insert], points.where(~is_insert))
            keys, points = keys[is_insert], points.where(is_insert)
        self.add(keys, points)

    def partners(self, view: RunView, group: Ints, times: Ints, *, strict: bool) -> tuple[Ints, Ints]:
        """For times that are sorted by group and time: each partner's place or `ABSENT`, and its ref."""
        search = self._forward, strict, self._tolerance
        places, first, stop = _search(group, times, view.start, view.head, view.tail, *search)
        if len(first):
            tie, tied = expand_ranges(first, stop)
            refs = columns.gather(view.ref, tied)

            def take(rows: Ints) -> Batch:
                return Batch(tie[rows], None, None, self.payloads.take(refs[rows]))

            def take_sequence(rows: Ints) -> Columns:
                return self.payloads.take(refs[rows], self._order.sequence)

            self.runs.overwrite(REF, tied, refs[self._ties.sort(self._order, tie, tie, take, take_sequence)])
        return places, _refs(view.ref, places)

    def expire(self, keys: Ints, ctis: Ints) -> Ints:
        """Frees what no left event from its CTI on can have, and says when each key has more to free."""
        if not self._forward:
            view = self.runs.view(keys)
            heads = view.head[view.head < view.tail]
            places = self.partners(view, np.arange(len(keys)), ctis, strict=True)[0]
            places = places[places != ABSENT]
            self.runs.overwrite(END, heads, view.start[heads])
            self.runs.overwrite(END, places, saturating_add(view.start[places], self._tolerance))
        return self.runs.expire(keys, ctis)

    def compact(self, partners: Ints) -> Ints:
        """Keeps the payloads of its own rows and of these refs, and returns what the latter are now."""
        places, is_kept = self.runs.places(), np.zeros(len(self.payloads), np.bool_)
        own = columns.gather(self.runs.arena[REF], places)
        is_kept[NO_PARTNER] = is_kept[own] = is_kept[partners] = True
        kept, renumbered = is_kept.nonzero()[0], np.empty(len(is_kept), np.int64)
        renumbered[kept] = self.payloads.compact(kept)
        self.runs.overwrite(REF, places, columns.gather(renumbered, own))
        return columns.gather(renumbered, partners)


@kernel
def _search(
    group: Ints, times: Ints, start: Ints, head: Ints, tail: Ints, forward: bool, strict: bool, tolerance: int
) -> tuple[Ints, Ints, Ints]:
    """The place of each time's partner or `ABSENT`, and the bounds of the ties among those."""
    places, firsts, stops = np.empty_like(times), np.empty_like(times), np.empty_like(times)
    own, at, low, high, previous, ties = -1, 0, 0, 0, ABSENT, 0
    for row in range(len(times)):
        time = times[row]
        bound = time + (forward == strict)  # `at` is the first point from here on
        if group[row] != own:
            own, low, high = group[row], head[group[row]], tail[group[row]]
            at = first_from(start, low, high, bound)
        at = gallop(start, at, high, bound)
        places[row] = place = at if forward else at - 1
        if not low <= place < high:
            places[row] = ABSENT
            continue
        found = start[np.uint64(place)]
        if np.uint64(max(found, time)) - np.uint64(min(found, time)) > np.uint64(tolerance):
            places[row] = ABSENT
            continue
        neighbour = place + 1 if forward else place - 1
        if low <= neighbour < high and start[np.uint64(neighbour)] == found and place != previous:
            firsts[ties] = place if forward else first_from(start, low, place, found)
            stops[ties] = gallop(start, place, high, found + 1)
            ties, previous = ties + 1, place
    return places, firsts[:ties], stops[:ties]


@kernel
def _refs(ref: Ints, places: Ints) -> Ints:
    refs = np.empty_like(places)
    for row in range(len(places)):
        refs[row] = NO_PARTNER if places[row] == ABSENT else ref[np.uint64(places[row])]
    return refs
