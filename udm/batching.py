"""Lets one call of a method serve many windows, so that Python costs nothing for each event or window."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from udm.columns import columns_in, rows_in
from udm.errors import ModuleError
from udm.events import Event, Window
from udm.mergeable import MergeableUDA
from udm.modules import AlgebraicUDA, Operator


def batched(method: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a `method` that takes many groups of values in one call, and returns a result for each.

    It is for `compute_result`, `lift` and a `MergeableUDA`'s `add`. The call is `method(self, values, bounds)`, or
    `method(self, events, bounds, windows)` if time-sensitive, with arrays in place of each value or field. Group g has
    the rows from `bounds[g]` up to `bounds[g + 1]`. `add` is called as `add(self, states, values, bounds)`, and returns
    the states. Callers and subclasses still see the usual method, for one window or value.
    """
    if method.__name__ not in ("compute_result", "lift", "add"):
        raise ModuleError(
            f"udm.batched is for compute_result, lift and a MergeableUDA's add, not for {method.__name__}."
        )

    def for_one(self: Any, values: Any, window: Window | None = None) -> Any:
        group = [values] if method.__name__ == "lift" else list(values)
        return call_with_lists(method, self, [group], window)[0]

    def add_to_one(self: Any, state: Any, values: Any) -> Any:
        return call_with_lists(method, self, [list(values)], None, [state])[0] if len(values) else state

    usual = add_to_one if method.__name__ == "add" else for_one
    # Not functools.wraps, which would show the signature for many.
    usual.__name__, usual.__qualname__, usual.__doc__ = method.__name__, method.__qualname__, method.__doc__
    vars(usual)["_batched"] = usual, method
    return usual


def batched_arrow(method: Callable[..., Any]) -> Callable[..., Any]:
    """As `batched`, for a `method` that takes its values as Arrow arrays, so that none becomes a Python object."""
    vars(method)["_takes_arrow"] = True
    return batched(method)


def takes_arrow(method: Callable[..., Any]) -> bool:
    return "_takes_arrow" in vars(method)


def batched_method(module: Any) -> Callable[..., Any] | None:
    """The module's method for many groups, unless something that it stands for has been overridden."""
    is_algebraic = isinstance(module, AlgebraicUDA)
    name = "lift" if is_algebraic else "add" if isinstance(module, MergeableUDA) else "compute_result"
    function = inspect.getattr_static(module, name, None)
    marked, method = getattr(function, "_batched", (None, None))
    if marked is not function:  # a decorator has copied the mark
        return None
    if is_algebraic:
        newest = next(vars(each) for each in (module, *type(module).__mro__) if vars(each).keys() & {"lift", "combine"})
        return method if "lift" in newest else None
    return method


def call_with_lists(
    method: Callable[..., Any], module: Any, groups: list[list[Any]], window: Window | None, *states: list[Any]
) -> Any:
    """Calls a batched method on lists of values, or of events that all have this window."""
    import numpy as np  # importing udm stays light

    values, bounds = [value for group in groups for value in group], np.cumsum([0, *map(len, groups)])
    convert = _as_arrow if takes_arrow(method) else as_array
    if window is None:
        return as_results(method(module, *states, _columns(module, values, convert), bounds), len(groups))
    start, end = (np.array([event[field] for event in values], np.int64) for field in range(2))
    events: Any = start, end, _columns(module, [event.payload for event in values], convert)
    windows: Any = np.full(len(groups), window.start), np.full(len(groups), window.end), *window[2:], window.timezone
    return as_results(method(module, Event(*events), bounds, Window(*windows)), len(groups))


def as_results(returned: Any, count: int) -> list[Any]:
    """What a batched method returned, as a list. A masked element becomes None, and named columns become dicts."""
    if not (type(returned) is tuple or hasattr(returned, "tolist")) and (columns := columns_in(returned)):
        returned = rows_in(columns)
    results = returned.tolist() if hasattr(returned, "tolist") else list(returned)
    if not isinstance(results, list) or len(results) != count:
        raise ModuleError(f"A batched method must return one result for each of its {count} groups.")
    return results


def as_array(values: list[Any]) -> Any:
    """An array from which `tolist` gives these values back: typed for numbers of one kind, and else of objects."""
    import numpy as np

    kinds = set(map(type, values))
    if kinds in ({float}, {bool}) or (kinds == {int} and -(2**63) <= min(values) <= max(values) < 2**63):
        return np.array(values)
    return np.fromiter(values, object, len(values))


def _as_arrow(values: list[Any]) -> Any:
    import pyarrow as pa

    return pa.array(values)


class _Payloads(dict[str, Any]):
    """The columns of some rows. Any other name is looked up in each row, of which there may be none."""

    def __init__(self, rows: list[Any], convert: Callable[[list[Any]], Any]) -> None:
        self._rows, self._convert = rows, convert
        super().__init__({name: self.__missing__(name) for name in (rows[0] if rows else ())})

    def __missing__(self, name: str) -> Any:
        return self._convert([row[name] for row in self._rows])


def _columns(module: Any, values: list[Any], convert: Callable[[list[Any]], Any]) -> Any:
    if isinstance(module, Operator) or (values and isinstance(values[0], Mapping)):
        return _Payloads(values, convert)
    if values and isinstance(values[0], tuple):
        return tuple(convert(list(column)) for column in zip(*values, strict=True))
    return convert(values)
