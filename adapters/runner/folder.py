"""A folder in which whole files arrive."""

import contextlib
import os
import time
import warnings
from collections import deque
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Unpack

import pyarrow as pa

import temporal as tp
from adapters.files.blocks import Unreadable
from adapters.files.column_types import FeedTypes, good_rows, refusals
from adapters.files.file_blocks import blocks_of
from adapters.files.local_times import TypedBlock, localised
from adapters.files.locating import Location, visible_files, with_format
from adapters.files.options import ReadOptions, read_options
from adapters.files.storage import local_path
from adapters.runner.held_file import HeldFile
from adapters.runner.listing import Listing
from adapters.runner.ports import Delivery, Feed, Position, Until
from adapters.runner.rotated_names import oldest_first
from adapters.runner.seen_files import FileEntry, SeenFiles
from temporal import hosting

_PATIENCE_SECONDS = 60.0
"""A file that keeps changing holds back those after it, and a run until idle, for this long."""
_REST_FOR_EACH_SCAN = 4
"""A scan waits this many times as long as the last took, so that a large folder does not starve the query."""
_TEXT_FORMATS = ("csv", "tsv", "jsonl")


class Folder(Feed):
    """A feed of the files that arrive in a folder. It reads each once it has stopped changing, the first by name next.

    A file is known by its content: one that is renamed, compressed or put back is not read again, and of one that has
    grown only the rest is read.

    Args:
        path: A local folder.
        pattern: A glob that the files' paths must end in.
        options: Those of `files.read`.
    """

    def __init__(self, path: str | os.PathLike[str], pattern: str = "*", **options: Unpack[ReadOptions]) -> None:
        self._path, self._pattern, self._options = local_path(path), pattern, read_options(options)
        self._deliveries: Generator[Delivery] | None = None
        self._unread: dict[str, int] = {}  # the bytes of each file

    def __repr__(self) -> str:
        return f"Folder({str(self._path)!r})"

    def open(self, position: Position | None, source: hosting.Declaration) -> None:
        if position is not None and not position.keys() & {"files", "done"}:
            raise tp.SnapshotError(f"The checkpoint is of another kind of feed than {self}.")
        if not self._path.is_dir():
            raise tp.DataError(f"There is no folder {str(self._path)!r}.")
        saved, self._source = position or {}, source
        self._listing, self._seen = Listing(self._path, self._pattern), SeenFiles(saved)
        self._types: str | None = saved.get("types")
        self._by_size = _known_by_size(saved, self._path)
        self._ready: deque[str] = deque()
        self._restless: dict[str, float] = {}  # since when each has been waited for
        self._overdue: set[str] = set()
        self._until, self._is_stale, self._may_scan_at = Until.STOPPED, True, 0.0

    def position(self) -> Position:
        """The types are those from before the current file, which is split again from its start after a crash."""
        return self._seen.save() | {"types": self._types, "by_size": dict(self._by_size)}

    def lag(self) -> dict[str, int]:
        sizes = list(self._unread.values())
        return {"bytes": sum(sizes), "files": len(sizes)}

    @property
    def is_caught_up(self) -> bool:
        awaited = self._restless.keys() - self._overdue if self._until is Until.IDLE else self._restless
        return not (self._is_stale or self._ready or awaited)

    def poll(self, until: Until) -> Delivery | None:
        self._until = until
        while not (delivery := next(self._deliveries, None) if self._deliveries else None):
            if not self._ready and (lost := self._look()):
                return Delivery(None, lost)
            if not self._ready:
                return None
            self._deliveries = self._take(self._ready.popleft())
        return delivery

    def close(self) -> None:
        if self._deliveries:
            self._deliveries.close()
        self._deliveries = None

    def _look(self) -> list[Unreadable]:
        """Queues the files that are still. Returns those that have gone for good in the middle of their reading."""
        now, listing = time.monotonic(), self._listing
        is_due = any(listing.still_at[name] <= now for name in self._restless)
        self._is_stale = self._is_stale or is_due or listing.has_changed()
        if not self._is_stale or now < self._may_scan_at:
            return []
        listing.scan()
        self._seen.displace_changed(listing.files)
        entries = self._seen.entries
        unread = (self._path / name for name in listing.files if name not in entries or not entries[name].is_done)
        names = [path.relative_to(self._path).as_posix() for path in visible_files(self._path, unread)]
        self._unread = {name: listing.files[name].size for name in names}
        self._is_stale, self._may_scan_at = False, now + (1 + _REST_FOR_EACH_SCAN) * (time.monotonic() - now)
        self._queue(oldest_first({name: listing.files[name].modified for name in names}))
        return [] if self._unread else self._lost()

    def _queue(self, names: list[str]) -> None:
        """The rest of a file that was begun comes before any new file."""
        listing, now, ready = self._listing, time.monotonic(), []
        restless = [name for name in names if not listing.is_still(name)]
        self._restless = {name: self._restless.get(name, now) for name in restless}
        overdue = {name for name, since in self._restless.items() if now - since >= _PATIENCE_SECONDS}
        for name in sorted(overdue - self._overdue):
            message = (
                f"{str(self._path / name)!r} keeps changing, so it is not read yet. GrowingFile follows such a file."
            )
            warnings.warn(message, tp.TemporalWarning, stacklevel=2)
        self._overdue = overdue
        for name in names:
            if name not in self._restless:
                ready.append(name)
            elif name not in overdue:
                break
        for name in ready:
            if name not in self._seen.entries and self._seen.displaced:
                with contextlib.suppress(OSError), contextlib.closing(HeldFile(self._path / name)) as file:
                    if file.stamp == listing.files[name]:
                        self._seen.recognise(name, file, listing.files)
        self._ready = deque(sorted(ready, key=lambda name: name not in self._seen.entries))

    def _lost(self) -> list[Unreadable]:
        begun = [entry for entry in self._seen.displaced if not (entry.is_done or entry.is_missed)]
        for entry in begun:
            entry.is_missed = True
        return [self._refusal(entry, "it was changed or removed while it was being read") for entry in begun]

    def _take(self, name: str) -> Generator[Delivery]:
        try:
            file = HeldFile(self._path / name)
        except FileNotFoundError:
            self._rescan()
            return
        except OSError as error:
            raise tp.DataError(
                f"{str(self._path / name)!r} cannot be read: {error.strerror}. Mend that, or move it away."
            ) from None
        with contextlib.closing(file):
            if file.stamp != self._listing.files[name]:
                self._rescan()
                return
            entry = self._seen.entries.get(name) or self._seen.add(name, file)
            unreadable = self._take_up_by_size(entry)
            if is_new := not entry.is_done:
                try:
                    yield from self._read(file, entry)
                except tp.DataError as error:
                    unreadable.append(self._refusal(entry, str(error)))
                if file.was_cut:  # a copy of it may turn up
                    self._rescan()
                    return
        entry.is_done = True
        self._unread.pop(name)
        if is_new or unreadable:
            yield Delivery(None, unreadable)

    def _rescan(self) -> None:
        self._ready.clear()
        self._is_stale = True

    def _take_up_by_size(self, entry: FileEntry) -> list[Unreadable]:
        if (known := self._by_size.pop(entry.name, None)) is None:
            return []
        if "rows" in known and known["size"] == entry.stamp.size:
            entry.rows, entry.bad = known["rows"], known.get("bad", 0)
            return []
        entry.start, entry.is_done = entry.size, True
        problem = "it has changed since an earlier release read it, which kept too little to tell what is new"
        return [] if known["size"] == entry.stamp.size else [Unreadable(str(self._path / entry.name), problem)]

    def _refusal(self, entry: FileEntry, problem: str) -> Unreadable:
        since = f" after byte {entry.start:,}" if entry.start else ""
        return Unreadable(f"{self._path / entry.name}, from row {entry.rows + 1}{since} on", problem)

    def _read(self, file: HeldFile, entry: FileEntry) -> Iterator[Delivery]:
        """Counts the rows and the bad records that it gives in `entry`, and passes over those that it has given."""
        if entry.start and (rest := file.rest_of_line(entry.start)):
            entry.start += len(rest)
            problem = "it ends a line that was read before it was whole. Write whole lines, or move whole files here"
            yield Delivery(None, [Unreadable.of(str(file.path), problem, rest)])
        types, size = FeedTypes(self._source, self._options, self._types), self._options.batch_size
        locations = with_format(Location(file.path, "", {}, storage=file, start=entry.start), self._options.format)
        rows_seen = bad_seen = 0
        try:
            for block, typed, problems in self._typed(locations, types):
                rows, bad = good_rows(typed, problems or {}), refusals(block, problems or {})
                new_rows, new_bad = rows[max(entry.rows - rows_seen, 0) :], bad[max(entry.bad - bad_seen, 0) :]
                rows_seen, bad_seen = rows_seen + len(rows), bad_seen + len(bad)
                if new_bad:
                    entry.bad = bad_seen
                    yield Delivery(None, new_bad)
                for first in range(0, len(new_rows), size):
                    entry.rows += len(batch := new_rows[first : first + size])
                    yield Delivery(pa.table(batch), [])
        except tp.DataError:
            self._types = types.save() if rows_seen else self._types
            raise
        self._types = types.save()
        if (rows_seen or bad_seen) and locations[0].format in _TEXT_FORMATS and not locations[0].member:
            entry.start, entry.rows, entry.bad = entry.size, 0, 0

    def _typed(self, locations: list[Location], types: FeedTypes) -> Iterator[TypedBlock]:
        for location in locations:
            blocks = blocks_of(location, str(location).strip("'"), self._options, self._source)
            yield from localised(
                (TypedBlock(each, *types.follow(each)) for each in blocks), self._source, self._options
            )


def _known_by_size(saved: Position, folder: Path) -> dict[str, Position]:
    """Format 1 knew a file by its name and size. Each such file gets an entry when its turn comes."""
    known = {name: {"size": size} for name, size in saved.get("done", {}).items()} | saved.get("by_size", {})
    if current := saved.get("current"):
        known[current["name"]] = current
    return {name: each for name, each in known.items() if (folder / name).exists()}
