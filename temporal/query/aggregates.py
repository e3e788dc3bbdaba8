"""An aggregate as a plan holds it, and what the planner knows of each."""

import attrs

import udm
from temporal.query.modules import ModuleRef
from temporal.query.terms import Term

_ORDERED = frozenset({"first", "last", "arg_min", "arg_max", "collect"})


@attrs.frozen
class Aggregate:
    """One column of a window's result. The functions of `temporal.agg` make these."""

    function: str
    arguments: tuple[Term, ...] = ()
    quantile: float | None = None
    uda: ModuleRef | None = None
    as_tuples: bool = False

    @property
    def takes_payloads(self) -> bool:
        return self.uda is not None and not self.arguments

    @property
    def combines(self) -> bool:
        """Whether a window's result can be put together, in any order, from those of its slices."""
        if self.uda:
            return isinstance(self.uda.module, udm.AlgebraicUDA) and self.uda.module.commutative
        # A slice of `collect` would be its events, with every column that orders them, so it would save nothing.
        return self.function != "collect"

    @property
    def fraction(self) -> float:
        """Where a median or a quantile lies among the values."""
        return 0.5 if self.quantile is None else self.quantile

    @property
    def needs_order(self) -> bool:
        return needs_order(self.uda) if self.uda else self.function in _ORDERED

    def __str__(self) -> str:
        if self.uda:
            return self.uda.show(*self.arguments)
        parts = self.arguments if self.quantile is None else (*self.arguments, self.quantile)
        return f"{self.function}({', '.join(map(str, parts))})"


def needs_order(reference: ModuleRef) -> bool:
    return not (reference.module.commutative or reference.module.incremental)
