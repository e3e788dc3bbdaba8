"""Gives the queries of an engine, edited or not, their state from a snapshot of format 2."""

import contextlib
import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from temporal.model.batch import Batch, Shape
from temporal.model.errors import DataError, QueryError, SnapshotError, TemporalError
from temporal.operators.base import Saved, load_batch
from temporal.query.description import written_operators
from temporal.query.edits import Comparison
from temporal.runtime.checkpoint import format_1
from temporal.runtime.checkpoint.edited_sources import RestoredSources
from temporal.runtime.checkpoint.edited_states import EditedStates
from temporal.runtime.checkpoint.extending import extensions
from temporal.runtime.checkpoint.format_2 import filters_among, require_same_days
from temporal.runtime.checkpoint.function_code import require_same_code, require_same_versions
from temporal.runtime.checkpoint.handover import Handover
from temporal.runtime.checkpoint.matching import described, matched, needs_evolve
from temporal.runtime.checkpoint.operator_states import Loader, parts_by_address
from temporal.runtime.dispatch import Dispatcher
from temporal.runtime.gaps import Missed
from temporal.runtime.graph import Graph, Vertex
from temporal.runtime.jobs import Job
from temporal.runtime.query import Mailbox
from temporal.runtime.standing import StandingEvents


class _Edit(NamedTuple):
    job: Job
    query: Saved
    """The saved query that it goes on from."""
    states: EditedStates | None
    begin: Callable[[Handover], None] | None
    """How the output of a new query begins."""


class Restoration:
    """Builds everything anew, on copies of the jobs. Nothing changes until `commit`, so a refusal does no harm."""

    def __init__(self, dispatcher: Dispatcher, saved: Saved, tables: Mapping[str, Any], *, evolve: bool) -> None:
        self._dispatcher, self._saved, self._evolve, self._planner = dispatcher, saved, evolve, dispatcher.planner
        matches = matched(dispatcher.jobs, saved["queries"], evolve=evolve)
        continued = {name for job, query in matches.items() if query for name in job.sources}
        with _fitting("A source"):
            self._sources = RestoredSources(dispatcher, saved, continued, tables, evolve=evolve)
        self._graphs = [Graph(self._planner, since) for since in saved["graphs"]]
        self._loader = Loader(saved["states"], self._planner, lambda job, each: self._standing(job).lifetimes(each))
        self._jobs, self._edits, self._fed = {job: detached(job) for job in matches}, list[_Edit](), set[Vertex]()

        for job, query in matches.items():
            if query:
                self._continue(self._jobs[job], query)
        new = [job for job, query in matches.items() if not query]
        self._jobs |= {job: self._extend(self._jobs[job]) or self._jobs[job] for job in new}
        late = [self._jobs[job] for job in new if self._jobs[job].graph is None]
        with _fitting("An edited query") if any(edit.states for edit in self._edits) else contextlib.nullcontext():
            self._loader.load()
        for job, query in matches.items():
            for require in (require_same_code, require_same_versions):
                require(self._jobs[job], query or {}, self._standing(self._jobs[job]))
        for edit in self._edits:
            with _fitting(f"Query {edit.job.query.name!r}"):
                self._hand_over(edit)
        for job in late:  # last, so that they find the slices that they can share
            self._start_late(job)

    def commit(self) -> None:
        dispatcher = self._dispatcher
        for job, twin in self._jobs.items():
            job.query._mailbox, twin.query = twin.mailbox, job.query
        dispatcher.sources, dispatcher.retained = self._sources.by_name, self._sources.retained
        dispatcher.jobs, dispatcher.pushes = list(self._jobs.values()), self._saved["pushes"]
        dispatcher.graphs = [graph for graph in self._graphs if graph.vertices]
        dispatcher.catch_up(dispatcher.jobs)

    def _continue(self, job: Job, query: Saved) -> None:
        comparison = Comparison(query["operators"], job.description)
        if any(self._has_moved_on(query, name) for name in job.sources):
            query = query | {"shown": None}
        _take_history(job, query, comparison)
        job.mailbox.load(query["unread"])
        job.backlog = self._backlog(job, query)
        if query["graph"] is None:
            return
        shape = self._planner.check(job.resolved, self._shapes(job), job.query.emit).visible
        require_same_days(job, query, comparison.places, shape.clock)
        if not self._changed_sources(job, query) and described(query["operators"]) == job.description:
            self._pin(job, frozenset(query.get("pinned", ())))
            self._join(job, query, None)
            return
        if "columns" not in query:
            raise SnapshotError(f"Query {job.query.name!r} is not the one in the snapshot. {format_1.RUN_FIRST}")
        states, was = self._edited(job, query, comparison), query["columns"].column_names
        other_columns = [f"its columns were {was} and are now {shape.schema.names}"] * (was != shape.schema.names)
        if not self._evolve and (mixing := other_columns + states.mixing):
            raise needs_evolve(job, mixing)
        self._join(job, query, states)

    def _extend(self, job: Job) -> Job | None:
        """The new query as one that goes on from the state of a saved one, if it extends any."""
        if len(shapes := self._shapes(job)) < len(job.sources):
            return None
        job.check(self._planner, {name: each.decoder for name, each in self._sources.by_name.items()})
        clock = self._planner.check(job.resolved, shapes, job.query.emit).clock
        for query in self._saved["queries"]:
            for comparison, shared in extensions(job, query, self._saved["states"], clock):
                _take_history(twin := detached(job), query, comparison)
                if shared:
                    twin.shared, twin.open_edges = shared, {}
                    twin.missed = {name: self._sources.by_name[name].so_far for name in job.sources}
                with contextlib.suppress(SnapshotError):
                    require_same_days(twin, query, comparison.places, clock)
                    states = self._edited(twin, query | {"shown": []} if shared else query, comparison)
                    if not states.mixing:
                        self._join(twin, query, states, Handover.begin_empty if shared else Handover.begin)
                        return twin
        return None

    def _has_moved_on(self, query: Saved, name: str) -> bool:
        """Whether a source's live events are no longer those that a paused query knew."""
        ingress = self._sources.by_name[name]
        if not ingress.source.retracts or query["graph"] is None:
            return False
        return bool(query["backlog"]) or query.get("ctis", {}).get(name, ingress.progress.cti) != ingress.progress.cti

    def _changed_sources(self, job: Job, query: Saved) -> set[str]:
        """A query that was paused may have missed the restore that gave a table other rows."""
        tables = query.get("tables", {}).items()
        missed = {name for name, version in tables if version != self._sources.retained.version(name)}
        return (self._sources.changed | missed) & job.sources.keys()

    def _edited(self, job: Job, query: Saved, comparison: Comparison) -> EditedStates:
        """A new filter must not run ahead of the stateful operators, whose state would then no longer be theirs."""
        last = (node for node, place in written_operators(job.resolved).items() if place not in comparison.head)
        self._pin(job, frozenset(filters_among(last) - {*query["ahead"]}).union(query["pinned"]))
        draft = detached(job)
        draft.join(Graph(self._planner, job.since), self._shapes(job))
        with _fitting(f"Query {job.query.name!r}"):
            return EditedStates(query, self._saved["states"], draft, comparison, self._changed_sources(job, query))

    def _pin(self, job: Job, filters: frozenset[str]) -> None:
        if filters != job.pinned:
            job.pinned, job.prepared = filters, self._planner.prepare(job.resolved, job.query.emit, filters)

    def _join(
        self, job: Job, query: Saved, states: EditedStates | None, begin: Callable[[Handover], None] | None = None
    ) -> None:
        """A function's code can change unnoticed, so results that it has made are worked out again in any case."""
        operators = states.operators if states else query["operators"]
        transforms = (each for each in job.description if each["operator"] == "transform")
        if states or (query.get("shown") is not None and any(each["modules"] for each in transforms)):
            self._edits.append(_Edit(job, query, states, begin))
            operators = [each | {"parts": list(map(self._without_output, each["parts"]))} for each in operators]
        self._loader.join(job, self._graphs[query["graph"]], self._shapes(job), operators)

    def _without_output(self, part: Saved) -> Saved:
        """The handover loads that state."""
        if part["role"] != "output":
            return part
        return part | {"edited": self._loader.state(part) | {"state": None}}

    def _hand_over(self, edit: _Edit) -> None:
        job, states, standing = edit.job, edit.states, self._standing(edit.job)
        for vertex in (job.vertices[address] for address in (states.reloaded if states else ())):
            if vertex.operator and vertex not in self._fed:
                self._fed.add(vertex)
                for rows in self._table_rows(vertex.inputs[1]):
                    vertex.operator.receive(1, rows)
        for vertex in (job.vertices[address] for address in (states.held if states else ())):
            assert vertex.operator is not None
            events, progress = standing.of(vertex.inputs[0])
            for batch in events or ():
                vertex.operator.receive(0, batch)
            vertex.progress = vertex.operator.advance(progress)[1]
        output = next(part for at, part in parts_by_address(edit.query["operators"]).items() if at.role == "output")
        handover = Handover(job, edit.query, self._saved["states"][output["state"]]["state"] or {}, standing)
        if edit.begin:
            edit.begin(handover)
        else:
            handover.reissue(must_cut=bool(states and states.held and states.has_new_tail))
        if states and job.graph:
            job.graph.failures += standing.failures.items()

    def _table_rows(self, vertex: Vertex) -> list[Batch]:
        if vertex.operator:
            return list(filter(None, (vertex.operator.receive(0, each) for each in self._table_rows(vertex.inputs[0]))))
        if (rows := self._sources.retained.table(str(vertex.source))) is None:
            raise SnapshotError(f"the rows of the table {vertex.source!r} were not kept. Give them with tables=")
        return rows

    def _backlog(self, job: Job, query: Saved) -> list[tuple[str, Batch]]:
        """What a query has missed while it was paused, or waited for the types of a source."""
        tables = [name for name in self._sources.changed & job.sources.keys() if job.sources[name].is_static]
        backlog = [
            (name, rows)
            for name in tables
            for rows in self._sources.retained.table(name) or ()
            if query["graph"] is None
        ]
        shapes, rest = self._shapes(job), [each for each in query["backlog"] if each[0] not in tables]
        return backlog + [(name, load_batch(batch).recast(shapes[name].schema)) for name, batch in rest]

    def _start_late(self, job: Job) -> None:
        sources, shapes = self._sources.by_name, self._shapes(job)
        try:
            job.begin_after(self._saved["pushes"], sources, self._sources.retained)
        except QueryError as error:
            raise SnapshotError(str(error)) from None
        if len(shapes) == len(job.sources) and not job.awaits_table(sources):
            job.check(self._planner, {name: each.decoder for name, each in sources.items()})
            if (graph := job.graph_among(self._graphs, shapes)) is None:
                self._graphs.append(graph := Graph(self._planner, job.since))
            job.join(graph, shapes)

    def _shapes(self, job: Job) -> dict[str, Shape]:
        return {name: shape for name in job.sources if (shape := self._sources.by_name[name].decoder.shape)}

    def _standing(self, job: Job) -> StandingEvents:
        return StandingEvents(job, self._sources.by_name, self._planner)


def detached(job: Job) -> Job:
    """A copy without operators or output, whose changes the engine does not see."""
    twin = copy.copy(job)
    twin.leave_graph()
    twin.query = copy.copy(job.query)
    twin.query._mailbox = Mailbox(keeps_present=job.mailbox.present is not None)
    twin.mailbox.shape = job.mailbox.shape
    return twin


def _take_history(job: Job, query: Saved, comparison: Comparison) -> None:
    shared = dict(query.get("shared", ()))
    job.shared = {new: Missed(*shared[old]) for new, old in comparison.places.items() if old in shared}
    job.since, job.open_edges = query["since"], query["open_edges"]
    job.missed = {name: Missed(*each) for name, each in query["missed"].items()}


@contextlib.contextmanager
def _fitting(subject: str) -> Iterator[None]:
    """Within, a `SnapshotError` may be a mere clause."""
    try:
        yield
    except (SnapshotError, DataError, QueryError, pa.ArrowException) as error:
        if isinstance(error, TemporalError) and str(error).startswith(("Query", "Source", "Module")):
            raise
        raise SnapshotError(f"{subject} cannot carry on from the snapshot: {str(error).rstrip('.')}.") from error
