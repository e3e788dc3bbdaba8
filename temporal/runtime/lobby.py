"""Holds small pushes back while nobody could tell, because a step costs about as much for one row as for thousands.

A row is let in only if its source is sure to accept it. The rows go on as one push once one of them brings the CTI to
where an operator would speak, or before anything else is done with the engine.
"""

import datetime
from typing import Any

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Shape
from temporal.model.compiled import NO_INTS
from temporal.model.time import BEGINNING, MODERATE
from temporal.query.nodes import Source
from temporal.runtime.ingress.data import CHUNK_ROWS
from temporal.runtime.ingress.screening import NO_LATENESS, Pace, all_in_time

_SMALL_ROWS, _MOST_PUSHES = 8192, 4096
_PYTHON_TYPES = {pa.int64(): int, pa.float64(): float, pa.string(): str, pa.bool_(): bool}
_MICROSECOND = datetime.timedelta(microseconds=1)


def is_small(data: Any) -> bool:
    return type(data) is dict or (type(data) in (pa.RecordBatch, pa.Table, list) and 0 < len(data) <= _SMALL_ROWS)


class Lobby:
    def __init__(self, source: Source, shape: Shape) -> None:
        self.source, self._schema = source.name, shape.visible.schema
        self._names, self._time = tuple(self._schema.names), self._schema.get_field_index(source.start)
        types = _PYTHON_TYPES | ({shape.clock.type: datetime.datetime} if shape.clock.unit == "us" else {})
        self._types = tuple(map(types.get, self._schema.types))
        self._epoch = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC if shape.clock.timezone else None)
        self._batches: list[pa.RecordBatch] = []
        self._rows: list[tuple[Any, ...]] = []
        self._count = 0
        self.open(Pace(BEGINNING, BEGINNING), BEGINNING)

    @staticmethod
    def suits(source: Source, shape: Shape) -> bool:
        is_plain = source.kind == "points" and not (source.progress_by or source.max_jump or source.unit)
        return is_plain and shape.schema.field(source.start).type == shape.clock.type

    def open(self, pace: Pace, until: int) -> None:
        """It must be empty, and the source must stand at `pace`."""
        self._cti, self._greatest, self._lateness, _ = pace
        self._until = until

    @property
    def held(self) -> tuple[int, int]:
        """The batches and the single rows that wait."""
        return len(self._batches), len(self._rows)

    @property
    def is_due(self) -> bool:
        return self._cti >= self._until or self._count >= CHUNK_ROWS or len(self._batches) >= _MOST_PUSHES

    def admit(self, data: Any) -> bool:
        kind = type(data)
        if kind is list and len(data) == 1:
            data, kind = data[0], type(data[0])
        elif kind is pa.Table and len(batches := data.to_batches()) == 1:
            data, kind = batches[0], pa.RecordBatch
        return self._admit_batch(data) if kind is pa.RecordBatch else kind is dict and self._admit_row(data)

    def take(self) -> pa.RecordBatch | None:
        self._close_rows()
        batches, self._batches, self._count = self._batches, [], 0
        return pa.concat_batches(batches) if batches else None

    def _admit_batch(self, batch: pa.RecordBatch) -> bool:
        if not (0 < (count := len(batch)) <= _SMALL_ROWS and batch.schema.equals(self._schema)):
            return False
        if (times := batch.column(self._time)).null_count:
            return False
        ticks = columns.raw_values(times, np.int64)
        is_in_time, least, most = all_in_time(ticks, NO_INTS, self._cti, self._greatest, self._lateness)
        if not (is_in_time and self._move(least, most, count)):
            return False
        self._close_rows()
        self._batches.append(pa.concat_batches([batch]))  # a copy, since the caller may refill its buffers
        return True

    def _admit_row(self, row: dict[str, Any]) -> bool:
        values = tuple(row.values())
        if tuple(row) != self._names or tuple(map(type, values)) != self._types or not all(map(self._fits, values)):
            return False
        time = values[self._time]
        time = time if type(time) is int else (time - self._epoch) // _MICROSECOND
        if time < self._cti or not self._move(time, time, 1):
            return False
        self._rows.append(values)
        return True

    def _fits(self, value: Any) -> bool:
        kind = type(value)
        if kind is datetime.datetime:
            return (value.utcoffset() is None) == (self._epoch.tzinfo is None)
        return bool(value.isascii() if kind is str else kind is not int or -MODERATE < value < MODERATE)

    def _move(self, least: int, most: int, count: int) -> bool:
        if least <= -MODERATE or most >= MODERATE:
            return False
        self._count += count
        if most > self._greatest:
            self._greatest = most
            if self._lateness != NO_LATENESS:
                self._cti = max(self._cti, most - self._lateness)
        return True

    def _close_rows(self) -> None:
        if self._rows:
            batch = pa.record_batch(list(zip(*self._rows, strict=True)), schema=self._schema)
            self._batches, self._rows = [*self._batches, batch], []  # at once, so that Ctrl-C cannot double the rows
