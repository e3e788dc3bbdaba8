"""Session, row, trailing, delimited and band windows under every kind of aggregate and module, and `fill`."""

import pytest

import temporal as tp
from tests import oracle
from tests.properties.harness import assert_matches_oracle
from tests.properties.scenarios import Scenario

SESSION = "tp.Session(3)"
ROWS = "tp.Rows(3, 2)"
TRAILING = "tp.Trailing(5)"
DELIMITED = 'tp.Delimited(col("v") > 2)'
BAND = "tp.Band(-6, 9)"
LAST_ROWS = "tp.LastRows(3, 4)"
WINDOWS = [SESSION, ROWS, TRAILING, DELIMITED, BAND, LAST_ROWS]

# These are apart because one aggregate that a fast strategy cannot take would keep the others off it.
AGGREGATES = [
    'n=agg.count(), c=agg.count("x"), s=agg.sum("v"), t=agg.sum("x"), m=agg.mean("x")',
    'lo=agg.min("x"), hi=agg.max("v"), var=agg.variance("x")',
    'f=agg.first("v"), l=agg.last("x"), lo=agg.arg_min("v", "x")',
    'd=agg.count_distinct("x"), m=agg.median("v"), q=agg.quantile("x", 0.25)',
]
TOTALS = 'aggregate(n=agg.count(), v=agg.sum("v"))'
LISTED = 'aggregate(all=agg.collect("v"))'

TIME_INSENSITIVE = [
    'aggregate(r=agg.call(Listing, "v"))',
    'aggregate(r=agg.call(IncrementalListing, "v"))',
    'aggregate(r=agg.call(Concatenation, "v"))',
    'aggregate(r=agg.call(Checksum, "v"))',
    'aggregate(r=agg.call(CompiledChecksum, "v"))',
    'aggregate(r=agg.call(CompiledHash, "v", base=37))',
    "apply(Numbered)",
    "apply(IncrementalEcho)",
]
# Each is a clip, a `timestamps` policy and a body.
TIME_SENSITIVE = [
    ("full", "window", 'aggregate(r=agg.call(Timeline, "v"))'),
    ("none", "end", 'aggregate(r=agg.call(IncrementalTimeline, "v"))'),
    ("left", "keep", 'apply(Restamp, style="keep")'),
    ("right", "clip", 'apply(IncrementalRestamp, style="clip")'),
]
# A member of `LastRows` may end before its window starts, which leaves it no lifetime to clip on the left.
LAST_ROWS_TIME_SENSITIVE = [
    ("right", "window", 'aggregate(r=agg.call(Timeline, "v"))'),
    ("none", "end", 'aggregate(r=agg.call(IncrementalTimeline, "v"))'),
    ("none", "clip", 'apply(Restamp, style="clip")'),
    ("right", "clip", 'apply(IncrementalRestamp, style="clip")'),
]

VARIANTS = [
    ("tp.Session(1)", TOTALS),
    ("tp.Rows(2)", TOTALS),
    ("tp.Rows(2, 3)", TOTALS),
    ("tp.Rows(4, 1, partial=True)", TOTALS),
    ('tp.Rows(3, 2, partial=True), timestamps="end"', LISTED),
    ("tp.Trailing(1)", TOTALS),
    ("tp.LastRows(1, 1)", TOTALS),
    *[(f'{window}, timestamps="end"', TOTALS) for window in (SESSION, TRAILING, DELIMITED)],
    *[(f'{window}, order_by="v"', LISTED) for window in (SESSION, ROWS, LAST_ROWS)],
    *[
        (f'{window}, members="{members}"', TOTALS)
        for window in (SESSION, TRAILING, DELIMITED, BAND)
        for members in ("start", "end")
    ],
]

PLANS = [
    f"a.window({SESSION}).{TOTALS}",
    f'a.select("x", "v").window({ROWS}).{TOTALS}',
    f"a.to_points().window({TRAILING}).{TOTALS}",
    f'a.window({SESSION}).aggregate(length=agg.sum(col("_end") - col("_start")))',
    f'a.group_by("k").window({SESSION}).{TOTALS}.window(tp.Tumbling(6)).{TOTALS}',
    f'a.group_by("k").window(tp.Tumbling(3)).{TOTALS}.window({SESSION}).{TOTALS}',
    f'a.group_by("k", expire=2).window({DELIMITED}, timestamps="end").{TOTALS}',
]

GAUGES = 'aggregate(n=agg.count(), hi=agg.max("v"))'
FILLS = [
    f"window(tp.Tumbling(3)).{TOTALS}.fill(0)",
    f'window(tp.Tumbling(2)).{TOTALS}.fill("forward")',
    f"window(tp.Hopping(4, 2, offset=1)).{TOTALS}.fill(-1, limit=2)",
    f'window(tp.Hopping(2, 3)).{TOTALS}.fill("forward", limit=1)',
    f'window(tp.Tumbling(2), members="start").{LISTED}.fill("forward", limit=3)',
    f'window(tp.Tumbling(2), timestamps="end").{TOTALS}.fill(0, limit=2)',
    'window(tp.Tumbling(3)).aggregate(m=agg.mean("x"), hi=agg.max("x")).fill(0.5, limit=4)',
    f'window(tp.Tumbling(2)).{GAUGES}.fill("linear")',
    f'window(tp.Hopping(4, 2), timestamps="end").{GAUGES}.fill("linear", limit=2)',
    f'window(tp.Hopping(1, 2), members="end").{GAUGES}.fill("linear", limit=3)',
    f'window(tp.Tumbling(2), members="start").{GAUGES}.fill({{"n": 0, "hi": "linear"}}, limit=2)',
    f'window(tp.Tumbling(2), members="start").{GAUGES}.fill({{"n": "forward", "hi": "linear"}})',
    f'window(tp.Tumbling(3)).{GAUGES}.fill({{"n": 0}})',
]

REFUSED = [
    *[f'a.window({window}, members="start").{TOTALS}' for window in (ROWS, LAST_ROWS)],
    *[f'a.window({window}, timestamps="time_bound").{TOTALS}' for window in WINDOWS],
    f"a.window({SESSION}).{TOTALS}.fill(0)",
    "a.fill(0)",
]


@pytest.mark.parametrize("aggregates", AGGREGATES)
@pytest.mark.parametrize("window", WINDOWS)
def test_built_in_aggregates(window, aggregates):
    assert_matches_oracle(f'a.group_by("k").window({window}).aggregate({aggregates})', examples=7)


@pytest.mark.parametrize("window", WINDOWS)
def test_points_alone(window):
    # A plan that never sees a retraction or an interval may get a strategy of its own.
    assert_matches_oracle(f'a.group_by("k").window({window}).{TOTALS}', examples=8, kinds=("points",))


@pytest.mark.parametrize("body", TIME_INSENSITIVE)
@pytest.mark.parametrize("window", WINDOWS)
def test_time_insensitive_module(window, body):
    assert_matches_oracle(f'a.group_by("k").window({window}).{body}', examples=4)


@pytest.mark.parametrize(
    ("window", "clip", "timestamps", "body"),
    [
        (window, *case)
        for window in WINDOWS
        for case in (LAST_ROWS_TIME_SENSITIVE if window == LAST_ROWS else TIME_SENSITIVE)
    ],
)
def test_time_sensitive_module(window, clip, timestamps, body):
    query = f'a.group_by("k").window({window}, clip="{clip}", timestamps="{timestamps}").{body}'
    assert_matches_oracle(query, examples=4)


@pytest.mark.parametrize(("window", "body"), VARIANTS)
def test_window_options(window, body):
    assert_matches_oracle(f'a.group_by("k").window({window}).{body}', examples=6)


@pytest.mark.parametrize("window", WINDOWS)
def test_expiring_keys(window):
    assert_matches_oracle(f'a.group_by("k", expire=2).window({window}).{TOTALS}', examples=12)


@pytest.mark.parametrize("query", PLANS)
def test_plan(query):
    assert_matches_oracle(query, examples=7)


def test_fill_after_a_window_with_a_result_for_each_episode():
    assert_matches_oracle(f'a.group_by("k", expire=1).window(tp.Tumbling(4)).{GAUGES}.fill("forward")', examples=20)


@pytest.mark.parametrize("filled", FILLS)
def test_fill(filled):
    assert_matches_oracle(f'a.group_by("k").{filled}', examples=12)


@pytest.mark.parametrize("query", REFUSED)
def test_a_meaningless_plan_is_refused(query):
    scenario = Scenario(query, {"a": 'tp.changes("a", clock="int", schema={"v": int})'}, steps=[])
    with pytest.raises(oracle.RefusedError):
        scenario.build(oracle)
    with pytest.raises(tp.TemporalError):
        tp.Engine().start(scenario.build(tp))
