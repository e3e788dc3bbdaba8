"""`spanwise run --spark`, on the shared session. `cli/test_run.py` starts one of its own."""

import contextlib
import json
import sqlite3
from pathlib import Path

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from adapters import files
from adapters.cli import on_spark
from adapters.spark import lake
from temporal import hosting
from tests.adapters.cli.conftest import spanwise  # noqa: F401
from tests.adapters.queries import POINTS, last_value
from tests.adapters.servers.spark_kafka import add_connector

pytestmark = pytest.mark.xdist_group("spark")
SALES = pa.table({"t": [1, 12, 30, 8], "k": ["a", "a", "b", "a"], "v": [2, 4, -1, 3]})
TOTALS = [(0, "a", 5), (10, "a", 4), (30, "b", -1)]


@pytest.fixture
def run(spanwise, session, monkeypatch):  # noqa: F811
    """Returns the closing counts."""
    monkeypatch.setattr(on_spark.signal, "signal", lambda *_: None)
    monkeypatch.setattr(on_spark, "session_at", lambda *_, **__: contextlib.nullcontext(session))
    zone = session.conf.get("spark.sql.session.timeZone")

    def counts(line):
        done = spanwise(f"run q.py {line} --spark local")
        assert done.exit_code == 0, done.stderr
        return done.stderr.splitlines()[-1]

    yield counts
    session.conf.set("spark.sql.session.timeZone", zone)


def totals(rows):
    return sorted((row["_start"], row["k"], row["total"]) for row in rows)


def test_spark_itself_scans_tidy_files_and_the_executors_read_the_rest(session, tmp_path):
    deltalake.write_deltalake(tmp_path / "table", SALES.slice(1))
    deltalake.write_deltalake(tmp_path / "table", SALES, mode="overwrite")
    deltalake.write_deltalake(tmp_path / "parted", SALES, partition_by="k")
    pq.write_table(SALES.rename_columns(["T", "k", "v"]), tmp_path / "respelt.parquet")
    (tmp_path / "ordered").mkdir()
    for number, rows in enumerate([SALES[:1], SALES[1:]]):
        pq.write_table(rows, tmp_path / "ordered" / f"{number}.parquet")
    source = hosting.declarations(last_value(POINTS.group_by("k")))["s"]
    for name, is_native in {"table": True, "ordered": True, "parted": False, "respelt.parquet": False}.items():
        data = files.read(tmp_path / name).fitted_to(source)
        frame = lake.frame_of(session, data, is_ordered=False)
        assert bool(frame.inputFiles()) == is_native
        assert frame.toArrow().to_pylist() == pa.table(data).to_pylist()


def test_several_queries_go_from_a_url_to_a_url_a_delta_table_and_a_database(run, session, tmp_path):
    session.sparkContext._jsc.hadoopConfiguration().set("fs.viewfs.mounttable.lake.link./data", tmp_path.as_uri())
    pq.write_to_dataset(SALES, "sales")
    with Path("q.py").open("a") as script:
        script.write("again = totals.select('k', 'total')\n")
    outputs = "-o totals=viewfs://lake/data/out.parquet -o again=out.delta -o sales=sqlite:///out.db"
    assert run(f"viewfs://lake/data/sales {outputs}") == "4 rows read, 0 rejected, 10 written"
    assert totals(pq.read_table("out.parquet").to_pylist()) == TOTALS
    assert totals(deltalake.DeltaTable("out.delta").to_pyarrow_table().to_pylist()) == TOTALS
    with contextlib.closing(sqlite3.connect("out.db")) as database:
        assert database.execute("select count(*), sum(v) from sales").fetchone() == (4, 8)


def test_a_topic_goes_to_a_topic_whole_and_then_as_a_stream(run, session, broker):
    add_connector(session)
    sales, whole, live = (broker.create_topic() for _ in range(3))
    broker.send(sales, [*SALES.to_pylist(), b"no JSON"])
    at = f"kafka://{broker.servers}"
    assert run(f"{at}/{sales} -o {at}/{whole}") == "5 rows read, 1 rejected, 3 written"
    assert totals(json.loads(message.value()) for message in broker.messages(whole)) == TOTALS

    assert run(f"{at}/{sales} -o {at}/{live} --checkpoint state") == "5 rows read, 1 rejected, 2 written"
    broker.grow(sales, 2)
    for partition in range(2):
        broker.send(sales, [{"t": 50, "k": "c", "v": 1}], partition=partition)
    assert run(f"{at}/{sales} -o {at}/{live} --checkpoint state") == "2 rows read, 0 rejected, 1 written"
    assert totals(json.loads(message.value()) for message in broker.messages(live)) == TOTALS
