"""Makes an engine of the saved states of its parts."""

from collections.abc import Callable, Mapping
from typing import Any

from temporal.model.batch import Progress
from temporal.operators.base import Saved
from temporal.query.nodes import HoldEnds
from temporal.query.stream import Stream
from temporal.runtime.checkpoint.filing import Address
from temporal.runtime.durable import DurableEngine
from temporal.runtime.graph import Graph, Vertex
from temporal.runtime.standing import StandingEvents
from temporal.typing import Emit


class AssembledEngine(DurableEngine):
    """Has one query. `sources` and `retained` are as in a snapshot."""

    def __init__(self, stream: Stream, emit: Emit, name: str, **options: Any) -> None:
        super().__init__(**options)
        self.start(stream, emit, name=name)
        (self.job,) = self._dispatcher.jobs

    def load_sources(self, sources: Mapping[str, Saved], retained: Saved) -> None:
        """Settles the types, and so makes the operators."""
        dispatcher, graph = self._dispatcher, Graph(self._dispatcher.planner, 0)
        for name, ingress in dispatcher.sources.items():
            ingress.load(sources[name])
        dispatcher.retained, dispatcher.pushes = dispatcher.retained.restored(retained, dispatcher.sources), 1
        self.job.join(
            graph, {name: shape for name, each in dispatcher.sources.items() if (shape := each.decoder.shape)}
        )
        dispatcher.graphs = [graph]

    def load_operators(self, states_of: Callable[[Address], list[Saved]]) -> None:
        """An operator takes each of its states in turn. Slices come before their readers."""
        assert self.job.graph is not None
        states: dict[Vertex, list[Saved]] = {}
        for address, vertex in self.job.vertices.items():
            states[vertex] = states.get(vertex) or states_of(address)
        for vertex in self.job.graph.vertices:
            counts = map(sum, zip([0] * 4, *(each["counts"] for each in states[vertex]), strict=True))
            vertex.events_in, vertex.events_out, vertex.retractions, vertex.deletions = counts
            vertex.progress = min((Progress(*each["progress"]) for each in states[vertex]), default=Progress())
            for state in filter(None, (each["state"] for each in states[vertex])):
                assert vertex.operator is not None
                vertex.operator.load(state)
            if isinstance(vertex.node, HoldEnds) and not states[vertex]:
                self._hold_standing_events(vertex)

    def caught_up(self) -> bytes:
        """The snapshot, once the sources' progress has come down the operators."""
        self._dispatcher.catch_up([self.job])
        if self.job.query.error is not None:
            raise self.job.query.error
        return self.snapshot()

    def _hold_standing_events(self, hold: Vertex) -> None:
        """Only early output needs this hold. Of what final output has given, only events from its CTI on can change."""
        assert hold.operator is not None
        events, progress = StandingEvents(self.job, self._dispatcher.sources, self._dispatcher.planner).of(*hold.inputs)
        for batch in events or ():
            hold.operator.receive(0, batch.where(batch.start >= progress.cti))
