"""The maximal spans that a key's events cover: `merge_adjacent`, `distinct`, and semi and anti joins.

covers      [1 .. 4) [4 . 6)     [8 .. 11)
subject        [2 ................ 10)
merged      [1 ......... 6)      [8 .. 11)
inside         [2 ...... 6)      [8, 10)
outside                   [6 . 8)
"""

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch, Progress, Shape
from temporal.model.columns import HIDDEN
from temporal.model.compiled import Ints, kernel
from temporal.model.difference import unclaimed
from temporal.model.interner import ABSENT, pair_up
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.base import Operator, Saved, Standing
from temporal.operators.spans.lifetimes import unfolded
from temporal.operators.state.frontier import frontier_of
from temporal.operators.state.keyed_state import KeyedState
from temporal.operators.state.keys import KeyTable
from temporal.operators.state.searches import expand_ranges, extremes, places
from temporal.operators.state.sorted_runs import SortedRuns
from temporal.query.per_key import settling_column
from temporal.query.sequences import Merge

ORIGIN = f"{HIDDEN}origin"
"""An event's start, as a column, where only events that start together may share a key."""


class Coverage(KeyedState):
    """Covered spans for each whole payload. `mode` is "merged", or "inside" or "outside" of each subject."""

    def __init__(self, schema: pa.Schema, mode: str, column: str | None = None) -> None:
        self._keys, self._mode = KeyTable(schema, tuple(schema.names)), mode
        self._runs = {"covers": SortedRuns(), "subjects": SortedRuns(), "emitted": SortedRuns()}
        self._frontier = frontier_of(self._keys, column)
        self._due = self._frontier.timers(lag=1)
        self._stores, self._timers = self._runs, (self._due,)

    def update(self, covers: Batch, subjects: Batch | None = None) -> Batch:
        """Takes changes to the covers and the subjects, and returns the changes to the output."""
        changes = {"covers": covers} if subjects is None else {"covers": covers, "subjects": subjects}
        ids = {name: self._keys.encode(batch) for name, batch in changes.items()}
        self._reserve()
        for name, batch in changes.items():
            self._runs[name].apply(ids[name], batch)
        keys, group = self._keys.groups(np.concatenate(list(ids.values())))
        since, _ = extremes(group, np.concatenate([batch.sync for batch in changes.values()]), len(keys))
        self._due.bring_forward(keys, since)

        old = self._runs["emitted"].select(keys, least_end=since)
        group, start, end = self._pieces(keys, since)
        # Nothing before `since` has changed, so a piece that began earlier keeps its start.
        begun, goes_on = (old.start < since[old.group]).nonzero()[0], (start == since[group]).nonzero()[0]
        partners = pair_up((group[goes_on],), (old.group[begun],))
        start[goes_on[partners != ABSENT]] = old.start[begun[partners[partners != ABSENT]]]
        ended = begun[unclaimed(partners, len(begun))]
        group, start = np.concatenate([group, old.group[ended]]), np.concatenate([start, old.start[ended]])
        end = np.concatenate([end, since[old.group[ended]]])
        return self._emit(keys, (old.group, old.start, old.end), (group, start, end))

    def standing(self) -> Batch:
        rows = self._runs["emitted"].select(np.arange(self._runs["emitted"].keys))
        return Batch(rows.start, rows.end, None, self._keys.values(rows.group))

    def forget_before(self, progress: Progress) -> None:
        self._frontier.advance(progress)
        self._frontier.settle()
        keys = self._keys.ids() if progress.finished else self._due.due(max(progress.cti - 1, BEGINNING))
        if not len(keys):
            return
        due = np.minimum.reduce(
            [runs.expire(keys, self._frontier.of(keys, progress.cti)) for runs in self._runs.values()]
        )
        self._due.set(keys, due)
        self._keys.release(keys[due == INFINITY])

    def _pieces(self, keys: Ints, since: Ints) -> tuple[Ints, Ints, Ints]:
        covers = self._runs["covers"].select(keys, least_end=since + 1)
        group, start, end = _merged(covers.group, np.maximum(covers.start, since[covers.group]), covers.end)
        if self._mode == "merged":
            return group, start, end
        if self._mode == "outside":
            group, start, end = _gaps(group, start, end, len(keys))
        subjects = self._runs["subjects"].select(keys, least_end=since + 1)
        first = np.maximum(subjects.start, since[subjects.group])
        subject, span = expand_ranges(
            places(group, end, subjects.group, first + 1), places(group, start, subjects.group, subjects.end)
        )
        return (group[span], np.maximum(start[span], first[subject]), np.minimum(end[span], subjects.end[subject]))

    def _emit(self, keys: Ints, old: tuple[Ints, Ints, Ints], new: tuple[Ints, Ints, Ints]) -> Batch:
        same = pair_up(new, old)
        (old_group, old_start, was), (group, start, end) = (
            [field[keep] for field in fields]
            for fields, keep in ((old, unclaimed(same, len(old[0]))), (new, same == ABSENT))
        )
        resized = pair_up((group, start), (old_group, old_start))
        old_end = old_start.copy()
        old_end[resized[resized != ABSENT]] = end[resized != ABSENT]
        is_new = resized == ABSENT
        owners = keys[np.concatenate([old_group, group[is_new]])]
        times = ((old_start, start[is_new]), (old_end, end[is_new]), (was, start[is_new]))
        starts, ends, old_ends = map(np.concatenate, times)
        changes = Batch(starts, ends, old_ends if len(was) else None, self._keys.values(owners))
        self._runs["emitted"].apply(owners, changes)
        return changes


class MergeOperator(Operator):
    def __init__(self, node: Merge, upstream: Shape, emit: str) -> None:
        # Where the plan says that ends stay put, a longer duplicate must replace an event and not extend it.
        self.gives_net_changes = node.traits(emit).ends_move
        self.shape, self._same_start = upstream.visible, node.same_start
        self._coverage = Coverage(
            columns.schema_of(self._keyed(Batch.empty(upstream.schema)).payload), "merged", settling_column(node)
        )
        self._received: list[Batch] = []

    def receive(self, port: int, batch: Batch) -> Batch | None:
        self._received.append(self._keyed(batch))
        return None

    def advance(self, *inputs: Progress) -> tuple[list[Batch], Progress]:
        received, self._received = self._received, []
        output = [without_origin(self._coverage.update(Batch.concatenate(received)))] if received else []
        self._coverage.forget_before(inputs[0])
        return output if self.gives_net_changes else list(map(unfolded, output)), inputs[0]

    def standing(self, *inputs: Standing) -> list[Batch]:
        return [without_origin(self._coverage.standing())]

    def state_size(self) -> tuple[int, int]:
        return self._coverage.state_size()

    def save(self) -> Saved:
        return self._coverage.save()

    def load(self, saved: Saved) -> None:
        self._coverage.load(saved)

    def _keyed(self, batch: Batch) -> Batch:
        batch = batch.with_payload({name: batch.payload[name] for name in self.shape.schema.names})
        return with_origin(batch, batch.start) if self._same_start else batch


def with_origin(batch: Batch, origin: Ints) -> Batch:
    return batch.with_payload(batch.payload | {ORIGIN: columns.from_numpy(origin, pa.int64())})


def without_origin(batch: Batch) -> Batch:
    return batch.with_payload({name: column for name, column in batch.payload.items() if name != ORIGIN})


@kernel
def _merged(group: Ints, start: Ints, end: Ints) -> tuple[Ints, Ints, Ints]:
    groups, starts, ends, count = np.empty_like(group), np.empty_like(group), np.empty_like(group), 0
    for row in range(len(group)):
        if count and groups[count - 1] == group[row] and start[row] <= ends[count - 1]:
            ends[count - 1] = max(ends[count - 1], end[row])
        else:
            groups[count], starts[count], ends[count] = group[row], start[row], end[row]
            count += 1
    return groups[:count], starts[:count], ends[:count]


@kernel
def _gaps(group: Ints, start: Ints, end: Ints, groups: int) -> tuple[Ints, Ints, Ints]:
    size = len(group) + groups
    owners, starts, ends = np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size, np.int64)
    row = count = 0
    for own in range(groups):
        time = BEGINNING
        while time != INFINITY:
            is_last = row == len(group) or group[row] != own
            owners[count], starts[count], ends[count] = own, time, INFINITY if is_last else start[row]
            time = INFINITY if is_last else end[row]
            row, count = row + (not is_last), count + 1
    return owners[:count], starts[:count], ends[:count]
