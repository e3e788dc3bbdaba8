"""Opens a runner's feeds, engine and sinks where its last checkpoint left them."""

import contextlib
import datetime
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import attrs

import temporal as tp
from adapters.runner.checkpoints import Checkpoint, CheckpointFolder, Output
from adapters.runner.dead_letters import DeadLetters
from adapters.runner.intake import Intake
from adapters.runner.outbox import Outbox
from adapters.runner.ports import Feed, Position, Sink
from temporal import hosting
from temporal.hosting import backfill
from temporal.typing import Emit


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


class Opened(NamedTuple):
    engine: hosting.DurableEngine
    intakes: dict[str, Intake]
    outboxes: dict[str, Outbox]
    dead_letters: DeadLetters
    positions: dict[str, Position]
    """Where each feed was when it was opened."""


def open_service(
    service: Service, last: Checkpoint | None, paused: Collection[str], closing: contextlib.ExitStack
) -> Opened:
    """Takes up from the `last` checkpoint, which may have only positions. `closing` closes the feeds and the sinks."""
    dead_letters = DeadLetters(service.dead_letters)
    engine = hosting.DurableEngine(on_reject=dead_letters.add_rejected, **service.engine_options)
    intakes = _open_feeds(service, last, dead_letters, closing)
    opened = Opened(engine, intakes, {}, dead_letters, {name: each.feed.position() for name, each in intakes.items()})
    last = last if last and last.engine else None
    for name, (query, output) in _start_queries(service, last, paused, opened).items():
        sink, (staged, written) = service.sinks[name], output or (None, 0)
        closing.callback(sink.close)
        sink.open(staged, service.emit[name])
        query.name, opened.outboxes[name] = name, Outbox(query, sink, written)
    dead_letters.open(last.dead_letters if last and not last.is_of_backfill else None)
    dead_letters.count += last.rejected if last else 0
    return opened


def _open_feeds(
    service: Service, last: Checkpoint | None, dead_letters: DeadLetters, closing: contextlib.ExitStack
) -> dict[str, Intake]:
    sources, intakes = hosting.declarations(*service.streams.values()), {}
    for name, feed in service.feeds.items():
        closing.callback(feed.close)
        if last and name in last.text_types:
            sources[name] = sources[name].expecting(last.text_types[name])
        try:
            feed.open(last.feeds.get(name) if last else None, sources[name])
        except tp.SnapshotError:
            if last is None or last.engine:
                raise
            feed.close()  # nothing was ever read, so another feed may take the place of that one
            feed.open(None, sources[name])
        intakes[name] = Intake(name, feed, sources[name], dead_letters)
    return intakes


def _start_queries(
    service: Service, last: Checkpoint | None, paused: Collection[str], opened: Opened
) -> dict[str, tuple[tp.Query, Output | None]]:
    """Starts and restores each query, and gives it with its saved output. They come in the order of the sinks."""

    def fitted(stream: tp.Stream) -> tp.Stream:
        for intake in opened.intakes.values():
            stream = intake.fitted(stream)
        return stream

    engine, options = opened.engine, service.engine_options
    streams = {name: fitted(stream) for name, stream in service.streams.items()}
    saved = dict(last.outputs) if last else {}
    if last and last.is_of_backfill:
        on_reject = opened.dead_letters.add_rejected
        snapshot = backfill.adopted(last.engine, service.streams, service.emit, fitted, on_reject, **options)
        last = last._replace(engine=snapshot)
    former = hosting.former_names(streams, service.emit, saved, last.engine, options["repository"]) if last else {}
    queries = {
        name: engine.start(stream, service.emit[name], name=former.get(name, name)) for name, stream in streams.items()
    }
    outputs = {name: saved.pop(query.name, None) for name, query in queries.items()}
    _drop_queries(saved, has_new=None in outputs.values(), evolve=service.evolve)
    for name in paused:
        engine.pause(queries[name])
    if last:
        engine.restore(last.engine, service.evolve, tables=service.tables)
    for name, rows in () if last else service.tables.items():
        engine.push(name, rows)
    for intake in opened.intakes.values():
        intake.connect(engine, None if last and last.is_finished else service.heartbeat)
    return {name: (queries[name], outputs[name]) for name in service.sinks}


def _drop_queries(outputs: Mapping[str, Output], *, has_new: bool, evolve: bool) -> None:
    """Refuses to drop a query whose last batch may be unpublished, or which may be a new one under its old name."""
    for name, output in outputs.items():
        if (output.staged.data or has_new) and not evolve:
            raise tp.SnapshotError(
                f"The checkpoint has a query {name!r} that this runner lacks. Put it back, or drop it and its "
                "state with evolve=True."
            )
        warnings.warn(f"Query {name!r} is gone, and its state is dropped.", tp.TemporalWarning, stacklevel=2)
