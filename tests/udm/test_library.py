import statistics
from datetime import timedelta
from decimal import Decimal
from functools import reduce
from math import inf, isnan, nan

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import udm
from udm import INFINITY, Event, Window, library
from udm.loading import load

WINDOW = Window(0, 10)
OPEN = Window(0, INFINITY)


def points(values):
    return [Event(t, t + 1, {"v": value}) for t, value in enumerate(values)]


def fold(module, values):
    return module.lower(reduce(module.combine, map(module.lift, values)))


@settings(derandomize=True)
@given(st.lists(st.floats(-1e300, 1e300), min_size=1))
def test_median_agrees_with_the_standard_library(values):
    assert library.Median().compute_result(values) == statistics.median(values)


def test_median_of_extremes():
    median = library.Median().compute_result
    assert median([nan, 3, 1]) == 3
    assert isnan(median([nan, 1]))
    assert median([1.7e308, 1.7e308]) == 1.7e308
    assert median([inf]) == inf
    assert median([Decimal(1), Decimal(2)]) == 1.5


def test_top_k_skips_nulls_ranks_nan_greatest_and_gives_ties_to_the_earlier():
    rows = [{"id": i, "v": v} for i, v in enumerate([2, None, 5, 2, nan, 1])]
    assert [row["id"] for row in library.TopK(3, "v").compute_result(rows)] == [4, 2, 0]
    assert [row["id"] for row in library.TopK(9, "v", smallest=True).compute_result(rows)] == [5, 0, 3, 2, 4]


def test_ohlc():
    assert fold(library.OHLC(), [3, 9, 1, 4]) == {"open": 3, "high": 9, "low": 1, "close": 4}
    bar = fold(library.OHLC(), [3, nan, 1])
    assert isnan(bar["high"])
    assert bar["low"] == 1


def test_vwap():
    assert fold(library.VWAP(), [(10, 1), (None, 5), (99, None), (inf, 0), (Decimal(20), 3)]) == 17.5
    assert fold(library.VWAP(), [(10, 0)]) is None
    with pytest.raises(udm.ModuleError, match="two columns"):
        library.VWAP().lift(10)


@pytest.mark.parametrize(
    ("events", "window", "over_window", "over_covered"),
    [
        ([(-5, 2, 10), (7, INFINITY, 20)], WINDOW, 8, 16),
        ([(0, 10, 1), (0, 10, 3)], WINDOW, 4, 2),
        ([(0, 5, 99), (5, INFINITY, 7)], OPEN, 7, 7),
        ([(0, 5, 4)], OPEN, 0, 4),
        ([(-5, -1, inf)], WINDOW, 0, None),
        ([(0, 10**18, 1e300)], Window(0, 10**18), 1e300, 1e300),
    ],
)
def test_time_weighted_average(events, window, over_window, over_covered):
    events = [Event(*event) for event in events]
    assert library.TimeWeightedAverage().compute_result(events, window) == pytest.approx(over_window)
    assert library.TimeWeightedAverage("covered").compute_result(events, window) == pytest.approx(over_covered)


def test_time_in_state():
    spells = [(-3, 2, 1), (2, 4, None), (4, 7, 0), (7, INFINITY, 1)]
    events = [Event(start, end, {"v": state}) for start, end, state in spells]
    assert list(library.TimeInState("v").compute_result(events, Window(0, 10, 2))) == [
        Event(0, 10, {"v": "1", "duration": 2.5, "share": 0.5}),
        Event(0, 10, {"v": "0", "duration": 1.5, "share": 0.3}),
    ]
    assert [event.payload for event in library.TimeInState("v", int).compute_result(events, OPEN)] == [
        {"v": 1, "duration": None, "share": None},
        {"v": 0, "duration": 3, "share": None},
    ]


@pytest.mark.parametrize(
    ("values", "kept"),
    [([None, 5, 9, 9, 1, 1, 4, nan], [1, 2, 4, 6]), ([1, 2, 3], [0, 2]), ([7], [0]), ([None], [])],
)
def test_m4(values, kept):
    events = points(values)
    assert library.M4("v").compute_result(events, WINDOW) == [events[index] for index in kept]


def test_m4_never_starts_before_its_window():
    assert library.M4("v").compute_result([Event(-4, INFINITY, {"v": 1})], WINDOW) == points([1])


@pytest.mark.parametrize("sign", [1, -1])
def test_threshold_alarm_does_not_flap(sign):
    alarm = library.ThresholdAlarm("v", trigger=sign * 80, clear=sign * 70)
    state, changes = alarm.create_state(), []
    for t, value in enumerate([75, 80, 79, None, 85, nan, 70, 79, 90]):
        state, rows = alarm.step(state, {"v": value and sign * value})
        changes += [(t, row["alarm"], sign * row["value"]) for row in rows]
    assert changes == [(1, True, 80), (6, False, 70), (8, True, 90)]


@settings(derandomize=True)
@given(st.lists(st.tuples(st.integers(-5, 25), st.integers(1, 6)), min_size=1), st.integers(1, 4))
def test_gaps_agree_with_a_count_of_ticks(spans, at_least):
    events = [Event(start, start + length, {}) for start, length in spans]
    ticks = "".join("x" if any(e.start <= t < e.end for e in events) else "." for t in range(20))
    gaps = list(library.Gaps(at_least).compute_result(events, Window(0, 20)))
    assert [gap.payload["duration"] for gap in gaps] == [len(run) for run in ticks.split("x") if len(run) >= at_least]
    assert all(ticks[gap.start : gap.end] == "." * int(gap.payload["duration"]) for gap in gaps)


def test_gaps_at_the_edges_and_on_a_timestamp_clock():
    events, window = [Event(2000, 3000, {}), Event(5500, 6000, {})], Window(0, INFINITY, 1000)
    inner = Event(3000, 5500, {"duration": 2.5})
    assert list(library.Gaps("2s", edges=False).compute_result(events, window)) == [inner]
    assert list(library.Gaps(timedelta(seconds=2)).compute_result(events, window)) == [
        Event(0, 2000, {"duration": 2}),
        inner,
        Event(6000, INFINITY, {"duration": None}),
    ]


@pytest.mark.parametrize(
    ("at_least", "ticks_per_second", "message"),
    [("5s", None, "clock is an integer"), (5, 1000, "needs a unit"), ("1us", 1000, "finer than")],
)
def test_a_duration_must_suit_the_clock(at_least, ticks_per_second, message):
    with pytest.raises(udm.ModuleError, match=message):
        list(library.Gaps(at_least).compute_result(points([1]), Window(0, 10, ticks_per_second)))


@pytest.mark.parametrize(
    ("prices", "params", "breakouts"),
    [
        pytest.param([110, 100, 108, 101, 108, 109, 115], {}, [5], id="once, above the peak"),
        pytest.param([110, 100, 103, 102, 108, None, nan, 0, 101, 102, 101, 109], {}, [11], id="noise"),
        pytest.param([110, 100, 105, 100, 106], {}, [4], id="exactly the swing"),
        pytest.param([110, 100, 108, 100, 107, 100, 107.5], {}, [6], id="triple bottom"),
        pytest.param([110, 100, 108, 100, 110, 100, 111], {}, [4, 6], id="two that share a low"),
        pytest.param([110, 90, 108, 100, 110, 100, 111], {}, [6], id="after a near miss"),
        pytest.param([110, 100, 108, 101, 107], {}, [], id="no breakout"),
        pytest.param([110, 100, 108, 95, 109], {}, [], id="unequal lows"),
        pytest.param([100, 108, 101, 109], {}, [], id="no fall into it"),
        pytest.param([110, 100, 102, 100, 109], {}, [], id="shallow peak"),
        pytest.param([110, 100, 108, 101, 109], {"within": 3}, [4], id="in time"),
        pytest.param([110, 100, 108, 101, 109], {"within": 2}, [], id="too slow"),
    ],
)
def test_double_bottom(prices, params, breakouts):
    found = library.DoubleBottom("v", **params).compute_result(points(prices), Window(0, 20))
    assert [event.start for event in found] == breakouts


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("time_weighted_average", {"over": "coverd"}, "Did you mean 'covered'"),
        ("top_k", {"k": 0, "by": "v"}, "`k` must be a whole number"),
        ("top_k", {"k": 1, "by": "v", "smallest": "no"}, "True or False"),
        ("m4", {"column": 3}, "name of a column"),
        ("time_in_state", {"column": "share"}, "Rename"),
        ("threshold_alarm", {"column": "v", "trigger": 1, "clear": 1}, "must differ"),
        ("threshold_alarm", {"column": "v", "trigger": nan, "clear": 1}, "finite number"),
        ("gaps", {"at_least": "-5m"}, "longer than zero"),
        ("gaps", {"at_least": "soon"}, "`at_least`: 'soon' is not a duration"),
        ("gaps", {"at_least": 1.5}, "whole number"),
        ("double_bottom", {"column": "v", "swing": 0}, "above zero"),
        ("double_bottom", {"column": "v", "tolerance": -1}, "zero or more"),
    ],
)
def test_bad_parameters(name, params, message):
    with pytest.raises(udm.ModuleError, match=message):
        load(f"{name}@1.0", params, None)


NUMBERS = st.integers(0, 3).map(float) | st.floats(-1e9, 1e9) | st.sampled_from([nan, inf, -inf])
PAYLOADS = {"v": NUMBERS | st.none(), "other": st.integers()}
POSITIVE = st.floats(0.01, 1e6) | st.none()
CHECKS = {
    "median": ({}, NUMBERS),
    "approx_count_distinct": ({"precision": 7}, st.text()),
    "approx_quantile": ({"q": [0, 0.3, 1]}, NUMBERS),
    "ohlc": ({}, NUMBERS),
    "vwap": ({}, st.tuples(POSITIVE, POSITIVE)),
    "time_weighted_average": ({"over": "covered"}, NUMBERS),
    "top_k": ({"k": 2, "by": "v"}, PAYLOADS),
    "m4": ({"column": "v"}, PAYLOADS),
    "time_in_state": ({"column": "v"}, PAYLOADS),
    "threshold_alarm": ({"column": "v", "trigger": 2, "clear": 1}, PAYLOADS),
    "gaps": ({"at_least": 2}, PAYLOADS),
    "double_bottom": (
        {"column": "v", "tolerance": 0.5},
        PAYLOADS | {"v": st.sampled_from([10, 11, 14, 18, None])},
    ),
}


def test_every_module_is_exported_described_and_checked():
    entries = udm.Repository().load_package("udm.library")
    assert {entry.name for entry in entries} == CHECKS.keys()
    assert {entry.target.__name__ for entry in entries} == set(library.__all__)
    assert all(entry.description for entry in entries)


@pytest.mark.parametrize("name", CHECKS)
def test_every_module_keeps_its_laws(name):
    params, values = CHECKS[name]
    module = load(f"{name}@1.0", params, None).module
    assert udm.testing.check(module, examples=25) is None
    assert udm.testing.check(module, values, clip="none", examples=50) is None
    if module.time_sensitive:
        assert udm.testing.check(module, values, window=OPEN, examples=25) is None
