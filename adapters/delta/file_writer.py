"""Writes a Delta table's Parquet files. They count only once a commit adds them, so any process may write some."""

import json
import os
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import attrs
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake.fs import DeltaStorageHandler
from deltalake.transaction import AddAction
from pyarrow import fs

from adapters.delta import schemas
from adapters.files.replacing import sync_folder
from adapters.tables import layouts
from adapters.tables.netting import netted
from adapters.tables.parts import Part

FILE_ROWS = 2**17


class NewFile(NamedTuple):
    action: AddAction
    rows: int
    starts: list[int]
    """The least and the greatest, in ticks."""


@attrs.frozen(repr=False)
class FileWriter:
    address: str
    options: Mapping[str, str]
    folder: Path | None
    """Where the table lies, if that is on the local disk."""

    def storage(self) -> fs.FileSystem:
        return fs.PyFileSystem(DeltaStorageHandler(self.address, dict(self.options)))

    def write(self, rows: pa.Table) -> list[NewFile]:
        """The rows are in the table's schema."""
        if not len(rows):
            return []
        rows, storage = rows.take(pc.sort_indices(rows["_start"])), self.storage()
        return [self._write(rows.slice(first, FILE_ROWS), storage) for first in range(0, len(rows), FILE_ROWS)]

    def _write(self, rows: pa.Table, storage: fs.FileSystem) -> NewFile:
        name = f"part-{uuid.uuid4()}.parquet"
        with storage.open_output_stream(name) as file:
            pq.write_table(rows, file, store_schema=False)
            size = file.tell()
        if self.folder:
            sync(self.folder / name)
        ends = rows["_start"].take([0, len(rows) - 1])
        least, most = ({"_start": start} for start in ends.to_pylist())
        stats = {"numRecords": len(rows), "minValues": least, "maxValues": most, "nullCount": {"_start": 0}}
        action = AddAction(name, size, {}, now(), True, json.dumps(stats, default=lambda start: start.isoformat()))
        return NewFile(action, len(rows), ends.cast(pa.int64()).to_pylist())


def with_inserts_written(writer: FileWriter, layout: pa.Schema, changes: pa.Table) -> Part:
    """Writes the inserts, if they fill half a file. The sink gathers fewer, and words the refusal of bad ones."""
    is_insert = pc.equal(changes["_kind"], "insert")
    if pc.sum(is_insert, min_count=0).as_py() < FILE_ROWS // 2:
        return Part(changes)
    try:
        rows = layouts.conformed(netted(changes.filter(is_insert)).inserted, layout)
    except pa.ArrowInvalid:
        return Part(changes)
    if layouts.objection(rows):
        return Part(changes)
    files = writer.write(layouts.conformed(rows, schemas.stored_schema(layout)))
    return Part(changes.filter(pc.invert(is_insert)), files)


def sync(path: Path) -> None:
    """Makes a file outlast a power cut, as the checkpoint that counts on it will. deltalake does not."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())
    sync_folder(path.parent)


def now() -> int:
    return time.time_ns() // 10**6
