"""Keeps what a query's sources accepted, and runs the tagged plan over it once the trace knows what it shows."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from temporal.hosting.tracing.lineage import operators, plans
from temporal.hosting.tracing.lineage.matching import Ends, tags_of_bars
from temporal.hosting.tracing.lineage.tags import LEFT_OUT, Cause, Tagged, Tagger, tags_in
from temporal.model.batch import Batch, Progress, Shape
from temporal.model.errors import TemporalError, TemporalWarning
from temporal.model.ownership import owned
from temporal.operators.base import Operator
from temporal.query import optimizer
from temporal.query.nodes import Node
from temporal.query.sequences import Scan
from temporal.query.window_node import Window
from temporal.runtime.dispatch import Dispatcher
from temporal.runtime.graph import Flows, Graph
from temporal.runtime.ingress.push import Push
from temporal.runtime.planner import Planner


class Bars(NamedTuple):
    """What a trace shows of an operator. Each bar is the event in one of the `rows` of the `changes`."""

    changes: Sequence[Batch]
    rows: Sequence[int]
    ends: Sequence[Ends]


class OperatorLineage(NamedTuple):
    tags: list[list[tuple[int, int]]]
    """For each bar its tags, each with the step from which it holds."""
    causes: dict[int, list[Cause]]
    """By tag, for the events that are shown or are behind one that is."""


@attrs.frozen
class _TaggingPlanner(Planner):
    tagger: Callable[[Tagged, Shape], Tagger] = attrs.field(kw_only=True)
    own_nodes: frozenset[Node] = attrs.field(kw_only=True)
    """Those of the tagged plan. Witnesses never wait, since a key's result can be final before the stream's CTI."""

    def operator(self, node: Node, inputs: Sequence[Shape], emit: str) -> Operator:
        match node:
            case Tagged():
                return self.tagger(node, inputs[0])
            case plans.HashedKeys():
                return operators.KeyHasher(node, inputs[0])
            case Window() if node.udo:
                return operators.applying_window(node, inputs[0], emit, self.max_windows)
            case Scan(timed=True):
                return operators.TimedScanWithHistory(node, inputs[0], emit, self.max_windows)
            case Scan():
                return operators.ScanWithHistory(node, inputs[0], emit)
        return super().operator(node, inputs, emit if node in self.own_nodes else "eager")


class Lineage:
    """`plan` is resolved, and `dispatcher` runs it."""

    def __init__(self, plan: Node, emit: str, dispatcher: Dispatcher) -> None:
        self._nodes, self._emit, self._dispatcher = list(plan.walk()), emit, dispatcher
        self._pushes: list[tuple[int, str, list[Batch], Progress]] = []
        self._step = 0

    def note_push(self, step: int, source: str, push: Push) -> None:
        self._pushes.append((step, source, list(map(owned, push.batches)), push.announced))

    @property
    def silent_sources(self) -> list[str]:
        """Those whose types are not known. With any, the whole query has no operators, and so no lineage."""
        return [name for name, each in self._dispatcher.sources.items() if not each.decoder.shape]

    def of(self, shown: Sequence[Bars]) -> list[OperatorLineage]:
        """Takes each operator's bars and gives its lineage, both in the order of `plan.walk()`."""
        if self.silent_sources:
            return [OperatorLineage([[] for _ in bars.rows], {}) for bars in shown]
        sources = {name: each.decoder.shape for name, each in self._dispatcher.sources.items() if each.decoder.shape}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", TemporalWarning)  # the first run has given them
            taggers = self._run(shown, sources)
        found, needed = [], [set[int]() for _ in self._nodes]
        for number, node in reversed(list(enumerate(self._nodes))):
            tagger, inputs = taggers[number], list(map(self._nodes.index, node.inputs))
            _, rows, ends = shown[number]
            tags = tags_of_bars(tagger.shown.take(np.array(rows, np.int64)), ends, tagger.events)
            needed[number].update(tag for history in tags for _, tag in history)
            causes = {tag: tagger.events[tag].causes for tag in sorted(needed[number] - {LEFT_OUT})}
            for port, upstream in enumerate(inputs):
                needed[upstream] |= _all_tags([c.tags for each in causes.values() for c in each if c.port == port])
            found.append(OperatorLineage(tags, causes))
        return found[::-1]

    def _run(self, shown: Sequence[Bars], sources: Mapping[str, Shape]) -> list[Tagger]:
        taggers: dict[Tagged, Tagger] = {}

        def tagger(node: Tagged, upstream: Shape) -> Tagger:
            changes = [] if node.number is None else shown[node.number].changes
            taggers[node] = Tagger(upstream, changes, lambda: self._step)
            return taggers[node]

        plan = optimizer.prepare(plans.tagged(self._nodes[-1]), self._emit, optimize=False)
        graph = Graph(_TaggingPlanner(tagger=tagger, own_nodes=frozenset(plan.walk())), 0)
        clock = graph.add(plan, self._emit, sources, "", 0, {}).shape.clock
        results = {self._nodes[each.number]: each for each in taggers if each.number is not None}
        witnesses = [
            (results[node], port, Tagged(join))
            for node in self._nodes
            for port, join in plans.witnesses(node, results[node], [results[each] for each in node.inputs], clock)
        ]
        for *_, join in witnesses:
            graph.add(join, self._emit, sources, "", 0, {})
        self._feed(graph, sources)
        for result, port, join in witnesses:
            _add_causes(taggers[result], port, taggers[join])
        return [taggers[results[node]] for node in self._nodes]

    def _feed(self, graph: Graph, sources: Mapping[str, Shape]) -> None:
        for step, source, batches, progress in self._pushes:
            self._step = step
            flows: Flows = {graph.tap(source): ([each.recast(sources[source].schema) for each in batches], progress)}
            while graph.run(flows, checked=False):
                flows = {}
        for vertex in graph.vertices:
            # A module's error has stopped the first run at the same place, and the trace shows it.
            if vertex.error and not isinstance(vertex.error, TemporalError):
                raise vertex.error


def _add_causes(results: Tagger, port: int, witnesses: Tagger) -> None:
    for pair in witnesses.events.values():
        (result, cause), (since, _), (last, end) = (each.tags for each in pair.causes), pair.ends[0], pair.ends[-1]
        if isinstance(result, int) and result != LEFT_OUT:
            results.events[result].causes.append(Cause(port, cause, since, last if end == pair.start else None))


def _all_tags(given: list[int | bytes]) -> set[int]:
    mask = 0
    for each in given:
        mask |= int.from_bytes(each, "little") if isinstance(each, bytes) else 0
    return {*tags_in(mask), *(each for each in given if isinstance(each, int))}
