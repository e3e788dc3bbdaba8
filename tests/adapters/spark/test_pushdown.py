"""What Spark computes in the engine's place is held to `tp.evaluate`, on values where SQL engines tend to differ."""

import functools
import math
import operator
import random
import warnings
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.errors import PythonException

import temporal as tp
from adapters import spark
from adapters.spark import dialect, types
from temporal import agg, col
from temporal.hosting.dialect import translated
from temporal.query.stream import plan_of
from tests.adapters.cluster import SESSION_ZONE
from tests.adapters.queries import multiset

pytestmark = [
    pytest.mark.xdist_group("spark"),
    pytest.mark.filterwarnings("ignore:PySpark does not yet fully support", "ignore:Source .* rejected"),
]

GAP = datetime(2024, 3, 10, 2, 30)  # New York's clocks skipped it
FLOATS = [0.0, -0.0, 1.5, -2.25, 0.1, 3.0, 2.0**53, 1e308, 5e-324, math.inf, -math.inf, math.nan]
VALUES = {
    "byte": (pa.int8(), [-128, -1, 0, 3, 127]),
    "int": (pa.int32(), [-(2**31), -7, 0, 3, 2**24 + 1, 2**31 - 1]),
    "long": (pa.int64(), [-(2**63), -7, 0, 3, 2**53 + 1, 2**63 - 1]),
    "float": (pa.float32(), [0.0, -0.0, 0.1, 1.5, 2.0**24, math.inf, math.nan]),
    "double": (pa.float64(), FLOATS),
    "flag": (pa.bool_(), [True, False]),
    "text": (pa.string(), ["", "a", "A", "a ", "é", "\uffff", "😀", "'${x}\\%", "a\0"]),
    "day": (pa.date32(), [date(1969, 12, 31), GAP.date()]),
    "wall": (pa.timestamp("us"), [GAP, GAP + timedelta(hours=1), datetime(1969, 12, 31, 23, 59, 59, 999_999)]),
    "instant": (pa.timestamp("us", SESSION_ZONE), [GAP.replace(hour=h, tzinfo=UTC) for h in (2, 6, 7)]),
}
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


@pytest.fixture(params=[True, False], ids=["ansi", "legacy"])
def either_mode(session, request):
    session.conf.set("spark.sql.ansi.enabled", request.param)
    yield session
    session.conf.unset("spark.sql.ansi.enabled")


def awkward(draw, count):
    drawn = {name: pa.array(draw.choices([*values, None], k=count), kind) for name, (kind, values) in VALUES.items()}
    return pa.table({"row": range(count)} | drawn)


def number(draw, depth):
    if not depth:
        return col(draw.choice(["byte", "int", "long", "float", "double"]))
    left = number(draw, depth - 1)
    right = draw.choice([number(draw, draw.randrange(depth)), draw.choice([0, 3, -7, 2**32]), draw.choice(FLOATS)])
    binary = [operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod]
    chosen = tp.when(condition(draw, depth - 1)).then(left)
    others = [-left, left.abs(), left.fill_null(right), left.cast(float), chosen, chosen.otherwise(right)]
    return draw.choice([*(each(left, right) for each in binary), *others])


def condition(draw, depth):
    compare, name = draw.choice(COMPARISONS), draw.choice(list(VALUES))
    word, text = draw.choice(VALUES["text"][1]), col("text")
    choices = [
        compare(col(name), draw.choice([col(name), *VALUES[name][1]])),
        compare(col(draw.choice(["wall", "instant"])), "2024-03-10 03:30"),
        draw.choice([col("flag"), col(name).is_null(), col("float").is_nan()]),
        draw.choice([text.is_in([word, "a"]), col("byte").is_in([3, 1000, None]), col("long").is_in([2**63 - 1])]),
        draw.choice([text.str.contains(word), text.str.starts_with(word), text.str.ends_with(word)]),
    ]
    if depth:
        left, right = (condition(draw, depth - 1) for _ in range(2))
        numbers = number(draw, depth - 1), draw.choice([number(draw, depth - 1), *FLOATS[:5], math.nan, 3])
        choices += [left & right, left | right, ~left, *[compare(*numbers)] * 3]
    return draw.choice(choices)


def test_every_expression_that_is_translated_has_the_engines_value_and_type(either_mode):
    draw, source = random.Random(1), tp.points("s", time="row")
    data = awkward(draw, 300)
    frame = spark.write(data, either_mode)
    spoken = dialect.SparkDialect(frame, types.arrow_schema(frame))
    known, queries = {name: spoken.column(name) for name in frame.columns}, {}
    while len(queries) < 250:
        query = source.select(x=draw.choice([number, condition])(draw, draw.randint(1, 2)))
        if found := translated(plan_of(query), known, spoken).columns:
            queries[found["x"]] = query
    computed = types.numbered(frame).selectExpr("c0", *(f"{sql} AS x{n}" for n, sql in enumerate(queries)))
    for (sql, query), values in zip(queries.items(), computed.toArrow().sort_by("c0").columns[1:], strict=True):
        expected = tp.evaluate(query, data)["x"]
        assert sql.type == values.type == expected.type, sql.text
        assert list(map(repr, values.to_pylist())) == list(map(repr, expected.to_pylist())), sql.text


CLOCKS = {
    "long": (pa.int64(), {}, int),
    "int": (pa.int32(), {}, int),
    "epoch": (pa.int64(), {"unit": "ms"}, lambda n: timedelta(milliseconds=n)),
    "wall": (pa.timestamp("us"), {}, lambda n: timedelta(microseconds=n)),
    "instant": (pa.timestamp("us", SESSION_ZONE), {}, lambda n: timedelta(microseconds=n)),
    "day": (pa.date32(), {}, lambda n: timedelta(days=n)),
}


def random_window(draw, source, length):
    kept = source.where(draw.choice([col("int") * 1.5 > col("double"), col("text") != "a", col("row") < 60]))
    kept = kept.with_columns(
        half=col("byte") / 2, wide=col("int") * 2**20, one=tp.lit(1), third=col("long") % 3
    ).rename(flag="kept")
    spec = tp.Hopping(*(length(draw.randint(least, 12)) for least in (1, 1, 0)))
    keys = draw.sample(["text", "double", "kept", "day", "half", "one", "third"], draw.randrange(5))
    windows = kept.group_by(*keys).window(spec, members=draw.choice(["overlap", "start", "end"]))
    results = {"n": agg.count(), "some": agg.count("wall"), "s": agg.sum("half"), "wide": agg.sum("wide")}
    return windows.aggregate(**results, mean=agg.mean("byte"), least=agg.min("float"), most=agg.max("text"))


@pytest.mark.parametrize("clock", CLOCKS)
def test_slices_give_the_engines_windows(session, clock):
    (kind, options, length), draw = CLOCKS[clock], random.Random(clock)
    starts = [draw.randrange(-40, 40) for _ in range(150)]
    ends = [draw.choice([None, *range(start - 1, start + 20)]) for start in starts]
    starts[:3] = [None, 1 - 2**63, 2**63 - 2] if clock == "long" else [None] * 3
    raw = pa.int32() if kind.bit_width == 32 else pa.int64()
    data = awkward(draw, 150)
    data = data.append_column("t", pa.array(starts, raw).cast(kind)).append_column("u", pa.array(ends, raw).cast(kind))
    sources = [tp.points("s", time="t", **options), *[tp.intervals("s", start="t", end="u", **options)] * 2]
    frame = spark.write(data, session).repartition(2)
    for source in sources[: 3 if clock == "long" else 2]:
        query = random_window(draw, source, length)
        assert "folded them into slices" in spark.explain(query, frame)
        expected = tp.evaluate(query, data)
        assert multiset(spark.evaluate(query, frame).toArrow().cast(expected.schema)) == multiset(expected)


def test_times_without_a_zone_have_no_daylight_saving(session):
    data = pa.table({"t": [GAP + timedelta(minutes=minutes) for minutes in range(-90, 90, 30)]})
    query = tp.points("s", time="t").window(tp.Tumbling("1h")).aggregate(n=agg.count())
    assert [row.n for row in spark.evaluate(query, spark.write(data, session)).collect()] == [2, 2, 2]


def test_a_filter_leaves_the_horizon_and_the_warnings_as_they_were(session):
    data = pa.table({"t": [1, 45, None, 7], "u": [None, 46, 3, 7], "v": [1, 0, 0, 0]})
    kept = tp.intervals("s", start="t", end="u").where(col("v") > 0)
    for spec, function, starts in [
        (tp.Tumbling(10), agg.sum, [0, 10, 20, 30, 40]),
        (tp.Tumbling(10), agg.median, [0, 10, 20, 30, 40]),
        (tp.Session(10), agg.median, [1]),
    ]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            found = spark.evaluate(kept.window(spec).aggregate(x=function("v")), spark.write(data, session)).collect()
        assert sorted(row._start for row in found) == starts
        assert all(any(cause in str(each.message) for each in caught) for cause in ("null time", "before its start"))


def test_a_files_statistics_hide_no_nan(session, tmp_path):
    pq.write_table(pa.table({"t": [1, 2, 3], "v": [1.0, math.nan, 2.0]}), tmp_path / "a.parquet")
    query, frame = tp.points("s", time="t").where(col("v") > 5), session.read.parquet(str(tmp_path / "a.parquet"))
    assert "the host has filtered them" in spark.explain(query, frame)
    assert [row.t for row in spark.evaluate(query, frame).collect()] == [2]


def test_what_spark_would_do_otherwise_stays_with_the_engine(session):
    data = pa.table({"t": [1], "n": [2**62], "f": pa.array([0.1], pa.float32()), "d": [Decimal("1.5")], "k": ["A"]})
    frame, source = spark.write(data, session).selectExpr("*", "k COLLATE UTF8_LCASE AS c"), tp.points("s", time="t")
    doubled = functools.reduce(lambda stream, _: stream.with_columns(f=col("f") * 1.0 + col("f")), range(40), source)
    overflowing = source.with_columns(n=col("n") * 2, m=col("t") * 1.0).where(col("m") < 0)
    tests = [col("n") + 1 > 0, col("f") * col("f") > 0, col("d") > 1, col("c") == "a", col("k").str.lower() == "a"]
    for query in [*map(source.where, tests), doubled.where(col("f") > 0), overflowing]:
        assert "the host" not in spark.explain(query, frame)
    with pytest.raises(PythonException, match="overflow"):
        spark.evaluate(overflowing, frame).collect()
