"""For final output, scans and some joins wait for the CTI. No result may come later than if they worked ahead."""

import contextlib
import math
from collections import Counter
from unittest import mock

import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

import temporal as tp
from temporal.operators.sequences import scan
from temporal.query.binary import Join
from tests.properties.harness import EXAMPLES, SEED, for_engine
from tests.properties.scenarios import Advance, Push
from tests.properties.strategies import FEEDS, USUAL_KINDS, scenarios

pytestmark = pytest.mark.filterwarnings("ignore::temporal.TemporalWarning")

WAITING = [
    'a.group_by("k").scan(Trail)',
    'a.join(b.to_edges(by="k"), on="k")',
    'a.join(b.to_edges(by="k"), on="k", how="left")',
]
AFTER = ["", ".to_points()", ".with_duration(None).window(tp.Hopping(6, 2)).aggregate(c=agg.count())"]


def reads(scenario):
    """What comes out after each step, CTIs included, and how many changes the operators had given by then."""
    engine = tp.Engine(optimize=scenario.optimize)
    query, output, work = engine.start(scenario.build(tp)), [], []
    for step in scenario.steps:
        if isinstance(step, Advance):
            engine.advance(step.source, step.time)
        elif isinstance(step, Push):
            with contextlib.suppress(tp.TemporalError):
                engine.push(step.source, for_engine(step.items))
        output.append(Counter(map(repr, query.read())))
        work.append(sum(each["events_out"] for each in engine.stats()["operators"]))
    return output, work


@pytest.mark.parametrize("waiting", WAITING)
def test_waiting_delays_no_result(waiting):
    has_waited = []

    @seed(f"{SEED} {waiting}")
    @settings(
        max_examples=max(math.ceil(20 * EXAMPLES), 10),
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.one_of(scenarios(waiting + after, USUAL_KINDS, FEEDS) for after in AFTER))
    def holds(scenario):
        with mock.patch.object(scan, "STEPS_AHEAD", 1):
            waited, lesser_work = reads(scenario)
        with mock.patch.object(Join, "waits_for_cti", return_value=False):
            ahead, work = reads(scenario)
        assert waited == ahead
        has_waited.append(lesser_work != work)

    holds()
    assert any(has_waited)
