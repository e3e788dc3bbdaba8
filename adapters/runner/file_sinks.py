"""Output to files, exactly once. It goes into a checkpoint first, so nothing that a reader saw is ever taken back."""

import gzip
import os
from pathlib import Path

import pyarrow as pa

import temporal as tp
from adapters.batches import output_rows
from adapters.files.replacing import DRAFTS, replacing, sync_folder
from adapters.files.writing import layout_of
from adapters.files.zones import with_zones, zones_in
from adapters.runner.ports import Sink, Staged


class Appender:
    """A file that grows by what each checkpoint holds."""

    def __init__(self, path: Path) -> None:
        self._path, self.length = path, 0

    def open(self, staged: Staged | None) -> None:
        size = self._path.stat().st_size if self._path.exists() else 0
        if staged is None:
            if size or not self._path.parent.is_dir():
                fault = "is there already, and no checkpoint accounts for it" if size else "is in no folder that exists"
                raise tp.DataError(f"{str(self._path)!r} {fault}. Move it away, or choose another path.")
            return
        offset = staged.position.get("offset", -1)
        if not 0 <= offset <= size <= offset + len(staged.data):
            raise tp.DataError(
                f"{str(self._path)!r} is not the file that the checkpoint's runner wrote, or has been changed since. "
                "Put that file back, or start again with an empty checkpoint folder."
            )
        self.publish(staged)

    def stage(self, data: bytes) -> Staged:
        return Staged({"offset": self.length}, data)

    def publish(self, staged: Staged) -> None:
        offset = staged.position["offset"]
        if staged.data:
            with self._path.open("r+b" if self._path.exists() else "xb") as file:
                file.seek(offset)
                file.write(staged.data)
                file.flush()
                os.fsync(file.fileno())
            if not offset:
                sync_folder(self._path.parent)
        self.length = offset + len(staged.data)


class FileSink(Sink):
    """CSV, TSV or JSON Lines in one growing file. For Parquet or Arrow, `path` is a folder of numbered files.

    The options are those of `files.write`. Final output is written as a CHT, and any other as changes. When a
    source widens, so do the types of the numbered files from then on.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        format: str | None = None,
        delimiter: str | None = None,
        escape_formulas: bool = True,
    ) -> None:
        self._layout = layout = layout_of(path, format, delimiter, escape_formulas=escape_formulas)
        self._path, self._is_text, self._appender = layout.path, layout.is_text, Appender(layout.path)
        self._emit, self._parts = "final", 0
        self._keeps_zones = True

    def __repr__(self) -> str:
        return f"FileSink({str(self._path)!r})"

    def open(self, staged: Staged | None, emit: str) -> None:
        self._emit = emit
        if self._is_text:
            self._appender.open(staged)
            # A file that release 0.1 began goes on in UTC, so that a retraction is spelt like its insert.
            self._keeps_zones = not (staged and self._appender.length) or staged.position.get("keeps_zones", False)
            return
        is_taken = self._path.is_file() or (staged is None and any(self._path.glob("part-*")))
        if is_taken or (staged and "part" not in staged.position):
            raise tp.DataError(
                f"{str(self._path)!r} is not a folder that this checkpoint's runner wrote. Choose another."
            )
        self._path.mkdir(parents=True, exist_ok=True)
        for draft in self._path.glob(DRAFTS):
            draft.unlink()
        if staged:
            self.publish(staged)

    def stage(self, changes: pa.Table | None) -> Staged:
        rows = None if changes is None else output_rows(changes, self._emit)
        if self._is_text:
            staged = self._appender.stage(b"" if rows is None else self._as_text(rows))
            return Staged(staged.position | {"keeps_zones": self._keeps_zones}, staged.data)
        return Staged({"part": self._parts}, b"" if rows is None else self._as_part(rows))

    def publish(self, staged: Staged) -> None:
        if self._is_text:
            self._appender.publish(staged)
            return
        if staged.data:
            with replacing(self._path / f"part-{staged.position['part']:09}.{self._layout.format}") as file:
                file.write(staged.data)
        self._parts = staged.position["part"] + bool(staged.data)

    def _as_text(self, rows: pa.Table) -> bytes:
        if not self._keeps_zones:
            kind = pa.struct(rows.schema)
            rows = rows.cast(pa.schema(with_zones(kind, (zone and "UTC" for zone in zones_in(kind)))))
        lines = [self._layout.lines(batch) for batch in rows.to_batches(1 << 16)]
        if not self._appender.length:
            lines.insert(0, self._layout.header(rows.schema))
        return gzip.compress(b"".join(lines), 6, mtime=0) if self._layout.is_gzip else b"".join(lines)

    def _as_part(self, rows: pa.Table) -> bytes:
        stream = pa.BufferOutputStream()
        with self._layout.columnar_writer(stream, rows.schema) as writer:
            writer.write_table(rows)
        return bytes(stream.getvalue())
