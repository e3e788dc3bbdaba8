from datetime import datetime, timedelta

import numpy as np
import pytest

import temporal as tp
import udm
from temporal import agg, col
from tests.temporal.support import INTERVALS, POINTS, at, counted, refused, rows, started

TRIPS = tp.points("s", time="t", schema={"t": int, "fare": float})
TENS = tp.Tumbling(10)


class Inverse(udm.UDA):
    def compute_result(self, values):
        return 1 / sum(values)


class Wordy(udm.UDA):
    def compute_result(self, values) -> float:
        return sum(values) or "nothing"


@pytest.mark.parametrize(
    "stream",
    [
        TRIPS.where(col("fair") > 0),
        TRIPS.select("fair"),
        TRIPS.drop("fair"),
        TRIPS.rename(fair="price"),
        TRIPS.explode("fair"),
        TRIPS.with_duration(col("fair")),
        TRIPS.to_edges(by="fair"),
        counted(TRIPS.group_by("fair")),
        counted(TRIPS, order_by="fair"),
        TRIPS.window(TENS).aggregate(r=agg.sum("fair")),
        TRIPS.window(TENS).aggregate(r=agg.call(Inverse, "fair")),
        counted(TRIPS.with_columns(unused=col("fair"))),
    ],
    ids=repr,
)
def test_an_unknown_column_fails_before_any_data_with_its_near_match(stream):
    with refused(tp.QueryError, "Unknown column 'fair'", "Did you mean 'fare'"):
        tp.Engine().start(stream)


def test_without_a_schema_an_unknown_column_refuses_the_first_push():
    engine, _ = started(POINTS.select("fair"))
    with refused(tp.QueryError, "Did you mean 'fare'"):
        engine.push("s", at(1, fare=1.0))
    assert engine.stats()["sources"]["s"]["events_in"] == 0


@pytest.mark.parametrize(
    ("build", "phrases"),
    [
        (lambda: tp.Tumbling(0), ["size must be positive, not 0"]),
        (lambda: tp.Tumbling("-5m"), ["size must be positive"]),
        (lambda: tp.Hopping(10, -1), ["hop must be positive, not -1"]),
        (lambda: tp.Tumbling(1.5), ["whole number of ticks"]),
        (lambda: tp.Tumbling("5"), ["'5' is not a duration", "unit"]),
        (lambda: tp.Tumbling(np.timedelta64(1, "M")), ["fixed length"]),
        (lambda: tp.Hopping("1h", 10), ["Mixed clocks"]),
        (lambda: tp.Count(0), ["positive whole number"]),
        (lambda: tp.points("s", time="t", latenes=1), ["Did you mean 'lateness'"]),
        (lambda: tp.points("s", time="t", late="adjst"), ["Did you mean 'adjust'"]),
        (lambda: tp.points("s", time="t", timezone="Europe/Berln"), ["Did you mean 'Europe/Berlin'"]),
        (lambda: tp.Engine().start(POINTS, emit="speculativ"), ["Did you mean 'speculative'"]),
        (lambda: tp.Engine().start(POINTS.window(TENS)), [".aggregate("]),
        (lambda: tp.Engine().start(TRIPS.shift_time("5m")), ["Mixed clocks"]),
        (lambda: tp.evaluate(tp.points("trips", time="t"), {"trip": []}), ["Did you mean 'trips'"]),
    ],
)
def test_a_malformed_query_names_the_cause(build, phrases):
    with refused(tp.QueryError, *phrases):
        build()


@pytest.mark.parametrize("optimize", [True, False])
def test_a_gap_of_centuries_opens_no_windows(optimize):
    times, second = [datetime(1500, 1, 1), datetime(2500, 1, 1)], timedelta(seconds=1)
    stream = counted(POINTS, tp.Hopping("2s", "1s"))
    result = tp.evaluate(stream, at(*times), optimize=optimize, max_windows=2)
    assert result["_start"].to_pylist() == [time - back * second for time in times for back in (1, 0)]


@pytest.mark.parametrize("optimize", [True, False])
def test_an_event_in_too_many_windows_is_refused_at_once(optimize):
    engine, query = started(counted(INTERVALS, tp.Tumbling(1)), optimize=optimize)
    with refused(tp.LimitError, "10,000,001 windows", "Tumbling(1)", "10,000,000", "max_windows"):
        engine.push("s", [{"a": 0, "b": 1}, {"a": 0, "b": 10_000_001}])
    engine.push("s", {"a": 0, "b": 1})
    engine.finish()
    assert rows(tp.history(query.read())) == [(0, 1, 1)]


@pytest.mark.parametrize("optimize", [True, False])
def test_a_cti_that_opens_too_many_windows_is_refused_at_once(optimize):
    engine, query = started(counted(INTERVALS, tp.Tumbling(1)), optimize=optimize)
    engine.push("s", {"a": 0, "b": None})
    with refused(tp.LimitError, "advance of time", "Tumbling(1)", "10,000,000", "max_windows"):
        engine.advance("s", 10**15)
    engine.advance("s", 2)
    assert rows(tp.history(query.read())) == [(0, 1, 1), (1, 2, 1)]


def test_the_window_limit_can_be_moved():
    stream, data = counted(INTERVALS), [{"a": 0, "b": 1000}]
    assert tp.evaluate(stream, data, max_windows=100).num_rows == 100
    with refused(tp.LimitError, "The limit is 99"):
        tp.evaluate(stream, data, max_windows=99)
    engine, _ = started(stream, max_windows=10**8)
    engine.push("s", {"a": 0, "b": 10**8 + 10})
    assert engine.stats()["sources"]["s"]["events_out"] == 1


@pytest.mark.parametrize(("module", "fault"), [(Inverse, "raised ZeroDivisionError"), (Wordy, "returned 'nothing'")])
def test_a_faulty_module_stops_only_its_own_query(module, fault):
    groups = tp.points("s", time="t", lateness=0).group_by("k")
    engine, healthy = started(counted(groups))
    faulty = engine.start(groups.window(TENS).aggregate(r=agg.call(module, "x")))
    engine.push("s", at(1, k="a", x=1) + at(11, k="b", x=0))
    engine.push("s", at(21, k="a", x=1))
    engine.finish()
    with refused(tp.ModuleError, f"Module '{module.__name__}' {fault}", "window [10, 20)", "k='b'"):
        faulty.read()
    assert rows(tp.history(faulty.salvage())) == [(0, 10, "a", 1.0)]
    assert tp.history(healthy.read()).num_rows == 3
    assert fault in engine.stats()["queries"][faulty.name]["error"]
