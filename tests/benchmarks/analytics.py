"""Figures for each row and point-in-time joins, batch by batch, beside Polars with all the rows at once.

Both give every row with all its columns. Polars runs the quicker of its spellings.
"""

import functools
import sys

import polars as pl

import temporal as tp
from temporal import agg, col
from tests.benchmarks.timing import BATCH, LATENESS, digest, raced, readings, require_equal, streamed

ROWS, LAST_ROWS, LENGTH = 3_000_000, 20, 60_000
COLUMNS = ["ms", "key", "value"]
POINTS, OTHERS = (tp.points(name, time="ms", lateness=LATENESS) for name in "ab")
MS, VALUE = pl.col("ms"), pl.col("value")


def in_time_order(table):
    rows = pl.from_arrow(table)
    return rows if rows["ms"].is_sorted() else rows.sort("ms", maintain_order=True)


def over_keys(figure, a):
    return in_time_order(a).with_columns(total=figure.over("key"))


def key_by_key(figure, a):
    """Sorts each key by itself, on all cores."""
    parts = (part.lazy().sort("ms", maintain_order=True) for part in pl.from_arrow(a).partition_by("key"))
    plans = [part.with_columns(total=figure) for part in parts]
    return pl.concat(pl.collect_all(plans, engine="in-memory"), rechunk=False)  # the default can take minutes


def figure_race(ours, theirs):
    query = POINTS.group_by("key").with_columns(total=ours)
    return query, [functools.partial(each, theirs) for each in (over_keys, key_by_key)]


def polars_window_join(a, b):
    """Polars has no such join, and its `join_where` makes every pair. A rolling sum over both sides makes none."""
    both = pl.concat([pl.from_arrow(a), pl.from_arrow(b).rename({"value": "paid"})], how="diagonal")
    paid = pl.col("paid").fill_null(0).rolling_sum_by(MS, f"{LENGTH}i", closed="both")
    return key_by_key(paid, both.to_arrow()).filter(VALUE.is_not_null()).drop("paid")


def polars_asof_join(a, b):
    pairs = in_time_order(a).join_asof(in_time_order(b), on="ms", by="key", coalesce=False, check_sortedness=False)
    return pairs.rename({"value_right": "total"})


RACES = {
    "lag": figure_race(col("value").lag(), VALUE.shift()),
    "over, so far": figure_race(agg.sum("value").over(), VALUE.cum_sum()),
    "over, rows": figure_race(agg.mean("value").over(tp.Rows(LAST_ROWS)), VALUE.rolling_mean(LAST_ROWS, min_samples=1)),
    "over, a duration": figure_race(agg.mean("value").over(LENGTH), VALUE.rolling_mean_by(MS, f"{LENGTH}i")),
    "asof_join": (POINTS.asof_join(OTHERS, on="key").rename(value_right="total"), [polars_asof_join]),
    "window_join": (
        POINTS.window_join(OTHERS, on="key", before=LENGTH).aggregate(total=agg.sum("value")),
        [polars_window_join],
    ),
}
"""Each query, and the ways in which Polars gives its rows. Those of a join read the sources "a" and "b"."""


def race(name, rows=ROWS, *, in_order=False, **keys):
    """Our speed and Polars' best, in millions of rows a second."""
    query, rivals = RACES[name]
    sources = "ab" if "join" in name else "a"
    feeds = {each: readings(rows, seed=seed, **keys).select(COLUMNS) for seed, each in enumerate(sources)}
    feeds = {each: table.sort_by("ms") if in_order else table for each, table in feeds.items()}
    batches = {each: table.to_batches(BATCH) for each, table in feeds.items()}
    runs = [functools.partial(rival, **feeds) for rival in rivals]
    (seconds, output), *others = raced(lambda: streamed(query, batches), *runs)
    for _, result in others:
        require_equal(digest(output), digest([result.select("total").to_arrow()]))
    millions = sum(map(len, feeds.values())) / 1e6
    return millions / seconds, millions / min(each for each, _ in others)


def main(names):
    print("| | Spanwise | Polars | ratio | input in order | 3,000 text keys |")
    print("|---" * 6 + "|")
    for name in names:
        runs = race(name), race(name, in_order=True), race(name, ROWS // 3, keys=3000, text_keys=True)
        ratios = (f"{ours / theirs:.2f} |" for ours, theirs in runs)
        print(f"| {name} | {runs[0][0]:.1f} | {runs[0][1]:.1f} |", *ratios, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or RACES)
