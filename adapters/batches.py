"""What the adapters share: data that goes into the engine, and results that come out of it, as batches."""

import abc
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

import temporal as tp
from temporal import hosting

_CHANGE_COLUMNS = ["_kind", "_start", "_end", "_new_end"]


class BatchData(abc.ABC):
    """Data that is read afresh, batch by batch, each time that it is iterated."""

    iterates_batches = True
    """Tells the engine to iterate, because Arrow's C interface would turn our errors into its own."""

    @property
    @abc.abstractmethod
    def schema(self) -> pa.Schema: ...

    @abc.abstractmethod
    def _batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]: ...

    def fitted_to(self, source: hosting.Declaration) -> "BatchData":
        """The engine asks for this: the same rows, with the names and the times that its queries expect."""
        return self

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        schema, is_empty = self.schema, True
        for batch in self._batches(schema):
            is_empty = False
            yield batch
        if is_empty:  # it still tells the columns
            yield pa.RecordBatch.from_pylist([], schema)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(self.schema, iter(self)).__arrow_c_stream__(requested_schema)


def result_batches(result: Any) -> Iterator[pa.RecordBatch]:
    """A CHT, `Changes` or an iterable of them, as one or more batches with the same names. Their types may widen."""
    schema, early = None, []
    for batch in _flattened(result):
        # A query can promise progress before it knows its columns.
        if schema is None and is_only_progress(batch):
            early.append(batch)
            continue
        if schema is None:
            schema = batch.schema
            yield from (_padded(progress, schema) for progress in early)
        if batch.schema.names != schema.names:
            raise tp.DataError(
                f"The parts of this result have different columns: first {_listed(schema)}, and then "
                f"{_listed(batch.schema)}. Write the results of each query by themselves."
            )
        yield batch
    if schema is None:
        if not early:
            raise tp.DataError("There is nothing to write, not even columns. Was the generator used up?")
        yield from (_padded(progress, early[-1].schema) for progress in early)


def in_types_of(schema: pa.Schema, table: pa.Table) -> pa.Table:
    """The table in the types of a file whose earlier rows have settled them."""
    try:
        return hosting.in_common_types([table], schema)
    except tp.DataError as error:
        raise tp.DataError(
            f"The file cannot change the types that it was begun with: {error} on the source, or write a text format."
        ) from None


def output_rows(table: pa.Table, emit: str) -> pa.Table | None:
    """What a sink stores of `Changes.table`: final output as a CHT, and any other as changes. None if nothing."""
    if emit == "final":
        table = table.filter(pc.equal(table["_kind"], "insert")).drop_columns(["_kind", "_new_end"])
    elif is_only_progress(table):
        return None
    return table if len(table) else None


def count_events(rows: pa.Table) -> int:
    ctis = pc.sum(pc.equal(rows["_kind"], "cti")).as_py() if "_kind" in rows.schema.names else 0
    return len(rows) - int(ctis or 0)


def shown(value: Any) -> str:
    """A value as text for people to read."""
    return f"{value + 0.0:.10g}" if isinstance(value, float) else "null" if value is None else str(value)


def _flattened(result: Any) -> Iterator[pa.RecordBatch]:
    if isinstance(result, pa.RecordBatch):
        yield result
    elif hasattr(result, "__arrow_c_stream__") and not isinstance(result, BatchData):
        reader = result if isinstance(result, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(result)
        yield pa.RecordBatch.from_pylist([], reader.schema)
        yield from reader
    elif isinstance(result, Iterable) and not isinstance(result, str | bytes | dict):
        for part in result:
            yield from _flattened(part)
    else:
        mend = " Run it first, with tp.evaluate or tp.run." if isinstance(result, tp.Stream) else ""
        raise tp.DataError(f"Expected a table, Changes or an iterable of them, not {type(result).__name__}.{mend}")


def is_only_progress(batch: pa.RecordBatch | pa.Table) -> bool:
    """Whether it holds CTIs from before a query knew its columns."""
    return batch.schema.names == _CHANGE_COLUMNS and set(batch["_kind"].unique().to_pylist()) <= {"cti"}


def _padded(progress: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    arrays = [
        progress[f.name].cast(f.type) if f.name in _CHANGE_COLUMNS else pa.nulls(len(progress), f.type) for f in schema
    ]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def _listed(schema: pa.Schema) -> str:
    return f"({', '.join(f'{field.name}: {field.type}' for field in schema)})"
