"""Finds the few items that spoil a batch, by halving it."""

from collections.abc import Callable, Iterator
from typing import TypeVar

_Result = TypeVar("_Result")


def sift(
    attempt: Callable[[int, int], _Result], first: int, stop: int, faults: tuple[type[Exception], ...]
) -> Iterator[tuple[int, _Result | Exception]]:
    """In order, each with its first item's number: the result for a run of good items, or a bad one's error."""
    try:
        outcome: _Result | Exception = attempt(first, stop)
    except faults as error:
        outcome = error
    if isinstance(outcome, Exception) and stop - first > 1:
        middle = (first + stop) // 2
        yield from sift(attempt, first, middle, faults)
        yield from sift(attempt, middle, stop, faults)
    else:
        yield first, outcome
