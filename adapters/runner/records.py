"""Turns lines or messages into rows, and sets aside those that give none."""

import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
from numpy.typing import NDArray

from adapters.files import json_text, text
from adapters.files.json_lines import without_times
from adapters.runner.ports import Unreadable
from adapters.runner.sifting import sift
from adapters.runner.types import FAULTS, Types

_SAMPLE = 1000


class Parser:
    _delimiter: str | None = None

    def __init__(self, types: Types) -> None:
        self.types = types

    def parse(
        self, records: Sequence[bytes], place: Callable[[int], str]
    ) -> tuple[pa.Table | None, NDArray[np.bool_], list[Unreadable]]:
        """The rows, which records gave one, and the others."""
        if self.types.schema is None and (found := self._sample(records[:_SAMPLE]) or self._sample(records[_SAMPLE:])):
            self.types.survey(found, self._delimiter)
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

    def _sample(self, records: Sequence[bytes]) -> dict[str, pa.Array]:
        """Nothing, if no record can be read."""
        raise NotImplementedError


class JsonParser(Parser):
    def _split(self, records: Sequence[bytes]) -> pa.Table:
        schema = pa.schema([(field.name, _as_json_has_it(field.type)) for field in self.types.schema or ()])
        data = b"\n".join(records)
        if not data.lstrip().startswith(b"{"):
            raise ValueError("it is not a JSON object")
        if json_text.first_too_deep(data) is not None:
            raise ValueError(json_text.TOO_DEEP)
        reading = pyarrow.json.ReadOptions(block_size=len(data) + 1, use_threads=False)
        parsing = pyarrow.json.ParseOptions(schema, newlines_in_values=True, unexpected_field_behavior="ignore")
        return pyarrow.json.read_json(pa.BufferReader(data), reading, parsing)

    def _sample(self, records: Sequence[bytes]) -> dict[str, pa.Array]:
        values: dict[str, list[Any]] = {}
        for record in records:
            try:
                row = json.loads(record) if json_text.first_too_deep(record) is None else None
            except ValueError:
                continue
            for name, value in row.items() if isinstance(row, dict) else ():
                values.setdefault(name, []).extend(() if value is None else (value,))
        return {name: _json_column(each) for name, each in values.items()}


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

    def _sample(self, records: Sequence[bytes]) -> dict[str, pa.Array]:
        outcomes = sift(lambda first, stop: self._split(records[first:stop]), 0, len(records), FAULTS)
        tables = [outcome for _, outcome in outcomes if not isinstance(outcome, Exception) and len(outcome)]
        if not tables:
            return {}
        rows = pa.concat_tables(tables)
        return {name: rows[name].combine_chunks() for name in self._names}


def _as_json_has_it(kind: pa.DataType) -> pa.DataType:
    return text.TEXT if pa.types.is_date(kind) or pa.types.is_time(kind) else without_times(kind)


def _json_column(values: list[Any]) -> pa.Array:
    """The values of the commonest kind."""

    def family(value: Any) -> type:
        return float if type(value) is int else type(value)

    commonest = Counter(map(family, values)).most_common(1)
    values = [value for value in values if family(value) is commonest[0][0]]
    for sample in (values, values[:1]):
        try:
            return pa.array(sample)
        except FAULTS:
            continue
    return pa.array(["?"])
