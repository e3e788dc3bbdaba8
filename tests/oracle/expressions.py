"""Expressions as functions of one event, with SQL's null logic."""

import math
import operator

from tests.oracle.events import OPEN, rank
from tests.oracle.records import as_function


class Expression:
    def __init__(self, value_of, reads_end=False, looks_back=False, variables=frozenset(), aggregates=(), figures=()):
        self.value_of = value_of
        self.reads_end = reads_end
        # For `match`: whether it holds a `prev`, the variables of its `ref`s, and the aggregates in it.
        self.looks_back, self.variables, self.aggregates = looks_back, variables, aggregates
        # What each figure in it needs. `figures.py` adds the methods that make them.
        self.figures = figures

    def is_null(self):
        return call(lambda value: value is None, self)

    def fill_null(self, other):
        return call(lambda value, fallback: fallback if value is None else value, self, _operand(other))

    def is_in(self, values):
        return call(_null_if_any_null(lambda value: rank(value) in map(rank, values)), self)

    def __neg__(self):
        return call(_null_if_any_null(operator.neg), self)

    def __invert__(self):
        return call(_null_if_any_null(operator.not_), self)


def col(name):
    if name == "_start":
        return Expression(lambda event: event.start)
    if name == "_end":
        return Expression(lambda event: None if event.end == OPEN else event.end, reads_end=True)
    return Expression(lambda event: event.payload[name])


def lit(value):
    return Expression(lambda event: value)


def user_call(function, *arguments, **parameters):
    return call(as_function(function, parameters), *arguments)


def call(function, *arguments):
    arguments = [as_expression(argument) for argument in arguments]
    return Expression(
        lambda event: function(*(argument.value_of(event) for argument in arguments)),
        reads_end=any(argument.reads_end for argument in arguments),
        looks_back=any(argument.looks_back for argument in arguments),
        variables=frozenset().union(*(argument.variables for argument in arguments)),
        aggregates=tuple(each for argument in arguments for each in argument.aggregates),
        figures=tuple(each for argument in arguments for each in argument.figures),
    )


def as_expression(value):
    """For places where a column is expected, so that a string names one."""
    return col(value) if isinstance(value, str) else _operand(value)


def _operand(value):
    return value if isinstance(value, Expression) else lit(value)


def _null_if_any_null(function):
    return lambda *values: None if any(value is None for value in values) else function(*values)


def _by_rank(compare):
    return _null_if_any_null(lambda left, right: compare(rank(left), rank(right)))


def _divide(left, right):
    if right != 0:
        return left / right
    return math.nan if left == 0 else left * math.copysign(math.inf, right)


def _and(left, right):
    if left is False or right is False:
        return False
    return None if left is None or right is None else True


def _or(left, right):
    if left is True or right is True:
        return True
    return None if left is None or right is None else False


def _method(function, reflected=False):
    if reflected:
        return lambda self, other: call(function, _operand(other), self)
    return lambda self, other: call(function, self, _operand(other))


_OPERATORS = {
    "add": _null_if_any_null(operator.add),
    "sub": _null_if_any_null(operator.sub),
    "mul": _null_if_any_null(operator.mul),
    "truediv": _null_if_any_null(_divide),
    "floordiv": _null_if_any_null(lambda left, right: None if right == 0 else left // right),
    "mod": _null_if_any_null(lambda left, right: None if right == 0 else left % right),
    "and": _and,
    "or": _or,
}

for _name, _function in _OPERATORS.items():
    setattr(Expression, f"__{_name}__", _method(_function))
    setattr(Expression, f"__r{_name}__", _method(_function, reflected=True))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    setattr(Expression, f"__{_name}__", _method(_by_rank(getattr(operator, _name))))
