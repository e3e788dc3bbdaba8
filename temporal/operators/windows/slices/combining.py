"""Combines each window's slices into its results: the range through the tree, and the carried slices by a sweep."""

import numpy as np

from temporal.model.columns import Columns, gather
from temporal.model.compiled import NO_INTS, Bools, Ints
from temporal.operators.aggregates.combiner import Combiner
from temporal.operators.aggregates.programs import NO_SLOT, CombineSteps, Fold
from temporal.operators.state.searches import expand_ranges
from temporal.operators.user_code import ErrorLocator
from temporal.operators.windows.ranges import SliceView, WindowRanges
from temporal.operators.windows.slices.store import SliceStore
from temporal.operators.windows.slices.tree import combine_ranges, roll_ranges


def combine_runs(
    combiner: Combiner,
    slots: Ints,
    has_node: Bools,
    origins: Ints,
    bounds: tuple[Ints, Ints, Ints],
    rows: int,
    place: ErrorLocator,
) -> tuple[Ints, int]:
    """Runs the steps of `combine_ranges`. Returns the slot of each range, and the first slot that is left unused."""
    # Reading a holistic result costs something for each part that it was combined from, so those are kept few.
    is_holistic, scratch = combiner.is_holistic, 2 * len(has_node)
    if combiner.is_invertible:
        steps, ranges, unused = roll_ranges(slots, has_node, origins, *bounds, rows)
    else:
        steps, ranges, unused = combine_ranges(slots, has_node, origins, *bounds, rows, not is_holistic)

    def fed_window(slot: int) -> str:
        return place(CombineSteps(steps, ranges, 0).window_fed_by(slot))

    if is_holistic and (makes_node := steps[:, 0] < scratch).any():
        combiner.run(steps[makes_node], scratch, fed_window)
        combiner.condense(steps[makes_node, 0])
        combiner.run(steps[~makes_node], unused, fed_window)
    elif len(steps):
        combiner.run(steps, unused, fed_window)
    return ranges, unused


def combined(store: SliceStore, keys: Ints, slices: SliceView, windows: WindowRanges, place: ErrorLocator) -> Columns:
    """The slots after the slices' are the tree's nodes, and those after them hold until this returns."""
    combiner, order, scratch = store.combiner, store.order, 2 * store.table.capacity
    if not len(combiner.schema):
        return {}
    ranges, (rows, first, stop) = NO_INTS, windows.carried
    try:
        if not len(rows) or (windows.low < windows.high).any():
            bounds = windows.group, windows.low, windows.high
            ranges, scratch = combine_runs(
                combiner, slices.slot, order.has_node, slices.origin, bounds, len(order), place
            )
        if not len(rows):
            return combiner.read(ranges, place)
        carried = gather(slices.slot, rows)
        if len(ranged := np.flatnonzero(ranges != NO_SLOT)):
            carried, first, stop = (
                np.append(carried, ranges[ranged]),
                np.append(first, ranged),
                np.append(stop, ranged + 1),
            )
        if combiner.is_commutative:
            return combiner.fold(Fold(carried, first, stop, len(windows), scratch), place)
        # Overlapping lifetimes share no runs of members, so each window folds its own list in order.
        member, window = expand_ranges(first, stop)
        totals, targets, parts = scratch + np.arange(len(windows)), scratch + window, carried[member]
        combiner.clear(totals, scratch + len(windows))
        combiner.run(np.stack([targets, targets, parts], axis=1), 0, lambda slot: place(slot - scratch))
        return combiner.read(totals, place)
    except Exception:
        order.has_node[:] = False  # some were not made after all, and other queries go on reading
        raise
    finally:
        combiner.forget(2 * store.table.capacity)
