"""Casts that change no value. Arrow's safe casts still round to floats and to decimals."""

import functools
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from temporal.model import columns

_WHOLE = pa.decimal128(20, 0)


def exact_cast(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """Raises `pa.ArrowInvalid` for a value that `kind` cannot hold.

    A float stands for the shortest decimal that reads back as it, so 0.1 and Decimal("0.1") are one value.
    """
    return cast_leaves(column, kind, _exact_leaf)


def recast(given: columns.Columns, schema: pa.Schema, count: int) -> columns.Columns:
    """The schema's columns in its types, by `exact_cast`. Those that are missing, or have no type, are null."""
    found = columns.padded(given, schema, count)
    for name, kind in zip(schema.names, schema.types, strict=True):
        try:
            found[name] = pa.nulls(count) if kind == pa.null() else exact_cast(found[name], kind)
        except pa.ArrowInvalid as error:
            raise pa.ArrowInvalid(f"in {name.removeprefix(columns.HIDDEN)!r}, {error}") from None
    return found


def merged_type(
    one: pa.DataType, other: pa.DataType, of_leaves: Callable[[pa.DataType, pa.DataType], pa.DataType]
) -> pa.DataType:
    """A type for both: nulls take the other's type, and structs get the fields of both, at any depth.

    `of_leaves` chooses for two types that differ and are not both structs, lists or maps.
    """
    types, merged = pa.types, functools.partial(merged_type, of_leaves=of_leaves)
    if one == other or types.is_null(one) or types.is_null(other):
        return other if types.is_null(one) else one
    if types.is_struct(one) and types.is_struct(other):
        ours, theirs = ({field.name: field.type for field in each} for each in (one, other))
        return pa.struct({n: merged(ours.get(n, pa.null()), theirs.get(n, pa.null())) for n in ours | theirs})
    if types.is_list(one) and types.is_list(other):
        return pa.list_(merged(one.value_type, other.value_type))
    if types.is_map(one) and types.is_map(other):
        return pa.map_(merged(one.key_type, other.key_type), merged(one.item_type, other.item_type))
    return of_leaves(one, other)


def wider_type(kind: pa.DataType, found: pa.DataType) -> pa.DataType:
    """`kind` with room for `found`: nulls take a type, integers become floats, and structs gain fields."""

    def widened(old: pa.DataType, new: pa.DataType) -> pa.DataType:
        return pa.float64() if pa.types.is_integer(old) and pa.types.is_floating(new) else old

    return merged_type(kind, found, widened)


def promoted_type(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    """The type that Arrow promotes both to. Raises Arrow's error if there is none."""
    return pa.unify_schemas([pa.schema({"": one}), pa.schema({"": other})], promote_options="permissive").types[0]


def cast_leaves(column: pa.Array, kind: pa.DataType, cast: Callable[[pa.Array, pa.DataType], pa.Array]) -> pa.Array:
    """Applies `cast` to the values inside lists, maps and structs. A field that a struct lacks is null."""
    found, types = column.type, pa.types
    if found == kind:
        return column
    if types.is_null(found):
        return pa.nulls(len(column), kind)
    if types.is_struct(found) and types.is_struct(kind):
        given = dict(zip(found.names, column.flatten(), strict=True))
        fields = [cast_leaves(given.get(f.name, pa.nulls(len(column))), f.type, cast) for f in kind]
        return pa.StructArray.from_arrays(fields, fields=list(kind), mask=column.is_null())
    if types.is_list(found) and types.is_list(kind):
        return columns.with_items(column, cast_leaves(column.flatten(), kind.value_type, cast), kind)
    if types.is_map(found) and types.is_map(kind):
        keys, items = columns.children(column)
        keys, items = cast_leaves(keys, kind.key_type, cast), cast_leaves(items, kind.item_type, cast)
        return columns.with_entries(columns.as_list(column), keys, items)
    return cast(column, kind)


def _exact_leaf(column: pa.Array, kind: pa.DataType) -> pa.Array:
    found, types = column.type, pa.types
    if column.null_count == len(column):
        return pa.nulls(len(column), kind)
    if types.is_integer(found) and types.is_decimal(kind):
        return column.cast(_WHOLE).cast(kind)  # Arrow would refuse by the types, whatever the values
    if types.is_floating(found) and types.is_decimal(kind):
        text = column.cast(pa.float64()).cast(pa.string())
        result = text.cast(kind)
        return _unchanged(column, result, pc.equal(_nearest_floats(result), column))
    if not (columns.is_number(found) and types.is_floating(kind)):
        return column.cast(kind)
    if types.is_decimal(found):
        floats = _nearest_floats(column)
        shortest = floats.cast(pa.string()).cast(pa.decimal256(76, min(max(found.scale, 0), 76)))
        return exact_cast(_unchanged(column, floats, pc.equal(shortest, column.cast(shortest.type))), kind)
    if types.is_integer(found):
        try:
            return column.cast(kind)
        except pa.ArrowInvalid:  # beyond the range in which a float holds every integer, it still holds some
            result = column.cast(kind, safe=False)
            return _unchanged(column, result, pc.equal(result.cast(found), column))
    result = column.cast(kind)
    if kind.bit_width > found.bit_width:
        return result
    return _unchanged(column, result, pc.or_(pc.equal(result.cast(found), column), pc.is_nan(column)))


def _nearest_floats(decimals: pa.Array) -> pa.Array:
    """Arrow's own cast makes 0.3 into 0.30000000000000004."""
    return decimals.cast(pa.string()).cast(pa.float64())


def _unchanged(column: pa.Array, result: pa.Array, is_same: pa.Array) -> pa.Array:
    if is_same.false_count:
        row = pc.index(is_same, False).as_py()
        raise pa.ArrowInvalid(f"{column[row].as_py()} would become {result[row].as_py()}")
    return result
