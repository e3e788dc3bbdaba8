"""What the reader needs of a file that is a table by its format, and so needs no decoder."""

import abc
import contextlib
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np
import pyarrow as pa

import temporal as tp
from adapters.files.blocks import Block
from adapters.files.locating import Location
from adapters.files.options import Options


class File(abc.ABC):
    has_types: ClassVar[bool] = False
    """Whether its text is sure to be meant as text."""

    def __init__(self, location: Location, options: Options, expected: Sequence[str] = ()) -> None:
        """`expected` are names by which the header can be told."""
        self.location, self.options, self.expected = location, options, expected

    @abc.abstractmethod
    def stored_types(self) -> dict[str, pa.DataType]:
        """The types of the file's columns, before any text in them is interpreted."""

    @abc.abstractmethod
    def batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """The file's rows with at least these columns, in their stored types."""

    def blocks(self, names: Sequence[str], read: Sequence[str]) -> Iterator[Block]:
        """The file as one block or more, perhaps without rows. Only the `read` columns must be free of faults."""
        types, typed, first = self.stored_types(), frozenset(names if self.has_types else ()), 0
        yield Block({name: pa.nulls(0, types[name]) for name in names}, np.arange(0), self.place, typed=typed)
        for batch in self.batches(read):
            rows = np.arange(first, first := first + len(batch))
            yield Block({name: batch[name] for name in names}, rows, self.place, typed=typed)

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
