"""What a repository knows about one module: its name, version, description and parameters."""

import inspect
import re
from collections.abc import Callable
from typing import Any

import attrs

from udm.errors import RepositoryError
from udm.functions import UDF, Target, declare
from udm.modules import Module
from udm.windows import WindowType

_NAME = re.compile(r"[^\s@]+")
_VERSION = re.compile(r"[0-9]+(\.[0-9]+)*")


@attrs.frozen
class Entry:
    """A registered module, as a `Repository` lists it."""

    name: str
    """The name that queries know it by."""
    version: str | None
    """Numbers and dots, or None if it was registered without a version."""
    description: str
    """What `register` was given, or else the first paragraph of the module's docstring."""
    target: Callable[..., Any]
    """The module's class or function."""

    @property
    def reference(self) -> str:
        """The text that names exactly this entry in a query, such as `"median@1.0"`."""
        return self.name if self.version is None else f"{self.name}@{self.version}"

    @property
    def kind(self) -> str:
        """The name of the base class, such as `"TimeSensitiveUDA"`, or `"UDF"` for a function."""
        if not isinstance(self.target, type) or issubclass(self.target, UDF):
            return "UDF"
        homes = Module.__module__, WindowType.__module__
        return next(base.__name__ for base in self.target.__mro__ if base.__module__ in homes)

    @property
    def parameters(self) -> tuple[inspect.Parameter, ...]:
        """A class's `__init__` parameters or a function's arguments, with defaults and annotations."""
        try:
            return tuple(inspect.signature(self.target).parameters.values())
        except ValueError:  # some built-ins have no signature
            return ()

    def __str__(self) -> str:
        parameters = (str(each.replace(annotation=each.empty)) for each in self.parameters)
        summary = f"{self.reference}({', '.join(parameters)}) [{self.kind}]"
        return f"{summary}: {self.description}" if self.description else summary


def version_order(version: str | None) -> tuple[int, ...]:
    """Return a sort key under which 1.10 follows 1.9, 1.0 equals 1, and no version is the oldest."""
    if version is None:
        return (-1,)
    if not isinstance(version, str) or not _VERSION.fullmatch(version):
        raise RepositoryError(f"{version!r} is not a version. Write numbers and dots as text, such as '1.2'.")
    numbers = [int(part) for part in version.split(".")]
    while numbers and numbers[-1] == 0:
        numbers.pop()
    return tuple(numbers)


def registrar(
    add: Callable[[Entry], None], name: str, version: str | None, description: str | None, **properties: Any
) -> Callable[[Target], Target]:
    """Return the decorator behind `register`, which hands the finished entry to `add`."""
    if not isinstance(name, str):
        raise RepositoryError(f"register needs a name, as in @udm.register('spread'), but got {name!r}.")
    if not _NAME.fullmatch(name):
        raise RepositoryError(f"{name!r} can't name a module: a name is not empty, and has no space or '@'.")
    version_order(version)

    def decorate(target: Target) -> Target:
        if not (issubclass(target, Module) if isinstance(target, type) else callable(target)):
            raise RepositoryError(
                f"Can't register {target!r} as {name!r}: it must be a function, or a subclass of udm.UDA, "
                "udm.UDO or another of udm's base classes."
            )
        target = declare(target, _registered_as=(name, version), **properties)
        summary = inspect.cleandoc(target.__doc__ or "").split("\n\n")[0].replace("\n", " ")
        add(Entry(name, version, summary if description is None else description, target))
        return target

    return decorate


def identify(target: Any) -> tuple[str, str | None]:
    """Return the name and version that a class or function was registered under, else its own name."""
    # Not getattr, as a subclass of a registered class is another module.
    registered: tuple[str, str | None] | None = getattr(target, "__dict__", {}).get("_registered_as")
    return registered or (getattr(target, "__name__", type(target).__name__), None)
