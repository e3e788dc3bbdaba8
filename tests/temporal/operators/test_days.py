import datetime
import random
from collections import Counter
from zoneinfo import ZoneInfo

import pytest

import temporal as tp
from temporal import agg

EPOCH = datetime.date(1970, 1, 1)
WINDOWS = {("1d", "1d"): (1, 1, 0), ("3d", "2d"): (3, 2, 0), ("1d", "1w"): (1, 7, 4), ("2w", "1w"): (14, 7, 4)}
WINDOWS |= {("7 days", "7d"): (7, 7, 0)}


@pytest.mark.parametrize("zone", ["America/Los_Angeles", "Asia/Kolkata", "UTC"])
@pytest.mark.parametrize("spelling", WINDOWS, ids="/".join)
@pytest.mark.parametrize(("emit", "optimize"), [("final", True), ("eager", True), ("final", False)])
def test_days_and_weeks_are_local(zone, spelling, emit, optimize):
    (size, hop, origin), chance = WINDOWS[spelling], random.Random(1)
    first = datetime.datetime(2021, 3, 1, tzinfo=datetime.UTC)
    times = sorted(first + datetime.timedelta(minutes=chance.randrange(60 * 24 * 30)) for _ in range(600))

    def midnight(day):
        return datetime.datetime.combine(EPOCH + datetime.timedelta(day), datetime.time(), ZoneInfo(zone))

    days = [(time.astimezone(ZoneInfo(zone)).date() - EPOCH).days for time in times]
    expected = Counter(start for day in days for start in range(day - size + 1, day + 1) if start % hop == origin)
    query = tp.points("a", time="t", timezone=zone, lateness=0).window(tp.Hopping(*spelling)).aggregate(n=agg.count())
    pushes = [[{"t": time} for time in part] for part in (times[:30], times[30:400], times[400:])]
    found = tp.history(tp.run(query, pushes, emit, optimize=optimize)).to_pylist()
    assert found == [{"_start": midnight(d), "_end": midnight(d + size), "n": n} for d, n in sorted(expected.items())]


@pytest.mark.parametrize("size", ["24h", datetime.timedelta(days=1)])
def test_hours_and_timedeltas_are_fixed_lengths_from_the_epoch(size):
    query = tp.points("a", time="t", timezone="America/Los_Angeles").window(tp.Tumbling(size)).aggregate(n=agg.count())
    assert [f"{start:%d %R}" for start in tp.evaluate(query, [{"t": "2021-02-09 15:10"}])["_start"].to_pylist()] == [
        "08 16:00"
    ]
    assert "Tumbling(24h)" in query.explain()
