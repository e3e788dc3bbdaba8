"""A figure for each row, and `window_join`."""

import pytest

from tests.properties.harness import assert_matches_oracle

V = 'col("v")'
BY_KEY = 'a.group_by("k")'

FIGURES = [
    f'{BY_KEY}.with_columns(y={V}.lag(), z=col("k").lag(2), w=col("_start") - col("_start").lag())',
    f'a.select("k", y={V}.lead(2), z=col("x").lead(), w={V}.lag())',
    f'a.group_by("k", expire=2).with_columns(y={V}.lead(), z=agg.count().over()).where(col("k") == "p")',
    'a.select("k").group_by("k").with_columns(i=agg.count().over(), j=agg.count().over().lag().lead(2))',
    f'{BY_KEY}.where({V} != {V}.lag(order_by="n")).select("v")',
    f'{BY_KEY}.with_columns(v=agg.sum({V} - {V}.lag()).over(), y={V}.lag().lag(), z=col("_end").lag())',
    f'a.with_columns(y=col("x").ewm_mean(alpha=0.25), z={V}.ewm_mean(half_life=2), w={V}.ewm_mean(half_life="3i"))',
    'a.with_columns(y=agg.sum("x").over(), z=agg.first("v").over(closed="left"), w=agg.median("v").over())',
    f'{BY_KEY}.with_columns(y=agg.sum("v").over(tp.Rows(3)), z=agg.max("k").over(tp.Rows(2), closed="left"))',
    'a.with_columns(y=agg.mean("x").over(5), z=agg.count().over(5), w=agg.min("x").over(2, closed="none"))',
    'a.with_columns(y=agg.variance("n").over(9, closed="both"), z=agg.count_distinct("v").over(tp.Rows(6)))',
    f'{BY_KEY}.with_columns(y=agg.collect("v").over(4, closed="left"), z=agg.arg_max("v", "n").over(7))',
    f"a.select(y=agg.count().where({V} > 1).over(), z=agg.call(Listing).where({V} > {V}.lag()).over(3))",
    'a.with_columns(y=agg.call(MergedListing, "v").over(), z=agg.call(MergedListing, "v").over(tp.Rows(4)))',
    f'a.group_by("k", expire=3).select(y=agg.max({V}.lead()).over(tp.Rows(2)), z=col("x").ewm_mean(alpha=1).lag())',
    'a.with_columns(y=agg.call(ExactBag, "v").over(4), z=agg.call(ExactBag, "v").over())',
    'a.with_columns(y=agg.call(Concatenation, "v").over(tp.Rows(5)), z=agg.call(Concatenation, "v").over())',
    f'{BY_KEY}.with_columns(y=agg.call(CompiledHash, "n").over(6), z=agg.call(Listing).over(tp.Rows(2)))',
    'a.with_columns(y=agg.call(IncrementalListing, "v").over(4), z=agg.call(IncrementalListing, "v").over(tp.Rows(3)))',
    'a.group_by("k", expire=3).with_columns(y=agg.call(IncrementalListing, "v").over(closed="left"))',
    f'{BY_KEY}.with_columns(y=agg.call(Timeline, "v").over(5), z=agg.call(IncrementalTimeline, "v").over(tp.Rows(2)))',
    f'a.select("k", "v").union(b.select("k", "v")).with_columns(y={V}.lag())',
    f'{BY_KEY}.window(tp.Tumbling(4)).aggregate(n=agg.count()).group_by("k").with_columns(y=col("n").lag())',
    f'a.with_columns(y={V}.lead()).group_by("k").window(tp.Hopping(6, 3)).aggregate(all=agg.collect("y"))',
]
JOINS = [
    'a.window_join(b, on="k", before=4, closed="left").aggregate(c=agg.count(), s=agg.sum("x"), v=agg.max("v"))',
    'a.window_join(b, before=2, after=3).aggregate(f=agg.last("v"), m=agg.median("v"), all=agg.collect("n"))',
    'a.window_join(b, on={"n": "v"}, before=-1, after=5, closed="right").aggregate(s=agg.sum(col("v") + col("n")))',
    'a.window_join(a, on="k", before=7, after=-2, closed="none").aggregate(y=agg.call(IncrementalListing, "v"))',
    'a.window_join(b, on="k", before=3).aggregate(y=agg.call(Timeline, "v"), z=agg.call(Listing), e=agg.max("_end"))',
]


@pytest.mark.parametrize("query", FIGURES + JOINS)
def test_figures(query):
    assert_matches_oracle(query, examples=16)
