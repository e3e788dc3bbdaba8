"""Feeds, an engine and sinks, as opened from a checkpoint, and the checkpoints that follow."""

import contextlib
import datetime
import time
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import attrs

import temporal as tp
from adapters.runner.checkpoints import Checkpoint, CheckpointFolder, Output
from adapters.runner.dead_letters import DeadLetters
from adapters.runner.intake import Intake
from adapters.runner.outbox import Outbox
from adapters.runner.ports import Feed, Position, Sink, Staged, Until
from temporal import hosting
from temporal.hosting import backfill
from temporal.typing import Emit

_MOST_BYTES_OF_LETTERS, _MOST_BYTES_OF_BACKLOG = 1 << 26, 1 << 28
_WORK_FOR_EACH_CHECKPOINT = 4
"""A checkpoint waits this many times as long as the last took, so that large state does not starve the queries."""
_MOST_SECONDS_OF_PUBLISHING = 1.0
"""No more than this counts toward that, or output would pause for four times a sink's outage once it is over."""


@attrs.frozen
class Service:
    """What a runner was given."""

    streams: Mapping[str, tp.Stream]
    emit: Mapping[str, Emit]
    sinks: Mapping[str, Sink]
    feeds: Mapping[str, Feed]
    tables: Mapping[str, Any]
    folder: CheckpointFolder
    dead_letters: Path
    every: float
    heartbeat: str | datetime.timedelta | None
    evolve: bool
    engine_options: Mapping[str, Any]


class CheckpointFigures(NamedTuple):
    made_at: float
    seconds: float
    state_bytes: int


class QueryFailed(Exception):
    """The pipeline is of no more use, but one that is opened with these queries paused is."""

    def __init__(self, errors: dict[str, Exception]) -> None:
        self.errors = errors


class Pipeline:
    """Nothing leaves it but through `checkpoint`, so one that is dropped leaves no trace since the last.

    The queries in `paused`, which has their errors, keep their state and the input that they miss.
    """

    def __init__(self, service: Service, paused: Mapping[str, Exception], opened: contextlib.ExitStack) -> None:
        self._service, self._paused, last = service, paused, service.folder.load()
        self._text_types = last.text_types if last else {}
        self.dead_letters = DeadLetters(service.dead_letters)
        self.engine = hosting.DurableEngine(on_reject=self.dead_letters.add_rejected, **service.engine_options)
        self.intakes = self._open_feeds(last, opened)
        self.last_checkpoint: CheckpointFigures | None = None
        positions, last = self._positions(), last if last and last.engine else None
        self._read_before, self.is_finished = (last.read, last.is_finished) if last else (0, False)
        self.outboxes = self._open_queries(last, opened)
        self.dead_letters.open(last.dead_letters if last and not last.is_of_backfill else None)
        self.dead_letters.count += last.rejected if last else 0
        self._due, self._is_stale = time.monotonic() + service.every, False
        self._require_no_failure()
        if last:  # a query that fails must find its state there, also if it is new or was edited
            self.checkpoint()
        else:  # where a feed begins may depend on when it was first opened
            service.folder.save(Checkpoint(b"", positions, {}, Staged({}), 0, 0, is_finished=False))
        self._collect()

    @property
    def read(self) -> int:
        return self._read_before + sum(intake.read for intake in self.intakes.values())

    def step(self, until: Until) -> bool:
        """Takes from the feed that is furthest behind, of those that have something, so that joins stay small."""
        for name in hosting.in_order_of_progress(self.engine, list(self.intakes)):
            if (delivery := self.intakes[name].feed.poll(until)) is not None:
                if self.is_finished and not (delivery.rows or delivery.unreadable):
                    continue
                if self.is_finished:
                    raise tp.DataError(
                        f"Source {name!r} has more input, but this checkpoint's query ran to its end, and its windows "
                        "were flushed. Start again with an empty folder, and until='idle' if more is to come."
                    )
                self.intakes[name].take(delivery)
                self._is_stale = True
                self._collect()
                return True
        return False

    def beat(self) -> None:
        for intake in self.intakes.values():
            intake.beat()
        self._collect()

    def finish(self) -> None:
        self.engine.finish()
        self.is_finished = True
        self._collect()

    def checkpoint_if_due(self) -> None:
        has_news = self._is_stale or any(self.outboxes.values())
        if self.dead_letters.waiting_bytes > _MOST_BYTES_OF_LETTERS or (has_news and time.monotonic() >= self._due):
            self.checkpoint()

    def checkpoint(self) -> None:
        began, positions = time.monotonic(), self._positions()
        outputs = {name: Output(outbox.stage(), outbox.written) for name, outbox in self.outboxes.items()}
        letters, counts = self.dead_letters.stage(), (self.read, self.dead_letters.count)
        snapshot = self.engine.snapshot()
        checkpoint = Checkpoint(snapshot, positions, outputs, letters, *counts, self.is_finished, self._text_types)
        self._service.folder.save(checkpoint)
        self.last_checkpoint = CheckpointFigures(now := time.monotonic(), now - began, len(snapshot))
        for name, outbox in self.outboxes.items():
            outbox.sink.publish(outputs[name].staged)
        self.dead_letters.publish(letters)
        for name, intake in self.intakes.items():
            intake.feed.acknowledge(positions[name])
        # One that holds output gets a successor, or a restart after a quiet week would send that output again.
        self._is_stale = bool(letters.data) or any(output.staged.data for output in outputs.values())
        now, every = time.monotonic(), self._service.every
        took = min(now - began, self.last_checkpoint.seconds + _MOST_SECONDS_OF_PUBLISHING)
        self._due = now + (every and max(every, _WORK_FOR_EACH_CHECKPOINT * took))

    def _positions(self) -> dict[str, Position]:
        return {name: intake.feed.position() for name, intake in self.intakes.items()}

    def _open_feeds(self, last: Checkpoint | None, opened: contextlib.ExitStack) -> dict[str, Intake]:
        sources, intakes = hosting.declarations(*self._service.streams.values()), {}
        for name, feed in self._service.feeds.items():
            opened.callback(feed.close)
            if name in self._text_types:
                sources[name] = sources[name].expecting(self._text_types[name])
            try:
                feed.open(last.feeds.get(name) if last else None, sources[name])
            except tp.SnapshotError:
                if last is None or last.engine:
                    raise
                feed.close()  # nothing was ever read, so another feed may take the place of that one
                feed.open(None, sources[name])
            intakes[name] = Intake(name, feed, sources[name], self.dead_letters)
        return intakes

    def _open_queries(self, last: Checkpoint | None, opened: contextlib.ExitStack) -> dict[str, Outbox]:
        service, streams = self._service, {name: self._fitted(each) for name, each in self._service.streams.items()}
        saved = dict(last.outputs) if last else {}
        repository = service.engine_options["repository"]
        if last and last.is_of_backfill:
            options = self._fitted, self.dead_letters.add_rejected
            snapshot = backfill.adopted(last.engine, service.streams, service.emit, *options, **service.engine_options)
            last = last._replace(engine=snapshot)
        former = hosting.former_names(streams, service.emit, saved, last.engine, repository) if last else {}
        queries = {
            name: self.engine.start(stream, service.emit[name], name=former.get(name, name))
            for name, stream in streams.items()
        }
        outputs = {name: saved.pop(query.name, None) for name, query in queries.items()}
        self._leave_out(saved, has_new=None in outputs.values())
        for name in self._paused:
            self.engine.pause(queries[name])
        if last:
            self.engine.restore(last.engine, service.evolve, tables=service.tables)
        for name, rows in () if last else service.tables.items():
            self.engine.push(name, rows)
        for intake in self.intakes.values():
            intake.connect(self.engine, None if self.is_finished else service.heartbeat)
        outboxes = {}
        for name, sink in service.sinks.items():
            staged, written = outputs[name] or (None, 0)
            opened.callback(sink.close)
            sink.open(staged, service.emit[name])
            queries[name].name, outboxes[name] = name, Outbox(queries[name], sink, written)
        return outboxes

    def _fitted(self, stream: tp.Stream) -> tp.Stream:
        for intake in self.intakes.values():
            stream = intake.fitted(stream)
        return stream

    def _leave_out(self, outputs: Mapping[str, Output], *, has_new: bool) -> None:
        """Refuses to drop a query whose last batch may be unpublished, or which may be a new one under its old name."""
        for name, output in outputs.items():
            if (output.staged.data or has_new) and not self._service.evolve:
                raise tp.SnapshotError(
                    f"The checkpoint has a query {name!r} that this runner lacks. Put it back, or drop it and its "
                    "state with evolve=True."
                )
            warnings.warn(f"Query {name!r} is gone, and its state is dropped.", tp.TemporalWarning, stacklevel=2)

    def _require_no_failure(self) -> None:
        if errors := {name: box.query.error for name, box in self.outboxes.items() if box.query.error}:
            raise QueryFailed(errors)
        if self.engine.backlog_bytes > _MOST_BYTES_OF_BACKLOG:
            name, error = next(iter(self._paused.items()))
            error.add_note(f"Query {name!r} has missed as much input as a checkpoint can keep for it, so all stop.")
            raise error

    def _collect(self) -> None:
        self._require_no_failure()
        for outbox in self.outboxes.values():
            while not outbox.collect():
                self.checkpoint()
