"""CSV and TSV. Arrow splits the fields, all as text; Python's `csv` reads the header and finds faults."""

import contextlib
import csv
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

import temporal as tp
from adapters.files.base import BLOCK_BYTES, TextFile
from adapters.files.text import without

_DELIMITERS = ",;\t|"
_SAMPLE_ROWS = 50

Record = tuple[int, list[str]]
"""The line on which a row begins, and its fields."""


class DelimitedFile(TextFile):
    def stored_types(self) -> dict[str, pa.DataType]:
        return dict.fromkeys(self._names, pa.string())

    def batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        if len(self._sample) < 2:
            return
        header = self._sample[0][1]
        is_padded = len(header) > 1 and all(name.startswith(" ") for name in header[1:])
        for batch in self._split(names):
            # Arrow lets a quote that is never closed swallow the lines after it.
            if any(map(_has_line_break, batch.columns)) and self._fault:
                raise self._fault
            yield (pa.record_batch(list(map(_unpadded, batch.columns)), batch.schema.names) if is_padded else batch)

    def _split(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        done = 0
        with self.reporting():
            try:
                for batch in self._parsed(names, None):
                    done += len(batch)
                    yield batch
            except pa.ArrowInvalid:
                if self._fault:
                    raise
                # It may have been a line of spaces. Only now is Arrow given Python to call from its threads.
                for batch in self._parsed(names, lambda row: "error" if row.text.strip() else "skip"):
                    yield batch.slice(min(max(done, 0), len(batch)))
                    done -= len(batch)

    def _parsed(self, names: Sequence[str], on_uneven: Callable[[Any], str] | None) -> Iterator[pa.RecordBatch]:
        reading = pyarrow.csv.ReadOptions(
            column_names=self._names, skip_rows=self._sample[1][0] - 1, block_size=BLOCK_BYTES, encoding=self.encoding
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self._delimiter,
            quote_char=self.options.quote or False,
            newlines_in_values=True,
            invalid_row_handler=on_uneven,
        )
        converting = pyarrow.csv.ConvertOptions(
            column_types=self.stored_types(),
            # An open quote in the last column leaves the number of fields right, so it is always looked at.
            include_columns=list(dict.fromkeys([*names, self._names[-1]])),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        )
        with self.location.open() as stream:
            yield from pyarrow.csv.open_csv(stream, reading, parsing, converting)

    def place(self, row: int) -> str:
        with self._records(self._delimiter, strict=False) as records:
            record = next(itertools.islice(records, row + 1, None), None)
        return f"{self.location}, line {record[0]}" if record else super().place(row)

    def explain(self, error: Exception) -> tp.DataError:
        if isinstance(error, OSError):
            return super().explain(error)
        if "straddl" in str(error) and not self._fault:
            return self.location.error(f"a row is longer than {BLOCK_BYTES >> 20} MB. Use Parquet for such data.")
        return self.encoding_error() or self._fault or super().explain(error)

    @cached_property
    def _delimiter(self) -> str:
        if self.options.delimiter:
            return self.options.delimiter
        scores = {delimiter: self._evenness(delimiter) for delimiter in _DELIMITERS}
        best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
        if self.location.format == "tsv" and ("\t" in best or scores["\t"][0]):
            return "\t"
        if len(best) > 1 and any(scores[best[0]]):
            raise self.location.error(f"both {best[0]!r} and {best[1]!r} divide its rows evenly. Give delimiter=.")
        return best[0]

    def _evenness(self, delimiter: str) -> tuple[int, int]:
        """How many of the first rows it divides into the same number of fields, and that number."""
        with self._records(delimiter, strict=False) as records:
            counts = [len(fields) for _, fields in itertools.islice(records, _SAMPLE_ROWS)]
        fields, rows = Counter(counts).most_common(1)[0] if counts else (0, 0)
        if fields > 1:
            return rows, fields
        return (1, counts[0]) if counts and counts[0] > 1 else (0, 0)

    @cached_property
    def _sample(self) -> list[Record]:
        with self._records(self._delimiter, strict=True) as records:
            sample = list(itertools.islice(records, _SAMPLE_ROWS))
        if any("\0" in field or not _is_unicode(field) for _, fields in sample[:1] for field in fields):
            raise self.explain(UnicodeError())
        if fault := self._uneven(sample):
            raise fault
        return sample

    @cached_property
    def _names(self) -> list[str]:
        if not self._sample:
            return []
        line, fields = self._sample[0]
        given = [field.strip() for field in fields]
        if len(given) > 2 and not any(given[1:]):
            raise self.location.error("this is no header. Give skip_rows= for the lines above that.", line)
        names = [name or f"column{number}" for number, name in enumerate(given, 1)]
        name, count = Counter(names).most_common(1)[0]
        if count > 1:
            raise self.location.error(f"two columns of the header are named {name!r}. Rename one.", line)
        return names

    @cached_property
    def _fault(self) -> tp.DataError | None:
        """Goes through the whole file row by row, so it is only for a file that is under suspicion."""
        try:
            with self._records(self._delimiter, strict=True) as records:
                return self._uneven(records)
        except tp.DataError as error:
            return error

    def _uneven(self, records: Iterable[Record]) -> tp.DataError | None:
        header = None
        for line, fields in records:
            header = header or (line, len(fields))
            if len(fields) != header[1]:
                return self.location.error(
                    f"it has {len(fields)} field(s) divided by {self._delimiter!r}, but the header on line "
                    f"{header[0]} has {header[1]}. Mend the row, or give delimiter=, or skip_rows= for the "
                    "lines above the real header.",
                    line,
                )
        return None

    @contextlib.contextmanager
    def _records(self, delimiter: str, *, strict: bool) -> Iterator[Iterator[Record]]:
        quote, skipped = self.options.quote, self.options.skip_rows

        def numbered(lines: Iterable[str]) -> Iterator[Record]:
            quoting: Any = csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE
            reader = csv.reader(lines, delimiter=delimiter, quotechar=quote or None, quoting=quoting, strict=strict)
            line = skipped + 1
            try:
                for fields in reader:
                    if fields and not (len(fields) == 1 and fields[0].isspace()):
                        yield line, fields
                    line = skipped + reader.line_num + 1
            except csv.Error as error:
                if strict:
                    raise self.location.error(
                        f"a quoted field is not closed where it should be, or is too long ({error}). Mend "
                        "it, or give quote='' if quotes are plain text in this file.",
                        line,
                    ) from None

        limit = csv.field_size_limit(max(BLOCK_BYTES, csv.field_size_limit()))
        try:
            with self.reporting(), self.location.open_text(self.encoding, "surrogateescape") as file:
                yield numbered(itertools.islice(file, skipped, None))
        finally:
            csv.field_size_limit(limit)


def _has_line_break(column: pa.Array) -> bool:
    text = bytes(column.buffers()[2] or b"")
    return b"\n" in text or b"\r" in text


def _unpadded(column: pa.Array) -> pa.Array:
    """For a file with a space after each delimiter."""
    return without(pc.ascii_ltrim(column, " "), pa.array([""]))


def _is_unicode(text: str) -> bool:
    return not any("\udc80" <= character <= "\udcff" for character in text)
