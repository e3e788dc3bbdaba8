"""Batches as lines of CSV or JSON, made column by column."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from temporal.hosting.values import plain, wall_times

_TEXT = pa.large_string()  # a batch's lines together may pass 2 GB
FORMULA = r"(\s*[-=+@\x{ff0b}\x{ff0d}\x{ff1d}\x{ff20}]|[\t\r])"
"""The start of text that a spreadsheet would run. Text that has it after any number of `'` is given one more."""
_FLOAT_WORDS = {"nan": "NaN", "inf": "Infinity"}


def delimited_lines(batch: pa.RecordBatch, delimiter: str, *, escapes_formulas: bool) -> pa.Buffer:
    """Null is an empty field, and empty text is quoted. Lists and structs are JSON."""
    fields = []
    for column in batch.columns:
        text = json_text(column) if pa.types.is_nested(column.type) else plain_text(column)
        if escapes_formulas and _is_free_text(column.type):
            text = pc.replace_substring_regex(text, f"^'*{FORMULA}", r"'\0")
        is_special = pc.match_substring_regex(text, rf'^$|^ | $|["\r\n\x{ord(delimiter):02x}]')
        if pc.any(is_special).as_py():
            text = pc.if_else(is_special, _joined('"', pc.replace_substring(text, '"', '""'), '"'), text)
        # A line with nothing on it would be skipped when it is read.
        fields.append(text.fill_null("" if batch.num_columns > 1 else '""'))
    return _bytes(_joined(_joined(*fields, separator=delimiter), "\n"))


def json_lines(batch: pa.RecordBatch) -> pa.Buffer:
    return _bytes(_joined(json_text(batch.to_struct_array()), "\n"))


def plain_text(column: pa.Array) -> pa.Array:
    kind = column.type
    if pa.types.is_dictionary(kind):
        return plain_text(column.dictionary_decode())
    if isinstance(kind, pa.BaseExtensionType):
        return plain_text(plain(column))
    if pa.types.is_timestamp(kind):
        return _iso_times(column)
    text = column.cast(_TEXT)
    if pa.types.is_floating(kind):
        for word, spelling in _FLOAT_WORDS.items():
            text = pc.replace_substring(text, word, spelling)
        # Else a column of whole floats would be read back as integers.
        return pc.if_else(pc.match_substring_regex(text, r"^-?\d+$"), _joined(text, ".0"), text)
    return text


def _iso_times(times: pa.Array) -> pa.Array:
    """ISO 8601, with the offset of the times' zone if they have one."""
    unit, zone = times.type.unit, times.type.tz
    wall, suffix = times.view(pa.timestamp(unit)), "Z" if zone else ""
    if zone not in (None, "UTC"):
        # ISO 8601 has no seconds in an offset, as zones once had. The clock moves with the offset, so the instant
        # stays exact, and both are rounded up, so that midnight keeps its date.
        seconds = pc.subtract(wall_times(times), wall).cast(pa.duration("s")).view(pa.int64())
        minutes = pc.ceil(pc.divide(seconds, 60.0)).cast(pa.int64())
        wall = pc.add_checked(wall, pc.multiply(minutes, 60).view(pa.duration("s")))
        distinct = minutes.dictionary_encode()
        offsets = [
            f"{'-' if m < 0 else '+'}{abs(m) // 60:02}:{abs(m) % 60:02}" for m in distinct.dictionary.to_pylist()
        ]
        suffix = pa.array(offsets, _TEXT).take(distinct.indices)
    text = pc.replace_substring(wall.cast(_TEXT), " ", "T", max_replacements=1)
    return _joined(pc.replace_substring(text, "." + "0" * {"ms": 3, "us": 6}.get(unit, 9), ""), suffix)


def _is_free_text(kind: pa.DataType) -> bool:
    numeric = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_temporal)
    return _is_free_text(kind.value_type) if pa.types.is_dictionary(kind) else not any(test(kind) for test in numeric)


def json_text(column: pa.Array) -> pa.Array:
    """Null stays null."""
    kind, types = column.type, pa.types
    if types.is_struct(kind):
        members = [
            _joined(json.dumps(field.name, ensure_ascii=False) + ":", json_text(values).fill_null("null"))
            for field, values in zip(kind, column.flatten(), strict=True)
        ]
        inner = _joined(*members, separator=",") if members else pa.repeat(_scalar(""), len(column))
        return pc.if_else(column.is_valid(), _joined("{", inner, "}"), _scalar(None))
    if types.is_map(kind):
        return json_text(column.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    if types.is_nested(kind):
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        items = json_text(column.flatten()).fill_null("null")
        lists = pa.LargeListArray.from_arrays(np.append(0, np.cumsum(lengths)), items, mask=column.is_null())
        return _joined("[", pc.binary_join(lists, _scalar(",")), "]")
    if types.is_dictionary(kind):
        return json_text(column.dictionary_decode())
    if isinstance(kind, pa.BaseExtensionType):
        return json_text(plain(column))
    is_bare = (types.is_integer, types.is_floating, types.is_decimal, types.is_boolean, types.is_duration)
    return plain_text(column) if any(test(kind) for test in is_bare) else _quoted(plain_text(column))


def _quoted(text: pa.Array) -> pa.Array:
    if pc.any(pc.match_substring_regex(text, r'["\\\x00-\x1f]')).as_py():
        for character in ("\\", '"', *map(chr, range(32))):
            text = pc.replace_substring(text, character, json.dumps(character)[1:-1])
    return _joined('"', text, '"')


def _joined(*parts: Any, separator: str = "") -> pa.Array:
    arguments = [_scalar(part) if isinstance(part, str) else part for part in (*parts, separator)]
    return pc.binary_join_element_wise(*arguments)


def _scalar(text: str | None) -> pa.Scalar:
    return pa.scalar(text, _TEXT)


def _bytes(lines: pa.Array) -> pa.Buffer:
    whole = pa.LargeListArray.from_arrays([0, len(lines)], lines)
    return pc.binary_join(whole, _scalar(""))[0].as_buffer()
