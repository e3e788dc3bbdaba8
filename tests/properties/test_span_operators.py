"""Sources and span operators. `a` is a source of any kind, with the columns k, v, x and n."""

import pytest

from tests.properties.harness import assert_matches_oracle
from tests.properties.strategies import SOURCES

QUERIES = [
    'a.where(col("v") > 1)',
    'a.where((col("k") == "p") | ~(col("x") <= 1.0) & (col("v") != 2))',
    'a.where(col("x").is_null() | col("v").is_in([1, 7])).select("k", v=col("v").fill_null(-1))',
    'a.where(tp.call(is_small, "v"))',
    'a.select("k")',
    'a.select(same=col("x") == col("x"), above=col("x") > 1e200, half=col("v") / 2)',
    'a.select(quotient=col("v") // (col("n") - 2), remainder=col("v") % (col("n") * -3))',
    'a.with_columns(v=-col("v") * 2 + 1, y=col("x") - col("n"), began=col("_start"))',
    'a.rename({"v": "w"}).drop("x", "n")',
    'a.select("k", items=tp.call(countdown, "v")).explode("items")',
    'a.where(col("_end") - col("_start") > 2)',
    'a.select("v", ended=col("_end"))',
    "a.shift_time(7)",
    'a.shift_time(-3).where(col("_start") % 2 == 0)',
    "a.with_duration(4)",
    "a.with_duration(None)",
    'a.with_duration(col("v") % 5 - 1)',
    'a.with_duration((col("_end") - col("_start")) * 2)',
    "a.to_points()",
    'a.to_points(at="end")',
    'a.with_duration(3).select("k", ended=col("_end"))',
    "a.to_edges()",
    'a.to_edges(by="k").select("v")',
    'a.to_edges(by=["k", "n"], order_by="v")',
    'a.select("k", "v").to_edges(by="k").to_points(at="end")',
]


@pytest.mark.parametrize("kind", SOURCES)
def test_source(kind):
    assert_matches_oracle("a", examples=80, kinds=(kind,))


@pytest.mark.parametrize("query", QUERIES)
def test_span_operator(query):
    assert_matches_oracle(query, examples=20)
