"""Plan nodes that relate the events of one stream to each other, without windows."""

from typing import ClassVar, TypeAlias

import attrs

from temporal.model.time import Duration
from temporal.query.modules import ModuleRef
from temporal.query.nodes import Keyed, Revisions, Traits, Unary
from temporal.query.steps import Needed
from temporal.query.terms import Literal, Term
from temporal.query.windows import WindowSpec


@attrs.frozen(cache_hash=True)
class Merge(Unary):
    """Events with equal payloads become one if they touch or, with `same_start`, if they start together."""

    same_start: bool = False

    takes_key_ctis: ClassVar[bool] = True

    def traits(self, emit: str) -> Traits:
        upstream = self.input.traits(emit)
        least = Revisions.DELETIONS if self.same_start else Revisions.ANY
        return Traits(max(upstream.revisions, least), upstream.may_be_open)

    def needs(self, needed: Needed) -> tuple[Needed, ...]:
        return (None,)

    def passes(self, condition: Term) -> bool:
        return not condition.calls_user_code

    def __str__(self) -> str:
        return "distinct" if self.same_start else "merge_adjacent"


@attrs.frozen(cache_hash=True)
class SkipFirst(Unary):
    """Of each event, the part from `duration` after its start."""

    duration: Duration

    takes_key_ctis: ClassVar[bool] = True

    def traits(self, emit: str) -> Traits:
        return self.input.traits(emit)

    def __str__(self) -> str:
        return f"skip the first {self.duration} of each event"


@attrs.frozen(cache_hash=True)
class Ranking(Keyed):
    """A node in which event order, and so the whole row, decides which events give output."""

    speculates: ClassVar[bool] = True

    def traits(self, emit: str) -> Traits:
        upstream = self.input.traits(emit)
        return attrs.evolve(upstream, revisions=max(upstream.revisions, Revisions.DELETIONS))

    def needs(self, needed: Needed) -> tuple[Needed, ...]:
        return (None,)


@attrs.frozen(cache_hash=True)
class DistinctWithin(Ranking):
    within: Duration

    takes_key_ctis: ClassVar[bool] = True

    def __str__(self) -> str:
        return f"distinct{self.grouping} within {self.within}"


@attrs.frozen(cache_hash=True)
class Top(Ranking):
    k: int
    by: Term
    then_by: tuple[Term, ...] = ()
    rank: str | None = None
    """The column that it adds for each event's place."""

    takes_key_ctis: ClassVar[bool] = True

    @property
    def ranking(self) -> tuple[Term, ...]:
        """The terms to rank by, each of which settles the ties of those before it."""
        return self.by, *self.then_by

    @property
    def reads_end(self) -> bool:
        return True  # events compete only with those of the same lifetime

    def __str__(self) -> str:
        return f"top {self.k} of {', '.join(map(str, self.ranking))}{self.grouping}" + (
            f", as {self.rank}" if self.rank else ""
        )


@attrs.frozen(cache_hash=True)
class Scan(Ranking):
    """Folds a scan over each group. Its input is points, unless it is `timed`."""

    module: ModuleRef
    expire: Duration | None = None
    order_by: str | None = None
    timed: bool = False
    """Set once the module is known to be a `udm.TimeSensitiveScan`."""

    @property
    def reads_end(self) -> bool:
        return self.timed

    def traits(self, emit: str) -> Traits:
        return Traits(Revisions.DELETIONS, may_be_open=True) if self.timed else super().traits(emit)

    takes_key_ctis: ClassVar[bool] = True

    def __str__(self) -> str:
        return f"scan {self.module.show()}{self.grouping}"


Filling: TypeAlias = Literal | str | None
"""A constant, `LINEAR`, or None to repeat the last result."""
LINEAR = "linear"


@attrs.frozen(cache_hash=True)
class Fill(Keyed):
    """Fills the gaps among the results of windows of this `spec`. `value` is for the aggregates not in `columns`."""

    spec: WindowSpec
    at_end: bool
    value: Filling
    limit: int | None
    columns: tuple[tuple[str, Filling], ...] = ()

    speculates: ClassVar[bool] = True
    takes_key_ctis: ClassVar[bool] = True

    def traits(self, emit: str) -> Traits:
        return self.input.traits(emit)

    def needs(self, needed: Needed) -> tuple[Needed, ...]:
        return (None,)

    @property
    def given(self) -> list[Filling]:
        return [filling for _, filling in self.columns] or [self.value]

    @property
    def interpolates(self) -> bool:
        return LINEAR in self.given

    def __str__(self) -> str:
        how = ", ".join(f"{name}={each or 'forward'}" for name, each in self.columns) or self.value or "forward"
        return f"fill {how}{self.grouping}" + (f", at most {self.limit}" if self.limit else "")
