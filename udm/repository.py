"""Modules by name and version, so that a query can use one without importing it."""

import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from udm import discovery
from udm.entries import Entry, registrar, version_order
from udm.errors import RepositoryError, suggest
from udm.functions import Target

ENTRY_POINT_GROUP = "udm.modules"


class Repository:
    """A set of named modules. `"name"` finds the newest version, and `"name@1.2"` finds that one.

    With `discover=True`, a name that the repository lacks is looked for in the installed libraries (the
    entry-point group `udm.modules`) and then in `udm.library`. They are loaded when first needed.
    """

    def __init__(self, *, discover: bool = False) -> None:
        self._discover = discover
        self._entries: dict[str, dict[tuple[int, ...], Entry]] = {}
        self._fallbacks: list[Repository] | None = None
        self._failures: dict[str, str] = {}

    def register(
        self,
        name: str,
        *,
        version: str | None = None,
        description: str | None = None,
        output: Any = None,
        vectorized: bool | None = None,
    ) -> Callable[[Target], Target]:
        """Return a decorator that adds a class or function to this repository under `name`.

        `version`, `description`, `output` and `vectorized` are as for `udm.register`.
        """
        return registrar(self._add, name, version, description, output=output, vectorized=vectorized)

    def get(self, reference: str) -> Entry:
        """Return the entry for a `reference`, which is `"name"` or `"name@version"`, or raise a `RepositoryError`."""
        name, pinned, version = reference.partition("@")
        for layer in self._layers():
            versions = layer._entries.get(name, {})
            wanted = version_order(version) if pinned else max(versions, default=())
            if wanted in versions:
                return versions[wanted]
        raise RepositoryError(self._explain_miss(name, version))

    def versions(self, name: str) -> list[Entry]:
        """Return the entries for `name`, if it has any, in the order in which they were added."""
        return next((list(layer._entries[name].values()) for layer in self._layers() if name in layer._entries), [])

    def __contains__(self, reference: str) -> bool:
        try:
            self.get(reference)
        except RepositoryError:
            return False
        return True

    def __iter__(self) -> Iterator[Entry]:
        """Yield every version of every module, by name and then from oldest to newest."""
        visible: dict[str, dict[tuple[int, ...], Entry]] = {}
        for layer in self._layers():
            visible = layer._entries | visible
        return (entry for name in sorted(visible) for _, entry in sorted(visible[name].items()))

    def names(self) -> list[str]:
        """Return the modules' names, sorted."""
        return sorted({entry.name for entry in self})

    def load_file(self, path: str | os.PathLike[str]) -> list[Entry]:
        """Run the Python file at `path`, and add and return the modules that it registers with `udm.register`.

        Loading it again picks up edits. If it fails, nothing is added.
        """
        return self._add_all(discovery.from_file(Path(path)))

    def load_package(self, name: str) -> list[Entry]:
        """Import the package `name` and its public submodules, and add and return the modules that they register."""
        return self._add_all(discovery.from_package(name))

    def load_entry_points(self) -> list[Entry]:
        """Add and return the modules of each installed package that has a `udm.modules` entry point.

        One that fails to load is skipped with a warning, so that it can't hide the others.
        """
        from importlib.metadata import entry_points  # slow to import, and seldom needed

        added: dict[str, Entry] = {}
        for point in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda point: point.name):
            package = point.value.partition(":")[0].strip()
            try:
                # The entry point may be one file that only imports its siblings.
                entries = discovery.from_package(package, scope=package.partition(".")[0])
                added.update((entry.reference, entry) for entry in self._add_all(entries))
                self._failures.pop(point.name, None)
            except RepositoryError as error:
                self._failures[point.name] = f"The entry point {point.name!r} was skipped. {error}"
                warnings.warn(self._failures[point.name], RuntimeWarning, stacklevel=2)
        return list(added.values())

    def _add(self, entry: Entry) -> None:
        self._add_all([entry])

    def _add_all(self, entries: Iterable[Entry]) -> list[Entry]:
        entries = list(entries)
        with _writing:
            # Replacing the whole table makes a load all or nothing, and lets readers go without a lock.
            table = dict(self._entries)
            for entry in entries:
                versions, order = table.get(entry.name, {}), version_order(entry.version)
                if order in versions:
                    discovery.require_same_definition(versions[order], entry)
                table[entry.name] = versions | {order: entry}
            self._entries = table
        return entries

    def _layers(self) -> Iterator["Repository"]:
        yield self
        if self._discover and self._fallbacks is None:
            installed, shipped = Repository(), Repository()
            shipped.load_package(discovery.LIBRARY)
            installed.load_entry_points()
            self._fallbacks = [installed, shipped]
        yield from self._fallbacks or ()

    def _explain_miss(self, name: str, version: str) -> str:
        layers = list(self._layers())
        known = [entry.reference for layer in layers for entry in layer._entries.get(name, {}).values()]
        if known:
            return f"Module {name!r} has no version {version!r}. There is: {', '.join(known)}."
        hint = suggest(name, self.names()) or (
            f" Register it with @udm.register({name!r}), or install or load the library that has it."
        )
        failures = "".join(f"\n{failure}" for layer in layers for failure in layer._failures.values())
        return f"No module is registered as {name!r}.{hint}{failures}"


_writing = threading.Lock()

default_repository = Repository(discover=True)
"""Where `udm.register` puts modules, and where a query looks unless it is given another repository."""


def register(
    name: str,
    *,
    version: str | None = None,
    description: str | None = None,
    output: Any = None,
    vectorized: bool | None = None,
) -> Callable[[Target], Target]:
    """Return a decorator that gives a module class or a function a name for queries to use.

    It goes into the repository that is loading this file or package, else into the default one.

    Args:
        name: Text without a space or an `@`.
        version: Numbers and dots, such as `"1.2"`.
        description: What listings show. The default is the docstring's first paragraph.
        output: Sets the module's `output`, the type of its result.
        vectorized: Sets the module's `vectorized`, which says that it takes arrays.
    """
    origin = sys._getframe(1).f_globals.get("__name__", "")

    def add(entry: Entry) -> None:
        discovery.note(origin, entry)
        if not discovery.is_claimed(origin):
            default_repository._add(entry)

    return registrar(add, name, version, description, output=output, vectorized=vectorized)
