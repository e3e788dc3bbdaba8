"""Queries over Spark DataFrames, and bulk input and output for an in-process engine.

PySpark is imported when one of these functions is called, and not before.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import temporal as tp
import udm
from adapters.batches import BatchData

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

__all__ = ["evaluate", "read", "write"]


def evaluate(
    stream: tp.Stream,
    inputs: "DataFrame | Mapping[str, DataFrame]",
    *,
    repository: udm.Repository | None = None,
    partitions: int | None = None,
    on_reject: Callable[[tp.Rejected], object] | None = None,
    optimize: bool = True,
    max_windows: int | None = None,
) -> "DataFrame":
    """The query's result over a whole history, as a lazy DataFrame: `_start`, `_end`, then the payload.

    `inputs` is `{source name: DataFrame}`, or just the DataFrame where there is one source. The query is
    checked against their schemas now; the engine and the modules run in the executors, when an action asks.
    `partitions` is how many engines share the keys. `on_reject` is called in the executors. The other
    options are those of `tp.evaluate`.
    """
    from adapters.spark import pipeline
    from adapters.spark.executor import Settings

    return pipeline.build(stream, inputs, repository, partitions, Settings(on_reject, optimize, max_windows))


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
