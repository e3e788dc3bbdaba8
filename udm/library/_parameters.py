"""Checks that refuse a bad parameter when the query is built, before any data arrives."""

import math
from datetime import timedelta
from numbers import Integral, Real

from udm.durations import nanoseconds
from udm.errors import ModuleError, TemporalError
from udm.events import Window


def column_name(name: str, value: object) -> str:
    if not isinstance(value, str) or not value:
        raise ModuleError(f"`{name}` must be the name of a column, not {value!r}.")
    return value


def finite_number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise ModuleError(f"`{name}` must be a finite number, not {value!r}.")
    return float(value)


def positive_integer(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise ModuleError(f"`{name}` must be a whole number of at least 1, not {value!r}.")
    return int(value)


class Duration:
    """A positive duration, which becomes ticks once a window tells the clock."""

    def __init__(self, name: str, value: int | str | timedelta) -> None:
        self._name = name
        self._value = value
        if not isinstance(value, str | timedelta):
            self._amount = positive_integer(name, value)
            return
        try:
            self._amount = nanoseconds(value)
        except TemporalError as error:
            raise ModuleError(f"`{name}`: {error}") from error
        if self._amount <= 0:
            raise ModuleError(f"`{name}` must be longer than zero, not {value!r}.")

    def ticks(self, window: Window) -> int:
        has_unit = isinstance(self._value, str | timedelta)
        if window.ticks_per_second is None:
            if has_unit:
                raise ModuleError(f"The clock is an integer, so `{self._name}` must be too, not {self._value!r}.")
            return self._amount
        if not has_unit:
            raise ModuleError(f"The clock is a timestamp, so `{self._name}` needs a unit, such as '{self._value}s'.")
        ticks, remainder = divmod(self._amount * window.ticks_per_second, 10**9)
        if remainder:
            raise ModuleError(f"`{self._name}` is {self._value!r}, which is finer than the clock's ticks.")
        return ticks
