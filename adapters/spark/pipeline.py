"""Lays a query's stages out as lazy DataFrame operations. Nothing here runs a job."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from pyspark import SparkContext
from pyspark.sql import DataFrame, SparkSession, functions

import temporal as tp
import udm
from adapters.spark import types
from adapters.spark.dialect import SparkDialect
from adapters.spark.driver_warnings import DriverWarnings
from adapters.spark.executor import HistoryTask, Settings, mapper
from adapters.spark.pushdown import pushed_down
from temporal import hosting
from temporal.hosting import backfill


def build(last: hosting.Stage, frames: Mapping[str, DataFrame], settings: Settings) -> DataFrame:
    settings.check()
    session = next(iter(frames.values())).sparkSession
    driver_warnings = DriverWarnings(context_of(session))

    def output_of(stage: hosting.Stage) -> DataFrame:
        if feed := stage.source:
            rows = selected(arranged(frames[feed.name], feed, stage), feed, settings)
        else:
            rows = _shuffled(functools.reduce(lambda a, b: a.union(b), map(output_of, stage.inputs)), stage)
        spark_schema, arrow_schema = types.spark_schema(stage.schema)
        return rows.mapInArrow(
            mapper(HistoryTask(settings, driver_warnings, feed, stage).run, arrow_schema), spark_schema
        )

    with own_interpreter(session):
        return output_of(last)


def cut(
    stream: tp.Stream,
    frames: Mapping[str, Any],
    repository: udm.Repository | None,
    partitions: int | None,
    *,
    optimize: bool,
    split_keys: int,
    slices: bool = True,
    until: Any = None,
    hands_over: bool = False,
) -> hosting.Stage:
    schemas = {
        name: types.arrow_schema(types.require_frame(frame, f"The input {name!r}")) for name, frame in frames.items()
    }
    count = _default_partitions(next(iter(frames.values())).sparkSession) if partitions is None else partitions
    if until is not None or hands_over:
        return backfill.cut(stream, schemas, count, repository, until=until, optimize=optimize, hands_over=hands_over)
    dialects = {name: SparkDialect(frame, schemas[name]) for name, frame in frames.items()}
    return hosting.cut(
        stream, schemas, count, repository, optimize=optimize, split_keys=split_keys, dialects=dialects, slices=slices
    )


def selected(numbered: DataFrame, feed: hosting.SourceFeed, settings: Settings) -> DataFrame:
    names = _numbered_names(feed)
    if feed.pushdown and feed.pushdown.slicing:  # it has no other columns
        return numbered
    return numbered.selectExpr(*(names[name] for name in settings.columns_of(feed)))


def _numbered_names(feed: hosting.SourceFeed) -> dict[str, str]:
    return {name: f"c{number}" for number, name in enumerate(feed.schema.names)}


def context_of(session: SparkSession) -> SparkContext | None:
    """The session's `SparkContext`, or None under Spark Connect."""
    return session.sparkContext if isinstance(session, SparkSession) else None


@contextlib.contextmanager
def own_interpreter(session: SparkSession) -> Iterator[None]:
    """Has the functions that are defined meanwhile run by this Python, if the executors are on this machine.

    Left alone, Spark starts whichever `python3` is on the PATH, which need not have our packages.
    """
    context = context_of(session)
    is_unchosen = context and context.pythonExec == "python3" and "PYSPARK_PYTHON" not in os.environ
    if not (context and is_unchosen and str(context.master).startswith("local")):
        yield
        return
    context.pythonExec = sys.executable
    try:
        yield
    finally:
        context.pythonExec = "python3"


def _default_partitions(session: SparkSession) -> int:
    """Each partition starts an engine, so Spark's own default of 200 is a waste on a few cores."""
    chosen = session.conf.get("spark.sql.shuffle.partitions", None)
    if chosen and chosen.isdigit():
        return int(chosen)
    context = context_of(session)
    return context.defaultParallelism if context else 200


def arranged(frame: DataFrame, feed: hosting.SourceFeed, stage: hosting.Stage) -> DataFrame:
    rows = types.numbered(frame)
    if feed.pushdown:
        rows = pushed_down(rows, feed.pushdown)
    names = _numbered_names(feed)
    if feed.in_order:
        rows = rows.withColumn("arrival", functions.monotonically_increasing_id())
    if feed.together_by:
        rows = rows.repartition(stage.partitions, *(names[name] for name in feed.together_by))
        as_bytes = (
            f"binary({names[n]})" if feed.schema.field(n).type == "string" else names[n] for n in feed.sorted_by
        )
        rows = rows.sortWithinPartitions(*map(functions.expr, as_bytes), *["arrival"] * feed.in_order)
    return rows


def _shuffled(blocks: DataFrame, stage: hosting.Stage) -> DataFrame:
    # Before Spark 4.1 a bucket's number can only be hashed again, which leaves some partitions idle.
    is_direct = hasattr(DataFrame, "repartitionById")
    shuffle = blocks.repartitionById if is_direct else blocks.repartition
    return shuffle(stage.partitions, "bucket").sortWithinPartitions("bucket", "sequence")
