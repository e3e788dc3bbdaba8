"""Calls a user's module with all the members of each window."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

import udm
from temporal.model.batch import Batch
from temporal.model.compiled import Ints
from temporal.model.time import INFINITY
from temporal.operators.module_calls import IncrementalCalls, returning
from temporal.operators.module_input import ModuleInput
from temporal.operators.user_code import failure
from temporal.operators.windows.members import Calculator, MemberLists, Members


class ModuleInvoker(Calculator):
    """`finish` reads a result while an error still has its window. That of a window with no values is None."""

    def __init__(
        self, feed: ModuleInput, clip: str, ticks_per_second: int | None, finish: Callable[[Any], Any]
    ) -> None:
        self.feed, self._module = feed, feed.module
        self._clip, self._ticks_per_second, self._finish = clip, ticks_per_second, finish
        self._calls = IncrementalCalls(feed.module, finish) if feed.module.incremental else None

    def results(self, members: Members) -> list[Any]:
        return [result for lists in members.lists(self.feed.names) for result in self.results_of(lists)]

    def results_of(self, lists: MemberLists) -> list[Any]:
        lists = lists.where(self.feed.takes(lists.events))
        events, windows = lists.events, self._windows(lists.start, lists.end)
        if self._module.time_sensitive:
            events = self._clipped(events, *(np.repeat(times, np.diff(lists.bounds)) for times in lists[:2]))
        sliced, compute, results = self.feed.slicer(events), self._computation(), list[Any]()
        try:
            for (first, stop), window in zip(itertools.pairwise(lists.bounds.tolist()), windows, strict=True):
                results.append(compute(sliced(first, stop), window) if first < stop else None)
        except Exception as error:
            raise failure(self.feed.name, lists.place(len(results)), error) from error
        return results

    def _computation(self) -> Callable[[Any, tuple[udm.Window, ...]], Any]:
        if calls := self._calls:
            return lambda values, window: calls.result(calls.add(calls.create_state(*window), values, *window), *window)
        compute, finish = returning(self._module.compute_result, "compute_result"), self._finish
        return lambda values, window: finish(compute(values, *window))

    def _windows(self, start: Ints, end: Ints) -> list[tuple[udm.Window, ...]]:
        """The last arguments of each window's calls: the window itself for a time-sensitive module, and else none."""
        if not self._module.time_sensitive:
            return [()] * len(start)
        return [(udm.Window(*span, self._ticks_per_second),) for span in zip(start.tolist(), end.tolist(), strict=True)]

    def _clipped(self, events: Batch, start: Ints | int, end: Ints | int) -> Batch:
        """The lifetimes that a time-sensitive module sees in a window."""
        left = np.maximum(events.start, start if self._clip in ("full", "left") else -INFINITY)
        right = np.minimum(events.end, end if self._clip in ("full", "right") else INFINITY)
        # A member that was counted in, and ended before the window began, is left with no lifetime.
        return Batch(left, np.maximum(left, right), None, events.payload)
