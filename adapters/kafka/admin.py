"""What the brokers say of a topic: which one it is, its partitions, and where those begin and end."""

import concurrent.futures
import contextlib
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import temporal as tp
from adapters.kafka.connection import Connection, library

Offsets: TypeAlias = dict[int, int]
"""By partition."""

PATIENCE = 2.0
"""The seconds after which a running service takes a broker to be away, and goes on with its other work."""
_NO_ID = "A" * 22


class Description(NamedTuple):
    cluster_id: str | None
    topic_id: str | None
    """A topic that is deleted and made again has another. Brokers before Kafka 2.8 give none."""
    partitions: list[int]


class TopicAdmin:
    """Asks the brokers about a topic. It has its own client, since a consumer's requests wait for its fetches."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._client = connection, connection.admin()
        self._unanswered: dict[Any, Any] = {}

    def describe(self, timeout: float) -> Description:
        name, found, topic_id = self._connection.topic, self._connection.metadata(self._client, timeout), None
        if found.controller_id in found.brokers:  # librdkafka sends this request to no other broker
            asked = self._client.describe_topics(library().TopicCollection([name]), request_timeout=timeout)
            topic_id = str(self._result(asked[name]).topic_id)
        partitions = sorted(found.topics[name].partitions)
        return Description(found.cluster_id, None if topic_id == _NO_ID else topic_id, partitions)

    def beginnings(self, partitions: Iterable[int]) -> Offsets:
        return self._offsets(self._ask(partitions, library().admin.OffsetSpec.earliest()))

    def ends(self, partitions: Iterable[int], isolation: str = "READ_UNCOMMITTED") -> Offsets:
        """Each partition's end. Under "READ_COMMITTED" that is where its first open transaction begins."""
        return self._offsets(self._ask(partitions, library().admin.OffsetSpec.latest(), isolation))

    def first_since(self, partitions: Iterable[int], milliseconds: int) -> Offsets:
        """Each partition's first offset at or after this time. A partition without one is left out."""
        found = self._offsets(self._ask(partitions, library().admin.OffsetSpec.for_timestamp(milliseconds)))
        return {partition: offset for partition, offset in found.items() if offset >= 0}

    def ends_if_reachable(self, partitions: Iterable[int]) -> Offsets | None:
        """The ends as of this call. Only the first call of an outage waits."""
        self._client.poll(0)  # serves callbacks, such as the one that renews an OAuth token
        if not all(future.done() for future in self._unanswered.values()):
            return None
        is_away = any(future.exception() for future in self._unanswered.values())
        if is_away:
            with contextlib.suppress(tp.DataError):
                self._connection.metadata(self._client, 0.1)  # a partition may have a new leader
        asked = self._unanswered = self._ask(partitions, library().admin.OffsetSpec.latest())
        waiting = concurrent.futures.wait(asked.values(), 0 if is_away else PATIENCE).not_done
        return None if waiting or any(future.exception() for future in asked.values()) else self._offsets(asked)

    def close(self) -> None:
        self._client = None  # it disconnects when it is dropped

    def _ask(self, partitions: Iterable[int], spec: Any, isolation: str = "READ_UNCOMMITTED") -> dict[Any, Any]:
        kafka, connection = library(), self._connection
        questions = {kafka.TopicPartition(connection.topic, partition): spec for partition in partitions}
        level = kafka.IsolationLevel[isolation]
        return dict(self._client.list_offsets(questions, isolation_level=level, request_timeout=connection.timeout))

    def _offsets(self, asked: dict[Any, Any]) -> Offsets:
        return {each.partition: self._result(future).offset for each, future in asked.items()}

    def _result(self, future: Any) -> Any:
        try:
            return future.result()
        except library().KafkaException as error:
            raise self._connection.failure(error.args[0], self._client) from None
