"""The base classes of user-defined window types, and the laws that the engine relies on."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import TypeAlias

from udm.clocks import Clock
from udm.events import Event
from udm.modules import Module

Span: TypeAlias = tuple[int, int]
"""The ticks `[start, end)`. An open span ends at `INFINITY`."""


class WindowType(Module):
    """Any window type: it says where windows lie, and the query says what their members are.

    Spans come in order: each differs from the one before, and neither starts nor ends earlier. So they may
    overlap, share a start or an end, and leave gaps, but none lies strictly inside another.
    """


class ContextFreeWindow(WindowType):
    """Windows that follow from time alone, and are the same for every group.

    Give spans in order, none strictly inside another. A span is settled once the CTI reaches its end.
    """

    @abstractmethod
    def spans(self, since: int, clock: Clock, /) -> Iterable[Span]:
        """Yield every span that ends after the tick `since`, for ever or until there are no more.

        The engine takes only as many as it needs, and skips earlier ones, so it is fine to begin too early. `since`
        says where to begin, and must not change where the spans lie. `clock` converts local times to ticks.
        """


class ContextAwareWindow(WindowType):
    """Windows that follow from a group's events.

    Both methods get `Event`s in event order, whose payloads are dicts of the columns in `reads`. If
    `vectorized`, they get one `Event` of arrays. If `commutative`, events with one start come in any order.
    Give spans in order, none strictly inside another.
    """

    time_sensitive = True

    reads_ends: bool = False
    """Whether the spans depend on when events end. If not, every event is shown as a point at its start."""

    @abstractmethod
    def spans(self, events: list[Event], clock: Clock, /) -> Iterable[Span]:
        """Return or yield the spans for a group's `events`, as if no more were to come.

        There is at least one event. `clock` converts durations and local times to ticks.
        """

    def settled(self, events: list[Event], now: int, clock: Clock, /) -> int:
        """Return a tick, at most `now`, at which the group can start afresh whatever happens from `now` on.

        `events` are those that started before `now`, which may be none. One that lasts until `now` is shown as open, if
        the type `reads_ends`. `clock` is as for `spans`. The answer makes two promises:

        - The spans that start before it have ended by `now`, and no more of them will appear, change or go.
        - The other spans stay the same without the events that ended by it, which the engine then forgets.

        The default is the start of the first span that lasts until `now`, or else `now`. It fits a type whose spans
        show from their first event on, and are beyond change once their end has passed.
        """
        has_events = len(events.start if isinstance(events, Event) else events) > 0
        spans = self.spans(events, clock) if has_events else ()
        return min([now, *(start for start, end in spans if end >= now)])
