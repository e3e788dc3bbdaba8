"""Folders in which a log says which files count: Delta, Iceberg and Hudi tables, and Spark's streaming output."""

import functools
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import temporal as tp
from adapters.files.storage import Storage

DELTA, SPARK_SINK, ICEBERG = "a Delta table", "a Spark sink", "an Iceberg table"
DELTA_LOG, SINK_LOG = "_delta_log", "_spark_metadata"
_LOGS = {DELTA_LOG: DELTA, ".hoodie": "a Hudi table", "metadata": ICEBERG, SINK_LOG: SPARK_SINK}
"""A table that keeps several logs is taken for the first kind."""


class Lake(NamedTuple):
    root: Path
    kind: str


class Lakes:
    """Tells which lake a file belongs to, looking at each folder and each log once."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._nearest: dict[Path, Lake | None] = {}
        self._roots: dict[Path, Lake] = {}
        self._at, self._commits = functools.cache(self._lake_at), functools.cache(self._read_commits)

    def table_of(self, path: Path) -> Lake | None:
        """The table that holds this file, or whose root this is if one of its files was asked about before."""
        lake = self._roots.get(path) or self._around(path)
        return lake if lake and lake.kind != SPARK_SINK else None

    def committed(self, files: Iterable[Path]) -> list[Path]:
        """The files without those that a Spark sink has not committed. A sink's files come in the order of its log."""
        groups: dict[Path, list[tuple[int, Path]]] = {}
        for file in files:
            lake = self._around(file)
            if lake is None or lake.kind != SPARK_SINK:
                groups[file] = [(0, file)]
                continue
            tail = (file if file.is_relative_to(lake.root) else file.resolve()).relative_to(lake.root).parts
            if (place := self._commits(lake.root).get(tail)) is not None:
                groups.setdefault(lake.root, []).append((place, file))
        return [file for group in groups.values() for _, file in sorted(group)]

    def _around(self, path: Path) -> Lake | None:
        if path.parent not in self._nearest:
            self._nearest[path.parent] = next(filter(None, map(self._at, self._storage.parents(path))), None)
        return self._nearest[path.parent]

    def _lake_at(self, folder: Path) -> Lake | None:
        for name, kind in _LOGS.items():
            if self._storage.is_folder(folder / name) and (kind != ICEBERG or self._is_icebergs(folder / name)):
                return self._roots.setdefault(folder, Lake(folder, kind))
        return None

    def _is_icebergs(self, metadata: Path) -> bool:
        return any(".metadata.json" in each.name for each in self._storage.files_below(metadata))

    def _read_commits(self, root: Path) -> dict[tuple[str, ...], int]:
        """The place in a sink's log of each committed file, under every tail of its path: the sink may have been moved.

        Each micro-batch has a log of its own, and one named `N.compact` also repeats all that came before.
        """
        files = (each for each in self._storage.files_below(root / SINK_LOG) if re.fullmatch(r"\d+", each.stem))
        logs = {int(each.stem): each for each in files if each.suffix in ("", ".compact")}
        first = max((number for number, log in logs.items() if log.suffix), default=0)
        entries: list[dict[str, str]] = []
        try:
            for number in range(first, max(logs, default=-1) + 1):
                with self._storage.open(logs[number]) as stream:
                    _version, *lines = stream.read().splitlines()
                entries += map(json.loads, lines)
            actions = {Path(unquote(entry["path"])).parts: entry["action"] for entry in entries}
        except (KeyError, ValueError, TypeError, OSError):
            log = self._storage.shown(root / SINK_LOG)
            raise tp.DataError(f"{log} is damaged or incomplete, so the committed files are unknown.") from None
        added = (parts for parts, action in actions.items() if action == "add")
        return {parts[start:]: place for place, parts in enumerate(added) for start in range(len(parts))}
