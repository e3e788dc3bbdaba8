"""What a `Folder` has read, by content.

Each file has an entry, with the digest of its content and how much of that was read. When the file under an entry's
name changes or goes, the entry is displaced. A file that begins with a displaced entry's content takes that entry
over, and only its remainder is read. An entry is taken over once, so two files with equal content are both read.

    log.csv is read                            log.csv: A
    it grows, and is renamed log.csv.1         displaced: A
    log.csv.1 begins with A                    log.csv.1: AB, of which B is read
    it is compressed                           log.csv.1.gz: AB, of which nothing is read
"""

import itertools
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from adapters.runner.held_file import HEAD_BYTES, HeldFile
from adapters.runner.listing import Stamp
from adapters.runner.rotated_names import uncompressed

_LEAST_REMEMBERED = 10_000
"""How many displaced entries are kept, unless the folder has held more files than this at once."""


@attrs.define(eq=False)
class FileEntry:
    name: str
    stamp: Stamp
    is_gzip: bool
    size: int
    """That of the content, as is `digest`."""
    digest: str
    key: int
    """The checksum of the longest beginning whose size is a power of two, by which a longer file finds the entry."""
    start: int = 0
    """The bytes of text before this have been read. So have the first `rows` rows and `bad` records after it."""
    rows: int = 0
    bad: int = 0
    is_done: bool = False
    is_missed: bool = False
    """Whether a dead letter has told that the file went before it was done."""

    @classmethod
    def of(cls, name: str, file: HeldFile, digests: Mapping[int, str]) -> "FileEntry":
        size, keys = max(digests), _keys(file.head())
        return cls(name, file.stamp, file.is_gzip, size, digests[size], keys[-1] if keys else 0)

    @property
    def has_given(self) -> bool:
        return bool(self.start or self.rows or self.bad)

    def may_have_become(self, other: "FileEntry", names: Mapping[str, object]) -> bool:
        """Whether `other` can be this file, moved or grown. Content alone does not tell: a like one may come later."""
        return (self.has_given or self.size == other.size) and (
            self.name in names
            or other.name.startswith(uncompressed(self.name))
            or other.stamp.modified == self.stamp.modified
            or (other.is_gzip and not self.is_gzip)
            or (other.stamp.inode == self.stamp.inode and other.size > self.size)
        )


class SeenFiles:
    def __init__(self, saved: Mapping[str, Any]) -> None:
        self.entries = {entry.name: entry for entry in _loaded(saved.get("files", ()))}
        self.displaced: dict[FileEntry, None] = {}
        """The oldest first."""
        self._by_digest: dict[str, dict[FileEntry, None]] = defaultdict(dict)
        self._sizes_by_key: dict[int, Counter[int]] = defaultdict(Counter)
        self._capacity: int = saved.get("capacity", _LEAST_REMEMBERED)
        for entry in _loaded(saved.get("displaced", ())):
            self._index(entry)

    def save(self) -> dict[str, Any]:
        return {"files": _saved(self.entries.values()), "displaced": _saved(self.displaced), "capacity": self._capacity}

    def displace_changed(self, files: Mapping[str, Stamp]) -> None:
        self._capacity = max(self._capacity, len(self.entries))
        changed = [entry for name, entry in self.entries.items() if files.get(name) != entry.stamp]
        for entry in changed:
            del self.entries[entry.name]
            if entry.has_given or (entry.size and entry.is_done):
                self._index(entry)
        while len(self.displaced) > self._capacity:
            self._unindex(next(iter(self.displaced)))

    def recognise(self, name: str, file: HeldFile, names: Mapping[str, object]) -> FileEntry | None:
        """The file's entry, if it takes one over. `names` are those of all the files in the folder."""
        if not (sizes := {size for key in _keys(file.head()) for size in self._sizes_by_key.get(key, ())}):
            return None
        entry = FileEntry.of(name, file, digests := file.digests(sizes))
        for digest in reversed(digests.values()):
            alike = self._by_digest.get(digest, {})
            moved = (each for each in alike if each.may_have_become(entry, names))
            if earlier := next(itertools.chain((each for each in alike if each.name == name), moved), None):
                self._unindex(earlier)
                return self._enter(entry, earlier)
        return None

    def add(self, name: str, file: HeldFile) -> FileEntry:
        """A file that lies beside its own compressed or uncompressed copy is read once."""
        entry = FileEntry.of(name, file, file.digests())
        twin = self.entries.get(name.removesuffix(".gz") if name.endswith(".gz") else name + ".gz")
        return self._enter(entry, twin if twin and twin.digest == entry.digest else None)

    def _enter(self, entry: FileEntry, earlier: FileEntry | None) -> FileEntry:
        if earlier:
            entry.start, entry.rows, entry.bad = earlier.start, earlier.rows, earlier.bad
            entry.is_done = earlier.is_done and earlier.size == entry.size
        self.entries[entry.name] = entry
        return entry

    def _index(self, entry: FileEntry) -> None:
        self.displaced[entry] = self._by_digest[entry.digest][entry] = None
        self._sizes_by_key[entry.key][entry.size] += 1

    def _unindex(self, entry: FileEntry) -> None:
        del self.displaced[entry], self._by_digest[entry.digest][entry]
        if not self._by_digest[entry.digest]:
            del self._by_digest[entry.digest]
        self._sizes_by_key[entry.key] -= Counter([entry.size])
        if not self._sizes_by_key[entry.key]:
            del self._sizes_by_key[entry.key]


def _keys(head: bytes) -> list[int]:
    return [zlib.crc32(head[: 1 << power]) for power in range(min(len(head), HEAD_BYTES).bit_length())]


def _saved(entries: Iterable[FileEntry]) -> list[tuple[Any, ...]]:
    return [attrs.astuple(entry, recurse=False) for entry in entries]


def _loaded(rows: Iterable[Any]) -> list[FileEntry]:
    return [FileEntry(name, Stamp(*stamp), *rest) for name, stamp, *rest in rows]
