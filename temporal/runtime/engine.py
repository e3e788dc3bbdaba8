"""The host of continuous queries."""

import os
import threading
from collections.abc import Callable, Mapping
from typing import Any, get_args

import udm
from temporal.model.errors import QueryError, SnapshotError, TemporalError, require_choice, require_count, unknown_name
from temporal.operators.base import Saved
from temporal.query import optimizer
from temporal.query.declarations import declared_by
from temporal.query.explain import explain
from temporal.query.stream import Stream, plan_of
from temporal.runtime.checkpoint import container, format_2, opening
from temporal.runtime.dispatch import Dispatcher
from temporal.runtime.ingress.data import can_fit
from temporal.runtime.ingress.refills import may_refill, owned_chunks
from temporal.runtime.ingress.rejections import Rejected
from temporal.runtime.ingress.source import Ingress, shown_cti
from temporal.runtime.jobs import Job
from temporal.runtime.planner import MAX_WINDOWS, Planner
from temporal.runtime.query import Query, Sink
from temporal.typing import Emit


class Engine:
    """Runs queries over named sources. Every method works synchronously, and may be called from any thread.

    Args:
        optimize: False runs each plan as written, and computes each window from its events.
        repository: Where modules that are given by name are looked up, in place of `udm.default_repository`.
        on_reject: Is called with the `Rejected` rows of a push. If it raises, the push is refused.
        max_windows: The most windows that one event or one advance of time may open for a key.
        workers: The most threads that a pattern's search may use. The default is one for each core.
    """

    _whole_history = False
    _takes_late_starters = True
    _sets_failures_aside = False

    def __init__(
        self,
        optimize: bool = True,
        repository: udm.Repository | None = None,
        on_reject: Callable[[Rejected], object] | None = None,
        *,
        max_windows: int = MAX_WINDOWS,
        workers: int | None = None,
    ) -> None:
        require_count(max_windows, "max_windows")
        workers = _cores() if workers is None else workers
        require_count(workers, "workers")
        if not (repository is None or isinstance(repository, udm.Repository)):
            raise QueryError(f"repository must be a udm.Repository, not {repository!r}.")
        if not (on_reject is None or callable(on_reject)):
            raise QueryError(f"on_reject is a function that takes Rejected rows, not {on_reject!r}.")
        self._repository, self._lock = repository, threading.RLock()
        planner = Planner(optimize, max_windows, int(workers) if optimize else 1, self._sets_failures_aside)
        self._dispatcher = Dispatcher(
            planner, on_reject, whole_history=self._whole_history, retains=self._takes_late_starters
        )
        self._queries: list[Query] = []
        self._finished = self._was_interrupted = False

    def start(
        self,
        stream: Stream,
        emit: Emit = "final",
        sink: Sink | None = None,
        name: str | None = None,
        *,
        current: bool = False,
    ) -> Query:
        """Starts a query, which sees the input from now on, the tables, and each key's open edge.

        Args:
            stream: The query's plan.
            emit: "final" gives inserts that never change. "speculative" gives results up to the watermark and corrects
                them later, and "eager" does so for unfinished windows too.
            sink: Is called with the `Changes` of each step, inside the push. Without it they wait for `Query.read`.
            name: What statistics and snapshots know the query by. Only a named one can be added or left out at a
                restore.
            current: Keeps the results that are alive, for `Query.current`.
        """
        require_choice("emit", emit, get_args(Emit))
        if sink is not None and not callable(sink):
            raise QueryError(f"A sink is a function that takes Changes, not {sink!r}.")
        resolved = optimizer.resolve(plan_of(stream), self._repository)
        with self._lock:
            self._require_running()
            dispatcher = self._dispatcher
            if any(job.query.name == name for job in dispatcher.jobs):
                raise QueryError(f"A query named {name!r} is running already.")
            query = Query(
                f"query {len(self._queries) + 1}" if name is None else name,
                emit,
                self._lock,
                self._stop,
                current=current,
            )
            prepared = dispatcher.planner.prepare(resolved, emit)
            dispatcher.start(Job(query, resolved, prepared, sink, name is not None))
            self._queries.append(query)
            return query

    def push(self, source: str, data: Any, *, backfill: bool = False) -> None:
        """Hands rows to the queries. If this raises, the engine is as it was, or after Ctrl-C may refuse more input.

        Args:
            source: The source's name.
            data: An Arrow table, a pandas or Polars frame, a list of dicts or of changes such as `Insert` and `Cti`,
                what `files.read` returns, or an iterable of these.
            backfill: Takes the rows in any order, and applies `lateness` only after the last of them.
        """
        before = None
        try:
            with self._lock:
                ingress, before = self._source(source), self._dispatcher.pushes
                data = self._readable(source, data)
                self._dispatcher.dispatch(source, ingress.prepare(data, self._dispatcher.pushes, backfill=backfill))
        except BaseException as error:
            self._note_failure(error, before)
            raise

    def advance(self, source: str, time: Any) -> None:
        """Sends a CTI: the promise that the source named `source` has nothing more before `time`. None ends it."""
        before = None
        try:
            with self._lock:
                ingress, before = self._source(source), self._dispatcher.pushes
                self._dispatcher.dispatch(source, ingress.prepare_advance(time))
        except BaseException as error:
            self._note_failure(error, before)
            raise

    def finish(self) -> None:
        """Ends every source, which flushes every window. Dropping an engine flushes nothing."""
        with self._lock:
            if not self._finished:
                self._require_whole()
                try:
                    self._dispatcher.settle_types()
                    for source in list(self._dispatcher.sources):
                        self.advance(source, None)
                    self._finished = True
                except BaseException as error:
                    self._was_interrupted |= not isinstance(error, Exception)
                    raise

    def snapshot(self) -> bytes:
        """The state of the sources and of every running query, unread output included, as bytes for `restore`."""
        with self._lock:
            self._require_whole()
            return container.encode(self._saved())

    def restore(self, data: bytes, evolve: bool = False, *, tables: Mapping[str, Any] | None = None) -> None:
        """Loads a snapshot into a new engine on which the same queries were started, or edits of them.

        Call it before any push. Named queries can be added or left out.

        Args:
            data: What `snapshot` returned. It holds the pickled state of modules, so restore only what you trust.
            evolve: Allows an edit that mixes old state with new, such as an earlier filter or an added aggregate.
            tables: The present rows of `table` sources, by name. They serve the events from now on.
        """
        version, saved = container.decode(data)
        with self._lock:
            if self._dispatcher.pushes:
                raise SnapshotError("This engine has had input. Restore into a new one, after starting the queries.")
            self._load(saved, version, evolve, tables)

    def explain(self) -> str:
        """The plans of the running queries, with the parts that they share."""
        with self._lock:
            plans = [(job.query.name, job.prepared, job.query.emit) for job in self._dispatcher.jobs]
            notes = {job.query.name: job.late_notes(self._dispatcher.sources) for job in self._dispatcher.jobs}
            return explain(plans, self._dispatcher.planner.optimize, notes)

    def stats(self) -> dict[str, Any]:
        """Counts, CTIs and state sizes, under "sources" and "queries" by name and "operators" in a list."""
        with self._lock:
            dispatcher = self._dispatcher
            operators = [
                {
                    "operator": vertex.label,
                    "events_in": vertex.events_in,
                    "events_out": vertex.events_out,
                    "retractions": vertex.retractions,
                    "cti": shown_cti(vertex.progress.cti, vertex.shape.clock),
                    **dict(zip(("state_rows", "state_bytes"), vertex.operator.state_size(), strict=True)),
                    **vertex.operator.stats(),
                }
                for graph in dispatcher.graphs
                for vertex in graph.vertices
                if vertex.operator
            ]
            running = {job.query: job.output for job in dispatcher.jobs if not job.is_paused}
            queries = {
                query.name: {
                    "running": query in running,
                    "cti": shown_cti(query._mailbox.cti, query._mailbox.shape.clock),
                    "replay_ratio": output.inputs[0].replay_ratio if (output := running.get(query)) else None,
                    "error": query.error and str(query.error),
                }
                for query in self._queries
            }
            sources = {name: ingress.stats() for name, ingress in dispatcher.sources.items()}
            return {"sources": sources, "operators": operators, "queries": queries}

    def _saved(self) -> Saved:
        return format_2.save(self._dispatcher) | {"finished": self._finished}

    def _load(self, saved: Saved, version: int, evolve: bool, tables: Mapping[str, Any] | None) -> None:
        for name in tables or ():
            if not self._source(name).source.is_static:
                raise QueryError(f"Source {name!r} is no table, so tables= cannot give it rows. Push them.")
        rows = {name: self._readable(name, given) for name, given in (tables or {}).items()}
        opening.restore(self._dispatcher, saved, version, rows, evolve=evolve)
        self._finished = saved["finished"]

    def _note_failure(self, error: BaseException, before: int | None) -> None:
        """A call that raises after its input went in would be retried, so the engine must refuse the retry.

        `before` counts the pushes before that input, or is None if the call had not come so far. A warning that was
        turned into an error comes after a whole step.
        """
        if before is not None and before != self._dispatcher.pushes and not isinstance(error, Warning):
            self._was_interrupted = True

    def _readable(self, source: str, data: Any) -> Any:
        if can_fit(data):
            readers = [job.resolved for job in self._dispatcher.jobs if source in job.sources]
            return data.fitted_to(declared_by(*readers or [self._dispatcher.sources[source].source])[source])
        return owned_chunks(data, lists_too=False) if may_refill(data) else data

    def _stop(self, query: Query) -> None:
        with self._lock:
            for job in [job for job in self._dispatcher.jobs if job.query is query]:
                self._dispatcher.stop(job)

    def _source(self, name: str) -> Ingress:
        self._require_running()
        if not isinstance(name, str):
            raise QueryError(f"The source's name comes first, and then the data, not a {type(name).__name__}.")
        if name not in self._dispatcher.sources:
            raise unknown_name("source", name, self._dispatcher.sources)
        return self._dispatcher.sources[name]

    def _require_running(self) -> None:
        self._require_whole()
        if self._finished:
            raise QueryError("This engine has finished. Make a new one for more queries or input.")

    def _require_whole(self) -> None:
        if self._dispatcher.step_interrupted or self._was_interrupted:
            raise TemporalError(
                "The engine is in the middle of a step: either a sink called it, or a step was interrupted. "
                "Call it after push() returns, or restore a snapshot into a new engine."
            )


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
