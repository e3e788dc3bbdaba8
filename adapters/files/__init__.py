"""CSV, TSV, JSON, Parquet and Arrow files, in and out, and xlsx in."""

import os
from collections.abc import Sequence
from typing import Any, Unpack

from adapters.batches import BatchData
from adapters.files.locating import locate
from adapters.files.options import ReadOptions, WrittenFormat, read_options
from adapters.files.reading import FileData
from adapters.files.writing import layout_of, write_file

__all__ = ["read", "write"]


def read(path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]], **options: Unpack[ReadOptions]) -> BatchData:
    """The rows of a file, a folder, a glob or a list of these, as data for a query.

    It can be iterated any number of times, for Arrow batches that all have the same `schema`. A text file
    is first read through, to find the types that fit all of its rows. A query that takes this data also finds its
    columns in it whatever their case, and its times as epoch numbers, as local times or inside lists.

    Few files need any of the options, which `ReadOptions` lists.
    """
    checked = read_options(options)
    return FileData(locate(path, checked.format), checked)


def write(
    result: Any,
    path: str | os.PathLike[str],
    *,
    format: WrittenFormat | None = None,
    delimiter: str | None = None,
    escape_formulas: bool = True,
) -> None:
    """Writes a CHT, `Changes` or an iterable of them, batch by batch, in the format of the path's extension.

    The file appears whole or not at all: after an error, what was there before is still there. Times are in
    their zone, with its offset. In CSV and TSV, text that a spreadsheet would run gets a `'` before it, which `read`
    takes off again, unless `escape_formulas` is false.
    """
    write_file(result, layout_of(path, format, delimiter, escape_formulas=escape_formulas))
