"""The events that a sweep has yet to finish with."""

import numpy as np

from temporal.model.batch import Batch
from temporal.model.compiled import Ints
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.shortcuts import budget
from temporal.operators.state.keys import KeyTable


class Backlog:
    """Events in no order, with the ids of their keys."""

    def __init__(self) -> None:
        self._events: list[Batch] = []
        self.ids: list[Ints] = []
        self._has_begun, self._count, self.earliest, self.latest = False, 0, INFINITY, BEGINNING

    def __len__(self) -> int:
        return self._count

    @property
    def nbytes(self) -> int:
        return sum(24 * len(each) + sum(column.nbytes for column in each.payload.values()) for each in self._events)

    def has_room_for(self, events: Batch) -> bool:
        return (self._has_begun or len(events) >= budget.LEAST_EVENTS) and self._count <= budget.MOST_EVENTS

    def add(self, events: Batch, ids: Ints) -> None:
        self._events.append(events)
        self.ids.append(ids)
        self._has_begun, self._count = True, self._count + len(events)
        self.earliest, self.latest = min(self.earliest, events.extent[0]), max(self.latest, events.extent[1])

    def whole(self) -> tuple[Batch, Ints]:
        """There must be some."""
        if len(self._events) > 1:
            self._events, self.ids = [Batch.concatenate(self._events)], [np.concatenate(self.ids)]
        return self._events[0], self.ids[0]

    def keep(self, *parts: tuple[Batch, Ints]) -> None:
        """Drops all but these."""
        self._events, self.ids, self._count, self.earliest, self.latest = [], [], 0, INFINITY, BEGINNING
        for events, ids in parts:
            self.add(events, ids)


def release_unused(keys: KeyTable, *backlogs: Backlog) -> None:
    is_used = np.zeros(keys.capacity, np.bool_)
    for ids in (ids for backlog in backlogs for ids in backlog.ids):
        is_used[ids] = True
    if np.count_nonzero(is_used) < len(keys):
        known = keys.ids()
        keys.release(known[~is_used[known]])
