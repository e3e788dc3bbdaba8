"""The property tests' queries on Spark: around a change of the clocks, with keys and payloads of each of its types."""

import itertools
import math
import random
import re
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest

import temporal as tp
from adapters import spark
from adapters.spark.types import arrow_zone
from temporal.model.time import Duration
from temporal.query.nodes import replace_all
from temporal.query.stream import plan_of
from tests.adapters.queries import multiset
from tests.properties import (
    test_more_windows,
    test_patterns,
    test_sequences,
    test_two_streams,
    test_windows,
)
from tests.properties.harness import EXAMPLES
from tests.properties.scenarios import build

pytestmark = [
    pytest.mark.xdist_group("spark"),
    pytest.mark.filterwarnings("ignore::temporal.TemporalWarning", "ignore:PySpark does not yet fully support"),
]

TICK = timedelta(minutes=10)
# Each session zone with Arrow's name for it, and an hour in UTC and on the wall at which its clocks change.
ZONES = [
    ("PST", "America/Los_Angeles", datetime(2024, 11, 3, 9), datetime(2024, 3, 10, 2)),
    ("Australia/Lord_Howe", "Australia/Lord_Howe", datetime(2024, 4, 6, 15), datetime(2024, 10, 6, 2)),
    ("GMT+5:45", "+05:45", datetime(1970, 1, 1), datetime(1582, 10, 10)),
]
KEYS = [
    pa.array([True, False]),
    *(pa.array([-(2 ** (kind.bit_width - 1)), 7], kind) for kind in (pa.int8(), pa.int16(), pa.int32(), pa.int64())),
    *(pa.array([0.0, -0.0, math.nan, 1.5], kind) for kind in (pa.float32(), pa.float64())),
    pa.array([Decimal("1.50"), Decimal(-(10**30))], pa.decimal128(38, 2)),
    pa.array(["a", "A", "a ", "", "Zürich"]),
    pa.array([b"", b"\0", b"\xff"]),
    pa.array([date(1582, 10, 10), date(2024, 2, 29)]),
    pa.array([datetime(2024, 3, 10, 2, 30), datetime(2024, 3, 10, 3, 30)]),
    pa.array([datetime(2024, 11, 3, 8, 30, tzinfo=UTC), datetime(2024, 11, 3, 9, 30, tzinfo=UTC)]),
    pa.array([timedelta(microseconds=-1), timedelta(days=400)]),
    pa.array([[1, None], [], [1]]),
    pa.array([{"a.b": 1, "at": datetime(2024, 11, 3, 9, 30, tzinfo=UTC)}, {"a.b": None, "at": None}]),
]
TOTALS = 'aggregate(n=agg.count(), s=agg.sum("v"), hi=agg.max("x"))'
QUERIES = [
    *(f'a.group_by("k").window({window}).{TOTALS}' for window in test_windows.WINDOWS + test_more_windows.WINDOWS),
    *test_windows.PLANS,
    *test_more_windows.PLANS,
    *test_sequences.QUERIES,
    *test_sequences.SCANS,
    *test_two_streams.UNIONS,
    *test_two_streams.JOIN_PLANS,
    *test_two_streams.BAND_JOIN_PLANS,
    *test_two_streams.ASOF_JOINS,
    *test_two_streams.CLIPS,
    *test_patterns.QUERIES,
]


def table(draw, origin, zone, keys):
    starts = [origin + TICK * draw.randrange(-12, 12) for _ in range(40)]
    ends = [None if draw.random() < 0.1 else start + TICK * draw.randint(1, 8) for start in starts]
    places = [draw.choice([None, *range(len(keys))]) for _ in starts]
    columns = {name: pa.array(times, pa.timestamp("us", zone)) for name, times in (("t", starts), ("u", ends))}
    columns["k"] = keys.take(pa.array(places, pa.int64()))
    columns["v"] = [draw.choice([1, 2, 3, 0, -4, 7, None]) for _ in starts]
    columns["x"] = [draw.choice([1.0, -2.5, 0.5, None]) for _ in starts]
    return pa.table(columns | {"n": [draw.randrange(3) for _ in starts]})


def timed(part):
    if isinstance(part, tp.Hopping):
        return tp.Hopping(*map(timed, (part.size, part.hop, part.offset)))
    return Duration.of(part.amount * TICK, "a duration")


def trial(number):
    """A query on a timestamp clock, and its data. Those that do not fit these types are passed over."""
    draw, (session_zone, zone, instant, wall) = random.Random(number), ZONES[number % len(ZONES)]
    origin, kind = draw.choice([(instant, zone), (wall, None)])
    for text in draw.sample(QUERIES, len(QUERIES)):
        sources = {name: draw.choice([tp.points(name, time="t"), tp.intervals(name, "t", "u")]) for name in "ab"}
        stream = build(text, tp, **sources, lookup=tp.table("lookup"))
        query = tp.Stream(replace_all(plan_of(stream), (Duration, tp.Hopping), timed))
        names = set(re.findall(r"""(?<![\w"'])(?:a|b|lookup)(?![\w"'=])""", text))
        data = {name: table(draw, origin, kind, KEYS[number % len(KEYS)]) for name in sorted(names)}
        try:
            if '"k"' in text and len(tp.evaluate(query, data)):
                return session_zone, text, query, data
        except tp.TemporalError:
            continue
    raise AssertionError("no query fits")


@pytest.mark.parametrize("number", range(max(len(KEYS), math.ceil(48 * EXAMPLES))))
def test_spark_gives_the_answer_of_one_process(session, number):
    session_zone, text, query, data = trial(number)
    other = session.newSession()
    other.conf.set("spark.sql.session.timeZone", session_zone)
    frames = {name: spark.write(rows, other) for name, rows in data.items()}
    found = spark.evaluate(query, frames)
    other.conf.set("spark.sql.session.timeZone", "UTC")  # which PySpark's own `toArrow` must be able to read
    expected = tp.evaluate(query, data)
    assert multiset(found.toArrow().cast(expected.schema)) == multiset(expected), text


def test_every_zone_that_java_abbreviates_has_the_same_offsets(session):
    java = session.sparkContext._jvm.java.time
    spellings = [*java.ZoneId.SHORT_IDS, "Z", "UT", "+8", "-0830", "UTC+08:00:00", "Etc/GMT+8"]
    for spelling, seconds in itertools.product(spellings, (1_704_067_200, 1_719_792_000)):
        rules = java.ZoneId.of(spelling, java.ZoneId.SHORT_IDS).getRules()
        found = pa.scalar(seconds, pa.timestamp("s", arrow_zone(spelling))).as_py().utcoffset()
        assert found.total_seconds() == rules.getOffset(java.Instant.ofEpochSecond(seconds)).getTotalSeconds(), spelling
    with pytest.raises(tp.QueryError, match="Only Java knows"):
        arrow_zone("SystemV/AST4")
