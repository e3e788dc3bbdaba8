"""Queries over Spark DataFrames, whole or streaming, and bulk input and output for an in-process engine.

PySpark is imported when one of these functions is called, and not before.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import temporal as tp
import udm
from adapters.batches import BatchData
from temporal import hosting

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

__all__ = ["TableSink", "evaluate", "explain", "read", "run", "write"]

_BUCKETS = 16  # a checkpoint depends on it, so it cannot follow the cluster's size


def evaluate(
    stream: tp.Stream,
    inputs: "DataFrame | Mapping[str, DataFrame]",
    *,
    repository: udm.Repository | None = None,
    partitions: int | None = None,
    split_keys: int = 1,
    on_reject: Callable[[tp.Rejected], object] | None = None,
    optimize: bool = True,
    max_windows: int | None = None,
) -> "DataFrame":
    """The query's result over a whole history, as a lazy DataFrame: `_start`, `_end`, then the payload.

    `inputs` is `{source name: DataFrame}`, or just the DataFrame where there is one source. The query is
    checked against their schemas now; the engine and the modules run in the executors, when an action asks.
    `partitions` is how many engines share the keys, and `split_keys` how many share the hopping windows of one
    key. `on_reject` is called in the executors. The other options are those of `tp.evaluate`.
    """
    from adapters.spark import pipeline
    from adapters.spark.executor import Settings

    frames = hosting.named_inputs(stream, inputs)
    options = {"optimize": optimize, "combines": on_reject is None}  # which takes each rejected row
    last = pipeline.cut(stream, frames, repository, partitions, split_keys=split_keys, **options)
    return pipeline.build(last, frames, Settings(on_reject, optimize, max_windows))


def run(
    stream: tp.Stream,
    inputs: "DataFrame | Mapping[str, DataFrame]",
    emit: str = "final",
    *,
    repository: udm.Repository | None = None,
    buckets: int = _BUCKETS,
    on_reject: Callable[[tp.Rejected], object] | None = None,
    optimize: bool = True,
    max_windows: int | None = None,
) -> "DataFrame":
    """A continuous query over streaming DataFrames, as a streaming DataFrame laid out like `Changes.table`.

    A `table` source takes a static DataFrame, which is read now. A row whose column `_kind` is "cti" is a CTI, and
    with a null time it ends its source. `buckets` is how many engines share the keys, for the life of a checkpoint.
    `on_reject` is called in the executors. The other options are those of `tp.run`.
    """
    from adapters.spark import streaming
    from adapters.spark.executor import Settings

    return streaming.build(stream, inputs, emit, repository, buckets, Settings(on_reject, optimize, max_windows))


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
    """The stages that `evaluate` would run, or `run` if an input is streaming, and which have only one partition."""
    from adapters.spark import pipeline, streaming

    frames = hosting.named_inputs(stream, inputs)
    if any(getattr(frame, "isStreaming", False) for frame in frames.values()):
        return hosting.describe(streaming.cut(stream, frames, "final", buckets, repository, reads_tables=False))
    return hosting.describe(
        pipeline.cut(stream, frames, repository, partitions, optimize=optimize, split_keys=split_keys)
    )


class TableSink:
    """For `foreachBatch`: applies the changes from `run` to a table of Parquet files, once each even if replayed."""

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
        """The table as it stands: `_start`, `_end`, then the payload."""
        from adapters.spark import sink

        return sink.history(session, self._path)


def read(frame: "DataFrame", order_by: str | Sequence[str] | None = None) -> BatchData:
    """A DataFrame as data for an in-process engine, fetched one partition at a time.

    `order_by` has Spark sort the rows first, as a continuous query with `lateness` needs.
    """
    from adapters.spark.transfer import FrameData

    return FrameData(frame, [order_by] if isinstance(order_by, str) else list(order_by or ()))


def write(result: Any, session: "SparkSession") -> "DataFrame":
    """A DataFrame of a CHT, of `Changes`, or of an iterable of them."""
    from adapters.spark.transfer import to_frame

    return to_frame(result, session)
