"""Plans that a host has to cut in different ways, with data for them."""

import random
from collections import Counter

import pyarrow as pa

import temporal as tp
from temporal import agg, col
from tests.properties.modules import Listing, MergedListing, Pulse, Restamp, Timeline, Trail
from tests.properties.natural_modules import Halves, Neighbours, Tally, exceeds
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
    "keys from a struct": (
        counted(counted(POINTS.group_by("k")).select(s=tp.call(Halves, "n")).unnest("s").rename(odd="k").group_by("k")),
        3,
    ),
    "computed argument": (POINTS.group_by("k").window(tp.Count(3)).aggregate(s=agg.sum(col("v") * 2)), 2),
    "expiring keys": (POINTS.group_by("k", expire=2).window(tp.Count(2)).aggregate(n=agg.count()), 2),
    "context-free type": (SPANS.group_by("k").window(Rota, period=11).aggregate(s=agg.sum("v")), 2),
    "context-aware type": (SPANS.group_by("k").window(Frames, order_by="seq").aggregate(n=agg.count()), 2),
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
    "timers up to one horizon": (POINTS.select("k", v=col("t")).group_by("k").scan(Pulse), 2),
    "merged panes": (
        POINTS.group_by("k")
        .window(tp.Hopping(12, 8))
        .aggregate(
            text=agg.call(MergedListing, ["v", "seq"]).where(col("v") > 2),
            kinds=agg.call("approx_count_distinct", "tags"),
            mean=agg.mean("v"),
        ),
        2,
    ),
    "merged sessions": (SPANS.group_by("v").window(tp.Session(3)).aggregate(text=agg.call(MergedListing, "k")), 2),
    "running and time-sensitive": (
        SPANS.window(tp.Hopping(10, 5), timestamps="time_bound").aggregate(text=agg.call(Timeline, "v")),
        2,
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

_BY_KEY, _RISE = POINTS.group_by("k"), {"a": col("v") < 4, "b": col("v") > tp.prev("v")}
OPERATORS = {
    "sliding": _BY_KEY.window(tp.Hopping(12, 8, 3)).aggregate(s=agg.sum("v"), most=agg.max("f")),
    "sessions": SPANS.group_by("k", "v").window(tp.Session(2)).aggregate(n=agg.count()),
    "snapshots, then other keys": counted(
        SPANS.group_by("k").window(tp.Snapshot()).aggregate(m=agg.count()).group_by("m")
    ),
    "rows": _BY_KEY.window(tp.Rows(3, 2)).aggregate(text=agg.call(Listing, "v")),
    "trailing": _BY_KEY.window(tp.Trailing(6)).aggregate(m=agg.median("v")),
    "delimited": _BY_KEY.window(tp.Delimited(col("v") > 6)).aggregate(n=agg.count()),
    "running results": counted(SPANS.group_by("k"), timestamps="time_bound"),
    "time-sensitive UDO": SPANS.select("v").window(tp.Hopping(10, 5), timestamps="clip").apply(Restamp, style="same"),
    "fill": counted(_BY_KEY, 4).fill(0),
    "ungrouped fill": counted(POINTS.where(col("v") > 6), 2).fill("forward", limit=2),
    "records and columns": _BY_KEY.window(tp.Hopping(10, 5))
    .aggregate(n=agg.count())
    .where(tp.call(exceeds, "n", limit=1))
    .with_columns(near=tp.call(Neighbours, "n", reach=1))
    .unnest("near")
    .group_by("least")
    .window(tp.Tumbling(20))
    .apply(Tally),
    "scan": _BY_KEY.scan(Trail),
    "timers": _BY_KEY.scan(Pulse),
    "match": _BY_KEY.match("a b+", _RISE, {"n": agg.count()}, within=15, contiguity="strict"),
    "match in windows": POINTS.window(tp.Hopping(10, 5)).match("a b", _RISE, {"n": agg.count()}, contiguity="skip"),
    "ends of edges": counted(POINTS.to_edges("k").to_points("end").group_by("v")),
    "distinct": SPANS.select("k").distinct().distinct(on="k", within=3),
    "sustained": SPANS.select("k", "v").sustained(3),
    "top": counted(POINTS.group_by("k", "v")).top(1, by="n", per="k"),
    "anti join": SPANS.join(OTHERS.with_duration(5), on="k", how="anti"),
    "join without keys": POINTS.join(OTHERS.select(w="v"), how="left"),
    "band join": POINTS.band_join(OTHERS, on="k", before=2, after=4, how="left"),
    "full join": counted(SPANS.join(OTHERS.with_duration(5), on="k", how="full").group_by("k")),
    "as-of join": SPANS.asof_join(OTHERS, on="k", tolerance=9).select("k", "v_right"),
    "forward as-of join": POINTS.asof_join(tp.points("o", time="t", order_by="v"), on="k", direction="forward"),
    "figures": SPANS.group_by("k").with_columns(a=col("v").lag(), b=col("v").lead(), c=agg.sum("v").over(9).lag()),
    "expiring figures": POINTS.group_by("k", expire=4).select(n=agg.count().over(), m=agg.max("v").over(tp.Rows(3))),
    "window join": SPANS.window_join(OTHERS, on="k", before=6, after=2).aggregate(n=agg.count(), w=agg.last("v")),
    "clip": SPANS.clip_by(OTHERS, on="k"),
}


def several_inputs():
    return {"s": rows(), "o": rows(30, seed=2), "names": pa.table({"k": list("abc"), "name": list("xxy")})}


def multiset(table):
    return Counter(map(repr, table.to_pylist()))
