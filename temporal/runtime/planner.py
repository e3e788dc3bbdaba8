"""Gives each plan node its operator. Building one checks the node against its input's types."""

from collections.abc import Mapping, Sequence

import attrs

from temporal.model.batch import Shape
from temporal.model.time import BEGINNING, INFINITY, Clock, moved
from temporal.operators.base import Operator
from temporal.operators.joins.asof import AsofOperator
from temporal.operators.joins.clip import ClipOperator
from temporal.operators.joins.join import JoinOperator
from temporal.operators.joins.outer import OuterJoinOperator
from temporal.operators.joins.union import UnionOperator
from temporal.operators.joins.window import WindowJoinOperator
from temporal.operators.patterns.operator import MatchOperator
from temporal.operators.patterns.previous import PreviousOperator
from temporal.operators.patterns.windowed import build_window_match
from temporal.operators.sequences.coverage import MergeOperator
from temporal.operators.sequences.edges import EdgesOperator
from temporal.operators.sequences.episodes import EpisodesOperator
from temporal.operators.sequences.figures.group import GroupFigures
from temporal.operators.sequences.fill import FillOperator
from temporal.operators.sequences.scan import ScanOperator
from temporal.operators.sequences.selection import FirstWithin, Greatest
from temporal.operators.sequences.timed_scan import TimedScanOperator
from temporal.operators.spans import lifetimes
from temporal.operators.spans.numbering import RowNumbering
from temporal.operators.spans.transform import TransformOperator
from temporal.operators.versions import Versions
from temporal.operators.windows.build import build_slices, build_window, earliest_window_start
from temporal.query import binary, figures, nodes, optimizer, patterns, sequences
from temporal.query.nodes import Node, Revisions
from temporal.query.numbering import NumberRows
from temporal.query.per_key import first, key_columns, settling_column
from temporal.query.slices import Slices
from temporal.query.window_node import Window
from temporal.runtime.barrier import Barrier, Outlet
from temporal.runtime.categories import require_no_ranking
from temporal.runtime.start_filter import StartFilter, StartingFrom

MAX_WINDOWS = 10_000_000


@attrs.frozen
class Planner:
    optimize: bool = True
    max_windows: int = MAX_WINDOWS
    workers: int = 1
    sets_failures_aside: bool = False
    """Whether a row that an expression fails on is rejected. Otherwise it stops its query."""

    def prepare(self, resolved: Node, emit: str, pinned: frozenset[str] = frozenset()) -> Node:
        return optimizer.prepare(resolved, emit, optimize=self.optimize, pinned=pinned)

    def check(self, resolved: Node, sources: Mapping[str, Shape], emit: str = "final") -> Shape:
        """The output's types. The plan is checked as written, since that is what errors speak of."""
        plan = optimizer.prepare(resolved, emit, optimize=False)
        shapes = self.shapes(plan, sources, emit)
        require_no_ranking(plan, shapes)
        return shapes[plan]

    def shapes(self, plan: Node, sources: Mapping[str, Shape], emit: str) -> dict[Node, Shape]:
        """The types of each node of a prepared plan."""
        shapes: dict[Node, Shape] = {}
        for node in plan.walk():
            if isinstance(node, nodes.Source):
                shapes[node] = sources[node.name]
            else:
                shapes[node] = self.operator(node, [shapes[upstream] for upstream in node.inputs], emit).shape
        return shapes

    def operator(self, node: Node, inputs: Sequence[Shape], emit: str) -> Operator:
        upstream, ends_move = inputs[0], node.inputs[0].traits(emit).ends_move
        match node:
            case nodes.Transform() | binary.Join() if node.versioned:
                current = self.operator(attrs.evolve(node, versioned=False), inputs, emit)
                return Versions(current, upstream, ends_move=node.inputs[0].traits(emit).settles_by_end)
            case nodes.Transform():
                return TransformOperator(node, upstream)
            case NumberRows():
                return RowNumbering(upstream)
            case nodes.ShiftTime():
                return lifetimes.ShiftTime(node, upstream)
            case nodes.WithDuration():
                return lifetimes.WithDuration(node, upstream)
            case nodes.ToPoints(at="start"):
                return lifetimes.PointsAtStart(upstream)
            case nodes.ToPoints():
                return lifetimes.PointsAtEnd(upstream, ends_move=ends_move)
            case StartingFrom():
                return StartFilter(node, upstream)
            case nodes.HoldEnds():
                return lifetimes.HoldEnds(upstream, settling_column(node))
            case nodes.ToEdges():
                return EdgesOperator(node, upstream, emit)
            case nodes.Episodes():
                return EpisodesOperator(node, upstream, emit, ends_move=ends_move)
            case sequences.Merge():
                return MergeOperator(node, upstream, emit)
            case sequences.SkipFirst():
                return lifetimes.SkipFirst(node.duration, upstream)
            case sequences.DistinctWithin():
                return FirstWithin(node, upstream, emit, ends_move=ends_move)
            case sequences.Top():
                return Greatest(node, upstream, emit)
            case sequences.Fill():
                return FillOperator(node, upstream, emit, self.max_windows)
            case sequences.Scan(timed=True):
                return TimedScanOperator(node, upstream, emit, self.max_windows)
            case sequences.Scan():
                return ScanOperator(node, upstream, emit)
            case figures.Figures():
                return GroupFigures(node, upstream, emit)
            case figures.WindowJoin():
                return WindowJoinOperator(node, inputs[0], inputs[1], emit)
            case patterns.Previous():
                return PreviousOperator(node, upstream)
            case patterns.Match():
                return MatchOperator(node, upstream, emit, self.workers)
            case binary.Union():
                return UnionOperator(node, *inputs)
            case binary.AsofJoin():
                return AsofOperator(node, inputs[0], inputs[1], emit)
            case binary.Join(keeps_right=True):
                return OuterJoinOperator(node, inputs[0], inputs[1], emit)
            case binary.Join():
                return JoinOperator(node, inputs[0], inputs[1], emit)
            case binary.ClipBy():
                return ClipOperator(node, inputs[0], inputs[1], emit)
            case Slices():
                return build_slices(node, upstream, emit)
            case Window(pattern=patterns.Pattern()):
                return build_window_match(node, upstream, emit, self.max_windows, self.workers)
            case Window():
                return build_window(node, upstream, emit, self.max_windows)
        raise AssertionError(node)

    def outlet(self, plan: Node, upstream: Shape, emit: str, *, is_net: bool) -> Operator:
        traits = plan.traits(emit)
        if emit == "final" and traits.revisions != Revisions.NONE:
            column = first(key_columns(plan).output)
            return Barrier(upstream, is_net=is_net, ends_move=traits.settles_by_end, column=column)
        return Outlet(upstream, is_net=is_net)


def cti_before_any_data(plan: Node, ctis: Mapping[str, int], clock: Clock) -> int:
    """What a query can promise while its columns are still unknown, and so no operator exists."""
    promised: dict[Node, int] = {}
    for node in plan.walk():
        cti = ctis[node.name] if isinstance(node, nodes.Source) else min(promised[each] for each in node.inputs)
        if node.is_static:
            cti = INFINITY
        elif isinstance(node, figures.WindowJoin):
            cti = promised[node.left]
        elif isinstance(node, binary.BandJoin):
            cti = moved(cti, -max(clock.ticks(node.before, "before"), clock.ticks(node.after, "after"), 0))
        elif isinstance(node, nodes.ShiftTime):
            cti = moved(cti, clock.ticks(node.by, "shift_time's duration"))
        elif isinstance(node, Window) and not node.pattern and cti not in (BEGINNING, INFINITY):
            cti = earliest_window_start(node, clock, cti)
        promised[node] = cti
    return promised[plan]
