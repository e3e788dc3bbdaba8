"""A history in any order, and then a live feed."""

import itertools
import os
import zlib
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

import temporal as tp
from adapters import files
from adapters.runner.ports import Delivery, Feed, Position, Until
from temporal import hosting


class Backfill(Feed):
    """A feed that gives a history first, in any order, and then a live feed. The two may overlap.

    Args:
        history: A path, or data that can be read again, such as `files.read(path)` or a table.
        then: A `GrowingFile`, a `Folder` or a `kafka.Topic`.
        at: The time at which the live feed takes over. Rows that start before it come from the history.
    """

    def __init__(self, history: Any, then: Feed, at: Any) -> None:
        if not isinstance(then, Feed):
            raise tp.QueryError(f"then= is a GrowingFile, a Folder or a kafka.Topic, not a {type(then).__name__}.")
        if at is None or isinstance(history, Iterator | Feed | pa.RecordBatchReader):
            raise tp.QueryError("Backfill takes a path or data that can be read again after a crash, and a time at=.")
        self._history, self._then, self._at = history, then, at

    def __repr__(self) -> str:
        return f"Backfill(then={self._then}, at={self._at!r})"

    def open(self, position: Position | None, source: hosting.Declaration) -> None:
        if position is not None and not position.keys() & {"history", "after_history"}:
            raise tp.SnapshotError(f"The checkpoint's runner began without a history, so {self} needs a new folder.")
        self._source, self._read = source, (position or {}).get("history", {"batches": 0, "checksum": 0})
        self._batches: Iterator[pa.RecordBatch] | None = None
        if position is not None and "after_history" in position:
            self._then.open(position, source)
        else:
            self._then.open(position and position["then"], source)
            self._batches = self._batches_after(**self._read)
        self.partitions, self.idle = self._then.partitions, self._then.idle

    def poll(self, until: Until) -> Delivery | None:
        if self._batches is None:
            return self._then.poll(until)
        if (batch := next(self._batches, None)) is None:
            self._batches = None
            return Delivery(None, [], history_until=self._at)
        self._read = {"batches": self._read["batches"] + 1, "checksum": self._checksum(self._read["checksum"], batch)}
        return Delivery(pa.table(batch), [], history_until=self._at)

    def position(self) -> Position:
        """Where both parts are. Once the history is read, this is a position that the live feed can take up alone."""
        if self._batches is None:
            return self._then.position() | {"after_history": True}
        return {"history": self._read, "then": self._then.position()}

    @property
    def is_caught_up(self) -> bool:
        return self._batches is None and self._then.is_caught_up

    @property
    def is_silent(self) -> bool:
        return self._batches is None and self._then.is_silent

    def lag(self) -> dict[str, int]:
        return self._then.lag()

    def acknowledge(self, position: Position) -> None:
        self._then.acknowledge(position.get("then", position))

    def close(self) -> None:
        self._then.close()

    def _batches_after(self, batches: int, checksum: int) -> Iterator[pa.RecordBatch]:
        is_path = isinstance(self._history, str | os.PathLike)
        found, seen = hosting.record_batches(files.read(self._history) if is_path else self._history, self._source), 0
        for batch in itertools.islice(found, batches):
            seen = self._checksum(seen, batch)
        if seen != checksum:
            raise tp.SnapshotError(
                f"The history of {self}, or its time, has changed while it was being read. Put it back as it was, or "
                "start again with an empty checkpoint folder."
            )
        yield from found

    def _checksum(self, so_far: int, batch: pa.RecordBatch) -> int:
        """A sample of the times is enough to notice other files, or the same in another order."""
        times = batch.select([name for name in self._source.times[:1] if name in batch.schema.names])
        sample = times.take(pa.array(range(0, len(times), len(times) // 16 + 1), pa.int64())).to_pylist()
        return zlib.crc32(f"{self._at}, {len(batch)}, {sample}".encode(), so_far)
