"""Where the command's results go: a file, a topic, a table on the terminal, or lines in a pipe."""

import re
import sys
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from adapters import files
from adapters.batches import count_events, output_rows, result_batches, shown
from adapters.cli import topics
from adapters.cli.reporting import UsageError, printable
from adapters.files.writing import Layout, layout_of
from adapters.runner import FileSink
from adapters.runner.batch_sinks import BatchSink, NumberedChanges
from adapters.runner.ports import Sink

_MOST_SHOWN = 100
_NO_SECONDS = re.compile(r"^(.{16}):00(?!\.)")


class Target:
    def __init__(
        self,
        path: Path | None,
        topic: str | None,
        format: str | None,
        *,
        escapes_formulas: bool,
        kafka_config: Path | None = None,
    ) -> None:
        if path and topic:
            raise UsageError("Give either --output or --to-kafka.")
        if path and str(path).startswith("kafka:"):
            raise UsageError("Results go to a topic with --to-kafka.")
        self.path, self.topic = None if str(path) == "-" else path, topic
        self._format, self._escapes = format and str(format), escapes_formulas
        self.rows_written, self._kafka_config = 0, kafka_config
        if self.path:
            layout_of(self.path, self._format)  # refuses before the work is done
        elif format in ("parquet", "arrow"):
            raise UsageError(f"Write {format} to a file, with --output.")

    def write(self, parts: Iterable[pa.Table | pa.RecordBatch]) -> None:
        def counted() -> Iterable[pa.RecordBatch]:
            for batch in result_batches(parts):
                self.rows_written += count_events(batch)
                yield batch

        if self.path:
            files.write(counted(), self.path, format=self._format, escape_formulas=self._escapes)
        elif self._is_table:
            _show_whole(counted())
        else:
            lines = self._lines()
            for batch in counted():
                lines.print(batch)

    def sink(self) -> Sink:
        if self.topic:
            return topics.sink_at(self.topic, self._kafka_config)
        if self.path:
            return FileSink(self.path, format=self._format, escape_formulas=self._escapes)
        return _Printer(_GrowingTable() if self._is_table else self._lines())

    @property
    def _is_table(self) -> bool:
        return self._format == "table" if self._format else sys.stdout.isatty()

    def _lines(self) -> "_Lines":
        return _Lines(layout_of("standard output", self._format or "csv", escape_formulas=self._escapes))


class _Lines:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._has_begun = layout, False

    def print(self, batch: pa.RecordBatch) -> None:
        sys.stdout.buffer.write(b"" if self._has_begun else self._layout.header(batch.schema))
        sys.stdout.buffer.write(self._layout.lines(batch))
        sys.stdout.buffer.flush()
        self._has_begun = True


class _GrowingTable:
    """Its columns only ever widen, since rows are printed as they come."""

    def __init__(self) -> None:
        self._widths: list[int] = []

    def print(self, batch: pa.RecordBatch) -> None:
        rows = [*([] if self._widths else [list(map(printable, batch.schema.names))]), *_cells(batch)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        self._widths = list(map(max, widths, self._widths or widths))
        for row in rows:
            print("  ".join(map(str.ljust, row, self._widths)).rstrip(), flush=True)


class _Printer(BatchSink):
    def __init__(self, lines: _Lines | _GrowingTable) -> None:
        self._lines = lines

    def __repr__(self) -> str:
        return "standard output"

    def connect(self, writer: str, delivered: int, emit: str) -> None:
        self._emit = emit

    def apply(self, changes: NumberedChanges) -> None:
        if (rows := output_rows(changes.table, self._emit)) is not None:
            for batch in filter(len, rows.to_batches()):
                self._lines.print(batch)


def _show_whole(batches: Iterable[pa.RecordBatch]) -> None:
    table, total = Table(box=box.SIMPLE_HEAD), 0
    for batch in batches:
        for field in () if table.columns else batch.schema:
            is_number = pa.types.is_integer(field.type) or pa.types.is_floating(field.type)
            table.add_column(Text(printable(field.name)), justify="right" if is_number else "left", overflow="fold")
        for row in _cells(batch[: max(_MOST_SHOWN - total, 0)]):
            table.add_row(*map(Text, row))
        total += len(batch)
    console = Console()
    console.print(table)
    if total > _MOST_SHOWN:
        console.print(
            f"… and {total - _MOST_SHOWN:,} more rows. --output FILE or a pipe takes them all.", highlight=False
        )


def _cells(batch: pa.RecordBatch) -> list[list[str]]:
    return list(map(list, zip(*map(_texts, batch.columns), strict=True)))


def _texts(column: pa.Array) -> list[str]:
    texts = ["" if value is None else printable(shown(value)).replace("\n", r"\n") for value in column.to_pylist()]
    if pa.types.is_timestamp(column.type) and all(_NO_SECONDS.match(text) for text in texts if text):
        return [_NO_SECONDS.sub(r"\1", text) for text in texts]
    return texts
