"""Strategies for a module's input, and a guess at its shape where the caller gives none."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from hypothesis import strategies as st

from udm.events import INFINITY, Event, Window
from udm.modules import Aggregate
from udm.testing.subject import Broken, Subject
from udm.windows import ContextFreeWindow

Strategy = st.SearchStrategy[Any]

# Small numbers make ties likely, and large ones cross the thresholds that modules hold.
_INTEGERS = st.integers(-5, 5) | st.integers(-1000, 1000)
# Sums of eighths are exact, so a total that should be zero is zero in any order.
_FLOATS = st.integers(-5, 5).map(float) | st.integers(-8000, 8000).map(lambda eighths: eighths / 8)
_BY_TYPE_NAME: dict[str, Strategy] = {
    "int": _INTEGERS,
    "float": _FLOATS,
    "bool": st.booleans(),
    "str": st.text("abcxyz", max_size=3),
}
_SAMPLE = (3, 1, 4, 1, 5, 9, 2, 6)


def input_lists(subject: Subject, values: Strategy) -> st.SearchStrategy[list[Any]]:
    """Return a strategy for the contents of a window that isn't empty."""
    if not subject.declares("time_sensitive"):
        return _lists(values)
    return _lists(_events(subject.window, values)).map(_in_event_order)


def _lists(elements: Strategy) -> st.SearchStrategy[list[Any]]:
    # Hypothesis seldom draws a list long enough to hold a pattern, and a `min_size` would stop shrinking.
    short, more = st.lists(elements, min_size=1, max_size=7), st.lists(elements, max_size=7)
    return short | st.tuples(short, more, more).map(lambda parts: [item for part in parts for item in part])


def _in_event_order(members: list[Event]) -> list[Event]:
    """Sort by start. Ties stay as they are, since an `order_by` can put them either way."""
    return sorted(members, key=lambda event: event.start)


def _events(window: Window, values: Strategy) -> st.SearchStrategy[Event]:
    """Return a strategy for events that overlap the window, and may stick out of either side."""
    span = _span(window)

    @st.composite
    def event(draw: st.DrawFn) -> Event:
        start = window.start + draw(st.integers(0, span - 1) | st.integers(-span, span - 1))
        return Event(start, draw(ends(window, after=max(start, window.start))), draw(values))

    return event()


def ends(window: Window, after: int) -> st.SearchStrategy[int]:
    """Return a strategy for the end of a point, an interval or an open event."""
    return st.just(after + 1) | st.integers(after + 1, after + _span(window)) | st.just(INFINITY)


def ticks_around(window: Window) -> st.SearchStrategy[int]:
    return st.integers(-_span(window), 2 * _span(window)).map(lambda offset: window.start + offset)


def _span(window: Window) -> int:
    return 40 if window.end == INFINITY else window.end - window.start


def guess_values(subject: Subject) -> Strategy:
    """Return numbers in the first shape that the module accepts: bare, in dicts, or in tuples."""
    output = subject.loaded.output
    kinds = output.values() if isinstance(output, Mapping) else [output]
    # Floats in could rightly give floats out, which would be no fault of a module made for integers.
    numbers = _FLOATS if all(kind is float for kind in kinds) else _INTEGERS
    if numbers is _FLOATS and subject.declares("exact_invert"):  # only sums that round can break that promise
        numbers = _INTEGERS.map(lambda tenths: tenths / 10)
    if isinstance(subject.module, ContextFreeWindow):
        return numbers
    if subject.is_function:
        return _arguments(subject.loaded.with_parameters, numbers)
    if isinstance(subject.module, Aggregate) and subject.module.reads is None:
        if _accepts(subject, lambda number: number):
            return numbers
        if not _columns_read(subject):
            widths = (width for width in (2, 3, 4) if _accepts(subject, _repeated(width)))
            width = next(widths, None)
            return numbers if width is None else st.tuples(*[numbers] * width)
    columns = {*_columns_read(subject), *(subject.module.reads or ()), "other"}
    return st.fixed_dictionaries(dict.fromkeys(sorted(columns), numbers))


def _repeated(width: int) -> Callable[[int], tuple[int, ...]]:
    return lambda number: (number,) * width


def _arguments(function: Callable[..., Any], numbers: Strategy) -> Strategy:
    with suppress(ValueError):  # some built-ins have no signature
        required = [p for p in inspect.signature(function).parameters.values() if p.default is p.empty]
        names = [str(getattr(p.annotation, "__name__", p.annotation)).split(" |")[0] for p in required]
        return st.tuples(*(_BY_TYPE_NAME.get(name, numbers) for name in names))
    return numbers


def _accepts(subject: Subject, shape: Callable[[int], Any]) -> bool:
    inputs = [shape(number) for number in _SAMPLE]
    if subject.module.time_sensitive:
        start, span = subject.window.start, _span(subject.window)
        times = [start + span * index // len(inputs) for index in range(len(inputs))]
        inputs = [Event(time, time + 1, value) for time, value in zip(times, inputs, strict=True)]
    try:
        subject.result(inputs)
    except Broken as broken:
        return broken.law is not None  # it ran, and the search will report what else it did
    return True


def _columns_read(subject: Subject) -> set[str]:
    columns: set[str] = set()

    class AnyColumn(dict[str, int]):
        """A payload that has whichever column is asked for, and notes its name."""

        def __init__(self, number: int) -> None:
            self.number = number

        def __missing__(self, column: str) -> int:
            if not isinstance(column, str):
                raise KeyError(column)
            columns.add(column)
            return self.number

        def get(self, column: str, default: Any = None) -> Any:
            return self[column]

        pop = get

    _accepts(subject, AnyColumn)
    return columns
