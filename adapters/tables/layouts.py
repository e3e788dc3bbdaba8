"""A table's layout: its columns, as an Arrow schema, and how they make room for a batch."""

import base64
import datetime
from collections.abc import Callable, Iterator
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from temporal.hosting import values

Retype: TypeAlias = Callable[[pa.DataType], pa.DataType]
_types = pa.types


def with_leaves(kind: pa.DataType, leaf: Retype) -> pa.DataType:
    """The type, with another for each one inside it. A struct without fields counts as a leaf."""
    if _types.is_struct(kind) and kind.num_fields:
        return pa.struct({field.name: with_leaves(field.type, leaf) for field in kind})
    if _types.is_map(kind):
        return pa.map_(with_leaves(kind.key_type, leaf), with_leaves(kind.item_type, leaf))
    return pa.list_(with_leaves(kind.value_type, leaf)) if _types.is_list(kind) else leaf(kind)


def leaves(column: pa.Array) -> Iterator[pa.Array]:
    if _types.is_nested(column.type):
        for child in values.children(column):
            yield from leaves(child)
    else:
        yield column


def portable_type(kind: pa.DataType, *, is_nanosecond_clock: bool) -> pa.DataType:
    """Tables hold times in microseconds, and instants in UTC. A clock of nanoseconds needs integers instead."""
    if is_nanosecond_clock and getattr(kind, "unit", None) == "ns":
        return pa.int64()
    if _types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and "UTC")
    if _types.is_decimal(kind):
        scale = max(kind.scale, 0)
        digits = min(max(kind.precision - kind.scale, 0) + scale, 76)
        return (pa.decimal128 if digits <= 38 else pa.decimal256)(digits, scale)
    alike = (
        (_types.is_duration, pa.duration("us")),
        (_types.is_time, pa.time64("us")),
        (_types.is_date, pa.date32()),
        (_types.is_fixed_size_binary, pa.binary()),
    )
    return next((portable for test, portable in alike if test(kind)), kind)


def common_type(old: pa.DataType, new: pa.DataType) -> pa.DataType:
    """A type for the values of both, if each passes `exact_cast`. Raises `pa.ArrowTypeError` if they are unlike."""
    return values.merged_type(old, new, _common_number_type)


def _common_number_type(old: pa.DataType, new: pa.DataType) -> pa.DataType:
    def both(test: Callable[[pa.DataType], bool]) -> bool:
        return test(old) and test(new)

    if both(lambda kind: _types.is_integer(kind) or _types.is_floating(kind)) and not both(_types.is_integer):
        return pa.float64()
    if both(lambda kind: _types.is_integer(kind) or _types.is_decimal(kind)):
        return values.promoted_type(old, new)
    raise pa.ArrowTypeError(f"{old} and {new} are unlike")


def conformed(rows: pa.Table, layout: pa.Schema) -> pa.Table:
    """The rows in the layout's columns, by `exact_cast`. Those that they lack are null."""
    given = {name: column.combine_chunks() for name, column in zip(rows.schema.names, rows.columns, strict=True)}
    return pa.table(values.recast(given, layout, len(rows)), schema=layout)


def is_in_calendar(leaf: pa.Array) -> bool:
    """Whether any dates and timestamps lie in the years 1 to 9999, which is all that SQL and Delta promise."""
    if not (_types.is_timestamp(leaf.type) or _types.is_date(leaf.type)):
        return True
    ends = pa.array([datetime.datetime.min, datetime.datetime.max]).cast(leaf.type, safe=False)
    return not pc.or_(pc.less(leaf, ends[0]), pc.greater(leaf, ends[1])).true_count


def objection(rows: pa.Table) -> str | None:
    """Why no table can take these names or values, and the mend."""
    for name, column in zip(rows.schema.names, rows.columns, strict=True):
        if not name or "\0" in name:
            return f"{name!r} is not a name for a column. Rename it"
        for leaf in leaves(column.combine_chunks()):
            if pa.types.is_interval(leaf.type):
                return f"{name!r} is {column.type}, for which it has no type. Cast it or drop it"
            if not is_in_calendar(leaf):
                return f"{name!r} has a time outside the years 1 to 9999. Filter it out, or check the source's unit="
    return None


def case_clash(names: list[str]) -> str | None:
    """Says which two names differ only in case, if any do."""
    seen: dict[str, str] = {}
    for name in names:
        if (other := seen.setdefault(name.lower(), name)) != name:
            return f"{other!r} and {name!r} differ only in case"
    return None


def layout_text(layout: pa.Schema) -> str:
    return base64.b64encode(layout.serialize()).decode()


def layout_from(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))
