"""Reads the text of a pattern.

pattern   = sequence ("|" sequence)*
sequence  = ("!" variable | atom quantifier?)+
atom      = variable | "(" pattern ")" | "PERMUTE" "(" pattern ("," pattern)* ")"
"""

import functools
import re
from collections.abc import Iterator
from typing import NoReturn

import attrs

from temporal.model.errors import QueryError

MAX_NESTING = 40

_TOKEN = re.compile(r"[^\W\d]\w*|\{[^{}]*\}|\S")
_BOUNDS = re.compile(r"\{\s*([0-9]{0,9})\s*(?:(,)\s*([0-9]{0,9})\s*)?\}")
_QUANTIFIERS = {"*": (0, None), "+": (1, None), "?": (0, 1)}


@attrs.frozen
class Element:
    @property
    def parts(self) -> tuple["Element", ...]:
        return ()

    @property
    def shortest(self) -> int:
        """The fewest events that it binds."""
        return sum(part.shortest for part in self.parts)

    def walk(self) -> Iterator["Element"]:
        yield self
        for part in self.parts:
            yield from part.walk()


@attrs.frozen
class Variable(Element):
    name: str

    @property
    def shortest(self) -> int:
        return 1


@attrs.frozen
class Absence(Element):
    name: str
    place: int
    """Where it stands in the text, which tells it from the same absence elsewhere."""


@attrs.frozen
class Composite(Element):
    items: tuple[Element, ...]

    @property
    def parts(self) -> tuple[Element, ...]:
        return self.items


@attrs.frozen
class Succession(Composite):
    pass


@attrs.frozen
class Permutation(Composite):
    pass


@attrs.frozen
class Alternation(Composite):
    @property
    def shortest(self) -> int:
        return min(item.shortest for item in self.items)


@attrs.frozen
class Repetition(Element):
    body: Element
    least: int
    most: int | None
    is_greedy: bool

    @property
    def parts(self) -> tuple[Element, ...]:
        return (self.body,)

    @property
    def shortest(self) -> int:
        return self.least * self.body.shortest


@functools.lru_cache(maxsize=256)
def parse(text: str) -> Element:
    return _Parser(text).whole()


def absences_at_edge(element: Element, *, last: bool) -> list[Absence]:
    """The absences that stand first or last in the pattern, as it is written."""
    if isinstance(element, Absence):
        return [element]
    if not isinstance(element, Succession):
        return [absence for part in element.parts for absence in absences_at_edge(part, last=last)]
    found = []
    for item in reversed(element.items) if last else element.items:
        found += absences_at_edge(item, last=last)
        if any(isinstance(each, Variable) for each in item.walk()):
            break
    return found


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = [(found.group(), found.start()) for found in _TOKEN.finditer(text)] + [("", len(text))]
        self._next = self._depth = 0

    def whole(self) -> Element:
        pattern = self._alternation()
        if self._token:
            self._refuse("this closes no group" if self._token == ")" else f"{self._token!r} does not belong here")
        for absence in absences_at_edge(pattern, last=False):
            self._refuse("a match begins with an event, so an absence cannot come first", absence.place)
        bound = {each.name for each in pattern.walk() if isinstance(each, Variable)}
        for each in pattern.walk():
            if isinstance(each, Absence) and each.name in bound:
                self._refuse(f"{each.name!r} is both bound and absent, so give the absence another name", each.place)
        return pattern

    @property
    def _token(self) -> str:
        return self._tokens[self._next][0]

    @property
    def _place(self) -> int:
        return self._tokens[self._next][1]

    def _takes(self, token: str) -> bool:
        is_next = self._token == token
        self._next += is_next
        return is_next

    def _alternation(self) -> Element:
        items = [self._succession()]
        while self._takes("|"):
            items.append(self._succession())
        return items[0] if len(items) == 1 else Alternation(tuple(items))

    def _succession(self) -> Element:
        items = [self._item()]
        while self._token not in ("", "|", ")", ","):
            items.append(self._item())
        return items[0] if len(items) == 1 else Succession(tuple(items))

    def _item(self) -> Element:
        place = self._place
        if self._takes("!"):
            absence = Absence(self._name("a variable after '!'"), place)
            if self._is_at_quantifier:
                self._refuse("an absence takes no quantifier")
            return absence
        atom = self._atom()
        if not self._is_at_quantifier:
            return atom
        repetition = Repetition(atom, *self._bounds(), is_greedy=not self._takes("?"))
        if self._is_at_quantifier:
            self._refuse("a quantifier cannot follow another, so put the first in parentheses")
        return repetition

    def _atom(self) -> Element:
        opening = self._place
        if self._token.upper() == "PERMUTE" and self._tokens[self._next + 1][0] == "(":
            self._next += 2
            return Permutation(tuple(self._enclosed(opening, is_list=True)))
        if self._takes("("):
            return self._enclosed(opening, is_list=False)[0]
        if self._token == "PERMUTE":
            self._refuse("PERMUTE takes a list in parentheses")
        return Variable(self._name("a variable or '('"))

    def _enclosed(self, opening: int, *, is_list: bool) -> list[Element]:
        self._depth += 1
        if self._depth > MAX_NESTING:
            self._refuse(f"groups may nest {MAX_NESTING} deep at most", opening)
        items = [self._alternation()]
        while is_list and self._takes(","):
            items.append(self._alternation())
        if not self._token:
            self._refuse("this group is never closed", opening)
        if not self._takes(")"):
            self._refuse("a comma belongs only in PERMUTE(...)")
        self._depth -= 1
        return items

    def _name(self, expected: str) -> str:
        name = self._token
        if not name.isidentifier():
            self._refuse(f"expected {expected}, but found {repr(name) if name else 'the end'}")
        self._next += 1
        return name

    @property
    def _is_at_quantifier(self) -> bool:
        return self._token in _QUANTIFIERS or self._token.startswith("{")

    def _bounds(self) -> tuple[int, int | None]:
        bounds = _QUANTIFIERS.get(self._token)
        if bounds is None:
            found = _BOUNDS.fullmatch(self._token)
            if not found or not (found[1] or found[3]):
                self._refuse("write a count as {n}, {n,}, {,m} or {n,m}")
            least, most = int(found[1] or 0), found[3] if found[2] else found[1]
            if most and int(most) < least:
                self._refuse("the greatest count is below the least")
            bounds = least, int(most) if most else None
        self._next += 1
        return bounds

    def _refuse(self, fault: str, place: int | None = None) -> NoReturn:
        place = self._place if place is None else place
        first = max(place - 60, 0)
        shown = re.sub(r"\s", " ", self._text[first : place + 60])
        raise QueryError(
            f"Syntax error in the pattern, at column {place + 1}: {fault}.\n    {shown}\n    {' ' * (place - first)}^"
        )
