"""Expressions over an event's columns. Nulls follow SQL, and integer arithmetic never wraps."""

import builtins
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, get_args

import numpy as np
import pyarrow as pa

from temporal.model.columns import CONVERSION_ERRORS, arrow_type, scalar
from temporal.model.errors import QueryError, require_choice, require_count
from temporal.model.time import DurationLike, timezone_name
from temporal.query.aggregates import Aggregated
from temporal.query.figure_terms import Shifted, framed, smoothed
from temporal.query.modules import ModuleRef
from temporal.query.near_misses import PointsToSpellings
from temporal.query.terms import Builtin, Column, Literal, Term, UserFunction, as_condition
from temporal.query.window_spec import Rows
from temporal.typing import Closed, TruncationUnit


def _operator(symbol: str, *, reflected: bool = False) -> Callable[["Expr", Any], "Expr"]:
    def apply(self: "Expr", other: Any) -> "Expr":
        operands = (self._term, as_value(other))
        if symbol in ("&", "|") or (symbol in ("==", "!=") and isinstance(other, bool)):
            operands = as_condition(operands[0]), as_condition(operands[1])
        return Expr(Builtin(operands[::-1] if reflected else operands, symbol))

    return apply


def _constant(option: Any) -> Any:
    if isinstance(option, Expr):
        raise QueryError(f"This argument must be a plain value, not the expression {option._term}.")
    return option.item() if isinstance(option, np.number | np.bool_ | np.str_) else option


class Expr(PointsToSpellings):
    """A value computed from each event. Start one with `col`, `lit`, `when`, `call` or an aggregate.

    Expressions combine with each other and with constants through `+ - * / // % **`, the comparisons, and `&`, `|` and
    `~` for and, or and not. Nulls behave as in SQL, and integer overflow is an error.
    """

    # Annotations say `builtins.str`, since from Python 3.14 on a bare `str` here is the property below.

    def __init__(self, term: Term) -> None:
        self._term = term

    __add__, __radd__ = _operator("+"), _operator("+", reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", reflected=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", reflected=True)
    __mod__, __rmod__ = _operator("%"), _operator("%", reflected=True)
    __pow__, __rpow__ = _operator("**"), _operator("**", reflected=True)
    __and__, __rand__ = _operator("&"), _operator("&", reflected=True)
    __or__, __ror__ = _operator("|"), _operator("|", reflected=True)
    __lt__, __le__, __gt__, __ge__ = _operator("<"), _operator("<="), _operator(">"), _operator(">=")
    __eq__, __ne__ = _operator("=="), _operator("!=")  # type: ignore[assignment]
    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to the operators above

    def __bool__(self) -> NoReturn:
        raise QueryError(
            f"{self._term} has no single truth value. Use & | ~ for and, or, not, "
            "with parentheses around each comparison."
        )

    def __repr__(self) -> builtins.str:
        return f"Expr({self._term})"

    def __invert__(self) -> "Expr":
        return Expr(as_condition(self._term))._apply("not")

    def __neg__(self) -> "Expr":
        return self._apply("negate")

    def __abs__(self) -> "Expr":
        return self.abs()

    def __getitem__(self, name: builtins.str) -> "Expr":
        return self.field(name)

    def field(self, name: builtins.str) -> "Expr":
        """The field `name` of a struct. `expr["name"]` is the same."""
        if not isinstance(name, str):
            raise QueryError(f"A struct's field is named by text, not by {name!r}.")
        return self._apply("field", name)

    def where(self, condition: "Expr | builtins.str") -> "Expr":
        """Has an aggregate see only the events for which `condition` is true. Their window stays as it is."""
        if not isinstance(self._term, Aggregated):
            raise QueryError(
                f"where(...) goes right after an aggregate, as in agg.count().where(...), and {self._term} is none. "
                "Use stream.where(...) to drop events, or tp.when(...).then(...) for a value."
            )
        return Expr(Aggregated(self._term.aggregate.where(condition_term(condition))))

    def is_null(self) -> "Expr":
        """True where the value is null, and else false. NaN is not null."""
        return self._apply("is_null")

    def is_not_null(self) -> "Expr":
        """False where the value is null, and else true."""
        return ~self.is_null()

    def is_nan(self) -> "Expr":
        """Whether a number is NaN. A null gives null."""
        return self._apply("is_nan")

    def fill_null(self, value: Any) -> "Expr":
        """Replaces each null with `value`, an expression or a constant. Text is a constant."""
        return Expr(Builtin((self._term, as_value(value)), "fill_null"))

    def is_in(self, values: Iterable[Any]) -> "Expr":
        """Whether the value is among the constants `values`. As in SQL, a miss is null if either side has a null."""
        if isinstance(values, str):
            raise QueryError(f"is_in takes a list of values. Write is_in([{values!r}]).")
        if not isinstance(values, Iterable) or isinstance(values, Expr):
            raise QueryError(f"is_in takes a list of values, not {values!r}.")
        options = [value.as_py() if isinstance(value, pa.Scalar) else value for value in values]
        return self._apply("is_in", tuple(sorted(map(_constant, options), key=repr)))

    def is_between(self, least: Any, most: Any) -> "Expr":
        """Whether the value lies from `least` to `most`, both included. Each is an expression or a constant."""
        both: Expr = (self >= least) & (self <= most)
        return both

    def cast(self, type: Any) -> "Expr":
        """Converts to `type`, a Python or Arrow type. A value that doesn't fit is an error.

        A float that becomes an integer is cut toward zero.
        """
        return self._apply("cast", arrow_type(type, "cast"))

    def abs(self) -> "Expr":
        """The absolute value."""
        return self._apply("abs")

    def round(self, digits: int = 0) -> "Expr":
        """Rounds to `digits` decimal places, or with -1 to tens, and so on. Halves go away from zero, as in SQL."""
        return self._apply("round", digits)

    def floor(self) -> "Expr":
        """Rounds down to a whole number. A float stays a float."""
        return self._apply("floor")

    def ceil(self) -> "Expr":
        """Rounds up to a whole number. A float stays a float."""
        return self._apply("ceil")

    def sqrt(self) -> "Expr":
        """The square root, as a float. That of a negative number is NaN."""
        return self._apply("sqrt")

    def exp(self) -> "Expr":
        """Euler's number to the power of the value, as a float."""
        return self._apply("exp")

    def log(self) -> "Expr":
        """The natural logarithm, as a float. That of zero is minus infinity, and that of a negative number NaN."""
        return self._apply("log")

    def lag(self, n: int = 1, *, order_by: builtins.str | None = None) -> "Expr":
        """The value `n` events earlier in the group, or null. `order_by` orders events with equal starts."""
        require_count(n, "lag's n")
        return Expr(Shifted(self._term, -int(n), order_by=optional_name(order_by, "order_by")))

    def lead(self, n: int = 1, *, order_by: builtins.str | None = None) -> "Expr":
        """The value `n` events later in the group, or null. `order_by` orders events with equal starts.

        Final output waits for that later event.
        """
        require_count(n, "lead's n")
        return Expr(Shifted(self._term, int(n), order_by=optional_name(order_by, "order_by")))

    def ewm_mean(
        self,
        *,
        alpha: float | None = None,
        half_life: float | DurationLike | None = None,
        order_by: builtins.str | None = None,
    ) -> "Expr":
        """The group's exponentially weighted mean so far. Each value moves it by the share `alpha`; nulls are skipped.

        Or give the `half_life` of a value's weight: a number of events, or a length of time such as "5m", which on
        an integer clock is written "300i". `order_by` orders events with equal starts.
        """
        return Expr(smoothed(self._term, alpha, half_life, optional_name(order_by, "order_by")))

    def over(
        self,
        size: DurationLike | Rows | None = None,
        closed: Closed = "right",
        *,
        order_by: builtins.str | None = None,
    ) -> "Expr":
        """Turns an aggregate into a value for each event, computed over the events of its group up to it.

        Args:
            size: None for all the events so far, `tp.Rows(n)` for the last n, or a duration for those that start in
                `(start - size, start]`, later ties included.
            closed: Which ends of that span are in it, so "left" leaves the event itself out.
            order_by: A column that orders events with equal starts.
        """
        if isinstance(size, Rows) and size != Rows(size.size):
            raise QueryError(f"over gives every event a result, so it takes tp.Rows({size.size}), not {size}.")
        rows, length = (size.size, None) if isinstance(size, Rows) else (None, size)
        return Expr(framed(self._term, rows, length, closed, optional_name(order_by, "order_by")))

    def _apply(self, function: builtins.str, *options: Any) -> "Expr":
        return Expr(Builtin((self._term,), function, tuple(map(_constant, options))))

    @property
    def dt(self) -> "TimeFunctions":
        """The functions of times and durations, such as `col("time").dt.hour()`."""
        return TimeFunctions(self)

    @property
    def str(self) -> "TextFunctions":
        """The functions of text, such as `col("name").str.lower()`."""
        return TextFunctions(self)


class TextFunctions:
    """What `Expr.str` gives: the functions of text. Positions and lengths count code points."""

    def __init__(self, text: Expr) -> None:
        self._apply = text._apply

    def lower(self) -> Expr:
        """The text in lower case."""
        return self._apply("lower")

    def upper(self) -> Expr:
        """The text in upper case."""
        return self._apply("upper")

    def strip(self) -> Expr:
        """The text without white space at either end."""
        return self._apply("strip")

    def len(self) -> Expr:
        """The number of code points."""
        return self._apply("length")

    def contains(self, pattern: str, *, regex: bool = False) -> Expr:
        """Whether `pattern` occurs in the text. With `regex` it is a regular expression, in RE2's syntax."""
        return self._apply("matches" if regex else "contains", pattern)

    def starts_with(self, prefix: str) -> Expr:
        """Whether the text begins with `prefix`."""
        return self._apply("starts_with", prefix)

    def ends_with(self, suffix: str) -> Expr:
        """Whether the text ends with `suffix`."""
        return self._apply("ends_with", suffix)

    def replace(self, pattern: str, replacement: str, *, regex: bool = False) -> Expr:
        """Replaces every occurrence of `pattern` with `replacement`.

        With `regex`, the pattern is a regular expression in RE2's syntax, and the replacement can refer to its groups
        by a backslash and their number.
        """
        return self._apply("replace_matches" if regex else "replace", pattern, replacement)

    def slice(self, start: int, stop: int | None = None) -> Expr:
        """The part from `start` up to `stop`, as in a Python slice: counted from 0, or from the end if negative."""
        return self._apply("slice", start, stop)

    def split(self, separator: str | None = None) -> Expr:
        """A list of the parts between each `separator`, or without one between runs of white space."""
        return self._apply("split_words") if separator is None else self._apply("split", separator)

    def to_datetime(self, format: str) -> Expr:
        """Parses a timestamp by `format`, in the codes of C's `strptime`, which has no `%f`.

        With `%z` the result is in UTC, and else it has no zone. Text that doesn't fit is an error.
        """
        return self._apply("to_datetime", format)


class TimeFunctions:
    """What `Expr.dt` gives: the functions of times. Parts are read in the timestamp's own time zone."""

    def __init__(self, time: Expr) -> None:
        self._apply = time._apply

    def year(self) -> Expr:
        """The calendar year, such as 2025."""
        return self._apply("year")

    def month(self) -> Expr:
        """The month, from 1 to 12."""
        return self._apply("month")

    def day(self) -> Expr:
        """The day of the month, from 1."""
        return self._apply("day")

    def weekday(self) -> Expr:
        """The day of the week, from 0 for Monday to 6 for Sunday."""
        return self._apply("weekday")

    def hour(self) -> Expr:
        """The hour, from 0 to 23."""
        return self._apply("hour")

    def minute(self) -> Expr:
        """The minute, from 0 to 59."""
        return self._apply("minute")

    def second(self) -> Expr:
        """The whole seconds, from 0 to 59."""
        return self._apply("second")

    def date(self) -> Expr:
        """The date, without the time of day."""
        return self._apply("cast", pa.date32())

    def truncate(self, unit: TruncationUnit) -> Expr:
        """The start of the `unit`, such as "hour" or "month", in which the time lies. Weeks begin on Monday."""
        require_choice("unit", unit, get_args(TruncationUnit))
        return self._apply("truncate", unit)

    def in_timezone(self, timezone: str) -> Expr:
        """The same instant, read in `timezone`, such as "Europe/Berlin". The timestamp must have a zone."""
        return self._apply("in_timezone", timezone_name(timezone))

    def strftime(self, format: str) -> Expr:
        """The time as text, by a `format` in the codes of `strftime`. Write "%S.%f" for fractions of a second."""
        return self._apply("strftime", format)

    def total_seconds(self) -> Expr:
        """The length of a duration, such as `col("_end") - col("_start")`, in seconds as a float."""
        return self._apply("total_seconds")


class When:
    """What `when` returns: a condition that needs a value from `then`."""

    def __init__(self, branches: tuple[Term, ...]) -> None:
        self._branches = branches

    def then(self, value: Any) -> "Cases":
        """Gives the condition its `value`, an expression or a constant. Text is a constant."""
        return Cases((*self._branches, as_value(value)))


class Cases(Expr):
    """What `then` returns: the value of the first condition that is true. Without `otherwise`, null if none is."""

    def __init__(self, branches: tuple[Term, ...]) -> None:
        super().__init__(Builtin((*branches, Literal(None)), "when"))
        self._branches = branches

    def when(self, condition: Expr | str) -> When:
        """Adds a `condition`, which is tried if none of the earlier ones is true. Follow it with `then`."""
        return When((*self._branches, condition_term(condition)))

    def otherwise(self, value: Any) -> Expr:
        """Ends the cases with the `value` for events where no condition is true. Text is a constant."""
        return Expr(Builtin((*self._branches, as_value(value)), "when"))


def col(name: str) -> Expr:
    """The payload column `name`. `col("_start")` and `col("_end")` read the lifetime; an open end is null."""
    return Expr(Column(column_name(name, "col")))


def lit(value: Any) -> Expr:
    """The constant `value`. Use it where bare text would name a column, and for a list."""
    return Expr(as_value(value))


def when(condition: Expr | str) -> When:
    """Starts `when(a).then(x).when(b).then(y).otherwise(z)` with its first `condition`, an expression or a column."""
    return When((condition_term(condition),))


def call(function: Callable[..., Any] | str, *args: Any, **params: Any) -> Expr:
    """Calls a deterministic Python function on each event.

    Args:
        function: A function, a `udm.UDF` by class or instance, or the name under which one is registered.
        args: Columns' names, expressions or constants, whose values it is called with.
        params: Plain values, for a class's `__init__` or as a function's keyword arguments.
    """
    for name in (name for name, value in params.items() if isinstance(value, Expr)):
        raise QueryError(f"{name}= is a parameter, so it takes a plain value. Give an expression by position.")
    for argument in args:
        if isinstance(argument, list | tuple) and any(isinstance(item, str | Expr) for item in argument):
            raise QueryError(
                f"call takes each column as an argument of its own, not in the list {argument!r}. "
                "For a constant, write tp.lit(...)."
            )
    return Expr(UserFunction(tuple(map(as_column_or_value, args)), ModuleRef(function, params)))


def as_term(value: Any) -> Term:
    """Where one column is expected, text names it. A list would pass for several, so it is no constant here."""
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | bytearray):
        raise QueryError(
            f"Expected one column or expression, not the {type(value).__name__} {repr(value)[:80]}. "
            "For a constant, write tp.lit(...)."
        )
    return as_column_or_value(value)


def condition_term(value: Any) -> Term:
    """Reads what must be true or false."""
    return as_condition(as_term(value))


def as_column_or_value(value: Any) -> Term:
    """Text names a column, and any other plain value is a constant."""
    return Column(value) if isinstance(value, str) else as_value(value)


def as_value(value: Any) -> Term:
    """Where a value is expected, text is a constant."""
    if isinstance(value, Expr):
        return value._term
    if isinstance(value, When):
        raise QueryError("when(...) needs a value. Add .then(value).")
    try:
        scalar(value)
    except CONVERSION_ERRORS:
        mend = " Wrap a function with tp.call(function, *columns)." if callable(value) else ""
        raise QueryError(f"{value!r} is neither an expression nor a constant that fits a column.{mend}") from None
    return Literal(value)


def column_name(value: Any, role: str) -> str:
    if isinstance(value, Expr) and isinstance(value._term, Column):
        return value._term.name
    if not isinstance(value, str):
        mend = " Give it a name with with_columns first." if isinstance(value, Expr) else ""
        raise QueryError(f"{role} takes a column's name, not {value!r}.{mend}")
    return value


def column_names(values: Any, role: str) -> tuple[str, ...]:
    """Reads None, one name, or names in lists, and drops repeats."""
    if isinstance(values, list | tuple):
        return tuple(dict.fromkeys(name for value in values for name in column_names(value, role)))
    return () if values is None else (column_name(values, role),)


def optional_name(value: Any, role: str) -> str | None:
    return None if value is None else column_name(value, role)
