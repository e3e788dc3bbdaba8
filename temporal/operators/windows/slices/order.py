"""Each key's slices in order of their starts, with running totals that let a range of them be read in one step.

    start      0   2   2   5
    checksum   a  a+b  ..  ..       a range's checksum is a difference
    rank       0   1   1   2        of events, distinct starts or delimiters, as the windows count

Changes only note from where a key's order is out of date. It is brought up to date when someone is about to read it.
"""

from collections.abc import Callable

import numpy as np

from temporal.model.compiled import NO_INTS, Ints, IntTable, MutableBools, MutableIntTable, grown, kernel
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.state.run_searches import first_from
from temporal.operators.state.sorted_runs import END as ROW_END
from temporal.operators.state.sorted_runs import HASH, REF, SortedRuns
from temporal.operators.windows.ranges import SliceView
from temporal.operators.windows.slices.table import (
    CHECKSUM,
    END,
    FIRST,
    GENERATION,
    KEY,
    LAST,
    PARKED,
    SIZE,
    START,
    SliceTable,
)

UNRANKED, BY_START = -2, -1
"""In place of the field of a slice that its rank adds up."""

_RANK = 4
_CHANGED_FROM, _ENDS_FROM, _ENDS_UNTIL, _PASSED = range(4)
_UNCHANGED = np.array([INFINITY, INFINITY, BEGINNING, 0])

SortTies = Callable[[Ints, Ints, Ints], Ints]
"""Takes the groups, starts and slots of rows, and gives the permutation that puts them in event order."""


class SliceOrder:
    def __init__(self, table: SliceTable, rank_by: int, sort_ties: SortTies | None) -> None:
        self._table, self._rank_by, self._sort_ties = table, rank_by, sort_ties
        self._runs = SortedRuns(("start", "end", "slot", "checksum", "rank")[: _RANK + (rank_by != UNRANKED)])
        self._keys = np.zeros((0, len(_UNCHANGED)), np.int64)
        self._changed: list[Ints] = []
        self.longest = 1
        self.has_node = np.zeros(0, np.bool_)
        """For each slice: whether the node of the tree over its key's slices that is filed under it is up to date."""

    def __len__(self) -> int:
        return len(self._runs)

    @property
    def nbytes(self) -> int:
        return self._runs.nbytes + self._keys.nbytes + self.has_node.nbytes

    @property
    def passed(self) -> Ints:
        """For each key, how many events it has discarded, if events are counted."""
        return self._keys[:, _PASSED]

    def reserve(self, keys: int) -> None:
        if keys > len(self._keys):
            self._keys = grown(self._keys, keys, _UNCHANGED)
            self._runs.reserve(len(self._keys))

    def insert(self, slots: Ints, keys: Ints, start: Ints, end: Ints) -> None:
        """It keeps these arrays. The caller goes on to `note_changes`, and so `refresh` fills in the totals."""
        self.longest = max(self.longest, _longest(start, end))
        self._runs.insert(keys, start, end, slots)

    def note_changes(self, slots: Ints, *, only_ends: bool = False) -> None:
        """For slices that have come, changed or been emptied. A new end alone leaves the totals and the tree valid."""
        if only_ends:
            self.longest = max(self.longest, _longest(self._table[START][slots], self._table[END][slots]))
        if len(keys := _note(self._keys, self._table.fields, slots, only_ends)):
            self._changed.append(keys)

    def refresh(self) -> Ints:
        """Returns the slices that are empty, and so have left the order."""
        if len(self.has_node) != self._table.capacity:  # the nodes' slots have just become those of slices
            self.has_node = np.zeros(self._table.capacity, np.bool_)
        if not self._changed:
            return NO_INTS
        keys, self._changed = np.concatenate(self._changed), []
        rows, fields = self._runs.view(keys), self._table.fields
        arena = self._runs.arena
        if self._sort_ties:
            group, tied = _tied_rows(arena, fields[SIZE], self._keys, keys, rows.head, rows.tail)
            if len(tied):
                rows.ref[tied] = rows.ref[tied[self._sort_ties(group, rows.start[tied], rows.ref[tied])]]
        state = arena, fields, self.has_node, self._keys
        tail, emptied = _update(*state, keys, rows.head, rows.tail, rows.origin, self._rank_by)
        self._runs.truncate(keys, tail)
        return emptied

    def view(self, keys: Ints) -> SliceView:
        rows, table = self._runs.view(keys), self._table
        rank = total = NO_INTS
        if self._rank_by != UNRANKED:
            rank, last = self._runs.arena[_RANK], np.maximum(rows.tail - 1, 0)
            weight = 1 if self._rank_by == BY_START else table[self._rank_by].take(rows.ref[last], mode="clip")
            total = np.where(rows.head < rows.tail, rank[last] + weight, self.passed[keys])
        return SliceView(*rows.times, rows.ref, rank, total, table[FIRST], table[LAST], self.longest, rows.origin)

    def checksums(self, low: Ints, high: Ints) -> Ints:
        return _range_sums(self._runs.arena, self._table[CHECKSUM], low, high)

    def slots(self, keys: Ints) -> Ints:
        """These keys' slices in order, among them any that have become empty or parked since the last `refresh`."""
        return self._runs.select(keys).ref

    def sizes(self, keys: Ints) -> Ints:
        return self._runs.sizes(keys)

    def discard(self, keys: Ints, least_start: Ints | None, least_end: Ints) -> Ints:
        slots = self._runs.discard(keys, least_start, least_end)
        if self._rank_by == SIZE:
            np.add.at(self.passed, self._table[KEY][slots], self._table[SIZE][slots])
        return slots


@kernel
def _longest(start: Ints, end: Ints) -> int:
    longest = np.uint64(1)
    for row in range(len(start)):
        longest = max(longest, np.uint64(end[row]) - np.uint64(start[row]) if end[row] != INFINITY else ~np.uint64(0))
    return int(np.int64(min(longest, np.uint64(INFINITY))))


@kernel
def _note(keys: MutableIntTable, fields: IntTable, slots: Ints, only_ends: bool) -> Ints:
    """Returns the keys that were up to date until now."""
    found, count = np.empty(min(len(slots), len(keys)), np.int64), 0
    for slot in slots:
        key, start = np.uint64(fields[KEY, np.uint64(slot)]), fields[START, np.uint64(slot)]
        if keys[key, _CHANGED_FROM] == INFINITY and keys[key, _ENDS_FROM] == INFINITY:
            found[count], count = key, count + 1
        if only_ends:
            keys[key, _ENDS_FROM], keys[key, _ENDS_UNTIL] = (
                min(keys[key, _ENDS_FROM], start),
                max(keys[key, _ENDS_UNTIL], start),
            )
        else:
            keys[key, _CHANGED_FROM] = min(keys[key, _CHANGED_FROM], start)
    return found[:count]


@kernel
def _tied_rows(arena: IntTable, sizes: Ints, state: IntTable, keys: Ints, head: Ints, tail: Ints) -> tuple[Ints, Ints]:
    """The group and place of each changed row that is not empty, and has the start of a neighbour."""
    start, changed = arena[0], np.empty_like(head)
    for group in range(len(keys)):
        changed[group] = first_from(start, head[group], tail[group], state[keys[group], _CHANGED_FROM])
    found, count = np.empty((2, (tail - changed).sum() + 1), np.int64), 0
    for group in range(len(keys)):
        follows = False
        for row in range(changed[group], tail[group]):
            leads = row + 1 < tail[group] and start[np.uint64(row + 1)] == start[np.uint64(row)]
            found[0, count], found[1, count] = group, row
            count, follows = count + ((follows | leads) & (sizes[np.uint64(arena[REF, row])] > 0)), leads
    return found[0, :count], found[1, :count]


@kernel
def _update(
    arena: MutableIntTable,
    fields: IntTable,
    has_node: MutableBools,
    state: MutableIntTable,
    keys: Ints,
    head: Ints,
    tail: Ints,
    origins: Ints,
    rank_by: int,
) -> tuple[Ints, Ints]:
    """Drops empty and parked slices, and renews ends and totals. Returns the new tails, and the empty slices."""
    start, changed, tails = arena[0], np.empty_like(head), np.empty_like(head)
    for group in range(len(keys)):
        changed[group] = first_from(start, head[group], tail[group], state[keys[group], _CHANGED_FROM])
    emptied, count = np.empty((tail - changed).sum(), np.int64), 0
    for group in range(len(keys)):
        key, kept, origin = keys[group], changed[group], origins[group]
        for row in range(first_from(start, head[group], kept, state[key, _ENDS_FROM]), kept):
            if start[row] > state[key, _ENDS_UNTIL]:
                break
            arena[ROW_END, row] = fields[END, arena[REF, row]]
        size = 2
        while kept < tail[group] and size <= 2 * (kept - head[group]):  # the nodes that reach over the first change
            middle = origin + (kept - origin) // size * size + size // 2
            if head[group] <= middle < kept:
                has_node[arena[REF, middle]] = False
            size *= 2
        checksum = np.uint64(arena[HASH, kept - 1] if kept > head[group] else 0)
        for row in range(kept, tail[group]):
            slot, at = np.uint64(arena[REF, np.uint64(row)]), np.uint64(kept)
            has_node[slot] = False
            if fields[SIZE, slot] == 0:
                emptied[count], count = slot, count + 1
            elif fields[GENERATION, slot] != PARKED:
                checksum += np.uint64(fields[CHECKSUM, slot])
                start[at], arena[ROW_END, at], arena[REF, at] = start[np.uint64(row)], fields[END, slot], slot
                arena[HASH, at], kept = checksum, kept + 1
        tails[group] = kept
        state[key, _CHANGED_FROM], state[key, _ENDS_FROM], state[key, _ENDS_UNTIL] = INFINITY, INFINITY, BEGINNING
        for row in range(changed[group], kept if rank_by != UNRANKED else 0):
            if row == head[group]:
                arena[_RANK, row] = state[key, _PASSED]
            else:
                weight = fields[rank_by, arena[REF, row - 1]] if rank_by != BY_START else start[row] != start[row - 1]
                arena[_RANK, row] = arena[_RANK, row - 1] + weight
    return tails, emptied[:count]


@kernel
def _range_sums(arena: IntTable, checksums: Ints, low: Ints, high: Ints) -> Ints:
    sums = np.zeros_like(low)
    for window in range(len(low)):
        if low[window] < high[window]:
            between = np.uint64(arena[HASH, high[window] - 1]) - np.uint64(arena[HASH, low[window]])
            sums[window] = between + np.uint64(checksums[arena[REF, low[window]]])
    return sums
