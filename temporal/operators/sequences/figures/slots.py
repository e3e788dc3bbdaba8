"""Slots for what calculators keep of each member."""

import numpy as np

from temporal.model.compiled import Ints, MutableBools, grown, kernel


class SlotPool:
    """Hands out free slots in a ring, so that a key's neighbouring members mostly have neighbouring slots."""

    def __init__(self) -> None:
        self._is_used = np.zeros(0, np.bool_)
        self._used = self._next = self._ring = 0

    @property
    def capacity(self) -> int:
        return len(self._is_used)

    def take(self, count: int) -> Ints:
        self._used += count
        # A fifth of the ring stays free, so that finding a slot costs a constant.
        self._ring = max(self._ring, self._used + self._used // 4)
        if self._ring > self.capacity:
            # By much, since the calculators then copy their tables, and what lies beyond the ring is never touched.
            self._is_used = grown(self._is_used, 3 * self._ring, False)
        slots, self._next = _take(self._is_used[: self._ring], self._next, count)
        return slots

    def release(self, slot_of: Ints, first: Ints, stop: Ints) -> Ints:
        """Frees the slots at these ranges of places, and returns them."""
        slots = _release(self._is_used, slot_of, first, stop)
        self._used -= len(slots)
        return slots


@kernel
def _take(is_used: MutableBools, at: int, count: int) -> tuple[Ints, int]:
    slots, found = np.empty(count, np.int64), 0
    while found < count:
        slots[np.uint64(found)] = at
        found += not is_used[np.uint64(at)]
        is_used[np.uint64(at)] = True
        at = at + 1 if at + 1 < len(is_used) else 0
    return slots, at


@kernel
def _release(is_used: MutableBools, slot_of: Ints, first: Ints, stop: Ints) -> Ints:
    slots, count = np.empty(np.maximum(stop - first, 0).sum(), np.int64), np.uint64(0)
    for group in range(len(first)):
        for place in range(first[group], stop[group]):
            slots[count] = slot = slot_of[np.uint64(place)]
            is_used[np.uint64(slot)], count = False, count + np.uint64(1)
    return slots
