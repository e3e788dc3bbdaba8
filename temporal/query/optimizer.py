"""Rewrites a plan as written into the plan that runs.

`resolve` loads the modules. `prepare` adds the nodes that a query implies and, if asked, pushes filters
down, fuses steps, prunes columns and chooses strategies, none of which changes a result.
"""

import functools

import attrs

import udm
from temporal.model.errors import QueryError
from temporal.query.aggregates import require_kind
from temporal.query.binary import Join
from temporal.query.declarations import named_after
from temporal.query.description import text_of
from temporal.query.figures import Figures, WindowJoin
from temporal.query.modules import ModuleRef
from temporal.query.nodes import (
    EPISODE,
    Episodes,
    HoldEnds,
    Keyed,
    Node,
    Source,
    Transform,
    Unary,
    bottom_up,
    replace_all,
)
from temporal.query.numbering import NumberRows, with_row_numbers
from temporal.query.patterns import RANK, Match, Previous
from temporal.query.sequences import Scan
from temporal.query.slices import Slices
from temporal.query.steps import Needed, Project, Prune, Step, Unnest, Where
from temporal.query.strategies import choose_strategy
from temporal.query.terms import LIFETIME, Term
from temporal.query.window_node import Window


def resolve(plan: Node, repository: udm.Repository | None) -> Node:
    resolved = replace_all(plan, ModuleRef, functools.cache(lambda ref: ref.resolved(repository)))
    resolved = bottom_up(resolved, _with_lifetimes)
    for each in resolved.walk():
        _check_tables(each)
        if isinstance(each, Window):
            each.check_modules()
        for aggregate in each.aggregated if isinstance(each, Figures | WindowJoin) else ():
            if aggregate.uda:
                require_kind(aggregate.uda, is_udo=False)
    if resolved.is_static:
        raise QueryError("A table has no time, so it cannot be a query's result. Join a stream with it.")
    return resolved


def prepare(resolved: Node, emit: str, *, optimize: bool, pinned: frozenset[str] = frozenset()) -> Node:
    """The filters whose text is in `pinned` stay behind the operators that have state."""
    implied = _compute_arguments, _split_episodes, _compute_previous
    plan = functools.reduce(bottom_up, implied, with_row_numbers(_expecting_fields(resolved)))
    if optimize:
        plan = _prune(bottom_up(plan, lambda each: _push_filters(each, pinned)))
        plan = bottom_up(bottom_up(plan, _fuse), lambda each: _with_strategy(each, emit))
        plan = _without_early_results(plan) if emit == "final" else plan
    return bottom_up(plan, lambda each: _hold_ends(each, emit))


def _expecting_fields(plan: Node) -> Node:
    """Tells each `unnest` which columns are read after it."""
    done: dict[Node, Node] = {}
    for each in plan.walk():
        done[each] = new = each.with_inputs(*(done[upstream] for upstream in each.inputs))
        if isinstance(new, Transform) and isinstance(step := new.steps[-1], Unnest):
            step = attrs.evolve(step, read=step.read | named_after(each, plan))
            done[each] = attrs.evolve(new, steps=(*new.steps[:-1], step))
    return done[plan]


def _with_lifetimes(each: Node) -> Node:
    """A scan is written over points, since a name does not tell whether its module is time-sensitive."""
    if isinstance(each, Scan) and not each.timed and isinstance(each.module.module, udm.TimeSensitiveScan):
        return attrs.evolve(each, input=each.input.inputs[0], timed=True)
    return each


def _check_tables(each: Node) -> None:
    if isinstance(each, Join) and each.keeps_right and each.right.is_static:
        raise QueryError(
            f"A table has no time, so its rows cannot come out alone in a {each.how} join. Use how='left'."
        )
    for port, upstream in enumerate(each.inputs):
        if upstream.is_static and not (isinstance(each, Transform) or (type(each) is Join and port == 1)):
            raise QueryError(
                "A table has no time, so apart from where, select and the like it can only be the right side of a "
                "join(). For rows that have times, use a source such as tp.points or tp.edges."
            )


def _compute_arguments(each: Node) -> Node:
    """Computes the arguments of aggregates and figures ahead: once for each event, however many windows that is in."""
    if not isinstance(each, Window | Figures | WindowJoin):
        return each
    computed = tuple((name, term) for term, name in each.argument_columns.items() if name not in term.reads)
    *others, members = each.inputs
    return each.with_inputs(*others, Transform(members, (Project(computed, keeps_others=True),))) if computed else each


def _split_episodes(each: Node) -> Node:
    if isinstance(each, Window | Scan | Match | Figures) and each.expire is not None:
        return attrs.evolve(each, input=Episodes(each.input, each.keys, each.expire), keys=(*each.keys, EPISODE))
    return each


def _compute_previous(each: Node) -> Node:
    if not (isinstance(each, Window) and each.pattern):
        return each
    pattern, columns = each.pattern.with_previous_columns()
    if not columns:
        return each
    previous = Previous(each.input, each.keys, columns, each.expire, each.order_by)
    return attrs.evolve(each, input=previous, pattern=pattern, order_by=RANK)


def _hold_ends(each: Node, emit: str) -> Node:
    if isinstance(each, Unary) and each.reads_end and each.input.traits(emit).ends_move:
        return each.with_inputs(HoldEnds(each.input))
    return each


def _with_strategy(each: Node, emit: str) -> Node:
    if not isinstance(each, Window):
        return each
    choice = choose_strategy(each, emit)
    return attrs.evolve(
        each, strategy=choice.strategy, input=Slices.under(each, emit) if choice.strategy != "indexed" else each.input
    )


def _without_early_results(last: Node) -> Node:
    """Has a last snapshot window wait for final results, since the barrier would withhold early ones."""
    if isinstance(last, Transform) and not last.reads_end and all(isinstance(step, Project) for step in last.steps):
        return last.with_inputs(_without_early_results(last.input))
    return attrs.evolve(last, waits=True) if isinstance(last, Window) and last.strategy == "swept" else last


def _push_filters(each: Node, pinned: frozenset[str]) -> Node:
    if isinstance(each, Transform) and isinstance(each.steps[0], Where):
        condition = each.steps[0].condition
        return _filtered(each.input, condition, is_pinned=bool(pinned) and text_of(condition) in pinned)
    return each


def _filtered(plan: Node, condition: Term, *, is_pinned: bool) -> Node:
    """`plan.where(condition)`, with the filter as early as it can go. Each transform still has one step."""
    if condition.reads and not condition.reads & LIFETIME:
        if isinstance(plan, Transform):
            origins = {name: plan.steps[0].input_name(name) for name in condition.reads}
            names = {name: origin for name, origin in origins.items() if origin and origin not in LIFETIME}
            if len(names) == len(origins):
                return plan.with_inputs(_filtered(plan.input, condition.renamed(names), is_pinned=is_pinned))
        elif plan.passes(condition) and not (is_pinned and isinstance(plan, Keyed)):
            return plan.with_inputs(*(_filtered(upstream, condition, is_pinned=is_pinned) for upstream in plan.inputs))
    return Transform(plan, (Where(condition),))


def _fuse(each: Node) -> Node:
    # A filter that runs before `_end` is read spares the CTI the wait for the events that it drops.
    if not (isinstance(each, Transform) and isinstance(each.input, Transform)):
        return each
    if each.reads_end and not each.input.reads_end:
        return each
    return Transform(each.input.input, each.input.steps + each.steps)


def _prune(plan: Node) -> Node:
    """Drops the columns and the expressions that nothing reads. A shared node serves all its readers."""
    order = list(plan.walk())
    needed: dict[Node, Needed] = {plan: None}
    steps: dict[Node, Step | None] = {}
    for each in reversed(order):
        if isinstance(each, Transform):
            steps[each], from_input = each.steps[0].pruned(needed[each])
            from_inputs: tuple[Needed, ...] = (from_input,)
        else:
            from_inputs = each.needs(needed[each])
        for upstream, names in zip(each.inputs, from_inputs, strict=True):
            known = needed.get(upstream, frozenset())
            needed[upstream] = None if known is None or names is None else known | names

    done: dict[Node, Node] = {}
    numbered = {each.input for each in order if isinstance(each, NumberRows)}
    for each in order:
        inputs, names = [done[upstream] for upstream in each.inputs], needed[each]
        if isinstance(each, Transform):
            step = steps[each]
            done[each] = Transform(inputs[0], (step,)) if step else inputs[0]
        elif isinstance(each, Source | NumberRows) and names is not None and each not in numbered:
            done[each] = Transform(each, (Prune(tuple(sorted(names))),))
        else:
            done[each] = (each if names is None else each.narrowed(names)).with_inputs(*inputs)
    return done[plan]
