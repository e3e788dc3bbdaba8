import duckdb
import pytest

from tests.samples.scripts import load_sample

# In epoch seconds. The last reading of each airport holds to the end of the last day.
DAILY_IN_SQL = """
WITH readings AS (
    SELECT origin, temp::DOUBLE AS temp, epoch(time_hour::TIMESTAMP)::BIGINT AS since
    FROM read_csv($path, all_varchar = true) WHERE temp <> 'NA'
), spells AS (
    SELECT *, lead(since) OVER (PARTITION BY origin ORDER BY since) AS until FROM readings
), days AS (
    SELECT unnest(range(min(since) // 86400, max(since) // 86400 + 1)) * 86400 AS midnight FROM readings
), pieces AS (
    SELECT *, least(coalesce(until, 1e12), midnight + 86400) - greatest(since, midnight) AS held
    FROM spells, days
)
SELECT origin, midnight, sum(temp * held) / sum(held), avg(temp), count(*)
FROM pieces WHERE held > 0 GROUP BY ALL ORDER BY origin, midnight
"""


@pytest.fixture(scope="module")
def sample():
    return load_sample("weather")


def test_every_day_equals_duckdb(sample):
    expected = duckdb.execute(DAILY_IN_SQL, {"path": str(sample["weather_file"]())}).fetchall()
    days = sample["daily_temperatures"]().sort_by([("origin", "ascending"), ("_start", "ascending")])

    assert len(days) == len(expected) == 3 * 364
    for day, (origin, midnight, *figures) in zip(days.to_pylist(), expected, strict=True):
        assert (day["origin"], day["_start"].timestamp()) == (origin, midnight)
        assert [day["weighted"], day["plain"], day["readings"]] == pytest.approx(figures, rel=1e-9)


def test_summary_shows_the_hottest_day(sample, capsys):
    sample["main"]()
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("1,092 daily mean temperatures")
    *day, weighted, plain = lines[3].split()
    assert day == ["2013-07-19", "LGA", "24"]
    assert [float(weighted), float(plain)] == pytest.approx([92.555] * 2, abs=0.006)  # it may round either way
