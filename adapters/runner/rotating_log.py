"""The bytes of a log, file after file, through its rotations.

It keeps its file open, and knows it by its first bytes and by the last that were read. It also keeps a fingerprint of
each file beside the log that is done with. So any other rotated file has come since, and is still to be read.

    reading log.csv at byte 100                          done: log.csv.1
    two rotations: that file is now log.csv.2            done: log.csv.3
    read log.csv.2 from byte 100, then log.csv.1, then log.csv
"""

import base64
import contextlib
import itertools
import os
import time
import zlib
from pathlib import Path
from typing import BinaryIO

import temporal as tp
from adapters.files.blocks import Unreadable
from adapters.runner import listing
from adapters.runner.listing import Stamp
from adapters.runner.log_files import (
    HEAD_BYTES,
    READ_ERRORS,
    LogFile,
    beside,
    fingerprint_of,
    head_of,
    known_and_unknown,
    rotated_after,
    text_start,
)
from adapters.runner.ports import Position
from adapters.runner.rotated_names import oldest_first

_CHECKED_BYTES = 1024
"""How much before the offset is compared, to tell whether a file is the one that was read."""
_LINES_OF_AN_EDIT = 10
"""A file whose head has so many of the lines that were read is no new log, but the old one edited."""


class RotatingLog:
    def __init__(self, path: Path, saved: Position) -> None:
        self._log = self.path = path
        """`path` is where the present file was when it was opened."""
        self.offset: int = saved.get("offset", 0)
        self.has_records: bool = saved.get("has_records", self.offset > 0)
        """Until the present file has given one, all that was read of it may begin any other file too."""
        self.is_new_file = False
        self.losses: list[Unreadable] = []
        self._checksum: int = saved.get("checksum", 0)
        self._head, self._inode = base64.b64decode(saved.get("head", "")), saved.get("inode")
        self._file: BinaryIO | None = None
        self._checked: Stamp | None = None
        self._tail, self._later_bytes, self._changed_at = b"", list[int](), 0.0
        self._done = saved["done_with"] if "done_with" in saved else self._first_fingerprints()

    def save(self) -> Position:
        place = {"offset": self.offset, "checksum": self._checksum, "has_records": self.has_records}
        return place | {"head": base64.b64encode(self._head).decode(), "inode": self._inode, "done_with": self._done}

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    def unread(self, offset: int) -> list[int]:
        """How many bytes wait in each file, if the present one has been read up to the offset."""
        live = Stamp.of(self._log)
        if live and self._inode in (None, live.inode):
            return [live.size - offset if live.size >= offset else live.size]
        return [
            max(self._checked.size - offset, 0) if self._checked else 0,
            *self._later_bytes,
            live.size if live else 0,
        ]

    def read(self, size: int) -> bytes | None:
        """The bytes from the offset on, or None if there is no file. It may go over to a new file."""
        if self._file and (stamp := Stamp.of(self._file.fileno())) != self._checked:
            self._checked, self._changed_at = stamp, time.monotonic()
            if not self.has_records and self._is_live():  # it may have been copied and truncated unseen
                self.close()
        while self._file or self._find():
            assert self._file is not None
            if (data := self._read_from(self._file, size)) is not None:
                return data
            self.close()
        return b"" if self._log.exists() else None

    def advance(self, used: memoryview, *, has_records: bool) -> None:
        self.has_records |= has_records
        self._head += used[: HEAD_BYTES - len(self._head)]
        self._checksum = zlib.crc32((self._tail + used[-_CHECKED_BYTES:])[-_CHECKED_BYTES:])
        self.offset += len(used)

    def is_superseded(self, *, is_final: bool) -> bool:
        """Whether another file has the log's name. While that is empty, the writer may yet be using the present one."""
        live = Stamp.of(self._log)
        is_other = live is not None and live.inode != self._inode and (live.size > 0 or is_final)
        return self._file is not None and (is_other or bool(self._later_bytes))

    @property
    def is_still(self) -> bool:
        if self._file is None or (stamp := Stamp.of(self._file.fileno())) is None or stamp != self._checked:
            return False
        seconds = max(time.monotonic() - self._changed_at, time.time() - stamp.modified / 1e9)
        return bool(self._later_bytes) or seconds >= listing.STILL_SECONDS

    def follow_rewrite(self) -> bool:
        """Goes over to the log's new file if that is the present one saved anew, as by an editor or rsync."""
        assert self._file is not None
        if self._later_bytes or os.fstat(self._file.fileno()).st_nlink or not self.has_records:
            return False
        if self._own_among([file for file in beside(self._log, None) if file.is_compressed]):
            return False
        if self._adopt(live := LogFile.at(self._log)):
            return True
        self._refuse_edit(live)
        return False

    def move_on(self) -> None:
        """Leaves the present file, which has been read to its end."""
        assert self._file is not None
        self._head = head_of(self._file)
        known, others = known_and_unknown(beside(self._log, self._inode), self._done)
        own = self._own_among(others)
        self._begin_next(own, known + ([own] if own else []), others)

    def _own_among(self, files: list[LogFile]) -> LogFile | None:
        alike = [file for file in files if file.head.startswith(self._head)]
        return max(alike, key=lambda file: (file.stamp.inode == self._inode, file.head == self._head), default=None)

    def _find(self) -> bool:
        """Opens the file that was being read, wherever it is now, or else the next."""
        live = LogFile.at(self._log)
        if self.has_records and live and live.stamp.inode == self._inode and self._adopt(live):
            return True
        known, others = known_and_unknown(beside(self._log, self._inode if self.has_records else None), self._done)
        renamed = [file for file in others if file.stamp.inode == self._inode]
        if not self.has_records:
            self._head = live.head if live else b""
            return self._begin_next(None, known, others, renamed)
        for file in (*renamed, live, *sorted(others, key=lambda file: -file.stamp.size), *known):
            if self._adopt(file):
                self._later_bytes = [] if file is live else [each.stamp.size for each in self._after(file, others)]
                return True
        if live is None:
            return False
        # What was written between the copying and the truncating of a log is not in the copy.
        copies = [file for file in others if file.is_earlier_copy_of(self._head) and file.head.count(b"\n") > 1]
        if (own := max(copies, key=lambda file: file.stamp.size, default=None)) is None:
            self._refuse_edit(live)
            if live.is_earlier_copy_of(self._head) and not self._after(None, others):
                return False  # it may be being written again, with the same lines and more
            problem = "it was truncated or replaced, and no rotated file beside it has what may have come after that"
            self.losses.append(Unreadable(f"{self._log}, after byte {self.offset:,}", problem))
        return self._begin_next(own, known + ([own] if own else []), others)

    def _refuse_edit(self, live: LogFile | None) -> None:
        if live and len({*live.head.splitlines()} & {*self._head.splitlines()}) >= _LINES_OF_AN_EDIT:
            raise tp.DataError(
                f"{str(self._log)!r} has been edited or cut short, after {self.offset:,} bytes of it were read. Put it "
                "back as it was, or move it to another folder and begin a new one."
            )

    def _after(self, own: LogFile | None, others: list[LogFile]) -> list[LogFile]:
        head = own.head if own else self._head
        return rotated_after(self._log, own, (file for file in others if not file.is_earlier_copy_of(head)))

    def _begin_next(
        self, own: LogFile | None, done: list[LogFile], others: list[LogFile], renamed: list[LogFile] | None = None
    ) -> bool:
        later = self._after(own, others)
        later = [file for file in renamed or () if file not in later] + later
        file, opened, self._later_bytes = later[0] if later else LogFile.at(self._log), None, []
        with contextlib.suppress(FileNotFoundError):
            opened = file.open() if file else None
        if file is None or opened is None:
            return False
        self._done = [
            fingerprint_of(each.head) for each in (*done, *(each for each in others if each not in later + done))
        ]
        self._later_bytes = [each.stamp.size for each in later[1:]]
        self.offset, self._head = text_start(opened), b""
        self._checksum = zlib.crc32(bytes(min(self.offset, _CHECKED_BYTES)))
        self.has_records, self.is_new_file = False, True
        self._hold(file, opened)
        return True

    def _adopt(self, file: LogFile | None) -> bool:
        """Goes on in the file, if it has the bytes that were read."""
        if file is None or (file.path != self._log and not file.head.startswith(self._head)):
            return False
        with contextlib.suppress(*READ_ERRORS), contextlib.ExitStack() as stack:
            if self._read_from(opened := stack.enter_context(file.open()), 0) is not None:
                self._head = file.head[: self.offset - text_start(opened)]
                stack.pop_all()
                self._hold(file, opened)
                return True
        return False

    def _hold(self, file: LogFile, opened: BinaryIO) -> None:
        self.close()
        self._file, self.path, self._inode = opened, file.path, file.stamp.inode
        self._checked, self._changed_at = Stamp.of(opened.fileno()), time.monotonic()

    def _read_from(self, file: BinaryIO, size: int) -> bytes | None:
        """The last bytes that were read are compared after the new ones are read, so no truncation goes unseen."""
        file.seek(self.offset)
        data, length = file.read(size), min(self.offset, _CHECKED_BYTES)
        file.seek(self.offset - length)
        self._tail = file.read(length)
        return data if len(self._tail) == length and zlib.crc32(self._tail) == self._checksum else None

    def _is_live(self) -> bool:
        return (live := Stamp.of(self._log)) is not None and live.inode == self._inode

    def _first_fingerprints(self) -> list[tuple[int, int]]:
        """A first run passes over what is rotated already. Format 1 kept none, so it gets those of the older files."""
        files = {file.path.name: file for file in beside(self._log, None)}
        if self.offset and not self._adopt(LogFile.at(self._log)):
            names = oldest_first({name: file.stamp.modified for name, file in sorted(files.items())})
            files = {name: files[name] for name in itertools.takewhile(lambda n: not self._adopt(files[n]), names)}
        self.close()
        return [fingerprint_of(file.head) for file in files.values()]
