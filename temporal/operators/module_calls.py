"""Calls to a user's module, checked for the slips that would otherwise give wrong results in silence.

A slip raises `ContractError`, which the caller reports with the module's name and the window, as it does any
exception of the module's own.
"""

import contextlib
import io
import pickle
import types
from collections.abc import Callable
from typing import Any

import udm
import udm.modules
from temporal.operators.outputs import as_list
from temporal.operators.user_code import ContractError
from udm.bytecode import lacks_return
from udm.comparing import Rows, agree

Method = Callable[..., Any]

# Looking for an edit means pickling the arguments twice, so it has a budget, counted in pickled bytes. It pays for
# the first 2,000 or so calls on small arguments, and then for about one in 500.
_FIRST_BUDGET = 2 << 20
_COST_OF_A_CHECK = 1024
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
    """Calls a method, and refuses an edit to its first `watched` arguments, in as many calls as the budget allows."""

    def __init__(self, method: Method, name: str, mend: str, *, watched: int) -> None:
        self._method, self._watched, self._budget = method, watched, _FIRST_BUDGET
        self._complaint = f"{name} changed its argument. {mend}"

    def for_calls(self, count: int) -> Method:
        """What to call the next `count` times. It is the bare method if none of those calls would be checked."""
        if self._budget + count * _BUDGET_PER_CALL >= 0:
            return self.call
        self._budget += count * _BUDGET_PER_CALL
        return self._method

    def call(self, *arguments: Any) -> Any:
        self._budget += _BUDGET_PER_CALL
        if self._budget < 0:
            return self._method(*arguments)
        before = _image(arguments[: self._watched])
        self._budget -= len(before) + _COST_OF_A_CHECK
        result = self._method(*arguments)
        if _image(arguments[: self._watched]) != before:
            raise ContractError(self._complaint)
        return result


def combine(module: udm.AlgebraicUDA) -> EditWatch:
    mend = "Other windows share that partial result, so return a new one, such as a + b."
    return EditWatch(returning(module.combine, "combine"), "combine", mend, watched=2)


def lower(module: udm.AlgebraicUDA) -> Method:
    mend = "Other windows share that partial result, so work on a copy."
    return EditWatch(returning(module.lower, "lower"), "lower", mend, watched=1).call


def step(module: udm.Scan) -> Method:
    """Wraps a scan's `step`, to give the next state and a list of copied rows."""

    def call(state: Any, payload: dict[str, Any]) -> tuple[Any, list[Any]]:
        returned = module.step(state, payload)
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise ContractError(f"step returned {repr(returned)[:200]}, but must return a pair (state, rows).")
        return returned[0], as_list(returned[1])

    # Each call has a payload of its own, so an edit to that does no harm.
    mend = "A late event is replayed from that state, so copy it and return the copy."
    return EditWatch(call, "step", mend, watched=1).call


class IncrementalCalls:
    """An incremental module's methods. `window` is empty, or holds the window of a time-sensitive one."""

    def __init__(self, module: Any, finish: Callable[[Any], Any]) -> None:
        self._module, self._finish = module, finish
        self.add, self.remove = self._update("add"), self._update("remove")
        self._compute = returning(module.compute_result, "compute_result")
        self._states_made, self._budget = 0, _FIRST_BUDGET
        self._first_state: tuple[bytes, tuple[udm.Window, ...]] = b"", ()

    def create_state(self, *window: udm.Window) -> Any:
        state = self._module.create_state(*window)
        self._states_made += 1
        if self._states_made == 1:
            self._first_state = _image(state), window
        elif self._states_made == 2 and _image(state) != self._first_state[0]:
            self._require_new_states()
        return state

    def result(self, state: Any, *window: udm.Window) -> Any:
        """The finished result. `compute_result` may tidy the state, but must then give the same result again."""
        self._budget += _BUDGET_PER_CALL
        if self._budget < 0:
            return self._finish(self._compute(state, *window))
        before = _image(state)
        self._budget -= len(before) + _COST_OF_A_CHECK
        result = self._finish(self._compute(state, *window))
        if _image(state) != before and not self._repeats(result, state, window):
            raise ContractError("compute_result used up its state, which later windows need. Work on a copy.")
        return result

    def _repeats(self, result: Any, state: Any, window: tuple[udm.Window, ...]) -> bool:
        try:
            again = self._finish(self._compute(state, *window))
        except Exception:
            return False
        if isinstance(self._module, udm.modules.Operator):
            result, again = Rows(result), Rows(again)
        return agree(result, again, relative=1e-9)

    def _update(self, name: str) -> Method:
        method = returning(getattr(self._module, name), name)

        def call(state: Any, values: Any, *window: udm.Window) -> Any:
            state = method(state, values, *window)
            if state is None and self._module.create_state(*window) is not None:
                raise ContractError(f"{name} returned None, but must return the state.")
            return state

        return call

    def _require_new_states(self) -> None:
        first, window = self._first_state
        now, again = (_image(self._module.create_state(*window)) for _ in range(2))
        if first != now == again:  # states that differ every time, as by a random seed, show nothing
            raise ContractError("create_state returned a state that another window has changed. Make a new one.")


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
