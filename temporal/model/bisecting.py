"""Finds the few items that spoil a batch, by halving it."""

from collections.abc import Callable, Iterator

from udm.errors import SetupError


def bisect_errors(
    attempt: Callable[[int, int], object], first: int, stop: int, errors: tuple[type[Exception], ...]
) -> Iterator[tuple[int, Exception]]:
    """Each item on which `attempt(first, stop)` fails, with its error. All others are in one attempt that works."""
    try:
        attempt(first, stop)
        return
    except SetupError:
        raise
    except errors as error:
        if stop - first <= 1:
            yield first, error
            return
    middle = (first + stop) // 2
    yield from bisect_errors(attempt, first, middle, errors)
    yield from bisect_errors(attempt, middle, stop, errors)
