"""Moves the queries of a source over to its wider types, such as floats for a column that began with whole numbers.

Operators are made for fixed types, but save their state by its meaning. So each graph that reads the source is built
again and loaded from the old one, as in a restore. Nothing changes until `commit`.

    push v=2      graph for int64      state: sum 2
    push v=2.5    graph for float64    loaded: sum 2.0, and then takes the push
"""

import copy
from collections.abc import Iterator, Mapping, Sequence

import attrs
import pyarrow as pa

from temporal.model.batch import Batch, Shape
from temporal.model.errors import DataError
from temporal.operators.spans.evaluation import evaluate
from temporal.query.nodes import Revisions, Transform
from temporal.query.terms import Builtin, Term, UserFunction
from temporal.runtime.checkpoint.operator_states import Loader, save_operators, save_vertex
from temporal.runtime.graph import Graph, Vertex
from temporal.runtime.jobs import Job
from temporal.runtime.planner import Planner
from temporal.runtime.query import Mailbox
from temporal.runtime.retained import Retained


class Retyping:
    """`jobs` are all that read the source or share a graph with one that does. `shapes` has the new types."""

    def __init__(
        self, planner: Planner, source: str, shapes: Mapping[str, Shape], jobs: Sequence[Job], retained: Retained
    ) -> None:
        self._planner, schema = planner, shapes[source].schema
        self._successors: dict[Job, tuple[Job, Mailbox]] = {}
        self._retained, self._recast = retained, retained.recast(source, schema)
        self._backlogs = {
            job: [(name, batch.recast(schema) if name == source else batch) for name, batch in job.backlog]
            for job in jobs
        }
        self.graphs = {
            graph: self._rebuilt(graph, [job for job in jobs if job.graph is graph], shapes)
            for graph in dict.fromkeys(job.graph for job in jobs if job.graph)
        }
        """The successor of each graph."""

    def commit(self) -> None:
        self._retained.adopt(self._recast)
        for job, backlog in self._backlogs.items():
            job.backlog = backlog
        for job, (twin, mailbox) in self._successors.items():
            job.graph, job.output, job.vertices = twin.graph, twin.output, twin.vertices
            job.stall_watches, job.query._mailbox = twin.stall_watches, mailbox

    def _rebuilt(self, old: Graph, jobs: list[Job], shapes: Mapping[str, Shape]) -> Graph:
        new, numbers = Graph(self._planner, old.since), {vertex: n for n, vertex in enumerate(old.vertices)}
        loader = Loader(list(map(save_vertex, old.vertices)), self._planner)
        for job in jobs:
            twin = copy.copy(job)
            twin.query = copy.copy(job.query)
            twin.query._mailbox = mailbox = Mailbox(keeps_present=job.mailbox.present is not None)
            loader.join(twin, new, shapes, save_operators(job, numbers))
            mailbox.load(job.mailbox.save(), mailbox.shape.schema)
            for address in filter(job.vertices.__contains__, twin.vertices):
                twin.vertices[address].progress = job.vertices[address].progress
                self._require_same_text(job, job.vertices[address], twin.vertices[address])
            self._successors[job] = twin, mailbox
        loader.load()
        return new

    def _require_same_text(self, job: Job, old: Vertex, new: Vertex) -> None:
        """A cast to text, or a user's function, may make something else of 2.0 than it made of 2.

        A retraction would then miss its event, and text that is a key would split a group.
        """
        if not (isinstance(node := old.node, Transform) and old.events_out and job.output):
            return
        is_retractable = node.traits(job.query.emit).revisions != Revisions.NONE
        for (term, before), (_, after) in zip(self._opaque(node, old), self._opaque(node, new), strict=True):
            matters = is_retractable or (isinstance(term, Builtin) and not job.output.inputs[0].is_pure)
            if matters and pa.types.is_integer(before) and before != after:
                raise DataError(f"{term} could give other results for the rows so far")

    def _opaque(self, node: Transform, vertex: Vertex) -> Iterator[tuple[Term, pa.DataType]]:
        """Each cast to text and each call of a user's function, with the type of each of its operands."""
        shape = vertex.inputs[0].shape
        for step in node.steps:
            terms = list(step.terms)
            for term in terms:
                terms += term.arguments
                if isinstance(term, UserFunction) or (isinstance(term, Builtin) and _casts_to_text(term)):
                    nothing = Batch.empty(shape.schema)
                    yield from ((term, evaluate(each, nothing, shape.clock).type) for each in term.arguments)
            shape = self._planner.operator(attrs.evolve(node, steps=(step,)), [shape], "final").shape


def _casts_to_text(term: Builtin) -> bool:
    return term.function == "cast" and term.options == (pa.string(),)
