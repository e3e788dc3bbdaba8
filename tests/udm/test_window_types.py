"""The clock that window types get, and `check` on them."""

import itertools
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

import udm
from tests.properties.window_types import Aftermath, Crowded, Frames, Pairs, Prelude, Rota, Seasons, ToDate
from udm.testing import LawError, check


def test_the_clock_follows_the_wall_clock_of_its_zone():
    clock = udm.Clock(10**9, ZoneInfo("Europe/Berlin"))
    before, after = (clock.to_tick(datetime(2025, 3, day)) for day in (30, 31))
    assert after - before == clock.ticks("23h")
    assert clock.to_datetime(after + 999) == datetime(2025, 3, 30, 22, tzinfo=UTC)
    assert udm.Clock(10**6).to_datetime(-1) == datetime(1969, 12, 31, 23, 59, 59, 999_999)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: udm.Clock().ticks("1h"),
        lambda: udm.Clock().to_datetime(5),
        lambda: udm.Clock(10**6).ticks(5),
        lambda: udm.Clock(10**6).ticks("1ns"),
        lambda: udm.Clock(10**6).to_tick(datetime(2025, 1, 1, tzinfo=UTC)),
    ],
)
def test_the_clock_refuses_what_it_cannot_count(mistake):
    with pytest.raises(udm.ModuleError, match="clock"):
        mistake()


@pytest.mark.parametrize("window_type", [Rota, ToDate, Seasons, Frames, Aftermath, Prelude, Pairs, Crowded])
def test_a_sound_type_passes(window_type):
    assert check(window_type, examples=30) is None


class Drifting(udm.ContextFreeWindow):
    def spans(self, since, clock):
        return ((start, start + 5) for start in itertools.count(since, 5))


class Backwards(udm.ContextFreeWindow):
    def spans(self, since, clock):
        return [(100, 200), (0, 100)]


class HastyPairs(Pairs):
    settled = udm.ContextAwareWindow.settled


class HastyPrelude(Prelude):
    settled = udm.ContextAwareWindow.settled


class CarelessFrames(Frames):
    commutative = True


@pytest.mark.parametrize(
    ("window_type", "law"),
    [
        (Drifting, "since"),
        (Backwards, "spans"),
        (HastyPairs, "settled"),
        (HastyPrelude, "settled"),
        (CarelessFrames, "commutative"),
    ],
)
def test_a_broken_law_is_found(window_type, law):
    with pytest.raises(LawError, match=window_type.__name__) as caught:
        check(window_type)
    assert caught.value.law == law
