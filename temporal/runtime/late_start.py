"""Plans a query that starts late, so that it gives only rows that it would have given had it run all along.

Each stream of the plan has a `Gap` (`gaps.py`), and each kind of node a rule that gives its own from its inputs'.

A window leaves out the spans that it may have seen in part. Other operators work on what they get, and the events that
may be false are dropped last, since to drop one earlier would make an absence for the next operator.
"""

import json
from collections.abc import Mapping

import attrs
import numpy as np

from temporal.model.time import BEGINNING, INFINITY, Clock, Duration, moved
from temporal.operators.windows.assigners.build import assigner_of
from temporal.operators.windows.assigners.hopping import Hopping
from temporal.query import binary, nodes, sequences, steps, windows
from temporal.query.description import describe
from temporal.query.figures import Figures, WindowJoin
from temporal.query.nodes import Node
from temporal.query.numbering import NumberRows
from temporal.query.pattern_syntax import Succession, Variable
from temporal.query.patterns import Match, Pattern, Previous
from temporal.query.slices import Slices
from temporal.query.window_node import Window
from temporal.runtime.gaps import Doubt, Gap, Missed
from temporal.runtime.lifetime_bounds import LifetimeBounds
from temporal.runtime.start_filter import StartingFrom

_MOST_FILLED = 1000
"""A `fill` with a greater limit is taken to have none, so that no calendar is asked for years beyond its range."""


class LatePlan:
    """`open_edges` has, for each `edge_kind` whose open edges the query was given, when the last other one ended.

    The `shared` nodes have run all along for another query, so only their output up to the start was missed.
    """

    def __init__(
        self,
        prepared: Node,
        missed: Mapping[str, Missed],
        open_edges: Mapping[str, int],
        shared: Mapping[Node, Missed],
        clock: Clock,
        emit: str,
    ) -> None:
        self._missed, self._open_edges, self._clock, self._emit = missed, open_edges, clock, emit
        self.notes: list[str] = []
        """The parts of the plan that no time makes exact."""
        self._done: dict[Node, Node] = {}
        self._gaps: dict[Node, Gap] = {}
        self._longest = LifetimeBounds(prepared, clock, emit)
        self._first_whole: dict[Node, int] = {}  # for windows that give partial results, unless `_true_part` asks
        late = {prepared}
        for node in reversed(list(prepared.walk())):
            late.update(node.inputs if node in late and node not in shared else ())
        for node in prepared.walk():
            if node in shared or node not in late:
                self._done[node], self._gaps[node] = node, Gap(*shared.get(node, ()))
                continue
            self._done[node] = node.with_inputs(*(self._done[each] for each in node.inputs))
            is_whole = node.inputs and all(self._gaps[each] == Gap() for each in node.inputs)
            self._gaps[node] = Gap() if is_whole else self._narrowed(self._gap(node), node)
        self.plan = self._true_part(prepared)

    @property
    def needs_own_slices(self) -> bool:
        """Whether a window gives partial results. In older queries' slices it would find stray parts of the past."""
        sliced = (each for each in self.plan.walk() if isinstance(each, Window) and isinstance(each.input, Slices))
        return any(each.first_whole == BEGINNING and not isinstance(each.spec, windows.Hopping) for each in sliced)

    def _true_part(self, node: Node) -> Node:
        """The node's plan without the events that may be false."""
        done, gap = self._done[node], self._gaps[node]
        if not gap.has_false:
            return done
        if isinstance(node, nodes.Transform | Slices):  # so that no expression fails on a false event
            return done.with_inputs(self._true_part(node.input))
        if isinstance(done, Window) and node in self._first_whole:
            return attrs.evolve(done, first_whole=self._first_whole[node])
        return StartingFrom(done, gap.starts)

    def _narrowed(self, gap: Gap, node: Node) -> Gap:
        """The gap with its ends bounded by its starts, where the node's events have a greatest length."""
        longest = self._longest[node]
        if longest != INFINITY and (gap.doubt == Doubt.EVENTS or (gap.doubt == Doubt.STARTS and longest == 1)):
            return Gap(gap.starts, moved(gap.starts, longest - 1), Doubt.NOTHING, gap.has_false)
        return gap

    def _counts_from_start(self, node: Node) -> None:
        note = f"started late: {node} counts from the query's start, as no time makes up for what it missed"
        self.notes += [note] if note not in self.notes else []

    def _checked(self, node: Node, gap: Gap, doubt: Doubt) -> Gap:
        """An input's gap. With more than this `doubt`, the node is noted as counting from the query's start."""
        if gap.doubt > doubt:
            self._counts_from_start(node)
            return attrs.evolve(gap, doubt=min(doubt, Doubt.STARTS))
        return gap

    def _gap(self, node: Node) -> Gap:
        if isinstance(node, nodes.Source):
            if node.name in self._missed and not node.has_points:
                self.notes.append(f"started late: {node} counts from the query's start, without the events open then")
            return Gap(*self._missed.get(node.name, ()))
        if isinstance(node, binary.Binary):
            return self._gap_of_two(node, self._gaps[node.left], self._gaps[node.right])
        gap = self._gaps[node.inputs[0]]
        match node:
            case nodes.Transform():
                reads_start = any("_start" in term.reads for step in node.steps for term in step.terms)
                return gap.reading_starts() if reads_start else gap
            case Slices(inverts=True):  # only stored events tell a retraction of one that it missed
                self._done[node] = attrs.evolve(node, input=self._done[node.input], inverts=False)
                return gap
            case nodes.HoldEnds() | Slices() | NumberRows():
                return gap
            case nodes.ShiftTime(by=duration) | sequences.SkipFirst(duration=duration):
                ticks = self._ticks(duration)
                return attrs.evolve(gap, starts=moved(gap.starts, ticks), ends=moved(gap.ends, ticks))
            case nodes.WithDuration() | nodes.ToPoints(at="start"):
                return gap.by_starts()
            case nodes.ToPoints() if gap.doubt <= Doubt.STARTS:
                return Gap(gap.ends, gap.ends, Doubt.NOTHING, gap.has_false)
            case nodes.ToPoints():
                self._done[node] = node.with_inputs(self._true_part(node.input))
                return Gap(gap.ends, gap.ends, Doubt.LATER_EVENTS)
            case nodes.ToEdges() if (until := self._open_edges.get(edge_kind(node))) is not None:
                return Gap(until, until)
            case nodes.ToEdges():
                self._counts_from_start(node)
                return Gap(gap.starts, gap.starts, Doubt.EVENTS, has_false=True)
            case nodes.Episodes():
                gap = self._checked(node, gap, Doubt.EVENTS)
                return gap if self._longest[node] == 1 else gap.doubting(Doubt.EVENTS)
            case sequences.Merge(same_start=False):
                return self._checked(node, gap, Doubt.STARTS).fused()
            case sequences.Merge() | sequences.Top():
                return attrs.evolve(self._checked(node, gap, Doubt.EVENTS).reading_starts(), has_false=True)
            case sequences.DistinctWithin(within=within):
                gap = self._checked(node, gap, Doubt.EVENTS).by_starts(self._ticks(within) - 1)
                return attrs.evolve(gap, has_false=True)
            case Figures(reaches_back=list() as lengths):
                reach = max(map(self._ticks, lengths), default=0)
                gap = self._checked(node, gap, Doubt.EVENTS).by_starts(reach)
                return attrs.evolve(gap, has_false=True)
            case sequences.Fill():
                return self._gap_of_fill(node, gap)
            case Match():
                return self._gap_of_match(node, self._checked(node, gap, Doubt.EVENTS))
            case Window():
                return self._gap_of_window(node, gap)
        # A scan, a `prev` and whatever else has no rule can depend on events of any age.
        self._counts_from_start(node)
        self._done[node] = node.with_inputs(self._true_part(node.inputs[0]))
        return Gap(gap.starts, gap.ends, gap.doubt if isinstance(node, Previous | Figures) else Doubt.NOTHING)

    def _gap_of_two(self, node: binary.Binary, left: Gap, right: Gap) -> Gap:
        both = left | right
        if isinstance(node, binary.Union):
            return both
        if isinstance(node, binary.ClipBy):
            if right == Gap():
                return left.reading_starts()
            return attrs.evolve(
                (left | self._checked(node, right, Doubt.EVENTS)).doubting(Doubt.EVENTS), has_false=True
            )
        if isinstance(node, WindowJoin):
            if right == Gap():
                return left.reading_starts()
            right = self._checked(node, right, Doubt.EVENTS).by_starts(self._ticks(node.before))
            return attrs.evolve(left | right, has_false=True)
        if isinstance(node, binary.AsofJoin):
            return self._gap_of_asof(node, left.reading_starts(), right)
        assert isinstance(node, binary.Join)
        is_band, of_points = (
            isinstance(node, binary.BandJoin),
            self._longest[node if node.keeps_right else node.left] == 1,
        )
        # Only where an absent partner shows can a missed event make a false result.
        shows_absence = right != Gap() and node.left_part != "inner" and not (node.how == "semi" and of_points)
        if shows_left_absence := node.keeps_right and left != Gap():
            left = attrs.evolve(self._checked(node, left, Doubt.EVENTS if is_band else Doubt.STARTS), has_false=True)
        keeps_only_points = of_points and not (is_band or node.keeps_right)
        if shows_absence and keeps_only_points and (left_plan := self._outside_partial_sessions(node)):
            self._done[node] = node.with_inputs(left_plan, self._done[node.right])
            return Gap(both.ends, both.ends, Doubt.LATER_EVENTS, has_false=True)
        if shows_absence:
            right = attrs.evolve(self._checked(node, right, Doubt.EVENTS if is_band else Doubt.STARTS), has_false=True)
        if isinstance(node, binary.BandJoin):
            at_left = (node.time == "left" and not node.keeps_right) or node.how in ("semi", "anti")
            after, before = 0 if at_left else self._ticks(node.after), self._ticks(node.before)
            return left.by_starts(max(after, 0)) | right.by_starts(max(before, 0))
        if node.right.is_static:
            return left
        both = left | right
        if both.doubt >= Doubt.EVENTS:  # a doubtful event has results that start at any later time
            self._counts_from_start(node)
            right_plan = self._done[node.right] if shows_absence else self._true_part(node.right)
            left_plan = self._done[node.left] if shows_left_absence else self._true_part(node.left)
            self._done[node] = node.with_inputs(left_plan, right_plan)
            return Gap(both.ends, both.ends, Doubt.LATER_EVENTS, shows_absence or shows_left_absence)
        if not of_points and (shows_absence or shows_left_absence or both.doubt):
            return both.fused()
        return Gap(both.ends, both.ends, Doubt.NOTHING, both.has_false)

    def _gap_of_asof(self, node: binary.AsofJoin, left: Gap, right: Gap) -> Gap:
        """A missed right event may be the partner of the left events that start within the tolerance of it."""
        if right == Gap():
            return left
        if node.direction == "backward" and node.tolerance is None:
            self._counts_from_start(node)
            self._done[node] = node.with_inputs(self._done[node.left], self._true_part(node.right))
            return left
        reach = self._ticks(node.tolerance) if node.tolerance and node.direction == "backward" else 0
        return left | attrs.evolve(self._checked(node, right, Doubt.EVENTS).by_starts(reach), has_false=True)

    def _outside_partial_sessions(self, node: binary.Join) -> Node | None:
        """In a join with sessions, the left points that meet none that was seen in part, however long that goes on."""
        right, keys = node.right, list(zip(node.left_keys, node.right_keys, strict=True))
        while isinstance(right, nodes.Transform):
            for step in (each for each in reversed(right.steps) if not isinstance(each, steps.Where | steps.Prune)):
                keys = [(ours, origin) for ours, theirs in keys if (origin := step.input_name(theirs))]
            right = right.input
        if not (isinstance(right, Window) and isinstance(right.spec, windows.Session) and right in self._first_whole):
            return None
        keys = [pair for pair in keys if pair[1] in right.keys]
        partial = StartingFrom(self._done[right], self._first_whole[right], inverted=True)
        left_keys, right_keys = (tuple(pair[side] for pair in keys) for side in (0, 1))
        return binary.Join(self._done[node.left], partial, left_keys, right_keys, how="anti")

    def _gap_of_window(self, node: Window, gap: Gap) -> Gap:
        spec, upstream = node.spec, node.input
        sees_starts = node.needs_order or node.time_sensitive
        if node.goes_by_starts:
            first = self._checked(node, gap, Doubt.EVENTS).starts
        else:
            gap = self._checked(node, gap, Doubt.NOTHING if sees_starts else Doubt.STARTS)
            first = gap.ends
            if not isinstance(spec, windows.Hopping | windows.Calendar):  # whose bounds no event moves
                first = moved(max(first, gap.starts), isinstance(spec, windows.Snapshot) and gap.has_false)
            if isinstance(spec, windows.Session):
                first = moved(first, self._ticks(spec.gap) + 1 - upstream.traits(self._emit).only_points)

        is_disjoint = isinstance(spec, windows.Tumbling | windows.Calendar | windows.Session)
        is_chained = (
            node.pattern and _consumes_ahead(node.pattern) and not (is_disjoint and self._longest[upstream] == 1)
        )
        if isinstance(spec, windows.Rows | windows.LastRows) or windows.context_aware_type(spec) or is_chained:
            self._counts_from_start(node)
            self._done[node] = node.with_inputs(self._true_part(upstream))
        # A span that may go on for ever is kept, so that the next operator does not find a hole in its place.
        if node.stamping == "window" and isinstance(spec, windows.Snapshot | windows.Session):
            self._first_whole[node] = first
            if isinstance(spec, windows.Snapshot) and node.members == "overlap" and not node.time_sensitive:
                return gap.fused() | Gap(first)
            return Gap(moved(first, isinstance(spec, windows.Snapshot)), first, Doubt.EVENTS, has_false=True)

        done = self._done[node]
        assert isinstance(done, Window)
        self._done[node], end = attrs.evolve(done, first_whole=first), last_partial_end(node, first, self._clock)
        if end is None and (length := self._longest.of_spans(node)) != INFINITY:
            end = moved(first, length)
        if node.stamping == "window":
            return Gap(first, first, Doubt.EVENTS) if end is None else Gap(first, max(first, end))
        if end is None or (node.module_sets_lifetimes and node.stamping in ("keep", "time_bound")):
            return Gap(first, first, Doubt.LATER_EVENTS)
        return Gap(end, end)

    def _gap_of_fill(self, node: sequences.Fill, gap: Gap) -> Gap:
        if node.limit is None or node.limit > _MOST_FILLED:  # a key that was last seen before the start gets no rows
            self._counts_from_start(node)
            return gap.doubting(Doubt.LATER_EVENTS)
        grid = assigner_of(node.spec, self._clock, "start")
        assert isinstance(grid, Hopping)
        last = grid.first_ending_after(np.array([gap.ends])) - 1 + node.limit
        end = int(grid.ends(last)[0])
        return Gap(end if node.at_end else int(grid.starts(last)[0]) + 1, end)

    def _gap_of_match(self, node: Match, gap: Gap) -> Gap:
        """A match depends only on the events from its first on, unless an earlier match has consumed some."""
        self._done[node] = node.with_inputs(StartingFrom(self._done[node.input], gap.starts))
        pattern = node.pattern
        if _consumes_ahead(pattern) or pattern.reads_previous:
            self._counts_from_start(node)
        if not pattern.at_end:
            return Gap(gap.starts, gap.starts, Doubt.EVENTS)
        if isinstance(pattern.within, Duration):
            return Gap(gap.starts).by_starts(self._ticks(pattern.within) - 1)
        return Gap(gap.starts, gap.starts, Doubt.LATER_EVENTS)

    def _ticks(self, duration: Duration) -> int:
        return self._clock.ticks(duration, "a duration")


def edge_kind(node: nodes.ToEdges) -> str:
    """A name for the edges of one source by one key, which is the same as they were written and once optimized."""
    source: Node = node.input
    while isinstance(source, nodes.Transform | nodes.ToPoints | NumberRows):
        source = source.input
    name = source.name if isinstance(source, nodes.Source) else ""
    plain = nodes.ToEdges(nodes.Source(name, "points"), node.keys, delete=node.delete)
    return json.dumps(describe(plain), sort_keys=True)


def last_partial_end(window: Window, first_whole: int, clock: Clock) -> int | None:
    """Where the last span ends that starts before `first_whole`, if time alone tells."""
    if windows.context_aware_type(window.spec):
        return None
    return assigner_of(window.spec, clock, window.members).last_end_before(first_whole)


def _consumes_ahead(pattern: Pattern) -> bool:
    """Whether a match can consume more than its first event, and so decide later matches, which decide later ones."""
    tree = pattern.tree
    first, *rest = tree.items if isinstance(tree, Succession) else (tree,)
    others = rest if isinstance(first, Variable) else [tree]
    return any(isinstance(part, Variable) and part.name in pattern.consume for each in others for part in each.walk())
