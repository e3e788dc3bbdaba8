"""Union and the joins. `a` and `b` are sources of any kind, and `lookup` is a table."""

import pytest

from tests.properties.harness import assert_matches_oracle
from tests.properties.strategies import SOURCES

HOWS = ["inner", "left", "full", "semi", "anti"]
# The kinds of source differ in their other columns.
A, B = 'a.select("k", "v", "n")', 'b.select("k", "v", "n")'
IN_ORDER = 'window(tp.Tumbling(6)).aggregate(all=agg.collect("v"))'
TOTALS = 'aggregate(c=agg.count(), s=agg.sum("n"))'

UNIONS = [
    f'{A}.union(b.select("n", "k", "v"))',
    "a.union(a)",
    '(shared := a.where(col("v") > 1)).union(shared.shift_time(3)).union(shared)',
    f'{A}.union({B}).where(col("v") > 1).select("k")',
    f'{A}.union(b.select("k", v="n", n="v")).where(col("_end") - col("_start") > 2).drop("n")',
    f"{A}.union({B}).{IN_ORDER}",
    f'{A}.union({B}.shift_time(-4)).group_by("k").window(tp.Hopping(6, 2)).{TOTALS}',
    f"a.window(tp.Tumbling(4)).{TOTALS}.union(b.window(tp.Snapshot()).{TOTALS})",
]

# Each of these is tried with every `how`.
JOINS = [
    'a.join(b, on="k", how={how})',
    'a.join(b, where=col("v") < col("v_right"), how={how})',
    'a.join(b, on="k", where=col("n") != col("n_right"), how={how}).where(col("v") > 1).select("k", "n")',
    'a.join(b.to_edges(by="k"), on="k", how={how})',
    'a.join(a, on={{"v": "n"}}, how={how})',
]
JOIN_PLANS = [
    'a.join(b, on=["k", "n"])',
    'a.join(b, on=["k", "n"], how="right")',
    'a.join(b.select(key="k", w="v"), on={"k": "key"}, how="full").where(col("k") == "p").select("w")',
    f'a.join(b, on="k", how="full").group_by("k").{IN_ORDER}',
    'a.join(b, on="x", how="left")',
    'a.select("k", "v").join(b.select(key="k", w="v"), on={"k": "key"}, where=col("v") >= col("w"))',
    'a.where(col("v") > 1).join(b.where(col("n") < 2).select("k"), on="k").select("v")',
    'a.join(b, on="k").where((col("v") > 1) & (col("n_right") < 2) & (col("k") == "p")).select("x_right")',
    'a.join(b, on="k", how="left").where(col("n_right").is_null()).select("k", "v")',
    'a.join(b, on="k", how="left").where(col("v_right") > 1)',
    'a.join(b, on="k", where=col("v") > 1, how="left")',
    'a.join(b, on="k", where=(col("v") > 1) & (col("v_right") > 1), how="anti")',
    'a.join(b, on="k").where(col("_start") % 2 == 0).select("v", ended=col("_end"))',
    'a.join(b, on="k", how="anti").to_points(at="end")',
    '(shared := a.where(col("n") > 0)).join(shared.shift_time(2), on="k", how="left")',
    f'{A}.join(b.select("k", w="v"), on="k").join(a.select("k", y="x"), on="k", how="left")',
    f'a.join(b, on="k").{IN_ORDER}',
    f'a.join(b.group_by("k").window(tp.Tumbling(5)).{TOTALS}, on="k", how="left")',
    'a.join(lookup, on={"n": "v"}).where(col("n_right") < 2).select("k", "k_right")',
    'a.join(lookup, where=col("v") > col("v_right"), how="left")',
    f'a.join(lookup, on="k").group_by("n_right").window(tp.Hopping(6, 2)).{TOTALS}',
]

BAND_JOIN_PLANS = [
    'a.band_join(b, where=col("v") <= col("v_right"))',
    'a.band_join(b, on=["k", "n"], after=9, time="left", how="left")',
    'a.band_join(b, on={"v": "n"}, before=9, time="right")',
    'a.band_join(b, on={"v": "n"}, before=3, after=-1, time="left", how="right")',
    'a.band_join(b, on="k", where=col("v") > col("n_right"), before=4, after=4, how="anti").select("n")',
    'a.band_join(a, on="k", before=3, after=1).where(col("v") != col("v_right")).select("n", "x_right")',
    'a.where(col("v") > 1).band_join(a, on="k", after=5, how="left").where(col("n_right").is_null())',
    'a.band_join(b, on="k", before=5, after=5, time="right").where(col("_start") % 2 == 0)',
    f'a.band_join(b.shift_time(-2), on="k", before=3, after=6).{IN_ORDER}',
]

ASOF_JOINS = [
    'a.asof_join(b, on="k")',
    'a.asof_join(b, on="k", tolerance=3, strict=True)',
    'a.asof_join(b, tolerance=0, how="inner")',
    'a.asof_join(b, on="k", direction="forward")',
    'a.asof_join(b, on="k", direction="forward", tolerance=4, strict=True, how="inner").select("v_right")',
    'a.asof_join(b.select("v", "x"), on={"n": "v"}, tolerance=9).where(col("x_right").is_null()).select("v")',
    'a.asof_join(a, on="k", strict=True).select("n_right")',
    'a.asof_join(b.select("k"), on="k", direction="forward", tolerance=6, how="inner")',
    f'a.asof_join({B}.union({A}), tolerance=5).drop("v").rename(v_right="v").{IN_ORDER}',
    f'a.asof_join(b.group_by("k").window(tp.Tumbling(5)).{TOTALS}, on="k", direction="forward", tolerance=7)',
]

CLIPS = [
    'a.clip_by(b, on="k")',
    'a.with_duration(None).clip_by(b, on=["k", "n"])',
    'a.with_duration(9).clip_by(b.where(col("v") > 1), on={"v": "n"}).where(col("n") > 0).select("k")',
    'a.with_duration(None).clip_by(a, on="k").where(col("v") > 1)',
    'a.clip_by(b, on="k").where(col("_end") - col("_start") > 2)',
    f'a.with_duration(7).clip_by(b, on="k").{IN_ORDER}',
]


@pytest.mark.parametrize("kind", SOURCES)
def test_union_of_one_kind(kind):
    assert_matches_oracle("a.union(b)", examples=5, kinds=(kind,))


@pytest.mark.parametrize("how", HOWS)
def test_join_with_retractions_on_both_sides(how):
    assert_matches_oracle(f'a.join(b, on="k", how="{how}")', examples=12, kinds=("changes", "corrections"))


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("query", JOINS)
def test_join(query, how):
    assert_matches_oracle(query.format(how=repr(how)), examples=6)


@pytest.mark.parametrize("how", ["inner", "left", "semi", "anti"])
def test_join_with_a_table(how):
    assert_matches_oracle(f'a.join(lookup, on="k", where=col("n") <= col("n_right"), how={how!r})', examples=6)


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("time", ["later", "left", "right"])
def test_band_join(time, how):
    query = f'a.band_join(b, on="k", before=2, after=5, time="{time}", how="{how}")'
    assert_matches_oracle(query, examples=7)


@pytest.mark.parametrize("query", ASOF_JOINS)
def test_asof_join(query):
    assert_matches_oracle(query, examples=16)


@pytest.mark.parametrize("query", UNIONS + JOIN_PLANS + BAND_JOIN_PLANS + CLIPS)
def test_plan(query):
    assert_matches_oracle(query, examples=6)
