"""Lays a continuous query's stages out as operations on streaming DataFrames.

Spark is told of no event time and no watermark, so it has no reason to drop a row.
"""

import functools
import importlib
import warnings
from collections.abc import Iterator
from typing import Any

import attrs
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession, functions
from pyspark.sql.streaming.stateful_processor import MapState, StatefulProcessor, StatefulProcessorHandle, ValueState
from pyspark.sql.types import BinaryType, StringType, StructField, StructType

import temporal as tp
import udm
from adapters.spark import types
from adapters.spark.backlog import backlog_of
from adapters.spark.driver_warnings import DriverWarnings
from adapters.spark.executor import LiveSettings, LiveTask, Settings, mapper
from adapters.spark.pipeline import context_of, own_interpreter
from adapters.spark.rejects import DEAD_LETTER
from adapters.spark.shipping import shipped
from temporal import hosting
from temporal.hosting import live
from temporal.typing import Emit

_PROVIDER = "spark.sql.streaming.stateStore.providerClass"
_STORES = "org.apache.spark.sql.execution.streaming.state."


def build(
    stream: tp.Stream,
    inputs: Any,
    emit: Emit,
    repository: udm.Repository | None,
    buckets: int,
    settings: Settings,
    own: LiveSettings,
) -> DataFrame:
    settings.check()
    frames = hosting.named_inputs(stream, inputs)
    last = cut(
        stream,
        frames,
        emit,
        buckets,
        repository,
        reads_tables=True,
        whole_rows=settings.on_reject is not None,
        rejected=own.rejected,
    )
    session = next(iter(frames.values())).sparkSession
    _prepare(session)
    driver_warnings = DriverWarnings(context_of(session))
    message_type, message_schema = types.spark_schema(live.MESSAGES)
    backlogs = functools.cache(lambda name: backlog_of(name, frames[name]))

    def output_of(stage: live.Stage) -> DataFrame:
        task = LiveTask(settings, driver_warnings, stage.source, stage, own)
        if feed := stage.source:
            frame, backlog = frames[feed.name], backlogs(feed.name) if own.backlog and stage.has_lateness else None
            rows = types.numbered(frame.select("*", *backlog.columns) if backlog else frame)
            places = [*map(feed.schema.names.index, feed.columns), *range(len(feed.schema), len(rows.columns))]
            address = attrs.evolve(task, backlog=backlog and backlog.end).address
            messages = rows.select([rows.columns[place] for place in places]).mapInArrow(
                mapper(address, message_schema), message_type
            )
        else:
            messages = functools.reduce(lambda a, b: a.union(b), map(output_of, stage.inputs))
        sent = messages.groupBy("bucket").transformWithStateInPandas(_processor(task), message_type, "Append", "None")
        if not (feed and stage.reports):
            return sent
        return sent.observe(f"spanwise.{feed.name}", *(functions.sum(name).alias(name) for name in live.REJECTIONS))

    change_type, change_schema = types.spark_schema(
        last.change_schema.insert(0, DEAD_LETTER) if own.rejected else last.change_schema
    )
    with own_interpreter(session):
        # The buckets' CTIs must meet, for the least of them to go out.
        messages = output_of(last) if last.buckets == 1 else output_of(last).repartition("bucket")
        return messages.mapInArrow(
            mapper(LiveTask(settings, driver_warnings, None, last, own).changes, change_schema), change_type
        )


def cut(
    stream: tp.Stream,
    frames: dict[str, Any],
    emit: Emit,
    buckets: int,
    repository: udm.Repository | None,
    *,
    reads_tables: bool,
    **options: bool,
) -> live.Stage:
    inputs = {}
    for name, declared in hosting.declarations(stream).items():
        role, is_table = f"The input {name!r}", declared.kind == "table"
        frame = types.require_frame(frames[name], role, streaming=not is_table)
        inputs[name] = schema = types.arrow_schema(frame)
        if is_table:
            batches = types.numbered(frame).toArrow().to_batches() if reads_tables else []
            inputs[name] = pa.Table.from_batches([types.converted(batch, schema) for batch in batches], schema)
    return live.cut(stream, inputs, emit, buckets, repository, **options)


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


class _BucketStore:
    """A `live.Store` in Spark's state of the key at hand."""

    def __init__(self, head: ValueState, pieces: MapState) -> None:
        self._head, self._pieces = head, pieces

    def get(self, name: str) -> bytes | None:
        stored = self._head.get() if name == live.HEAD else self._pieces.getValue((name,))
        return None if stored is None else bytes(stored[0])

    def __setitem__(self, name: str, value: bytes) -> None:
        if name == live.HEAD:
            self._head.update((value,))
        else:
            self._pieces.updateValue((name,), (value,))

    def clear(self) -> None:
        self._head.clear()
        self._pieces.clear()


def _processor(task: LiveTask) -> StatefulProcessor:
    receive, schema = shipped((task, _BucketStore)), live.MESSAGES

    # A local class is sent by value, so an executor that lacks Spanwise gets as far as saying so.
    class Buckets(StatefulProcessor):
        def init(self, handle: StatefulProcessorHandle) -> None:
            # The key, these names and these types are in Spark's checkpoint.
            name, value = (
                StructType([field]) for field in (StructField("name", StringType()), StructField("state", BinaryType()))
            )
            self._states = handle.getValueState("spanwise", value), handle.getMapState("spanwise_pieces", name, value)
            self._received = functools.cache(receive)

        def handleInputRows(self, key: Any, rows: Iterator[Any], timerValues: Any) -> Iterator[Any]:
            messages = (pa.RecordBatch.from_pandas(each, schema, preserve_index=False) for each in rows)
            received, store = self._received()
            sent = received.step(int(key[0]), store(*self._states), messages)
            return (pd.DataFrame(each.to_pydict()) for each in sent if len(each))

        def close(self) -> None:
            """Nothing is held open."""

    return Buckets()
