"""Output to files, exactly once. It goes into a checkpoint first, so nothing that a reader saw is ever taken back."""

import csv
import gzip
import io
import os

import pyarrow as pa

import temporal as tp
from adapters.batches import output_rows
from adapters.files.options import WrittenFormat
from adapters.files.replacing import DRAFTS, replacing
from adapters.files.writing import layout_of
from adapters.files.zones import with_zones, zones_in
from adapters.runner.appender import Appender
from adapters.runner.ports import Sink, Staged


class FileSink(Sink):
    """A sink that appends each result exactly once to the CSV, TSV or JSON Lines file at `path`.

    For Parquet or Arrow, `path` is a folder of numbered files, whose types widen when a source's do. Final output is
    written as a CHT, and any other as changes. A file that is moved away or emptied begins afresh. `format`,
    `delimiter` and `escape_formulas` are as for `files.write`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        format: WrittenFormat | None = None,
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
        self._emit, self._header = emit, b""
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
            staged = self._appender.stage(b"") if rows is None else self._stage_text(rows)
            return Staged(staged.position | {"keeps_zones": self._keeps_zones}, staged.data)
        return Staged({"part": self._parts}, b"" if rows is None else self._as_part(rows))

    def publish(self, staged: Staged) -> None:
        if self._is_text:
            self._appender.publish(staged)
            return
        if staged.data:
            self._path.mkdir(parents=True, exist_ok=True)  # it may have been moved away
            with replacing(self._path / f"part-{staged.position['part']:09}.{self._layout.format}") as file:
                file.write(staged.data)
        self._parts = staged.position["part"] + bool(staged.data)

    def _stage_text(self, rows: pa.Table) -> Staged:
        if not self._keeps_zones:
            kind = pa.struct(rows.schema)
            rows = rows.cast(pa.schema(with_zones(kind, (zone and "UTC" for zone in zones_in(kind)))))
        header = bytes(self._layout.header(rows.schema))
        lines = b"".join(self._layout.lines(batch) for batch in rows.to_batches(1 << 16))
        staged = self._appender.stage(self._stored(lines), self._stored(header))
        if header and staged.position["offset"] and header != self._header:
            self._require_header(header)
        self._header = header
        return staged

    def _stored(self, text: bytes) -> bytes:
        return gzip.compress(text, 6, mtime=0) if text and self._layout.is_gzip else text

    def _require_header(self, header: bytes) -> None:
        opener = gzip.open if self._layout.is_gzip else open
        with opener(self._path, "rt", encoding="utf-8", errors="replace", newline="") as file:
            written, wanted = (
                next(csv.reader(text, delimiter=self._layout.delimiter or ","), [])
                for text in (file, io.StringIO(header.decode(), newline=""))
            )
        if written != wanted:
            raise tp.DataError(
                f"{str(self._path)!r} has the columns {written}, but the query now gives {wanted}, and a file has only "
                "one header. Move the file away, and a new one begins. JSON Lines and Parquet take other columns."
            )

    def _as_part(self, rows: pa.Table) -> bytes:
        stream = pa.BufferOutputStream()
        with self._layout.columnar_writer(stream, rows.schema) as writer:
            writer.write_table(rows)
        return bytes(stream.getvalue())
