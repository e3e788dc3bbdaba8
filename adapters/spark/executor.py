"""What runs in Spark's Python workers."""

import contextlib
import functools
import gc
import numbers
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import attrs
import pyarrow as pa

import temporal as tp
from adapters.spark.driver_warnings import DriverWarnings
from adapters.spark.rejects import with_dead_letters
from adapters.spark.shipping import shipped
from adapters.spark.spooling import after_input
from adapters.spark.types import converted
from temporal import hosting
from temporal.hosting import live

Batches = Iterable[pa.RecordBatch]


@attrs.frozen
class Settings:
    on_reject: Callable[[tp.Rejected], object] | None
    optimize: bool
    max_windows: int | None

    def check(self) -> None:
        """Lets an engine refuse a bad setting at the call, instead of in every executor."""
        tp.Engine(on_reject=self.on_reject, max_windows=1 if self.max_windows is None else self.max_windows)

    def columns_of(self, feed: hosting.SourceFeed | None) -> tuple[str, ...]:
        """Handing values to Python is the greatest cost, so those that nobody reads stay behind."""
        if feed is None:
            return ()
        return tuple(feed.schema.names) if self.on_reject else feed.columns


@attrs.frozen
class LiveSettings:
    """The options that only `spark.run` has."""

    evolve: bool
    rejected: bool
    backlog: bool
    cache_bytes: int = attrs.field()

    @cache_bytes.validator
    def _require_size(self, _: object, size: object) -> None:
        if not isinstance(size, numbers.Integral) or int(size) < 0:
            raise tp.QueryError(f"cache_bytes must be a whole number of bytes, or 0 for no cache, not {size!r}.")


@attrs.frozen(eq=False)
class _Task:
    settings: Settings
    driver_warnings: DriverWarnings
    feed: hosting.SourceFeed | None

    def _named(self, batches: Batches) -> Batches:
        """Spark sends a source's columns under other names."""
        if self.feed is None:
            return batches
        schema = pa.schema(map(self.feed.schema.field, self.settings.columns_of(self.feed)))
        return (converted(batch, schema) for batch in batches)

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[dict[str, Any]]:
        """Gives an engine's options, and takes its warnings to the driver."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("default", tp.TemporalWarning)
            # The engine's own wording points to stats(), which nobody can call here.
            warnings.filterwarnings("ignore", "Source .* rejected ", tp.TemporalWarning)
            yield {
                "on_reject": self._reject,
                "optimize": self.settings.optimize,
                "max_windows": self.settings.max_windows,
            }
        for warning in caught:
            if issubclass(warning.category, tp.TemporalWarning):
                self.driver_warnings.post(str(warning.message), str(warning.message))
            else:
                warnings.showwarning(warning.message, warning.category, warning.filename, warning.lineno)

    def _reject(self, rejected: tp.Rejected) -> None:
        self._warn(rejected)
        if self.settings.on_reject:
            self.settings.on_reject(rejected)

    def _warn(self, rejected: tp.Rejected) -> None:
        """Logs are read by more people than the data, so no row is shown."""
        self.driver_warnings.post(
            f"{rejected.source} {rejected.detail}",
            f"Source {rejected.source!r} rejected at least {rejected.rows.num_rows:,} {rejected.reason} "
            f"row(s) on Spark; each {rejected.detail}. spark.rejected, or rejected=True for spark.run, keeps them all, "
            f"and {rejected.reason}='error' fails the job instead.",
        )


@attrs.frozen(eq=False)
class HistoryTask(_Task):
    stage: hosting.Stage

    def run(self, batches: Batches) -> Batches:
        with self._reporting() as options:
            yield from hosting.run_stage(self.stage, self._named(batches), partition=_partition(), **options)


@attrs.frozen(eq=False)
class LiveTask(_Task):
    stage: live.Stage
    live_settings: LiveSettings
    backlog: live.Position | None = None

    def address(self, batches: Batches) -> Batches:
        """Spark sends a source's columns under other names."""
        assert self.feed is not None
        files = [pa.field(name, pa.int64()) for name in ("rank", "file") if self.backlog]
        schema = pa.schema([*map(self.feed.schema.field, self.feed.columns), *files])
        return live.address(self.stage, _partition(), (converted(batch, schema) for batch in batches), self.backlog)

    def step(self, bucket: int, store: live.Store, messages: Batches) -> list[pa.RecordBatch]:
        evolve, cache_bytes = self.live_settings.evolve, self.live_settings.cache_bytes
        with self._reporting() as options:
            return live.step(self.stage, bucket, store, messages, evolve=evolve, cache_bytes=cache_bytes, **options)

    def changes(self, messages: Batches) -> Batches:
        for part in live.changes(self.stage, messages):
            yield with_dead_letters(part, self.stage.change_schema) if self.live_settings.rejected else part


def _partition() -> int:
    from pyspark import TaskContext

    context = TaskContext.get()
    assert context is not None
    return context.partitionId()


def mapper(work: Callable[[Batches], Batches], output: pa.Schema) -> Callable[[Batches], Iterator[pa.RecordBatch]]:
    """A function for `mapInArrow`, which never casts."""
    receive = shipped((work, _served))

    def spanwise_stage(batches: Batches) -> Iterator[pa.RecordBatch]:
        received, serve = receive()
        return serve(received, batches, output)

    return spanwise_stage


def _served(work: Callable[[Batches], Batches], batches: Batches, output: pa.Schema) -> Iterator[pa.RecordBatch]:
    _spare_imports_from_collection()
    return after_input(lambda given: (converted(batch, output) for batch in work(given)), batches, output)


@functools.cache
def _spare_imports_from_collection() -> None:
    """A worker collects all garbage after each task. Going over numba's objects took longer than a small task."""
    gc.freeze()
