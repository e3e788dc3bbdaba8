"""Run a `TimeSensitiveScan` over one group's events, with its timers."""

import copy
from collections.abc import Callable
from numbers import Integral
from typing import Any

from udm.comparing import RowList
from udm.events import INFINITY, Event
from udm.testing.subject import Broken, Subject

_MOST_AT_ONCE = 500


class TimedSubject(Subject):
    """A `TimeSensitiveScan` under test. It sees no window, so lifetimes are not trimmed."""

    def result(self, inputs: list[Any]) -> RowList:
        return TimedRun(self).over(inputs)


class TimedRun:
    """`stored` stands for what happens to a state between two calls."""

    def __init__(self, subject: Subject, stored: Callable[[Any], Any] = lambda state: state) -> None:
        self._subject, self._stored, self._state = subject, stored, subject.call("create_state")
        self._now, self._output = 0, RowList()

    def over(self, events: list[Event]) -> RowList:
        """Return the output up to the end of time."""
        for event, following in zip(copy.deepcopy(events), [*events[1:], None], strict=True):
            self._now = event.start
            self._take("step", event)
            self._fire(following.start if following else max(event.start + 1, self._timer()))
        return self._output

    def _fire(self, until: int) -> None:
        at_once = 0
        while (timer := self._timer()) <= min(until, INFINITY - 1):
            at_once, self._now = at_once + 1 if timer == self._now else 0, timer
            if at_once > _MOST_AT_ONCE:
                raise Broken(f"Its timer fires at {timer} for ever. The state is {self._state!r}.", "timer")
            self._take("on_timer", timer)

    def _timer(self) -> int:
        timer = self._subject.call("next_timer", self._state)
        if timer is not None and (isinstance(timer, bool) or not isinstance(timer, Integral)):
            raise Broken(f"next_timer returned {timer!r}, not whole ticks or None.", "timer")
        return INFINITY if timer is None else max(int(timer), self._now)

    def _take(self, method: str, argument: Event | int) -> None:
        state, events = self._subject.step(method, self._state, argument, self._subject.clock)
        for event in events:
            if isinstance(event, Event) and isinstance(event.start, Integral) and event.start < self._now:
                raise Broken(f"{method} gave {event!r}, which starts before its cause at {self._now}.", "output")
        self._state = self._stored(state)
        self._output += events
