"""Results on standard output: a table on the terminal, or lines in a pipe."""

import re
import sys
from collections.abc import Iterable

import pyarrow as pa
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from adapters.batches import output_rows, shown
from adapters.cli.reporting import printable
from adapters.files.writing import Layout
from adapters.runner.batch_sinks import BatchSink, NumberedChanges

_MOST_SHOWN = 100
_NO_SECONDS = re.compile(r"^(.{16}):00(?!\.)")


class LinePrinter:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._has_begun = layout, False

    def print(self, batch: pa.RecordBatch) -> None:
        sys.stdout.buffer.write(b"" if self._has_begun else self._layout.header(batch.schema))
        sys.stdout.buffer.write(self._layout.lines(batch))
        sys.stdout.buffer.flush()
        self._has_begun = True


class GrowingTable:
    """A table on the terminal whose rows are printed as they come, so its columns only ever widen."""

    def __init__(self) -> None:
        self._widths: list[int] = []

    def print(self, batch: pa.RecordBatch) -> None:
        rows = [*([] if self._widths else [list(map(printable, batch.schema.names))]), *_cells(batch)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        self._widths = list(map(max, widths, self._widths or widths))
        for row in rows:
            print("  ".join(map(str.ljust, row, self._widths)).rstrip(), flush=True)


class Printer(BatchSink):
    def __init__(self, lines: LinePrinter | GrowingTable) -> None:
        self._lines = lines

    def __repr__(self) -> str:
        return "standard output"

    def connect(self, writer: str, delivered: int, emit: str) -> None:
        self._emit = emit

    def apply(self, changes: NumberedChanges) -> None:
        if (rows := output_rows(changes.table, self._emit)) is not None:
            for batch in filter(len, rows.to_batches()):
                self._lines.print(batch)


def show_whole(batches: Iterable[pa.RecordBatch]) -> None:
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
