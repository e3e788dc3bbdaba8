"""The current rows of a Delta table, through `deltalake`."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa

import temporal as tp
from adapters.files.base import File
from adapters.files.storage import RemoteStorage


class DeltaTable(File):
    has_types = True

    def stored_types(self) -> dict[str, pa.DataType]:
        return dict(zip(self._schema.names, self._schema.types, strict=True))

    def batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        schema = pa.schema(map(self._schema.field, names))
        with self._reporting():
            yield from (pa.record_batch(batch).select(names).cast(schema) for batch in self._scan(list(names)))

    def plain_files(self) -> list[str] | None:
        """The paths of its files, if reading just those as Parquet gives its rows."""
        with self._reporting():
            protocol = self._table.protocol()
            is_mapped = protocol.min_reader_version == 2 or set(protocol.reader_features or ()) - {"timestampNtz"}
            return None if is_mapped or self._table.metadata().partition_columns else list(self._table.file_uris())

    def _scan(self, names: list[str]) -> Iterable[Any]:
        """File by file and oldest first where that can be done, since a replay would find older rows late.

        Only deltalake's own scan, which keeps no order, applies deletion vectors and column mapping, and reads a URL
        with the same credentials as the log.
        """
        from deltalake.exceptions import DeltaProtocolError
        from pyarrow import dataset, fs

        if not isinstance(self.location.storage, RemoteStorage):
            folder = fs.SubTreeFileSystem(str(self.location.path.resolve()), fs.LocalFileSystem())
            options = dataset.ParquetReadOptions(coerce_int96_timestamp_unit="us")  # nanoseconds wrap after 2262
            with contextlib.suppress(DeltaProtocolError):
                files = self._table.to_pyarrow_dataset(filesystem=folder, parquet_read_options=options).get_fragments()
                times = self._table.get_add_actions()["modification_time"].to_pylist()
                # The log is listed from its end, which settles ties.
                ordered = sorted(
                    (time, -place, file) for place, (time, file) in enumerate(zip(times, files, strict=True))
                )
                yield from (batch for *_, file in ordered for batch in file.to_batches(self._schema, names))
                return
        yield from self._table.scan(names)

    @cached_property
    def _schema(self) -> pa.Schema:
        with self._reporting():
            return pa.schema(self._table.schema().to_arrow())

    @cached_property
    def _table(self) -> Any:
        try:
            import deltalake
        except ImportError:
            raise self.location.error("a Delta table needs deltalake. Install spanwise[delta].") from None
        return deltalake.DeltaTable(self.location.storage.address(self.location.path))

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except tp.TemporalError:
            raise
        except Exception as error:  # deltalake raises the plain Exception too
            raise self.location.error(f"this Delta table cannot be read: {str(error).rstrip('.')}.") from None
