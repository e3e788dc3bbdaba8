"""`check` on an algebra in which order matters, where a law can be broken in ways that a sum hides."""

import pytest

import udm
from udm.testing import LawError, check


class Rise(udm.AlgebraicUDA):
    """The last value less the first."""

    def lift(self, value):
        return (value,)

    def combine(self, a, b):
        return a + b

    def invert(self, whole, first):
        return whole[len(first) :]

    def lower(self, partial):
        return partial[-1] - partial[0]


class ClaimsToCommute(Rise):
    commutative = True


class PutsTheShorterFirst(Rise):
    invert = None

    def combine(self, a, b):
        return a + b if len(a) <= len(b) else b + a


class InvertsTheWrongEnd(Rise):
    def invert(self, whole, first):
        return whole[: -len(first)]


class InvertsOnlyTheResult(Rise):
    def invert(self, whole, first):
        return (0, whole[-1] - whole[len(first)])


def test_order_may_matter_unless_it_is_declared_not_to():
    assert check(Rise, examples=30) is None


@pytest.mark.parametrize(
    ("module", "law", "evidence"),
    [
        (ClaimsToCommute, "commutative", "the order"),
        (PutsTheShorterFirst, "associative", "but combine(a, combine(b, c))"),
        (InvertsTheWrongEnd, "invert", "invert(combine(a, b), a)"),
        (InvertsOnlyTheResult, "invert", "but combine(invert(combine(a, b), a), c)"),
    ],
)
def test_a_broken_law_is_named_with_its_evidence(module, law, evidence):
    with pytest.raises(LawError) as caught:
        check(module, examples=30)
    assert caught.value.law == law
    assert evidence in str(caught.value)
