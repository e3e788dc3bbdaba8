"""Users' window types, which between them take every liberty that the base classes allow."""

import itertools

import numpy as np

import udm


class Rota(udm.ContextFreeWindow):
    """The same spans in every period. It begins too early, which is allowed."""

    def __init__(self, period=12, pattern=((0, 3), (2, 7), (9, 10))):
        self.period, self.pattern = period, pattern

    def spans(self, since, clock):
        for origin in itertools.count((since // self.period - 3) * self.period, self.period):
            yield from ((origin + start, origin + end) for start, end in self.pattern)


class ToDate(Rota):
    """Spans that share their starts, and then their ends."""

    def __init__(self):
        super().__init__(9, ((0, 2), (0, 5), (0, 8), (4, 8), (7, 8)))


class Seasons(udm.ContextFreeWindow):
    """A few spans, and then no more."""

    def __init__(self, last_end=9):
        self.last_end = last_end

    def spans(self, since, clock):
        return [(-35, -30), (-8, 2), (4, self.last_end)]


def _is_high(event):
    return (event.payload["v"] or 0) > 1


class Frames(udm.ContextAwareWindow):
    """From a high value until a later one that is not. Of a tie, the last in event order counts."""

    reads = ("v",)

    def spans(self, events, clock):
        opened = None
        for start, is_high in {event.start: _is_high(event) for event in events}.items():
            if is_high and opened is None:
                opened = start
            elif not is_high and opened is not None:
                yield opened, start
                opened = None
        if opened is not None:
            yield opened, udm.INFINITY


class Aftermath(udm.ContextAwareWindow):
    """Overlapping spans that follow each high value, worked out on arrays."""

    reads = ("v",)
    vectorized = commutative = True

    def spans(self, events, clock):
        starts = np.unique(events.start[events.payload["v"] > 1])
        return np.column_stack([starts, starts + 5])


class Prelude(udm.ContextAwareWindow):
    """Spans that begin before the events that make them. It reads whole payloads."""

    def spans(self, events, clock):
        return [(start - 4, start + 1) for start in sorted({event.start for event in events if _is_high(event)})]

    def settled(self, events, now, clock):
        return now - 4


class Pairs(udm.ContextAwareWindow):
    """Each two distinct starts: a span shows only once its second event has come."""

    reads = ()
    commutative = True

    def spans(self, events, clock):
        starts = sorted({event.start for event in events})
        return [(first, second + 1) for first, second in zip(starts[::2], starts[1::2], strict=False)]

    def settled(self, events, now, clock):
        return events[-1].start if len({event.start for event in events}) % 2 else now


class Crowded(udm.ContextAwareWindow):
    """While at least two events are alive."""

    reads = ()
    reads_ends = True

    def spans(self, events, clock):
        opened = None
        for time in sorted({time for event in events for time in (event.start, event.end)}):
            is_crowded = sum(event.start <= time < event.end for event in events) > 1
            if is_crowded and opened is None:
                opened = time
            elif not is_crowded and opened is not None:
                yield opened, time
                opened = None
