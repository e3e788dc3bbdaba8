"""Against librdkafka's mock cluster, which listens on loopback."""

import json
import socket

import confluent_kafka
import pytest
from typer.testing import CliRunner

import temporal as tp
from adapters import kafka
from adapters.cli.commands import app
from adapters.runner import FileSink, Runner
from tests.adapters import test_upserts
from tests.adapters.runner.support import TOTALS, clicks, lines, multiset

pytestmark = pytest.mark.filterwarnings("ignore::temporal.TemporalWarning")
QUICK = {"fetch.wait.max.ms": 10, "log_level": 0}


class Cluster:
    """A topic is made when it is first named, with four partitions."""

    def __init__(self):
        self._producer = confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 0})
        (broker,) = self._producer.list_topics("in", timeout=30).brokers.values()
        assert broker.host == "127.0.0.1"
        self.servers = f"{broker.host}:{broker.port}"

    def send(self, partition, messages):
        for message in messages:
            self._producer.produce(
                "in", json.dumps(message) if isinstance(message, dict) else message, partition=partition
            )
        assert not self._producer.flush(30)

    def topic(self, name="in", **options):
        return kafka.Topic(self.servers, name, config=QUICK, **options)


@pytest.fixture
def cluster():
    return Cluster()


def run(cluster, folder, until, query=TOTALS, **options):
    return Runner(query, cluster.topic(**options), FileSink(folder / "out.jsonl"), folder / "state").run(until)


def test_the_command_reads_a_topic_to_its_end(cluster, tmp_path):
    cluster.send(0, clicks(40))
    (tmp_path / "q.py").write_text("from tests.adapters.runner.support import TOTALS")
    arguments = ["run", f"{tmp_path}/q.py", f"kafka://{cluster.servers}/in", "-o", f"{tmp_path}/out.jsonl"]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    assert multiset(lines(tmp_path / "out.jsonl")) == multiset(tp.evaluate(TOTALS, clicks(40)))


def test_upserts_come_through_the_partitions_of_their_ids(cluster, tmp_path):
    reports, query = test_upserts.reports(), test_upserts.VOLUMES
    for partition in range(4):
        rows = (row for row in reports.to_pylist() if row["id"] % 4 == partition)
        cluster.send(partition, [{name: value for name, value in row.items() if value is not None} for row in rows])
    run(cluster, tmp_path, "end", query)
    assert multiset(lines(tmp_path / "out.jsonl")) == multiset(tp.evaluate(query, reports))


def test_a_partition_that_is_far_behind_makes_no_row_late(cluster, tmp_path):
    rows = clicks(400)
    for partition in (0, 1, 2):
        cluster.send(partition, rows[partition::4])
    cluster.send(3, rows[3:100:4])
    run(cluster, tmp_path, "idle")
    assert 80 <= max(row["_end"] for row in lines(tmp_path / "out.jsonl")) <= 100

    cluster.send(3, rows[103::4])
    summary = run(cluster, tmp_path, "end")
    assert (summary.read, summary.rejected) == (400, 0)
    assert multiset(lines(tmp_path / "out.jsonl")) == multiset(tp.evaluate(TOTALS, rows))


@pytest.mark.parametrize("idle", [None, 30])
def test_an_empty_partition_holds_time_back_until_it_counts_as_idle(cluster, tmp_path, idle):
    cluster.send(0, clicks(100))
    assert (run(cluster, tmp_path, "idle", idle=idle).written > 0) == bool(idle)


def test_messages_that_are_no_rows_go_to_the_dead_letters(cluster, tmp_path):
    cluster.send(1, [{"t": 1, "k": "a"}, b"\xff\x00", None, b'{"t": 2, "k": "\xff"}', b'{\n "t": 3,\n "k": "c"\n}'])
    run(cluster, tmp_path, "end", tp.points("a", time="t", lateness=0, schema={"t": int, "k": str}))
    assert lines(tmp_path / "out.jsonl") == [
        {"_start": t, "_end": t + 1, "t": t, "k": k} for t, k in ((1, "a"), (3, "c"))
    ]
    places = [letter["place"] for letter in lines(tmp_path / "state" / "dead_letters.jsonl")]
    assert places == [f"in, partition 1, offset {offset}" for offset in (1, 2, 3)]


def test_latest_skips_only_what_came_before_the_first_run(cluster, tmp_path):
    cluster.send(0, clicks(10))
    assert run(cluster, tmp_path, "idle", start="latest").read == 0
    cluster.send(0, clicks(5, 10))
    assert run(cluster, tmp_path, "idle", start="latest").read == 5


def test_messages_that_the_broker_dropped_unread_are_noticed(cluster, tmp_path):
    cluster.send(0, clicks(1))
    run(cluster, tmp_path, "idle")
    for _ in range(12):  # the mock keeps about 5 MB
        cluster.send(0, [b"x" * 900_000])
    with pytest.raises(tp.DataError, match="no longer has offset 1"):
        run(cluster, tmp_path, "idle")


@pytest.mark.parametrize(("emit", "key"), [("final", None), ("speculative", None), ("eager", "user")])
def test_output_goes_to_a_topic_from_which_it_folds_to_the_answer(cluster, tmp_path, emit, key):
    for first in (0, 100):
        for partition in range(4):
            cluster.send(partition, clicks(100, first)[partition::4])
        sink = kafka.TopicSink(cluster.servers, "out", key=key)
        Runner(TOTALS, cluster.topic(), sink, tmp_path / "first", emit=emit).run("end" if first else "idle")
    run(cluster, tmp_path, "end", tp.changes("out"), name="out")
    assert multiset(lines(tmp_path / "out.jsonl")) == multiset(tp.evaluate(TOTALS, clicks(200)))


def test_output_that_was_not_delivered_is_sent_again(cluster, tmp_path):
    query, rows = tp.points("a", time="t"), [{"t": 1, "text": "x" * 2000}]
    cluster.send(0, rows)
    sink = kafka.TopicSink(cluster.servers, "out", config={"message.max.bytes": 1000})
    with pytest.raises(tp.DataError, match="too large"):
        Runner(query, cluster.topic(), sink, tmp_path / "first").run("idle")
    Runner(query, cluster.topic(), kafka.TopicSink(cluster.servers, "out"), tmp_path / "first").run("idle")
    assert run(cluster, tmp_path, "end", tp.changes("out"), name="out").written == 1


def test_a_broker_that_does_not_answer_is_a_clear_error(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        topic = kafka.Topic(f"127.0.0.1:{silent.getsockname()[1]}", "in", config=QUICK, timeout="200ms")
        with pytest.raises(tp.DataError, match=r"'in' at 127\.0\.0\.1:\d+ cannot be used"):
            Runner(TOTALS, topic, print, tmp_path).run()
