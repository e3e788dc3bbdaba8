"""Lays a continuous query's stages out as operations on streaming DataFrames.

Spark is told of no event time and no watermark, so it has no reason to drop a row.
"""

import functools
import importlib
import warnings
from collections.abc import Iterator
from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession, functions
from pyspark.sql.streaming.stateful_processor import StatefulProcessor, StatefulProcessorHandle
from pyspark.sql.types import BinaryType, StructField, StructType

import temporal as tp
import udm
from adapters.spark import types
from adapters.spark.executor import LiveTask, Settings, mapper
from adapters.spark.notices import Notices
from adapters.spark.pipeline import context_of, own_interpreter, selected
from adapters.spark.shipping import shipped
from temporal import hosting
from temporal.hosting import live

_PROVIDER = "spark.sql.streaming.stateStore.providerClass"
_STORES = "org.apache.spark.sql.execution.streaming.state."


def build(
    stream: tp.Stream, inputs: Any, emit: str, repository: udm.Repository | None, buckets: int, settings: Settings
) -> DataFrame:
    settings.check()
    frames = hosting.named_inputs(stream, inputs)
    last = cut(stream, frames, emit, buckets, repository, reads_tables=True)
    session = next(iter(frames.values())).sparkSession
    _prepare(session)
    notices = Notices(context_of(session))
    message_type, message_schema = types.spark_schema(live.MESSAGES)

    def output_of(stage: live.Stage) -> DataFrame:
        task = LiveTask(settings, notices, stage.source, stage)
        if feed := stage.source:
            rows = selected(types.numbered(frames[feed.name]), feed, settings)
            messages = rows.mapInArrow(mapper(task.address, message_schema), message_type)
        else:
            messages = functools.reduce(lambda a, b: a.union(b), map(output_of, stage.inputs))
        sent = messages.groupBy("bucket").transformWithStateInPandas(_processor(task), message_type, "Append", "None")
        if not (feed and stage.reports):
            return sent
        return sent.observe(f"spanwise.{feed.name}", *(functions.sum(name).alias(name) for name in live.REJECTIONS))

    change_type, change_schema = types.spark_schema(last.change_schema)
    with own_interpreter(session):
        # The buckets' CTIs must meet, for the least of them to go out.
        messages = output_of(last) if last.buckets == 1 else output_of(last).repartition("bucket")
        return messages.mapInArrow(mapper(LiveTask(settings, notices, None, last).changes, change_schema), change_type)


def cut(
    stream: tp.Stream,
    frames: dict[str, Any],
    emit: str,
    buckets: int,
    repository: udm.Repository | None,
    *,
    reads_tables: bool,
) -> live.Stage:
    inputs = {}
    for name, declared in hosting.declarations(stream).items():
        role, is_table = f"The input {name!r}", declared.kind == "table"
        frame = types.require_frame(frames[name], role, streaming=not is_table)
        inputs[name] = schema = types.arrow_schema(frame)
        if is_table:
            batches = types.numbered(frame).toArrow().to_batches() if reads_tables else []
            inputs[name] = pa.Table.from_batches([types.converted(batch, schema) for batch in batches], schema)
    return live.cut(stream, inputs, emit, buckets, repository)


def _prepare(session: SparkSession) -> None:
    """Spark reads these settings when the query starts, and its own errors do not name the mend."""
    try:
        importlib.import_module("pyspark.sql.streaming.proto.StateMessage_pb2")
    except Exception as error:
        raise tp.QueryError(
            f"Spark reaches its state store through protobuf, which does not load: {error}. "
            "Run `pip install --upgrade protobuf` for the driver and the executors."
        ) from error
    chosen = session.conf.get(_PROVIDER, None)
    if chosen is None:
        session.conf.set(_PROVIDER, f"{_STORES}RocksDBStateStoreProvider")
    elif chosen == f"{_STORES}HDFSBackedStateStoreProvider":
        raise tp.QueryError(
            f"A continuous query needs Spark's RocksDB state store, but the session has {chosen}. "
            f"Set {_PROVIDER} to {_STORES}RocksDBStateStoreProvider, or unset it."
        )
    if session.conf.get("spark.sql.shuffle.partitions", None) is None:
        warnings.warn(
            "spark.sql.shuffle.partitions is not set, so a new checkpoint will have 200 state stores for each stage, "
            "which makes every micro-batch slow. Set it to about the number of cores.",
            tp.TemporalWarning,
            stacklevel=4,
        )


def _processor(task: LiveTask) -> StatefulProcessor:
    receive, schema = shipped(task), live.MESSAGES

    # A local class is sent by value, so an executor that lacks Spanwise gets as far as saying so.
    class Buckets(StatefulProcessor):
        def init(self, handle: StatefulProcessorHandle) -> None:
            # The key, this name and this type are in Spark's checkpoint.
            self._state = handle.getValueState("spanwise", StructType([StructField("state", BinaryType())]))
            self._task = functools.cache(receive)

        def handleInputRows(self, key: Any, rows: Iterator[Any], timerValues: Any) -> Iterator[Any]:
            messages = (pa.RecordBatch.from_pandas(each, schema, preserve_index=False) for each in rows)
            stored = self._state.get()
            state, sent = self._task().step(int(key[0]), None if stored is None else bytes(stored[0]), messages)
            self._state.update((state,))
            return (pd.DataFrame(each.to_pydict()) for each in sent if len(each))

        def close(self) -> None:
            """Nothing is held open."""

    return Buckets()
