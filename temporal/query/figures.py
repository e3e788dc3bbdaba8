"""The plan nodes that give each event figures, and how a step that holds figures becomes such nodes.

with_columns(step=col("v") - col("v").lag())    is    Figures(#0=lag(v)) -> step = v - #0 -> drop #0
"""

from typing import ClassVar

import attrs

from temporal.model.columns import HIDDEN
from temporal.model.errors import QueryError
from temporal.model.time import Duration
from temporal.query.aggregates import Aggregate
from temporal.query.binary import Correlation
from temporal.query.figure_terms import Figure, Over, Shifted, TieRank
from temporal.query.nodes import Keyed, Node, Revisions, Traits, Transform, replace_all
from temporal.query.steps import Drop, Needed, Step, plus
from temporal.query.terms import Alias, Term, argument_columns

FIGURE = f"{HIDDEN}figure "
"""The prefix of the columns that hold figures until the step that asked for them has run."""
_RANK = f"{FIGURE}rank"


@attrs.frozen(cache_hash=True)
class Figures(Keyed):
    """Adds a column for each figure. Their arguments hold no further figures."""

    figures: tuple[tuple[str, Figure], ...]
    expire: Duration | None = None
    order_by: str | None = None

    speculates: ClassVar[bool] = True
    takes_key_ctis: ClassVar[bool] = True

    @property
    def aggregated(self) -> list[Aggregate]:
        return [figure.aggregate for _, figure in self.figures if isinstance(figure, Over)]

    @property
    def argument_columns(self) -> dict[Term, str]:
        return argument_columns(term for _, figure in self.figures for term in figure.arguments)

    @property
    def needs_order(self) -> bool:
        return any(figure.needs_order for _, figure in self.figures)

    @property
    def lead(self) -> int:
        """How many later events an event's figures depend on."""
        return max([0, *(figure.by for _, figure in self.figures if isinstance(figure, Shifted))])

    @property
    def reaches_back(self) -> list[Duration] | None:
        """The lengths of time that its figures look back, or None if one depends on events of any age."""
        past = [figure for _, figure in self.figures if not isinstance(figure, TieRank)]
        past = [figure for figure in past if not (isinstance(figure, Shifted) and figure.by > 0)]
        lengths = [figure.length for figure in past if isinstance(figure, Over) and figure.length]
        return lengths if len(lengths) == len(past) else None

    @property
    def reads_end(self) -> bool:
        return any(each.uda and each.uda.module.time_sensitive for each in self.aggregated)

    def traits(self, emit: str) -> Traits:
        return _with_figures(self.input.traits(emit), emit)

    def needs(self, needed: Needed) -> tuple[Needed, ...]:
        return (None,)  # the whole row settles a tie

    def notes(self) -> list[str]:
        """What `explain` says under it."""
        so_far = [each for _, each in self.figures if isinstance(each, Over) and not (each.rows or each.length)]
        notes = [f"{each} keeps every event of a key" for each in so_far if not each.aggregate.has_running_total]
        if self.expire is None and self.lead:
            notes.append("a key's last events wait for their lead, and hold the CTI; group_by(..., expire=) ends that")
        if self.expire is None and self.reaches_back is None:
            notes.append("keeps the state of every key; group_by(..., expire=) frees idle ones")
        return notes

    def __str__(self) -> str:
        return f"figures {', '.join(str(figure) for _, figure in self.figures)}{self.grouping}"


@attrs.frozen(cache_hash=True)
class WindowJoin(Correlation):
    """Gives each left event aggregates of the right events that start from `before` it to `after` it."""

    before: Duration
    after: Duration
    closed: str
    figures: tuple[tuple[str, Aggregate], ...] = ()

    speculates: ClassVar[bool] = True
    takes_key_ctis: ClassVar[bool] = True

    @property
    def aggregated(self) -> list[Aggregate]:
        return [aggregate for _, aggregate in self.figures]

    @property
    def argument_columns(self) -> dict[Term, str]:
        return argument_columns(term for each in self.aggregated for term in each.arguments)

    @property
    def needs_order(self) -> bool:
        return any(each.needs_order for each in self.aggregated)

    @property
    def reads_whole_rows(self) -> bool:
        """Whether it needs more of the right events than the aggregates' arguments."""
        return self.needs_order or any(each.takes_payloads for each in self.aggregated)

    def traits(self, emit: str) -> Traits:
        return _with_figures(self.left.traits(emit), emit)

    def needs(self, needed: Needed) -> tuple[Needed, ...]:
        named = frozenset({*self.right_keys, *self.argument_columns.values()})
        return None, None if self.reads_whole_rows else plus(named)

    def __str__(self) -> str:
        results = ", ".join(f"{name}={aggregate}" for name, aggregate in self.figures)
        return f"window_join(before={self.before}, after={self.after}, closed={self.closed}){self.matching}: {results}"


def _with_figures(events: Traits, emit: str) -> Traits:
    """Final output waits until an event's figures are settled, so that only its end can still change."""
    if events.settles_by_end:
        return events
    return attrs.evolve(events, revisions=Revisions.NONE if emit == "final" else Revisions.DELETIONS)


def with_step(plan: Node, step: Step, keys: tuple[str, ...], expire: Duration | None) -> Node:
    """The plan after a step. Its figures are computed ahead of it: all at once, or once for each depth of nesting."""
    figures = [figure for term in step.terms for figure in _all_figures(term)]
    if not figures:
        return Transform(plan, (step,))
    orders = sorted({figure.order_by for figure in figures if figure.order_by})
    if len(orders) > 1:
        raise QueryError(
            f"The figures of one step share one order, so they cannot have both order_by={orders[0]!r} and "
            f"{orders[1]!r}. Give each a with_columns of its own."
        )
    order_by, names = min(orders, default=None), dict[Figure, str]()

    def computed(figure: Figure) -> Term:
        if figure in names:
            return Alias(names[figure], str(figure))
        fields = attrs.asdict(figure, recurse=False)
        return attrs.evolve(figure, **{name: replace_all(part, Figure, computed) for name, part in fields.items()})

    while figures:
        innermost = dict.fromkeys(each for each in figures if len(_all_figures(each)) == 1)
        stage = {figure: f"{FIGURE}{len(names) + number}" for number, figure in enumerate(innermost)}
        names |= stage
        step = replace_all(step, Figure, computed)
        figures = [figure for term in step.terms for figure in _all_figures(term)]
        columns = [(name, figure) for figure, name in stage.items()] + [(_RANK, TieRank())] * bool(figures)
        plan = Figures(plan, keys, tuple(columns), expire, order_by)
        order_by = _RANK if figures else order_by
    added = (*names.values(), *[_RANK] * (order_by == _RANK))
    return Transform(Transform(plan, (step,)), (Drop(added),))


def _all_figures(term: Term) -> list[Figure]:
    found = [figure for argument in term.arguments for figure in _all_figures(argument)]
    return [*found, term] if isinstance(term, Figure) else found
