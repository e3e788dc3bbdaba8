"""Aggregates for `window(...).aggregate(name=...)`, and for the conditions and measures of `match`.

Each takes a column's name or an expression, and skips nulls. With no value left, counts are 0 and the
rest are null. NaN is greater than every other number.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from temporal.model.errors import QueryError
from temporal.query.aggregates import Aggregate, Aggregated
from temporal.query.expressions import Expr, as_term
from temporal.query.modules import ModuleRef
from temporal.query.near_misses import unknown_method
from udm import modules

__all__ = [
    "arg_max",
    "arg_min",
    "call",
    "collect",
    "count",
    "count_distinct",
    "first",
    "last",
    "max",
    "mean",
    "median",
    "min",
    "quantile",
    "stddev",
    "sum",
    "variance",
]


def _builtin(function: str, *arguments: Expr | str) -> Expr:
    return Expr(Aggregated(Aggregate(function, tuple(map(as_term, arguments)))))


def count(x: Expr | str | None = None) -> Expr:
    """The number of members, or of those where `x` is not null."""
    return _builtin("count") if x is None else _builtin("count", x)


def sum(x: Expr | str) -> Expr:
    """The sum of `x`. That of integers, decimals or durations is exact, or an error if it does not fit."""
    return _builtin("sum", x)


def mean(x: Expr | str) -> Expr:
    """The arithmetic mean of `x`."""
    return _builtin("mean", x)


def min(x: Expr | str) -> Expr:
    """The least value of `x`."""
    return _builtin("min", x)


def max(x: Expr | str) -> Expr:
    """The greatest value of `x`."""
    return _builtin("max", x)


def variance(x: Expr | str) -> Expr:
    """The sample variance of `x`, which is null for a single value."""
    return _builtin("variance", x)


def stddev(x: Expr | str) -> Expr:
    """The sample standard deviation of `x`, which is null for a single value."""
    return _builtin("stddev", x)


def first(x: Expr | str) -> Expr:
    """The first value of `x` in event order."""
    return _builtin("first", x)


def last(x: Expr | str) -> Expr:
    """The last value of `x` in event order."""
    return _builtin("last", x)


def arg_min(x: Expr | str, by: Expr | str) -> Expr:
    """`x` of the member with the least `by`. Of a tie, the first in event order."""
    return _builtin("arg_min", x, by)


def arg_max(x: Expr | str, by: Expr | str) -> Expr:
    """`x` of the member with the greatest `by`. Of a tie, the first in event order."""
    return _builtin("arg_max", x, by)


def count_distinct(x: Expr | str) -> Expr:
    """The exact number of distinct values of `x`. The library's `approx_count_distinct` needs less state."""
    return _builtin("count_distinct", x)


def median(x: Expr | str) -> Expr:
    """The middle value of `x`, or the mean of the two middle ones. It is exact."""
    return _builtin("median", x)


def quantile(x: Expr | str, q: float) -> Expr:
    """The exact quantile `q`, from 0 to 1, of `x`, with linear interpolation between the two nearest values."""
    if not isinstance(q, int | float) or not 0 <= q <= 1:
        raise QueryError(f"A quantile lies between 0 and 1, not at {q!r}.")
    return Expr(Aggregated(Aggregate("quantile", (as_term(x),), quantile=float(q))))


def collect(x: Expr | str) -> Expr:
    """A list of the values of `x` in event order."""
    return _builtin("collect", x)


def call(
    uda: modules.Aggregate | type[modules.Aggregate] | str,
    /,
    x: Expr | str | Sequence[Expr | str] | None = None,
    **params: Any,
) -> Expr:
    """The user-defined aggregate `uda`: an instance, or a class or its registered name with `params`.

    It is handed the values of `x`, tuples if `x` is a list, or payload dicts without `x`.
    """
    as_tuples = isinstance(x, list | tuple)
    arguments = x if isinstance(x, list | tuple) else () if x is None else (x,)
    return Expr(
        Aggregated(Aggregate("call", tuple(map(as_term, arguments)), uda=ModuleRef(uda, params), as_tuples=as_tuples))
    )


if not TYPE_CHECKING:  # a type checker would take every name for an aggregate

    def __getattr__(name):
        raise unknown_method("agg", name, __all__)
