"""Calls a `TimeSensitiveScan` for all that happens to one key at one time, and checks what it returns."""

import contextlib
import functools
from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import udm
from temporal.model.time import INFINITY, Clock
from temporal.operators import module_calls
from temporal.operators.outputs import as_step
from temporal.operators.user_code import ContractError
from udm.modules import MOST_TIMERS_AT_ONCE

_CAN_BE_BLANK = frozenset({type(None), bool, int, str, tuple, list, dict, set, frozenset})


class Moment(NamedTuple):
    """A key after a step."""

    state: Any
    time: int
    last_event: int
    has_fired: bool
    """Whether a timer has fired since the last event."""
    timer: int
    """`INFINITY` if there is none. It follows from the rest, so it is not saved."""


class TimedCalls:
    """`expire` is the gap after which a key starts afresh. Its pending timer still fires, but sets none beyond that."""

    def __init__(self, module: udm.TimeSensitiveScan, clock: Clock, expire: int, copy: Callable[[Any], Any]) -> None:
        self._copy = copy
        self._module, self._clock, self._show, self._expire = module, clock.for_modules(), clock.show, expire
        self._methods = {name: module_calls.step(module, name) for name in ("step", "on_timer")}
        self.cause = "event"
        """What the latest call was for."""

    def step(self, moment: Moment | None, time: int, event: udm.Event | None, rows: list[Any]) -> Moment | None:
        """Fires the timers that are due, before and after the event if there is one. Adds the output to `rows`."""
        if moment and moment.timer <= time:
            moment = self._fired(moment, time, rows)
        if event is None:
            return moment and (moment if moment.time == time else moment._replace(time=time))
        self.cause = "event"
        state = self._call("step", moment.state if moment else self._module.create_state(), event, time, rows)
        return self._fired(self.moment(state, time, time, False), time, rows)

    def moment(self, state: Any, time: int, last_event: int, has_fired: bool) -> Moment:
        timer = self._module.next_timer(state)
        if timer is not None and type(timer) is not int:
            timer = _ticks(timer, "next_timer returned")
        if timer is None or timer > INFINITY or (has_fired and timer - last_event > self._expire != INFINITY):
            timer = INFINITY
        return Moment(state, time, last_event, has_fired, max(timer, time))

    def kept_until(self, moment: Moment | None) -> int:
        """The time after which a key whose last step this is can be forgotten."""
        if moment and moment.timer != INFINITY:
            return INFINITY
        if moment is None or (type(moment.state) is self._blank and not moment.state):
            return -INFINITY
        return INFINITY if self._expire == INFINITY else min(moment.last_event + self._expire, INFINITY)

    @functools.cached_property
    def _blank(self) -> type | None:
        """The type of the first state, if that is empty. A key with such a state is as good as new."""
        with contextlib.suppress(Exception):  # a step reports it
            state = self._module.create_state()
            return type(state) if type(state) in _CAN_BE_BLANK and not state else None
        return None

    def _fired(self, moment: Moment, time: int, rows: list[Any]) -> Moment:
        count = 0
        while moment.timer <= time:
            self.cause, count = "timer", count + 1
            if count > MOST_TIMERS_AT_ONCE:
                raise ContractError(
                    f"its timer has fired {MOST_TIMERS_AT_ONCE:,} times at this one time. Have on_timer return a "
                    "state whose next_timer is later, or None."
                )
            moment = self.moment(self._call("on_timer", moment.state, time, time, rows), time, moment.last_event, True)
        return moment

    def _call(self, name: str, state: Any, argument: Any, time: int, rows: list[Any]) -> Any:
        """The usual results need no conversion. Each payload is copied at once, since the module may use it again."""
        match next(self._methods[name])(state, argument, self._clock):
            case (state, []):
                pass
            case (state, [udm.Event(int(start), int(end), payload)]) if (
                type(payload) is dict and time <= start < end <= INFINITY
            ):
                rows.append((start, end, self._copy(payload)))
            case returned:
                state, events = as_step(returned, name)
                rows += (self._checked(name, event, time) for event in events)
        return state

    def _checked(self, name: str, event: Any, time: int) -> tuple[int, int, Any]:
        if not isinstance(event, udm.Event):
            raise ContractError(f"{name} gave {repr(event)[:200]}, but must give udm.Event(start, end, payload).")
        start, end = (_ticks(each, f"{name} gave an event with the time") for each in event[:2])
        if start < time:
            raise ContractError(
                f"{name} gave an event that starts at {self._show(max(start, -INFINITY))}, before its cause. "
                "Start it no earlier, and put an earlier time in its payload."
            )
        if not start < end <= INFINITY:
            raise ContractError(f"{name} gave an event from {start} to {end}, but it must end after it starts.")
        return start, end, event.payload


def _ticks(time: Any, subject: str) -> int:
    if type(time) is not int and (isinstance(time, bool) or not isinstance(time, Integral)):
        raise ContractError(
            f"{subject} {repr(time)[:200]}, but times are whole ticks. clock.ticks and clock.to_tick give those, "
            "and an open end is udm.INFINITY."
        )
    return int(time)
