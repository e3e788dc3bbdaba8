"""JSON messages from Kafka to a PostgreSQL table, with the broker and the database on this machine.

Throughput is over a backlog, from the runner's start to its last commit. Latency is from a message's turn to be
sent until another connection sees its row, under a steady load.
"""

import concurrent.futures
import tempfile
import time

import numpy as np
import psycopg
import pyarrow as pa

import temporal as tp
from adapters import kafka
from adapters.files.rendering import json_lines
from adapters.runner import Runner
from adapters.sql import SqlSink
from temporal import col
from tests.adapters.servers.kafka import running_broker
from tests.adapters.servers.postgres import running_postgres
from tests.benchmarks.kafka_read import filled_topic, read_speeds
from tests.benchmarks.timing import LATENESS, digest, readings, require_equal
from tests.benchmarks.workloads import TUMBLE, windowed

BACKLOG, BURST = 1_000_000, 50
RATE, SECONDS, WARM_UP = 5000, 20, 3
READINGS = tp.points("a", time="ms", lateness=LATENESS)
ROWS, WINDOWS = READINGS.select("key", total=col("value")), windowed(READINGS, tp.Tumbling(TUMBLE))


def messages(feed):
    return [line for batch in feed.to_batches() for line in bytes(json_lines(batch)).splitlines()]


def throughput(broker, postgres, topic):
    feed = readings(BACKLOG)
    print("| query | output | messages/s | rows in the table |\n|---|---|---|---|")
    for name, query, emit in (("every row", ROWS, "final"), *(("tumbling", WINDOWS, e) for e in ("final", "eager"))):
        expected, seconds = digest([tp.evaluate(query, feed)]), []
        for _ in range(4):
            url, source = postgres.create_database(), kafka.Topic(broker.servers, topic)
            with tempfile.TemporaryDirectory() as state:
                began = time.perf_counter()
                Runner(query, source, SqlSink(url, "results"), state, emit=emit).run("end")
                seconds.append(time.perf_counter() - began)
            with psycopg.connect(url) as reader:
                require_equal(reader.execute("SELECT count(*), sum(total) FROM results").fetchone(), expected)
        print(f"| {name} | {emit} | {BACKLOG / np.median(seconds[1:]):,.0f} | {expected[0]:,} |", flush=True)


def latencies(broker, postgres, every):
    """Times are the messages' numbers, in one partition, so the last start in the table tells which have arrived."""
    count, topic, url = RATE * (WARM_UP + SECONDS), broker.create_topic(), postgres.create_database()
    lines = messages(
        readings(count, text_keys=True).select(["key", "value"]).add_column(0, "ms", pa.array(range(count)))
    )
    due, seen = np.arange(count) // BURST * BURST / RATE, np.full(count, np.nan)

    def send():
        for first in range(0, count, BURST):
            time.sleep(max(began + due[first] - time.perf_counter(), 0))
            broker.send(topic, lines[first : first + BURST])

    with (
        tempfile.TemporaryDirectory() as state,
        concurrent.futures.ThreadPoolExecutor() as threads,
        psycopg.connect(url, autocommit=True) as reader,
    ):
        runner = Runner(ROWS, kafka.Topic(broker.servers, topic), SqlSink(url, "results"), state, every=every)
        began, arrived = time.perf_counter(), 0
        tasks = threads.submit(runner.run), threads.submit(send)
        try:
            while arrived < count and not any(task.done() and task.result() for task in tasks):
                time.sleep(0.005)
                if reader.execute("SELECT to_regclass('results')").fetchone()[0]:
                    (now,) = reader.execute("SELECT coalesce(max(_start) + 1, 0) FROM results").fetchone()
                    seen[arrived:now], arrived = time.perf_counter() - began, now
        finally:
            runner.stop()
        assert reader.execute("SELECT count(*) FROM results").fetchone() == (count,)
    return (seen - due)[RATE * WARM_UP :]


def main():
    with running_broker() as broker, running_postgres() as postgres:
        topic = filled_topic(broker, BACKLOG)
        print(read_speeds(broker.servers, topic, BACKLOG), end="\n\n", flush=True)
        throughput(broker, postgres, topic)
        print(f"\n| checkpoints, at {RATE:,} messages/s | median, ms | 99th percentile |\n|---|---|---|")
        for every in ("1s", "100ms"):
            figures = np.percentile(latencies(broker, postgres, every), [50, 99])
            print(f"| every {every} |", *(f"{each * 1e3:,.0f} |" for each in figures), flush=True)


if __name__ == "__main__":
    main()
