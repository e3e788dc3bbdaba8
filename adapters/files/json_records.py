"""JSON objects, one in each record, as columns. A column whose values differ in kind holds their text."""

import itertools
import json
import re
from collections.abc import Callable, Collection
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from adapters.files.blocks import TEXT, Block, Unreadable
from adapters.files.header import folded
from adapters.files.json_documents import LONGEST_RECORD, MOST_LEVELS, TOO_DEEP, is_too_deep
from adapters.files.lines import Lines, block_size, joined, longest
from temporal import hosting
from temporal.hosting.values import merged_type

_EXACT_IN_A_FLOAT = 2**53
_FEW_RECORDS = 256
_NO_OBJECT = "this is not an object. Each record must be one whole JSON object."


class _Number(str):
    """A number as it was written."""


class JsonSplitter:
    """`decimals` are the declared types of columns that must not pass through a float."""

    limit = LONGEST_RECORD

    def __init__(self, name: str, decimals: dict[str, pa.DataType]) -> None:
        self._name, self._schema = name, pa.schema([])
        self._decimals = {folded(name.rpartition(".")[2]): kind for name, kind in decimals.items()}

    def split(self, lines: Lines, line: int, most: int, complaint: str, *, is_final: bool) -> tuple[Block | None, int]:
        edges = np.arange(min(lines.size, most) + 1)
        problems = dict.fromkeys((at for at in lines.damaged().tolist() if at < edges[-1]), complaint)
        return self.block(lines.records(edges), lambda at: f"{self._name}, line {line + at}", problems), int(edges[-1])

    def messages(self, values: list[bytes | None], place_of: Callable[[int], str]) -> Block:
        """Each is one record, whatever lines it has. An empty one is bad, since it is no mere blank line."""
        records = pa.array(values, pa.binary()).fill_null(b"")
        if b"\n" in joined(records).to_pybytes():
            records = pc.replace_substring(records, "\n", " ")
        odd = np.flatnonzero(pc.invert(pc.starts_with(records, "{")).to_numpy(zero_copy_only=False))
        is_empty = pc.match_substring_regex(records.take(odd), r"^\s*$").to_numpy(zero_copy_only=False)
        problems = dict.fromkeys(odd[is_empty].tolist(), _NO_OBJECT)
        records = pc.binary_join_element_wise(records, b"\n", b"")
        damaged = hosting.bisect_errors(
            lambda first, stop: records[first:stop].cast(TEXT), 0, len(records), (pa.ArrowInvalid,)
        )
        return self.block(records, place_of, problems | {at: "this is not UTF-8 text." for at, _ in damaged})

    def block(self, records: pa.Array, place_of: Callable[[int], str], problems: dict[int, str]) -> Block:
        """Each record is one line. Those with `problems` are passed over."""
        is_kept = np.ones(len(records), np.bool_)
        is_kept[list(problems)] = False
        if not pc.all(pc.starts_with(records, "{")).as_py():
            is_object, is_blank = (
                pc.match_substring_regex(records, pattern).to_numpy(zero_copy_only=False)
                for pattern in (r"^\s*\{", r"^\s*$")
            )
            others = np.flatnonzero(is_kept & ~is_object & ~is_blank).tolist()
            problems, is_kept = problems | dict.fromkeys(others, _NO_OBJECT), is_kept & is_object
        numbers, faults = np.flatnonzero(is_kept), dict[int, str]()
        parts = self._parts(records if len(numbers) == len(records) else records.take(numbers), 0, faults)
        problems |= {int(numbers[at]): problem for at, problem in faults.items()}
        columns, quoted = _merged(parts)

        def record_at(record: int) -> bytes:
            return bytes(records[record].as_py())

        unreadable = [Unreadable.of(place_of(at), problem, record_at(at)) for at, problem in sorted(problems.items())]
        return Block(columns, np.delete(numbers, list(faults)), place_of, record_at, unreadable, quoted, is_json=True)

    def _parts(self, records: pa.Array, first: int, faults: dict[int, str]) -> list["_Part"]:
        """Arrow refuses a whole run for one odd record, so the run is halved until few are left beside it."""
        if not len(records):
            return []
        try:
            table = self._parsed(records)
            columns = {name: table[name].combine_chunks() for name in table.schema.names}
            return [(len(table), columns, {name for name, column in columns.items() if column.type == TEXT})]
        except pa.ArrowException:
            if len(records) <= _FEW_RECORDS:
                return [self._one_by_one(records, first, faults)]
        half = len(records) // 2
        return self._parts(records[:half], first, faults) + self._parts(records[half:], first + half, faults)

    def _parsed(self, records: pa.Array) -> pa.Table:
        data = memoryview(joined(records))
        if longest(records) > 2 * MOST_LEVELS and is_too_deep(data, len(records)):
            raise pa.ArrowInvalid(TOO_DEEP)
        reading = pyarrow.json.ReadOptions(block_size=block_size(records))

        def read(schema: pa.Schema | None) -> pa.Table:
            return pyarrow.json.read_json(pa.BufferReader(data), reading, pyarrow.json.ParseOptions(schema))

        try:
            table = read(self._schema)
        except pa.ArrowInvalid:  # a column has changed its type
            table = read(None)
        schema = pa.schema([(field.name, self._exact(field.name, field.type)) for field in table.schema])
        table = table if schema == table.schema else read(schema)
        if len(table) != len(records) or any(_may_be_rounded(column, data) for column in table.columns):
            raise pa.ArrowInvalid("it is not one row for each record, with the values that were written")
        self._schema = pa.schema([field for field in schema if "null" not in str(field.type)])
        return table

    def _exact(self, name: str, kind: pa.DataType) -> pa.DataType:
        """Arrow takes some text for timestamps, and drops its offsets without a word. It stays text here."""
        if pa.types.is_struct(kind):
            return pa.struct([(field.name, self._exact(field.name, field.type)) for field in kind])
        if pa.types.is_list(kind):
            return pa.list_(self._exact(name, kind.value_type))
        if pa.types.is_floating(kind):
            return self._decimals.get(folded(name), kind)
        return TEXT if pa.types.is_timestamp(kind) else kind

    def _one_by_one(self, records: pa.Array, first: int, faults: dict[int, str]) -> "_Part":
        decode, rows = json.JSONDecoder(parse_float=_Number, parse_int=_Number, parse_constant=_Number).decode, []
        for at, record in enumerate(records.to_pylist(), first):
            try:
                if is_too_deep(record, 1):
                    raise ValueError(TOO_DEEP)
                row = decode(record.decode())
                if b"\\u" in record:
                    json.dumps(row, ensure_ascii=False).encode()  # refuses half of a surrogate pair
                rows.append(row)
            except ValueError as error:
                faults[at] = f"{getattr(error, 'msg', error)}. Each record must be one whole JSON object."
        values = _fields_of(rows)
        quoted = {name for name, each in values.items() if set(map(type, each)) <= {str, type(None)}}
        return len(rows), {name: self._column(name, each) for name, each in values.items()}, quoted

    def _column(self, name: str, values: list[Any]) -> pa.Array:
        kinds, is_null = (
            set(map(type, values)) - {type(None)},
            pa.array([value is None for value in values], pa.bool_()),
        )
        if kinds == {dict}:
            fields = {name: self._column(name, each) for name, each in _fields_of([v or {} for v in values]).items()}
            empty = pa.array(values, pa.struct([])) if not fields else None
            return empty or pa.StructArray.from_arrays(list(fields.values()), list(fields), mask=is_null)
        if kinds == {list}:
            items = self._column(name, [item for each in values for item in each or ()])
            bounds = np.cumsum([0, *(len(each or ()) for each in values)], dtype=np.int32)
            return pa.ListArray.from_arrays(bounds, items, mask=is_null)
        if kinds <= {bool}:
            return pa.array(values)
        text = pa.array([each if each is None or isinstance(each, str) else _text(each) for each in values], TEXT)
        if kinds == {_Number} and folded(name) not in self._decimals:
            has_long = pc.any(pc.match_substring_regex(text, r"^-?\d{16,}$")).as_py()
            for kind in (pa.int64(), pa.float64())[: 1 if has_long else 2]:
                try:
                    return text.cast(kind)
                except pa.ArrowInvalid:
                    continue
        return text


_Part = tuple[int, dict[str, pa.Array], Collection[str]]
"""Some rows: their number, their columns, and which of those were strings."""


def common_type(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    """A type for the JSON values of both. Where they differ in kind, at any depth, that is text."""
    return merged_type(one, other, lambda *kinds: pa.float64() if {*kinds} == {pa.int64(), pa.float64()} else TEXT)


def as_type(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """Converts JSON values to a `common_type`. Raises Arrow's error rather than round one."""
    found = column.type
    if found == kind or found == pa.null():
        return column if found == kind else pa.nulls(len(column), kind)
    if pa.types.is_struct(found) and pa.types.is_struct(kind) and set(found.names) <= set(kind.names):
        given = dict(zip(found.names, column.flatten(), strict=True))
        fields = [as_type(given.get(field.name, pa.nulls(len(column))), field.type) for field in kind]
        return pa.StructArray.from_arrays(fields, fields=list(kind), mask=column.is_null())
    if pa.types.is_list(found) and pa.types.is_list(kind):
        bounds = np.append(0, np.cumsum(pc.list_value_length(column).fill_null(0))).astype(np.int32)
        return pa.ListArray.from_arrays(bounds, as_type(column.flatten(), kind.value_type), mask=column.is_null())
    if kind == TEXT and pa.types.is_nested(found):
        return pa.array([None if each is None else _text(each) for each in column.to_pylist()], TEXT)
    return column.cast(kind)


def _merged(parts: list[_Part]) -> tuple[dict[str, pa.Array], frozenset[str]]:
    columns, quoted = {}, set[str]()
    for name in dict.fromkeys(name for _, found, _ in parts for name in found):
        pieces = [found.get(name, pa.nulls(count)) for count, found, _ in parts]
        try:
            pieces = [as_type(each, reduce(common_type, (piece.type for piece in pieces))) for each in pieces]
        except pa.ArrowInvalid:  # an integer that a float would round
            pieces = [as_type(each, TEXT) for each in pieces]
        columns[name] = pieces[0] if len(pieces) == 1 else pa.concat_arrays(pieces)
        if all(name in strings or found[name].type == pa.null() for _, found, strings in parts if name in found):
            quoted.add(name)
    return columns, frozenset(quoted)


def _fields_of(rows: list[dict[str, Any]]) -> dict[str, list[Any]]:
    return {name: [row.get(name) for row in rows] for name in dict.fromkeys(itertools.chain.from_iterable(rows))}


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_text(k)}: {_text(v)}" for k, v in value.items() if v is not None) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_text, value))}]"
    return value if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False, default=str)


def _may_be_rounded(column: pa.ChunkedArray, data: memoryview) -> bool:
    """Whether Arrow may have made a float of an integer that none holds."""
    if pa.types.is_struct(column.type):
        return any(_may_be_rounded(field, data) for field in column.flatten())
    if pa.types.is_list(column.type):
        return _may_be_rounded(pc.list_flatten(column), data)
    is_large = column.type == pa.float64() and (pc.max(pc.abs(column)).as_py() or 0) >= _EXACT_IN_A_FLOAT
    return is_large and bool(re.search(rb"[:,\[]\s*-?\d{16,}\s*[,}\]]", data))
