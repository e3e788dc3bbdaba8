"""Edge events: each point holds until the next of its key.

That is a window between consecutive distinct starts whose result is its last member, so the window
operator does the bookkeeping.
"""

import numpy as np
import pyarrow as pa

from temporal.model.batch import Batch, Shape
from temporal.model.ordering import EventOrder
from temporal.operators.aggregates.combiner import Arguments, Combiner
from temporal.operators.spans.evaluation import holds
from temporal.operators.windows.assigners.steps import Steps
from temporal.operators.windows.members import Calculator, Members, Results
from temporal.operators.windows.operator import WindowOperator
from temporal.operators.windows.policy import Policy
from temporal.operators.windows.reader import WindowReader
from temporal.operators.windows.slices.store import SliceStore, StoreLayout
from temporal.operators.windows.slicing import SlicingOperator
from temporal.query.nodes import Revisions, ToEdges


def build_edges(node: ToEdges, upstream: Shape, emit: str) -> WindowOperator:
    traits, order = node.input.traits(emit), EventOrder.of(upstream.schema, node.order_by)
    retractable = traits.revisions != Revisions.NONE
    layout = StoreLayout(
        upstream.schema, retractable, traits.ends_move, keeps_events=True, order=order, ties="which edge holds"
    )
    store = SliceStore(upstream, node.keys, Combiner({}, Arguments(upstream.schema, {}, order)), layout)
    slices = SlicingOperator(store, LastOfEachStart(node, upstream))
    policy = Policy("final" if emit == "final" else "eager", Steps.lag, runs_with_cti=True, shows_begun=True)
    reader = WindowReader(store, Steps("start"), slices.calculator, policy)
    return WindowOperator(upstream, {name: name for name in upstream.schema.names}, lambda _: reader, own_slices=slices)


class LastOfEachStart(Calculator):
    def __init__(self, node: ToEdges, upstream: Shape) -> None:
        self._delete, self._clock = node.delete, upstream.clock
        self.schema = pa.schema([field for field in upstream.schema if field.name not in node.keys])
        if node.delete:
            holds(node.delete, Batch.empty(upstream.schema), upstream.clock)

    def compute(self, members: Members) -> Results:
        events, window = members.events(members.windows.high - 1), np.arange(len(members.windows))
        if self._delete:
            starts_edge = ~holds(self._delete, events, self._clock)
            events, window = events.where(starts_edge), window[starts_edge]
        return Results({name: events.payload[name] for name in self.schema.names}, window)
