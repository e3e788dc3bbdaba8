"""Holds the engine to the oracle, through the public API.

SPANWISE_EXAMPLES multiplies the number of examples, and SPANWISE_SEED picks other ones. A failure ends with a
script that replays it. Shrinking one can take minutes, and SPANWISE_SHRINK=0 skips that.
"""

import math
import os
import random
import warnings
from collections import Counter
from dataclasses import astuple, replace

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings

import temporal as tp
from temporal.operators.state import timers
from tests import oracle
from tests.oracle import Due
from tests.oracle.changes import Fold, ticks
from tests.oracle.events import rank
from tests.properties.comparing import assert_between, assert_same, before
from tests.properties.scenarios import Advance, Push, Restore
from tests.properties.strategies import FEEDS, USUAL_KINDS, scenarios
from tests.properties.thresholds import LOW_VALUES, lowered

EXAMPLES = float(os.environ.get("SPANWISE_EXAMPLES", "1"))
SEED = os.environ.get("SPANWISE_SEED", "0")
SHRINKS = os.environ.get("SPANWISE_SHRINK") != "0"
FAR = 10**6


def assert_matches_oracle(query, examples, kinds=USUAL_KINDS, feeds=FEEDS, options=None, trial=None, **fixed):
    """`options` draws further options of each source, and `fixed` sets fields of every scenario, such as `emit`."""

    # The query is part of the seed, so that similar queries do not all meet the same few feeds.
    @seed(f"{SEED} {query} {kinds}")
    @settings(
        max_examples=math.ceil(examples * EXAMPLES),
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate, Phase.shrink] if SHRINKS else [Phase.generate],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    @given(scenarios(query, kinds, feeds, options))
    def holds(scenario):
        check(replace(scenario, **fixed), trial)

    holds()


def check(scenario, trial=None):
    try:
        with warnings.catch_warnings(record=True) as caught, lowered(f"{scenario.shuffle} {len(scenario.steps)}"):
            warnings.simplefilter("always", tp.TemporalWarning)
            (trial or Trial)(scenario, caught).run()
            check_evaluate(scenario)
    except (Exception, pytest.fail.Exception) as error:
        error.add_note(f"To replay:\n{scenario.replay_script()}")
        raise


class Trial:
    """Takes an engine and the oracle through the same steps, and compares them after each."""

    def __init__(self, scenario, caught_warnings):
        self.scenario, self.caught_warnings = scenario, caught_warnings
        self.expected = oracle.Run(scenario.build(oracle))
        self.output = Fold()
        self.rejected = Counter()
        # The output after each step, to hold against the final answer once that is known.
        self.earlier_outputs = []
        self._start()

    def run(self):
        for step in self.scenario.steps:
            self._take(step)
        if self.scenario.drains and not self.expected.history().keeps_state:
            far = max([0, *(ingress.horizon for ingress in self.expected.ingresses.values())]) + FAR
            for name in list(self.expected.ingresses):
                self._take(Advance(name, far))
            self._check_drained("a CTI far beyond the data")
        self.engine.finish()
        self._read("finish()")
        answer = self.expected.history().events
        for step, cti, events in self.earlier_outputs:
            what = f"what lay before output CTI {cti} after {step} is not the final answer"
            assert_same(before(cti, events), before(cti, answer), what)
        assert_same(self.output.events, answer, "the final answer is wrong")
        self._check_drained("finish()")

    def _start(self):
        self.engine = tp.Engine(optimize=self.scenario.optimize, on_reject=self._count_rejected)
        self.query = self.engine.start(self.scenario.build(tp), emit=self.scenario.emit)

    def _count_rejected(self, rejected):
        self.rejected[rejected.source, rejected.reason] += rejected.rows.num_rows

    def _take(self, step):
        if isinstance(step, Restore):
            snapshot = self.engine.snapshot()
            self._start()
            self.engine.restore(snapshot)
        elif isinstance(step, Advance):
            self.expected.advance(step.source, step.time)
            self.engine.advance(step.source, step.time)
        else:
            self._push(step.source, step.items)
        self._read(step)
        self.earlier_outputs.append((step, self.output.cti, list(self.output.events)))
        self._check_progress(step)
        self._check_rejected(step)

    def _push(self, source, items):
        try:
            self.expected.push(source, items)
        except oracle.RefusedError:
            with pytest.raises(tp.TemporalError):
                self.engine.push(source, for_engine(items))
        else:
            self.engine.push(source, for_engine(items))

    def _read(self, step):
        changes = [from_engine(change) for change in self.query.read()]
        for change in changes:
            self.output.take(change)
        inserts = [change for change in changes if isinstance(change, oracle.Insert)]
        retractions = [change for change in changes if isinstance(change, oracle.Retract)]
        assert self.scenario.emit != "final" or not retractions, f"final output has {retractions[0]}"
        takes_one_step = max(LOW_VALUES["KEYS_AT_ONCE"]) < timers.KEYS_AT_ONCE  # else a step may revise the last
        inserted = {(insert.start, rank(insert.payload)) for insert in inserts}
        for retraction in retractions:
            is_deletion = retraction.new_end == retraction.start
            is_undone = is_deletion and (retraction.start, rank(retraction.payload)) in inserted
            assert not (is_undone and takes_one_step), (
                f"after {step}, one read holds both {retraction} and an insert like it"
            )

    def _check_progress(self, step):
        history, emit = self.expected.history(), self.scenario.emit
        promised = history.settled_until() if emit == "final" else history.cti
        assert self.output.cti >= promised, f"after {step} the CTI is {self.output.cti}, short of {promised}"
        what = f"the {emit} output after {step} is wrong"
        if emit == "eager" and not history.has_timers:
            assert_same(self.output.events, history.events, what)
        elif emit != "final" and history.knows_due:
            due = [event for event in history.events if event.due is Due.YES]
            allowed = [event for event in history.events if event.due is not Due.NO]
            assert_between(due, self.output.events, allowed, what)

    def _check_rejected(self, step):
        for name, ingress in self.expected.ingresses.items():
            found = {reason: self.rejected[name, reason] for reason in ("late", "invalid")}
            what = f"after {step}, {name} has rejected {found}, for rows that may be {ingress.reports}"
            for reasons in ({"late"}, {"invalid"}, {"late", "invalid"}):
                least = sum(report <= reasons for report in ingress.reports)
                most = sum(bool(report & reasons) for report in ingress.reports)
                assert least <= sum(found[reason] for reason in reasons) <= most, what
        if self.rejected.total():
            assert any(issubclass(each.category, tp.TemporalWarning) for each in self.caught_warnings)

    def _check_drained(self, occasion):
        stats = self.engine.stats()
        holders = [each for each in [*stats["sources"].values(), *stats["operators"]] if each["state_rows"]]
        assert not holders, f"state is left after {occasion}: {holders}"
        if Restore() not in self.scenario.steps:
            assert sum(source["rejected"] for source in stats["sources"].values()) == self.rejected.total()


def check_evaluate(scenario):
    expected = oracle.Run(scenario.build(oracle), whole_history=True)
    inputs = {name: [] for name in scenario.sources}
    for step in scenario.steps:
        if isinstance(step, Push):
            inputs[step.source] += [item for item in step.items if _accepts(expected, step.source, item)]
    for name, items in inputs.items():
        if expected.ingresses[name].policy.id is None:
            items[:] = _shuffled(items, random.Random(scenario.shuffle), scenario.build(tp))

    def evaluated(**options):
        data = {name: for_engine(items) for name, items in inputs.items()}
        rows = tp.evaluate(scenario.build(tp), data, **options).to_pylist()
        events = [oracle.Event(row.pop("_start"), ticks(row.pop("_end")), row) for row in rows]
        assert events == sorted(events, key=lambda event: event.start), "evaluate is not ordered by start"
        return events

    assert_same(evaluated(), expected.history().events, f"evaluate is wrong on {inputs}")
    if scenario.until is not None:
        for name in inputs:
            expected.advance(name, scenario.until)
        history = expected.history()
        settled_until = history.settled_until()
        final = [event for event in history.events if event.start < settled_until]
        what = f"evaluate(until={scenario.until}) is wrong on {inputs}"
        assert_between(final, evaluated(until=scenario.until), history.events, what)


def _shuffled(items, chance, stream):
    """Any order will do for changes. Rows keep theirs where a tie could show it."""
    if "number the rows" in stream.explain() and items and isinstance(items[0], dict):
        return items
    return chance.sample(items, len(items))


def _accepts(run, source, item):
    """Pushes an item if it belongs in a whole history: no CTI, no error, no retraction of nothing."""
    if isinstance(item, oracle.Cti):
        return False
    reports = run.ingresses[source].reports
    try:
        run.push(source, [item])
    except oracle.RefusedError:
        return False
    return not isinstance(item, oracle.Retract) or run.ingresses[source].reports == reports


def for_engine(items):
    return [
        dict(item) if isinstance(item, dict) else getattr(tp, type(item).__name__)(*astuple(item)) for item in items
    ]


def from_engine(change):
    if isinstance(change, tp.Cti):
        return oracle.Cti(change.time)
    if isinstance(change, tp.Retract):
        return oracle.Retract(change.start, change.end, change.new_end, dict(change.payload))
    return oracle.Insert(change.start, change.end, dict(change.payload))
