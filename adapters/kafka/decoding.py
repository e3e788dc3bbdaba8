"""Messages as a block of the decoder: JSON objects, or what a user's function makes of their bytes."""

import itertools
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from adapters.files.blocks import Block, Unreadable
from adapters.files.decoder import declared_decimals
from adapters.files.json_records import JsonSplitter
from adapters.files.options import Options
from adapters.kafka.cursor import Fetched
from temporal import hosting

Decode: TypeAlias = Callable[[bytes], Mapping[str, Any] | None]
"""Turns a message's bytes into a row, or into None to skip it."""

_MISFITS = (pa.ArrowException, OverflowError, TypeError, ValueError)


class MessageDecoder:
    def __init__(self, topic: str, source: hosting.Declaration, decode: Decode | None) -> None:
        self._topic, self._source, self._decode = topic, source, decode
        self._json = JsonSplitter(topic, declared_decimals(Options(), source))

    def block(self, fetched: Fetched) -> Block:
        def place_of(number: int) -> str:
            return f"{self._topic}, partition {fetched.partitions[number]}, offset {fetched.offsets[number]}"

        values = fetched.contents
        if self._decode is None:
            return self._json.messages(values, place_of)
        rows, problems = _decoded(self._decode, values)
        names = dict.fromkeys(itertools.chain.from_iterable(rows.values()))
        columns = {
            name: _column(name, rows, problems) for name in names if self._source.use_of(name) is not hosting.Use.UNREAD
        }
        numbers = np.fromiter(rows, np.int64)
        kept = np.flatnonzero(~np.isin(numbers, list(problems)))
        unreadable = [Unreadable.of(place_of(at), why, values[at] or b"") for at, why in sorted(problems.items())]
        columns = {name: column.take(kept).cast(_roomy(column.type)) for name, column in columns.items()}
        return Block(columns, numbers[kept], place_of, values.__getitem__, unreadable, typed=frozenset(columns))


def _roomy(kind: pa.DataType) -> pa.DataType:
    """Arrow gives decimals only the digits that these values need, and later ones may need more."""
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _roomy(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_roomy(kind.value_type))
    return pa.decimal128(38, kind.scale) if pa.types.is_decimal128(kind) else kind


def _decoded(decode: Decode, values: list[bytes | None]) -> tuple[dict[int, Mapping[str, Any]], dict[int, str]]:
    """The rows and the problems, each by the number of its message."""
    rows, problems = {}, {}
    for number, value in enumerate(values):
        if value is None:
            problems[number] = "this message has no value."
            continue
        try:
            row = decode(value)
        except (ConnectionError, TimeoutError):  # of a schema registry, say, and no fault of the message
            raise
        except Exception as error:
            problems[number] = f"decode raised {type(error).__name__}: {error}"
            continue
        if isinstance(row, Mapping) and all(isinstance(name, str) for name in row):
            rows[number] = row
        elif row is not None:
            problems[number] = f"decode gave a {type(row).__name__}. It must give a dict by column name, or None."
    return rows, problems


def _column(name: str, rows: dict[int, Mapping[str, Any]], problems: dict[int, str]) -> pa.Array:
    """Where the values differ in kind, the commonest kind stays, and the others become `problems`."""
    values, numbers = [row.get(name) for row in rows.values()], list(rows)
    kinds = Counter(type(value) for value in values if value is not None)
    usual = (
        {int, float} if (commonest := max(kinds, key=kinds.__getitem__, default=None)) in (int, float) else {commonest}
    )

    def refuse(place: int, why: object) -> None:
        problems.setdefault(numbers[place], f"{repr(values[place])[:80]} does not fit the column {name!r}: {why}.")
        values[place] = None

    for place, value in enumerate(values) if kinds.keys() - usual else ():
        if value is not None and type(value) not in usual:
            refuse(place, "its other values are of another type")
    try:
        return pa.array(values)
    except _MISFITS:
        fitting: list[Any] = []

    def extend(first: int, stop: int) -> None:
        pa.array(fitting + values[first:stop])
        fitting.extend(values[first:stop])

    for place, error in hosting.bisect_errors(extend, 0, len(values), _MISFITS):
        refuse(place, error)
    return pa.array(values)
