"""`run` for asyncio."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator
from typing import Any

import udm
from temporal.model.changes import Changes
from temporal.query.stream import Stream
from temporal.runtime.engine import Engine
from temporal.runtime.ingress.data import CHUNK_ROWS, Chunk, chunks
from temporal.runtime.ingress.refills import owned_chunks
from temporal.runtime.planner import MAX_WINDOWS
from temporal.runtime.query import Query
from temporal.runtime.running import OneQueryEngine, OnReject, bind_inputs, bounded, watermark_of
from temporal.typing import Emit


def arun(
    stream: Stream,
    inputs: Any,
    emit: Emit = "final",
    *,
    repository: udm.Repository | None = None,
    on_reject: OnReject = None,
    optimize: bool = True,
    max_windows: int = MAX_WINDOWS,
    workers: int | None = None,
) -> AsyncIterator[Changes]:
    """`run` for asyncio: it runs the query `stream` over `inputs`, whose feeds may also be async iterables.

    A silent feed does not hold up the others. The engine works in a thread, so the event loop stays free. Cancelling
    flushes nothing. `emit` is as for `Engine.start`, and `repository`, `on_reject`, `optimize`, `max_windows` and
    `workers` are as for `Engine`.
    """
    engine = OneQueryEngine(optimize, repository, on_reject, max_windows=max_windows, workers=workers)
    query, bound = engine.start(stream, emit), bind_inputs(stream, inputs)
    tables = {source.name: _chunks(data) for source, data in bound.items() if source.is_static}
    feeds = {source.name: _chunks(data) for source, data in bound.items() if not source.is_static}
    return _drive(engine, query, tables, feeds)


async def _drive(
    engine: Engine, query: Query, tables: dict[str, AsyncIterator[Chunk]], feeds: dict[str, AsyncIterator[Chunk]]
) -> AsyncIterator[Changes]:
    for name, table in tables.items():
        async for rows in table:
            await asyncio.to_thread(engine.push, name, rows)
    reading = {name: asyncio.ensure_future(anext(feed, None)) for name, feed in feeds.items()}
    try:
        while reading:
            await asyncio.wait(reading.values(), return_when=asyncio.FIRST_COMPLETED)
            name = min((each for each in reading if reading[each].done()), key=lambda each: watermark_of(engine, each))
            if (chunk := reading.pop(name).result()) is not None:
                await asyncio.to_thread(engine.push, name, chunk)
            elif reading:
                await asyncio.to_thread(engine.advance, name, None)
            else:
                await asyncio.to_thread(engine.finish)
            while changes := query.read(CHUNK_ROWS):
                yield changes
            if chunk is not None:
                reading[name] = asyncio.ensure_future(anext(feeds[name], None))
    finally:
        for task in reading.values():
            task.cancel()
        await asyncio.gather(*reading.values(), return_exceptions=True)


async def _chunks(data: Any) -> AsyncIterator[Chunk]:
    if isinstance(data, AsyncIterable):
        async for part in data:
            # Other tasks run while the engine works, and may refill the part.
            for chunk in bounded(list(owned_chunks(part))):
                yield chunk
    else:
        blocking = bounded(chunks(data, live=True))
        while (waited_for := await asyncio.to_thread(next, blocking, None)) is not None:
            yield waited_for
