"""Calls a user's module for each window: with all its members, or with those that came and went."""

import enum
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

import udm
from temporal.model.batch import Batch
from temporal.model.compiled import Ints
from temporal.model.difference import unclaimed
from temporal.model.interner import ABSENT, pair_up
from temporal.model.ordering import run_starts
from temporal.operators.base import Saved
from temporal.operators.feeds import Feed
from temporal.operators.module_calls import IncrementalCalls, returning
from temporal.operators.user_code import failure
from temporal.operators.windows.members import Members, clipped
from temporal.operators.windows.window_index import Entry, WindowIndex


class Host:
    """For a module that is not incremental. `finish` reads a result while errors still have a window."""

    def __init__(self, feed: Feed, clip: str, ticks_per_second: int | None, finish: Callable[[Any], Any]) -> None:
        self.feed, self._module = feed, feed.module
        self._clip, self._ticks_per_second, self._finish = clip, ticks_per_second, finish
        self.index = WindowIndex()
        self._current = 0

    def results(self, members: Members) -> list[Any]:
        """One for each window. That of a window with no values is None, without a call."""
        narrowed = self.feed.narrowed(members.events)
        members = Members(members.cut, narrowed, members.marks, members.keys, members.place)
        results: list[Any] = [None] * len(members.cut)
        try:
            self._compute(members.where(self.feed.takes(narrowed)), results)
        except Exception as error:
            raise failure(self.feed.name, members.place(self._current), error) from error
        return results

    def forget(self, keys: Ints, settled: Ints, window_start: Ints) -> None:
        pass

    def load(self, saved: Saved) -> None:
        pass

    def _compute(self, members: Members, results: list[Any]) -> None:
        compute = returning(self._module.compute_result, "compute_result")
        finish, last_arguments = self._finish, self._last_arguments(members)
        for base, bounds, rows in members.lists():
            sliced = self.feed.slicer(self._listed(members, base, bounds, rows))
            for self._current, (first, stop) in enumerate(itertools.pairwise(bounds.tolist()), base):
                if first < stop:
                    results[self._current] = finish(compute(sliced(first, stop), *last_arguments[self._current]))

    def _listed(self, members: Members, base: int, bounds: Ints, rows: Ints) -> Batch:
        events = members.events.take(rows)
        if not self._module.time_sensitive:
            return events
        window = np.repeat(np.arange(base, base + len(bounds) - 1), np.diff(bounds))
        return clipped(events, self._clip, members.cut.start[window], members.cut.end[window])

    def _last_arguments(self, members: Members) -> list[tuple[udm.Window, ...]]:
        if not self._module.time_sensitive:
            return [()] * len(members.cut)
        spans = zip(members.cut.start.tolist(), members.cut.end.tolist(), strict=True)
        return [(udm.Window(start, end, self._ticks_per_second),) for start, end in spans]


class Reuse(enum.Enum):
    """Where an incremental module's state for a window comes from."""

    NEVER = enum.auto()
    """Each window is computed once."""
    OWN = enum.auto()
    """From the last time that this window was computed."""
    NEIGHBOUR = enum.auto()
    """It is rolled on from the window before, which serves splits and merges without copying a state."""


class IncrementalHost(Host):
    def __init__(
        self, feed: Feed, clip: str, ticks_per_second: int | None, finish: Callable[[Any], Any], reuse: Reuse
    ) -> None:
        super().__init__(feed, clip, ticks_per_second, finish)
        self._reuse, self._calls = reuse, IncrementalCalls(feed.module, finish)

    def forget(self, keys: Ints, settled: Ints, window_start: Ints) -> None:
        if self.index:
            # The last settled window stays while the next may want to roll on from it.
            last_end = np.minimum(settled, window_start - 1) if self._reuse is Reuse.NEIGHBOUR else settled
            for key, time in zip(
                keys.tolist(), np.where(settled == udm.INFINITY, settled, last_end).tolist(), strict=True
            ):
                self.index.discard_through(key, time)

    def load(self, saved: Saved) -> None:
        self.index.load(saved, for_neighbours=self._reuse is Reuse.NEIGHBOUR)

    def _compute(self, members: Members, results: list[Any]) -> None:
        (self._roll if self._reuse is Reuse.NEIGHBOUR else self._update_each)(members, results)

    def _update_each(self, members: Members, results: list[Any]) -> None:
        cut, module, last_arguments = members.cut, self._calls, self._last_arguments(members)
        spans = list(zip(members.keys[cut.group].tolist(), cut.start.tolist(), cut.end.tolist(), strict=True))
        for base, bounds, rows in members.lists():
            events, marks = self._listed(members, base, bounds, rows), members.marks[rows]
            if self._module.time_sensitive:
                marks = marks ^ events.end
            sliced = self.feed.slicer(events) if self._reuse is Reuse.NEVER else None
            for self._current, (first, stop) in enumerate(itertools.pairwise(bounds.tolist()), base):
                (key, start, end), last = spans[self._current], last_arguments[self._current]
                previous = self.index.pop(key, start, end)
                if first == stop:
                    continue
                if sliced:
                    state = module.add(module.create_state(*last), sliced(first, stop), *last)
                else:
                    # A copy, since a slice would keep the other windows' members alive.
                    entry = Entry(start, end, None, events.take(np.arange(first, stop)), marks[first:stop].copy())
                    entry.state = state = self._state_for(entry.members, entry.marks, previous, last)
                    self.index.put(key, entry, for_neighbours=False)
                results[self._current] = module.result(state, *last)

    def _roll(self, members: Members, results: list[Any]) -> None:
        cut, module, windows = members.cut, self._calls, np.arange(len(members.cut) + 1)
        by_first, by_stop = np.argsort(cut.first, kind="stable"), np.argsort(cut.stop, kind="stable")
        entering, leaving = (self.feed.slicer(members.events.take(rows)) for rows in (by_first, by_stop))
        entered = [0, *np.searchsorted(cut.first[by_first], windows, "right").tolist()]
        left = [0, *np.searchsorted(cut.stop[by_stop], windows, "right").tolist()]
        bounds = [*run_starts(cut.group).nonzero()[0].tolist(), len(cut)]

        for first, stop in itertools.pairwise(bounds):
            key, state = int(members.keys[cut.group[first]]), None
            previous = self.index.pop_neighbour(key, int(cut.start[first]), int(cut.end[stop - 1]))
            for self._current in range(first, stop):
                at = self._current
                if entered[at + 1] == left[at + 1]:
                    continue
                if at == first and previous:
                    rows = by_first[entered[at] : entered[at + 1]]
                    state = self._state_for(members.events.take(rows), members.marks[rows], previous, ())
                else:
                    if entered[at] == left[at + 1]:  # no member stays
                        state = module.create_state()
                    elif left[at] < left[at + 1]:
                        state = module.remove(state, leaving(left[at], left[at + 1]))
                    if entered[at] < entered[at + 1]:
                        state = module.add(state, entering(entered[at], entered[at + 1]))
                results[at] = module.result(state)
            rows = by_stop[left[stop] : left[stop + 1]]
            if len(rows):
                span = int(cut.start[stop - 1]), int(cut.end[stop - 1])
                self.index.put(
                    key, Entry(*span, state, members.events.take(rows), members.marks[rows]), for_neighbours=True
                )

    def _state_for(self, events: Batch, marks: Ints, previous: Entry | None, last: tuple[udm.Window, ...]) -> Any:
        module = self._calls
        if previous is None:
            state = module.create_state(*last)
        else:
            state, partners = previous.state, pair_up((marks,), (previous.marks,))
            gone, events = (
                previous.members.where(unclaimed(partners, len(previous.marks))),
                events.where(partners == ABSENT),
            )
            if len(gone):
                state = module.remove(state, self.feed.slicer(gone)(0, len(gone)), *last)
        if len(events):
            state = module.add(state, self.feed.slicer(events)(0, len(events)), *last)
        return state
