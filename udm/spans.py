"""Calls a window type, and refuses what it returns unless that makes sense."""

import operator
import reprlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from udm.errors import ModuleError
from udm.events import INFINITY
from udm.windows import Span


class WindowTypeError(Exception):
    """What a window type did wrong. The caller knows its name, and where it happened."""

    def located(self, name: str, place: str) -> ModuleError:
        return ModuleError(f"Window type {name!r} failed {place}: {self}")


def checked_spans(spans: Callable[..., Any], *arguments: Any) -> Iterator[Span]:
    """Yield what a `spans` method gives, as pairs of plain integers."""
    try:
        returned = spans(*arguments)
        if not isinstance(returned, Iterable) or isinstance(returned, str | bytes):
            raise WindowTypeError(f"spans returned {_found(returned)}. Return or yield pairs (start, end).")
        last = -INFINITY, -INFINITY
        for given in returned:
            span = _as_span(given)
            if span <= last or span[1] < last[1]:
                raise WindowTypeError(
                    f"spans gave {span} after {last}, which is out of order. Each span must differ from the "
                    "one before, and neither start nor end earlier."
                )
            yield (last := span)
    except WindowTypeError:
        raise
    except Exception as error:
        raise WindowTypeError(f"spans raised {type(error).__name__}: {error}") from error


def checked_settled(settled: Callable[..., Any], events: Any, now: int, clock: Any) -> int:
    try:
        returned = settled(events, now, clock)
    except Exception as error:
        raise WindowTypeError(f"settled raised {type(error).__name__}: {error}") from error
    try:
        tick = _as_tick(returned)
    except TypeError:
        raise WindowTypeError(f"settled returned {_found(returned)}. Return a whole number of ticks.") from None
    if tick > now:
        raise WindowTypeError(f"settled returned {tick}, which is after now, {now}. Events can still come from now on.")
    return max(tick, -INFINITY)


def _as_span(given: Any) -> Span:
    try:
        start, end = map(_as_tick, given)
    except (TypeError, ValueError):
        raise WindowTypeError(
            f"spans gave {_found(given)}, which is not a pair (start, end) of whole numbers of ticks. "
            "An open span ends at udm.INFINITY."
        ) from None
    if end <= start:
        raise WindowTypeError(f"spans gave {(start, end)}, which does not end after it starts.")
    if start <= -INFINITY or end > INFINITY:
        raise WindowTypeError(f"spans gave {(start, end)}, which does not fit a 64-bit clock.")
    return start, end


def _as_tick(value: Any) -> int:
    if isinstance(value, bool):
        raise TypeError
    return operator.index(value)


def _found(value: object) -> str:
    return f"{reprlib.repr(value)} ({type(value).__name__})"
