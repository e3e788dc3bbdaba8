"""How a plan refers to a user's module."""

import datetime
import decimal
import enum
import pathlib
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

import udm
from temporal.query.parameters import attributes_of, collection_text, parameters_of
from udm.functions import is_function
from udm.loading import Loaded, load

_NUMBERS = (bool, int, float, decimal.Decimal, np.generic)
_TIMES = (datetime.date, datetime.time, datetime.timedelta)
_PLAIN = (type(None), str, bytes, enum.Enum, pathlib.PurePath, *_NUMBERS, *_TIMES)
"""Types whose `repr` tells the whole value."""


@attrs.frozen(eq=False)
class ModuleRef:
    """A class, instance, function or registered name, with its parameters. `resolved` loads it."""

    target: Any
    params: Mapping[str, Any] = attrs.field(factory=dict)
    _loaded: Loaded | None = None
    parameters: Mapping[str, str] = attrs.field(factory=dict)
    """Once it is resolved: its parameters, or an instance's attributes, by value."""
    versions: Mapping[str | None, Any] = attrs.field(factory=dict)
    """For a function: its other versions in the repository, since each retracts the events that it has served."""

    def resolved(self, repository: udm.Repository | None) -> "ModuleRef":
        if self._loaded:
            return self
        given = parameters_of(self, self.params)
        loaded = load(self.target, self.params, repository)
        if loaded.module is self.target:
            given |= parameters_of(self.target, attributes_of(self.target))
        repository = udm.default_repository if repository is None else repository
        entries = repository.versions(loaded.name) if loaded.version and is_function(loaded.module) else []
        others = {each.version: each.target for each in entries if each.version != loaded.version}
        return ModuleRef(self.target, self.params, loaded, given, others)

    def at_version(self, version: str | None) -> "ModuleRef | None":
        """The same function as it is in that version, if the repository has it."""
        if version not in self.versions:
            return self if version == self.loaded.version else None
        return ModuleRef(self.versions[version], self.params).resolved(udm.Repository())

    @property
    def loaded(self) -> Loaded:
        assert self._loaded is not None, "a plan is resolved before it is optimized or run"
        return self._loaded

    @property
    def module(self) -> Any:
        return self.loaded.module

    @property
    def name(self) -> str:
        if self._loaded:
            return self._loaded.name
        if isinstance(self.target, str):
            return self.target
        return getattr(self.target, "__name__", type(self.target).__name__)

    def show(self, *arguments: object) -> str:
        params = [f"{name}={stable_text(value)}" for name, value in sorted(self.params.items())]
        return f"{self.name}({', '.join([*map(str, arguments), *params])})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ModuleRef) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> object:
        """Equal plans share operators, so a resolved name counts with the code that it stood for at the time."""
        written = _identity(self.target), _identity(sorted(self.params.items()))
        if self._loaded is None:
            return written
        module = self._loaded.module
        return written, self._loaded.version, id(type(module) if isinstance(module, udm.Module) else module)


def _identity(value: object) -> object:
    """Plain values count by value. Anything else may hide state, so it equals only itself."""
    if isinstance(value, list | tuple):
        return type(value), tuple(map(_identity, value))
    return repr(value) if isinstance(value, _PLAIN) else id(value)


def stable_text(value: object) -> str:
    """Like `repr`, but the same in every process: no addresses, and sets in order."""
    if isinstance(value, _PLAIN):
        return repr(value)
    return collection_text(value, stable_text) or f"<{getattr(value, '__name__', type(value).__name__)}>"
