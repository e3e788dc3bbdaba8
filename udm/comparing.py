"""Decide whether two results agree."""

import math
from collections import deque
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from udm.frames import form_of


class RowList(list[Any]):
    """An operator's output, in which order means nothing."""


def agree(a: Any, b: Any, *, relative: float = 0.0, absolute: float = 0.0) -> bool:
    """Compare by structure. NaN equals NaN, and floats may differ by either tolerance."""
    comparing: set[tuple[int, int]] = set()

    def same(a: Any, b: Any) -> bool:
        if a is b:
            return True
        if isinstance(a, np.ndarray | np.generic) or isinstance(b, np.ndarray | np.generic):
            return same(np.asarray(a).tolist(), np.asarray(b).tolist())
        if type(a) is type(b) and (form := form_of(type(a))) and form.library != "pyarrow":
            return bool(a.equals(b))
        if float in (type(a), type(b)) and isinstance(a, Real) and isinstance(b, Real):
            return (a != a and b != b) or math.isclose(a, b, rel_tol=relative, abs_tol=absolute)
        if isinstance(a, RowList) and isinstance(b, RowList):
            return same_in_any_order(a, list(b))
        if isinstance(a, Mapping) and isinstance(b, Mapping):
            return a.keys() == b.keys() and all(same(a[key], b[key]) for key in a)
        if isinstance(a, list | tuple | deque) and isinstance(b, list | tuple | deque):
            return len(a) == len(b) and all(map(same, a, b))
        if a.__class__ is b.__class__ and a.__class__.__eq__ is object.__eq__:
            if (id(a), id(b)) in comparing:  # a linked structure has led back here
                return True
            comparing.add((id(a), id(b)))
            alike = same(a.__getstate__(), b.__getstate__())
            comparing.remove((id(a), id(b)))
            return alike
        return bool(a == b)

    def same_in_any_order(rows: list[Any], unmatched: list[Any]) -> bool:
        for row in rows:
            # An exact partner comes first, so that a row can't take one that a near neighbour needs.
            partners = [index for index, other in enumerate(unmatched) if same(row, other)]
            if not partners:
                return False
            del unmatched[next((index for index in partners if agree(row, unmatched[index])), partners[0])]
        return not unmatched

    return same(a, b)
