"""Runs a UDF's `setup` at most once in each process, on an instance that no plan refers to.

Plans are pickled and their modules' attributes compared, so the instance in a plan is never set up. Every task, restore
and widening builds its operators anew, so the instances that are set up are found again by class and parameters.
"""

import contextlib
import copy
import functools
import hashlib
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

from udm.errors import SetupError
from udm.functions import UDF

KEPT_UNUSED = 16
"""How many set-ups outlive their queries. Without a limit, a search over parameters would keep every model."""


class Setup:
    """One class with one set of parameters, in this process."""

    def __init__(self, name: str, create: Callable[[], UDF]) -> None:
        self._name, self._create, self._lock = name, create, threading.Lock()
        self._ready: dict[int, UDF] = {}  # by process, since a fork must not share a connection

    def function(self) -> Callable[..., Any]:
        """Return the `__call__` of the instance, setting it up first if need be. A failure is not remembered."""
        with self._lock:
            if os.getpid() not in self._ready:
                try:
                    (instance := self._create()).setup()
                except Exception as error:
                    raise SetupError(
                        f"Module {self._name!r} raised {type(error).__name__} in its setup: {error}"
                    ) from error
                self._ready[os.getpid()] = instance
        with _lock:
            _recent[self] = None
            _recent.move_to_end(self)
            if len(_recent) > KEPT_UNUSED:
                _recent.popitem(last=False)
        # Looked up each time, since a class that comes by value gets its methods and their globals with each task.
        return self._ready[os.getpid()].__call__


_setups = weakref.WeakValueDictionary[tuple[type, str], Setup]()
_recent = OrderedDict[Setup, None]()
_lock = threading.Lock()


def setup_key(module: Any, params: Mapping[str, Any] | None) -> str | None:
    """Return what tells this set-up from others of its class, or `None` if the module has no `setup`.

    `params` is `None` for a module that the query gave as an instance. The key travels with the plan.
    """
    if not isinstance(module, UDF) or type(module).setup is UDF.setup:
        return None
    given = _attributes(module) if params is None else params
    return repr([params is None, *((name, _digest(given[name])) for name in sorted(given))])


def setup_of(name: str, module: UDF, params: Mapping[str, Any] | None, key: str) -> Setup:
    """Return this process's set-up for the module, which runs only once its function is asked for."""
    if params is None:
        create = functools.partial(_copy, type(module), _attributes(module))
    else:
        create = functools.partial(type(module), **params)
    with _lock:
        return _setups.setdefault((type(module), key), Setup(name, create))


def _digest(value: Any) -> str | int:
    """What cannot be pickled stays in this process, where its `Setup` keeps its id from being used again."""
    import cloudpickle  # importing udm stays light

    try:
        return hashlib.sha256(cloudpickle.dumps(value)).hexdigest()
    except Exception:
        return id(value)


def _attributes(instance: UDF) -> dict[str, Any]:
    state: Any = object.__getstate__(instance)  # with slots, a pair
    return {
        name: value for part in (state if type(state) is tuple else [state]) for name, value in (part or {}).items()
    }


def _copy(kind: type[UDF], attributes: Mapping[str, Any]) -> UDF:
    """Deep where it can be, since `setup` may fill a dict that `__init__` made."""
    twin = object.__new__(kind)
    for name, value in attributes.items():
        with contextlib.suppress(Exception):
            value = copy.deepcopy(value)
        object.__setattr__(twin, name, value)
    return twin
