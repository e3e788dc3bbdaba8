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
    """The rows of files, as data for a query.

    It can be iterated any number of times, for Arrow batches that all have the same `schema`. A text file is first read
    through, to find the types that fit all of its rows. A query that takes this data also finds its columns in it
    whatever their case, and its times as epoch numbers, as local times or inside lists.

    Args:
        path: A file, a folder, a glob, a Delta table or a URL, or a list of these.
        options: The keys of `ReadOptions`. Few files need any.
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
    """Writes a query's results to a file, batch by batch. Times are in their zone, with its offset.

    The file appears whole or not at all: after an error, what was there before is still there.

    Args:
        result: A table from `tp.evaluate`, `Changes`, or an iterable of them such as `tp.run(...)`.
        path: A local file. `.gz` after a text format's extension compresses it.
        format: The format, in place of the one that the extension names.
        delimiter: The character between fields, in place of CSV's comma or TSV's tab.
        escape_formulas: In CSV and TSV, puts a `'` before text that a spreadsheet would run. `read` takes it off again.
    """
    write_file(result, layout_of(path, format, delimiter, escape_formulas=escape_formulas))
