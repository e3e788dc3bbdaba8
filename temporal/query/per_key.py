"""`per_key=True`: which columns of a plan have a CTI for each of their values, and which operators settle by one.

    points(progress_by=device, per_key=True)     {device}
    with_columns(d=device)                       {device, d}
    window by d, sensor                          {d}          settles each group by its d
    window by sensor                             {}           takes the least

A node takes part only if its class sets `takes_key_ctis`. Any other goes by the least CTI, and so does all after it.
"""

import functools
from collections.abc import Iterable
from typing import NamedTuple

from temporal.query import steps
from temporal.query.binary import Correlation, Join, Union
from temporal.query.nodes import Keyed, Node, Source, Transform
from temporal.query.terms import Column

_NONE = frozenset[str]()


class KeyColumns(NamedTuple):
    inputs: tuple[str | None, ...]
    """For each input, the column whose CTIs the node goes by, or None if it goes by the least."""
    output: frozenset[str]
    """The columns of its output that have a CTI for each value. They are copies of each other."""


def key_columns(plan: Node) -> KeyColumns:
    found: dict[Node, KeyColumns] = {}
    for node in plan.walk():
        given = [found[each].output for each in node.inputs]
        if isinstance(node, Source):
            found[node] = KeyColumns((), node.key_columns)
        elif any(given) and node.takes_key_ctis:
            found[node] = _through(node, given)
        else:
            found[node] = KeyColumns((None,) * len(given), _NONE)
    return found[plan]


def settling_column(node: Node) -> str | None:
    """The column of its first input by whose CTIs a node settles, if there is one."""
    return key_columns(node).inputs[0]


def first(names: Iterable[str]) -> str | None:
    return min(names, default=None)


def _through(node: Node, given: list[frozenset[str]]) -> KeyColumns:
    if isinstance(node, Transform):
        return KeyColumns((None,), functools.reduce(_after, node.steps, given[0]))
    if isinstance(node, Union):
        left, right = (_kept(each, node.columns) for each in given)
        names = left & right or frozenset(sorted(left or right)[:1])  # on the other side they are no copies
        return KeyColumns((first(names & left), first(names & right)), names)
    if isinstance(node, Correlation):
        inputs, names = _correlated(node, *given)
        return KeyColumns(inputs, _kept(names, node.columns) if isinstance(node, Join) else names)
    names = given[0].intersection(node.keys) if isinstance(node, Keyed) else given[0]
    return KeyColumns((first(names),), names)


def _correlated(node: Correlation, left: frozenset[str], right: frozenset[str]) -> KeyColumns:
    if node.right.is_static:
        return KeyColumns((first(left), None), left)
    pairs = list(zip(node.left_keys, node.right_keys, strict=True))
    ours, theirs = max(pairs, key=lambda pair: (pair[0] in left) + (pair[1] in right), default=("", ""))
    inputs = ours if ours in left else None, theirs if theirs in right else None
    return KeyColumns(inputs, frozenset({ours}) if any(inputs) else _NONE)


def _kept(names: frozenset[str], columns: tuple[str, ...] | None) -> frozenset[str]:
    return names if columns is None else names.intersection(columns)


def _after(names: frozenset[str], step: steps.Step) -> frozenset[str]:
    match step:
        case steps.Where(_, unread):
            return names - unread
        case steps.Project(terms, keeps_others):
            copies = {name for name, term in terms if isinstance(term, Column) and term.name in names}
            return (names.difference(dict(terms)) if keeps_others else _NONE) | copies
        case steps.Rename(pairs):
            return frozenset(dict(pairs).get(name, name) for name in names)
        case steps.Drop(dropped):
            return names.difference(dropped)
        case steps.Prune(needed):
            return names.intersection(needed)
        case steps.Explode(name) | steps.Unnest(name):
            return names - {name}
    return _NONE
