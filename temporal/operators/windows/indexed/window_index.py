"""The WindowIndex: an incremental module's state for each unsettled window, in an ordered map by start.

A change finds the windows that it overlaps in an interval tree, and leaves its deltas with them until
they are next read.
"""

from typing import Any

import attrs
from intervaltree import IntervalTree
from sortedcontainers import SortedDict

from temporal.model.batch import Batch


@attrs.define(eq=False)
class WindowState:
    """`state` lacks the `added` events and still has the `removed` ones. `size` is how many it will then hold."""

    start: int
    end: int
    state: Any
    size: int
    added: list[Batch] = attrs.field(factory=list)
    removed: list[Batch] = attrs.field(factory=list)


class WindowIndex:
    def __init__(self) -> None:
        self._keys: dict[int, tuple[SortedDict, IntervalTree]] = {}
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def __contains__(self, key: int) -> bool:
        return key in self._keys

    def get(self, key: int, start: int, end: int) -> WindowState | None:
        return self._keys[key][0].get((start, end)) if key in self._keys else None

    def add(self, key: int, window: WindowState) -> None:
        if key not in self._keys:
            self._keys[key] = SortedDict(), IntervalTree()
        by_start, spans = self._keys[key]
        by_start[window.start, window.end] = window
        spans.addi(window.start, window.end)
        self._count += 1

    def overlapping(self, key: int, start: int, end: int) -> list[WindowState]:
        by_start, spans = self._keys[key]
        return [by_start[span.begin, span.end] for span in spans.overlap(start, end)]

    def discard_before(self, key: int, settled: int, least_start: int) -> None:
        """Frees the windows that are final, and those that start too early to be windows any more."""
        by_start, spans = self._keys[key]
        while by_start and ((first := by_start.peekitem(0)[0])[1] <= settled or first[0] < least_start):
            del by_start[first]
            spans.removei(*first)
            self._count -= 1
        if not by_start:
            del self._keys[key]
