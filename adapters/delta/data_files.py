"""Turns deletions and insertions into Parquet files to add to a Delta table, and files to remove from it.

Files are sorted by `_start` and bounded in size, and the log has the range of each. So a deletion rewrites only
the files around its start. Corrections come to recent rows, which are therefore kept apart from older ones:

    before    [0 ........ 70]  [71 .. 90]                     a batch deletes at 85, and inserts at 85 and 95
    after     [0 ........ 70]  [71 .. 84]  [85 .. 95]
"""

from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake.transaction import RemoveAction

import temporal as tp
from adapters.delta.file_writer import FILE_ROWS, FileWriter, NewFile, now
from adapters.tables.layouts import conformed
from temporal.hosting import values

SMALL_FILES = 16
"""When this many files are less than half full, some of them are merged."""
_RANGE = ("min._start", "max._start")
_LISTING = pa.schema({"path": pa.string()} | dict.fromkeys(("size_bytes", "num_records", *_RANGE), pa.int64()))


class DataFiles:
    """The files of one version of a table, as they are changed for its next commit."""

    def __init__(self, table: Any, writer: FileWriter) -> None:
        found = pa.table(table.get_add_actions(flatten=True))
        known = {name: found[name] if name in found.schema.names else pa.nulls(len(found)) for name in _LISTING.names}
        self._listing, self._writer, self._storage = pa.table(known).cast(_LISTING), writer, writer.storage()
        self._actions: dict[str, Any] = {}

    @property
    def actions(self) -> list[Any]:
        return list(self._actions.values())

    def column(self, name: str) -> Iterator[pa.Array]:
        for number in range(len(self._listing)):
            yield from (column.combine_chunks() for column in self._read(number, [name]).columns)

    def rewrite(self, deleted: pa.Table, inserted: pa.Table) -> int:
        """For a commit that appends. The rows are in the table's schema. Returns how many to delete were in no file."""
        first_changed = pc.min(pa.concat_tables([deleted, inserted])["_start"]) if len(deleted) else None
        pool, replaced, added = [inserted], [], list[NewFile]()
        for number in self._covering(deleted["_start"]):
            rows = conformed(self._read(number), inserted.schema)
            kept, deleted = values.without_common_rows(rows, deleted)
            if len(kept) < len(rows):
                replaced.append(number)
                pool.append(kept)
            if sum(map(len, pool)) > 8 * FILE_ROWS:  # bounds the memory that a wide correction takes
                added, pool = added + self._writer.write(pa.concat_tables(pool)), [inserted.slice(0, 0)]
            if not len(deleted):
                break
        merged = self._to_merge(replaced)
        rows = pa.concat_tables(pool + [conformed(self._read(number), inserted.schema) for number in merged])
        if first_changed is not None:
            is_recent = pc.greater_equal(rows["_start"], first_changed)
            added += self._writer.write(rows.filter(is_recent))
            rows = rows.filter(pc.invert(is_recent))
        self._replace(replaced + merged, added + self._writer.write(rows))
        return len(deleted)

    def retype(self, deleted: pa.Table, inserted: pa.Table) -> int:
        """As `rewrite`, for a commit that overwrites the table. Delta cannot widen a column in place."""
        added = self._writer.write(inserted)
        for number in range(len(self._listing)):
            kept, deleted = values.without_common_rows(conformed(self._read(number), inserted.schema), deleted)
            added += self._writer.write(kept)
        self._listing = self._listing[:0]
        self._replace([], added)
        return len(deleted)

    def adopt(self, files: Sequence[NewFile]) -> None:
        """Adds files that another process wrote."""
        for file in files:
            try:
                self._storage.open_input_file(file.action.path).close()
            except FileNotFoundError:
                raise tp.DataError(
                    "An executor wrote a file of the Delta table that the driver does not see. Give a URL, or a "
                    "folder that all the machines share."
                ) from None
            self._actions[file.action.path] = file.action

    def _replace(self, numbers: list[int], added: list[NewFile]) -> None:
        """A file that this commit would both add and remove is left for the vacuum."""
        is_removed = np.isin(np.arange(len(self._listing)), numbers)
        for file in self._listing.filter(is_removed).to_pylist():
            if not self._actions.pop(path := unquote(file["path"]), None):
                self._actions[path] = RemoveAction(path, True, now(), file["size_bytes"], {})
        self._actions |= {file.action.path: file.action for file in added}
        entries = ((file.action.path, file.action.size, file.rows, *file.starts) for file in added)
        listed = pa.Table.from_pylist([dict(zip(_LISTING.names, each, strict=True)) for each in entries], _LISTING)
        self._listing = pa.concat_tables([self._listing.filter(~is_removed), listed])

    def _covering(self, starts: pa.ChunkedArray) -> list[int]:
        """The files whose range has one of the starts, or is not known."""
        if not len(starts):
            return []
        wanted, limits = np.sort(starts.cast(pa.int64()).to_numpy()), np.iinfo(np.int64)
        if pa.types.is_timestamp(starts.type):  # other writers cut a range's ends to milliseconds
            wanted = np.sort(np.append(wanted, wanted // 1000 * 1000))
        least = self._listing["min._start"].fill_null(limits.min).to_numpy()
        most = self._listing["max._start"].fill_null(limits.max).to_numpy()
        return np.flatnonzero(wanted.searchsorted(least) < wanted.searchsorted(most, "right")).tolist()

    def _to_merge(self, replaced: list[int]) -> list[int]:
        """The smallest files, up to the last that is at most twice all before it. So a row is copied O(log n) times."""
        sizes = self._listing["num_records"].fill_null(FILE_ROWS).to_numpy()
        small = np.setdiff1d(np.flatnonzero(sizes < FILE_ROWS // 2), np.array(replaced, int))
        if len(small) < SMALL_FILES:
            return []
        small = small[np.argsort(sizes[small])][: 2 * SMALL_FILES]
        is_worth = sizes[small] <= 2 * (np.cumsum(sizes[small]) - sizes[small])
        return list(map(int, small[: np.flatnonzero(is_worth).max(initial=1) + 1]))

    def _read(self, number: int, names: list[str] | None = None) -> pa.Table:
        with self._storage.open_input_file(unquote(self._listing["path"][number].as_py())) as file:
            return pq.ParquetFile(file, coerce_int96_timestamp_unit="us", pre_buffer=False).read(names, False)
