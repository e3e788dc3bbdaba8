"""How a topic's partitions move time on, against a real broker."""

import contextlib
import time

import pytest

import temporal as tp
from adapters import kafka
from adapters.runner.ports import Until
from temporal import agg, hosting
from tests.adapters.kafka.support import COUNTS, ON_THE_BROKER, Service, in_background, kept_busy, open_transaction

pytestmark = ON_THE_BROKER


def test_a_backlog_makes_no_partition_idle(broker, tmp_path):
    service = Service(broker, tmp_path, 4)
    for first in (0, 40_000):  # the second meets partitions that were at their ends
        for partition in range(4):
            service.send(range(first + partition, first + 40_000, 4), partition)
        summary = service.run(COUNTS, idle=600)
        assert (summary.read, summary.rejected) == (first + 40_000, 0)
    assert service.written("n") == [10] * 7999


def test_a_partition_is_idle_once_its_last_row_is_read(broker, tmp_path):
    service = Service(broker, tmp_path, 2)
    service.send(range(1000), 0)
    service.send([0], 1)
    assert service.run(COUNTS, idle=50).written == 99


def test_an_idle_partition_is_waited_for_when_it_has_a_backlog_again(broker, tmp_path):
    service = Service(broker, tmp_path, 2)
    service.send(range(100), 0)
    assert service.run(COUNTS, idle=50).written == 9
    for partition in (0, 1):
        service.send(range(100, 30_000), partition)
    assert service.run(COUNTS, idle=50).rejected == 0


def test_a_partition_with_an_open_transaction_is_not_idle(broker, tmp_path):
    service = Service(broker, tmp_path, 2)
    producer = open_transaction(service, [3], partition=1)
    service.send(range(100), 0)
    assert service.run(COUNTS, idle=20).written == 0
    producer.commit_transaction(60)
    assert service.run(COUNTS, "end", idle=20).rejected == 0


def test_a_new_partition_is_waited_for_after_a_restart(broker, tmp_path):
    service = Service(broker, tmp_path)
    service.send(range(100))
    service.run(COUNTS)
    broker.grow(service.topic, 2)
    service.send(range(100, 200))
    with pytest.warns(tp.TemporalWarning, match=r"partition\(s\) \[1\]"):
        assert service.run(COUNTS).written == 9
    service.send(range(100, 200), 1)
    assert service.run(COUNTS).rejected == 0
    assert service.written("n") == [10] * 10 + [20] * 9


def test_a_new_partition_of_a_busy_topic_is_found_and_waited_for(broker, tmp_path):
    service = Service(broker, tmp_path)
    runner = service.runner()
    with in_background(runner) as wait_until:
        with kept_busy(service, 50):
            wait_until(lambda: runner.summary.read)
            broker.grow(service.topic, 2)
            wait_until(lambda: 1 in service.feed.position()["offsets"])
        service.send([500])
        wait_until(lambda: not service.feed.lag()["messages"] and service.feed.is_caught_up)
        service.send([60, 600], 1)
        wait_until(lambda: 60 in service.written())
    assert runner.summary.rejected == 0


@pytest.mark.parametrize("until", ["idle", "end"])
def test_a_bounded_run_ends_on_a_busy_topic(broker, tmp_path, until):
    service = Service(broker, tmp_path)
    service.send(range(50))
    with kept_busy(service, 50):
        assert service.run(until=until).read >= 50


def test_empty_partitions_are_named_in_a_running_service_and_can_be_left_out(broker, tmp_path, monkeypatch):
    monkeypatch.setattr("adapters.kafka.silence._EMPTY_SECONDS", 0)
    service = Service(broker, tmp_path, 3)
    service.send(range(100), 1)
    with pytest.warns(tp.TemporalWarning) as said, in_background(service.runner(COUNTS)) as wait_until:
        wait_until(lambda: any("partition(s) [0, 2]" in str(each.message) for each in said))
    assert service.written("n") == []
    assert service.run(COUNTS, idle=50).written == 9


def test_a_partition_that_falls_silent_is_named(broker, tmp_path, monkeypatch):
    monkeypatch.setattr("adapters.kafka.silence._SILENT_SECONDS", 0.1)
    service = Service(broker, tmp_path, 2)
    service.send([1], 1)
    with pytest.warns(tp.TemporalWarning) as said, in_background(runner := service.runner()) as wait_until:  # noqa: PT031
        wait_until(lambda: runner.summary.read)
        with kept_busy(service, 50):
            wait_until(lambda: any("partition(s) [1]" in str(each.message) for each in said))


def test_what_came_after_a_bounded_runs_end_is_no_silence(broker, tmp_path):
    service = Service(broker, tmp_path)
    with contextlib.closing(kafka.Topic(broker.servers, service.topic)) as feed:
        feed.open(None, hosting.declarations(COUNTS)["a"])
        feed.poll(Until.IDLE)
        assert feed.is_silent
        service.send([1])
        while not feed.lag()["messages"]:
            assert feed.poll(Until.IDLE) is None
        assert (feed.is_caught_up, feed.is_silent) == (True, False)


def test_an_outage_is_no_silence_for_the_heartbeat(broker, tmp_path):
    """A row from early in the outage comes after it, as from a producer that kept trying."""
    query = tp.points("a", time="t", unit="ms", lateness="1s").window(tp.Tumbling("1ms")).aggregate(n=agg.count())
    service = Service(broker, tmp_path)
    runner = service.runner(query, heartbeat="4s", config={"log_level": 0, "reconnect.backoff.max.ms": 200})
    with in_background(runner) as wait_until:
        service.send([int(time.time() * 1000)])
        wait_until(lambda: runner.summary.read == 1)
        broker.stop()
        delayed = int(time.time() * 1000)
        time.sleep(2)
        broker.start()
        service.send([delayed])
        wait_until(lambda: runner.summary.rejected or len(service.written("n")) == 2)  # only the heartbeat ends it
    assert runner.summary.rejected == 0
