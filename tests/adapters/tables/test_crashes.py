"""From a real broker to each kind of sink, through kills at seeded points."""

import contextlib
import itertools
import json
import os
import random
import select
import signal
import subprocess
import sys

import pytest

import temporal as tp
from tests.adapters.cluster import ROOT
from tests.adapters.runner.support import clicks, multiset
from tests.adapters.tables.support import Database, Delta
from tests.adapters.tables.victim import sessions

pytestmark = pytest.mark.xdist_group("kafka")
PARTITIONS, TO_THE_END = 3, 10**6
WRITES = {"delta": ("DeltaSink._write", 14), "topic": ("TopicSink._send", 20)}


def kill_points(kind, count):
    """Each is a function, the call of it and the line. Every five have each moment in a batch's life."""
    rng, apply = random.Random(kind), "TopicSink.apply" if kind == "topic" else "HistorySink.apply"
    write, lines = WRITES.get(kind, ("SqlSink._write", 11))
    moments = [
        (apply, [0]),  # the checkpoint has the batch, and the sink has not seen it
        (write, range(lines // 2, lines)),  # the sink has part of it
        (apply, [TO_THE_END]),  # the sink has it, and no checkpoint knows that
        (write, range(lines)),
        ("Pipeline.checkpoint", range(10)),
    ]
    return [(name, rng.randrange(3), rng.choice(at)) for name, at in itertools.islice(itertools.cycle(moments), count)]


class Service:
    """Sends rows to the topic for as long as each victim lives."""

    def __init__(self, broker, topic, victims):
        self._broker, self._topic, self._victims, self.sent = broker, topic, victims, []

    def start(self, point):
        print(json.dumps(point), file=self._victims.stdin, flush=True)

    def send(self):
        for partition in range(PARTITIONS):
            self._broker.send(self._topic, rows := clicks(3, len(self.sent)), partition=partition)
            self.sent += rows

    def has_ended(self, seconds):
        return bool(select.select([self._victims.stdout], [], [], seconds)[0])

    def exit_code(self, *, sending=True):
        while sending and not self.has_ended(0.02):
            self.send()
        return int(self._victims.stdout.readline())


@contextlib.contextmanager
def service_to(kind, address, broker, folder):
    topic = broker.create_topic(PARTITIONS)
    command = [sys.executable, "-m", "tests.adapters.tables.victim", folder, broker.servers, topic, kind, address]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, start_new_session=True, **pipes) as victims:
        try:
            yield Service(broker, topic, victims)
        finally:
            os.killpg(victims.pid, signal.SIGKILL)


def kill_at(service, points):
    for point in points:
        service.start(point)
        assert service.exit_code() == -signal.SIGKILL, point


def finish(service):
    """Returns the rows that the sink should have."""
    service.start(None)
    assert service.exit_code(sending=False) == 0
    return multiset(tp.evaluate(sessions(), service.sent))


def test_fifty_kills_and_a_restart_of_the_broker_leave_postgres_equal_to_the_history(broker, postgres, tmp_path):
    table, points = Database(postgres.create_database()), kill_points("postgresql", 49)
    with service_to(table.kind, table.url, broker, tmp_path / "state") as service:
        kill_at(service, points[:25])
        service.start(("HistorySink.apply", 20, TO_THE_END))  # this one lives through the outage
        before = len(table.rows())
        while len(table.rows()) <= before:
            service.send()
            assert not service.has_ended(0.1)
        broker.stop()
        broker.start()
        assert not service.has_ended(0)
        assert service.exit_code() == -signal.SIGKILL
        kill_at(service, points[25:])
        expected = finish(service)
    assert multiset(table.rows()) == expected
    assert table.run("SELECT n_tup_del FROM pg_stat_user_tables WHERE relname = 'results'")[0]["n_tup_del"] > 0


@pytest.mark.parametrize("kind", ["sqlite", "delta"])
def test_kills_leave_a_table_equal_to_the_history(broker, tmp_path, kind):
    table = Delta(tmp_path / "out") if kind == "delta" else Database(f"sqlite:///{tmp_path}/out.db")
    with service_to(kind, table.url, broker, tmp_path / "state") as service:
        kill_at(service, kill_points(kind, 10))
        expected = finish(service)
    assert multiset(table.rows()) == expected


def test_kills_leave_a_topic_with_each_change_once(broker, tmp_path):
    topic = broker.create_topic(2)
    with service_to("topic", topic, broker, tmp_path / "state") as service:
        kill_at(service, kill_points("topic", 10))
        expected = finish(service)
    changes = [json.loads(message.value()) for message in broker.messages(topic)]
    assert multiset(tp.history(changes)) == expected
    assert any(change["_kind"] == "retract" for change in changes)
