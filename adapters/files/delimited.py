"""CSV and TSV. Lines are framed into records, irregular records are mended or set aside, and Arrow splits the rest."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

import temporal as tp
from adapters.files.blocks import TEXT, Block, Unreadable
from adapters.files.header import SAMPLE_ROWS, Record, header_among, names_expected, names_in
from adapters.files.lines import Lines, Offsets, block_size, joined
from adapters.files.options import Options
from adapters.files.rendering import FORMULA

DELIMITERS = ",;\t|"
LONGEST_ROW = 1 << 22
_ROWS_IN_OPEN_QUOTE = 20
"""A feed does not wait for a quote to close once so many lines after it look like rows."""
_FIELD = r"(?:SQ[^Q]*+(?:QQ[^Q]*+)*+QS|S(?:[^Q D\r\n][^D\r\n]*+)?)"
_RECORD = rf"(?:{_FIELD}D)*+{_FIELD}(?:\r\n?|\n|$)"
_UNFINISHED = rf"(?:{_FIELD}D)*+SQ[^Q]*+(?:QQ[^Q]*+)*+\Z"
"""Templates for `_pattern`. Python's possessive repeats need no stack for a long field, and RE2 does without them."""
_UNCLOSED = "a quoted field is not closed where it should be. Mend it, or give quote='' if quotes are plain text here."


class Layout(NamedTuple):
    """What the first records tell. Checkpoints hold it."""

    header: list[str]
    delimiter: str
    least_fields: int = 0
    """A row may leave out the fields after these, which are empty in the first rows."""
    quotes_everything: bool = False
    """Then `""` is all that it has for null, and a quote does not show that spaces are meant."""


class DelimitedSplitter:
    limit = LONGEST_ROW

    def __init__(self, name: str, format: str, options: Options, expected: Sequence[str]) -> None:
        self._name, self._format, self._options, self._expected = name, format, options, expected
        self.layout: Layout | None = None

    def split(self, lines: Lines, line: int, most: int, complaint: str, *, is_final: bool) -> tuple[Block | None, int]:
        """Up to `most` of the whole records that the lines begin with, and how many lines those take."""
        first = 0 if self.layout else self._find_layout(lines, line, is_final)
        if self.layout is None:
            return None, first
        edges, is_unclosed = self._frame(lines, first, most, is_final)
        records, starts = lines.records(edges), edges[:-1]
        problems = dict.fromkeys(np.flatnonzero(is_unclosed).tolist(), _UNCLOSED)
        damaged = np.searchsorted(edges, lines.damaged(), "right") - 1
        problems |= dict.fromkeys(damaged[(damaged >= 0) & (damaged < len(records))].tolist(), complaint)
        columns, rows = self._columns(records, problems)

        def place_of(record: int) -> str:
            return f"{self._name}, line {line + starts[record]}"

        def record_at(record: int) -> bytes:
            return bytes(records[record].as_py())

        unreadable = [Unreadable.of(place_of(at), problem, record_at(at)) for at, problem in sorted(problems.items())]
        return Block(columns, rows, place_of, record_at, unreadable, delimiter=self.layout.delimiter), int(edges[-1])

    def _find_layout(self, lines: Lines, line: int, is_final: bool) -> int:
        """Returns how many lines come before the first row. It sets no layout while more lines could change it."""
        options = self._options
        if (skipped := (options.skip_rows or 0) + 1 - line) >= lines.size:
            return lines.size
        head = lines.text(skipped := max(skipped, 0), lines.size).decode(errors="replace")
        samples = {each: _first_records(head, each, options.quote) for each in options.delimiter or DELIMITERS}
        delimiter, *rivals = self._evenest(samples)
        records, has_header = samples[delimiter], options.names is None
        above = header_among(records, self._expected) if has_header and options.skip_rows is None else 0
        is_sure = len(records) > above + has_header and (
            not has_header or names_expected(records[above], self._expected)
        )
        if not records or not (is_final or len(records) == SAMPLE_ROWS or (is_sure and not rivals)):
            return lines.size if is_final else 0
        if rivals:
            raise tp.DataError(
                f"{self._name}: both {delimiter!r} and {rivals[0]!r} divide its rows evenly. Give delimiter=."
            )
        header, rows = records[above], records[above + has_header :]
        names = list(options.names or names_in(Record(0, [_unmarked(each) for each in header.fields])))
        joint, text = options.quote + delimiter + options.quote, io.StringIO(head, newline="")
        joints = [each.count(joint) for each in itertools.islice(text, header.line, header.line + 2)]
        quotes_everything = bool(options.quote) and len(names) > 1 and joints == [len(names) - 1] * 2
        least = max((max(record.filled) + 1 for record in rows), default=len(names))
        self.layout = Layout(names, delimiter, least, quotes_everything)
        return skipped + rows[0].line if rows else lines.size

    def _evenest(self, samples: dict[str, list[Record]]) -> list[str]:
        """The delimiters that divide most of the first records into the same number of fields, and then into most."""
        scores = {}
        for delimiter, records in samples.items():
            divided = Counter(len(record.fields) for record in records if len(record.fields) > 1)
            scores[delimiter] = max(((rows, fields) for fields, rows in divided.items()), default=(0, 0))
        best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
        if self._format == "tsv" and "\t" in scores and ("\t" in best or scores["\t"][0]):
            return ["\t"]
        return best if any(scores[best[0]]) else best[:1]

    def _pattern(self, template: str) -> str:
        """D stands for the delimiter, Q for the quote, and S for the spaces that may pad a field."""
        assert self.layout is not None
        delimiter, quote = (f"\\x{ord(each):02x}" for each in (self.layout.delimiter, self._options.quote or "\0"))
        return template.replace("S", "" if delimiter == "\\x20" else " *").replace("D", delimiter).replace("Q", quote)

    def _frame(self, lines: Lines, first: int, most: int, is_final: bool) -> tuple[Offsets, NDArray[np.bool_]]:
        """The lines at which records begin and the last ends, and which records have a quote that is out of place.

        Such a record is its first line alone, so that it takes no other with it.
        """
        assert self.layout is not None
        edges, quote = np.arange(first, lines.size + 1), self._options.quote.encode()
        is_unclosed, is_edge = np.zeros(len(edges), np.bool_), np.ones(len(edges), np.bool_)
        if quote and quote in lines.data:
            is_whole = pc.match_substring_regex(lines.records(edges), self._pattern(f"^{_RECORD}$".replace("*+", "*")))
            spanning, unfinished = (re.compile(self._pattern(each).encode()) for each in (_RECORD, _UNFINISHED))
            for at in np.flatnonzero(~is_whole.to_numpy(zero_copy_only=False)).tolist():
                start = lines.bounds[first + at]
                if not is_edge[at]:
                    continue
                if (found := spanning.match(lines.data, start)) and self._is_a_row(found[0]):
                    is_edge[at + 1 : np.searchsorted(lines.bounds, found.end()) - first] = False
                    continue
                if not is_final and unfinished.match(lines.data, start) and not self._has_rows_after(lines, first + at):
                    is_edge[at + 1 :] = False
                    break
                is_unclosed[at] = True
        return edges[is_edge][: most + 1], is_unclosed[is_edge][: most + 1][:-1]

    def _is_a_row(self, record: bytes) -> bool:
        """Two stray quotes can pair up by chance, but then seldom leave the right number of fields."""
        assert self.layout is not None
        unquoted = re.sub(self._pattern("Q[^Q]*+Q").encode(), b"", record)
        header, delimiter, least, _ = self.layout
        fields = unquoted.count(delimiter.encode()) + 1
        return fields >= min(least, len(header)) and unquoted.rstrip(f"\r\n {delimiter}".encode()).count(
            delimiter.encode()
        ) < len(header)

    def _has_rows_after(self, lines: Lines, line: int) -> bool:
        assert self.layout is not None
        if len(lines.data) - lines.bounds[line] > LONGEST_ROW:
            return True
        counts = pc.count_substring(lines.records(np.arange(line + 1, lines.size + 1)), self.layout.delimiter)
        return bool(np.count_nonzero(counts.to_numpy() + 1 == max(len(self.layout.header), 2)) >= _ROWS_IN_OPEN_QUOTE)

    def _columns(self, records: pa.Array, problems: dict[int, str]) -> tuple[dict[str, pa.Array], Offsets]:
        """The columns, and each row's record. It adds to the problems."""
        assert self.layout is not None
        rows, text = np.arange(len(records)), bytes(joined(records))
        has_quotes, is_padded = (
            bool(self._options.quote) and self._options.quote.encode() in text,
            self._is_padded(text),
        )
        if has_quotes and is_padded:  # Arrow sees a quote only at a field's very start
            field = self._pattern(r"S(Q(?:[^Q]|QQ)*Q|[^D\r\n]*?)S(D|\r\n?|\n|$)")
            records = pc.replace_substring_regex(records, field, r"\1\2")
        table = None if problems else self._parsed(records, has_quotes)
        if table is None:
            records, rows = self._regular(records, problems)
            table = self._parsed(records, has_quotes)
            assert table is not None, "every record that is left has the header's fields"
        columns = [column.combine_chunks() for column in table.columns]
        if (is_padded and not has_quotes) or (has_quotes and self.layout.quotes_everything):
            columns = list(map(_unpadded, columns))
        if b"'" in text:
            columns = [pc.replace_substring_regex(column, f"^'('*(?:{FORMULA}))", r"\1") for column in columns]
        if all(
            column.null_count or (has_quotes and pc.min(pc.binary_length(column)).as_py() == 0) for column in columns
        ):
            is_filled = reduce(pc.or_, (pc.not_equal(column, "").fill_null(False) for column in columns))
            columns, rows = [each.filter(is_filled) for each in columns], rows[is_filled.to_numpy(zero_copy_only=False)]
        return dict(zip(self.layout.header, columns, strict=True)), rows

    def _is_padded(self, text: bytes) -> bool:
        assert self.layout is not None
        data, is_edge = np.frombuffer(text, np.uint8), np.zeros(256, np.bool_)
        is_edge[list(f"\r\n{self.layout.delimiter}".encode())] = self.layout.delimiter != " "
        spaces = np.flatnonzero(data[1:-1] == ord(" "))
        return b" " in (text[:1], text[-1:]) or bool((is_edge[data[spaces]] | is_edge[data[spaces + 2]]).any())

    def _parsed(self, records: pa.Array, has_quotes: bool) -> pa.Table | None:
        """The records as columns of text, or None unless each is a row with the header's fields."""
        assert self.layout is not None
        header, delimiter, _, quotes_everything = self.layout
        types = dict.fromkeys(header, TEXT)
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(joined(records) or b"\n"),
                pyarrow.csv.ReadOptions(column_names=header, block_size=block_size(records)),
                pyarrow.csv.ParseOptions(
                    delimiter=delimiter,
                    quote_char=self._options.quote if has_quotes else False,
                    newlines_in_values=has_quotes,
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=types,
                    null_values=[""],
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=quotes_everything,
                ),
            )
        except pa.ArrowInvalid:
            return None
        return table if len(table) == len(records) else None

    def _regular(self, records: pa.Array, problems: dict[int, str]) -> tuple[pa.Array, Offsets]:
        """The records that are neither blank nor bad, with empty fields added to or taken from their ends."""
        assert self.layout is not None
        header, delimiter, least, _ = self.layout

        def fields_in(texts: pa.Array) -> Offsets:
            unquoted = pc.replace_substring_regex(texts, self._pattern("(^|D)Q(?:[^Q]|QQ)*Q"), r"\1")
            return np.asarray(pc.count_substring(unquoted, delimiter).to_numpy() + 1)

        fields, is_kept = fields_in(records), np.ones(len(records), np.bool_)
        is_kept[list(problems)] = False
        is_odd = ((fields != len(header)) | (len(header) == 1)) & is_kept
        odd = np.flatnonzero(is_odd)
        short = pc.replace_substring_regex(records.take(odd), self._pattern(r"(?:D(?:QQ)?| )*[\r\n]*$"), "")
        is_blank, missing = pc.binary_length(short).to_numpy() == 0, len(header) - fields_in(short)
        is_bad = ~is_blank & ((missing < 0) | (fields[odd] < min(least or len(header), len(header))))
        for at in odd[is_bad].tolist():
            problems[at] = (
                f"it has {fields[at]} field(s) divided by {delimiter!r}, but the header has {len(header)}. Mend "
                "the row, or give delimiter=, or skip_rows= for the lines above the real header."
            )
        is_kept[odd[is_blank | is_bad]] = False
        padding = pc.binary_repeat(pa.scalar(delimiter.encode()), np.maximum(missing, 0))
        mended = pc.replace_with_mask(records, is_odd, pc.binary_join_element_wise(short, padding, b"\n", b""))
        return mended.filter(is_kept), np.flatnonzero(is_kept)


def _first_records(head: str, delimiter: str, quote: str) -> list[Record]:
    """The first records that are not blank, for finding the header. Their lines count from zero."""
    csv.field_size_limit(max(2 * LONGEST_ROW, csv.field_size_limit()))
    dialect: dict[str, Any] = {"quotechar": quote or None, "quoting": csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE}
    reader = csv.reader(
        io.StringIO(head, newline=""), delimiter=delimiter, skipinitialspace=delimiter != " ", **dialect
    )
    records, line = list[Record](), 0
    while len(records) < SAMPLE_ROWS and (fields := next(reader, None)) is not None:
        records += [Record(line, fields)] if any(map(str.strip, fields)) else []
        line = reader.line_num
    return records


def _unmarked(name: str) -> str:
    return str(pc.replace_substring_regex(name, f"^'('*(?:{FORMULA}))", r"\1").as_py())


def _unpadded(column: pa.Array) -> pa.Array:
    trimmed = pc.ascii_trim(column, " ")
    return pc.if_else(pc.equal(trimmed, ""), None, trimmed)
