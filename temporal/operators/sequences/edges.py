"""Edge events: each point holds until the next of its key.

That is a window between consecutive distinct starts whose result is its last member, so the window
operator does the bookkeeping.
"""

import numpy as np
import pyarrow as pa

from temporal.model.batch import Batch, Shape
from temporal.model.compiled import Ints
from temporal.model.fingerprints import fingerprint
from temporal.model.ordering import EventOrder
from temporal.operators.spans.evaluation import holds
from temporal.operators.state.event_index import EventIndex
from temporal.operators.state.keys import KeyTable
from temporal.operators.ties import TieWarning
from temporal.operators.windows.geometry.steps import Steps
from temporal.operators.windows.members import Calculator, Members, Results
from temporal.operators.windows.operator import WindowOperator
from temporal.operators.windows.policy import Policy
from temporal.operators.windows.stores import EventStore
from temporal.query.nodes import Revisions, ToEdges


def build_edges(node: ToEdges, upstream: Shape, emit: str) -> WindowOperator:
    retractable = node.input.traits(emit).revisions != Revisions.NONE
    store = EventStore(
        EventIndex(upstream.schema, retractable=retractable),
        LastOfEachStart(node, upstream),
        EventOrder.of(upstream.schema, node.order_by),
    )
    policy = Policy("final" if emit == "final" else "eager", Steps.lag, runs_with_cti=True, shows_begun=True)
    return WindowOperator(upstream, KeyTable(upstream.schema, node.keys), Steps(), store, policy)


class LastOfEachStart(Calculator):
    def __init__(self, node: ToEdges, upstream: Shape) -> None:
        self._keys, self._delete, self._clock = node.keys, node.delete, upstream.clock
        self._order = EventOrder.of(upstream.schema, node.order_by)
        self._ties = TieWarning("which edge holds", self._order)
        self.schema = pa.schema([field for field in upstream.schema if field.name not in node.keys])
        if node.delete:
            holds(node.delete, Batch.empty(upstream.schema), upstream.clock)

    def compute(self, members: Members) -> Results:
        window = np.arange(len(members.cut))
        events = members.events
        if len(events) > len(window):
            members = members.sorted(self._order)
            last = np.cumsum(members.cut.totals()) - 1
            self._warn_of_ties(members, last)
            events = members.events.take(last)
        if self._delete:
            starts_edge = ~holds(self._delete, events, self._clock)
            events, window = events.where(starts_edge), window[starts_edge]
        return Results({name: events.payload[name] for name in self.schema.names}, window)

    def _warn_of_ties(self, members: Members, last: Ints) -> None:
        if self._ties.is_armed:
            rows = fingerprint(members.events.payload.values(), len(members.events))
            if (rows != rows[last][members.cut.first]).any():
                self._ties.warn()
