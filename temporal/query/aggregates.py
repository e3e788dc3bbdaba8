"""An aggregate as a plan holds it, and what the planner knows of each."""

from collections.abc import Collection

import attrs

import udm
import udm.modules
from temporal.model.errors import QueryError
from temporal.model.time import BEGINNING
from temporal.query.modules import ModuleRef
from temporal.query.terms import Builtin, Literal, Term

_ORDERED = frozenset({"first", "last", "arg_min", "arg_max", "collect"})


@attrs.frozen
class Aggregate:
    """One column of a window's result."""

    function: str
    arguments: tuple[Term, ...] = ()
    quantile: float | None = None
    uda: ModuleRef | None = None
    as_tuples: bool = False
    since: int = BEGINNING
    """Set if an edit added it: it is null for a window with a member from before the edit, or that starts earlier."""
    has_marker: bool = False
    """Its last argument is not for the module. It is null for the events that the module is not to see."""

    def where(self, condition: Term) -> "Aggregate":
        """Over the events for which a condition holds. The others' arguments become null, and are not computed."""

        def masked(term: Term) -> Term:
            return Builtin((condition, term, Literal(None)), "when")

        skips_nulls = bool(self.arguments) and not self.as_tuples
        if skips_nulls or self.has_marker:
            return attrs.evolve(self, arguments=tuple(map(masked, self.arguments)))
        arguments = tuple(map(masked, (*self.arguments, Literal(True))))
        return attrs.evolve(self, arguments=arguments, has_marker=self.uda is not None)

    phase: str = "whole"
    """Across a shuffle, a mergeable module gives its states in the "partial" phase, and takes them in the "final"."""

    @property
    def takes_payloads(self) -> bool:
        return self.uda is not None and len(self.arguments) == self.has_marker

    @property
    def needs_events(self) -> bool:
        """Whether a window's result cannot be put together from those of its slices."""
        if self.uda is None:
            # A slice of `collect` would be its events, with every column that orders them, so it would save nothing.
            return self.function == "collect"
        return not isinstance(self.uda.module, udm.AlgebraicUDA | udm.MergeableUDA)

    @property
    def is_mergeable(self) -> bool:
        return self.uda is not None and isinstance(self.uda.module, udm.MergeableUDA)

    @property
    def has_running_total(self) -> bool:
        """Whether a partial result stands for its events without keeping their values."""
        return not self.needs_events and self.function not in ("median", "quantile", "count_distinct")

    @property
    def is_commutative(self) -> bool:
        """Whether partial results combine in any order."""
        return self.uda is None or self.uda.module.commutative

    @property
    def fraction(self) -> float:
        """Where a median or a quantile lies among the values."""
        return 0.5 if self.quantile is None else self.quantile

    @property
    def needs_order(self) -> bool:
        return needs_order(self.uda) if self.uda else self.function in _ORDERED

    def __str__(self) -> str:
        if self.uda:
            return f"{self.phase} " * (self.phase != "whole") + self.uda.show(*self.arguments)
        parts = self.arguments if self.quantile is None else (*self.arguments, self.quantile)
        return f"{self.function}({', '.join(map(str, parts))})"


@attrs.frozen
class Aggregated(Term):
    """What the functions of `temporal.agg` make. In a pattern it covers one `variable`'s events, or else all."""

    aggregate: Aggregate
    variable: str | None = None

    @property
    def arguments(self) -> tuple[Term, ...]:
        return self.aggregate.arguments

    def __str__(self) -> str:
        return f"{self.aggregate} of {self.variable}" if self.variable else str(self.aggregate)


def are_invertible(aggregates: Collection[Aggregate]) -> bool:
    """Whether values can be taken out of all their partial results. Counts can, but gain nothing by it alone."""
    modules = [each.uda.module for each in aggregates if each.uda]
    are_exact = all(isinstance(each, udm.AlgebraicUDA) and each.exact_invert for each in modules)
    return bool(modules) and are_exact and all(each.uda or each.function == "count" for each in aggregates)


def require_kind(reference: ModuleRef, *, is_udo: bool) -> None:
    if not isinstance(reference.module, udm.modules.Operator if is_udo else udm.modules.Aggregate):
        raise QueryError(
            f"Module {reference.name!r} is not a {'UDO' if is_udo else 'UDA'}. A UDA goes in "
            "aggregate(x=agg.call(...)), a UDO in apply(...), and a function in tp.call(...)."
        )


def needs_order(reference: ModuleRef) -> bool:
    return not (reference.module.commutative or reference.module.incremental)
