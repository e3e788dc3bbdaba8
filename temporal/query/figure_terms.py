"""Figures: the terms whose value for an event depends on the other events of its group."""

import math
import numbers
import re
from typing import Any, get_args

import attrs
import numpy as np

from temporal.model.errors import QueryError, require_choice
from temporal.model.time import Duration
from temporal.query.aggregates import Aggregate, Aggregated
from temporal.query.nodes import replace_all
from temporal.query.terms import Term
from temporal.typing import Closed


@attrs.frozen
class Figure(Term):
    order_by: str | None = attrs.field(default=None, kw_only=True)

    @property
    def needs_order(self) -> bool:
        """Whether the order of events with one start can show in it."""
        return True


@attrs.frozen
class _OfOperand(Figure):
    operand: Term

    @property
    def arguments(self) -> tuple[Term, ...]:
        return (self.operand,)


@attrs.frozen
class Shifted(_OfOperand):
    """The operand of the event that is `by` places later, or earlier if that is negative."""

    by: int

    def __str__(self) -> str:
        return f"{'lead' if self.by > 0 else 'lag'}({self.operand}, {abs(self.by)})"


@attrs.frozen
class Smoothed(_OfOperand):
    """An exponentially weighted mean, which decays by `alpha` for each event or else with time."""

    alpha: float | None = None
    half_life: Duration | None = None

    def __str__(self) -> str:
        decay = f"half_life={self.half_life}" if self.half_life else f"alpha={self.alpha:g}"
        return f"ewm_mean({self.operand}, {decay})"


@attrs.frozen
class Over(Figure):
    """An aggregate over the last `rows` events, over those of the last `length` of time, or else over all so far."""

    aggregate: Aggregate
    rows: int | None = None
    length: Duration | None = None
    closed: str = "right"

    @property
    def arguments(self) -> tuple[Term, ...]:
        return self.aggregate.arguments

    @property
    def needs_order(self) -> bool:
        return self.length is None or self.aggregate.needs_order

    def __str__(self) -> str:
        size = [f"Rows({self.rows})"] if self.rows else [str(self.length)] if self.length else []
        closed = [] if self.closed == "right" else [f"closed={self.closed!r}"]
        return f"{self.aggregate}.over({', '.join(size + closed)})"


@attrs.frozen
class TieRank(Figure):
    """An event's place among those of its group with its start. It hands event order on to nested figures."""

    def __str__(self) -> str:
        return "the order of ties"


def smoothed(operand: Term, alpha: Any, half_life: Any, order_by: str | None) -> Smoothed:
    """Reads the arguments of `ewm_mean`."""
    if (alpha is None) == (half_life is None):
        raise QueryError("ewm_mean takes either alpha= or half_life=, such as alpha=0.1 or half_life='5m'.")
    if _is_number(half_life):
        if not 0 < half_life < math.inf:
            raise QueryError(f"ewm_mean's half_life must be positive, not {half_life!r}.")
        alpha = -math.expm1(-math.log(2) / half_life)
    elif half_life is not None:
        is_ticks = isinstance(half_life, str) and re.fullmatch(r"[0-9]+i", half_life)
        length = Duration.of(int(half_life[:-1]) if is_ticks else half_life, "ewm_mean's half_life", least=1)
        return Smoothed(operand, half_life=length, order_by=order_by)
    if not (_is_number(alpha) and 0 < alpha <= 1):
        raise QueryError(f"ewm_mean's alpha must be above 0 and at most 1, not {alpha!r}.")
    return Smoothed(operand, float(alpha), order_by=order_by)


def framed(term: Term, rows: int | None, size: Any, closed: str, order_by: str | None) -> Term:
    """Reads the arguments of `over`, and gives them to each aggregate in the term that has none yet."""
    require_choice("closed", closed, get_args(Closed))
    by_key = "Groups go first: group_by(key).with_columns(...)."
    if isinstance(size, list | tuple) or (isinstance(size, str) and size.strip()[:1] not in "-.0123456789"):
        raise QueryError(f"over takes a duration or tp.Rows(n), not {size!r}. {by_key}")
    length = None if size is None else Duration.of(size, "over's size", least=1)

    def over(part: Aggregated | Figure) -> Term:
        return part if isinstance(part, Figure) else Over(part.aggregate, rows, length, closed, order_by=order_by)

    if (result := replace_all(term, (Aggregated, Figure), over)) is term:
        raise QueryError(f"over follows an aggregate, as in agg.sum('x').over(), and {term} is none. {by_key}")
    return result


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool | np.timedelta64)
