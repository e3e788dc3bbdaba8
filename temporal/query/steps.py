"""Steps that change payloads or drop events, and leave lifetimes alone. A `Transform` node runs several."""

from typing import ClassVar, TypeAlias

import attrs

from temporal.model.columns import HIDDEN, visible
from temporal.query.terms import LIFETIME, Column, Term

Needed: TypeAlias = frozenset[str] | None
"""The columns that someone downstream reads. None is all of them."""


def plus(needed: Needed, *more: frozenset[str]) -> Needed:
    return None if needed is None else needed.union(*more) - LIFETIME


@attrs.frozen
class Step:
    drops_events: ClassVar[bool] = False

    @property
    def terms(self) -> tuple[Term, ...]:
        return ()

    def pruned(self, needed: Needed) -> tuple["Step | None", Needed]:
        """The step without the work that nobody reads, and what that needs of its input."""
        raise NotImplementedError

    def copied_from(self, name: str) -> str | None:
        """The input column that an output column is a copy of."""
        raise NotImplementedError

    def input_name(self, name: str) -> str | None:
        """As `copied_from`, if a filter on the column may run before this step.

        No filter may overtake a step that drops events, since that step may guard it.
        """
        return None if self.drops_events else self.copied_from(name)


@attrs.frozen
class Where(Step):
    condition: Term
    unread: frozenset[str] = frozenset()
    """Set by the optimizer: the columns that only the condition needs, which are not passed on."""

    drops_events: ClassVar[bool] = True

    @property
    def terms(self) -> tuple[Term, ...]:
        return (self.condition,)

    def pruned(self, needed: Needed) -> tuple[Step | None, Needed]:
        unread = frozenset[str]() if needed is None else self.condition.reads - needed
        return Where(self.condition, unread), plus(needed, self.condition.reads)

    def copied_from(self, name: str) -> str | None:
        return name

    def __str__(self) -> str:
        return f"where {self.condition}"


@attrs.frozen
class Project(Step):
    """`with_columns` if it keeps the other columns, else `select`."""

    columns: tuple[tuple[str, Term], ...]
    keeps_others: bool

    @property
    def terms(self) -> tuple[Term, ...]:
        return tuple(term for _, term in self.columns)

    def pruned(self, needed: Needed) -> tuple[Step | None, Needed]:
        used = tuple((name, term) for name, term in self.columns if needed is None or name in needed)
        step = Project(used, self.keeps_others)
        if self.keeps_others:
            passed = None if needed is None else needed - {name for name, _ in used}
        else:
            passed = frozenset[str]()
        return step if used or not self.keeps_others else None, plus(passed, *(t.reads for t in step.terms))

    def copied_from(self, name: str) -> str | None:
        term = dict(self.columns).get(name, Column(name))
        return term.name if isinstance(term, Column) else None

    def __str__(self) -> str:
        parts = [
            str(term) if term == Column(name) or name.startswith(HIDDEN) else f"{name}={term}"
            for name, term in self.columns
        ]
        is_planned = any(name.startswith(HIDDEN) for name, _ in self.columns)
        verb = "compute" if is_planned else "with_columns" if self.keeps_others else "select"
        return f"{verb} {', '.join(parts)}"


@attrs.frozen
class Rename(Step):
    names: tuple[tuple[str, str], ...]

    def pruned(self, needed: Needed) -> tuple[Step | None, Needed]:
        if needed is None:
            return self, None
        return Project(tuple((name, Column(self._old(name))) for name in sorted(needed)), False).pruned(needed)

    def copied_from(self, name: str) -> str | None:
        return self._old(name)

    def _old(self, name: str) -> str:
        return next((old for old, new in self.names if new == name), name)

    def __str__(self) -> str:
        return f"rename {', '.join(f'{old} to {new}' for old, new in self.names)}"


@attrs.frozen
class Drop(Step):
    names: tuple[str, ...]

    def pruned(self, needed: Needed) -> tuple[Step | None, Needed]:
        if not visible(self.names):  # later steps would pass the planner's columns on unasked
            return self, plus(needed, frozenset(self.names))
        return self if needed is None else None, needed

    def copied_from(self, name: str) -> str | None:
        return name

    def __str__(self) -> str:
        return f"drop {', '.join(name.removeprefix(HIDDEN) for name in self.names)}"


@attrs.frozen
class Explode(Step):
    name: str

    drops_events: ClassVar[bool] = True  # those with an empty list

    def pruned(self, needed: Needed) -> tuple[Step | None, Needed]:
        return self, plus(needed, frozenset({self.name}))

    def copied_from(self, name: str) -> str | None:
        return None if name == self.name else name

    def __str__(self) -> str:
        return f"explode {self.name}"


@attrs.frozen
class Unnest(Step):
    """A plan does not know the fields' names, so any later column may be one, and any earlier one may clash."""

    name: str
    prefix: str = ""
    read: frozenset[str] = attrs.field(default=frozenset(), metadata={"shapes_state": False})
    """Set by the optimizer: the columns that are read later. They are its fields while it has only held nulls."""

    def pruned(self, needed: Needed) -> tuple[Step | None, Needed]:
        return self, None

    def copied_from(self, name: str) -> str | None:
        return None

    def __str__(self) -> str:
        return f"unnest {self.name}" + (f" as {self.prefix}*" if self.prefix else "")


@attrs.frozen
class Prune(Step):
    """The optimizer's own step: it keeps those of these columns that there are."""

    names: tuple[str, ...]

    def __str__(self) -> str:
        return f"pruned to [{', '.join(self.names)}]"
