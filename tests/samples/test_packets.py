from datetime import timedelta

import duckdb
import pytest

import temporal as tp
from tests.samples.scripts import load_sample

SAMPLE = load_sample("packets")
LINKS = SAMPLE["generate"](minutes=4, connections=1_000)

IN_SQL = {
    "PACKET_COUNTS": """
        SELECT date_trunc('minute', time) AS minute, count(*)
        FROM (FROM control UNION ALL FROM main1 UNION ALL FROM main2) GROUP BY minute ORDER BY minute""",
    "HANDSHAKE_COUNTS": """
        SELECT date_trunc('minute', answer.time) AS minute, count(*)
        FROM main1 syn JOIN main2 answer
          ON (syn.src_ip, syn.src_port, syn.dst_ip, syn.dst_port)
           = (answer.dst_ip, answer.dst_port, answer.src_ip, answer.src_port)
        WHERE syn.flag = 'SYN' AND answer.flag = 'SYN-ACK'
          AND answer.time > syn.time AND answer.time <= syn.time + INTERVAL 2 MINUTE
        GROUP BY minute ORDER BY minute""",
}


def expected(query):
    with duckdb.connect() as database:
        for link, packets in LINKS.items():
            database.register(link, packets)
        return database.sql(IN_SQL[query]).fetchall()


def counts(results):
    return [tuple(row.values()) for row in results.drop_columns("_end").to_pylist()]


def skew(*seconds):
    return {link: timedelta(seconds=behind) for link, behind in zip(LINKS, seconds, strict=True)}


@pytest.mark.parametrize("query", IN_SQL)
def test_the_history_equals_sql(query):
    assert counts(tp.evaluate(SAMPLE[query], LINKS)) == expected(query)


@pytest.mark.parametrize("query", IN_SQL)
@pytest.mark.parametrize("seconds", [(40, 0, 15), (0, 40, 1)], ids=["answers lag", "answers lead"])
def test_skew_does_not_change_the_results(query, seconds):
    results, _ = SAMPLE["monitor"](SAMPLE[query], LINKS, skew(*seconds))
    assert counts(results) == expected(query)


def test_the_count_keeps_windows_rather_than_packets():
    _, peak_state = SAMPLE["monitor"](SAMPLE["PACKET_COUNTS"], LINKS)
    assert 0 < peak_state < 10


def test_it_prints_every_packet_in_some_minute(capsys):
    SAMPLE["main"]()
    minutes = [line.split() for line in capsys.readouterr().out.splitlines() if line.startswith("00:")]
    printed = sum(int(packets.replace(",", "")) for _, packets, _ in minutes)
    assert printed == sum(map(len, SAMPLE["generate"]().values()))
