import datetime

import pytest

import temporal as tp
from temporal import agg
from tests import oracle

START = datetime.datetime(2025, 1, 1)
BAD = datetime.datetime(2099, 1, 1)
pytestmark = pytest.mark.filterwarnings("ignore:.*implausibly far ahead")


def minutes(first, stop, since=START):
    return [since + datetime.timedelta(minutes=n) for n in range(first, stop)]


def source_after(times, size, source=None, **options):
    source = source or tp.points("a", time="t", lateness="1m")
    engine = tp.Engine()
    for first in range(0, len(times), size):
        saved, engine = engine.snapshot(), tp.Engine()
        engine.start(source, name="q")
        engine.restore(saved)
        engine.push("a", [{"t": t, "p": n % 2} for n, t in enumerate(times[first : first + size], first)], **options)
    return engine.stats()["sources"]["a"]


@pytest.mark.parametrize("size", [1, 7, 100])
@pytest.mark.parametrize("options", [{}, {"progress_by": "p", "idle": "1h"}], ids=["plain", "partitions"])
def test_a_stray_time_moves_no_clock(size, options):
    with pytest.warns(tp.TemporalWarning, match="2099"):
        found = source_after([START, BAD, *minutes(1, 30)], size, tp.points("a", "t", lateness="1m", **options))
    assert (found["late"], found["events_out"]) == (0, 31)
    assert found["cti"] == minutes(27 if options else 28, 29)[0]


@pytest.mark.parametrize("size", [1, 4, 100])
def test_ten_rows_confirm_a_jump_but_not_a_stray_among_them(size):
    later = minutes(0, 11, datetime.datetime(2027, 6, 1))
    assert source_after([START, *later[:10]], size)["cti"] < START
    assert source_after([START, *later], size)["cti"] == later[9]
    assert source_after([START, BAD, *later[:10]], size)["cti"] == later[8]


def test_a_sparse_feed_waits_only_once():
    months = [START + datetime.timedelta(days=30 * n) for n in range(13)]
    assert source_after(months, 1)["cti"] == months[-1] - datetime.timedelta(minutes=1)


def test_a_stray_in_a_backfill_moves_no_clock():
    assert source_after([BAD, *reversed(minutes(0, 30))], 100, backfill=True)["cti"] == minutes(28, 29)[0]


def test_a_stray_moves_no_watermark():
    engine = tp.Engine()
    query = engine.start(tp.points("a", time="t").window(tp.Tumbling("1h")).aggregate(n=agg.count()), "speculative")
    engine.push("a", [{"t": START}, {"t": BAD}])
    assert not query.read()


@pytest.mark.parametrize("kind", ["points", "changes"])
@pytest.mark.parametrize("size", [1, 5, 100])
def test_integer_strays_agree_with_the_oracle(kind, size):
    times = [0, 3, 10**9, 2, 5, 4, 6, *range(10**8, 10**8 + 12), 7, 10**12, 10**8 + 20, 10**17, 10**8 + 19]

    def built(api):
        source = api.points("a", time="t", lateness=2) if kind == "points" else api.changes("a", lateness=2)
        return source, [{"t": t} if kind == "points" else api.Insert(t, t + 1, {"t": t}) for t in times]

    (source, items), (reference, known) = built(tp), built(oracle)
    engine, expected = tp.Engine(), oracle.Run(reference)
    engine.start(source)
    for first in range(0, len(times), size):
        engine.push("a", items[first : first + size])
        expected.push("a", known[first : first + size])
        found, wanted = engine.stats()["sources"]["a"], expected.ingresses["a"]
        assert (found["cti"], found["late"]) == (wanted.cti, len(wanted.reports))


def test_a_late_starter_does_not_wait_for_a_stray_time():
    source, engine = tp.points("a", time="t", lateness=0), tp.Engine()
    engine.start(source)
    engine.push("a", [{"t": time} for time in (START, BAD, *minutes(1, 3))])
    query = engine.start(source.window(tp.Tumbling("5m")).aggregate(n=agg.count()))
    engine.push("a", [{"t": time} for time in minutes(3, 11)])
    assert tp.history(query.read())["n"].to_pylist() == [5]
