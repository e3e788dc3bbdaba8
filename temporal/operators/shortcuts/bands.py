"""A band join's pairs, from a table of keys by time that is made afresh from one side whenever the other has news."""

from typing import TypeAlias

import numpy as np

from temporal.model.batch import Batch
from temporal.model.columns import gather
from temporal.model.compiled import Ints, kernel
from temporal.model.time import EXACT_IN_A_FLOAT, MODERATE
from temporal.operators.crew import Crew
from temporal.operators.shortcuts import budget
from temporal.operators.shortcuts.backlog import Backlog, release_unused
from temporal.operators.state.keys import KeyTable

_MOST_CANDIDATES = 1 << 21
Pairs: TypeAlias = tuple[Batch, Batch]


class BandSweep:
    """For points that are never retracted. Port 0 is the left."""

    def __init__(self, keys: KeyTable, before: int, after: int, workers: int) -> None:
        self._keys, self._reaches = keys, ((before, after), (after, before))
        self._budget, self._crew = budget.Budget(), Crew(workers)
        self.sides = Backlog(), Backlog()

    def take(self, port: int, events: Batch, ids: Ints) -> list[Pairs] | None:
        """These events that have partners, beside those. None if it has not taken them, and must hand over."""
        own, other = self.sides[port], self.sides[1 - port]
        self._budget.earn(len(events))
        if not (own.has_room_for(events) and self._budget.spend(len(other) + self._keys.capacity // 8)):
            return None
        if (pairs := self._probe(other, events, ids, *self._reaches[port]) if other else []) is not None:
            own.add(events, ids)
        return pairs

    def forget(self, least_ends: list[int]) -> None:
        for side, least_end in zip(self.sides, least_ends, strict=True):
            if side and side.earliest + 1 < least_end:
                events, ids = side.whole()
                kept = np.flatnonzero(events.start >= least_end - 1)
                side.keep((events.take(kept), gather(ids, kept)))
                release_unused(self._keys, *self.sides)

    def _probe(self, other: Backlog, events: Batch, ids: Ints, back: int, ahead: int) -> list[Pairs] | None:
        least, most = min(other.earliest, events.extent[0]), max(other.latest, events.extent[1])
        if max(-least, most) >= MODERATE or max(most - least, abs(back), abs(ahead)) >= EXACT_IN_A_FLOAT:
            return None
        (partners, partner_ids), keys = other.whole(), self._keys.capacity
        width = (other.latest - other.earliest) // max(len(other) // keys, 1) + 1  # about one partner in a cell
        bounds, rows, times = _table(partner_ids, partners.start, keys, other.earliest, other.latest, width)
        length = -(-len(events) // self._crew.shares(len(events)))

        def probe(first: int) -> Pairs | None:
            own, own_ids = events.slice(first, length), ids[first : first + length]
            found = _pairs(bounds, rows, times, own_ids, own.start, keys, other.earliest, width, back, ahead)
            return found and (own.take(found[0]), partners.take(found[1]))

        shares = self._crew.map(probe, range(0, len(events), length))
        return [each for each in shares if each] if all(shares) else None


@kernel
def _table(ids: Ints, times: Ints, keys: int, earliest: int, latest: int, width: int) -> tuple[Ints, Ints, Ints]:
    """Sorts rows into cells, a key's cells side by side: where each cell begins, and the rows and their times."""
    columns, share = (latest - earliest) // width + 1, 1.0 / width
    bounds, cells = np.zeros(keys * columns + 2, np.int64), np.empty_like(ids)
    for row in range(len(ids)):
        cells[row] = ids[row] * columns + int((times[row] - earliest + 0.5) * share)
        bounds[np.uint64(cells[row] + 2)] += 1
    for cell in range(2, len(bounds)):
        bounds[cell] += bounds[cell - 1]
    rows, own_times = np.empty_like(ids), np.empty_like(ids)
    for row in range(len(ids)):
        at = np.uint64(bounds[np.uint64(cells[row] + 1)])
        rows[at], own_times[at], bounds[np.uint64(cells[row] + 1)] = row, times[row], at + np.uint64(1)
    return bounds[:-1], rows, own_times


@kernel
def _pairs(
    bounds: Ints,
    rows: Ints,
    times: Ints,
    ids: Ints,
    probes: Ints,
    keys: int,
    earliest: int,
    width: int,
    back: int,
    ahead: int,
) -> tuple[Ints, Ints] | None:
    """Each probe's rows from `back` before it until `ahead` after it. None if there are too many to look at."""
    columns, share = (len(bounds) - 1) // keys, 1.0 / width
    first, stop, candidates = np.empty_like(ids), np.empty_like(ids), 0
    for probe in range(len(ids)):
        low = min(int((max(probes[probe] - back - earliest, 0) + 0.5) * share), columns)
        high = min(int((max(probes[probe] + ahead - earliest + width, 0) + 0.5) * share), columns)
        first[probe] = bounds[np.uint64(ids[probe] * columns + low)]
        stop[probe] = bounds[np.uint64(ids[probe] * columns + max(high, low))]
        candidates += stop[probe] - first[probe]
    if candidates > _MOST_CANDIDATES:
        return None
    owners, partners, count = np.empty(candidates + 1, np.int64), np.empty(candidates + 1, np.int64), np.uint64(0)
    for probe in range(len(ids)):
        low = probes[probe] - back
        for at in range(first[probe], stop[probe]):
            owners[count], partners[count] = probe, rows[np.uint64(at)]
            count += np.uint64((times[np.uint64(at)] >= low) & (times[np.uint64(at)] <= low + back + ahead))
    return owners[:count], partners[:count]
