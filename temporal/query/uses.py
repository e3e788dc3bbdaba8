"""What a query does with each column of a source, which tells a reader of text what the column must hold."""

import enum
from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from temporal.query import steps
from temporal.query.aggregates import Aggregate
from temporal.query.binary import Correlation
from temporal.query.figure_terms import Over, Shifted, Smoothed
from temporal.query.figures import Figures, WindowJoin
from temporal.query.nodes import Keyed, Node, Source, Transform
from temporal.query.patterns import Match
from temporal.query.sequences import Scan, Top
from temporal.query.terms import Builtin, Column, Literal, PreviousValue, Reference, Term
from temporal.query.window_node import Window


class Use(enum.IntEnum):
    """Of several uses of one column, the greatest counts."""

    UNREAD = enum.auto()
    OTHER = enum.auto()
    ORDERED = enum.auto()
    """It holds numbers if it looks so, and must never be ordered as their text."""
    KEY = enum.auto()
    """It tells things apart or is searched, so its values stay as they were typed."""
    NUMBER = enum.auto()
    TEXT = enum.auto()
    """The engine reads it itself, as it does a time of day."""
    TIME = enum.auto()


_FUNCTIONS = dict.fromkeys(
    ("*", "/", "//", "%", "**", "negate", "abs", "round", "floor", "ceil", "sqrt", "exp", "log"), Use.NUMBER
)
_FUNCTIONS |= dict.fromkeys(("<", "<=", ">", ">=", "+", "-"), Use.ORDERED)
_AGGREGATES = dict.fromkeys(("sum", "mean", "variance", "stddev", "median", "quantile"), Use.NUMBER)
_AGGREGATES |= dict.fromkeys(("min", "max", "arg_min", "arg_max"), Use.ORDERED) | {"count_distinct": Use.KEY}
_PICKS = ("min", "max", "first", "last", "arg_min", "arg_max")

_Origins = dict[str, str | None]
"""For each name that does not stand for the source's column of that name: the one that it does, if any."""


def uses_of(source: Source, nodes: Sequence[Node]) -> dict[str, Use]:
    """`nodes` come after their inputs. A column is followed through renames, joins and the aggregates that pick."""
    found = [(source.progress_by, Use.KEY), *((name, Use.KEY) for name in source.ids), *_uses(source, 0)]
    origins: dict[Node, _Origins] = {source: {}}
    for node in nodes:
        for port, upstream in enumerate(node.inputs):
            if (own := origins.get(upstream)) is None:
                continue
            if isinstance(node, Correlation) and port:
                own = own | {f"{name}_right": own.get(name, name) for name in _columns_after(nodes)}
            for part in node.steps if isinstance(node, Transform) else [node]:
                if isinstance(part, steps.Unnest):  # a name that is free here is a field's from now on
                    own = own | {name: None for name in _used_in(nodes) if _lacks(upstream, name)}
                found += [(own.get(name, name), use) for name, use in _uses(part, port)]
                own = own | {name: None if old is None else own.get(old, old) for name, old in _defined(part).items()}
            if not isinstance(node, Scan | Match) and not (isinstance(node, Window) and not node.aggregates):
                origins[node] = own | origins.get(node, {})
    return {name: use for name, use in sorted(found, key=lambda each: each[1]) if name}


def parts(tree: Any) -> Iterator[Any]:
    """All that a node or a step holds, apart from other nodes and users' objects."""
    is_ours = attrs.has(type(tree)) and type(tree).__module__.startswith("temporal.")
    for part in tree if type(tree) is tuple else attrs.astuple(tree, recurse=False) if is_ours else ():
        if not isinstance(part, Node):
            yield part
            yield from parts(part)


def _columns_after(nodes: Sequence[Node]) -> set[str]:
    names = {part.name for node in nodes for part in parts(node) if isinstance(part, Column)}
    return {name.removesuffix("_right") for name in names if name.endswith("_right")}


def _used_in(nodes: Sequence[Node]) -> set[str]:
    return {name for node in nodes for port in (0, 1) for name, _ in _uses(node, port)}


def _lacks(node: Node, name: str) -> bool:
    """Whether the plan alone shows that a node has no such column."""
    if isinstance(node, Window) and node.aggregates:
        return name not in node.keys and name not in _defined(node)
    for step in reversed(node.steps) if isinstance(node, Transform) else ():
        if name in _defined(step):
            return False
        gone = (
            step.names if isinstance(step, steps.Drop) else dict(step.names) if isinstance(step, steps.Rename) else ()
        )
        if name in gone or (isinstance(step, steps.Project) and not step.keeps_others):
            return True
    return len(node.inputs) == 1 and _lacks(node.inputs[0], name)


def _uses(part: Any, port: int) -> Iterator[tuple[str, Use]]:
    if isinstance(part, Keyed | Correlation):
        keys = part.keys if isinstance(part, Keyed) else part.right_keys if port else part.left_keys
        yield from ((name, Use.KEY) for name in keys)
    wanted = [(term, Use.ORDERED) for term in part.ranking] if isinstance(part, Top) else []
    wanted += [(Column(part.order_by), Use.ORDERED)] if getattr(part, "order_by", None) else []
    for each in () if isinstance(part, WindowJoin) and not port else parts(part):
        if isinstance(each, Smoothed):
            wanted.append((each.operand, Use.NUMBER))
        elif isinstance(each, Aggregate) and each.function in _AGGREGATES:
            wanted.append((each.arguments[-1], _AGGREGATES[each.function]))
        elif isinstance(each, Builtin) and (use := _use_of_operands(each)):
            wanted += [(term, use) for term in each.operands]
    yield from ((name, use) for term, use in wanted for name in _passed_on(term))


def _use_of_operands(term: Builtin) -> Use | None:
    """A constant beside a column says what that is."""
    constants = [each.value for each in term.operands if isinstance(each, Literal)]
    kinds = set(map(type, term.options[0] if term.function == "is_in" else constants))
    if term.function in ("==", "!=", "is_in", "<", "<=", ">", ">=", "+", "-") and kinds and kinds <= {int, float}:
        return Use.NUMBER if term.function in _FUNCTIONS else Use.ORDERED
    return Use.KEY if str in kinds and term.function != "when" else _FUNCTIONS.get(term.function)


def _passed_on(term: Term) -> Iterator[str]:
    """The columns whose values a term can give as they are."""
    if isinstance(term, Column):
        yield term.name
    elif isinstance(term, Shifted) or (isinstance(term, Over) and term.aggregate.function in _PICKS):
        yield from _passed_on(term.arguments[0])
    elif isinstance(term, PreviousValue | Reference) or (isinstance(term, Builtin) and term.function == "fill_null"):
        yield from (name for operand in term.operands for name in _passed_on(operand))
    elif isinstance(term, Builtin) and term.function == "when":
        yield from (name for operand in (*term.operands[1::2], term.operands[-1]) for name in _passed_on(operand))


def _defined(part: Any) -> _Origins:
    if isinstance(part, steps.Rename):
        return {new: old for old, new in part.names}
    if isinstance(part, steps.Project):
        return {name: next(_passed_on(term), None) for name, term in part.columns}
    if isinstance(part, Figures):
        return {name: next(_passed_on(figure), None) for name, figure in part.figures}
    if isinstance(part, WindowJoin):
        return dict.fromkeys(name for name, _ in part.figures)
    aggregates = part.aggregates if isinstance(part, Window) else ()
    return {k: next(_passed_on(v.arguments[0]), None) if v.function in _PICKS else None for k, v in aggregates}
