"""A probe for each operator of a query as it was written."""

import attrs

import udm
from temporal.query import nodes, optimizer
from temporal.query.aggregates import Aggregate
from temporal.query.nodes import Node
from temporal.query.stream import Stream, plan_of
from temporal.query.window_node import Window


@attrs.frozen(eq=False)
class Probe:
    _node: Node
    inputs: tuple[int, ...]
    """The numbers of their probes."""

    @property
    def stream(self) -> Stream:
        return Stream(self._node)

    @property
    def label(self) -> str:
        return str(self._node)

    @property
    def source(self) -> str | None:
        return self._node.name if isinstance(self._node, nodes.Source) else None

    @property
    def is_table(self) -> bool:
        return self._node.is_static

    @property
    def keys(self) -> tuple[str, ...]:
        return self._node.keys if isinstance(self._node, nodes.Keyed) else ()

    @property
    def windows(self) -> Stream | None:
        """If its results are not its windows: a stream with an event for each of those."""
        node = self._node
        if not isinstance(node, Window) or node.stamping == "window":
            return None
        count = (("_".join(("count", *node.keys)), Aggregate("count")),)
        return Stream(attrs.evolve(node, timestamps=None, aggregates=count, udo=None, pattern=None))

    @property
    def is_window(self) -> bool:
        return isinstance(self._node, Window)

    def revisions(self, emit: str) -> str:
        """How it can go back on a result: "none", "deletions" or "any"."""
        return "none" if emit == "final" else self._node.traits(emit).revisions.name.lower()


def probes(stream: Stream, repository: udm.Repository | None) -> list[Probe]:
    """A probe for each operator of the query, inputs first."""
    plan = optimizer.resolve(plan_of(stream), repository)
    numbers = {node: number for number, node in enumerate(plan.walk())}
    return [Probe(node, tuple(map(numbers.__getitem__, node.inputs))) for node in numbers]
