"""The laws of window types, which make their spans the same however the input arrives."""

import contextlib
import copy
import itertools
from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np
from hypothesis import strategies as st

from udm.events import INFINITY, Event
from udm.spans import WindowTypeError, checked_settled, checked_spans
from udm.testing.inputs import Strategy, input_lists, ticks_around
from udm.testing.laws import Law
from udm.testing.subject import Broken, Subject
from udm.windows import ContextFreeWindow, Span

WINDOW_STATEMENTS = {
    "spans": "does not give spans in order",
    "since": "has spans that depend on `since`",
    "settled": "breaks its promise about what is settled",
}
_COMPARED = 20
_ENDLESS = 100_000


@attrs.frozen
class WindowLaws:
    subject: Subject
    values: Strategy

    def __iter__(self) -> Iterator[Law]:
        ticks = ticks_around(self.subject.window)
        if isinstance(self.subject.module, ContextFreeWindow):
            yield Law("since", st.fixed_dictionaries({"since": ticks, "later": ticks}), self._same_from_anywhere)
            return
        events = input_lists(self.subject, self.values)
        yield Law("deterministic", st.fixed_dictionaries({"events": events}), self._repeatable)
        if self.subject.declares("commutative"):
            yield Law("commutative", st.fixed_dictionaries({"events": events}), self._ignores_ties)
        yield Law("settled", st.fixed_dictionaries({"events": events, "now": ticks}), self._keeps_promise)

    def _same_from_anywhere(self, since: int, later: int) -> None:
        since, later = sorted((since, later))
        _require_equal(self._ending_after(later, since), self._ending_after(later, later), f"From {later} on")

    def _ending_after(self, time: int, since: int) -> list[Span]:
        with _as_broken():
            spans = _finite(checked_spans(self.subject.module.spans, since, self.subject.clock))
            return list(itertools.islice((span for span in spans if span[1] > time), _COMPARED))

    def _repeatable(self, events: list[Event]) -> None:
        _require_equal(self._spans(events), self._spans(events), "Asked again")

    def _ignores_ties(self, events: list[Event]) -> None:
        swapped = sorted(events, key=lambda event: -event.start)[::-1]  # a stable sort, so only ties move
        _require_equal(self._spans(events), self._spans(swapped), "With ties reversed")

    def _keeps_promise(self, events: list[Event], now: int) -> None:
        """A broken promise mostly shows right after an event, where a random time seldom falls."""
        for each in (now, *sorted({event.start + 1 for event in events})):
            self._keeps_promise_at(events, each)

    def _keeps_promise_at(self, events: list[Event], now: int) -> None:
        past = [each if each.end < now else each._replace(end=INFINITY) for each in events if each.start < now]
        with _as_broken():
            settled = checked_settled(
                self.subject.module.settled, self._handed_over(past, events), now, self.subject.clock
            )
        final, rest = _split(self._spans(events), settled)
        said = f"At {now} it settled up to {settled}, but"
        if final and final[-1][1] > now:
            raise Broken(f"{said} the span {final[-1]} is not over.")
        _require_equal(final, _split(self._spans(past), settled)[0], f"{said} before that, without what came later")
        kept = [each for each in events if self._seen(each).end > settled]
        _require_equal(rest, _split(self._spans(kept), settled)[1], f"{said} after that, without the earlier events")

    def _spans(self, events: list[Event]) -> list[Span]:
        if not events:
            return []
        with _as_broken():
            given = self._handed_over(events, events)
            return list(_finite(checked_spans(self.subject.module.spans, given, self.subject.clock)))

    def _seen(self, event: Event) -> Event:
        module = self.subject.module
        payload = event.payload if module.reads is None else {name: event.payload[name] for name in module.reads}
        return Event(event.start, event.end if module.reads_ends else event.start + 1, copy.deepcopy(payload))

    def _handed_over(self, events: list[Event], like: list[Event]) -> Any:
        """`like` tells the columns, even if there are no events."""
        seen = list(map(self._seen, events))
        if not self.subject.declares("vectorized"):
            return seen
        times: Any = np.array([event[:2] for event in seen], np.int64).reshape(-1, 2).T
        payload = {name: np.array([event.payload[name] for event in seen]) for name in self._seen(like[0]).payload}
        return Event(times[0], times[1], payload)


@contextlib.contextmanager
def _as_broken() -> Iterator[None]:
    try:
        yield
    except WindowTypeError as error:
        raise Broken(str(error), "runs" if error.__cause__ else "spans") from error.__cause__


def _finite(spans: Iterator[Span]) -> Iterator[Span]:
    yield from itertools.islice(spans, _ENDLESS)
    if next(spans, None):
        raise WindowTypeError(f"spans gave more than {_ENDLESS:,} spans, so they seem endless.")


def _split(spans: list[Span], settled: int) -> tuple[list[Span], list[Span]]:
    return [span for span in spans if span[0] < settled], [span for span in spans if span[0] >= settled]


def _require_equal(expected: list[Span], found: list[Span], circumstance: str) -> None:
    if expected != found:
        raise Broken(f"{circumstance}, the spans are {found}, not {expected}.")
