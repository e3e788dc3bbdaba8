"""The engine's side of a query."""

import warnings
from collections.abc import Mapping

import attrs

from temporal.model.batch import Batch, Shape
from temporal.model.changes import Changes
from temporal.model.errors import TemporalWarning
from temporal.query.explain import fingerprints
from temporal.query.nodes import Node, Source
from temporal.runtime.graph import Graph, Vertex
from temporal.runtime.query import SINK_ROWS, Mailbox, Query, Sink


@attrs.define(eq=False)
class Job:
    """A job waits until the types of all its sources are known, and then gets its operators in a graph."""

    query: Query
    resolved: Node
    """The plan as written, with its modules loaded."""
    prepared: Node
    sink: Sink | None
    is_named: bool
    since: int
    """The number of the first push that it sees."""
    graph: Graph | None = None
    output: Vertex | None = None
    backlog: list[tuple[str, Batch]] = attrs.field(factory=list)
    """What its other sources brought while it waited."""
    sources: dict[str, Source] = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        self.sources = {node.name: node for node in self.resolved.walk() if isinstance(node, Source)}

    @property
    def mailbox(self) -> Mailbox:
        return self.query._mailbox

    @property
    def fingerprint(self) -> str:
        return f"{fingerprints(self.resolved)[self.resolved]}/{self.query.emit}"

    def join(self, graph: Graph, shapes: Mapping[str, Shape]) -> None:
        self.graph, self.output = graph, graph.add(self.prepared, self.query.emit, shapes, self.query.name)
        self.mailbox.shape = self.output.shape

    def feed_sink(self) -> None:
        while self.sink and self.mailbox and self.query.error is None:
            try:
                self.sink(Changes(self.mailbox.take(SINK_ROWS), self.mailbox.shape))
            except Exception as error:
                self.query.error = error

    def announce_error(self) -> None:
        """Nobody reads a query with a sink, so nobody would see its error."""
        if self.sink:
            message = (
                f"Query {self.query.name!r} has stopped, and query.error has the cause: {self.query.error!r}"
            )
            warnings.warn(message, TemporalWarning, stacklevel=5)
