import math
from datetime import date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest

import temporal as tp
import udm
from temporal import Insert, Retract, agg, col
from tests.temporal.support import CHANGES, POINTS, at, refused, series, started

pytestmark = pytest.mark.parametrize("optimize", [True, False])

# In each, the values are in rising order.
NUMBERS = {
    "int8": pa.array([1, 100, 121], pa.int8()),
    "uint64": pa.array([1, 100, 121], pa.uint64()),
    "float32": pa.array([1, 100, 121], pa.float32()),
    "float64": pa.array([1.0, 100.0, 121.0]),
    "decimal": pa.array([Decimal("1.0"), Decimal("100.0"), Decimal("121.0")]),
}
ORDERED = NUMBERS | {
    "huge": pa.array([1, 2**63, 2**64 - 1], pa.uint64()),
    "text": pa.array(["", "a", "ä"]),
    "bytes": pa.array([b"", b"a", b"\xff"]),
    "timestamp": pa.array([datetime(year, 1, 1) for year in (1960, 2000, 2040)], pa.timestamp("ms", "UTC")),
    "date": pa.array([date(year, 1, 1) for year in (1960, 2000, 2040)]),
    "duration": pa.array([timedelta(days) for days in (-1, 0, 1)]),
    "list": pa.array([[1], [1, 2], [2]]),
    "struct": pa.array([{"a": 1}, {"a": 2}, {"a": 3}]),
}


def result(data, optimize, **aggregates):
    stream = POINTS.window(tp.Tumbling(10)).aggregate(**aggregates)
    (row,) = tp.evaluate(stream, data, optimize=optimize).select(list(aggregates)).to_pylist()
    return row


@pytest.mark.parametrize("kind", ORDERED)
def test_choosing_and_counting_work_on_every_type(kind, optimize):
    low, middle, high = ORDERED[kind].to_pylist()
    data = series(ORDERED[kind].take([None, 1, 2, 0, 2, None]))
    expected = {
        agg.count: 4,
        agg.count_distinct: 3,
        agg.min: low,
        agg.max: high,
        agg.first: middle,
        agg.last: high,
        agg.collect: [middle, high, low, high],
    }
    for function, value in expected.items():
        assert result(data, optimize, r=function("x")) == {"r": value}, function
    assert result(data, optimize, a=agg.arg_min("t", "x"), b=agg.arg_max("t", "x")) == {"a": 3, "b": 2}


@pytest.mark.parametrize("kind", NUMBERS)
def test_statistics_work_on_every_number(kind, optimize):
    data = series(NUMBERS[kind].take([2, None, 0, 1]))
    expected = {agg.sum: 222, agg.mean: 74, agg.variance: 4107, agg.stddev: 4107**0.5, agg.median: 100}
    for function, value in expected.items():
        assert float(result(data, optimize, r=function("x"))["r"]) == pytest.approx(value), function
    assert result(data, optimize, r=agg.quantile("x", 0.25)) == {"r": 50.5}


def test_durations_and_conditions_can_be_summed(optimize):
    data = series([timedelta(1), timedelta(3)])
    found = result(data, optimize, sum=agg.sum("x"), mean=agg.mean("x"), long=agg.sum(col("x") > "2d"))
    assert found == {"sum": timedelta(4), "mean": timedelta(2), "long": 1}


@pytest.mark.parametrize("kind", [pa.int64(), pa.null()], ids=str)
def test_with_no_value_left_counts_are_zero_and_the_rest_null(kind, optimize):
    data = series([None], kind)
    for function in (agg.sum, agg.mean, agg.min, agg.variance, agg.first, agg.median, agg.collect):
        assert result(data, optimize, r=function("x")) == {"r": None}, function
    counts = result(data, optimize, all=agg.count(), some=agg.count("x"), unlike=agg.count_distinct("x"))
    assert counts == {"all": 1, "some": 0, "unlike": 0}


def test_an_integer_sum_is_exact_or_an_error(optimize):
    assert result(series([2**62, 2**62, 1, -(2**62)]), optimize, r=agg.sum("x")) == {"r": 2**62 + 1}
    with refused(tp.DataError, "overflows", "window [0, 10)", "float"):
        result(series([2**62, 2**62]), optimize, r=agg.sum("x"))


def test_text_cannot_be_summed(optimize):
    with refused(tp.QueryError, "Wrong type in sum(x): x is string"):
        result(series(["1"]), optimize, r=agg.sum("x"))


@pytest.mark.parametrize("spec", [tp.Tumbling(10), tp.Snapshot()], ids=str)
@pytest.mark.parametrize("outlier", [1e300, math.inf, math.nan])
def test_a_retracted_outlier_leaves_no_trace(outlier, spec, optimize):
    stream = CHANGES.window(spec).aggregate(sum=agg.sum("x"), top=agg.max("x"), spread=agg.variance("x"))
    engine, query = started(stream, "eager", optimize=optimize)
    engine.push("s", [Insert(1, 2, {"x": x}) for x in (1.0, outlier, 3.0)])
    engine.push("s", Retract(1, 2, 1, {"x": outlier}))
    assert tp.history(query.read()).to_pylist()[0].items() >= {"sum": 4, "top": 3, "spread": 2}.items()


def test_a_tie_between_changes_is_settled_by_the_columns_and_warned_of_once(optimize):
    data = [tp.Insert(time, time + 1, {"x": x}) for time in (1, 11) for x in ("b", "a")]
    stream = tp.changes("s").window(tp.Tumbling(10)).aggregate(r=agg.first("x"))
    with pytest.warns(tp.TemporalWarning, match="A tie.*order_by=") as caught:
        assert tp.evaluate(stream, data, optimize=optimize)["r"].to_pylist() == ["a", "a"]
    assert len(caught) == 1


@pytest.mark.filterwarnings("error")
def test_order_by_settles_a_tie_without_a_warning(optimize):
    source = tp.points("s", time="t", order_by="n").select("x")
    stream = source.window(tp.Tumbling(10)).aggregate(r=agg.first("x"))
    data = at(1, x="a", n=2) + at(1, x="b", n=1)
    assert tp.evaluate(stream, data, optimize=optimize)["r"].to_pylist() == ["b"]


def test_a_tie_between_edges_is_warned_of(optimize):
    with pytest.warns(tp.TemporalWarning, match="A tie"):
        edges = tp.evaluate(tp.changes("s").to_edges(), [tp.Insert(1, 2, {"x": x}) for x in "ba"], optimize=optimize)
    assert edges["x"].to_pylist() == ["b"]


def test_ohlc_keeps_decimals_exact(optimize):
    prices = [Decimal(text) for text in ("0.10", "12345678901234567.89", "12345678901234567.88")]
    rows = pa.table({"t": [1, 2, 3], "price": prices})
    bars = tp.points("a", time="t").window(tp.Tumbling(10)).aggregate(bar=agg.call("ohlc", "price"))
    (bar,) = tp.evaluate(bars, rows, optimize=optimize)["bar"]
    assert bar.as_py() == {"open": prices[0], "high": prices[1], "low": prices[0], "close": prices[2]}
    assert bar.type.field("open").type == rows["price"].type


def test_a_float_for_a_decimal_is_its_shortest_text(optimize):
    """Format 1 holds the partial bars of decimals as floats."""
    tenth = udm.function(output=pa.decimal128(5, 2))(lambda t: t / 10)
    found = tp.evaluate(tp.points("a", time="t").select(x=tp.call(tenth, "t")), [{"t": 3}], optimize=optimize)
    assert found["x"].to_pylist() == [Decimal("0.30")]


def test_a_filter_guards_the_arguments_of_its_aggregate(optimize):
    share = agg.sum(6 // col("v")).where(col("v") != 0)
    query = tp.points("a", time="t").window(tp.Tumbling(10)).aggregate(share=share, n=agg.count().where(col("v") > 5))
    found = tp.evaluate(query, [{"t": t, "v": t} for t in range(3)], optimize=optimize)
    assert found.select(["share", "n"]).to_pylist() == [{"share": 9, "n": 0}]
