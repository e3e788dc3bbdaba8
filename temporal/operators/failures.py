"""Rows that an expression cannot be computed for. They stop their query, unless the engine collects them."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

from temporal.model.batch import Batch
from temporal.model.bisecting import bisect_errors
from temporal.model.errors import DataError, ModuleError

Result = TypeVar("Result")

_MOST_FAILURES_IN_A_ROW = 10_000
"""Halving finds each failure by a call of its own, so a batch of nothing else is given up."""


class Failure(NamedTuple):
    error: Exception
    row: Batch | None
    """None where no one row is at fault, as when a sum overflows."""


COLLECTED: ContextVar[list[Failure] | None] = ContextVar("failures", default=None)
"""Those of the operator that is at work."""


def fail(error: Exception, row: Batch | None = None) -> None:
    """Raises, or else returns to a caller that goes on without the value."""
    if (collected := COLLECTED.get()) is None:
        raise error
    collected.append(Failure(error, row))


def piecewise(function: Callable[[Batch], Result], batch: Batch) -> list[Result | None]:
    """The function's results for consecutive pieces of the batch, with None for each row that fails."""
    if COLLECTED.get() is None or not len(batch):
        return [function(batch)]
    results: list[Result | None] = []
    in_a_row, expected = 0, 0

    def attempt(first: int, stop: int) -> None:
        results.append(function(batch if stop - first == len(batch) else batch.slice(first, stop - first)))

    for row, error in bisect_errors(attempt, 0, len(batch), (DataError, ModuleError)):
        in_a_row, expected = in_a_row + 1 if row == expected else 1, row + 1
        if in_a_row > _MOST_FAILURES_IN_A_ROW:
            raise error
        fail(error.with_traceback(None), batch.slice(row, 1))
        results.append(None)
    return results
