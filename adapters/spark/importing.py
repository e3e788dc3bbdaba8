"""Lets an executor import the modules that came with a task, where it has none of its own by that name."""

import importlib.abc
import importlib.machinery
import importlib.util
import sys
from collections.abc import Mapping
from typing import TypeAlias

Sources: TypeAlias = Mapping[str, tuple[str, bool]]
"""By module: its text, and whether it is a package."""


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.InspectLoader):
    def __init__(self) -> None:
        self.sources: dict[str, tuple[str, bool]] = {}

    def find_spec(self, fullname: str, path: object, target: object = None) -> importlib.machinery.ModuleSpec | None:
        return importlib.util.spec_from_loader(fullname, self) if fullname in self.sources else None

    def get_source(self, fullname: str) -> str:
        return self.sources[fullname][0]

    def is_package(self, fullname: str) -> bool:
        return self.sources[fullname][1]


_IMPORTER = _Importer()


def offer(sources: Sources) -> None:
    # A worker outlives a query, and the user may have edited a module since.
    if any(_IMPORTER.sources.get(name, source) != source for name, source in sources.items()):
        for name in _IMPORTER.sources:
            if getattr(sys.modules.get(name), "__loader__", None) is _IMPORTER:
                del sys.modules[name]
    _IMPORTER.sources |= sources
    if _IMPORTER not in sys.meta_path:
        sys.meta_path.append(_IMPORTER)
