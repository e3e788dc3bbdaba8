"""The operators that relate the events of one stream, and random plans over all the operators."""

import random

import pytest

from tests.properties.harness import SEED, assert_matches_oracle

IN_ORDER = 'window(tp.Tumbling(6)).aggregate(all=agg.collect("v"))'

QUERIES = [
    "a.distinct()",
    'a.select("k").distinct()',
    'a.select("x").union(a.select("x").with_duration(3)).distinct()',
    'a.select("k", "n").distinct().where(col("_end") - col("_start") > 2).select("k")',
    f'a.select("v", "k").distinct().{IN_ORDER}',
    'a.distinct(on="k", within=3)',
    'a.distinct(on=["k", "n"], within=7).select("v")',
    'a.where(col("n") > 0).distinct(on="k", within=1).where(col("v") > 1)',
    f'a.distinct(on="x", within=4).{IN_ORDER}',
    "a.merge_adjacent()",
    'a.select("k").merge_adjacent()',
    'a.select("x").with_duration(5).merge_adjacent()',
    'a.select("k", "n").merge_adjacent().where(col("_start") % 2 == 0).select("k")',
    'a.group_by("k").window(tp.Snapshot()).aggregate(n=agg.max("n")).merge_adjacent()',
    'a.select("k").sustained(3)',
    'a.where(col("v") > 0).select("k").with_duration(4).sustained(4).to_points()',
    'a.select("k", "n").sustained(1).where(col("_end") - col("_start") > 1).drop("n")',
    'a.select("k").sustained(5).window(tp.Tumbling(4)).aggregate(n=agg.count())',
    'a.top(1, by="v")',
    'a.to_points().top(2, by="x")',
    'a.union(a).to_points().top(3, by="v", rank="place").where(col("place") > 1)',
    'a.group_by("k").window(tp.Hopping(6, 2)).aggregate(n=agg.count()).top(2, by="n", rank="place")',
    'a.to_points().top(1, by=["k", "v"])',
    'a.with_duration(2).top(2, by=[col("n") % 2, "x", -col("v")]).select("k")',
    'a.union(a).to_points().top(3, by=("x", "n"), per="k")',
    'a.to_points().top(1, by="n", per="k").where(col("v") > 1).select("x")',
    'a.union(a).top(3, by="v", per=["k", "n"])',
    f'a.with_duration(2).top(2, by="x").{IN_ORDER}',
    'a.group_by("k").window(tp.Hopping(6, 2)).aggregate(n=agg.count()).top(1, by="n")',
    'a.group_by("k").window(tp.Snapshot()).aggregate(n=agg.count()).top(1, by="n")',
]
SCANS = [
    "a.scan(Trail)",
    'a.scan(Trail, order_by="v", column="x")',
    'a.group_by("k").scan(Previous)',
    'a.group_by("k", "x").scan(Bursts())',
    'a.group_by("k", expire=2).scan(Trail)',
    'a.group_by("k", expire=4).scan(Bursts, order_by="x")',
    'a.group_by("k").scan(WholeRows).where((col("k") == "p") & (col("place") > 0)).select("row")',
    'a.where(col("v") > 1).select("n", "v").scan(Previous).where(col("v") > 2)',
    'a.group_by("k").scan(Bursts).scan(Trail)',
    'a.join(b, on="k").group_by("k", expire=3).scan(Trail, column="v_right")',
    '(shared := a.group_by("k").scan(Previous)).union(shared.shift_time(1))',
    'a.group_by("k").scan(Silence)',
    'a.to_points().group_by("k", expire=1).scan(Silence).window(tp.Tumbling(4)).aggregate(n=agg.count())',
    'a.select("k", "v").union(b.select("n", "k"), diagonal=True).where(col("n").is_null()).group_by("k").scan(Silence)',
    'a.select("v").union(b.select("x", "k"), diagonal=True).select("k")',
]
# These beat every few ticks, so they do not suit a timestamp clock.
PULSES = [
    'a.group_by("k").scan(Pulse)',
    'a.group_by("k", expire=5).scan(Pulse, order_by="x").where(col("k") == "p")',
    'a.to_points(at="end").shift_time(-2).scan(Pulse).scan(Silence)',
    'a.group_by("k").window(tp.Tumbling(8), timestamps="end").aggregate(v=agg.count()).group_by("k").scan(Pulse)',
]

# Every part of a random plan takes and gives the columns k, v and n, so any part can follow any other.
LEAVES = [f'{source}.select("k", "v", "n")' for source in "ab"]
# No sums: joins multiply rows until a sum of the greatest integer would overflow.
RESULTS = 'aggregate(v=agg.first("v"), n=agg.count())'
PAIRED = 'select("k", "v", n=col("n_right"))'
STEPS = [
    "distinct()",
    'distinct(on="k", within=3)',
    "merge_adjacent()",
    'with_columns(v=col("v") % 2, n=col("n") // 2).merge_adjacent()',
    'with_columns(v=col("v") % 2, n=col("n") // 2).sustained(2)',
    'top(1, by="v")',
    'top(2, by="n", per="k")',
    'group_by("k").scan(Previous)',
    'group_by("k", expire=3).scan(Bursts)',
    f'join(lookup, on="k", how="left").{PAIRED}',
]
SPANS = [
    'where(col("v") > 1)',
    'where(col("_end") - col("_start") > 1)',
    "shift_time(-3)",
    "with_duration(4)",
    'to_points(at="end")',
    'to_edges(by="k")',
]
WINDOWS = [
    "tp.Tumbling(4)",
    "tp.Hopping(6, 3)",
    'tp.Hopping(2, 5), timestamps="end"',
    'tp.Tumbling(6), timestamps="time_bound"',
    "tp.Snapshot()",
    "tp.Count(2)",
]
MEETINGS = [
    "union({})",
    "union({})",
    f'join({{}}, on="k").{PAIRED}',
    f'join({{}}, on="k", where=col("v") <= col("v_right"), how="left").{PAIRED}',
    'join({}, on="k", how="semi")',
    'join({}, on="k", how="anti")',
    f'band_join({{}}, on="k", before=3, after=2, time="right").{PAIRED}',
    f'band_join({{}}, on="k", before=1, after=4, how="left").{PAIRED}',
    'band_join({}, on="k", after=3, time="left", how="anti")',
    'clip_by({}, on="k")',
]


def random_plan(chance):
    """Two branches that meet, with a window and two more steps, each on either branch or after both."""
    steps = [
        f'group_by("k").window({chance.choice(WINDOWS)}).{RESULTS}',
        chance.choice(STEPS),
        chance.choice(STEPS + SPANS),
    ]
    chance.shuffle(steps)
    left, right, after = [LEAVES[0]], [chance.choice([*LEAVES, LEAVES[1]])], []
    for step in steps:
        chance.choice([left, right, after, after]).append(step)
    return ".".join([*left, chance.choice(MEETINGS).format(".".join(right)), *after])


@pytest.mark.parametrize("query", QUERIES + SCANS + PULSES)
def test_operator(query):
    assert_matches_oracle(query, examples=7)


@pytest.mark.parametrize("number", range(40))
def test_random_plan(number):
    assert_matches_oracle(random_plan(random.Random(f"{SEED} {number}")), examples=5)
