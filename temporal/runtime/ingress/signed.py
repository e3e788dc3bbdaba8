"""Reads a whole history of changes in any order, as a signed multiset."""

import numpy as np

from temporal.model.batch import Batch
from temporal.model.compiled import Bytes, Ints, MutableInts, kernel
from temporal.model.difference import row_hashes
from temporal.model.interner import Interner
from temporal.model.time import BEGINNING, INFINITY
from temporal.runtime.ingress.arrivals import INSERT, RETRACT, Arrivals
from temporal.runtime.ingress.screening import BACKWARDS, EMPTY, NO_TIME, UNMATCHED, Screened


def screen_signed(arrivals: Arrivals, greatest: int) -> Screened:
    rows, kinds = arrivals.rows, arrivals.kinds
    start, named_end, new_end = rows.start, rows.was, rows.end
    is_insert, is_retraction = kinds == INSERT, kinds == RETRACT
    verdicts = np.zeros(len(rows), np.uint8)
    verdicts[is_retraction & (new_end < start)] = BACKWARDS
    verdicts[(is_insert | is_retraction) & (named_end <= start)] = EMPTY
    verdicts[(is_insert | is_retraction) & ((start <= BEGINNING) | (start >= INFINITY - 1))] = NO_TIME
    is_insert, retractions = is_insert & (verdicts == 0), (is_retraction & (verdicts == 0)).nonzero()[0]
    greatest = max(greatest, int(start[is_insert].max(initial=BEGINNING)))

    names, hashes = Interner(len(rows)), row_hashes(rows)
    named, first_rows = names.intern(start, named_end, hashes)
    renamed, later_rows = names.intern(start[retractions], new_end[retractions], hashes[retractions])
    examples = np.concatenate([first_rows, retractions[later_rows]])  # a new table hands out ids in order
    inserted = np.bincount(named[is_insert], minlength=len(names))
    copies = (
        inserted + np.bincount(renamed, minlength=len(names)) - np.bincount(named[retractions], minlength=len(names))
    )
    if (copies < 0).any():
        # In an order of their own, so that arrival does not decide which of two rivals is left over.
        order = np.lexsort((new_end[retractions], named[retractions]))
        verdicts[retractions[order]] = _drop_unmatched(copies, named[retractions][order], renamed[order])

    ids = np.repeat(np.arange(len(names)), copies)
    events = Batch(start, None, None, rows.payload).take(examples[ids])
    end = names.words[ids, 1]
    events = Batch(events.start, end, None, events.payload).where(end != events.start)
    return Screened(events, verdicts if verdicts.any() else None, BEGINNING, greatest, BEGINNING)


@kernel
def _drop_unmatched(copies: MutableInts, named: Ints, renamed: Ints) -> Bytes:
    """Takes back retractions, which are sorted by the name they give, until no event has a negative count."""
    verdicts, dropped = np.zeros(len(named), np.uint8), np.zeros(len(copies), np.int64)
    for first in range(len(copies)):
        name = first
        while copies[first] < 0 or copies[name] < 0:
            name = name if copies[name] < 0 else first
            row = np.searchsorted(named, name) + dropped[name]
            verdicts[row] = UNMATCHED
            dropped[name] += 1
            copies[name] += 1
            name = renamed[row]
            copies[name] -= 1
    return verdicts
