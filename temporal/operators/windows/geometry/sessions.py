"""Session windows: from a first start to the greatest reach, which is an event's end plus the gap.

points     1   3         9          with a gap of 3
sessions  [1 ..... 6)   [9 .. 12)   a late 6 would fuse them
"""

import numpy as np

from temporal.model.compiled import Ints, helper, kernel
from temporal.model.time import INFINITY
from temporal.operators.state.lanes import Rows, View
from temporal.operators.state.searches import saturating_add
from temporal.operators.windows.geometry.base import Cut, Geometry, Reach, Scope

WHOLE_SESSIONS = 0
"""In place of a gap, where each row is a session already, and its end is its reach."""


class Sessions(Geometry):
    lag = 1

    def __init__(self, gap: int, members: str = "overlap") -> None:
        self._gap, self._members = gap, members

    def cut(self, events: Rows, scope: Scope) -> Cut:
        group, start, end, own = sessions_of(events.group, events.start, reaches(events.start, events.end, self._gap))
        is_member = events.end != INFINITY if self._members == "end" else 1
        return Cut(group, start, end, end, np.arange(len(own)), own, own + is_member)

    def reach(self, lanes: View, settled: Ints) -> Reach:
        start, _ = _current(*lanes.times, settled, self._gap)
        return Reach(start, np.minimum(start, saturating_add(settled, 1)))

    def next_change(self, lanes: View, settled: Ints, *, begun: bool) -> Ints:
        return _current(*lanes.times, settled, self._gap)[1]


@helper
def _reach(start: int, end: int, gap: int) -> int:
    """A point reaches from its start. No finite event reaches for ever."""
    if end == INFINITY or gap == WHOLE_SESSIONS:
        return end
    return min(start if end == start + 1 else end, INFINITY - 1 - gap) + gap


@kernel
def reaches(start: Ints, end: Ints, gap: int) -> Ints:
    found = np.empty_like(start)
    for row in range(len(start)):
        found[row] = _reach(start[row], end[row], gap)
    return found


@kernel
def sessions_of(group: Ints, start: Ints, reach: Ints) -> tuple[Ints, Ints, Ints, Ints]:
    """Of sorted rows: each session's group, start and end, and each row's session."""
    groups, starts, ends, own = (np.empty_like(group), np.empty_like(group), np.empty_like(group), np.empty_like(group))
    last = -1
    for row in range(len(group)):
        if last < 0 or groups[last] != group[row] or start[row] > ends[last]:
            last += 1
            groups[last], starts[last], ends[last] = group[row], start[row], reach[row]
        ends[last], own[row] = max(ends[last], reach[row]), last
    return groups[: last + 1], starts[: last + 1], ends[: last + 1], own


@kernel
def _current(start: Ints, end: Ints, head: Ints, tail: Ints, times: Ints, gap: int) -> tuple[Ints, Ints]:
    """The start of the session that is open at the time, if any, and when it ends or else the next begins."""
    begins, changes = np.full(len(times), INFINITY), np.full(len(times), INFINITY)
    for group in range(len(times)):
        first, reach, at = INFINITY, -INFINITY, head[group]
        while at < tail[group] and start[at] <= times[group]:
            first = start[at] if start[at] > reach else first
            reach = max(reach, _reach(start[at], end[at], gap))
            at += 1
        if reach > times[group]:
            begins[group], changes[group] = first, reach
        elif at < tail[group]:
            changes[group] = start[at]
    return begins, changes
