"""Rewrites a plan so that each result carries the tags of the events behind it.

Some results gain and lose causes while they stay the same event, as a merged one does when it grows. A column cannot
say that, so such results are joined with their causes afterwards, and each pair that comes out is a *witness*.
"""

from collections.abc import Sequence

import attrs

from temporal.hosting.tracing.lineage.tags import LEFT_OUT, TAG, Tagged, TagSet, behind
from temporal.model.columns import HIDDEN
from temporal.model.time import NANOSECONDS, Clock, Duration
from temporal.query import binary, figures, nodes, sequences, steps
from temporal.query.aggregates import Aggregate, Aggregated
from temporal.query.expressions import Expr, as_term
from temporal.query.figure_terms import Figure, Over, Shifted, TieRank
from temporal.query.modules import ModuleRef
from temporal.query.nodes import Node
from temporal.query.numbering import NumberRows, with_row_numbers
from temporal.query.patterns import Match
from temporal.query.terms import Builtin, Column, Literal, Term
from temporal.query.window_node import Window

KEY = f"key{HIDDEN}"
_IS_BETWEEN = f"{HIDDEN}is between"
"""Of a filled row: null unless it was interpolated."""


@attrs.frozen(cache_hash=True)
class HashedKeys(nodes.Unary):
    """Each event's tag, and as `KEY` a hash of its `keys`, or of all its values. A join on that matches nulls too."""

    keys: tuple[str, ...] | None


def tagged(plan: Node) -> Node:
    """The plan with a `Tagged` after each node, whose number is that node's place in `plan.walk()`."""
    tag_set = Aggregate("call", (Column(TAG),), uda=ModuleRef(TagSet).resolved(None))
    done, number = dict[Node, Node](), 0
    for node in with_row_numbers(plan).walk():
        done[node] = node.with_inputs(*map(done.__getitem__, node.inputs))
        if not isinstance(node, NumberRows):
            done[node], number = Tagged(_carrying_tags(done[node], tag_set), number), number + 1
    return done[node]


def _carrying_tags(node: Node, tag_set: Aggregate) -> Node:
    """Other nodes pass `TAG` on with each event, or have witnesses, or get an operator from `operators.py`."""
    match node:
        case Window() | Match() if node.pattern:
            measures = (*node.pattern.measures, (behind(0), Aggregated(tag_set)))
            return attrs.evolve(node, pattern=attrs.evolve(node.pattern, measures=measures))
        case Window(udo=None):
            # Python is spared the members that are left out. The least tag tells whether there are any.
            shown = tag_set.where(Builtin((Column(TAG), Literal(LEFT_OUT)), "!="))
            added = (behind(0), shown), (behind(0, 1), Aggregate("min", (Column(TAG),)))
            return attrs.evolve(node, aggregates=(*node.aggregates, *added))
        case figures.Figures():
            frames = dict.fromkeys(_frame(each, tag_set) for _, each in node.figures if not isinstance(each, TieRank))
            return attrs.evolve(node, figures=(*node.figures, *((behind(0, n), f) for n, f in enumerate(frames))))
        case figures.WindowJoin():
            return attrs.evolve(node, figures=(*node.figures, (behind(1), tag_set)))
        case binary.Join():
            return node.with_inputs(node.left, _as_right(node.right))
        case binary.Union():
            ours, theirs = ({behind(port): Column(TAG), behind(1 - port): Literal(None)} for port in (0, 1))
            return node.with_inputs(_with_columns(node.left, ours), _with_columns(node.right, theirs))
        case sequences.Fill(interpolates=False):
            return attrs.evolve(node, columns=(*node.columns, (TAG, None)))
        case sequences.Fill():
            marked = nodes.Transform(_with_columns(node.input, {_IS_BETWEEN: Literal(0.0)}), (steps.Drop((TAG,)),))
            return attrs.evolve(node, input=marked, columns=(*node.columns, (_IS_BETWEEN, sequences.LINEAR)))
    return node


def _frame(figure: Figure, tag_set: Aggregate) -> Figure:
    """The figure that gives the tags of the events which another reads."""
    if isinstance(figure, Shifted):
        return attrs.evolve(figure, operand=Column(TAG))
    return attrs.evolve(figure, aggregate=tag_set) if isinstance(figure, Over) else Over(tag_set)


def witnesses(node: Node, results: Node, inputs: Sequence[Node], clock: Clock) -> list[tuple[int, Node]]:
    """Joins of a written node's tagged results with one of its tagged inputs, each with that input's port."""
    match node:
        case binary.Join(how="semi"):
            return [(1, attrs.evolve(node, left=results, right=_as_right(inputs[1]), how="inner"))]
        case binary.ClipBy():
            one_tick_earlier = Duration(-NANOSECONDS[clock.unit or "ns"], timed=bool(clock.unit))
            last_ticks, cuts = nodes.ToPoints(results, "end"), _as_right(nodes.ShiftTime(inputs[1], one_tick_earlier))
            return [(1, binary.Join(last_ticks, cuts, node.left_keys, node.right_keys))]
        case sequences.Merge(same_start=True):
            return [(0, binary.Join(*_on_keys(_starts(results), _starts(inputs[0]), None)))]
        case sequences.Merge():
            return [(0, binary.Join(*_on_keys(results, inputs[0], None)))]
        case sequences.Fill(interpolates=True):
            between = nodes.Transform(results, (steps.Where(as_term(Expr(Column(_IS_BETWEEN)).is_not_null())),))
            return [
                (0, binary.AsofJoin(*_on_keys(left, _starts(inputs[0]), node.keys), how="inner", direction=direction))
                for left, direction in ((results, "backward"), (between, "forward"))
            ]
    return []


def _on_keys(left: Node, right: Node, keys: tuple[str, ...] | None) -> tuple[Node, Node, tuple[str], tuple[str]]:
    return HashedKeys(left, keys), _as_right(HashedKeys(right, keys)), (KEY,), (KEY,)


def _as_right(node: Node) -> Node:
    """The tag is the last column, so it settles only the ties that nothing else does."""
    return nodes.Transform(node, (steps.Rename(((TAG, behind(1)),)),))


def _starts(node: Node) -> Node:
    return nodes.ToPoints(node, "start")


def _with_columns(node: Node, terms: dict[str, Term]) -> Node:
    return nodes.Transform(node, (steps.Project(tuple(terms.items()), keeps_others=True),))
