"""Finds the sources whose rows must be numbered, because a later operator settles ties by their order."""

from typing import ClassVar

import attrs

from temporal.query.binary import AsofJoin, Correlation
from temporal.query.figures import Figures, WindowJoin
from temporal.query.nodes import Node, ShiftTime, Source, ToEdges, ToPoints, Transform, Unary, WithDuration, replace_all
from temporal.query.patterns import Match
from temporal.query.sequences import Merge, Ranking, Scan
from temporal.query.steps import Explode
from temporal.query.window_node import Window


@attrs.frozen(cache_hash=True)
class NumberRows(Unary):
    """Gives each row of a source its `ROW_NUMBER`."""

    is_described: ClassVar[bool] = False
    takes_key_ctis: ClassVar[bool] = True

    def __str__(self) -> str:
        return "number the rows, to settle ties"


def with_row_numbers(plan: Node) -> Node:
    """The plan, with `NumberRows` after each row source that has no `order_by` and whose order matters."""
    nodes, wanted = list(plan.walk()), set[Node]()
    for node in reversed(nodes):
        if _settles_ties(node) or (node in wanted and not isinstance(node, Window | Scan | Match | Merge)):
            # Of a join's two sides, only the left one hands its order on.
            wanted.update(node.inputs[:1] if isinstance(node, Correlation) else node.inputs)
        if isinstance(node, AsofJoin) or (isinstance(node, WindowJoin) and node.needs_order):
            wanted.add(node.right)
    wanted -= {node.input for node in nodes if isinstance(node, NumberRows)}

    def numbered(source: Source) -> Node:
        has_own_order = source.start and not (source.order_by or source.retracts)
        return NumberRows(source) if source in wanted and has_own_order else source

    return replace_all(plan, Source, numbered)


def has_unique_numbers(plan: Node) -> bool:
    """Whether row numbers alone settle all the ties of its events."""
    while isinstance(plan, Transform | ShiftTime | WithDuration | ToPoints):
        if isinstance(plan, Transform) and any(isinstance(step, Explode) for step in plan.steps):
            return False
        plan = plan.input
    return isinstance(plan, NumberRows)


def _settles_ties(node: Node) -> bool:
    is_ordered = node.needs_order if isinstance(node, Window | Figures) else isinstance(node, ToEdges | Match | Ranking)
    return is_ordered and getattr(node, "order_by", None) is None
