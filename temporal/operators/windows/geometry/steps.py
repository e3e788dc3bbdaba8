"""The spans of edge events: from each distinct start to the next. Members are the events that start one."""

import numpy as np

from temporal.model.compiled import Ints
from temporal.model.ordering import run_starts
from temporal.model.time import INFINITY
from temporal.operators.state.lane_searches import distinct_starts_back
from temporal.operators.state.lanes import Rows, View
from temporal.operators.windows.geometry.base import Cut, Geometry, Reach, Scope


class Steps(Geometry):
    lag = 1

    def cut(self, events: Rows, scope: Scope) -> Cut:
        is_new = run_starts(events.group, events.start)
        first, group, start = np.cumsum(is_new) - 1, events.group[is_new], events.start[is_new]
        end = np.full(len(start), INFINITY)
        end[:-1] = np.where(group[1:] == group[:-1], start[1:], INFINITY)
        return Cut(group, start, end, end, np.arange(len(first)), first, first + 1)

    def reach(self, lanes: View, settled: Ints) -> Reach:
        after = np.minimum(settled, INFINITY - 1) + 1
        start = distinct_starts_back(lanes.start, lanes.head, lanes.tail, after, 1)
        return Reach(start, np.minimum(start, after))
