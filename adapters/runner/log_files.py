"""A log's file, and those beside it that rotation has made of its earlier files."""

import bz2
import contextlib
import gzip
import lzma
import os
import re
import shutil
import tempfile
import warnings
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

import temporal as tp
from adapters.files.locating import natural_order
from adapters.runner.listing import Stamp
from adapters.runner.rotated_names import oldest_first, parsed, uncompressed

HEAD_BYTES = 1 << 14
_DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError)

Fingerprint = tuple[int, int]
"""The length and the checksum of a file's head, by which it is known under any name, and compressed."""


class LogFile(NamedTuple):
    path: Path
    stamp: Stamp
    head: bytes

    @classmethod
    def at(cls, path: Path) -> "LogFile | None":
        with contextlib.suppress(FileNotFoundError), _stream(path) as stream:
            return cls(path, cast(Stamp, Stamp.of(stream.fileno())), head_of(stream))
        return None

    @property
    def is_compressed(self) -> bool:
        return self.path.suffix in _DECOMPRESSORS

    def open(self) -> BinaryIO:
        """A compressed file is unpacked into a temporary one, in which seeking is cheap."""
        if not self.is_compressed:
            return self.path.open("rb", buffering=0)
        unpacked = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (the caller closes it)
        with _stream(self.path) as stream:
            shutil.copyfileobj(stream, unpacked)
        return unpacked

    def is_earlier_copy_of(self, head: bytes) -> bool:
        return head.startswith(self.head) and (len(self.head) < len(head) or len(head) == HEAD_BYTES)


def fingerprint_of(head: bytes) -> Fingerprint:
    return len(head), zlib.crc32(head)


def text_start(file: BinaryIO) -> int:
    """A writer that keeps its offset when its log is truncated leaves a hole of NUL bytes before its next line."""
    file.seek(0)
    if file.read(4) != bytes(4):  # fewer may begin UTF-16 or UTF-32
        return 0
    while (part := file.read(1 << 20)) and not part.lstrip(b"\0"):
        pass
    return file.tell() - len(part.lstrip(b"\0"))


def head_of(file: BinaryIO) -> bytes:
    file.seek(text_start(file))
    return file.read(HEAD_BYTES)


def beside(log: Path, inode: int | None) -> list[LogFile]:
    """The other files whose names begin like the log's and go on after a separator, and the one with this inode."""
    alike, live = re.compile(re.escape(log.stem) + r"[._-]"), Stamp.of(log)
    with contextlib.suppress(FileNotFoundError), os.scandir(log.parent) as entries:
        names = {each.name for each in entries if (alike.match(each.name) or each.inode() == inode) and each.is_file()}
        # While both are there, the compressed one may be unfinished.
        chosen = (name for name in sorted(names) if name == uncompressed(name) or uncompressed(name) not in names)
        files = filter(None, (_readable(log, name) for name in chosen if name != log.name))
        return [file for file in files if not live or file.stamp.inode != live.inode]
    return []


def known_and_unknown(
    files: Iterable[LogFile], fingerprints: Iterable[Sequence[int]]
) -> tuple[list[LogFile], list[LogFile]]:
    """The files that have these fingerprints, one for each, and the others. A file with rows may have grown since."""
    left, known, others = (
        Counter((length, checksum) for length, checksum in fingerprints),
        list[LogFile](),
        list[LogFile](),
    )
    for file in sorted(files, key=lambda file: fingerprint_of(file.head) not in left):
        grown_from = (fingerprint_of(file.head[:length]) for length, _ in left if file.head.count(b"\n", 0, length) > 1)
        if fingerprint := next((each for each in (fingerprint_of(file.head), *grown_from) if left[each]), None):
            left[fingerprint] -= 1
        (known if fingerprint else others).append(file)
    return known, others


def rotated_after(log: Path, earlier: LogFile | None, files: Iterable[LogFile]) -> list[LogFile]:
    """The files that are named like the log's rotated ones, or like `earlier`, the oldest first."""

    def shape(file: LogFile) -> str:
        return re.sub(r"\d+", "0", uncompressed(file.path.name))

    later = {
        file.path.name: file
        for file in files
        if file is not earlier
        and (parsed(file.path.name).log == log.name or (earlier and shape(file) == shape(earlier)))
    }
    if earlier is None:
        names = oldest_first({name: file.stamp.modified for name, file in later.items()} | {log.name: 0})
        return [later[name] for name in names if name in later]
    # Copying and compressing may change the files' times, but the earlier file is at one end of the numbers.
    names = sorted([*later, earlier.path.name], key=natural_order)
    return [later[name] for name in (names if names[0] == earlier.path.name else names[::-1]) if name in later]


def _readable(log: Path, name: str) -> LogFile | None:
    try:
        return LogFile.at(log.with_name(name))
    except READ_ERRORS as error:
        if parsed(name).log == log.name:
            message = f"The rotated file {str(log.with_name(name))!r} is passed over, since it cannot be read: {error}"
            warnings.warn(message, tp.TemporalWarning, stacklevel=2)
        return None


def _stream(path: Path) -> BinaryIO:
    stream: BinaryIO = _DECOMPRESSORS[path.suffix](path) if path.suffix in _DECOMPRESSORS else path.open("rb")
    return stream
