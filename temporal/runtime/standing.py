"""Finds, between steps, the events that a vertex has given and may still retract. They follow from state alone."""

from collections.abc import Mapping

from temporal.model.batch import Batch
from temporal.model.time import INFINITY
from temporal.operators.base import Standing
from temporal.operators.failures import COLLECTED, Failure
from temporal.query.nodes import Revisions, Transform
from temporal.runtime.graph import Vertex
from temporal.runtime.ingress.source import Ingress
from temporal.runtime.jobs import Job
from temporal.runtime.planner import Planner


class StandingEvents:
    """For the vertices of one query."""

    def __init__(self, job: Job, sources: Mapping[str, Ingress], planner: Planner) -> None:
        self._job, self._sources, self._planner = job, sources, planner
        self.failures: dict[Vertex, list[Failure]] = {}
        """The events that were left out since an expression fails on them, if the engine sets those aside."""

    def of(self, vertex: Vertex) -> Standing:
        """The events are unknown if they come straight from a source without an id, which keeps no payloads."""
        assert vertex.node is not None
        traits, operator = vertex.node.traits(self._job.query.emit), vertex.operator
        if operator is None:
            live, has_payloads = self.lifetimes(vertex), self._sources[str(vertex.source)].source.id is not None
            events, progress = live if has_payloads or not live else None, vertex.progress
        else:
            is_retractable, reads_inputs = traits.revisions != Revisions.NONE, operator.is_pure or operator.relays
            inputs = [self.of(each) for each in vertex.inputs] if reads_inputs else []
            token = COLLECTED.set(failures := list[Failure]() if self._planner.sets_failures_aside else None)
            try:
                events = operator.standing(*inputs) if is_retractable else []
            finally:
                COLLECTED.reset(token)
            self.failures |= {vertex: failures} if failures else {}
            progress = inputs[0].progress if isinstance(vertex.node, Transform) else vertex.progress
            if operator.is_pure:
                progress = operator.advance(*(each.progress for each in inputs))[1]
        if events is None or progress.cti == INFINITY:
            return Standing([] if progress.cti == INFINITY else None, progress)
        unsettled = (each.where((each.end if traits.settles_by_end else each.start) >= progress.cti) for each in events)
        return Standing([each.where(each.start < each.end) for each in unsettled if len(each)], progress)

    def lifetimes(self, vertex: Vertex) -> list[Batch] | None:
        """The same events, where payloads may be lacking. They are unknown if the source is ahead of the query."""
        if vertex.source is None:
            return self.of(vertex).events
        assert self._job.graph is not None
        ingress = self._sources[vertex.source]
        if ingress.source.retracts and (self._job.backlog or vertex.progress.cti != ingress.progress.cti):
            return None
        return ingress.live_events(self._job.graph.since)
