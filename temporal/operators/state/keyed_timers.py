"""Timers of ids that each belong to a value with a CTI of its own, so that a value's CTI costs only what it closes.

Besides the queue of all ids, each value has a heap of its own ids. The heap is a binary trie: an id lies somewhere on
the path that its bits spell, lowest first, below the ids with earlier times. So it needs no balancing and no parents.
"""

import attrs
import numpy as np

from temporal.model.compiled import NO_INTS, Ints, IntTable, MutableInts, MutableIntTable, grown, helper, kernel
from temporal.model.interner import ABSENT
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.state.searches import saturating_add
from temporal.operators.state.timers import TimerQueue

_TIME, _VALUE = 2, 3  # of a node, after its two children. An id that is in no heap has the value `ABSENT`.


@attrs.define(eq=False)
class ValueCtis:
    of_id: Ints = NO_INTS
    """Each id's value."""
    ctis: Ints = NO_INTS
    """Each value's CTI."""


class KeyedTimers(TimerQueue):
    """`pending` has the values for which something may be due: their CTIs have moved, or a time of theirs was set."""

    def __init__(self, values: ValueCtis, lag: int, pending: list[Ints]) -> None:
        super().__init__()
        self._values, self._lag, self.pending = values, lag, pending
        self._nodes, self._roots = np.full((1, 4), ABSENT), NO_INTS

    @property
    def nbytes(self) -> int:
        return super().nbytes + self._nodes.nbytes + self._roots.nbytes

    def reserve(self, ids: int) -> None:
        self._nodes = grown(self._nodes, ids, ABSENT)
        super().reserve(ids)

    def set(self, ids: Ints, times: Ints) -> None:
        super().set(ids, times)
        self._refile(ids)

    def bring_forward(self, ids: Ints, times: Ints) -> None:
        super().bring_forward(ids, times)
        self._refile(ids)

    def before(self, time: int, limit: int = INFINITY) -> Ints:
        return self._with_own(NO_INTS if self.earliest >= time else super().due(time - 1, limit), limit)

    def due(self, time: int, limit: int = INFINITY) -> Ints:
        return self._with_own(super().due(time, limit), limit)

    def _with_own(self, found: Ints, limit: int) -> Ints:
        """Adds the ids that are due by their own CTIs."""
        if not self.pending or len(found) == limit:
            return found
        values = np.unique(np.concatenate(self.pending))
        times = saturating_add(self._values.ctis[values], -self._lag)
        is_due = (self.earliest_of(values) <= times) & (self._values.ctis[values] != BEGINNING)
        self.pending.clear()
        if not is_due.any():
            return found
        self.pending.append(values[is_due])
        own = _due(self._nodes, self._roots[values[is_due]], times[is_due], min(limit, len(self._nodes)))
        return np.union1d(found, own)[:limit]

    def earliest_of(self, values: Ints) -> Ints:
        self._roots = grown(self._roots, len(self._values.ctis), ABSENT)
        roots = self._roots[values]
        return np.where(roots == ABSENT, INFINITY, self._nodes[roots, _TIME])

    def _refile(self, ids: Ints) -> None:
        self._roots = grown(self._roots, len(self._values.ctis), ABSENT)
        if len(values := _refile(self._nodes, self._roots, ids, self.times(ids), self._values.of_id)):
            self.pending.append(values)


@helper
def _link(nodes: MutableIntTable, roots: MutableInts, value: int, parent: int, side: int, node: int) -> None:
    if parent == ABSENT:
        roots[value] = node
    else:
        nodes[parent, side] = node


@helper
def _insert(nodes: MutableIntTable, roots: MutableInts, node: int) -> None:
    value, parent, side, depth = nodes[node, _VALUE], ABSENT, 0, 0
    at = roots[value]
    while at != ABSENT:
        if nodes[node, _TIME] < nodes[at, _TIME]:  # it takes this place, and the other goes on down
            nodes[node, 0], nodes[node, 1] = nodes[at, 0], nodes[at, 1]
            _link(nodes, roots, value, parent, side, node)
            node, at = at, node
        parent, side, depth = at, (node >> depth) & 1, depth + 1
        at = nodes[parent, side]
    nodes[node, 0] = nodes[node, 1] = ABSENT
    _link(nodes, roots, value, parent, side, node)


@helper
def _remove(nodes: MutableIntTable, roots: MutableInts, node: int) -> None:
    value, parent, side, depth = nodes[node, _VALUE], ABSENT, 0, 0
    at = roots[value]
    while at != node:
        parent, side, depth = at, (node >> depth) & 1, depth + 1
        at = nodes[parent, side]
    left, right = nodes[node, 0], nodes[node, 1]
    while left != ABSENT or right != ABSENT:  # the earlier child moves up into the hole
        is_right = left == ABSENT or (right != ABSENT and nodes[right, _TIME] < nodes[left, _TIME])
        risen, other = (right, left) if is_right else (left, right)
        _link(nodes, roots, value, parent, side, risen)
        parent, side, left, right = risen, 1 if is_right else 0, nodes[risen, 0], nodes[risen, 1]
        nodes[risen, 1 - side] = other
    _link(nodes, roots, value, parent, side, ABSENT)
    nodes[node, _VALUE] = ABSENT


@kernel
def _refile(nodes: MutableIntTable, roots: MutableInts, ids: Ints, times: Ints, value_of: Ints) -> Ints:
    """Files the ids under their times, and returns the values of those that have moved."""
    touched, count = np.empty_like(ids), 0
    for row in range(len(ids)):
        node, time = ids[row], times[row]
        was, value = nodes[node, _VALUE], ABSENT if time == INFINITY else value_of[node]
        if was == value and (value == ABSENT or nodes[node, _TIME] == time):
            continue
        if was != ABSENT:
            _remove(nodes, roots, node)
        if value != ABSENT:
            nodes[node, _TIME], nodes[node, _VALUE] = time, value
            _insert(nodes, roots, node)
        touched[count], count = was if value == ABSENT else value, count + 1
    return touched[:count]


@kernel
def _due(nodes: IntTable, roots: Ints, times: Ints, limit: int) -> Ints:
    """Up to `limit` ids that are due by their heap's time. Each root is."""
    found, count, read = np.empty(limit, np.int64), 0, 0
    for heap in range(len(roots)):
        if count < limit:
            found[count], count = roots[heap], count + 1
        while read < count:
            for side in range(2):
                child = nodes[found[read], side]
                if child != ABSENT and nodes[child, _TIME] <= times[heap] and count < limit:
                    found[count], count = child, count + 1
            read += 1
    return found[:count]
