"""`window(...).match(...)`: a store for the window operators, in which a window's result hangs on those before it."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from temporal.model.batch import Batch
from temporal.model.compiled import NO_INTS, Bools, Ints
from temporal.model.fingerprints import mixed
from temporal.model.interner import ABSENT, Interner, occurrences
from temporal.model.ordering import EventOrder, run_starts, sort_order
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.aggregates.programs import ranges_slide
from temporal.operators.base import Saved
from temporal.operators.patterns.bitmaps import packed
from temporal.operators.patterns.matcher import Matcher
from temporal.operators.patterns.tape import NO_ROW
from temporal.operators.state.agenda import Agenda
from temporal.operators.state.event_index import EventIndex
from temporal.operators.state.lane_searches import first_start_reaching
from temporal.operators.state.lanes import Lanes, Rows
from temporal.operators.user_code import Place
from temporal.operators.windows.geometry.base import Cut, Reach
from temporal.operators.windows.members import Calculator, Members, Results
from temporal.operators.windows.stores import EventStore

_MEMBERS_AT_ONCE = 1 << 21


class MatchStore(EventStore):
    def __init__(self, index: EventIndex, matcher: Matcher, order: EventOrder) -> None:
        calculator = Calculator()
        calculator.schema = matcher.schema
        super().__init__(index, calculator, order)
        self._matcher, self._revisions, self._first_starts = matcher, 0, Agenda()
        # By the anchor of the window that consumed it. Equal events are told apart by their `twin` number.
        self._consumed = Lanes(("anchor", "start", "twin", "mark"))

    def apply(self, keys: Ints, batch: Batch, place: Place) -> tuple[Ints, Ints]:
        self._reserve()
        self._first_starts.bring_forward(keys, batch.start)
        return super().apply(keys, self._matcher.prepared(batch), place)

    def marks(self, rows: Rows, which: Ints) -> Ints | None:
        """Always new, since a window whose members are the same may find others of them consumed."""
        self._revisions += 1
        return np.repeat(mixed(np.array([self._revisions])), len(which))

    def withdraw(self, keys: Ints, since: Ints) -> None:
        self._consumed.pop_from(keys, np.minimum(since, INFINITY - 1) + 1)

    def compute(self, keys: Ints, rows: Rows, cut: Cut, place: Place) -> Results:
        order = self._ties.sort(self._order, rows.group, rows.start, lambda tied: self._index.events(rows, tied))
        ranks, twins = np.empty_like(order), np.zeros_like(order)
        ranks[order] = np.arange(len(order))
        if self._index.retractable:  # else no two marks are alike
            # Twins are counted from the longest, because the shortest are freed first.
            backwards = order[::-1]
            twins[backwards] = occurrences(Interner(len(order)).intern(rows.group[backwards], rows.mark[backwards])[0])
        known = self._consumed.select(keys)
        is_consumed = _among((rows.group, rows.mark, twins), (known.group, known.mark, known.ref))

        matcher, windows, results = self._matcher, [], []
        for tape in _tapes(cut.with_members(sort_order(np.zeros_like(cut.event), ranks[cut.event]))):
            event, groups = tape.event, rows.group[tape.event]
            describe = functools.partial(_describe, place, tape)
            layout = matcher.lay_out(self._index.events(rows, event), tape.run, describe, tape.copies)
            opened = matcher.windows(layout, tape.first_row, tape.stop_row)
            matches, _ = matcher.search(
                layout, opened.attempts, np.ones_like(opened.is_full), packed(is_consumed[event])
            )
            window = tape.first_window + opened.owner
            windows.append(window[matches.attempt])
            results.append(matcher.results(layout, matches, np.minimum(opened.end, cut.end[window])))

            consumes = matcher.consumes(matches)
            bound, anchor = matches.rows[consumes], cut.anchor[windows[-1][matches.owners[consumes]]]
            used = event[bound]
            is_consumed[used] = True
            self._consumed.insert(keys[groups[bound]], anchor, rows.start[used], twins[used], rows.mark[used])
        found = Batch.concatenate(results)
        return Results(found.payload, np.concatenate(windows), found.start, found.end)

    def discard(self, keys: Ints, settled: Ints, reach: Reach) -> Ints:
        left, anytime = super().discard(keys, settled, reach), np.full(len(keys), BEGINNING)
        self._first_starts.set(keys, first_start_reaching(*self.lanes.view(keys).times, anytime))
        known, held = self._consumed.pop_from(keys, anytime), self.lanes.select(keys)
        is_kept = _among((known.group, known.mark), (held.group, held.mark))
        self._consumed.insert(keys[known.group[is_kept]], *known.fields.compress(is_kept, axis=1))
        return left

    def earliest_result(self, cti: int) -> int:
        """A match starts with its first event, which may have started before the window."""
        return min(cti, self._first_starts.earliest)

    def stats(self) -> dict[str, object]:
        return self._matcher.stats()

    def state_size(self) -> tuple[int, int]:
        rows, size = super().state_size()
        return rows + len(self._consumed), size + self._consumed.nbytes + self._first_starts.nbytes

    def save(self) -> Saved:
        return super().save() | {"consumed": self._consumed.save(), "revisions": self._revisions}

    def load(self, saved: Saved) -> None:
        super().load(saved)
        self._reserve()
        self._consumed.load(saved["consumed"])
        self._revisions, keys = saved["revisions"], np.arange(self.lanes.keys)
        self._first_starts.set(keys, first_start_reaching(*self.lanes.view(keys).times, np.full(len(keys), BEGINNING)))

    def _reserve(self) -> None:
        self._consumed.reserve(self.lanes.keys)
        self._first_starts.reserve(self.lanes.keys)


class _Tape(NamedTuple):
    """Some windows' members, laid out so that each window is a range of rows."""

    first_window: int
    event: Ints
    run: Ints
    first_row: Ints
    stop_row: Ints
    copies: Ints = NO_INTS


def _tapes(cut: Cut) -> Iterator[_Tape]:
    """The memberships are in event order. Where windows slide, they share rows; else each has copies of its own."""
    if not ranges_slide(cut.first, cut.stop):
        for base, bounds, members in Members(cut, Batch.empty(pa.schema([])), cut.event, NO_INTS, str).lists():
            event, run = cut.event[members], np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
            yield _Tape(base, event, run, bounds[:-1], bounds[1:], _next_copies(event))
        return
    first_row, stop_row = (np.searchsorted(edge, np.arange(len(cut)), "right") for edge in (cut.stop, cut.first))
    portions = np.cumsum(stop_row - first_row) // _MEMBERS_AT_ONCE
    for first, stop in itertools.pairwise([*run_starts(portions).nonzero()[0].tolist(), len(cut)]):
        base, rows = first_row[first], slice(first_row[first], stop_row[stop - 1])
        run = cut.group[np.minimum(cut.first[rows], len(cut) - 1)]
        yield _Tape(first, cut.event[rows], run, first_row[first:stop] - base, stop_row[first:stop] - base)


def _describe(place: Place, tape: _Tape, row: int) -> str:
    return f", {place(tape.first_window + int(np.searchsorted(tape.stop_row, row, 'right')))}"


def _among(rows: tuple[Ints, ...], others: tuple[Ints, ...]) -> Bools:
    known = Interner(len(others[0]))
    known.intern(*map(np.ascontiguousarray, others))
    return np.asarray(known.find(*map(np.ascontiguousarray, rows)) != ABSENT)


def _next_copies(event: Ints) -> Ints:
    order, copies = sort_order(event, np.zeros_like(event)), np.full(len(event), NO_ROW)
    is_same = event[order[1:]] == event[order[:-1]]
    copies[order[:-1][is_same]] = order[1:][is_same]
    return copies
