import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

import temporal as tp
from temporal import agg

PERIODS = {
    "day": lambda time: time.date(),
    "week": lambda time: time.isocalendar()[:2],
    "month": lambda time: (time.year, time.month),
    "quarter": lambda time: (time.year, (time.month - 1) // 3),
    "year": lambda time: time.year,
}


def counted(window):
    return tp.points("s", time="t", lateness=0).window(window).aggregate(n=agg.count())


def spans(window, *times):
    rows = tp.evaluate(counted(window), [{"t": datetime.fromisoformat(time)} for time in times]).to_pylist()
    return [tuple(row[name].astimezone(UTC).isoformat()[:16] for name in ("_start", "_end")) for row in rows]


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("zone", ["Europe/Berlin", "Australia/Lord_Howe", "Pacific/Apia", "America/Sao_Paulo"])
@pytest.mark.parametrize("unit", PERIODS)
def test_windows_are_the_local_periods(unit, zone, optimize):
    rng, period = random.Random(unit + zone), PERIODS[unit]
    around = [datetime(year, 11, 1, tzinfo=UTC) for year in (1965, 2011, 2060)]
    times = sorted(time + timedelta(minutes=rng.randrange(200_000)) for time in around for _ in range(300))
    feed = ([{"t": time} for time in times[first : first + 100]] for first in range(0, len(times), 100))
    rows = tp.history(tp.run(counted(tp.Calendar(unit, zone)), feed, optimize=optimize)).to_pylist()

    def local(time):
        return period(time.astimezone(ZoneInfo(zone)))

    assert {local(row["_start"]): row["n"] for row in rows} == Counter(map(local, times))
    tick = timedelta(microseconds=1)
    for row in rows:
        start, end = row["_start"].astimezone(UTC), row["_end"].astimezone(UTC)
        assert local(start - tick) != local(start) == local(end - tick) != local(end)


def test_a_bound_in_a_gap_moves_to_its_end_and_a_repeated_one_comes_first():
    window = tp.Calendar("day", "Europe/Berlin", offset="2h30m")
    assert spans(window, "2024-03-31T12:00Z") == [("2024-03-31T01:00", "2024-04-01T00:30")]
    assert spans(window, "2024-10-27T01:15Z") == [("2024-10-27T00:30", "2024-10-28T01:30")]


def test_empty_months_are_filled():
    times = [datetime(2024, month, 5) for month in (1, 4)]
    filled = tp.evaluate(counted(tp.Calendar("month")).fill(0), [{"t": time} for time in times])
    assert [(row["_start"].month, row["n"]) for row in filled.to_pylist()] == [(1, 1), (2, 0), (3, 0), (4, 1)]


def test_a_band_takes_times_of_the_streams_own_kind():
    band = tp.Band("2024-01-01T00:00Z", datetime(2024, 1, 2, tzinfo=UTC))
    assert spans(band, "2024-01-01T05:00Z", "2024-01-02T00:00Z") == [("2024-01-01T00:00", "2024-01-02T00:00")]


@pytest.mark.parametrize("window", [tp.Calendar("day"), tp.Band("2024-01-01", "2024-02-01")])
def test_an_integer_clock_has_no_dates(window):
    with pytest.raises(tp.QueryError, match="Mixed clocks"):
        tp.evaluate(counted(window), [{"t": 1}])
