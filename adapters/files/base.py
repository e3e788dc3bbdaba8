"""What the reader needs of a file in any format."""

import abc
import contextlib
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import ClassVar

import pyarrow as pa

import temporal as tp
from adapters.files import encodings
from adapters.files.locating import Location
from adapters.files.options import Options

BLOCK_BYTES = 1 << 22
"""How much of a text file is parsed at once, and the longest row of a CSV."""


class File(abc.ABC):
    has_types: ClassVar[bool] = False
    """Whether its text is sure to be meant as text."""

    def __init__(self, location: Location, options: Options, expected: Sequence[str] = ()) -> None:
        """`expected` are names by which the header can be told."""
        self.location, self.options, self.expected = location, options, expected

    @property
    def delimiter(self) -> str | None:
        return None

    @abc.abstractmethod
    def stored_types(self) -> dict[str, pa.DataType]:
        """Its columns, before any text in them is interpreted."""

    @abc.abstractmethod
    def batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """At least these columns, in their stored types."""

    def has_only_strings(self, name: str) -> bool:
        """Whether the format has numbers of its own, and none of them is in this column."""
        return False

    def place(self, row: int) -> str:
        """Where the row with this number, counted from zero, is."""
        return f"{self.location}, row {row + 1}"

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        """Turns the libraries' errors into ours."""
        try:
            yield
        except (pa.ArrowException, OSError, EOFError, UnicodeError, zipfile.BadZipFile, zlib.error) as error:
            raise self.explain(error) from None

    def explain(self, error: Exception) -> tp.DataError:
        return self.location.error(
            f"it cannot be read as {self.location.format}: {str(error).rstrip('.')}. "
            "If it is neither cut short nor damaged, give its format=."
        )


class TextFile(File):
    @property
    def longest_line(self) -> int | None:
        return BLOCK_BYTES

    @cached_property
    def encoding(self) -> str:
        with self.reporting():
            return encodings.inspected(self.location, self.options.encoding, self.longest_line)

    def explain(self, error: Exception) -> tp.DataError:
        if not isinstance(error, UnicodeError):
            return super().explain(error)
        line = None
        with contextlib.suppress(UnicodeError), self.location.open_text(self.encoding, "surrogateescape") as file:
            line = next((n for n, text in enumerate(file, 1) if re.search("[\0\udc80-\udcff]", text)), None)
        mend = "Give its encoding=, such as 'cp1252' or 'utf-16-le'."
        return self.location.error(f"this is not {self.encoding} text. {mend}", line)


def count_lines(text: str) -> int:
    return text.count("\n") or text.count("\r")
