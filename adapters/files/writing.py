"""Writes a result to a file, batch by batch."""

import contextlib
import gzip
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

import temporal as tp
from adapters.batches import result_batches
from adapters.files import rendering
from adapters.files.locating import format_of
from adapters.files.options import FORMATS, character, format_name
from adapters.files.replacing import replacing

_WRITTEN = tuple(each for each in FORMATS if each != "xlsx")
_ROWS_AT_ONCE = 1 << 16


def target_format(
    target: str | os.PathLike[str], format: str | None, delimiter: str | None
) -> tuple[Path, str, str | None, bool]:
    """The path, its format, its delimiter if the format has one, and whether it goes through gzip."""
    if not isinstance(target, str | os.PathLike):
        raise tp.QueryError(f"write() takes the result and then the path, not a {type(target).__name__}.")
    path = Path(target).expanduser()
    format = format_of(path) if format is None else format_name(format)
    if format in (None, "xlsx"):
        raise tp.QueryError(
            f"{str(path)!r} tells no format that is written. End it in one of {_WRITTEN}, or give format=."
        )
    assert format is not None
    is_gzip = path.suffix.lower() == ".gz"
    if is_gzip and format in ("parquet", "arrow"):
        raise tp.QueryError(f"Only text formats are written through gzip. Take '.gz' off {str(path)!r}.")
    delimiter = character("delimiter", delimiter or ("\t" if format == "tsv" else ","))
    return path, format, delimiter if format in ("csv", "tsv") else None, is_gzip


def write_file(result: Any, target: str | os.PathLike[str], format: str | None, delimiter: str | None) -> None:
    path, format, delimiter, is_gzip = target_format(target, format, delimiter)
    with replacing(path) as file:
        batches = result_batches(result)
        first = next(batches)
        tables = _gathered(itertools.chain([first], batches))
        if format in ("parquet", "arrow"):
            with (pq.ParquetWriter if format == "parquet" else pa.ipc.new_file)(file, first.schema) as writer:
                for table in tables:
                    writer.write_table(table)
        else:
            with gzip.GzipFile("", "wb", 6, file) if is_gzip else contextlib.nullcontext(file) as stream:
                if delimiter:
                    stream.write(rendering.delimited_header(first.schema, delimiter))
                for batch in (batch for table in tables for batch in table.to_batches(_ROWS_AT_ONCE)):
                    stream.write(text_lines(batch, path, delimiter))


def text_lines(batch: pa.RecordBatch, path: Path, delimiter: str | None) -> pa.Buffer:
    try:
        return rendering.delimited_lines(batch, delimiter) if delimiter else rendering.json_lines(batch)
    except pa.ArrowException as error:
        raise tp.DataError(f"{str(path)!r}: a column cannot be written as text ({error}). Use Parquet.") from None


def _gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """A live query gives a few rows at a time, which would each make a row group of their own."""
    waiting: list[pa.RecordBatch] = []
    rows = 0
    for batch in filter(len, batches):
        waiting.append(batch)
        rows += len(batch)
        if rows >= _ROWS_AT_ONCE or len(waiting) >= 4096:
            yield pa.Table.from_batches(waiting).combine_chunks()
            waiting, rows = [], 0
    if waiting:
        yield pa.Table.from_batches(waiting).combine_chunks()
