"""The one-way translation of a format-1 snapshot into format 2, on plain data.

Format 1 knew a query by a digest. It listed the states of the running plan from the output upwards, with nothing but
their order to say whose each was.
"""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from temporal.model.batch import Shape
from temporal.model.errors import SnapshotError
from temporal.model.time import BEGINNING, Clock, Duration, moved
from temporal.query import binary, nodes, patterns, sequences, windows
from temporal.query.description import describe
from temporal.query.nodes import Node, Source, ToEdges
from temporal.query.slices import Slices
from temporal.query.window_node import Window
from temporal.runtime.checkpoint.format_1_digests import digest
from temporal.runtime.checkpoint.format_1_logs import translated_live_events
from temporal.runtime.checkpoint.format_1_operators import translated_match, translated_operator
from temporal.runtime.checkpoint.format_1_windows import translated_window

MEND = "Start the same queries as before, or give a new one a new name."
RUN_FIRST = "The snapshot is from an earlier release, which stored too little for this edit. Run once unedited first."
_State: TypeAlias = dict[str, Any]
_LastPartialEnd: TypeAlias = Callable[[Window, int, Clock], int | None]
_NO_STATE: _State = {"counts": [0, 0, 0, 0], "state": None}
_STATEFUL = (
    *(Window, ToEdges, nodes.HoldEnds, nodes.Episodes, binary.Correlation),
    *(sequences.Merge, sequences.Ranking, sequences.Fill, patterns.Match, patterns.Previous),
)


def sources(saved: _State, declared: Iterable[Source]) -> _State:
    """The saved sources that are among the declared ones."""
    by_digest, found = {each["source"]: each for each in saved["sources"]}, {}
    for source in declared:
        if state := by_digest.get(digest(source)):
            live = state["live"] and translated_live_events(state["live"], source.id is not None)
            front: list[object] = [state["greatest_start"], 0, []]
            found[source.name] = state | {"source": describe(source), "front": front, "live": live}
    return found


class Translation:
    """Each query of the restoring engine claims its saved one, and then has its states filed."""

    def __init__(self, saved: _State, last_partial_end: _LastPartialEnd) -> None:
        self._saved, self._last_partial_end = saved, last_partial_end
        self._unclaimed: list[_State] = list(saved["queries"])
        self._queries: list[_State] = []
        self._states: list[_State] = []
        self._done: dict[object, dict[str, int]] = {}  # for an old state, the numbers of the new ones by role
        self._slices: dict[int, int] = {}  # for the id of a state of slices, its number

    def claim(self, name: str, written: Node, emit: str, *, is_named: bool, current: bool) -> _State | None:
        """The saved query in format 2, as yet without its states. None for a new named query."""
        fingerprint = f"{digest(written)}/{emit}{'/current' if current else ''}"
        rivals = [each for each in self._unclaimed if each["name"] == (name if is_named else None)]
        if is_named and not rivals:
            return None
        if (old := next((each for each in rivals if each["fingerprint"] == fingerprint), None)) is None:
            raise SnapshotError(
                f"Query {name!r} is not the one in the snapshot: its plan, a module's "
                f"parameters, its output mode or current= has changed. {MEND} {RUN_FIRST}"
            )
        self._unclaimed = [each for each in self._unclaimed if each is not old]
        operators: list[_State] = [each | {"parts": []} for each in describe(written)]
        self._queries.append(old | {"numbers": old["operators"], "operators": operators, "open_edges": {}})
        return self._queries[-1]

    def file(self, query: _State, plan: Node, filed: Mapping[Any, Node | None], shapes: Mapping[Node, Shape]) -> None:
        """Gives the query's operators their parts. Its cut-offs take the place of what it has `missed`."""
        emit, numbers = query["settings"]["emit"], self._numbers(plan, query["numbers"])
        cut_offs = self._cut_offs(plan, query["missed"], shapes[plan].clock, emit)
        query["missed"] = {}
        for (place, role, copy), node in filed.items():
            if node in numbers and not isinstance(node, Slices):
                # Two queries may have shared a window that now waits in only one of them.
                if (old := (numbers[node], isinstance(node, Window) and node.waits)) not in self._done:
                    self._done[old] = self._translated(node, numbers, shapes, emit)
                for each, number in self._done[old].items():
                    part = {"role": each or role, "copy": copy, "state": number}
                    query["operators"][place]["parts"].append(part | {"cut_off": cut_offs.get(node, BEGINNING)})
            elif role == "own":
                query["operators"][place]["parts"].append({"role": role, "copy": copy, "state": self._add(**_NO_STATE)})

    def result(self) -> _State:
        left: list[_State] = [
            {"name": None, "settings": {}, "operators": []} for each in self._unclaimed if each["name"] is None
        ]
        return self._saved | {"retained": {}, "states": self._states, "queries": [*self._queries, *left]}

    def _add(self, counts: list[int], state: _State | None) -> int:
        self._states.append({"counts": counts, "state": state})
        return len(self._states) - 1

    def _translated(
        self, node: Node | None, numbers: Mapping[object, int], shapes: Mapping[Node, Shape], emit: str
    ) -> dict[str, int]:
        old = self._saved["operators"][numbers[node]]
        counts, state = old["counts"], old["state"]
        if isinstance(node, patterns.Match):
            previous = self._saved["operators"][numbers[_inputs(node)[0]]] if node.pattern.reads_previous else None
            return {"": self._add(counts, translated_match(state, previous and previous["state"]))}
        if not isinstance(node, Window):
            state = translated_operator(node, state, emit) if isinstance(node, _STATEFUL) else state
            return {"": self._add(counts, state)}
        shared = self._saved["operators"][numbers[_slices_of(node)]] if "reader" in state else None
        state, slices = translated_window(node, state, shared and shared["state"], shapes[_inputs(node)[0]], emit)
        if slices is None:
            return {"": self._add(counts, state)}
        if id(slices) not in self._slices:
            self._slices[id(slices)] = self._add(shared["counts"] if shared else [counts[0], 0, 0, 0], slices)
        return {"": self._add(counts, state), "slices": self._slices[id(slices)]}

    def _numbers(self, plan: Node, saved: list[int]) -> dict[object, int]:
        """The number of the old state of the output (None), each source, each stateful node and each `_OldSlices`."""
        old = self._saved["operators"]
        stateful = [number for number in saved[1:] if old[number]["state"]]
        of_slices = [number for number in stateful if {"table", "edges", "early"} <= old[number]["state"].keys()]
        owners = [node for node in _upstream(plan, _inputs) if isinstance(node, _STATEFUL)]
        numbers: dict[object, int] = dict(zip(owners, (n for n in stateful if n not in of_slices), strict=True))

        def with_slices(node: Any) -> tuple[Any, ...]:
            if isinstance(node, Window) and "reader" in old[numbers[node]]["state"]:
                return (_slices_of(node),)
            return (node.input,) if isinstance(node, _OldSlices) else _inputs(node)

        slices = [each for each in _upstream(plan, with_slices) if isinstance(each, _OldSlices)]
        taps = {old[number]["identity"]: number for number in saved}
        numbers |= {node: taps[f"{digest(node)}/None"] for node in plan.walk() if isinstance(node, Source)}
        return {None: saved[0], plan: saved[1]} | numbers | dict(zip(slices, of_slices, strict=True))

    def _cut_offs(self, plan: Node, missed: _State, clock: Clock, emit: str) -> dict[object, int]:
        """Where the first whole window could start, for each window of a query that started late."""
        ticks = functools.partial(clock.ticks, role="a duration")
        bounds: dict[Node, tuple[int, int]] = {}  # the events that a node missed start before the one, end by the other
        cut_offs: dict[object, int] = {}
        for node in plan.walk():
            inputs = [bounds[each] for each in node.inputs]
            if isinstance(node, Source):
                inputs = [missed.get(node.name, (BEGINNING, BEGINNING))]
            (starts, ends), by = map(max, zip(*inputs, strict=True)), 0
            match node if (starts, ends) != (BEGINNING, BEGINNING) else None:
                case Window(spec=spec, membership=members) as window:
                    first = starts if members == "start" or (spec.sets_members and members != "end") else ends
                    if isinstance(spec, windows.Session):
                        first = moved(ends, ticks(spec.gap) - window.input.traits(emit).only_points + 1)
                    cut_offs[node], end = first, self._last_partial_end(window, first, clock)
                    starts = ends = first if end is None else end
                case nodes.WithDuration(duration=Duration() as duration):
                    ends = moved(starts, ticks(duration) - 1)
                case nodes.ToPoints(at=at):
                    starts = ends = starts if at == "start" else ends
                case (
                    nodes.ShiftTime(by=length)
                    | sequences.SkipFirst(duration=length)
                    | sequences.DistinctWithin(within=length)
                ):
                    by = ticks(length)
                case binary.BandJoin(before=before, after=after):
                    by = max(ticks(before), ticks(after), 0)
            bounds[node] = moved(starts, by), moved(ends, by)
        return cut_offs


class _OldSlices(NamedTuple):
    """Equal for the windows that shared their slices."""

    input: Node
    settings: tuple[object, ...]


def _slices_of(window: Any) -> _OldSlices:
    spec, arguments = window.spec, window.argument_columns
    grains = windows.Trailing | windows.Count, windows.Rows | windows.LastRows
    grain = spec.condition if isinstance(spec, windows.Delimited) else tuple(isinstance(spec, each) for each in grains)
    aggregates = frozenset(aggregate for _, aggregate in window.aggregates)
    return _OldSlices(
        _inputs(window)[0], (window.keys, grain, aggregates, frozenset(arguments.items()), window.order_by)
    )


def _inputs(node: Node) -> tuple[Node, ...]:
    if isinstance(node, patterns.Match) and (columns := node.pattern.with_previous_columns()[1]):
        return (patterns.Previous(node.input, node.keys, columns, node.expire, node.order_by),)
    return tuple(each.input if isinstance(each, Slices) else each for each in node.inputs)


def _upstream(plan: Node, inputs_of: Callable[[Any], tuple[Any, ...]]) -> list[Any]:
    """A plan's nodes in the order in which format 1 listed their states."""
    found, waiting = {plan: None}, [plan]
    while waiting:
        fresh = [each for each in dict.fromkeys(inputs_of(waiting.pop())) if each not in found]
        found |= dict.fromkeys(fresh)
        waiting += fresh
    return list(found)
