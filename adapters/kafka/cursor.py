"""A consumer, and its next offset in each partition of one topic."""

import itertools
import time
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import temporal as tp
from adapters.kafka.admin import PATIENCE, Offsets
from adapters.kafka.connection import Connection, is_about_group, library

_MESSAGES_AT_ONCE = 50_000
_CHUNK = 250
"""So few message objects are alive at a time that they do not set off Python's garbage collector."""
_GATHER_SECONDS = 0.02


class Fetched(NamedTuple):
    """The messages of one fetch. The first three fields have an entry for each message."""

    contents: list[Any]
    partitions: NDArray[np.int64]
    offsets: list[int]
    reached: Offsets
    """The new offsets of the partitions that had a message or reported their end."""
    out_of_range: list[int]
    """The partitions that do not have their offset, and are not read until `seek`."""


class Cursor:
    """An offset also passes what is no message: transaction markers, aborted messages and the gaps of compaction."""

    def __init__(self, connection: Connection, group: str | None, config: Mapping[str, Any]) -> None:
        self._connection, self._group = connection, group
        self.offsets: Offsets = {}
        self._committed: Offsets = {}
        self._commit_errors: list[Any] = []
        self._has_warned = False
        committing = {"group.id": group, "on_commit": self._note_commit} if group else {}
        self._consumer = connection.consumer({**config, **committing})

    def seek(self, offsets: Offsets) -> None:
        """Reads just these partitions, from there."""
        self.offsets = dict(offsets)
        self._consumer.assign(self._listed(offsets))

    def add(self, partitions: list[int]) -> None:
        """Adds new partitions to those that are read, each from its beginning."""
        self._connection.metadata(self._consumer, PATIENCE)  # or the consumer would deny that they exist
        self.seek(self.offsets | dict.fromkeys(partitions, 0))

    def fetch(self, *, waits: bool, part: str = "value") -> Fetched:
        """Takes that `part` of each message, such as its "headers"."""
        kind, reached, out_of_range = library().Message, Offsets(), list[int]()
        contents, numbers, offsets = list[Any](), list[int](), list[int]()
        for messages in self._chunks(waits):
            if any(map(kind.error, messages)):
                for event in filter(kind.error, messages):
                    self._note_event(event, reached, out_of_range)
                messages = list(itertools.filterfalse(kind.error, messages))
            contents += map(getattr(kind, part), messages)
            numbers += map(kind.partition, messages)
            offsets += map(kind.offset, messages)
        partitions = np.fromiter(numbers, np.int64, len(numbers))
        for last_of_run in np.flatnonzero(np.diff(partitions, append=-1)).tolist():
            partition = numbers[last_of_run]
            reached[partition] = max(reached.get(partition, 0), offsets[last_of_run] + 1)
        self.offsets = self.offsets | {each: max(offset, self.offsets[each]) for each, offset in reached.items()}
        return Fetched(contents, partitions, offsets, reached, out_of_range)

    def commit(self, offsets: Offsets) -> None:
        """Tells the group, if there is one. That is only for those who watch it, so a failure stops nothing."""
        if self._group and (offsets != self._committed or self._commit_errors):
            self._warn_of_commits()
            self._consumer.commit(offsets=self._listed(offsets), asynchronous=True)
            self._committed = offsets

    def close(self) -> None:
        self._consumer.close()
        self._warn_of_commits()

    def _chunks(self, waits: bool) -> Iterator[list[Any]]:
        """The messages of one fetch, in lists. Once there is one message, a moment is spent on gathering more."""
        deadline = time.monotonic() + _GATHER_SECONDS
        for _ in range(_MESSAGES_AT_ONCE // _CHUNK):
            messages = self._consumer.consume(_CHUNK, max(0, deadline - time.monotonic()) if waits else 0)
            yield messages
            if len(messages) < _CHUNK and (waits or not messages):
                return
            waits = True

    def _note_event(self, event: Any, reached: Offsets, out_of_range: list[int]) -> None:
        error, codes = event.error(), library().KafkaError
        if error.code() == codes._PARTITION_EOF:
            reached[event.partition()] = max(reached.get(event.partition(), 0), event.offset())
        elif error.code() == codes._AUTO_OFFSET_RESET:
            out_of_range.append(event.partition())
        elif is_about_group(error):
            self._commit_errors += [error] if self._group else []
        elif not error.retriable():
            raise self._connection.failure(error)

    def _note_commit(self, error: Any, partitions: list[Any]) -> None:
        self._commit_errors += filter(None, [error, *(each.error for each in partitions)])

    def _warn_of_commits(self) -> None:
        if self._commit_errors and not self._has_warned:
            self._has_warned = True
            message = (
                f"The offsets of {self._connection.topic!r} could not be committed to the group {self._group!r}: "
                f"{self._commit_errors[0].str().rstrip('.')}. Lag tools will be out of date. The group needs the "
                "right to read, and no other members. This is said once."
            )
            warnings.warn(message, tp.TemporalWarning, stacklevel=2)
        self._commit_errors = []

    def _listed(self, offsets: Offsets) -> list[Any]:
        return [library().TopicPartition(self._connection.topic, *each) for each in offsets.items()]
