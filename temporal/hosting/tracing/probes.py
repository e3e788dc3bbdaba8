"""A probe for each operator of a query as it was written, with the rules that relate its output to its input."""

import attrs

import udm
from temporal.hosting.placement import copied_from
from temporal.model.time import Duration
from temporal.query import binary, figures, nodes, optimizer, sequences
from temporal.query.aggregates import Aggregate
from temporal.query.nodes import Node
from temporal.query.patterns import Match
from temporal.query.stream import Stream, plan_of
from temporal.query.window_node import Window


@attrs.frozen
class Link:
    """Which events of an input can be behind a result: those that are related to it in `time`, and have its values."""

    input: int
    time: str
    """How the event lies to the result: "same start", "same end", "ends it", "overlap", "start", "end", "before",
    "last before" or "first after". Under a window, the result stands for its window."""
    columns: tuple[tuple[str, str], ...]
    """Pairs of a result's column and the input's."""
    earlier: Duration | None = None
    later: Duration | None = None
    """The event may start by so much before or after the result."""


@attrs.frozen(eq=False)
class Probe:
    _node: Node
    _inputs: tuple[int | None, ...]
    """The numbers of their probes. A table has none."""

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

    def links(self, columns: list[str], all_columns: list[list[str]]) -> list[Link]:
        """Takes the columns of its results, and of those of every probe."""
        return [
            link
            for port, number in enumerate(self._inputs)
            if number is not None
            for link in self._links(port, number, columns, all_columns)
        ]

    def _links(self, port: int, number: int, columns: list[str], all_columns: list[list[str]]) -> list[Link]:
        node, given = self._node, all_columns[number]
        same, keys = tuple((name, name) for name in columns if name in given), tuple((key, key) for key in self.keys)
        match node:
            case nodes.Transform():
                pairs = ((name, copied_from(node, name)) for name in columns)
                return [Link(number, "same start", tuple((new, old) for new, old in pairs if old and old in given))]
            case nodes.ShiftTime():
                return [Link(number, "same start", same, node.by, Duration(-node.by.amount, node.by.timed))]
            case nodes.ToPoints(at="end"):
                return [Link(number, "same end", same)]
            case nodes.ToEdges():
                return [Link(number, "same start", same), Link(number, "ends it", keys)]
            case Window():
                by_start = node.spec.sets_members and node.membership != "end"
                return [Link(number, "start" if by_start else node.membership, keys)]
            case Match():
                within = node.pattern.within if isinstance(node.pattern.within, Duration) else None
                return [
                    Link(number, "same start", keys, within) if node.pattern.at_end else Link(number, "start", keys)
                ]
            case sequences.Scan():
                return [Link(number, "before", keys)]
            case figures.Figures():
                return [Link(number, "same start", same), Link(number, "before", keys)]
            case figures.WindowJoin() if port:
                keys = tuple(zip(node.left_keys, node.right_keys, strict=True))
                return [Link(number, "same start", keys, node.before, node.after)]
            case sequences.Fill():
                return [Link(number, "last before", keys)]
            case sequences.Merge() | sequences.SkipFirst():
                return [Link(number, "overlap", same)]
            case binary.Correlation() if port:
                left = all_columns[self._inputs[0] or 0]
                own = [
                    (f"{name}_right" if name in left else name, name) for name in given if name not in node.right_keys
                ]
                same = (*zip(node.left_keys, node.right_keys, strict=True), *(p for p in own if p[0] in columns))
        if isinstance(node, binary.BandJoin):
            reach = Duration(abs(node.before.amount) + abs(node.after.amount), node.before.timed or node.after.timed)
            return [Link(number, "same start", same, reach, reach)]
        if isinstance(node, binary.AsofJoin):
            relation = {"backward": "last before", "forward": "first after"}[node.direction]
            return [Link(number, relation if port else "same start", same)]
        if isinstance(node, binary.Join):
            return [Link(number, "overlap", same)]
        return [Link(number, "ends it" if isinstance(node, binary.ClipBy) and port else "same start", same)]


def probes(stream: Stream, repository: udm.Repository | None) -> list[Probe]:
    """A probe for each operator of the query, inputs first."""
    plan = optimizer.resolve(plan_of(stream), repository)
    numbers = {node: number for number, node in enumerate(plan.walk())}
    return [Probe(node, tuple(map(numbers.get, node.inputs))) for node in numbers]
