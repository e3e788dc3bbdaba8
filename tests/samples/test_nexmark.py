import functools

import duckdb
import pytest

import temporal as tp
from tests.samples.scripts import load_sample

SAMPLE = load_sample("nexmark")
FEEDS = SAMPLE["generate"](people=150, seconds=40)

# Each gives the start of a result, and then its payload.
IN_SQL = {
    "Q3, local items": """
        SELECT auctions.time, name, city, state, auction FROM auctions JOIN people ON seller = person
        WHERE category = 10 AND state IN ('OR', 'ID', 'CA')""",
    "Q4, average closing prices": """
        WITH winners AS (
            SELECT auction, category, expires, max(price) AS price FROM auctions JOIN bids USING (auction)
            WHERE bids.time >= auctions.time AND bids.time < expires GROUP BY ALL
        )
        SELECT DISTINCT expires - INTERVAL 1 MICROSECOND, category,
            count(*) OVER so_far, avg(price) OVER so_far
        FROM winners WINDOW so_far AS (PARTITION BY category ORDER BY expires)""",
    "Q5, hot items": """
        WITH counts AS (
            SELECT time_bucket(INTERVAL 2 SECOND, time) + to_seconds(2 * hops) AS closes,
                auction, count(*) AS n
            FROM bids, range(1, 6) AS ahead(hops) GROUP BY ALL
        )
        SELECT closes - INTERVAL 1 MICROSECOND, auction, n FROM counts
        QUALIFY n = max(n) OVER (PARTITION BY closes)""",
    "Q7, highest bids": """
        SELECT time, auction, bidder, price FROM bids
        QUALIFY price = max(price) OVER (PARTITION BY time_bucket(INTERVAL 10 SECOND, time))""",
    "Q8, new sellers": """
        SELECT people.time, person, name, count(*) FROM people JOIN auctions ON seller = person
        WHERE time_bucket(INTERVAL 10 SECOND, people.time) = time_bucket(INTERVAL 10 SECOND, auctions.time)
        GROUP BY ALL""",
}


def in_duckdb(name, feeds):
    with duckdb.connect() as database:
        for source, rows in feeds.items():
            database.register(source, rows)
        return database.sql(IN_SQL[name]).fetchall()


def assert_equals_sql(results, name):
    expected = sorted(in_duckdb(name, FEEDS))
    actual = sorted(tuple(row.values()) for row in results.drop_columns("_end").to_pylist())
    assert expected
    assert [row[:-1] for row in actual] == [row[:-1] for row in expected]
    assert [row[-1] for row in actual] == pytest.approx([row[-1] for row in expected], rel=1e-9)


@functools.cache
def live(emit):
    return SAMPLE["run_live"](FEEDS, emit)


@pytest.mark.parametrize("name", SAMPLE["QUERIES"])
def test_the_history_equals_sql(name):
    assert_equals_sql(tp.evaluate(SAMPLE["QUERIES"][name], FEEDS), name)


@pytest.mark.parametrize("emit", ["final", "speculative", "eager"])
@pytest.mark.parametrize("name", SAMPLE["QUERIES"])
def test_a_live_run_equals_sql(name, emit):
    assert_equals_sql(live(emit)[name], name)


@pytest.mark.parametrize("source", FEEDS)
def test_the_live_feeds_are_complete_and_out_of_order(source):
    parts = [rows for name, rows in SAMPLE["deliveries"](FEEDS) if name == source]
    arrived = [time for rows in parts for time in rows["time"].to_pylist()]
    assert arrived != sorted(arrived) == FEEDS[source]["time"].to_pylist()


def test_it_prints_how_many_results_each_query_has(capsys):
    SAMPLE["main"]()
    printed, feeds = capsys.readouterr().out, SAMPLE["generate"]()
    for name in IN_SQL:
        assert f"{name}: {len(in_duckdb(name, feeds)):,} results" in printed
