"""The loop: poll the feeds, and now and then put positions, state and output into one checkpoint."""

import contextlib
import datetime
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, TypeAlias

import attrs

import temporal as tp
import udm
from adapters.files.storage import local_path
from adapters.runner import metrics
from adapters.runner.batch_sinks import FunctionSink
from adapters.runner.checkpoints import ONLY_QUERY, CheckpointFolder
from adapters.runner.file_sinks import FileSink
from adapters.runner.intake import feeds_and_tables
from adapters.runner.opening import Service
from adapters.runner.pipeline import Pipeline, QueryFailed
from adapters.runner.ports import Sink, Until
from temporal import hosting
from temporal.typing import Emit

SinkLike: TypeAlias = Sink | Callable[[tp.Changes], object]
"""One of the runner's sinks, or a function that takes `Changes`."""

_NAP_SECONDS = 0.05


@attrs.frozen
class Summary:
    """A runner's counts since its checkpoint folder was empty."""

    read: int = 0
    """The rows that the feeds have given."""
    rejected: int = 0
    """The dead letters."""
    written: int = 0
    """The results or changes that went to the sinks."""


class Runner:
    """Runs queries from feeds to sinks, and after a stop or a crash takes up from its last checkpoint.

    `repository`, `max_windows` and `workers` are as for `tp.Engine`.

    Args:
        stream: A query, or `{name: query}`.
        inputs: `{source name: feed}`, or just the feed where there is one source. A feed is a `GrowingFile`, a
            `Folder`, a `kafka.Topic` or a `Backfill`. A `table` source takes ordinary data.
        sink: A `FileSink`, a `SqlSink`, a `DeltaSink`, a `kafka.TopicSink` or a function that takes `Changes`, or
            `{name: sink}` for several queries.
        checkpoint: A local folder for the checkpoints. On the first run it must be new or empty.
        emit: One output mode, or `{name: mode}` for the queries that are not final.
        dead_letters: The file for rejected rows. The default is `dead_letters.jsonl` in the checkpoint folder.
        every: The time between checkpoints. A sink gets its rows only once a checkpoint holds them.
        heartbeat: A source that has been silent for this long follows the wall clock, as under `tp.Heartbeat`.
        evolve: Allows edits of the queries that mix old state with new.
        metrics_port: The port on which to serve metrics for Prometheus. Without it none are served.
        metrics_host: The address on which to serve them.
    """

    def __init__(
        self,
        stream: tp.Stream | Mapping[str, tp.Stream],
        inputs: Any,
        sink: SinkLike | Mapping[str, SinkLike],
        checkpoint: str | os.PathLike[str],
        *,
        emit: Emit | Mapping[str, Emit] = "final",
        dead_letters: str | os.PathLike[str] | None = None,
        every: str | datetime.timedelta = "1s",
        heartbeat: str | datetime.timedelta | None = None,
        evolve: bool = False,
        metrics_port: int | None = None,
        metrics_host: str = "127.0.0.1",
        repository: udm.Repository | None = None,
        max_windows: int | None = None,
        workers: int | None = None,
    ) -> None:
        streams = dict(stream) if isinstance(stream, Mapping) else {ONLY_QUERY: stream}
        if not streams or not all(isinstance(name, str) for name in streams):
            raise tp.QueryError(f"Give a query, or {{name: query}} with names that are text, not {stream!r}.")
        modes = emit if isinstance(emit, Mapping) else dict.fromkeys(streams, emit)
        _require_queries(modes, streams)
        queries, folder = list(streams.values()), CheckpointFolder(local_path(checkpoint))
        self._service = Service(
            streams,
            {name: modes.get(name, "final") for name in streams},
            _sinks(sink, streams),
            *feeds_and_tables(hosting.named_inputs(queries, inputs), hosting.declarations(*queries)),
            folder,
            local_path(dead_letters or folder.folder / "dead_letters.jsonl"),
            hosting.seconds(every, "every"),
            heartbeat,
            evolve,
            {"repository": repository, "workers": workers}
            | ({} if max_windows is None else {"max_windows": max_windows}),
        )
        self._metrics_host, self._metrics_port = metrics_host, metrics_port
        self._pipeline: Pipeline | None = None
        self._errors: dict[str, Exception] = {}
        self._is_stopping = False

    @property
    def summary(self) -> Summary:
        """The counts so far. Another thread may read them."""
        if (pipeline := self._pipeline) is None:
            return Summary()
        written = sum(outbox.written for outbox in pipeline.outboxes.values())
        return Summary(pipeline.read, pipeline.dead_letters.count, written)

    def stats(self) -> dict[str, Any]:
        """`Engine.stats`, and figures of the "feeds", the "sinks" and the last "checkpoint". Any thread may call it."""
        pipeline = self._pipeline
        stats = (pipeline.engine if pipeline else tp.Engine()).stats()
        for name, error in list(self._errors.items()):
            stats["queries"][name] = stats["queries"].get(name, {"cti": None}) | {"running": False, "error": str(error)}
        intakes, outboxes = (pipeline.intakes, pipeline.outboxes) if pipeline else ({}, {})
        made_at, seconds, size = (pipeline and pipeline.last_checkpoint) or (None, None, None)
        return stats | {
            "feeds": {name: {"read": each.read, "lag": each.feed.lag()} for name, each in intakes.items()},
            "sinks": {name: {"written": each.written, "position": each.position} for name, each in outboxes.items()},
            "dead_letters": self.summary.rejected,
            "checkpoint": {"age": made_at and time.monotonic() - made_at, "seconds": seconds, "bytes": size},
            "metrics_port": self._metrics_port,
        }

    def stop(self) -> None:
        """Has `run` write a checkpoint and return. Any thread may call it."""
        self._is_stopping = True

    def run(self, until: Literal["stopped", "idle", "end"] = "stopped") -> Summary:
        """Runs the queries, from the last checkpoint if there is one, and returns the counts.

        In the main thread, SIGTERM and Ctrl-C stop it. After an error, the last checkpoint stands. The error of one
        query among several stops only that one, with a warning, and the next run tries it again.

        Args:
            until: "stopped" runs until `stop` or a signal, and "idle" until the feeds have nothing more. "end" then
                also flushes every window, after which the checkpoint takes no more input.
        """
        if until not in [each.value for each in Until]:
            raise hosting.unknown_name("until value", until, [each.value for each in Until])
        try:
            with self._service.folder.locked(), self._stopped_by_signals(), contextlib.ExitStack() as stack:
                if self._metrics_port is not None:
                    self._metrics_port = stack.enter_context(
                        metrics.serving(self.stats, self._metrics_host, self._metrics_port)
                    )
                self._errors = {}
                while errors := self._run_from_checkpoint(Until(until)):
                    self._pause(errors)
        finally:
            self._is_stopping = False
        return self.summary

    def _run_from_checkpoint(self, until: Until) -> dict[str, Exception]:
        """Returns early with the errors of the queries that fail."""
        try:
            with contextlib.ExitStack() as closing:
                self._pipeline = Pipeline(self._service, self._errors, closing)
                self._work(self._pipeline, until)
        except QueryFailed as failure:
            return failure.errors
        return {}

    def _pause(self, errors: Mapping[str, Exception]) -> None:
        self._errors |= errors
        can_go_on = len(self._errors) < len(self._service.streams)
        can_go_on &= all(feed.can_go_back for feed in self._service.feeds.values())
        for name, error in errors.items():
            if isinstance(error, tp.QueryError) or not can_go_on:
                raise error
            message = f"Query {name!r} has stopped, and will carry on from there when the runner next starts: {error}"
            warnings.warn(message, tp.TemporalWarning, stacklevel=3)

    def _work(self, pipeline: Pipeline, until: Until) -> None:
        while not self._is_stopping:
            if not pipeline.step(until):
                is_bounded = until is not Until.STOPPED or pipeline.is_finished
                if is_bounded and all(feed.is_caught_up for feed in self._service.feeds.values()):
                    break
                pipeline.beat()
                time.sleep(_NAP_SECONDS)
            pipeline.checkpoint_if_due()
        if until is Until.END and not self._is_stopping:
            pipeline.finish()
        pipeline.checkpoint()
        pipeline.checkpoint()  # without the output that is now published, which its reader may move away

    @contextlib.contextmanager
    def _stopped_by_signals(self) -> Iterator[None]:
        def on_signal(number: int, frame: object) -> None:
            if self._is_stopping and number == signal.SIGINT:
                raise KeyboardInterrupt
            self.stop()

        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        before = {number: signal.signal(number, on_signal) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


def _sinks(given: SinkLike | Mapping[str, SinkLike], streams: Mapping[str, tp.Stream]) -> dict[str, Sink]:
    if not isinstance(given, Mapping):
        given = {next(iter(streams)): given}
    _require_queries(given, streams)
    if missing := [name for name in streams if name not in given]:
        raise tp.QueryError(f"Query {missing[0]!r} has no sink. Give one for each query, as {{name: sink}}.")
    for sink in given.values():
        if not (isinstance(sink, Sink) or callable(sink)):
            raise tp.QueryError(
                "A sink is a FileSink, a SqlSink, a DeltaSink, a kafka.TopicSink or a function, "
                f"not a {type(sink).__name__}."
            )
    places = [repr(sink) if isinstance(sink, FileSink) else sink for sink in given.values() if isinstance(sink, Sink)]
    if shared := [place for place in places if places.count(place) > 1]:
        raise tp.QueryError(f"Two queries have the same sink, {shared[0]}. Give each its own.")
    return {name: sink if isinstance(sink, Sink) else FunctionSink(sink) for name, sink in given.items()}


def _require_queries(names: Mapping[str, object], streams: Mapping[str, tp.Stream]) -> None:
    for name in names.keys() - streams.keys():
        raise hosting.unknown_name("query name", name, streams)
