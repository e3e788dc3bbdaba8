"""A running query, as its reader sees it."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from temporal.model.batch import Batch, Progress, Shape
from temporal.model.changes import Changes, Part, no_changes
from temporal.model.errors import QueryError, require_count
from temporal.model.time import BEGINNING, Clock
from temporal.operators.base import Saved, load_batch, save_batch
from temporal.runtime.present import CurrentResults

Sink = Callable[[Changes], object]
"""A function that is handed a query's output as it comes."""

SINK_ROWS = 1 << 16
"""The most changes that a sink is handed at once."""


class Mailbox:
    """A query's output that has not been read yet."""

    def __init__(self, *, keeps_present: bool) -> None:
        self.present = CurrentResults() if keeps_present else None
        self.shape = Shape(pa.schema([]), Clock())
        self.cti = BEGINNING
        self._parts: deque[Part] = deque()
        self._earlier: list[tuple[pa.Schema, deque[Part]]] = []  # in the columns from before each edit

    def __bool__(self) -> bool:
        return bool(self._parts or self._earlier)

    @property
    def earlier_layouts(self) -> int:
        return len(self._earlier)

    def put(self, batches: list[Batch], progress: Progress) -> None:
        if self.present:
            self.present.follow(batches, progress, self.shape)
        self._parts += batches
        cti = progress.cti
        if cti > self.cti:
            if self._parts and not isinstance(self._parts[-1], Batch):
                self._parts.pop()
            self._parts.append(cti)
            self.cti = cti

    def change_columns(self, shape: Shape) -> None:
        """What was put so far keeps its columns, and is read apart from what follows."""
        if any(isinstance(part, Batch) for part in self._parts):
            self._earlier.append((self.shape.schema, self._parts))
            self._parts = deque()
        if self.present:
            self.present.change_columns(shape.schema)
        self.shape = shape

    def read(self, max_rows: int | None = None) -> Changes:
        if not self._earlier:
            return Changes(self.take(max_rows), self.shape)
        schema, parts = self._earlier[0]
        changes = Changes(_take(parts, max_rows), Shape(schema, self.shape.clock))
        self._earlier = self._earlier if parts else self._earlier[1:]
        return changes

    def take(self, max_rows: int | None = None) -> list[Part]:
        """Of the output in the present columns."""
        return _take(self._parts, max_rows)

    def save(self) -> Saved:
        earlier = [{"columns": schema.empty_table(), "parts": _saved(parts)} for schema, parts in self._earlier]
        present = self.present and self.present.save()
        return {"cti": self.cti, "parts": _saved(self._parts), "earlier": earlier, "present": present}

    def load(self, saved: Saved, schema: pa.Schema | None = None) -> None:
        """Converts the output to `schema`, if the query's types have changed."""
        self.cti = saved["cti"]
        if self.present:
            self.present.load(saved["present"], schema)
        self._earlier = [(each["columns"].schema, _loaded(each["parts"])) for each in saved.get("earlier", ())]
        parts = _loaded(saved["parts"])
        self._parts = deque(part.recast(schema) if schema and isinstance(part, Batch) else part for part in parts)


def _take(waiting: deque[Part], room: int | None) -> list[Part]:
    parts: list[Part] = []
    while waiting and room != 0:
        part = waiting.popleft()
        if room is not None:
            if isinstance(part, Batch) and len(part) > room:
                waiting.appendleft(part.slice(room, len(part)))
                part = part.slice(0, room)
            room -= len(part) if isinstance(part, Batch) else 1
        parts.append(part)
    return parts


def _saved(parts: deque[Part]) -> list[Saved | int]:
    return [save_batch(part) if isinstance(part, Batch) else part for part in parts]


def _loaded(saved: list[Saved | int]) -> deque[Part]:
    return deque(part if isinstance(part, int) else load_batch(part) for part in saved)


class Query:
    """A running query, as `Engine.start` returns it.

    It has its `name` and its output mode `emit`. `error` is the exception that stopped it, or None.
    """

    def __init__(
        self, name: str, emit: str, lock: threading.RLock, stop: Callable[["Query"], None], *, current: bool
    ) -> None:
        self.name, self.emit = name, emit
        self.error: Exception | None = None
        """What stopped the query, if something did."""
        self._lock, self._stop, self._mailbox = lock, stop, Mailbox(keeps_present=current)

    def read(self, max_rows: int | None = None) -> Changes:
        """The changes since the last read, or the first `max_rows` of them, CTIs included.

        After an edit of the query's columns, what is left in the old ones comes first, in a read of its own.
        If an error has stopped the query, it is raised. `salvage` gives what came before it.
        """
        if max_rows is not None:
            require_count(max_rows, "max_rows")
        with self._lock:
            if self.error is not None:
                raise self.error
            mailbox = self._mailbox
            return mailbox.read(max_rows) if mailbox else no_changes(mailbox.shape)

    def current(self, /, **key: Any) -> pa.Table:
        """The results that are alive at the watermark, as a CHT. The query must be started with `current=True`.

        `key`, such as `user=3`, keeps those with these values. They are found by an index, which the first call builds.
        """
        with self._lock:
            if self.error is not None:
                raise self.error
            if self._mailbox.present is None:
                raise QueryError(f"Query {self.name!r} does not keep its current results. Start it with current=True.")
            return self._mailbox.present.table(self._mailbox.shape, key)

    def salvage(self) -> Changes:
        """The unread changes from before an error. They are as valid as any others."""
        with self._lock:
            return self._mailbox.read()

    def stop(self) -> None:
        """Ends the query and frees its state. Nothing is flushed, and unread changes can still be read."""
        self._stop(self)

    def __repr__(self) -> str:
        return f"<Query {self.name!r}, emit={self.emit!r}>"
