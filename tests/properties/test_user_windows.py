"""Users' window types, context-free and context-aware, under every kind of module and every policy."""

import itertools

import pytest

from temporal.operators.windows import slicing
from temporal.operators.windows.assigners import timetable
from tests.properties.harness import assert_matches_oracle
from tests.properties.test_more_windows import LISTED, TIME_INSENSITIVE, TIME_SENSITIVE, TOTALS

CONTEXT_FREE = ["Rota", "ToDate()", "Seasons", "Seasons, last_end=udm.INFINITY", "Rota, period=2, pattern=[(0, 5)]"]
CONTEXT_AWARE = ["Frames", "Aftermath()", "Prelude", "Pairs", "Crowded"]
WINDOWS = CONTEXT_FREE + CONTEXT_AWARE


def for_both_kinds(cases):
    """Each case with one type of each kind, taking the types in turn."""
    kinds = CONTEXT_FREE, CONTEXT_AWARE
    return [pair for types in kinds for pair in zip(itertools.cycle(types), cases)]


@pytest.mark.parametrize("window", WINDOWS)
def test_built_in_aggregates(window):
    aggregates = 'n=agg.count(), s=agg.sum("x"), hi=agg.max("v"), f=agg.first("v")'
    assert_matches_oracle(f'a.group_by("k").window({window}).aggregate({aggregates})', examples=9)


@pytest.mark.parametrize("window", WINDOWS)
def test_append_only_input(window):
    assert_matches_oracle(f'a.group_by("k").window({window}).{TOTALS}', examples=6, kinds=("points", "intervals"))


@pytest.mark.parametrize("members", ["start", "end"])
@pytest.mark.parametrize("window", WINDOWS)
def test_members(window, members):
    assert_matches_oracle(f'a.group_by("k").window({window}, members="{members}").{TOTALS}', examples=3)


@pytest.mark.parametrize(("window", "body"), for_both_kinds(TIME_INSENSITIVE))
def test_time_insensitive_module(window, body):
    assert_matches_oracle(f'a.group_by("k").window({window}).{body}', examples=3)


@pytest.mark.parametrize(("window", "case"), for_both_kinds(TIME_SENSITIVE * 2))
def test_time_sensitive_module(window, case):
    clip, timestamps, body = case
    query = f'a.group_by("k").window({window}, clip="{clip}", timestamps="{timestamps}").{body}'
    assert_matches_oracle(query, examples=4)


@pytest.mark.parametrize("window", ["Rota", *CONTEXT_AWARE])
def test_expiring_keys(window):
    assert_matches_oracle(f'a.group_by("k", expire=2).window({window}).{TOTALS}', examples=6)


@pytest.mark.parametrize(
    "query",
    [
        f'a.window(Frames, order_by="x").{LISTED}',
        f'a.window(Frames, timestamps="end").{TOTALS}',
        f'a.window(ToDate, timestamps="end").{TOTALS}',
        f'a.group_by("k").window(ToDate).{TOTALS}.window(Crowded).{TOTALS}',
        f'a.group_by("k").window(Frames).{TOTALS}.window(Rota).{TOTALS}',
    ],
)
def test_plan(query):
    assert_matches_oracle(query, examples=6)


@pytest.mark.parametrize("window", CONTEXT_FREE)
def test_a_short_memory_for_spans_and_eager_parking_change_no_result(window, monkeypatch):
    monkeypatch.setattr(timetable, "READ_AHEAD", 1)
    monkeypatch.setattr(timetable, "KEPT_BEHIND", 0)
    monkeypatch.setattr(slicing, "PARK_FROM", 1)
    monkeypatch.setattr(slicing, "PARK_FOR_STEPS", 0)
    assert_matches_oracle(f"a.window({window}).{TOTALS}", examples=5)
