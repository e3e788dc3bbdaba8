"""The built-in functions of expressions, on Arrow arrays and scalars."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from temporal.model.columns import is_number
from temporal.model.errors import unknown_name
from temporal.model.time import NANOSECONDS, Duration

Value: TypeAlias = Any
"""An Arrow array, or a scalar that stands for a constant column."""


def _arrow(name: str) -> Callable[..., Value]:
    function = pc.get_function(name)
    return lambda *values: function.call(values)


def _as_float(value: Value) -> Value:
    if not (is_number(value.type) or pa.types.is_null(value.type)):
        raise TypeError(f"{value.type} is not a number")
    return value if value.type == pa.float64() else pc.cast(value, pa.float64(), safe=False)


def aligned(*values: Value) -> list[Value]:
    """Brings operands to types that Arrow will combine."""
    kinds = [value.type for value in values if not pa.types.is_null(value.type)]
    if not kinds or (len(kinds) == len(values) and len(set(kinds)) == 1):
        return list(values)
    if all(map(is_number, kinds)) and any(map(pa.types.is_floating, kinds)):
        return [_as_float(value) for value in values]
    model = next((kind for kind in kinds if pa.types.is_temporal(kind)), kinds[0])
    return [_like(value, model) for value in values]


def _like(value: Value, model: pa.DataType) -> Value:
    """Nulls take the other operand's type, and text constants beside a time are read as times."""
    if pa.types.is_null(value.type):
        return value.cast(model)
    if isinstance(value, pa.Scalar) and pa.types.is_string(value.type) and pa.types.is_temporal(model):
        if pa.types.is_duration(model):
            return _duration(value.as_py())
        if pa.types.is_timestamp(model) and model.tz:
            try:
                return pc.assume_timezone(value.cast(pa.timestamp(model.unit)), model.tz)
            except pa.ArrowInvalid:  # the text has an offset of its own
                pass
        return value.cast(model)
    return value


def _duration(text: str) -> pa.Scalar:
    amount = Duration.of(text, "A duration").amount
    return (
        pa.scalar(amount, pa.duration("ns"))
        if amount % 1000
        else pa.scalar(amount // 1000, pa.duration("us"))
    )


def _widened(value: Value) -> Value:
    is_narrow = pa.types.is_integer(value.type) and value.type.bit_width < 64
    return value.cast(pa.int64()) if is_narrow else value


def _arithmetic(name: str) -> Callable[[Value, Value], Value]:
    function = _arrow(f"{name}_checked")
    return lambda left, right: function(*map(_widened, aligned(left, right)))


_plus, _subtract, _multiply = map(_arithmetic, ("add", "subtract", "multiply"))


def _add(left: Value, right: Value) -> Value:
    if pa.types.is_string(left.type) and pa.types.is_string(right.type):
        return pc.binary_join_element_wise(left, right, "")
    return _plus(left, right)


def _divide(left: Value, right: Value) -> Value:
    if pa.types.is_duration(left.type):
        return pc.divide_checked(*aligned(left, right))
    return pc.divide(_as_float(left), _as_float(right))


def _floor_division(left: Value, right: Value) -> tuple[Value, Value]:
    """The quotient and the remainder, as Python has them. A zero divisor gives nulls."""
    left, right = map(_widened, aligned(left, right))
    right = pc.if_else(pc.equal(right, 0), pa.scalar(None, right.type), right)
    if not (pa.types.is_integer(left.type) and pa.types.is_integer(right.type)):
        left, right = _as_float(left), _as_float(right)
        with np.errstate(all="ignore"):
            parts = np.divmod(
                *(np.array(v.as_py(), float) if isinstance(v, pa.Scalar) else v for v in (left, right))
            )
        valid = pc.and_(pc.is_valid(left), pc.is_valid(right))
        quotient, rest = (
            pc.if_else(valid, pa.array(part) if part.ndim else float(part), None) for part in parts
        )
        return quotient, rest
    toward_zero = pc.divide_checked(left, right)
    rest = pc.subtract(left, pc.multiply(toward_zero, right))
    overshot = pc.and_(pc.not_equal(rest, 0), pc.not_equal(pc.less(rest, 0), pc.less(right, 0)))
    return pc.if_else(overshot, pc.subtract(toward_zero, 1), toward_zero), pc.if_else(
        overshot, pc.add(rest, right), rest
    )


def _power(base: Value, exponent: Value) -> Value:
    is_whole = (
        isinstance(exponent, pa.Scalar) and pa.types.is_integer(exponent.type) and exponent.as_py() >= 0
    )
    if is_whole and pa.types.is_integer(base.type):
        return pc.power_checked(_widened(base), exponent)
    return pc.power(_as_float(base), _as_float(exponent))


def _comparison(name: str) -> Callable[[Value, Value], Value]:
    compare = _arrow(name)

    def apply(left: Value, right: Value) -> Value:
        left, right = aligned(left, right)
        result = compare(left, right)
        if pa.types.is_floating(left.type) and (_has_nan(left) or _has_nan(right)):
            # As in Spark, NaN equals itself and is greater than any other number.
            nans = pc.is_nan(left), pc.is_nan(right)
            return pc.if_else(pc.or_(*nans), compare(*(nan.cast(pa.int8()) for nan in nans)), result)
        return result

    return apply


def _has_nan(value: Value) -> bool:
    if isinstance(value, pa.Scalar):
        return bool(value.as_py() != value.as_py())
    return bool(pc.is_nan(value).true_count)


def _condition(value: Value) -> Value:
    return value.cast(pa.bool_()) if pa.types.is_null(value.type) else value


def _logic(name: str) -> Callable[..., Value]:
    function = _arrow(name)
    return lambda *values: function(*map(_condition, values))


def _is_in(value: Value, options: tuple[Any, ...]) -> Value:
    known = [aligned(value, pa.scalar(option))[1] for option in options if option is not None]
    if known:
        value, choices = aligned(value, pa.array([choice.as_py() for choice in known]))
        pc.equal(value[:0] if isinstance(value, pa.Array) else value, choices[0])  # refuses unlike types
        if pa.types.is_floating(value.type):
            value, choices = pc.add(value, 0.0), pc.add(choices, 0.0)  # -0.0 becomes 0.0
    found = pc.is_in(value, value_set=choices if known else pa.nulls(0, value.type))
    # SQL's rule: a miss is unknown if the value, or one of the options, is null.
    return pc.if_else(found if None in options else pc.is_valid(value), found, None)


def _cast(value: Value, kind: pa.DataType) -> Value:
    if pa.types.is_floating(value.type) and pa.types.is_integer(kind):
        value = pc.trunc(value)
    may_round = is_number(value.type) and pa.types.is_floating(kind)
    return pc.cast(value, kind, safe=not (may_round or pa.types.is_date(kind)))


def _field(value: Value, name: str) -> Value:
    if not pa.types.is_struct(value.type):
        raise TypeError("only a struct has fields")
    names = [field.name for field in value.type]
    if name not in names:
        raise unknown_name("field", name, names)
    return pc.struct_field(value, names.index(name))


def _rounding(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda value: value if pa.types.is_integer(value.type) else function(value)


def _total_seconds(value: Value) -> Value:
    if not pa.types.is_duration(value.type):
        raise TypeError("only a duration has total seconds")
    return pc.divide(_as_float(value.cast(pa.int64())), 10**9 / NANOSECONDS[value.type.unit])


def _in_timezone(value: Value, timezone: str) -> Value:
    if not pa.types.is_timestamp(value.type) or value.type.tz is None:
        raise TypeError("only a timestamp with a time zone can be read in another")
    return value.cast(pa.timestamp(value.type.unit, timezone))


def _words(value: Value) -> Value:
    text = pc.utf8_trim_whitespace(value)
    return pc.if_else(
        pc.equal(text, ""), pa.scalar([], pa.list_(pa.string())), pc.utf8_split_whitespace(text)
    )


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "+": _add,
    "-": _subtract,
    "*": _multiply,
    "/": _divide,
    "//": lambda left, right: _floor_division(left, right)[0],
    "%": lambda left, right: _floor_division(left, right)[1],
    "**": _power,
    "==": _comparison("equal"),
    "!=": _comparison("not_equal"),
    "<": _comparison("less"),
    "<=": _comparison("less_equal"),
    ">": _comparison("greater"),
    ">=": _comparison("greater_equal"),
    "&": _logic("and_kleene"),
    "|": _logic("or_kleene"),
    "not": _logic("invert"),
    "negate": lambda value: pc.negate_checked(_widened(value)),
    "abs": lambda value: pc.abs_checked(_widened(value)),
    "round": functools.partial(pc.round, round_mode="half_towards_infinity"),
    "floor": _rounding(pc.floor),
    "ceil": _rounding(pc.ceil),
    "sqrt": lambda value: pc.sqrt(_as_float(value)),
    "exp": lambda value: pc.exp(_as_float(value)),
    "log": lambda value: pc.ln(_as_float(value)),
    "is_null": pc.is_null,
    "is_nan": pc.is_nan,
    "fill_null": lambda value, other: pc.coalesce(*aligned(value, other)),
    "is_in": _is_in,
    "cast": _cast,
    "field": _field,
    "lower": pc.utf8_lower,
    "upper": pc.utf8_upper,
    "strip": pc.utf8_trim_whitespace,
    "length": lambda value: _widened(pc.utf8_length(value)),
    "contains": pc.match_substring,
    "matches": pc.match_substring_regex,
    "starts_with": pc.starts_with,
    "ends_with": pc.ends_with,
    "replace": pc.replace_substring,
    "replace_matches": pc.replace_substring_regex,
    "slice": pc.utf8_slice_codeunits,
    "split": pc.split_pattern,
    "split_words": _words,
    "to_datetime": lambda value, format: pc.strptime(value, format, "us"),
    **{part: _arrow(part) for part in ("year", "month", "day", "hour", "minute", "second")},
    "weekday": pc.day_of_week,
    "truncate": lambda value, unit: pc.floor_temporal(value, unit=unit),
    "in_timezone": _in_timezone,
    "strftime": pc.strftime,
    "total_seconds": _total_seconds,
}
