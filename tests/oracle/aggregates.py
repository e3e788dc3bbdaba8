"""The `agg` namespace. Values arrive in event order, without nulls."""

import builtins
from collections.abc import Callable
from dataclasses import dataclass, replace

from tests.oracle import expressions, modules, statistics
from tests.oracle.events import rank
from tests.oracle.expressions import Expression, as_expression, lit


@dataclass(eq=False)
class Aggregate(Expression):
    argument: Expression
    # From the values, their clipped lifetimes and the window to the result.
    compute: Callable
    when_empty: int | None = None
    is_time_sensitive: bool = False

    def __post_init__(self):
        # In `match` it is also an expression, over the events bound so far.
        x = self.argument
        super().__init__(lambda cursor: cursor.aggregated(self), x.reads_end, x.looks_back, x.variables, (self,))
        self.figures = x.figures

    def where(self, condition):
        return replace(self, argument=expressions.call(lambda holds, x: x if holds else None, condition, self.argument))

    def of(self, members, lifetimes, span):
        pairs = zip(map(self.argument.value_of, members), lifetimes, strict=True)
        kept = [(value, lifetime) for value, lifetime in pairs if value is not None]
        if not kept:
            return self.when_empty
        return self.compute([value for value, _ in kept], [lifetime for _, lifetime in kept], span)


def count(x=None):
    return _built_in(lit(1) if x is None else x, len, when_empty=0)


def count_distinct(x):
    return _built_in(x, lambda values: len(set(map(rank, values))), when_empty=0)


def sum(x):
    return _built_in(x, statistics.total)


def mean(x):
    return _built_in(x, statistics.mean)


def variance(x):
    return _built_in(x, statistics.variance)


def stddev(x):
    return _built_in(x, statistics.stddev)


def quantile(x, q):
    return _built_in(x, lambda values: statistics.quantile(values, q))


def median(x):
    return quantile(x, 0.5)


def min(x):
    return _built_in(x, lambda values: builtins.min(values, key=rank))


def max(x):
    return _built_in(x, lambda values: builtins.max(values, key=rank))


def first(x):
    return _built_in(x, lambda values: values[0])


def last(x):
    return _built_in(x, lambda values: values[-1])


def collect(x):
    return _built_in(x, list)


def arg_min(x, by):
    return _value_at(builtins.min, x, by)


def arg_max(x, by):
    return _value_at(builtins.max, x, by)


def call(module, x=None, **parameters):
    module = modules.instantiate(module, parameters)
    if x is None:
        argument = Expression(lambda event: dict(event.payload))
    elif isinstance(x, list):
        argument = expressions.call(lambda *values: values, *x)
    else:
        argument = as_expression(x)
    return Aggregate(
        argument,
        lambda values, lifetimes, span: modules.invoke(module, values, lifetimes, span),
        is_time_sensitive=isinstance(module, modules.TIME_SENSITIVE),
    )


def _built_in(x, function, when_empty=None):
    return Aggregate(as_expression(x), lambda values, lifetimes, span: function(values), when_empty)


def _value_at(extreme, x, by):
    pair = expressions.call(lambda *values: None if None in values else values, x, by)
    # Python's min and max keep the first of a tie, which is the first in event order.
    return _built_in(pair, lambda pairs: extreme(pairs, key=lambda each: rank(each[1]))[0])
