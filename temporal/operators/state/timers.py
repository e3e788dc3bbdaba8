"""When each key next needs attention, so that a CTI costs only what it closes."""

import numpy as np

from temporal.model.compiled import NO_INTS, Ints, MutableInts, kernel
from temporal.model.time import BEGINNING, INFINITY

KEYS_AT_ONCE = 1 << 15
"""An operator works off more due keys than this in several steps, to keep its output small."""


class TimerQueue:
    """A time for each id, in a tournament tree. `INFINITY` is never, and is where every id starts."""

    def __init__(self) -> None:
        self.tree = np.full(2, INFINITY)  # node n holds the least of 2n and 2n + 1; the leaves follow

    @property
    def earliest(self) -> int:
        return int(self.tree[1])

    @property
    def nbytes(self) -> int:
        return self.tree.nbytes

    def reserve(self, ids: int) -> None:
        leaves = self.tree[len(self.tree) // 2 :]
        if ids > len(leaves):
            self.tree = np.full(2 << (ids - 1).bit_length(), INFINITY)
            _set(self.tree, np.arange(len(leaves)), leaves, False)

    def times(self, ids: Ints) -> Ints:
        return self.tree[len(self.tree) // 2 + ids]

    def set(self, ids: Ints, times: Ints) -> None:
        _set(self.tree, ids, times, False)

    def bring_forward(self, ids: Ints, times: Ints) -> None:
        _set(self.tree, ids, times, True)

    def wake(self, ids: Ints) -> None:
        """Makes ids due at once. Timers are not saved: the first step after a load works them out."""
        self.set(ids, np.full(len(ids), BEGINNING))

    def clear(self, ids: Ints) -> None:
        self.set(ids, np.full(len(ids), INFINITY))

    def before(self, time: int, limit: int = INFINITY) -> Ints:
        """As `due`, for the ids whose time is less than `time`."""
        return NO_INTS if self.tree[1] >= time else self.due(time - 1, limit)

    def due(self, time: int, limit: int = INFINITY) -> Ints:
        """In order, up to `limit` ids whose time is at most `time`. They stay due until they are set."""
        time = min(time, INFINITY - 1)
        if self.tree[1] > time:
            return NO_INTS
        return _due(self.tree, time, min(limit, len(self.tree) // 2))


@kernel
def _set(tree: MutableInts, ids: Ints, times: Ints, only_forward: bool) -> None:
    leaves = len(tree) // 2
    if 16 * len(ids) > leaves:  # for so many, it is faster to build the tree anew than to climb it
        for row in range(len(ids)):
            leaf = np.uint64(leaves + ids[row])
            tree[leaf] = min(tree[leaf], times[row]) if only_forward else times[row]
        while leaves > 1:
            children, leaves = tree[leaves : 2 * leaves], leaves // 2
            parents = tree[leaves : 2 * leaves]
            for at in range(leaves):
                parents[at] = min(children[2 * at], children[2 * at + 1])
        return
    for row in range(len(ids)):
        node, time = leaves + ids[row], times[row]
        if only_forward and tree[node] <= time:
            continue
        while node and tree[node] != time:
            tree[node] = time
            time = min(time, tree[node ^ 1])
            node >>= 1


@kernel
def _due(tree: Ints, time: int, limit: int) -> Ints:
    leaves, found, count, node = len(tree) // 2, np.empty(limit, np.int64), 0, 1
    while count < limit:
        if tree[node] <= time:
            if node < leaves:
                node *= 2
                continue
            found[count] = node - leaves
            count += 1
        while node & 1:
            node >>= 1
        if not node:
            break
        node += 1
    return found[:count]
