"""`spanwise run --spark`."""

import contextlib
import itertools
import os
import re
import shutil
import signal
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.streaming.query import StreamingQuery

import temporal as tp
from adapters import files, spark
from adapters.batches import BatchData
from adapters.cli.inputs import Inputs
from adapters.cli.jobs import Job
from adapters.cli.outputs import Target
from adapters.cli.reporting import UsageError, progress
from adapters.cli.running import Request
from adapters.files.locating import visible_files
from adapters.files.storage import DISK, is_remote, local_path, without_credentials
from adapters.runner import Summary
from adapters.runner.checkpoints import CheckpointFolder
from temporal import hosting


def run_on_spark(jobs: list[Job], inputs: Inputs, request: Request) -> Summary:
    assert request.spark is not None
    is_continuous, (stream, emit, target) = request.follow or request.checkpoint, jobs[0]
    if len(jobs) > 1 or request.evolve or request.metrics_port is not None or inputs.histories:
        raise UsageError("--spark runs one query, without --evolve, --metrics-port or --backfill.")
    if request.checkpoint and CheckpointFolder(local_path(request.checkpoint)).has_checkpoint:
        raise UsageError(f"{str(request.checkpoint)!r} holds the checkpoint of a run without --spark. Give another.")
    if request.rejects or target.topic or inputs.has_topics or request.spark.startswith("sc://"):
        raise UsageError("--spark does not go with --rejects, Kafka or Spark Connect. Use adapters.spark in a script.")
    if is_continuous and not (request.checkpoint and target.path):
        raise UsageError(
            "To follow on Spark, give folders of Parquet files, --checkpoint DIR and --output DIR.parquet."
        )
    if not is_continuous and (request.live or emit != "final"):
        raise UsageError("On Spark, --live and --emit need --checkpoint.")
    if not (shutil.which("java") or os.environ.get("JAVA_HOME")):
        raise UsageError("Spark needs Java 17 or later. Install it, or leave out --spark.")
    warnings.filterwarnings("ignore", module="pyspark")
    try:
        with progress(lambda: "running on Spark"):
            if is_continuous:
                return _follow(jobs[0], inputs, request)
            return _once(stream, inputs, target, request.spark)
    except PySparkException as error:
        ours = re.findall(r"^(?:temporal|udm)\.[\w.]+Error: (.*)", str(error), re.MULTILINE)
        problem = ours[-1] if ours else f"Spark failed: {str(error).strip().splitlines()[0]}"
        raise tp.DataError(without_credentials(problem)) from error


@contextlib.contextmanager
def _session(master: str, timezone: str) -> Iterator[SparkSession]:
    settings: dict[str, Any] = {"spark.log.level": "OFF", "spark.ui.showConsoleProgress": "false"}
    if master.startswith("local"):
        settings |= {"spark.ui.enabled": "false", "spark.sql.shuffle.partitions": os.cpu_count() or 1}
        settings |= dict.fromkeys(("spark.driver.host", "spark.driver.bindAddress"), "127.0.0.1")
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    builder = SparkSession.builder.master(master).config("spark.sql.session.timeZone", timezone)
    with builder.appName("spanwise").config(map=settings).getOrCreate() as session:
        yield session


def _once(stream: tp.Stream, inputs: Inputs, target: Target, master: str) -> Summary:
    """The files are read here, since Spark would misread untidy ones."""
    with inputs.whole() as data, tempfile.TemporaryDirectory() as scratch:
        # Spark gives results in the session's zone. A source's own comes before that of its files, often just UTC.
        zones = [source.timezone for source in hosting.declarations(stream).values()]
        zones += (getattr(kind, "tz", None) for each in data.values() for kind in each.schema.types)
        with _session(master, next(filter(None, zones), "UTC")) as session:

            def frame(number: int, rows: BatchData) -> DataFrame:
                if not master.startswith("local"):  # the executors do not see this disk
                    return spark.write(rows, session)
                files.write(rows, path := Path(scratch) / f"{number}.parquet")
                return session.read.parquet(str(path))

            frames = {name: frame(number, rows) for number, (name, rows) in enumerate(data.items())}
            rejected = session.sparkContext.accumulator(0)
            result = spark.evaluate(stream, frames, on_reject=lambda each: rejected.add(len(each.rows)))
            # Sorting would otherwise run the query twice.
            target.write(spark.read(result.localCheckpoint(), order_by="_start"))
            return Summary(inputs.rows_read, rejected.value, target.rows_written)


def _follow(job: Job, inputs: Inputs, request: Request) -> Summary:
    stream, emit, target = job
    assert request.spark is not None
    assert target.path is not None
    sources, table, written = hosting.declarations(stream), spark.TableSink(target.path), 0
    for place in itertools.filterfalse(is_remote, itertools.chain(*inputs.places.values())):
        folder = local_path(place)
        visible_files(folder, DISK.files_below(folder))  # refuses a table, whose superseded files Spark would read

    def apply(changes: DataFrame, number: int) -> None:
        nonlocal written
        table(changes, number)
        written += changes.sparkSession.read.parquet(f"{target.path}/batch={number}").where("_kind != 'cti'").count()

    with _session(request.spark, "UTC") as session:
        frames = {name: session.read.parquet(*places) for name, places in inputs.places.items()}
        for name in (each for each in frames if sources[each].kind != "table"):
            frames[name] = session.readStream.schema(frames[name].schema).parquet(inputs.places[name][0])
        writer = spark.run(stream, frames, emit).writeStream.foreachBatch(apply)
        writer = writer.option("checkpointLocation", str(local_path(request.checkpoint or "")))
        reports = _reports((writer if request.follow else writer.trigger(availableNow=True)).start())
    rejected = sum((row.late or 0) + (row.invalid or 0) for each in reports for row in each.observedMetrics.values())
    return Summary(sum(each.numInputRows for each in reports), rejected, written)


def _reports(query: StreamingQuery) -> list[Any]:
    """Waits for its end, Ctrl-C or SIGTERM. Spark itself keeps only the last hundred reports."""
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
