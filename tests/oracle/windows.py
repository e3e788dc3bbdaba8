"""Window geometry: where each type cuts a group's time, and which events a span holds."""

from itertools import pairwise
from typing import NamedTuple

from tests.oracle.events import OPEN


class Span(NamedTuple):
    start: int
    end: float


def is_member(event, span, members):
    if members == "start":
        return span.start <= event.start < span.end
    if members == "end":
        return event.end != OPEN and span.start <= event.end - 1 < span.end
    return event.start < span.end and span.start < event.end


def has_expired(group, time, expire):
    """Whether no event that starts at `time` or later can join this group."""
    return expire is not None and group[-1].start + expire < time


class WindowType:
    takes_members = True
    takes_time_bound = False
    # Its results are due, and stay live, from a window's start rather than from its end.
    speaks_early = False
    end_can_move = False
    holds_idle_keys = False
    # A group's last window stays open when the group expires.
    expires_open = False
    # An expression on `_end` decides where it cuts.
    reads_end = False
    # Its spans may go on for ever, so an open event caps the CTI at the horizon.
    stops_at_horizon = False

    def windows(self, group, members, horizon):
        """Pairs of a span and its members, in the order of `group`."""
        raise NotImplementedError

    def earliest_unsettled(self, groups, cti, expire):
        """A time at or before the start of every window that a change at `cti` or later can alter."""
        raise NotImplementedError

    def may_hold_state(self, groups, time, expire):
        """Whether something rightly outlasts a CTI at a time far beyond the events."""
        return self.holds_idle_keys and expire is None


class Hopping(WindowType):
    stops_at_horizon = True
    takes_time_bound = True

    def __init__(self, size, hop, offset=0):
        self.size, self.hop, self.offset = size, hop, offset

    def windows(self, group, members, horizon):
        starts = set()
        for event in group:
            limit = horizon if event.end == OPEN else event.end
            starts.update(range(self._first_to_end_after(event.start), limit, self.hop))
        for start in sorted(starts):
            span = Span(start, start + self.size)
            inside = [event for event in group if is_member(event, span, members)]
            if start < horizon or any(event.end != OPEN for event in inside):
                yield span, inside

    def earliest_unsettled(self, groups, cti, expire):
        return cti if abs(cti) == OPEN else self._first_to_end_after(cti)

    def _first_to_end_after(self, time):
        return self.offset + ((time - self.size - self.offset) // self.hop + 1) * self.hop


class Tumbling(Hopping):
    def __init__(self, size, offset=0):
        super().__init__(size, size, offset)


class Snapshot(WindowType):
    takes_time_bound = True
    speaks_early = True

    def windows(self, group, members, horizon):
        endpoints = sorted({time for event in group for time in (event.start, event.end)})
        for span in map(Span._make, pairwise(endpoints)):
            yield span, [event for event in group if is_member(event, span, members)]

    def earliest_unsettled(self, groups, cti, expire):
        windows = [window for group in groups for window in self.windows(group, None, OPEN)]
        return min([cti] + [span.start for span, inside in windows if inside and span.end >= cti])


class Count(WindowType):
    takes_members = False
    holds_idle_keys = True

    def __init__(self, n, by="start"):
        self.n, self.by = n, by

    def windows(self, group, members, horizon):
        ticks = self._ticks(group)
        for first, last in zip(ticks, ticks[self.n - 1 :], strict=False):
            span = Span(first, last + 1)
            yield span, [event for event in group if is_member(event, span, self.by)]

    def earliest_unsettled(self, groups, cti, expire):
        limit = cti if self.by == "start" else cti - 1
        waiting = []
        for group in groups:
            ticks = self._ticks(group)
            has_live_end = self.by == "end" and any(event.end >= cti for event in group)
            if not has_expired(group, cti, expire) or has_live_end:
                # The last n - 1 settled ticks each begin a window that a later tick would complete.
                waiting += [tick for tick in reversed(ticks) if tick < limit][: self.n - 1]
        return min([limit, *waiting])

    def _ticks(self, group):
        if self.by == "start":
            return sorted({event.start for event in group})
        return sorted({event.end - 1 for event in group if event.end != OPEN})
