import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import temporal as tp
from temporal import agg, col
from tests.temporal.support import POINTS, at, counted, refused, rows, series, started

LEVELS = ["low", "medium", "high"]
FRAME = pd.DataFrame({"t": [0, 1, 2], "n": [5, 7, 6], "x": pd.Categorical(LEVELS, LEVELS, ordered=True)})
FORMS = {"pandas": FRAME, "polars": pl.DataFrame(FRAME.to_dict("list"), schema_overrides={"x": pl.Enum(LEVELS)})}
TENS = POINTS.window(tp.Tumbling(10))


def worst(stream, column="x"):
    return stream.window(tp.Tumbling(10)).aggregate(worst=agg.max(column))


RANKING = {
    "max": worst(POINTS),
    "min": TENS.aggregate(y=agg.min("x")),
    "arg_max": TENS.aggregate(y=agg.arg_max("n", by="x")),
    "comparison": POINTS.where(col("x") > "low"),
    "between": POINTS.select(y=col("x").is_between("low", "high")),
    "in an aggregate": TENS.aggregate(y=agg.sum(col("x") >= "medium")),
    "top": POINTS.top(1, by=["n", "x"]),
    "source's order": tp.points("s", time="t", order_by="x"),
    "window's order": POINTS.window(tp.Tumbling(10), order_by="x").aggregate(y=agg.first("n")),
    "edges' order": POINTS.to_edges(order_by="x"),
    "delete": tp.edges("s", time="t", delete=col("x") < "medium"),
    "delimiter": counted(POINTS, tp.Delimited(col("x") < "medium")),
    "declared": worst(tp.points("s", time="t", schema=pa.Schema.from_pandas(FRAME))),
    "renamed": worst(POINTS.rename(x="y"), "y"),
    "filled": worst(POINTS.select(y=tp.when(col("n") > 0).then(col("x").fill_null("low"))), "y"),
    "key": worst(counted(POINTS.group_by("x"))),
    "picked": worst(TENS.aggregate(y=agg.last("x")), "y"),
    "collected": worst(TENS.aggregate(y=agg.collect("x")).explode("y"), "y"),
    "united": worst(POINTS.select(x=tp.lit("low")).union(POINTS.select("x"))),
    "joined": worst(POINTS.select("n", x="t").join(POINTS, on="n"), "x_right"),
    "join's condition": POINTS.join(POINTS, where=col("x") < col("x_right")),
    "pattern": POINTS.match("a", define={"a": col("x") > tp.prev("x")}, contiguity="strict"),
    "measure": worst(POINTS.match("a", measures={"y": tp.ref("a", "x")}, contiguity="strict"), "y"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("use", RANKING)
def test_ranking_ordered_categories_is_refused_by_name(use, form):
    with refused(tp.QueryError, "would rank the ordered categories in '", "codes"):
        tp.evaluate(RANKING[use], FORMS[form])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "query",
    [
        POINTS,
        counted(POINTS.group_by("x")),
        POINTS.where((col("x") != "low") & col("x").is_in(["high"]) & (col("n") > 0)),
        POINTS.join(POINTS, on="x"),
        TENS.aggregate(y=agg.arg_max("x", by="n"), z=agg.count_distinct("x")),
        worst(POINTS, col("x").cast(str)),
        worst(POINTS.with_columns(x="n")),
        worst(POINTS.join(POINTS.select(x="n")), "x_right"),
        POINTS.top(1, by="n", per="x"),
    ],
)
def test_whatever_needs_no_order_reads_the_labels(query, form):
    assert rows(tp.evaluate(query, FORMS[form])) == rows(tp.evaluate(query, FRAME.astype({"x": str})))


@pytest.mark.parametrize(
    ("values", "greatest"),
    [(pd.Categorical([2, 10], ordered=True), 10), (pd.cut([1, 5], [0, 2, 9]), {"left": 2, "right": 9})],
)
def test_categories_in_their_labels_order_can_be_ranked(values, greatest):
    assert rows(tp.evaluate(worst(POINTS), pd.DataFrame({"t": [0, 1], "x": values}))) == [(0, 10, greatest)]


def test_only_the_field_that_has_the_categories_is_refused():
    table = series(pa.StructArray.from_arrays([pa.array(FRAME["x"]), pa.array(FRAME["n"])], ["level", "n"]))
    assert rows(tp.evaluate(worst(POINTS, col("x")["n"]), table)) == [(0, 10, 7)]
    with refused(tp.QueryError, "ordered categories"):
        tp.evaluate(worst(POINTS, col("x")["level"]), table)


def test_categories_that_follow_text_refuse_their_push():
    engine, query = started(worst(POINTS))
    engine.push("s", at(0, n=1, x="low"))
    with refused(tp.QueryError, "ordered categories in 'x'"):
        engine.push("s", FRAME)
    engine.finish()
    assert rows(tp.history(query.read())) == [(0, 10, "low")]


def test_a_query_that_starts_later_is_refused_too():
    engine, _ = started(POINTS)
    engine.push("s", FRAME)
    with refused(tp.QueryError, "ordered categories in 'x'"):
        engine.start(worst(POINTS))
