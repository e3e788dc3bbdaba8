"""`spanwise run`: chooses among a whole history, a replay, the durable runner and Spark."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, Literal

import pyarrow as pa

import temporal as tp
from adapters import files
from adapters.batches import output_rows
from adapters.cli.inputs import Inputs
from adapters.cli.jobs import Job, Request
from adapters.cli.reporting import UsageError, progress, say
from adapters.files.replacing import replacing
from adapters.runner import FileSink, Runner, Summary
from adapters.runner.dead_letters import rejected_lines
from temporal import hosting


def run(jobs: Mapping[str, Job], inputs: Inputs, request: Request) -> Summary:
    inputs.require_untouched(*(job.target.path for job in jobs.values()), request.rejects)
    is_fed = inputs.has_topics or inputs.histories or any(job.target.topic for job in jobs.values())
    is_durable = request.follow or request.checkpoint or is_fed
    if request.evolve and not request.checkpoint:
        raise UsageError("--evolve carries a checkpoint's state over to an edited query, so it needs --checkpoint.")
    if request.metrics_port is not None and not is_durable:
        raise UsageError("--metrics-port is for a query that goes on, with --follow or --checkpoint.")
    if request.spark:
        from adapters.cli.on_spark import run_on_spark

        summary = run_on_spark(list(jobs.values()), inputs, request)
    else:
        summary = (_run_durably if is_durable else _run_once)(jobs, inputs, request)
    say(counts(summary))
    return summary


def counts(summary: Summary) -> str:
    return f"{summary.read:,} rows read, {summary.rejected:,} rejected, {summary.written:,} written"


def _run_once(jobs: Mapping[str, Job], inputs: Inputs, request: Request) -> Summary:
    """The queries run one after another. The first to read a source reports the rows that it rejects."""
    rejected, reported = 0, set[str]()

    def so_far() -> Summary:
        return Summary(inputs.rows_read, rejected, sum(job.target.rows_written for job in jobs.values()))

    def on_reject(rows: tp.Rejected) -> None:
        nonlocal rejected
        if rows.source not in reported:
            rejected += len(rows.rows)
            if rejects:
                rejects.write(rejected_lines(rows))

    with contextlib.ExitStack() as stack:
        rejects: BinaryIO | None = stack.enter_context(replacing(request.rejects)) if request.rejects else None
        stack.enter_context(progress(lambda: counts(so_far())))
        data = stack.enter_context(inputs.whole())
        for stream, emit, target in jobs.values():
            if request.live or emit != "final":
                target.write(_tables(tp.run(stream, data, emit, on_reject=on_reject), emit))
            else:
                target.write(hosting.evaluated_in_parts(stream, data, on_reject))
            reported |= hosting.declarations(stream).keys()
    return so_far()


def _tables(output: Iterator[tp.Changes], emit: str) -> Iterator[pa.Table]:
    """The output as tables. The last has no rows, and tells the columns even if there was no result."""
    for changes in output:
        if (rows := output_rows(changes.table, emit)) is not None:
            yield rows
    yield changes.table[:0].drop_columns(["_kind", "_new_end"] if emit == "final" else [])


def _run_durably(jobs: Mapping[str, Job], inputs: Inputs, request: Request) -> Summary:
    if request.checkpoint and inputs.has_pipe:
        raise UsageError("Standard input cannot be read again after a crash, so it takes no --checkpoint.")
    until: Literal["stopped", "idle", "end"]
    if request.checkpoint:
        until = "stopped" if request.follow else "idle"
    else:
        until = "stopped" if request.follow and not inputs.has_pipe else "end"
    with tempfile.TemporaryDirectory() as scratch:
        # A run that cannot be taken up again writes its files whole or not at all.
        whole = () if request.follow or request.checkpoint else [name for name, job in jobs.items() if job.target.path]
        parts = {name: Path(scratch) / f"{number}.arrow" for number, name in enumerate(whole)}
        runner = Runner(
            {name: job.stream for name, job in jobs.items()},
            inputs.feeds(),
            {name: FileSink(parts[name]) if name in parts else job.target.sink() for name, job in jobs.items()},
            request.checkpoint or scratch,
            emit={name: job.emit for name, job in jobs.items()},
            dead_letters=request.rejects,
            evolve=request.evolve,
            metrics_port=request.metrics_port,
            metrics_host=request.metrics_host,
        )
        with progress(lambda: counts(runner.summary)):
            summary = runner.run(until)
        for name, path in parts.items():
            jobs[name].target.write(files.read(path) if any(path.iterdir()) else [pa.table({"_start": [], "_end": []})])
        return summary
