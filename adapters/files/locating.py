"""Finds the files that a path stands for, and tells their formats."""

import codecs
import difflib
import glob
import io
import os
import re
import warnings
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
}
_SIGNATURES = {b"PAR1": "parquet", b"ARROW1": "arrow", b"\xff\xff\xff\xff": "arrow", b"{": "jsonl"}
_CONTAINERS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh91AY")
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
    is_gzip: bool
    marked_encoding: str | None
    """The encoding that a byte order mark gives."""
    constants: dict[str, str | None]
    """The columns that folders named `column=value` give, as Spark's `partitionBy` writes them."""

    def __str__(self) -> str:
        return repr(str(self.path))

    def open(self) -> pa.NativeFile:
        return pa.input_stream(self.path, compression="gzip" if self.is_gzip else None)

    def open_text(self, encoding: str, errors: str = "strict") -> TextIO:
        encoding = "utf-8-sig" if encoding == "utf-8" else encoding
        return io.TextIOWrapper(self.open(), encoding, errors, newline="")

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
    found: dict[Path, Location] = {}
    for match in sorted(matches, key=_natural):
        if match.is_dir():
            files = _in_folder(match, format)
            found |= {f: _location(f, format, f.relative_to(match)) for f in files if f not in found}
        elif match not in found and (match == path or not match.name.startswith("_SUCCESS")):
            found[match] = _location(match, format, Path(match.name))
    if not found:
        raise tp.DataError(_nothing_at(path))
    yield from found.values()


def visible_files(folder: Path) -> list[Path]:
    def is_hidden(part: str) -> bool:  # Spark's markers, checksums and unfinished output
        return part.startswith(".") or (part.startswith("_") and "=" not in part)

    return [
        file
        for file in sorted(folder.rglob("*"), key=_natural)
        if not file.is_dir() and not any(map(is_hidden, file.relative_to(folder).parts))
    ]


def _in_folder(folder: Path, format: str | None) -> list[Path]:
    files = visible_files(folder)
    if not format and (others := [file.name for file in files if not format_of(file)]):
        message = (
            f"Left out {len(others)} file(s) in {str(folder)!r} whose extension tells no format, such as "
            f"{others[0]!r}. Give format= to read them too, or a glob to choose."
        )
        warnings.warn(message, tp.TemporalWarning, stacklevel=6)
    return [file for file in files if format or format_of(file)]


def _location(path: Path, format: str | None, relative: Path) -> Location:
    if not path.is_file():
        raise tp.DataError(f"{str(path)!r} is not a regular file, so it cannot be read twice. Save it first.")
    try:
        with path.open("rb") as file:
            head = file.read(8)
        if is_gzip := head.startswith(b"\x1f\x8b"):
            with pa.input_stream(path, compression="gzip") as stream:
                head = stream.read(8)
    except OSError as error:
        raise tp.DataError(f"{str(path)!r} cannot be read: {error.strerror or error}.") from None
    if head.startswith(_CONTAINERS):
        raise tp.DataError(f"{str(path)!r} is an archive or a spreadsheet. Unpack it, or save it as CSV.")
    bare = head.removeprefix(codecs.BOM_UTF8)
    signed = next((name for signature, name in _SIGNATURES.items() if bare.startswith(signature)), "csv")
    encoding = next((name for mark, name in _MARKS.items() if head.startswith(mark)), None)
    pairs = (part.split("=", 1) for part in relative.parts[:-1] if "=" in part)
    constants = {unquote(name): None if value == _NULL_FOLDER else unquote(value) for name, value in pairs}
    return Location(path, format or format_of(path) or signed, is_gzip, encoding, constants)


def _natural(path: Path) -> list[str | int]:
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
