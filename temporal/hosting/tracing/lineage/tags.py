"""Tags, sets of them, and the operator that hands them out.

A set of tags is a bit mask, and in a column its bytes. Every event that a trace leaves out has the tag `LEFT_OUT`, so
the sets are as small as what is shown, however long the input is.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar, NamedTuple

import attrs
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import udm
from temporal.model import columns
from temporal.model.batch import Batch, Shape
from temporal.model.columns import HIDDEN
from temporal.model.compiled import Bools, Ints
from temporal.model.difference import row_hashes
from temporal.model.fingerprints import fingerprint, mixed
from temporal.operators.base import Operator
from temporal.query.nodes import Unary

TAG = f"{HIDDEN}tag"
LEFT_OUT = 0
_BEHIND = f"behind{HIDDEN}"


def behind(port: int, number: int = 0) -> str:
    """The name of a column with tags of one input. It is not hidden, since unions and joins drop those that are."""
    return f"{_BEHIND}{number} {port}"


def as_bytes(tags: int) -> bytes:
    return tags.to_bytes((tags.bit_length() + 7) // 8, "little")


def mask_of(tags: Iterable[int]) -> int:
    return sum(1 << tag for tag in set(tags))


def tags_in(mask: int) -> list[int]:
    bits = np.unpackbits(np.frombuffer(as_bytes(mask), np.uint8), bitorder="little")
    return [*np.flatnonzero(bits).tolist()]


class TagSet(udm.MergeableUDA[int, list[int], bytes]):
    """The set of the members' tags."""

    output = bytes
    commutative = True  # so that a slice has one state, and not one for each event

    def create_state(self) -> int:
        return 0

    def add(self, state: int, values: list[int], /) -> int:
        return state | mask_of(values)

    def merge(self, state: int, other: int, /) -> int:
        return state | other

    def compute_result(self, state: int, /) -> bytes:
        return as_bytes(state)


class Cause(NamedTuple):
    """Events of one input that are behind a result, from one step until another."""

    port: int
    tags: int | bytes
    """One tag, or a set."""
    since: int = 0
    until: int | None = None


@attrs.define
class TaggedEvent:
    """`likeness` and `floats` stand for its values."""

    start: int
    likeness: int
    floats: tuple[object, ...]
    causes: list[Cause]
    ends: list[tuple[int, int]] = attrs.field(factory=list)
    """Each with the step that set it."""


def likenesses(events: Batch) -> Ints:
    """A hash of each event's start and values. It leaves floats out, as another plan may round a sum differently."""
    exact = (column for column in _values(events) if not _has_floats(column.type))
    return mixed(events.start, fingerprint(exact, len(events)))


def floats_of(events: Batch) -> list[tuple[object, ...]]:
    inexact = [columns.python_values(column) for column in _values(events) if _has_floats(column.type)]
    return list(zip(*inexact, strict=True)) if inexact else [()] * len(events)


def _widened(events: Batch, schema: pa.Schema) -> Batch:
    """In the types that their stream has come to have. An integer that becomes a float may be rounded."""
    payload = columns.padded(events.payload, schema, len(events))
    return events.with_payload({field.name: payload[field.name].cast(field.type, safe=False) for field in schema})


def _values(events: Batch) -> list[pa.Array]:
    return [column for name, column in events.payload.items() if HIDDEN not in name]


def _has_floats(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or any(_has_floats(kind.field(n).type) for n in range(kind.num_fields))


@attrs.frozen(cache_hash=True)
class Tagged(Unary):
    """Takes the tags of its input's inputs off each event, and gives it one of its own."""

    number: int | None = None
    """That of the written operator whose results these are."""

    takes_key_ctis: ClassVar[bool] = True

    @property
    def is_static(self) -> bool:
        return self.input.is_static


class Tagger(Operator):
    """Records each event that is like a `shown` one, or has a recorded one behind it. `step` tells the present step."""

    keeps_input = False

    def __init__(self, upstream: Shape, shown: Sequence[Batch], step: Callable[[], int]) -> None:
        names = upstream.schema.names
        self._ports = {
            name: 0 if name == TAG else int(name[-1]) for name in names if name == TAG or name.startswith(_BEHIND)
        }
        fields = [field for field in upstream.schema if field.name not in self._ports]
        self.shape = Shape(pa.schema([*fields, (TAG, pa.int64())]), upstream.clock)
        schema = self.shape.visible.schema
        self.shown = Batch.concatenate([Batch.empty(schema), *(_widened(each, schema) for each in shown)])
        self._likenesses, self._step = np.unique(likenesses(self.shown)), step
        self.events: dict[int, TaggedEvent] = {}
        """By tag."""
        self._alive = defaultdict[tuple[int, int, int], list[int]](list)

    def receive(self, port: int, batch: Batch) -> Batch | None:
        tags, likeness = np.full(len(batch), LEFT_OUT), likenesses(batch)
        if (kept := self._is_kept(batch, likeness)).any():
            tags[kept] = self._record(batch.where(kept), likeness[kept])
        payload = {name: column for name, column in batch.payload.items() if name not in self._ports}
        return batch.with_payload(payload | {TAG: columns.from_numpy(tags, pa.int64())})

    def _is_kept(self, batch: Batch, likeness: Ints) -> Bools:
        kept: Bools = self._likenesses.searchsorted(likeness, "right") > self._likenesses.searchsorted(likeness)
        for column in map(batch.payload.__getitem__, () if kept.all() else self._ports):
            if column.null_count < len(column):
                nothing = [LEFT_OUT] if column.type == pa.int64() else [as_bytes(0), as_bytes(1 << LEFT_OUT)]
                kept |= columns.validity(column) & ~columns.truth(pc.is_in(column, pa.array(nothing, column.type)))
        return kept

    def _record(self, changes: Batch, likeness: Ints) -> list[int]:
        """A retraction repeats the tags behind its event, and so tells it from an equal one with other causes."""
        step, tags = self._step(), []
        fields = (each.tolist() for each in (changes.start, changes.was, changes.end, row_hashes(changes), likeness))
        given = (changes.payload[name].to_pylist() for name in self._ports)
        for start, was, end, row, alike, floats, *found in zip(*fields, floats_of(changes), *given, strict=True):
            if was == start:
                causes = [Cause(*each) for each in zip(self._ports.values(), found, strict=True) if each[1] is not None]
                self.events[tag := len(self.events) + 1] = TaggedEvent(start, alike, floats, causes)
            else:
                tag = self._alive[start, was, row].pop()
            self.events[tag].ends.append((step, end))
            self._alive[start, end, row].append(tag)
            tags.append(tag)
        return tags
