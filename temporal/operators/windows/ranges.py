"""What an assigner reads and what it gives: each key's slices in time order, and windows as ranges of them.

    slices     [0 ........... 7)  [3,4)  [5,6)  [8,9)
    window                     [3 ......... 8)
    members    carried            low           high

The slices that start in a window are one range, so a window costs the same however many they are. Those that
started earlier and are still alive are *carried*, each through a run of consecutive windows.
"""

from typing import NamedTuple

import attrs
import numpy as np

from temporal.model.compiled import NO_INTS, Bools, Ints, kernel
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.state.run_searches import first_from, first_rows_from, gallop
from temporal.operators.state.searches import expand_ranges, saturating_add


class SliceView(NamedTuple):
    """Some keys' slices in place. Group g has the rows from `head[g]` up to `tail[g]`, in order of their starts."""

    start: Ints
    end: Ints
    head: Ints
    tail: Ints
    slot: Ints
    rank: Ints
    """Where the store counts events, distinct starts or delimiters: how many come before each row."""
    total: Ints
    """That count for each group's tail."""
    first: Ints
    """By slot: the start of a slice's first event, or of the slice if nobody needs it exactly."""
    last: Ints
    """By slot, likewise: where a session's gap begins, which is the greatest end, or start of a point."""
    longest: int
    """No slice lasts longer."""
    origin: Ints = NO_INTS
    """Where each group's first slice ever would be, from which the nodes of its tree are aligned."""

    @property
    def times(self) -> tuple[Ints, Ints, Ints, Ints]:
        return self.start, self.end, self.head, self.tail

    def rows_from(self, times: Ints, group: Ints = NO_INTS) -> Ints:
        """For each group, or each of these, the first row that starts at or after a time."""
        return first_rows_from(self.start, self.head, self.tail, times, group)

    def rows_after(self, times: Ints) -> Ints:
        return self.rows_from(saturating_add(times, 1))

    def starts_at(self, rows: Ints) -> Ints:
        """The start of a row for each group, or `INFINITY` outside its slices."""
        return np.where((rows >= self.head) & (rows < self.tail), self.start.take(rows, mode="clip"), INFINITY)

    def ranks_at(self, rows: Ints) -> Ints:
        return np.where(rows < self.tail, self.rank.take(rows, mode="clip"), self.total)

    def rows_ranked(self, ranks: Ints, group: Ints = NO_INTS) -> Ints:
        """The first row whose rank is at least this."""
        return first_rows_from(self.rank, self.head, self.tail, ranks, group)

    def reaching(self, times: Ints) -> "SliceView":
        """Without the rows that are sure to end before these times."""
        if self.longest == INFINITY:
            return self
        return self._replace(head=self.rows_from(saturating_add(times, -self.longest)))


class Carried(NamedTuple):
    """Row `row[i]` is a member of the windows from `first[i]` up to `stop[i]`, outside their ranges."""

    row: Ints = NO_INTS
    first: Ints = NO_INTS
    stop: Ints = NO_INTS


@attrs.define(eq=False)
class WindowRanges:
    """Windows, in order of query, group and time, with their members."""

    group: Ints
    start: Ints
    end: Ints
    low: Ints
    high: Ints
    final_at: Ints = attrs.field(default=attrs.Factory(lambda self: self.end, takes_self=True))
    """The settled time from which each can no longer change."""
    opens: Ints = attrs.field(default=attrs.Factory(lambda self: self.start, takes_self=True))
    """Where the whole window starts, of which a running result is a piece."""
    closes: Ints = NO_INTS
    """For a running result: where the whole window ends, as far as is known at the piece's start."""
    query: Ints = NO_INTS
    """Whose each window is, where one assigner serves several queries."""
    checksum: Ints = NO_INTS
    carried: Carried = attrs.field(factory=Carried)

    def __len__(self) -> int:
        return len(self.group)

    @classmethod
    def by_span(cls, slices: SliceView, group: Ints, start: Ints, end: Ints) -> "WindowRanges":
        return cls(group, start, end, slices.rows_from(start, group), slices.rows_from(end, group))

    def sizes(self) -> Ints:
        """How many slices each window has."""
        return self.high - self.low + self.carried_totals(NO_INTS)

    def carried_totals(self, weights: Ints) -> Ints:
        """For each window, the wrapping sum of a weight for each carried row, or else their number."""
        return _totals(self.carried.first, self.carried.stop, weights, len(self))

    def only(self, keep: Bools) -> "WindowRanges":
        if np.count_nonzero(keep) == len(keep):
            return self
        kept = keep.nonzero()[0]
        *fields, carried = attrs.astuple(self, recurse=False)
        narrowed = Carried(*_narrow(keep, *carried)) if len(carried.row) else carried
        return WindowRanges(*(field[kept] if len(field) else field for field in fields), narrowed)  # type: ignore[call-arg]

    def members(self, first: int, stop: int) -> tuple[Ints, Ints]:
        """Spells out some windows' members in the order of the rows: the bounds of each one's list, and the rows."""
        return _spell_out(self.low[first:stop], self.high[first:stop], *self.carried, first)

    def with_earlier_rows(self, slices: SliceView) -> "WindowRanges":
        """Adds the rows that start before a window and overlap it."""
        if slices.longest > 1 and len(self):
            self.carried = self._carried(slices, by_end=False)
        return self

    def by_last_ticks(self, slices: SliceView) -> "WindowRanges":
        """Makes the rows whose last tick lies in a window its members."""
        self.low = self.high = slices.head[self.group]
        self.carried = self._carried(slices, by_end=True)
        return self

    def _carried(self, slices: SliceView, *, by_end: bool) -> Carried:
        windows = self.group, self.query, self.opens, self.end, self.low
        return Carried(*_carried(*slices.times, slices.slot, slices.first, slices.longest, *windows, by_end))


def last_tick_view(slices: SliceView) -> SliceView:
    """The slices that end, as points at their last ticks, ranked by distinct tick. It is for listing windows only."""
    group, rows = expand_ranges(slices.head, slices.tail)
    is_closed = slices.end[rows] != INFINITY
    group, end = group[is_closed], slices.end[rows[is_closed]]
    end = end[np.lexsort((end, group))]
    bounds = np.searchsorted(group, np.arange(len(slices.head) + 1))
    end = np.append(end, INFINITY)  # so that no array is empty
    rank = np.cumsum(np.diff(end, prepend=end[0]) != 0)
    head, tail = bounds[:-1], bounds[1:]
    return SliceView(end - 1, end, head, tail, NO_INTS, rank, rank[tail - 1] + 1, NO_INTS, NO_INTS, 1)


@kernel
def _carried(
    start: Ints,
    end: Ints,
    head: Ints,
    tail: Ints,
    slot: Ints,
    first_start: Ints,
    longest: int,
    group: Ints,
    query: Ints,
    opens: Ints,
    closes: Ints,
    low: Ints,
    by_end: bool,
) -> tuple[Ints, Ints, Ints]:
    """Each run of windows of one query and group is matched with the rows that can reach into it."""
    runs, count, room = np.empty((len(group), 4), np.int64), 0, 0
    for window in range(len(group)):
        own = group[window]
        if not window or own != group[window - 1] or (len(query) and query[window] != query[window - 1]):
            earliest = (
                opens[window] - longest if longest != INFINITY and opens[window] > BEGINNING + longest else BEGINNING
            )
            runs[count, 0], runs[count, 2] = window, first_from(start, head[own], tail[own], earliest)
            count += 1
        runs[count - 1, 1], runs[count - 1, 3] = window + 1, tail[own] if by_end else low[window]
    for run in range(count):
        room += max(runs[run, 3] - runs[run, 2], 0)
    rows, firsts, stops = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room, np.int64)
    found = 0
    for run in range(count):
        beyond = runs[run, 0]
        for row in range(runs[run, 2], runs[run, 3]):
            if by_end:
                first = (
                    first_from(closes, runs[run, 0], runs[run, 1], end[row]) if end[row] != INFINITY else runs[run, 1]
                )
            else:
                first = beyond = gallop(low, beyond, runs[run, 1], row + 1)
                if first_start[slot[row]] > start[row]:
                    first = gallop(closes, first, runs[run, 1], first_start[slot[row]] + 1)
            rows[found], firsts[found], stops[found] = row, first, gallop(opens, first, runs[run, 1], end[row])
            found += first < stops[found]
    return rows[:found], firsts[:found], stops[:found]


@kernel
def _totals(first: Ints, stop: Ints, weights: Ints, windows: int) -> Ints:
    steps = np.zeros(windows + 1, np.uint64)
    for row in range(len(first)):
        weight = np.uint64(weights[row] if len(weights) else 1)
        steps[np.uint64(first[row])] += weight
        steps[np.uint64(stop[row])] -= weight
    totals, total = np.empty(windows, np.int64), np.uint64(0)
    for window in range(windows):
        total += steps[window]
        totals[window] = total
    return totals


@kernel
def _narrow(keep: Bools, row: Ints, first: Ints, stop: Ints) -> tuple[Ints, Ints, Ints]:
    kept_before = np.zeros(len(keep) + 1, np.int64)
    for window in range(len(keep)):
        kept_before[window + 1] = kept_before[window] + keep[window]
    rows, firsts, stops, count = np.empty_like(row), np.empty_like(row), np.empty_like(row), 0
    for at in range(len(row)):
        rows[count], firsts[count], stops[count] = row[at], kept_before[first[at]], kept_before[stop[at]]
        count += firsts[count] < stops[count]
    return rows[:count], firsts[:count], stops[:count]


@kernel
def _spell_out(low: Ints, high: Ints, row: Ints, first: Ints, stop: Ints, base: int) -> tuple[Ints, Ints]:
    bounds = np.zeros(len(low) + 1, np.int64)
    for at in range(len(row)):
        for window in range(max(first[at] - base, 0), min(stop[at] - base, len(low))):
            bounds[window + 1] += 1
    for window in range(len(low)):
        bounds[window + 1] += bounds[window] + high[window] - low[window]
    rows, filled = np.empty(bounds[-1], np.int64), bounds[:-1].copy()
    for at in range(len(row)):
        for window in range(max(first[at] - base, 0), min(stop[at] - base, len(low))):
            rows[filled[window]] = row[at]
            filled[window] += 1
    for window in range(len(low)):
        for member in range(low[window], high[window]):
            rows[filled[window] + member - low[window]] = member
    return bounds, rows
