from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import temporal as tp
from tests.temporal.support import INTERVALS, POINTS, at, counted, quiet, refused, rows, started

NOON = datetime(2024, 1, 1, 12)
NOON_UTC = NOON.replace(tzinfo=UTC)
EPOCH_NOON = 1_704_110_400
FINE = pd.Timestamp("2024-01-01 12:00:00.000000001")
BERLIN = {"timezone": "Europe/Berlin"}
LAST = 2**63 - 3


def read(*times, **options):
    return tp.evaluate(tp.points("s", time="t", **options), at(*times))


@pytest.mark.parametrize(
    ("time", "options", "start", "zone"),
    [
        (NOON, {}, NOON, None),
        (NOON_UTC, {}, NOON_UTC, "UTC"),
        (NOON, BERLIN, NOON_UTC - timedelta(hours=1), "Europe/Berlin"),
        (NOON_UTC, BERLIN, NOON_UTC, "Europe/Berlin"),
        (date(2024, 1, 1), {}, datetime(2024, 1, 1), None),
        (np.datetime64("2024-01-01T12:00"), {}, NOON, None),
        ("2024-01-01T12:00:00", {}, NOON, None),
        ("2024-01-01 14:00+02:00", {}, NOON_UTC, "UTC"),
        (EPOCH_NOON, {"unit": "s"}, NOON_UTC, "UTC"),
        (EPOCH_NOON * 1000 + 5, {"unit": "ms"}, NOON_UTC + timedelta(milliseconds=5), "UTC"),
        (EPOCH_NOON + 0.25, {"unit": "s"}, NOON_UTC + timedelta(milliseconds=250), "UTC"),
        (-0.25, {"unit": "s"}, datetime(1969, 12, 31, 23, 59, 59, 750_000, UTC), "UTC"),
        (NOON, {"schema": {"t": datetime}}, NOON, None),
        (NOON_UTC, {"schema": {"t": datetime}}, NOON_UTC, "UTC"),
        ("2024-01-01T12:00Z", {"schema": {"t": datetime}}, NOON_UTC, "UTC"),
        (EPOCH_NOON, {"schema": {"t": datetime}, "unit": "s"}, NOON_UTC, "UTC"),
    ],
)
def test_a_time_is_read_as_a_point_of_one_microsecond(time, options, start, zone):
    result = read(time, **options)
    assert rows(result)[0][:2] == (start, start + timedelta(microseconds=1))
    assert result["_start"].type == pa.timestamp("us", zone)


@pytest.mark.parametrize(
    ("time", "options"),
    [
        (FINE, {}),
        (FINE, {"schema": {"t": datetime}}),
        ("2024-01-01T12:00:00.000000001", {}),
        (FINE.value, {"unit": "ns"}),
        (Decimal(f"{EPOCH_NOON}.000000001"), {"unit": "s"}),
    ],
)
def test_nanoseconds_are_kept_on_request_and_never_lost_in_silence(time, options):
    assert read(time, resolution="ns", **options)["_start"][0].value == FINE.value
    with refused(tp.DataError, "Source 's'", "'t' has nanoseconds in row 0", "resolution='ns'"):
        read(time, **options)


def test_a_nanosecond_column_of_whole_microseconds_needs_no_option():
    table = pa.table({"t": pa.array([NOON], pa.timestamp("ns"))})
    assert tp.evaluate(POINTS, table)["_start"].to_pylist() == [NOON]


@pytest.mark.parametrize(
    ("times", "options", "phrases"),
    [
        ([NOON, NOON_UTC], {}, ["'t' mixes times with and without a time zone"]),
        ([NOON.date(), NOON], {}, ["'t' mixes dates and datetimes"]),
        ([1.5], {}, ["fractions, such as 1.5", "unit='s'"]),
        ([True], {}, ["'t' is bool", "integers or timestamps"]),
        (["noon"], {}, ["not ISO 8601", "'noon'"]),
        ([2**63], {}, [str(2**63), "64-bit"]),
        ([datetime(9999, 1, 1)], {"resolution": "ns"}, ["do not fit a clock of timestamps in ns"]),
        ([datetime(2024, 3, 31, 2, 30)], BERLIN, ["daylight saving", "offsets"]),
        ([datetime(2024, 10, 27, 2, 30)], BERLIN, ["daylight saving", "offsets"]),
    ],
)
def test_unreadable_times_are_refused_with_the_cause(times, options, phrases):
    with refused(tp.DataError, *phrases):
        read(*times, **options)


@pytest.mark.parametrize(("first", "second"), [(1, NOON), (NOON, 1), (NOON, NOON_UTC), (NOON_UTC, NOON)])
def test_a_source_keeps_the_clock_that_it_began_with(first, second):
    engine, _ = started(POINTS)
    engine.push("s", at(first))
    with refused(tp.DataError, "mixed clocks", "'t'"):
        engine.push("s", at(second))
    with refused(tp.DataError, "mixed clocks", "CTI"):
        engine.advance("s", second)


@pytest.mark.parametrize(("time", "size", "mend"), [(1, "5m", "whole number"), (NOON, 5, "such as '5m'")])
def test_a_window_must_be_on_the_clock_of_its_stream(time, size, mend):
    with refused(tp.QueryError, "Mixed clocks", mend):
        tp.evaluate(counted(POINTS, tp.Tumbling(size)), at(time))


def test_a_duration_finer_than_the_clock_is_refused():
    with refused(tp.QueryError, "1ns, finer than the clock", "resolution='ns'"):
        tp.evaluate(POINTS.shift_time("1ns"), at(NOON))


@pytest.mark.parametrize("one", [NOON + timedelta(hours=1), "2024-01-01T13:00", pd.Timestamp("2024-01-01 13:00")])
def test_advancing_to_a_datetime_closes_windows(one):
    engine, query = started(counted(POINTS, tp.Tumbling("1h")))
    engine.push("s", at(NOON, NOON + timedelta(minutes=59)))
    engine.advance("s", one)
    end = NOON + timedelta(hours=1)
    assert list(query.read()) == [tp.Insert(NOON, end, {"n": 2}), tp.Cti(end)]


def test_an_interval_whose_first_ends_are_all_open_takes_closed_ones_later():
    later = NOON_UTC + timedelta(hours=1)
    result = tp.evaluate(INTERVALS.select(), [[{"a": NOON_UTC, "b": None}], [{"a": NOON_UTC, "b": later}]])
    assert rows(result) == [(NOON_UTC, None), (NOON_UTC, later)]


def test_times_at_both_ends_of_the_clock_are_ordinary():
    assert rows(tp.evaluate(POINTS.select(), at(LAST, -LAST))) == [(-LAST, 1 - LAST), (LAST, LAST + 1)]


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("spec", [tp.Tumbling(10), tp.Hopping(20, 10), tp.Snapshot(), tp.Count(1)], ids=str)
def test_windows_near_the_ends_of_the_clock_are_like_any_others(spec, optimize):
    far = LAST // 10 * 10 - 100
    near_zero = rows(tp.evaluate(counted(POINTS, spec), at(0)))
    expected = [(start + shift, end + shift, n) for shift in (-far, far) for start, end, n in near_zero]
    assert rows(tp.evaluate(counted(POINTS, spec), at(-far, far), optimize=optimize)) == expected


@pytest.mark.parametrize(
    ("stream", "time"),
    [
        (POINTS.shift_time(10), LAST),
        (POINTS.shift_time(-10), -LAST),
        (POINTS.with_duration(10), LAST),
        (counted(POINTS, tp.Tumbling(1000)), LAST),
        (counted(POINTS, tp.Tumbling(1000)), -LAST),
    ],
)
def test_a_lifetime_that_would_leave_the_clock_is_an_error(stream, time):
    with refused(tp.DataError, "64-bit"):
        tp.evaluate(stream, at(time))


@quiet
def test_the_two_infinities_are_not_event_times():
    assert rows(tp.evaluate(POINTS.select(), at(2**63 - 1, -(2**63), 0))) == [(0, 1)]


def test_an_open_end_stays_open_when_it_is_shifted():
    assert rows(tp.evaluate(INTERVALS.select().shift_time(-5), [{"a": 1, "b": None}])) == [(-4, None)]


@pytest.mark.parametrize("nothing", [float("nan"), pd.NaT, pd.NA, np.datetime64("NaT")], ids=repr)
def test_a_missing_time_does_not_pass_for_the_end_of_time(nothing):
    engine, _ = started(tp.changes("s"))
    with refused(tp.DataError, "no time", "Only None ends a source"):
        engine.advance("s", nothing)
    with refused(tp.DataError, "no time"):
        engine.push("s", tp.Cti(nothing))


def test_milliseconds_read_as_seconds_point_at_the_unit():
    engine, query = started(tp.points("s", time="t", unit="s"))
    engine.push("s", at(EPOCH_NOON * 1000))
    with refused(tp.DataError, "9999", "unit="):
        list(query.read())
