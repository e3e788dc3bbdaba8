"""How fast a `Topic` turns JSON messages into typed rows, beside a bare `consume` loop that only takes their bytes.

python -m tests.benchmarks.kafka_read
"""

import contextlib
import statistics
import time
from typing import NamedTuple

import confluent_kafka

import temporal as tp
from adapters import kafka
from adapters.files import rendering
from adapters.runner.ports import Until
from temporal import hosting
from tests.adapters.servers.kafka import running_broker
from tests.benchmarks.timing import LATENESS, readings

TARGET, CALL_SIZES = 0.5, (10_000, 250)
READINGS = tp.points("readings", time="ms", lateness=LATENESS)


class Speeds(NamedTuple):
    """In messages a second."""

    topic: float
    bare: float
    bare_in_small_calls: float
    """With few messages alive at a time, a loop spares Python's garbage collector."""

    def __str__(self):
        bare = (
            f"consume({size:,}) {speed:,.0f} ({self.topic / speed:.2f})"
            for size, speed in zip(CALL_SIZES, self[1:], strict=True)
        )
        return f"Topic {self.topic:,.0f} messages/s; bare {', '.join(bare)}; the target is {TARGET} of a bare loop"


def filled_topic(broker, count, partitions=4):
    """A new topic of `readings`, dealt out to its partitions in turn."""
    topic, producer = broker.create_topic(partitions), confluent_kafka.Producer(broker.config | {"linger.ms": 50})
    for batch in readings(count).select(["ms", "key", "value", "user"]).to_batches(50_000):
        for number, line in enumerate(bytes(rendering.json_lines(batch)).splitlines()):
            producer.produce(topic, line, partition=number % partitions)
        assert not producer.flush(120)
    return topic


def read_speeds(servers, topic, count, query=READINGS, rounds=5):
    """The medians of rounds in which the readers take turns. The topic must hold just `count` messages."""
    seconds = [
        (_with_topic(servers, topic, count, query), *(_bare(servers, topic, count, size) for size in CALL_SIZES))
        for _ in range(rounds + 1)
    ]
    return Speeds(*(count / statistics.median(each) for each in zip(*seconds[1:], strict=True)))


def _with_topic(servers, topic, count, query):
    (source,), read, began = hosting.declarations(query).values(), 0, time.perf_counter()
    with contextlib.closing(kafka.Topic(servers, topic)) as feed:
        feed.open(None, source)
        while read < count:
            delivery = feed.poll(Until.STOPPED)
            read += len(delivery.rows) if delivery and delivery.rows else 0
        return time.perf_counter() - began


def _bare(servers, topic, count, size):
    """It has the same fetch settings. With librdkafka's own it would pause for a second at each full queue."""
    config = {"bootstrap.servers": servers, "group.id": "benchmark", "enable.auto.commit": False}
    config |= {"fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 100}
    read, began = 0, time.perf_counter()
    with contextlib.closing(confluent_kafka.Consumer(config)) as consumer:
        partitions = consumer.list_topics(topic, 60).topics[topic].partitions
        consumer.assign([confluent_kafka.TopicPartition(topic, number, 0) for number in partitions])
        while read < count:
            read += len([message.value() for message in consumer.consume(size, 0.02)])
        return time.perf_counter() - began


def main(count=2_000_000):
    with running_broker() as broker:
        print(read_speeds(broker.servers, filled_topic(broker, count), count))


if __name__ == "__main__":
    main()
