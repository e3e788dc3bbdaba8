"""A layout as a Delta schema. Where Delta lacks a column's type, the column's metadata keeps it."""

import pyarrow as pa

from adapters.tables import layouts

_TYPE_KEY = b"spanwise.type"
_STAND_INS = {
    pa.null(): pa.string(),
    pa.struct([]): pa.struct({"_empty": pa.string()}),  # Parquet cannot write a struct without fields
    pa.duration("us"): pa.int64(),
    pa.time64("us"): pa.int64(),
}
_SIGNED = {pa.uint8(): pa.int16(), pa.uint16(): pa.int32(), pa.uint32(): pa.int64(), pa.uint64(): pa.decimal128(20)}


def column_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_decimal(kind) and kind.precision > 38:
        return pa.decimal128(38, min(kind.scale, 38))
    return _SIGNED.get(kind, kind)


def stored_schema(layout: pa.Schema) -> pa.Schema:
    fields = []
    for field in layout:
        kind = layouts.with_leaves(field.type, lambda leaf: _STAND_INS.get(leaf, leaf))
        note = None if kind == field.type else {_TYPE_KEY: layouts.layout_text(pa.schema([field]))}
        fields.append(pa.field(field.name, kind, metadata=note))
    return pa.schema(fields)


def layout_of(stored: pa.Schema) -> pa.Schema:
    types = {}
    for field in stored:
        note = (field.metadata or {}).get(_TYPE_KEY)
        kind = layouts.layout_from(note.decode()).types[0] if note else field.type
        types[field.name] = layouts.with_leaves(kind, lambda leaf: leaf)  # without Delta's names for items
    return pa.schema(types)


def has_wall_times(schema: pa.Schema) -> bool:
    """Whether it has a timestamp without a zone, which a table must declare as a feature."""
    columns = (pa.nulls(0, kind) for kind in schema.types)
    return any(leaf.type == pa.timestamp("us") for column in columns for leaf in layouts.leaves(column))


def case_clash(kind: pa.DataType) -> str | None:
    """Delta ignores case in the fields of a struct too."""
    fields = [kind.field(place) for place in range(kind.num_fields)]
    clashes = layouts.case_clash([field.name for field in fields]), *(case_clash(field.type) for field in fields)
    return next(filter(None, clashes), None)
