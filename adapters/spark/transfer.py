"""Moves rows between Spark and an engine in the driver's process."""

import math
import pickle
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession, functions

from adapters.batches import BatchData, result_batches
from adapters.spark import types
from adapters.spark.executor import mapper
from adapters.spark.pipeline import own_interpreter
from adapters.tables.parts import Part, Prepare
from temporal import hosting

FETCH_BYTES = 2**25
"""About how much the driver takes at once."""
PART_ROWS = 2**17


class FrameData(BatchData):
    def __init__(self, frame: DataFrame, order_by: list[str]) -> None:
        self._schema = types.arrow_schema(types.require_frame(frame, "The data to read"))
        rows = types.numbered(frame)
        names = dict(zip(frame.columns, rows.columns, strict=True))
        for name in order_by:
            if name not in names:
                raise hosting.unknown_name("column", name, names)
        if order_by:
            rows = rows.orderBy([names[name] for name in order_by])

        # Spark can fetch only rows partition by partition, so each row is made to hold a whole batch.
        # This is a closure so that the executors need nothing but Arrow.
        def pack(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="lz4")
                with pa.ipc.new_stream(sink, batch.schema, options=options) as writer:
                    writer.write_batch(batch)
                yield pa.record_batch({"batch": [sink.getvalue().to_pybytes()]})

        with own_interpreter(frame.sparkSession):
            self._packed = rows.mapInArrow(pack, "batch binary")

    @property
    def schema(self) -> pa.Schema:
        return self._schema

    def _batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        for packed in _fetched(self._packed):
            yield types.converted(pa.ipc.open_stream(packed).read_next_batch(), schema)


def parts_of(changes: DataFrame, prepare: Prepare) -> Iterator[Part]:
    """Has the executors `prepare` the changes, and fetches what that leaves in parts of a bounded size."""
    schema, most_rows, most_bytes = types.arrow_schema(changes), PART_ROWS, FETCH_BYTES

    def pack(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for rows in _gathered((types.converted(batch, schema) for batch in batches), most_rows, most_bytes):
            yield pa.record_batch({"batch": [pickle.dumps(prepare(rows))]})

    with own_interpreter(changes.sparkSession):
        by_start = types.numbered(changes).sortWithinPartitions("c1")
        packed = by_start.mapInArrow(mapper(pack, pa.schema({"batch": pa.binary()})), "batch binary")
    tables, files, size = list[pa.Table](), list[Any](), 0
    for data in _fetched(packed):
        part = pickle.loads(data)
        tables, files, size = [*tables, part.changes], [*files, *part.files], size + len(data)
        if size > FETCH_BYTES:
            yield Part(pa.concat_tables(tables), files)
            tables, files, size = [], [], 0
    if tables:
        yield Part(pa.concat_tables(tables), files)


def _gathered(batches: Iterable[pa.RecordBatch], most_rows: int, most_bytes: int) -> Iterator[pa.Table]:
    waiting, rows, size = list[pa.RecordBatch](), 0, 0
    for batch in batches:
        if rows and (rows + len(batch) > most_rows or size > most_bytes):
            yield pa.Table.from_batches(waiting)
            waiting, rows, size = [], 0, 0
        waiting, rows, size = [*waiting, batch], rows + len(batch), size + batch.nbytes
    if rows:
        yield pa.Table.from_batches(waiting)


def _fetched(packed: DataFrame) -> Iterator[bytes]:
    """The values of its one column, in order. Spark hands over whole partitions, so large ones are cut up first."""
    kept = packed.withColumn("place", functions.monotonically_increasing_id()).persist(StorageLevel.DISK_ONLY)
    try:
        (size,) = kept.select(functions.sum(functions.length("batch").cast("long"))).collect()[0]
        if (count := math.ceil((size or 0) / FETCH_BYTES)) <= 1:
            yield from (row.batch for row in kept.collect())
            return
        # Rows that were computed again could take other places, so a lost executor has to fail what follows.
        cut = kept.localCheckpoint().repartitionByRange(count, "place").sortWithinPartitions("place")
        yield from (row.batch for row in cut.toLocalIterator())
    finally:
        kept.unpersist()


def to_frame(result: Any, session: SparkSession) -> DataFrame:
    whole = hosting.in_common_types([pa.Table.from_batches([batch]) for batch in result_batches(result)])
    spark_schema, arrow_schema = types.spark_schema(whole.schema)
    table = pa.Table.from_batches([types.converted(batch, arrow_schema) for batch in result_batches(whole)])
    return session.createDataFrame(table.combine_chunks(), spark_schema)
