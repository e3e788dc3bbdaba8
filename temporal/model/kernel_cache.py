"""numba's disk cache, with a checksum at the end of each file.

numba trusts what it reads: a truncated file raises in every later process, and damaged machine code can crash one.
Here a file that fails its checksum counts as missing, so the kernel is compiled again and the file replaced.
"""

import contextlib
import hashlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from numba.core.caching import IndexDataCacheFile

_DIGEST_SIZE = hashlib.sha256().digest_size


def enable_caching(dispatcher: Any) -> None:
    """Gives a numba function a checked cache. Raises `RuntimeError` if numba finds no folder that it may write."""
    dispatcher.enable_caching()
    dispatcher._cache._cache_file.__class__ = _CheckedFiles  # numba has no setting for this class


class _CheckedFiles(IndexDataCacheFile):  # type: ignore[misc]
    """One kernel's index and data files. They are pickles, whose readers ignore the checksum that follows."""

    def _load_index(self) -> Any:
        return super()._load_index() if _is_intact(self._index_path) else {}

    def _load_data(self, name: str) -> Any:
        return super()._load_data(name) if _is_intact(self._data_path(name)) else None

    @contextlib.contextmanager
    def _open_for_write(self, path: str) -> Iterator[io.BytesIO]:
        buffer = io.BytesIO()
        yield buffer
        content = buffer.getvalue()
        with super()._open_for_write(path) as file:
            file.write(content + hashlib.sha256(content).digest())


def _is_intact(path: str) -> bool:
    try:
        stored = Path(path).read_bytes()
    except OSError:
        return False
    return hashlib.sha256(stored[:-_DIGEST_SIZE]).digest() == stored[-_DIGEST_SIZE:]
