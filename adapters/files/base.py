"""What the reader needs of a file in any format."""

import abc
import contextlib
import re
from collections.abc import Iterator, Sequence

import pyarrow as pa

import temporal as tp
from adapters.files.locating import Location
from adapters.files.options import Options

BLOCK_BYTES = 1 << 22
"""How much of a text file is parsed at once."""


class File(abc.ABC):
    def __init__(self, location: Location, options: Options) -> None:
        self.location, self.options = location, options

    @abc.abstractmethod
    def stored_types(self) -> dict[str, pa.DataType]:
        """Its columns, before any text in them is interpreted."""

    @abc.abstractmethod
    def batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """At least these columns, in their stored types."""

    def place(self, row: int) -> str:
        """Where the row with this number, counted from zero, is."""
        return f"{self.location}, row {row + 1}"

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        """Turns the libraries' errors into ours."""
        try:
            yield
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise self.explain(error) from None

    def explain(self, error: Exception) -> tp.DataError:
        return self.location.error(
            f"it cannot be read as {self.location.format}: {str(error).rstrip('.')}. "
            "If it is neither cut short nor damaged, give its format=."
        )


class TextFile(File):
    @property
    def encoding(self) -> str:
        return self.location.marked_encoding or self.options.encoding or "utf-8"

    def encoding_error(self) -> tp.DataError | None:
        """Looks for the first line that does not decode. It is slow, so it is only for errors."""
        line = None
        with contextlib.suppress(UnicodeError), self.location.open_text(self.encoding, "surrogateescape") as file:
            line = next((n for n, text in enumerate(file, 1) if re.search("[\0\udc80-\udcff]", text)), 0)
        if line == 0:
            return None
        mend = "Give its encoding=, such as 'cp1252' or 'utf-16-le'."
        return self.location.error(f"this is not {self.encoding} text. {mend}", line)
