"""Kafka in, and the runner's sinks out."""

import json
import time

import deltalake
import pyarrow as pa
import pytest
from pyspark.errors import StreamingQueryException

import temporal as tp
from adapters import kafka, spark
from adapters.delta import DeltaSink
from adapters.runner import FileSink
from adapters.spark import delivering, kafka_source, transfer
from adapters.spark.kafka_options import java_options
from temporal import agg, hosting
from tests.adapters.queries import multiset
from tests.adapters.servers.kafka import PASSWORD, USER
from tests.adapters.servers.spark_kafka import add_connector

pytestmark = [pytest.mark.xdist_group("spark"), pytest.mark.filterwarnings("ignore::temporal.TemporalWarning")]


def changes_of(session, inserted=(), retracted=()):
    """Each number is an event of one tick, with that start."""
    starts = pa.array([*inserted, *retracted], pa.int64())
    kinds = ["insert"] * len(inserted) + ["retract"] * len(retracted)
    ends, new_ends = pa.compute.add(starts, 1), pa.array([None] * len(inserted) + list(retracted), pa.int64())
    rows = {"_kind": kinds, "_start": starts, "_end": ends, "_new_end": new_ends, "v.x": starts}
    return spark.write(pa.table(rows), session)


def test_a_delta_table_follows_a_topic_through_a_failure_and_a_killed_executor(session, broker, tmp_path):
    add_connector(session)
    trap, sprung, path = tmp_path / "trap", tmp_path / "sprung", tmp_path / "table"

    def held(total: int) -> int:
        while trap.exists():
            sprung.touch()
            time.sleep(0.05)
        return total

    sales = tp.points("sales", time="t", lateness=5, schema={"t": int, "k": str, "v": int})
    query = sales.group_by("k").window(tp.Tumbling(10)).aggregate(total=agg.sum("v"))
    query = query.select(total=tp.call(held, "total"))  # without the key, equal rows arise
    topic, sent = broker.create_topic(2), []
    broker.allow("topic", topic, "read")
    login = {"security.protocol": "sasl_plaintext", "sasl.mechanism": "PLAIN"}
    feed = kafka.Topic(broker.secured_servers, topic, config=login | {"sasl.username": USER, "sasl.password": PASSWORD})

    def send(partition, *times):
        sent.extend(rows := [{"t": t, "k": k, "v": 1} for t in times for k in "ab"])
        broker.send(topic, rows, partition=partition)

    def start(write):
        changes = spark.run(query, spark.TopicInput(session, feed), "eager", buckets=2)
        assert PASSWORD not in changes._jdf.queryExecution().analyzed().toString()
        return changes.writeStream.foreachBatch(write).option("checkpointLocation", str(tmp_path / "state")).start()

    def fail_after_writing(changes, number):
        writer(changes, number)
        if number == 1:
            raise RuntimeError("the driver went down")

    def require_the_answer():
        running.processAllAvailable()
        assert multiset(deltalake.DeltaTable(path).to_pyarrow_table()) == multiset(tp.evaluate(query, sent))

    send(0, 1, 2, 100)
    broker.send(topic, [b"{", {"t": 3, "k": "a", "v": "many"}, {"t": 3, "k": "a", "v": 0.5}, None], partition=0)
    writer = spark.SinkWriter(DeltaSink(path))
    running = start(fail_after_writing)
    try:
        require_the_answer()
        assert running.recentProgress[0].observedMetrics["spanwise.sales"].invalid == 4
        send(1, 3)  # far behind the other partition
        with pytest.raises(StreamingQueryException, match="the driver went down"):
            running.processAllAvailable()
        running = start(spark.SinkWriter(DeltaSink(path)))
        require_the_answer()

        trap.touch()
        send(1, 4, 15)
        while not sprung.exists():
            assert not running.awaitTermination(0.05)
        context = session.sparkContext._jsc.sc()
        killed = context.getExecutorIds().mkString(" ").split()
        for executor in killed:
            assert context.killAndReplaceExecutor(executor)
        while any(map(context.getExecutorIds().contains, killed)):
            time.sleep(0.05)
        with pytest.raises(StreamingQueryException):  # this session retries no task
            running.awaitTermination()
        trap.unlink()
        running = start(spark.SinkWriter(DeltaSink(path)))
        require_the_answer()
    finally:
        trap.unlink(missing_ok=True)
        running.stop()
    assert deltalake.DeltaTable(path).version() == len(list(tmp_path.glob("state/commits/[0-9]*"))) == 3
    assert not any(PASSWORD.encode() in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


def test_bad_messages_are_rejected_with_their_text_and_a_wider_type_stops_the_query(session, broker, monkeypatch):
    add_connector(session)
    topic = broker.create_topic()
    broker.send(topic, [{"t": "2024-03-10T02:30:00", "v": 1}, b"[1]"])
    query = tp.points("sales", time="t").window(tp.Tumbling("1h")).aggregate(total=agg.sum("v"))
    given = spark.TopicInput(session, kafka.Topic(broker.servers, topic))

    def refuse(rejected):
        raise ValueError(rejected.rows["_unreadable"][0].as_py())

    assert [(row._start.hour, row.total) for row in spark.evaluate(query, given).collect()] == [(2, 1)]
    with pytest.raises(Exception, match=r'offset 1", .*"text": "\[1\]"'):
        spark.evaluate(query, given, on_reject=refuse).collect()

    sample = kafka_source.sample_of(given.topic, hosting.declarations(query)["sales"], None)
    broker.send(topic, [{"t": "2024-03-10T02:40:00", "v": 0.5}])
    monkeypatch.setattr(kafka_source, "sample_of", lambda *_: sample._replace(ends={0: 3}))
    with pytest.raises(Exception, match="'v' began as int64 and now needs double"):
        spark.evaluate(query, given).collect()


def test_librdkafkas_security_settings_are_translated_or_refused(tmp_path):
    (tmp_path / "ca.pem").write_text("the authority")
    config = {"security.protocol": "sasl_ssl", "sasl.mechanisms": "SCRAM-SHA-512", "linger.ms": 5}
    config |= {"sasl.username": "me", "sasl.password": 'a"b\\', "ssl.ca.location": tmp_path / "ca.pem"}
    options = java_options(config, {})
    assert options["kafka.sasl.jaas.config"].endswith(r'ScramLoginModule required username="me" password="a\"b\\";')
    assert options["kafka.ssl.truststore.certificates"] == "the authority"
    assert options["kafka.isolation.level"] == "read_committed"
    with pytest.raises(tp.QueryError, match=r"ssl\.keystore\.password has no counterpart") as refusal:
        java_options(config | {"ssl.keystore.password": "secret"}, {})
    assert "secret" not in str(refusal.value)


def test_a_large_batch_is_one_commit_of_files_that_the_executors_wrote(session, tmp_path, monkeypatch):
    fetched, fetch = [], delivering.parts_of
    monkeypatch.setattr(delivering, "parts_of", lambda *given: (fetched.append(p) or p for p in fetch(*given)))
    deliver = delivering.writer_for(DeltaSink(tmp_path), None, None)
    assert deliver(changes_of(session, range(140_000)).coalesce(1), "query", 0) == 140_000
    assert sum(len(part.changes) for part in fetched) < 20_000

    monkeypatch.setattr(transfer, "FETCH_BYTES", 400_000)
    fetched.clear()
    deliver(changes_of(session, [5, 5], range(1, 140_000, 4)), "query", 1)
    table = deltalake.DeltaTable(tmp_path)
    assert (len(fetched) > 2, table.version()) == (True, 2)
    assert sorted(table.to_pyarrow_table()["v.x"].to_pylist()) == sorted(
        [5, 5, *(n for n in range(140_000) if n % 4 != 1)]
    )
    with pytest.raises(tp.DataError, match="another checkpoint"):
        deliver(changes_of(session, [1]), "another query", 1)


def test_a_file_goes_on_in_the_middle_of_a_batch(session, tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "FETCH_BYTES", 1)
    path, publish, calls = tmp_path / "out.jsonl", FileSink.publish, []

    def failing(sink, staged):
        calls.append(staged)
        if len(calls) == 2:
            raise OSError("the disk is full")
        publish(sink, staged)

    def deliver(number, changes):
        return delivering.writer_for(FileSink(path), "eager", tmp_path / "journal")(changes, "query", number)

    monkeypatch.setattr(FileSink, "publish", failing)
    with pytest.raises(OSError, match="disk is full"):
        deliver(0, changes_of(session, range(9)).repartition(3))
    for _ in range(2):
        deliver(0, changes_of(session, range(8, -1, -1)))
    assert sorted(json.loads(line)["_start"] for line in path.read_text().splitlines()) == list(range(9))
    with pytest.raises(tp.DataError, match="does not go with this query"):
        deliver(2, changes_of(session, [1]))


def test_a_table_sink_shows_no_batch_that_is_half_moved_into_place(session, tmp_path):
    table = spark.TableSink(tmp_path)
    table(changes_of(session, [1]), 0)
    table(second := changes_of(session, [2, 3], [1]).repartition(3), 1)
    (tmp_path / "batch=0" / "_SUCCESS").unlink()  # as where Spark is told to write no markers
    (tmp_path / "batch=1" / "_SUCCESS").unlink()
    max((tmp_path / "batch=1").glob("*.parquet")).unlink()
    assert [row._start for row in table.read(session).collect()] == [1]

    spark.TableSink(tmp_path)(second, 1)
    being_read = table.read(session)
    spark.TableSink(tmp_path)(second, 1)
    assert sorted(row._start for row in being_read.collect()) == [2, 3]
