"""Writes a result to a file, batch by batch."""

import contextlib
import gzip
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, get_args

import attrs
import pyarrow as pa
import pyarrow.parquet as pq

import temporal as tp
from adapters.batches import in_types_of, result_batches
from adapters.files import rendering
from adapters.files.locating import format_of
from adapters.files.options import WrittenFormat, character, format_name
from adapters.files.replacing import replacing
from adapters.files.storage import local_path
from temporal import hosting

_WRITTEN = get_args(WrittenFormat)
_ROWS_AT_ONCE = 1 << 16


@attrs.frozen
class Layout:
    path: Path
    format: str
    delimiter: str | None
    """If the format has one."""
    is_gzip: bool
    escapes_formulas: bool

    @property
    def is_text(self) -> bool:
        return self.format not in ("parquet", "arrow")

    def columnar_writer(self, file: Any, schema: pa.Schema) -> Any:
        return (pq.ParquetWriter if self.format == "parquet" else pa.ipc.new_file)(file, schema)

    def header(self, schema: pa.Schema) -> pa.Buffer:
        return self.lines(pa.record_batch([[name] for name in schema.names], schema.names)) if self.delimiter else b""

    def lines(self, batch: pa.RecordBatch) -> pa.Buffer:
        try:
            if self.delimiter:
                return rendering.delimited_lines(batch, self.delimiter, escapes_formulas=self.escapes_formulas)
            return rendering.json_lines(batch)
        except pa.ArrowException as error:
            raise tp.DataError(
                f"{str(self.path)!r}: a column cannot be written as text ({error}). Use Parquet."
            ) from None


def layout_of(
    target: str | os.PathLike[str], format: str | None, delimiter: str | None = None, *, escape_formulas: bool = True
) -> Layout:
    if not isinstance(target, str | os.PathLike):
        raise tp.QueryError(f"write() takes the result and then the path, not a {type(target).__name__}.")
    path = local_path(target)
    format = format_of(path) if format is None else format_name(format)
    if format is None or format not in _WRITTEN:
        raise tp.QueryError(f"{str(path)!r} tells no format that is written. End it in one of {_WRITTEN}.")
    delimiter = character("delimiter", delimiter or ("\t" if format == "tsv" else ","))
    is_gzip = path.suffix.lower() == ".gz"
    layout = Layout(path, format, delimiter if format in ("csv", "tsv") else None, is_gzip, escape_formulas)
    if is_gzip and not layout.is_text:
        raise tp.QueryError(f"Only text formats are written through gzip. Take '.gz' off {str(path)!r}.")
    return layout


def write_file(result: Any, layout: Layout) -> None:
    with replacing(layout.path) as file:
        tables = gathered(result_batches(result))
        tables = itertools.chain([first := next(tables)], tables)
        if layout.is_text:
            with gzip.GzipFile("", "wb", 6, file) if layout.is_gzip else contextlib.nullcontext(file) as stream:
                stream.write(layout.header(first.schema))
                for batch in (batch for table in tables for batch in table.to_batches(_ROWS_AT_ONCE)):
                    stream.write(layout.lines(batch))
        else:
            with layout.columnar_writer(file, first.schema) as writer:
                for table in tables:
                    writer.write_table(in_types_of(first.schema, table))


def gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Joins small batches. A live query gives a few rows at a time, which would each make a row group."""
    waiting: list[pa.Table] = []
    rows = 0
    for batch in batches:
        waiting.append(pa.Table.from_batches([batch]))
        rows += len(batch)
        if rows >= _ROWS_AT_ONCE or len(waiting) >= 4096:
            yield hosting.in_common_types(waiting).combine_chunks()
            waiting, rows = [], 0
    if waiting:
        yield hosting.in_common_types(waiting).combine_chunks()
