"""JSON objects: one on each line, or in one array."""

import bisect
import io
import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

import temporal as tp
from adapters.files import json_text
from adapters.files.base import BLOCK_BYTES, TextFile

_EXACT_IN_A_FLOAT = 2**53
_FAULTS = (pa.ArrowException, ValueError, OverflowError)


class JsonFile(TextFile):
    """A column whose values differ in kind, or that a float would round, is stored as their text."""

    def stored_types(self) -> dict[str, pa.DataType]:
        return self._survey[0]

    def has_only_strings(self, name: str) -> bool:
        return name not in self._survey[1]

    def batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for first_line, block in self._blocks():
            yield from self._tried(self._typed, block, first_line).to_batches()

    def place(self, row: int) -> str:
        lines = (
            n for first, block in self._blocks() for n, text in enumerate(block.split("\n"), first) if text.strip()
        )
        return self._at(next(itertools.islice(lines, row, None), 0))

    @property
    def longest_line(self) -> int | None:
        return None if self._is_document else json_text.LONGEST_RECORD

    @cached_property
    def _is_document(self) -> bool:
        with self.reporting(), self.location.open_text(self.location.marked_encoding or "utf-8", "replace") as file:
            first, *rest = re.split("[\r\n]", file.read(1 << 12).lstrip(), maxsplit=1)
        return first.startswith("[") or (first.startswith("{") and bool(rest) and not first.rstrip().endswith("}"))

    def _at(self, line: int) -> str:
        return f"{self.location}, {'record' if self._is_document else 'line'} {line}"

    def _blocks(self) -> Iterator[tuple[int, str]]:
        """Runs of whole records, one on each line, with the number of the first."""
        first_line = 1
        with self.reporting(), self.location.open_text(self.encoding, newline=None) as file:
            records = json_text.records_in_document(file, self.location)
            while block := _some(records) if self._is_document else file.read(BLOCK_BYTES) + file.readline():
                if not block.isspace():
                    yield first_line, block
                first_line += block.count("\n")

    @cached_property
    def _survey(self) -> tuple[dict[str, pa.DataType], set[str]]:
        """The types, and the columns that are kept as their text."""
        types: dict[str, pa.DataType] = {}
        as_text = {name for name, kind in self.options.schema.items() if kind == pa.string()}
        has_long_integers = set[str]()
        for first_line, block in self._blocks():
            if (line := json_text.first_too_deep(block.encode())) is not None:
                raise tp.DataError(f"{self._at(first_line + line)}: {json_text.TOO_DEEP}.")
            for name, column in self._tried(_inferred, block, first_line).items():
                try:
                    if column is None:
                        raise pa.ArrowInvalid
                    types[name] = _unified(types.get(name, pa.null()), without_times(column.type))
                except pa.ArrowException:
                    types[name], as_text = pa.string(), as_text | {name}
                if column is not None and _has_long_integer(name, column, block):
                    has_long_integers.add(name)
        as_text |= {name for name in has_long_integers if pa.types.is_floating(types[name])}
        return types | dict.fromkeys(as_text & types.keys(), pa.string()), as_text

    def _typed(self, block: str) -> pa.Table:
        types, as_text = self._survey
        try:
            return _parsed(block, pa.schema(types))
        except pa.ArrowInvalid:  # the slow way round what Arrow refuses: NaN, and values that are to become text
            rows = _rows(block, float)
        for row, name in itertools.product(rows, as_text):
            if not isinstance(row.get(name), str | None):
                row[name] = json.dumps(row[name], ensure_ascii=False)
        return pa.Table.from_pylist(rows, pa.schema(types))

    def _tried(self, read: Callable[[str], Any], block: str, first_line: int) -> Any:
        try:
            return read(block)
        except _FAULTS as error:
            lines, problem = block.split("\n"), getattr(error, "msg", str(error))

        def fails(last: int) -> bool:
            try:
                head = "\n".join(lines[: last + 1])
                return bool(head.strip()) and read(head) is None
            except _FAULTS:
                return True

        culprit = bisect.bisect_left(range(len(lines)), True, key=fails)
        problem = re.sub(r" in row \d+|^JSON parse error: ", "", problem).rstrip(".")
        raise tp.DataError(f"{self._at(first_line + culprit)}: {problem}. Each record must be one whole JSON object.")


def without_times(kind: pa.DataType) -> pa.DataType:
    """Arrow takes some text for timestamps, and drops its offsets without a word. It stays text here."""
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, without_times(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(without_times(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _some(records: Iterator[str]) -> str:
    block = io.StringIO()
    while block.tell() < BLOCK_BYTES and block.write(next(records, "")):
        pass
    return block.getvalue()


def _parsed(block: str, schema: pa.Schema | None = None) -> pa.Table:
    data = block.encode()
    if re.search(rb"(?:^|\n)\s*null", data):  # Arrow can crash on it
        raise pa.ArrowInvalid
    return pyarrow.json.read_json(
        pa.BufferReader(data),
        pyarrow.json.ReadOptions(block_size=len(data) + 1, use_threads=False),
        pyarrow.json.ParseOptions(schema, unexpected_field_behavior="infer" if schema is None else "ignore"),
    )


def _rows(block: str, constant: Callable[[str], float]) -> list[dict[str, Any]]:
    decode = json.JSONDecoder(parse_constant=constant).decode
    rows = [decode(line) for line in block.split("\n") if line.strip()]
    if not all(isinstance(row, dict) for row in rows):
        raise ValueError("this is JSON, but not an object")
    return rows


def _inferred(block: str) -> dict[str, pa.ChunkedArray | None]:
    """None for a column whose values differ in kind."""
    try:
        table = _parsed(block)
        return dict(zip(table.schema.names, table.columns, strict=True))
    except pa.ArrowInvalid:
        rows = _rows(block, lambda _: 0.0)

    def column(name: str) -> pa.ChunkedArray | None:
        try:
            return _parsed("\n".join(json.dumps({"": row[name]}) for row in rows if name in row))[0]
        except pa.ArrowInvalid:
            return None

    return {name: column(name) for name in dict.fromkeys(itertools.chain.from_iterable(rows))}


def _unified(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    return pa.unify_schemas([pa.schema({"": one}), pa.schema({"": other})], promote_options="permissive").types[0]


def _has_long_integer(name: str, column: pa.ChunkedArray, block: str) -> bool:
    if column.type not in (pa.int64(), pa.float64()) or (pc.max(pc.abs(column)).as_py() or 0) < _EXACT_IN_A_FLOAT:
        return False
    return bool(re.search(re.escape(json.dumps(name, ensure_ascii=False)) + r"\s*:\s*-?\d{16,}\s*[,}]", block))
