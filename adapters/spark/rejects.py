"""Rejected rows as DataFrames. They leave the executors as the lines that a runner's dead letters have."""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, functions

import temporal as tp

DEAD_LETTER = pa.field("_rejected", pa.string())
"""It comes first, so that a sink of changes refuses a stream that still has rejected rows in it."""

BatchSink = Callable[[DataFrame, int], object]
"""What `foreachBatch` takes: a function of a micro-batch and its number."""


def with_dead_letters(part: pa.RecordBatch | tp.Rejected, changes: pa.Schema) -> pa.RecordBatch:
    """Changes or rejected rows in one layout, in which each row is either a change or a dead letter."""
    if isinstance(part, pa.RecordBatch):
        return part.add_column(0, DEAD_LETTER, pa.nulls(len(part), DEAD_LETTER.type))
    from adapters.runner.dead_letters import rejected_lines  # most workers never need the runner's imports

    lines = pc.split_pattern(pa.array([rejected_lines(part)[:-1]], pa.large_string()), "\n").flatten()
    return pa.record_batch(
        [lines, *(pa.nulls(len(lines), f.type) for f in changes)], [DEAD_LETTER.name, *changes.names]
    )


def rejected_among(frame: DataFrame) -> DataFrame:
    """The dead letters among a frame's rows, as `source`, `reason`, `detail` and the `row` as JSON."""
    letter = functions.from_json(DEAD_LETTER.name, "source string, reason string, detail string, row string")
    return frame.where(functions.col(DEAD_LETTER.name).isNotNull()).select(letter.alias("letter")).select("letter.*")


def split(frame: DataFrame, number: int, changes: BatchSink, rejected: BatchSink | str) -> None:
    if frame.columns[0] != DEAD_LETTER.name:
        raise tp.QueryError("This stream has no rejected rows to split off. Pass rejected=True to spark.run.")
    frame = frame.persist()  # or each sink would run the micro-batch again
    try:
        if isinstance(rejected, str):
            _write(rejected_among(frame), f"{rejected}/batch={number}")
        else:
            rejected(rejected_among(frame), number)
        changes(frame.where(functions.col(DEAD_LETTER.name).isNull()).drop(DEAD_LETTER.name), number)
    finally:
        frame.unpersist()


def _write(letters: DataFrame, folder: str) -> None:
    """A replay leaves a whole folder as it is, since a stream that reads it would take new files for new rows."""
    if not (count := letters.count()):
        return
    try:
        written = letters.sparkSession.read.schema(letters.schema).parquet(folder).count()
    except AnalysisException as error:
        if error.getCondition() != "PATH_NOT_FOUND":
            raise
        written = 0
    if written != count:
        letters.write.mode("overwrite").parquet(folder)
