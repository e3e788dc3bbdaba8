"""Drops columns that the optimizer has to keep, but that a host, which knows all the types, need not move.

The optimizer does not know which side of a join has which column, and keeps whole rows to settle ties.
"""

import re
from collections.abc import Callable, Collection

from temporal.model.batch import Shape
from temporal.model.columns import HIDDEN
from temporal.query import optimizer, steps
from temporal.query.binary import AsofJoin, Join
from temporal.query.nodes import Node, Source, ToEdges, Transform, bottom_up
from temporal.query.numbering import NumberRows, has_unique_numbers
from temporal.query.terms import Column
from temporal.query.window_node import Window

ShapeOf = Callable[[Node], Shape]


def columns_read(plan: Node) -> dict[str, frozenset[str]]:
    """What the optimizer prunes each source to. A source that is read whole is left out."""
    return {
        source.name: frozenset(node.steps[0].names)
        for node in optimizer.prepare(plan, "final", optimize=True).walk()
        if isinstance(node, Transform) and isinstance(node.steps[0], steps.Prune)
        if isinstance(source := node.input.input if isinstance(node.input, NumberRows) else node.input, Source)
    }


def selecting(plan: Node, needed: Collection[str] | None, shape_of: ShapeOf) -> Node:
    """The plan with those of the needed columns that it has. None is all of them."""
    if needed is None:
        return plan
    kept = [name for name in shape_of(plan).visible.schema.names if name in needed]
    return Transform(plan, (steps.Project(tuple((name, Column(name)) for name in kept), False),))


def narrowed(plan: Node, shape_of: ShapeOf) -> Node:
    """The plan, with only the columns that matter going into joins, and into whatever orders numbered rows."""
    for node in reversed(list(plan.walk())):  # readers first, so that each node sees what is left to give
        if isinstance(node, Join):
            needs = _needs_of_join(node, _read_from(node, plan), shape_of)
        elif isinstance(node, Window | ToEdges) and node.order_by is None and has_unique_numbers(node.input):
            needs = [_needs_without_ties(node, plan)]
        else:
            continue
        inputs = (selecting(*each, shape_of) for each in zip(node.inputs, needs, strict=True))
        plan = _replaced(plan, node, node.with_inputs(*inputs))
    return plan


def _needs_of_join(join: Join, read: steps.Needed, shape_of: ShapeOf) -> list[steps.Needed]:
    if read is None:
        return [None, None]
    # A right column's name depends on the others that differ from it only in their suffixes, so those all stay.
    stems = set(map(_stem, read.union(join.left_keys, join.right_keys, join.where.reads if join.where else ())))
    left, right = (frozenset(n for n in shape_of(side).schema.names if _stem(n) in stems) for side in join.inputs)
    return [left, None if isinstance(join, AsofJoin) and not has_unique_numbers(join.right) else right]


def _stem(name: str) -> str:
    return re.sub(r"(_right)+\Z", "", name)


def _needs_without_ties(node: Window | ToEdges, plan: Node) -> steps.Needed:
    if isinstance(node, Window):
        read, terms = node.reads, list(node.argument_columns)
    else:
        read, terms = _read_from(node, plan), [node.delete] if node.delete else []
    return steps.plus(read, frozenset(node.keys), *(term.reads for term in terms))


def _read_from(node: Node, plan: Node) -> steps.Needed:
    stand_in = Source(f"{HIDDEN}stand-in", "table" if node.is_static else "changes")
    return columns_read(_replaced(plan, node, stand_in)).get(stand_in.name)


def _replaced(plan: Node, old: Node, new: Node) -> Node:
    return bottom_up(plan, lambda node: new if node == old else node)
