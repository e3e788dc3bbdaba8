"""A file that is held open, so that it is read as it was even if it is renamed, deleted or added to meanwhile."""

import contextlib
import gzip
import hashlib
import io
import os
import re
import threading
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, cast

import pyarrow as pa

from adapters.files.storage import Storage
from adapters.runner.listing import Stamp

HEAD_BYTES = 1 << 16
_COMPARED_BYTES, _BYTES_AT_ONCE = 1 << 12, 1 << 20


class HeldFile(Storage):
    """An open file. Its content is its bytes after any gzip, up to where those are damaged."""

    def __init__(self, path: Path) -> None:
        self.path, self._file, self._lock = path, path.open("rb", buffering=0), threading.Lock()
        self.stamp = cast(Stamp, Stamp.of(self._file.fileno()))
        self._beginning = self._file.read(min(_COMPARED_BYTES, self.stamp.size))
        self.is_gzip = self._beginning.startswith(b"\x1f\x8b")
        self.was_cut = False
        """Whether a read has failed because the file was truncated, and perhaps written anew."""

    def close(self) -> None:
        self._file.close()

    def open(self, path: Path) -> pa.NativeFile:
        return pa.PythonFile(_View(self), "r")

    def read(self, offset: int, size: int) -> bytes:
        size = max(min(size, self.stamp.size - offset), 0)
        with self._lock:
            self._file.seek(offset)
            data = self._file.read(size)
            self._file.seek(0)
            if len(data) < size or self._file.read(len(self._beginning)) != self._beginning:
                self.was_cut = True
                raise OSError("it was truncated while it was being read")
        return data

    def head(self) -> bytes:
        return next(self._parts(HEAD_BYTES), b"")

    def digests(self, sizes: Iterable[int] = ()) -> dict[int, str]:
        """By size: those of the content's beginnings that have these sizes, and last that of all of it."""
        digest, position, found, cuts = hashlib.sha256(), 0, {}, sorted(sizes, reverse=True)
        for whole in self._parts(_BYTES_AT_ONCE):
            part = memoryview(whole)
            while cuts and cuts[-1] - position <= len(part):
                digest.update(part[: (length := cuts.pop() - position)])
                part, position = part[length:], position + length
                found[position] = digest.hexdigest()[:32]
            digest.update(part)
            position += len(part)
        return found | {position: digest.hexdigest()[:32]}

    def rest_of_line(self, offset: int) -> bytes:
        """The content from the offset to its line's end, which is nothing if a line begins there."""
        with self._content() as content:
            content.seek(max(offset - 2, 0))
            if content.read(min(offset, 2)).rstrip(b"\0").endswith((b"\n", b"\r")):
                return b""
            rest = re.split(rb"[\r\n]", content.readline(), maxsplit=1)[0]
        return rest[:-1] if len(rest) % 2 and rest.endswith(b"\0") else rest  # half of a line end in UTF-16

    def _content(self) -> BinaryIO:
        stored = io.BufferedReader(_View(self))
        return cast(BinaryIO, gzip.GzipFile(fileobj=stored) if self.is_gzip else stored)

    def _parts(self, size: int) -> Iterator[bytes]:
        with contextlib.suppress(OSError, EOFError, zlib.error), self._content() as content:
            while part := content.read(size):
                yield part


class _View(io.RawIOBase):
    """The held bytes, with a position of its own."""

    def __init__(self, file: HeldFile) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._file.stamp.size)[whence]
        if position < 0:
            raise OSError("it is too short")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        data = self._file.read(self._position, self._file.stamp.size if size < 0 else size)
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
