"""Gives local times their zone. In the hour that the clocks repeat, the order of the rows tells which pass is meant.

01:45  02:00  02:30  02:00  02:30  03:00
       \\__ first _/  \\_ second _/
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

import temporal as tp
from temporal.hosting.values import localised, wall_times

Ticks = NDArray[np.int64]
_MOST_WAITING_ROWS = 1 << 22


class Localiser:
    def __init__(
        self, names: Sequence[str], timezone: str, repeated_hour: str | None, place: Callable[[int], str], *, ends: bool
    ) -> None:
        """With `ends`, the later columns are the ends of what the first starts."""
        self._names, self._timezone, self._repeated_hour, self._place = names, timezone, repeated_hour, place
        self._ends, self._first_row = ends, 0
        self._before = dict.fromkeys(names, np.zeros(0, np.int64))

    def localised(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Holds rows back until their repeated hour is over."""
        waiting: list[pa.RecordBatch] = []
        for batch in batches:
            waiting.append(batch)
            passes = (self._passes(batch[name].drop_null()[-1:]) for name in self._names)
            if all(first.equals(second) for first, second in passes) or sum(map(len, waiting)) > _MOST_WAITING_ROWS:
                yield self._block(pa.concat_batches(waiting))
                waiting = []
        if waiting:
            yield self._block(pa.concat_batches(waiting))

    def _block(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        for name in self._names:
            start = rows[self._names[0]] if self._ends and name != self._names[0] else None
            rows = rows.set_column(rows.schema.get_field_index(name), name, self._column(name, rows[name], start))
        self._first_row += len(rows)
        return rows

    def _column(self, name: str, local: pa.Array, start: pa.Array | None) -> pa.Array:
        first, second = self._passes(local)
        self._require_existing(name, local)
        present = np.flatnonzero(local.is_valid().to_numpy(zero_copy_only=False))
        wall, before = _ticks(local.drop_null()), self._before[name]
        self._before[name] = wall[wall == wall[-1]] if len(wall) else before
        if first.equals(second):
            return first
        if self._repeated_hour and start is None:
            return first if self._repeated_hour == "first" else second
        shifts, is_second = _ticks(second.drop_null()) - _ticks(first.drop_null()), np.zeros(len(local), np.bool_)
        for begin, stop in np.flatnonzero(np.diff(shifts != 0, prepend=False, append=False)).reshape(-1, 2).tolist():
            run = present[begin:stop]
            found = _second_pass(np.append(before, wall[:begin]), wall[begin:stop], wall[stop:], int(shifts[begin]))
            if found is None and start is not None:  # the shortest lifetime that is one
                found = pc.less_equal(first.take(run), start.take(run)).fill_null(False).to_numpy(zero_copy_only=False)
            if found is None:
                mend = "The order of the rows does not tell which is meant. Give repeated_hour='first' or 'second'."
                raise self._error(name, local, int(run[0]), f"comes twice in {self._timezone}. {mend}")
            is_second[run] = found
        return pc.if_else(is_second, second, first)

    def _passes(self, local: pa.Array) -> tuple[pa.Array, pa.Array]:
        first, second = (
            localised(local, self._timezone, ambiguous=each, nonexistent="latest") for each in ("earliest", "latest")
        )
        return first, second

    def _require_existing(self, name: str, local: pa.Array) -> None:
        """The first skipped instant is let pass, as it is how the end of the hour before is often written."""

        def is_skipped(times: pa.Array) -> pa.Array:
            return pc.not_equal(wall_times(self._passes(times)[0]), times)

        if pc.any(skipped := is_skipped(local)).as_py():
            just_before = pc.subtract(local, pa.scalar(1, pa.duration(local.type.unit)))
            if (row := pc.index(pc.and_(skipped, is_skipped(just_before)), True).as_py()) >= 0:
                raise self._error(name, local, row, f"never was in {self._timezone}. Check the timezone=.")

    def _error(self, name: str, local: pa.Array, row: int, problem: str) -> tp.DataError:
        return tp.DataError(f"{self._place(self._first_row + row)}: {local[row]} in the column {name!r} {problem}")


def _ticks(times: pa.Array) -> Ticks:
    ticks: Ticks = times.view(pa.int64()).to_numpy()
    return ticks


def _second_pass(before: Ticks, run: Ticks, after: Ticks, shift: int) -> NDArray[np.bool_] | None:
    """Which of a run of repeated times come after the clocks went back, if its order and its neighbours tell."""
    neighbours = [(int(run[0] - time), before) for time in before[-1:]] + [(int(t - run[-1]), after) for t in after[:1]]
    is_rising = all(step > 0 for step, _ in neighbours)
    # In a file that is sorted by key, a run may have another key's rows on one side.
    is_rising = is_rising or (len(neighbours) == 2 and min(neighbours, key=lambda n: abs(n[0]))[0] > 0)
    steps, places = np.diff(run) if is_rising else -np.diff(run), np.arange(len(run))
    if np.count_nonzero(steps < 0) == 1:
        is_later = places > steps.argmin()
    elif not steps.any() and any(abs(s) == shift and 2 * _copies(t, t is before) == len(run) for s, t in neighbours):
        is_later = places >= len(run) // 2  # hourly rows, twice as many as in the hour beside them
    else:
        return None
    return is_later if is_rising else ~is_later


def _copies(times: Ticks, at_end: bool) -> int:
    times = times[::-1] if at_end else times
    return int(np.append(times != times[0], True).argmax())
