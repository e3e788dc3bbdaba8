"""The interface of whatever computes figures, and the figures that only pick from the events."""

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.columns import Columns
from temporal.model.compiled import Bools, Ints, kernel
from temporal.model.ordering import run_starts
from temporal.operators.base import Saved
from temporal.operators.sequences.figures.frames import ALL_ROWS, Frame, Source, Stretch


class Calculator:
    """Computes figures for *subjects* from *members*."""

    schema: pa.Schema
    frame: Frame
    """It is handed at least these members of each subject."""
    has_slots = False
    """Whether it keeps something of each member, under the member's slot."""
    reads_payloads = False
    """Whether it reads members that are settled."""
    rounded: tuple[str, ...] = ()
    """Others' figures whose last digits depend on the batching, and which change only where its own do."""

    @property
    def nbytes(self) -> int:
        return 0

    def admit(self, members: Stretch) -> None:
        """These members now follow the ones before them, in place of any that did."""

    def compute(self, subjects: Stretch, members: Source) -> Columns:
        raise NotImplementedError

    def discard(self, keys: Ints, members: Source, kept: Ints) -> None:
        """Each key's members before the place `kept` are about to be freed."""

    def release(self, slots: Ints) -> None:
        """These slots will not be read until they are given to other members."""

    def save(self, slots: Ints) -> Saved:
        raise NotImplementedError

    def load(self, slots: Ints, capacity: int, saved: Saved | None) -> None:
        """Only a checksum can have been left unsaved, as final output has none."""
        raise NotImplementedError


class Neighbours(Calculator):
    """`lag` and `lead`."""

    reads_payloads = True

    def __init__(self, name: str, column: pa.Field, by: int) -> None:
        self._name, self._column, by = name, column.name, min(max(by, -ALL_ROWS), ALL_ROWS)
        self.schema, self.frame = pa.schema({name: column.type}), Frame(by, by, counts_rows=True)

    def compute(self, subjects: Stretch, members: Source) -> Columns:
        bounds = members.view.head, members.view.tail, subjects.first, subjects.stop
        refs, exists = _neighbours(members.view.ref, *bounds, self.frame.first, len(subjects))
        return {self._name: columns.masked(members.payloads.take(refs, [self._column])[self._column], exists)}


class TieRanks(Calculator):
    frame = Frame(0, 0, counts_rows=True)

    def __init__(self, name: str) -> None:
        self.schema = pa.schema({name: pa.int64()})

    def compute(self, subjects: Stretch, members: Source) -> Columns:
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
