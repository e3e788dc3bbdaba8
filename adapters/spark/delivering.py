"""Hands micro-batches to the runner's sinks, exactly once and a bounded part at a time.

A table records the number of its last batch in the transaction that applies it, and so skips a replay. A file or a
topic has no such record, so a journal does for it what the runner's checkpoint does:

    spool the micro-batch -> for each part: stage, save, publish -> save that it is done

A replay goes on with the spool, since Spark may give the same changes in another order.
"""

import abc
import json
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame

import temporal as tp
from adapters.batches import count_events
from adapters.files.replacing import DRAFTS, replacing
from adapters.runner.batch_sinks import NumberedChanges
from adapters.runner.ports import Sink, Staged
from adapters.spark import types
from adapters.spark.pipeline import context_of
from adapters.spark.sink import discard, require_changes
from adapters.spark.transfer import parts_of
from adapters.tables.parts import Part, Prepare
from adapters.tables.sink import HistorySink


def writer_for(sink: Sink, emit: str | None, folder: Path | None) -> "BatchWriter":
    if isinstance(sink, HistorySink):
        return TableWriter(sink)
    if not isinstance(sink, Sink):
        raise tp.QueryError(f"SinkWriter takes a sink, such as a DeltaSink, not a {type(sink).__name__}.")
    if emit not in ("final", "speculative", "eager") or folder is None:
        raise tp.QueryError(f"{sink!r} needs emit=, the query's output mode, and folder=, a lasting one for a journal.")
    return JournalledWriter(sink, emit, folder)


def query_id(changes: DataFrame) -> str:
    """The id that the checkpoint keeps, of the query whose micro-batch this is."""
    context = context_of(changes.sparkSession)
    if not (found := context and context.getLocalProperty("sql.streaming.queryId")):
        raise tp.QueryError("A SinkWriter must be called by foreachBatch, and not over Spark Connect.")
    return found


class BatchWriter(abc.ABC):
    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._next: tuple[str, int] | None = None

    def __call__(self, changes: DataFrame, writer: str, number: int) -> int:
        """`writer` tells the query from others, and `number` counts its batches. Returns how many changes it wrote."""
        require_changes(changes)
        expected, self._next = self._next, None  # after a failure, the sink must learn what has arrived
        if (writer, number) != expected:
            self._sink.close()
            self._open(writer, number)
        written = self._deliver(changes, number)
        self._next = writer, number + 1
        return written

    def close(self) -> None:
        self._next = None
        self._sink.close()

    @abc.abstractmethod
    def _open(self, writer: str, number: int) -> None:
        """Readies the sink for this batch."""

    @abc.abstractmethod
    def _deliver(self, changes: DataFrame, number: int) -> int: ...


class TableWriter(BatchWriter):
    _sink: HistorySink

    def _open(self, writer: str, number: int) -> None:
        self._sink.connect(writer, number, "eager")

    def _deliver(self, changes: DataFrame, number: int) -> int:
        written = None

        def parts(prepare: Prepare) -> Iterator[Part]:
            nonlocal written
            written = 0
            for part in parts_of(changes, prepare):
                written += count_events(part.changes) + sum(file.rows for file in part.files)
                yield part

        self._sink.apply(NumberedChanges(types.arrow_schema(changes).empty_table(), number + 1), parts)
        if written is None:  # the table had this batch
            discard(changes)
        return written or 0


class JournalledWriter(BatchWriter):
    def __init__(self, sink: Sink, emit: str, folder: Path) -> None:
        super().__init__(sink)
        self._emit, self._folder = emit, folder
        self._journal, self._spool = folder / "journal", folder / "changes.arrow"

    def _open(self, writer: str, number: int) -> None:
        self._writer, self._number, staged = writer, -1, None
        self._staged_parts: int | None = None
        """How many parts of the last micro-batch were staged, or None once it is done."""
        if self._journal.exists():
            line, _, data = self._journal.read_bytes().partition(b"\n")
            saved = json.loads(line)
            self._writer, self._number, self._staged_parts = saved["writer"], saved["batch"], saved["parts"]
            staged = Staged(saved["position"], data)
        if self._writer != writer or number - self._number not in (0, 1):
            raise tp.DataError(
                f"The journal in {str(self._folder)!r} does not go with this query, which is at micro-batch {number}. "
                "An output, its journal and a checkpoint go together: start all anew, or none."
            )
        self._folder.mkdir(parents=True, exist_ok=True)
        for draft in self._folder.glob(DRAFTS):
            draft.unlink()
        self._sink.open(staged, self._emit)
        self._save(self._sink.stage(None))

    def _deliver(self, changes: DataFrame, number: int) -> int:
        if number == self._number:
            discard(changes)
        else:
            self._write_spool(changes)
            self._number, self._staged_parts = number, 0
        if self._staged_parts is None:
            return 0
        written = 0
        with pa.OSFile(str(self._spool)) as file:
            spool = pa.ipc.open_file(file)
            for place in range(self._staged_parts, spool.num_record_batches):
                part, self._staged_parts = pa.table(spool.get_batch(place)), place + 1
                self._save(staged := self._sink.stage(part))
                self._sink.publish(staged)
                written += count_events(part)
        self._staged_parts = None
        self._save(self._sink.stage(None))
        self._spool.unlink()
        return written

    def _write_spool(self, changes: DataFrame) -> None:
        """The CTI goes last, since it holds only after all the changes."""
        schema, ctis = types.arrow_schema(changes), []
        with replacing(self._spool) as file, pa.ipc.new_file(file, schema) as spool:
            for rows, _ in parts_of(changes, Part):
                is_cti = pc.equal(rows["_kind"], "cti")
                ctis += rows.filter(is_cti).to_batches()
                events = rows.filter(pc.invert(is_cti))
                spool.write_table(events.take(pc.sort_indices(events["_start"])).combine_chunks())
            for batch in filter(len, ctis):
                spool.write_batch(batch)

    def _save(self, staged: Staged) -> None:
        saved = {"writer": self._writer, "batch": self._number, "parts": self._staged_parts}
        with replacing(self._journal) as file:
            file.write(json.dumps(saved | {"position": staged.position}).encode() + b"\n" + staged.data)
