"""A multiset of integers in each slot, as a rope whose leaves are sorted and run-length encoded.

A run is a value and how often it occurs. Nodes and leaves never change, so the union of two slots is one new
node that shares them both, and either slot may go on growing. What no slot reaches is dropped by `compact`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from temporal.model.compiled import NO_INTS, Ints, IntTable, MutableInts, MutableIntTable, grown, helper, kernel
from temporal.model.ordering import sort_order

# A node with one leaf is that leaf, and `_LEFT` is then the place of its first run. Children precede parents.
_LEFT, _RIGHT, _RUNS, _LEAVES = range(4)
_EMPTY = 0

_MOST_LEAVES = 32
"""Adding alone never makes more, as each leaf is over twice the next. Unions can."""
LEAVES_AT_ONCE = 1 << 16
_TOLERATED_GARBAGE = 4096


class Leaves(NamedTuple):
    """Rope r has the leaves from `bounds[r]` up to `bounds[r + 1]`, and leaf l the runs `first[l]` up to `stop[l]`."""

    bounds: Ints
    first: Ints
    stop: Ints


class Ropes:
    def __init__(self) -> None:
        self.values = np.zeros(0, np.int64)
        """The value of each run."""
        self.before = np.zeros(1, np.int64)
        """The sum of the counts of all earlier runs, so that a stretch of a leaf is counted by one subtraction."""
        self._roots, self._nodes = np.zeros(0, np.int64), np.zeros((1, 4), np.int64)
        self._slot_count, self._node_count, self._run_count = 0, 1, 0
        self._size_when_compacted = 0

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.before.nbytes + self._roots.nbytes + self._nodes.nbytes

    @property
    def held_values(self) -> Ints:
        """A view of the value of every run. A caller may renumber them, if that keeps their order."""
        return self.values[: self._run_count]

    @property
    def may_be_mostly_garbage(self) -> bool:
        """True seldom enough that compacting each time costs a constant for each node and run that is made."""
        limit = 2 * self._size_when_compacted + self._slot_count + _TOLERATED_GARBAGE
        return self._node_count + self._run_count > limit

    def reserve(self, slots: int) -> None:
        self._roots, self._slot_count = grown(self._roots, slots, _EMPTY), max(self._slot_count, slots)

    def clear(self, slots: Ints) -> None:
        self._roots[slots] = _EMPTY

    def clear_from(self, slot: int) -> None:
        self._roots[slot : self._slot_count] = _EMPTY
        self._slot_count = min(self._slot_count, slot)

    def add(self, slots: Ints, values: Ints, counts: Ints = NO_INTS) -> None:
        """Puts each value into its slot, once if there are no `counts`."""
        self._make_room(0, len(slots))
        order = sort_order(slots, values)
        slots, bounds = _encode(slots, values, counts, order, self.values, self.before, self._run_count)
        self._put(slots, self._roots[slots], bounds)
        self.condense(slots)

    def condense(self, slots: Ints) -> None:
        """Merges leaves as a log-structured merge tree does, so a value is merged O(log n) times."""
        slots, kept, sizes = _unbalanced(self._nodes, self._roots, slots)
        if len(slots):
            leaves = Leaves(*_last_leaves(self._nodes, self._roots[slots], sizes))
            self._make_room(0, int((leaves.stop - leaves.first).sum()))
            self._put(slots, kept, _merge(*leaves, self.values, self.before, self._run_count))

    def unite(self, steps: IntTable) -> None:
        """For each `(target, left, right)` in turn, puts the union of two slots into a third."""
        self._make_room(len(steps), 0)
        self._node_count = _unite(self._nodes, self._node_count, self._roots, steps)

    def leaves(self, slots: Ints) -> Iterator[Leaves]:
        """The leaves of these slots, for some slots at a time, since overlapping windows repeat them often."""
        roots = self._roots[slots]
        sizes = self._nodes[roots, _LEAVES]
        cuts = np.diff(np.cumsum(sizes) // LEAVES_AT_ONCE).nonzero()[0] + 1
        for first, stop in zip([0, *cuts], [*cuts, len(slots)], strict=True):
            yield Leaves(*_last_leaves(self._nodes, roots[first:stop], sizes[first:stop]))

    def contents(self, slots: Ints) -> tuple[Ints, Ints, Ints]:
        """For each run of these slots: its place in `slots`, its value and its count. A value may have several."""
        runs = np.concatenate([_spell_out(first, stop) for _, first, stop in self.leaves(slots)])
        places = np.repeat(np.arange(len(slots)), self._nodes[self._roots[slots], _RUNS])
        return places, self.values[runs], self.before[runs + 1] - self.before[runs]

    def compact(self) -> None:
        self._nodes, self.values, self.before = _compact(
            self._nodes[: self._node_count], self._roots[: self._slot_count], self.values, self.before
        )
        self._node_count, self._run_count = len(self._nodes), len(self.values)
        self._size_when_compacted = self._node_count + self._run_count

    def _make_room(self, nodes: int, runs: int) -> None:
        self._nodes = grown(self._nodes, self._node_count + nodes, 0)
        self.values = grown(self.values, self._run_count + runs, 0)
        self.before = grown(self.before, self._run_count + runs + 1, 0)

    def _put(self, slots: Ints, others: Ints, bounds: Ints) -> None:
        """Makes each slot the union of another node and a leaf of the runs just written."""
        self._make_room(2 * len(slots), 0)
        self._node_count = _attach(self._nodes, self._node_count, self._roots, slots, others, bounds)
        self._run_count = int(bounds[-1])


@helper
def _union(nodes: MutableIntTable, count: int, one: int, other: int) -> tuple[int, int]:
    """Returns the node, and the new count of nodes. The smaller goes right, where `add` looks for what to merge."""
    if one == _EMPTY or other == _EMPTY:
        return max(one, other), count
    if nodes[one, _RUNS] < nodes[other, _RUNS]:
        one, other = other, one
    nodes[count, _LEFT], nodes[count, _RIGHT] = one, other
    nodes[count, _RUNS] = nodes[one, _RUNS] + nodes[other, _RUNS]
    nodes[count, _LEAVES] = nodes[one, _LEAVES] + nodes[other, _LEAVES]
    return count, count + 1


@kernel
def _unite(nodes: MutableIntTable, count: int, roots: MutableInts, steps: IntTable) -> int:
    for row in range(len(steps)):
        roots[steps[row, 0]], count = _union(nodes, count, roots[steps[row, 1]], roots[steps[row, 2]])
    return count


@kernel
def _attach(nodes: MutableIntTable, count: int, roots: MutableInts, slots: Ints, others: Ints, bounds: Ints) -> int:
    for row in range(len(slots)):
        nodes[count, _LEFT], nodes[count, _RUNS], nodes[count, _LEAVES] = bounds[row], bounds[row + 1] - bounds[row], 1
        roots[slots[row]], count = _union(nodes, count + 1, others[row], count)
    return count


@kernel
def _encode(
    slots: Ints, added: Ints, counts: Ints, order: Ints, values: MutableInts, before: MutableInts, end: int
) -> tuple[Ints, Ints]:
    """Writes runs from `end` on. Returns the distinct slots, and the bounds of each one's runs."""
    distinct, bounds, found = np.empty(len(order), np.int64), np.empty(len(order) + 1, np.int64), 0
    for row in order:
        is_new = found == 0 or slots[row] != distinct[found - 1]
        if is_new:
            distinct[found], bounds[found] = slots[row], end
            found += 1
        if is_new or added[row] != values[end - 1]:
            values[end], before[end + 1] = added[row], before[end]
            end += 1
        before[end] += counts[row] if len(counts) else 1
    bounds[found] = end
    return distinct[:found], bounds[: found + 1]


@kernel
def _unbalanced(nodes: IntTable, roots: Ints, slots: Ints) -> tuple[Ints, Ints, Ints]:
    """The slots whose last leaves should become one, the node of the others, and how many those last ones are."""
    chosen, others, sizes, found = np.empty_like(slots), np.empty_like(slots), np.empty_like(slots), 0
    for slot in slots:
        root = kept = roots[slot]
        while kept != _EMPTY:
            is_leaf = nodes[kept, _LEAVES] == 1
            last = kept if is_leaf else nodes[kept, _RIGHT]
            if kept != root and nodes[last, _RUNS] > 2 * (nodes[root, _RUNS] - nodes[kept, _RUNS]):
                break
            kept = _EMPTY if is_leaf else nodes[kept, _LEFT]
        if nodes[kept, _LEAVES] > _MOST_LEAVES:
            kept = _EMPTY
        chosen[found], others[found], sizes[found] = slot, kept, nodes[root, _LEAVES] - nodes[kept, _LEAVES]
        found += sizes[found] > 1
    return chosen[:found], others[:found], sizes[:found]


@kernel
def _last_leaves(nodes: IntTable, roots: Ints, sizes: Ints) -> tuple[Ints, Ints, Ints]:
    """So many leaves of each rope, from the right."""
    bounds = np.zeros(len(roots) + 1, np.int64)
    bounds[1:] = np.cumsum(sizes)
    first, stop = np.empty(bounds[-1], np.int64), np.empty(bounds[-1], np.int64)
    waiting = np.empty(64, np.int64)  # a step to the right at least halves the runs, so the stack stays low
    for rope in range(len(roots)):
        waiting[0], height = roots[rope], 1
        for leaf in range(bounds[rope], bounds[rope + 1]):
            height -= 1
            node = np.uint64(waiting[height])
            while nodes[node, _LEAVES] > 1:
                waiting[height], node = nodes[node, _LEFT], np.uint64(nodes[node, _RIGHT])
                height += 1
            first[leaf], stop[leaf] = nodes[node, _LEFT], nodes[node, _LEFT] + nodes[node, _RUNS]
    return bounds, first, stop


@kernel
def _spell_out(first: Ints, stop: Ints) -> Ints:
    runs, count = np.empty((stop - first).sum(), np.int64), 0
    for leaf in range(len(first)):
        for run in range(first[leaf], stop[leaf]):
            runs[count] = run
            count += 1
    return runs


@helper
def _merge_two(runs: IntTable, left: int, middle: int, stop: int, merged: MutableIntTable, end: int) -> int:
    """Merges two neighbouring stretches of `(value, count)` rows into `merged` at `end`, and returns the new end."""
    right = middle
    while left < middle and right < stop:
        one, other = np.uint64(left), np.uint64(right)
        takes_left, takes_right = runs[one, 0] <= runs[other, 0], runs[other, 0] <= runs[one, 0]
        merged[np.uint64(end), 0] = min(runs[one, 0], runs[other, 0])
        merged[np.uint64(end), 1] = runs[one, 1] * takes_left + runs[other, 1] * takes_right
        left, right, end = left + takes_left, right + takes_right, end + 1
    for row in range(left, middle) if left < middle else range(right, stop):
        merged[end, 0], merged[end, 1] = runs[row, 0], runs[row, 1]
        end += 1
    return end


@kernel
def _merge(bounds: Ints, first: Ints, stop: Ints, values: MutableInts, before: MutableInts, end: int) -> Ints:
    """Writes each rope's leaves as one, from `end` on, and returns the bounds of those. It merges in pairs."""
    total = (stop - first).sum()
    runs, spare = np.empty((total, 2), np.int64), np.empty((total, 2), np.int64)
    edges, written = np.zeros(len(first) + 1, np.int64), np.full(len(bounds), end)
    for rope in range(len(bounds) - 1):
        parts, size = 0, 0
        for leaf in range(bounds[rope], bounds[rope + 1]):
            for run in range(first[leaf], stop[leaf]):
                runs[size, 0], runs[size, 1] = values[run], before[run + 1] - before[run]
                size += 1
            parts += 1
            edges[parts] = size
        while parts > 1:
            size = 0
            for part in range(0, parts, 2):
                left, middle, right = edges[part], edges[part + 1], edges[min(part + 2, parts)]
                edges[part // 2], size = size, _merge_two(runs, left, middle, right, spare, size)
            parts, runs, spare = (parts + 1) // 2, spare, runs
            edges[parts] = size
        for row in range(size):
            values[end], before[end + 1] = runs[row, 0], before[end] + runs[row, 1]
            end += 1
        written[rope + 1] = end
    return written


@kernel
def _compact(nodes: IntTable, roots: MutableInts, values: Ints, before: Ints) -> tuple[IntTable, Ints, Ints]:
    is_reached, node_count, run_count = np.zeros(len(nodes), np.bool_), 1, 0
    for root in roots:
        is_reached[root] = True
    for node in range(len(nodes) - 1, _EMPTY, -1):
        node_count += is_reached[node]
        if is_reached[node] and nodes[node, _LEAVES] == 1:
            run_count += nodes[node, _RUNS]
        elif is_reached[node]:
            is_reached[nodes[node, _LEFT]] = is_reached[nodes[node, _RIGHT]] = True
    kept, moved = np.zeros((node_count, 4), np.int64), np.zeros(len(nodes), np.int64)
    kept_values, kept_before, count, end = np.empty(run_count, np.int64), np.zeros(run_count + 1, np.int64), 1, 0
    for node in range(_EMPTY + 1, len(nodes)):
        if not is_reached[node]:
            continue
        moved[node], kept[count, _RUNS], kept[count, _LEAVES] = count, nodes[node, _RUNS], nodes[node, _LEAVES]
        if nodes[node, _LEAVES] == 1:
            kept[count, _LEFT] = end
            for run in range(nodes[node, _LEFT], nodes[node, _LEFT] + nodes[node, _RUNS]):
                kept_values[end], kept_before[end + 1] = values[run], kept_before[end] + before[run + 1] - before[run]
                end += 1
        else:
            kept[count, _LEFT], kept[count, _RIGHT] = moved[nodes[node, _LEFT]], moved[nodes[node, _RIGHT]]
        count += 1
    for slot in range(len(roots)):
        roots[slot] = moved[roots[slot]]
    return kept, kept_values, kept_before
