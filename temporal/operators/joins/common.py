"""What operators with two inputs share: one clock, one progress, and keys of one type."""

from collections.abc import Callable, Sequence

import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch, KeyCtis, Progress, Shape
from temporal.model.casts import exact_cast, promoted_type
from temporal.model.columns import Columns
from temporal.model.errors import DataError, QueryError
from temporal.model.time import INFINITY
from temporal.operators.state.keys import KeyTable
from temporal.query.binary import Correlation


def require_one_clock(operation: str, left: Shape, right: Shape) -> None:
    one, other = left.clock, right.clock
    if one.unit != other.unit or (one.timezone is None) != (other.timezone is None):
        raise QueryError(
            f"Mixed clocks: {operation} has {one} on the left and {other} on the right. "
            "Give the sources the same unit=, resolution= or timezone=."
        )


def combined(left: Progress, right: Progress, cti: int) -> Progress:
    """The progress of two inputs as one. Speculation downstream follows the faster."""
    watermarks = [each.horizon if each.finished else each.watermark for each in (left, right)]
    return Progress(cti, max(left.horizon, right.horizon), max(cti, *watermarks))


def with_key_ctis(
    progress: Progress,
    inputs: Sequence[Progress],
    key_columns: Sequence[str | None],
    rule: Callable[[int, int], int] = min,
) -> Progress:
    """Adds the CTIs of the values of the inputs' key columns. `rule` gives the lesser of two CTIs, each shifted."""
    if not any(key_columns):
        return progress
    found, shifts = dict[str, KeyCtis](), (rule(0, INFINITY), rule(INFINITY, 0))
    for port, (each, column) in enumerate(zip(inputs, key_columns, strict=True)):
        given = each.key_ctis if column else {"": KeyCtis(each.cti)}
        found |= {f"{port}{name}": ctis.moved(shifts[port]) for name, ctis in given.items()}
    return progress.with_key_ctis(found)


def common_type(operation: str, name: str, left: pa.DataType, right: pa.DataType) -> pa.DataType:
    try:
        kind = promoted_type(left, right)
    except pa.ArrowException:
        if pa.types.is_timestamp(left) and pa.types.is_timestamp(right) and left.tz and right.tz:
            return left
        raise QueryError(
            f"Wrong type in {operation}: {name!r} is {left} on the left and {right} on the right. "
            "Convert one with .cast(...)."
        ) from None
    if pa.types.is_float32(kind) and (pa.types.is_decimal(left) or pa.types.is_decimal(right)):
        return pa.float64()  # a float32 holds next to no decimal fraction
    return columns.plain_type(kind)


def converted(payload: Columns, schema: pa.Schema, names: tuple[str, ...] | list[str]) -> Columns:
    """The columns with these names, under the schema's names and types."""
    return {
        target: payload[name] if payload[name].type == kind else _shared(name, payload[name], kind)
        for name, target, kind in zip(names, schema.names, schema.types, strict=True)
    }


def _shared(name: str, column: pa.Array, kind: pa.DataType) -> pa.Array:
    try:
        return exact_cast(column, kind)
    except pa.ArrowInvalid as error:
        raise DataError(
            f"A value of {name.removeprefix(columns.HIDDEN)!r} does not fit the type that both inputs share, {kind}: "
            f"{error}. Convert one side with .cast(...)."
        ) from None


class SharedKeys(KeyTable):
    """One id for a key, from whichever side it comes."""

    def __init__(self, operation: str, node: Correlation, left: Shape, right: Shape) -> None:
        self._names = node.left_keys, node.right_keys
        for names, shape in zip(self._names, (left, right), strict=True):
            columns.require_columns(names, shape.schema.names)
        types = {
            str(place): common_type(operation, a, left.schema.field(a).type, right.schema.field(b).type)
            for place, (a, b) in enumerate(zip(*self._names, strict=True))
        }
        super().__init__(pa.schema(types), tuple(types))

    def name_of(self, left: str | None = None, right: str | None = None) -> str | None:
        """The name here of a key column of the left side, or else of one of the right."""
        given = zip(self._names, (left, right), strict=True)
        return next((str(names.index(column)) for names, column in given if column in names), None)

    def matchable(self, port: int, batch: Batch) -> Batch:
        """The batch without the events that have a null key, which matches nothing."""
        for name in self._names[port]:
            if batch.payload[name].null_count:
                batch = batch.where(columns.validity(batch.payload[name]))
        return batch

    def keys_of(self, port: int, batch: Batch) -> Batch:
        return batch.with_payload(converted(batch.payload, self.schema, self._names[port]))
