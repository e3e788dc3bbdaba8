"""The reader of sessions over points. Slices are at most a gap wide, so each lies within one session."""

import numpy as np
import pyarrow as pa

from temporal.model.compiled import Ints, grown, kernel
from temporal.model.time import INFINITY, moved
from temporal.operators.aggregates.programs import NO_SLOT
from temporal.operators.base import Saved, saved_ints
from temporal.operators.slicing.readers import Reader, Visit, Wishes
from temporal.operators.slicing.table import Runs, SliceTable
from temporal.operators.state.searches import saturating_add


class SessionReader(Reader):
    """A key's unfinished session takes over its slices once they are complete, so a long one stays small."""

    needs_exact_times = True

    def __init__(self, gap: int) -> None:
        super().__init__()
        self.gap, self.periods = gap, [(gap, 0)]
        self._start, self._end = np.zeros(0, np.int64), np.zeros(0, np.int64)
        """The span so far of each key's unfinished session. Without one, the start is `INFINITY`."""

    def read(self, visit: Visit) -> Wishes:
        table, lanes, keys, gap = visit.table, visit.lanes, visit.keys, self.gap
        self._reserve(len(table.held))
        carried, needed = table.spares(keys, id(self)), np.full(len(keys), moved(visit.cti, 1 - gap))
        unread, complete = visit.rows_from(saturating_add(visit.since, 1 - gap)), visit.rows_from(needed)
        spans = self._start[keys], self._end[keys]
        runs = Runs(
            *_sessions(lanes.start, lanes.ref, table.last, unread, complete, lanes.tail, *spans, gap, visit.cti)
        )
        slots = table.combine(lanes, runs, visit.place(runs))

        is_final = runs.end < visit.cti
        continued = np.flatnonzero(is_final & (runs.start == spans[0][runs.group]))
        self._absorb(visit, carried, runs, slots, continued)
        slots[continued] = carried[runs.group[continued]]
        self.give(visit, runs.take(final := is_final.nonzero()[0]), slots[final])
        table.combiner.clear(slots[continued], 0)

        self._absorb(visit, carried, runs, slots, unfinished := (~is_final).nonzero()[0])
        self._start[keys], self._end[keys], going_on = INFINITY, INFINITY, keys[runs.group[unfinished]]
        self._start[going_on], self._end[going_on] = runs.start[unfinished], runs.end[unfinished]
        start = self._start[keys]
        table.combiner.condense(carried)
        table.release(carried[start == INFINITY])
        return Wishes(np.where(start == INFINITY, INFINITY, needed), saturating_add(self._end[keys], 1), start)

    def leave(self, table: SliceTable) -> None:
        table.release(table.spares(np.flatnonzero(self._start != INFINITY), id(self)))

    def save(self, table: SliceTable) -> Saved:
        keys = np.flatnonzero(self._start != INFINITY)
        sessions = pa.table({"key": keys, "start": self._start[keys], "end": self._end[keys]})
        return {"sessions": sessions, "partials": table.combiner.save(table.spares(keys, id(self)))}

    def load(self, table: SliceTable, saved: Saved) -> None:
        keys = saved_ints(saved["sessions"], "key")
        self._reserve(len(table.held))
        self._start[keys], self._end[keys] = (saved_ints(saved["sessions"], name) for name in ("start", "end"))
        table.combiner.load(table.spares(keys, id(self)), saved["partials"])

    def _reserve(self, keys: int) -> None:
        self._start, self._end = grown(self._start, keys, INFINITY), grown(self._end, keys, INFINITY)

    def _absorb(self, visit: Visit, carried: Ints, runs: Runs, slots: Ints, which: Ints) -> None:
        which = which[slots[which] != NO_SLOT]
        own, place = carried[runs.group[which]], visit.place(runs)
        steps = np.stack([own, own, slots[which]], axis=1)
        visit.table.run(steps, lambda slot: place(int(which[(own == slot).argmax()])))


@kernel
def _sessions(
    first: Ints,
    slices: Ints,
    last: Ints,
    unread: Ints,
    complete: Ints,
    tail: Ints,
    starts: Ints,
    ends: Ints,
    gap: int,
    cti: int,
) -> tuple[Ints, Ints, Ints, Ints, Ints]:
    """The fields of `Runs`. An unfinished session's run has only its complete slices."""
    room = len(tail)
    for group in range(len(tail)):
        room += tail[group] - unread[group]
    runs, count = np.empty((5, room), np.int64), 0
    for group in range(len(tail)):
        start, end, low = starts[group], ends[group], unread[group]
        for row in range(unread[group], tail[group] + 1):
            if start != INFINITY and (row == tail[group] or first[row] > end):
                runs[0, count], runs[1, count], runs[2, count], runs[3, count] = group, start, end, low
                runs[4, count] = row if end < cti else max(complete[group], low)
                start, count = INFINITY, count + 1
            if row < tail[group]:
                if start == INFINITY:
                    start, end, low = first[row], first[row], row
                end = max(end, min(last[slices[row]], INFINITY - 1 - gap) + gap)
    return runs[0, :count], runs[1, :count], runs[2, :count], runs[3, :count], runs[4, :count]
