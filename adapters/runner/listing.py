"""What a followed folder holds, which of its files are still, and a check of fixed cost for changes."""

import contextlib
import heapq
import itertools
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import temporal as tp
from adapters.files.lakes import SINK_LOG
from adapters.files.locating import is_hidden

STILL_SECONDS = 1.0
"""A file that was changed more recently than this may still be being written."""
_DRAFT_SUFFIXES = (".tmp", ".part", ".partial", ".crdownload")
_NEWEST_CHECKED, _OTHERS_CHECKED = 16, 32


class Stamp(NamedTuple):
    """A file whose stamp is as it was has not changed. The converse does not hold."""

    size: int
    modified: int
    changed: int
    inode: int

    @classmethod
    def of(cls, file: str | Path | int) -> "Stamp | None":
        try:
            status = os.stat(file)  # noqa: PTH116 (it also takes a descriptor)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


class Listing:
    """Files go by their paths from the folder on. Its times are those of `time.monotonic`."""

    def __init__(self, folder: Path, pattern: str) -> None:
        self._folder, self._pattern = folder, pattern
        self.files: dict[str, Stamp] = {}
        self.still_at: dict[str, float] = {}
        """When each file will count as still, unless it changes before."""
        self.scanned_at: float | None = None
        self._is_wanted: dict[str, bool] = {}
        self._folders: dict[str, Stamp | None] = {}
        self._rescan_at: float | None = None

    def scan(self) -> None:
        # All names are listed before any is stamped, so that a file that is renamed meanwhile is not seen twice.
        began, (names, folders) = time.monotonic(), self._walk()
        self._is_wanted = {name: self._is_wanted.get(name) or self._wants(name) for name in names}
        stamps = {name: Stamp.of(f"{self._folder}/{name}") for name in names if self._is_wanted[name]}
        files = {name: stamp for name, stamp in stamps.items() if stamp}
        self.still_at = {
            name: self.still_at[name] if self.files.get(name) == stamp else self._first_still(stamp, began)
            for name, stamp in files.items()
        }
        # A folder's times are coarse, so a file that came just after the scan may have left them as they were.
        self._rescan_at = None if folders == self._folders else time.monotonic() + STILL_SECONDS
        self.files, self._folders, self.scanned_at = files, folders, began
        self._newest = [*_newest(folders), *_newest(files)]
        self._others = itertools.cycle([*folders.items(), *files.items()])

    def is_still(self, name: str) -> bool:
        """Whether the file had stopped changing by the last scan."""
        return self.scanned_at is not None and self.still_at[name] <= self.scanned_at

    def has_changed(self) -> bool:
        """Looks at the folders and files that changed last, and at a few of the others in turn."""
        if self._rescan_at is not None and time.monotonic() >= self._rescan_at:
            return True
        others = itertools.islice(self._others, min(_OTHERS_CHECKED, len(self.files) + len(self._folders)))
        checked = [("", self._folders[""]), *self._newest, *others]
        return any(Stamp.of(f"{self._folder}/{name}") != stamp for name, stamp in checked)

    def _first_still(self, stamp: Stamp, began: float) -> float:
        """Only the first scan trusts a file's times: a file server's clock need not be ours."""
        if self.scanned_at is not None:
            return began + STILL_SECONDS
        now = time.time()
        age = now - max(stamp.changed / 1e9, min(stamp.modified / 1e9, now))
        return began + STILL_SECONDS - max(age, 0)

    def _walk(self) -> tuple[list[str], dict[str, Stamp | None]]:
        """A Spark sink's log is among the folders, since a commit there makes files count."""
        logs = [os.path.relpath(above / SINK_LOG, self._folder.resolve()) for above in self._folder.resolve().parents]
        stamps: dict[str, Stamp | None] = {name: stamp for name in logs if (stamp := Stamp.of(self._folder / name))}
        names, waiting = [], [""]
        while waiting:
            folder = waiting.pop()
            stamps[folder] = Stamp.of(self._folder / folder)
            for entry in self._entries(folder):
                if entry.is_file():
                    names.append(folder + entry.name)
                elif entry.name == SINK_LOG:
                    stamps[folder + entry.name] = Stamp.of(entry.path)
                elif entry.is_dir(follow_symlinks=False) and not is_hidden(Path(entry.name)):
                    waiting.append(f"{folder}{entry.name}/")
        return names, stamps

    def _entries(self, folder: str) -> Iterator[os.DirEntry[str]]:
        try:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(self._folder / folder) as each:
                yield from each
        except PermissionError as error:  # a folder within, such as lost+found, need not be meant for us
            if not folder:
                raise tp.DataError(f"{str(self._folder)!r} cannot be read: {error.strerror}.") from None

    def _wants(self, name: str) -> bool:
        is_draft = name.endswith(_DRAFT_SUFFIXES) or is_hidden(Path(name))
        return not is_draft and (self._folder / name).match(self._pattern)


def _newest(stamps: dict[str, Stamp] | dict[str, Stamp | None]) -> list[tuple[str, Stamp | None]]:
    return heapq.nlargest(_NEWEST_CHECKED, stamps.items(), key=lambda item: item[1].modified if item[1] else 0)
