"""Keeps a Python worker from writing to the JVM while the JVM still writes to it.

A worker that is blocked in a write reads nothing, and the JVM goes on filling its receive buffer. Linux drops TCP
segments that arrive at an overfull buffer, and a connection in that state has been seen to stall for good, with each
side waiting for the other. Small batches only make that rarer. A worker that reads all its input before it writes
always drains the buffer, so its output waits until then.
"""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa

_IN_MEMORY = 1 << 26


def after_input(
    work: Callable[[Iterator[pa.RecordBatch]], Iterator[pa.RecordBatch]],
    batches: Iterable[pa.RecordBatch],
    schema: pa.Schema,
) -> Iterator[pa.RecordBatch]:
    """The batches of `work(batches)`. Those that come early wait in memory, and then on the executor's local disk."""
    is_read = False

    def reading() -> Iterator[pa.RecordBatch]:
        nonlocal is_read
        yield from batches
        is_read = True

    results, held, size = work(reading()), [], 0
    for batch in results:
        held.append(batch)
        if is_read or (size := size + batch.nbytes) > _IN_MEMORY:
            break
    if is_read or size <= _IN_MEMORY:
        yield from held
    else:
        with tempfile.TemporaryFile(dir=os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0] or None) as file:
            with pa.ipc.new_stream(file, schema) as writer:
                for batch in results:
                    writer.write_batch(batch)
                    if is_read:
                        break
            file.seek(0)
            yield from held
            held.clear()
            yield from pa.ipc.open_stream(file)
    yield from results
