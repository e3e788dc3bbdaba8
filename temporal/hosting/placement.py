"""What each kind of node needs of the partitioning, and which partitioning it hands on.

This is the only part of hosting that knows the kinds of node. One that it does not know runs in a single
partition, which is slow but never wrong.
"""

from temporal.hosting.stages import Exchange, Placement, Spread
from temporal.query import nodes, steps
from temporal.query.nodes import Node

_EVENT_BY_EVENT = (nodes.Transform, nodes.ShiftTime, nodes.WithDuration, nodes.ToPoints)


def placements(node: Node) -> tuple[Placement, ...]:
    """One for each input. The columns of two inputs are matched by position, and must have equal types."""
    if isinstance(node, _EVENT_BY_EVENT):
        return (Spread.ANYWHERE,)
    if isinstance(node, nodes.Keyed):
        return (node.keys,)
    return tuple(() for _ in node.inputs)


def is_placed(plan: Node, placement: Placement) -> bool:
    """Whether the output of a stage's plan is where it is needed already, so that the stage can go on."""
    if isinstance(placement, Spread):
        return placement is Spread.ANYWHERE
    return _is_together(plan, frozenset(placement))


def _is_together(plan: Node, columns: frozenset[str]) -> bool:
    """Traces output columns back, through whatever only copies them, to those that the stage is split by."""
    if isinstance(plan, Exchange):
        return not isinstance(plan.placement, Spread) and columns.issuperset(plan.placement)
    if isinstance(plan, nodes.Transform):
        for step in reversed(plan.steps):
            columns = frozenset(origin for name in columns if (origin := _origin(step, name)) is not None)
    elif not isinstance(plan, _EVENT_BY_EVENT):
        if not plan.inputs or isinstance(keys := placements(plan)[0], Spread):
            return False
        # A node's output has the keys of its first input under the same names.
        columns &= frozenset(keys)
    return _is_together(plan.inputs[0], columns)


def _origin(step: steps.Step, name: str) -> str | None:
    # `input_name` says None for these two because filters must not overtake them, but they do copy.
    if isinstance(step, steps.Where):
        return name
    if isinstance(step, steps.Explode):
        return None if name == step.name else name
    return step.input_name(name)
