"""Turns lines or messages into rows. A feed cannot be surveyed in advance, so its first records settle its types."""

import base64
import json
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
from numpy.typing import NDArray

from adapters.files import text
from adapters.files.json_lines import without_times
from adapters.runner.ports import Unreadable
from adapters.runner.sifting import sift
from temporal import hosting

FAULTS = (pa.ArrowException, ValueError, OverflowError)
_SAMPLE = 1000


class Types:
    """The columns of a feed: those that its source declares, or else what most of its first values suggest."""

    def __init__(self, source: hosting.Declaration, saved: str | None) -> None:
        self._source = source
        self.schema = None if saved is None else pa.ipc.read_schema(pa.py_buffer(base64.b64decode(saved)))

    def save(self) -> str | None:
        return None if self.schema is None else base64.b64encode(self.schema.serialize()).decode()

    def settle(self, found: Mapping[str, pa.DataType]) -> None:
        source, kinds = self._source, dict(found)
        if source.kind == "changes":
            heads = ("_kind", *source.times) if "_kind" in found else ("_start", "_end")
            kinds = dict.fromkeys(heads, pa.null()) | kinds
        # An end is often null at first, and is then of the same type as the start.
        known = [kinds[name] for name in source.times if not pa.types.is_null(kinds.get(name, pa.null()))]
        lacking = [name for name in source.times if name in kinds or source.kind != "changes"]
        kinds |= {name: known[0] for name in lacking if known and pa.types.is_null(kinds.get(name, pa.null()))}
        if source.schema is not None:
            layout = {name: kinds[name] for name in heads} if source.kind == "changes" else {}
            kinds = layout | {field.name: self._declared(field, kinds.get(field.name)) for field in source.schema}
        self.schema = pa.schema({name: text.TEXT if pa.types.is_null(kind) else kind for name, kind in kinds.items()})

    def conformed(self, rows: pa.Table) -> pa.Table:
        """Raises one of `FAULTS` for a value that does not fit."""
        assert self.schema is not None
        columns = []
        for field in self.schema:
            column = rows[field.name].combine_chunks() if field.name in rows.schema.names else pa.nulls(len(rows))
            try:
                columns.append(text.converted(column, field.type))
            except pa.ArrowException:
                raise ValueError(f"the value of {field.name!r} cannot be read as {field.type}") from None
        return pa.table(columns, schema=self.schema)

    def _declared(self, field: pa.Field, found: pa.DataType | None) -> pa.DataType:
        """As at a source, a timestamp that is declared without a zone takes that of the data, or its epoch numbers."""
        is_naive = pa.types.is_timestamp(field.type) and field.type.tz is None
        is_epoch = self._source.unit and field.name in self._source.times
        if is_naive and found is not None and (pa.types.is_timestamp(found) or (is_epoch and found != pa.null())):
            return found
        return field.type


class Parser:
    def __init__(self, types: Types) -> None:
        self.types = types

    def parse(
        self, records: Sequence[bytes], place: Callable[[int], str]
    ) -> tuple[pa.Table | None, NDArray[np.bool_], list[Unreadable]]:
        """The rows, which records gave one, and the others."""
        if self.types.schema is None and (found := self._survey(records[:_SAMPLE]) or self._survey(records[_SAMPLE:])):
            self.types.settle(found)
        tables, is_good, unreadable = [], np.ones(len(records), np.bool_), []
        for number, outcome in sift(lambda first, stop: self._rows(records[first:stop]), 0, len(records), FAULTS):
            if isinstance(outcome, Exception):
                problem = re.sub(r" in row \d+|Row #\d+: ", "", str(outcome))[:300].rstrip(".")
                is_good[number] = False
                unreadable.append(Unreadable.of(place(number), problem, records[number]))
            else:
                tables.append(outcome)
        return pa.concat_tables(tables).combine_chunks() if tables else None, is_good, unreadable

    def _rows(self, records: Sequence[bytes]) -> pa.Table:
        rows = self._split(records)
        if len(rows) != len(records) or self.types.schema is None:
            raise ValueError("it is not exactly one row")
        rows.validate(full=True)  # the text must be UTF-8
        return self.types.conformed(rows)

    def _split(self, records: Sequence[bytes]) -> pa.Table:
        raise NotImplementedError

    def _survey(self, records: Sequence[bytes]) -> dict[str, pa.DataType]:
        """Nothing, if no record can be read."""
        raise NotImplementedError


class JsonParser(Parser):
    def _split(self, records: Sequence[bytes]) -> pa.Table:
        schema = pa.schema([(field.name, _as_json_has_it(field.type)) for field in self.types.schema or ()])
        data = b"\n".join(records)
        if not data.lstrip().startswith(b"{"):
            raise ValueError("it is not a JSON object")
        reading = pyarrow.json.ReadOptions(block_size=len(data) + 1, use_threads=False)
        parsing = pyarrow.json.ParseOptions(schema, newlines_in_values=True, unexpected_field_behavior="ignore")
        return pyarrow.json.read_json(pa.BufferReader(data), reading, parsing)

    def _survey(self, records: Sequence[bytes]) -> dict[str, pa.DataType]:
        values: dict[str, list[Any]] = {}
        for record in records:
            try:
                row = json.loads(record)
            except (ValueError, RecursionError):
                continue
            for name, value in row.items() if isinstance(row, dict) else ():
                values.setdefault(name, []).extend(() if value is None else (value,))
        return {name: _json_type(each) for name, each in values.items()}


class DelimitedParser(Parser):
    def __init__(self, types: Types, names: Sequence[str], delimiter: str, encoding: str) -> None:
        super().__init__(types)
        self._names, self._delimiter, self._encoding = list(names), delimiter, encoding

    def _split(self, records: Sequence[bytes]) -> pa.Table:
        data = (b"\n".join(records) + b"\n").decode(self._encoding).encode()
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=self._names, block_size=len(data) + 1, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=self._delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(self._names, text.TEXT),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )

    def _survey(self, records: Sequence[bytes]) -> dict[str, pa.DataType]:
        outcomes = sift(lambda first, stop: self._split(records[first:stop]), 0, len(records), FAULTS)
        tables = [outcome for _, outcome in outcomes if not isinstance(outcome, Exception) and len(outcome)]
        if not tables:
            return {}
        rows = pa.concat_tables(tables)
        return {name: _text_type(rows[name].combine_chunks(), only_times=False) for name in self._names}


def _as_json_has_it(kind: pa.DataType) -> pa.DataType:
    return text.TEXT if pa.types.is_date(kind) or pa.types.is_time(kind) else without_times(kind)


def _json_type(values: list[Any]) -> pa.DataType:
    def family(value: Any) -> type:
        return float if type(value) is int else type(value)

    commonest = Counter(map(family, values)).most_common(1)
    values = [value for value in values if family(value) is commonest[0][0]]
    for sample in (values, values[:1]):
        try:
            column = pa.array(sample)
        except (*FAULTS, RecursionError):
            continue
        return _text_type(column, only_times=True) if column.type == text.TEXT else column.type
    return text.TEXT


def _text_type(column: pa.Array, *, only_times: bool) -> pa.DataType:
    """One garbled time must not make a column of times text. Anything else that looks odd may be meant."""

    def surveyed(values: pa.Array, only_times: bool) -> pa.DataType:
        survey = text.Survey(only_times=only_times)
        survey.see(values)
        return survey.type

    kind = surveyed(column, only_times)
    if kind != text.TEXT:
        return kind
    values = column.drop_null()
    ((commonest, count),) = Counter(
        surveyed(values[row : row + 1], True) for row in range(min(len(values), 21))
    ).most_common(1)
    return commonest if count > min(len(values), 21) / 2 and pa.types.is_temporal(commonest) else text.TEXT
