"""Windows under the built-in aggregates, alone and in longer plans."""

import pytest

from tests.properties.harness import assert_matches_oracle

WINDOWS = [
    "tp.Tumbling(5)",
    "tp.Hopping(6, 2)",
    "tp.Hopping(7, 3, offset=1)",
    "tp.Hopping(2, 5, offset=-1)",
    "tp.Snapshot()",
    "tp.Count(3)",
    'tp.Count(2, by="end")',
]
WINDOWS_WITH_OPTIONS = [
    "tp.Tumbling(1)",
    "tp.Count(1)",
    'tp.Hopping(7, 3), members="start"',
    'tp.Hopping(7, 3), members="end"',
    'tp.Hopping(2, 5), members="end", timestamps="end"',
    'tp.Hopping(7, 3), members="start", timestamps="time_bound"',
    'tp.Snapshot(), members="start"',
    'tp.Snapshot(), members="end"',
    'tp.Snapshot(), members="start", timestamps="time_bound"',
    'tp.Hopping(6, 2), order_by="v"',
    'tp.Count(2), order_by="v"',
]

# These are apart because one aggregate that a fast strategy cannot take would keep the others off it.
AGGREGATES = [
    'n=agg.count(), c=agg.count("x"), s=agg.sum("v"), t=agg.sum("x"), m=agg.mean("x"), w=agg.mean("v")',
    'lo=agg.min("x"), hi=agg.max("x"), least=agg.min("v"), most=agg.max("v")',
    'var=agg.variance("x"), sd=agg.stddev("v")',
    'f=agg.first("v"), l=agg.last("x"), lo=agg.arg_min("v", "x"), hi=agg.arg_max("x", "n")',
    'd=agg.count_distinct("x"), m=agg.median("v"), q=agg.quantile("x", 0.25), all=agg.collect("v")',
    'length=agg.sum(col("_end") - col("_start")), began=agg.min("_start")',
]
TOTALS = 'aggregate(n=agg.count(), v=agg.sum("v"))'
ENDS = 'aggregate(f=agg.first("v"), l=agg.last("v"))'

PLANS = [
    f"a.window(tp.Hopping(6, 2)).{TOTALS}",
    f"a.window(tp.Snapshot()).{TOTALS}",
    'a.group_by("k", "n").window(tp.Tumbling(9)).aggregate(s=agg.sum("v"))',
    'a.group_by("x").window(tp.Tumbling(9)).aggregate(s=agg.sum("v"))',
    'a.window(tp.Hopping(6, 2)).aggregate(lo=agg.min("k"), f=agg.first("k"), d=agg.count_distinct("k"))',
    f'a.where(col("v") > 1).window(tp.Tumbling(4)).{TOTALS}.where(col("n") > 1)',
    f'a.select("x", "v").window(tp.Tumbling(6)).{ENDS}',
    f'a.with_columns(k=-col("n")).window(tp.Tumbling(6)).{ENDS}.select("l")',
    f"a.shift_time(-7).window(tp.Hopping(6, 4)).{TOTALS}.shift_time(2)",
    f"a.shift_time(5).window(tp.Snapshot()).{TOTALS}.to_points()",
    f"a.with_duration(None).window(tp.Tumbling(4)).{TOTALS}",
    f'a.with_duration(col("n") * 3).window(tp.Snapshot()).{TOTALS}.to_points(at="end")',
    f'a.to_points(at="end").window(tp.Hopping(6, 2)).{TOTALS}.with_duration(3)',
    f'a.to_points(at="end").with_duration(None).window(tp.Tumbling(4)).{TOTALS}',
    f'a.where(col("_end") - col("_start") < 5).window(tp.Tumbling(4)).{TOTALS}',
    f'a.window(tp.Snapshot()).{TOTALS}.with_columns(length=col("_end") - col("_start"))',
    f'a.to_edges(by="k").window(tp.Snapshot()).{TOTALS}',
    f'a.group_by("k").window(tp.Tumbling(4)).{TOTALS}.to_edges(by="k")',
    'a.window(tp.Count(2)).aggregate(all=agg.collect("v")).explode("all")',
    f'a.select(v=tp.call(countdown, "v")).explode("v").window(tp.Hopping(6, 2)).{ENDS}',
]

FIRST_WINDOWS = [
    "tp.Tumbling(3)",
    "tp.Hopping(2, 5)",
    'tp.Hopping(6, 2), timestamps="end"',
    'tp.Tumbling(6), timestamps="time_bound"',
    "tp.Snapshot()",
    "tp.Count(2)",
]
SECOND_WINDOWS = ["tp.Hopping(9, 3)", "tp.Snapshot()", 'tp.Count(2, by="end")']


@pytest.mark.parametrize("aggregates", AGGREGATES)
@pytest.mark.parametrize("window", WINDOWS)
def test_built_in_aggregates(window, aggregates):
    assert_matches_oracle(f'a.group_by("k").window({window}).aggregate({aggregates})', examples=12)


@pytest.mark.parametrize("aggregate", [TOTALS, ENDS])
@pytest.mark.parametrize("window", WINDOWS_WITH_OPTIONS)
def test_window_options(window, aggregate):
    assert_matches_oracle(f'a.group_by("k").window({window}).{aggregate}', examples=12)


@pytest.mark.parametrize("window", [*WINDOWS, 'tp.Tumbling(9), timestamps="time_bound"'])
def test_expiring_keys(window):
    assert_matches_oracle(f'a.group_by("k", expire=2).window({window}).{TOTALS}', examples=25)


@pytest.mark.parametrize("query", PLANS)
def test_plan(query):
    assert_matches_oracle(query, examples=15)


@pytest.mark.parametrize("second", SECOND_WINDOWS)
@pytest.mark.parametrize("first", FIRST_WINDOWS)
def test_chain_of_two_windows(first, second):
    assert_matches_oracle(f'a.group_by("k").window({first}).{TOTALS}.window({second}).{TOTALS}', examples=12)
