"""JSON Lines: one object on each line."""

import bisect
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
from adapters.files.base import BLOCK_BYTES, TextFile

_EXACT_IN_A_FLOAT = 2**53
_FAULTS = (pa.ArrowException, ValueError, OverflowError, RecursionError)


class JsonLinesFile(TextFile):
    def stored_types(self) -> dict[str, pa.DataType]:
        return dict(zip(self._schema.names, self._schema.types, strict=True))

    def batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for first_line, block in self._blocks():
            table = self._tried(self._typed, block, first_line)
            self._require_exact(table, block, first_line)
            yield from table.to_batches()

    def place(self, row: int) -> str:
        with self.location.open_text(self.encoding) as file:
            lines = (number for number, text in enumerate(file, 1) if text.strip())
            return f"{self.location}, line {next(itertools.islice(lines, row, None), '?')}"

    def explain(self, error: Exception) -> tp.DataError:
        return (isinstance(error, UnicodeError) and self.encoding_error()) or super().explain(error)

    @cached_property
    def _schema(self) -> pa.Schema:
        known = pa.schema([])

        def widened(block: str) -> pa.Schema:
            return pa.unify_schemas([known, self._inferred(block)], promote_options="permissive")

        for first_line, block in self._blocks():
            known = self._tried(widened, block, first_line)
        return known

    def _blocks(self) -> Iterator[tuple[int, str]]:
        """Runs of whole lines, each with the number of its first."""
        first_line = 1
        with self.reporting(), self.location.open_text(self.encoding) as file:
            while block := file.read(BLOCK_BYTES) + file.readline():
                if not block.isspace():
                    yield first_line, block
                first_line += block.count("\n")

    def _inferred(self, block: str) -> pa.Schema:
        try:
            found = _parsed(block, None, "infer").schema
        except pa.ArrowInvalid:
            rows = self._rows(block, lambda _: 0.0)
            found = _parsed("\n".join(map(json.dumps, rows)), None, "infer").schema
        wanted, texts = self.options.columns, self._declared_texts
        return pa.schema(
            (field.name, pa.string() if field.name in texts else without_times(field.type))
            for field in found
            if wanted is None or field.name in wanted
        )

    def _typed(self, block: str) -> pa.Table:
        try:
            return _parsed(block, self._schema, "ignore")
        except pa.ArrowInvalid:
            return pa.Table.from_pylist(self._rows(block, float), self._schema)

    @property
    def _declared_texts(self) -> list[str]:
        return [name for name, kind in self.options.schema.items() if kind == pa.string()]

    def _rows(self, block: str, constant: Callable[[str], float]) -> list[dict[str, Any]]:
        """The slow way round what Arrow refuses: NaN, and mixed types that the options deal with."""
        wanted, texts = self.options.columns, self._declared_texts
        decode = json.JSONDecoder(parse_constant=constant).decode
        rows = [decode(line) for line in block.split("\n") if line.strip()]
        if not all(isinstance(row, dict) for row in rows):
            raise ValueError("this is JSON, but not an object")
        return [
            {
                name: json.dumps(value) if name in texts and not isinstance(value, str | None) else value
                for name, value in row.items()
                if wanted is None or name in wanted
            }
            for row in rows
        ]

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
        if re.search(r"Column\(/.*changed from|Unable to merge", problem):
            mend = "Read that column as text with schema={name: str}, or leave it out with columns=."
        else:
            mend = "Each line must hold one whole JSON object."
        raise self.location.error(f"{problem}. {mend}", first_line + culprit)

    def _require_exact(self, table: pa.Table, block: str, first_line: int) -> None:
        """Arrow reads an integer that is too long for int64, or has floats beside it, as a rounded float."""
        for field in table.schema:
            if not pa.types.is_floating(field.type) or field.name in self.options.schema:
                continue
            if (pc.max(pc.abs(table[field.name])).as_py() or 0) >= _EXACT_IN_A_FLOAT:
                key = re.escape(json.dumps(field.name, ensure_ascii=False))
                if found := re.search(key + r"\s*:\s*(-?\d{16,})\s*[,}]", block):
                    raise self.location.error(
                        f"{found[1]} in the column {field.name!r} would lose digits as a float. Give "
                        f"schema={{{field.name!r}: str}} to keep them, or float to let them go.",
                        first_line + block.count("\n", 0, found.start()),
                    )


def _parsed(block: str, schema: pa.Schema | None, unexpected: str) -> pa.Table:
    data = block.encode()
    return pyarrow.json.read_json(
        pa.BufferReader(data),
        pyarrow.json.ReadOptions(block_size=len(data) + 1, use_threads=False),
        pyarrow.json.ParseOptions(schema, unexpected_field_behavior=unexpected),
    )


def without_times(kind: pa.DataType) -> pa.DataType:
    """Arrow takes some text for timestamps, and drops its offsets without a word. It stays text here."""
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, without_times(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(without_times(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind
