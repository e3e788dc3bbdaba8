"""Asks a `udm.ContextAwareWindow` for a key's spans and for what is settled, and holds it to its promises.

spans     [2 .. 5)   [8 .. 11)   [14 ........
                                 ^ settled    ^ now

The spans that start before the settled tick are final, and the type never again sees an event that ended by
it. From the rest it may make out early spans that were never there, so those are ignored.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

import udm
from temporal.model.batch import Batch, Shape
from temporal.model.compiled import NO_INTS, Ints
from temporal.model.time import BEGINNING, INFINITY, Clock
from temporal.operators.module_input import ModuleInput
from temporal.operators.windows.assigners.base import WindowAssigner
from temporal.query.modules import ModuleRef
from udm.spans import WindowTypeError, checked_settled, checked_spans
from udm.windows import Span


class Promise(NamedTuple):
    """What `settled` has answered, and the `now` that it was asked about."""

    settled: int
    now: int


class Answer(NamedTuple):
    spans: list[Span]
    """Those that the promise before had left unsettled."""
    promise: Promise
    next_edge: int
    """The first start or end from `now` on, of the spans of the events before `now`."""


class ContextAware(WindowAssigner):
    waits_for_events = True

    def __init__(self, reference: ModuleRef, upstream: Shape, members: str, max_windows: int) -> None:
        super().__init__(members)
        self.name, self._type, self._max_windows = reference.name, reference.module, max_windows
        self._feed, self._clock = ModuleInput(reference, upstream.schema), upstream.clock
        self._reference, self._module_clock = reference, upstream.clock.for_modules()
        self.settles_at_edges = _settles_by_default(self._type)
        """Whether what is settled changes only as `now` passes a start or an end, of an event or of a span."""

    def settled_without_events(self, now: int) -> int:
        return settled_without_events(self._reference, self._clock, now)

    def ask(
        self, group: Ints, events: Batch, promises: list[Promise], now: Ints, describe: Callable[[int], str]
    ) -> list[Answer]:
        """An answer for each group of events, which are in order. `now` is `INFINITY` for one that is complete."""
        events = self._feed.narrowed(events)
        if not self._type.reads_ends:
            events = Batch(events.start, None, None, events.payload)
        is_remembered = events.end > np.array([promise.settled for promise in promises])[group]
        group, events = group[is_remembered], events.where(is_remembered)

        everything = past = self._feed.slicer(events)
        if self._type.reads_ends:
            known_end = np.where(events.end >= now[group], INFINITY, events.end)
            past = self._feed.slicer(Batch(events.start, known_end, None, events.payload))
        bounds = np.searchsorted(group, np.arange(len(now) + 1)).tolist()
        begun = np.bincount(group[events.start < now[group]], minlength=len(now)).tolist()
        end, answers = events.end, []
        for number, (first, stop) in enumerate(itertools.pairwise(bounds)):
            given = everything(first, stop), past(first, first + begun[number]), end[first:stop]
            try:
                answers.append(self._answer(*given, promises[number], int(now[number])))
            except WindowTypeError as error:
                since = f" from {self._clock.show(events.start[first])} on" if first < stop else ""
                raise error.located(self.name, f"for the events{describe(number)}{since}") from error.__cause__
        return answers

    def _answer(self, events: Any, past: Any, ends: Ints, before: Promise, now: int) -> Answer:
        spans = self._spans(events)
        unsettled = _unsettled(spans, before)
        if now == INFINITY or now <= before.settled:
            return Answer(unsettled, Promise(now, now) if now == INFINITY else before, now)

        is_all_past = _count(past) == len(ends) and not self._type.reads_ends
        past_spans = spans if is_all_past else self._spans(past)
        if self.settles_at_edges:
            settled = min([now, *(start for start, end in past_spans if end >= now)])
        else:
            settled = checked_settled(self._type.settled, past, now, self._module_clock)
        next_edge = min((edge for span in past_spans for edge in span if edge >= now), default=INFINITY)
        if settled <= before.settled:
            return Answer(unsettled, before, next_edge)

        promise = Promise(settled, now)
        left = _unsettled(unsettled, promise)
        promised = [span for span in past_spans if before.settled <= span[0] < settled]
        _require_same(promised, unsettled[: len(unsettled) - len(left)], promise, "depends on what came later")
        if not (is_kept := ends > settled).all():
            afresh = _unsettled(self._spans(_only(events, is_kept)), promise)
            _require_same(left, afresh, promise, "depends on events that ended by then")
        return Answer(unsettled, promise, next_edge)

    def _spans(self, events: Any) -> list[Span]:
        if not _count(events):
            return []
        declared = checked_spans(self._type.spans, events, self._module_clock)
        spans = list(itertools.islice(declared, min(self._max_windows, INFINITY - 1) + 1))
        if len(spans) > self._max_windows:
            raise WindowTypeError(
                f"spans gave more than {self._max_windows:,} spans for one key, which is the limit. "
                "If they are not endless, raise max_windows."
            )
        return spans


def settled_without_events(reference: ModuleRef, clock: Clock, now: int) -> int:
    """How early a span can start, of a key whose events all start from `now` on."""
    window_type = reference.module
    if _settles_by_default(window_type) or now in (BEGINNING, INFINITY):
        return now
    events: Any = []
    if window_type.vectorized:
        # A source may promise a CTI before its columns are known.
        no_ticks: Any = NO_INTS
        events = udm.Event(no_ticks, no_ticks, defaultdict(lambda: np.zeros(0)))
    try:
        return checked_settled(window_type.settled, events, now, clock.for_modules())
    except WindowTypeError as error:
        raise error.located(reference.name, f"for no events, at {clock.show(now)}") from error.__cause__


def _settles_by_default(window_type: udm.ContextAwareWindow) -> bool:
    return type(window_type).settled is udm.ContextAwareWindow.settled


def _unsettled(spans: list[Span], promise: Promise) -> list[Span]:
    for start, end in spans:
        if start < promise.settled and end > promise.now:
            raise _broken((start, end), promise, "starts before that and was not over")
    return [span for span in spans if span[0] >= promise.settled]


def _require_same(expected: list[Span], found: list[Span], promise: Promise, cause: str) -> None:
    if expected != found:
        raise _broken(min(set(expected) ^ set(found)), promise, cause)


def _broken(span: Span, promise: Promise, cause: str) -> WindowTypeError:
    return WindowTypeError(
        f"it broke its promise that time is settled up to the tick {promise.settled}: the span {span} {cause}. "
        "Have its method `settled` return an earlier tick."
    )


def _count(events: Any) -> int:
    return len(cast(Any, events.start) if isinstance(events, udm.Event) else events)


def _only(events: Any, keep: Any) -> Any:
    """Of a list of events, or of one `Event` of arrays."""
    if not isinstance(events, udm.Event):
        return list(itertools.compress(events, keep.tolist()))
    start, end, payload = cast(tuple[Any, Any, Any], events)
    return udm.Event(start[keep], end[keep], {name: values[keep] for name, values in payload.items()})
