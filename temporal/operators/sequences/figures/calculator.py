"""The interface of whatever computes figures, and the figures that only pick from the events."""

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.columns import Columns
from temporal.model.compiled import Bools, Ints, kernel
from temporal.model.ordering import run_starts
from temporal.operators.base import Saved
from temporal.operators.sequences.figures.frames import ALL_ROWS, Frame, Stretch
from temporal.operators.state.rows import RowStore
from temporal.operators.state.sorted_runs import RunView


class Calculator:
    """Computes figures for *subjects* from *members*. What it keeps of a member, it keeps under the member's ref."""

    schema: pa.Schema
    frame: Frame
    """It is handed at least these members of each subject."""
    rounded: tuple[str, ...] = ()
    """Others' figures whose last digits depend on the batching, and which change only where its own do."""

    @property
    def nbytes(self) -> int:
        return 0

    def admit(self, members: Stretch) -> None:
        """These members now follow the ones before them, in place of any that did."""

    def compute(self, subjects: Stretch, members: RunView, payloads: RowStore) -> Columns:
        raise NotImplementedError

    def discard(self, keys: Ints, members: RunView, payloads: RowStore, kept: Ints) -> None:
        """Each key's members before the place `kept` are about to be freed."""

    def renumber(self, refs: Ints, count: int) -> None:
        """Of `count` refs only these, which ascend, are left. They now count from 0."""

    def save(self, refs: Ints) -> Saved:
        """What it knows of these settled members, if that does not follow from them."""
        return {}

    def load(self, members: Stretch, refs: Ints, saved: Saved) -> None:
        """Takes the settled members, and their refs in the order in which they were saved."""
        self.admit(members)


class Neighbours(Calculator):
    """`lag` and `lead`."""

    def __init__(self, name: str, column: pa.Field, by: int) -> None:
        self._name, self._column, by = name, column.name, min(max(by, -ALL_ROWS), ALL_ROWS)
        self.schema, self.frame = pa.schema({name: column.type}), Frame(by, by, counts_rows=True)

    def compute(self, subjects: Stretch, members: RunView, payloads: RowStore) -> Columns:
        bounds = members.head, members.tail, subjects.first, subjects.stop
        refs, exists = _neighbours(members.ref, *bounds, self.frame.first, len(subjects))
        return {self._name: columns.masked(payloads.take(refs, [self._column])[self._column], exists)}


class TieRanks(Calculator):
    frame = Frame(0, 0, counts_rows=True)

    def __init__(self, name: str) -> None:
        self.schema = pa.schema({name: pa.int64()})

    def compute(self, subjects: Stretch, members: RunView, payloads: RowStore) -> Columns:
        rows = np.arange(len(subjects))
        first_of_tie = np.maximum.accumulate(np.where(run_starts(subjects.group, subjects.start), rows, 0))
        return {self.schema.names[0]: columns.from_numpy(rows - first_of_tie, pa.int64())}


@kernel
def _neighbours(ref: Ints, head: Ints, tail: Ints, first: Ints, stop: Ints, by: int, count: int) -> tuple[Ints, Bools]:
    """For each place, the ref that lies so many places on and whether there is one. If not, its own."""
    refs, exists, row = np.empty(count, np.int64), np.empty(count, np.bool_), np.uint64(0)
    for group in range(len(first)):
        for place in range(first[group], stop[group]):
            exists[row] = found = head[group] <= place + by < tail[group]
            refs[row] = ref[np.uint64(place + by if found else place)]
            row += np.uint64(1)
    return refs, exists
