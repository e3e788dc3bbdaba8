"""What a `match` asks for, checked, and the plan nodes that serve it."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, get_args

import attrs

from temporal.model.columns import HIDDEN
from temporal.model.errors import QueryError, require_choice, require_count, suggest, unknown_name
from temporal.model.time import Duration
from temporal.query.aggregates import Aggregated
from temporal.query.expressions import Expr, as_term
from temporal.query.nodes import Keyed, Revisions, Traits, replace_all
from temporal.query.pattern_syntax import Absence, Element, Variable, absences_at_edge, parse
from temporal.query.steps import Needed
from temporal.query.terms import Alias, PreviousValue, Reference, Term, as_condition
from temporal.query.windows import Rows
from temporal.typing import Contiguity, MatchTimestamps

BUDGET = 20_000_000
RANK = f"{HIDDEN}rank"
"""An event's place among those with its start. It tells equal events apart, whose `prev` can differ."""


@attrs.frozen
class Pattern:
    text: str
    contiguity: str
    define: tuple[tuple[str, Term], ...] = ()
    measures: tuple[tuple[str, Term], ...] = ()
    within: Duration | Rows | None = None
    each: tuple[str, ...] = ()
    consume: tuple[str, ...] = ()
    at_end: bool = False
    budget: int = attrs.field(default=BUDGET, metadata={"shapes_state": False})

    @classmethod
    def of(
        cls,
        text: str,
        define: Mapping[str, Any] | None,
        measures: Mapping[str, Any] | None,
        within: Any,
        contiguity: str | None,
        each: str | Iterable[str] | None,
        consume: str | Iterable[str],
        timestamps: str | None,
        budget: int,
    ) -> "Pattern":
        """Checks the arguments of `match`."""
        if not isinstance(text, str):
            raise QueryError(f"A pattern is text, such as 'a b+ c', not {text!r}.")
        bound, absent = _names(parse(text), Variable), _names(parse(text), Absence)
        if contiguity is None:
            raise QueryError(
                "match needs contiguity=: 'strict' if the events of a match follow each other directly, or 'skip' "
                "if others may lie between. It has no default, because the wrong one silently finds nothing."
            )
        require_choice("contiguity", contiguity, get_args(Contiguity))
        if timestamps is not None:
            require_choice("timestamps", timestamps, get_args(MatchTimestamps))
        require_count(budget, "A pattern's budget")
        if isinstance(consume, str):
            if consume not in ("all", "none"):
                raise QueryError(f"consume={consume!r} is not 'all', 'none' or a list of variables, such as ['b'].")
            consume = bound if consume == "all" else ()
        chosen = _variables("each", [each] if isinstance(each, str) else each or (), bound)
        if chosen and contiguity == "strict":
            raise QueryError("each= needs contiguity='skip', since under 'strict' a variable is offered one event.")
        conditions = {name: as_condition(term) for name, term in _terms("define", define, bound + absent).items()}
        for name in conditions.keys() - {*bound, *absent}:
            raise QueryError(f"define has {name!r}, which the pattern {text!r} does not use.{suggest(name, bound)}")
        return cls(
            text,
            contiguity,
            tuple(sorted(conditions.items())),
            tuple(_terms("measures", measures, bound + absent).items()),
            _extent(within),
            chosen,
            _variables("consume", consume, bound),
            timestamps == "end",
            int(budget),
        )

    @property
    def tree(self) -> Element:
        return parse(self.text)

    @property
    def ends_in_absence(self) -> bool:
        return bool(absences_at_edge(self.tree, last=True))

    @property
    def terms(self) -> list[Term]:
        return [term for _, term in (*self.define, *self.measures)]

    @property
    def reads_end(self) -> bool:
        return any("_end" in term.reads for term in self.terms)

    @property
    def reads_previous(self) -> bool:
        return any(any(term.outermost(PreviousValue)) for term in self.terms)

    def columns_among(self, names: list[str]) -> list[str]:
        """Those that its conditions and measures read."""
        if any(part.aggregate.takes_payloads for term in self.terms for part in term.outermost(Aggregated)):
            return names
        return [name for name in names if any(name in term.reads for term in self.terms)]

    def with_previous_columns(self) -> tuple["Pattern", tuple[tuple[str, Term], ...]]:
        """The pattern with a column in the place of each `prev`, and what those columns hold."""
        terms = dict.fromkeys(found for term in self.terms for found in term.outermost(PreviousValue))
        names = {term: f"{HIDDEN}previous {number}" for number, term in enumerate(terms)}
        pattern = replace_all(self, PreviousValue, lambda term: Alias(names[term], str(term)))
        return pattern, tuple((name, term) for term, name in names.items())

    def __str__(self) -> str:
        within = f", within {self.within.size} rows" if isinstance(self.within, Rows) else f", within {self.within}"
        each = f", each {' '.join(self.each)}" if self.each else ""
        consume = "all" if len(self.consume) == len(_names(self.tree, Variable)) else " ".join(self.consume) or "none"
        return f"match {self.text!r} ({self.contiguity}{within if self.within else ''}{each}, consume {consume})"

    def notes(self, *, optimized: bool) -> list[str]:
        """What `explain` says under it."""
        notes = [f"{name}: {condition}" for name, condition in self.define]
        if not optimized:
            return [*notes, "search: compiled, one window after another"]
        how = "as speculative versions (SPECTRE)" if self.consume else "side by side, since nothing is consumed"
        return [*notes, f"search: compiled; where a batch takes long, several workers search its windows {how}"]


@attrs.frozen(cache_hash=True)
class Match(Keyed):
    """Each event opens a window. For patterns inside a window spec, see `Window.pattern`."""

    pattern: Pattern
    expire: Duration | None = None
    order_by: str | None = None

    speculates: ClassVar[bool] = True
    takes_key_ctis: ClassVar[bool] = True

    @property
    def reads_end(self) -> bool:
        return self.pattern.reads_end

    def traits(self, emit: str) -> Traits:
        at_end = self.pattern.at_end
        revisions = Revisions.NONE if emit == "final" else Revisions.DELETIONS if at_end else Revisions.ANY
        return Traits(revisions, only_points=at_end)

    def needs(self, needed: Needed) -> tuple[Needed, ...]:
        return (None,)  # the whole row settles a tie

    def __str__(self) -> str:
        return f"{self.pattern}{self.grouping}"


@attrs.frozen(cache_hash=True)
class Previous(Keyed):
    """Planned for `prev` in a window's pattern: gives each event these columns, and its `RANK`."""

    columns: tuple[tuple[str, Term], ...]
    expire: Duration | None = None
    order_by: str | None = None

    takes_key_ctis: ClassVar[bool] = True

    @property
    def reads_end(self) -> bool:
        return True  # a new end can change the order of events that are otherwise equal

    def traits(self, emit: str) -> Traits:
        upstream = self.input.traits(emit)
        return attrs.evolve(upstream, revisions=max(upstream.revisions, Revisions.DELETIONS))

    def needs(self, needed: Needed) -> tuple[Needed, ...]:
        return (None,)

    def __str__(self) -> str:
        return f"compute {', '.join(str(term) for _, term in self.columns)}{self.grouping}"


def _names(tree: Element, kind: type[Variable] | type[Absence]) -> list[str]:
    return list(dict.fromkeys(each.name for each in tree.walk() if isinstance(each, kind)))


def _variables(role: str, names: Iterable[str], known: list[str]) -> tuple[str, ...]:
    if not isinstance(names, Iterable):
        raise QueryError(f"{role} takes a list of variables, not {names!r}.")
    given = list(names)
    for name in given:
        if not isinstance(name, str) or name not in known:
            raise QueryError(f"In {role}=: {unknown_name('variable', name, known)}")
    return tuple(sorted(set(given)))


def _extent(within: Any) -> Duration | Rows | None:
    if isinstance(within, Rows):
        if within != Rows(within.size):
            raise QueryError(f"within takes Rows(n) alone. For {within}, write .window(...).match(...).")
        return within
    return None if within is None else Duration.of(within, "within", least=1)


def _terms(role: str, given: Mapping[str, Any] | None, variables: list[str]) -> dict[str, Term]:
    if not isinstance(given, Mapping | None) or not all(isinstance(name, str) for name in given or {}):
        raise QueryError(f"{role} takes a dict of names and expressions, not {given!r}.")
    terms = {name: as_term(value) for name, value in (given or {}).items()}
    for name, term in terms.items():
        for reference in term.outermost(Reference):
            if reference.variable not in variables:
                raise QueryError(f"In {role}[{name!r}]: {unknown_name('variable', reference.variable, variables)}")
    return {name: replace_all(term, Aggregated, _over_one_variable) for name, term in terms.items()}


def _over_one_variable(term: Aggregated) -> Aggregated:
    variables = {reference.variable for reference in term.outermost(Reference)}
    if len(variables) > 1:
        raise QueryError(f"{term} mixes the variables {sorted(variables)}, but an aggregate covers the events of one.")
    if any(next(argument.outermost(Aggregated), None) for argument in term.arguments):
        raise QueryError(f"{term} has an aggregate inside an aggregate.")
    return Aggregated(
        replace_all(term.aggregate, Reference, lambda each: each.operands[0]), min(variables, default=None)
    )


def prev(column: Expr | str) -> Expr:
    """In `match`: the value of `column`, a name or an expression, for the group's previous event, consumed or not.

    It is null for the group's first event.
    """
    term = as_term(column)
    if isinstance(term, Reference):
        return Expr(Reference((PreviousValue(term.operands),), term.variable))
    return Expr(PreviousValue((_of_one_event(term, "prev"),)))


def ref(variable: str, column: Expr | str) -> Expr:
    """In `match`: the value of `column`, a name or an expression, for the last event bound to `variable`.

    It is null if there is none. Inside an aggregate, it stands for all the events that are bound to the variable.
    """
    if not isinstance(variable, str):
        raise QueryError(f"ref takes a variable's name first, as in ref('a', 'price'), not {variable!r}.")
    return Expr(Reference((_of_one_event(as_term(column), "ref"),), variable))


def _of_one_event(term: Term, function: str) -> Term:
    for part in (*term.outermost(Reference), *term.outermost(Aggregated)):
        raise QueryError(f"{function} takes an expression over one event, so it cannot hold {part}.")
    return term
