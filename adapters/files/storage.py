"""Where files are kept: on the local disk, or behind a URL that fsspec knows."""

import contextlib
import glob
import itertools
import os
import re
from collections.abc import Hashable, Iterator
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit
from urllib.request import url2pathname

import pyarrow as pa

import temporal as tp

_URL = re.compile(r"([a-z][a-z0-9+]+):(?://|/(?!/))", re.IGNORECASE)
"""A `Path` leaves only one slash after the scheme. A scheme of one letter is a Windows drive."""


def is_remote(given: str | os.PathLike[str]) -> bool:
    scheme = _URL.match(os.fspath(given))
    return bool(scheme and scheme[1].lower() != "file")


def without_credentials(text: str) -> str:
    """Drops the user, the password and the query, which may be a signature, from each URL in the text."""
    return re.sub(r"(\b\w\w+://?)(?:[^\s/]*@|[^\s/]*:\S*@)?([^\s?'\"]*)(?:\?[^\s'\"]*)?", r"\1\2", text)


def local_path(given: str | os.PathLike[str]) -> Path:
    """Refuses a URL, which would otherwise be taken for a folder named after its scheme."""
    text = os.fspath(given)
    if is_remote(text):
        raise tp.QueryError(f"{without_credentials(text)!r} is a URL, which can only be read whole. Give a local path.")
    if _URL.match(text) and urlsplit(text).netloc not in ("", "localhost"):
        raise tp.QueryError(f"{without_credentials(text)!r} names a host. Give a local path, or file:///PATH.")
    return Path(url2pathname(urlsplit(text).path) if _URL.match(text) else text).expanduser()


def storage_of(given: str | os.PathLike[str]) -> tuple["Storage", Path]:
    if not is_remote(given):
        return DISK, local_path(given)
    storage = RemoteStorage(_URL.sub(r"\1://", os.fspath(given), count=1))
    return storage, storage.given_path


class Storage:
    """The local disk."""

    def address(self, path: Path) -> str:
        """The path or URL for another library to open, with any credentials."""
        return str(path)

    def shown(self, path: Path) -> str:
        """The path or URL for a message, quoted."""
        return repr(str(path))

    def redacted(self, message: str) -> str:
        return message

    def matches(self, pattern: Path) -> list[Path]:
        # A name such as "report [2024].csv" is a file before it is a pattern.
        return [pattern] if pattern.exists() else list(map(Path, glob.glob(str(pattern), recursive=True)))  # noqa: PTH207

    def parents(self, path: Path) -> list[Path]:
        """The folders above the path, nearest first, up to the root even if the path is relative."""
        named = list(itertools.takewhile(lambda folder: folder.name not in ("", ".."), path.parents))
        start = [path, *named][-1].parent
        return [*named, start, *start.resolve().parents]

    def is_folder(self, path: Path) -> bool:
        return os.path.isdir(path)  # noqa: PTH112 (Path.is_dir raises where it may not look)

    def files_below(self, folder: Path) -> list[Path]:
        return [path for path in folder.rglob("*") if not path.is_dir()]

    def open(self, path: Path) -> pa.NativeFile:
        if not path.is_file():
            raise tp.DataError(f"{self.shown(path)} is not a regular file, so it cannot be read twice. Save it first.")
        return pa.OSFile(str(path))

    def version(self, path: Path) -> Hashable:
        status = path.stat()
        return status.st_size, status.st_mtime_ns


DISK = Storage()


class RemoteStorage(Storage):
    """The file system of one URL. Its paths are those of the URL, from the slash after the host on."""

    def __init__(self, url: str) -> None:
        import fsspec  # slow to import, and seldom needed

        self._url = url
        if re.match(r"\w+://[^/@]*:(?!\d+/)[^@]*[/?#][^@]*@", url):  # libraries would report its start as a port
            raise tp.QueryError(f"The password for {without_credentials(url)!r} has /, ? or #. Percent-encode it.")
        with self._reporting(url):
            parts = urlsplit(url)
            self._root, self._query = f"{parts.scheme}://{parts.netloc}", f"?{parts.query}" if parts.query else ""
            self._is_web = parts.scheme in ("http", "https")
            self.given_path = Path("/", unquote(parts.path) if self._is_web else url[len(self._root) :])
            self._files = fsspec.url_to_fs(url, skip_instance_cache=True)[0]  # a shared one has stale listings
        # Few web servers promise to send part of a file, so their files are downloaded, once each.
        self._reader = self._files
        if self._is_web:
            self._reader = fsspec.filesystem("simplecache", fs=self._files, skip_instance_cache=True)

    def address(self, path: Path) -> str:
        if not self._is_web:
            return self._root + path.as_posix()
        is_given = path == self.given_path  # a signature covers the URL as it was spelt
        return self._url if is_given else self._root + quote(path.as_posix(), safe="/=") + self._query

    def shown(self, path: Path) -> str:
        return repr(without_credentials(self._root) + path.as_posix().partition("?")[0])

    def redacted(self, message: str) -> str:
        user = self._root.partition("://")[2].rpartition("@")[0]
        return without_credentials(message.replace(f"{user}@", "") if user else message)

    def matches(self, pattern: Path) -> list[Path]:
        with self._reporting(self._url):
            if not glob.has_magic(str(pattern)):
                self._files.info(self._url)  # its error tells a refusal from a missing file
                return [pattern]
            return list(map(self._path_of, self._files.glob(self._root + pattern.as_posix())))

    def parents(self, path: Path) -> list[Path]:
        return list(path.parents)

    def is_folder(self, path: Path) -> bool:
        with self._reporting(self.address(path)):
            try:
                return bool(self._files.isdir(self.address(path)))
            except Exception as error:
                # A web server may refuse to list. Any other failure could hide a table's log.
                if 400 <= getattr(error, "status", 0) < 429:
                    return False
                raise

    def files_below(self, folder: Path) -> list[Path]:
        with self._reporting(self.address(folder)):
            names = self._files.find(self.address(folder))
        # A web server's index also links to itself, in other orders.
        return [self._path_of(name) for name in names if not (self._is_web and "?" in name)]

    def open(self, path: Path) -> pa.NativeFile:
        with self._reporting(self.address(path)):
            return pa.PythonFile(self._reader.open(self.address(path), "rb"), "r")

    def version(self, path: Path) -> Hashable:
        with self._reporting(self.address(path)):
            return str(self._files.ukey(self.address(path)))

    def _path_of(self, listed: str) -> Path:
        root = self._files._strip_protocol(self._root + "/")
        return Path("/", (unquote if self._is_web else str)(listed.lstrip("/").removeprefix(root.strip("/"))))

    @contextlib.contextmanager
    def _reporting(self, url: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each file system has errors of its own
            cause = error.__cause__ or error  # fsspec reports any failure of HTTP as a missing file
            if isinstance(cause, FileNotFoundError) or getattr(cause, "status", None) == 404:
                raise tp.DataError(f"There is no file {without_credentials(url)!r}.") from None
            problem = self.redacted(str(cause)).rstrip(".")
            raise tp.DataError(f"{without_credentials(url)!r} cannot be read: {problem}.") from None
