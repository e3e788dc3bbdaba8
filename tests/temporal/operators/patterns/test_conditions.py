"""A condition that looks back is decided by compiled code, which must agree with ordinary expressions."""

import datetime
import decimal
import itertools

import pyarrow as pa
import pytest

import temporal as tp
from temporal import agg, col

NAN, INF = float("nan"), float("inf")
VALUES = {
    "i": pa.array([0, 3, -7, None, 2**40]),
    "f": pa.array([-0.0, 0.0, NAN, None, -INF]),
    "g": pa.array([2.5, -1.0, 3.0, 0.0, None], pa.float32()),
    "s": pa.array(["", "b", "é", None, "ab"]),
    "yes": pa.array([True, False, None, True, False]),
    "at": pa.array([0, 90, None, 30, 400], pa.timestamp("s", "UTC")),
    "fine": pa.array([90_000, 1, 30_000, None, 5], pa.timestamp("ms", "UTC")),
    "day": pa.array([1, None, 3, 2, 2], pa.date32()),
    "d": pa.array([decimal.Decimal(text) for text in ("1.5", "-2", "1.5", "0", "9")]),
}
PAIRS = list(itertools.product(range(5), repeat=2))
TABLE = pa.table(VALUES).take([row for pair in PAIRS for row in pair])
TABLE = TABLE.append_column("t", pa.array(range(50))).append_column("pair", pa.array([n // 2 for n in range(50)]))

# Each takes the first event's columns, and reads the second's with `col`.
COMPILED = [
    *(f"col({x!r}) {op} a({x!r})" for x in ("i", "f", "s", "d") for op in ("==", "!=", "<", "<=", ">", ">=")),
    "col('i') + a('i') * 2 - 1 > 3",
    "col('i') // a('i') == -1",
    "col('i') % a('i') == 2",
    "col('i') / a('i') > 1",
    "col('g') * 2 - a('i') < a('f') + 3",
    "abs(col('i') - a('i')) > 5",
    "abs(a('g')) > -col('g')",
    "-a('f') >= col('f')",
    "a('yes') | col('yes')",
    "~(a('yes') & col('yes'))",
    "a('yes') == col('yes')",
    "a('i').is_null() | (col('i') > 0)",
    "a('i').fill_null(col('g')) > 2",
    "a('s').fill_null('b') == col('s')",
    "tp.when(a('yes')).then(col('i')).when(col('yes')).then(a('g')).otherwise(1) > 2",
    "tp.when(a('i') > 0).then(col('i')) > 0",
    "col('at') - a('at') > '1m'",
    "col('at') == a('fine')",
    "col('at') < a('at') + datetime.timedelta(seconds=61)",
    "(col('fine') - a('at')).dt.total_seconds() >= 30",
    "a('at') > '1970-01-01 00:01:00'",
    "col('day') > a('day')",
]
IN_PYTHON = [
    "a('s') + col('s') == 'bb'",
    "a('d') + col('d') > 2",
    "a('i').is_in([3]) | col('yes')",
    "a('g').sqrt() > 1",
]


def decided_in_python(engine):
    return next(each["decided_in_python"] for each in engine.stats()["operators"] if "speculation" in each)


def matching_pairs(condition, pattern="a b", table=TABLE):
    engine = tp.Engine()
    define = {"a": col("t") % 2 == 0, "b": condition}
    query = engine.start(tp.points("p", time="t").group_by("pair").match(pattern, define, contiguity="strict"))
    engine.push("p", table)
    engine.finish()
    return sorted(tp.history(query.read())["pair"].to_pylist()), decided_in_python(engine)


@pytest.mark.parametrize("text", COMPILED + IN_PYTHON)
def test_a_condition_holds_where_it_does_as_a_filter(text):
    def condition(first):
        return eval(text, {"col": col, "tp": tp, "datetime": datetime, "a": first})

    side_by_side = TABLE.take(list(range(1, 50, 2)))
    for name in VALUES:
        side_by_side = side_by_side.append_column(f"first_{name}", TABLE[name].take(list(range(0, 50, 2))))
    filtered = tp.points("p", time="t").where(condition(lambda name: col(f"first_{name}")))
    expected = tp.evaluate(filtered, side_by_side)["pair"].to_pylist()

    assert 0 < len(expected) < len(PAIRS)
    assert matching_pairs(condition(lambda name: tp.ref("a", name))) == (expected, ["b"] if text in IN_PYTHON else [])


@pytest.mark.parametrize("column", ["i", "f", "g"])
@pytest.mark.parametrize("function", [agg.count, agg.sum, agg.mean, agg.min, agg.max, agg.first, agg.last, agg.median])
def test_a_running_aggregate_equals_that_of_a_window(function, column):
    totals = tp.points("p", time="t").group_by("pair").window(tp.Tumbling(2)).aggregate(total=function(column))
    expected = sorted(tp.evaluate(totals.where(col("total") > 1), TABLE)["pair"].to_pylist())
    assert expected
    assert matching_pairs(function(column) > 1) == (expected, ["b"] if function is agg.median else [])


def test_arithmetic_never_wraps():
    with pytest.raises(tp.DataError, match="overflow"):
        matching_pairs(col("i") * tp.ref("a", "i") > 0)
    guarded = tp.when(col("i") < 10).then(col("i") * tp.ref("a", "i")).otherwise(1) == 1
    assert matching_pairs(guarded)[0] == [number for number, (_, second) in enumerate(PAIRS) if second in (3, 4)]
