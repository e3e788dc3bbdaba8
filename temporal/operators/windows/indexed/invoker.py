"""Calls a user's module with all the members of each window."""

from collections.abc import Callable
from typing import Any

import numpy as np

import udm
from temporal.model.batch import Batch
from temporal.model.compiled import Ints, kernel
from temporal.model.time import INFINITY
from temporal.operators.module_calls import IncrementalCalls, returning
from temporal.operators.module_input import ModuleInput
from temporal.operators.user_code import failure
from temporal.operators.windows.members import Calculator, MemberLists, Members


class ModuleInvoker(Calculator):
    """`finish` reads a result while an error still has its window. That of a window with no values is None."""

    def __init__(self, feed: ModuleInput, clip: str, clock: udm.Clock, finish: Callable[[Any], Any]) -> None:
        self.feed, self._module = feed, feed.module
        self._clip, self._clock, self._finish = clip, (clock.ticks_per_second, clock.timezone), finish
        self._calls = IncrementalCalls(feed.module, finish) if feed.module.incremental else None
        self._compute = self._from_new_state if self._calls else returning(feed.module.compute_result, "compute_result")

    def results(self, members: Members) -> list[Any]:
        return [result for lists in members.lists(self.feed.names) for result in self.results_of(lists)]

    def results_of(self, lists: MemberLists) -> list[Any]:
        lists = lists.where(self.feed.takes(lists.events))
        events = self._clipped(lists.events, lists.bounds, lists.start, lists.end)
        filled = (lists.bounds[:-1] < lists.bounds[1:]).nonzero()[0]
        start, end, bounds = lists.start[filled], lists.end[filled], np.append(lists.bounds[filled], len(events))
        spans: Any = start.copy(), end.copy(), *self._clock
        found: Any = self.feed.call_batched(events, bounds, *[udm.Window(*spans)] * self._module.time_sensitive)
        results, finish, window = [None] * len(lists.start), self._finish, 0
        if found is None:  # the maps are lazy, so each call is made within the loop
            values = map(self.feed.slicer(events), bounds[:-1].tolist(), bounds[1:].tolist())
            found = map(self._compute, values, *zip(*self._windows(start, end), strict=True))
        each = iter(found)
        try:
            for window in filled.tolist():
                results[window] = finish(next(each))
        except Exception as error:
            raise failure(self.feed.name, lists.place(window), error) from error
        return results

    def _from_new_state(self, values: Any, *window: udm.Window) -> Any:
        calls = self._calls
        assert calls is not None
        return next(calls.results)(calls.update("add", calls.create_state(*window), values, *window), *window)

    def _windows(self, start: Ints, end: Ints) -> list[tuple[udm.Window, ...]]:
        """The last arguments of each window's calls: the window itself for a time-sensitive module, and else none."""
        if not self._module.time_sensitive:
            return [()] * len(start)
        return [(udm.Window(*span, *self._clock),) for span in zip(start.tolist(), end.tolist(), strict=True)]

    def _clipped(self, events: Batch, bounds: Ints, start: Ints, end: Ints) -> Batch:
        """The lifetimes that a module sees. Window w has the events from `bounds[w]` up to `bounds[w + 1]`."""
        if not self._module.time_sensitive:
            return events
        sides = self._clip in ("full", "left"), self._clip in ("full", "right")
        return Batch(*_clip(events.start, events.end, bounds, start, end, *sides), None, events.payload)


@kernel
def _clip(
    start: Ints, end: Ints, bounds: Ints, opens: Ints, closes: Ints, left: bool, right: bool
) -> tuple[Ints, Ints]:
    starts, ends = np.empty_like(start), np.empty_like(end)
    for window in range(len(opens)):
        least, most = opens[window] if left else -INFINITY, closes[window] if right else INFINITY
        for row in range(np.uint64(bounds[window]), np.uint64(bounds[window + 1])):
            starts[row] = max(start[row], least)
            # A member that was counted in, and ended before the window began, is left with no lifetime.
            ends[row] = max(starts[row], min(end[row], most))
    return starts, ends
