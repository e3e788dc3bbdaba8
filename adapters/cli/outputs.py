"""Where one query's results go: a file, a database or Delta table, a topic, or standard output."""

import contextlib
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import cast

import attrs
import pyarrow as pa

from adapters import files
from adapters.batches import count_events, result_batches
from adapters.cli import printing, topics
from adapters.cli.reporting import UsageError
from adapters.files.lakes import DELTA_LOG
from adapters.files.locating import format_of
from adapters.files.options import WrittenFormat
from adapters.files.storage import is_remote, local_path
from adapters.files.writing import gathered, layout_of
from adapters.runner import FileSink
from adapters.runner.ports import Sink

STANDARD_OUTPUT = "-"
_DATABASE = re.compile(r"(postgres(ql)?|sqlite|mysql|mariadb|mssql|oracle|duckdb)(\+\w+)?:", re.IGNORECASE)
"""`SqlSink` says which of these it cannot write to."""


@attrs.frozen
class Writing:
    """The flags that all outputs share."""

    format: str | None
    escapes_formulas: bool
    allow_gap: bool
    kafka_config: Path | None
    is_on_spark: bool


def is_database(place: str) -> bool:
    return bool(_DATABASE.match(place))


class Target:
    """`place` may hold a password, so no message quotes it. `table` is the one to write if it is a database."""

    def __init__(self, place: str, table: str, writing: Writing, *, is_alone: bool) -> None:
        self.topic = place if place.startswith("kafka:") else None
        self._format, self._writing, self.rows_written = writing.format, writing, 0
        is_path = not (self.topic or is_database(place) or place == STANDARD_OUTPUT)
        if is_path and not is_alone and format_of(Path(place)):
            self._format = None  # it is meant for the outputs whose names tell none
        self.table_sink: Sink | None = None
        try:
            if is_database(place):
                from adapters.sql import SqlSink

                schema, _, name = table.rpartition(".")
                self.table_sink = SqlSink(place, name, schema=schema or None, allow_gap=writing.allow_gap)
            elif is_path and _is_delta(place, self._format):
                from adapters.delta import DeltaSink

                self.table_sink = DeltaSink(place, allow_gap=writing.allow_gap)
        except ImportError as error:
            raise UsageError(str(error)) from None
        is_file = is_path and not self.table_sink
        self.is_parquet = is_file and (self._format or format_of(Path(place))) == "parquet"
        is_for_spark = writing.is_on_spark and self.is_parquet and (is_remote(place) or place.endswith("/"))
        self.folder = (place if is_remote(place) else str(local_path(place).absolute())) if is_for_spark else None
        """Where Spark's executors write Parquet files."""
        self.path = layout_of(place, self._format).path if is_file and not self.folder else None
        if place == STANDARD_OUTPUT and self._format in ("parquet", "arrow", "delta"):
            raise UsageError(f"Write {self._format} to a file, with --output.")

    def write(self, parts: Iterable[pa.Table | pa.RecordBatch]) -> None:
        def counted() -> Iterable[pa.RecordBatch]:
            for batch in result_batches(parts):
                self.rows_written += count_events(batch)
                yield batch

        if self.table_sink:
            with contextlib.closing(self.table_sink) as sink:
                sink.open(None, "eager")
                for rows in gathered(counted()):
                    sink.publish(sink.stage(_as_changes(rows)))
        elif self.path:
            files.write(
                counted(),
                self.path,
                format=cast("WrittenFormat | None", self._format),
                escape_formulas=self._writing.escapes_formulas,
            )
        elif self._is_shown_as_table:
            printing.show_whole(counted())
        else:
            lines = self._lines()
            for batch in counted():
                lines.print(batch)

    def sink(self) -> Sink:
        if self.table_sink:
            return self.table_sink
        if self.topic:
            return topics.sink_at(self.topic, self._writing.kafka_config)
        if self.path:
            return FileSink(
                self.path,
                format=cast("WrittenFormat | None", self._format),
                escape_formulas=self._writing.escapes_formulas,
            )
        return printing.Printer(printing.GrowingTable() if self._is_shown_as_table else self._lines())

    @property
    def _is_shown_as_table(self) -> bool:
        return self._format == "table" if self._format else sys.stdout.isatty()

    def _lines(self) -> printing.LinePrinter:
        format, escapes = self._format or "csv", self._writing.escapes_formulas
        return printing.LinePrinter(layout_of("standard output", format, escape_formulas=escapes))


def _is_delta(place: str, format: str | None) -> bool:
    if format:
        return format == "delta"
    return place.rstrip("/").endswith(".delta") or (not is_remote(place) and (local_path(place) / DELTA_LOG).is_dir())


def _as_changes(rows: pa.Table) -> pa.Table:
    """A CHT's rows as inserts."""
    if "_kind" in rows.schema.names:
        return rows
    inserts = rows.add_column(0, "_kind", pa.repeat("insert", len(rows)))
    return inserts.add_column(3, "_new_end", pa.nulls(len(rows), rows["_end"].type))
