"""Approximate distinct counts: HyperLogLog, with the estimator of Apache DataSketches.

That library takes one value for each call, and by default estimates from the history of its updates, which depends on
their order. So the registers are filled here, an array at a time, and handed to it as a sketch that has no history.

A state is an array. While it is small, it lists *coupons*: 24 bits of a value's hash, and a byte for its rank, which
is the place of the first one among the other bits. After that it has the registers: for each prefix, the greatest rank.
"""

import functools
import itertools
import struct
from typing import Any

import numpy as np

from udm.batching import batched_arrow
from udm.errors import ModuleError
from udm.library._compiling import compiled
from udm.library._parameters import positive_integer
from udm.mergeable import MergeableUDA
from udm.repository import register

_RANK_BITS = 40
_NO_COUPONS = np.empty(0, np.uint32)
_HEADER = struct.Struct("<8B3d2I")
_OUT_OF_ORDER, _HLL_8_MODE = 0b10000, 0b1010


@register("approx_count_distinct", version="1.0")
class ApproxCountDistinct(MergeableUDA[Any, Any, int]):
    """About how many distinct values there are, of any type, from at most `2**precision` bytes for each slice.

    `precision` is from 4 to 21. The standard error is `1.04 / sqrt(2**precision)`, which is 2.3% by default. Up to
    `2**precision / 64` values are counted singly, and so almost always exactly.
    """

    def __init__(self, precision: int = 11) -> None:
        self.precision = positive_integer("precision", precision)
        if not 4 <= self.precision <= 21:
            raise ModuleError(f"`precision` must be from 4 to 21, not {precision!r}.")
        self._most_coupons = 2**self.precision // 64
        _sketch_type()  # so that a missing library is reported before any event is taken

    def create_state(self) -> Any:
        return _NO_COUPONS

    @batched_arrow
    def add(self, states: list[Any], values: Any, bounds: Any) -> list[Any]:
        from udm.library._hashing import hashes  # with Arrow, which importing the library does without

        hashed = hashes(values).view(np.int64)
        # A whole number's bit length is the exponent of its float, less 1022.
        exponents = (hashed & 2**_RANK_BITS - 1).astype(np.float64).view(np.int64) >> 52
        coupons = (hashed >> _RANK_BITS << 8 | _RANK_BITS + 1023 - np.maximum(exponents, 1022)).astype(np.uint32)
        runs = itertools.pairwise(bounds.tolist())
        return [self._with(state, coupons[first:stop]) for state, (first, stop) in zip(states, runs, strict=True)]

    def merge(self, state: Any, other: Any) -> Any:
        if not len(state):
            return other.copy()
        if other.itemsize != 1:
            return self._with(state, other)
        return np.maximum(state, other, out=state) if state.itemsize == 1 else self._with(other.copy(), state)

    def compute_result(self, state: Any) -> int:
        if state.itemsize != 1:
            return len(state)
        weight, zeros = _weigh(state)
        # The layout of DataSketches' serial version 1, family 7: ten words of header, and then the registers.
        header = _HEADER.pack(10, 1, 7, self.precision, 0, _OUT_OF_ORDER, 0, _HLL_8_MODE, 0, weight, 0, zeros, 0)
        return round(float(_sketch_type().deserialize(header + state.tobytes()).get_estimate()))

    def _with(self, state: Any, coupons: Any) -> Any:
        """Only the number of distinct coupons decides a state's form, so the order of the values does not."""
        if state.itemsize == 1:
            _fill(state, coupons, self.precision)
            return state
        coupons = np.concatenate((state, coupons)) if len(state) else coupons
        if len(coupons) <= self._most_coupons:
            return _distinct(coupons)
        if _fill(registers := np.zeros(2**self.precision, np.uint8), coupons, self.precision) > self._most_coupons:
            return registers
        return coupons if len(coupons := _distinct(coupons)) <= self._most_coupons else registers


@functools.cache
def _sketch_type() -> Any:
    try:
        from datasketches import hll_sketch
    except ImportError:
        raise ModuleError(
            "approx_count_distinct needs Apache DataSketches, which is not installed by itself on Python 3.14 "
            "or later. Install it with: pip install datasketches"
        ) from None
    return hll_sketch


def _distinct(coupons: Any) -> Any:
    """As `np.unique`, which takes several times as long on so few."""
    return np.array(sorted(set(coupons.tolist())), np.uint32)


@compiled
def _fill(registers: Any, coupons: Any, precision: int) -> int:
    """Returns how many registers got their first value."""
    new = 0
    for coupon in coupons:
        place = np.uint64(coupon >> (32 - precision))
        new += registers[place] == 0
        registers[place] = max(registers[place], coupon & 0xFF)
    return new


@compiled
def _weigh(registers: Any) -> tuple[float, int]:
    """The sum of `2**-rank`, which is taken in whole numbers and so exactly, and the number of empty registers."""
    weight, zeros = 0, 0
    for place in range(len(registers)):
        weight += 1 << (_RANK_BITS + 1 - registers[place])
        zeros += registers[place] == 0
    return weight / 2.0 ** (_RANK_BITS + 1), zeros
