"""Turn however a query names a module into something that the engine can call."""

import inspect
from collections.abc import Mapping
from typing import Any

import attrs

from udm.entries import identify
from udm.errors import ModuleError, suggest
from udm.modules import Aggregate, Fold, Module, Operator
from udm.outputs import output_of
from udm.properties import check_properties
from udm.repository import Repository, default_repository
from udm.windows import ContextAwareWindow, ContextFreeWindow

_KINDS = (Aggregate, Operator, Fold, ContextFreeWindow, ContextAwareWindow)


@attrs.frozen
class Loaded:
    """A module that is ready to call: an instance or a function, and its result type."""

    name: str
    version: str | None
    module: Any
    output: Any


def load(target: Any, params: Mapping[str, Any], repository: Repository | None = None) -> Loaded:
    """Resolve a class, an instance, a function, `"name"` or `"name@version"`, and apply `params`."""
    if isinstance(target, str):
        entry = (default_repository if repository is None else repository).get(target)
        name, version, target = entry.name, entry.version, entry.target
    else:
        name, version = identify(type(target) if isinstance(target, Module) else target)

    if isinstance(target, type) and issubclass(target, _KINDS):
        module = _instantiate(target, params, name)
    elif isinstance(target, _KINDS):
        module = target
        _refuse(params, name, "is already an instance", "Pass them to its constructor, or pass the class.")
    elif callable(target) and not isinstance(target, type):
        module = target
        _refuse(params, name, "is a function", "Pass constants among its arguments.")
    else:
        raise ModuleError(
            f"{target!r} is not a module. Give a subclass or an instance of udm.UDA, udm.UDO or another "
            "of udm's base classes, a function, or a registered name."
        )
    check_properties(module, name)
    return Loaded(name, version, module, output_of(module, name))


def _refuse(params: Mapping[str, Any], name: str, reason: str, mend: str) -> None:
    if params:
        raise ModuleError(f"Module {name!r} {reason}, so it takes no parameters ({', '.join(params)}). {mend}")


def _instantiate(cls: type[Module], params: Mapping[str, Any], name: str) -> Any:
    if cls.__abstractmethods__:
        raise ModuleError(f"Module {name!r} must define {', '.join(sorted(cls.__abstractmethods__))}.")
    _check_parameters(cls, params, name)
    try:
        return cls(**params)
    except Exception as error:
        given = ", ".join(f"{key}={value!r}" for key, value in params.items()) or "no parameters"
        cause = error if isinstance(error, ModuleError) else f"{type(error).__name__}: {error}"
        raise ModuleError(f"Module {name!r} can't be created with {given}: {cause}") from error


def _check_parameters(cls: type[Module], params: Mapping[str, Any], name: str) -> None:
    declared = inspect.signature(cls).parameters.values()
    named = {each.name: each for each in declared if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}
    listing = ", ".join(str(each.replace(annotation=each.empty)) for each in named.values())
    takes = f"Its parameters are: {listing}." if named else "It takes none."
    if not any(each.kind is each.VAR_KEYWORD for each in declared):
        for given in params:
            if given not in named:
                raise ModuleError(f"Module {name!r} has no parameter {given!r}.{suggest(given, named)} {takes}")
    missing = [repr(key) for key, each in named.items() if each.default is each.empty and key not in params]
    if missing:
        raise ModuleError(f"Module {name!r} needs a value for {' and '.join(missing)}. {takes}")
