"""A file that grows by what each checkpoint holds, and begins afresh when it is moved away or emptied."""

import contextlib
import os
import zlib
from pathlib import Path

import temporal as tp
from adapters.files.replacing import sync_folder
from adapters.runner.ports import Position, Staged

_CHECKED_BYTES = 256
"""How much before a batch is compared, to tell whether the file is the one that was written."""


class Appender:
    def __init__(self, path: Path) -> None:
        self._path, self.length = path, 0

    def open(self, staged: Staged | None) -> None:
        self.length, size = 0, _size(self._path)
        if staged is None:
            if size or not self._path.parent.is_dir():
                fault = "is there already, and no checkpoint accounts for it" if size else "is in no folder that exists"
                raise tp.DataError(f"{str(self._path)!r} {fault}. Move it away, or choose another path.")
        elif "offset" not in staged.position:
            raise tp.SnapshotError(f"The checkpoint is of another kind of sink than the file {str(self._path)!r}.")
        elif size or not self._was_moved_with(staged):
            self.publish(staged)

    def stage(self, data: bytes, header: bytes = b"") -> Staged:
        """`header` comes first in each file."""
        if (size := _size(self._path)) not in (0, self.length):
            raise self._refusal()
        position = {"offset": size, "checksum": _checksum(self._path, size)}
        return Staged(position | {"header": header.hex()}, data) if size else Staged(position, data and header + data)

    def publish(self, staged: Staged) -> None:
        """Only ever appends, so a file that is emptied meanwhile gets no hole of NUL bytes."""
        position, data = staged
        offset, size = position["offset"], _size(self._path)
        if not _precedes(self._path, position) or size > offset + len(data):
            offset, data = 0, data and bytes.fromhex(position.get("header", "")) + data
            if size > len(data) or not data.startswith(_read(self._path, 0, size)):
                raise self._refusal()
        if data:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("ab") as file:
                if not data.startswith(written := _read(self._path, offset, len(data))):  # as after a power cut
                    file.truncate(offset)
                    written = b""
                file.write(data[len(written) :])
                file.flush()
                if offset and file.tell() == len(data) - len(written) and not _precedes(self._path, position):
                    file.truncate(0)  # it was emptied just now, and so lacks its header
                    return self.publish(staged)
                os.fsync(file.fileno())
            if not offset:
                sync_folder(self._path.parent)
        self.length = offset + len(data)
        return None

    def _was_moved_with(self, staged: Staged) -> bool:
        """Whether a file beside this one has the batch: it was published before a crash, and then rotated."""
        position, data = staged
        with contextlib.suppress(OSError):
            for path in self._path.parent.iterdir() if data else ():
                is_alike = path.name.startswith(self._path.stem) and _size(path) == position["offset"] + len(data)
                if is_alike and _precedes(path, position) and _read(path, position["offset"], len(data)) == data:
                    return True
        return False

    def _refusal(self) -> tp.DataError:
        return tp.DataError(
            f"{str(self._path)!r} is not the file that the checkpoint's runner wrote, or has been changed since. "
            "Put that file back, or move this one away, and a new one begins."
        )


def _precedes(path: Path, position: Position) -> bool:
    """Whether the file has what was written before the batch. Format 1 kept no checksum."""
    offset = position["offset"]
    return bool(_size(path) >= offset and position.get("checksum") in (None, _checksum(path, offset)))


def _checksum(path: Path, stop: int) -> int:
    return zlib.crc32(_read(path, max(stop - _CHECKED_BYTES, 0), min(stop, _CHECKED_BYTES)))


def _read(path: Path, offset: int, size: int) -> bytes:
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(offset)
        return file.read(size)
    return b""


def _size(path: Path) -> int:
    with contextlib.suppress(FileNotFoundError):
        return path.stat().st_size
    return 0
