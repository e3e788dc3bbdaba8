"""What the window operator asks of a window type.

Everything is said in terms of a *settled* time s: windows that end at or before s are final, and the rest
may still change. It is the CTI, or one tick less where a change at the CTI can still make or move a window
that ends there.
"""

from typing import NamedTuple

import attrs
import numpy as np

from temporal.model.compiled import NO_INTS, Bools, Ints, kernel
from temporal.model.time import INFINITY, moved
from temporal.operators.state.lane_searches import next_endpoint
from temporal.operators.state.lanes import Rows, View
from temporal.operators.state.searches import expand_ranges


@attrs.define(eq=False)
class Cut:
    """Windows, in order of group and time, and their members.

    Membership i says that the row `event[i]` belongs to the windows `first[i]` up to `stop[i]`, so an event
    costs the same however many windows it is in. `anchor` is the end of the window; it differs from `end`
    only for a piece of one.
    """

    group: Ints
    start: Ints
    end: Ints
    anchor: Ints
    event: Ints
    first: Ints
    stop: Ints
    is_exact: bool = False
    """Whether it is known to have just the windows in scope that have members."""

    def __len__(self) -> int:
        return len(self.group)

    def totals(self, weights: Ints | None = None) -> Ints:
        """For each window, the number of its members, or the wrapping sum of a weight for each membership."""
        return _totals(self.first, self.stop, NO_INTS if weights is None else weights, len(self))

    def only(self, keep: Bools) -> "Cut":
        """These windows, and the memberships that reach any of them."""
        memberships = _narrow(keep, self.event, self.first, self.stop)
        if np.count_nonzero(keep) == len(keep):
            return Cut(self.group, self.start, self.end, self.anchor, *memberships)
        end = _kept(self.end, keep)
        anchor = end if self.anchor is self.end else _kept(self.anchor, keep)
        return Cut(_kept(self.group, keep), _kept(self.start, keep), end, anchor, *memberships)

    def within(self, scope: "Scope") -> "Cut":
        """The windows in scope that have members."""
        if self.is_exact:
            return self
        fields = self.group, self.start, self.anchor, self.totals()
        return self.only(_in_scope(*fields, scope.since, scope.last_end, scope.last_start))

    def with_members(self, memberships: Ints) -> "Cut":
        chosen = self.event[memberships], self.first[memberships], self.stop[memberships]
        return Cut(self.group, self.start, self.end, self.anchor, *chosen)

    def pairs(self) -> tuple[Ints, Ints]:
        """Every membership with every one of its windows."""
        return expand_ranges(self.first, self.stop)


class Scope(NamedTuple):
    """The wanted windows end after `since`, and either end by `last_end` or start by `last_start`."""

    since: Ints
    last_end: Ints
    last_start: int
    horizon: int
    skipped: Ints = NO_INTS
    """How many of each key's events come before the rows that are cut, for a geometry that counts."""


class Reach(NamedTuple):
    """For each key: where its earliest unsettled window starts, and which events such windows need."""

    window_start: Ints
    least_start: Ints | None = None
    least_end: Ints | None = None
    skipped: Ints = NO_INTS


class Outline:
    """What a policy must know of a window type. The defaults fit windows that are cut from the events themselves."""

    lag = 0
    """1 if a change at the CTI can make or move a window that ends there."""

    is_fixed = False
    """Whether the windows are known from time alone."""

    waits_for_events = False
    """Whether only a further event can settle what an idle key holds."""

    counts_events = False
    """Whether members are counted off, so that rows must be in event order, and windows can be alike."""

    ends_after_its_events = False
    """Whether a window's end follows from time alone, and may come after its key has expired."""


class Geometry(Outline):
    """A window type whose windows are final once they end by the settled time."""

    def cut(self, events: Rows, scope: Scope) -> Cut:
        """Every window in scope, rightly. It may add others, which may be wrong and may have no members."""
        raise NotImplementedError

    def reach(self, lanes: View, settled: Ints) -> Reach:
        raise NotImplementedError

    def next_change(self, lanes: View, settled: Ints, *, begun: bool) -> Ints:
        """For each key, a later time before which no window ends or, with `begun`, begins."""
        return next_endpoint(lanes.start, lanes.end, lanes.head, lanes.tail, settled)

    def first_end(self, settled: Ints) -> Ints:
        """A time before which no window ends that ends after `settled`, whatever the events."""
        return settled + 1

    def first_starts(self, settled: Ints) -> Ints:
        """How early a window can start that an event at these times makes."""
        return settled

    def first_start(self, settled: int) -> int:
        """The earliest start of an unsettled window of a key that has no events yet."""
        return moved(settled, self.lag)

    def earliest_result(self, settled: int, stamping: str) -> int:
        """The earliest start of an unsettled result, apart from windows that a key's own events have begun."""
        return int(self.first_end(np.array([settled]))[0]) - 1 if stamping == "end" else self.first_start(settled)

    def forget_before(self, settled: int) -> None:
        """Frees whatever it has cached about settled windows."""


def membership_spans(members: str, start: Ints, end: Ints) -> tuple[Ints, Ints]:
    """The part of each lifetime that makes it a member. For an open event by its end, that is empty."""
    if members == "start":
        return start, start + 1
    if members == "end":
        return np.where(end == INFINITY, start, end - 1), np.where(end == INFINITY, start, end)
    return start, end


@kernel
def _totals(first: Ints, stop: Ints, weights: Ints, windows: int) -> Ints:
    steps = np.zeros(windows + 1, np.uint64)
    for row in range(len(first)):
        if first[row] < stop[row]:
            weight = np.uint64(weights[row] if len(weights) else 1)
            steps[np.uint64(first[row])] += weight
            steps[np.uint64(stop[row])] -= weight
    totals, total = np.empty(windows, np.int64), np.uint64(0)
    for window in range(windows):
        total += steps[window]
        totals[window] = total
    return totals


@kernel
def _in_scope(
    group: Ints, start: Ints, anchor: Ints, members: Ints, since: Ints, last_end: Ints, last_start: int
) -> Bools:
    keep = np.empty(len(group), np.bool_)
    for window in range(len(group)):
        own = np.uint64(group[window])
        is_shown = (anchor[window] <= last_end[own]) | (start[window] <= last_start)
        keep[window] = is_shown & (anchor[window] > since[own]) & (members[window] > 0)
    return keep


@kernel
def _kept(values: Ints, keep: Bools) -> Ints:
    kept, count = np.empty(len(values) + 1, np.int64), 0
    for row in range(len(values)):
        kept[np.uint64(count)] = values[row]
        count += keep[row]
    return kept[:count]


@kernel
def _narrow(keep: Bools, event: Ints, first: Ints, stop: Ints) -> tuple[Ints, Ints, Ints]:
    kept_before = np.empty(len(keep) + 1, np.int64)
    kept_before[0] = total = 0
    for window in range(len(keep)):
        total += keep[window]
        kept_before[window + 1] = total
    events, firsts, stops = np.empty_like(event), np.empty_like(event), np.empty_like(event)
    count = 0
    for row in range(len(event)):
        events[count] = event[row]
        firsts[count], stops[count] = kept_before[np.uint64(first[row])], kept_before[np.uint64(stop[row])]
        count += firsts[count] < stops[count]
    return events[:count], firsts[:count], stops[:count]
