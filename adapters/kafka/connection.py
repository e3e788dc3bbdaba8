"""How to reach a topic: the clients, and errors that name their cause and no secret."""

import contextlib
import re
from collections.abc import Mapping
from typing import Any

import temporal as tp
from temporal import hosting

_SECRET = re.compile(r"password|secret|passphrase|jaas|key\.pem|oauthbearer\.config|user\.info")
_NOT_FOR_ADMIN = ("on_commit", "on_delivery", "transactional.id")


class Connection:
    def __init__(self, servers: str, topic: str, config: Mapping[str, Any] | None, timeout: str) -> None:
        if isinstance(servers, str) and "@" in servers:
            raise tp.QueryError("Give the servers as 'host:9092', and a user and a password in the Kafka config.")
        if not (isinstance(servers, str) and servers and isinstance(topic, str) and topic):
            raise tp.QueryError(
                f"Give the servers, such as 'host:9092', and then a topic, not {servers!r} and {topic!r}."
            )
        self.servers, self.topic = servers, topic
        self.config = {name: value for name, value in dict(config or {}).items() if value is not None}
        self.timeout = hosting.seconds(timeout, "timeout")
        self._connection_error: Any = None

    def consumer(self, own: Mapping[str, Any]) -> Any:
        """Reads the partitions that it is assigned, and reports their ends.

        librdkafka wants a group id even so. The group is never joined, so `is_about_group` errors are harmless.
        """
        defaults = {
            "isolation.level": "read_committed",
            "fetch.wait.max.ms": 100,
            "fetch.queue.backoff.ms": 10,  # the default pauses for a second whenever the client's queue is full
            "session.timeout.ms": 3000,  # how long closing waits for an offset commit
        }
        always = {"group.id": self.config.get("group.id") or "spanwise"}
        always |= {"enable.auto.commit": False, "enable.partition.eof": True}
        return self._client(library().Consumer, {**defaults, **self.config, **always, **own})

    def producer(self, defaults: Mapping[str, Any], own: Mapping[str, Any]) -> Any:
        return self._client(library().Producer, {**defaults, **self.config, **own})

    def admin(self) -> Any:
        """An admin client, at a log level at which it does not remark on each setting that is for a consumer."""
        config = {name: value for name, value in self.config.items() if name not in _NOT_FOR_ADMIN}
        return self._client(library().admin.AdminClient, {"log_level": 3, **config, "allow.auto.create.topics": False})

    def metadata(self, client: Any, timeout: float) -> Any:
        """The cluster's metadata, with this topic in it."""
        try:
            found = client.list_topics(self.topic, timeout)
        except library().KafkaException as error:
            raise self.failure(error.args[0], client) from None
        if (refusal := found.topics[self.topic].error) is not None:
            raise self.failure(refusal)
        self._connection_error = None
        return found

    def failure(self, error: Any, client: Any = None, mend: str = "") -> tp.DataError:
        """Our error for Kafka's. Where a login is refused a request just times out, and only `client` knows why."""
        cause = error.str()
        if client is not None:
            with contextlib.suppress(library().KafkaException):  # a fatal error is raised again at each poll
                client.poll(0)
            cause += f" ({self._connection_error.str()})" if self._connection_error else ""
        return tp.DataError(
            f"The topic {self.topic!r} at {self.servers} cannot be used: {self._redacted(cause)}. {mend}".strip()
        )

    def _client(self, kind: Any, config: Mapping[str, Any]) -> Any:
        try:
            return kind({"bootstrap.servers": self.servers, **config, "error_cb": self._note_error})
        except library().KafkaException as error:
            raise tp.QueryError(f"Kafka refuses its config: {self._redacted(error.args[0].str())}.") from None

    def _note_error(self, error: Any) -> None:
        if error.code() != library().KafkaError._ALL_BROKERS_DOWN:
            self._connection_error = error
        if callback := self.config.get("error_cb"):
            callback(error)

    def _redacted(self, text: str) -> str:
        for name, value in self.config.items():
            text = text.replace(str(value), "[redacted]") if value and _SECRET.search(name) else text
        return text


def is_about_group(error: Any) -> bool:
    return bool(error.code() == library().KafkaError.GROUP_AUTHORIZATION_FAILED)


def library() -> Any:
    try:
        import confluent_kafka.admin
    except ImportError:
        raise tp.TemporalError("Kafka needs the package confluent-kafka. Install it, or spanwise[kafka].") from None
    return confluent_kafka
