"""Refuses a query that ranks ordered categories, such as low < medium < high, by their labels.

The engine keeps only a category's label. A source's schema records where the labels sort in another order than the
categories do, and those columns are followed down the plan to whatever compares values.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Shape
from temporal.model.errors import QueryError
from temporal.model.ordering import sort_with_ties
from temporal.operators.joins.layout import JoinLayout
from temporal.query import binary, figures, nodes, patterns, sequences, steps
from temporal.query.aggregates import Aggregated
from temporal.query.figure_terms import Over, Shifted
from temporal.query.nodes import Node
from temporal.query.terms import Builtin, Column, PreviousValue, Reference, Term
from temporal.query.window_node import Window
from temporal.query.windows import Delimited

Paths: TypeAlias = frozenset[tuple[str, ...]]
"""Where a value holds such categories: the struct fields that lead there. The empty path is the value itself."""
PathsByColumn: TypeAlias = Mapping[str, Paths]

_KEY = b"spanwise.ordered"
_NOWHERE: Paths = frozenset()
_RANKED_ARGUMENT = {"min": 0, "max": 0, "median": 0, "quantile": 0, "arg_min": 1, "arg_max": 1}
_PASS_VALUES_ON = ("first", "last", "collect", "arg_min", "arg_max")


def marked(field: pa.Field, column: pa.Array) -> pa.Field:
    """The field, tagged if the column has categories whose labels sort in another order. Else the same object."""
    if _paths_of(field) or not (paths := _paths_in(column)):
        return field
    return field.with_metadata({_KEY: json.dumps(sorted(paths))})


def require_no_ranking(plan: Node, shapes: Mapping[Node, Shape]) -> None:
    """Raises `QueryError` if the plan ranks such categories. `shapes` has the types of each of its nodes."""
    ordered: dict[Node, PathsByColumn] = {
        node: {field.name: _paths_of(field) for field in shape.schema}
        for node, shape in shapes.items()
        if isinstance(node, nodes.Source)
    }
    if not any(any(each.values()) for each in ordered.values()):
        return
    for node in plan.walk():
        inputs = [ordered[each] for each in node.inputs] or [ordered[node]]
        if order_by := getattr(node, "order_by", None):
            _refuse_ranking(f"order_by={order_by!r}", [Column(order_by)], inputs[0])
        if isinstance(node, binary.Join):
            layout = JoinLayout(node, shapes[node.left], shapes[node.right])
            left, right = (layout.side(port, defaultdict(frozenset, each)) for port, each in enumerate(inputs))
            ordered[node] = left | right
            _follow_all([node.where], ordered[node])
        elif isinstance(node, figures.WindowJoin):
            ordered[node] = {**inputs[0], **{name: _follow(Aggregated(each), inputs[1]) for name, each in node.figures}}
        elif isinstance(node, binary.Union):
            both = {name: paths | inputs[1].get(name, _NOWHERE) for name, paths in inputs[0].items()}
            ordered[node] = {**inputs[1], **both}
        else:
            ordered[node] = _through_node(node, inputs[0])


def _paths_of(field: pa.Field) -> Paths:
    return frozenset(map(tuple, json.loads((field.metadata or {}).get(_KEY, "[]"))))


def _paths_in(column: pa.Array) -> Paths:
    kind = column.type
    if pa.types.is_dictionary(kind):
        return frozenset({()}) if kind.ordered and not _is_ascending(columns.plain(column.dictionary)) else _NOWHERE
    found = [_paths_in(child) for child in columns.children(column)]
    if pa.types.is_struct(kind):
        return frozenset((name, *path) for name, paths in zip(kind.names, found, strict=True) for path in paths)
    return _NOWHERE.union(*found)


def _is_ascending(labels: pa.Array) -> bool:
    tied = np.zeros(len(labels), np.int64)
    order = sort_with_ties(tied, tied, lambda rows: [(labels.take(rows), False)])
    return bool((np.diff(order) > 0).all())


def _through_node(node: Node, ordered: PathsByColumn) -> PathsByColumn:
    results: Iterable[tuple[str, Term]] = ()
    match node:
        case nodes.Transform():
            for step in node.steps:
                ordered = _through_step(step, ordered)
        case nodes.WithDuration(duration=Term() as term) | nodes.ToEdges(delete=Term() as term):
            _follow(term, ordered)
        case sequences.Top():
            _refuse_ranking("top", node.ranking, ordered)
        case patterns.Previous():
            return {**ordered, **{name: _follow(term, ordered) for name, term in node.columns}}
        case figures.Figures():
            return {**ordered, **{name: _follow(term, ordered) for name, term in node.figures}}
        case Window():
            _follow_all([node.spec.condition] if isinstance(node.spec, Delimited) else [], ordered)
            results = [(name, Aggregated(each)) for name, each in node.aggregates]
    if isinstance(node, Window | patterns.Match) and node.pattern:
        _follow_all(node.pattern.terms, ordered)
        results = node.pattern.measures
    if isinstance(node, Window | patterns.Match | sequences.Scan):
        return {name: _follow(term, ordered) for name, term in (*((key, Column(key)) for key in node.keys), *results)}
    return ordered


def _through_step(step: steps.Step, ordered: PathsByColumn) -> PathsByColumn:
    _follow_all(step.terms, ordered)
    match step:
        case steps.Project(terms, keeps_others):
            return {**(ordered if keeps_others else {}), **{name: _follow(term, ordered) for name, term in terms}}
        case steps.Rename(pairs):
            return {dict(pairs).get(name, name): paths for name, paths in ordered.items()}
        case steps.Unnest(struct, prefix):
            inner = ordered.get(struct, _NOWHERE)
            fields = {prefix + field: frozenset(path[1:] for path in inner if path[0] == field) for field, *_ in inner}
            return {name: paths for name, paths in ordered.items() if name != struct} | fields
        case steps.Drop(names):
            return {name: paths for name, paths in ordered.items() if name not in names}
    return ordered


def _follow_all(terms: Iterable[Term | None], ordered: PathsByColumn) -> None:
    for term in filter(None, terms):
        _follow(term, ordered)


def _follow(term: Term, ordered: PathsByColumn) -> Paths:
    """Where the term's value holds categories. It raises if the term ranks any."""
    found = [_follow(argument, ordered) for argument in term.arguments]
    match term:
        case Column(name):
            return ordered.get(name, _NOWHERE)
        case Builtin(function="<" | "<=" | ">" | ">="):
            _refuse_ranking(str(term), term.operands, ordered)
        case Builtin(function="field", options=(name,)):
            return frozenset(path[1:] for path in found[0] if path[:1] == (name,))
        case Builtin(function="fill_null" | "when") | PreviousValue() | Reference() | Shifted():
            return _NOWHERE.union(*found)
        case Aggregated(aggregate) | Over(aggregate):
            if (place := _RANKED_ARGUMENT.get(aggregate.function)) is not None:
                _refuse_ranking(str(aggregate), [aggregate.arguments[place]], ordered)
            return found[0] if aggregate.function in _PASS_VALUES_ON else _NOWHERE
    return _NOWHERE


def _refuse_ranking(user: str, terms: Iterable[Term], ordered: PathsByColumn) -> None:
    for term in terms:
        if _follow(term, ordered):
            raise QueryError(
                f"{user} would rank the ordered categories in {str(term)!r} by their labels, and not in their own "
                "order, which the engine does not keep. Rank by a column of their codes (.cat.codes in pandas, "
                ".to_physical() in Polars), or test with is_in. To rank by the labels, convert with .cast(...)."
            )
