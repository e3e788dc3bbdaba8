"""Turns ranges of a key's slices into the few combinations that give each range's partial result.

Ranges that overlap share the work as a queue of two stacks does, which costs a constant for each range and slice.
What they have in common is read from a binary tree over the slices, whose nodes are made on first use and then
kept, so that a step which closes one long window does not fold all its slices again. Order is kept, and nothing
is subtracted unless that is exact.
"""

import numpy as np

from temporal.model.compiled import Ints, IntTable, MutableBools, MutableInts, MutableIntTable, helper, kernel
from temporal.operators.aggregates.programs import NO_SLOT

_MANY_RUNS = 3


@helper
def _step(steps: MutableIntTable, count: int, target: int, left: int, right: int) -> tuple[int, int]:
    """Returns the new count of steps, and the slot that holds the combination."""
    at = np.uint64(count)
    steps[at, 0], steps[at, 1], steps[at, 2] = target, left, right
    return count + 1, target


@helper
def _join(steps: MutableIntTable, count: int, target: int, left: int, right: int) -> tuple[int, int]:
    """As `_step`, where a side may be missing."""
    if left == NO_SLOT or right == NO_SLOT:
        return count, max(left, right)
    return _step(steps, count, target, left, right)


@helper
def _node(slices: Ints, nodes: int, at: int, size: int) -> int:
    """The slot for the `size` slices from `at`. A node is filed under the first slice of its later half."""
    return int(slices[np.uint64(at + (size >> 1))] + (nodes if size > 1 else 0))


@helper
def _make(steps: MutableIntTable, count: int, slices: Ints, made: MutableBools, first: int, size: int) -> int:
    """Makes a node and those below it that are missing, from left to right. It never looks inside one that is made."""
    done, nodes = 0, len(made)
    while done < size:
        half = done & -done or size
        while half > 1 and not made[np.uint64(slices[np.uint64(first + done + (half >> 1))])]:
            half >>= 1
        done += half
        while not done & half:  # it was a later half
            at = first + done - half
            filed = slices[np.uint64(at)]
            made[np.uint64(filed)] = True
            earlier, later = _node(slices, nodes, at - half, half), _node(slices, nodes, at, half)
            count, half = _step(steps, count, filed + nodes, earlier, later)[0], 2 * half
    return count


@helper
def _range(
    steps: MutableIntTable,
    count: int,
    slices: Ints,
    made: MutableBools,
    origin: int,
    low: int,
    high: int,
    total: int,
    target: int,
) -> tuple[int, int]:
    """Appends a range to the combination in `total`."""
    while low < high:
        size = 1
        while not (low - origin) & size and low + 2 * size <= high:
            size *= 2
        if size > 1 and not made[slices[low + size // 2]]:
            count = _make(steps, count, slices, made, low, size)
        count, total = _join(steps, count, target, total, _node(slices, len(made), low, size))
        low += size
    return count, total


@helper
def _overlap_until(group: Ints, low: Ints, high: Ints, first: int, shares: bool) -> int:
    """The runs from `first` up to this one ascend, and all start within the first."""
    stop = first + 1
    while shares and stop < len(low):
        at, before = np.uint64(stop), np.uint64(stop - 1)
        ascends = (low[before] <= low[at]) & (high[before] <= high[at])
        if not ascends & (group[at] == group[np.uint64(first)]) & (low[at] < high[np.uint64(first)]):
            break
        stop += 1
    return stop


@helper
def _dense_edges(low: Ints, high: Ints, first: int, stop: int) -> int:
    """The slices that only some of these overlapping runs have, or -1 if they are many for each run."""
    edges = low[stop - 1] - low[first] + high[stop - 1] - high[first]
    return int(edges) if stop - first >= _MANY_RUNS and edges <= 3 * (stop - first) else -1


@helper
def _slice_by_slice(
    steps: MutableIntTable,
    count: int,
    slices: Ints,
    low: Ints,
    high: Ints,
    runs: tuple[int, int],
    shared: int,
    results: MutableInts,
    scratch: int,
    unused: int,
) -> tuple[int, int]:
    """Extends the slot that some runs have `shared` to either side, a slice at a time, and joins a pair for each run.

    Where the runs are about as many as those slices, this is quicker than a range for each, as no branch is in doubt.
    """
    first, stop = runs
    left, right = low[stop - 1], high[first]
    lefts, rights = left - low[first], high[stop - 1] - right
    later, nearest = unused + lefts, slices[np.uint64(min(right, high[stop - 1] - 1))]
    suffix, prefix = shared, nearest
    for at in range(lefts):
        count, suffix = _step(steps, count, unused + at, slices[np.uint64(left - 1 - at)], suffix)
    for at in range(1, rights):
        count, prefix = _step(steps, count, later + at, prefix, slices[np.uint64(right + at)])
    for run in range(first, stop):
        own = np.uint64(run)
        result = shared if low[own] == left else unused + left - 1 - low[own]
        if high[own] > right:
            rest = nearest if high[own] == right + 1 else later + high[own] - 1 - right
            count, result = _step(steps, count, scratch + run, result, rest)
        results[own] = result
    return count, later + rights


@kernel
def combine_ranges(
    slices: Ints, made: MutableBools, origins: Ints, group: Ints, low: Ints, high: Ints, rows: int, shares: bool
) -> tuple[IntTable, Ints, int]:
    """The steps `(target, left, right)`, the slot that each run `slices[low:high]` then has if it is not empty, and the
    first slot that is left unused.

    `made` says for each slice whether its node is. Nodes have the slots after the slices', and scratch those after
    theirs. A group's first slice ever would be at `origins[group]`, and all groups hold `rows` slices. Without
    `shares`, each run is read from the tree alone.
    """
    most, first, spanned = 0, 0, 0
    while first < len(low):
        stop = _overlap_until(group, low, high, first, shares)
        span = high[stop - 1] - low[first]
        tiles = 2 * int(np.log2(span + 1)) + 2  # the most nodes for one range
        edges = _dense_edges(low, high, first, stop)
        most += (edges + tiles if edges >= 0 else min(span, 2 * tiles * (stop - first))) + stop - first
        first, spanned = stop, spanned + span
    steps, results = np.empty((most + min(spanned, rows), 3), np.int64), np.empty(len(low), np.int64)
    # Each run is combined in a slot of its own, unless the run before it starts alike, and so reads that slot too.
    count, first, scratch, unused = 0, 0, 2 * len(made), 2 * len(made) + len(low)
    while first < len(low):
        stop, origin = _overlap_until(group, low, high, first, shares), origins[group[first]]
        if _dense_edges(low, high, first, stop) >= 0:
            # The first run's own slot is free, since that run ends with what is shared.
            count, total = _range(
                steps, count, slices, made, origin, low[stop - 1], high[first], NO_SLOT, scratch + first
            )
            count, unused = _slice_by_slice(
                steps, count, slices, low, high, (first, stop), total, results, scratch, unused
            )
            first = stop
            continue
        total, bound = NO_SLOT, high[first]
        for run in range(stop - 1, first - 1, -1):
            count, piece = _range(steps, count, slices, made, origin, low[run], bound, NO_SLOT, scratch + run)
            count, total = _join(steps, count, scratch + run, piece, total)
            results[run], bound = total, low[run]
        total, back, unused = NO_SLOT, unused, unused + (stop > first + 1)
        for run in range(first + 1, stop):
            target, unused = (unused, unused + 1) if low[run] == low[run - 1] else (scratch + run, unused)
            count, total = _range(steps, count, slices, made, origin, high[run - 1], high[run], total, back)
            count, results[run] = _join(steps, count, target, results[run], total)
        first = stop
    return steps[:count], results, unused


@kernel
def roll_ranges(
    slices: Ints, made: MutableBools, origins: Ints, group: Ints, low: Ints, high: Ints, rows: int
) -> tuple[IntTable, Ints, int]:
    """As `combine_ranges`, for aggregates that are invertible.

    A run that overlaps the one before is made from it, by taking out the slices that leave and adding those that enter.
    """
    rolls, most, spanned = np.zeros(len(low), np.bool_), 0, 0
    for run in range(len(low)):
        if run and group[run] == group[run - 1]:
            rolls[run] = low[run - 1] <= low[run] < high[run - 1] <= high[run]
        span = high[run] - high[run - 1] + low[run] - low[run - 1] if rolls[run] else max(high[run] - low[run], 0)
        most, spanned = most + min(span, 4 * int(np.log2(span + 1)) + 4) + 1, spanned + span
    steps, results = np.empty((most + min(spanned, rows), 3), np.int64), np.empty(len(low), np.int64)
    count, spare = 0, 2 * len(made) + len(low)
    for run in range(len(low)):
        origin, target, total, first = origins[group[run]], 2 * len(made) + run, NO_SLOT, low[run]
        if rolls[run]:
            count, gone = _range(steps, count, slices, made, origin, low[run - 1], low[run], NO_SLOT, spare)
            total, first = results[run - 1], high[run - 1]
            if gone != NO_SLOT:
                steps[count, 0], steps[count, 1], steps[count, 2] = target, total, ~gone
                count, total = count + 1, target
        count, results[run] = _range(steps, count, slices, made, origin, first, high[run], total, target)
    return steps[:count], results, spare + 1
