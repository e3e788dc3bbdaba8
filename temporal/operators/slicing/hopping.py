"""Readers of windows that recur. One kernel serves all the hopping windows over a table of slices."""

from collections.abc import Sequence

import numpy as np

from temporal.model.compiled import Ints, IntTable, MutableInts, MutableIntTable, helper, kernel
from temporal.model.time import INFINITY
from temporal.operators.slicing.readers import Reader, Visit, Wishes
from temporal.operators.slicing.table import Runs
from temporal.operators.windows.geometry.grid import Grid


class HoppingReader(Reader):
    def __init__(self, grid: Grid) -> None:
        super().__init__()
        self.numbers = size, hop, offset, _ = grid.numbers
        self.periods = [(hop, offset), (hop, (offset + size) % hop)]


class HoppingReaders(Reader):
    """Reads for several at once, so that a further query costs little more than its output."""

    def __init__(self, members: Sequence[HoppingReader]) -> None:
        super().__init__()
        self._members, self._grids = members, np.array([each.numbers for each in members])

    def read(self, visit: Visit) -> Wishes:
        runs, bounds, wishes = _settled_windows(self._grids, visit)
        if not len(runs.group):
            return wishes
        shares = [share for share in zip(self._members, bounds, bounds[1:], strict=False) if share[1] < share[2]]
        try:
            results = visit.results(runs)
        except Exception:
            # An error stops only the queries whose own windows raise it.
            for member, first, stop in shares:
                try:
                    member.give(visit, runs.take(slice(first, stop)))
                except Exception as error:
                    member.fail(error)
        else:
            for member, first, stop in shares:
                member.output.append(results if len(shares) == 1 else results.slice(first, stop - first))
        return wishes

    def fail(self, error: Exception) -> None:
        for member in self._members:
            member.fail(error)


class LastRowsReader(Reader):
    """Each slice is one event."""

    periods = [(1, 0)]
    needs_exact_times = True

    def __init__(self, n: int, grid: Grid) -> None:
        super().__init__()
        self._n, self._grids = n, np.array([grid.numbers])

    def read(self, visit: Visit) -> Wishes:
        lanes, (runs, _, wishes) = visit.lanes, _settled_windows(self._grids, visit)
        self.give(visit, runs._replace(low=np.maximum(runs.high - self._n, lanes.head[runs.group])))
        return Wishes(visit.starts_at(np.maximum(lanes.tail - self._n, lanes.head)), wishes.due)


def _settled_windows(grids: IntTable, visit: Visit) -> tuple[Runs, list[int], Wishes]:
    """The runs of one grid after another, and where each grid's runs begin."""
    lanes, keys, room = visit.lanes, len(visit.keys), 8 * len(visit.keys) + 2 * len(grids)
    needed, due, bounds = np.full(keys, INFINITY), np.full(keys, INFINITY), np.zeros(len(grids) + 1, np.int64)
    while True:
        runs = np.empty((len(Runs._fields), room), np.int64)
        _list_windows(grids, lanes.start, lanes.head, lanes.tail, visit.since, visit.cti, runs, bounds, needed, due)
        if bounds[-1] <= room:
            return Runs(*runs[:, : bounds[-1]]), bounds.tolist(), Wishes(needed, due)
        room = bounds[-1]


@helper
def _first_from(times: Ints, first: int, stop: int, time: int) -> int:
    """Gallops, since the answer is seldom far."""
    step = 1
    while first < stop and times[np.uint64(first)] < time:
        if first + step < stop and times[np.uint64(first + step)] < time:
            first, step = first + step, 2 * step
        elif step > 1:
            step //= 2
        else:
            return first + 1
    return first


@kernel
def _list_windows(
    grids: IntTable,
    times: Ints,
    head: Ints,
    tail: Ints,
    since: Ints,
    cti: int,
    runs: MutableIntTable,
    bounds: MutableInts,
    needed: MutableInts,
    due: MutableInts,
) -> None:
    """Counts all the windows that have a slice and end after `since` and by the CTI, and lists as many as fit."""
    count = 0
    for grid in range(len(grids)):
        size, hop, offset, bound = grids[grid, 0], grids[grid, 1], grids[grid, 2], grids[grid, 3]
        for group in range(len(head)):
            low = high = head[group]
            after = min(max(since[group], -bound), bound)
            start = ((after - offset - size) // hop + 1) * hop + offset
            while True:
                low = _first_from(times, low, tail[group], start)
                if low == tail[group] or times[low] >= bound:
                    break
                if times[low] >= start + size:
                    start = ((times[low] - offset - size) // hop + 1) * hop + offset
                    continue
                if start + size > cti:
                    needed[group], due[group] = min(needed[group], start), min(due[group], start + size)
                    break
                high = _first_from(times, max(low, high), tail[group], start + size)
                if count < runs.shape[1]:
                    runs[0, count], runs[1, count], runs[2, count] = group, start, start + size
                    runs[3, count], runs[4, count] = low, high
                count, start = count + 1, start + hop
        bounds[grid + 1] = count
