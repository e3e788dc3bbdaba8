"""Sums over overlapping lifetimes: add each where it enters, and take it out where it leaves.

That is safe only in exact arithmetic. Each kernel writes window w's outcome into the slot `scratch + w`.
"""

import math

import numpy as np

from temporal.model.compiled import Ints, MutableFloatTable, MutableIntTable, helper, kernel


@helper
def fixed_point_scales(magnitude: float, count: int) -> tuple[float, float]:
    """For two words that cannot overflow, given the sum of some values' sizes. They are 0 if that is extreme."""
    if not 1e-100 < magnitude < 1e100:
        return 0.0, 0.0
    return 2.0 ** (52 - math.ceil(math.log2(magnitude))), 2.0 ** (61 - math.ceil(math.log2(count + 1)))


@helper
def in_fixed_point(value: float, coarse: float, fine: float) -> tuple[int, int, bool]:
    """The two words, and whether they hold it exactly."""
    scaled = value * coarse
    high = int(scaled)
    rest = (scaled - high) * fine
    return high, int(rest), (int(rest) == rest) & ((scaled != 0) | (value == 0))


@kernel
def sweep_counts(table: MutableIntTable, slots: Ints, first: Ints, stop: Ints, windows: int, scratch: int) -> None:
    for slot in range(scratch, scratch + windows + 1):
        table[np.uint64(slot), 0] = 0
    for row in range(len(slots)):
        count = table[np.uint64(slots[row]), 0]
        table[np.uint64(scratch + first[row]), 0] += count
        table[np.uint64(scratch + stop[row]), 0] -= count
    for slot in range(scratch + 1, scratch + windows):
        table[np.uint64(slot), 0] += table[np.uint64(slot - 1), 0]


@kernel
def sweep_floats(table: MutableFloatTable, slots: Ints, first: Ints, stop: Ints, windows: int, scratch: int) -> bool:
    """Sums in fixed point, in two words. Returns false if some value does not fit them exactly."""
    magnitude = 0.0
    for slot in slots:
        magnitude += abs(table[np.uint64(slot), 1])
    coarse, fine = fixed_point_scales(magnitude, len(slots))
    if not coarse:
        return False
    changes, is_exact = np.zeros((windows + 1, 3), np.int64), True
    for row in range(len(slots)):
        slot, enters, leaves = np.uint64(slots[row]), np.uint64(first[row]), np.uint64(stop[row])
        count, (high, low, fits) = np.int64(table[slot, 0]), in_fixed_point(table[slot, 1], coarse, fine)
        is_exact &= fits
        changes[enters, 0] += count
        changes[enters, 1] += high
        changes[enters, 2] += low
        changes[leaves, 0] -= count
        changes[leaves, 1] -= high
        changes[leaves, 2] -= low
    if not is_exact:
        return False
    values, whole, fraction = 0, 0, 0
    for window in range(windows):
        values += changes[window, 0]
        whole += changes[window, 1]
        fraction += changes[window, 2]
        slot = np.uint64(scratch + window)
        table[slot, 0], table[slot, 1] = values, (whole + fraction * (1 / fine)) * (1 / coarse)
    return True
