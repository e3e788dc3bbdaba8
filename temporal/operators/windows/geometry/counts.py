"""Count windows: each run of n consecutive distinct starts, or last ticks."""

import numpy as np

from temporal.model.compiled import Ints
from temporal.model.ordering import run_starts, sort_order
from temporal.model.time import INFINITY
from temporal.operators.state.lane_searches import distinct_starts_back
from temporal.operators.state.lanes import Rows, View
from temporal.operators.state.searches import expand_ranges
from temporal.operators.windows.geometry.base import Cut, Geometry, Reach, Scope


class CountByStart(Geometry):
    waits_for_events = True

    def __init__(self, n: int) -> None:
        self._n = n

    def cut(self, events: Rows, scope: Scope) -> Cut:
        return self._runs(np.arange(len(events.group)), events.group, events.start)

    def reach(self, lanes: View, settled: Ints) -> Reach:
        start = distinct_starts_back(lanes.start, lanes.head, lanes.tail, settled, self._n - 1)
        return Reach(start, np.minimum(start, settled))

    def _runs(self, rows: Ints, group: Ints, ticks: Ints) -> Cut:
        is_new = run_starts(group, ticks)
        rank, group, ticks = np.cumsum(is_new) - 1, group[is_new], ticks[is_new]
        runs = max(len(ticks) - (self._n - 1), 0)
        is_whole = group[:runs] == group[len(ticks) - runs :]
        end = ticks[len(ticks) - runs :] + 1
        first, stop = np.minimum(np.maximum(rank - (self._n - 1), 0), runs), np.minimum(rank + 1, runs)
        return Cut(group[:runs], ticks[:runs], end, end, rows, first, stop).only(is_whole)


class CountByEnd(CountByStart):
    def cut(self, events: Rows, scope: Scope) -> Cut:
        rows = _closed_by_end(events.group, events.end)
        return self._runs(rows, events.group[rows], events.end[rows] - 1)

    def reach(self, lanes: View, settled: Ints) -> Reach:
        group, places = expand_ranges(lanes.head, lanes.tail)
        end = lanes.end[places]
        rows = _closed_by_end(group, end)
        bounds = np.searchsorted(group[rows], np.arange(len(settled) + 1))
        start = distinct_starts_back(end[rows] - 1, bounds[:-1], bounds[1:], settled, self._n - 1)
        return Reach(start, None, np.minimum(np.minimum(start, settled), INFINITY - 1) + 1)


def _closed_by_end(group: Ints, end: Ints) -> Ints:
    rows = np.flatnonzero(end != INFINITY)
    return rows[sort_order(group[rows], end[rows])]
