"""CSV and TSV, as text. Arrow splits the fields, and Python's `csv` takes over for a block that is irregular."""

import csv
import io
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from adapters.files.base import BLOCK_BYTES, TextFile, count_lines
from adapters.files.header import SAMPLE_ROWS, Record, header_among, names_in
from adapters.files.text import TEXT

DELIMITERS = ",;\t|"


class DelimitedFile(TextFile):
    def stored_types(self) -> dict[str, pa.DataType]:
        return dict.fromkeys(self._names, TEXT)

    def batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for first_line, block in self._blocks(self._sample[1].line) if len(self._sample) > 1 else ():
            columns = self._split_quickly(block, first_line) or self._split_with_care(block, first_line)
            columns = [self._unpadded(column) for column in columns]
            rows = pa.record_batch(columns, self._names)
            if all(column.null_count or pc.min(pc.binary_length(column)).as_py() == 0 for column in columns):
                rows = rows.filter(reduce(pc.or_, (pc.not_equal(each, "").fill_null(False) for each in columns)))
            yield rows

    def place(self, row: int) -> str:
        blocks = self._blocks(self._sample[1].line)
        records = (each for line, block in blocks for each in self._records(block, line, self.delimiter, strict=False))
        record = next(itertools.islice(records, row, None), None)
        return f"{self.location}, line {record.line}" if record else super().place(row)

    @cached_property
    def delimiter(self) -> str:
        if self.options.delimiter:
            return self.options.delimiter
        scores = {delimiter: self._evenness(delimiter) for delimiter in DELIMITERS}
        best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
        if self.location.format == "tsv" and ("\t" in best or scores["\t"][0]):
            return "\t"
        if len(best) > 1 and any(scores[best[0]]):
            raise self.location.error(f"both {best[0]!r} and {best[1]!r} divide its rows evenly. Give delimiter=.")
        return best[0]

    def _evenness(self, delimiter: str) -> tuple[int, int]:
        """How many of the first rows it divides into the same number of fields, and that number."""
        counts = [len(record.fields) for record in self._first_records(delimiter)]
        divided = Counter(count for count in counts if count > 1)
        return max(((rows, fields) for fields, rows in divided.items()), default=(0, 0))

    @cached_property
    def _head(self) -> tuple[int, str]:
        return next(self._blocks((self.options.skip_rows or 0) + 1), (1, ""))

    def _first_records(self, delimiter: str) -> list[Record]:
        line, block = self._head
        return list(itertools.islice(self._records(block, line, delimiter, strict=False), SAMPLE_ROWS))

    @cached_property
    def _sample(self) -> list[Record]:
        """The header, and the first rows."""
        records = self._first_records(self.delimiter)
        if any("\0" in field for record in records[:1] for field in record.fields):
            raise self.explain(UnicodeError())
        return records[header_among(records, self.expected) :] if self.options.skip_rows is None else records

    @cached_property
    def _names(self) -> list[str]:
        return names_in(self._sample[0], self.location) if self._sample else []

    def _blocks(self, first_line: int) -> Iterator[tuple[int, str]]:
        """Runs of whole records, each with the number of its first line."""
        quote = self.options.quote
        with self.reporting(), self.location.open_text(self.encoding) as file:
            for _ in itertools.islice(file, first_line - 1):
                pass
            while parts := list(filter(None, [file.read(BLOCK_BYTES), file.readline()])):
                is_in_quotes, extra = bool(quote) and sum(part.count(quote) for part in parts) % 2, 0
                while is_in_quotes and extra < BLOCK_BYTES and (line := file.readline()):
                    parts.append(line)
                    is_in_quotes, extra = not line.count(quote) % 2, extra + len(line)
                block = "".join(parts)
                yield first_line, block
                first_line += count_lines(block)

    def _split_quickly(self, block: str, first_line: int) -> list[pa.Array] | None:
        quote, data = self.options.quote, block.encode()
        has_quotes = bool(quote) and quote in block
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=self._names, block_size=len(data) + 1, use_threads=False),
                pyarrow.csv.ParseOptions(delimiter=self.delimiter, quote_char=quote or False, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(
                    column_types=self.stored_types(),
                    null_values=[""],
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=self._quotes_everything,
                ),
            )
        except pa.ArrowInvalid:
            return None
        columns = [column.combine_chunks() for column in table.columns]
        # Arrow sees a quote only at a field's very start, and lets one that is never closed swallow lines.
        if has_quotes and any(pc.any(pc.starts_with(column, f" {quote}")).as_py() for column in columns):
            return None
        if has_quotes and any(_holds(column, b"\n", b"\r") for column in columns):
            self._split_with_care(block, first_line)
        return columns

    def _split_with_care(self, block: str, first_line: int) -> list[pa.Array]:
        """A row may leave out, or add, empty fields at its end."""
        header, width = self._sample[0], len(self._names)
        least = max(max(record.filled) + 1 for record in self._sample[1:])
        rows = []
        for line, fields in self._records(block, first_line, self.delimiter, strict=True):
            if len(fields) < min(least, width) or any(map(str.strip, fields[width:])):
                raise self.location.error(
                    f"it has {len(fields)} field(s) divided by {self.delimiter!r}, but the header on line "
                    f"{header.line} has {width}. Mend the row, or give delimiter=, or skip_rows= for the "
                    "lines above the real header.",
                    line,
                )
            rows.append(fields)
        columns = list(itertools.zip_longest(self._names, *rows))[:width]
        return [pa.array([field or None for field in column[1:]], TEXT) for column in columns]

    def _records(self, block: str, first_line: int, delimiter: str, *, strict: bool) -> Iterator[Record]:
        """Those that are not blank."""
        quote = self.options.quote
        quoting: Any = csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE
        csv.field_size_limit(max(2 * BLOCK_BYTES, csv.field_size_limit()))
        dialect: dict[str, Any] = {"delimiter": delimiter, "quotechar": quote or None, "quoting": quoting}
        reader = csv.reader(io.StringIO(block, newline=""), skipinitialspace=delimiter != " ", strict=strict, **dialect)
        line = first_line
        try:
            for fields in reader:
                if any(map(str.strip, fields)):
                    yield Record(line, fields)
                line = first_line + reader.line_num
        except csv.Error as error:
            if strict:
                raise self.location.error(
                    f"a quoted field is not closed where it should be ({error}). Mend it, or give quote='' if quotes "
                    "are plain text in this file.",
                    line,
                ) from None

    def _unpadded(self, column: pa.Array) -> pa.Array:
        """Spaces around a value are stray, unless the file has quoted some."""
        if not _holds(column, b" ") or (trimmed := pc.ascii_trim(column, " ")).equals(column) or self._quotes_spaces:
            return column
        return pc.if_else(pc.and_(pc.equal(trimmed, ""), pc.not_equal(column, "")), None, trimmed)

    @cached_property
    def _quotes_spaces(self) -> bool:
        quote, ends = self.options.quote, (self.delimiter, "\n", "\r")
        marks = [mark for end in ends for mark in (f"{end}{quote} ", f" {quote}{end}")] if quote else []
        return not self._quotes_everything and any(mark in block for _, block in self._blocks(1) for mark in marks)

    @cached_property
    def _quotes_everything(self) -> bool:
        """Then `""` is all that it has for null."""
        quote, (first_line, block) = self.options.quote, self._head
        lines: Iterable[str] = itertools.islice(io.StringIO(block, newline=""), self._sample[0].line - first_line, None)
        joints = [line.count(f"{quote}{self.delimiter}{quote}") for line in itertools.islice(lines, 2)]
        return bool(quote) and len(self._names) > 1 and joints == [len(self._names) - 1] * 2


def _holds(column: pa.Array, *characters: bytes) -> bool:
    text = bytes(column.buffers()[2] or b"")
    return any(character in text for character in characters)
