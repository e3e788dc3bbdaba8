"""Queries over Spark DataFrames, whole or streaming, and bulk input and output for an in-process engine.

PySpark is imported when one of these functions is called, and not before.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import temporal as tp
import udm
from adapters.batches import BatchData
from adapters.files.storage import local_path
from adapters.spark.topic_input import TopicInput
from temporal import hosting
from temporal.hosting import live
from temporal.typing import Emit

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from adapters.runner.ports import Sink
    from adapters.spark.rejects import BatchSink

__all__ = [
    "SinkWriter",
    "SplitSink",
    "TableSink",
    "TopicInput",
    "backfill",
    "evaluate",
    "explain",
    "read",
    "rejected",
    "run",
    "write",
]

_BUCKETS = 16  # a checkpoint depends on it, so it cannot follow the cluster's size


def evaluate(
    stream: tp.Stream,
    inputs: "DataFrame | Mapping[str, DataFrame]",
    until: Any = None,
    *,
    repository: udm.Repository | None = None,
    partitions: int | None = None,
    split_keys: int = 1,
    on_reject: Callable[[tp.Rejected], object] | None = None,
    optimize: bool = True,
    max_windows: int | None = None,
) -> "DataFrame":
    """The query's result over a whole history, as a lazy DataFrame: `_start`, `_end`, then the payload.

    The query is checked against the inputs' schemas now. The engine and the modules run in the executors, when an
    action asks. `until`, `repository`, `optimize` and `max_windows` are as for `tp.evaluate`.

    Args:
        stream: The query.
        inputs: `{source name: DataFrame}`, or just the DataFrame where there is one source. A `TopicInput` will do too.
        partitions: How many engines share the keys. The default is `spark.sql.shuffle.partitions` if you have set it,
            or else the number of cores.
        split_keys: How many engines share the hopping windows of one key, for keys that are hot.
        on_reject: Is called in the executors with rejected rows, and again if a task is retried.
    """
    from adapters.spark import pipeline
    from adapters.spark.executor import Settings

    stream, frames = _bound(stream, inputs, is_streaming=False)
    options = {"optimize": optimize, "slices": on_reject is None}  # which takes each rejected row
    last = pipeline.cut(stream, frames, repository, partitions, split_keys=split_keys, until=until, **options)
    return pipeline.build(last, frames, Settings(on_reject, optimize, max_windows))


def backfill(
    stream: tp.Stream,
    inputs: "DataFrame | Mapping[str, DataFrame]",
    until: Any,
    checkpoint: str | os.PathLike[str],
    *,
    repository: udm.Repository | None = None,
    partitions: int | None = None,
    on_reject: Callable[[tp.Rejected], object] | None = None,
    max_windows: int | None = None,
) -> "DataFrame":
    """Runs a history now, leaves a checkpoint for a `Runner`, and returns the results that are final by then.

    A runner of the same query carries on from the checkpoint with all other results. `stream`, `inputs`, `repository`,
    `partitions`, `on_reject` and `max_windows` are as for `evaluate`, but each input must be a DataFrame.

    Args:
        until: Where the history ends. Spark takes the rows that start before it, and the runner passes over those.
        checkpoint: A new or empty folder on the driver.
    """
    from adapters.spark import handover, pipeline
    from adapters.spark.executor import Settings

    frames = hosting.named_inputs(stream, inputs)
    last = pipeline.cut(
        stream, frames, repository, partitions, optimize=True, split_keys=1, until=until, hands_over=True
    )
    return handover.run(stream, last, frames, checkpoint, repository, Settings(on_reject, True, max_windows))


def run(
    stream: tp.Stream,
    inputs: "DataFrame | Mapping[str, DataFrame]",
    emit: Emit = "final",
    *,
    repository: udm.Repository | None = None,
    buckets: int = _BUCKETS,
    evolve: bool = False,
    rejected: bool = False,
    backlog: bool = True,
    cache_bytes: int = live.CACHE_BYTES,
    on_reject: Callable[[tp.Rejected], object] | None = None,
    optimize: bool = True,
    max_windows: int | None = None,
) -> "DataFrame":
    """A continuous query over streaming DataFrames, as a streaming DataFrame laid out like `Changes.table`.

    A row whose column `_kind` is "cti" is a CTI, and with a null time it ends its source. `emit`, `repository`,
    `optimize` and `max_windows` are as for `tp.run`.

    Args:
        stream: The query.
        inputs: `{source name: DataFrame or TopicInput}`, or just that where there is one source. A `table` source takes
            a static DataFrame, which is read now.
        buckets: How many engines share the keys, for the life of a checkpoint.
        evolve: Allows edits of the query that mix old state with new.
        rejected: Adds the rejected rows to the stream, for a `SplitSink`.
        backlog: Takes the files that wait now as history, so that none of their rows makes another late.
        cache_bytes: The most state that each Python worker keeps between micro-batches.
        on_reject: Is called in the executors with rejected rows.
    """
    from adapters.spark import streaming
    from adapters.spark.executor import LiveSettings, Settings

    stream, inputs = _bound(stream, inputs, is_streaming=True)
    settings = Settings(on_reject, optimize, max_windows), LiveSettings(evolve, rejected, backlog, cache_bytes)
    return streaming.build(stream, inputs, emit, repository, buckets, *settings)


def rejected(stream: tp.Stream, inputs: "DataFrame | Mapping[str, DataFrame]") -> "DataFrame":
    """The rows of `inputs` that `evaluate` drops for the query `stream`, as a lazy DataFrame.

    Its columns are `source`, `reason`, `detail`, and the `row` as JSON.
    """
    from adapters.spark import screening

    return screening.rejected_rows(*_bound(stream, inputs, is_streaming=False))


def explain(
    stream: tp.Stream,
    inputs: "DataFrame | Mapping[str, DataFrame]",
    *,
    repository: udm.Repository | None = None,
    partitions: int | None = None,
    split_keys: int = 1,
    buckets: int = _BUCKETS,
    optimize: bool = True,
) -> str:
    """The stages in which Spark would run the query `stream` over `inputs`, and which have only one partition.

    They are those of `evaluate`, with its `partitions`, `split_keys` and `optimize`. If an input is streaming, they are
    those of `run`, with its `buckets`. `repository` is as for both.
    """
    from adapters.spark import pipeline, streaming

    stream, frames = _bound(stream, inputs, is_streaming=True)
    if any(getattr(frame, "isStreaming", False) for frame in frames.values()):
        return hosting.describe(streaming.cut(stream, frames, "final", buckets, repository, reads_tables=False))
    return hosting.describe(
        pipeline.cut(stream, frames, repository, partitions, optimize=optimize, split_keys=split_keys)
    )


def _bound(stream: tp.Stream, inputs: Any, *, is_streaming: bool) -> tuple[tp.Stream, dict[str, Any]]:
    """The inputs by name, with a DataFrame for each topic, and the query as it runs over those."""
    from adapters.spark import kafka_source

    frames = hosting.named_inputs(stream, inputs)
    for name, given in frames.items():
        if isinstance(given, TopicInput):
            stream, frames[name] = kafka_source.bound(stream, name, given, is_streaming=is_streaming)
    return stream, frames


class SinkWriter:
    """For `foreachBatch`: hands the changes from `run` to `sink`, one of the runner's, once each even if replayed.

    A `DeltaSink` or `SqlSink` takes each micro-batch in one commit. Any other needs `emit`, the query's output mode,
    and a `folder` on the driver's disk that lasts as long as the checkpoint. `written` counts the changes so far, and
    `close()` closes the sink.
    """

    def __init__(self, sink: "Sink", emit: Emit | None = None, folder: str | os.PathLike[str] | None = None) -> None:
        from adapters.spark.delivering import writer_for

        self._writer = writer_for(sink, emit, None if folder is None else local_path(folder))
        self.written = 0

    def __call__(self, changes: "DataFrame", batch_id: int) -> None:
        from adapters.spark.delivering import query_id

        self.written += self._writer(changes, query_id(changes), batch_id)

    def close(self) -> None:
        self._writer.close()


class TableSink:
    """For `foreachBatch`: applies the changes from `run` to a table, once each even if replayed.

    `path` is the table's folder, which gets a subfolder of Parquet files for each micro-batch.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = os.fspath(path).rstrip("/")
        self._next: int | None = None

    def __call__(self, changes: "DataFrame", batch_id: int) -> None:
        from adapters.spark import sink

        if batch_id != self._next:
            sink.require_next(changes.sparkSession, self._path, batch_id)
        sink.write_batch(changes, self._path, batch_id)
        self._next = batch_id + 1

    def read(self, session: "SparkSession") -> "DataFrame":
        """The table as it stands, as a DataFrame of `session`: `_start`, `_end`, then the payload."""
        from adapters.spark import sink

        return sink.history(session, self._path)


class SplitSink:
    """For `foreachBatch` after `run(..., rejected=True)`: hands the changes and the rejected rows to a sink each.

    Args:
        changes: The sink for the changes, which is anything that `foreachBatch` takes.
        rejected: Such a sink for the rejected rows, or a folder, which gets each row once, as Parquet.
    """

    def __init__(self, changes: "BatchSink", rejected: "BatchSink | str | os.PathLike[str]") -> None:
        if not (callable(changes) and (callable(rejected) or isinstance(rejected, str | os.PathLike))):
            raise tp.QueryError("SplitSink takes a sink such as spark.TableSink(...), and then a sink or a folder.")
        self._changes, self._rejected = changes, rejected if callable(rejected) else os.fspath(rejected).rstrip("/")

    def __call__(self, batch: "DataFrame", batch_id: int) -> None:
        from adapters.spark import rejects

        rejects.split(batch, batch_id, self._changes, self._rejected)


def read(frame: "DataFrame", order_by: str | Sequence[str] | None = None) -> BatchData:
    """The rows of `frame` as data for an in-process engine, fetched a bounded amount at a time.

    `order_by` has Spark sort them by these columns first, as a continuous query with `lateness` needs.
    """
    from adapters.spark.transfer import FrameData

    return FrameData(frame, [order_by] if isinstance(order_by, str) else list(order_by or ()))


def write(result: Any, session: "SparkSession") -> "DataFrame":
    """A DataFrame of `session` with the rows of `result`, all of which it holds in memory.

    `result` is a table from `tp.evaluate`, `Changes`, or an iterable of them.
    """
    from adapters.spark.transfer import to_frame

    return to_frame(result, session)
