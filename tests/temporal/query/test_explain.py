import pytest

import temporal as tp
import udm
from temporal import agg, col
from tests.temporal.support import CHANGES, POINTS, at, counted, started

TENS = tp.Tumbling(10)
TOTALS = (
    POINTS.with_columns(y=col("x") * 2, unused=col("x") + 1)
    .shift_time(5)
    .where(col("x") > 0)
    .group_by("k")
    .window(TENS)
    .aggregate(total=agg.sum("y"))
    .where(col("k") == "a")
)


class Widest(udm.UDA):
    reads = ["x"]
    commutative = True

    def compute_result(self, values):
        return max(value["x"] for value in values)


class Alarm(udm.TimeSensitiveUDO):
    time_bound = True

    def compute_result(self, events, window):
        return []


def lines(text):
    return [line.strip() for line in text.splitlines()]


def test_steps_are_pushed_down_fused_and_pruned():
    above_source = lines(TOTALS.explain())[-2]
    assert above_source == "fused: pruned to [k, x]; where (x > 0); where (k == 'a'); with_columns y=(x * 2)"


def test_without_the_optimizer_the_plan_stays_as_written():
    plan = lines(TOTALS.explain(optimize=False))
    assert plan[1] == "where (k == 'a')"
    assert "| strategy: indexed, because the optimizer is off" in plan


@pytest.mark.parametrize(
    ("stream", "note"),
    [
        (counted(POINTS), "strategy: sliced, because every aggregate combines"),
        (counted(POINTS), "stores no events, because the input is append-only"),
        (counted(CHANGES), "stores events until the CTI passes them, because a retraction"),
        (counted(POINTS, tp.Snapshot()), "strategy: swept, because"),
        (counted(POINTS.group_by("k"), tp.Count(3)), "one idle key holds the CTI"),
        (POINTS.window(TENS).aggregate(r=agg.call(Widest)), "strategy: indexed, because Widest()"),
        (POINTS.window(TENS).aggregate(r=agg.call(Widest)), "Widest declares: commutative, reads [x]"),
        (POINTS.window(TENS).aggregate(r=agg.call(Widest)), "pruned to [x]"),
        (POINTS.window(TENS).apply(Alarm), "Alarm declares: time-sensitive, time-bound"),
        (POINTS.window(TENS).apply(Alarm), "every CTI passes straight through"),
    ],
)
def test_a_window_tells_how_it_runs_and_why(stream, note):
    assert note in stream.explain()


def test_equal_sub_plans_are_shown_and_run_once():
    engine, _ = started(counted(POINTS))
    engine.start(counted(POINTS).where(col("n") > 1))
    engine.push("s", at(1))
    plan = lines(engine.explain())
    assert "window Tumbling(10): n=count()  [shared #1]" in plan
    assert plan[-1] == "[shared #1, as above]"
    assert sum(each["operator"].startswith("window") for each in engine.stats()["operators"]) == 1
