"""Takes each push through the sources and operators to the queries. The `Engine` guards the way in."""

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping

import attrs

from temporal.model.batch import Progress, Shape
from temporal.model.errors import DataError, QueryError, TemporalError
from temporal.model.time import BEGINNING
from temporal.operators.failures import Failure
from temporal.query.binary import Union
from temporal.query.declarations import nullable_names
from temporal.query.nodes import Source
from temporal.query.numbering import NumberRows
from temporal.runtime.failed_rows import reports
from temporal.runtime.graph import Flows, Graph, Vertex
from temporal.runtime.ingress.decoder import Decoder
from temporal.runtime.ingress.demand import Demand
from temporal.runtime.ingress.push import Push
from temporal.runtime.ingress.rejections import Rejected
from temporal.runtime.ingress.source import Ingress
from temporal.runtime.jobs import Job
from temporal.runtime.planner import Planner, cti_before_any_data
from temporal.runtime.retained import Retained
from temporal.runtime.retyping import Retyping


class Dispatcher:
    def __init__(
        self,
        planner: Planner,
        on_reject: Callable[[Rejected], object] | None,
        *,
        whole_history: bool,
        retains: bool = False,
    ) -> None:
        self.planner, self._on_reject, self._whole_history = planner, on_reject, whole_history
        self.sources: dict[str, Ingress] = {}
        self.jobs: list[Job] = []
        self.graphs: list[Graph] = []
        self.pushes = 0
        self.retained = Retained(is_on=retains)
        self._named_stalls: set[str] = set()
        self.step_interrupted = False
        """Whether a step was interrupted halfway."""

    def start(self, job: Job) -> None:
        sources = {name: self.sources.get(name) or self.new_ingress(node) for name, node in job.sources.items()}
        for node in job.resolved.walk():
            if isinstance(node, Source) and node != sources[node.name].source:
                raise QueryError(f"Two different sources are named {node.name!r}. Define it once, or name them apart.")
        shapes = job.check(self.planner, {name: each.decoder for name, each in sources.items()})
        job.begin_after(self.pushes, sources, self.retained)
        if shapes is None or job.awaits_table(sources):
            self._fitting_guess(job, sources)
        else:
            job.join(job.graph_among(self.graphs, shapes) or Graph(self.planner, job.since), shapes)
            self.graphs += [job.graph] if job.graph and job.graph not in self.graphs else []
        self.retained.declare(job.resolved, sources)
        self.sources |= sources
        self.jobs.append(job)
        if self.pushes:
            self.catch_up([job])

    def new_ingress(self, source: Source) -> Ingress:
        return Ingress(source, functools.partial(self._demand, source), whole_history=self._whole_history)

    def stop(self, job: Job) -> None:
        self.jobs.remove(job)
        job.backlog = []
        self.pause(job)

    def pause(self, job: Job) -> None:
        graph, job.is_paused = job.graph, True
        job.leave_graph()
        if graph:
            graph.keep_only(other.output for other in self.jobs if other.graph is graph and other.output)
            self.graphs = [each for each in self.graphs if each.vertices]

    def dispatch(self, name: str, push: Push) -> None:
        """Runs one push. Nothing changes before the commit, so an error until then refuses the push as a whole."""
        ingress = self.sources[name]
        if ingress.source.is_static and push.batches:
            self._require_no_stream_yet(name)
        waiting = [job for job in self.jobs if job.graph is None and name in job.sources]
        graphs, retyping = [graph for graph in self.graphs if graph.reads(name)], None
        if push.decoder.schema is not ingress.decoder.schema and (retyping := self._follow_types(name, push.decoder)):
            graphs = list(retyping.graphs.values())
        try:
            new_graphs, misfits = self._bind(waiting, name, push) if waiting else ({}, {})
            dry_runs = {
                graph: graph.dry_run(name, push.batches_since(graph.since), push.announced)
                for graph in (*graphs, *(graph for graph, jobs in new_graphs.items() if not jobs[0].backlog))
            }
            ingress.report(push, self._on_reject)
            self.step_interrupted = True
        except BaseException as error:
            # Ctrl-C can leave an operator's caches half built.
            self.step_interrupted |= not isinstance(error, Exception)
            for job in waiting:
                job.leave_graph()
            raise

        if retyping:
            retyping.commit()
            self.graphs = [retyping.graphs.get(graph, graph) for graph in self.graphs]
            self.catch_up({job.graph: job for job in self.jobs if job.graph in graphs}.values())
        ingress.commit(push)
        self.retained.follow(ingress, push.batches)
        self.pushes += 1
        self.graphs += new_graphs
        for job in waiting:
            job.query.error = misfits.get(job)
            if job.graph not in dry_runs:
                job.put_off(name, push.batches_since(job.since))
        for graph, flows in dry_runs.items():
            self._run(graph, flows)
        self.catch_up(waiting)
        self.step_interrupted = False
        self.retire_failed()
        for job in waiting:
            self._unblock_unions(job)
        if push.batches and not self._whole_history:
            for job in self.jobs:
                job.warn_if_starved(self.sources, name)
                for watch in job.stall_watches:
                    watch.warn_if_stalled(self.sources, name, self._named_stalls)

    def catch_up(self, jobs: Iterable[Job]) -> None:
        """Gives jobs that are new, or still waiting, their backlog and the progress of their sources."""
        for job in jobs:
            if job.graph is None:
                self._promise_without_data(job)
                continue
            backlog, job.backlog = job.backlog, []
            flows: Flows = {}
            for name in filter(job.graph.reads, self.sources):  # all at once, so that no restored CTI goes back
                batches = [batch for source, batch in backlog if source == name]
                flows[job.graph.tap(name)] = batches, self.sources[name].whole_progress()
            self._run(job.graph, flows, checked=False)

    def settle_types(self) -> None:
        """At the end of time, a source that never had data takes types that let its query give the rest."""
        for job in [job for job in self.jobs if job.graph is None and not job.is_paused]:
            try:
                guess = self._fitting_guess(job, self.sources, borrow=True)
            except TemporalError:
                silent = [name for name in job.sources if self.sources[name].decoder.shape is None]
                job.query.error = QueryError(
                    f"Source {silent[0]!r} never had a row, so its columns are unknown. Give it a schema=."
                )
                continue
            for name, shape in (guess or {}).items():
                self.sources[name].decoder.assume(shape)
        self.retire_failed()

    def retire_failed(self) -> None:
        failed = [job for job in self.jobs if job.query.error is not None]
        for job in failed:
            self.stop(job)
        for job in failed:
            job.announce_error()

    def _demand(self, source: Source) -> Demand:
        return Demand.on(source, [job.demands[source.name] for job in self.jobs if source.name in job.sources])

    def _decoders(self, name: str, decoder: Decoder) -> dict[str, Decoder]:
        return {each: ingress.decoder for each, ingress in self.sources.items()} | {name: decoder}

    def _follow_types(self, name: str, decoder: Decoder) -> Retyping | None:
        """Checks the running queries against what a push has told of its columns, and prepares for wider types."""
        decoders, before = self._decoders(name, decoder), self.sources[name].decoder
        jobs = [job for job in self.jobs if name in job.sources or (job.graph and job.graph.reads(name))]
        with decoder.widening_from(before.schema) as has_widened:
            for job in jobs:
                if job.graph:
                    job.check(self.planner, decoders)
            shapes = {each: shape for each in decoders if (shape := decoders[each].shape)}
            return Retyping(self.planner, name, shapes, jobs, self.retained) if has_widened and before.shape else None

    def _unblock_unions(self, job: Job) -> None:
        """A source that is united with another has its columns, so output need not wait for its first row."""
        for union in (node for node in job.resolved.walk() if isinstance(node, Union) and job.backlog):
            siblings = [self.sources[source.name] for source in union.sources]
            known = [each for each in siblings if each.decoder.shape]
            for silent in (each for each in siblings if known and each.source.schema is None):
                is_twin = attrs.evolve(silent.source, name="") == attrs.evolve(known[0].source, name="", schema=None)
                is_awaited = job.query.emit != "final" or silent.progress.cti != BEGINNING
                shape, clock = known[0].decoder.shape, silent.decoder.clock
                if shape and is_twin and is_awaited and silent.decoder.schema is None and clock in (None, shape.clock):
                    silent.decoder.assume(shape)
                    self.dispatch(silent.source.name, silent.prepare_horizon(BEGINNING))

    def _require_no_stream_yet(self, table: str) -> None:
        for job in self.jobs:
            if job.graph and table in job.sources:
                for name, source in job.sources.items():
                    if not source.is_static and job.graph.tap(name).events_out:
                        raise DataError(
                            f"Table {table!r} must be pushed first, but source {name!r} has had events. "
                            "For rows that change over time, use tp.edges."
                        )

    def _bind(self, waiting: list[Job], name: str, push: Push) -> tuple[dict[Graph, list[Job]], dict[Job, Exception]]:
        """Builds the operators of the jobs whose last unknown types this push tells."""
        graphs: dict[object, tuple[Graph, list[Job]]] = {}
        misfits: dict[Job, Exception] = {}
        decoders = self._decoders(name, push.decoder)
        for job in waiting:
            try:
                if job.is_paused or (shapes := job.check(self.planner, decoders)) is None:
                    continue
            except TemporalError as error:
                misfits[job] = error
                continue
            # Operators can be shared only among jobs that have seen the same input.
            graph, jobs = graphs.setdefault(job if job.backlog else job.since, (Graph(self.planner, job.since), []))
            job.join(graph, shapes)
            jobs.append(job)
        if misfits and all(job in misfits for job in self.jobs if name in job.sources):
            raise next(iter(misfits.values()))
        return dict(graphs.values()), misfits

    def _fitting_guess(
        self, job: Job, sources: Mapping[str, Ingress], *, borrow: bool = False
    ) -> dict[str, Shape] | None:
        """Types that the declarations allow and the query fits. It is an error if it fits none of them.

        With `borrow`, a source without a schema is tried with the types of the others.
        """
        errors, options = [], [sources[name].decoder.possible_shapes() for name in job.sources]
        if borrow and job.backlog:
            borrowed = [shape for others in options for shape in others]
            borrowed += [each.padded(names) for each in borrowed if (names := nullable_names(job.resolved))]
            options = [own or borrowed for own in options]
        for shapes in itertools.product(*options):
            guess = dict(zip(job.sources, shapes, strict=True))
            try:
                job.mailbox.shape = self.planner.check(job.resolved, guess, job.query.emit).visible
                return guess
            except TemporalError as error:
                errors.append(error)
        if errors:
            raise next((error for error in errors if "Mixed clocks" not in str(error)), errors[0])
        return None

    def _promise_without_data(self, job: Job) -> None:
        timed = [self.sources[name] for name, source in job.sources.items() if not source.is_static]
        clocks = [ingress.decoder.clock for ingress in timed if ingress.decoder.clock]
        ctis = {name: self.sources[name].progress.cti for name in job.sources}
        if job.backlog or job.is_paused or job.query.error:
            return
        try:
            job.mailbox.shape = Shape(job.mailbox.shape.schema, clocks[0] if clocks else job.mailbox.shape.clock)
            cti = cti_before_any_data(job.prepared, ctis, clocks[0]) if clocks else min(ctis.values())
            job.mailbox.put([], Progress(cti))
        except TemporalError as error:
            job.query.error = error
        job.feed_sink()

    def _report(self, vertex: Vertex, failures: list[Failure]) -> None:
        assert vertex.node is not None
        queries = [job.query.name for job in self.jobs if vertex in job.vertices.values()]
        source, upstream = next(each for each in vertex.node.walk() if isinstance(each, Source)), vertex.node.inputs[0]
        has_own_times = isinstance(upstream, Source | NumberRows) and source.kind != "changes"
        for rejected in reports(failures, source.name, queries, vertex.shape.clock, has_own_times=has_own_times):
            if self._on_reject:
                self._on_reject(rejected)

    def _run(self, graph: Graph, flows: Flows, *, checked: bool = True) -> None:
        jobs = [job for job in self.jobs if job.graph is graph]
        while True:
            busy = graph.run(flows, checked=checked)
            while graph.failures:
                self._report(*graph.failures.pop(0))
            for job in jobs:
                flow = flows.get(job.output) if job.output else None
                if isinstance(flow, Exception):
                    job.query.error = job.query.error or flow
                elif flow is not None and job.query.error is None:
                    job.mailbox.put(*flow)
            for job in jobs:
                if job.sink:
                    job.feed_sink()
            if not busy:
                return
            flows = {}
