"""Windows that follow from time alone. They are computed from a size and a hop, or looked up in a table of spans.

    window   0: [0 ....... 6)
             1:    [2 ....... 8)
             2:       [4 ....... 10)
    slice             [4,6)            is in the windows 0 to 2

The kernels jump from slice to slice, so a stretch of time without events costs nothing.
"""

from typing import NamedTuple

import numpy as np

from temporal.model.compiled import NO_INTS, Ints, IntTable, MutableIntTable, helper, kernel
from temporal.model.errors import LimitError
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.state.run_searches import first_from, first_start_reaching, gallop
from temporal.operators.windows.assigners.base import Outlook, Scope, WindowAssigner
from temporal.operators.windows.ranges import SliceView, WindowRanges, last_tick_view

LOOKED_UP: IntTable = np.zeros((1, 4), np.int64)


class Spans(NamedTuple):
    """A row of `grids` is a size, hop, offset and bound on times. With `LOOKED_UP`, the spans are listed instead."""

    grids: IntTable
    starts: Ints = NO_INTS
    ends: Ints = NO_INTS


class FixedWindows(WindowAssigner):
    is_fixed = stops_at_horizon = True
    is_endless = True
    """Whether there is a window after any time."""

    def spans_around(self, times: Ints) -> Spans:
        """At least the spans that overlap these times or any slice, and the next after each."""
        raise NotImplementedError

    def spans(self, slices: SliceView, scope: Scope) -> WindowRanges:
        overlap, horizon = self.members == "overlap", scope.horizon if self.stops_at_horizon else INFINITY
        if overlap and slices.longest == INFINITY and self.looks_windows_up:
            self._cover_open_events(slices, scope)
        spans, view, room = self.spans_around(NO_INTS), self._positions(slices), 2 * len(slices.head) + 8192
        longest, rows = view.longest if overlap else 1, (*view.times, view.slot, view.first)
        while (
            count := _list(*spans, *rows, longest, *scope[:3], horizon, found := np.empty((6, room), np.int64))
        ) > room:
            room = count
        group, start, end, low, high, query = found[:, :count]
        # Output keeps the spans, which must not keep the whole table alive.
        return WindowRanges(
            group, start.copy(), end.copy(), low, high, query=query if len(spans.grids) > 1 else NO_INTS
        )

    def outlook(self, slices: SliceView, settled: Ints, *, begun: bool) -> Outlook:
        view, by_start = self._positions(slices), self.members == "start"
        longest = 1 if by_start else view.longest
        start, due, least_end = _outlook(*self.spans_around(settled), *view.times, longest, settled, begun)
        if not by_start and self.is_endless:
            return Outlook(start, due, least_end)
        return Outlook(start, due, least_end, start if by_start else np.where(start == INFINITY, start, BEGINNING))

    def distinctions(self, slices: SliceView, group: Ints, rows: Ints, settled: Ints) -> list[Ints]:
        """Slices are told apart by the cells in which they start and end, from the first unsettled window on."""
        assert self.edges is not None
        since = np.clip(self.outlook(slices, settled, begun=False).window_start, BEGINNING + 2, INFINITY - 2)[group]
        is_open = slices.end[rows] == INFINITY
        first, last = np.maximum(slices.first[slices.slot[rows]], since), np.maximum(slices.end[rows], since) - 1
        last[is_open] = first[is_open]
        return [is_open.astype(np.int64), *(self.edges.cells(times) for times in (first, last))]

    def first_end(self, settled: Ints) -> Ints:
        return _first_ends(*self.spans_around(settled), settled)

    def _positions(self, slices: SliceView) -> SliceView:
        return last_tick_view(slices) if self.members == "end" else slices

    def _cover_open_events(self, slices: SliceView, scope: Scope) -> None:
        """An open event was covered only at its start, and its windows go on to the horizon."""
        opened = first_start_reaching(*slices.times, np.full(len(slices.head), INFINITY))
        start = np.maximum(opened, scope.since)[opened != INFINITY]
        start = start[start < INFINITY - 1]
        self.cover(
            start, np.maximum(start + 1, min(scope.horizon, INFINITY - 1) if self.stops_at_horizon else INFINITY - 1)
        )


def too_many_windows(cause: str, label: str, max_windows: int) -> LimitError:
    return LimitError(
        f"{cause} of {label} for one key. The limit is {max_windows:,}. Mend the time "
        "if it is wrong, use a larger hop or members='start', or raise max_windows."
    )


@helper
def _ending_after(grids: IntTable, grid: int, starts: Ints, ends: Ints, time: int) -> tuple[int, int, int]:
    """The start, end and place of the first span that ends after a time. It is `INFINITY` if there is none."""
    size, hop, offset, bound = grids[grid, 0], grids[grid, 1], grids[grid, 2], grids[grid, 3]
    if hop:
        start = ((min(max(time, -bound), bound) - offset - size) // hop + 1) * hop + offset
        return (start, start + size, 0) if start + size > time else (INFINITY, INFINITY, 0)
    place = first_from(ends, 0, len(ends), time + 1) if time != INFINITY else len(ends)
    return (starts[place], ends[place], place) if place < len(ends) else (INFINITY, INFINITY, place)


@helper
def _following(grids: IntTable, grid: int, starts: Ints, ends: Ints, start: int, place: int) -> tuple[int, int, int]:
    size, hop = grids[grid, 0], grids[grid, 1]
    if hop:
        return (start + hop, start + hop + size, 0) if start < grids[grid, 3] else (INFINITY, INFINITY, 0)
    return (starts[place + 1], ends[place + 1], place + 1) if place + 1 < len(ends) else (INFINITY, INFINITY, place)


@helper
def _first_reaching(times: Ints, head: int, tail: int, longest: int, time: int) -> int:
    """The first row that can last until after a time."""
    if longest == INFINITY or time <= BEGINNING + longest:
        return head
    return first_from(times, head, tail, time - longest + 1)


@kernel
def _list(
    grids: IntTable,
    starts: Ints,
    ends: Ints,
    times: Ints,
    until: Ints,
    head: Ints,
    tail: Ints,
    slot: Ints,
    first_start: Ints,
    longest: int,
    since: Ints,
    last_end: Ints,
    last_start: Ints,
    horizon: int,
    found: MutableIntTable,
) -> int:
    """Counts the windows in scope that exist, and lists as many as fit. Beyond the horizon open slices make none."""
    count = 0
    for grid in range(len(grids)):
        for group in range(len(head)):
            low = high = head[group]
            stop, earliest = tail[group], INFINITY
            for row in range(low, stop):  # a slice at the very edge of the clock stands for later events
                earliest = min(
                    earliest, times[row] if times[row] > BEGINNING + 1 or longest == 1 else first_start[slot[row]]
                )
                if times[row] > BEGINNING + 1:
                    break
            start, end, place = _ending_after(grids, grid, starts, ends, max(since[group], earliest))
            scanned, reach, has_open = _first_reaching(times, low, stop, longest, start), BEGINNING, False
            while start != INFINITY and (end <= last_end[group] or start <= last_start[group]):
                low = gallop(times, low, stop, start)
                high = gallop(times, max(low, high), stop, end)
                exists = low < high and (start < horizon or longest == 1)
                if not exists and longest > 1:
                    for row in range(scanned, high):
                        has_open |= until[row] == INFINITY
                        reach = max(reach, until[row] if until[row] != INFINITY else BEGINNING)
                    scanned, exists = max(scanned, high), reach > start or (has_open and start < horizon)
                if exists and count < found.shape[1]:
                    found[0, count], found[1, count], found[2, count] = group, start, end
                    found[3, count], found[4, count], found[5, count] = low, high, grid
                count += exists
                if exists:
                    start, end, place = _following(grids, grid, starts, ends, start, place)
                else:
                    start, end, place = _ending_after(
                        grids, grid, starts, ends, times[high] if high < stop else INFINITY
                    )
    return count


@kernel
def _outlook(
    grids: IntTable,
    starts: Ints,
    ends: Ints,
    times: Ints,
    until: Ints,
    head: Ints,
    tail: Ints,
    longest: int,
    settled: Ints,
    begun: bool,
) -> tuple[Ints, Ints, Ints]:
    window_start, due, least_end = np.full(len(head), INFINITY), np.full(len(head), INFINITY), np.empty_like(head)
    for grid in range(len(grids)):
        asked, start, next_start = INFINITY, INFINITY, INFINITY
        for group in range(len(head)):
            now = min(settled[group], INFINITY - 1)
            if now != asked:
                asked, (start, _, place) = now, _ending_after(grids, grid, starts, ends, now)
                next_start = start
                if grids[grid, 1] and start < now:
                    next_start += ((now - start - 1) // grids[grid, 1] + 1) * grids[grid, 1]
                while next_start < now:
                    next_start, _, place = _following(grids, grid, starts, ends, next_start, place)
            window_start[group] = min(window_start[group], start)
            row = _first_reaching(times, head[group], tail[group], longest, start)
            while row < tail[group] and until[row] <= start:
                row += 1
            if row < tail[group]:
                begins, ends_at, _ = _ending_after(grids, grid, starts, ends, max(times[row], now))
                # Beyond the last span a key is still due, to be freed.
                due[group] = min(due[group], ends_at if begins != INFINITY else max(times[row], now) + 1)
                if begun:  # a window that begins at the settled time itself has not been shown yet
                    due[group] = min(due[group], max(begins, next_start, now + 1))
    for group in range(len(head)):
        least_end[group] = min(window_start[group], INFINITY - 1) + 1
    return window_start, due, least_end


@kernel
def _first_ends(grids: IntTable, starts: Ints, ends: Ints, times: Ints) -> Ints:
    found = np.full(len(times), INFINITY)
    for grid in range(len(grids)):
        for row in range(len(times)):
            start, end, _ = _ending_after(grids, grid, starts, ends, times[row])
            found[row] = min(found[row], end if start != INFINITY else min(times[row], INFINITY - 1) + 1)
    return found
