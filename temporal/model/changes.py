"""The physical stream as users see it: single changes, and runs of them."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeAlias

import attrs
import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch, Shape
from temporal.model.compiled import Bytes, Ints, kernel
from temporal.model.time import INFINITY

KINDS = ("insert", "retract", "cti", "cancel")
_KIND_TEXTS = [int.from_bytes(kind.encode(), "little") for kind in KINDS[:2]]


@attrs.frozen
class Insert:
    """A new event with the columns in `payload`, which lives from `start` until `end`. An end of None is open."""

    start: Any
    end: Any
    payload: Mapping[str, Any] = attrs.field(factory=dict)


@attrs.frozen
class Retract:
    """Gives a live event a new end.

    Args:
        start: The event's start.
        end: Its end so far, or None if it is open.
        new_end: Its end from now on. None is open, and the event's start deletes it.
        payload: Its columns. A source with `id=` needs only the id here, and neither `start` nor `end`.
    """

    start: Any
    end: Any
    new_end: Any
    payload: Mapping[str, Any] = attrs.field(factory=dict)


@attrs.frozen
class Cancel:
    """Deletes the event whose id is in `payload`. It is input for a `changes` source with `id=`."""

    payload: Mapping[str, Any]


@attrs.frozen
class Cti:
    """A promise that no later change touches anything before `time`. None is the end of time."""

    time: Any


Part: TypeAlias = Batch | int
"""A stretch of a physical stream: changes to events, or a CTI."""


class Changes:
    """A run of a query's output. Iterate for `Insert`, `Retract` and `Cti` objects, or read `table`."""

    sequence: int | None = None
    """In a runner's sink, the number of this batch, from 1. A batch that comes again after a crash has the same."""

    def __init__(self, parts: Sequence[Part], shape: Shape) -> None:
        self._parts, self._shape = parts, shape

    def __len__(self) -> int:
        return sum(len(part) if isinstance(part, Batch) else 1 for part in self._parts)

    def __iter__(self) -> Iterator[Insert | Retract | Cti]:
        for batch in self.table.to_batches(4096):
            payload = columns.columns_of(batch)
            heads = [columns.python_values(payload.pop(name)) for name in columns.RESERVED]
            rows = columns.python_rows(payload, batch.num_rows)
            for kind, start, end, new_end, row in zip(*heads, rows, strict=True):
                if kind == "insert":
                    yield Insert(start, end, row)
                else:
                    yield Retract(start, end, new_end, row) if kind == "retract" else Cti(start)

    def __repr__(self) -> str:
        lines = [_line(change) for change in itertools.islice(self, 20)]
        if len(self) > len(lines):
            lines.append(f"... and {len(self) - len(lines):,} more")
        return "\n  ".join([f"{len(self):,} change{'s' * (len(self) != 1)}", *lines])

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.table.__arrow_c_stream__(requested_schema)

    @cached_property
    def table(self) -> pa.Table:
        """The changes in Arrow: `_kind`, `_start` (or a CTI's time), `_end`, `_new_end`, then the payload.

        Open ends are null.
        """
        schema, time, (cti, *nulls) = _layout(self._shape)
        batches = []
        for part in self._parts:
            if isinstance(part, Batch):
                arrays = [*_heads(part, time), *part.payload.values()]
            else:
                arrays = [cti, nulls[0] if part == INFINITY else columns.from_numpy(np.array([part]), time), *nulls]
            batches.append(pa.RecordBatch.from_arrays(arrays, schema=schema))
        return pa.Table.from_batches(batches, schema)


def _heads(changes: Batch, time: pa.DataType) -> list[pa.Array]:
    """The `_kind`, `_start`, `_end` and `_new_end` of changes."""
    start, end, count = columns.from_numpy(changes.start, time), changes.end, len(changes.start)
    if changes.old_ends is None:
        kinds, new_end = _inserts(count.bit_length(), time)
        return [kinds.slice(0, count), start, columns.from_numpy(end, time, end != INFINITY), new_end.slice(0, count)]
    bounds, text, *ends = _spell_out(changes.start, end, changes.old_ends, *_KIND_TEXTS)
    kinds = pa.Array.from_buffers(pa.string(), count, [None, pa.py_buffer(bounds), pa.py_buffer(text)])
    return [kinds, start, *(columns.from_numpy(each, time, each != INFINITY) for each in ends)]


@kernel
def _spell_out(start: Ints, end: Ints, was: Ints, insert: int, retract: int) -> tuple[Any, Bytes, Ints, Ints]:
    """The offsets and the text of each change's kind, and its two ends as users see them."""
    bounds, text = np.zeros(len(start) + 1, np.int32), np.empty(7 * len(start), np.uint8)
    named, new, size = np.empty_like(end), np.empty_like(end), 0
    for row in range(len(start)):
        retracts = was[row] != start[row]
        named[row], new[row] = was[row] if retracts else end[row], end[row] if retracts else INFINITY
        for place in range(7):
            text[np.uint64(size + place)] = (retract if retracts else insert) >> 8 * place
        bounds[row + 1] = size = size + 6 + retracts
    return bounds, text, named, new


@lru_cache(maxsize=256)
def no_changes(shape: Shape) -> Changes:
    """Most reads after a small push get this, and so its table is made once."""
    return Changes([], shape)


def _line(change: Insert | Retract | Cti) -> str:
    if isinstance(change, Cti):
        return f"cti      {'the end of time' if change.time is None else change.time}"
    lifetime = f"[{change.start}, {'open' if change.end is None else change.end})"
    if isinstance(change, Retract):
        new_end = "open" if change.new_end is None else change.new_end
        lifetime += " deleted" if new_end == change.start else f" now ends {new_end}"
    values = (f"{name}={repr(value) if isinstance(value, str) else value}" for name, value in change.payload.items())
    return f"{type(change).__name__.lower():8} {lifetime}  {', '.join(values)}".rstrip()


class _Layout(NamedTuple):
    schema: pa.Schema
    time: pa.DataType
    cti_row: list[pa.Array]
    """Every column but the time."""


@lru_cache(maxsize=256)
def _layout(shape: Shape) -> _Layout:
    time = shape.clock.type
    schema = pa.schema([*zip(columns.RESERVED, (pa.string(), time, time, time), strict=True), *shape.schema])
    return _Layout(schema, time, [pa.array(["cti"], pa.string()), *(pa.nulls(1, kind) for kind in schema.types[2:])])


@lru_cache(maxsize=8)
def _inserts(bits: int, time: pa.DataType) -> tuple[pa.Array, pa.Array]:
    """The `_kind` and `_new_end` of a run of inserts, which all tables share."""
    return pa.repeat(pa.scalar("insert", pa.string()), 1 << bits), pa.nulls(1 << bits, time)


def history_table(events: Batch, shape: Shape) -> pa.Table:
    """The CHT of these events: `_start`, `_end` (null when open), then the payload, ordered by start."""
    if (events.start[1:] < events.start[:-1]).any():
        events = events.take(np.argsort(events.start, kind="stable"))
    times = {"_start": shape.clock.column(events.start), "_end": shape.clock.column(events.end)}
    return pa.table(times | events.payload)
