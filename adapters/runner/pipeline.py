"""Feeds, an engine and sinks, as opened from a checkpoint, and the checkpoints that follow."""

import contextlib
import datetime
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

import temporal as tp
from adapters.runner.checkpoints import Checkpoint, CheckpointFolder, Output
from adapters.runner.dead_letters import DeadLetters
from adapters.runner.intake import Intake
from adapters.runner.outbox import Outbox
from adapters.runner.ports import Feed, Sink, Until
from temporal import hosting

_MOST_WAITING_LETTERS = 1 << 26
"""In bytes."""
_WORK_FOR_EACH_CHECKPOINT = 4
"""A checkpoint waits this many times as long as the last took, so that large state does not starve the queries."""


@attrs.frozen
class Service:
    """What a runner was given."""

    streams: Mapping[str, tp.Stream]
    emit: Mapping[str, str]
    sinks: Mapping[str, Sink]
    feeds: Mapping[str, Feed]
    tables: Mapping[str, Any]
    folder: CheckpointFolder
    dead_letters: Path
    every: float
    heartbeat: str | datetime.timedelta | None
    engine_options: Mapping[str, Any]


class Pipeline:
    """Nothing leaves it but through `checkpoint`, so one that is dropped leaves no trace since the last."""

    def __init__(self, service: Service, opened: contextlib.ExitStack) -> None:
        self._service, last = service, service.folder.load()
        self.read, self.is_finished = (last.read, last.is_finished) if last else (0, False)
        self.dead_letters = DeadLetters(service.dead_letters)
        self.engine = tp.Engine(on_reject=self.dead_letters.add_rejected, **service.engine_options)
        self.intakes = self._open_feeds(last, opened)
        queries = self._start_queries(last)
        self.outboxes: dict[str, Outbox] = {}
        for name, sink in service.sinks.items():
            staged, written = last.outputs[name] if last and name in last.outputs else (None, 0)
            opened.callback(sink.close)
            sink.open(staged, service.emit[name])
            self.outboxes[name] = Outbox(queries[name], sink, written)
        self.dead_letters.open(last.dead_letters if last else None)
        self.dead_letters.count += last.rejected if last else 0
        self._due, self._has_read = time.monotonic() + service.every, False
        if last is None or last.feeds.keys() != service.feeds.keys():
            self.checkpoint()  # where a feed begins may depend on when it was first opened
        self._collect()

    def step(self, until: Until) -> bool:
        """Takes from the feed that is furthest behind, of those that have something, so that joins stay small."""
        for name in hosting.in_order_of_progress(self.engine, list(self.intakes)):
            if (delivery := self.intakes[name].feed.poll(until)) is not None:
                if self.is_finished:
                    raise tp.DataError(
                        f"Source {name!r} has more input, but this checkpoint's query ran to its end, and its windows "
                        "were flushed. Start again with an empty folder, and until='idle' if more is to come."
                    )
                self.read += self.intakes[name].take(delivery)
                self._has_read = True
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
        has_news = self._has_read or any(self.outboxes.values())
        if self.dead_letters.waiting_bytes > _MOST_WAITING_LETTERS or (has_news and time.monotonic() >= self._due):
            self.checkpoint()

    def checkpoint(self) -> None:
        began, positions = time.monotonic(), {name: intake.feed.position() for name, intake in self.intakes.items()}
        outputs = {name: Output(outbox.stage(), outbox.written) for name, outbox in self.outboxes.items()}
        letters, counts = self.dead_letters.stage(), (self.read, self.dead_letters.count)
        self._service.folder.save(
            Checkpoint(self.engine.snapshot(), positions, outputs, letters, *counts, self.is_finished)
        )
        for name, outbox in self.outboxes.items():
            outbox.sink.publish(outputs[name].staged)
        self.dead_letters.publish(letters)
        for name, intake in self.intakes.items():
            intake.feed.acknowledge(positions[name])
        now, every, self._has_read = time.monotonic(), self._service.every, False
        self._due = now + (every and max(every, _WORK_FOR_EACH_CHECKPOINT * (now - began)))

    def _open_feeds(self, last: Checkpoint | None, opened: contextlib.ExitStack) -> dict[str, Intake]:
        sources, intakes = hosting.declarations(*self._service.streams.values()), {}
        for name, feed in self._service.feeds.items():
            opened.callback(feed.close)
            feed.open(last.feeds.get(name) if last else None, sources[name])
            intakes[name] = Intake(name, feed, sources[name], self.dead_letters)
        return intakes

    def _start_queries(self, last: Checkpoint | None) -> dict[str, tp.Query]:
        service, queries = self._service, {}
        for name, stream in service.streams.items():
            for intake in self.intakes.values():
                stream = intake.fitted(stream)
            queries[name] = self.engine.start(stream, service.emit[name], name=name)
        if last:
            self.engine.restore(last.engine)
        for name, rows in () if last else service.tables.items():
            self.engine.push(name, rows)
        for intake in self.intakes.values():
            intake.connect(self.engine, None if self.is_finished else service.heartbeat)
        return queries

    def _collect(self) -> None:
        for outbox in self.outboxes.values():
            while not outbox.collect():
                self.checkpoint()
