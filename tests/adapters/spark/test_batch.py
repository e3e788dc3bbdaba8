import os
import random
import threading
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from pyspark.errors import PythonException
from pyspark.sql import functions

import temporal as tp
import udm
from adapters import spark
from temporal import agg, col
from tests.adapters import test_upserts
from tests.adapters.cluster import SESSION_ZONE
from tests.adapters.queries import POINTS, QUERIES, SPANS, TWO_INPUTS, counted, multiset, rows, several_inputs
from tests.samples.scripts import load_sample

pytestmark = [
    pytest.mark.xdist_group("spark"),
    pytest.mark.filterwarnings("ignore:A tie between events", "ignore:PySpark does not yet fully support"),
]

# New York's clocks went back at 06:00 UTC.
AROUND_DST = [datetime(2024, 11, 3, 4, tzinfo=UTC) + timedelta(minutes=25 * step) for step in range(12)]


def assert_as_in_process(query, frame, data, **options):
    found, expected = spark.evaluate(query, frame, **options).toArrow(), tp.evaluate(query, data)
    assert found.schema.names == expected.schema.names
    assert multiset(found.cast(expected.schema)) == multiset(expected)
    return found


@pytest.mark.parametrize(
    "name",
    [
        "no keys at all",
        "ungrouped",
        "float keys",
        "replaced keys",
        "context-free type",
        "context-aware type",
        "snapshots of edges",
        "sequence across cuts",
        "timers up to one horizon",
        "merged panes",
        "horizon before the filter",
    ],
)
def test_results_equal_those_in_process(session, name):
    assert_as_in_process(QUERIES[name][0], session.createDataFrame(rows()).repartition(2), rows())


@pytest.mark.parametrize("kind", [pa.int64(), pa.timestamp("us"), pa.timestamp("us", SESSION_ZONE)])
def test_panes_that_spark_combines_give_the_same_windows(session, kind):
    data = rows().set_column(0, "t", pa.array([None, *rows()["t"].to_pylist()[1:]]).cast(kind))
    data = data.append_column("big", pa.array([(-1) ** n * (2**61 + n) // 64 for n in range(len(data))]))
    data = data.append_column("small", data["v"].cast(pa.int8()))
    spec = tp.Hopping(*(n if kind == pa.int64() else timedelta(microseconds=n) for n in (12, 8, 3)))
    parts = {"n": agg.count(), "big": agg.sum("big"), "mean": agg.mean("small"), "most": agg.max("f")}
    windows = POINTS.group_by("k", "f").window(spec).aggregate(**parts, least=agg.min("small"))
    query, frame = (
        windows.union(windows.shift_time(spec.hop.amount if kind == pa.int64() else "1s")),
        spark.write(data, session),
    )
    assert "folded them into slices" in spark.explain(query, frame)
    with pytest.warns(tp.TemporalWarning, match="invalid"):
        assert_as_in_process(query, frame.repartition(2), data)


def test_a_query_over_several_frames(session):
    frames = {name: session.createDataFrame(table) for name, table in several_inputs().items()}
    assert_as_in_process(TWO_INPUTS["joins and a table"], frames, several_inputs())


def test_empty_inputs_and_partitions(session):
    query, frame = counted(SPANS.group_by("k")), session.createDataFrame(rows(1))
    assert assert_as_in_process(query, frame.repartition(3), rows(1), partitions=3).num_rows
    assert not assert_as_in_process(query, frame.limit(0), rows().slice(0, 0)).num_rows


def test_the_call_checks_the_query_and_runs_no_job(session):
    frame, context = session.createDataFrame(rows()), session.sparkContext
    context.setJobGroup("lazy", "nothing should run")
    result = spark.evaluate(counted(SPANS.group_by("k")), {"s": frame})
    assert result.schema.simpleString() == "struct<_start:bigint,_end:bigint,k:string,n:bigint>"
    lock = threading.Lock()
    for query, inputs, options, message in [
        (counted(SPANS.group_by("kk")), frame, {}, "Did you mean 'k'"),
        (tp.points("s", time="tt"), frame, {}, "no column 'tt'"),
        (counted(SPANS, "1m"), frame, {}, "Mixed clocks"),
        (SPANS, {"z": frame}, {}, "Unknown source 'z'"),
        (SPANS, rows(), {}, "must be a Spark DataFrame"),
        (SPANS, frame, {"partitions": 0}, "partitions must be"),
        (SPANS.select(x=tp.call(lambda v: lock.locked(), "v")), frame, {}, "cannot be pickled"),
    ]:
        with pytest.raises(tp.TemporalError, match=message):
            spark.evaluate(query, inputs, **options)
    assert not context.statusTracker().getJobIdsForGroup("lazy")


def test_modules_of_a_private_repository_run_in_the_executors(session):
    repository = udm.Repository()

    @repository.register("process")
    class Process(udm.UDA):
        def compute_result(self, values) -> int:
            return os.getpid()

    query = POINTS.group_by("k").window(tp.Tumbling(50)).aggregate(pid=agg.call("process", "v"))
    result = spark.evaluate(query, session.createDataFrame(rows()), repository=repository).toArrow()
    assert result.num_rows
    assert os.getpid() not in result["pid"].to_pylist()


def test_retractions_meet_their_inserts_in_any_order(session):
    inserts = [{"_kind": "insert", "_start": t, "_end": None, "_new_end": None, "k": t % 3} for t in range(40)]
    changes = inserts + [row | {"_kind": "retract", "_new_end": row["_start"] + row["k"]} for row in inserts[5:]]
    random.Random(1).shuffle(changes)
    data = pa.Table.from_pylist(changes)
    data = data.set_column(2, "_end", pa.nulls(len(data), pa.int64()))
    assert_as_in_process(counted(tp.changes("c").group_by("k")), session.createDataFrame(data).repartition(3), data)


def test_changes_with_ids_apply_in_the_order_of_the_frame(session):
    data = pa.table({"_start": range(90, 0, -1), "_end": [100] * 90, "id": [n % 7 for n in range(90)]})
    frame = session.createDataFrame(data).repartition(3).orderBy("_start", ascending=False)
    assert assert_as_in_process(tp.changes("c", id="id"), frame, data).num_rows == 7


def test_upserts_apply_in_the_order_of_the_frame(session):
    frame = session.createDataFrame(test_upserts.reports()).coalesce(2)
    assert assert_as_in_process(test_upserts.VOLUMES, frame, test_upserts.reports()).num_rows > 5


def test_types_and_awkward_names_survive_a_shuffle(session):
    count = len(AROUND_DST)
    data = pa.table(
        {
            "event.time": pa.array(AROUND_DST, pa.timestamp("us", SESSION_ZONE)),
            "the `key`": [Decimal("1.50"), Decimal("-2.25")] * (count // 2),
            "wall": [datetime(2024, 3, 10, 2, 30)] * count,
            "Wall": [date(1500, 1, 1)] * count,
            "wait": [timedelta(microseconds=1)] * count,
            "nested": [{"a.b": [1, None], "at": AROUND_DST[0]}] * count,
            "map": pa.array([{"x": 1}] * count, pa.map_(pa.string(), pa.int32())),
            "bytes": [b"\xff"] * count,
        }
    )
    query = tp.edges("s", time="event.time", by="the `key`").with_columns(hour=col("event.time").dt.hour())
    found = assert_as_in_process(query, spark.write(data, session), data)
    assert (found["_end"].null_count, min(found["hour"].to_pylist())) == (2, 0)


@pytest.mark.parametrize(
    ("times", "options", "size", "kind"),
    [
        ([time.replace(tzinfo=None) for time in AROUND_DST], {}, "1h", "timestamp_ntz"),
        ([date(2024, 11, 2), date(2024, 11, 3)], {}, "1d", "timestamp_ntz"),
        ([1_700_000_000_000, 1_700_003_600_000], {"unit": "ms"}, "1h", "timestamp"),
        (AROUND_DST, {"resolution": "ns"}, "1h", "bigint"),
    ],
)
def test_clocks(session, times, options, size, kind):
    data, query = pa.table({"t": times}), counted(tp.points("s", time="t", **options), size)
    frame = spark.write(data, session)
    assert dict(spark.evaluate(query, frame).dtypes)["_start"] == kind
    assert_as_in_process(query, frame, data)


def test_rejected_rows_are_warned_of_on_the_driver_and_handed_over_whole(session, tmp_path):
    frame = session.createDataFrame(pa.table({"t": [1, 5], "u": [2, 5], "note": ["fine", "empty"]}))
    log = tmp_path / "rejected"
    result = spark.evaluate(counted(SPANS), frame, on_reject=lambda r: log.write_text(str(r.rows.to_pylist())))
    with pytest.warns(tp.TemporalWarning, match="'s' rejected at least 1 invalid row.*before its start"):
        assert result.count() == 1
    assert log.read_text() == "[{'t': 5, 'u': 5, 'note': 'empty'}]"
    strict = spark.evaluate(tp.intervals("s", start="t", end="u", invalid="error"), frame)
    with pytest.raises(PythonException, match=r"Source 's': .* ends at or before its start"):
        strict.collect()


def test_a_frame_feeds_a_live_query_whose_changes_make_a_frame(session):
    query = counted(tp.points("s", time="t", lateness=0, late="error").group_by("k"))
    data = spark.read(session.createDataFrame(rows()).repartition(3), order_by="t")
    changes = spark.write(tp.run(query, data, emit="eager"), session)
    assert changes.columns == ["_kind", "_start", "_end", "_new_end", "k", "n"]
    assert multiset(tp.history(spark.read(changes))) == multiset(tp.evaluate(query, data))
    assert pa.table(spark.read(changes.limit(0))).schema.names == changes.columns
    with pytest.raises(tp.QueryError, match="Did you mean '_start'"):
        spark.read(changes, order_by="start")


def test_types_that_spark_lacks_are_widened_or_refused(session):
    frame = spark.write(pa.table({"big": pa.array([2**64 - 1], pa.uint64())}), session)
    assert frame.first()["big"] == 2**64 - 1
    with pytest.raises(tp.DataError, match=r"'fine' is timestamp\[ns\]"):
        spark.write(pa.table({"fine": pa.array([1], pa.timestamp("ns"))}), session)


def test_the_flights_sessions_equal_sparks_session_window(session):
    flights, gap = load_sample("flight_weather")["load_flights"](), timedelta(minutes=5)
    departures = tp.points("flights", time="takeoff").group_by("origin").window(tp.Session(gap))
    query = departures.aggregate(n=agg.count(), median=agg.median("dep_delay"), unlike=agg.count_distinct("dep_delay"))
    frame = spark.write(flights.drop_columns("landing"), session)
    sessions = frame.groupBy("origin", functions.session_window("takeoff", "5 minutes").alias("span")).agg(
        functions.count("*").alias("n"),
        functions.median("dep_delay").alias("median"),
        functions.size(functions.collect_set("dep_delay")).alias("unlike"),
    )
    expected = sessions.selectExpr("span.start AS _start", "span.end AS _end", "origin", "n", "median", "unlike")

    order = [("origin", "ascending"), ("_start", "ascending")]
    in_process = tp.evaluate(query, flights).sort_by(order)
    assert expected.toArrow().cast(in_process.schema).sort_by(order).equals(in_process)

    # Departures are timed to the minute, so thousands come exactly a gap after the one before, and must join it.
    takeoffs = flights.sort_by([("origin", "ascending"), ("takeoff", "ascending")])["takeoff"].to_numpy()
    assert np.count_nonzero(np.diff(takeoffs) == np.timedelta64(gap)) > 10_000
    assert len(in_process) > 10_000


def test_a_date_column_and_a_time_column(session):
    frame = session.sql("SELECT DATE '2023-06-14' AS day, time FROM VALUES ('9:15'), ('9:45'), ('1:15 PM') AS t(time)")
    query = tp.points("a", time=["day", "time"]).window(tp.Tumbling("1h")).aggregate(n=agg.count())
    hours = spark.evaluate(query, frame).selectExpr("hour(_start)", "n").collect()
    assert sorted(map(tuple, hours)) == [(9, 2), (13, 1)]
