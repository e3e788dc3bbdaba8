"""Parquet and Arrow files, which know their own types."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from adapters.files.base import File


class ColumnarFile(File):
    has_types = True

    def _types(self, schema: pa.Schema) -> dict[str, pa.DataType]:
        for name in schema.names:
            if schema.names.count(name) > 1:
                raise self.location.error(f"two columns are named {name!r}. Rename one.")
        return dict(zip(schema.names, schema.types, strict=True))

    def _open_seekable(self) -> pa.NativeFile:
        if not (self.location.is_gzip or self.location.member):
            return pa.OSFile(str(self.location.path))
        raise self.location.error(f"{self.location.format} cannot be read from an archive. Unpack it first.")


class ParquetFile(ColumnarFile):
    def stored_types(self) -> dict[str, pa.DataType]:
        with self.reporting(), self._open_seekable() as stream:
            return self._types(self._reader(stream).schema_arrow)

    def batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        with self.reporting(), self._open_seekable() as stream:
            # Small batches are cut from larger ones, which is far quicker than decoding each.
            yield from self._reader(stream).iter_batches(max(self.options.batch_size, 4096), columns=names)

    def _reader(self, stream: pa.NativeFile) -> pq.ParquetFile:
        # Spark writes timestamps as INT96. Read as nanoseconds, those after the year 2262 would wrap.
        return pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False, coerce_int96_timestamp_unit="us")


class ArrowFile(ColumnarFile):
    """Either of Arrow's layouts: the file, also known as Feather, or the stream."""

    def stored_types(self) -> dict[str, pa.DataType]:
        with self.reporting():
            is_file = self._is_file()
            with self._open_seekable() if is_file else self.location.open() as stream:
                return self._types((pa.ipc.open_file if is_file else pa.ipc.open_stream)(stream).schema)

    def batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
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
