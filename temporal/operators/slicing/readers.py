"""A reader finds one query's windows in the lanes of slices. These are the ones that need no kernel."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from temporal.model.batch import Batch
from temporal.model.compiled import Ints
from temporal.model.time import INFINITY, Clock, moved, moved_exactly
from temporal.operators.base import Saved
from temporal.operators.slicing.edges import Period
from temporal.operators.slicing.table import Runs, SliceTable
from temporal.operators.state.keys import KeyTable
from temporal.operators.state.lane_searches import first_rows_from
from temporal.operators.state.lanes import View
from temporal.operators.state.searches import expand_ranges, saturating_add
from temporal.operators.user_code import Place
from temporal.operators.windows.geometry.grid import Grid


@attrs.define(eq=False)
class Visit:
    """A look at some keys' lanes, which were last read at the CTIs `since`. A group is a place among the keys."""

    keys: Ints
    lanes: View
    since: Ints
    cti: int
    counted: tuple[Ints, Ints]
    """Where slices are cut by rows: how many events each key had then, and has now."""
    table: SliceTable
    key_table: KeyTable
    clock: Clock

    def rows_from(self, times: Ints, group: Ints | slice = slice(None)) -> Ints:
        """For each group, or each of these, its first row that starts at or after a time."""
        return first_rows_from(self.lanes.start, self.lanes.head[group], self.lanes.tail[group], times)

    def starts_at(self, rows: Ints) -> Ints:
        """The start of a row for each group, or `INFINITY` for one past its lane."""
        return np.where(rows < self.lanes.tail, self.lanes.start.take(rows, mode="clip"), INFINITY)

    def place(self, runs: Runs) -> Place:
        return lambda run: self.key_table.describe_window(
            self.clock, runs.start[run], runs.end[run], self.keys[runs.group[run]]
        )

    def results(self, runs: Runs, slots: Ints | None = None) -> Batch:
        """The runs' keys and results, over their spans. `slots` is given if they are combined already."""
        place = self.place(runs)
        results = self.table.combiner.read(
            self.table.combine(self.lanes, runs, place) if slots is None else slots, place
        )
        return Batch(runs.start, runs.end, None, self.key_table.values(self.keys[runs.group]) | results)


class Wishes(NamedTuple):
    """What a reader wants for each key after a visit."""

    needed: Ints
    """Slices that start earlier may go."""
    due: Ints
    """The CTI at which to come again, if no new slice brings that about."""
    holds: Ints | None = None
    """The start of the first unfinished window, where that is the key's own matter."""


class Reader:
    periods: Sequence[Period] = ()
    calendars: Sequence[Grid] = ()
    needs_exact_times = False

    def __init__(self) -> None:
        self.output: list[Batch] = []
        self.error: Exception | None = None

    def read(self, visit: Visit) -> Wishes:
        """Puts the windows that the CTI has settled since the last visit into `output`."""
        raise NotImplementedError

    def give(self, visit: Visit, runs: Runs, slots: Ints | None = None) -> None:
        if len(runs.group):
            self.output.append(visit.results(runs, slots))

    def deliver(self, results: Callable[[], Batch]) -> None:
        try:
            self.output.append(results())
        except Exception as error:
            self.fail(error)

    def fail(self, error: Exception) -> None:
        self.error = error

    def leave(self, table: SliceTable) -> None:
        """Releases the slots that it owns."""

    def save(self, table: SliceTable) -> Saved:
        return {}

    def load(self, table: SliceTable, saved: Saved) -> None:
        pass


class CalendarReader(Reader):
    def __init__(self, grid: Grid) -> None:
        super().__init__()
        self._grid, self.calendars = grid, [grid]

    def read(self, visit: Visit) -> Wishes:
        grid, lanes = self._grid, visit.lanes
        group, rows = expand_ranges(lanes.head, lanes.tail)
        first = np.maximum(grid.first_ending_after(lanes.start[rows]), grid.first_ending_after(visit.since)[group])
        stop = np.minimum(grid.first_starting_after(lanes.start[rows]), grid.first_ending_after(np.array([visit.cti])))
        member, number = expand_ranges(first, stop)
        group, number = np.unique(np.stack([group[member], number]), axis=1).copy()
        start, end = grid.starts(number), grid.ends(number)
        self.give(visit, Runs(group, start, end, visit.rows_from(start, group), visit.rows_from(end, group)))
        current = np.full(len(visit.keys), grid.first_start(visit.cti))
        due = grid.first_end(np.full(len(visit.keys), visit.cti))
        return Wishes(current, np.where(visit.rows_from(current) < lanes.tail, due, INFINITY))


class TrailingReader(Reader):
    """Each slice is one tick."""

    periods = [(1, 0)]

    def __init__(self, size: int) -> None:
        super().__init__()
        self._size = size

    def read(self, visit: Visit) -> Wishes:
        group, rows = expand_ranges(visit.rows_from(visit.since), visit.lanes.tail)
        last = visit.lanes.start[rows]
        start = moved_exactly(last, 1 - self._size)
        self.give(visit, Runs(group, start, last + 1, visit.rows_from(start, group), rows + 1))
        newest = visit.starts_at(np.maximum(visit.lanes.tail - 1, visit.lanes.head))
        needed, due = np.full(len(visit.keys), moved(visit.cti, 1 - self._size)), saturating_add(newest, self._size)
        return Wishes(needed, np.where(due > visit.cti, due, INFINITY))


class CountReader(Reader):
    """Each slice is one tick."""

    periods = [(1, 0)]

    def __init__(self, n: int) -> None:
        super().__init__()
        self._back = n - 1

    def read(self, visit: Visit) -> Wishes:
        lanes = visit.lanes
        group, rows = expand_ranges(np.maximum(visit.rows_from(visit.since), lanes.head + self._back), lanes.tail)
        low = rows - self._back
        self.give(visit, Runs(group, lanes.start[low], lanes.start[rows] + 1, low, rows + 1))
        unfinished = visit.starts_at(np.maximum(lanes.tail - self._back, lanes.head))
        return Wishes(unfinished, _never(visit), unfinished)


class RowsReader(Reader):
    """Slices are cut by rows, so a row's mark is a number of events."""

    needs_exact_times = True

    def __init__(self, size: int, hop: int, *, partial: bool) -> None:
        super().__init__()
        self._size, self._hop, self._partial, self.periods = size, hop, partial, [(hop, 0), (hop, size % hop)]

    def read(self, visit: Visit) -> Wishes:
        lanes, (before, unfinished) = visit.lanes, map(self._first_unfinished, visit.counted)
        group, number = expand_ranges(before, unfinished)
        low, high = (
            first_rows_from(lanes.mark, lanes.head[group], lanes.tail[group], number * self._hop + ahead)
            for ahead in (0, self._size)
        )
        self.give(visit, Runs(group, lanes.start[low], visit.table.last[lanes.ref[high - 1]] + 1, low, high))
        start = visit.starts_at(first_rows_from(lanes.mark, lanes.head, lanes.tail, unfinished * self._hop))
        return Wishes(start, _never(visit), start)

    def _first_unfinished(self, events: Ints) -> Ints:
        number = (events - self._size) // self._hop + 1
        return number if self._partial else np.maximum(number, 0)


class DelimitedReader(Reader):
    """Each slice is one window, whose edge is its start."""

    def read(self, visit: Visit) -> Wishes:
        lanes = visit.lanes
        stop = lanes.tail if visit.cti == INFINITY else np.maximum(lanes.tail - 1, lanes.head)
        group, rows = expand_ranges(np.maximum(visit.rows_from(visit.since) - 1, lanes.head), stop)
        end = np.where(rows + 1 < lanes.tail[group], lanes.start.take(rows + 1, mode="clip"), INFINITY)
        self.give(visit, Runs(group, lanes.start[rows], end, rows, rows + 1))
        start = visit.starts_at(stop)
        return Wishes(start, _never(visit), start)


def _never(visit: Visit) -> Ints:
    return np.full(len(visit.keys), INFINITY)
