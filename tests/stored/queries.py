"""The queries and the feed behind the stored files. An entry must stay as it is once its file is released."""

import datetime
import decimal
from pathlib import Path

import pyarrow as pa

import temporal as tp
from adapters.runner import FileSink, Folder, GrowingFile, Runner
from temporal import agg, col
from temporal.hosting import declarations
from tests.properties import modules, natural_modules
from tests.properties.window_types import Frames, Rota

HERE = Path(__file__).parent
ROWS, HALF = 48, 24

POINTS, OTHERS = (tp.points(name, time="t", lateness=6) for name in ("s", "o"))
SPANS = tp.intervals("s", start="t", end="u", lateness=6)
CORRECTED = tp.changes("c", lateness=6)
PER_KEY = tp.points("s", time="t", lateness=4, progress_by="k", per_key=True)
BY_KEY = POINTS.group_by("k")
SUMS = {"n": agg.count(), "sum": agg.sum("v"), "least": agg.min("k"), "last": agg.last("v"), "var": agg.variance("v")}
LOCAL = tp.points("dated", time="t", lateness="2d", timezone="America/Los_Angeles").group_by("k")
UNIVERSAL = tp.points("dated", time="t", lateness="2d", timezone="UTC").group_by("k")
STAYS = tp.intervals("dated", start="t", end="u", lateness="2d", timezone="America/Los_Angeles").group_by("k")
FIGURES = {f"{f}_{x}": getattr(agg, f)(x) for f in ("sum", "mean", "min", "max") for x in ("float", "decimal")}
FIGURES |= {"min_v": agg.min("v"), "max_t": agg.max("t"), "peak": agg.arg_max("v", "float")}
TIED = tp.points("tied", time="t", lateness=9)
ENDS = {"first": agg.first("v"), "last": agg.last("v")}
RISE = {"a": col("v") < 4, "b": col("v") > tp.prev("v")}


def counted(groups, spec, **options):
    return groups.window(spec, **options).aggregate(n=agg.count())


def calling(module):
    return SPANS.group_by("k").window(tp.Hopping(10, 5)).aggregate(result=agg.call(module, "v"))


QUERIES = {
    "hopping": BY_KEY.window(tp.Hopping(10, 5)).aggregate(**SUMS),
    "hopping-intervals": SPANS.group_by("k").window(tp.Hopping(10, 5)).aggregate(**SUMS),
    "hopping-corrected": CORRECTED.group_by("k").window(tp.Hopping(10, 5)).aggregate(**SUMS),
    "sessions": counted(BY_KEY, tp.Session(3)),
    "sessions-intervals": counted(SPANS.group_by("k"), tp.Session(2)),
    "snapshots": SPANS.group_by("k").window(tp.Snapshot()).aggregate(**SUMS),
    "counted-snapshots": counted(SPANS.group_by("k"), tp.Snapshot()),
    "count": counted(POINTS.group_by("k", expire=9), tp.Count(3)),
    "rows": BY_KEY.window(tp.Rows(3, 2)).aggregate(**SUMS),
    "trailing": BY_KEY.window(tp.Trailing(8)).aggregate(**SUMS),
    "delimited": counted(BY_KEY, tp.Delimited(col("v") > 6)),
    "running": counted(SPANS.group_by("k"), tp.Tumbling(10), timestamps="time_bound"),
    "holistic": BY_KEY.window(tp.Hopping(10, 5)).aggregate(median=agg.median("v"), unlike=agg.count_distinct("v")),
    "context-free": counted(BY_KEY, Rota()),
    "context-aware": counted(BY_KEY, Frames()),
    "context-aware-incremental": BY_KEY.window(Frames()).aggregate(result=agg.call(modules.IncrementalListing, "v")),
    "uda": calling(modules.Listing),
    "incremental-uda": calling(modules.IncrementalListing),
    "algebraic-uda": calling(modules.Checksum),
    "mergeable-uda": calling(modules.MergedListing),
    "sketches": BY_KEY.window(tp.Hopping(40, 10)).aggregate(
        listed=agg.call("approx_count_distinct", "v"),
        registers=agg.call("approx_count_distinct", ["k", "t"], precision=4),
        quantile=agg.call("approx_quantile", "v"),
    ),
    "exact-invert": CORRECTED.window(tp.Hopping(10, 5)).aggregate(result=agg.call(modules.ExactBag, "v")),
    "time-bound-uda": SPANS.window(tp.Tumbling(10), timestamps="time_bound").aggregate(
        result=agg.call(modules.Timeline, "v")
    ),
    "ordered-uda": calling(modules.Concatenation),
    "compiled-uda": calling(modules.CompiledChecksum),
    "udo": SPANS.window(tp.Tumbling(10), timestamps="clip").apply(modules.Restamp, style="same"),
    "scan": BY_KEY.scan(modules.Trail),
    "match": BY_KEY.match("a b+", RISE, {"n": agg.count()}, within=15, contiguity="strict"),
    "match-in-windows": POINTS.window(tp.Hopping(10, 5)).match("a b", RISE, {"n": agg.count()}, contiguity="skip"),
    "edges": tp.edges("s", time="t", by="k", lateness=6).to_points("end"),
    "corrected-by-id": tp.changes("s-by-id", id="k", lateness=60).select("v"),
    "partitions": counted(tp.points("s", time="t", lateness=6, progress_by="k"), tp.Tumbling(10)),
    "per-key": counted(PER_KEY.union(PER_KEY.shift_time(3)).to_edges("k").group_by("k"), tp.Session(2)),
    "ends": CORRECTED.to_points("end"),
    "held-ends": CORRECTED.with_columns(length=col("_end") - col("_start")),
    "distinct": SPANS.select("k").distinct().distinct(on="k", within=3),
    "merged": SPANS.select("k").merge_adjacent(),
    "sustained": SPANS.select("k").sustained(3),
    "top": counted(BY_KEY, tp.Tumbling(10)).top(1, by="n"),
    "fill": counted(BY_KEY, tp.Tumbling(2)).fill("forward", limit=2),
    "union": counted(POINTS.union(OTHERS.shift_time(3)), tp.Tumbling(10)),
    "join": SPANS.join(OTHERS.with_duration(3), on="k", how="left"),
    "table-join": POINTS.join(tp.table("names"), on="k"),
    "band-join": POINTS.band_join(OTHERS, on="k", before=2, after=4),
    "clip": SPANS.clip_by(OTHERS, on="k"),
    "figures": LOCAL.window(tp.Hopping("36h", "12h")).aggregate(**FIGURES),
    "figures-intervals": STAYS.window(tp.Hopping("240h", "6h")).aggregate(**FIGURES),
    "figures-sessions": LOCAL.window(tp.Session("20h")).aggregate(**FIGURES),
    "figures-snapshots": STAYS.window(tp.Snapshot()).aggregate(**FIGURES),
    "calendar": LOCAL.window(tp.Calendar("day")).aggregate(**FIGURES),
    "calendar-intervals": STAYS.window(tp.Calendar("week")).aggregate(**FIGURES),
    "last-rows": BY_KEY.window(tp.LastRows(3, 5)).aggregate(**SUMS),
    "utc-days": counted(UNIVERSAL, tp.Hopping("2d", "1d")),
    "local-days": counted(LOCAL, tp.Tumbling("1d")).fill(0),
    "utc-weeks": counted(UNIVERSAL, tp.Tumbling("1w")),
    "tied": TIED.window(tp.Tumbling(4)).aggregate(**ENDS),
    "tied-lists": TIED.window(tp.Hopping(8, 4)).aggregate(values=agg.collect("v")),
    "tied-rows": TIED.window(tp.Rows(3, 2)).aggregate(**ENDS),
    "tied-scan": TIED.group_by("k").scan(modules.Trail),
    "timers": BY_KEY.scan(modules.Pulse),
    "tied-edges": TIED.to_edges("k").window(tp.Tumbling(4)).aggregate(**ENDS),
    "tied-join": TIED.join(OTHERS.with_duration(2), on="k", how="anti").window(tp.Tumbling(4)).aggregate(**ENDS),
    "snapshots-by-start": counted(SPANS.group_by("k"), tp.Snapshot(), members="start"),
    "hopping-by-start": SPANS.group_by("k").window(tp.Hopping(7, 3), members="start").aggregate(**SUMS),
    "ordered-points": BY_KEY.window(tp.Hopping(10, 5)).aggregate(result=agg.call(modules.Concatenation, "v")),
    "holistic-sessions": BY_KEY.window(tp.Session(4)).aggregate(
        median=agg.median("v"),
        unlike=agg.count_distinct("v"),
        plain=agg.call(modules.Checksum, "v"),
        compiled=agg.call(modules.CompiledChecksum, "v"),
    ),
    "full-join": CORRECTED.join(OTHERS.with_duration(3), on="k", how="full"),
    "asof": SPANS.asof_join(OTHERS, on="k", tolerance=7),
    "asof-corrected": CORRECTED.asof_join(OTHERS, on="k", direction="forward"),
    "upserts": counted(tp.upserts("tied", "t", ["k", "v"], delete=col("t") == 21, lateness=99), tp.Tumbling(4)),
    "unnested": counted(
        POINTS.select(s=tp.call(natural_modules.Neighbours, "v", reach=1)).unnest("s").group_by("least"), tp.Tumbling(9)
    ),
    "lags-and-totals": BY_KEY.with_columns(
        step=col("v") - col("v").lag(),
        after=col("v").lag().lead(2),
        total=agg.sum("v").over(),
        smooth=col("v").ewm_mean(alpha=0.5),
    ),
    "trailing-over": SPANS.group_by("k", expire=5).with_columns(
        most=agg.max("v").over(tp.Rows(3)), middle=agg.median("v").over(9)
    ),
    "window-join": POINTS.window_join(OTHERS, on="k", before=8, after=1).aggregate(n=agg.count(), s=agg.sum("v")),
    "linear-fill": BY_KEY.window(tp.Tumbling(2)).aggregate(mean=agg.mean("v")).fill("linear", limit=4),
    "ranks": counted(BY_KEY, tp.Tumbling(10)).top(2, by="n", rank="place"),
    "remembered-upserts": counted(tp.upserts("s", "t", ["k", "v"], end="u", remember=9, lateness=99), tp.Tumbling(4)),
    "per-key-asof": PER_KEY.asof_join(PER_KEY.where(col("v") > 4), on="k"),
    "filtered-before": counted(POINTS.where(col("v") > 2).group_by("k"), tp.Tumbling(10)).where(col("k") != "a"),
    "silent-windows": SPANS.group_by("k").window(tp.Snapshot()).apply(modules.Earliest, n=-2),
    "stored-as-points": counted(SPANS, tp.Tumbling(10), members="start"),
    "idle-partitions": counted(tp.points("o", time="t", lateness=6, progress_by="k", idle=30), tp.Tumbling(10)),
    "semi-join": SPANS.join(OTHERS.with_duration(3), on="k", how="semi"),
    "consumed": BY_KEY.window(tp.Hopping(20, 5)).match(
        "a b", RISE, {"n": agg.count()}, contiguity="skip", consume="all"
    ),
}
IN_HOURS = {
    "local-days": counted(LOCAL, tp.Tumbling("24h")).fill(0),
    "utc-weeks": counted(UNIVERSAL, tp.Tumbling("168h")),
}
CASES = [(name, emit) for name in QUERIES for emit in ("final", "eager")]
CASES += [("hopping", "speculative")]


def feed(source):
    """A little out of order, but never late."""
    if source == "names":
        return pa.table({"k": ["a", "b"], "name": ["Ada", "Bo"]})
    shift = len(source) if source == "o" else 0
    events = [(n + shift - n * 7 % 5, 1 + n * n % 9, "abc"[(n * n + n // 4) % 3], n * 5 % 11) for n in range(ROWS)]
    if source == "tied":
        return pa.Table.from_pylist([{"t": t // 5 * 3, "k": k, "v": v} for t, _, k, v in events])
    if source == "dated":
        return pa.Table.from_pylist([_dated(*event) for event in events])
    if source == "s-by-id":
        return pa.Table.from_pylist([{"_start": t, "_end": t + n, "k": k, "v": v} for t, n, k, v in events])
    if source == "c":
        inserts = [
            {"_kind": "insert", "_start": t, "_end": t + 20, "_new_end": None, "k": k, "v": v} for t, _, k, v in events
        ]
        cuts = [row | {"_kind": "retract", "_new_end": row["_start"] + 7 + row["v"]} for row in inserts]
        return pa.Table.from_pylist([row for n in range(0, ROWS, 4) for row in inserts[n : n + 4] + cuts[n : n + 3]])
    return pa.Table.from_pylist([{"t": t, "u": t + n, "k": k, "v": v} for t, n, k, v in events])


def _dated(t, length, k, v):
    """Seven hours to a tick, across the start of summer time in Los Angeles."""
    start, step = datetime.datetime(2021, 3, 7, tzinfo=datetime.UTC), datetime.timedelta(hours=7)
    values = {"v": v, "float": (t * 37 % 101 - 50) / 7, "decimal": decimal.Decimal(t * 13 % 29 - 9) / 4}
    return {"t": start + t * step, "u": start + (t + length) * step, "k": k} | values


def inputs(query):
    return {source: feed(source) for source in sorted(declarations(query))}


def halves(query):
    """A table comes whole, in the first."""
    data = inputs(query)
    return {name: rows[:HALF] for name, rows in data.items()}, {n: r[HALF:] for n, r in data.items() if n != "names"}


def started_together(engine):
    """Queries that share slices. The last is meant to start after the first quarter of the feed."""
    for name, spec in {"tens": tp.Hopping(10, 5), "sixes": tp.Tumbling(6), "late": tp.Tumbling(4)}.items():
        stream = BY_KEY.window(spec).aggregate(**SUMS)
        yield stream, engine.start(stream, name=name)


def runner(folder):
    feeds = {"s": GrowingFile(folder / "s.csv"), "o": Folder(folder / "o")}
    return Runner(QUERIES["union"], feeds, FileSink(folder / "changes.jsonl"), folder / "checkpoint", emit="eager")
