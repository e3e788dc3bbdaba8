"""`spanwise run`: chooses among a whole history, a replay, the durable runner and Spark."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import attrs
import pyarrow as pa

import temporal as tp
from adapters import files
from adapters.batches import output_rows
from adapters.cli.inputs import Inputs
from adapters.cli.outputs import Target
from adapters.cli.reporting import UsageError, progress, say
from adapters.files.replacing import replacing
from adapters.runner import FileSink, Runner, Summary
from adapters.runner.dead_letters import rejected_lines
from temporal import hosting


@attrs.frozen
class Request:
    emit: str
    live: bool
    follow: bool
    checkpoint: Path | None
    spark: str | None
    rejects: Path | None


def run(stream: tp.Stream, inputs: Inputs, target: Target, request: Request) -> Summary:
    inputs.require_untouched(target.path, request.rejects)
    if request.spark:
        from adapters.cli.on_spark import run_on_spark

        summary = run_on_spark(stream, inputs, target, request)
    elif request.follow or request.checkpoint or inputs.has_topics or target.topic:
        summary = _run_durably(stream, inputs, target, request)
    else:
        summary = _run_once(stream, inputs, target, request)
    say(counts(summary))
    return summary


def counts(summary: Summary) -> str:
    return f"{summary.read:,} rows read, {summary.rejected:,} rejected, {summary.written:,} written"


def _run_once(stream: tp.Stream, inputs: Inputs, target: Target, request: Request) -> Summary:
    rejected = 0

    def so_far() -> Summary:
        return Summary(inputs.rows_read, rejected, target.rows_written)

    def on_reject(rows: tp.Rejected) -> None:
        nonlocal rejected
        rejected += len(rows.rows)
        if rejects:
            rejects.write(rejected_lines(rows))

    with contextlib.ExitStack() as stack:
        rejects: BinaryIO | None = stack.enter_context(replacing(request.rejects)) if request.rejects else None
        stack.enter_context(progress(lambda: counts(so_far())))
        data = stack.enter_context(inputs.whole())
        if request.live or request.emit != "final":
            target.write(_tables(tp.run(stream, data, request.emit, on_reject=on_reject), request.emit))
        else:
            target.write(hosting.evaluated_in_parts(stream, data, on_reject))
    return so_far()


def _tables(output: Iterator[tp.Changes], emit: str) -> Iterator[pa.Table]:
    """The last has no rows, and tells the columns even if there was no result."""
    for changes in output:
        if (rows := output_rows(changes.table, emit)) is not None:
            yield rows
    yield changes.table[:0].drop_columns(["_kind", "_new_end"] if emit == "final" else [])


def _run_durably(stream: tp.Stream, inputs: Inputs, target: Target, request: Request) -> Summary:
    if request.checkpoint and inputs.has_pipe:
        raise UsageError("Standard input cannot be read again after a crash, so it takes no --checkpoint.")
    if request.checkpoint:
        until = "stopped" if request.follow else "idle"
    else:
        until = "stopped" if request.follow and not inputs.has_pipe else "end"
    with tempfile.TemporaryDirectory() as scratch:
        # A run that cannot be taken up again writes its file whole or not at all.
        parts = Path(scratch) / "parts.arrow" if target.path and not (request.follow or request.checkpoint) else None
        sink, folder = FileSink(parts) if parts else target.sink(), request.checkpoint or scratch
        runner = Runner(stream, inputs.feeds(), sink, folder, emit=request.emit, dead_letters=request.rejects)
        with progress(lambda: counts(runner.summary)):
            summary = runner.run(until)
        if parts:
            target.write(files.read(parts) if any(parts.iterdir()) else [pa.table({"_start": [], "_end": []})])
        return summary
