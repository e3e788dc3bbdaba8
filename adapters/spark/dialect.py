"""The engine's built-ins in Spark SQL, where Spark gives the same value for every row with ANSI mode on or off.

Whatever could overflow is left to the engine, as are decimals, arithmetic in float32, text with a collation or with
padding, and functions that depend on Unicode's or the time zones' tables. No text of the user's appears in the SQL.
"""

import datetime
from collections.abc import Sequence
from typing import Any

import attrs
import pyarrow as pa
from pyspark.sql import DataFrame, types

_LONG, _DOUBLE, _BOOLEAN = pa.int64(), pa.float64(), pa.bool_()
_PLAIN = (
    *(types.ByteType(), types.ShortType(), types.IntegerType(), types.LongType(), types.FloatType()),
    *(types.DoubleType(), types.BooleanType(), types.StringType(), types.DateType(), types.TimestampType()),
    types.TimestampNTZType(),
)
_COMPARISONS = {"==": "=", "!=": "!=", "<": "<", "<=": "<=", ">": ">", ">=": ">="}
_SEARCHES = {"contains": "contains", "starts_with": "startswith", "ends_with": "endswith"}
_LONGEST = 20_000  # a column that is computed from itself again and again doubles in length each time


@attrs.frozen
class Sql:
    text: str
    type: pa.DataType
    bound: int = 0
    """No integer value has a greater magnitude."""
    constant: Any = attrs.field(default=None, eq=False)

    def __str__(self) -> str:
        return self.text


class SparkDialect:
    """A `hosting.Dialect` for a frame whose columns have been `numbered`."""

    def __init__(self, frame: DataFrame, schema: pa.Schema) -> None:
        self._columns = {
            field.name: Sql(f"c{number}", field.type, _bound(field.type))
            for number, (field, own) in enumerate(zip(schema, frame.schema, strict=True))
            if _is_plain(own, frame)
        }

    def column(self, name: str) -> Sql | None:
        return self._columns.get(name)

    def constant(self, value: pa.Scalar) -> Sql | None:
        kind = value.type
        if kind == pa.null():
            return Sql("null", kind)
        if kind == pa.date32():
            return Sql(f"date_from_unix_date({value.value})", kind)
        if pa.types.is_timestamp(kind) and kind.unit == "us" and kind.tz:
            return Sql(f"timestamp_micros({value.value}L)", kind)
        plain = value.as_py()
        if kind == _LONG:
            return Sql(f"({plain}L)", kind, abs(plain), plain)
        if kind == _DOUBLE:
            return Sql(f"double('{plain!r}')", kind, constant=plain)
        if kind == pa.string():
            return Sql(f"string(X'{plain.encode().hex()}')", kind)
        if kind == pa.timestamp("us"):
            return Sql(f"TIMESTAMP_NTZ '{datetime.datetime.isoformat(plain)}'", kind)
        return Sql(str(plain), kind) if kind == _BOOLEAN else None

    def call(self, function: str, operands: Sequence[Sql], options: tuple[Any, ...]) -> Sql | None:
        found = self._call(function, operands, options)
        return found if found and len(found.text) <= _LONGEST else None

    def _call(self, function: str, operands: Sequence[Sql], options: tuple[Any, ...]) -> Sql | None:
        first, kinds = operands[0], {each.type for each in operands}
        match function:
            case "&" | "|" if kinds == {_BOOLEAN}:
                return Sql(f"({first} {'AND' if function == '&' else 'OR'} {operands[1]})", _BOOLEAN)
            case "not" if kinds == {_BOOLEAN}:
                return Sql(f"(NOT {first})", _BOOLEAN)
            case "is_null":
                return Sql(f"({first} IS NULL)", _BOOLEAN)
            case "is_nan" if pa.types.is_floating(first.type):
                return Sql(f"({_double(first)} = double('nan'))", _BOOLEAN)  # Spark's isnan is false for null
            case "is_in" if options[0] and (first.type == pa.string() or _is_integer(first)):
                given = [each for each in options[0] if each is not None]
                fits = (type(each) is int and abs(each) < 2**63 for each in given)
                if all(fits if _is_integer(first) else (type(each) is str for each in given)):
                    choices = (str(self.constant(pa.scalar(each))) for each in options[0])
                    return Sql(f"({first} IN ({', '.join(choices)}))", _BOOLEAN)
            case "fill_null" if alike := _alike(operands):
                return _one_of(alike, f"coalesce({alike[0]}, {alike[1]})")
            case "when" if all(each.type == _BOOLEAN for each in operands[:-1:2]):
                if alike := _alike([*operands[1::2], operands[-1]]):
                    branches = (f"WHEN {test} THEN {then}" for test, then in zip(operands[:-1:2], alike, strict=False))
                    return _one_of(alike, f"(CASE {' '.join(branches)} ELSE {alike[-1]} END)")
            case "cast" if options == (_DOUBLE,) and _is_number(first):
                return _double(first)
            case "cast" if options == (_LONG,) and _is_integer(first):
                return _long(first)
            case _ if function in _SEARCHES and first.type == pa.string() and isinstance(options[0], str):
                return Sql(f"{_SEARCHES[function]}({first}, {self.constant(pa.scalar(options[0]))})", _BOOLEAN)
            case _ if function in _COMPARISONS:
                return _comparison(_COMPARISONS[function], *operands)
            case _ if all(map(_is_integer, operands)) and function != "/":
                return _on_integers(function, *map(_long, operands))
            case _ if all(map(_is_number, operands)) and (kinds != {pa.float32()} or function == "/"):
                return _on_doubles(function, *map(_double, operands))
        return None


def units(time: Sql) -> str:
    """A time as a bigint: days, microseconds or the integer itself. The session's zone plays no part."""
    if pa.types.is_timestamp(time.type) and not time.type.tz:
        # `timestampdiff` and a cast would go through the session's zone, and so merge times around a DST gap.
        return f"(({time} - TIMESTAMP_NTZ '1970-01-01 00:00:00') div INTERVAL '0.000001' SECOND)"
    if pa.types.is_timestamp(time.type):
        return f"unix_micros({time})"
    return f"bigint(unix_date({time}))" if time.type == pa.date32() else str(_long(time))


def floor_quotient(value: str, divisor: int) -> str:
    """SQL that divides by a positive divisor and rounds down. Nothing in it can overflow."""
    return f"if({value} < 0L, ({value} + 1L) div {divisor}L - 1L, {value} div {divisor}L)"


def _is_plain(field: types.StructField, frame: DataFrame) -> bool:
    if field.dataType == types.TimestampNTZType():  # this setting takes away the intervals that `units` divides
        return str(frame.sparkSession.conf.get("spark.sql.legacy.interval.enabled")).lower() != "true"
    return field.dataType in _PLAIN and "__CHAR_VARCHAR_TYPE_STRING" not in field.metadata


def _bound(kind: pa.DataType) -> int:
    return int(2 ** (kind.bit_width - 1)) if pa.types.is_signed_integer(kind) else 0


def _is_integer(value: Sql) -> bool:
    return bool(pa.types.is_signed_integer(value.type))


def _is_number(value: Sql) -> bool:
    return _is_integer(value) or pa.types.is_floating(value.type)


def _long(value: Sql) -> Sql:
    return value if value.type == _LONG else Sql(f"bigint({value})", _LONG, value.bound)


def _double(value: Sql) -> Sql:
    """The product keeps a comparison from being pushed into a file's reader, whose statistics leave out NaN."""
    text = f"double({value})" if value.constant is not None else f"(double({value}) * 1D)"
    return Sql(text, _DOUBLE, constant=value.constant)


def _alike(values: Sequence[Sql]) -> list[Sql] | None:
    """The values in the one type that the engine would give them. Nulls stay as they are."""
    typed = [each for each in values if each.type != pa.null()]
    kinds = {each.type for each in typed}
    if kinds == {pa.float32()} or not kinds:
        return None
    if all(map(_is_number, typed)) and not all(map(_is_integer, typed)):
        return [each if each.type == pa.null() else _double(each) for each in values]
    if all(map(_is_integer, typed)) and _LONG in kinds:
        return [each if each.type == pa.null() else _long(each) for each in values]
    return list(values) if len(kinds) == 1 else None


def _one_of(values: Sequence[Sql], text: str) -> Sql:
    return Sql(text, next(each.type for each in values if each.type != pa.null()), max(each.bound for each in values))


def _comparison(operator: str, left: Sql, right: Sql) -> Sql | None:
    pair = [left, right]
    if all(map(_is_number, pair)):
        pair = list(map(_long if all(map(_is_integer, pair)) else _double, pair))
    elif left.type == pa.null() or not (left.type == right.type or all(getattr(e.type, "tz", None) for e in pair)):
        return None
    return Sql(f"({pair[0]} {operator} {pair[1]})", _BOOLEAN)


def _on_integers(function: str, left: Sql, right: Sql | None = None) -> Sql | None:
    if right is None:
        text = {"negate": f"(- {left})", "abs": f"abs({left})"}.get(function)
        return Sql(text, _LONG, left.bound) if text and left.bound < 2**63 else None
    if function in ("+", "-", "*"):
        bound = left.bound * right.bound if function == "*" else left.bound + right.bound
        return Sql(f"({left} {function} {right})", _LONG, bound) if bound < 2**63 else None
    divisor = right.constant or 0
    if function == "//" and divisor > 0:
        return Sql(floor_quotient(left.text, divisor), _LONG, -(-left.bound // divisor))
    return Sql(f"pmod({left}, {right})", _LONG, divisor) if function == "%" and divisor > 0 else None


def _on_doubles(function: str, left: Sql, right: Sql | None = None) -> Sql | None:
    if right is None:
        text = {"negate": f"(- {left})", "abs": f"abs({left})"}.get(function)
        return Sql(text, _DOUBLE) if text else None
    if function == "/" and not right.constant:
        # Spark has no quotient by zero. Ours is the product with the infinity of that zero's sign.
        return Sql(f"if({right} = 0D, {left} * pow({right}, -1D), try_divide({left}, {right}))", _DOUBLE)
    return Sql(f"({left} {function} {right})", _DOUBLE) if function in ("+", "-", "*", "/") else None
