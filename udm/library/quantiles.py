"""Approximate quantiles: DDSketch, with the buckets of the `ddsketch` library.

A sketch counts the values in buckets that widen by a fixed factor, so unlike KLL or a t-digest it does not depend on
their order. The library's own stores are Python lists that take one value for each call, so the counts are kept here.

Buckets are numbered in the order of their values, with 0 for zero. A state is a sorted array with an entry for each
bucket that has values: the bucket's number in the high bits, and its count in the low ones.
"""

import itertools
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from ddsketch import LogarithmicMapping

from udm.batching import batched
from udm.errors import ModuleError
from udm.library._compiling import compiled
from udm.library._measures import floats, owners
from udm.library._parameters import finite_number
from udm.mergeable import MergeableUDA
from udm.repository import register

_COUNT_BITS = 40
_COUNT, _NO_ENTRIES = 2**_COUNT_BITS - 1, np.empty(0, np.int64)


@register("approx_quantile", version="1.0")
class ApproxQuantile(MergeableUDA[Any, Any, Any]):
    """The quantile `q` of some numbers, or a list of quantiles for a list of `q`.

    Of n values in ascending order, it is within `relative_accuracy` of the one at place `floor(q * (n - 1))`, counting
    from 0. Zero and the infinities are exact, and NaN is greatest.
    """

    def __init__(self, q: float | Sequence[float] = 0.5, relative_accuracy: float = 0.01) -> None:
        self._is_list = isinstance(q, list | tuple | np.ndarray)
        self.q = [finite_number("q", each) for each in (q if isinstance(q, list | tuple | np.ndarray) else [q])]
        if not self.q or not all(0 <= each <= 1 for each in self.q):
            raise ModuleError(f"`q` must lie between 0 and 1, or be a list of such numbers, not {q!r}.")
        self.relative_accuracy = finite_number("relative_accuracy", relative_accuracy)
        if not 1e-4 <= self.relative_accuracy < 1:
            raise ModuleError(f"`relative_accuracy` must be at least 0.0001 and below 1, not {relative_accuracy!r}.")
        self.output = list[float] if self._is_list else float
        self._mapping = LogarithmicMapping(self.relative_accuracy)
        # A positive value's bucket is its key in the mapping plus this.
        self._offset = 2 - self._mapping.key(self._mapping.min_possible)
        self._last_key = self._mapping.key(self._mapping.max_possible)
        self._infinity = self._mapping.key(sys.float_info.max) + self._offset + 2

    def create_state(self) -> Any:
        return _NO_ENTRIES

    @batched
    def add(self, states: list[Any], values: Any, bounds: Any) -> list[Any]:
        owned = np.sort((owners(bounds) << 32) + self._buckets(floats(values)))
        firsts = np.flatnonzero(np.diff(owned, prepend=-(2**32)))
        entries = owned[firsts] << _COUNT_BITS | np.diff(firsts, append=len(owned))  # the owner is shifted out
        runs = itertools.pairwise(firsts.searchsorted(bounds).tolist())
        return [_merged(state, entries[first:stop]) for state, (first, stop) in zip(states, runs, strict=True)]

    def merge(self, state: Any, other: Any) -> Any:
        return _merged(state, other) if len(state) else other[:]  # no state is ever changed in place

    def compute_result(self, state: Any) -> Any:
        values = [self._value(_bucket_at(state, q)) for q in self.q]
        return values if self._is_list else values[0]

    def _buckets(self, values: Any) -> Any:
        sizes = np.abs(values)
        with np.errstate(all="ignore"):
            buckets = np.minimum(np.ceil(np.log(sizes) / math.log(self._mapping.gamma)) + self._offset, self._infinity)
        buckets[sizes <= self._mapping.min_possible] = 0
        return np.where(values == values, np.copysign(buckets, values), self._infinity + 1).astype(np.int64)

    def _value(self, bucket: int) -> float:
        if bucket < 0:
            return -self._value(-bucket)
        if bucket >= self._infinity:
            return math.inf if bucket == self._infinity else math.nan
        if (key := bucket - self._offset) <= self._last_key:
            return float(self._mapping.value(key)) if bucket else 0.0
        return min(self._value(bucket - 1) * float(self._mapping.gamma), sys.float_info.max)  # the mapping overflows


@compiled
def _merged(a: Any, b: Any) -> Any:
    entries, count, i, j = np.empty(len(a) + len(b), np.int64), 0, 0, 0
    while i < len(a) and j < len(b):
        ours, theirs = a[np.uint64(i)], b[np.uint64(j)]
        # Without a branch, since which side has the next bucket is a toss-up.
        is_ours, is_theirs = ours <= theirs | _COUNT, theirs <= ours | _COUNT
        entries[np.uint64(count)] = min(ours, theirs) + (max(ours, theirs) & _COUNT) * (is_ours & is_theirs)
        count, i, j = count + 1, i + is_ours, j + is_theirs
    for entry in a[i:] if i < len(a) else b[j:]:
        entries[np.uint64(count)], count = entry, count + 1
    return entries[:count]


@compiled
def _bucket_at(entries: Any, q: float) -> int:
    size = 0
    for place in range(len(entries)):
        size += entries[place] & _COUNT
    place, rank = 0, int(q * (size - 1))
    while rank >= entries[place] & _COUNT:
        place, rank = place + 1, rank - (entries[place] & _COUNT)
    return int(entries[place] >> _COUNT_BITS)
