"""`TopicSink` against a real broker."""

import json
import shutil

import pytest

import temporal as tp
from adapters import kafka
from adapters.runner import GrowingFile, Runner
from temporal import agg
from tests.adapters.kafka.support import ON_THE_BROKER, at, in_background
from tests.adapters.runner.support import append

pytestmark = ON_THE_BROKER
ROWS = tp.points("a", time="t", lateness=0)


class Crash(Exception):
    pass


class Crashing(kafka.TopicSink):
    """Dies "before" its first batch, "inside" its transaction, or "after" the commit."""

    def apply(self, changes):
        if self.moment == "inside":
            self._producer.begin_transaction()
            self._producer.produce(self._connection.topic, "{}", headers=[self._header(changes.sequence)])
            self._producer.flush()
        if self.moment == "after":
            super().apply(changes)
        raise Crash


def runner(folder, sink, query=ROWS, state="state", **options):
    return Runner(query, GrowingFile(folder / "in.jsonl"), sink, folder / state, **options)


def times(broker, topic):
    return sorted(json.loads(message.value())["t"] for message in broker.messages(topic))


@pytest.mark.parametrize("key", [None, "t"])
def test_a_batch_is_sent_once_wherever_a_crash_comes(broker, tmp_path, key):
    topic = broker.create_topic(3)
    for number, moment in enumerate(("after", "inside", "before", "after")):
        append(tmp_path / "in.jsonl", at(range(10 * number, 10 * number + 10)))
        sink = Crashing(broker.servers, topic, key=key)
        sink.moment = moment
        with pytest.raises(Crash):
            runner(tmp_path, sink).run("idle")
        broker.send(topic, at([-1]))  # another producer's
        runner(tmp_path, kafka.TopicSink(broker.servers, topic, key=key)).run("end" if number == 3 else "idle")
    assert times(broker, topic) == [-1] * 4 + list(range(40))


def test_a_runner_that_was_replaced_is_fenced(broker, tmp_path):
    topic = broker.create_topic()
    append(tmp_path / "in.jsonl", at([1, 2]))

    def replace_it():
        with in_background(runner(tmp_path, kafka.TopicSink(broker.servers, topic), every="10ms")) as wait_until:
            wait_until(lambda: broker.messages(topic))
            shutil.copytree(tmp_path / "state", tmp_path / "copy")
            runner(tmp_path, kafka.TopicSink(broker.servers, topic), state="copy").run("idle")
            append(tmp_path / "in.jsonl", at([3, 4]))
            wait_until(lambda: False)

    with pytest.raises(tp.DataError, match="copy of this checkpoint"):
        replace_it()
    runner(tmp_path, kafka.TopicSink(broker.servers, topic), state="copy").run("end")
    assert times(broker, topic) == [1, 2, 3, 4]


def test_a_service_outlives_a_restart_of_the_broker(broker, tmp_path):
    source, topic = broker.create_topic(), broker.create_topic()
    config = {"log_level": 0, "reconnect.backoff.max.ms": 200}
    sink = kafka.TopicSink(broker.servers, topic, config=config, timeout="2m")
    service = Runner(ROWS, kafka.Topic(broker.servers, source, config=config), sink, tmp_path, every="10ms")
    with in_background(service) as wait_until:
        broker.send(source, at(range(5)))
        wait_until(lambda: service.summary.read == 5)
        broker.stop()
        broker.start()
        broker.send(source, at(range(5, 10)))
        wait_until(lambda: 8 in times(broker, topic))
    assert times(broker, topic) in (list(range(9)), list(range(10)))


@pytest.mark.parametrize("key", [None, ""])
def test_the_changes_of_a_null_or_empty_key_stay_in_one_partition(broker, tmp_path, key):
    topic, query = broker.create_topic(8), ROWS.group_by("k").window(tp.Tumbling(2)).aggregate(n=agg.count())
    append(tmp_path / "in.jsonl", [{"t": 0, "k": "a"}, *({"t": t, "k": key} for t in range(200))])
    sink = kafka.TopicSink(broker.servers, topic, key="k", config={"sticky.partitioning.linger.ms": 0})
    runner(tmp_path, sink, query, emit="eager").run("end")
    assert len({message.partition() for message in broker.messages(topic) if message.key() != b"a"}) == 1


def test_a_batch_that_the_broker_refuses_is_sent_whole_once_it_fits(broker, tmp_path):
    topic = broker.create_topic(config={"max.message.bytes": "2000"})
    append(tmp_path / "in.jsonl", [{"t": 1, "text": "x"}, {"t": 2, "text": "x" * 5000}])
    with pytest.raises(tp.DataError, match="too large"):
        runner(tmp_path, kafka.TopicSink(broker.servers, topic, config={"batch.num.messages": 1})).run("end")
    assert times(broker, topic) == []
    runner(tmp_path, kafka.TopicSink(broker.servers, topic, config={"compression.type": "gzip"})).run("end")
    assert times(broker, topic) == [1, 2]
