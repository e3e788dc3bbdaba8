"""Finds the files that a path stands for, and tells their formats."""

import codecs
import difflib
import glob
import io
import os
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO
from urllib.parse import unquote

import attrs
import pyarrow as pa

import temporal as tp

_EXTENSIONS = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".arrow": "arrow",
    ".arrows": "arrow",
    ".feather": "arrow",
    ".ipc": "arrow",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
}
_SIGNATURES = {b"PAR1": "parquet", b"ARROW1": "arrow", b"\xff\xff\xff\xff": "arrow", b"{": "jsonl", b"[{": "jsonl"}
_SIGNATURES |= {b"[\n": "jsonl", b"[\r": "jsonl"}
_ZIP = b"PK\x03\x04"
_CONTAINERS = (b"\xd0\xcf\x11\xe0", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh91AY")
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16, whose mark it begins with
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"


@attrs.frozen
class Location:
    path: Path
    format: str
    constants: dict[str, str | None]
    """The columns that folders named `column=value` give, as Spark's `partitionBy` writes them."""
    member: str | None = None
    """Its name inside a zip archive."""
    is_gzip: bool = False
    marked_encoding: str | None = None
    """The encoding that its first bytes show."""

    def __str__(self) -> str:
        return repr(str(self.path / self.member if self.member else self.path))

    def open(self) -> pa.NativeFile:
        compression = "gzip" if self.is_gzip else None
        if not self.member:
            return pa.input_stream(self.path, compression=compression)
        with zipfile.ZipFile(self.path) as archive:  # the member keeps the file open
            return pa.input_stream(archive.open(self.member), compression=compression)

    def open_text(self, encoding: str, errors: str = "strict", newline: str | None = "") -> TextIO:
        encoding = "utf-8-sig" if encoding == "utf-8" else encoding
        return io.TextIOWrapper(self.open(), encoding, errors, newline=newline)

    def error(self, problem: str, line: int | None = None) -> tp.DataError:
        return tp.DataError(f"{self}{'' if line is None else f', line {line}'}: {problem}")


def format_of(path: Path) -> str | None:
    return _EXTENSIONS.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def locate(paths: Any, format: str | None) -> list[Location]:
    given = list(paths) if isinstance(paths, list | tuple) else [paths]
    if not given or not all(isinstance(path, str | os.PathLike) for path in given):
        raise tp.QueryError(f"Expected the path of a file or a folder, or a glob, not {repr(paths)[:80]}.")
    return [location for path in given for location in _expanded(Path(path).expanduser(), format)]


def _expanded(path: Path, format: str | None) -> Iterator[Location]:
    # A name such as "report [2024].csv" is a file before it is a pattern.
    matches = [path] if path.exists() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    found: dict[Path, list[Location]] = {}
    for match in sorted(matches, key=_natural):
        if match.is_dir():
            files = _in_folder(match, format)
            found |= {f: _locations(f, format, f.relative_to(match)) for f in files if f not in found}
        elif match not in found and (match == path or not match.name.startswith("_SUCCESS")):
            found[match] = _locations(match, format, Path(match.name))
    if not found:
        raise tp.DataError(_nothing_at(path))
    yield from (location for each in found.values() for location in each)


def visible_files(folder: Path) -> list[Path]:
    paths = sorted(folder.rglob("*"), key=_natural)
    return [path for path in paths if not path.is_dir() and not _is_hidden(path.relative_to(folder))]


def _is_hidden(path: Path) -> bool:
    """Spark's markers and unfinished output, and what macOS and Excel leave beside a file."""
    return any(part.startswith((".", "~$")) or (part.startswith("_") and "=" not in part) for part in path.parts)


def _in_folder(folder: Path, format: str | None) -> list[Path]:
    return _with_formats(visible_files(folder), folder, format)


def _with_formats(files: list[Path], holder: Path, format: str | None) -> list[Path]:
    chosen = [file for file in files if format or format_of(file) or file.suffix.lower() == ".zip"]
    if len(chosen) < len(files):
        message = (
            f"Left out {len(files) - len(chosen)} file(s) in {str(holder)!r} whose extension tells no format, such as "
            f"{min(set(files) - set(chosen)).name!r}. Give format= to read them too, or a glob to choose."
        )
        warnings.warn(message, tp.TemporalWarning, stacklevel=2)
    return chosen


def _locations(path: Path, format: str | None, relative: Path) -> list[Location]:
    """The file, or those in it if it is a zip archive."""
    if not path.is_file():
        raise tp.DataError(f"{str(path)!r} is not a regular file, so it cannot be read twice. Save it first.")
    pairs = (part.split("=", 1) for part in relative.parts[:-1] if "=" in part)
    constants = {unquote(name): None if value == _NULL_FOLDER else unquote(value) for name, value in pairs}
    try:
        whole = _recognised(Location(path, "", constants), format)
        if whole.format != "xlsx" or whole.is_gzip:
            return [whole]
        with zipfile.ZipFile(path) as archive:
            names = [each.filename for each in archive.infolist() if not each.is_dir()]
        if "xl/workbook.xml" in names:
            return [whole]
        if "mimetype" in names or "[Content_Types].xml" in names:
            raise whole.error("this kind of document is not read. Save it as CSV or xlsx.")
        files = {Path(name): name for name in sorted(names, key=_natural) if not _is_hidden(Path(name))}
        if not (chosen := list(files) if len(files) == 1 else _with_formats(list(files), path, format)):
            raise whole.error("this archive has no data files.")
        return [_recognised(Location(path, "", constants, files[file]), format) for file in chosen]
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise tp.DataError(f"{str(path)!r} cannot be read: {getattr(error, 'strerror', None) or error}.") from None


def _recognised(location: Location, format: str | None) -> Location:
    with location.open() as stream:
        head = stream.read(8)
    if head.startswith(b"\x1f\x8b") and not location.is_gzip:
        return _recognised(attrs.evolve(location, is_gzip=True), format)
    if head.startswith(_CONTAINERS):
        raise location.error("this kind of archive or spreadsheet is not read. Unpack it, or save it as CSV or xlsx.")
    encoding = next((name for mark, name in _MARKS.items() if head.startswith(mark)), None)
    if re.match(rb"([^\0]\0){2}|(\0[^\0]){2}", head) and not encoding:
        encoding = "utf-16-le" if head[0] else "utf-16-be"
    bare = head.decode(encoding, "ignore").encode().removeprefix(codecs.BOM_UTF8) if encoding else head
    signed = next((name for signature, name in _SIGNATURES.items() if bare.startswith(signature)), "csv")
    found = "xlsx" if head.startswith(_ZIP) else format or format_of(Path(location.member or location.path)) or signed
    return attrs.evolve(location, format=found, marked_encoding=encoding)


def _natural(path: Path | str) -> list[str | int]:
    """Files are read as one feed, so part-2 must come before part-10."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", str(path)))]


def _nothing_at(path: Path) -> str:
    if path.is_dir():
        return f"The folder {str(path)!r} has no data files."
    if glob.has_magic(str(path)):
        return f"No file matches {str(path)!r}."
    neighbours = [each.name for each in path.parent.iterdir()] if path.parent.is_dir() else []
    near = difflib.get_close_matches(path.name, neighbours, n=1)
    return f"There is no file {str(path)!r}." + (f" Did you mean {near[0]!r}?" if near else "")
