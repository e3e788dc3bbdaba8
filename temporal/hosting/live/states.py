"""What a host stores for a bucket. Later releases must read it.

    head            "SPANBUCK"  version: u32  length of the JSON: u32  JSON  an engine's snapshot, if it is small
    snapshot        a larger one
    log 0, log 1    the messages of each micro-batch since the snapshot, as Arrow IPC
    plan            the pickled stage that took them, which only an edited query needs

All but the head are stored in pieces: `snapshot/0`, `snapshot/1` and so on. Each begins with a byte that is 1 if
another follows. The version also covers where a plan is cut, and which bucket a key goes to.
"""

import itertools
import json
import struct
import uuid
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from temporal.hosting.live.messages import MESSAGES, Message
from temporal.model.errors import SnapshotError
from temporal.runtime.checkpoint.container import table_bytes

VERSION = 2
HEAD = "head"
PIECE_BYTES = 1 << 22
ENTRY_BYTES = 1 << 17
"""The least that a log entry weighs: to replay an empty one takes about as long as to restore this much."""

_MAGIC = b"SPANBUCK"
_HEADER = struct.Struct("<8sII")


class Store(Protocol):
    """One bucket's values, as in a `dict`. The host keeps all that a micro-batch does to them, or none of it."""

    def get(self, name: str, /) -> bytes | None: ...

    def __setitem__(self, name: str, value: bytes, /) -> None: ...

    def clear(self) -> None: ...


class LogEntry(NamedTuple):
    messages: list[Message]
    follows: str
    """The stamp of the state that took them."""
    output: int
    """A checksum of what they gave."""


class State:
    """A bucket's stored state. Each write gives it a new `stamp`, even one that repeats a failed write."""

    def __init__(self, store: Store) -> None:
        self._store, self.version, self._small_snapshot = store, VERSION, b""
        self.head: dict[str, Any] = {}
        """Empty before the first micro-batch."""
        if (data := store.get(HEAD)) is None:
            return
        try:
            magic, self.version, length = _HEADER.unpack_from(data)
            if magic != _MAGIC:
                raise ValueError("it does not begin as ours do")
            if self.version > VERSION:
                raise SnapshotError(
                    f"The checkpoint has format version {self.version}, but this release reads up to {VERSION}. "
                    "Upgrade Spanwise."
                )
            self.head = json.loads(data[_HEADER.size : _HEADER.size + length])
        except (struct.error, ValueError) as error:
            raise _damaged(error) from None
        self._small_snapshot = data[_HEADER.size + length :]

    @property
    def stamp(self) -> str | None:
        return self.head.get("stamp")

    @property
    def entries(self) -> int:
        return int(self.head.get("entries", 0))

    @property
    def size(self) -> int:
        return int(self.head["snapshot bytes"] + self.head["log bytes"])

    def has_room(self, size: int) -> bool:
        """Whether the log would still weigh less than the snapshot, which bounds both a replay and the writing."""
        return bool(self.head["log bytes"] + size + ENTRY_BYTES * (self.entries + 1) < self.head["snapshot bytes"])

    def snapshot(self) -> bytes:
        return self._small_snapshot or self._read("snapshot")

    def plan(self) -> bytes:
        return self._read("plan")

    def entry(self, number: int) -> LogEntry:
        table = pa.ipc.open_stream(self._read(f"log {number}")).read_all()
        return LogEntry(table.to_pylist(), **json.loads(table.schema.metadata[b"entry"]))

    def replace(self, head: Mapping[str, Any], snapshot: bytes, plan: bytes) -> None:
        if self.head and not self._small_snapshot:  # each call to the store has a cost
            self._store.clear()
        self.head = {**head, "snapshot bytes": len(snapshot), "log bytes": 0, "entries": 0}
        self._small_snapshot = b"" if self.has_room(0) else snapshot
        if not self._small_snapshot:
            self._write("snapshot", snapshot)
            self._write("plan", plan)
        self._write_head()

    def append(self, messages: list[Message], output: int, size: int) -> None:
        schema = MESSAGES.with_metadata({"entry": json.dumps({"follows": self.stamp, "output": output})})
        self._write(f"log {self.entries}", table_bytes(pa.Table.from_pylist(messages, schema)))
        self.head |= {"entries": self.entries + 1, "log bytes": self.head["log bytes"] + size}
        self._write_head()

    def _write_head(self) -> None:
        self.head["stamp"] = uuid.uuid4().hex
        text = json.dumps(self.head).encode()
        self._store[HEAD] = b"".join([_HEADER.pack(_MAGIC, VERSION, len(text)), text, self._small_snapshot])

    def _write(self, name: str, data: bytes) -> None:
        for number, first in enumerate(range(0, max(len(data), 1), PIECE_BYTES)):
            stop = first + PIECE_BYTES
            self._store[f"{name}/{number}"] = bytes([stop < len(data)]) + memoryview(data)[first:stop]

    def _read(self, name: str) -> bytes:
        pieces = []
        for number in itertools.count():
            if not (piece := self._store.get(f"{name}/{number}")):
                raise _damaged(f"piece {number} of its {name} is missing")
            pieces.append(memoryview(piece)[1:])
            if not piece[0]:
                break
        return b"".join(pieces)


def _damaged(cause: object) -> SnapshotError:
    return SnapshotError(f"The checkpoint's state is damaged: {cause}. Start with a new checkpoint.")
