"""How long the events of each stream of a plan can last, as far as the plan alone tells."""

from temporal.model.time import INFINITY, Clock, Duration
from temporal.query import binary, nodes, sequences, windows
from temporal.query.nodes import Node
from temporal.query.patterns import Match, Pattern
from temporal.query.window_node import Window


class LifetimeBounds(dict[Node, int]):
    """The greatest length in ticks of each node's events, or `INFINITY`."""

    def __init__(self, plan: Node, clock: Clock, emit: str) -> None:
        self._clock, self._emit = clock, emit
        for node in plan.walk():
            self[node] = self._of(node)

    def _of(self, node: Node) -> int:
        if node.traits(self._emit).only_points:
            return 1
        inputs = [self[each] for each in node.inputs]
        match node:
            case (
                nodes.WithDuration(duration=Duration() as length) | Match(pattern=Pattern(within=Duration() as length))
            ):
                return self._ticks(length)
            case Window() if node.stamping == "end":
                return 1
            case Window() if node.stamping == "window":
                return self.of_spans(node)
            case binary.Union() | binary.Join(keeps_right=True):
                return max(inputs)
            case binary.Join(how="inner") if not isinstance(node, binary.AsofJoin):
                return min(inputs)
            case nodes.Source() | nodes.WithDuration() | nodes.ToEdges() | Match() | Window():
                return INFINITY
            case sequences.Merge(same_start=False) | sequences.Scan():
                return INFINITY
        return inputs[0]

    def of_spans(self, node: Window) -> int:
        """The greatest length of a window's spans."""
        match node.spec:
            case windows.Trailing(size):
                return self._ticks(size)
            case windows.LastRows(every=every):
                return self._ticks(every)
            case windows.Snapshot():
                return self[node.input]
            case windows.Hopping() | windows.Calendar() if not self._clock.unit:
                return self._ticks(node.spec.size) if isinstance(node.spec, windows.Hopping) else INFINITY
            case windows.Hopping(size):
                return self._ticks(size) + self._days(1) * (self._ticks(size) >= self._days(1))
            case windows.Calendar(unit):
                return self._days(1 + {"day": 1, "week": 7, "month": 31, "quarter": 92, "year": 366}[unit])
        return INFINITY

    def _days(self, count: int) -> int:
        """Local days are given one to spare, since a zone's offset can change."""
        return self._ticks(Duration.of(f"{24 * count}h", "a duration"))

    def _ticks(self, duration: Duration) -> int:
        return self._clock.ticks(duration, "a duration")
