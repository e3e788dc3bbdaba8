"""The built-in functions of expressions, on Arrow arrays and scalars."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from temporal.model.columns import is_number, scalar
from temporal.model.errors import QueryError, unknown_name
from temporal.model.time import NANOSECONDS, Duration

Value: TypeAlias = Any
"""An Arrow array, or a scalar that stands for a constant column."""

_DECIMAL_DIGITS = 38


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
    """Nulls and empty lists take the other operand's type, and text constants beside a time are times."""
    if pa.types.is_null(value.type):
        return value.cast(model)
    if value.type == pa.list_(pa.null()) and pa.types.is_list(model):
        return pa.scalar(value.as_py(), model) if isinstance(value, pa.Scalar) else value.cast(model)
    if not (_is_text_constant(value) and pa.types.is_temporal(model)):
        return value
    if pa.types.is_duration(model):
        return _duration(value.as_py())
    if pa.types.is_timestamp(model) and model.tz:
        with contextlib.suppress(pa.ArrowInvalid):  # the text has an offset of its own
            return pc.assume_timezone(value.cast(pa.timestamp(model.unit)), model.tz)
    return value.cast(model)


def _is_text_constant(value: Value) -> bool:
    return isinstance(value, pa.Scalar) and pa.types.is_string(value.type)


def _duration(text: str) -> pa.Scalar:
    amount = Duration.of(text, "A duration").amount
    unit = "ns" if amount % 1000 else "us"
    return pa.scalar(amount // NANOSECONDS[unit], pa.duration(unit))


def _span_beside(value: Value, other: Value) -> Value:
    """Text such as "5m" is a duration where it is added to a time, or taken from one."""
    if _is_text_constant(value) and pa.types.is_temporal(other.type):
        with contextlib.suppress(QueryError):
            return _duration(value.as_py())
    return value


def _widened(value: Value) -> Value:
    is_narrow = pa.types.is_integer(value.type) and value.type.bit_width < 64
    return value.cast(pa.int64()) if is_narrow else value


def _unsigned_beside(value: Value, other: Value) -> Value:
    """Left to itself, Arrow makes a uint64 signed to meet a constant, and so refuses half of its range."""
    is_whole_constant = isinstance(value, pa.Scalar) and pa.types.is_integer(value.type)
    if is_whole_constant and pa.types.is_uint64(other.type) and (value.as_py() or 0) >= 0:
        return value.cast(other.type)
    return value


def _arithmetic(name: str) -> Callable[[Value, Value], Value]:
    function = _arrow(f"{name}_checked")

    def apply(left: Value, right: Value) -> Value:
        left, right = map(_widened, aligned(_span_beside(left, right), _span_beside(right, left)))
        try:
            return function(left, right)
        except pa.ArrowInvalid:
            if not (pa.types.is_decimal(left.type) or pa.types.is_decimal(right.type)):
                raise
        return _on_long_decimals(function, left, right)

    return apply


def _on_long_decimals(function: Callable[..., Value], left: Value, right: Value) -> Value:
    """Where the result's type would need over 38 digits, it is rounded to the operands' greater scale."""
    left_scale, right_scale = (getattr(value.type, "scale", 0) for value in (left, right))
    scale = max(left_scale, right_scale)
    # A product has one digit more than its operands together, and Arrow has room for 76.
    exact = function(
        left.cast(pa.decimal256(_DECIMAL_DIGITS, left_scale)),
        right.cast(pa.decimal256(_DECIMAL_DIGITS - 1, right_scale)),
    )
    return _round(exact, scale).cast(pa.decimal128(_DECIMAL_DIGITS, scale))


_plus, _subtract, _multiply = map(_arithmetic, ("add", "subtract", "multiply"))


def _add(left: Value, right: Value) -> Value:
    if {left.type, right.type} - {pa.null()} == {pa.string()}:
        return pc.binary_join_element_wise(*aligned(left, right), "")
    return _plus(left, right)


def _divide(left: Value, right: Value) -> Value:
    if pa.types.is_duration(left.type):
        return pc.divide_checked(*aligned(left, right))
    return pc.divide(_as_float(left), _as_float(right))


def _floor_division(left: Value, right: Value) -> tuple[Value, Value]:
    """The quotient and the remainder, as Python has them. A zero divisor gives nulls."""
    left, right = map(_widened, aligned(left, _unsigned_beside(right, left)))
    if not (pa.types.is_integer(left.type) and pa.types.is_integer(right.type)):
        return _float_floor_division(_as_float(left), _without_zeros(_as_float(right)))
    right = _without_zeros(right)
    toward_zero = pc.divide_checked(left, right)
    rest = pc.subtract(left, pc.multiply(toward_zero, right))
    if pa.types.is_unsigned_integer(rest.type):
        return toward_zero, rest
    overshot = pc.and_(pc.not_equal(rest, 0), pc.not_equal(pc.less(rest, 0), pc.less(right, 0)))
    quotient = pc.if_else(overshot, pc.subtract(toward_zero, 1), toward_zero)
    return quotient, pc.if_else(overshot, pc.add(rest, right), rest)


def _float_floor_division(left: Value, right: Value) -> tuple[Value, Value]:
    operands = [np.array(v.as_py(), float) if isinstance(v, pa.Scalar) else v for v in (left, right)]
    with np.errstate(all="ignore"):
        parts = [pa.array(part) if part.ndim else float(part) for part in np.divmod(*operands)]
    valid = pc.and_(pc.is_valid(left), pc.is_valid(right))
    return pc.if_else(valid, parts[0], None), pc.if_else(valid, parts[1], None)


def _without_zeros(divisor: Value) -> Value:
    return pc.if_else(pc.equal(divisor, pa.scalar(0, divisor.type)), pa.scalar(None, divisor.type), divisor)


def _remainder(left: Value, right: Value) -> Value:
    if pa.types.is_signed_integer(right.type):
        # Both leave nothing, but the least integer has no quotient by -1.
        right = pc.if_else(pc.equal(right, -1), 1, right)
    return _floor_division(left, right)[1]


def _power(base: Value, exponent: Value) -> Value:
    is_whole_constant = isinstance(exponent, pa.Scalar) and pa.types.is_integer(exponent.type)
    if is_whole_constant and (exponent.as_py() or 0) >= 0 and pa.types.is_integer(base.type):
        return pc.power_checked(_widened(base), exponent)
    return pc.power(_as_float(base), _as_float(exponent))


def _comparison(name: str) -> Callable[[Value, Value], Value]:
    compare = _arrow(name)

    def apply(left: Value, right: Value) -> Value:
        left, right = aligned(_unsigned_beside(left, right), _unsigned_beside(right, left))
        if pa.types.is_null(left.type):
            left, right = _condition(left), _condition(right)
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
    known = [aligned(value, scalar(option))[1] for option in options if option is not None]
    choices = pa.nulls(0, value.type)
    if known:
        is_unsigned = all(pa.types.is_uint64(_unsigned_beside(each, value).type) for each in known)
        listed = pa.array([each.as_py() for each in known], pa.uint64() if is_unsigned else None)
        value, choices = aligned(value, listed)
        pc.equal(pa.nulls(1, value.type), pa.nulls(1, choices.type))  # refuses unlike types
        if pa.types.is_floating(value.type):
            value, choices = pc.add(value, 0.0), pc.add(choices, 0.0)  # -0.0 becomes 0.0
    found = pc.is_in(value, value_set=choices)
    # SQL's rule: a miss is unknown if the value, or one of the options, is null.
    return pc.if_else(found if None in options else pc.is_valid(value), found, None)


def _cast(value: Value, kind: pa.DataType) -> Value:
    if is_number(value.type) and pa.types.is_integer(kind):
        value = _trunc(value)
    may_round = is_number(value.type) and pa.types.is_floating(kind)
    return pc.cast(value, kind, safe=not (may_round or pa.types.is_date(kind)))


def _field(value: Value, name: str) -> Value:
    if not pa.types.is_struct(value.type):
        raise TypeError("only a struct has fields")
    names = [field.name for field in value.type]
    if name not in names:
        raise unknown_name("field", name, names)
    return pc.struct_field(value, names.index(name))


def _with_spare_digit(value: Value) -> Value:
    """Rounding 9.5 or 125 may need a digit that the column's type lacks."""
    if pa.types.is_decimal128(value.type) and value.type.precision < _DECIMAL_DIGITS:
        return value.cast(pa.decimal128(value.type.precision + 1, value.type.scale))
    return _widened(value)


def _round(value: Value, digits: int) -> Value:
    return pc.round(_with_spare_digit(value), digits, round_mode="half_towards_infinity")


def _rounding(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda value: value if pa.types.is_integer(value.type) else function(_with_spare_digit(value))


_trunc = _rounding(pc.trunc)


def _total_seconds(value: Value) -> Value:
    if not pa.types.is_duration(value.type):
        raise TypeError("only a duration has total seconds")
    return pc.divide(_as_float(value.cast(pa.int64())), 10**9 / NANOSECONDS[value.type.unit])


def _in_timezone(value: Value, timezone: str) -> Value:
    if not pa.types.is_timestamp(value.type) or value.type.tz is None:
        raise TypeError("only a timestamp with a time zone can be read in another")
    return value.cast(pa.timestamp(value.type.unit, timezone))


def _truncate(value: Value, unit: str) -> Value:
    """Arrow's own refuses a bound that a daylight saving change repeats or skips."""
    timezone = getattr(value.type, "tz", None)
    if timezone is None:
        return pc.floor_temporal(value, unit=unit)
    local = pc.local_timestamp(value)
    bound = pc.floor_temporal(local, unit=unit)
    if unit in ("second", "minute", "hour"):
        return pc.subtract(value, pc.subtract(local, bound))
    return pc.assume_timezone(bound, timezone, ambiguous="earliest", nonexistent="latest")


def _strftime(value: Value, format: str) -> Value:
    """Arrow's %S has every digit of the type. Python's has whole seconds, and leaves the rest to %f."""
    if pa.types.is_timestamp(value.type):
        unit, step = ("us", "microsecond") if "%S.%f" in format else ("s", "second")
        whole = pc.floor_temporal(value.cast(pa.timestamp(value.type.unit)), unit=step)
        value = whole.cast(pa.timestamp(unit, value.type.tz))
    return pc.strftime(value, format.replace("%S.%f", "%S"))


def _words(value: Value) -> Value:
    text = pc.utf8_trim_whitespace(value)
    no_words = pa.scalar([], pa.list_(pa.string()))
    return pc.if_else(pc.equal(text, ""), no_words, pc.utf8_split_whitespace(text))


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "+": _add,
    "-": _subtract,
    "*": _multiply,
    "/": _divide,
    "//": lambda left, right: _floor_division(left, right)[0],
    "%": _remainder,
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
    "round": _round,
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
    "truncate": _truncate,
    "in_timezone": _in_timezone,
    "strftime": _strftime,
    "total_seconds": _total_seconds,
}
