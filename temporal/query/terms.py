"""The tree behind an expression. Unlike `Expr`, whose `==` builds a comparison, terms compare by value."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

import attrs

from temporal.model.columns import HIDDEN
from temporal.query.modules import ModuleRef, stable_text

LIFETIME = frozenset({"_start", "_end"})
_Kind = TypeVar("_Kind", bound="Term")


@attrs.frozen
class Term:
    @property
    def arguments(self) -> tuple["Term", ...]:
        return ()

    @property
    def reads(self) -> frozenset[str]:
        """The columns that it reads, `_start` and `_end` among them."""
        return frozenset().union(*(argument.reads for argument in self.arguments))

    @property
    def calls_user_code(self) -> bool:
        return any(argument.calls_user_code for argument in self.arguments)

    def renamed(self, names: Mapping[str, str]) -> "Term":
        return self

    def outermost(self, kind: type[_Kind] | tuple[type[_Kind], ...]) -> Iterator[_Kind]:
        """Its parts of this kind that lie in no other such part."""
        if isinstance(self, kind):
            yield self
        else:
            for argument in self.arguments:
                yield from argument.outermost(kind)


@attrs.frozen
class Column(Term):
    name: str

    @property
    def reads(self) -> frozenset[str]:
        return frozenset({self.name})

    def renamed(self, names: Mapping[str, str]) -> Term:
        return Column(names.get(self.name, self.name))

    def __str__(self) -> str:
        return self.name


@attrs.frozen
class Alias(Column):
    """A hidden column that holds the value of what the query wrote."""

    written: str

    def __str__(self) -> str:
        return self.written


@attrs.frozen
class Literal(Term):
    # By text, so that 1, 1.0 and True differ and NaN equals itself.
    value: Any = attrs.field(eq=repr)

    def __str__(self) -> str:
        return repr(self.value)


@attrs.frozen
class Compound(Term):
    operands: tuple[Term, ...]

    @property
    def arguments(self) -> tuple[Term, ...]:
        return self.operands

    def renamed(self, names: Mapping[str, str]) -> Term:
        return attrs.evolve(self, operands=tuple(operand.renamed(names) for operand in self.operands))


@attrs.frozen
class Builtin(Compound):
    """A built-in function or operator. `options` are constants that follow its operands."""

    function: str
    options: tuple[Any, ...] = attrs.field(default=(), eq=repr)

    def __str__(self) -> str:
        if self.function[0].isalpha():
            parts = [*map(str, self.operands), *map(_option_text, self.options)]
            return f"{self.function}({', '.join(parts)})"
        return f"({f' {self.function} '.join(map(str, self.operands))})"


@attrs.frozen
class UserFunction(Compound):
    function: ModuleRef
    is_condition: bool = attrs.field(default=False, metadata={"shapes_state": False})
    """Whether it stands where true or false is wanted, which is then its type unless it tells another."""

    @property
    def calls_user_code(self) -> bool:
        return True

    def __str__(self) -> str:
        return self.function.show(*self.operands)


@attrs.frozen
class PreviousValue(Compound):
    def __str__(self) -> str:
        return f"prev({self.operands[0]})"


@attrs.frozen
class Reference(Compound):
    variable: str

    def __str__(self) -> str:
        return f"ref({self.variable}, {self.operands[0]})"


def as_condition(term: Term) -> Term:
    """Marks the calls whose results the term gives as its own. Those under `&`, `|` and `~` are marked already."""
    if isinstance(term, UserFunction):
        return attrs.evolve(term, is_condition=True)
    passes_on = isinstance(term, Builtin) and term.function in ("fill_null", "when")
    if isinstance(term, Compound) and (passes_on or isinstance(term, PreviousValue | Reference)):
        return attrs.evolve(term, operands=tuple(map(as_condition, term.operands)))
    return term


def argument_columns(arguments: Iterable[Term]) -> dict[Term, str]:
    """Where an operator finds each of its arguments. The planner computes those that are not plain columns."""
    return {
        term: term.name if isinstance(term, Column) and term.name not in LIFETIME else f"{HIDDEN}{number}"
        for number, term in enumerate(dict.fromkeys(arguments))
    }


def _option_text(option: object) -> str:
    return stable_text(option) if isinstance(option, str | tuple) else str(option)
