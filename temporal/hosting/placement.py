"""What each kind of node needs of the partitioning, and which partitioning it hands on.

This is the only part of hosting that knows the kinds of node. One that it does not know runs in a single
partition, which is slow but never wrong.
"""

from collections.abc import Callable

import pyarrow as pa

from temporal.hosting.stages import Exchange, Placement, Spread
from temporal.model.batch import Shape
from temporal.query import binary, nodes, sequences
from temporal.query.nodes import Node
from temporal.query.numbering import NumberRows

ShapeOf = Callable[[Node], Shape]

_EVENT_BY_EVENT = (
    NumberRows,
    nodes.Transform,
    nodes.ShiftTime,
    nodes.WithDuration,
    nodes.ToPoints,
    sequences.SkipFirst,
)


def placements(node: Node, shape_of: ShapeOf) -> tuple[Placement, ...]:
    """Where the events of each of a node's inputs must be. The columns of two inputs are matched by position."""
    if isinstance(node, (*_EVENT_BY_EVENT, binary.Union)):
        return tuple(Spread.ANYWHERE for _ in node.inputs)
    if isinstance(node, nodes.Keyed):
        return (node.keys,)
    if isinstance(node, sequences.Merge):
        return (tuple(shape_of(node.input).visible.schema.names),)
    if isinstance(node, binary.Correlation):
        if node.right.is_static:
            return Spread.ANYWHERE, Spread.EVERYWHERE
        left, right = (shape_of(side).schema for side in node.inputs)
        pairs = zip(node.left_keys, node.right_keys, strict=True)
        alike = [(a, b) for a, b in pairs if _hash_alike(left.field(a).type, right.field(b).type)]
        return tuple(a for a, _ in alike), tuple(b for _, b in alike)
    return tuple(() for _ in node.inputs)


def _hash_alike(left: pa.DataType, right: pa.DataType) -> bool:
    """Whether values of these types that a join finds equal have equal fingerprints."""
    return bool(left == right or all(map(pa.types.is_signed_integer, (left, right))))


def is_placed(plan: Node, placement: Placement, shape_of: ShapeOf) -> bool:
    """Whether the output of a stage's plan is where it is needed already, so that the stage can go on."""
    if not isinstance(placement, tuple):
        return placement is Spread.ANYWHERE
    keys, origins = _traced(plan, placement, shape_of)
    return keys is not None and set(origins).issuperset(keys)


def is_hashed_by(plan: Node, placement: Placement, shape_of: ShapeOf) -> bool:
    """Whether each event of a stage's plan is in the very bucket to which a shuffle by these keys would send it."""
    if not (isinstance(placement, tuple) and placement):
        return False
    keys, origins = _traced(plan, placement, shape_of)
    return keys == origins


def _traced(
    plan: Node, columns: tuple[str | None, ...], shape_of: ShapeOf
) -> tuple[tuple[str, ...] | None, tuple[str | None, ...]]:
    """The keys that a stage is split by, if any, and the column there that each of these is a copy of."""
    if isinstance(plan, Exchange):
        return plan.placement if isinstance(plan.placement, tuple) else None, columns
    if isinstance(plan, nodes.Transform):
        columns = tuple(name and plan.copied_from(name) for name in columns)
    elif not isinstance(plan, _EVENT_BY_EVENT):
        if not plan.inputs or not isinstance(keys := placements(plan, shape_of)[0], tuple):
            return None, columns
        # A node's output has the keys of its first input under the same names.
        columns = tuple(name if name in keys else None for name in columns)
    return _traced(plan.inputs[0], columns, shape_of)
