"""What runs in Spark's Python workers, and how it gets there."""

import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator

import attrs
import cloudpickle
import pyarrow as pa

import temporal as tp
from adapters.spark.notices import Notices
from adapters.spark.types import converted
from temporal import hosting

Batches = Iterable[pa.RecordBatch]


@attrs.frozen
class Settings:
    on_reject: Callable[[tp.Rejected], object] | None
    optimize: bool
    max_windows: int | None

    def check(self) -> None:
        """Lets an engine refuse a bad setting at the call, instead of in every executor."""
        if self.max_windows is not None:
            tp.Engine(max_windows=self.max_windows)


@attrs.frozen(eq=False)
class Task:
    stage: hosting.Stage
    columns: tuple[str, ...]
    """Those of the source that Spark sends, under other names."""
    output: pa.Schema
    settings: Settings
    notices: Notices

    def run(self, batches: Batches) -> Iterator[pa.RecordBatch]:
        if feed := self.stage.source:
            schema = pa.schema(map(feed.schema.field, self.columns))
            batches = (converted(batch, schema) for batch in batches)
        results = hosting.run_stage(
            self.stage,
            batches,
            on_reject=self._reject,
            optimize=self.settings.optimize,
            max_windows=self.settings.max_windows,
        )
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("default", tp.TemporalWarning)
            # The engine's own wording points to stats(), which nobody can call here.
            warnings.filterwarnings("ignore", "Source .* rejected ", tp.TemporalWarning)
            yield from (converted(batch, self.output) for batch in results)
        for warning in caught:
            if issubclass(warning.category, tp.TemporalWarning):
                self.notices.post(str(warning.message), str(warning.message))
            else:
                warnings.showwarning(warning.message, warning.category, warning.filename, warning.lineno)

    def _reject(self, rejected: tp.Rejected) -> None:
        shown = [name for name in rejected.rows.schema.names if name in self.columns]
        example = str(rejected.rows.select(shown).slice(0, 1).to_pylist()[0])[:300]
        self.notices.post(
            f"{rejected.source} {rejected.detail}",
            f"Source {rejected.source!r} rejected at least {rejected.rows.num_rows:,} {rejected.reason} "
            f"row(s) on Spark; each {rejected.detail}, such as {example}. on_reject= receives them all in "
            f"the executors, and {rejected.reason}='error' fails the job instead.",
        )
        if self.settings.on_reject:
            self.settings.on_reject(rejected)


def shipped(task: Task) -> Callable[[Batches], Iterator[pa.RecordBatch]]:
    """A function for `mapInArrow`. It names nothing of ours, so it can report that we are not installed."""
    try:
        pickled = cloudpickle.dumps(task)
    except Exception as error:
        raise tp.ModuleError(
            f"The query cannot be sent to Spark's executors: {error}. A module, function or on_reject holds "
            "something that cannot be pickled, such as a lock, a connection or the session. Make that "
            "inside it."
        ) from error

    def spanwise_stage(batches: Batches) -> Iterator[pa.RecordBatch]:
        import sys

        try:
            received: Task = pickle.loads(pickled)
        except ImportError as error:
            raise ImportError(
                f"The executors' Python, {sys.executable}, cannot load the query: {error}. Install spanwise "
                "and your modules there, set PYSPARK_PYTHON to a Python that has them, or ship your own "
                "file with sparkContext.addPyFile."
            ) from None
        return received.run(batches)

    return spanwise_stage
