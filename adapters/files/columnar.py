"""Parquet and Arrow files, which know their own types."""

import abc
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from adapters.files.base import File
from temporal.hosting.values import foreign_extension


class ColumnarFile(File):
    has_types = True

    def stored_types(self) -> dict[str, pa.DataType]:
        schema = self._schema()
        if any(foreign_extension(field) == "pandas.period" for field in schema):
            _register_periods()
            schema = self._schema()
        for name in schema.names:
            if schema.names.count(name) > 1:
                raise self.location.error(f"two columns are named {name!r}. Rename one.")
        return dict(zip(schema.names, schema.types, strict=True))

    def batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        # Of a type that Arrow does not know, only the storage would reach the engine, which could not tell.
        for field in map(self._schema().field, names):
            extension = foreign_extension(field)
            if extension and not foreign_extension(field.remove_metadata()) and field.name not in self.options.schema:
                raise self.location.error(
                    f"the column {field.name!r} has the extension type {extension}, whose meaning would be lost. "
                    "Leave it out with columns=, or declare the type of its storage with schema=."
                )
        return self._batches(names)

    @abc.abstractmethod
    def _schema(self) -> pa.Schema: ...

    @abc.abstractmethod
    def _batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]: ...

    def _open_seekable(self) -> pa.NativeFile:
        if not (self.location.is_gzip or self.location.member):
            return pa.OSFile(str(self.location.path))
        raise self.location.error(f"{self.location.format} cannot be read from an archive. Unpack it first.")


class ParquetFile(ColumnarFile):
    def _schema(self) -> pa.Schema:
        with self.reporting(), self._open_seekable() as stream:
            return self._reader(stream).schema_arrow

    def _batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        with self.reporting(), self._open_seekable() as stream:
            # Small batches are cut from larger ones, which is far quicker than decoding each.
            yield from self._reader(stream).iter_batches(max(self.options.batch_size, 4096), columns=names)

    def _reader(self, stream: pa.NativeFile) -> pq.ParquetFile:
        # Spark writes timestamps as INT96. Read as nanoseconds, those after the year 2262 would wrap.
        return pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False, coerce_int96_timestamp_unit="us")


class ArrowFile(ColumnarFile):
    """Either of Arrow's layouts: the file, also known as Feather, or the stream."""

    def _schema(self) -> pa.Schema:
        with self.reporting():
            is_file = self._is_file()
            with self._open_seekable() if is_file else self.location.open() as stream:
                return (pa.ipc.open_file if is_file else pa.ipc.open_stream)(stream).schema

    def _batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        with self.reporting():
            if self._is_file():
                with self._open_seekable() as stream:
                    reader = pa.ipc.open_file(stream)
                    yield from map(reader.get_batch, range(reader.num_record_batches))
            else:
                with self.location.open() as stream:
                    yield from pa.ipc.open_stream(stream)

    def _is_file(self) -> bool:
        with self.location.open() as stream:
            return bool(stream.read(6) == b"ARROW1")


def _register_periods() -> None:
    """pandas makes its types known to Arrow only when it first converts one."""
    import pandas as pd  # slow to import, and seldom needed

    pa.array(pd.PeriodIndex([], freq="D").array)
