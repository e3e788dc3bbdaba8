"""Turn however a query names a module into something that the engine can call."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from udm.annotations import signature_of
from udm.batching import batched_method
from udm.entries import identify
from udm.errors import ModuleError, suggest
from udm.frames import DICT, MATRIX, Form, input_forms
from udm.functions import UDF, is_function
from udm.modules import Aggregate, Fold, Module, Operator
from udm.outputs import output_of
from udm.properties import check_properties
from udm.repository import Repository, default_repository
from udm.setups import setup_key, setup_of
from udm.windows import ContextAwareWindow, ContextFreeWindow

_KINDS = (UDF, Aggregate, Operator, Fold, ContextFreeWindow, ContextAwareWindow)


@attrs.frozen
class Loaded:
    """A module that is ready to call: an instance or a function, and its result type."""

    name: str
    version: str | None
    module: Any
    output: Any
    tells_output: bool
    """Whether `output` is declared or annotated, and not just the default."""
    forms: tuple[Form | None, ...]
    """The frames or series that its annotations ask for."""
    params: Mapping[str, Any] | None
    """`None` if it was given as an instance."""
    setup_key: str | None

    @property
    def in_columns(self) -> bool:
        """Whether it is handed columns. Annotating its input as a frame or a series says so too."""
        return _in_columns(self.module, self.forms)

    def window_form(self, *, takes_payloads: bool) -> Form | None:
        """The form of an aggregate's or operator's input, unless that is lists, or arrays one by one."""
        form = self.forms[0] if self.forms and self.in_columns else None
        return None if form == DICT or (form == MATRIX and not takes_payloads) else form

    @property
    def with_parameters(self) -> Callable[..., Any]:
        """A function with its parameters, or the `__call__` of a `UDF` that has not been set up."""
        function: Callable[..., Any] = self.module.__call__ if isinstance(self.module, UDF) else self.module
        return functools.partial(function, **self.params) if self.params and function is self.module else function

    def function_getter(self) -> Callable[[], Callable[..., Any]]:
        """Return what gives the function to call, after any set-up. That is kept for as long as the getter is."""
        if self.setup_key is None:
            return lambda: self.with_parameters
        return setup_of(self.name, self.module, self.params, self.setup_key).function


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
        if params:
            raise ModuleError(
                f"Module {name!r} is already an instance, so it takes no parameters ({', '.join(params)}). "
                "Pass them to its constructor, or pass the class."
            )
    elif callable(target) and not isinstance(target, type):
        module = target
        _check_parameters(target, params, name, takes_columns=True)
    else:
        raise ModuleError(
            f"{target!r} is not a module. Give a subclass or an instance of udm.UDA, udm.UDO or another "
            "of udm's base classes, a function, or a registered name."
        )
    check_properties(module, name)
    forms = () if batched_method(module) else input_forms(module)
    given = None if isinstance(target, Module) else dict(params)
    told = output_of(module, name, in_columns=_in_columns(module, forms))
    output = float if told is None and (is_function(module) or isinstance(module, Aggregate)) else told
    return Loaded(name, version, module, output, told is not None, forms, given, setup_key(module, given))


def _in_columns(module: Any, forms: tuple[Form | None, ...]) -> bool:
    return bool(getattr(module, "vectorized", False)) or any(
        form and (form.is_frame or form.is_series) for form in forms[:1]
    )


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


def _check_parameters(target: Any, params: Mapping[str, Any], name: str, *, takes_columns: bool = False) -> None:
    declared = signature_of(target).parameters.values()
    named = {each.name: each for each in declared if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}
    listing = ", ".join(str(each.replace(annotation=each.empty)) for each in named.values())
    takes = f"Its parameters are: {listing}." if named else "It takes none."
    if not any(each.kind is each.VAR_KEYWORD for each in declared):
        for given in params:
            if given not in named:
                raise ModuleError(f"Module {name!r} has no parameter {given!r}.{suggest(given, named)} {takes}")
    needed = [each for each in named.values() if not takes_columns or each.kind is each.KEYWORD_ONLY]
    missing = [repr(each.name) for each in needed if each.default is each.empty and each.name not in params]
    if missing:
        raise ModuleError(f"Module {name!r} needs a value for {' and '.join(missing)}. {takes}")
