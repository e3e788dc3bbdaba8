"""Snapshot windows: the spans between consecutive distinct endpoints.

events     [1 ............ 8)
                 [4 .. 6)
windows    [1,4) [4,6)  [6,8)
"""

import numpy as np

from temporal.model.compiled import Ints, kernel
from temporal.model.ordering import sort_order
from temporal.model.time import INFINITY
from temporal.operators.state.lane_searches import last_endpoint
from temporal.operators.state.lanes import Rows, View
from temporal.operators.windows.geometry.base import Cut, Geometry, Reach, Scope


class Snapshots(Geometry):
    lag = 1

    def __init__(self, members: str) -> None:
        self._members = members

    def cut(self, events: Rows, scope: Scope) -> Cut:
        by_end = sort_order(events.group, events.end)
        group, start, end, first, stop = _sweep(events.group, events.start, events.end, by_end)
        if self._members == "start":
            stop = first + 1
        elif self._members == "end":
            first = stop - (events.end != INFINITY)
        return Cut(group, start, end, end, np.arange(len(first)), first, stop)

    def reach(self, lanes: View, settled: Ints) -> Reach:
        start = last_endpoint(*lanes.times, settled)
        # The event that ends where the current window starts is kept, as it marks that start.
        return Reach(start, None, np.where(start == INFINITY, np.minimum(settled, INFINITY - 1) + 1, start))


@kernel
def _sweep(group: Ints, start: Ints, end: Ints, by_end: Ints) -> tuple[Ints, Ints, Ints, Ints, Ints]:
    """Merges the sorted starts and ends. Window w follows endpoint w, so each group's last has no members."""
    rows = len(group)
    groups, times = np.empty(2 * rows + 1, np.int64), np.empty(2 * rows + 1, np.int64)
    places = np.empty(2 * rows, np.int64)
    count, starting, ending = -1, 0, 0
    while ending < rows:
        current, stop = group[ending], ending
        while stop < rows and group[stop] == current:
            stop += 1
        count += 1
        previous = start[starting]
        while ending < stop:
            # Written without branches, since starts and ends alternate at random.
            next_start, row = (start[np.uint64(starting)] if starting < stop else INFINITY, by_end[np.uint64(ending)])
            next_end = end[np.uint64(row)]
            is_start = next_start < next_end
            time = min(next_start, next_end)
            count += time != previous
            groups[np.uint64(count)], times[np.uint64(count)], previous = current, time, time
            places[np.uint64(starting if is_start else rows + row)] = count
            starting += is_start
            ending += 1 - is_start
    count = max(count, 0)
    return groups[:count], times[:count], times[1 : count + 1], places[:rows], places[rows:]
