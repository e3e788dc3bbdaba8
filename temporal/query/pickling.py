"""Pickles of a module's state, in which classes and functions are names, so that restored state runs today's code.

What cannot be imported, such as a local class or one that was shipped by value, is looked for among the definitions
that the module's own code and attributes lead to.
"""

import contextlib
import functools
import gc
import io
import itertools
import pickle
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn, Protocol

import cloudpickle

from temporal.model.errors import SnapshotError

_PROTOCOL, _ITEMS_SEARCHED = 5, 1000
_HEAP_TYPE = 1 << 9  # the flag of a class that Python code made


class NamedModule(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def module(self) -> Any: ...


def pickled(state: object, owner: NamedModule) -> bytes:
    """Pickles a module's state. Only what a user's module made is ever pickled."""
    buffer = io.BytesIO()
    try:
        _Pickler(buffer, _Definitions(owner.module)).dump(state)
    except Exception as error:
        raise SnapshotError(
            f"The state of module {owner.name!r} cannot be saved: {error}. Keep it picklable."
        ) from error
    return buffer.getvalue()


def unpickled(data: bytes, owner: NamedModule) -> Any:
    try:
        return _Unpickler(data, _Definitions(owner.module)).load()
    except Exception as error:
        raise SnapshotError(f"The state of module {owner.name!r} cannot be restored: {error}.") from error


class _Code(NamedTuple):
    """A function that another defines anew at each call, such as a lambda."""

    code: types.CodeType
    namespace: dict[str, Any]


class _Definitions:
    """The classes and functions that a module leads to, by name. A name that recurs has `#2`, `#3` and so on."""

    def __init__(self, module: object) -> None:
        self._module = module

    @functools.cached_property
    def by_name(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        waiting, seen, own = [self._module], set(), type(self._module).__module__
        for part in waiting:
            is_code = isinstance(part, type | types.FunctionType)
            if id(part) in seen or (is_code and part.__module__ != own and _is_library(part)):
                continue
            seen.add(id(part))
            for name, definition in _defined_by(part):
                names = itertools.chain([name], (f"{name}#{number}" for number in itertools.count(2)))
                found[next(each for each in names if each not in found)] = definition
            waiting += _parts(part)
        return found

    def name_of(self, definition: object) -> str | None:
        known = ((name, each.code if isinstance(each, _Code) else each) for name, each in self.by_name.items())
        return next((name for name, each in known if each is definition), None)

    def find(self, name: str) -> Any:
        return self.by_name[name] if name in self.by_name else _missing(name)

    def function(self, name: str, closure: tuple[Any, ...], defaults: Any, keyword_defaults: Any) -> Any:
        found = self.find(name)
        if isinstance(found, _Code):
            found = types.FunctionType(*found, None, defaults, tuple(map(types.CellType, closure)))
            found.__kwdefaults__ = keyword_defaults
        return found


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, definitions: _Definitions) -> None:
        super().__init__(file, _PROTOCOL)
        self._definitions = definitions

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, type | types.FunctionType | types.CodeType) or _is_importable(value):
            return NotImplemented
        if isinstance(value, type) and value.__module__ == "builtins" and not value.__flags__ & _HEAP_TYPE:
            return super().reducer_override(value)
        if not isinstance(value, types.CodeType) and (name := self._definitions.name_of(value)):
            return stored_definition, (name,)
        if isinstance(value, types.FunctionType) and (name := self._definitions.name_of(value.__code__)):
            closure = tuple(cell.cell_contents for cell in value.__closure__ or ())
            return stored_function, (name, closure, value.__defaults__, value.__kwdefaults__)
        raise pickle.PicklingError(f"{value!r} could not be found again by its name. Define it at the top of a file")


class _Unpickler(pickle.Unpickler):
    """Also reads format 1's classes and functions, which cloudpickle stored by value, ignoring their bytecode."""

    def __init__(self, data: bytes, definitions: _Definitions) -> None:
        super().__init__(io.BytesIO(data))
        self._definitions = definitions

    def find_class(self, module: str, name: str) -> Any:
        if name in ("stored_definition", "stored_function"):
            return self._definitions.find if name == "stored_definition" else self._definitions.function
        if "cloudpickle" in module.split(".") and name in self._by_value:
            return self._by_value[name]
        try:
            return super().find_class(module, name)
        except (ImportError, AttributeError):
            return self._definitions.find(name if name in self._definitions.by_name else name.rpartition(".")[2])

    @property
    def _by_value(self) -> dict[str, Callable[..., Any]]:
        return {
            "_make_skeleton_class": lambda _, name, bases, body, *rest: self._class(body.get("__module__"), name),
            "_make_skeleton_enum": lambda _, name, qualname, members, module, *rest: self._class(module, qualname),
            "_class_setstate": _ignore,
            "_builtin_type": lambda name: _ignore if name == "CodeType" else getattr(types, name, type),
            "_make_function": lambda *_: functools.partial(_missing, "a function"),
            "_function_setstate": self._point_to_todays,
        }

    def _class(self, module: str | None, name: str) -> Any:
        return self._definitions.by_name.get(name) or self.find_class(module or "__main__", name)

    def _point_to_todays(self, placeholder: Any, state: tuple[Any, dict[str, Any]]) -> None:
        """The methods of a stored class come here too, so a function that is gone fails only if it is called."""
        slots, known = state[1], self._definitions.by_name
        name, target = slots["__qualname__"], functools.partial(_missing, slots["__qualname__"])
        if name in known and f"{name}#2" not in known:
            with contextlib.suppress(ValueError):  # today's has other free variables
                closure = tuple(cell.cell_contents for cell in slots["__closure__"] or ())
                target = self._definitions.function(name, closure, slots["__defaults__"], slots["__kwdefaults__"])
        placeholder.__setstate__((target, (), {}, None))


def stored_definition(name: str) -> NoReturn:
    """Stands in a pickle for `_Definitions.find`. Stored state has its name."""
    _missing(name)


def stored_function(name: str, *parts: object) -> NoReturn:
    """Stands in a pickle for `_Definitions.function`. Stored state has its name."""
    _missing(name)


def _missing(name: str, *arguments: object, **options: object) -> NoReturn:
    raise SnapshotError(f"it needs {name!r}, which is not defined any more. Define it again under that name")


def _ignore(*arguments: object) -> None:
    pass


def _is_importable(definition: Any) -> bool:
    try:
        path = definition.__qualname__.split(".")
        return functools.reduce(getattr, path, sys.modules[definition.__module__]) is definition
    except (KeyError, AttributeError):
        return False


def _is_library(definition: Any) -> bool:
    """Whether it belongs to Python or an installed package, where the search ends."""
    module = sys.modules.get(definition.__module__)
    if module is None or module.__name__ == "__main__":
        return False
    package = module.__name__.partition(".")[0]
    return package in (*sys.stdlib_module_names, "udm", "temporal") or "-packages" in str(vars(module).get("__file__"))


def _defined_by(part: object) -> Iterator[tuple[str, object]]:
    """A class goes by its plain name, since one that was shipped by value has no other."""
    if isinstance(part, type):
        yield part.__name__, part
    elif isinstance(part, types.FunctionType):
        yield part.__qualname__, part
        for name, code in _inner_code(part.__qualname__, part.__code__):
            yield name, _Code(code, part.__globals__)


def _inner_code(name: str, code: types.CodeType) -> Iterator[tuple[str, types.CodeType]]:
    for inner in (each for each in code.co_consts if isinstance(each, types.CodeType)):
        # Only some Pythons give a comprehension code of its own.
        inner_name = name if inner.co_name.endswith("comp>") else f"{name}.<locals>.{inner.co_name}"
        yield from [(inner_name, inner)] if inner_name != name else []
        yield from _inner_code(inner_name, inner)


def _parts(part: Any) -> list[Any]:
    """What a value refers to."""
    if isinstance(part, types.FunctionType):
        codes = [part.__code__, *(code for _, code in _inner_code("", part.__code__))]
        named = [part.__globals__.get(name) for code in codes for name in code.co_names]
        return [*named, *gc.get_referents(*part.__closure__ or ()), part.__defaults__, part.__kwdefaults__]
    if isinstance(part, type):
        return [*(member for _, member in sorted(vars(part).items())), *part.__bases__]
    if isinstance(part, types.ModuleType):
        return []
    inside = part.values() if isinstance(part, dict) else gc.get_referents(part)
    return [type(part), *itertools.islice(inside, _ITEMS_SEARCHED)]
