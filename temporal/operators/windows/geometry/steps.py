"""The spans of edge events: from each distinct start to the next. Members are the events that start one."""

import numpy as np

from temporal.model.compiled import Ints
from temporal.model.ordering import run_starts
from temporal.model.time import INFINITY
from temporal.operators.state.lane_searches import distinct_starts_back
from temporal.operators.state.lanes import Rows, View
from temporal.operators.windows.geometry.base import Cut, Geometry, Reach, Scope
from temporal.operators.windows.geometry.spans import steps_between


class Steps(Geometry):
    lag = 1

    def cut(self, events: Rows, scope: Scope) -> Cut:
        group, start, end = steps_between(events.group, events.start)
        first = np.cumsum(run_starts(events.group, events.start)) - 1
        return Cut(group, start, end, end, np.arange(len(first)), first, first + 1)

    def reach(self, lanes: View, settled: Ints) -> Reach:
        after = np.minimum(settled, INFINITY - 1) + 1
        start = distinct_starts_back(lanes.start, lanes.head, lanes.tail, after, 1)
        return Reach(start, np.minimum(start, after))
