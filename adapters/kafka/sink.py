"""A topic as a sink. Each batch is one transaction, whose last message has a header with the batch's number.

A crash may come between a commit and the next checkpoint. The checkpoint has the topic's ends from before the batch, so
a restart looks for that header from there, and sends the batch only if it is not among the committed messages.
"""

import contextlib
import itertools
import time
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

import temporal as tp
from adapters.batches import output_rows
from adapters.files import rendering
from adapters.kafka.admin import Offsets, TopicAdmin
from adapters.kafka.connection import Connection, library
from adapters.kafka.cursor import Cursor
from adapters.runner.batch_sinks import BatchSink, NumberedChanges
from adapters.runner.ports import Staged
from temporal import hosting

_HEADER = "spanwise-batch"
_POLL_SECONDS = 0.05
_TRANSACTION_SECONDS = (60, 900)
"""librdkafka's default time-out, and the most that a broker allows by default."""
_RIGHTS = (
    "Exactly once needs a broker with transactions, and the rights to read the topic and to write under transactional "
    "ids that begin with 'spanwise-'. exactly_once=False does without them."
)


class TopicSink(BatchSink):
    """A sink that sends each result as a JSON message, exactly once for those who read committed messages.

    Output that is not final is a log of changes, whose order matters. Without a key it all goes to partition 0, CTIs
    included. With one, the CTIs are left out.

    Args:
        servers: The bootstrap brokers, as `host:port` with commas between them.
        topic: The topic's name.
        key: The column that keys the messages.
        exactly_once: False needs no transactions, and may send the last batch again after a crash.
        config: librdkafka's settings, such as those from `read_config`.
        timeout: How long to wait for a broker. Then the runner stops, and sends the batch at its next start.
    """

    def __init__(
        self,
        servers: str,
        topic: str,
        *,
        key: str | None = None,
        exactly_once: bool = True,
        config: Mapping[str, Any] | None = None,
        timeout: str = "30s",
    ) -> None:
        self._connection, self._key, self._is_transactional = (
            Connection(servers, topic, config, timeout),
            key,
            exactly_once,
        )
        self._producer: Any = None

    def __repr__(self) -> str:
        return f"TopicSink({self._connection.topic!r})"

    def open(self, staged: Staged | None, emit: str) -> None:
        ends = staged.position.get("ends", {}) if staged and staged.data else None
        self._ends_before_replay = None if ends is None else {int(partition): end for partition, end in ends.items()}
        super().open(staged, emit)

    def connect(self, writer: str, delivered: int, emit: str) -> None:
        connection, self._emit, self._id = self._connection, emit, writer
        self._error: Any = None
        least, most = _TRANSACTION_SECONDS
        defaults: dict[str, Any] = {
            "enable.idempotence": True,
            "message.timeout.ms": int(1000 * min(connection.timeout, most)),
        }
        if self._is_transactional:
            defaults["transactional.id"] = f"spanwise-{writer}"
            defaults["transaction.timeout.ms"] = int(1000 * min(max(least, 2 * connection.timeout), most))
        own = {"on_delivery": self._note_delivery, "delivery.report.only.error": True}
        self._admin, self._producer = TopicAdmin(connection), connection.producer(defaults, own)
        partitions = connection.metadata(self._producer, connection.timeout).topics[connection.topic].partitions
        self._last_committed: int | None = None
        if not self._is_transactional:
            return
        try:
            self._producer.init_transactions(connection.timeout)  # fences the last run, and ends its open transaction
        except library().KafkaException as error:
            raise connection.failure(error.args[0], self._producer, _RIGHTS) from None
        self._ends = self._admin.ends(partitions)
        if self._is_committed(delivered + 1):
            self._last_committed = delivered + 1

    def stage(self, changes: pa.Table | None) -> Staged:
        staged = super().stage(changes)
        if not (self._is_transactional and staged.data):
            return staged
        self._ends = self._admin.ends_if_reachable(self._ends) or self._ends  # older ones only lengthen the search
        return staged._replace(position=staged.position | {"ends": self._ends})

    def check(self, changes: NumberedChanges) -> None:
        self._rows(changes)

    def apply(self, changes: NumberedChanges) -> None:
        if changes.sequence == self._last_committed or (rows := self._rows(changes)) is None:
            return
        for is_last_try in (False, True):  # a transaction can fail just because its coordinator has restarted
            try:
                self._send(rows, changes.sequence)
                return
            except library().KafkaException as failure:
                error = failure.args[0]
            cause, is_aborted = self._error or error, self._abort(error)
            if is_last_try or not is_aborted:
                is_fenced = "fenced" in f"{error.str()} {cause.str()}".lower() or "epoch" in cause.str()
                mend = "Another runner may have started from a copy of this checkpoint." if is_fenced else ""
                raise self._connection.failure(cause, self._producer, mend)

    def close(self) -> None:
        if self._producer is not None:
            self._producer.purge()
            self._producer = None
            self._admin.close()

    def _rows(self, changes: tp.Changes) -> pa.Table | None:
        if (rows := output_rows(changes.table, self._emit)) is None:
            return None
        if self._key and self._key not in rows.schema.names:
            raise hosting.unknown_name("column", self._key, rows.schema.names)
        return (rows.filter(pc.field("_kind") != "cti") if self._key and self._emit != "final" else rows) or None

    def _send(self, rows: pa.Table, sequence: int) -> None:
        self._error, left = None, len(rows)
        # A partitioner would scatter the messages that have no key or an empty one.
        keyless = {"partition": 0} if self._key or self._emit != "final" else {}
        if self._is_transactional:
            self._producer.begin_transaction()
        for batch in rows.to_batches():
            keys = rendering.plain_text(batch[self._key]).fill_null("").to_pylist() if self._key else None
            lines = bytes(rendering.json_lines(batch)).split(b"\n")[: len(batch)]
            for key, line in zip(keys or itertools.repeat(None), lines, strict=False):
                left, options = left - 1, {} if key else keyless
                self._produce(line, key, options if left else options | {"headers": [self._header(sequence)]})
        while self._producer.flush(_POLL_SECONDS):
            pass
        if self._is_transactional:
            self._producer.commit_transaction(self._connection.timeout)
        elif self._error is not None:
            raise library().KafkaException(self._error)

    def _produce(self, value: bytes, key: str | None, options: Mapping[str, Any]) -> None:
        while True:
            try:
                self._producer.produce(self._connection.topic, value, key, **options)
                return
            except BufferError:  # a slow broker slows the reading
                self._producer.poll(_POLL_SECONDS)

    def _note_delivery(self, error: Any, message: Any) -> None:
        """Keeps the first cause. The messages that it takes with it may be reported before it."""
        codes = library().KafkaError
        if self._error is None or self._error.code() in (codes._PURGE_QUEUE, codes._PURGE_INFLIGHT):
            self._error = error

    def _abort(self, error: Any) -> bool:
        """Whether the batch is now surely not committed. A commit that timed out may yet succeed, and is not undone."""
        if not self._is_transactional or error.retriable():
            return False
        try:
            self._producer.abort_transaction(self._connection.timeout)
        except library().KafkaException:
            return False
        return True

    def _header(self, sequence: int) -> tuple[str, bytes]:
        return _HEADER, f"{self._id}/{sequence}".encode()

    def _is_committed(self, sequence: int) -> bool:
        """With no batch to replay it still reads, so that a missing right shows now, and not after a crash."""
        before, header, connection = self._ends_before_replay, self._header(sequence), self._connection
        unread: Offsets = dict.fromkeys(self._ends, 0) if before is None else dict(self._ends)
        config = {"auto.offset.reset": "earliest", "isolation.level": "read_committed", "fetch.wait.max.ms": 10}
        with contextlib.closing(Cursor(connection, None, config)) as cursor:
            cursor.seek(self._ends if before is None else {p: min(before.get(p, 0), end) for p, end in unread.items()})
            progress_at = time.monotonic()
            while unread:
                try:
                    fetched = cursor.fetch(waits=True, part="headers")
                except tp.DataError as error:
                    raise tp.DataError(f"{error} {_RIGHTS}") from None
                if any(header in (headers or ()) for headers in fetched.contents):
                    return True
                unread = {each: end for each, end in unread.items() if fetched.reached.get(each, -1) < end}
                progress_at = time.monotonic() if fetched.reached else progress_at
                if time.monotonic() - progress_at > connection.timeout:
                    raise tp.DataError(
                        f"{self} cannot tell whether its last batch arrived: the partition(s) {sorted(unread)} are "
                        "away, or another producer has a transaction open there. Start again when that has passed."
                    )
        return False
