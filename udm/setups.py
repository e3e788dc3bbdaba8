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
        self._ready: dict[int, Callable[..., Any]] = {}  # by process, since a fork must not share a connection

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
                self._ready[os.getpid()] = instance.__call__
        with _lock:
            _recent[self] = None
            _recent.move_to_end(self)
            if len(_recent) > KEPT_UNUSED:
                _recent.popitem(last=False)
        return self._ready[os.getpid()]


_setups = weakref.WeakValueDictionary[tuple[type, str], Setup]()
_recent = OrderedDict[Setup, None]()
_lock = threading.Lock()


def setup_key(module: Any, params: Mapping[str, Any] | None) -> str | None:
    """Return what tells this set-up from others of its class, or `None` if the module has no `setup`.

    `params` is `None` for a module that the query gave as an instance. The key travels with the plan.
    """
    if not isinstance(module, UDF) or type(module).setup is UDF.setup:
        return None
    import cloudpickle  # importing udm stays light

    try:
        given = object.__getstate__(module) if params is None else sorted(params.items())
        return hashlib.sha256(cloudpickle.dumps(given)).hexdigest()
    except Exception:  # such a module stays in this process, where its identity will do
        given = vars(module) if params is None else params
        return repr([(name, id(value)) for name, value in sorted(given.items())])


def setup_of(name: str, module: UDF, params: Mapping[str, Any] | None, key: str) -> Setup:
    """Return this process's set-up for the module, which runs only once its function is asked for."""
    create = functools.partial(_copy, module) if params is None else functools.partial(type(module), **params)
    with _lock:
        return _setups.setdefault((type(module), key), Setup(name, create))


def _copy(instance: UDF) -> UDF:
    """Deep where it can be, since `setup` may fill a dict that `__init__` made."""
    twin = copy.copy(instance)
    for name, value in getattr(instance, "__dict__", {}).items():
        with contextlib.suppress(Exception):
            vars(twin)[name] = copy.deepcopy(value, {id(instance): twin})
    return twin
