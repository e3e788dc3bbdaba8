"""`lag`, `lead`, `ewm_mean` and `over`: a group's events are each other's members."""

import pyarrow as pa

from temporal.model.batch import Shape
from temporal.model.ordering import EventOrder
from temporal.model.time import INFINITY
from temporal.operators.aggregates.combiner import Arguments
from temporal.operators.sequences.figures.build import of_figures
from temporal.operators.sequences.figures.frames import ALL_ROWS
from temporal.operators.sequences.figures.operator import FigureOperator
from temporal.operators.sequences.figures.store import OrderedEvents
from temporal.operators.state.keys import KeyTable
from temporal.query.figures import Figures
from temporal.query.per_key import settling_column


class GroupFigures(FigureOperator):
    def __init__(self, node: Figures, upstream: Shape, emit: str) -> None:
        keys, order = KeyTable(upstream.schema, node.keys), EventOrder.of(upstream.schema, node.order_by)
        arguments, traits = Arguments(upstream.schema, node.argument_columns, order), node.input.traits(emit)
        calculators = of_figures(node, arguments, upstream.clock, emit)
        events = OrderedEvents(upstream, keys, calculators, order if node.needs_order else None, traits=traits)
        planned = [name for term, name in node.argument_columns.items() if name not in term.reads]
        passed = pa.schema([field for field in upstream.schema if field.name not in planned])
        super().__init__(node, Shape(passed, upstream.clock), keys, [events], emit, settling_column(node))
        self._lead = min(node.lead, ALL_ROWS)
        self._expire = INFINITY if node.expire is None else upstream.clock.ticks(node.expire, "expire")
