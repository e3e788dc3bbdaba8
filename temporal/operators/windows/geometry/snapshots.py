"""Snapshot windows: the spans between consecutive distinct endpoints.

events     [1 ............ 8)
                 [4 .. 6)
windows    [1,4) [4,6)  [6,8)
"""

import numpy as np

from temporal.model.compiled import Ints, kernel
from temporal.model.ordering import sort_order
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.state.lane_searches import last_endpoint
from temporal.operators.state.lanes import Rows, View
from temporal.operators.windows.geometry.base import Cut, Geometry, Reach, Scope


class Snapshots(Geometry):
    lag = 1

    def __init__(self, members: str) -> None:
        self._members = members

    def cut(self, events: Rows, scope: Scope) -> Cut:
        by_end = sort_order(events.group, events.end)
        if self._members == "overlap":
            group, start, end, first, stop = _sweep(events.group, events.start, events.end, by_end, *scope[:3])
            rows = np.flatnonzero(first < stop)
            return Cut(group, start, end, end, rows, first[rows], stop[rows], is_exact=True)
        anything = np.full(len(scope.since), BEGINNING), scope.last_end, INFINITY
        group, start, end, first, stop = _sweep(events.group, events.start, events.end, by_end, *anything)
        first, stop = (first, first + 1) if self._members == "start" else (stop - (events.end != INFINITY), stop)
        return Cut(group, start, end, end, np.arange(len(first)), first, stop)

    def reach(self, lanes: View, settled: Ints) -> Reach:
        start = last_endpoint(*lanes.times, settled)
        # The event that ends where the current window starts is kept, as it marks that start.
        return Reach(start, None, np.where(start == INFINITY, np.minimum(settled, INFINITY - 1) + 1, start))


@kernel
def _sweep(
    group: Ints, start: Ints, end: Ints, by_end: Ints, since: Ints, last_end: Ints, last_start: int
) -> tuple[Ints, Ints, Ints, Ints, Ints]:
    """Merges the sorted starts and ends, and keeps the spans between them that are in scope and not empty."""
    rows = len(group)
    groups, starts, ends = np.empty(2 * rows, np.int64), np.empty(2 * rows, np.int64), np.empty(2 * rows, np.int64)
    places = np.empty(2 * rows, np.int64)
    count, starting, ending = 0, 0, 0
    while ending < rows:
        own, stop = group[ending], ending
        while stop < rows and group[stop] == own:
            stop += 1
        previous, after, until = start[starting], since[own], last_end[own]
        while ending < stop:
            # Written without branches, since starts and ends alternate at random.
            next_start, row = start[np.uint64(starting)] if starting < stop else INFINITY, by_end[np.uint64(ending)]
            next_end = end[np.uint64(row)]
            is_start, time = next_start < next_end, min(next_start, next_end)
            groups[np.uint64(count)], starts[np.uint64(count)], ends[np.uint64(count)] = own, previous, time
            is_wanted = (time > after) & ((time <= until) | (previous <= last_start))
            count += (time != previous) & (starting > ending) & is_wanted
            places[np.uint64(starting if is_start else rows + row)], previous = count, time
            starting += is_start
            ending += 1 - is_start
    return groups[:count], starts[:count], ends[:count], places[:rows], places[rows:]
