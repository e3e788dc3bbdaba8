"""The WindowIndex: the state of an incremental module for each window, with the members that it has seen."""

from typing import Any

import attrs
import cloudpickle
import numpy as np
import pyarrow as pa
from intervaltree import IntervalTree
from sortedcontainers import SortedDict

from temporal.model.batch import Batch
from temporal.model.compiled import Ints
from temporal.operators.base import Saved, load_batch, pickled, save_batch, saved_ints


@attrs.define(eq=False)
class Entry:
    """`marks` tell the `members` apart, so that the next call can be handed just the difference."""

    start: int
    end: int
    state: Any
    members: Batch
    marks: Ints


class WindowIndex:
    """Each key's entries by end, the order in which CTIs close them, and by span, for splits and merges."""

    def __init__(self) -> None:
        self._by_end: dict[int, SortedDict] = {}
        self._by_span: dict[int, IntervalTree] = {}
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def put(self, key: int, entry: Entry, *, for_neighbours: bool) -> None:
        self.pop(key, entry.start, entry.end)
        self._by_end.setdefault(key, SortedDict())[entry.end, entry.start] = entry
        if for_neighbours:
            self._by_span.setdefault(key, IntervalTree()).addi(entry.start, entry.end)
        self._count += 1

    def pop(self, key: int, start: int, end: int) -> Entry | None:
        entry: Entry | None = self._by_end.get(key, {}).pop((end, start), None)
        if entry is not None:
            self._count -= 1
            if key in self._by_span:
                self._by_span[key].removei(start, end)
            if not self._by_end[key]:
                del self._by_end[key]
                self._by_span.pop(key, None)
        return entry

    def pop_neighbour(self, key: int, start: int, end: int) -> Entry | None:
        """Removes the entries that touch or overlap a span, and returns the earliest."""
        spans = sorted(self._by_span[key].overlap(start - 1, end + 1)) if key in self._by_span else []
        return next(iter([self.pop(key, span.begin, span.end) for span in spans]), None)

    def discard_through(self, key: int, last_end: int) -> None:
        while key in self._by_end and (first := self._by_end[key].peekitem(0)[1]).end <= last_end:
            self.pop(key, first.start, first.end)

    def save(self, module: str) -> Saved:
        keys = [key for key, entries in self._by_end.items() for _ in entries]
        entries = [entry for entries in self._by_end.values() for entry in entries.values()]
        if not entries:
            return {}
        spans = {"start": [e.start for e in entries], "end": [e.end for e in entries]}
        return {
            "windows": pa.table({"key": keys, **spans, "members": [len(entry.marks) for entry in entries]}),
            "members": save_batch(Batch.concatenate([entry.members for entry in entries])),
            "marks": pa.table({"mark": np.concatenate([entry.marks for entry in entries])}),
            "pickled": pickled([entry.state for entry in entries], module),
        }

    def load(self, saved: Saved, *, for_neighbours: bool) -> None:
        if not saved:
            return
        members, marks, at = load_batch(saved["members"]), saved_ints(saved["marks"], "mark"), 0
        for row, state in zip(saved["windows"].to_pylist(), cloudpickle.loads(saved["pickled"]), strict=True):
            count = row["members"]
            entry = Entry(row["start"], row["end"], state, members.slice(at, count), marks[at : at + count])
            self.put(row["key"], entry, for_neighbours=for_neighbours)
            at += count
