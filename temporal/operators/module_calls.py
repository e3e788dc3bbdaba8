"""Calls to a user's module, checked for the slips that would otherwise give wrong results in silence.

A slip raises `ContractError`, which the caller reports with the module's name and the window, as it does any
exception of the module's own.
"""

import contextlib
import io
import itertools
import pickle
import types
from collections.abc import Callable, Iterator
from typing import Any

import udm
import udm.modules
from temporal.operators.outputs import as_step
from temporal.operators.user_code import SCALARS, ContractError
from udm.bytecode import lacks_return
from udm.comparing import RowList, agree

Method = Callable[..., Any]

# Looking for an edit means pickling the arguments twice, so it has a budget, counted in pickled bytes. It pays for
# the first 2,000 or so calls on small arguments, and then for about one in 500.
_FIRST_BUDGET = 2 << 20
_BUDGET_PER_CALL = 2


def returning(method: Method, name: str) -> Method:
    """Wraps a method to refuse None if it has no `return` at all. Otherwise None is a fair result or state."""
    if not lacks_return(method):
        return method

    def call(*arguments: Any) -> Any:
        if (result := method(*arguments)) is None:
            raise ContractError(f"{name} returned None, because it has no `return`.")
        return result

    return call


class EditWatch:
    """Looks for edits to a method's `watched` arguments, in as many calls as the budget allows.

    `methods` yields what to use for each call, which is mostly the bare method, so a loop pays for checks only.
    """

    cost_of_a_check = 1024

    def __init__(self, method: Method, name: str, mend: str, *, watched: slice) -> None:
        self._method, self._watched, self._budget = method, watched, _FIRST_BUDGET
        self._name, self._complaint = name, f"{name} changed its argument. {mend}"
        self.methods = itertools.chain.from_iterable(self._stretches())

    def call(self, *arguments: Any) -> Any:
        return next(self.methods)(*arguments)

    def _stretches(self) -> Iterator[Iterator[Method]]:
        while True:
            unchecked = max(-self._budget // _BUDGET_PER_CALL, 0)
            self._budget += unchecked * _BUDGET_PER_CALL - self.cost_of_a_check
            yield itertools.repeat(self._method, unchecked)
            yield itertools.repeat(self._checked, 1)

    def _checked(self, *arguments: Any) -> Any:
        if SCALARS.issuperset(map(type, watched := arguments[self._watched])):
            return self._method(*arguments)
        self._budget -= len(before := _image(watched))
        result = self._returned(self._method(*arguments))
        if _image(watched) != before:
            self._edited(result, arguments)
        return result

    def _returned(self, result: Any) -> Any:
        return result

    def _edited(self, result: Any, arguments: tuple[Any, ...]) -> None:
        raise ContractError(self._complaint)


def combine(module: udm.AlgebraicUDA) -> Iterator[Method]:
    mend = "Other windows share that partial result, so return a new one, such as a + b."
    return EditWatch(returning(module.combine, "combine"), "combine", mend, watched=slice(2)).methods


def invert(module: Any) -> Iterator[Method]:
    mend = "Other windows share that partial result, so return a new one, such as whole - first."
    return EditWatch(returning(module.invert, "invert"), "invert", mend, watched=slice(2)).methods


def lower(module: udm.AlgebraicUDA) -> Iterator[Method]:
    mend = "Other windows share that partial result, so work on a copy."
    return EditWatch(returning(module.lower, "lower"), "lower", mend, watched=slice(1)).methods


def step(module: udm.modules.Fold, name: str = "step") -> Iterator[Method]:
    # Each call has a payload of its own, so an edit to that does no harm.
    mend = "A late event is replayed from that state, so copy it and return the copy."
    return _StepWatch(getattr(module, name), name, mend, watched=slice(1)).methods


class _StepWatch(EditWatch):
    def _returned(self, result: Any) -> Any:
        return as_step(result, self._name)  # a generator of rows must run while the state is watched


class StateCalls(EditWatch):
    """An incremental or mergeable module's methods. `window` is empty, or holds the window of a time-sensitive one.

    `results` yields its `compute_result`, which may tidy the state, but must then give the same result again.
    """

    def __init__(self, module: Any, finish: Callable[[Any], Any]) -> None:
        super().__init__(returning(module.compute_result, "compute_result"), "compute_result", "", watched=slice(1))
        self._module, self._finish, self.results = module, finish, self.methods
        self.add = returning(module.add, "add")
        self._states_made = 0
        self._first_state: tuple[bytes, tuple[udm.Window, ...]] = b"", ()

    def create_state(self, *window: udm.Window) -> Any:
        state = self._module.create_state(*window)
        self._states_made += 1
        if self._states_made == 1:
            self._first_state = _image(state), window
        elif self._states_made == 2 and _image(state) != self._first_state[0]:
            self._require_new_states()
        return state

    def update(self, name: str, state: Any, values: Any, *window: udm.Window) -> Any:
        """Calls `add` or `remove`."""
        if (state := getattr(self, name)(state, values, *window)) is None:
            self.require_no_state(name, *window)
        return state

    def require_no_state(self, name: str, *window: udm.Window) -> None:
        """For an `add`, `remove` or `merge` that returned None, which only a state that began so may be."""
        if self._module.create_state(*window) is not None:
            raise ContractError(f"{name} returned None, but must return the state.")

    def _returned(self, result: Any) -> Any:
        return self._finish(result)  # a generator touches the state only when it is read

    def _edited(self, result: Any, arguments: tuple[Any, ...]) -> None:
        shape = RowList if isinstance(self._module, udm.modules.Operator) else lambda result: result
        with contextlib.suppress(Exception):
            if agree(shape(result), shape(self._finish(self._method(*arguments))), relative=1e-9):
                return
        raise ContractError("compute_result used up its state, which later windows need. Work on a copy.")

    def _require_new_states(self) -> None:
        first, window = self._first_state
        now, again = (_image(self._module.create_state(*window)) for _ in range(2))
        if first != now == again:  # states that differ every time, as by a random seed, show nothing
            raise ContractError("create_state returned a state that another window has changed. Make a new one.")


class IncrementalCalls(StateCalls):
    def __init__(self, module: Any, finish: Callable[[Any], Any]) -> None:
        super().__init__(module, finish)
        self.remove = returning(module.remove, "remove")


def _image(value: Any) -> bytes:
    """Bytes that change when the value does. What cannot be pickled is left out, with all that follows it."""
    buffer = io.BytesIO()
    with contextlib.suppress(Exception):
        _ImagePickler(buffer, pickle.HIGHEST_PROTOCOL).dump(value)
    return buffer.getvalue()


class _ImagePickler(pickle.Pickler):
    """Writes code as its address, since a local class or a lambda has no name to be pickled by."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | types.FunctionType | types.ModuleType | udm.Module) and value is not int:
            return int, (id(value),)
        return NotImplemented
