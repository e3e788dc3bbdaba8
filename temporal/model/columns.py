"""Payload columns: the Arrow types that the engine works in, and their passage to and from NumPy."""

import datetime
import decimal
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from temporal.model.compiled import Bools, Ints, IntTable, helper, kernel
from temporal.model.errors import DataError, QueryError, unknown_name

Columns: TypeAlias = dict[str, pa.Array]

RESERVED = ("_kind", "_start", "_end", "_new_end")
"""The names that results use for the engine's own columns."""

HIDDEN = "__spanwise_"
"""The prefix of columns that the planner adds, and that no user sees."""
SEQUENCE = f"{HIDDEN}sequence"
"""A copy of a source's `order_by` column, which follows its events down the plan."""

ROW_NUMBER = f"{HIDDEN}row_number"
"""A row's place in a source that has no `order_by`. It is null for a row that was stored without one."""

TIE_BREAKERS = (SEQUENCE, ROW_NUMBER)

CONVERSION_ERRORS = (pa.ArrowException, TypeError, ValueError, OverflowError)

_FEW_ROWS = 2048
_TAKE = pc.get_function("array_take")
_SIGNED_WORD_TYPES = {kind.id for kind in (pa.int64(), pa.timestamp("s"), pa.duration("s"))}
_WORD_TYPES = _SIGNED_WORD_TYPES | {pa.uint64().id, pa.float64().id}
_INFINITE, _NAN = np.array([np.inf, np.nan]).view(np.int64).tolist()
_LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
_EXTENSIONS = {"pandas.period": pa.string(), "arrow.bool8": pa.bool_()}
"""The plain types of extension types whose storage would pass for a number."""
_PYTHON_TYPES = {
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    bytes: pa.binary(),
    datetime.datetime: pa.timestamp("us"),
    datetime.date: pa.date32(),
    datetime.time: pa.time64("us"),
    datetime.timedelta: pa.duration("us"),
    decimal.Decimal: pa.decimal128(38, 18),
}


def arrow_type(declared: Any, role: str) -> pa.DataType:
    """The Arrow type for a Python, NumPy or Arrow type, a `list[T]`, or a `{field: type}` struct."""
    if isinstance(declared, pa.DataType):
        return plain_type(declared)
    if isinstance(declared, Mapping):
        return pa.struct({name: arrow_type(field, role) for name, field in declared.items()})
    origin, arguments = typing.get_origin(declared), typing.get_args(declared)
    if origin in (list, Sequence) or (origin is tuple and len(set(arguments) - {...}) == 1):
        return pa.list_(arrow_type(arguments[0], role))
    if origin is dict:
        return pa.map_(*(arrow_type(argument, role) for argument in arguments))
    if origin in (typing.Union, types.UnionType) and len(options := set(arguments) - {type(None)}) == 1:
        return arrow_type(options.pop(), role)
    if isinstance(declared, type) and declared in _PYTHON_TYPES:
        return _PYTHON_TYPES[declared]
    if isinstance(declared, type) and issubclass(declared, np.number | np.bool_):
        return pa.from_numpy_dtype(declared)
    raise QueryError(
        f"{role}: {declared!r} is not a column type. Use int, float, str, bool, bytes, datetime, "
        "list[...], a dict of field types, or an Arrow type."
    )


def plain_type(kind: pa.DataType) -> pa.DataType:
    """One layout for each meaning, so that pandas, Polars and Arrow batches can follow each other."""
    if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        return plain_type(kind.value_type)
    if pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
        return pa.string()
    if pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind):
        return pa.binary()
    if isinstance(kind, _LIST_TYPES) and not pa.types.is_map(kind):
        return pa.list_(plain_type(kind.value_type))
    if pa.types.is_map(kind):
        return pa.map_(plain_type(kind.key_type), plain_type(kind.item_type))
    if pa.types.is_struct(kind):
        return pa.struct({field.name: plain_type(field.type) for field in kind})
    if isinstance(kind, pa.BaseExtensionType):
        return _EXTENSIONS.get(kind.extension_name) or plain_type(kind.storage_type)
    return pa.float32() if pa.types.is_float16(kind) else kind


def plain(column: pa.Array) -> pa.Array:
    """The column in its `plain_type`. Arrow cannot cast every layout, least of all inside another."""
    found, kind = column.type, plain_type(column.type)
    if found == kind:
        return column
    if pa.types.is_dictionary(found):
        return plain(column.dictionary).take(column.indices)
    if pa.types.is_run_end_encoded(found):
        return plain(pc.run_end_decode(column))
    if isinstance(found, pa.BaseExtensionType):
        return _period_labels(column) if found.extension_name == "pandas.period" else plain(column.storage).cast(kind)
    if pa.types.is_struct(kind):
        fields = [plain(field) for field in column.flatten()]
        return pa.StructArray.from_arrays(fields, fields=list(kind), mask=column.is_null())
    if pa.types.is_list(kind):
        return with_items(column, plain(column.flatten()), kind)
    if pa.types.is_map(kind):
        return with_entries(as_list(column), *map(plain, children(column)))
    return column.cast(kind)


def _period_labels(periods: pa.Array) -> pa.Array:
    """As pandas prints them, such as "2024-03" or "2024Q1". These sort as the periods do."""
    ordinals = periods.storage.dictionary_encode()
    distinct = pa.ExtensionArray.from_storage(periods.type, ordinals.dictionary).to_pandas()
    return pa.array(distinct.astype(str).tolist(), pa.string()).take(ordinals.indices)


def foreign_extension(field: pa.Field) -> str | None:
    """The name of an extension type in the field whose meaning `plain` would lose, if there is one.

    Text and bytes, such as JSON or a UUID, pass for nothing else. Nor does the struct of an interval's bounds.
    """
    kind = field.type
    if pa.types.is_dictionary(kind):
        return foreign_extension(pa.field("", kind.value_type))
    if isinstance(kind, pa.BaseExtensionType):
        name, kind = kind.extension_name, kind.storage_type
        if name in _EXTENSIONS:
            return None
    else:  # Arrow leaves the name of a type that is not registered here
        name = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode(errors="replace")
    is_text = plain_type(kind) in (pa.string(), pa.binary()) or pa.types.is_fixed_size_binary(kind)
    if name and name != "pandas.interval" and not is_text:
        return str(name)
    return next(filter(None, (foreign_extension(kind.field(place)) for place in range(kind.num_fields))), None)


def children(column: pa.Array) -> list[pa.Array]:
    """A struct's fields, a list's items, or a map's keys and items."""
    if pa.types.is_map(column.type):
        return children(as_list(column).flatten())
    if pa.types.is_struct(column.type):
        return list(column.flatten())
    return [column.flatten()] if isinstance(column.type, _LIST_TYPES) else []


def as_list(maps: pa.Array) -> pa.Array:
    return maps.cast(pa.list_(pa.struct([maps.type.key_field, maps.type.item_field])))


def with_items(lists: pa.Array, items: pa.Array, kind: pa.DataType | None = None) -> pa.Array:
    """Lists of the same lengths, with other items."""
    return pa.ListArray.from_arrays(_offsets(lists), items, kind, mask=lists.is_null())


def with_entries(lists: pa.Array, keys: pa.Array, items: pa.Array) -> pa.Array:
    """Maps of the same lengths as the lists."""
    return pa.MapArray.from_arrays(_offsets(lists), keys, items, mask=lists.is_null())


def _offsets(lists: pa.Array) -> pa.Array:
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    return pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32())


def contains_type(kind: pa.DataType, test: Callable[[pa.DataType], bool]) -> bool:
    """Whether the type, or one inside it, passes the test."""
    return test(kind) or any(contains_type(kind.field(place).type, test) for place in range(kind.num_fields))


def scalar(value: Any) -> pa.Scalar:
    """A constant, in the type that Arrow infers, or as uint64 if only that holds it."""
    return pa.scalar(value, pa.uint64() if isinstance(value, int) and value >= 2**63 else None)


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def visible(names: Iterable[str]) -> list[str]:
    return [name for name in names if not name.startswith(HIDDEN)]


def require_columns(names: Iterable[str], known: Iterable[str]) -> None:
    known = list(known)
    for name in names:
        if name not in known:
            raise unknown_name("column", name, visible(known))


def empty_columns(schema: pa.Schema) -> Columns:
    return {field.name: pa.nulls(0, field.type) for field in schema}


def padded(columns: Columns, schema: pa.Schema, count: int) -> Columns:
    """The schema's columns, of which those that are missing are null."""
    return {f.name: columns[f.name] if f.name in columns else pa.nulls(count, f.type) for f in schema}


def schema_of(columns: Columns) -> pa.Schema:
    return pa.schema({name: column.type for name, column in columns.items()})


def columns_of(table: pa.Table | pa.RecordBatch) -> Columns:
    columns = table.columns
    if isinstance(table, pa.Table):
        columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in columns]
    return dict(zip(table.schema.names, columns, strict=True))


def take(columns: Columns, rows: Ints) -> Columns:
    taken = {}
    for name, column in columns.items():
        if (kind := column.type).id in _WORD_TYPES and not column.null_count:
            taken[name] = from_numpy(gather(raw_values(column, np.int64), rows), kind)
        else:
            taken[name] = _TAKE.call([column, from_numpy(rows, pa.int64())])
    return taken


def masked(column: pa.Array, keep: Bools) -> pa.Array:
    """The column, with nulls where it is not kept."""
    if column.type.id in _WORD_TYPES:
        return from_numpy(
            raw_values(column, np.int64), column.type, keep & validity(column) if column.null_count else keep
        )
    return column if keep.all() else column.take(from_numpy(np.arange(len(keep)), pa.int64(), keep))


def gather(values: Ints, rows: Ints) -> Ints:
    """`values[rows]`, without the check of bounds that halves the speed of NumPy's and Arrow's."""
    if len(rows) <= _FEW_ROWS:
        return values[rows]
    return _gather(np.ascontiguousarray(values), np.ascontiguousarray(rows, np.int64))


@kernel
def _gather(values: Ints, rows: Ints) -> Ints:
    found = np.empty_like(rows)
    for row in range(len(rows)):
        found[row] = values[np.uint64(rows[row])]
    return found


@kernel
def gather_field(table: IntTable, field: int, rows: Ints) -> Ints:
    """`table[rows, field]`, which NumPy takes several times as long for."""
    values = np.empty_like(rows)
    for row in range(len(rows)):
        values[row] = table[rows[row], np.uint64(field)]
    return values


def concatenate(parts: Sequence[Columns]) -> Columns:
    if len(parts) == 1:
        return parts[0]
    return {name: pa.concat_arrays([part[name] for part in parts]) for name in parts[0]}


def from_numpy(values: NDArray[Any], kind: pa.DataType, valid: Bools | None = None) -> pa.Array:
    """Wraps fixed-width values without copying them."""
    bitmap = None
    if valid is not None and np.count_nonzero(valid) < len(valid):
        bitmap = pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(kind, len(values), [bitmap, pa.py_buffer(np.ascontiguousarray(values))])


def raw_values(column: pa.Array, dtype: Any, *, width: int = 1, extra: int = 0) -> NDArray[Any]:
    """Views a column's value or offset buffer. What lies under a null is undefined."""
    if not (count := len(column) * width):
        return np.zeros(extra, dtype)
    skipped = column.offset * width
    return np.frombuffer(column.buffers()[1], dtype, skipped + count + extra)[skipped:]


def validity(column: pa.Array) -> Bools:
    if not column.null_count:
        return np.ones(len(column), np.bool_)
    valid: Bools = column.is_valid().to_numpy(zero_copy_only=False)
    return valid


def truth(column: pa.Array) -> Bools:
    """Where a condition holds. Null does not."""
    column = column.fill_null(False) if column.null_count else column
    first, skipped = divmod(column.offset, 8)
    bits = np.frombuffer(column.buffers()[1] or b"", np.uint8)[first:]
    return np.unpackbits(bits, None, skipped + len(column), "little")[skipped:].view(np.bool_)  # Arrow goes bit by bit


def has_codes(kind: pa.DataType) -> bool:
    """Whether `order_codes` takes this type."""
    scalar = kind.id in _WORD_TYPES or pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_()
    return bool(scalar or (pa.types.is_temporal(kind) and not pa.types.is_interval(kind)))


def order_codes(column: pa.Array) -> Ints:
    """An int64 for each value that sorts and compares as the value does. NaN is greatest, as in Spark."""
    kind = column.type
    if kind.id in _SIGNED_WORD_TYPES:
        return raw_values(column, np.int64)
    if pa.types.is_floating(kind):
        return _float_codes(raw_values(column if kind.byte_width == 8 else column.cast(pa.float64()), np.int64))
    if pa.types.is_boolean(kind):
        return truth(column).astype(np.int64)
    if pa.types.is_uint64(kind):
        codes: Ints = raw_values(column, np.int64) ^ np.int64(-(2**63))
        return codes
    sign = "u" if pa.types.is_unsigned_integer(kind) else "i"
    return raw_values(column, np.dtype(f"{sign}{kind.byte_width}")).astype(np.int64, copy=False)


def from_order_codes(codes: Ints, kind: pa.DataType, valid: Bools | None = None) -> pa.Array:
    if pa.types.is_floating(kind):
        return from_numpy(
            _flip_negatives(codes).view(np.float64).astype(f"f{kind.byte_width}", copy=False), kind, valid
        )
    if pa.types.is_boolean(kind):
        return pa.array(codes != 0, mask=None if valid is None else ~valid)
    if pa.types.is_uint64(kind):
        codes = codes ^ np.int64(-(2**63))
    return from_numpy(codes.astype(f"i{kind.byte_width}", copy=False), kind, valid)


@helper
def float_code(bits: int) -> int:
    """The order code of the float with these bits. All NaNs have one, and so have both zeros."""
    size = bits & (2**63 - 1)
    return int(_NAN if size > _INFINITE else ~size if bits < 0 and size else size)


@kernel
def _float_codes(bits: Ints) -> Ints:
    codes = np.empty_like(bits)
    for row in range(len(bits)):
        codes[row] = float_code(bits[row])
    return codes


@kernel
def _flip_negatives(bits: Ints) -> Ints:
    """The bits of negative floats sort backwards. This is its own inverse."""
    flipped = np.empty_like(bits)
    for row in range(len(bits)):
        flipped[row] = bits[row] ^ ((bits[row] >> 63) & (2**63 - 1))
    return flipped


def python_values(column: pa.Array) -> list[Any]:
    kind = column.type
    simple = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
    if pa.types.is_string(kind) or (simple and not column.null_count):
        values: list[Any] = column.to_numpy(zero_copy_only=False).tolist()
        return values
    try:
        values = column.to_pylist()
    except OverflowError:
        raise DataError(
            f"A value of type {kind} is beyond what Python can hold, whose years end at 9999. "
            "If it came from an epoch number, check the source's unit=."
        ) from None
    return values


def python_rows(
    columns: Columns, count: int, values_of: Callable[[pa.Array], list[Any]] = python_values
) -> list[dict[str, Any]]:
    if not columns:
        return [{} for _ in range(count)]
    # A column at a time, which takes a fraction of the time of `dict(zip(...))` for each row.
    (first, column), *others = columns.items()
    rows = [{first: value} for value in values_of(column)]
    for name, column in others:
        for row, value in zip(rows, values_of(column), strict=True):
            row[name] = value
    return rows
