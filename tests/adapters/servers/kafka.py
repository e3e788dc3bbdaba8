"""A real Kafka broker on loopback. As a script, it fetches the jars: python -m tests.adapters.servers.kafka

A test takes the fixture `broker`, and is marked `xdist_group("kafka")` so that all such tests share one.
"""

import contextlib
import json
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import confluent_kafka
import pytest
from confluent_kafka import admin

from tests.adapters.servers import maven

VERSION = "4.1.1"
JARS = maven.CACHE / f"kafka-{VERSION}"
USER, PASSWORD = "reader", "only-for-tests"
"""The login at `Broker.secured_servers`. It may do nothing until `Broker.allow` says so."""

_SETTINGS = """
process.roles=broker,controller
node.id=1
log.dirs={folder}/data
listeners=PLAINTEXT://{servers},SASL_PLAINTEXT://{secured},CONTROLLER://{controller}
controller.listener.names=CONTROLLER
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT
controller.quorum.voters=1@{controller}
sasl.enabled.mechanisms=PLAIN
listener.name.sasl_plaintext.plain.sasl.jaas.config=\
org.apache.kafka.common.security.plain.PlainLoginModule required user_{user}="{password}";
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS
auto.create.topics.enable=false
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
group.initial.rebalance.delay.ms=0
broker.heartbeat.interval.ms=200
broker.session.timeout.ms=3000
log.retention.ms=-1
log.cleaner.backoff.ms=200
log.cleaner.dedupe.buffer.size=2097152
"""
_JAVA = ["java", "-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", f"{JARS}/*"]


class Broker:
    """One KRaft node. It keeps its address and its data from `stop` to `start`. Topics are not made by themselves."""

    def __init__(self, folder):
        self._folder, self._process = Path(folder), None
        self.servers, self.secured_servers, controller = _free_addresses(3)
        self._settings = self._folder / "server.properties"
        addresses = {"servers": self.servers, "secured": self.secured_servers, "controller": controller}
        self._settings.write_text(_SETTINGS.format(folder=folder, user=USER, password=PASSWORD, **addresses))
        formatting = ["kafka.tools.StorageTool", "format", "-t", uuid.uuid4().hex[:21] + "A", "-c", self._settings]
        formatted = subprocess.run([*_JAVA, *formatting], capture_output=True, text=True)
        assert not formatted.returncode, formatted.stderr[-4000:]

    def start(self):
        """Returns when the broker serves. It does nothing if that runs already."""
        if self._process is not None:
            return
        log = self._folder / "broker.log"
        with log.open("w") as output:
            self._process = subprocess.Popen([*_JAVA, "kafka.Kafka", self._settings], stdout=output, stderr=output)
        deadline = time.monotonic() + 180
        while "Kafka Server started" not in log.read_text():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.stop(kill=True)
                raise RuntimeError(f"The broker did not start:\n{log.read_text()[-4000:]}")
            time.sleep(0.1)
        self.admin, self._producer = admin.AdminClient(self.config), confluent_kafka.Producer(self.config)

    def stop(self, *, kill=False):
        if self._process is not None:
            self.admin = self._producer = None
            self._process.kill() if kill else self._process.terminate()
            self._process.wait()
            self._process = None

    @property
    def config(self):
        return {"bootstrap.servers": self.servers, "log_level": 0}

    def create_topic(self, partitions=1, name=None, config=None):
        """Returns its name, which is a new one unless it is given."""
        name = name or f"topic-{uuid.uuid4().hex[:8]}"
        self.admin.create_topics([admin.NewTopic(name, partitions, config=config or {})])[name].result()
        self._await_partitions(name, partitions)
        return name

    def grow(self, topic, partitions):
        self.admin.create_partitions([admin.NewPartitions(topic, partitions)])[topic].result()
        self._await_partitions(topic, partitions)

    def allow(self, kind, name, operation):
        """Lets `USER` do something, such as `allow("topic", "sales", "read")`."""
        rule = admin.AclBinding(kind, name, "literal", f"User:{USER}", "*", operation, "allow")
        self.admin.create_acls([rule])[rule].result()

    def send(self, topic, messages, **options):
        """A dict is sent as JSON. The options are those of `Producer.produce`, such as `partition`."""
        errors = []
        for message in messages:
            value = json.dumps(message) if isinstance(message, dict) else message
            self._producer.produce(topic, value, on_delivery=lambda error, _: errors.append(error), **options)
            self._producer.poll(0)
        assert not self._producer.flush(60)
        assert not any(errors), errors

    def messages(self, topic):
        """All committed messages, by partition and then offset."""
        config = self.config | {"group.id": "tests", "enable.auto.commit": False, "enable.partition.eof": True}
        with contextlib.closing(confluent_kafka.Consumer(config | {"fetch.wait.max.ms": 10})) as consumer:
            unread, found = set(consumer.list_topics(topic, 60).topics[topic].partitions), []
            consumer.assign(
                [confluent_kafka.TopicPartition(topic, n, confluent_kafka.OFFSET_BEGINNING) for n in unread]
            )
            while unread:
                message = consumer.poll(60)
                if message.error() is None:
                    found.append(message)
                else:
                    assert message.error().code() == confluent_kafka.KafkaError._PARTITION_EOF, message.error()
                    unread.discard(message.partition())
        return sorted(found, key=lambda message: (message.partition(), message.offset()))

    def _await_partitions(self, topic, count):
        """The broker hears of a change a moment after the controller, and a producer only when it asks."""
        while len(self._producer.list_topics(topic, 60).topics[topic].partitions) < count:
            time.sleep(0.02)


@contextlib.contextmanager
def running_broker():
    with tempfile.TemporaryDirectory(prefix="kafka-") as folder:
        started = Broker(folder)
        try:
            started.start()
            yield started
        finally:
            started.stop(kill=True)


@pytest.fixture(scope="session")
def shared_broker():
    maven.require(JARS, __name__)
    with running_broker() as started:
        yield started


@pytest.fixture
def broker(shared_broker):
    """Runs, even if an earlier test left it stopped."""
    shared_broker.start()
    return shared_broker


def _free_addresses(count):
    with contextlib.ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]


if __name__ == "__main__":
    maven.fetch(JARS, f"org.apache.kafka:kafka_2.13:{VERSION}", "org.slf4j:slf4j-simple:1.7.36")
