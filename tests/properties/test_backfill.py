"""Stages up to a CTI, and one engine that carries on from their states in each output mode."""

import math
import random

import pyarrow as pa
import pytest

import temporal as tp
from tests.properties import (
    test_figures,
    test_modules,
    test_more_windows,
    test_patterns,
    test_sequences,
    test_two_streams,
)
from tests.properties.backfilling import assert_backfills, assert_carries_on
from tests.properties.harness import EXAMPLES, SEED
from tests.properties.scenarios import build

TOTALS, KEYED = 'aggregate(c=agg.count(), v=agg.sum("n"))', 'a.group_by("k")'
CHOSEN = [
    "a",
    f"a.window(tp.Hopping(6, 2)).{TOTALS}",
    f"{KEYED}.window(tp.Snapshot()).{TOTALS}",
    f'{KEYED}.window(tp.Session(3)).{TOTALS}.group_by("c").window(tp.Rows(2, 1)).aggregate(all=agg.collect("v"))',
    f'{KEYED}.window(Frames).{TOTALS}.where(col("_end") - col("_start") > 1)',
    f"{KEYED}.window(tp.Tumbling(4)).{TOTALS}.union({KEYED}.window(tp.Hopping(15, 5)).{TOTALS})",
    f'a.group_by("k", expire=2).window(tp.Count(2)).{TOTALS}',
    f"{KEYED}.window(tp.Tumbling(3)).{TOTALS}.fill(0)",
    f'{KEYED}.window(tp.Tumbling(9)).aggregate(m=agg.median("n"), d=agg.count_distinct("v"), f=agg.first("x"))',
    'a.join(b.to_edges(by="k"), on="k", how="left")',
    'a.join(lookup, on="k", how="anti")',
    'a.join(b, on="k", how="full")',
    'a.asof_join(b, on="k", strict=True)',
    'a.asof_join(b, on="k", direction="forward", tolerance=6)',
    f"{KEYED}.scan(Trail)",
    f'{KEYED}.with_columns(y=col("v").lead(), z=agg.sum("n").over(), w=agg.mean("x").over(4).lag())',
    'a.window_join(b, on="k", before=5, after=2).aggregate(c=agg.count(), f=agg.first("v"))',
    f"{KEYED}.scan(Pulse)",
]
SESSIONS = f'{KEYED}.window(tp.Session(9)).{TOTALS}.select("k", "v")'
ENDS_MOVE_ONLY_IN_EARLY_OUTPUT = [
    f'{KEYED}.window(tp.Tumbling(2)).{TOTALS}.select("k").union({SESSIONS}.select("k")).distinct()'
    '.with_duration(col("_end") - col("_start") + 1)',
    f'a.select("k", "v").to_points(at="end").union({SESSIONS}).select("k", until=col("_end"))',
    f'a.select("k", "v").to_points(at="end").with_duration(3).union({SESSIONS})'
    '.window(tp.Tumbling(6), members="start").aggregate(f=agg.first("v"), c=agg.count())',
]
OTHERS = [
    *test_figures.FIGURES,
    *test_figures.JOINS,
    *test_modules.OTHER_QUERIES,
    *test_more_windows.PLANS,
    *test_patterns.QUERIES,
    *test_sequences.QUERIES,
    *test_two_streams.JOIN_PLANS,
    *test_two_streams.BAND_JOIN_PLANS,
    *test_two_streams.CLIPS,
]


@pytest.mark.parametrize("query", CHOSEN)
def test_an_engine_carries_on_from_the_partitions(query):
    for number in range(math.ceil(3 * EXAMPLES)):
        assert_carries_on(query, number)


@pytest.mark.parametrize("query", ENDS_MOVE_ONLY_IN_EARLY_OUTPUT)
def test_a_plan_that_differs_between_the_modes_carries_on(query):
    rows = [("insert", 2, 3, None), ("insert", 5, 20, None), ("retract", 5, 20, 15), ("insert", 30, 31, None)]
    times = dict(zip(("_kind", "_start", "_end", "_new_end"), zip(*rows, strict=True), strict=True))
    data = pa.table(times | {"k": ["p"] * 4, "v": [1] * 4, "n": [1] * 4})
    stream = build(query, tp, a=tp.changes("a", lateness=1000))
    assert_backfills(stream, {"a": data}, {"a": pa.array([2, 5, 15, 30])}, 10, random.Random(0))


@pytest.mark.parametrize("number", range(math.ceil(30 * EXAMPLES)))
def test_any_query_carries_on(number):
    draw = random.Random(f"{SEED} {number}")
    assert_carries_on(draw.choice(OTHERS) if number % 3 else test_sequences.random_plan(draw), number)


@pytest.mark.parametrize("number", range(3))
def test_partitions_add_up_settled_and_waiting_members(number):
    query = 'a.window_join(b, on="k", before=5, after=2).aggregate(c=agg.count(), f=agg.first("v"))'
    assert_carries_on(query, number)
