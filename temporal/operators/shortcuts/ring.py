"""Hopping windows from a dense table of panes by keys, in which an event's slot is plain arithmetic.

A pane is one hop long, and a window is `width` of them. Panes are closed in blocks of that many, so a window is the
rest of one block and the beginning of the next, and costs three combinations however wide it is:

    panes      | 0  1  2  3 | 4  5  6  7 |
    window           [ suffix | prefix ]

The slots are rows of one for each key: the ring of panes, then the suffixes, the prefix, an empty row, and results.
"""

import numpy as np

from temporal.model.batch import Batch
from temporal.model.compiled import Ints, IntTable, MutableInts, MutableIntTable, grown, helper, kernel
from temporal.model.time import BEGINNING, EXACT_IN_A_FLOAT, INFINITY, Clock
from temporal.operators.aggregates.combiner import Combiner
from temporal.operators.aggregates.programs import Program
from temporal.operators.base import Saved
from temporal.operators.shortcuts import budget
from temporal.operators.state.agenda import KEYS_AT_ONCE
from temporal.operators.state.keys import KeyTable
from temporal.operators.windows.geometry.grid import Grid


class Ring:
    def __init__(self, grid: Grid, keys: KeyTable, combiner: Combiner, clock: Clock) -> None:
        self._keys, self._combiner, self._clock = keys, combiner, clock
        size, self._hop, self._offset, _ = grid.numbers
        self._width, self._budget = size // self._hop, budget.Budget(budget.MOST_CELLS // 32)
        self._sizes = np.zeros((1, 0), np.int64)
        """The events in each cell. Pane p is in the row p modulo their number, which is a power of two."""
        self._last_closed = self._newest = self._news = np.zeros(0, np.int64)
        """For each key, among the panes that have its events: the last closed, the last, and the first with news."""
        self._next = self._block = self._stop = BEGINNING
        """The first pane that is not closed, the first of its block, and the one after the newest."""

    def take(self, events: Batch) -> bool:
        """False if they would make it too large, and it has not taken them."""
        least, most = map(self._pane, events.extent)
        first, stop = (min(least, self._next), max(most + 1, self._stop)) if len(self._keys) else (least, most + 1)
        panes = stop - first + self._width - 1
        if panes > budget.MOST_CELLS or panes * self._hop >= EXACT_IN_A_FLOAT:
            return False
        origin = least * self._hop + self._offset
        codes, ids = self._keys.shorthand(events)
        while True:
            if not self._fit(panes):
                return False
            state = self._sizes, self._newest, self._news
            found = _locate(codes, ids, events.start, origin, self._hop, least, most, *state)
            if found is not None:
                break
            codes, ids = self._keys.encode(events), np.arange(self._keys.capacity)
        if first != self._next:
            self._next = self._block = first
        self._stop = stop
        self._budget.earn(len(events))
        slots, distinct, sizes = found

        def place(row: int) -> str:
            return self._keys.describe_event(self._clock, events.start[row], slots[row] % len(self._newest))

        self._combiner.add_counted(slots, events, place, distinct, sizes)
        self._budget.spend((most - least + 1) * len(self._newest) // 8)
        return True

    def affords(self, time: int, *, looks_ahead: bool = False) -> bool:
        """Whether it pays to work out the windows that end by then. Many keys are better worked off in parts."""
        panes = self._stop_at(time) - self._next if self.has_windows_by(time) else 0
        rows = panes + (len(self._sizes) if panes and looks_ahead else 0)
        is_paid_for = self._budget.spend(0 if time == INFINITY else rows * len(self._newest))
        return is_paid_for and not (panes and len(self._keys) > KEYS_AT_ONCE)

    def has_windows_by(self, time: int) -> bool:
        return bool(len(self._keys)) and time != BEGINNING and self._stop_at(time) > self._next

    def close(self, cti: int) -> Batch:
        """Gives the windows that end by the CTI, and frees what only they need."""
        steps, slots, owner, pane, spent, idle = self._closed(cti, self._sizes, self._last_closed, self._newest)
        results = self._results(steps, slots, owner, pane)
        self._free(cti, spent, idle)
        return results

    def look_ahead(self, time: int, after: Ints) -> tuple[Ints, Batch]:
        """The windows that end by `time` and after a time for their key, and the key of each. None is closed."""
        self._block = self._next
        copies = self._sizes.copy(), self._last_closed.copy(), self._newest.copy()
        steps, slots, owner, pane, _, _ = self._closed(time, *copies)
        wanted = np.flatnonzero(self._ends(pane) > after[owner])
        return owner[wanted], self._results(steps, slots[wanted], owner[wanted], pane[wanted])

    def discard(self, cti: int) -> None:
        """`close` without the results, for after `look_ahead`."""
        if self.has_windows_by(cti):
            self._free(cti, *self._closed(cti, self._sizes, self._last_closed, self._newest)[4:])

    def take_news(self, time: int) -> Ints:
        """For each key, `time`, or else where its first pane starts that has had events since the last call."""
        news, self._news = self._news, np.full(len(self._news), INFINITY)
        return np.where(news == INFINITY, time, np.minimum(self._ends(news - 1), time))

    def slices(self) -> tuple[Ints, Ints, Ints, Saved]:
        """The key, start, number of events and partial results of each cell that has events."""
        cells, pane, key = self._occupied()
        return key, self._ends(pane - 1), self._sizes.reshape(-1)[cells], self._combiner.save(cells)

    def state_size(self) -> tuple[int, int]:
        return int(np.count_nonzero(self._sizes)), self._sizes.nbytes + 2 * self._newest.nbytes

    @property
    def _slots(self) -> int:
        """Those before the results."""
        return self._sizes.size + (self._width + 2) * self._sizes.shape[1] * (self._width > 1)

    def _pane(self, time: int) -> int:
        return (time - self._offset) // self._hop

    def _ends(self, panes: Ints) -> Ints:
        return panes * self._hop + (self._offset + self._hop)

    def _stop_at(self, time: int) -> int:
        return min(self._pane(time), self._stop + self._width - 1)

    def _closed(self, time: int, sizes: IntTable, last_closed: Ints, newest: Ints) -> tuple[Ints, ...]:
        return _close(sizes, last_closed, newest, self._width, self._block, self._next, self._stop_at(time), self._stop)

    def _results(self, steps: IntTable, slots: Ints, owner: Ints, pane: Ints) -> Batch:
        end = self._ends(pane)
        start = end - self._width * self._hop

        def place(window: int) -> str:
            return self._keys.describe_window(self._clock, start[window], end[window], owner[window])

        if len(steps):
            self._combiner.run(
                steps, self._slots + len(steps), lambda slot: place(Program(steps, slots, 0).window_fed_by(slot))
            )
        return Batch(start, end, None, self._keys.values(owner) | self._combiner.read(slots, place))

    def _free(self, cti: int, spent: Ints, idle: Ints) -> None:
        self._next = self._stop_at(cti)
        self._combiner.clear(spent, 0)
        if len(idle):
            self._keys.release(idle)

    def _occupied(self) -> tuple[Ints, Ints, Ints]:
        """The cells that have events, and the pane and the key of each."""
        cells, oldest = np.flatnonzero(self._sizes), max(self._next - self._width + 1, BEGINNING)
        row, key = np.divmod(cells, max(self._sizes.shape[1], 1))
        return cells, oldest + (row - oldest % len(self._sizes)) % len(self._sizes), key

    def _fit(self, panes: int) -> bool:
        """Makes room for so many panes of every key, unless that is too much."""
        shape = max(len(self._sizes), 1 << (panes - 1).bit_length()), self._keys.capacity
        if shape != self._sizes.shape:
            if shape[0] * shape[1] > budget.MOST_CELLS:
                return False
            cells, pane, key = self._occupied()
            sizes, partials = self._sizes.flat[cells], self._combiner.save(cells)
            self._sizes, cells = np.zeros(shape, np.int64), pane % shape[0] * shape[1] + key
            self._sizes.flat[cells] = sizes
            self._combiner.clear(np.arange(self._slots), self._slots)
            self._combiner.load(cells, partials)
            self._last_closed, self._newest = (
                grown(each, shape[1], BEGINNING) for each in (self._last_closed, self._newest)
            )
            self._news = grown(self._news, shape[1], INFINITY)
            self._block = self._next  # the suffixes are gone, so a new block begins
        return True


@kernel
def _locate(
    codes: Ints,
    ids: Ints,
    times: Ints,
    origin: int,
    hop: int,
    least: int,
    most: int,
    sizes: MutableIntTable,
    newest: MutableInts,
    news: MutableInts,
) -> tuple[Ints, Ints, Ints] | None:
    """Each event's cell, the distinct cells, and how many events each gets. None if a code has no id."""
    mask, keys, share = len(sizes) - 1, sizes.shape[1], 1.0 / hop
    cells, fresh = np.empty(len(times), np.int64), np.zeros((most - least + 1) * keys, np.int64)
    first, wrap = (least & mask) * keys, sizes.size - 1
    for row in range(len(times)):
        code = np.uint64(codes[row])
        if code >= np.uint64(len(ids)) or ids[code] < 0:
            return None
        cell = int((times[row] - origin + 0.5) * share) * keys + ids[code]  # floats divide faster
        fresh[np.uint64(cell)] += 1
        cells[row] = (first + cell) & wrap
    room = min(len(fresh), len(times))
    distinct, counts, found = np.empty(room, np.int64), np.empty(room, np.int64), 0
    for pane in range(least, most + 1):
        for key in range(keys):
            count = fresh[(pane - least) * keys + key]
            if count:
                distinct[found], counts[found], found = (pane & mask) * keys + key, count, found + 1
                sizes[pane & mask, key] += count
                newest[key], news[key] = max(newest[key], pane), min(news[key], pane)
    return cells, distinct[:found], counts[:found]


@helper
def _combine_rows(steps: MutableIntTable, count: int, keys: int, target: int, left: int, right: int) -> int:
    for key in range(keys):
        at = np.uint64(count + key)
        steps[at, 0], steps[at, 1], steps[at, 2] = target * keys + key, left * keys + key, right * keys + key
    return count + keys


@kernel
def _close(
    sizes: MutableIntTable,
    last_closed: MutableInts,
    newest: MutableInts,
    width: int,
    block: int,
    first: int,
    stop: int,
    unused: int,
) -> tuple[IntTable, Ints, Ints, Ints, Ints, Ints]:
    """For the panes from `first` up to `stop`, of which those from `unused` on have no row.

    It returns the steps; the slot, key and last pane of each window; and the cells and keys that are then free.
    """
    mask, keys = len(sizes) - 1, sizes.shape[1]
    suffixes, prefix, empty = mask + 1, mask + 1 + width, mask + 2 + width
    room = (stop - first) * keys
    steps, count = np.empty((3 * room + width * keys if width > 1 else 0, 3), np.int64), 0
    slots, owner, last = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room, np.int64)
    spent, windows, freed = np.empty(room, np.int64), 0, 0
    for pane in range(first, stop):
        place, row = (pane - block) % width, pane & mask if pane < unused else empty
        if width > 1:
            for back in range(1, width if place == 0 else 0):
                own = (pane - back) & mask if pane - back < unused else empty
                later = suffixes + width - back + 1 if back > 1 else empty
                count = _combine_rows(steps, count, keys, suffixes + width - back, own, later)
            count = _combine_rows(steps, count, keys, prefix, prefix if place else empty, row)
        suffix, oldest = suffixes + place + 1 if place + 1 < width else empty, (pane - width + 1) & mask
        for key in range(keys):
            if pane < unused and sizes[row, key]:
                last_closed[key] = pane
            if last_closed[key] > pane - width:
                slot = (empty + 1) * keys + windows if width > 1 else row * keys + key
                slots[windows], owner[windows], last[windows], windows = slot, key, pane, windows + 1
                if width > 1:
                    steps[count, 0], steps[count, 1], steps[count, 2] = slot, suffix * keys + key, prefix * keys + key
                    count += 1
            if sizes[oldest, key]:
                spent[freed], sizes[oldest, key], freed = oldest * keys + key, 0, freed + 1
    idle, gone = np.empty(keys, np.int64), 0
    for key in range(keys):
        if BEGINNING < newest[key] <= stop - width:
            idle[gone], newest[key], gone = key, BEGINNING, gone + 1
    return steps[:count], slots[:windows], owner[:windows], last[:windows], spent[:freed], idle[:gone]
