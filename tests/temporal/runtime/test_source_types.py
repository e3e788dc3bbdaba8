"""The types of a source without a schema: what widens, what is refused, and what is passed over."""

import datetime as dt
import warnings
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import temporal as tp
from adapters import files
from adapters.runner import FileSink, GrowingFile, Runner
from temporal import agg, col
from tests.temporal.support import CHANGES, POINTS, at, counted, quiet, refused, rows, series, started

BIG = 2**60 + 1
TENS = POINTS.window(tp.Tumbling(10))
SUMS = TENS.aggregate(s=agg.sum("x"))


def one_by_one(*values):
    return [series([value]).set_column(0, "t", [[time]]) for time, value in enumerate(values)]


def payloads(engine, query):
    engine.finish()
    return [row[2:] for row in rows(tp.history(query.read()))]


def restored(engine, stream):
    twin, query = started(stream)
    twin.restore(engine.snapshot())
    return twin, query


@pytest.mark.parametrize(
    "values",
    [
        (None, 1, 2.5),
        (None, "a"),
        (None, dt.datetime(2020, 1, 1)),
        ([], [None], [1], [2.5]),
        (None, {"a": None}, {"a": 1}, {"a": 0.5}),
    ],
    ids=str,
)
def test_a_column_widens_within_a_push_and_between_pushes(values):
    engine, query = started(POINTS)
    engine.push("s", one_by_one(*values))
    assert payloads(engine, query) == list(enumerate(values))
    assert tp.evaluate(POINTS, one_by_one(*values))["x"].to_pylist() == list(values)
    assert tp.history(tp.run(POINTS, one_by_one(*values)))["x"].to_pylist() == list(values)


@pytest.mark.parametrize("value", [7, Decimal("1.5"), dt.timedelta(1), True], ids=str)
def test_aggregates_of_a_blank_column_take_the_type_of_its_first_value(value):
    query = TENS.aggregate(**{name: getattr(agg, name)("x") for name in ("sum", "mean", "max", "count_distinct")})
    late = series([value]).set_column(0, "t", [[1]])
    assert tp.evaluate(query, [at(0, x=None), late]) == tp.evaluate(query, late)


@pytest.mark.parametrize(
    "expression", [col("x").dt.hour(), col("x").str.lower() + "s", col("x").field("a"), -col("x")], ids=str
)
def test_an_expression_of_a_blank_column_is_null(expression):
    assert tp.evaluate(POINTS.select(r=expression), at(0, x=None))["r"].to_pylist() == [None]


def test_widening_keeps_the_order_of_rows_and_ctis():
    engine, query = started(SUMS)
    engine.push("s", [*at(1, x=1), tp.Cti(5), *at(6, x=0.5)])
    assert payloads(engine, query) == [(1.5,)]


@pytest.mark.parametrize(
    ("stream", "first", "second"),
    [
        (SUMS, BIG, 0.5),
        (SUMS, None, "text"),
        (TENS.aggregate(m=agg.max("x")), BIG, 0.5),
        (TENS.aggregate(m=agg.count_distinct("x")), BIG, 0.5),
        (counted(POINTS.group_by("x")), BIG, 0.5),
        (counted(POINTS.select(k=col("x").cast(str)).group_by("k")), 10**15, 0.5),
        (POINTS, BIG, 0.5),
    ],
)
def test_a_row_that_cannot_widen_its_column_is_refused_and_changes_nothing(stream, first, second):
    engine, _ = started(stream)
    engine.push("s", at(1, x=first))
    before = engine.snapshot()
    with refused(tp.DataError, "column 'x'", "cannot be widened", "schema="):
        engine.push("s", at(2, x=second))
    assert engine.snapshot() == before


def test_a_push_that_is_refused_for_another_reason_widens_nothing():
    engine, query = started(tp.points("s", time="t", lateness=0, late="error").select(y=col("x") * 2), "eager")
    engine.push("s", at(5, x=1))
    with pytest.raises(tp.LateError):
        engine.push("s", at(6, 1, x=0.5))
    assert query.read().table["y"].type == pa.int64()


def test_a_function_must_give_a_retraction_what_it_gave_the_insert():
    def label(value: float) -> str:
        return str(value)

    engine, _ = started(CHANGES.select(y=tp.call(label, "x")))
    engine.push("s", tp.Insert(0, 5, {"x": 2}))
    with refused(tp.DataError, "column 'x'", "label"):
        engine.push("s", tp.Insert(0, 5, {"x": 2.5}))


def test_a_result_that_evaluate_holds_is_not_rounded():
    with refused(tp.DataError, "widened", "'x'", str(BIG)):
        tp.evaluate(POINTS, one_by_one(BIG, 0.5))


def test_all_queries_move_over_together():
    engine, sums = started(SUMS)
    others = [
        engine.start(each) for each in (POINTS.window(tp.Tumbling(20)).aggregate(s=agg.sum("x")), counted(POINTS))
    ]
    engine.push("s", at(1, x=2))
    late = engine.start(SUMS)
    engine.push("s", at(12, x=2))
    engine.push("s", at(13, x=0.5))
    assert [payloads(engine, each) for each in (sums, *others, late)] == [
        [(2,), (2.5,)],
        [(4.5,)],
        [(1,), (2,)],
        [(2.5,)],
    ]


def test_retained_edges_and_tables_widen():
    stream = tp.edges("s", time="t", by="k", lateness=0).join(tp.table("names"), on="k").select("x", "y")
    engine, _ = started(stream)
    for row in ({"k": 1, "y": None}, {"k": 2, "y": "b"}):
        engine.push("names", row)
    engine.push("s", at(1, k=1, x=1))
    engine.push("s", at(2, k=2, x=0.5))
    assert payloads(engine, engine.start(stream)) == [(1.0, None), (0.5, "b")]


def test_partitions_and_rows_that_are_held_back_widen():
    engine, query = started(tp.points("s", time="t", progress_by="x", max_jump=100))
    for time, value in [(0, None), (1, 1), (500, 1), (2, 1.5), (3, None), (4, 1), (5, 1.5)]:
        with warnings.catch_warnings(action="ignore"):
            engine.push("s", at(time, x=value))
    assert engine.stats()["sources"]["s"]["cti"] == 3
    assert len(payloads(engine, query)) == 6


def test_declared_partitions_tell_the_type_of_their_column():
    stream = tp.points("s", time="t", progress_by="x", partitions=["a"])
    assert tp.history(tp.run(stream, one_by_one(None, "a")))["x"].to_pylist() == [None, "a"]


@pytest.mark.parametrize(
    "stream",
    [
        SUMS,
        TENS.aggregate(s=agg.last("x")),
        POINTS.join(tp.points("s", time="t").select("t", y=col("x")), on="t").select("y"),
    ],
)
@pytest.mark.parametrize("optimize", [True, False])
def test_a_column_that_no_query_reads_rejects_nothing(stream, optimize):
    engine, query = started(stream, optimize=optimize)
    engine.push("s", at(0, x=1, note=1, mixed=1) + at(1, x=1, note=2, mixed="a"))
    engine.push("s", at(2, x=1, note="a", mixed=object()))
    engine.push("s", pa.table({"t": [3], "x": [1]}))
    assert engine.stats()["sources"]["s"]["events_out"] == 4
    assert payloads(engine, query)


def test_a_column_is_checked_while_a_query_reads_it():
    engine, _ = started(counted(POINTS))
    engine.push("s", at(0, x=None))
    engine.push("s", at(1, x="a"))
    reader = engine.start(SUMS)
    engine.push("s", at(2, x=1))
    with refused(tp.DataError, "column 'x'"):
        engine.push("s", at(3, x="a"))
    reader.stop()
    engine.push("s", at(3, x="a"))


@quiet
def test_a_rejected_row_shows_a_column_that_is_not_read():
    rejected = []
    engine, _ = started(counted(tp.points("s", time="t", lateness=0)), on_reject=rejected.append)
    engine.push("s", at(5, note=None))
    engine.push("s", at(6, 1, note="kept"))
    assert rejected[0].rows.to_pylist() == at(1, note="kept")


def test_names_match_in_any_case():
    data = [[{"T": 0, "X": 1}, {"t": 1, "x": 2}], pa.table({"T": [2], "X": [4]}), [{"t": 3, "X": 8}]]
    assert tp.evaluate(SUMS, data)["s"].to_pylist() == [15]


def test_names_that_only_their_case_tells_apart_stay_apart():
    assert rows(tp.evaluate(POINTS.select("x", "X"), [at(0, x=1, X=2), at(1, X=3)])) == [(0, 1, 1, 2), (1, 2, None, 3)]


def test_a_new_field_is_mentioned_once_also_across_a_restore():
    engine, _ = started(SUMS)
    engine.push("s", at(0, x=1, note="a"))
    with pytest.warns(tp.TemporalWarning, match="discount"):
        engine.push("s", pa.table({"t": [1], "x": [1], "discount": [5]}))
    with warnings.catch_warnings(action="error"):
        restored(engine, SUMS)[0].push("s", at(2, x=1, discount=5))


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.parquet", "out.arrow"])
def test_a_file_takes_output_that_widens(tmp_path, name):
    files.write(tp.run(POINTS, one_by_one(None, 1, 2.5)), tmp_path / name)
    assert pa.table(files.read(tmp_path / name))["x"].drop_null().to_pylist() == [1, 2.5]


def test_a_typed_file_that_has_rows_refuses_to_round(tmp_path):
    with refused(tp.DataError, "cannot change the types", "column 'x'", "schema="):
        files.write([series([1] * 70_000), series([0.5])], tmp_path / "out.parquet")
    with refused(tp.DataError, "column 'x'", "schema="):
        files.write(one_by_one(BIG, 0.5), tmp_path / "out.parquet")


def test_a_file_sink_widens(tmp_path):
    (tmp_path / "in.jsonl").write_text("".join(f'{{"t": 1, "x": {x}}}\n' for x in ("null", 1, 2.5)))
    feed = GrowingFile(tmp_path / "in.jsonl", batch_size=1)
    Runner(POINTS, feed, FileSink(tmp_path / "out.parquet"), tmp_path / "state", every="1h").run("end")
    assert pq.read_table(tmp_path / "out.parquet")["x"].to_pylist() == [None, 1, 2.5]
