"""Where a topic is read from, against a real broker."""

import datetime
import shutil
import time
from pathlib import Path

import confluent_kafka
import pytest

import temporal as tp
from adapters import kafka
from adapters.runner import Backfill, FileSink, Runner
from adapters.runner.ports import Until
from temporal import hosting
from tests.adapters.kafka.support import COUNTS, ON_THE_BROKER, Service, at, in_background, open_transaction

pytestmark = ON_THE_BROKER
EVERY_ROW = tp.points("a", time="t", lateness=10**6)


def drop_all_messages(service):
    everything = [confluent_kafka.TopicPartition(service.topic, 0, confluent_kafka.OFFSET_END)]
    for dropping in service.broker.admin.delete_records(everything).values():
        dropping.result()


def make_again(service):
    service.broker.admin.delete_topics([service.topic])[service.topic].result()
    service.broker.create_topic(name=service.topic)


def test_a_topic_that_was_made_again_is_refused_until_that_is_accepted(broker, tmp_path):
    service = Service(broker, tmp_path)
    service.send(range(10))
    service.run()
    make_again(service)
    service.send(range(10, 40))
    with pytest.raises(tp.SnapshotError, match=r"its topic id was .* on_loss='warn'"):
        service.run()
    with pytest.warns(tp.TemporalWarning, match="not the topic whose offsets"):
        service.run(on_loss="warn")
    assert service.run(until="end").written == 40


def test_a_topic_that_is_made_again_stops_a_running_service(broker, tmp_path):
    service = Service(broker, tmp_path)
    service.send(range(10))
    runner = service.runner()

    def replace_it():
        with in_background(runner) as wait_until:
            wait_until(lambda: runner.summary.read == 10)
            make_again(service)
            service.send(range(10, 40))
            wait_until(lambda: False)

    with pytest.raises(tp.TemporalError, match=r"not the topic|cannot be used"):
        replace_it()


def test_another_clusters_topic_is_refused(broker, tmp_path):
    service, other = Service(broker, tmp_path), confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (address,) = other.list_topics(service.topic, 30).brokers.values()
    service.run()
    with pytest.raises(tp.SnapshotError, match="its cluster id was"):
        service.run(servers=f"{address.host}:{address.port}")


def test_a_checkpoint_of_the_first_release_goes_on_over_more_partitions(broker, tmp_path):
    """It had read the times 0 to 49 from two partitions, with idle=100, and written the windows before 40."""
    shutil.copytree(Path(__file__).parents[2] / "stored" / "format-1" / "topic", tmp_path, dirs_exist_ok=True)
    service = Service(broker, tmp_path, 3, name="stored")
    for partition in (0, 1):
        service.send(range(partition, 100, 2), partition)
    service.send([45], 2)
    assert service.run(COUNTS, "end", idle=100).rejected == 0
    assert service.written("n") == [10] * 4 + [11] + [10] * 5


def test_latest_is_in_a_checkpoint_before_any_message_comes(broker, tmp_path):
    service, path = Service(broker, tmp_path), tmp_path / "state" / "checkpoint.zip"
    service.send([0])
    with in_background(service.runner(start="latest")) as wait_until:
        wait_until(path.exists)
        as_if_killed = path.read_bytes()
    path.write_bytes(as_if_killed)
    service.send([1, 2])
    service.run(until="end", start="latest")
    assert service.written() == [1, 2]


@pytest.mark.parametrize(
    ("start", "source", "first"),
    [
        ("2026-03-01T00:00:05Z", {}, 5),
        (datetime.datetime(2026, 3, 1, 1, 0, 3), {"timezone": "Europe/Paris", "unit": "s"}, 3),
        (datetime.date(2026, 3, 1), {}, 0),
        (1772323207, {"unit": "s"}, 7),
        (1772323207001, {}, 8),
    ],
)
def test_a_first_run_starts_at_a_time(broker, tmp_path, start, source, first):
    service = Service(broker, tmp_path, 2)
    service.send([-1], 1, timestamp=1)  # this partition has nothing that late
    for second in range(10):
        service.send([second], timestamp=1000 * (1772323200 + second))
    assert service.run(tp.points("a", time="t", **source), start=start).read == 10 - first


def test_a_history_gives_way_to_a_topic_that_starts_at_its_end(broker, tmp_path):
    service = Service(broker, tmp_path, 2)
    for t in range(80, 120):
        service.send([t], t % 2, timestamp=t)
    feed = Backfill(at(range(100))[::-1], then=kafka.Topic(broker.servers, service.topic, start=95), at=95)
    assert Runner(COUNTS, feed, FileSink(tmp_path / "out.jsonl"), tmp_path / "state").run("idle").rejected == 0
    assert service.written("n") == [10] * 11


def test_only_committed_messages_are_read_and_markers_are_no_loss(broker, tmp_path):
    service = Service(broker, tmp_path)
    open_transaction(service, [1, 2]).commit_transaction(60)
    open_transaction(service, [3]).abort_transaction(60)
    with in_background(service.runner()) as wait_until:
        wait_until(lambda: service.feed.lag() and service.feed.position()["offsets"] == {0: 5})
    drop_all_messages(service)
    service.send([4])
    service.run(until="end")
    assert service.written() == [1, 2, 4]


def test_an_open_transaction_neither_holds_up_a_bounded_run_nor_is_skipped(broker, tmp_path):
    service = Service(broker, tmp_path)
    producer = open_transaction(service, [1])
    assert service.run(start="latest").read == 0
    producer.commit_transaction(60)
    with in_background(runner := service.runner()) as wait_until:
        wait_until(lambda: runner.summary.read == 1)


def test_the_gaps_of_compaction_are_no_loss(broker, tmp_path):
    settings = {"cleanup.policy": "compact", "segment.ms": "50", "min.cleanable.dirty.ratio": "0"}
    service = Service(broker, tmp_path, config=settings)
    service.send([0], key="same")
    service.run(EVERY_ROW)
    service.send([1, 2, 3], key="same")
    time.sleep(0.1)
    service.send([4], key="other")  # begins a segment, so that the last one can be compacted
    while len(broker.messages(service.topic)) > 2:
        time.sleep(0.1)
    service.run(EVERY_ROW, "end")
    assert service.written() == [0, 3, 4]


def test_messages_that_were_dropped_unread_are_an_error_with_a_way_on(broker, tmp_path):
    service = Service(broker, tmp_path)
    service.send([1])
    service.run()
    service.send([2])
    drop_all_messages(service)
    service.send([3])
    with pytest.raises(tp.DataError, match="no longer has offset 1"):
        service.run()
    with pytest.warns(tp.TemporalWarning, match="goes on at offset 2"):
        service.run(until="end", on_loss="warn")
    assert service.written() == [1, 3]


def test_a_group_gets_the_checkpoints_offsets_and_does_not_decide_them(broker, tmp_path):
    service = Service(broker, tmp_path, 2)
    watcher = confluent_kafka.Consumer(broker.config | {"group.id": service.topic})
    partitions = [confluent_kafka.TopicPartition(service.topic, number, 2) for number in (0, 1)]
    watcher.commit(offsets=partitions, asynchronous=False)
    service.send(range(5), 0)
    service.send(range(3), 1)
    assert service.run(group=service.topic).read == 8
    assert [each.offset for each in watcher.committed(partitions, 60)] == [5, 3]
    watcher.close()


def test_lag_counts_the_unread_messages(broker, tmp_path):
    service = Service(broker, tmp_path)
    service.send(range(30_000))
    service.runner()
    service.feed.open(None, hosting.declarations(EVERY_ROW)["a"])
    read = 0
    while read < 30_000:
        delivery = service.feed.poll(Until.STOPPED)
        read += len(delivery.rows) if delivery and delivery.rows else 0
        assert service.feed.lag() == {"messages": 30_000 - read}
    service.feed.close()
