"""Quantiles and distinct counts, whose slices hold sorted runs of values."""

import pytest

import temporal as tp
from temporal.operators.aggregates import ropes
from temporal.operators.windows import slicing
from tests.properties.harness import assert_matches_oracle
from tests.properties.scenarios import build
from tests.properties.strategies import COLUMNS, SOURCES, USUAL_KINDS

AGGREGATES = (
    'aggregate(m=agg.median("v"), low=agg.quantile("x", 0.25), top=agg.quantile("x", 1), '
    'floats=agg.count_distinct("x"), integers=agg.count_distinct("v"), texts=agg.count_distinct("k"))'
)
APPEND_ONLY = ("points", "intervals")


@pytest.fixture(autouse=True)
def tiny_limits(monkeypatch):
    """Feeds of a few events then meet the compaction and the chunking that are meant for thousands."""
    monkeypatch.setattr(ropes.Ropes, "may_be_mostly_garbage", True)
    monkeypatch.setattr(ropes, "LEAVES_AT_ONCE", 3)


@pytest.mark.parametrize(
    ("window", "strategy", "kinds"),
    [
        ("a.window(tp.Tumbling(40))", "sliced", USUAL_KINDS),
        ("a.window(tp.Hopping(7, 3, offset=1))", "sliced", USUAL_KINDS),
        ('a.group_by("k").window(tp.Hopping(6, 2), members="start")', "sliced", USUAL_KINDS),
        ('a.window(tp.Hopping(2, 5), members="end")', "sliced", USUAL_KINDS),
        ("a.window(tp.Session(2))", "sliced", APPEND_ONLY),
        ('a.group_by("k").window(tp.Session(3))', "sliced", APPEND_ONLY),
        ("a.window(tp.Snapshot())", "swept", USUAL_KINDS),
    ],
)
def test_slices_of_values_match_the_oracle(window, strategy, kinds):
    query = f"{window}.{AGGREGATES}"
    source = SOURCES["points"].format(name="a", columns=COLUMNS) + ")"
    assert f"strategy: {strategy}" in build(query, tp, a=build(source, tp)).explain()
    assert_matches_oracle(query, examples=20, kinds=kinds)


@pytest.mark.parametrize("window", ["tp.Snapshot()", "tp.Hopping(12, 1)"])
def test_summaries_of_parked_slices_outlive_compaction(window, monkeypatch):
    monkeypatch.setattr(slicing, "PARK_FROM", 1)
    monkeypatch.setattr(slicing, "PARK_FOR_STEPS", 0)
    assert_matches_oracle(f"a.window({window}).{AGGREGATES}", examples=20)
