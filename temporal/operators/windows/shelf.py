"""Slices that will be in every window for a long while, kept out of the way with one summary for all.

Without it, each step would fold all of a key's live slices again. On the shelf a slice costs O(log n) to
put in and to take out, however many overlap it. Each key's slices form a treap in order of their ends, and
each node holds the combination of its subtree, so the root is the summary.
"""

from typing import NamedTuple

import numpy as np

from temporal.model.compiled import Ints, IntTable, MutableInts, MutableIntTable, grown, helper, kernel

_LEFT, _RIGHT, _END, _SLOT = range(4)
_NONE = -1
_OUTDATED = -2  # in place of the slot that holds a subtree's combination


class Summaries(NamedTuple):
    steps: IntTable
    """The program that brings the subtrees' combinations up to date."""
    slot: Ints
    earliest_end: Ints


class Shelf:
    """A slice's node has its number. Subtrees are combined in the slots from `capacity` to twice that."""

    def __init__(self) -> None:
        self._nodes = np.zeros((1, 4), np.int64)  # the last row stands in as the parent of a root
        self._roots = np.zeros(0, np.int64)
        self._holds = np.zeros(0, np.bool_)
        self.count = 0

    @property
    def nbytes(self) -> int:
        return self._nodes.nbytes + self._roots.nbytes + self._holds.nbytes

    def reserve(self, keys: int, capacity: int) -> None:
        self._roots = grown(self._roots, keys, _NONE)
        if capacity > len(self._holds):
            self._holds = grown(self._holds, capacity, False)
            self._nodes = np.concatenate(
                [self._nodes, np.zeros((len(self._holds) + 1 - len(self._nodes), 4), np.int64)]
            )
            self._nodes[:, _SLOT] = _OUTDATED  # their slots have moved

    def keys_in_use(self, keys: Ints) -> Ints:
        """The places of the keys that have slices here."""
        return np.flatnonzero(self._roots[keys] != _NONE)

    def among(self, slices: Ints) -> Ints:
        return np.unique(slices[self._holds[slices]])

    def put(self, keys: Ints, slices: Ints, ends: Ints) -> None:
        self._nodes[slices, _END], self._holds[slices] = ends, True
        self.count += len(slices)
        _insert(self._nodes, self._roots, keys, slices)

    def take(self, keys: Ints, slices: Ints) -> None:
        self._holds[slices] = False
        self.count -= len(slices)
        _delete(self._nodes, self._roots, keys, slices)

    def take_ending_by(self, keys: Ints, times: Ints) -> Ints:
        slices = _pop(self._nodes, self._roots, keys, times, self.count)
        self._holds[slices] = False
        self.count -= len(slices)
        return slices

    def summarise(self, keys: Ints, marks: MutableInts) -> Summaries:
        """Each of these keys has slices here. `marks` are summed over subtrees, like the partials."""
        return Summaries(*_summarise(self._nodes, self._roots, keys, marks, self.count))


@helper
def _priority(node: int) -> np.uint64:
    x = (np.uint64(node) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    return (x ^ (x >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)


@helper
def _side(nodes: IntTable, node: int, parent: int) -> int:
    end, other = nodes[node, _END], nodes[parent, _END]
    return _RIGHT if end > other or (end == other and node > parent) else _LEFT


@kernel
def _insert(nodes: MutableIntTable, roots: MutableInts, keys: Ints, slices: Ints) -> None:
    top = len(nodes) - 1
    for row in range(len(slices)):
        new, parent, side = slices[row], top, _LEFT
        nodes[top, _LEFT] = at = roots[keys[row]]
        while at != _NONE and _priority(at) > _priority(new):
            nodes[at, _SLOT], parent, side = _OUTDATED, at, _side(nodes, new, at)
            at = nodes[parent, side]
        nodes[parent, side], nodes[new, _SLOT] = new, _OUTDATED
        # What hung here is split in two, along the path that the new node would have taken.
        lower, lower_side, upper, upper_side = new, _LEFT, new, _RIGHT
        while at != _NONE:
            nodes[at, _SLOT] = _OUTDATED
            if _side(nodes, new, at) == _RIGHT:
                nodes[lower, lower_side] = at
                lower, lower_side, at = at, _RIGHT, nodes[at, _RIGHT]
            else:
                nodes[upper, upper_side] = at
                upper, upper_side, at = at, _LEFT, nodes[at, _LEFT]
        nodes[lower, lower_side] = nodes[upper, upper_side] = _NONE
        roots[keys[row]] = nodes[top, _LEFT]


@kernel
def _delete(nodes: MutableIntTable, roots: MutableInts, keys: Ints, slices: Ints) -> None:
    top = len(nodes) - 1
    for row in range(len(slices)):
        gone, parent, side = slices[row], top, _LEFT
        nodes[top, _LEFT] = at = roots[keys[row]]
        while at != gone:
            nodes[at, _SLOT], parent, side = _OUTDATED, at, _side(nodes, gone, at)
            at = nodes[parent, side]
        lower, upper = nodes[gone, _LEFT], nodes[gone, _RIGHT]
        while lower != _NONE and upper != _NONE:
            if _priority(lower) > _priority(upper):
                nodes[parent, side] = lower
                parent, side, lower = lower, _RIGHT, nodes[lower, _RIGHT]
            else:
                nodes[parent, side] = upper
                parent, side, upper = upper, _LEFT, nodes[upper, _LEFT]
            nodes[parent, _SLOT] = _OUTDATED
        nodes[parent, side] = max(lower, upper)
        roots[keys[row]] = nodes[top, _LEFT]


@kernel
def _pop(nodes: MutableIntTable, roots: MutableInts, keys: Ints, times: Ints, most: int) -> Ints:
    top, popped, count = len(nodes) - 1, np.empty(most, np.int64), 0
    for row in range(len(keys)):
        nodes[top, _LEFT] = roots[keys[row]]
        while nodes[top, _LEFT] != _NONE:
            parent, first = top, nodes[top, _LEFT]
            while nodes[first, _LEFT] != _NONE:
                nodes[first, _SLOT], parent, first = _OUTDATED, first, nodes[first, _LEFT]
            if nodes[first, _END] > times[row]:
                break
            nodes[parent, _LEFT], popped[count] = nodes[first, _RIGHT], first
            count += 1
        roots[keys[row]] = nodes[top, _LEFT]
    return popped[:count].copy()


@kernel
def _summarise(
    nodes: MutableIntTable, roots: Ints, keys: Ints, marks: MutableInts, most: int
) -> tuple[IntTable, Ints, Ints]:
    capacity, outdated, found = len(nodes) - 1, np.empty(most, np.int64), 0
    for key in keys:
        if nodes[roots[key], _SLOT] == _OUTDATED:
            outdated[found] = roots[key]
            found += 1
    visited = 0
    while visited < found:
        for child in (nodes[outdated[visited], _LEFT], nodes[outdated[visited], _RIGHT]):
            if child != _NONE and nodes[child, _SLOT] == _OUTDATED:
                outdated[found] = child
                found += 1
        visited += 1
    steps, count = np.empty((2 * found, 3), np.int64), 0
    for place in range(found - 1, -1, -1):  # children before their parents
        node = slot = outdated[place]
        for child in (nodes[node, _LEFT], nodes[node, _RIGHT]):
            if child != _NONE:
                steps[count, 0], steps[count, 1], steps[count, 2] = capacity + node, slot, nodes[child, _SLOT]
                marks[capacity + node] = np.uint64(marks[slot]) + np.uint64(marks[nodes[child, _SLOT]])
                slot, count = capacity + node, count + 1
        nodes[node, _SLOT] = slot
    slots, ends = np.empty(len(keys), np.int64), np.empty(len(keys), np.int64)
    for row in range(len(keys)):
        first = roots[keys[row]]
        slots[row] = nodes[first, _SLOT]
        while nodes[first, _LEFT] != _NONE:
            first = nodes[first, _LEFT]
        ends[row] = nodes[first, _END]
    return steps[:count], slots, ends
