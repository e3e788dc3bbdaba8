"""From the text of a pattern to a tree."""

import math
import re
from dataclasses import dataclass, replace
from itertools import permutations

from tests.oracle.events import RefusedError

SHORT_QUANTIFIERS = {"*": (0, math.inf), "+": (1, math.inf), "?": (0, 1)}


@dataclass(frozen=True)
class Variable:
    name: str


@dataclass(frozen=True)
class Absence:
    name: str
    # Nothing is written after it but other absences. What may match nothing, as in `a !x b?`, is still written.
    is_trailing: bool = False


@dataclass(frozen=True)
class Sequence:
    items: tuple


@dataclass(frozen=True)
class Choice:
    items: tuple


@dataclass(frozen=True)
class Repeat:
    body: object
    least: int
    most: float
    is_greedy: bool


def parse(text):
    parser = _Parser(text)
    pattern = parser.choice()
    parser.expect("")
    if _begins_with_absence(pattern):
        raise RefusedError("a pattern cannot begin with an absence")
    if names(pattern, Absence) & names(pattern, Variable):
        raise RefusedError("a variable cannot be both absent and bound")
    return _with_trailing_marked(pattern)


def leaves(node):
    if isinstance(node, Variable | Absence):
        return [node]
    return leaves(node.body) if isinstance(node, Repeat) else [leaf for item in node.items for leaf in leaves(item)]


def names(node, kind=Variable | Absence):
    return {leaf.name for leaf in leaves(node) if isinstance(leaf, kind)}


class _Parser:
    def __init__(self, text):
        # The empty token is the end.
        self.tokens = [*re.findall(r"\w+|\S", text), ""]

    def choice(self):
        branches = [self._sequence()]
        while self._accept("|"):
            branches.append(self._sequence())
        return branches[0] if len(branches) == 1 else Choice(tuple(branches))

    def expect(self, token):
        if not self._accept(token):
            raise RefusedError(f"expected {token!r}, not {self.tokens[0]!r}")

    def _sequence(self):
        items = [self._quantified()]
        while self.tokens[0] not in ("|", ")", ",", ""):
            items.append(self._quantified())
        return items[0] if len(items) == 1 else Sequence(tuple(items))

    def _quantified(self):
        body = self._primary()
        if self.tokens[0] in SHORT_QUANTIFIERS:
            least, most = SHORT_QUANTIFIERS[self.tokens.pop(0)]
        elif self._accept("{"):
            least, most = self._bounds()
        else:
            return body
        if isinstance(body, Absence):
            raise RefusedError("an absence cannot be quantified")
        return Repeat(body, least, most, is_greedy=not self._accept("?"))

    def _bounds(self):
        least = self._number(default=None)
        most = self._number(default=math.inf) if self._accept(",") else least
        self.expect("}")
        if most is None or most < (least or 0):
            raise RefusedError("no count lies within these bounds")
        return least or 0, most

    def _primary(self):
        if self._accept("!"):
            return Absence(self._name())
        if self._accept("("):
            inner = self.choice()
            self.expect(")")
            return inner
        if self._accept("PERMUTE"):
            self.expect("(")
            items = [self.choice()]
            while self._accept(","):
                items.append(self.choice())
            self.expect(")")
            return Choice(tuple(map(Sequence, permutations(items))))
        return Variable(self._name())

    def _name(self):
        if not self.tokens[0].isidentifier():
            raise RefusedError(f"expected a variable, not {self.tokens[0]!r}")
        return self.tokens.pop(0)

    def _number(self, default):
        return int(self.tokens.pop(0)) if self.tokens[0].isdecimal() else default

    def _accept(self, token):
        if self.tokens[0] != token:
            return False
        del self.tokens[0]
        return True


def _begins_with_absence(node):
    match node:
        case Sequence(items):
            return _begins_with_absence(items[0])
        case Choice(items):
            return any(map(_begins_with_absence, items))
        case Repeat(body):
            return _begins_with_absence(body)
    return isinstance(node, Absence)


def _with_trailing_marked(node):
    match node:
        case Absence():
            return replace(node, is_trailing=True)
        case Sequence(items):
            last = max((place for place, item in enumerate(items) if names(item, Variable)), default=0)
            return Sequence((*items[:last], *map(_with_trailing_marked, items[last:])))
        case Choice(items):
            return Choice(tuple(map(_with_trailing_marked, items)))
        case Repeat(body):
            return replace(node, body=_with_trailing_marked(body))
    return node
