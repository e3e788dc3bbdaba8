"""Statistics in exact arithmetic, each with the error that floating point is allowed."""

import math
from fractions import Fraction

from tests.oracle.events import rank

PRECISION = 1e-9


class Approximate(float):
    """A result that may be off by `tolerance`. Cancellation makes that far more than its own last digits."""

    def __new__(cls, value, magnitude):
        number = super().__new__(cls, value)
        number.tolerance = PRECISION * magnitude
        return number


def total(values):
    if all(isinstance(value, int) for value in values):
        return sum(values)
    if not all(map(math.isfinite, values)):
        return sum(value for value in values if not math.isfinite(value))
    return Approximate(sum(map(Fraction, values)), sum(map(abs, values)))


def mean(values):
    return Approximate(total(values) / len(values), sum(map(abs, values)) / len(values))


def variance(values):
    if len(values) < 2:
        return None
    if not all(map(math.isfinite, values)):
        return math.nan
    centre = sum(map(Fraction, values)) / len(values)
    exact = sum((Fraction(value) - centre) ** 2 for value in values) / (len(values) - 1)
    # A stable method errs in step with magnitude times spread. A plain sum of squares does not pass.
    largest = max(map(abs, values))
    return Approximate(exact, largest * (math.sqrt(exact) + PRECISION * largest))


def stddev(values):
    squared = variance(values)
    return None if squared is None else Approximate(math.sqrt(squared), max(map(abs, values)))


def quantile(values, q):
    ordered = sorted(values, key=rank)
    position = q * (len(ordered) - 1)
    below, above = ordered[math.floor(position)], ordered[math.ceil(position)]
    if rank(below) == rank(above):
        return float(below)
    weight = position - math.floor(position)
    return Approximate(below * (1 - weight) + above * weight, abs(below) + abs(above))
