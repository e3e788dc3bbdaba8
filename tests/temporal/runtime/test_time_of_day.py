"""A time that is given as a date column and a time column."""

import datetime as dt

import pyarrow as pa
import pytest

import temporal as tp
from temporal import agg
from temporal.hosting import at_time_of_day

DAY = dt.date(2023, 6, 14)


def joined(times, dates=None):
    dates = pa.array([DAY] * len(times)) if dates is None else dates
    return [time and time.isoformat() for time in at_time_of_day("Time", dates, pa.array(times)).to_pylist()]


@pytest.mark.parametrize(
    ("time", "expected"),
    [
        *((each, "14T09:15:00") for each in ("09:15:00", " 9:15 ", "0915", "915", "091500", 915, 91500, 915.0)),
        *((each, "14T09:15:00") for each in (dt.time(9, 15), dt.timedelta(minutes=555), "9:15 a.m.")),
        ("09:15:00.250", "14T09:15:00.250000"),
        ("9:15 PM", "14T21:15:00"),
        ("9pm", "14T21:00:00"),
        ("12:05 AM", "14T00:05:00"),
        ("12:05 PM", "14T12:05:00"),
        (0, "14T00:00:00"),
        (45, "14T00:45:00"),
        ("24:00", "15T00:00:00"),
        (2400, "15T00:00:00"),
        *((each, "14T09:15:00+00:00") for each in ("09:15Z", "0915 UTC", "11:15:00+02:00", "0345-0530")),
    ],
)
def test_spellings(time, expected):
    assert joined([time]) == [f"2023-06-{expected}"]


@pytest.mark.parametrize(
    "times",
    [
        ["noon"],
        ["24:01"],
        ["9:60"],
        ["13:00 PM"],
        [975],
        [-915],
        [9.5],
        [9],
        [91500, 1500],
        ["09:15 CST"],
        [True],
        ["09:15Z", "09:16"],
        [dt.timedelta(days=2)],
        ["9.15"],
    ],
    ids=str,
)
def test_what_is_ambiguous_or_no_time_is_refused(times):
    with pytest.raises(tp.DataError, match="'Time'"):
        joined(times)


def test_a_null_in_either_column_is_a_null_time():
    dates = pa.array(["2023-06-14", None, "2023-06-14", "2023-06-14"])
    assert joined(["9:15", "9:15", None, ""], dates) == ["2023-06-14T09:15:00", None, None, None]


def test_timestamps_that_show_the_time_of_day_are_the_instants():
    twice = pa.array([1698539400, 1698543000], pa.timestamp("s", "Europe/Berlin"))
    assert joined(["02:30", "02:30"], twice) == ["2023-10-29T02:30:00+02:00", "2023-10-29T02:30:00+01:00"]
    assert joined(["02:30+02", "02:30+01"], twice) == ["2023-10-29T00:30:00+00:00", "2023-10-29T01:30:00+00:00"]
    with pytest.raises(tp.DataError, match="another time of day"):
        joined(["02:30", "04:00"], twice)


def test_a_zoned_midnight_is_a_local_date():
    midnight = pa.array([1698530400], pa.timestamp("s", "Europe/Berlin"))
    assert joined(["12:00"], midnight) == ["2023-10-29T12:00:00+01:00"]


@pytest.mark.parametrize("schema", [None, {"Date": dt.date, "Time": str, "v": int}])
@pytest.mark.parametrize("zone", ["", "Z"])
def test_windows_follow_the_time_of_day(schema, zone):
    rows = [{"Date": "2023-06-14", "Time": time + zone, "v": 2} for time in ("09:15", "09:45", "10:15")]
    query = tp.points("a", time=["Date", "Time"], schema=schema).window(tp.Tumbling("1h")).aggregate(s=agg.sum("v"))
    assert tp.evaluate(query, rows)["s"].to_pylist() == [4, 2]


def test_a_start_and_an_end_may_share_their_date():
    shifts = tp.intervals("a", start=["day", "from"], end=["day", "to"], timezone="Europe/Berlin")
    result = tp.evaluate(shifts, [{"day": DAY, "from": 900, "to": 1730}, {"day": DAY, "from": 1000, "to": None}])
    assert [end and f"{end:%R%z}" for end in result["_end"].to_pylist()] == ["17:30+0200", None]


@pytest.mark.parametrize("time", [[], ["a", "a"], ["a", "b", "c"], ["a", 1]], ids=str)
def test_a_time_is_one_column_or_two(time):
    with pytest.raises(tp.QueryError, match="time takes"):
        tp.points("a", time=time)


@pytest.mark.parametrize("spec", [tp.Tumbling("1h"), tp.Hopping("2d", "12h"), tp.Session("30m"), tp.Trailing("1h")])
@pytest.mark.parametrize("date", [DAY, "2023-06-14"])
@pytest.mark.parametrize("schema", [False, True])
def test_hours_of_bare_dates_are_refused_with_the_mend(spec, date, schema):
    row = {"Date": date, "n": "1200", "Time": "09:15"}
    dates = tp.points("a", time="Date", schema={name: type(value) for name, value in row.items()} if schema else None)
    with pytest.raises(tp.QueryError, match=r"time=\['Date', 'Time'\]"):
        tp.evaluate(dates.window(spec).aggregate(n=agg.count()), [row])


def test_hours_of_bare_dates_stop_only_their_own_query():
    engine, dates = tp.Engine(), tp.points("a", time="Date")
    days, hours = (dates.window(tp.Tumbling(size)).aggregate(n=agg.count()) for size in ("1d", "1h"))
    queries = engine.start(days), engine.start(hours)
    engine.push("a", [{"Date": DAY}])
    assert queries[0].error is None
    assert "time=['Date', ...]" in str(queries[1].error)
    with pytest.raises(tp.QueryError, match="only dates"):
        engine.start(hours)


def test_dates_that_meet_times_may_have_hours():
    rates = tp.edges("rates", time="day").select("rate")
    query = tp.points("a", time="t").join(rates).window(tp.Tumbling("1h")).aggregate(n=agg.sum("rate"))
    inputs = {"rates": [{"day": DAY, "rate": 2}], "a": [{"t": "2023-06-14 09:15"}]}
    assert tp.evaluate(query, inputs)["n"].to_pylist() == [2]


@pytest.mark.parametrize("times", [(91500, 1500), (1500, 91500)])
def test_digits_are_judged_by_those_of_earlier_pushes_too(times):
    stream, first, second = tp.points("a", time=["Date", "Time"]), tp.Engine(), tp.Engine()
    first.start(stream)
    first.push("a", [{"Date": DAY, "Time": times[0]}])
    second.start(stream)
    second.restore(first.snapshot())
    for engine in (first, second):
        with pytest.raises(tp.DataError, match="'1500', which could be HHMM, or HHMMSS"):
            engine.push("a", [{"Date": DAY, "Time": times[1]}])
