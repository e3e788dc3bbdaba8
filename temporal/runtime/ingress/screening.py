"""Judges rows one by one, so that batching cannot change which of them are late."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from temporal.model.batch import Batch
from temporal.model.compiled import NO_INTS, Bytes, Ints, helper, kernel
from temporal.model.time import BEGINNING, INFINITY
from temporal.query.nodes import Source

ACCEPTED, ADJUSTED, LATE, CUT_SHORT, NO_TIME, EMPTY, UNMATCHED, BACKWARDS, NO_ID, JUMP = range(10)
SETTLED, CLOSED, UNKNOWN_ID, ENDLESS = range(10, 14)

REJECTIONS: dict[int, tuple[Literal["late", "invalid"], str]] = {
    LATE: ("late", "is behind the CTI"),
    CUT_SHORT: ("late", "would end an event behind the CTI, so the event ends at the CTI"),
    SETTLED: ("late", "would amend or cancel an event that began behind the CTI"),
    CLOSED: ("late", "would amend an open event that began behind the CTI, so only its end is taken"),
    NO_TIME: ("invalid", "has a null time, or one at the very edge of the clock"),
    EMPTY: ("invalid", "ends at or before its start"),
    UNMATCHED: ("invalid", "retracts an event that is not live"),
    UNKNOWN_ID: ("invalid", "cancels an id that the source never had, or no longer remembers"),
    ENDLESS: (
        "invalid",
        "has no times, and would leave a point open for ever (tp.Cancel deletes one; to open it, give its start)",
    ),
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
    withdrawn: Batch | None = None
    """Lifetimes that one row of the push gave and a later one changed. They still say how far time went."""


class RowCtis(NamedTuple):
    """How the CTIs of the values in a push follow its rows. All are empty without `per_key`."""

    value: Ints = NO_INTS
    """The value of each row. Those of the live events that the rows name may follow."""
    before: Ints = NO_INTS
    """Each value's CTI before the first row."""
    after: Ints = NO_INTS
    """The CTI that each row moves its value to."""


NO_OWN_CTIS = RowCtis()


class WatermarkState(NamedTuple):
    """Where a source stands before a push, and how its CTI follows the rows."""

    cti: int
    greatest_start: int
    lateness: int = NO_LATENESS
    ctis: Ints = NO_INTS
    """The CTI after each row, if it was worked out in advance."""
    own: Callable[[pa.Array], RowCtis] | None = None
    """Under `per_key`: how the CTIs of some values follow the rows, whose own values come first."""


class StartSummary(NamedTuple):
    """What one pass over the starts of a push tells."""

    least: int
    greatest: int
    has_late_start: bool
    """Whether a start is more than the lateness behind an earlier one."""
    has_long_step: bool
    """Whether a start is more than the given step ahead of all earlier ones."""

    @classmethod
    def of(cls, start: Ints, front: int, lateness: int, step: int = -1) -> "StartSummary":
        """`front` is the greatest start before these. A `lateness` or `step` of -1 is not checked."""
        return cls(*_summarize(start, front, lateness, step))


def screen_rows(rows: Batch, state: WatermarkState, starts: StartSummary | None, source: Source) -> Screened:
    cti, greatest, lateness, ctis, _ = state
    own = state.own(rows.payload[str(source.progress_by)]) if state.own else NO_OWN_CTIS
    least, most, has_late_start, _ = starts or StartSummary.of(rows.start, greatest, lateness)
    rows.known_extent, greatest, verdicts = (least, most), max(greatest, most), None
    is_in_range = least >= cti and least > BEGINNING and greatest < INFINITY - 1
    has_empty = rows.new_ends is not None and rows.reach.has_empty
    if has_late_start or has_empty or len(ctis) or len(own.value) or not is_in_range:
        verdicts, start, greatest = _judge(rows.start, rows.end, *state[:4], *own, source.late == "adjust")
        rows = Batch(start, rows.new_ends, None, rows.payload).where(verdicts <= ADJUSTED)
        cti = max(cti, int(ctis.max(initial=BEGINNING)))
    if lateness != NO_LATENESS:
        cti = max(cti, greatest - lateness)
    return Screened(rows, verdicts, cti, greatest, BEGINNING if cti == INFINITY else cti)


@helper
def _exceeds(high: int, low: int, limit: int) -> bool:
    """Whether `high` is more than `limit` ahead of `low`, without overflow. A limit of -1 is never exceeded."""
    return bool(high > low and np.uint64(high) - np.uint64(low) > np.uint64(limit))


@kernel
def _summarize(start: Ints, front: int, lateness: int, step: int) -> tuple[int, int, bool, bool]:
    """The extremes of a block are found in vectors. Only a block whose extremes leave doubt is read row by row."""
    least, most, has_late_start, has_long_step = INFINITY, BEGINNING, False, False
    for first in range(0, len(start), _BLOCK):
        low, high, stop = INFINITY, BEGINNING, min(first + _BLOCK, len(start))
        for row in range(first, stop):
            low, high = min(low, start[np.uint64(row)]), max(high, start[np.uint64(row)])
        least, most = min(least, low), max(most, high)
        if high == INFINITY or _exceeds(max(front, high), low, lateness) or _exceeds(high, front, step):
            for row in range(first, stop):
                time = start[np.uint64(row)] if start[np.uint64(row)] != INFINITY else front
                has_late_start |= _exceeds(front, time, lateness)
                has_long_step |= _exceeds(time, front, step)
                front = max(front, time)
        else:
            front = max(front, high)
    return least, most, has_late_start, has_long_step


@kernel
def _judge(
    start: Ints,
    end: Ints,
    cti: int,
    greatest: int,
    lateness: int,
    ctis: Ints,
    value: Ints,
    before: Ints,
    after: Ints,
    adjust: bool,
) -> tuple[Bytes, Ints, int]:
    verdicts, starts = np.zeros(len(start), np.uint8), start.copy()
    reached = before.copy()
    for row in range(len(start)):
        own = max(cti, reached[value[row]]) if len(value) else cti
        if not BEGINNING < start[row] < INFINITY - 1:
            verdicts[row] = NO_TIME
        elif end[row] <= start[row]:
            verdicts[row] = EMPTY
        elif start[row] < own and not (adjust and end[row] > own):
            verdicts[row] = LATE
        else:
            if start[row] < own:
                verdicts[row], starts[row] = ADJUSTED, own
            greatest = max(greatest, starts[row])
            if lateness != NO_LATENESS and greatest > BEGINNING + lateness:
                cti = max(cti, greatest - lateness)
        if len(ctis):
            cti = max(cti, ctis[row])
        if len(value):
            reached[value[row]] = max(reached[value[row]], after[row])
    return verdicts, starts, greatest
