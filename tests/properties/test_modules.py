"""Every kind of module, on every kind of window, under every policy that means something for it."""

from itertools import product

import pytest

import temporal as tp
from tests import oracle
from tests.properties.harness import assert_matches_oracle
from tests.properties.scenarios import Scenario

WINDOWS = ["tp.Hopping(7, 3)", "tp.Snapshot()", "tp.Count(3)", 'tp.Count(2, by="end")']
EVERY_WINDOW = [
    *WINDOWS,
    "tp.Hopping(2, 5)",
    'tp.Hopping(12, 1), members="end"',
    'tp.Hopping(6, 2), members="start"',
    'tp.Tumbling(9), timestamps="time_bound"',
    "tp.Session(2)",
    "tp.Rows(4, 1)",
    "tp.Trailing(5)",
    'tp.Delimited(col("v") > 3)',
    "tp.LastRows(3, 4)",
    "Frames",
]
CLIPS = ["full", "left", "right", "none"]

TIME_INSENSITIVE = [
    'aggregate(r=agg.call(Listing, "v", separator="+"))',
    'aggregate(r=agg.call(IncrementalListing, "v"))',
    'aggregate(r=agg.call(Concatenation, "v"))',
    'aggregate(r=agg.call(Checksum, "v"))',
    'aggregate(n=agg.count(), r=agg.max("v"))',
    "apply(Numbered)",
    "apply(IncrementalEcho)",
]
TIME_SENSITIVE_UDAS = ["Timeline", "IncrementalTimeline"]
TIME_SENSITIVE_UDOS = ["Restamp", "IncrementalRestamp"]


def windowed(window, clip, timestamps):
    return f'a.group_by("k").window({window}, clip="{clip}", timestamps="{timestamps}")'


def policies(clips, *timestamps):
    return [
        (window, clip, stamps)
        for window, clip, stamps in product(WINDOWS, clips, timestamps)
        if stamps != "time_bound" or "Count" not in window
    ]


ODD = '.where(col("n") % 2 == 1)'
OTHER_QUERIES = [
    f'a.window(tp.Hopping(6, 2)).aggregate(n=agg.count(){ODD}, all=agg.count(), r=agg.arg_max("x", "v"){ODD})',
    f'a.window(tp.Snapshot()).aggregate(r=agg.collect("k"){ODD}.where(col("v") > 0), m=agg.median("v"){ODD})',
    f'a.select("k", "n").window(tp.Tumbling(5)).aggregate(r=agg.call(Listing){ODD}, s=agg.call(Concatenation){ODD})',
    f'a.window(tp.Snapshot()).aggregate(r=agg.call(IncrementalListing, ["k", "v"]){ODD}.where(col("k") == "p"))',
    f'a.window(tp.Hopping(6, 2)).aggregate(r=agg.call(IncrementalTimeline, ["v", "v"]){ODD})',
    'a.window(tp.Tumbling(5)).aggregate(r=agg.call(Listing(separator="/"), ["k", "v"]))',
    'a.select("k", "v").window(tp.Tumbling(5)).aggregate(r=agg.call(Listing))',
    'a.window(tp.Hopping(6, 2)).aggregate(r=agg.call(SortedListing, "x"), s=agg.sum("v"))',
    'a.window(tp.Hopping(6, 2)).aggregate(r=agg.call(VectorizedListing, "v"))',
    'a.window(tp.Hopping(6, 2)).aggregate(r=agg.call(MergedListing, ["k", "v"]), s=agg.call(Listing, "v"))',
    'a.window(tp.Hopping(6, 2)).aggregate(r=agg.call(ExactBag, "v").where(col("n") > 1))',
    'a.window(tp.Snapshot()).aggregate(v=agg.max("v")).window(tp.Hopping(6, 2)).aggregate(r=agg.call(ExactBag, "v"))',
    'a.window(tp.Hopping(6, 4), members="start", timestamps="time_bound").aggregate(r=agg.call(Timeline, "v"))',
    'a.window(tp.Hopping(4, 6), timestamps="time_bound")'
    '.aggregate(r=agg.call(Timeline, "v"), s=agg.call(IncrementalListing, "n"), t=agg.sum("x"))',
    'a.window(tp.Hopping(6, 2), order_by="v").aggregate(r=agg.call(Concatenation, "x"))',
    'a.window(tp.Hopping(6, 2)).aggregate(r=agg.call(IncrementalListing, col("_end")))',
    'a.window(tp.Snapshot()).aggregate(r=agg.call(Timeline, "v"), s=agg.call(IncrementalListing, "n"))',
    'a.window(tp.Snapshot(), clip="none").aggregate(r=agg.call(Listing, "v"))',
    'a.select("k", "v", "x").group_by("k").window(tp.Tumbling(5)).apply(Earliest, n=2)',
    'a.window(tp.Tumbling(5), members="start", clip="none").aggregate(r=agg.call(Timeline, "v"))',
    'a.window(tp.Tumbling(5), members="end", clip="right").aggregate(r=agg.call(IncrementalTimeline, "v"))',
    'a.window(tp.Snapshot(), members="end").apply(IncrementalRestamp, style="keep")',
    'a.window(tp.Tumbling(5), members="start", clip="none", timestamps="time_bound")'
    '.apply(Restamp, style="time_bound")',
    'a.group_by("k", expire=2).window(tp.Hopping(6, 2)).aggregate(r=agg.call(IncrementalTimeline, "v"))',
    'a.group_by("k", expire=2).window(tp.Snapshot()).apply(IncrementalEcho)',
    'a.to_edges(by="k").window(tp.Tumbling(5)).aggregate(r=agg.call(Timeline, "v"))',
    'a.window(tp.Tumbling(5)).apply(Restamp, style="keep").window(tp.Snapshot()).aggregate(n=agg.count())',
    'a.window(tp.Snapshot()).apply(Numbered).window(tp.Tumbling(6), clip="none").aggregate(r=agg.call(Timeline, "v"))',
]

REFUSED = [
    'a.window(tp.Count(2), members="start").aggregate(n=agg.count())',
    'a.window(tp.Count(2), timestamps="time_bound").aggregate(n=agg.count())',
    'a.window(tp.Tumbling(5), members="end", timestamps="time_bound").aggregate(n=agg.count())',
    'a.window(tp.Session(5), timestamps="time_bound").aggregate(r=agg.call(Timeline, "v"))',
]


@pytest.mark.parametrize(("window", "clip", "timestamps"), policies(["full"], "window", "end", "time_bound"))
@pytest.mark.parametrize("body", TIME_INSENSITIVE)
def test_time_insensitive_module(body, window, clip, timestamps):
    assert_matches_oracle(f"{windowed(window, clip, timestamps)}.{body}", examples=7)


@pytest.mark.parametrize(("window", "clip", "timestamps"), policies(CLIPS, "window", "end", "time_bound"))
@pytest.mark.parametrize("module", TIME_SENSITIVE_UDAS)
def test_time_sensitive_uda(module, window, clip, timestamps):
    query = f'{windowed(window, clip, timestamps)}.aggregate(r=agg.call({module}, "v"))'
    assert_matches_oracle(query, examples=6)


@pytest.mark.parametrize(
    ("window", "clip", "timestamps"), policies(CLIPS, "window", "end", "keep", "clip", "time_bound")
)
@pytest.mark.parametrize("module", TIME_SENSITIVE_UDOS)
def test_time_sensitive_udo(module, window, clip, timestamps):
    query = f'{windowed(window, clip, timestamps)}.apply({module}, style="{timestamps}")'
    assert_matches_oracle(query, examples=5)


@pytest.mark.parametrize("window", EVERY_WINDOW)
def test_mergeable_uda(window):
    query = f'a.group_by("k").window({window}).aggregate(r=agg.call(MergedListing, "v"), n=agg.count())'
    assert_matches_oracle(query, examples=8)


@pytest.mark.parametrize("window", EVERY_WINDOW)
def test_exact_invert(window):
    body = 'aggregate(r=agg.call(ExactBag, "v"), s=agg.call(ExactChecksum, "v"), n=agg.count("x"))'
    assert_matches_oracle(f'a.group_by("k").window({window}).{body}', examples=8)


@pytest.mark.parametrize("window", ["tp.Hopping(7, 3)", "tp.Rows(4, 1)"])
def test_exact_invert_in_event_order(window):
    assert_matches_oracle(f'a.window({window}).aggregate(r=agg.call(ExactConcatenation, "v"))', examples=8)


@pytest.mark.parametrize("query", OTHER_QUERIES)
def test_other_uses_of_modules(query):
    assert_matches_oracle(query, examples=12)


@pytest.mark.parametrize("query", REFUSED)
def test_a_meaningless_policy_is_refused(query):
    scenario = Scenario(query, {"a": 'tp.changes("a", clock="int", schema={"v": int})'}, steps=[])
    with pytest.raises(oracle.RefusedError):
        scenario.build(oracle)
    with pytest.raises(tp.TemporalError):
        tp.Engine().start(scenario.build(tp))
