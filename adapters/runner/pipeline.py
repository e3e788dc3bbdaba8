"""Moves rows from open feeds through the engine to the sinks, and writes the checkpoints."""

import contextlib
import time
from collections.abc import Mapping
from typing import NamedTuple

import temporal as tp
from adapters.runner.checkpoints import Checkpoint, Output
from adapters.runner.opening import Service, open_service
from adapters.runner.ports import Staged, Until
from temporal import hosting

_MOST_BYTES_OF_DEAD_LETTERS, _MOST_BYTES_OF_BACKLOG = 1 << 26, 1 << 28
_WORK_FOR_EACH_CHECKPOINT = 4
"""A checkpoint waits this many times as long as the last took, so that large state does not starve the queries."""
_MOST_SECONDS_OF_PUBLISHING = 1.0
"""No more than this counts toward that, or output would pause for four times a sink's outage once it is over."""


class CheckpointStats(NamedTuple):
    made_at: float
    seconds: float
    state_bytes: int


class QueryFailed(Exception):
    """These queries have failed. The pipeline must be dropped, and a new one opened with them paused."""

    def __init__(self, errors: dict[str, Exception]) -> None:
        self.errors = errors


class Pipeline:
    """A service at work. Output leaves only in `checkpoint`, so dropping a pipeline undoes all since the last one.

    The queries in `paused`, which has their errors, keep their state and the input that they miss.
    """

    def __init__(self, service: Service, paused: Mapping[str, Exception], closing: contextlib.ExitStack) -> None:
        self._service, self._paused, last = service, paused, service.folder.load()
        self._text_types = last.text_types if last else {}
        opened = open_service(service, last, paused, closing)
        self.engine, self.intakes, self.outboxes, self.dead_letters, positions = opened
        self.last_checkpoint: CheckpointStats | None = None
        last = last if last and last.engine else None
        self._read_before, self.is_finished = (last.read, last.is_finished) if last else (0, False)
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
        if self.dead_letters.waiting_bytes > _MOST_BYTES_OF_DEAD_LETTERS or (
            has_news and time.monotonic() >= self._due
        ):
            self.checkpoint()

    def checkpoint(self) -> None:
        began, positions = time.monotonic(), {name: each.feed.position() for name, each in self.intakes.items()}
        outputs = {name: Output(outbox.stage(), outbox.written) for name, outbox in self.outboxes.items()}
        letters, counts = self.dead_letters.stage(), (self.read, self.dead_letters.count)
        snapshot = self.engine.snapshot()
        checkpoint = Checkpoint(snapshot, positions, outputs, letters, *counts, self.is_finished, self._text_types)
        self._service.folder.save(checkpoint)
        self.last_checkpoint = CheckpointStats(now := time.monotonic(), now - began, len(snapshot))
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
