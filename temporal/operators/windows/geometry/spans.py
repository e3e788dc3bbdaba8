"""Windows whose members are the events that overlap them, and whose starts and ends both ascend."""

import numpy as np

from temporal.model.compiled import Ints, kernel
from temporal.model.ordering import run_starts
from temporal.model.time import INFINITY, moved, moved_exactly
from temporal.operators.state.lane_searches import next_endpoint
from temporal.operators.state.lanes import Rows, View
from temporal.operators.state.searches import places, saturating_add
from temporal.operators.windows.geometry.base import Cut, Geometry, Reach, Scope, membership_spans


class AscendingSpans(Geometry):
    def __init__(self, members: str) -> None:
        self._members = members

    def spans(self, events: Rows, groups: int) -> tuple[Ints, Ints, Ints]:
        """Each window's group, start and end."""
        raise NotImplementedError

    def cut(self, events: Rows, scope: Scope) -> Cut:
        return cut_ascending(*self.spans(events, len(scope.since)), events, self._members)


def cut_ascending(group: Ints, start: Ints, end: Ints, events: Rows, members: str) -> Cut:
    low, high = membership_spans(members, events.start, events.end)
    first, stop = places(group, end, events.group, low + 1), places(group, start, events.group, high)
    stop = np.where(low < high, np.maximum(first, stop), first)
    return Cut(group, start, end, end, np.arange(len(first)), first, stop)


class Trailing(AscendingSpans):
    """For each distinct start, the `size` ticks that end with it."""

    def __init__(self, size: int, members: str) -> None:
        super().__init__(members)
        self._back = size - 1

    def spans(self, events: Rows, groups: int) -> tuple[Ints, Ints, Ints]:
        is_new = run_starts(events.group, events.start)
        last = events.start[is_new]
        return events.group[is_new], moved_exactly(last, -self._back), last + 1

    def reach(self, lanes: View, settled: Ints) -> Reach:
        return Reach(np.full(len(settled), INFINITY), None, saturating_add(settled, 1 - self._back))

    def next_change(self, lanes: View, settled: Ints, *, begun: bool) -> Ints:
        leaves = saturating_add(next_endpoint(*lanes.times, saturating_add(settled, -self._back)), self._back)
        return np.minimum(leaves, super().next_change(lanes, settled, begun=begun))

    def first_starts(self, settled: Ints) -> Ints:
        return saturating_add(settled, -self._back)

    def first_start(self, settled: int) -> int:
        return moved(settled, -self._back)


class Delimited(AscendingSpans):
    """From each start at which a condition holds to the next. The store flags those events' marks."""

    lag = 1
    waits_for_events = True

    def spans(self, events: Rows, groups: int) -> tuple[Ints, Ints, Ints]:
        is_delimiter = events.mark & 1 == 1
        return steps_between(events.group[is_delimiter], events.start[is_delimiter])

    def reach(self, lanes: View, settled: Ints) -> Reach:
        start = _last_flagged(lanes.start, lanes.mark, lanes.head, lanes.tail, settled)
        return Reach(start, None, saturating_add(np.minimum(start, settled), 1))


def steps_between(group: Ints, times: Ints) -> tuple[Ints, Ints, Ints]:
    """The spans from each distinct time of a group to its next. The last is open."""
    is_new = run_starts(group, times)
    group, start = group[is_new], times[is_new]
    end = np.full(len(start), INFINITY)
    end[:-1] = np.where(group[1:] == group[:-1], start[1:], INFINITY)
    return group, start, end


@kernel
def _last_flagged(start: Ints, mark: Ints, head: Ints, tail: Ints, times: Ints) -> Ints:
    found = np.full(len(times), INFINITY)
    for group in range(len(times)):
        for at in range(tail[group] - 1, head[group] - 1, -1):
            if mark[at] & 1 and start[at] <= times[group]:
                found[group] = start[at]
                break
    return found
