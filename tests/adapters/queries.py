"""Plans that a host has to cut in different ways, with data for them."""

import random
from collections import Counter

import pyarrow as pa

import temporal as tp
from temporal import agg, col
from tests.properties.window_types import Frames, Rota

POINTS = tp.points("s", time="t")
SPANS = tp.intervals("s", start="t", end="u")


def rows(count=200, seed=1):
    draw = random.Random(seed)
    starts = [draw.randrange(-20, 60) for _ in range(count)]
    return pa.table(
        {
            "t": starts,
            "u": [None if draw.random() < 0.1 else start + draw.randint(1, 15) for start in starts],
            "k": [draw.choice(["a", "b", "c", "d", "e", None]) for _ in starts],
            "f": [draw.choice([0.0, -0.0, 1.5, float("nan")]) for _ in starts],
            "v": [draw.randrange(9) for _ in starts],
            "seq": draw.sample(range(count), count),
            "tags": [draw.sample("xyz", draw.randrange(3)) for _ in starts],
        }
    )


def counted(groups, size=10, **options):
    return groups.window(tp.Tumbling(size), **options).aggregate(n=agg.count())


def last_value(groups):
    return groups.window(tp.Tumbling(10)).aggregate(v=agg.last("v"))


# Each with the number of stages that it needs.
QUERIES = {
    "no keys at all": (SPANS.where(col("v") > 2).drop("tags").shift_time(3), 1),
    "ungrouped": (counted(SPANS), 2),
    "float keys": (counted(POINTS.group_by("f")), 2),
    "list keys": (counted(POINTS.group_by("tags")), 2),
    "computed keys": (counted(SPANS.with_columns(k=col("v") % 3).drop("f").group_by("k")), 2),
    "exploded keys": (counted(POINTS.explode("tags").group_by("tags")), 2),
    "computed argument": (POINTS.group_by("k").window(tp.Count(3)).aggregate(s=agg.sum(col("v") * 2)), 2),
    "expiring keys": (POINTS.group_by("k", expire=2).window(tp.Count(2)).aggregate(n=agg.count()), 2),
    "context-free type": (SPANS.group_by("k").window(Rota, period=11).aggregate(s=agg.sum("v")), 2),
    "context-aware type": (SPANS.group_by("k").window(Frames).aggregate(n=agg.count()), 2),
    "renamed keys": (
        counted(counted(SPANS.group_by("k")).where(col("n") > 1).rename(k="j").group_by("j")),
        2,
    ),
    "finer keys": (counted(counted(SPANS.group_by("k")).rename(n="m").group_by("m", "k"), 30), 2),
    "coarser keys": (counted(counted(SPANS.group_by("k", "v")).group_by("k"), 30), 3),
    "replaced keys": (counted(counted(SPANS.group_by("k")).with_columns(k=col("n") % 2).group_by("k")), 3),
    "snapshots of edges": (
        tp.edges("s", time="t", by="k", order_by="seq").group_by("v").window(tp.Snapshot()).aggregate(n=agg.count()),
        3,
    ),
    "sequence across cuts": (
        last_value(tp.points("s", time="t", order_by="seq").select("k", "v").to_edges(["k", "v"]).group_by("k")),
        3,
    ),
    "ties by the whole row": (last_value(POINTS.group_by("k")), 2),
    "horizon before the filter": (counted(SPANS.where(col("t") < 0).shift_time(25).group_by("k")), 2),
    "starts beyond the horizon": (
        counted(counted(POINTS.group_by("k"), 100, timestamps="end").with_duration(None).group_by()),
        3,
    ),
}


OTHERS = tp.points("o", time="t")
NAMES = tp.table("names").where(col("k") != "b")
TWO_INPUTS = {
    "union": counted(SPANS.union(OTHERS.shift_time(40)).group_by("k")),
    "one source twice": counted(POINTS.group_by("k")).join(counted(POINTS.group_by("v")), on="n"),
    "joins and a table": counted(SPANS.join(OTHERS, on="k").join(NAMES, on="k", how="left").group_by("name")),
}


def several_inputs():
    return {"s": rows(), "o": rows(30, seed=2), "names": pa.table({"k": list("abc"), "name": list("xxy")})}


def multiset(table):
    return Counter(map(repr, table.to_pylist()))
