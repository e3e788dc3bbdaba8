"""Hopping windows. One assigner serves any number of them, so that a further query costs little but its output."""

from collections.abc import Sequence

import numpy as np

from temporal.model.batch import Batch
from temporal.model.compiled import Ints
from temporal.model.errors import DataError, QueryError
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.windows.assigners.edges import Edges
from temporal.operators.windows.assigners.fixed import FixedWindows, Spans, too_many_windows


class Hopping(FixedWindows):
    """Window k is `[offset + k*hop, offset + k*hop + size)`."""

    def __init__(self, size: int, hop: int, offset: int, members: str, *, label: str, max_windows: int) -> None:
        super().__init__(members)
        self._size, self._hop, self._offset, self.is_gapless = size, hop, offset % hop, size >= hop
        self._label, self._max_windows = label, max_windows
        if size + 3 * hop >= INFINITY:
            raise QueryError(f"{label} is too large for a 64-bit clock. Use a smaller size or hop.")
        if size // hop > max_windows:
            raise too_many_windows(f"Each event is in {size // hop:,} windows", label, max_windows)
        # Within these bounds, no arithmetic on a time and its windows can wrap.
        self._bound = INFINITY - size - 3 * hop
        self._spans = Spans(np.array([[size, hop, self._offset, self._bound]]))
        self.edges = Edges([(hop, self._offset), (hop, (self._offset + size) % hop)])

    def spans_around(self, times: Ints) -> Spans:
        return self._spans

    def first_ending_after(self, times: Ints) -> Ints:
        return (np.clip(times, -self._bound, self._bound) - self._size - self._offset) // self._hop + 1

    def first_starting_after(self, times: Ints) -> Ints:
        return (np.clip(times, -self._bound, self._bound) - self._offset) // self._hop + 1

    def first_starting_from(self, times: Ints) -> Ints:
        return self.first_starting_after(np.maximum(times, -self._bound) - 1)

    def starts(self, numbers: Ints) -> Ints:
        return numbers * self._hop + self._offset

    def ends(self, numbers: Ints) -> Ints:
        return self.starts(numbers) + self._size

    def first_starts(self, settled: Ints) -> Ints:
        return np.where(settled < -self._bound, BEGINNING, self.starts(self.first_ending_after(settled)))

    def first_start(self, settled: int) -> int:
        if not -self._bound <= settled < INFINITY:
            return settled if settled == INFINITY else BEGINNING
        return self._start_of_first_ending_after(min(settled, self._bound))

    def last_end_before(self, time: int) -> int:
        return int(self.ends(self.first_starting_from(np.array([time])) - 1)[0])

    def check(self, events: Batch, horizon: int) -> None:
        least, most = events.extent
        if events.new_ends is not None:
            latest, has_open, _ = events.reach
            most = max(most, latest, horizon if has_open else most)
            if self.members == "overlap" and (most - least) // self._hop >= self._max_windows // 2:
                ends = np.where(events.end == INFINITY, horizon, events.end)
                row = int((ends // 2 - events.start // 2).argmax())
                self.check_span(int(events.start[row]), int(ends[row]), "An event")
        if max(-least, most) >= self._bound:
            time = most if most >= self._bound else least
            raise DataError(f"The windows of {self._label} around the time {time} do not fit a 64-bit clock.")

    def check_span(self, start: int, end: int, culprit: str) -> None:
        count = -((self._offset - end) // self._hop) - (start - self._offset - self._size) // self._hop - 1
        if count > self._max_windows:
            cause = f"{culprit}, over the ticks {start} to {end}, would open {count:,} windows"
            raise too_many_windows(cause, self._label, self._max_windows)

    def _start_of_first_ending_after(self, time: int) -> int:
        return ((time - self._offset - self._size) // self._hop + 1) * self._hop + self._offset


class HoppingFamily(FixedWindows):
    """Several queries' hopping windows at once. A window's `query` is the place of its assigner among them."""

    def __init__(self, family: Sequence[Hopping]) -> None:
        super().__init__(family[0].members)
        self._spans = Spans(np.concatenate([each._spans.grids for each in family]))
        self.edges = Edges([]).united([each.edges for each in family if each.edges])
        self.is_gapless = all(each.is_gapless for each in family)
        self._strictest = min(family, key=lambda each: each._bound), min(family, key=lambda each: each._hop)

    def spans_around(self, times: Ints) -> Spans:
        return self._spans

    def check(self, events: Batch, horizon: int) -> None:
        for each in self._strictest:
            each.check(events, horizon)

    def check_span(self, start: int, end: int, culprit: str) -> None:
        self._strictest[1].check_span(start, end, culprit)
