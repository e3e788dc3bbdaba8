"""Kafka topics of JSON messages, as feeds and sinks for `adapters.runner`. It needs `spanwise[kafka]`."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow.compute as pc

import temporal as tp
from adapters.batches import output_rows
from adapters.files import rendering
from adapters.files.decoder import declared_decimals
from adapters.files.json_records import JsonSplitter
from adapters.files.options import Options
from adapters.runner.batch_sinks import BatchSink, NumberedChanges
from adapters.runner.decoding import FeedRows
from adapters.runner.ports import Delivery, Feed, Position, Until
from temporal import hosting

__all__ = ["Topic", "TopicSink"]

_MESSAGES_AT_ONCE = 10_000
_POLL_SECONDS, _LOOK_FOR_PARTITIONS_SECONDS = 0.05, 60.0


class Topic(Feed):
    """All partitions of a topic, from its "earliest" or "latest" message, and after that from the checkpoint.

    Under a source with `lateness`, time is only as far as the slowest partition. `idle` leaves out one that is further
    behind than this, in event time. `config` is for librdkafka. `timeout` is how long to wait for a broker.
    """

    def __init__(
        self,
        servers: str,
        topic: str,
        *,
        start: str = "earliest",
        idle: Any = None,
        config: Mapping[str, Any] | None = None,
        timeout: str = "10s",
    ) -> None:
        if start not in ("earliest", "latest"):
            raise hosting.unknown_name("start", start, ("earliest", "latest"))
        self._link, self._start, self.idle = _Link(servers, topic, config, timeout), start, idle
        self._consumer: Any = None
        self._looked_at = self._heard_at = 0.0

    def __repr__(self) -> str:
        return f"Topic({self._link.topic!r})"

    def open(self, position: Position | None, source: hosting.Declaration) -> None:
        link = self._link
        if position is not None and position.get("topic") != link.topic:
            raise tp.SnapshotError(f"The checkpoint is of another feed than {self}. Use a new folder.")
        # The checkpoint alone says where to go on, and messages that are gone from there must not pass unnoticed.
        own = {"enable.auto.commit": False, "auto.offset.reset": "error", "enable.partition.eof": True}
        self._consumer = link.client("Consumer", {"group.id": "spanwise"}, own)
        self._offsets = {int(number): offset for number, offset in (position or {}).get("offsets", {}).items()}
        self._splitter, self._behind = JsonSplitter(link.topic, declared_decimals(Options(), source)), set[int]()
        self._rows = FeedRows(link.topic, Options(), source, position["types"] if position else None)
        self._assign(from_latest=position is None and self._start == "latest")
        # They are part of the query's description, so one that is added later counts from its first message.
        self.partitions = position["partitions"] if position else sorted(self._offsets)

    def position(self) -> Position:
        saved = {"partitions": self.partitions, "offsets": self._offsets, "types": self._rows.save()}
        return {"topic": self._link.topic} | saved

    @property
    def is_caught_up(self) -> bool:
        return not self._behind

    def poll(self, until: Until) -> Delivery | None:
        messages = [
            message for message in self._consumer.consume(_MESSAGES_AT_ONCE, _POLL_SECONDS) if self._note(message)
        ]
        if not messages:
            self._when_silent(until)
            return None
        self._heard_at = time.monotonic()

        def place(number: int) -> str:
            return f"{self._link.topic}, partition {messages[number].partition()}, offset {messages[number].offset()}"

        block = self._splitter.messages([message.value() for message in messages], place)
        return self._rows.delivery(block, np.array([message.partition() for message in messages], np.int64))

    def close(self) -> None:
        if self._consumer is not None:
            self._consumer.close()
            self._consumer = None

    def _note(self, message: Any) -> bool:
        """Follows the offsets, and says whether this is a message of the topic."""
        error, partition = message.error(), message.partition()
        if error is None:
            self._offsets[partition] = message.offset() + 1
            self._behind.add(partition)
        elif error.code() == _library().KafkaError._PARTITION_EOF:
            self._behind.discard(partition)
        elif error.code() == _library().KafkaError._AUTO_OFFSET_RESET:
            raise tp.DataError(
                f"{self}: partition {partition} no longer has offset {self._offsets[partition]}, where reading is to "
                "go on, so messages were lost. Raise the topic's retention, and start again with an empty checkpoint "
                "folder."
            )
        elif not error.retriable():
            raise self._link.failure(error)
        return error is None

    def _when_silent(self, until: Until) -> None:
        now = time.monotonic()
        is_stuck = until is not Until.STOPPED and self._behind and now - self._heard_at > self._link.timeout
        if is_stuck or now - self._looked_at > _LOOK_FOR_PARTITIONS_SECONDS:
            try:
                if set(self._link.partitions(self._consumer)) - self._offsets.keys():
                    self._assign(from_latest=False)
            except tp.DataError:
                if is_stuck:  # else librdkafka goes on trying, for as long as it takes
                    raise
            self._looked_at = self._heard_at = time.monotonic()

    def _assign(self, *, from_latest: bool) -> None:
        link, kafka = self._link, _library()
        for number in set(link.partitions(self._consumer)) - self._offsets.keys():
            try:
                bounds = self._consumer.get_watermark_offsets(kafka.TopicPartition(link.topic, number), link.timeout)
            except kafka.KafkaException as error:
                raise link.failure(error.args[0]) from None
            self._offsets[number] = bounds[from_latest]
        self._consumer.assign([kafka.TopicPartition(link.topic, *each) for each in self._offsets.items()])
        self._behind = set(self._offsets)
        self._looked_at = self._heard_at = time.monotonic()


class TopicSink(BatchSink):
    """Sends each result as a JSON message, at least once. The column `key` keys the messages.

    Output that is not final is a log of changes, whose order matters. Without a key it all goes to partition 0,
    CTIs included. With one, the CTIs are left out.
    """

    def __init__(
        self,
        servers: str,
        topic: str,
        *,
        key: str | None = None,
        config: Mapping[str, Any] | None = None,
        timeout: str = "30s",
    ) -> None:
        self._link, self._key = _Link(servers, topic, config, timeout), key
        self._producer: Any = None

    def __repr__(self) -> str:
        return f"TopicSink({self._link.topic!r})"

    def connect(self, writer: str, delivered: int, emit: str) -> None:
        self._emit, self._error = emit, None
        defaults = {"enable.idempotence": True, "message.timeout.ms": int(1000 * self._link.timeout)}
        self._producer = self._link.client("Producer", defaults, {"on_delivery": self._delivered})
        self._link.partitions(self._producer)

    def apply(self, changes: NumberedChanges) -> None:
        if (rows := output_rows(changes.table, self._emit)) is None:
            return
        if self._key and self._key not in rows.schema.names:
            raise hosting.unknown_name("column", self._key, rows.schema.names)
        if self._key and self._emit != "final":
            rows = rows.filter(pc.field("_kind") != "cti")
        placement = {} if self._key or self._emit == "final" else {"partition": 0}
        for batch in rows.to_batches():
            keys = (
                rendering.plain_text(batch[self._key]).fill_null("").to_pylist() if self._key else [None] * len(batch)
            )
            for key, line in zip(keys, bytes(rendering.json_lines(batch)).split(b"\n"), strict=False):
                self._send(line, key, placement)
        while self._producer.flush(_POLL_SECONDS):
            pass
        if self._error is not None:
            raise self._link.failure(self._error)

    def close(self) -> None:
        if self._producer is not None:
            self._producer.purge()
            self._producer = None

    def _send(self, value: bytes, key: str | None, placement: dict[str, int]) -> None:
        while self._error is None:
            try:
                self._producer.produce(self._link.topic, value, key, **placement)
                return
            except BufferError:  # a slow broker slows the reading
                self._producer.poll(_POLL_SECONDS)
            except _library().KafkaException as error:
                self._error = error.args[0]
        raise self._link.failure(self._error)

    def _delivered(self, error: Any, message: Any) -> None:
        self._error = self._error or error


class _Link:
    """How to reach a topic."""

    def __init__(self, servers: str, topic: str, config: Mapping[str, Any] | None, timeout: str) -> None:
        if not (isinstance(servers, str) and servers and isinstance(topic, str) and topic):
            raise tp.QueryError(
                f"Give the servers, such as 'host:9092', and then a topic, not {servers!r} and {topic!r}."
            )
        self._servers, self.topic, self._config = servers, topic, dict(config or {})
        self.timeout = hosting.seconds(timeout, "timeout")

    def client(self, kind: str, defaults: Mapping[str, Any], own: Mapping[str, Any]) -> Any:
        try:
            return getattr(_library(), kind)({"bootstrap.servers": self._servers, **defaults, **self._config, **own})
        except _library().KafkaException as error:
            raise tp.QueryError(f"Kafka refuses its config: {error.args[0].str()}.") from None

    def partitions(self, client: Any) -> list[int]:
        try:
            found = client.list_topics(self.topic, self.timeout).topics[self.topic]
        except _library().KafkaException as error:
            raise self.failure(error.args[0]) from None
        if found.error is not None:
            raise self.failure(found.error)
        return list(found.partitions)

    def failure(self, error: Any) -> tp.DataError:
        return tp.DataError(f"The topic {self.topic!r} at {self._servers} cannot be used: {error.str()}.")


def _library() -> Any:
    try:
        import confluent_kafka
    except ImportError:
        raise tp.TemporalError("Kafka needs the package confluent-kafka. Install it, or spanwise[kafka].") from None
    return confluent_kafka
