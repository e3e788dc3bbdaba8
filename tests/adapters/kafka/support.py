import contextlib
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import confluent_kafka
import pytest

import temporal as tp
from adapters import kafka
from adapters.runner import FileSink, Runner
from temporal import agg
from tests.adapters.runner.support import lines
from tests.adapters.servers.kafka import PASSWORD, USER

ON_THE_BROKER = [pytest.mark.xdist_group("kafka"), pytest.mark.filterwarnings("ignore::temporal.TemporalWarning")]
LOGIN = {
    "security.protocol": "sasl_plaintext",
    "sasl.mechanism": "PLAIN",
    "sasl.username": USER,
    "sasl.password": PASSWORD,
}
ROWS = tp.points("a", time="t", lateness=5)
COUNTS = ROWS.window(tp.Tumbling(10)).aggregate(n=agg.count())


def at(times):
    return [{"t": t} for t in times]


class Service:
    """Runs a query over one topic to a file, always with the same checkpoint."""

    def __init__(self, broker, folder, partitions=1, **topic_options):
        self.broker, self.folder = broker, folder
        self.topic = broker.create_topic(partitions, **topic_options)

    def send(self, times, partition=0, **options):
        self.broker.send(self.topic, at(times), partition=partition, **options)

    def runner(self, query=ROWS, *, servers=None, heartbeat=None, **options):
        self.feed = kafka.Topic(servers or self.broker.servers, self.topic, **options)
        sink = FileSink(self.folder / "out.jsonl")
        return Runner(query, self.feed, sink, self.folder / "state", every="50ms", heartbeat=heartbeat)

    def run(self, query=ROWS, until="idle", **options):
        return self.runner(query, **options).run(until)

    def written(self, column="t"):
        with contextlib.suppress(json.JSONDecodeError):  # a line is being written
            return [row[column] for row in lines(self.folder / "out.jsonl")]
        return self.written(column)


@contextlib.contextmanager
def in_background(runner):
    """Gives a function that waits for a condition, and raises the runner's error if it has one."""

    def wait_until(condition):
        deadline = time.monotonic() + 90
        while not condition():
            assert not (running.done() and running.result())
            assert time.monotonic() < deadline
            time.sleep(0.02)

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(runner.run)
        try:
            yield wait_until
        finally:
            runner.stop()
        running.result()


@contextlib.contextmanager
def kept_busy(service, first):
    """Partition 0 gets a message every few milliseconds, all with one time."""
    stopping = threading.Event()
    producer = confluent_kafka.Producer(service.broker.config | {"linger.ms": 0})

    def send():
        while not stopping.wait(0.002):
            producer.produce(service.topic, json.dumps({"t": first}), partition=0)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(send)
        try:
            yield
        finally:
            stopping.set()
    producer.flush(60)


def open_transaction(service, times, partition=0):
    producer = confluent_kafka.Producer(service.broker.config | {"transactional.id": f"{service.topic} {times}"})
    producer.init_transactions(60)
    producer.begin_transaction()
    for row in at(times):
        producer.produce(service.topic, json.dumps(row), partition=partition)
    producer.flush(60)
    return producer
