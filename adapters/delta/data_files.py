"""Turns deletions and insertions into Parquet files to add to a Delta table, and files to remove from it.

Files are sorted by `_start` and bounded in size, and the log has the range of each. So a deletion rewrites only
the files around its start. Corrections come to recent rows, which are therefore kept apart from older ones:

    before    [0 ........ 70]  [71 .. 90]                     a batch deletes at 85, and inserts at 85 and 95
    after     [0 ........ 70]  [71 .. 84]  [85 .. 95]
"""

import json
import os
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake.transaction import AddAction, RemoveAction

from adapters.files.replacing import sync_folder
from adapters.tables.layouts import conformed
from temporal.hosting import values

FILE_ROWS = 2**17
SMALL_FILES = 16
"""When this many files are less than half full, some of them are merged."""


class Rewrite(NamedTuple):
    actions: list[Any]
    missed: int
    """How many of the rows to delete were in no file."""


class DataFiles:
    """The files of one version of a table. `folder` is where it lies, if that is on the local disk."""

    def __init__(self, table: Any, storage: pa.fs.FileSystem, folder: Path | None) -> None:
        self._listing, self._storage, self._folder = pa.table(table.get_add_actions(flatten=True)), storage, folder

    def column(self, name: str) -> Iterator[pa.Array]:
        for number in range(len(self._listing)):
            yield from (column.combine_chunks() for column in self._read(number, [name]).columns)

    def rewritten(self, deleted: pa.Table, inserted: pa.Table) -> Rewrite:
        """For a commit that appends. The rows are in the table's schema."""
        first_changed = pc.min(pa.concat_tables([deleted, inserted])["_start"]) if len(deleted) else None
        pool, replaced, actions = [inserted], [], list[Any]()
        for number in self._covering(deleted["_start"]):
            rows = conformed(self._read(number), inserted.schema)
            kept, deleted = values.without_common_rows(rows, deleted)
            if len(kept) < len(rows):
                replaced.append(number)
                pool.append(kept)
            if sum(map(len, pool)) > 8 * FILE_ROWS:  # bounds the memory that a wide correction takes
                actions, pool = actions + self._written(pa.concat_tables(pool)), [inserted.slice(0, 0)]
            if not len(deleted):
                break
        merged = self._to_merge(replaced)
        rows = pa.concat_tables(pool + [conformed(self._read(number), inserted.schema) for number in merged])
        if first_changed is not None:
            is_recent = pc.greater_equal(rows["_start"], first_changed)
            actions += self._written(rows.filter(is_recent))
            rows = rows.filter(pc.invert(is_recent))
        actions += self._written(rows)
        removed = self._listing.select(["path", "size_bytes"]).take(np.array(replaced + merged, int)).to_pylist()
        actions += [RemoveAction(unquote(file["path"]), True, _now(), file["size_bytes"], {}) for file in removed]
        return Rewrite(actions, len(deleted))

    def retyped(self, deleted: pa.Table, inserted: pa.Table) -> Rewrite:
        """For a commit that overwrites the table with the rows' schema. Delta cannot widen a column in place."""
        actions = self._written(inserted)
        for number in range(len(self._listing)):
            kept, deleted = values.without_common_rows(conformed(self._read(number), inserted.schema), deleted)
            actions += self._written(kept)
        return Rewrite(actions, len(deleted))

    def _covering(self, starts: pa.ChunkedArray) -> list[int]:
        """The files whose range has one of the starts, or is not known."""
        if not len(starts) or "min._start" not in self._listing.schema.names:
            return list(range(len(self._listing))) if len(starts) else []
        wanted, limits = np.sort(starts.cast(pa.int64()).to_numpy()), np.iinfo(np.int64)
        if pa.types.is_timestamp(starts.type):  # other writers cut a range's ends to milliseconds
            wanted = np.sort(np.append(wanted, wanted // 1000 * 1000))
        least = self._listing["min._start"].cast(pa.int64()).fill_null(limits.min).to_numpy()
        most = self._listing["max._start"].cast(pa.int64()).fill_null(limits.max).to_numpy()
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

    def _written(self, rows: pa.Table) -> list[AddAction]:
        rows = rows.take(pc.sort_indices(rows["_start"]))
        return [self._write(rows.slice(first, FILE_ROWS)) for first in range(0, len(rows), FILE_ROWS)]

    def _write(self, rows: pa.Table) -> AddAction:
        name = f"part-{uuid.uuid4()}.parquet"
        with self._storage.open_output_stream(name) as file:
            pq.write_table(rows, file, store_schema=False)
            size = file.tell()
        if self._folder:
            sync(self._folder / name)
        least, most = ({"_start": rows["_start"][place].as_py()} for place in (0, -1))
        stats = {"numRecords": len(rows), "minValues": least, "maxValues": most, "nullCount": {"_start": 0}}
        return AddAction(name, size, {}, _now(), True, json.dumps(stats, default=lambda start: start.isoformat()))


def sync(path: Path) -> None:
    """Makes a file outlast a power cut, as the checkpoint that counts on it will. deltalake does not."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())
    sync_folder(path.parent)


def _now() -> int:
    return time.time_ns() // 10**6
