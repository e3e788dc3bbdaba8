"""What one part of a query gave at each step of a replay, as far as the excerpt shows it."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from temporal.hosting.tracing.excerpts import Excerpt
from temporal.model import columns
from temporal.model.batch import Batch, KeyedProgress, Progress
from temporal.model.compiled import Ints
from temporal.model.difference import row_hashes
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.state.frontier import KeyedFrontier
from temporal.runtime.query import Mailbox

MOST_CHANGES = 50_000
"""Of all tracks together. Beyond this a page would be sluggish."""


class Track(Mailbox):
    """Stands in for a query's mailbox. `key_column` is the one whose values have CTIs of their own, if any."""

    def __init__(self, log: "TrackLog", key_column: str | None) -> None:
        super().__init__(keeps_present=False)
        self._log, self.key_column = log, key_column
        self.changes: list[tuple[int, Batch]] = []
        """Each with its step."""
        self.ctis: dict[int, int] = {}
        """By the steps at which it moved."""
        self.size = 0
        self.is_sampled = False
        """Whether it keeps only some events, because too many start at one time."""
        self.error: Exception | None = None
        self.failed_at: int | None = None
        """The step at which the `error` stopped it."""
        self._hash_limit = INFINITY
        self._keyed: list[tuple[int, Progress]] = []

    def put(self, batches: list[Batch], progress: Progress) -> None:
        log = self._log
        for batch in batches:
            if len(kept := self._fitting(log.excerpt.changes_among(batch))):
                self.changes.append((log.step, kept))
                self.size += len(kept)
                log.note_change(self)
        if progress.cti > self.cti:
            self.cti = self.ctis[log.step] = progress.cti
        if self.key_column and isinstance(progress, KeyedProgress):
            self._keyed.append((log.step, progress))

    def own_ctis(self) -> Iterator[tuple[pa.Array, dict[int, int]]]:
        """Each value of `key_column`, as an array of one, with its CTI at the steps that moved it past the stream's."""
        if not (self.key_column and self.changes):
            return
        field = self.shape.schema.field(self.key_column)
        values = pa.concat_arrays([batch.payload[field.name].cast(field.type) for _, batch in self.changes]).unique()
        ids, reached = np.arange(len(values)), np.full(len(values), BEGINNING)
        frontier, moves = KeyedFrontier(field, lambda: ids), [dict[int, int]() for _ in ids]
        frontier.assign(ids, {field.name: values})
        for step, progress in self._keyed:
            frontier.advance(progress)
            frontier.settle()
            ctis = frontier.of(ids, BEGINNING)
            for number in np.flatnonzero(ctis > np.maximum(reached, progress.cti)).tolist():
                moves[number][step] = int(ctis[number])
            reached = ctis
        yield from ((values[number : number + 1], each) for number, each in enumerate(moves) if each)

    def starts(self) -> Ints:
        return np.concatenate([batch.start for _, batch in self.changes])

    def sample(self, most: int) -> None:
        """Keeps events by a hash of their values, so that one that stays has all its changes."""
        hashes = np.concatenate([row_hashes(batch) for _, batch in self.changes])
        self._hash_limit, self.is_sampled = int(np.partition(hashes, most)[most]), True

    def drop_excess(self) -> None:
        self.changes = [(step, kept) for step, batch in self.changes if len(kept := self._fitting(batch))]
        self.size = sum(len(batch) for _, batch in self.changes)

    def _fitting(self, batch: Batch) -> Batch:
        batch = batch if self._log.cut == INFINITY else batch.where(batch.start < self._log.cut)
        return batch.where(row_hashes(batch) < self._hash_limit) if self.is_sampled else batch

    @property
    def since(self) -> int:
        return self._log.excerpt.first

    @property
    def columns(self) -> list[str]:
        return columns.visible(self.shape.schema.names)


class TrackLog:
    """All tracks. When one outgrows its share, all end at an earlier time, so that what is left is whole."""

    def __init__(self, excerpt: Excerpt) -> None:
        self.excerpt, self.tracks = excerpt, list[Track]()
        self.step = 1
        """The one that is being recorded. At step 0 nothing has arrived."""
        self.last_changed = 0
        """The last step that changed an event."""
        self.cut = INFINITY
        """No event that starts at this time or later is kept."""

    @property
    def cut_time(self) -> str | None:
        return self.excerpt.clock.show(self.cut) if self.excerpt.clock and self.cut != INFINITY else None

    @property
    def range(self) -> tuple[int | None, int | None]:
        """In which it has every event. None is unbounded."""
        first, stop = self.excerpt.first, min(self.excerpt.stop, self.cut)
        return None if first == BEGINNING else first, None if stop == INFINITY else stop

    def note_change(self, track: Track) -> None:
        self.last_changed = self.step
        if track.size > 2 * self._share:
            self.fit(track)

    def fit(self, track: Track) -> None:
        if track.size <= self._share:
            return
        starts = np.partition(track.starts(), self._share)
        if starts[self._share] > max(starts.min(), self.excerpt.first):
            self.cut = int(starts[self._share])
        else:
            track.sample(self._share)
        for each in self.tracks:
            each.drop_excess()

    @property
    def _share(self) -> int:
        return MOST_CHANGES // len(self.tracks)
