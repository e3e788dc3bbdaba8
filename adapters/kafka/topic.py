"""A topic as a feed.

Fetched messages cannot tell a partition that has nothing from one whose turn has not come, or whose broker is away.
So the brokers are asked for the partitions' ends, after a fetch, and only an answer puts a partition at its end.
"""

import contextlib
import time
import warnings
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

import temporal as tp
from adapters.files.options import Options
from adapters.kafka.admin import PATIENCE, Description, Offsets, TopicAdmin
from adapters.kafka.connection import Connection
from adapters.kafka.cursor import Cursor
from adapters.kafka.decoding import Decode, MessageDecoder
from adapters.kafka.silence import SilenceWatch
from adapters.kafka.starting import Start, checked_start, first_offsets, other_identity
from adapters.runner.decoding import FeedRows
from adapters.runner.ports import Delivery, Feed, PartitionStates, Position, Until
from temporal import hosting

_REFRESH_SECONDS = 0.25
_WORK_FOR_EACH_REFRESH = 10
"""Surveys of distant brokers are this many times their own length apart."""


class Topic(Feed):
    """A feed of the committed messages in all partitions of a Kafka topic.

    Under a source with `lateness`, time is only as far as the slowest partition.

    Args:
        servers: The bootstrap brokers, as `host:port` with commas between them.
        topic: The topic's name.
        start: Where a first run begins: "earliest", "latest", or a time, which is compared with the messages' Kafka
            timestamps. Later runs go on from the checkpoint.
        idle: Time does not wait for a partition that is read to its end and is further behind than this, in event time.
        group: A consumer group to which offsets are also committed, for lag tools.
        decode: Takes a message's bytes and returns a row, or None to skip it. The default reads a JSON object.
        on_loss: Where unread messages are gone, or the topic is another one, "warn" goes on with what there is.
        config: librdkafka's settings, such as those from `read_config`.
        timeout: How long to wait for a broker when opening, and in a run that is to end.
    """

    def __init__(
        self,
        servers: str,
        topic: str,
        *,
        start: Start = "earliest",
        idle: Any = None,
        group: str | None = None,
        decode: Decode | None = None,
        on_loss: Literal["error", "warn"] = "error",
        config: Mapping[str, Any] | None = None,
        timeout: str = "10s",
    ) -> None:
        if on_loss not in ("error", "warn"):
            raise hosting.unknown_name("on_loss value", on_loss, ("error", "warn"))
        if not (group is None or (isinstance(group, str) and group)):
            raise tp.QueryError(f"group is the name of a consumer group, not {group!r}.")
        if not (decode is None or callable(decode)):
            raise tp.QueryError(f"decode is a function from a message's bytes to a dict, not {decode!r}.")
        self.connection, self.start, self.idle = Connection(servers, topic, config, timeout), checked_start(start), idle
        self.group, self.decode, self.on_loss = group, decode, on_loss
        self._opened, self._lag = contextlib.ExitStack(), dict[str, int]()

    def __repr__(self) -> str:
        return f"Topic({self.connection.topic!r})"

    def open(self, position: Position | None, source: hosting.Declaration) -> None:
        connection, self._source = self.connection, source
        if position is not None and not position.keys() >= {"topic", "offsets"}:
            raise tp.SnapshotError(f"The checkpoint is of another feed than {self}. Use a new folder.")
        self._admin = TopicAdmin(connection)
        self._opened.callback(self._admin.close)
        found = self._admin.describe(connection.timeout)
        # The checkpoint alone says where to go on, and messages that are gone from there must not pass unnoticed.
        self._cursor = Cursor(connection, self.group, {"auto.offset.reset": "error"})
        self._opened.callback(self._cursor.close)
        self._decoder = MessageDecoder(connection.topic, source, self.decode)
        self._rows = FeedRows(connection.topic, Options(), source, position["types"] if position else None)
        # The query's description has those of the first run, for good. Each delivery tells the present ones.
        self.partitions = position["partitions"] if position else found.partitions
        self._states: PartitionStates | None = None
        self._goal: Offsets | None = None
        self._progress_at = self._refresh_due = time.monotonic()
        if position is None or self._is_replaced(position, found):
            self._begin(found)
        else:
            self._resume(position, found)

    def position(self) -> Position:
        ids = {"topic": self.connection.topic, "cluster_id": self._found.cluster_id, "topic_id": self._found.topic_id}
        offsets = {"offsets": self._cursor.offsets, "empty": sorted(self._silence.empty)}
        return ids | offsets | {"partitions": self.partitions, "types": self._rows.save()}

    @property
    def is_caught_up(self) -> bool:
        """A bounded run is caught up at the ends that it first saw, however much has come since."""
        if self._goal is None:
            return self.is_silent
        return all(self._cursor.offsets[partition] >= end for partition, end in self._goal.items())

    @property
    def is_silent(self) -> bool:
        return not self._behind()

    def lag(self) -> dict[str, int]:
        return self._lag

    def acknowledge(self, position: Position) -> None:
        self._cursor.commit(position["offsets"])

    def poll(self, until: Until) -> Delivery | None:
        if until is not Until.STOPPED and self._goal is None:
            self._goal = self._admin.ends(self._cursor.offsets, "READ_COMMITTED")
            self._progress_at = time.monotonic()
        if self._goal is not None and self.is_caught_up:
            self._refresh_if_due()
            self._note_progress(is_last_chance=until is Until.IDLE)
            return self._delivery(Delivery(None, []), set(), has_moved=False)
        before = self._cursor.offsets
        fetched = self._cursor.fetch(waits=self._is_reachable and bool(self._behind()))
        with_messages, has_moved = (
            set(np.flatnonzero(np.bincount(fetched.partitions)).tolist()),
            self._cursor.offsets != before,
        )
        self._silence.note_messages(with_messages)
        if fetched.out_of_range:
            self._refresh_metadata()
            self._seek(self._cursor.offsets)
        self._refresh_if_due()
        if has_moved:
            self._progress_at = time.monotonic()
        elif self._goal is not None and time.monotonic() - self._progress_at > self.connection.timeout:
            self._admin.ends(self._cursor.offsets)  # a bounded run does not wait for good for a broker that is away
            self._progress_at = time.monotonic()
        self._note_progress(is_last_chance=False)
        block = self._decoder.block(fetched) if with_messages else None
        return self._delivery(self._rows.delivery(block, fetched.partitions), with_messages, has_moved=has_moved)

    def close(self) -> None:
        self._opened.close()

    def _begin(self, found: Description) -> None:
        self._found, self._goal = found, None
        self._silence = SilenceWatch(self.connection.topic, found.partitions, found.partitions)
        self._seek(first_offsets(self._admin, found.partitions, self.start, self._source))

    def _resume(self, position: Position, found: Description) -> None:
        offsets = {int(partition): offset for partition, offset in position["offsets"].items()}
        new = [partition for partition in found.partitions if partition not in offsets]
        empty = position.get("empty", [partition for partition, offset in offsets.items() if not offset])
        self._found = found
        self._silence = SilenceWatch(self.connection.topic, found.partitions, [*empty, *new])
        self._seek(offsets | dict.fromkeys(new, 0))

    def _seek(self, offsets: Offsets) -> None:
        beginnings, ends = self._admin.beginnings(offsets), self._admin.ends(offsets)
        possible = {each: min(max(offset, beginnings[each]), ends[each]) for each, offset in offsets.items()}
        for partition in (each for each in sorted(offsets) if possible[each] != offsets[each]):
            is_short = ends[partition] < offsets[partition]
            cause = "It was cut short, or is of another topic" if is_short else "Raise the topic's retention"
            self._report_loss(
                tp.DataError,
                f"partition {partition} no longer has offset {offsets[partition]}, where reading is to go on, so "
                f"messages were lost. {cause}",
                f"goes on at offset {possible[partition]}",
            )
        self._cursor.seek(possible)
        self._ends, self._is_reachable = ends, True

    def _is_replaced(self, position: Position, found: Description) -> bool:
        if difference := other_identity(position, self.connection.topic, found):
            problem = f"this is not the topic whose offsets the checkpoint has: {difference}. Check the address"
            self._report_loss(tp.SnapshotError, problem, f"reads this one from start={str(self.start)!r}")
        return bool(difference)

    def _report_loss(self, error: type[tp.TemporalError], problem: str, way_on: str) -> None:
        if self.on_loss == "error":
            raise error(f"{self}: {problem}. With on_loss='warn' it {way_on}, and keeps the query's state.")
        warnings.warn(f"{self}: {problem}. It {way_on}.", tp.TemporalWarning, stacklevel=2)

    def _refresh_if_due(self) -> None:
        if time.monotonic() >= self._refresh_due:
            self._refresh_metadata()

    def _refresh_metadata(self) -> None:
        """Learns the partitions' ends, and whether the topic has grown or been replaced."""
        began, found = time.monotonic(), None
        if (ends := self._admin.ends_if_reachable(self._cursor.offsets)) is not None:
            with contextlib.suppress(tp.DataError):
                described = self._admin.describe(PATIENCE)
                if new := [partition for partition in described.partitions if partition not in ends]:
                    self._cursor.add(new)
                    self._silence.add(new)
                self._ends, found = ends, described
        self._is_reachable, now = found is not None, time.monotonic()
        took = now - began if self._is_reachable else 0
        self._refresh_due = now + min(PATIENCE, max(_REFRESH_SECONDS, _WORK_FOR_EACH_REFRESH * took))
        # A broker that has not with_messages of new partitions yet lists too few, which is no sign of another topic.
        if found is not None and self._is_replaced(self.position() | {"offsets": {}}, found):
            self._begin(found)

    def _behind(self) -> set[int]:
        """The partitions that are not known to be read to their end. One with an open transaction is not."""
        ends = self._ends if self._is_reachable else {}
        return {each for each, offset in self._cursor.offsets.items() if each not in ends or offset < ends[each]}

    def _note_progress(self, *, is_last_chance: bool) -> None:
        offsets = self._cursor.offsets
        self._lag = {"messages": sum(max(0, end - offsets[partition]) for partition, end in self._ends.items())}
        if self.idle is None and self._source.follows_starts:
            self._silence.warn(offsets.keys() - self._behind(), is_last_chance=is_last_chance)

    def _delivery(self, delivery: Delivery, with_messages: set[int], *, has_moved: bool) -> Delivery | None:
        """None if there is no news. A partition is not idle before its rows in this delivery, even its last ones."""
        before, backlogged = self._states, set[int]()
        if self.idle is not None:
            at_end = self._cursor.offsets.keys() - self._behind() - with_messages
            if at_end and (with_messages or before is None or at_end & before.backlogged):
                self._refresh_metadata()  # time may now pass them by, so an earlier answer will not do
            backlogged = self._behind() | with_messages
        self._states = PartitionStates(tuple(sorted(self._cursor.offsets)), frozenset(backlogged))
        return delivery._replace(partitions=self._states) if has_moved or self._states != before else None
