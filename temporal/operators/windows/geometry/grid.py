"""Hopping windows: numbered spans that follow from time alone.

window   0: [0 ....... 6)
         1:    [2 ....... 8)
         2:       [4 ....... 10)
event             [4,5)            is in windows 0 up to 3, like every event of its slice
"""

from typing import NamedTuple, Protocol

import numpy as np

from temporal.model.batch import Batch
from temporal.model.compiled import Ints, kernel
from temporal.model.errors import DataError, LimitError, QueryError
from temporal.model.ordering import sort_order
from temporal.model.time import BEGINNING, EXACT_IN_A_FLOAT, INFINITY, MODERATE
from temporal.operators.state.lane_searches import first_start_reaching
from temporal.operators.state.lanes import Rows, View
from temporal.operators.windows.geometry.base import Cut, Geometry, Reach, Scope, membership_spans


class Tally(NamedTuple):
    cell: Ints
    """Each point's cell."""
    sizes: Ints
    """For every cell, how many points it has."""
    occupied: Ints
    key: Ints
    """For each occupied cell, its key, and its first window."""
    first: Ints


class Numbered(Protocol):
    """Spans whose starts and ends both ascend with their numbers."""

    def first_ending_after(self, times: Ints) -> Ints: ...
    def first_starting_from(self, times: Ints) -> Ints: ...
    def first_starting_after(self, times: Ints) -> Ints: ...
    def starts(self, numbers: Ints) -> Ints: ...
    def ends(self, numbers: Ints) -> Ints: ...


class Grid(Geometry):
    """Window k is `[offset + k*hop, offset + k*hop + size)`."""

    is_fixed = True

    def __init__(self, size: int, hop: int, offset: int, members: str, *, label: str, max_windows: int) -> None:
        self._size, self._hop, self._offset, self.members = size, hop, offset % hop, members
        self._label, self._max_windows = label, max_windows
        if size + 3 * hop >= INFINITY:
            raise QueryError(f"{label} is too large for a 64-bit clock. Use a smaller size or hop.")
        # Within these bounds, no arithmetic on a time and its windows can wrap.
        self._bound = INFINITY - size - 3 * hop
        if size // hop > max_windows:
            raise self._refusal(f"Each event is in {size // hop:,} windows")

    def first_ending_after(self, times: Ints) -> Ints:
        return _floor_divide(times, self._bound, self._offset + self._size - self._hop, self._hop)

    def first_starting_from(self, times: Ints) -> Ints:
        return _floor_divide(times, self._bound, self._offset + 1 - self._hop, self._hop)

    def first_starting_after(self, times: Ints) -> Ints:
        return _floor_divide(times, self._bound, self._offset - self._hop, self._hop)

    def starts(self, numbers: Ints) -> Ints:
        return _scale(numbers, self._hop, self._offset)

    def ends(self, numbers: Ints) -> Ints:
        return _scale(numbers, self._hop, self._offset + self._size)

    @property
    def label(self) -> str:
        return self._label

    @property
    def numbers(self) -> tuple[int, int, int, int]:
        """The size, the hop, the offset, and the bound on times."""
        return self._size, self._hop, self._offset, self._bound

    @property
    def windows_per_point(self) -> int:
        """How many windows a point is in if that is always the same, else 0."""
        return 0 if self._size % self._hop else self._size // self._hop

    def tally(self, keys: Ints, key_count: int, points: Batch) -> Tally | None:
        """Sorts points into cells of key and first window in one pass, if they span so few that a table will do."""
        origin, (least, most) = self._offset + self._size - self._hop, points.extent
        base = (least - origin) // self._hop
        width = (most - origin) // self._hop - base + 1
        if width * key_count > len(points) // 2 or width * self._hop >= EXACT_IN_A_FLOAT:
            return None
        return Tally(*_tally(keys, points.start, origin + base * self._hop, self._hop, width, key_count, base))

    def cut(self, events: Rows, scope: Scope) -> Cut:
        return cut_numbered(self, self.members, events, scope)

    def reach(self, lanes: View, settled: Ints) -> Reach:
        start = self.starts(self.first_ending_after(settled))
        return Reach(start, None, start + 1)

    def next_change(self, lanes: View, settled: Ints, *, begun: bool) -> Ints:
        least_end = self.reach(lanes, settled).least_end
        assert least_end is not None
        earliest = first_start_reaching(*lanes.times, least_end)
        change = np.where(earliest == INFINITY, INFINITY, self.first_end(np.maximum(earliest, settled)))
        if not begun:
            return change
        later = self.starts(self.first_starting_after(settled))
        begins = np.maximum(later, self.starts(self.first_ending_after(earliest)))
        begins = np.minimum(begins, super().next_change(lanes, settled, begun=begun))
        # A window that begins at the settled time itself has not been shown yet.
        waiting = self.starts(self.first_starting_from(settled)) == settled
        begins = np.where(waiting & (earliest < change), settled + 1, begins)
        return np.where(earliest == INFINITY, INFINITY, np.minimum(change, begins))

    def first_end(self, settled: Ints) -> Ints:
        return self.ends(self.first_ending_after(settled))

    def first_start(self, settled: int) -> int:
        if not -self._bound <= settled < INFINITY:
            return settled if settled == INFINITY else BEGINNING
        return self._start_of_first_ending_after(min(settled, self._bound))

    def next_end(self, cti: int) -> int:
        """The first end of a window after this CTI. It is `BEGINNING` where `MODERATE` times might not fit."""
        if self._bound <= MODERATE:
            return BEGINNING
        return self._start_of_first_ending_after(max(cti, -MODERATE - self._hop)) + self._size

    def _start_of_first_ending_after(self, time: int) -> int:
        return ((time - self._offset - self._size) // self._hop + 1) * self._hop + self._offset

    def check(self, events: Batch, horizon: int) -> None:
        """Refuses inserts that reach beyond the clock, or that one by one open too many windows."""
        if not len(events):
            return
        least, most = events.extent
        if events.new_ends is not None:
            ends = np.where(events.end == INFINITY, horizon, events.end)
            most = max(most, int(ends.max()))
            if self.members == "overlap" and (most - least) // self._hop >= self._max_windows // 2:
                row = int((ends // 2 - events.start // 2).argmax())
                self.check_span(int(events.start[row]), int(ends[row]), "An event")
        self.check_times(least, most)

    def check_times(self, least: int, most: int) -> None:
        if max(-least, most) >= self._bound:
            time = most if most >= self._bound else least
            raise DataError(f"The windows of {self._label} around the time {time} do not fit a 64-bit clock.")

    def check_span(self, start: int, end: int, culprit: str) -> None:
        count = self.windows_over(start, end)
        if count > self._max_windows:
            raise self._refusal(f"{culprit}, over the ticks {start} to {end}, would open {count:,} windows")

    def windows_over(self, start: int, end: int) -> int:
        return -((self._offset - end) // self._hop) - (start - self._offset - self._size) // self._hop - 1

    def _refusal(self, cause: str) -> LimitError:
        return too_many_windows(cause, self._label, self._max_windows)


def too_many_windows(cause: str, label: str, max_windows: int) -> LimitError:
    return LimitError(
        f"{cause} of {label} for one key. The limit is {max_windows:,}. Mend the time "
        "if it is wrong, use a larger hop or members='start', or raise max_windows."
    )


def cut_numbered(windows: Numbered, members: str, events: Rows, scope: Scope) -> Cut:
    group, rows = events.group, np.arange(len(events.group))
    start, end = membership_spans(members, events.start, events.end)
    if members == "end":
        rows = (start != end).nonzero()[0]
        rows = rows[sort_order(group[rows], start[rows])]
        group, start, end = group[rows], start[rows], end[rows]
    least = windows.first_ending_after(scope.since)
    by_start = windows.first_starting_after(np.array([scope.last_start, scope.horizon - 1]))
    most = np.maximum(windows.first_ending_after(scope.last_end), by_start[0])
    first, stop = (windows.first_ending_after(start), windows.first_starting_from(end))
    groups, numbers, first, stop = _enumerate(group, first, stop, end, least, most, int(by_start[1]))
    ends = windows.ends(numbers)
    return Cut(groups, windows.starts(numbers), ends, ends, rows, first, stop)


@kernel
def _scale(numbers: Ints, hop: int, origin: int) -> Ints:
    times = np.empty_like(numbers)
    for row in range(len(numbers)):
        times[row] = numbers[row] * hop + origin
    return times


@kernel
def _floor_divide(times: Ints, bound: int, origin: int, hop: int) -> Ints:
    """`(times - origin) // hop`, of times brought within the bound."""
    numbers, least, most = np.empty_like(times), bound, -bound
    for row in range(len(times)):
        least, most = min(least, times[row]), max(most, times[row])
    if least > -bound and most < bound and (most >> 1) - (least >> 1) < EXACT_IN_A_FLOAT and hop < EXACT_IN_A_FLOAT:
        # Floats are exact over so short a span, and unlike integers they divide as vectors.
        base, share = (least - origin) // hop, 1.0 / hop
        for row in range(len(times)):
            numbers[row] = base + int((times[row] - origin - base * hop + 0.5) * share)
    else:
        for row in range(len(times)):
            numbers[row] = (min(max(times[row], -bound), bound) - origin) // hop
    return numbers


@kernel
def _tally(
    keys: Ints, times: Ints, origin: int, hop: int, width: int, key_count: int, base: int
) -> tuple[Ints, Ints, Ints, Ints, Ints]:
    cells, sizes, share = np.empty_like(keys), np.zeros(width * key_count, np.int64), 1.0 / hop
    for row in range(len(keys)):
        cells[row] = keys[row] * width + int((times[row] - origin + 0.5) * share)
    for cell in cells:
        sizes[np.uint64(cell)] += 1
    occupied, key, first, count = np.empty_like(sizes), np.empty_like(sizes), np.empty_like(sizes), 0
    for cell in range(len(sizes)):
        occupied[count], key[count], first[count] = cell, cell // width, base + cell % width
        count += sizes[cell] > 0
    return cells, sizes, occupied[:count], key[:count], first[:count]


@kernel
def _enumerate(
    group: Ints, first: Ints, stop: Ints, end: Ints, least: Ints, most: Ints, horizon: int
) -> tuple[Ints, Ints, Ints, Ints]:
    """Lists the windows that some event makes exist, and turns window numbers into places in that list.

    Events come in order of `first`. An open one makes windows exist only before the `horizon`, but is a
    member of those that other events make exist after it.
    """
    firsts, stops, fresh = np.empty_like(first), np.empty_like(first), np.empty_like(first)
    count, listed = 0, 0
    for row in range(len(group)):
        low = max(first[row], least[group[row]])
        high = min(stop[row] if end[row] != INFINITY else horizon, most[group[row]])
        if row == 0 or group[row] != group[row - 1] or listed < low:
            listed = low
        firsts[row] = count - (listed - low)
        stops[row] = firsts[row] + max(high - low, 0)
        fresh[row] = max(high - listed, 0)
        count += fresh[row]
        listed += fresh[row]
    groups, numbers, group_stop = np.empty(count, np.int64), np.empty(count, np.int64), count
    for row in range(len(group) - 1, -1, -1):
        if row + 1 < len(group) and group[row] != group[row + 1]:
            group_stop = count
        high = max(first[row], least[group[row]]) + stops[row] - firsts[row]
        for back in range(fresh[row]):
            count -= 1
            groups[count], numbers[count] = group[row], high - 1 - back
        if end[row] == INFINITY:
            stops[row] = group_stop
    return groups, numbers, firsts, stops
