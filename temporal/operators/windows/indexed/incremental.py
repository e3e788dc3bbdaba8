"""Hands an incremental module just the events that came and went, at a cost that does not grow with its windows.

Its states follow from the stored events, so they are never saved: after a restore each is built again when first read.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

import udm
from temporal.model.batch import Batch
from temporal.model.compiled import Bools, Ints, MutableBools, MutableIntTable, grown, kernel
from temporal.model.ordering import run_starts, sort_order
from temporal.model.time import BEGINNING
from temporal.operators.module_calls import IncrementalCalls
from temporal.operators.module_input import ModuleInput
from temporal.operators.state.searches import expand_ranges
from temporal.operators.user_code import failure
from temporal.operators.windows.assigners.base import membership_spans
from temporal.operators.windows.indexed.invoker import ModuleInvoker
from temporal.operators.windows.indexed.window_index import WindowIndex, WindowState
from temporal.operators.windows.members import Members
from temporal.operators.windows.ranges import Carried
from temporal.operators.windows.slices.store import SliceStore
from temporal.operators.windows.slices.table import KEY


class StatePerWindow(ModuleInvoker):
    """For windows that are revised, and whose spans say which events are `members`."""

    _calls: IncrementalCalls

    def __init__(
        self, feed: ModuleInput, clip: str, clock: udm.Clock, finish: Callable[[Any], Any], members: str
    ) -> None:
        super().__init__(feed, clip, clock, finish)
        self._members, self._index = members, WindowIndex()

    def receive(self, keys: Ints, changes: Batch) -> None:
        rows = np.flatnonzero(self.feed.takes(changes)) if self._index else keys[:0]
        for key, own in _by_key(keys, rows):
            if key in self._index:
                self._note(key, self.feed.narrowed(changes).take(own))

    def results(self, members: Members) -> list[Any]:
        windows, calls, results = members.windows, self._calls, list[Any]()
        spans = list(
            zip(members.keys[windows.group].tolist(), windows.start.tolist(), windows.end.tolist(), strict=True)
        )
        is_new = np.array([self._index.get(*span) is None for span in spans])
        lists = (each.where(self.feed.takes(each.events)) for each in members.only(is_new).lists(self.feed.names))
        news = (each.events.slice(a, b - a) for each in lists for a, b in itertools.pairwise(each.bounds.tolist()))
        try:
            for (key, start, end), last in zip(spans, self._windows(windows.start, windows.end), strict=True):
                if (window := self._index.get(key, start, end)) is None:
                    events = next(news)
                    self._index.add(key, window := WindowState(start, end, _NO_STATE, len(events), [events]))
                if window.size:
                    window.state = calls.create_state(*last) if window.state is _NO_STATE else window.state
                    for update, batches in (("add", window.added), ("remove", window.removed)):
                        if count := sum(map(len, batches)):
                            events = self._seen_in(window, Batch.concatenate(batches))
                            window.state = calls.update(update, window.state, self.feed.slicer(events)(0, count), *last)
                    window.added, window.removed = [], []
                results.append(self._finish(next(calls.results)(window.state, *last)) if window.size else None)
        except Exception as error:
            raise failure(self.feed.name, members.place(len(results)), error) from error
        return results

    def forget(self, keys: Ints, settled: Ints, window_start: Ints) -> None:
        for key, *bounds in zip(
            keys.tolist(), settled.tolist(), np.minimum(window_start, settled).tolist(), strict=True
        ):
            if key in self._index:
                self._index.discard_before(key, *bounds)

    def state_rows(self) -> int:
        return len(self._index)

    def _seen_in(self, window: WindowState, events: Batch) -> Batch:
        return self._clipped(events, np.array([0, len(events)]), np.array([window.start]), np.array([window.end]))

    def _note(self, key: int, changes: Batch) -> None:
        before, after = (Batch(changes.start, end, None, changes.payload) for end in (changes.was, changes.end))
        spans = [
            (*membership_spans(self._members, each.start, each.end), each.end > each.start) for each in (before, after)
        ]
        for window in self._index.overlapping(key, changes.extent[0], int(np.maximum(before.end, after.end).max())):
            was, now = (
                exists & (low < high) & (low < window.end) & (high > window.start) for low, high, exists in spans
            )
            is_same = was & now
            if self._module.time_sensitive:
                is_same &= np.equal(*(self._seen_in(window, each).end for each in (before, after)))
            for batches, events, differs, sign in ((window.added, after, now, 1), (window.removed, before, was, -1)):
                if len(events := events.where(differs & ~is_same)):
                    batches.append(events)
                    window.size += sign * len(events)


class RollingState(ModuleInvoker):
    """For a time-insensitive module on windows that events move: each key has one state, rolled from window to window.

    That serves splits and merges without copying a state. Each slice has a flag that says whether the state holds it.
    """

    _calls: IncrementalCalls

    def __init__(self, feed: ModuleInput, finish: Callable[[Any], Any], store: SliceStore) -> None:
        super().__init__(feed, "none", udm.Clock(), finish)
        self._store, self._states, self._freed = store, dict[int, tuple[Any, int]](), dict[int, list[Batch]]()
        self._is_held, self._carried = np.zeros(0, np.bool_), np.zeros((0, 2), np.int64)
        self._keys = np.zeros((0, 3), np.int64)
        """For each key: how many slices its state holds, and two times between which it holds every one that starts."""
        store.on_release.append(self._release)

    def receive(self, keys: Ints, changes: Batch) -> None:
        self._reserve()
        is_insert = changes.was == changes.start
        np.minimum.at(self._keys[:, _CORE_END], keys[is_insert], changes.start[is_insert])

    def results(self, members: Members) -> list[Any]:
        window, rows, enters = self._deltas(members)
        events = members.events(rows, self.feed.names)
        takes, steps = self.feed.takes(events), list[Any]()
        for kept in (takes & ~enters, takes & enters):
            sizes = np.bincount(window[kept], minlength=len(members.windows))
            steps += self.feed.slicer(events.where(kept)), sizes.tolist()
        (leaving, lefts, entering, entereds), calls, results = steps, self._calls, list[Any]()
        add, remove, finish, left_at, entered_at = calls.add, calls.remove, self._finish, 0, 0
        counts = np.bincount(members.windows.group, minlength=len(members.keys))
        changes = zip(lefts, entereds, calls.results, strict=False)
        try:
            for key, count in zip(members.keys[counts > 0].tolist(), counts[counts > 0].tolist(), strict=True):
                (state, size), freed = self._states.get(key, (None, 0)), self._freed.pop(key, ())
                for each in freed if size else ():
                    state = calls.update("remove", state, self.feed.slicer(each)(0, len(each)))
                for left, entered, result in itertools.islice(changes, count):
                    if left:
                        size, left_at = size - left, left_at + left
                        if size and (state := remove(state, leaving(left_at - left, left_at))) is None:
                            calls.require_no_state("remove")
                    if entered:
                        state = add(state if size else calls.create_state(), entering(entered_at, entered_at + entered))
                        size, entered_at = size + entered, entered_at + entered
                        if state is None:
                            calls.require_no_state("add")
                    results.append(finish(result(state)) if size else None)
                self._states[key] = state, size
        except Exception as error:
            raise failure(self.feed.name, members.place(len(results)), error) from error
        return results

    def can_do_without(self, slots: Ints) -> Bools:
        self._reserve()
        return self._is_held[slots]

    def state_rows(self) -> int:
        return len(self._states)

    def _reserve(self) -> None:
        capacity = self._store.table.capacity
        self._is_held, self._carried = grown(self._is_held, capacity, False), grown(self._carried, capacity, 0)
        self._keys = grown(self._keys, self._store.keys.capacity, 0)

    def _deltas(self, members: Members) -> tuple[Ints, Ints, Bools]:
        """In order of window: each row that enters or leaves the state there, and whether it enters."""
        self._reserve()
        _, keys, slices, windows = members
        group, low, high = windows.group, windows.low, windows.high
        carried = Carried(*(field[windows.carried.first < windows.carried.stop] for field in windows.carried))
        is_first = run_starts(group)
        core_low = np.clip(slices.rows_after(self._keys[keys, _CORE_START])[group], low, high).clip(slices.head[group])
        core_high = np.maximum(np.minimum(slices.rows_from(self._keys[keys, _CORE_END])[group], high), core_low)
        # A key's first window is compared with the flags outside the core, and each other with the window before it.
        ranges = [(slices.head[group], core_low, low), (core_high, slices.tail[group], high)]
        suspects = [
            expand_ranges(
                np.where(is_first, first, np.minimum(own, last)), np.where(is_first, stop, np.maximum(own, last))
            )
            for first, stop, own in ranges
            for last in [np.roll(own, 1)]
        ]
        ends_within = ~np.append(is_first, True)[carried.stop]
        suspects += [(carried.first, carried.row), (carried.stop[ends_within], carried.row[ends_within])]
        window, rows = map(np.concatenate, zip(*suspects, strict=True))
        order = sort_order(window, rows)
        deltas = _flip(
            self._is_held, self._carried, slices.start, slices.slot, low, high, *carried, window[order], rows[order]
        )
        np.add.at(self._keys[:, _HELD], keys[group[deltas[0]]], 2 * deltas[2] - 1)
        is_last = np.roll(is_first, -1)
        own, low, high = keys[group[is_last]], low[is_last], high[is_last]
        self._keys[own, _CORE_START] = slices.start.take(low, mode="clip")
        self._keys[own, _CORE_END] = np.where(low < high, slices.start.take(high - 1, mode="clip"), BEGINNING)
        return deltas

    def _release(self, slots: Ints) -> None:
        """A state is told of its freed events when it is next read, and is dropped if it has no others."""
        self._reserve()
        slots = slots[self._is_held[slots]]
        keys, self._is_held[slots] = self._store.table[KEY][slots], False
        np.subtract.at(self._keys[:, _HELD], keys, 1)
        goes_on = self._keys[keys, _HELD] > 0
        for key in np.unique(keys[~goes_on]).tolist():
            del self._states[key]
            self._keys[key, _CORE_END] = self._keys[key, _CORE_START] = 0
            self._freed.pop(key, None)
        events = self._store.events(slots[goes_on], self.feed.names)
        for key, rows in _by_key(keys[goes_on], np.flatnonzero(self.feed.takes(events))):
            self._freed.setdefault(key, []).append(events.take(rows))
            self._states[key] = self._states[key][0], self._states[key][1] - len(rows)


_NO_STATE = object()
_HELD, _CORE_START, _CORE_END = range(3)


def _by_key(keys: Ints, rows: Ints) -> list[tuple[int, Ints]]:
    """Each distinct key of these rows, and its rows."""
    rows = rows[np.argsort(keys[rows], kind="stable")]
    firsts = np.flatnonzero(run_starts(keys[rows]))
    return list(zip(keys[rows[firsts]].tolist(), np.split(rows, firsts[1:]), strict=False))


@kernel
def _flip(
    is_held: MutableBools,
    carried: MutableIntTable,
    start: Ints,
    slot: Ints,
    low: Ints,
    high: Ints,
    carried_row: Ints,
    first: Ints,
    stop: Ints,
    window: Ints,
    rows: Ints,
) -> tuple[Ints, Ints, Bools]:
    """Makes each suspect's flag say whether it is in its window, and keeps those that change. `carried` stays zero."""
    for at in range(len(carried_row)):
        carried[slot[carried_row[at]], 0], carried[slot[carried_row[at]], 1] = first[at], stop[at]
    windows, changed, enters, count = np.empty_like(rows), np.empty_like(rows), np.empty(len(rows), np.bool_), 0
    for at in range(len(rows)):
        own, row = window[at], rows[at]
        is_member = low[own] <= row < high[own] or carried[slot[row], 0] <= own < carried[slot[row], 1]
        if is_member != is_held[slot[row]] and start[row] != BEGINNING:  # a summary stands for slices that are held
            is_held[slot[row]] = is_member
            windows[count], changed[count], enters[count], count = own, row, is_member, count + 1
    for row in carried_row:
        carried[slot[row], 0] = carried[slot[row], 1] = 0
    return windows[:count], changed[:count], enters[:count]
