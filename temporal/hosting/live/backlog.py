"""The files that a source has waiting when a run begins. They are history, in no order of time.

A host reads files in the order of their ranks, such as the times at which they were written. Until it has read the
last of the backlog, `lateness` gives no CTI, so a row is never late because its file came after another.
"""

import json
from collections.abc import Iterable
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from temporal.model.time import BEGINNING


class Position(NamedTuple):
    """How far the files go: the greatest rank, and how many of them have it."""

    rank: int = BEGINNING
    files: int = 0


class FileCounter:
    """Finds the files of the greatest rank among one partition's rows. A file may lie in several partitions."""

    def __init__(self) -> None:
        self._rank, self._files = BEGINNING, set[int]()

    def add(self, ranks: pa.Array, files: pa.Array) -> None:
        if len(ranks):
            rank = pc.max(ranks)
            self._merge(rank.as_py(), files.filter(pc.equal(ranks, rank)).unique().to_pylist())

    def report(self, end: Position | None) -> str:
        """The count as text for a progress message, with the backlog's end, which a later replay would not know."""
        return json.dumps([end, self._rank, sorted(self._files)]) if end else ""

    @classmethod
    def after(cls, position: Position, reports: Iterable[str]) -> tuple[Position, bool]:
        """The position after a micro-batch, and whether some of the backlog is still to come."""
        counter, end = cls(), Position()
        for last, rank, files in map(json.loads, filter(None, reports)):
            counter._merge(rank, files)
            end = Position(*last)
        earlier = position.files if position.rank == counter._rank else 0
        position = max(position, Position(counter._rank, earlier + len(counter._files)))
        return position, position < end

    def _merge(self, rank: int, files: Iterable[int]) -> None:
        if rank > self._rank:
            self._rank, self._files = rank, set()
        if rank == self._rank:
            self._files.update(files)
