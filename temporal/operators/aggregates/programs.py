"""Turns "slot s belongs to windows first..stop" into the few combinations that give every window's result.

A program is a table of steps `(target, left, right)` over slots of partial results. It is worked out once,
from the ranges alone, and each aggregate then runs it with its own `combine`. It subtracts nothing,
so a value that has left a window leaves no trace in it.
"""

import functools
from typing import NamedTuple

import attrs
import numpy as np

from temporal.model.compiled import Ints, IntTable, MutableInts, MutableIntTable, helper, kernel

NO_SLOT = -1


class CombineSteps(NamedTuple):
    steps: IntTable
    results: Ints
    """The slot that holds each window's result afterwards, or `NO_SLOT` for a window without members."""
    slots: int
    """How many slots the program touches, its own scratch included."""

    def window_fed_by(self, slot: int) -> int:
        """For an error message: a window whose result depends on what a step put into `slot`."""
        fed = {slot}
        for target, left, right in self.steps.tolist():
            if left in fed or max(right, ~right) in fed:
                fed.add(target)
        return int(np.isin(self.results, list(fed)).argmax())


@attrs.define(eq=False)
class Fold:
    """`slots[i]` is in the windows `first[i]` up to `stop[i]`. `scratch` is the first free slot."""

    slots: Ints
    first: Ints
    stop: Ints
    windows: int
    scratch: int

    @functools.cached_property
    def program(self) -> CombineSteps:
        """A range costs its length's logarithm, and order is lost."""
        return CombineSteps(*_overlapping(self.slots, self.first, self.stop, self.windows, self.scratch))


@helper
def _combine(steps: MutableIntTable, count: int, target: int, left: int, right: int) -> int:
    at = np.uint64(count)
    steps[at, 0], steps[at, 1], steps[at, 2] = target, left, right
    return count + 1


@helper
def _add_to_node(steps: MutableIntTable, count: int, held: MutableInts, node: int, slot: int, scratch: int) -> int:
    if held[np.uint64(node)] == NO_SLOT:
        held[np.uint64(node)] = slot
        return count
    count = _combine(steps, count, scratch + node, held[np.uint64(node)], slot)
    held[np.uint64(node)] = scratch + node
    return count


@kernel
def _overlapping(slots: Ints, first: Ints, stop: Ints, windows: int, scratch: int) -> tuple[IntTable, Ints, int]:
    """A segment tree over the windows: a range goes into the few nodes that tile it, and those go down."""
    most = 2 * windows
    for row in range(len(slots)):
        length = stop[row] - first[row]
        while length:
            most += 2
            length >>= 1
    steps, count, held = np.empty((most, 3), np.int64), 0, np.full(2 * windows, NO_SLOT)
    for row in range(len(slots)):
        left, right = first[row] + windows, stop[row] + windows
        while left < right:
            if left & 1:
                count = _add_to_node(steps, count, held, left, slots[row], scratch)
            if right & 1:
                count = _add_to_node(steps, count, held, right - 1, slots[row], scratch)
            left, right = (left + 1) >> 1, right >> 1
    for node in range(2, 2 * windows):
        if held[node >> 1] != NO_SLOT:
            count = _add_to_node(steps, count, held, node, held[node >> 1], scratch)
    return steps[:count], held[windows:], scratch + 2 * windows
