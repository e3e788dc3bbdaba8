"""Runs a backfill, and hands its state over to a runner."""

import os
from collections.abc import Mapping

import pyarrow as pa
from pyspark.sql import DataFrame, functions

import temporal as tp
import udm
from adapters.files.storage import local_path
from adapters.runner.checkpoints import Checkpoint, CheckpointFolder
from adapters.runner.ports import Staged
from adapters.spark import pipeline, types
from adapters.spark.executor import Settings
from temporal import hosting
from temporal.hosting import backfill


def run(
    stream: tp.Stream,
    last: hosting.Stage,
    frames: Mapping[str, DataFrame],
    checkpoint: str | os.PathLike[str],
    repository: udm.Repository | None,
    settings: Settings,
) -> DataFrame:
    """`last` is the last stage of the query, which hands over. Returns the settled rows."""
    folder, output = CheckpointFolder(local_path(checkpoint)), pipeline.build(last, frames, settings)
    with folder.locked():
        if folder.has_checkpoint:
            raise tp.SnapshotError(
                f"{str(folder.folder)!r} has a checkpoint already, which a backfill would replace. Give a folder that "
                "is new or empty."
            )
        output, state = _stored(output), functions.col(backfill.STATE)
        states = (bytes(row[0]) for row in output.select(state).where(state.isNotNull()).toLocalIterator())
        limit = {} if settings.max_windows is None else {"max_windows": settings.max_windows}
        snapshot = backfill.merged(stream, last, states, repository=repository, **limit)
        text_types = {name: schema for name, frame in frames.items() if (schema := _text_types(frame))}
        folder.save(Checkpoint(snapshot, {}, {}, Staged({}), 0, 0, is_finished=False, text_types=text_types))
    return output.where(state.isNull()).drop(backfill.STATE)


def _text_types(frame: DataFrame) -> pa.Schema:
    """Left to itself, a feed would read a code such as "0123" as a number, and any fraction as a double."""
    fields = types.arrow_schema(frame)
    return pa.schema(f for f in fields if f.type in (pa.string(), pa.float32()) or pa.types.is_decimal(f.type))


def _stored(frame: DataFrame) -> DataFrame:
    """Runs the job and forgets how, so that the states and the rows are of one run, whatever becomes of the inputs."""
    context = pipeline.context_of(frame.sparkSession)
    if not (context and context.getCheckpointDir()):
        return frame.localCheckpoint()
    try:
        return frame.persist().checkpoint()  # which would otherwise run the last stage twice
    finally:
        frame.unpersist()
