"""Files each node of a running plan under an operator of the query as it was written.

written    source ------------------ where -- window(expire=) -------------
running    source - row numbers - steps ----- episodes - slices - window
"""

import functools
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from temporal.query.binary import Join
from temporal.query.description import written_operators
from temporal.query.nodes import Episodes, HoldEnds, Node, Transform, Unary
from temporal.query.numbering import NumberRows
from temporal.query.patterns import Previous
from temporal.query.slices import Slices
from temporal.runtime.start_filter import StartingFrom


class Address(NamedTuple):
    operator: int
    """The place of the written operator in the query's description."""
    role: str
    """Either "own", or what the planner added for that operator."""
    copy: int
    """An operator that two others read runs twice if only one of them has a filter that can go ahead of it."""


Edit: TypeAlias = Callable[[Address, Node], Node]

_ROLES: dict[type, str] = {
    Transform: "steps",
    NumberRows: "row numbers",
    Episodes: "episodes",
    Previous: "prev",
    HoldEnds: "held ends",
    Slices: "slices",
    StartingFrom: "start filter",
}


def file_nodes(written: Node, plan: Node, edit: Edit | None) -> tuple[Node, dict[Address, Node | None]]:
    """The plan after the `edit` of each node, and its nodes by address. None stands for the query's output."""
    places, copies = written_operators(written), Counter[tuple[int, str]]()
    filed: dict[Address, Node | None] = {}

    def file(owner: Node, role: str, node: Node, *inputs: Node) -> Node:
        place = places.get(owner, len(places) - 1)
        address = Address(place, role, copies[place, role])
        copies[place, role] += 1
        if any(new is not old for new, old in zip(inputs, node.inputs, strict=True)):
            node = node.with_inputs(*inputs)
        filed[address] = node = edit(address, node) if edit else node
        return node

    @functools.cache
    def own(operator: Node, node: Node) -> Node:
        inputs = [between(operator, *pair) for pair in zip(operator.inputs, node.inputs, strict=True)]
        return file(operator, "own", node, *inputs)

    def between(reader: Node, operator: Node, node: Node) -> Node:
        """Files what runs from an input of the `reader` up to the next written operator that is no transform."""
        origin, reads_end = operator, reader
        while isinstance(origin, Transform | NumberRows):
            reads_end = origin if origin.reads_end else reads_end
            origin = origin.input
        if isinstance(node, Join) and isinstance(node.right, StartingFrom) and node.right.inverted:
            sides = between(reader, operator, node.left), between(reader, reader.inputs[1], node.right)
            return file(reader, "partial sessions", node, *sides)
        if (role := next((role for kind, role in _ROLES.items() if isinstance(node, kind)), None)) is None:
            return own(origin, node)
        owner = {"row numbers": origin, "held ends": reads_end}.get(role, reader)
        return file(owner, role, node, between(reader, operator, node.inputs[0]))

    plan, output = between(written, written, plan), Address(len(places) - 1, "output", 0)
    return edit(output, Unary(plan)).inputs[0] if edit else plan, filed | {output: None}
