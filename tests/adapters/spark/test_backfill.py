from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyspark.errors import PythonException
from pyspark.sql import functions

import temporal as tp
from adapters import files, spark
from adapters.runner import Backfill, GrowingFile, Runner
from adapters.runner.checkpoints import CheckpointFolder
from temporal import agg
from tests.adapters.queries import OPERATORS, POINTS, TWO_INPUTS, counted, multiset, rows, several_inputs

pytestmark = [
    pytest.mark.xdist_group("spark"),
    pytest.mark.filterwarnings("ignore:A tie between events", "ignore:PySpark does not yet fully support"),
]

COUNTS = counted(POINTS.group_by("k"))


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def feed_of(data, name="live.csv"):
    files.write(data, name)
    return GrowingFile(name)


def carried_on(query, inputs, **options):
    """The runner's output up to the end of its feeds, as a CHT."""
    output = []
    summary = Runner(query, inputs, output.append, "state", **options).run(until="end")
    assert summary.rejected == 0
    return tp.history(output)


def assert_adds_up(settled, live, expected):
    parts = [part.cast(expected.schema) for part in (settled.toArrow(), live)]
    assert all(map(len, parts))
    assert multiset(pa.concat_tables(parts)) == multiset(expected)


def test_evaluate_gives_what_a_cti_makes_final(session):
    query, data = OPERATORS["snapshots, then other keys"], rows()
    found = spark.evaluate(query, spark.write(data, session), until=30).toArrow()
    assert multiset(found) == multiset(tp.evaluate(query, data, until=30)) != multiset(tp.evaluate(query, data))


def test_a_runner_carries_on_through_joins_and_a_table(session):
    query = TWO_INPUTS["joins and a table"]
    data = {
        name: table.select({"t", "u", "k", "name"} & {*table.schema.names}) for name, table in several_inputs().items()
    }
    settled = spark.backfill(query, {name: spark.write(each, session) for name, each in data.items()}, 30, "state")
    feeds = {name: feed_of(data[name], f"{name}.jsonl") for name in "so"}
    live = carried_on({"pairs": query}, data | feeds, emit="eager")
    assert_adds_up(settled, live, tp.evaluate(query, data))


@pytest.mark.parametrize("time_as", ["timestamp", "string"])
def test_sparks_types_and_zone_do_not_trip_a_feed_of_text(session, time_as):
    times = [datetime(2024, 11, 1, tzinfo=UTC) + timedelta(hours=5 * step) for step in range(24)]
    data = pa.table(
        {
            "t": times if time_as == "timestamp" else [f"{time:%Y-%m-%d %H:%M:%S}" for time in times],
            "shop": ["1001", "1002"] * 12,
            "items": pa.array([*range(23), 2**40]),
            "rate": pa.array([0.1] * 24, pa.float32()),
            "price": pa.array([Decimal("0.10")] * 24, pa.decimal128(10, 2)),
        }
    )
    days = tp.points("sales", time="t").group_by("shop").window(tp.Tumbling("1d"))
    query = days.aggregate(items=agg.max("items"), total=agg.sum("price"), rates=agg.count_distinct("rate"))
    history = spark.write(data[:20], session).withColumn("items", functions.col("items").cast("int"))
    until = times[13] if time_as == "timestamp" else times[13].replace(tzinfo=None)
    settled = spark.backfill(query, history, until, "state")
    Path("live.csv").touch()
    Runner(query, GrowingFile("live.csv"), lambda changes: None, "state").run(until="idle")
    Path("live.csv").write_text("t,shop,items,rate,price\n")
    with Path("live.csv").open("a") as file:
        file.writelines("{t},{shop},{items},0.1,{price}\n".format(**row) for row in data[10:].to_pylist())
    assert_adds_up(settled, carried_on(query, GrowingFile("live.csv")), tp.evaluate(query, data))


@pytest.mark.parametrize("is_reliable", [False, True])
def test_the_rows_are_those_of_the_run_that_left_the_checkpoint(session, tmp_path, is_reliable):
    data, lake = rows().select(["t", "k"]), tmp_path / "lake.parquet"
    files.write(data, lake)
    with pytest.MonkeyPatch.context() as patch:
        if is_reliable:
            session.sparkContext.setCheckpointDir(str(tmp_path / "reliable"))
        else:
            patch.setattr(session.sparkContext, "getCheckpointDir", lambda: None)
        settled = spark.backfill(COUNTS, session.read.parquet(str(lake)), 25, "state")
    session.sparkContext._jsc.sc().setCheckpointDir(None)
    lake.unlink()
    feed = Backfill(data, then=feed_of(data, "live.jsonl"), at=40)  # more history, which overlaps with Spark's
    assert_adds_up(settled, carried_on(COUNTS, feed), tp.evaluate(COUNTS, data))


def test_a_folder_that_is_in_use_is_refused(session):
    frame = spark.write(rows(), session)
    with CheckpointFolder(Path("state")).locked(), pytest.raises(tp.TemporalError, match="Another runner is using"):
        spark.backfill(COUNTS, frame, 25, "state")
    Runner(COUNTS, feed_of(rows().select(["t", "k"])), lambda changes: None, "state").run(until="idle")
    before = Path("state/checkpoint.zip").read_bytes()
    with pytest.raises(tp.SnapshotError, match="has a checkpoint already"):
        spark.backfill(COUNTS, frame, 25, "state")
    assert Path("state/checkpoint.zip").read_bytes() == before


def test_a_failed_job_leaves_no_checkpoint_and_an_empty_history_leaves_one(session):
    query, data = counted(tp.points("s", time="t", invalid="error").group_by("k")), rows().select(["t", "k"])
    frame = spark.write(data, session)
    with pytest.raises(tp.TemporalError, match="the CTI"):
        spark.backfill(query, frame, datetime(2024, 1, 1), "state")
    with pytest.raises(PythonException, match="null time"):
        spark.backfill(query, frame.withColumn("t", functions.expr("nullif(t, t)")), 25, "state")
    assert spark.backfill(query, frame.limit(0), 25, "state").count() == 0
    expected = tp.evaluate(query, data.filter(pc.field("t") >= 25))
    assert multiset(carried_on(query, feed_of(data, "live.jsonl"))) == multiset(expected)
