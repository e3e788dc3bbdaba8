"""Plan nodes with two inputs."""

from typing import ClassVar

import attrs

from temporal.model.time import ZERO, Duration
from temporal.query.nodes import Node, Revisions, Source, Traits
from temporal.query.steps import Needed
from temporal.query.terms import Term


@attrs.frozen(cache_hash=True)
class Binary(Node):
    left: Node
    right: Node

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.left, self.right

    def with_inputs(self, *inputs: Node) -> Node:
        return attrs.evolve(self, left=inputs[0], right=inputs[1])

    def _either(self, emit: str) -> Traits:
        left, right = self.left.traits(emit), self.right.traits(emit)
        revisions, may_be_open = max(left.revisions, right.revisions), left.may_be_open or right.may_be_open
        return Traits(revisions, may_be_open, left.only_points and right.only_points)


@attrs.frozen(cache_hash=True)
class Union(Binary):
    columns: tuple[str, ...] | None = None
    """Set by the optimizer, if not all are needed."""
    diagonal: bool = False
    """Whether a column that one side lacks is null there."""

    takes_key_ctis: ClassVar[bool] = True

    @property
    def sources(self) -> list[Source]:
        """The sources that it unites as they are, and that must therefore have the same columns."""
        if self.diagonal:
            return []
        united = [source for side in self.inputs if isinstance(side, Union) for source in side.sources]
        return united + [side for side in self.inputs if isinstance(side, Source)]

    @property
    def united_sources(self) -> int:
        return self.left.united_sources + self.right.united_sources

    def traits(self, emit: str) -> Traits:
        return self._either(emit)

    def needs(self, needed: Needed) -> tuple[Needed, ...]:
        return needed, needed

    def narrowed(self, needed: frozenset[str]) -> Node:
        return attrs.evolve(self, columns=tuple(sorted(needed)))

    def passes(self, condition: Term) -> bool:
        return not self.diagonal  # one side may lack a column that it reads

    def __str__(self) -> str:
        return "diagonal union" if self.diagonal else "union"


@attrs.frozen(cache_hash=True)
class Correlation(Binary):
    """A node that matches events by key. The two lists of keys correspond by position."""

    left_keys: tuple[str, ...]
    right_keys: tuple[str, ...]

    @property
    def matching(self) -> str:
        pairs = [a if a == b else f"{a}={b}" for a, b in zip(self.left_keys, self.right_keys, strict=True)]
        return f" on {', '.join(pairs)}" if pairs else ""


@attrs.frozen(cache_hash=True)
class Join(Correlation):
    where: Term | None = None
    how: str = "inner"
    columns: tuple[str, ...] | None = None
    """Set by the optimizer, if not all are needed. Which side has which is known only with the data."""
    versioned: bool = False
    """Set by a restore if earlier rows of its table still serve their events."""

    takes_key_ctis: ClassVar[bool] = True

    @property
    def keeps_right(self) -> bool:
        """Whether a right event comes out where it has no partner."""
        return self.how in ("right", "full")

    @property
    def left_part(self) -> str:
        """The `how` that gives all its other results."""
        return {"right": "inner", "full": "left"}.get(self.how, self.how)

    def traits(self, emit: str) -> Traits:
        is_monotone = self.how == "inner" or self.right.is_static
        revisions = self._either(emit).revisions if is_monotone else Revisions.ANY
        return attrs.evolve(self._either(emit) if self.keeps_right else self.left.traits(emit), revisions=revisions)

    def waits_for_cti(self, emit: str) -> bool:
        """Whether it pairs only the events that start before the CTI, as its revisable inputs have waited for it."""
        if emit != "final" or self.right.is_static or isinstance(self, BandJoin):
            return False
        return self._either(emit).revisions > Revisions.NONE and any(each.speculates for each in self.walk())

    def narrowed(self, needed: frozenset[str]) -> Node:
        return attrs.evolve(self, columns=tuple(sorted(needed)))

    def __str__(self) -> str:
        return f"{self.how} join{self._conditions}"

    @property
    def _conditions(self) -> str:
        pruned = "" if self.columns is None else f", pruned to [{', '.join(self.columns)}]"
        return self.matching + (f" where {self.where}" if self.where else "") + pruned


@attrs.frozen(cache_hash=True)
class BandJoin(Join):
    """A join of two streams of points that lie within a band of time of each other."""

    before: Duration = ZERO
    after: Duration = ZERO
    time: str = "later"

    def traits(self, emit: str) -> Traits:
        revisions = self._either(emit).revisions if self.how == "inner" else Revisions.DELETIONS
        return Traits(min(revisions, Revisions.DELETIONS), only_points=True)

    def __str__(self) -> str:
        band = f"before={self.before}, after={self.after}, time={self.time}"
        return f"{self.how} band_join({band}){self._conditions}"


@attrs.frozen(cache_hash=True)
class AsofJoin(Join):
    """Gives each left event the columns of the nearest right point on one side of its start."""

    tolerance: Duration | None = None
    direction: str = "backward"
    strict: bool = False

    speculates: ClassVar[bool] = True

    def traits(self, emit: str) -> Traits:
        left = self.left.traits(emit)
        return left if emit == "final" else attrs.evolve(left, revisions=max(left.revisions, Revisions.DELETIONS))

    def __str__(self) -> str:
        options = (
            self.direction + ", strict" * self.strict + (f", tolerance={self.tolerance}" if self.tolerance else "")
        )
        return f"{self.how} asof_join({options}){self._conditions}"


@attrs.frozen(cache_hash=True)
class ClipBy(Correlation):
    """Ends each left event at the next point of its key on the right."""

    speculates: ClassVar[bool] = True
    takes_key_ctis: ClassVar[bool] = True

    def traits(self, emit: str) -> Traits:
        return Traits(Revisions.ANY, self.left.traits(emit).may_be_open)

    def needs(self, needed: Needed) -> tuple[Needed, ...]:
        return None if needed is None else needed.union(self.left_keys), frozenset(self.right_keys)

    def __str__(self) -> str:
        return f"clip_by{self.matching}"
