"""The engine's side of a query."""

import functools
import warnings
from collections.abc import Mapping, Sequence

import attrs

from temporal.model.batch import Batch, Shape
from temporal.model.errors import TemporalWarning
from temporal.model.ownership import owned
from temporal.model.time import BEGINNING, Clock
from temporal.query.description import Description, describe
from temporal.query.nodes import Node, Source
from temporal.runtime.barrier import Barrier
from temporal.runtime.checkpoint.filing import Address, Edit, file_nodes
from temporal.runtime.gaps import Missed
from temporal.runtime.graph import Graph, Vertex, upstream_of
from temporal.runtime.ingress.bare_dates import require_times_of_day
from temporal.runtime.ingress.decoder import Decoder
from temporal.runtime.ingress.demand import Demand
from temporal.runtime.ingress.source import Ingress
from temporal.runtime.late_start import LatePlan
from temporal.runtime.planner import Planner
from temporal.runtime.query import SINK_ROWS, Mailbox, Query, Sink
from temporal.runtime.retained import Retained
from temporal.runtime.stalls import StallWatch, stall_watches

PATIENCE, PATIENCE_WITH_MANY_EVENTS, MANY_EVENTS = 10, 3, 1000
"""After this many pushes for each source without a CTI or any output, the user is told why."""


@attrs.define(eq=False)
class Job:
    """A job waits until the types of all its sources are known, and then gets its operators in a graph."""

    query: Query
    resolved: Node
    """The plan as written, with its modules loaded."""
    prepared: Node
    sink: Sink | None
    is_named: bool
    since: int = 0
    """The number of the first push that it sees."""
    missed: dict[str, Missed] = attrs.field(factory=dict)
    """How far its sources had come by then."""
    open_edges: dict[str, int] = attrs.field(factory=dict)
    """For each kind of edge that it was given, when the last one that it lacks ended."""
    shared: dict[int, Missed] = attrs.field(factory=dict)
    """The windows that it took over from an older query, by place in its description, and what they had given."""
    pinned: frozenset[str] = frozenset()
    """The filters that came with an edit, and so may not run ahead of an operator that has state."""
    graph: Graph | None = None
    output: Vertex | None = None
    vertices: dict[Address, Vertex] = attrs.field(factory=dict)
    """Its vertices, by where a snapshot files them."""
    backlog: list[tuple[str, Batch]] = attrs.field(factory=list)
    """What it was given at its start, and what its other sources brought while it waited."""
    missed_bytes: int = 0
    """The size of what `put_off` has added to the backlog."""
    is_paused: bool = False
    """A paused job goes on waiting, whatever is known of its sources."""
    stall_watches: list[StallWatch] = attrs.field(factory=list)
    sources: dict[str, Source] = attrs.field(init=False)
    silent_pushes: int | None = 0
    """How many pushes have given no output, or None once there was some, or a warning."""

    def __attrs_post_init__(self) -> None:
        self.sources = {node.name: node for node in self.resolved.walk() if isinstance(node, Source)}

    @property
    def mailbox(self) -> Mailbox:
        return self.query._mailbox

    @functools.cached_property
    def description(self) -> list[Description]:
        return describe(self.resolved)

    @functools.cached_property
    def demands(self) -> dict[str, Demand]:
        return Demand.of_plan(self.resolved, Planner(optimize=False).prepare(self.resolved, self.query.emit))

    def check(self, planner: Planner, decoders: Mapping[str, Decoder]) -> dict[str, Shape] | None:
        """Raises if the query does not fit its sources. Returns their types, unless some are unknown yet."""
        require_times_of_day(self.resolved, {name: decoders[name].bare_dates for name in self.sources})
        shapes = {name: shape for name in self.sources if (shape := decoders[name].shape)}
        if len(shapes) < len(self.sources):
            return None
        planner.check(self.resolved, shapes, self.query.emit)
        return shapes

    def join(
        self,
        graph: Graph,
        shapes: Mapping[str, Shape],
        restored: Edit | None = None,
        origins: Mapping[Node, object] | None = None,
    ) -> None:
        """Builds the query's operators in a graph.

        `restored` gives each node what a snapshot says of it, and notes in `origins` which saved state is the node's.
        """
        plan = self._late_plan(self._clock(shapes)).plan if self.missed else self.prepared
        plan, nodes = file_nodes(self.resolved, plan, restored)
        self.output = graph.add(plan, self.query.emit, shapes, self.query.name, self.since, origins or {})
        self.graph = graph
        vertices = {vertex.node: vertex for vertex in upstream_of(self.output)}
        self.vertices = {address: vertices[node] for address, node in nodes.items() if node in vertices}
        self.mailbox.shape, self.stall_watches = self.output.shape, stall_watches(self.output, self.query.name)

    def leave_graph(self) -> None:
        self.graph, self.output, self.vertices, self.stall_watches = None, None, {}, []

    def put_off(self, source: str, batches: list[Batch]) -> None:
        self.backlog += [(source, owned(batch)) for batch in batches]
        self.missed_bytes += sum(each.nbytes for b in batches for each in (b.start, *b.payload.values()))

    def begin_after(self, pushes: int, sources: Mapping[str, Ingress], retained: Retained) -> None:
        self.since = pushes
        self.missed = {name: missed for name in self.sources if (missed := sources[name].so_far) != Missed()}
        self.backlog, self.open_edges = retained.given_to(self.resolved, sources)

    def awaits_table(self, sources: Mapping[str, Ingress]) -> bool:
        """Whether it was given edges, which must not reach a join before the rows of a table that are yet to come."""
        tables = [sources[name] for name, source in self.sources.items() if source.is_static]
        return bool(self.open_edges and self.backlog) and not all(each.counts["events_in"] for each in tables)

    def graph_among(self, graphs: Sequence[Graph], shapes: Mapping[str, Shape]) -> Graph | None:
        """A graph that this job can join. Without retractions or tables, it does not matter when that began."""
        if self.backlog:  # which would reach the graph's other queries too
            return None
        takes_any = not any(source.retracts or source.is_static for source in self.sources.values())
        takes_any &= not (self.missed and self._late_plan(self._clock(shapes)).needs_own_slices)
        older = (graph for graph in graphs if takes_any and any(map(graph.reads, self.sources)))
        return next(older, None) or next((graph for graph in graphs if graph.since == self.since), None)

    def late_notes(self, sources: Mapping[str, Ingress]) -> list[str]:
        """What `explain` says of a query that started late."""
        clock = next((sources[name].decoder.clock for name in self.missed), None)
        return self._late_plan(clock).notes if clock else []

    def _late_plan(self, clock: Clock) -> LatePlan:
        filed = file_nodes(self.resolved, self.prepared, None)[1].items() if self.shared else ()
        shared = {
            n: self.shared[at.operator] for at, n in filed if n and at.role == "own" and at.operator in self.shared
        }
        return LatePlan(self.prepared, self.missed, self.open_edges, shared, clock, self.query.emit)

    def _clock(self, shapes: Mapping[str, Shape]) -> Clock:
        return next(shapes[name].clock for name, source in self.sources.items() if not source.is_static)

    def feed_sink(self) -> None:
        while self.sink and self.mailbox and self.query.error is None:
            try:
                self.sink(self.mailbox.read(SINK_ROWS))
            except Exception as error:
                self.query.error = error

    def warn_if_starved(self, sources: Mapping[str, Ingress], pushed: str) -> None:
        if self.silent_pushes is None or self.is_paused or pushed not in self.sources:
            return
        if self.output and (self.output.events_out or not self._holds_state()):
            self.silent_pushes = None if self.output.events_out else 0
            return
        self.silent_pushes += 1
        timed = [sources[name] for name, source in self.sources.items() if not source.is_static]
        events = sum(ingress.counts["events_out"] for ingress in timed)
        stalled = [each.source for each in timed if each.progress.cti == BEGINNING]
        waits = bool(self.backlog) or (self.output is not None and self.query.emit == "final")
        patience = PATIENCE if events < MANY_EVENTS else PATIENCE_WITH_MANY_EVENTS
        if stalled and waits and events and self.silent_pushes >= patience * len(timed):
            self.silent_pushes = None
            source = stalled[0]
            if sources[source.name].decoder.shape is None:
                mend = "It has had no rows either, so declare its schema= and advance() it"
            elif source.partitions:
                mend = "One of its partitions has not spoken; idle= would leave that one out"
            else:
                mend = "Give it lateness=, call advance(), or use emit='speculative'"
            cause = f"source {source.name!r} has had no CTI"
            message = f"Query {self.query.name!r} has given no output, because {cause}. {mend}."
            warnings.warn(message, TemporalWarning, stacklevel=4)

    def _holds_state(self) -> bool:
        return self.output is not None and (
            not self.output.inputs[0].is_pure or isinstance(self.output.operator, Barrier)
        )

    def announce_error(self) -> None:
        """Warns of the error of a query with a sink, which nobody would see since nobody reads it."""
        if self.sink:
            message = f"Query {self.query.name!r} has stopped, and query.error has the cause: {self.query.error!r}"
            warnings.warn(message, TemporalWarning, stacklevel=5)
