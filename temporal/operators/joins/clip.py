"""`clip_by`: each event ends, at the latest, at the next start on the right. That start is its note."""

import numpy as np

from temporal.model.batch import Batch, Progress, Shape
from temporal.model.compiled import Ints
from temporal.model.difference import consolidated
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.base import Saved
from temporal.operators.joins.common import SharedKeys, combined, require_one_clock, with_key_ctis
from temporal.operators.sequences.annotating import NOTE, AnnotatingOperator
from temporal.operators.state.run_searches import distinct_starts_back
from temporal.operators.state.saving import load_events, save_events
from temporal.operators.state.searches import extremes, places
from temporal.operators.state.sorted_runs import START, RunRows, SortedRuns
from temporal.query.binary import ClipBy
from temporal.query.per_key import key_columns


class ClipOperator(AnnotatingOperator):
    def __init__(self, node: ClipBy, left: Shape, right: Shape, emit: str) -> None:
        require_one_clock("clip_by", left, right)
        self._shared, self._cuts = SharedKeys("clip_by", node, left, right), SortedRuns()
        self._key_columns = key_columns(node).inputs
        super().__init__(left, self._shared, left.schema, emit, self._shared.name_of(*self._key_columns))

    def receive(self, port: int, batch: Batch) -> Batch | None:
        if port == 0:
            return super().receive(port, batch)
        cuts = consolidated(self._shared.keys_of(1, self._shared.matchable(1, batch)))
        ids = super().encode(cuts)
        self._cuts.apply(ids, cuts)
        keys, group = self.keys.groups(ids)
        view, earliest = self._cuts.view(keys), extremes(group, cuts.start, len(keys))[0]
        # The events that an earlier cut already ends are not affected.
        previous = distinct_starts_back(view.start, view.head, view.tail, earliest, 1)
        self.changes.bring_forward(keys, np.where(previous == INFINITY, BEGINNING, previous))
        return None

    def encode(self, batch: Batch) -> Ints:
        return super().encode(self._shared.keys_of(0, batch))

    def advance(self, *inputs: Progress) -> tuple[list[Batch], Progress]:
        left, right = inputs
        return super().advance(
            with_key_ctis(combined(left, right, min(left.cti, right.cti)), inputs, self._key_columns)
        )

    def annotate(self, keys: Ints, rows: RunRows, since: Ints) -> Ints:
        least, most = extremes(rows.group, rows.start, len(keys))
        cuts = self._cuts.select(keys, least, until=most)
        found = places(cuts.group, cuts.start, rows.group, rows.start + 1)
        return np.where(np.append(cuts.group, -1)[found] == rows.group, np.append(cuts.start, 0)[found], INFINITY)

    def render(self, rows: RunRows) -> Batch:
        return Batch(rows.start, self.last_use(rows), None, self.stored.events(rows).payload)

    def last_use(self, rows: RunRows) -> Ints:
        return np.asarray(np.minimum(rows.end, rows.fields[NOTE]))

    def forget_more(self, keys: Ints, ctis: Ints) -> Ints:
        return self._cuts.expire(keys, ctis, START)

    def reserve(self) -> None:
        super().reserve()
        self._cuts.reserve(self.keys.capacity)

    def state_size(self) -> tuple[int, int]:
        rows, size = super().state_size()
        return rows + len(self._cuts), size + self._cuts.nbytes

    def save(self) -> Saved:
        return super().save() | {"cuts": save_events(self.keys, self._cuts)}

    def load(self, saved: Saved) -> None:
        load_events(self.keys, self._cuts, saved["cuts"])
        super().load(saved)
