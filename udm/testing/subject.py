"""Call a module of any kind as the engine would, and watch what it does to its arguments."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC
from typing import Any

import attrs

from udm.batching import batched_method, call_with_lists
from udm.bytecode import lacks_return
from udm.clocks import Clock
from udm.comparing import RowList, agree
from udm.events import Event, Window
from udm.functions import is_function
from udm.loading import Loaded
from udm.mergeable import MergeableUDA
from udm.modules import AlgebraicUDA, Operator, Scan
from udm.records import as_mapping
from udm.testing.forms import function_input, listed_results, listed_rows, plain, window_input
from udm.windows import ContextAwareWindow


class Broken(Exception):
    """What went wrong on one example. `law` is set where that isn't the law being tried."""

    def __init__(self, detail: str, law: str | None = None) -> None:
        super().__init__(detail)
        self.law = law


@attrs.frozen
class Subject:
    """The module under test. Its `inputs` are values, or unclipped events if it is time-sensitive."""

    loaded: Loaded
    window: Window
    clip: str
    _function: Callable[[], Any] = attrs.field(init=False)

    @_function.default
    def _lazily_set_up(self) -> Callable[[], Any]:
        return self.loaded.function_getter()

    @property
    def module(self) -> Any:
        return self.loaded.module

    @property
    def is_function(self) -> bool:
        return is_function(self.module)

    @property
    def clock(self) -> Clock:
        rate = self.window.ticks_per_second
        return Clock(rate, self.window.timezone or (UTC if rate else None))

    def declares(self, name: str) -> bool:
        return bool(getattr(self.module, name, False))

    def result(self, inputs: list[Any]) -> Any:
        """Return the result of the plainest way to feed the inputs to the module."""
        if self.is_function:
            return self._apply_function(inputs)
        if isinstance(self.module, ContextAwareWindow):
            return self.call("spans", self._hand_over(inputs), self.clock)
        if isinstance(self.module, Scan):
            return [rows for _, rows in self.steps(self.create_state(), inputs)]
        if isinstance(self.module, AlgebraicUDA):
            return plain(self.call("lower", self.partial(inputs)))
        if self.module.incremental or isinstance(self.module, MergeableUDA):
            return self.result_of(self.update("add", self.create_state(), inputs))
        return self._collect(self.call("compute_result", self._hand_over(inputs), *self._window_argument))

    def batch_results(self, groups: list[list[Any]]) -> list[Any]:
        """Return each group's result from one call of the module's batched method."""
        method, window = batched_method(self.module), self.window if self.module.time_sensitive else None
        assert method is not None
        states = [[self.create_state() for _ in groups]] if isinstance(self.module, MergeableUDA) else []
        try:
            results = call_with_lists(method, self.module, list(map(self._hand_over, groups)), window, *states)
        except Exception as error:
            raise Broken(f"{method.__name__} raised {type(error).__name__}: {error}") from error
        if isinstance(self.module, AlgebraicUDA):
            return [self.call("lower", partial) for partial in results]
        return list(map(self.result_of if states else self._collect, results))

    def create_state(self) -> Any:
        return self.call("create_state", *self._window_argument)

    def update(self, method: str, state: Any, inputs: list[Any]) -> Any:
        if not inputs:
            return state
        updated = self.call(method, state, self._hand_over(inputs), *self._window_argument, may_change=1)
        if updated is None and state is not None and method == "add":
            raise Broken("add returned None. It must return the state, even one that it changed.", "state")
        return updated

    def merge(self, state: Any, other: Any) -> Any:
        merged = self.call("merge", state, other, may_change=1)
        if merged is None and other is not None:
            raise Broken("merge returned None. It must return the state, even one that it changed.", "state")
        return merged

    def result_of(self, state: Any) -> Any:
        result = self._collect(self.call("compute_result", state, *self._window_argument, may_change=1))
        return _copy(result)  # it may be part of the state, which goes on changing

    def partial(self, values: list[Any]) -> Any:
        lifted = [self.call("lift", value) for value in copy.deepcopy(values)]
        return functools.reduce(functools.partial(self.call, "combine"), lifted)

    def steps(self, state: Any, payloads: list[Any]) -> Iterator[tuple[Any, RowList]]:
        for payload in copy.deepcopy(payloads):
            state, rows = self.step("step", state, payload)
            yield state, rows

    def step(self, method: str, *arguments: Any) -> tuple[Any, RowList]:
        returned = self.call(method, *arguments)
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise Broken(f"{method} returned {returned!r}, not a pair (state, rows).", "output")
        return returned[0], _rows(returned[1])

    def call(self, method: str, *arguments: Any, may_change: int = 0) -> Any:
        """Call a method, which must leave all but its first `may_change` arguments as they were."""
        watched = arguments[may_change:]
        before = _copy(watched)
        function = self._function() if self.is_function else getattr(self.module, method)
        try:
            returned = function(*arguments)
            if method in ("step", "on_timer") and isinstance(returned, tuple):
                returned = tuple(map(_drain, returned))
            returned = _drain(returned)
        except Exception as error:
            raise Broken(f"{method} raised {type(error).__name__}: {error}") from error
        for position, (old, new) in enumerate(zip(before, watched, strict=True)):
            if not agree(old, new):
                is_state = method in ("step", "on_timer", "next_timer") and position == 0
                what, law = ("its state", "state") if is_state else ("its input", "input")
                what, law = ("`other`", "other") if method == "merge" else (what, law)
                raise Broken(f"{method} changed {what} from {old!r} to {new!r}.", law)
        if returned is None and method != "create_state" and lacks_return(function):
            law = "state" if method in ("add", "remove", "merge") else "output"
            raise Broken(f"{method} returned None, because it has no `return`.", law)
        return returned

    @property
    def _window_argument(self) -> tuple[Window, ...]:
        return (self.window,) if self.module.time_sensitive else ()

    def _hand_over(self, inputs: list[Any]) -> Any:
        inputs = copy.deepcopy(inputs)
        if self.module.time_sensitive:
            inputs = [self._clipped(event) for event in inputs]
        in_columns = self.loaded.in_columns and inputs and not batched_method(self.module)
        return window_input(self.loaded, inputs) if in_columns else inputs

    def _clipped(self, event: Event) -> Event:
        start = max(event.start, self.window.start) if self.clip in ("full", "left") else event.start
        end = min(event.end, self.window.end) if self.clip in ("full", "right") else event.end
        return Event(start, end, event.payload)

    def _collect(self, result: Any) -> Any:
        if not isinstance(self.module, Operator):
            return plain(result)
        try:
            return _rows(listed_rows(result, list(self.loaded.output or self.module.reads or ())))
        except ValueError as error:
            raise Broken(f"It gave {result!r}, but {error}", "output") from None

    def _apply_function(self, inputs: list[Any]) -> list[Any]:
        if not self.loaded.in_columns:
            calls = [each if isinstance(each, tuple) else (each,) for each in copy.deepcopy(inputs)]
            return [plain(self.call(self.loaded.name, *arguments)) for arguments in calls]
        returned = self.call(self.loaded.name, *function_input(self.loaded, inputs))
        with contextlib.suppress(TypeError, ValueError):
            if len(results := listed_results(returned, self.loaded.output)) == len(inputs):
                return list(map(plain, results))
        raise Broken(f"It returned {returned!r}, not an array with one value for each row.", "output")


def _copy(value: Any) -> Any:
    try:
        return copy.deepcopy(value)
    except Exception as error:
        raise Broken(f"{value!r} can't be pickled: {error}", "state") from error


def _drain(returned: Any) -> Any:
    """Run a generator now, so that its errors and side effects are laid at the right method."""
    return list(returned) if isinstance(returned, Iterator) else returned


def _rows(returned: Any) -> RowList:
    if isinstance(as_mapping(returned), Mapping | str) or not hasattr(returned, "__iter__"):
        raise Broken(f"It gave {returned!r} where a list of rows belongs.", "output")
    return RowList(map(plain, returned))
