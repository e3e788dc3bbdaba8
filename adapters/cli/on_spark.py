"""`spanwise run --spark`. The executors read the inputs, and no input or result has to fit in the driver."""

import contextlib
import itertools
import re
import signal
import tempfile
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pyspark import StorageLevel
from pyspark.sql import DataFrame, Observation, SparkSession, functions
from pyspark.sql.streaming.query import StreamingQuery

import temporal as tp
from adapters import spark
from adapters.cli.inputs import Inputs
from adapters.cli.jobs import Job, Request
from adapters.cli.outputs import Target
from adapters.cli.reporting import UsageError, progress
from adapters.cli.spark_session import session_at
from adapters.files.locating import visible_files
from adapters.files.storage import DISK, is_remote, local_path
from adapters.runner import Summary
from adapters.runner.checkpoints import CheckpointFolder
from adapters.spark import kafka_source, lake, types
from adapters.spark.delivering import writer_for
from temporal import hosting
from temporal.typing import Emit


def run_on_spark(jobs: list[Job], inputs: Inputs, request: Request) -> Summary:
    assert request.spark is not None
    _require_support(jobs, inputs, request)
    with progress(lambda: "running on Spark"), session_at(request.spark, reads_kafka=inputs.has_topics) as session:
        if request.checkpoint:
            return _follow(session, jobs[0], inputs, request)
        with inputs.spooled():
            return _once(session, jobs, inputs)


def _require_support(jobs: list[Job], inputs: Inputs, request: Request) -> None:
    refused = {
        "--rejects": request.rejects,
        "--metrics-port": request.metrics_port is not None,
        "--backfill": inputs.histories,
        "Spark Connect": str(request.spark).startswith("sc://"),
        "several queries under --checkpoint": request.checkpoint and len(jobs) > 1,
    }
    for name in filter(refused.get, refused):
        raise UsageError(f"--spark does not go with {name}. Leave out one of them, or use adapters.spark in a script.")
    if not request.checkpoint and (request.follow or request.live or any(job.emit != "final" for job in jobs)):
        raise UsageError("On Spark, --follow, --live and --emit need --checkpoint.")
    if request.checkpoint and inputs.has_pipe:
        raise UsageError("Standard input cannot be read again after a crash, so it takes no --checkpoint.")
    if request.checkpoint and not is_remote(request.checkpoint):
        if CheckpointFolder(local_path(request.checkpoint)).has_checkpoint:
            raise UsageError(
                f"{str(request.checkpoint)!r} holds the checkpoint of a run without --spark. Give another."
            )
    elif request.checkpoint and not (jobs[0].target.table_sink or jobs[0].target.is_parquet):
        raise UsageError("With a URL as --checkpoint, the output must be Parquet, a Delta table or a database.")


def _once(session: SparkSession, jobs: list[Job], inputs: Inputs) -> Summary:
    """The queries run one after another. The first to read a source counts its rows."""
    sources = hosting.declarations(*(job.stream for job in jobs))
    frames = _whole(session, inputs, sources)
    read, rejected = dict[str, int](), session.sparkContext.accumulator(0)
    for stream, _, target in jobs:
        own, counted = {}, frozenset(read)
        for name in hosting.declarations(stream):
            if topic := inputs.topic_of(name):
                given = spark.TopicInput(session, topic)
                stream, rows = kafka_source.bound(stream, name, given, is_streaming=False)
                frames[name] = rows.persist(StorageLevel.DISK_ONLY)
            own[name] = frames[name]
            read[name] = read[name] if name in counted else own[name].count()

        def count(rows: tp.Rejected, counted: frozenset[str] = counted) -> None:
            rejected.add(0 if rows.source in counted else len(rows.rows))

        _write(spark.evaluate(stream, own, on_reject=count), target)
    return Summary(sum(read.values()), rejected.value, sum(job.target.rows_written for job in jobs))


def _whole(session: SparkSession, inputs: Inputs, sources: dict[str, hosting.Declaration]) -> dict[str, DataFrame]:
    """A DataFrame for each source that reads files. Sets the session's zone, in which Spark gives results."""
    frames, zones = {}, [source.timezone for source in sources.values()]  # before those of files, often just UTC
    for name in itertools.filterfalse(inputs.topic_of, sources):
        frame = None if inputs.has_reading_flags else lake.hadoop_frame(session, inputs.places[name])
        if frame is None:
            data = inputs.files_of(name)
            zones += (getattr(kind, "tz", None) for kind in data.schema.types)
            frame = lake.frame_of(session, data, is_ordered=sources[name].kind in ("changes", "upserts"))
        frames[name] = frame
    session.conf.set("spark.sql.session.timeZone", next(filter(None, zones), "UTC"))
    return frames


def _write(result: DataFrame, target: Target) -> None:
    if target.folder:
        result.observe(seen := Observation(), functions.count("*").alias("rows")).write.parquet(target.folder)
        target.rows_written = seen.get["rows"]
    elif target.table_sink or target.topic:
        rows, (start, end, *payload) = types.numbered(result), types.numbered(result).columns
        no_end = functions.lit(None).cast(rows.schema[end].dataType)
        inserts = rows.select(functions.lit("insert"), start, end, no_end, *payload)
        inserts = inserts.toDF("_kind", "_start", "_end", "_new_end", *result.columns[2:])
        with (
            tempfile.TemporaryDirectory() as scratch,
            contextlib.closing(writer_for(target.sink(), "final", Path(scratch))) as deliver,
        ):
            target.rows_written = deliver(inserts, uuid.uuid4().hex, 0)
    else:
        target.write(spark.read(result.localCheckpoint(), order_by="_start"))  # sorting would run the query twice


def _follow(session: SparkSession, job: Job, inputs: Inputs, request: Request) -> Summary:
    assert request.checkpoint is not None
    stream, emit, target = job
    own_folder = None if is_remote(request.checkpoint) else local_path(request.checkpoint).absolute() / "spanwise"
    # A Path leaves only one slash after a URL's scheme.
    checkpoint = str(own_folder.parent) if own_folder else re.sub(":/", "://", str(request.checkpoint), count=1)
    sources = hosting.declarations(stream)
    frames: dict[str, Any] = {name: _table(session, name, inputs) for name in sources if sources[name].kind == "table"}
    # A checkpoint has the zone of its input's timestamps, and that of Parquet folders has always been UTC.
    zones = (source.timezone for name, source in sources.items() if inputs.topic_of(name))
    session.conf.set("spark.sql.session.timeZone", next(filter(None, zones), "UTC"))
    for name in sources.keys() - frames.keys():
        topic = inputs.topic_of(name)
        frames[name] = spark.TopicInput(session, topic, own_folder) if topic else _growing(session, name, inputs)
    with _batch_writer(target, emit, own_folder) as write:
        writer = spark.run(stream, frames, emit, evolve=request.evolve).writeStream.foreachBatch(write)
        writer = writer.option("checkpointLocation", checkpoint)
        reports = _reports((writer if request.follow else writer.trigger(availableNow=True)).start())
    counts = (row for each in reports for row in each.observedMetrics.values())
    rejected = sum((row.late or 0) + (row.invalid or 0) for row in counts)
    return Summary(sum(each.numInputRows for each in reports), rejected, target.rows_written)


def _table(session: SparkSession, name: str, inputs: Inputs) -> DataFrame:
    if all(lake.is_parquet(session, place) for place in inputs.places[name]) and not inputs.has_reading_flags:
        return session.read.parquet(*inputs.places[name])
    return lake.frame_of(session, inputs.files_of(name), is_ordered=False)


def _growing(session: SparkSession, name: str, inputs: Inputs) -> DataFrame:
    place, *others = inputs.places[name]
    if others or not (is_remote(place) or local_path(place).is_dir()):
        raise UsageError(f"On Spark, the source {name!r} can follow one topic, or one folder of Parquet files.")
    if not is_remote(place):  # this refuses a table, whose superseded files Spark would read
        visible_files(local_path(place), DISK.files_below(local_path(place)))
    elif not lake.is_parquet(session, place):
        raise UsageError(f"The input of {name!r} is not a folder of plain Parquet files, so Spark cannot follow it.")
    return session.readStream.schema(session.read.parquet(place).schema).parquet(place)


@contextlib.contextmanager
def _batch_writer(target: Target, emit: Emit, folder: Path | None) -> Iterator[Callable[[DataFrame, int], None]]:
    if not target.is_parquet:
        with contextlib.closing(spark.SinkWriter(target.sink(), emit, folder)) as writer:
            yield writer
        target.rows_written = writer.written
        return
    table = spark.TableSink(path := target.folder or str(target.path))

    def write(changes: DataFrame, number: int) -> None:
        table(changes, number)
        stored = changes.sparkSession.read.parquet(f"{path}/batch={number}")
        target.rows_written += stored.where("_kind != 'cti'").count()

    yield write


def _reports(query: StreamingQuery) -> list[Any]:
    """A query's progress reports until its end, Ctrl-C or SIGTERM. Spark itself keeps only the last hundred."""
    reports: dict[int, Any] = {}
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: signals.append(number))
    has_ended = False
    while not (has_ended or signals):
        has_ended = bool(query.awaitTermination(1))
        reports |= {each.batchId: each for each in query.recentProgress if each.numInputRows}
    query.stop()
    return list(reports.values())
