"""Values as the text that a database is sent or keeps. Nested ones are JSON, in which equal values are spelt alike."""

import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from adapters.files.rendering import json_text, plain_text
from adapters.tables.layouts import with_leaves
from temporal.hosting import values

_types = pa.types


def as_text(column: pa.Array) -> pa.Array:
    """Null stays null. Bytes are hexadecimal, and a duration is its microseconds."""
    if _types.is_nested(column.type):
        return _strict_json(_in_json_types(column))
    if _types.is_timestamp(column.type) and column.type.tz:  # it is UTC, and Arrow is slow to find that out
        return pc.binary_join_element_wise(as_text(column.view(pa.timestamp("us"))), "Z", "")
    return _hexadecimal(column) if column.type == pa.binary() else column.cast(pa.string())


def widened(stored: Sequence[str], old: pa.DataType, new: pa.DataType) -> pa.Array:
    """The text that numbers or JSON have in a wider type. Raises `pa.ArrowInvalid` if a value would change."""
    old, new = (_in_json_types(pa.nulls(0, kind)).type for kind in (old, new))
    if _types.is_nested(old):
        stored = json.loads(f"[{','.join(stored)}]", parse_int=str, parse_float=str)
    spelt = with_leaves(old, lambda kind: pa.string() if values.is_number(kind) else kind)
    return as_text(values.exact_cast(pa.array(stored, spelt).cast(old), new))


def _in_json_types(column: pa.Array) -> pa.Array:
    kind = column.type
    if _types.is_map(kind):
        return _in_json_types(values.as_list(column))
    if _types.is_list(kind):
        return values.with_items(column, _in_json_types(column.flatten()))
    if _types.is_struct(kind) and kind.num_fields:
        return pa.StructArray.from_arrays(map(_in_json_types, column.flatten()), kind.names, mask=column.is_null())
    if _types.is_floating(kind):
        return pc.add(column, 0.0)  # -0.0 becomes 0.0, which the engine takes it for
    if _types.is_duration(kind):
        return column.cast(pa.int64())
    if _types.is_temporal(kind):
        return plain_text(column).cast(pa.string())
    return _hexadecimal(column) if kind == pa.binary() else column


def _strict_json(column: pa.Array) -> pa.Array:
    """JSON has no NaN or infinity, so they go in quotes."""
    text = json_text(column).cast(pa.string())
    if not pc.match_substring_regex(text, "NaN|Infinity").true_count:
        return text
    # JSON has no raw control character either. One marks each end of such a word, and two together a string.
    marked = pc.replace_substring_regex(text, r'("(?:[^"\\]|\\.)*")|(NaN|-?Infinity)', "\\1\x01\\2\x01")
    return pc.replace_substring(pc.replace_substring(marked, "\x01\x01", ""), "\x01", '"')


def _hexadecimal(column: pa.Array) -> pa.Array:
    filled = column.fill_null(b"")
    digits = pc.binary_join(pa.ListArray.from_arrays([0, len(filled)], filled), b"")[0].as_py().hex().encode()
    bounds = np.append(0, 2 * np.cumsum(pc.binary_length(filled))).astype(np.int32)
    text = pa.StringArray.from_buffers(len(column), pa.py_buffer(bounds), pa.py_buffer(digits))
    return pc.if_else(column.is_valid(), text, None)
