"""Run files and packages, and collect the modules that they register.

Python runs a package once, but any number of repositories may load it, before or after a plain import.
So every `udm.register` is noted under the Python module that made it, and loading reads the notes.
"""

import hashlib
import importlib
import pkgutil
import sys
import types
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from udm.entries import Entry
from udm.errors import RepositoryError

LIBRARY = "udm.library"

_noted: dict[str, dict[str, Entry]] = {}
# The library is always claimed, so that importing it never takes a name from the user.
_claimed: ContextVar[tuple[str, ...]] = ContextVar("claimed", default=(LIBRARY,))


def note(origin: str, entry: Entry) -> None:
    """Record that the Python module `origin` registered `entry`."""
    notes = _noted.setdefault(origin, {})
    if entry.reference in notes:
        require_same_definition(notes[entry.reference], entry)
    notes[entry.reference] = entry


def is_claimed(origin: str) -> bool:
    """Tell whether a repository is loading `origin`, whose modules then stay out of the default one."""
    return any(_is_within(origin, package) for package in _claimed.get())


def require_same_definition(old: Entry, new: Entry) -> None:
    """Let a notebook cell or a file run twice, but refuse another module under a taken name."""
    if _definition(old) != _definition(new):
        raise RepositoryError(
            f"Duplicate module {new.reference!r}: {_definition(new)} can't be registered, because "
            f"{_definition(old)} already is. Give it another name or version."
        )


def from_file(path: Path) -> list[Entry]:
    """Run a Python file afresh, and return what it registers."""
    try:
        source = path.read_bytes()
    except OSError as error:
        raise RepositoryError(f"Can't read modules from {str(path)!r}: {error.strerror}.") from error
    digest = hashlib.sha256(bytes(path.resolve())).hexdigest()[:8]
    origin = f"{path.stem.replace('.', '_')}_{digest}"
    module = types.ModuleType(origin)
    module.__file__ = str(path)
    # Dataclasses look their module up while it runs. Afterwards it must not be importable, so that
    # cloudpickle sends its classes by value to processes that lack the file.
    sys.modules[origin] = module
    try:
        with _loading(origin, f"the file {str(path)!r}"):
            exec(compile(source, str(path), "exec"), vars(module))
    finally:
        sys.modules.pop(origin, None)
        notes = _noted.pop(origin, {})
    return list(notes.values())


def from_package(name: str, *, scope: str | None = None) -> list[Entry]:
    """Import a package with its public submodules, and return what is registered within `scope`."""
    scope = scope or name
    with _loading(scope, f"the package {name!r}"):
        _import_tree(name)
    origins = [origin for origin in list(_noted) if _is_within(origin, scope)]
    return [entry for origin in origins for entry in _noted[origin].values()]


@contextmanager
def _loading(scope: str, what: str) -> Iterator[None]:
    token = _claimed.set((*_claimed.get(), scope))
    try:
        yield
    except (Exception, SystemExit) as error:
        raise RepositoryError(f"Can't load modules from {what}: {type(error).__name__}: {error}") from error
    finally:
        _claimed.reset(token)


def _import_tree(name: str) -> None:
    package = importlib.import_module(name)
    for child in pkgutil.iter_modules(getattr(package, "__path__", ())):
        # Importing `__main__` would run a program, and tests have dependencies of their own.
        if not child.name.startswith(("_", "test_")) and child.name not in ("tests", "conftest"):
            _import_tree(f"{name}.{child.name}")


def _is_within(origin: str, package: str) -> bool:
    return origin == package or origin.startswith(f"{package}.")


def _definition(entry: Entry) -> str:
    target = entry.target
    return f"{target.__module__}.{target.__qualname__}" if hasattr(target, "__qualname__") else repr(target)
