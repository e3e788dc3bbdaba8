"""The spans of a context-free window type, fetched for the stretches of time that are asked about.

spans    [0 . 4) [4 . 8) [8 . 12)   ...   [900 . 904) [904 . 908)
known    [0 ............ 8)               [902 ...... 904)

For a known stretch, the table has every span that overlaps it and the first that starts after it. The table
is only a cache: spans are numbered by their places in it, which hold until the next `cover`.
"""

import array
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import udm
from temporal.model.batch import extent
from temporal.model.compiled import NO_INTS, Ints
from temporal.model.errors import LimitError
from temporal.model.ordering import run_starts
from temporal.model.time import INFINITY, Clock
from temporal.operators.windows.assigners.fixed import too_many_windows
from udm.spans import WindowTypeError, checked_spans
from udm.windows import Span

ENDLESS = 1_000_000
"""So many spans in a row that get no further are taken to go on for ever."""
_TOLERATED = 1000  # a low max_windows must not refuse a type that begins a little early
READ_AHEAD = 8
KEPT_BEHIND = 1024


class _Fetched(NamedTuple):
    since: int
    until: int
    starts: Ints
    ends: Ints


class Timetable:
    def __init__(self, window_type: udm.ContextFreeWindow, name: str, clock: Clock, max_windows: int) -> None:
        self._type, self.name, self._clock, self.max_windows = window_type, name, clock, max_windows
        self._module_clock = clock.for_modules()
        self._starts = self._ends = self._known_from = self._known_until = NO_INTS

    @property
    def spans(self) -> tuple[Ints, Ints]:
        return self._starts, self._ends

    def first_ending_after(self, times: Ints) -> Ints:
        return np.searchsorted(self._ends, times, "right")

    def first_starting_from(self, times: Ints) -> Ints:
        return np.searchsorted(self._starts, times, "left")

    def first_starting_after(self, times: Ints) -> Ints:
        return np.searchsorted(self._starts, times, "right")

    def starts(self, numbers: Ints) -> Ints:
        """`INFINITY` beyond the last span, as for `ends`."""
        return _take(self._starts, numbers)

    def ends(self, numbers: Ints) -> Ints:
        return _take(self._ends, numbers)

    def cover(self, low: Ints, high: Ints) -> None:
        """Makes each stretch `[low, high)` known."""
        if not len(low) or self._known_to(np.array([extent(low)[0]]))[0] >= extent(high)[1]:
            return
        low = self._known_to(low)
        missing = np.flatnonzero(low < high)
        missing = missing[np.argsort(low[missing])]
        low, high, fetched, at = low[missing], np.maximum.accumulate(high[missing]), [], 0
        try:
            while at < len(low):
                since = int(low[at])
                fetched.append(self._fetch(since, low, high))
                at = int(np.searchsorted(low, fetched[-1].until))
            if fetched and not len(self._known_from):
                # Spans that move with `since` would else pass for as long as no two fetches meet.
                since = min(fetched[0].since + 1, INFINITY - 1)
                fetched.append(self._fetch(since, np.array([since]), np.array([since + 1])))
            if fetched:
                self._merge(fetched)
        except WindowTypeError as error:
            raise error.located(self.name, f"near the time {self._clock.show(since)}") from error.__cause__

    def forget_before(self, time: int) -> None:
        gone = int(np.searchsorted(self._ends, time, "right"))
        if gone > max(KEPT_BEHIND, len(self._ends) // 2):
            self._starts, self._ends = self._starts[gone:].copy(), self._ends[gone:].copy()
            kept = self._known_until > time
            self._known_from, self._known_until = np.maximum(self._known_from[kept], time), self._known_until[kept]

    def _known_to(self, times: Ints) -> Ints:
        """The first time from each on that is not known."""
        if not len(self._known_from):
            return times
        stretch = np.searchsorted(self._known_from, times, "right") - 1
        return np.where(stretch < 0, times, np.maximum(times, self._known_until[stretch]))

    def _fetch(self, since: int, low: Ints, high: Ints) -> _Fetched:
        """Reads on until it is between two of the wanted stretches. `high` is the greatest end so far."""
        spans, ticks, until = self._spans(since), array.array("q"), since + 1
        while (wanted := int(high[np.searchsorted(low, until) - 1])) > until or not ticks:
            for count, span in enumerate(spans):
                ticks.extend(span)
                if span[0] >= wanted:
                    break
                if count >= self.max_windows:
                    cause = f"An event, or an advance of time, up to the tick {wanted} would open too many windows"
                    raise self.refusal(cause)
            before = len(ticks)
            ticks.extend(itertools.chain.from_iterable(itertools.islice(spans, READ_AHEAD)))
            if len(ticks) - before < 2 * READ_AHEAD:
                until = INFINITY
                break
            until = ticks[-2]
        table = np.array(ticks, np.int64)
        return _Fetched(since, until, table[::2], table[1::2])

    def refusal(self, cause: str) -> LimitError:
        return too_many_windows(cause, self.name, self.max_windows)

    def _spans(self, since: int) -> Iterator[Span]:
        front, stalled, limit = since, 0, min(ENDLESS, max(self.max_windows, _TOLERATED))
        for span in checked_spans(self._type.spans, since, self._module_clock):
            front, stalled = (span[0], 0) if span[0] > front else (front, stalled + 1)
            if stalled > limit:
                raise WindowTypeError(
                    f"spans gave more than {limit:,} spans in a row that start by the tick {front}, so they seem "
                    "endless. Begin near `since`, and move on in time."
                )
            if span[1] > since:
                yield span

    def _merge(self, fetched: list[_Fetched]) -> None:
        starts = np.concatenate([self._starts, *(each.starts for each in fetched)])
        ends = np.concatenate([self._ends, *(each.ends for each in fetched)])
        order = np.lexsort((ends, starts))
        order = order[run_starts(starts[order], ends[order])]
        starts, ends = starts[order], ends[order]

        since = np.concatenate([self._known_from, [each.since for each in fetched]])
        until = np.concatenate([self._known_until, [each.until for each in fetched]])
        known = self.first_starting_from(self._known_until) - self.first_ending_after(self._known_from)
        counts = np.concatenate([known, [np.searchsorted(each.starts, each.until) for each in fetched]])
        merged_counts = np.searchsorted(starts, until) - np.searchsorted(ends, since, "right")
        if (ends[1:] < ends[:-1]).any() or (merged_counts != counts).any():
            raise WindowTypeError(
                "two calls of spans disagree. Each must give every span that ends after `since`, including "
                "those that start before it, and `since` must not move them."
            )

        order = np.argsort(since)
        since, until = since[order], np.maximum.accumulate(until[order])
        is_apart = since[1:] > until[:-1]
        self._starts, self._ends = starts, ends
        self._known_from, self._known_until = since[np.append(True, is_apart)], until[np.append(is_apart, True)]


def _take(times: Ints, numbers: Ints) -> Ints:
    if not len(times):
        return np.full(len(numbers), INFINITY)
    return np.where(numbers < len(times), times.take(numbers, mode="clip"), INFINITY)
