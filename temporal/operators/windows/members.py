"""What a calculator is given, and what it gives back."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from temporal.model.batch import Batch
from temporal.model.columns import Columns, gather
from temporal.model.compiled import NO_INTS, Bools, Ints
from temporal.model.fingerprints import mixed
from temporal.model.time import INFINITY
from temporal.operators.base import Saved
from temporal.operators.state.timers import TimerQueue
from temporal.operators.user_code import ErrorLocator
from temporal.operators.windows.ranges import SliceView, WindowRanges
from temporal.operators.windows.slices.store import SliceStore
from temporal.operators.windows.slices.table import CHECKSUM

PAIRS_AT_ONCE = 1 << 19


def parts_of_lists(sizes: Ints) -> Iterator[tuple[int, int]]:
    """Divides lists of these sizes into ranges that have about `PAIRS_AT_ONCE` members."""
    bounds, first = np.append(0, np.cumsum(sizes)), 0
    while first < len(sizes):
        stop = max(int(np.searchsorted(bounds, bounds[first] + PAIRS_AT_ONCE, "right")) - 1, first + 1)
        yield first, stop
        first = stop


class MemberLists(NamedTuple):
    """Window w spans `start[w]` to `end[w]`, and has the events from `bounds[w]` up to `bounds[w + 1]`, in order."""

    start: Ints
    end: Ints
    bounds: Ints
    events: Batch
    place: ErrorLocator

    def where(self, keep: Bools) -> "MemberLists":
        if keep.all():
            return self
        return self._replace(bounds=np.append(0, np.cumsum(keep))[self.bounds], events=self.events.where(keep))


class Members(NamedTuple):
    """Windows to compute, over the slices of some keys."""

    store: SliceStore
    keys: Ints
    slices: SliceView
    windows: WindowRanges

    def place(self, window: int) -> str:
        span, key = (self.windows.start[window], self.windows.end[window]), self.keys[self.windows.group[window]]
        return self.store.keys.describe_window(self.store.clock, *span, key)

    def events(self, rows: Ints, names: list[str] | None = None) -> Batch:
        return self.store.events(gather(self.slices.slot, rows), names)

    def only(self, keep: Bools) -> "Members":
        return self._replace(windows=self.windows.only(keep))

    def rows(self) -> Iterator[tuple[int, Ints, Ints]]:
        """For some windows at a time: the first of them, the bounds of each one's list, and the rows in the lists."""
        for first, stop in parts_of_lists(self.windows.sizes()):
            yield first, *self.windows.members(first, stop)

    def lists(self, names: list[str]) -> Iterator[MemberLists]:
        """A running result has its whole window's span, and a member that is alive at its start lasts to the end."""
        windows = self.windows
        for first, bounds, rows in self.rows():
            own, events = slice(first, first + len(bounds) - 1), self.events(rows, names)
            start, end = windows.start[own], windows.end[own]
            if len(windows.closes):
                has_ended = events.end <= start.repeat(sizes := np.diff(bounds))
                start, end = windows.opens[own], windows.closes[own]
                events = Batch(events.start, np.where(has_ended, events.end, end.repeat(sizes)), None, events.payload)
            yield MemberLists(start, end, bounds, events, functools.partial(self._place_from, first))

    def ended_checksums(self) -> Ints:
        """For each window, a hash of the members that have ended by its start, with their ends."""
        sums = [NO_INTS]
        for first, bounds, rows in self.rows():
            end, start = gather(self.slices.end, rows), self.windows.start[first : first + len(bounds) - 1]
            hashes = mixed(self.store.table[CHECKSUM][gather(self.slices.slot, rows)], end)
            sums.append(np.diff(np.append(0, np.cumsum(hashes * (end <= start.repeat(np.diff(bounds)))))[bounds]))
        return np.concatenate(sums)

    def _place_from(self, first: int, window: int) -> str:
        return self.place(first + window)


class Results(NamedTuple):
    """Result rows. Without `window` there is one for each window; without lifetimes, the window sets them."""

    payload: Columns
    window: Ints | None = None
    start: Ints | None = None
    end: Ints | None = None


class Calculator:
    """Computes results from the members of windows. The other methods are for one that keeps state of its own."""

    schema: pa.Schema
    holds: tuple[TimerQueue, ...] = ()
    """For each key, what `earliest_result` says of all."""
    depends_on_earlier_windows = False
    """Whether a window whose members are as they were can still have another result."""

    def compute(self, members: Members) -> Results:
        raise NotImplementedError

    def receive(self, keys: Ints, changes: Batch) -> None:
        """Told of changes before the store is."""

    def withdraw(self, keys: Ints, since: Ints) -> None:
        """Told that the windows which are final after `since` are about to be revised."""

    def can_do_without(self, slots: Ints) -> Bools:
        """Which of these slices, being in every window for a long while, may hide behind a summary."""
        return np.zeros(len(slots), np.bool_)

    def forget(self, keys: Ints, settled: Ints, window_start: Ints) -> None:
        """Told, once slices were freed, how far each key is settled and where its first unsettled window starts."""

    def earliest_result(self, cti: int) -> int:
        """A bound on the output CTI, where a result can start before its window."""
        return INFINITY

    def state_rows(self) -> int:
        return 0

    def stats(self) -> dict[str, object]:
        return {}

    def save(self) -> Saved:
        return {}

    def load(self, saved: Saved) -> None:
        pass
