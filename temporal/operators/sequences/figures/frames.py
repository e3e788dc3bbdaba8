"""Which events a figure is computed for, and which ones it is computed from: its *frame*, as in SQL."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from temporal.model.batch import Batch
from temporal.model.columns import gather
from temporal.model.compiled import Ints, helper, kernel
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.sequences.figures.slots import SlotPool
from temporal.operators.state.rows import RowStore
from temporal.operators.state.run_searches import gallop
from temporal.operators.state.searches import saturating_add
from temporal.operators.state.sorted_runs import RunView

ALL_ROWS = 1 << 62
"""More rows than any key has."""


class Source(NamedTuple):
    """Some keys' events in place. By a place in the `view`, an admitted one has its slot in `slot_of`."""

    view: RunView
    payloads: RowStore
    slot_of: Ints
    pool: SlotPool
    only_points: bool
    describe: Callable[[int, int], str]
    """Names the event of a key with a start, for an error message."""

    def events(self, places: Ints, names: list[str] | None = None) -> Batch:
        end = None if self.only_points else gather(self.view.end, places)
        return Batch(
            gather(self.view.start, places), end, None, self.payloads.take(gather(self.view.ref, places), names)
        )


class Stretch:
    """Consecutive events of some keys: those of `keys[g]` have the places from `first[g]` up to `stop[g]`."""

    def __init__(self, source: Source, keys: Ints, first: Ints, stop: Ints) -> None:
        self.source, self.view, self.keys, self.first, self.stop = source, source.view, keys, first, stop
        self.start = _in_ranges(self.view.start, first, stop)

    def __len__(self) -> int:
        return len(self.start)

    @functools.cached_property
    def group(self) -> Ints:
        return np.arange(len(self.keys)).repeat(self.stop - self.first)

    @functools.cached_property
    def slots(self) -> Ints:
        return _in_ranges(self.source.slot_of, self.first, self.stop)

    @functools.cached_property
    def events(self) -> Batch:
        end = None if self.source.only_points else _in_ranges(self.view.end, self.first, self.stop)
        return Batch(self.start, end, None, self.source.payloads.take(_in_ranges(self.view.ref, self.first, self.stop)))

    def place(self, row: int) -> str:
        return self.source.describe(int(self.keys[self.group[row]]), int(self.start[row]))


class Frame(NamedTuple):
    """The members from `first` to `last` after an event, both included, counted in rows or else in ticks."""

    first: int
    last: int
    counts_rows: bool

    @classmethod
    def between(cls, before: int, after: int, closed: str, *, counts_rows: bool) -> "Frame":
        return cls(-before + (closed in ("right", "none")), after - (closed in ("left", "none")), counts_rows)

    def bounds(self, members: RunView, subjects: Stretch) -> tuple[Ints, Ints]:
        """For each subject, the places of its first member and of the one after its last."""
        runs = members.head, members.tail, subjects.first, subjects.stop
        if self.counts_rows:
            return _by_rows(*runs, self.first, self.last)
        return _by_time(members.start, *runs, subjects.start, self.first, self.last)

    def first_needed(self, members: RunView, since: Ints) -> Ints:
        """For each key, the place of the first member that a subject which starts at or after a time may need."""
        if self.counts_rows:
            return np.maximum(members.rows_from(since) + min(self.first, 0), members.head)
        return members.rows_from(shifted(since, min(self.first, 0)))


def shifted(times: Ints, ticks: int) -> Ints:
    """Moves bounds. The end of time stays."""
    return np.where(times == INFINITY, INFINITY, saturating_add(times, ticks)) if ticks else times


def starts_at(view: RunView, places: Ints) -> Ints:
    """For each key, the start of the row at a place, or `INFINITY` at its tail."""
    return np.where(places < view.tail, view.start.take(places, mode="clip"), INFINITY)


@kernel
def _in_ranges(values: Ints, first: Ints, stop: Ints) -> Ints:
    found, done = np.empty((stop - first).sum(), np.int64), 0
    for group in range(len(first)):
        for at in range(stop[group] - first[group]):
            found[np.uint64(done + at)] = values[np.uint64(first[group] + at)]
        done += stop[group] - first[group]
    return found


@kernel
def _by_rows(head: Ints, tail: Ints, first: Ints, stop: Ints, least: int, most: int) -> tuple[Ints, Ints]:
    count, done = (stop - first).sum(), 0
    low, high = np.empty(count, np.int64), np.empty(count, np.int64)
    for group in range(len(first)):
        own_head, own_tail, own_first = head[group], tail[group], first[group]
        for at in range(stop[group] - own_first):
            low[np.uint64(done + at)] = bound = min(max(own_first + at + least, own_head), own_tail)
            high[np.uint64(done + at)] = min(max(own_first + at + most + 1, bound), own_tail)
        done += stop[group] - own_first
    return low, high


@helper
def _moved(time: int, ticks: int) -> int:
    return min(time, INFINITY - ticks) + ticks if ticks >= 0 else max(time, BEGINNING - ticks) + ticks


@kernel
def _by_time(
    start: Ints, head: Ints, tail: Ints, first: Ints, stop: Ints, times: Ints, least: int, most: int
) -> tuple[Ints, Ints]:
    low, high, row = np.empty_like(times), np.empty_like(times), np.uint64(0)
    for group in range(len(first)):
        opens, closes, own_tail = head[group], head[group], tail[group]
        for _ in range(stop[group] - first[group]):
            low[row] = opens = gallop(start, opens, own_tail, _moved(times[row], least))
            high[row] = closes = gallop(start, closes, own_tail, _moved(times[row], max(least, most + 1)))
            row += np.uint64(1)
    return low, high
