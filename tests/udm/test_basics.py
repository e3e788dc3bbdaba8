import pickle
import subprocess
import sys
from datetime import timedelta
from itertools import permutations

import pandas as pd
import pytest

import udm
from udm.durations import nanoseconds
from udm.errors import suggest

KINDS = {name: getattr(udm, name) for name in udm.__all__ if name.endswith(("UDA", "UDO", "Scan"))}


def test_import_is_light_and_the_subpackages_are_lazy():
    script = """
import sys, udm
heavy = {"numba", "numpy", "pyarrow", "hypothesis", "temporal", "udm.library"} & set(sys.modules)
assert not heavy, heavy
assert udm.library.Median and not {"numba", "pyarrow", "temporal"} & set(sys.modules)
assert udm.testing.check and not hasattr(udm, "nothing")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_kinds_are_unrelated_and_flagged_as_they_are_named():
    assert len(KINDS) == 12
    assert not any(issubclass(a, b) for a, b in permutations(KINDS.values(), 2))
    for name, kind in KINDS.items():
        assert (kind.incremental, kind.time_sensitive) == ("Incremental" in name, "TimeSensitive" in name)


def test_events_and_windows_are_immutable():
    with pytest.raises(AttributeError):
        udm.Event(0, 1, None).end = 2
    with pytest.raises(AttributeError):
        udm.Window(0, 1).end = 2


@pytest.mark.parametrize("kind", [udm.TemporalError, udm.ModuleError, udm.RepositoryError])
def test_errors_pickle(kind):
    error = pickle.loads(pickle.dumps(kind("why")))
    assert (type(error), str(error)) == (kind, "why")


def test_suggest_ignores_case_and_stays_silent_when_nothing_is_near():
    assert suggest("FARE", ["tip", "Fares"]) == " Did you mean 'Fares'?"
    assert suggest("zone", ["tip", "fare"]) == ""


@pytest.mark.parametrize(
    ("duration", "expected"),
    [
        ("7ns", 7),
        ("3us", 3000),
        ("0.1ms", 10**5),
        ("1.5 Seconds", 15 * 10**8),
        ("1h30m", 5400 * 10**9),
        (" -1 hour 30 min ", -5400 * 10**9),
        ("1w1d", 8 * 86_400 * 10**9),
        ("0s", 0),
        ("100000d1ns", 100_000 * 86_400 * 10**9 + 1),
        (timedelta(days=-1, microseconds=1), -86_400 * 10**9 + 1000),
        (pd.Timedelta(-1001, "ns"), -1001),
    ],
)
def test_durations(duration, expected):
    assert nanoseconds(duration) == expected


@pytest.mark.parametrize(
    ("duration", "message"),
    [
        *[(text, "not a duration") for text in ["", "5", "m", "1h30", "1h-5m", "--1s", "1..5s", 5, None]],
        *[(text, "no fixed length") for text in ["1mo", "1M", "2 years"]],
        ("5 minuts", "Did you mean 'minutes'"),
        ("0.5ns", "whole number of nanoseconds"),
    ],
)
def test_bad_durations(duration, message):
    with pytest.raises(udm.TemporalError, match=message):
        nanoseconds(duration)
