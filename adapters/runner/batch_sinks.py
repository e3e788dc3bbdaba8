"""Sinks that take numbered batches of changes. A checkpoint holds each batch before its sink sees it."""

import abc
import uuid
from collections.abc import Callable

import pyarrow as pa

import temporal as tp
from adapters.runner.ports import Sink, Staged


class NumberedChanges(tp.Changes):
    sequence: int

    def __init__(self, table: pa.Table, sequence: int) -> None:
        self.table, self.sequence = table, sequence

    def __len__(self) -> int:
        return len(self.table)


class BatchSink(Sink):
    """After a crash, `apply` may get the last batch again. To be exactly once, store its `sequence` with it."""

    def connect(self, writer: str, delivered: int, emit: str) -> None:
        """`writer` is a random id that the checkpoint keeps. The batches from 1 to `delivered` have been applied."""

    def check(self, changes: NumberedChanges) -> None:
        """Refuses a batch before a checkpoint holds it. One that `apply` refused would come again at each restart."""

    @abc.abstractmethod
    def apply(self, changes: NumberedChanges) -> None: ...

    def open(self, staged: Staged | None, emit: str) -> None:
        position = staged.position if staged else {}
        if position and "writer" not in position:
            raise tp.SnapshotError(f"The checkpoint is of another kind of sink than {self}.")
        self._writer, self._sequence = position.get("writer") or uuid.uuid4().hex, position.get("delivered", 0)
        self.connect(self._writer, self._sequence, emit)
        if staged:
            self.publish(staged)

    def stage(self, changes: pa.Table | None) -> Staged:
        stream = pa.BufferOutputStream()
        if changes is not None:
            self.check(NumberedChanges(changes, self._sequence + 1))
            with pa.ipc.new_stream(stream, changes.schema) as writer:
                writer.write_table(changes)
        return Staged({"writer": self._writer, "delivered": self._sequence}, bytes(stream.getvalue()))

    def publish(self, staged: Staged) -> None:
        if staged.data:
            self.apply(NumberedChanges(pa.ipc.open_stream(staged.data).read_all(), self._sequence + 1))
            self._sequence += 1


class FunctionSink(BatchSink):
    def __init__(self, function: Callable[[tp.Changes], object]) -> None:
        self._function = function

    def __repr__(self) -> str:
        return "a function"

    def apply(self, changes: NumberedChanges) -> None:
        self._function(changes)
