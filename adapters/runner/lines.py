"""What a growing file and a pipe share: cutting bytes into records, and finding the header among the first."""

import csv
import functools
import itertools
import re

import temporal as tp
from adapters.files.delimited import DELIMITERS
from adapters.files.header import SAMPLE_ROWS, folded
from adapters.files.options import Options
from adapters.runner.ports import Delivery, Position
from adapters.runner.records import DelimitedParser, JsonParser, Parser
from adapters.runner.types import Types
from temporal import hosting


class Lines:
    """CSV, TSV or JSON Lines."""

    def __init__(self, name: str, format: str, options: Options, source: hosting.Declaration, saved: Position) -> None:
        self._name, self._format, self._options, self._source = name, format, options, source
        self._header, self._delimiter = saved.get("header"), saved.get("delimiter")
        self._encoding, self._types = options.encoding or "utf-8", Types(source, saved.get("types"), options)

    def save(self) -> Position:
        return {"header": self._header, "delimiter": self._delimiter, "types": self._types.save()}

    def split(self, data: bytes) -> list[bytes]:
        """The whole records that it begins with, each without its last line feed."""
        if self._format == "jsonl" or b'"' not in data:
            return data.split(b"\n")[:-1]
        ends = re.escape((self._delimiter or self._options.delimiter or DELIMITERS).encode())
        field = rb'(?:"(?:[^"]++|"")*+"|(?!"))[^\n%s]*+' % ends
        record = rb"%s(?:[%s]%s)*+" % (field, ends, field)
        whole = re.match(rb"(?:%s\n)*+" % record, data)
        assert whole is not None
        return re.findall(rb"(%s)\n" % record, whole.group())

    def delivery(self, records: list[bytes], first_line: int) -> Delivery:
        numbers = list(itertools.compress(range(len(records)), map(bytes.strip, records)))
        if self._format != "jsonl" and self._header is None and numbers:
            del numbers[: 1 + self._find_header([records[number] for number in numbers[:SAMPLE_ROWS]])]
        if not numbers:
            return Delivery(None, [])

        @functools.cache
        def lines() -> list[int]:
            return list(itertools.accumulate((1 + record.count(b"\n") for record in records), initial=first_line))

        chosen = list(map(records.__getitem__, numbers))
        rows, _, unreadable = self._parser().parse(chosen, lambda row: f"{self._name}, line {lines()[numbers[row]]}")
        return Delivery(rows, unreadable)

    def _find_header(self, records: list[bytes]) -> int:
        """It is the first that names the time."""
        candidates = list(map(self._as_header, records))
        time = folded(self._source.times[0])
        number = next((n for n, (names, _) in enumerate(candidates) if time in map(folded, names)), 0)
        names, delimiter = candidates[number]
        if len(set(names)) < len(names):
            raise tp.DataError(f"{self._name!r}: its first line is no header, or names a column twice: {names[:20]}.")
        self._header, self._delimiter = names, delimiter
        return number

    def _as_header(self, record: bytes) -> tuple[list[str], str]:
        line = record.decode(self._encoding, "replace").strip("\r")
        delimiter = self._options.delimiter or ("\t" if self._format == "tsv" else max(DELIMITERS, key=line.count))
        try:
            return [name.strip() for name in next(csv.reader([line], delimiter=delimiter))], delimiter
        except csv.Error:
            return [line], delimiter

    def _parser(self) -> Parser:
        if self._format == "jsonl":
            return JsonParser(self._types)
        assert self._header is not None
        assert self._delimiter is not None
        return DelimitedParser(self._types, self._header, self._delimiter, self._encoding)
