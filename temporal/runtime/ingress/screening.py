"""Judges rows one by one, so that batching cannot change which of them are late."""

from typing import NamedTuple

import numpy as np

from temporal.model.batch import Batch
from temporal.model.compiled import NO_INTS, Bytes, Ints, kernel
from temporal.model.time import BEGINNING, INFINITY

ACCEPTED, ADJUSTED, LATE, CUT_SHORT, NO_TIME, EMPTY, UNMATCHED, BACKWARDS, NO_ID, JUMP = range(10)

REJECTIONS = {
    LATE: ("late", "is behind the CTI"),
    CUT_SHORT: ("late", "would end an event behind the CTI, so the event ends at the CTI"),
    NO_TIME: ("invalid", "has a null time, or one at the very edge of the clock"),
    EMPTY: ("invalid", "ends at or before its start"),
    UNMATCHED: ("invalid", "retracts an event that is not live"),
    BACKWARDS: ("invalid", "gives an event a new end before its start"),
    NO_ID: ("invalid", "has a null id"),
    JUMP: ("invalid", "is more than max_jump ahead, and the rows after it are not"),
}

NO_LATENESS = -1
_BLOCK = 128


class Screened(NamedTuple):
    """What a push comes to. `verdicts` has one for each row that arrived, and is None if all are plain."""

    batch: Batch
    verdicts: Bytes | None
    cti: int
    greatest_start: int
    greatest_finite_cti: int
    born: Ints | None = None
    """For each change, the number of the push that inserted its event."""


class Pace(NamedTuple):
    """Where a source stands before a push, and how its CTI follows the rows."""

    cti: int
    greatest_start: int
    lateness: int = NO_LATENESS
    ctis: Ints = NO_INTS
    """The CTI after each row, if it was worked out in advance."""


def screen_rows(rows: Batch, pace: Pace, *, adjust: bool) -> Screened:
    cti, greatest, lateness, ctis = pace
    is_plain, verdicts = False, None
    if not len(ctis):
        is_plain, *extent = all_in_time(rows.start, NO_INTS if rows.new_ends is None else rows.new_ends, *pace[:3])
        rows.known_extent, greatest = (extent[0], extent[1]), max(greatest, extent[1])
    if not is_plain:
        verdicts, start, greatest = _judge(rows.start, rows.end, *pace, adjust)
        rows = Batch(start, rows.new_ends, None, rows.payload).where(verdicts <= ADJUSTED)
        cti = max(cti, int(ctis.max(initial=BEGINNING)))
    if lateness != NO_LATENESS:
        cti = max(cti, greatest - lateness)
    return Screened(rows, verdicts, cti, greatest, BEGINNING if cti == INFINITY else cti)


@kernel
def all_in_time(start: Ints, end: Ints, cti: int, greatest: int, lateness: int) -> tuple[bool, int, int]:
    """The common case, in loops that the compiler turns into vectors. It also gives the least and greatest start."""
    least, most, delay, empty = INFINITY, BEGINNING, np.uint64(0), False
    for first in range(0, len(start), _BLOCK):
        low, high, stop = INFINITY, BEGINNING, min(first + _BLOCK, len(start))
        for row in range(first, stop):
            low, high = min(low, start[np.uint64(row)]), max(high, start[np.uint64(row)])
        if np.uint64(max(greatest, high)) - np.uint64(low) > np.uint64(lateness):
            for row in range(first, stop):
                greatest = max(greatest, start[np.uint64(row)])
                delay = max(delay, np.uint64(greatest) - np.uint64(start[np.uint64(row)]))
        least, most, greatest = min(least, low), max(most, high), max(greatest, high)
    for row in range(len(end)):
        empty |= end[row] <= start[row]
    in_range = least >= cti and least > BEGINNING and greatest < INFINITY - 1
    return bool(in_range and not empty and delay <= np.uint64(lateness)), least, most


@kernel
def _judge(
    start: Ints, end: Ints, cti: int, greatest: int, lateness: int, ctis: Ints, adjust: bool
) -> tuple[Bytes, Ints, int]:
    verdicts, starts = np.zeros(len(start), np.uint8), start.copy()
    for row in range(len(start)):
        if not BEGINNING < start[row] < INFINITY - 1:
            verdicts[row] = NO_TIME
        elif end[row] <= start[row]:
            verdicts[row] = EMPTY
        elif start[row] < cti and not (adjust and end[row] > cti):
            verdicts[row] = LATE
        else:
            if start[row] < cti:
                verdicts[row], starts[row] = ADJUSTED, cti
            greatest = max(greatest, starts[row])
            if lateness != NO_LATENESS and greatest > BEGINNING + lateness:
                cti = max(cti, greatest - lateness)
        if len(ctis):
            cti = max(cti, ctis[row])
    return verdicts, starts, greatest
