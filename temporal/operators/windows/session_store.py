"""The sliced strategy for sessions over append-only input: each session is one slice."""

import numpy as np

from temporal.model.batch import Batch
from temporal.model.compiled import Ints
from temporal.model.interner import Numbering
from temporal.model.ordering import sort_order
from temporal.operators.aggregates.combiner import Combiner
from temporal.operators.aggregates.programs import Fold
from temporal.operators.base import Saved, saved_ints
from temporal.operators.state.keys import KeyTable
from temporal.operators.state.lane_searches import first_start_reaching
from temporal.operators.state.lanes import Lanes, Rows
from temporal.operators.state.searches import extremes
from temporal.operators.user_code import Place
from temporal.operators.windows.geometry.base import Cut, Reach
from temporal.operators.windows.geometry.sessions import reaches, sessions_of
from temporal.operators.windows.members import Results
from temporal.operators.windows.stores import Store


class SessionStore(Store):
    """Sessions only ever grow and fuse here, so no event need be kept, and a session's size is its mark."""

    def __init__(self, keys: KeyTable, gap: int, combiner: Combiner) -> None:
        self.lanes, self.schema = Lanes(), combiner.schema
        self._keys, self._gap, self._combiner, self._slots = keys, gap, combiner, Numbering()

    def apply(self, keys: Ints, batch: Batch, place: Place) -> tuple[Ints, Ints]:
        keys, group = self._keys.groups(keys)
        since, _ = extremes(group, batch.start, len(keys))
        old = self.lanes.pop_from(keys, first_start_reaching(*self.lanes.view(keys).times, since))
        group, start = np.concatenate([old.group, group]), np.concatenate([old.start, batch.start])
        reach = np.concatenate([old.end, reaches(batch.start, batch.end, self._gap)])
        order, own = sort_order(group, start), np.empty(len(group), np.int64)
        group, start, end, own[order] = sessions_of(group[order], start[order], reach[order])
        fused, joined = own[: len(old.group)], own[len(old.group) :]

        slots, _ = self._slots.intern(start)
        self._combiner.clear(slots, self._slots.capacity)
        steps = np.stack([slots[fused], slots[fused], old.ref], axis=1)
        self._combiner.run(steps, self._slots.capacity, lambda slot: "while fusing sessions")
        self._combiner.add(slots[joined], batch, place)
        self._release(old.ref)
        sizes = np.bincount(joined, minlength=len(slots))
        np.add.at(sizes, fused, old.mark)
        self.lanes.insert(keys[group], start, end, slots, sizes)
        return keys, since

    def compute(self, keys: Ints, rows: Rows, cut: Cut, place: Place) -> Results:
        fold = Fold(rows.ref[cut.event], cut.first, cut.stop, len(cut), self._slots.capacity)
        return Results(self._combiner.fold(fold, place))

    def discard(self, keys: Ints, settled: Ints, reach: Reach) -> Ints:
        self._release(self.lanes.discard(keys, reach.least_start, reach.least_end))
        return self.lanes.sizes(keys)

    def state_size(self) -> tuple[int, int]:
        return len(self.lanes), self.lanes.nbytes + self._slots.nbytes + self._combiner.nbytes

    def save(self) -> Saved:
        sessions = self.lanes.save()
        return {"sessions": sessions, "partials": self._combiner.save(saved_ints(sessions, "ref"))}

    def load(self, saved: Saved) -> None:
        slots = saved_ints(saved["sessions"], "ref")
        self.lanes.load(saved["sessions"])
        self._slots = Numbering.holding(slots, slots)
        self._combiner.clear(slots, self._slots.capacity)
        self._combiner.load(slots, saved["partials"])

    def _release(self, slots: Ints) -> None:
        self._slots.release(slots)
        self._combiner.release(slots)
