"""The built-in functions of expressions, on Arrow arrays and scalars."""

import functools
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from temporal.model import zones
from temporal.model.casts import cast_leaves
from temporal.model.columns import contains_type, is_number, scalar
from temporal.model.errors import unknown_name
from temporal.model.time import NANOSECONDS
from temporal.operators.spans import arithmetic
from temporal.operators.spans.operands import Value, aligned, arrow_function, as_float, unsigned_beside, widened


def _comparison(name: str) -> Callable[[Value, Value], Value]:
    compare = arrow_function(name)

    def apply(left: Value, right: Value) -> Value:
        left, right = aligned(unsigned_beside(left, right), unsigned_beside(right, left))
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
    function = arrow_function(name)
    return lambda *values: function(*map(_condition, values))


def _is_in(value: Value, options: tuple[Any, ...]) -> Value:
    known = [aligned(value, scalar(option))[1] for option in options if option is not None]
    choices = pa.nulls(0, value.type)
    if known:
        is_unsigned = all(pa.types.is_uint64(unsigned_beside(each, value).type) for each in known)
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
        value = arithmetic.trunc(value)
    may_round = is_number(value.type) and pa.types.is_floating(kind)
    safe = not (may_round or pa.types.is_date(kind))
    if isinstance(value, pa.Array) and value.type.num_fields and contains_type(value.type, _is_zoned):
        return cast_leaves(value, kind, functools.partial(_cast_locally, safe=safe))
    return _cast_locally(value, kind, safe=safe)


def _cast_locally(value: Value, kind: pa.DataType, *, safe: bool) -> Value:
    """The date, time of day or text of a timestamp is that of its zone."""
    if _is_zoned(value.type) and pa.types.is_string(kind):
        return zones.as_text(value)
    cast = functools.partial(pc.cast, target_type=kind, safe=safe)
    return zones.on_wall_clock(cast, value) if pa.types.is_date(kind) or pa.types.is_time(kind) else cast(value)


def _is_zoned(kind: pa.DataType) -> bool:
    return getattr(kind, "tz", None) is not None


def _time_part(name: str) -> Callable[[Value], Value]:
    return functools.partial(zones.on_wall_clock, arrow_function(name))


def _field(value: Value, name: str) -> Value:
    if not pa.types.is_struct(value.type):
        raise TypeError("only a struct has fields")
    names = [field.name for field in value.type]
    if name not in names:
        raise unknown_name("field", name, names)
    return pc.struct_field(value, names.index(name))


def _total_seconds(value: Value) -> Value:
    if not pa.types.is_duration(value.type):
        raise TypeError("only a duration has total seconds")
    return pc.divide(as_float(value.cast(pa.int64())), 10**9 / NANOSECONDS[value.type.unit])


def _in_timezone(value: Value, timezone: str) -> Value:
    if not pa.types.is_timestamp(value.type) or value.type.tz is None:
        raise TypeError("only a timestamp with a time zone can be read in another")
    return value.cast(pa.timestamp(value.type.unit, timezone))


def _truncate(value: Value, unit: str) -> Value:
    """Truncates times. Arrow's function refuses a bound that a daylight saving change repeats or skips."""
    timezone = getattr(value.type, "tz", None)
    if timezone is None:
        return pc.floor_temporal(value, unit=unit)
    local = zones.wall_times(value)
    bound = pc.floor_temporal(local, unit=unit)
    if unit in ("second", "minute", "hour"):
        return pc.subtract(value, pc.subtract(local, bound))
    return zones.localised(bound, timezone, ambiguous="earliest", nonexistent="latest")


def _strftime(value: Value, format: str) -> Value:
    """Formats times as Python does: %S is whole seconds and %f the rest, where Arrow's %S has every digit."""
    if not isinstance(format, str):
        raise TypeError("a format is text")
    if pa.types.is_timestamp(value.type):
        unit, step = ("us", "microsecond") if "%S.%f" in format else ("s", "second")
        whole = pc.floor_temporal(value.cast(pa.timestamp(value.type.unit)), unit=step)
        value = whole.cast(pa.timestamp(unit, value.type.tz))
    return zones.strftime(value, format.replace("%S.%f", "%S"))


def _words(value: Value) -> Value:
    text = pc.utf8_trim_whitespace(value)
    no_words = pa.scalar([], pa.list_(pa.string()))
    return pc.if_else(pc.equal(text, ""), no_words, pc.utf8_split_whitespace(text))


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "+": arithmetic.add,
    "-": arithmetic.subtract,
    "*": arithmetic.multiply,
    "/": arithmetic.divide,
    "//": lambda left, right: arithmetic.floor_division(left, right)[0],
    "%": arithmetic.remainder,
    "**": arithmetic.power,
    "==": _comparison("equal"),
    "!=": _comparison("not_equal"),
    "<": _comparison("less"),
    "<=": _comparison("less_equal"),
    ">": _comparison("greater"),
    ">=": _comparison("greater_equal"),
    "&": _logic("and_kleene"),
    "|": _logic("or_kleene"),
    "not": _logic("invert"),
    "negate": lambda value: pc.negate_checked(widened(value)),
    "abs": lambda value: pc.abs_checked(widened(value)),
    "round": arithmetic.rounded,
    "floor": arithmetic.rounding(pc.floor),
    "ceil": arithmetic.rounding(pc.ceil),
    "sqrt": lambda value: pc.sqrt(as_float(value)),
    "exp": lambda value: pc.exp(as_float(value)),
    "log": lambda value: pc.ln(as_float(value)),
    "is_null": pc.is_null,
    "is_nan": pc.is_nan,
    "fill_null": lambda value, other: pc.coalesce(*aligned(value, other)),
    "is_in": _is_in,
    "cast": _cast,
    "field": _field,
    "lower": pc.utf8_lower,
    "upper": pc.utf8_upper,
    "strip": pc.utf8_trim_whitespace,
    "length": lambda value: widened(pc.utf8_length(value)),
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
    **{part: _time_part(part) for part in ("year", "month", "day", "hour", "minute", "second")},
    "weekday": functools.partial(zones.on_wall_clock, pc.day_of_week),
    "truncate": _truncate,
    "in_timezone": _in_timezone,
    "strftime": _strftime,
    "total_seconds": _total_seconds,
}
