"""The trials of modules whose partial results combine: algebraic and mergeable aggregates."""

from typing import Any

import attrs
import cloudpickle

from udm.comparing import agree
from udm.testing.subject import Broken, Subject
from udm.testing.values import magnitude


@attrs.frozen
class PartialTrials:
    subject: Subject
    tolerance: float

    def _require_same(self, inputs: Any, expected: tuple[str, Any], found: tuple[str, Any]) -> None:
        absolute = self.tolerance * max(1.0, magnitude(inputs))
        if not agree(expected[1], found[1], relative=self.tolerance, absolute=absolute):
            raise Broken(f"{expected[0]} gives {expected[1]!r}, but {found[0]} gives {found[1]!r}.")

    def _partial_pickles(self, inputs: list[Any]) -> None:
        found = self.subject.call("lower", through_pickle(self.subject.partial(inputs)))
        self._require_same(inputs, ("The partial", self.subject.result(inputs)), ("a pickled copy", found))

    def _associative(self, a: list[Any], b: list[Any], c: list[Any]) -> None:
        call = self.subject.call
        x, y, z = map(self.subject.partial, (a, b, c))
        left = call("lower", call("combine", call("combine", x, y), z))
        right = call("lower", call("combine", x, call("combine", y, z)))
        self._require_same([a, b, c], ("combine(combine(a, b), c)", left), ("combine(a, combine(b, c))", right))

    def _invert(self, a: list[Any], b: list[Any], c: list[Any]) -> None:
        call = self.subject.call
        x, y, z = map(self.subject.partial, (a, b, c))
        rest = call("invert", call("combine", x, y), x)
        self._require_same([a, b], ("`b`", call("lower", y)), ("invert(combine(a, b), a)", call("lower", rest)))
        # A partial can lower to the right result and still be wrong, which shows once the window rolls on.
        expected, found = (call("lower", call("combine", partial, z)) for partial in (y, rest))
        self._require_same([a, b, c], ("combine(b, c)", expected), ("combine(invert(combine(a, b), a), c)", found))

    def _inverts_exactly(self, a: list[Any], b: list[Any], c: list[Any]) -> None:
        """With no tolerance. A retraction takes out a part that came at any time."""
        call, commutes = self.subject.call, self.subject.module.commutative
        x, y, z = map(self.subject.partial, (a, b, c))
        rest = call("combine", y, z)
        wholes = {"a, b, c": call("combine", call("combine", x, y), z)}
        wholes |= {"b, a, c": call("combine", call("combine", y, x), z)} if commutes else {}
        for order, whole in wholes.items():
            expected, found = call("lower", rest), call("lower", call("invert", whole, x))
            if not agree(expected, found):
                raise Broken(f"combine(b, c) gives {expected!r}, but taking `a` out of {order} gives {found!r}.")

    def _state_of(self, inputs: list[Any]) -> Any:
        return self.subject.update("add", self.subject.create_state(), inputs)

    def _other_stays(self, a: list[Any], b: list[Any]) -> None:
        """The engine copies a state by merging it into a new one, and then changes the copy."""
        subject, other = self.subject, self._state_of(a)
        before = through_pickle(other)
        state = subject.merge(subject.create_state(), other)
        subject.update("add", subject.merge(state, self._state_of(a + b)), a + b)
        if not agree(before, through_pickle(other)):
            raise Broken(f"After merge(create_state(), other), changing the result made {before!r} into {other!r}.")

    def _merges(self, a: list[Any], b: list[Any], c: list[Any]) -> None:
        subject, of, merge = self.subject, self._state_of, self.subject.merge
        expected = "Adding `a`, `b` and `c` to one state", subject.result(a + b + c)
        for how, state in {
            "merge(merge(a, b), c)": merge(merge(of(a), of(b)), of(c)),
            "merge(c, merge(b, a))": merge(of(c), merge(of(b), of(a))),
            "add(merge(a, b), c)": subject.update("add", merge(of(a), of(b)), c),
            "merging that into a new state": merge(subject.create_state(), of(a + b + c)),
        }.items():
            self._require_same([a, b, c], expected, (how, subject.result_of(state)))

    def _state_pickles(self, first: list[Any], then: list[Any]) -> None:
        subject, expected = self.subject, ("Adding `first` and `then`", self.subject.result(first + then))
        for how, state in {
            "adding `then` to a pickled copy": subject.update("add", through_pickle(self._state_of(first)), then),
            "merging a pickled copy": subject.merge(self._state_of(then), through_pickle(self._state_of(first))),
        }.items():
            self._require_same([first, then], expected, (how, subject.result_of(state)))


def through_pickle(state: Any) -> Any:
    try:
        return cloudpickle.loads(cloudpickle.dumps(state))
    except Exception as error:
        raise Broken(f"The state {state!r} can't be pickled: {error}") from error
