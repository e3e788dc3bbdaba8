"""Uses each dependency once. CI runs it at their declared floors: `pytest tests/smoke.py`."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import confluent_kafka
import openpyxl
import pandas as pd
import pytest
from pyspark.sql import SparkSession

import temporal as tp
import udm
from adapters import files, kafka, spark
from adapters.delta import DeltaSink
from adapters.runner import Runner
from adapters.sql import SqlSink
from temporal import agg
from tests.adapters.cluster import ROOT, SETTINGS, environment
from tests.adapters.servers.postgres import postgres, shared_postgres  # noqa: F401
from udm.testing import check

ROWS = [{"t": t, "k": "Zürich", "v": t} for t in (1, 2, 15)]
WINDOWS = tp.points("a", time="t", lateness=5).group_by("k").window(tp.Tumbling(10))
TOTALS = WINDOWS.aggregate(total=agg.sum("v"))


class Spread(udm.UDA):
    def compute_result(self, values) -> int:
        return max(values) - min(values)


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "samples" / "first_steps", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    for name, value in environment().items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    ("arguments", "printed"),
    [("--help", "trace"), ("run --help", "--emit"), ("modules", "vwap"), ("run busy.py trips.csv", "Soho")],
)
def test_the_command(arguments, printed):
    command = [sys.executable, "-m", "adapters.cli", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, printed in done.stdout) == (0, True), done.stderr


def test_files_frames_and_modules():
    pd.DataFrame(ROWS).to_csv("a.csv", index=False, encoding="cp1252")
    book = openpyxl.Workbook()
    for row in (ROWS[0].keys(), *(row.values() for row in ROWS)):
        book.active.append(list(row))
    book.save("a.xlsx")
    files.write(files.read("a.csv"), "a.parquet")
    for data in (pd.DataFrame(ROWS), *map(files.read, ("a.csv", "a.xlsx", Path("a.parquet").resolve().as_uri()))):
        found = tp.evaluate(WINDOWS.aggregate(spread=agg.call(Spread, "v")), data)
        assert (found["k"].to_pylist(), found["spread"].to_pylist()) == (["Zürich"] * 2, [1, 0])
    check(Spread, examples=5)


def test_the_sketches():
    query = WINDOWS.aggregate(
        n=agg.call("approx_count_distinct", "v", precision=4), top=agg.call("approx_quantile", "v", q=1)
    )
    (found,) = tp.evaluate(query, [{"t": 0, "k": "a", "v": v} for v in range(5)]).to_pylist()
    assert (found["n"], found["top"]) == (pytest.approx(5, abs=2), pytest.approx(4, rel=0.01))


def test_a_service(postgres):  # noqa: F811
    producer = confluent_kafka.Producer({"test.mock.num.brokers": 1})
    (broker,) = producer.list_topics("in").brokers.values()
    servers = f"{broker.host}:{broker.port}"
    for row in ROWS:
        producer.produce("in", json.dumps(row), partition=0)
    producer.flush()
    sinks = {
        "sqlite": SqlSink("sqlite:///out.db", "totals"),
        "postgres": SqlSink(postgres.create_database(), "totals"),
        "delta": DeltaSink("delta"),
        "topic": kafka.TopicSink(servers, "out"),
    }
    Runner(dict.fromkeys(sinks, TOTALS), kafka.Topic(servers, "in"), sinks, "state", metrics_port=0).run("end")
    with closing(sqlite3.connect("out.db")) as database:
        assert database.execute("select total from totals order by _start").fetchall() == [(3,), (15,)]
    assert sorted(tp.history(files.read("delta"))["total"].to_pylist()) == [3, 15]


def test_spark_whole_and_streaming():
    settings = SETTINGS | {"spark.sql.shuffle.partitions": "1"}
    with SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as session:
        at = datetime(2024, 11, 3, 6, 30, tzinfo=UTC)
        spark.write(pd.DataFrame(ROWS).assign(at=pd.Series([at] * 3).dt.as_unit("us")), session).write.parquet("in")
        frame = session.read.parquet("in")
        query = WINDOWS.aggregate(spread=agg.call(Spread, "v"), hour=agg.max(tp.col("at").dt.hour()))
        assert sorted((row.spread, row.hour) for row in spark.evaluate(query, frame).collect()) == [(0, 1), (1, 1)]
        assert sorted(row.total for row in spark.evaluate(TOTALS, frame).collect()) == [3, 15]

        table = spark.TableSink(Path("out").resolve())
        changes = spark.run(TOTALS, session.readStream.schema(frame.schema).parquet("in"), emit="eager", buckets=1)
        writer = changes.writeStream.foreachBatch(table).option("checkpointLocation", str(Path("stream").resolve()))
        writer.trigger(availableNow=True).start().awaitTermination()
        assert sorted(row.total for row in table.read(session).collect()) == [3, 15]
