"""`window(...).match(...)`: a calculator in which a window's result hangs on what the windows before it consumed."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from temporal.model.batch import Batch, Shape
from temporal.model.compiled import NO_INTS, Ints
from temporal.model.interner import ABSENT, Interner, find_among, occurrences
from temporal.model.ordering import run_starts, sort_order
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.base import Saved
from temporal.operators.patterns.bitmaps import packed
from temporal.operators.patterns.matcher import Matcher
from temporal.operators.patterns.tape import NO_ROW
from temporal.operators.state.saving import saved_events
from temporal.operators.state.searches import expand_ranges
from temporal.operators.state.sorted_runs import SortedRuns
from temporal.operators.user_code import ErrorLocator
from temporal.operators.windows.build import StoreFor, build_window
from temporal.operators.windows.members import Calculator, Members, Results
from temporal.operators.windows.operator import WindowOperator
from temporal.operators.windows.ranges import SliceView
from temporal.operators.windows.slices.saved import keyed_table
from temporal.operators.windows.slices.store import SliceStore
from temporal.operators.windows.slices.table import CHECKSUM
from temporal.operators.windows.slicing import SlicingOperator
from temporal.query.window_node import Window

MEMBERS_AT_ONCE = 1 << 21


def build_window_match(node: Window, upstream: Shape, emit: str, max_windows: int, workers: int) -> WindowOperator:
    def own_slices(store_for: StoreFor) -> SlicingOperator:
        assert node.pattern is not None
        matcher = Matcher(node.pattern, upstream, workers)
        store = store_for(matcher.stored(upstream.schema.names))
        return SlicingOperator(store, WindowMatches(store, matcher), matcher.prepared)

    return build_window(node, upstream, emit, max_windows, own_slices)


class WindowMatches(Calculator):
    """Matches in each window. Events that differ at most in their ends share a hash, and differ in `twin`."""

    depends_on_earlier_windows = True

    def __init__(self, store: SliceStore, matcher: Matcher) -> None:
        self.schema, self._store, self._matcher = matcher.schema, store, matcher
        self._first_starts = store.frontier.holds()
        self.holds = (self._first_starts,)
        # In the order in which the windows that consumed them become final.
        self._consumed = SortedRuns(("final_at", "final_at", "twin", "hash"))

    def receive(self, keys: Ints, changes: Batch) -> None:
        self._reserve()
        self._first_starts.bring_forward(keys, changes.start)

    def withdraw(self, keys: Ints, since: Ints) -> None:
        self._consumed.pop_from(keys, np.minimum(since, INFINITY - 1) + 1)

    def compute(self, members: Members) -> Results:
        _, keys, slices, windows = members
        group, _, hashes = self._held(slices)
        # Twins are counted from the longest, because the shortest are freed first.
        twins = occurrences(Interner(len(group)).intern(group[::-1].copy(), hashes[::-1].copy())[0])[::-1].copy()
        known = self._consumed.select(keys)
        is_consumed = find_among((group, hashes, twins), (known.group, known.hash, known.ref)) != ABSENT
        shift = np.cumsum(slices.tail - slices.head) - slices.tail  # from a row to its place among those held

        matcher, owners, results = self._matcher, [], []
        for tape in _window_rows(members):
            event = tape.rows + shift[tape.group]
            describe = functools.partial(_describe, members.place, tape)
            haystack = matcher.lay_out(
                members.events(tape.rows),
                np.arange(len(event)),
                describe,
                _next_copies(event) if tape.has_copies else NO_INTS,
            )
            opened = matcher.windows(haystack, tape.first_row, tape.stop_row)
            matches, _ = matcher.search(
                haystack, opened.attempts, np.ones_like(opened.is_full), packed(is_consumed[event])
            )
            window = tape.first_window + opened.owner
            owners.append(window[matches.attempt])
            results.append(matcher.results(haystack, matches, np.minimum(opened.end, windows.end[window])))

            consumes = matcher.consumes(matches)
            used, final_at = event[matches.rows[consumes]], windows.final_at[owners[-1][matches.owners[consumes]]]
            is_consumed[used] = True
            self._consumed.insert(keys[group[used]], final_at, final_at, twins[used], hashes[used])
        found = Batch.concatenate(results)
        return Results(found.payload, np.concatenate(owners), found.start, found.end)

    def forget(self, keys: Ints, settled: Ints, window_start: Ints) -> None:
        slices, known = self._store.order.view(keys), self._consumed.pop_from(keys, np.full(len(keys), BEGINNING))
        self._first_starts.set(keys, slices.starts_at(slices.head))
        if len(known.group):
            group, _, hashes = self._held(slices)
            is_kept = find_among((known.group, known.hash), (group, hashes)) != ABSENT
            self._consumed.insert(keys[known.group[is_kept]], *known.fields.compress(is_kept, axis=1))

    def earliest_result(self, cti: int) -> int:
        """A match starts with its first event, which may have started before the window."""
        return min(cti, self._first_starts.earliest)

    def stats(self) -> dict[str, object]:
        return self._matcher.stats()

    def state_rows(self) -> int:
        return len(self._consumed)

    def save(self) -> Saved:
        self._reserve()
        store, keys = self._store, self._store.keys.ids()
        known, (group, slots, hashes) = self._consumed.select(keys), self._held(store.order.view(keys))
        held = find_among((known.group, known.hash), (group, hashes))
        is_held = held != ABSENT
        events, fields = (
            store.events(slots[held[is_held]]),
            {"final_at": known.start[is_held], "twin": known.ref[is_held]},
        )
        return {"consumed": keyed_table(store, keys[known.group[is_held]], events, **fields)}

    def load(self, saved: Saved) -> None:
        store = self._store
        self._reserve()
        self._first_starts.wake(store.keys.ids())
        for keys, events, (final_at, twin) in saved_events(
            store.keys, store.layout.schema, saved["consumed"], "final_at", "twin"
        ):
            self._consumed.insert(keys, final_at, final_at, twin, store.hashes(events))

    def _held(self, slices: SliceView) -> tuple[Ints, Ints, Ints]:
        """The group, slot and hash of every event."""
        group, rows = expand_ranges(slices.head, slices.tail)
        return group, slices.slot[rows], self._store.table[CHECKSUM][slices.slot[rows]]

    def _reserve(self) -> None:
        self._consumed.reserve(self._store.keys.capacity)
        self._first_starts.reserve(self._store.keys.capacity)


class _WindowRows(NamedTuple):
    """Some windows' members, laid out so that each window is a range of them."""

    first_window: int
    rows: Ints
    group: Ints
    first_row: Ints
    stop_row: Ints
    has_copies: bool = False


def _window_rows(members: Members) -> Iterator[_WindowRows]:
    """Where windows slide, they share their members; else each has copies of its own."""
    windows = members.windows
    group, low, high = windows.group, windows.low, windows.high
    if len(windows.carried.row) or not (run_starts(group)[1:] | ((np.diff(low) >= 0) & (np.diff(high) >= 0))).all():
        for first, bounds, rows in members.rows():
            run = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
            yield _WindowRows(first, rows, group[first + run], bounds[:-1], bounds[1:], has_copies=True)
        return
    portions = np.cumsum(high - low) // MEMBERS_AT_ONCE
    for first, stop in itertools.pairwise([*run_starts(portions).nonzero()[0].tolist(), len(windows)]):
        own, lows, highs = group[first:stop], low[first:stop], high[first:stop]
        new_from = np.where(run_starts(own), lows, np.maximum(lows, np.roll(highs, 1)))
        (window, rows), stop_row = expand_ranges(new_from, highs), np.cumsum(highs - new_from)
        yield _WindowRows(first, rows, own[window], stop_row - (highs - lows), stop_row)


def _describe(place: ErrorLocator, tape: _WindowRows, row: int) -> str:
    return f", {place(tape.first_window + int(np.searchsorted(tape.stop_row, row, 'right')))}"


def _next_copies(event: Ints) -> Ints:
    order, copies = sort_order(event, np.zeros_like(event)), np.full(len(event), NO_ROW)
    is_same = event[order[1:]] == event[order[:-1]]
    copies[order[:-1][is_same]] = order[1:][is_same]
    return copies
