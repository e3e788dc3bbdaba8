"""Scans with timers, diagonal unions, and local times in modules."""

from datetime import UTC, datetime, time, timedelta

import pytest

import temporal as tp
import udm
import udm.testing
from temporal import agg, col
from tests.properties.modules import Pulse, Silence

POINTS = tp.points("a", time="t")


class Timer(udm.TimeSensitiveScan):
    """Its state is its timer. An event sets that to its `due`, and a timer sets it `period` later."""

    output = {"cause": str}

    def __init__(self, period=None):
        self.period = period

    def create_state(self):
        return None

    def step(self, state, event, clock):
        return event.payload["due"], [udm.Event(event.start, event.start + 1, {"cause": "event"})]

    def next_timer(self, state):
        return state

    def on_timer(self, state, time, clock):
        return None if self.period is None else time + self.period, [udm.Event(time, time + 1, {"cause": "timer"})]


def firings(query, rows, *columns):
    found = tp.evaluate(query.where(col("cause") == "timer"), rows)
    return sorted(zip(*(found[name].to_pylist() for name in ("_start", *columns)), strict=True))


@pytest.mark.parametrize("emit", ["final", "speculative", "eager"])
def test_a_timer_fires_when_time_passes_it_and_frees_its_key(emit):
    engine = tp.Engine()
    query = engine.start(POINTS.group_by("k").scan(Silence), emit)
    engine.push("a", [{"t": 0, "k": k, "v": 1} for k in range(3)])
    engine.advance("a", 2)
    assert not any(isinstance(each, tp.Insert) for each in query.read())
    engine.advance("a", 4)
    assert tp.history(query.read())["_start"].to_pylist() == [3, 3, 3]
    assert not any(each["state_rows"] for each in engine.stats()["operators"])


def test_a_straggler_takes_back_a_time_out():
    engine = tp.Engine()
    query = engine.start(POINTS.group_by("k").scan(Silence), "speculative")
    engine.push("a", [{"t": 0, "k": 1, "v": 7}, {"t": 3, "k": 2, "v": 0}])
    assert list(query.read()) == [tp.Insert(3, 5, {"k": 1, "v": 7, "n": 0})]
    engine.push("a", [{"t": 2, "k": 1, "v": 8}])
    assert list(query.read()) == [tp.Retract(3, 5, 3, {"k": 1, "v": 7, "n": 0})]


def test_a_timer_comes_before_the_events_of_its_tick_and_never_in_the_past():
    assert firings(POINTS.scan(Timer), [{"t": 0, "due": 5}, {"t": 5, "due": None}, {"t": 9, "due": 2}]) == [(5,), (9,)]


def test_a_periodic_timer_ends_at_the_horizon_of_all_keys():
    rows = [{"t": 0, "k": "a", "due": 10}, {"t": 29, "k": "b", "due": 100}]
    assert firings(POINTS.group_by("k").scan(Timer, period=10), rows, "k") == [
        (10, "a"),
        (20, "a"),
        (30, "a"),
        (100, "b"),
    ]


def test_an_expired_key_fires_its_pending_timer_and_stops():
    rows = [{"t": 0, "due": 4}, {"t": 50, "due": 70}, {"t": 200, "due": None}]
    assert firings(POINTS.group_by(expire=9).scan(Timer, period=4), rows) == [(4,), (8,), (70,)]


def test_a_periodic_timer_keeps_one_step():
    engine = tp.Engine()
    engine.start(POINTS.scan(Timer, period=2))
    engine.push("a", [{"t": 0, "due": 1}])
    for now in range(10, 500, 10):
        engine.advance("a", now)
    assert sum(each["state_rows"] for each in engine.stats()["operators"]) == 2  # the key and its last alarm


def test_a_key_is_freed_after_a_restore_too():
    before, after = tp.Engine(), tp.Engine()
    for engine in (before, after):
        engine.start(POINTS.scan(Timer))
    before.push("a", [{"t": 0, "due": 5}, {"t": 1, "due": None}])
    after.restore(before.snapshot())
    after.advance("a", 2)
    assert not any(each["state_rows"] for each in after.stats()["operators"])


def faulty(**methods):
    return type("Faulty", (Timer,), methods)


def giving(event):
    return faulty(on_timer=lambda self, state, time, clock: (None, [event(time)]))


FAULTS = {
    "starts at 4, before its cause": giving(lambda time: udm.Event(time - 1, time, {"cause": ""})),
    "must end after it starts": giving(lambda time: udm.Event(time, time, {"cause": ""})),
    "must give udm.Event": giving(lambda time: {"cause": ""}),
    "an open end is udm.INFINITY": giving(lambda time: udm.Event(time, None, {"cause": ""})),
    "times are whole ticks": faulty(next_timer=lambda self, state: 2.5),
    "times at this one time": faulty(on_timer=lambda self, state, time, clock: (state, [])),
    "on_timer returned None": faulty(on_timer=lambda self, state, time, clock: None),
    "must define on_timer": faulty(on_timer=udm.TimeSensitiveScan.on_timer),
    "on_timer changed its argument": faulty(
        step=lambda self, state, event, clock: ([event.start + 5], []),
        next_timer=lambda self, state: state[0] if state else None,
        on_timer=lambda self, state, time, clock: (state.clear(), []),
    ),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_names_the_module(message):
    with pytest.raises(tp.ModuleError, match=f"Module 'Faulty' .* of key k=1: .*{message}"):
        tp.evaluate(POINTS.group_by("k").scan(FAULTS[message]), [{"t": 0, "k": 1, "due": 5}])
    with pytest.raises(udm.testing.LawError):
        udm.testing.check(FAULTS[message], examples=3)


@pytest.mark.parametrize("module", [Silence, Pulse])
def test_check_passes_sound_modules(module):
    udm.testing.check(module, examples=4)


def test_too_many_timers_are_refused():
    with pytest.raises(tp.LimitError, match="'Timer' has set 50 timers in a row"):
        tp.evaluate(POINTS.scan(Timer, period=1), [{"t": 0, "due": 1}, {"t": 10**9, "due": None}], max_windows=50)


def test_a_diagonal_union_pads_with_nulls():
    a, b = POINTS, tp.points("b", time="t")
    rows = {"a": [{"t": 1, "x": 1}], "b": [{"t": 2, "y": "p"}]}
    assert tp.evaluate(a.union(b, diagonal=True).select("y", "x").where(col("x").is_null()), rows).to_pylist() == [
        {"_start": 2, "_end": 3, "y": "p", "x": None}
    ]
    with pytest.raises(tp.QueryError, match="diagonal=True"):
        tp.evaluate(a.union(b), rows)
    with pytest.raises(tp.QueryError, match="'z'"):
        tp.evaluate(a.union(b, diagonal=True).select("z"), rows)


def test_a_source_that_never_had_a_row_loses_no_rows_of_the_other():
    a, b, rows = POINTS, tp.points("b", time="t"), {"a": [{"t": 1, "x": 1}], "b": []}
    assert tp.evaluate(a.union(b, diagonal=True).select("x", "y"), rows).to_pylist() == [
        {"_start": 1, "_end": 2, "x": 1, "y": None}
    ]
    with pytest.raises(tp.QueryError, match="'b' never had a row"):
        tp.evaluate(a.join(b, on="x", how="left").select("y"), rows)


class Midnight(udm.TimeSensitiveScan):
    output = {"hour": int}

    def create_state(self):
        return None

    def step(self, state, event, clock):
        return clock.to_tick(datetime.combine(clock.to_datetime(event.start).date() + timedelta(1), time())), []

    def next_timer(self, state):
        return state

    def on_timer(self, state, time, clock):
        return None, [udm.Event(time, time + 1, {"hour": clock.to_datetime(time).hour})]


class Hour(udm.TimeSensitiveUDA):
    def compute_result(self, events, window) -> int:
        _, _, _ = window
        return window.clock.to_datetime(events[0].start).hour


class IncrementalHour(udm.IncrementalTimeSensitiveUDA):
    def create_state(self, window):
        return window.clock.to_datetime(window.start).hour

    def add(self, state, events, window):
        return state

    remove = add

    def compute_result(self, state, window) -> int:
        return state


class BatchedHour(udm.TimeSensitiveUDA):
    output = int

    @udm.batched
    def compute_result(self, events, bounds, windows):
        return [windows.clock.to_datetime(start).hour for start in windows.start]


def test_modules_read_local_times():
    berlin, rows = tp.points("a", time="t", timezone="Europe/Berlin"), [{"t": datetime(2024, 3, 31, 1, 30), "v": 1}]
    (row,) = tp.evaluate(berlin.scan(Midnight), rows).to_pylist()
    assert (row["_start"], row["hour"]) == (datetime(2024, 3, 31, 22, tzinfo=UTC), 0)
    hours = {each.__name__: agg.call(each, "v") for each in (Hour, IncrementalHour, BatchedHour)}
    engine = tp.Engine()
    query = engine.start(berlin.window(tp.Tumbling("1h")).aggregate(**hours), "eager")
    engine.push("a", rows)
    assert [each.payload for each in query.read()] == [dict.fromkeys(hours, 1)]
