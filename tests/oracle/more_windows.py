"""The geometry of session, row, trailing, delimited and band windows."""

from tests.oracle.events import OPEN, joined_up
from tests.oracle.expressions import as_expression
from tests.oracle.windows import Span, WindowType, has_expired, is_member


class SpanWindow(WindowType):
    """Its spans are cut from the real lifetimes, and `members` only chooses among the events."""

    def spans(self, group):
        raise NotImplementedError

    def windows(self, group, members, horizon):
        for span in self.spans(group):
            yield span, [event for event in group if is_member(event, span, members)]


class Session(SpanWindow):
    end_can_move = True

    def __init__(self, gap):
        self.gap = gap

    def spans(self, group):
        return [Span(*pair) for pair in joined_up((event.start, self._reach(event)) for event in group)]

    def earliest_unsettled(self, groups, cti, expire):
        return min([cti] + [span.start for group in groups for span in self.spans(group) if span.end >= cti])

    def _reach(self, event):
        is_point = event.end == event.start + 1
        return (event.start if is_point else event.end) + self.gap


class Trailing(SpanWindow):
    def __init__(self, size):
        self.size = size

    def spans(self, group):
        return [Span(start + 1 - self.size, start + 1) for start in sorted({event.start for event in group})]

    def earliest_unsettled(self, groups, cti, expire):
        return cti + 1 - self.size


class Delimited(SpanWindow):
    end_can_move = True

    holds_idle_keys = True
    expires_open = True

    def __init__(self, condition):
        self.condition = as_expression(condition)
        self.reads_end = self.condition.reads_end

    def spans(self, group):
        starts = sorted({event.start for event in group if self.condition.value_of(event) is True})
        return list(map(Span, starts, [*starts[1:], OPEN]))

    def earliest_unsettled(self, groups, cti, expire):
        live = [
            group for group in groups if not has_expired(group, cti, expire) or any(event.end >= cti for event in group)
        ]
        return min([cti] + [span.start for group in live for span in self.spans(group) if span.end >= cti])


class Band(SpanWindow):
    def __init__(self, start, end):
        self.span = Span(start, end)

    def spans(self, group):
        return [self.span]

    def earliest_unsettled(self, groups, cti, expire):
        return cti if cti >= self.span.end else min(cti, self.span.start)


class Rows(WindowType):
    takes_members = False
    holds_idle_keys = True

    def __init__(self, size, hop=None, partial=False):
        self.size, self.hop, self.partial = size, size if hop is None else hop, partial

    def windows(self, group, members, horizon):
        for first, stop in self._places():
            if stop > len(group):
                return
            inside = group[first:stop]
            yield Span(inside[0].start, inside[-1].start + 1), inside

    def earliest_unsettled(self, groups, cti, expire):
        waiting = []
        for group in groups:
            if not has_expired(group, cti, expire):
                settled = [event.start for event in group if event.start < cti]
                first = next(first for first, stop in self._places() if stop > len(settled))
                waiting += settled[first:]
        return min([cti, *waiting])

    def _places(self):
        """Where each window begins and stops in a group that goes on for ever."""
        first = -((self.size - 1) // self.hop) * self.hop if self.partial else 0
        while True:
            yield max(first, 0), first + self.size
            first += self.hop


class LastRows(WindowType):
    takes_members = False
    holds_idle_keys = True

    def __init__(self, n, every):
        self.n, self.every = n, every

    def windows(self, group, members, horizon):
        for start in sorted({self._floor(event.start) for event in group}):
            span = Span(start, start + self.every)
            yield span, [event for event in group if event.start < span.end][-self.n :]

    def earliest_unsettled(self, groups, cti, expire):
        return cti if abs(cti) == OPEN else self._floor(cti)

    def _floor(self, time):
        return time - time % self.every
