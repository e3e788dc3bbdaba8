"""`per_key=True`: results are the oracle's, and each key's come as soon as if it were the only one."""

import random
from dataclasses import replace

import pytest
from hypothesis import strategies as st

import temporal as tp
from tests.oracle import Cti
from tests.oracle.changes import Fold
from tests.properties.comparing import without_partner
from tests.properties.harness import SEED, Trial, assert_matches_oracle, for_engine, from_engine
from tests.properties.scenarios import Advance, Push
from tests.properties.strategies import MOVES, SOURCES
from tests.properties.test_sequences import random_plan

KEYS = ["p", "q", None]
OPTIONS = st.builds(
    dict,
    progress_by=st.just("k"),
    per_key=st.just(True),
    lateness=st.sampled_from([0, 0, 2, 5]),
    partitions=st.sampled_from([KEYS, KEYS, ["q"], None]),
)


def staggered(move, key):
    """The clock of "q" is well behind, and so are most CTIs."""
    is_behind = key == "q" or (move.action in ("advance", "cti") and move.pick > 0)
    return move._replace(payload=move.payload | {"k": key}, lag=move.lag // 2 + 15 * is_behind)


FEEDS = st.lists(st.builds(staggered, MOVES, st.sampled_from(["p", "p", *KEYS])), min_size=18, max_size=36)


class TimelyTrial(Trial):
    """Also runs each key alone, if final results cannot depend on what other keys sent."""

    def __init__(self, scenario, caught_warnings):
        super().__init__(scenario, caught_warnings)
        policies = [each.policy for name, each in self.expected.ingresses.items() if name != "lookup"]
        is_apart = scenario.emit == "final" and all(each.id is None and each.partitions == KEYS for each in policies)
        texts = {name: text.replace("per_key=True", "per_key=False") for name, text in scenario.sources.items()}
        plan = replace(
            scenario, sources={k: v.replace(f"partitions={KEYS}", "partitions=None") for k, v in texts.items()}
        )
        self.alone = {}
        for key in KEYS if is_apart else ():
            engine = tp.Engine(optimize=scenario.optimize)
            self.alone[key] = engine, engine.start(plan.build(tp)), Fold()

    def _take(self, step):
        before = dict(self.expected.ingresses)
        super()._take(step)
        for key, (engine, query, output) in self.alone.items():
            if isinstance(step, Advance):
                engine.advance(step.source, step.time)
            elif isinstance(step, Push) and self.expected.ingresses[step.source] is not before[step.source]:
                own = [item for item in step.items if step.source == "lookup" or _is_for(key, item)]
                engine.push(step.source, for_engine(own))
            for change in query.read():
                output.take(from_engine(change))
            missing = without_partner(output.events, self.output.events)
            assert not missing, f"after {step}, {key!r} alone has given {missing}"


def _is_for(key, item):
    return isinstance(item, Cti) or (item if isinstance(item, dict) else item.payload)["k"] == key


BY_KEY = 'a.group_by("k")'
TOTALS = 'aggregate(n=agg.count(), v=agg.sum("v"))'
A, B = 'a.select("k", "v", "n")', 'b.select("k", "v", "n")'
RISE = 'define={"y": col("n") >= tp.prev("n")}, measures={"v": tp.ref("y", "v")}'
WINDOWS = [
    "tp.Tumbling(4)",
    'tp.Hopping(7, 3), members="end"',
    'tp.Hopping(2, 5), timestamps="end"',
    'tp.Tumbling(6), timestamps="time_bound"',
    "tp.Snapshot()",
    "tp.Count(2)",
    "tp.Session(2)",
    "tp.Rows(3, 2)",
    "tp.Trailing(4)",
    "tp.LastRows(2, 3)",
    'tp.Delimited(col("n") == 0)',
    "Rota",
    "Frames",
]
SETTLED_BY_KEY = [
    *(f'{BY_KEY}.window({each}).{TOTALS}.group_by("k").window(tp.Hopping(6, 3)).{TOTALS}' for each in WINDOWS),
    f'a.group_by("x", "k", expire=2).window(tp.Count(2)).{TOTALS}',
    f'{BY_KEY}.window(tp.Hopping(7, 3), clip="none").aggregate(r=agg.call(IncrementalTimeline, "v"))',
    f'{BY_KEY}.window(tp.Hopping(7, 3), timestamps="time_bound").aggregate(r=agg.call(Timeline, "v"))',
    f'{BY_KEY}.window(tp.Hopping(7, 3)).aggregate(r=agg.call(ExactBag, "v"))',
    'a.where(col("n") > 0).rename(k="j").with_columns(i="j", j="n").shift_time(-3)'
    f'.group_by("i").window(tp.Snapshot()).{TOTALS}',
    f'a.to_points(at="end").with_duration(None).group_by("k").window(tp.Tumbling(4)).{TOTALS}',
    'a.with_columns(length=col("_end") - col("_start"))',
    f'{BY_KEY}.window(tp.Tumbling(3)).{TOTALS}.fill("forward", limit=3)',
    f'{BY_KEY}.window(tp.Hopping(4, 2), timestamps="end").aggregate(n=agg.count()).fill("linear", limit=3)',
    'a.to_edges(by=["k", "n"])',
    'a.group_by("k", expire=3).scan(Trail)',
    f'{BY_KEY}.scan(Pulse).group_by("k").window(tp.Snapshot()).aggregate(n=agg.count())',
    'a.distinct(on="k", within=3).top(1, by="v", per="k")',
    'a.select("k").sustained(2)',
    f'{BY_KEY}.match("x y+", contiguity="skip", within=5, {RISE}).to_edges(by="k")',
    f'{BY_KEY}.window(tp.Hopping(6, 3)).match("x y", contiguity="strict", {RISE}).distinct()',
    f'{A}.union({B}.shift_time(-4)).group_by("k").window(tp.Session(2)).{TOTALS}',
    'a.join(b.to_edges(by="k"), on="k", how="left")',
    'a.band_join(b, on="k", before=1, after=3, time="right", how="full")',
    'a.band_join(b, on=["n", "k"], before=2, after=3, time="left", how="anti")',
    'a.join(lookup, on="n", how="left").to_edges(by="k")',
    f'{BY_KEY}.with_columns(y=col("v").lead(), z=agg.count().over(4)).group_by("k").window(tp.Tumbling(4)).{TOTALS}',
    'a.group_by("k", expire=3).with_columns(y=agg.sum("v").over().lag())',
    'a.window_join(b, on="k", before=4, after=2).aggregate(c=agg.count(), y=agg.last("v"))',
    'a.join(b, on="k", how="full").to_edges(by="k")',
    'a.band_join(b, on="k", before=3, after=1, how="right")',
    'a.asof_join(b, on="k", strict=True)',
    'a.asof_join(b, on="k", direction="forward", tolerance=4).to_edges(by="k")',
    'a.with_duration(9).clip_by(b, on="k")',
]
SETTLED_BY_THE_LEAST = [
    f"a.window(tp.Tumbling(4)).{TOTALS}",
    f'a.with_columns(k=col("n")).group_by("k").window(tp.Tumbling(4)).{TOTALS}',
    'a.select(k="k", j="k").union(b.select("k", j=col("k").fill_null("p")))'
    '.group_by("j").window(tp.Snapshot()).aggregate(n=agg.count())',
    f'a.join(b, on="n").group_by("k").window(tp.Tumbling(4)).{TOTALS}',
    f'a.join(b.with_columns(k=col("k").fill_null("p")), on="k").group_by("k").window(tp.Tumbling(4)).{TOTALS}',
]
KINDS = ("points", "intervals", "edges", "changes", "changes", "corrections")


@pytest.mark.parametrize("query", SETTLED_BY_KEY)
def test_each_key_is_settled_as_if_it_were_alone(query):
    for fixed in ({"emit": "final"}, {}):
        assert_matches_oracle(query, 3, KINDS, FEEDS, options=OPTIONS, trial=TimelyTrial, **fixed)


@pytest.mark.parametrize("query", SETTLED_BY_THE_LEAST)
def test_other_operators_take_the_least(query):
    assert_matches_oracle(query, 6, KINDS, FEEDS, options=OPTIONS)


@pytest.mark.parametrize("kind", SOURCES)
def test_a_row_is_late_only_by_its_own_cti(kind):
    assert_matches_oracle("a", 12, (kind,), FEEDS, options=OPTIONS)


@pytest.mark.parametrize("number", range(8))
def test_random_plan(number):
    plan = random_plan(random.Random(f"{SEED} per key {number}"))
    assert_matches_oracle(plan, 4, KINDS, FEEDS, options=OPTIONS | st.just({}))
