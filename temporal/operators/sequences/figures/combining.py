"""Aggregates that combine partial results. Each member has a slot for one."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch
from temporal.model.columns import HIDDEN, Columns
from temporal.model.compiled import Ints, IntTable, MutableBools, kernel
from temporal.model.fingerprints import fingerprint
from temporal.operators.aggregates.combiner import Arguments, Combiner
from temporal.operators.aggregates.programs import NO_SLOT
from temporal.operators.base import Saved
from temporal.operators.sequences.figures.calculator import Calculator
from temporal.operators.sequences.figures.frames import Frame, Source, Stretch
from temporal.operators.windows.slices.combining import combine_runs
from temporal.query.aggregates import Aggregate
from temporal.query.terms import Column

CHECKSUM = f"{HIDDEN}checksum of "
_SPARE_BITS = 26
"""A member's hash leaves these bits free, so that the sum over a frame fits a word."""


class _Combining(Calculator):
    has_slots = True

    def __init__(self, combiner: Combiner, frame: Frame) -> None:
        self._combiner, self.schema, self.frame = combiner, combiner.schema, frame

    @property
    def nbytes(self) -> int:
        return self._combiner.nbytes

    def release(self, slots: Ints) -> None:
        self._combiner.release(slots)

    def save(self, slots: Ints) -> Saved:
        return self._combiner.save(slots)

    def load(self, slots: Ints, capacity: int, saved: Saved | None) -> None:
        self._combiner.clear(slots, capacity)
        if saved is not None:
            self._combiner.load(slots, saved)

    def _lift(self, members: Stretch) -> None:
        if len(members):
            self._combiner.clear(members.slots, members.source.pool.capacity)
            self._combiner.add(members.slots, self._arguments(members.events), members.place)

    def _arguments(self, events: Batch) -> Batch:
        return events

    def _empty_slot(self, unused: int) -> int:
        self._combiner.clear(np.array([unused]), unused + 1)
        return unused


class RunningTotals(_Combining):
    """A member's slot holds the total up to itself, so the last settled member stands for all before it."""

    def __init__(self, aggregates: Mapping[str, Aggregate], arguments: Arguments, *, includes_own: bool) -> None:
        super().__init__(Combiner(aggregates, arguments), Frame(-1, 0, counts_rows=True))
        self._includes_own = includes_own

    def admit(self, members: Stretch) -> None:
        if len(members):
            self._lift(members)
            steps = self._steps(members)
            self._combiner.run(steps, 0, lambda slot: members.place(int((members.slots == slot).argmax())))

    def compute(self, subjects: Stretch, members: Source) -> Columns:
        slots = subjects.slots if self._includes_own else self._steps(subjects)[:, 1].copy()
        results = self._combiner.read(slots, subjects.place)
        self._combiner.forget(members.pool.capacity)
        return results

    def _steps(self, rows: Stretch) -> IntTable:
        empty = self._empty_slot(rows.source.pool.capacity)
        return _in_turn(rows.source.slot_of, rows.view.head, rows.first, rows.stop, empty, len(rows))


class SlidingTotals(_Combining):
    """A member's slot holds its own value. Frames are combined as a window's slices are, over a cached tree."""

    def __init__(self, aggregates: Mapping[str, Aggregate], arguments: Arguments, frame: Frame) -> None:
        super().__init__(Combiner(aggregates, arguments), frame)
        self._has_node = np.zeros(0, np.bool_)

    def admit(self, members: Stretch) -> None:
        source, view = members.source, members.view
        if source.pool.capacity > len(self._has_node):  # the nodes' slots follow the members', and so move
            self._has_node = np.zeros(source.pool.capacity, np.bool_)
        _drop_nodes(self._has_node, source.slot_of, view.head, view.origin, members.first, members.stop)
        self._lift(members)

    def compute(self, subjects: Stretch, members: Source) -> Columns:
        bounds, has_node = (subjects.group, *self.frame.bounds(members.view, subjects)), self._has_node
        slots, unused = combine_runs(
            self._combiner, members.slot_of, has_node, members.view.origin, bounds, len(has_node), subjects.place
        )
        slots[slots == NO_SLOT] = self._empty_slot(unused)
        results = self._combiner.read(slots, subjects.place)
        self._combiner.forget(2 * len(has_node))
        return results

    def release(self, slots: Ints) -> None:
        if not self._combiner.is_flat:
            self._combiner.release(np.append(slots, slots + len(self._has_node)) if len(self._has_node) else slots)


class Checksums(SlidingTotals):
    """For each aggregate that rounds, a hash of the values in its frame. While that stands, so does its result."""

    def __init__(self, aggregates: Mapping[str, Aggregate], arguments: Arguments, frame: Frame) -> None:
        self.rounded = tuple(aggregates)
        self._hashed = {f"{CHECKSUM}{name}": arguments.reads(each) for name, each in aggregates.items()}
        schema = pa.schema(dict.fromkeys(self._hashed, pa.int64()))
        hashes = Arguments(schema, {Column(name): name for name in schema.names}, arguments.order)
        super().__init__({name: Aggregate("sum", (Column(name),)) for name in schema.names}, hashes, frame)

    def _arguments(self, events: Batch) -> Batch:
        hashes = {}
        for name, names in self._hashed.items():
            values = [events.payload[each] for each in names]
            is_skipped = len(values) == 1 and values[0].null_count
            valid = columns.validity(values[0]) if is_skipped else None
            hashes[name] = columns.from_numpy(fingerprint(values, len(events)) >> _SPARE_BITS, pa.int64(), valid)
        return events.with_payload(hashes)


@kernel
def _in_turn(slot_of: Ints, head: Ints, first: Ints, stop: Ints, empty: int, count: int) -> IntTable:
    """The steps that combine each row's slot with that of the row before it."""
    steps, row = np.empty((count, 3), np.int64), np.uint64(0)
    for group in range(len(first)):
        previous = slot_of[first[group] - 1] if first[group] > head[group] else empty
        for place in range(first[group], stop[group]):
            own = slot_of[np.uint64(place)]
            steps[row, 0], steps[row, 1], steps[row, 2] = own, previous, own
            previous, row = own, row + np.uint64(1)
    return steps


@kernel
def _drop_nodes(has_node: MutableBools, slot_of: Ints, head: Ints, origin: Ints, first: Ints, stop: Ints) -> None:
    """Drops the nodes that cover a place from `first` on: those filed there, and the ancestors filed before it."""
    for group in range(len(first)):
        for place in range(first[group], stop[group]):
            has_node[np.uint64(slot_of[np.uint64(place)])] = False
        size, rank = 2, first[group] - origin[group]
        while size <= 2 * rank:
            filed = origin[group] + rank // size * size + size // 2
            if head[group] <= filed < first[group]:
                has_node[slot_of[filed]] = False
            size *= 2
