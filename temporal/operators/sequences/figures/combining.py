"""Aggregates that combine partial results. Each member has a slot, which is its ref."""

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
from temporal.operators.sequences.figures.frames import Frame, Stretch
from temporal.operators.state.rows import RowStore
from temporal.operators.state.sorted_runs import RunView
from temporal.operators.windows.slices.combining import combine_runs
from temporal.query.aggregates import Aggregate
from temporal.query.terms import Column

CHECKSUM = f"{HIDDEN}checksum of "
_SPARE_BITS = 26
"""A member's hash leaves these bits free, so that the sum over a frame fits a word."""


class _Combining(Calculator):
    def __init__(self, combiner: Combiner, frame: Frame) -> None:
        self._combiner, self.schema, self.frame = combiner, combiner.schema, frame

    @property
    def nbytes(self) -> int:
        return self._combiner.nbytes

    def renumber(self, refs: Ints, count: int) -> None:
        nothing = np.full(len(refs), self._empty_slot(count))
        self._combiner.run(np.stack([np.arange(len(refs)), refs, nothing], axis=1), count + 1, str)
        self._combiner.forget(len(refs))

    def _lift(self, members: Stretch) -> None:
        if len(members):
            self._combiner.clear(members.refs, len(members.payloads))
            self._combiner.add(members.refs, self._arguments(members.events), members.place)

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
            self._combiner.run(steps, 0, lambda slot: members.place(int((members.refs == slot).argmax())))

    def compute(self, subjects: Stretch, members: RunView, payloads: RowStore) -> Columns:
        slots = subjects.refs if self._includes_own else self._steps(subjects)[:, 1].copy()
        results = self._combiner.read(slots, subjects.place)
        self._combiner.forget(len(payloads))
        return results

    def save(self, refs: Ints) -> Saved:
        return self._combiner.save(refs)

    def load(self, members: Stretch, refs: Ints, saved: Saved) -> None:
        self._combiner.clear(refs, len(members.payloads))
        self._combiner.load(refs, saved)

    def _steps(self, rows: Stretch) -> IntTable:
        view, empty = rows.view, self._empty_slot(len(rows.payloads))
        return _in_turn(view.ref, view.head, rows.first, rows.stop, empty, len(rows))


class SlidingTotals(_Combining):
    """A member's slot holds its own value. Frames are combined as a window's slices are, over a cached tree."""

    def __init__(self, aggregates: Mapping[str, Aggregate], arguments: Arguments, frame: Frame) -> None:
        super().__init__(Combiner(aggregates, arguments), frame)
        self._has_node = np.zeros(0, np.bool_)

    def admit(self, members: Stretch) -> None:
        if len(members.payloads) > len(self._has_node):  # the nodes' slots follow the members', and so move
            self._has_node = np.zeros(2 * len(members.payloads), np.bool_)
        view = members.view
        _drop_nodes(self._has_node, view.ref, view.head, view.origin, members.first, members.stop)
        self._lift(members)

    def compute(self, subjects: Stretch, members: RunView, payloads: RowStore) -> Columns:
        bounds = subjects.group, *self.frame.bounds(members, subjects)
        slots, unused = combine_runs(
            self._combiner, members.ref, self._has_node, members.origin, bounds, len(payloads), subjects.place
        )
        slots[slots == NO_SLOT] = self._empty_slot(unused)
        results = self._combiner.read(slots, subjects.place)
        self._combiner.forget(2 * len(self._has_node))
        return results

    def renumber(self, refs: Ints, count: int) -> None:
        super().renumber(refs, count)
        self._has_node = np.zeros(min(len(self._has_node), 4 * count) if len(refs) else 0, np.bool_)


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
def _in_turn(ref: Ints, head: Ints, first: Ints, stop: Ints, empty: int, count: int) -> IntTable:
    """The steps that combine each row's slot with that of the row before it."""
    steps, row = np.empty((count, 3), np.int64), np.uint64(0)
    for group in range(len(first)):
        previous = ref[first[group] - 1] if first[group] > head[group] else empty
        for place in range(first[group], stop[group]):
            own = ref[np.uint64(place)]
            steps[row, 0], steps[row, 1], steps[row, 2] = own, previous, own
            previous, row = own, row + np.uint64(1)
    return steps


@kernel
def _drop_nodes(has_node: MutableBools, ref: Ints, head: Ints, origin: Ints, first: Ints, stop: Ints) -> None:
    """Drops the nodes that cover a place from `first` on: those filed there, and the ancestors filed before it."""
    for group in range(len(first)):
        for place in range(first[group], stop[group]):
            has_node[np.uint64(ref[np.uint64(place)])] = False
        size, rank = 2, first[group] - origin[group]
        while size <= 2 * rank:
            filed = origin[group] + rank // size * size + size // 2
            if head[group] <= filed < first[group]:
                has_node[ref[filed]] = False
            size *= 2
