"""A stage of a query that runs up to a CTI. It holds nodes of the very plan that one engine would run."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import attrs

from temporal.hosting.stages import Stage
from temporal.model.batch import Progress, Shape
from temporal.model.columns import HIDDEN
from temporal.query.nodes import Node
from temporal.runtime.checkpoint.filing import Address

STATE = f"{HIDDEN}state"
"""The last column of a last stage that hands over. It is null in the rows of the CHT."""


class Port(NamedTuple):
    """Where events enter a stage."""

    node: Node
    shape: Shape
    idle: Progress = Progress()
    """The sender's progress if it has no rows. A host need not run a partition that is empty."""


@attrs.frozen(eq=False, kw_only=True)
class StageUntil(Stage):
    """A stage that stops at the CTI `_until`. `_plan` is the node whose events it gives."""

    _until: Any
    _ports: tuple[Port, ...]
    _nodes: tuple[Node, ...]
    """The nodes that it runs, inputs first."""
    _hands_over: bool
    _saves: Mapping[Node | None, Address]
    """The nodes whose state it sends along, where None is the query's output. Of several that run one, one does."""
