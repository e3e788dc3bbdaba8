"""Finds the files that a path stands for, and tells their formats."""

import difflib
import functools
import glob
import os
import re
import warnings
import zipfile
import zlib
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import attrs
import pyarrow as pa

import temporal as tp
from adapters.files.lakes import DELTA, DELTA_LOG, Lake, Lakes
from adapters.files.storage import DISK, Storage, storage_of, without_credentials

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
    storage: Storage = DISK
    start: int = 0
    """How many bytes of its text give no rows, because they were read before it grew."""

    def __str__(self) -> str:
        return self.storage.shown(self.path / self.member if self.member else self.path)

    def open(self) -> pa.NativeFile:
        stream = self.storage.open(self.path)
        if self.member:
            stream = zipfile.ZipFile(stream).open(self.member)  # noqa: SIM115 (the caller closes it)
        return pa.input_stream(stream, compression="gzip" if self.is_gzip else None)

    def version(self) -> Hashable:
        """Changes when the file or the table does."""
        try:
            files = self.storage.files_below(self.path / DELTA_LOG) if self.format == "delta" else [self.path]
            return frozenset(map(self.storage.version, files))
        except OSError as error:
            raise self.error(f"it can no longer be read: {error.strerror}.") from None

    def error(self, problem: str, line: int | None = None) -> tp.DataError:
        return tp.DataError(f"{self}{'' if line is None else f', line {line}'}: {self.storage.redacted(problem)}")


def format_of(path: Path) -> str | None:
    return _EXTENSIONS.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def locate(paths: Any, format: str | None) -> list[Location]:
    given = list(paths) if isinstance(paths, list | tuple) else [paths]
    if not given or not all(isinstance(path, str | os.PathLike) for path in given):
        shown = without_credentials(repr(paths))[:80]
        raise tp.QueryError(f"Expected the path of a file or a folder, or a glob, not {shown}.")
    lakes, found = functools.cache(Lakes), []
    for storage, path in map(storage_of, given):
        matches = sorted(storage.matches(path), key=natural_order)
        # A shell turns a glob into a list, so only a file that is named alone is read whatever its lake's log says.
        if len(given) == 1 and matches == [path] and not storage.is_folder(path):
            return with_format(Location(path, "", {}, storage=storage), format)
        matches = [each for each in matches if each == path or not each.name.startswith("_SUCCESS")]
        if not (locations := _expanded(storage, matches, format, lakes(storage))):
            raise tp.DataError(_nothing_at(storage, path))
        found += locations
    return found


def _expanded(storage: Storage, matches: list[Path], format: str | None, lakes: Lakes) -> list[Location]:
    constants: dict[Path, dict[str, str | None]] = {}
    for match in matches:
        entries = [match]
        if storage.is_folder(match):
            entries = _in_folder(match, storage.files_below(match), lakes)
            files = [each for each in entries if not lakes.table_of(each)]
            left_out = set(files) - set(_with_formats(files, storage.shown(match), format))
            entries = [each for each in entries if each not in left_out]
        constants |= {each: _constants(each.relative_to(match)) for each in entries if each not in constants}
    found = []
    for entry in lakes.committed(constants):
        location, table = Location(entry, "", constants[entry], storage=storage), lakes.table_of(entry)
        if table is None:
            found += with_format(location, format)
        elif table.kind != DELTA or table.root not in constants:
            raise _refusal(storage, table, "Give the table's own folder, since only its log tells which files count.")
        elif table.root == entry:
            found.append(attrs.evolve(location, format="delta"))
    return found


def visible_files(folder: Path, among: Iterable[Path]) -> list[Path]:
    """Of these files in a followed folder, the committed ones that are not hidden, in the order of reading."""
    lakes = Lakes(DISK)
    files = _in_folder(folder, among, lakes)
    if table := next(filter(None, map(lakes.table_of, files)), None):
        raise _refusal(DISK, table, "It can be read whole, but not followed: its new files may repeat old rows.")
    return files


def _in_folder(folder: Path, files: Iterable[Path], lakes: Lakes) -> list[Path]:
    """The committed files that are not hidden. The root of a table that lies in the folder stands for its files."""
    entries = set()
    for file in files:
        table = lakes.table_of(file)
        entries.add(table.root if table and table.root.is_relative_to(folder) else file)
    return lakes.committed(
        sorted((each for each in entries if not is_hidden(each.relative_to(folder))), key=natural_order)
    )


def _refusal(storage: Storage, table: Lake, advice_for_delta: str) -> tp.DataError:
    advice = advice_for_delta if table.kind == DELTA else "That kind is not read. Export its current rows as Parquet."
    return tp.DataError(f"{storage.shown(table.root)} is the folder of {table.kind}. {advice}")


def is_hidden(path: Path) -> bool:
    """Spark's markers and unfinished output, and what macOS and Excel leave beside a file."""
    return any(part.startswith((".", "~$")) or (part.startswith("_") and "=" not in part) for part in path.parts)


def _with_formats(files: list[Path], holder: str, format: str | None) -> list[Path]:
    chosen = [file for file in files if format or format_of(file) or file.suffix.lower() == ".zip"]
    if len(chosen) < len(files):
        message = (
            f"Left out {len(files) - len(chosen)} file(s) in {holder} whose extension tells no format, such as "
            f"{min(set(files) - set(chosen)).name!r}. Give format= to read them too, or a glob to choose."
        )
        warnings.warn(message, tp.TemporalWarning, stacklevel=2)
    return chosen


def _constants(relative: Path) -> dict[str, str | None]:
    pairs = (part.split("=", 1) for part in relative.parts[:-1] if "=" in part)
    return {unquote(name): None if value == _NULL_FOLDER else unquote(value) for name, value in pairs}


def with_format(location: Location, format: str | None) -> list[Location]:
    """The file with its format, or those in it if it is a zip archive."""
    try:
        whole = _recognised(location, format)
        if whole.format != "xlsx" or whole.is_gzip:
            return [whole]
        with whole.open() as stream, zipfile.ZipFile(stream) as archive:
            names = [each.filename for each in archive.infolist() if not each.is_dir()]
        if "xl/workbook.xml" in names:
            return [whole]
        if "mimetype" in names or "[Content_Types].xml" in names:
            raise whole.error("this kind of document is not read. Save it as CSV or xlsx.")
        files = {Path(name): name for name in sorted(names, key=natural_order) if not is_hidden(Path(name))}
        if not (chosen := list(files) if len(files) == 1 else _with_formats(list(files), str(whole), format)):
            raise whole.error("this archive has no data files.")
        return [_recognised(attrs.evolve(location, member=files[file]), format) for file in chosen]
    except pa.ArrowInvalid:  # zipfile looked for the archive's index before the file's start
        raise location.error("it is not a zip file, though it begins like one.") from None
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise location.error(f"it cannot be read: {getattr(error, 'strerror', None) or error}.") from None


def _recognised(location: Location, format: str | None) -> Location:
    with location.open() as stream:
        head = stream.read(8)
    if head.startswith(b"\x1f\x8b") and not location.is_gzip:
        return _recognised(attrs.evolve(location, is_gzip=True), format)
    if head.startswith(_CONTAINERS):
        raise location.error("this kind of archive or spreadsheet is not read. Unpack it, or save it as CSV or xlsx.")
    bare = head.translate(None, b"\0\xef\xbb\xbf\xfe\xff")  # ASCII, in any kind of Unicode
    signed = next((name for mark, name in _SIGNATURES.items() if head.startswith(mark) or bare.startswith(mark)), "csv")
    found = "xlsx" if head.startswith(_ZIP) else format or format_of(Path(location.member or location.path)) or signed
    return attrs.evolve(location, format=found)


def natural_order(path: Path | str) -> list[str | int]:
    """Files are read as one feed, so part-2 must come before part-10."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", str(path)))]


def _nothing_at(storage: Storage, path: Path) -> str:
    if storage.is_folder(path):
        return f"The folder {storage.shown(path)} has no data files."
    if glob.has_magic(str(path)):
        return f"No file matches {storage.shown(path)}."
    if storage.matches(path):
        return f"Spark has not committed {storage.shown(path)}. Give the folder of its sink."
    neighbours = [each.name for each in path.parent.iterdir()] if path.parent.is_dir() else []
    near = difflib.get_close_matches(path.name, neighbours, n=1)
    return f"There is no file {without_credentials(str(path))!r}." + (f" Did you mean {near[0]!r}?" if near else "")
