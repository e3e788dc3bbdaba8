"""The events behind each result of a trace, after every step. `a` and `b` are sources, and `lookup` is a table."""

import re
from dataclasses import replace

import pytest
from hypothesis import strategies as st

import temporal as tp
from adapters.timeline.bars import bars_of
from adapters.timeline.lineage import shown
from temporal.hosting import tracing
from temporal.model.columns import python_rows
from tests import oracle
from tests.oracle.changes import ticks
from tests.oracle.events import rank
from tests.properties.comparing import assert_between, assert_same
from tests.properties.harness import assert_matches_oracle, for_engine
from tests.properties.scenarios import Advance, Push, Restore
from tests.properties.strategies import USUAL_KINDS

N = "aggregate(m=agg.count())"
MOST = 'aggregate(m=agg.max("n"), s=agg.sum("x"))'
BY_KEY = 'a.group_by("k")'
RISE = 'define={"A": col("n") < 2, "B": col("n") >= tp.prev("n")}, measures={"m": agg.count()}'

QUERIES = [
    f'a.join(b, on="k").select("n", w="n_right").where(col("w") > 0).window(tp.Tumbling(4)).{N}',
    f'{BY_KEY}.window(tp.Hopping(6, 2)).{MOST}.select(z=col("m") + 1).window(tp.Snapshot()).{N}',
    f'a.group_by("k", expire=2).window(tp.Count(2), timestamps="end").{MOST}',
    f'a.window(tp.Hopping(6, 3), timestamps="time_bound").{MOST}',
    'a.window(tp.Tumbling(6), timestamps="time_bound").aggregate(m=agg.call(Timeline, "n"))',
    f"{BY_KEY}.window(tp.LastRows(2, 4)).{N}",
    f"a.window(tp.Rows(3, 2)).{N}.union({BY_KEY}.window(tp.Session(1)).{N}, diagonal=True)",
    f'a.window(tp.Trailing(3)).{N}.union(a.window(Frames, members="start").{N})',
    'a.window(tp.Hopping(6, 2)).apply(Restamp, style="keep")',
    'a.window(tp.Hopping(6, 3), clip="none", timestamps="time_bound").apply(Restamp, style="time_bound")',
    'a.group_by("k", expire=3).window(tp.Snapshot()).apply(IncrementalEcho)',
    'a.window(tp.Tumbling(5), timestamps="time_bound").apply(Earliest, n=2)',
    f'a.group_by("k", expire=1).window(tp.Tumbling(2)).{N}.fill(0, limit=2)',
    f'{BY_KEY}.window(tp.Tumbling(2), members="start").{N}.fill("linear", limit=3)',
    f'a.window(tp.Tumbling(1), members="start").{MOST}.fill({{"m": "linear", "s": "forward"}}, limit=2)',
    *(f'a.join(b, on="k", where=col("n") <= col("n_right"), how={how!r})' for how in ("semi", "anti", "full")),
    *(f'a.band_join(b, on="k", before=1, after=3, how={how!r})' for how in ("semi", "anti", "full")),
    'a.join(lookup.where(col("n") > 0), on="k", how="left").join(lookup, on="n", how="semi")',
    'a.asof_join(b, on="k").select("n_right")',
    'a.asof_join(b, direction="forward", tolerance=4, strict=True, how="inner")',
    'a.window_join(b, on="k", before=3, after=1).aggregate(m=agg.max("n"))',
    'a.clip_by(b, on="k").to_points("end")',
    'a.to_edges("k").shift_time(2).with_duration(3)',
    'a.select("k").distinct()',
    'a.select("k").sustained(2).to_points()',
    'a.distinct(on="k", within=2).to_points().top(1, by="n", rank="place")',
    'a.select("k", items=tp.call(countdown, "n")).explode("items").select(h=tp.call(Halves, "items")).unnest("h")',
    f'{BY_KEY}.select(y=col("n").lag(2), z=col("n").lead())',
    'a.select(y=agg.max("n").over(tp.Rows(2), closed="left"), z=agg.count().over(3))',
    'a.group_by("k", expire=2).select(y=col("n").ewm_mean(alpha=0.5))',
    'a.group_by("k", expire=3).scan(Bursts)',
    f"{BY_KEY}.scan(Silence)",
    f"{BY_KEY}.scan(Pulse)",
    f'{BY_KEY}.match("A B+", {RISE}, within=6, contiguity="strict")',
    f'a.window(tp.Hopping(6, 3)).match("A B", {RISE}, contiguity="skip", consume="none")',
]


@pytest.fixture(autouse=True)
def without_evaluate(monkeypatch):
    """The other property tests hold `evaluate` to the oracle."""
    monkeypatch.setattr("tests.properties.harness.check_evaluate", lambda scenario: None)


class LineageTrial:
    """Records a scenario as the timeline does, and follows each result of the last operator back to the sources."""

    def __init__(self, scenario, caught_warnings):
        self.scenario, self.expected, stream = scenario, oracle.Run(scenario.build(oracle)), scenario.build(tp)
        self.replay = tracing.Replay(stream, scenario.emit, None, tracing.Excerpt({}, None, None), is_live=True)
        self.probes = tracing.probes(stream, None)
        self.tracks = [self.replay.watch(p.stream, "eager" if p.source else scenario.emit) for p in self.probes]

    def run(self):
        steps = [step for step in self.scenario.steps if step != Restore()]
        steps += [Advance(name, None) for name in self.scenario.sources]
        histories = [self.expected.history() for step in steps if self._take(step)]
        bars = {track: bars_of(track) for track in self.tracks}
        self.bars, self.lineages = list(bars.values()), self.replay.lineage.of(shown(bars))
        for step, history in enumerate(histories, 1):
            found = [self._with_causes(event, self._sources(tag, step)) for tag, event in self._alive(-1, step)]
            expected = [self._with_causes(event, event.behind) for event in history.events]
            if step == len(histories):
                assert_same(found, expected, "the final lineage is wrong")
            elif self.scenario.emit != "speculative" or history.knows_due:
                assert_between([], found, expected, f"the lineage at step {step} is wrong")

    def _with_causes(self, event, sources):
        """Events that nothing tells apart stand for each other, as do those that differ in an end which is unread."""
        reads_ends = not re.search("to_edges|asof_join|scan|match", self.scenario.query)
        causes = sorted((name, start, end if reads_ends else 0, row) for name, _, start, end, row in sources)
        return replace(event, payload=event.payload | {"behind": causes})

    def _take(self, step):
        ingress, is_push = self.replay.dispatcher.sources[step.source], isinstance(step, Push)
        try:
            self.expected.push(step.source, step.items if is_push else [oracle.Cti(step.time)])
        except oracle.RefusedError:
            return False
        number = self.replay.dispatcher.pushes
        push = ingress.prepare(for_engine(step.items), number) if is_push else ingress.prepare_advance(step.time)
        self.replay.commit(step.source, push)
        self.replay.end_step("")
        return True

    def _alive(self, operator, step):
        """Each bar's tag and event."""
        rows = [row for _, batch in self.tracks[operator].changes for row in python_rows(batch.payload, len(batch))]
        for bar, tags in zip(self.bars[operator], self.lineages[operator].tags, strict=True):
            if (end := _at(bar["ends"], step, bar["start"])) != bar["start"]:
                yield _at(tags, step, None), oracle.Event(bar["start"], ticks(end), rows[bar["row"]])

    def _sources(self, result, step):
        tags = [*(set() for _ in self.probes[1:]), {result}]
        for number, probe in reversed(list(enumerate(self.probes))):
            for port, given, since, until in (c for tag in tags[number] for c in self.lineages[number].causes[tag]):
                if since <= step < ticks(until):
                    found = tracing.tags_in(int.from_bytes(given, "little")) if isinstance(given, bytes) else [given]
                    tags[probe.inputs[port]].update(found)
            events = dict(self._alive(number, step)) if probe.source else {}
            for tag in tags[number] if probe.source else ():
                start = -oracle.OPEN if probe.is_table else events[tag].start
                yield probe.source, tag, start, events[tag].end, rank(events[tag].payload)


def _at(pairs, step, otherwise):
    return [otherwise, *(value for since, value in pairs if since <= step)][-1]


@pytest.mark.parametrize("query", QUERIES)
def test_lineage(query):
    assert_matches_oracle(query, examples=6, kinds=(*USUAL_KINDS, "upserts", "lasting upserts"), trial=LineageTrial)


@pytest.mark.parametrize(
    "query",
    [f'{BY_KEY}.window(tp.Tumbling(2)).{N}.fill("linear")', 'a.to_edges("k").select("k", "n").merge_adjacent()'],
)
def test_a_result_that_is_final_by_its_key_s_cti_has_its_events(query):
    per_key = st.just({"progress_by": "k", "per_key": True, "lateness": 2})
    assert_matches_oracle(query, examples=12, kinds=["points"], options=per_key, trial=LineageTrial, emit="final")
