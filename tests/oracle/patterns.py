"""What a pattern matches from one opener, by plain backtracking. A place is an index into the group's events."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from tests.oracle.events import Event, RefusedError, also_from
from tests.oracle.expressions import Expression, as_expression
from tests.oracle.pattern_syntax import Absence, Choice, Repeat, Sequence, Variable, leaves, names, parse


class Binding(NamedTuple):
    variable: str
    place: int


class Match(NamedTuple):
    bound: tuple
    covers_window: bool


class Cursor:
    """What an expression sees in a match: one event, and around it the group and the bindings so far."""

    def __init__(self, group, bound, place=None):
        self.group, self.bound = group, bound
        self.place = bound[-1].place if place is None else place
        event = group[self.place]
        self.start, self.end, self.payload = event.start, event.end, event.payload

    def aggregated(self, aggregate):
        variables = aggregate.argument.variables
        # Each member sees only the bindings up to its own, so that `ref` reads that member.
        members = [
            Cursor(self.group, self.bound[: index + 1])
            for index, binding in enumerate(self.bound)
            if not variables or binding.variable in variables
        ]
        return aggregate.of(members, lifetimes=[None] * len(members), span=None)


def prev(x):
    x = as_expression(x)
    assert not x.variables, "the oracle takes `ref(v, prev(x))`, and not the other way round"

    def value_of(cursor):
        return x.value_of(Cursor(cursor.group, cursor.bound, cursor.place - 1)) if cursor.place else None

    return Expression(value_of, x.reads_end, looks_back=True)


def ref(variable, x):
    x = as_expression(x)

    def value_of(cursor):
        places = [binding.place for binding in cursor.bound if binding.variable == variable]
        return x.value_of(Cursor(cursor.group, cursor.bound, places[-1])) if places else None

    return Expression(value_of, x.reads_end, x.looks_back, x.variables | {variable})


class Pattern:
    """The arguments of `match` that say what a match is, and what row it gives."""

    def __init__(self, text, contiguity=None, define=None, measures=None, each=(), consume="all"):
        self.tree = parse(text)
        self.define = {name: as_expression(condition) for name, condition in (define or {}).items()}
        self.measures = {name: as_expression(measure) for name, measure in (measures or {}).items()}
        self.is_strict, self.each = contiguity == "strict", set(each)
        bindable = names(self.tree, Variable)
        self.consume = bindable if consume == "all" else set() if consume == "none" else set(consume)
        expressions = [*self.define.values(), *self.measures.values()]
        self.reads_end = any(expression.reads_end for expression in expressions)
        self.looks_back = any(expression.looks_back for expression in expressions)
        self.may_cover_window = any(isinstance(leaf, Absence) and leaf.is_trailing for leaf in leaves(self.tree))
        if contiguity not in ("strict", "skip"):
            raise RefusedError("contiguity is strict or skip")
        if self.is_strict and self.each:
            raise RefusedError("strict contiguity leaves no choice of events")
        mentioned = set(self.define).union(self.each, self.consume, *(each.variables for each in expressions))
        if mentioned - names(self.tree):
            raise RefusedError("a variable is not in the pattern")
        if any(len(aggregate.variables) > 1 for each in expressions for aggregate in each.aggregates):
            raise RefusedError("an aggregate covers one variable")

    def result(self, group, match, window_end):
        cursor = Cursor(group, match.bound)
        row = {name: measure.value_of(cursor) for name, measure in self.measures.items()}
        bound = [group[each.place] for each in match.bound]
        return also_from(Event(bound[0].start, window_end if match.covers_window else cursor.start + 1, row), bound)


@dataclass(frozen=True)
class Path:
    bound: tuple = ()
    # The absences met since the last binding.
    pending: tuple = ()


class Search:
    """The matches that begin at the first place of `window`. It adds what they consume to `consumed`.

    A step takes `then`, the rest of the pattern as a function of a path, and says whether any match came of it.
    """

    def __init__(self, pattern, group, window, consumed):
        self.pattern, self.group, self.window, self.consumed = pattern, group, window, consumed
        self.matches = []
        # Whether one more event in the window could have changed the outcome.
        self.ran_out = False
        if window[0] not in consumed:
            self._step(pattern.tree, Path(), self._complete)

    def _step(self, node, path, then):
        match node:
            case Variable(name):
                return self._bind(name, path, then)
            case Absence():
                return then(replace(path, pending=(*path.pending, node)))
            case Choice(items):
                return any(self._step(item, path, then) for item in items)
            case Sequence(()):
                return then(path)
            case Sequence(items):
                return self._step(items[0], path, lambda after: self._step(Sequence(items[1:]), after, then))
            case Repeat():
                return self._repeat(node, path, then)

    def _repeat(self, node, path, then, count=0, was_idle=False):
        """As in Python's `re`, an optional round that binds nothing is allowed, and is the last."""

        def again(after):
            return self._repeat(node, after, then, count + 1, count >= node.least and after.bound == path.bound)

        if count < node.least:
            return self._step(node.body, path, again)
        if count == node.most or was_idle:
            return then(path)
        if node.is_greedy:
            return self._step(node.body, path, again) or then(path)
        return then(path) or self._step(node.body, path, again)

    def _bind(self, variable, path, then):
        has_matched = False
        for place in self._offers(variable, path):
            skipped = [other for other in self._later(path) if other < place]
            if self._are_absent(path.pending, skipped, path):
                has_matched |= then(Path((*path.bound, Binding(variable, place))))
            if variable not in self.pattern.each or any(binding.place in self.consumed for binding in path.bound):
                break
        return has_matched

    def _offers(self, variable, path):
        for place in self._later(path):
            if self._satisfies(variable, place, path):
                yield place
            if self.pattern.is_strict or not path.bound:
                return
        self.ran_out = True

    def _complete(self, path):
        trailing = [absence for absence in path.pending if absence.is_trailing]
        if not path.bound or not self._are_absent(trailing, list(self._later(path)), path):
            return False
        self.ran_out |= bool(trailing)
        self.matches.append(Match(path.bound, covers_window=bool(trailing)))
        self.consumed.update(place for variable, place in path.bound if variable in self.pattern.consume)
        return True

    def _later(self, path):
        # This is lazy because an earlier choice of `each` may consume what a later one would be offered.
        last = path.bound[-1].place if path.bound else -1
        return (place for place in self.window if place > last and place not in self.consumed)

    def _are_absent(self, absences, places, path):
        return not any(self._satisfies(absence.name, place, path) for absence in absences for place in places)

    def _satisfies(self, variable, place, path):
        if variable not in self.pattern.define:
            return True
        on_trial = Cursor(self.group, (*path.bound, Binding(variable, place)))
        return self.pattern.define[variable].value_of(on_trial) is True
