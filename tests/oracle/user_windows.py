"""The geometry of users' window types, which are asked afresh about the whole of each group."""

import itertools

import numpy as np

import udm
from tests.oracle.events import OPEN
from tests.oracle.more_windows import SpanWindow
from tests.oracle.windows import Span, WindowType, has_expired, is_member

CLOCK = udm.Clock()


def as_window_type(module):
    return ContextFree(module) if isinstance(module, udm.ContextFreeWindow) else ContextAware(module)


def _as_span(pair):
    start, end = map(int, pair)
    return Span(start, OPEN if end == udm.INFINITY else end)


class ContextFree(WindowType):
    stops_at_horizon = True

    def __init__(self, module):
        self.module = module

    def windows(self, group, members, horizon):
        last = max(max(event.start + 1, horizon) if event.end == OPEN else event.end for event in group)
        for span in itertools.takewhile(lambda span: span.start < last, self._ending_after(group[0].start)):
            inside = [event for event in group if is_member(event, span, members)]
            if span.start < horizon or members == "start" or any(event.end != OPEN for event in inside):
                yield span, inside

    def earliest_unsettled(self, groups, cti, expire):
        return cti if abs(cti) == OPEN else next(self._ending_after(cti), Span(cti, cti)).start

    def may_hold_state(self, groups, time, expire):
        return any(span.end == OPEN for span in itertools.islice(self._ending_after(time), 1))

    def _ending_after(self, time):
        return (span for span in map(_as_span, self.module.spans(time, CLOCK)) if span.end > time)


class ContextAware(SpanWindow):
    end_can_move = True
    expires_open = True

    def __init__(self, module):
        self.module = module

    def spans(self, group):
        return list(map(_as_span, self.module.spans(self._shown(group, OPEN), CLOCK)))

    def earliest_unsettled(self, groups, cti, expire):
        if abs(cti) == OPEN:
            return cti
        return min(self._settled(group, cti) for group in [[], *self._live(groups, cti, expire)])

    def may_hold_state(self, groups, time, expire):
        return any(self._settled(group, time) < max(e.end for e in group) for group in self._live(groups, time, expire))

    def _live(self, groups, cti, expire):
        return [each for each in groups if not has_expired(each, cti, expire) or any(e.end >= cti for e in each)]

    def _settled(self, group, now):
        return self.module.settled(self._shown(group, now), now, CLOCK)

    def _shown(self, group, now):
        """The events as the type sees them at a time."""
        events = []
        for event in (event for event in group if event.start < now):
            end = event.end if event.end < now else udm.INFINITY
            payload = {name: event.payload[name] for name in self._columns(event)}
            events.append(udm.Event(event.start, end if self.module.reads_ends else event.start + 1, payload))
        if not self.module.vectorized:
            return events
        columns = {name: np.array([event.payload[name] for event in events], float) for name in self.module.reads}
        return udm.Event(*(np.array([event[part] for event in events], np.int64) for part in (0, 1)), columns)

    def _columns(self, event):
        return event.payload if self.module.reads is None else self.module.reads
