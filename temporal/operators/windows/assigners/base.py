"""What the window operator asks of a window type.

Everything is said in terms of a *settled* time for each key: windows that end at or before it are final, and the rest
may still change. It is the CTI, or one tick less where a change at the CTI can still make or move a window that ends
there.
"""

from typing import NamedTuple

import numpy as np

from temporal.model.batch import Batch
from temporal.model.compiled import Ints
from temporal.model.ordering import run_starts
from temporal.model.time import BEGINNING, INFINITY, moved
from temporal.operators.state.run_searches import next_endpoint
from temporal.operators.state.searches import saturating_add
from temporal.operators.windows.assigners.edges import Edges
from temporal.operators.windows.ranges import SliceView, WindowRanges


class Scope(NamedTuple):
    """For each key, the windows that are final after `since`, and final by `last_end` or begun by `last_start`."""

    since: Ints
    last_end: Ints
    last_start: Ints
    horizon: int

    def narrow(self, windows: WindowRanges) -> WindowRanges:
        group, final_at = windows.group, windows.final_at
        is_shown = (final_at <= self.last_end[group]) | (windows.start <= self.last_start[group])
        return windows.only(is_shown & (final_at > self.since[group]))


class Outlook(NamedTuple):
    """For each key, what is left once the windows up to a settled time are final."""

    window_start: Ints
    """Where the earliest unsettled window starts, of those that have begun."""
    due: Ints
    """A later time, before which no window ends or, if that was asked, begins."""
    least_end: Ints
    """Slices that end earlier are in no unsettled window."""
    least_start: Ints | None = None
    """Nor are those that start earlier."""

    def with_needs_of(self, other: "Outlook") -> "Outlook":
        """Keeps the slices that either needs. One that goes by starts alone needs none that ends by its first."""
        if self.least_start is not None and other.least_start is not None:
            least_start = np.minimum(self.least_start, other.least_start)
            return self._replace(least_start=least_start, least_end=np.minimum(self.least_end, other.least_end))
        least_end = np.minimum(self._least_needed_end, other._least_needed_end)
        return self._replace(least_start=np.where(least_end == INFINITY, INFINITY, BEGINNING), least_end=least_end)

    @property
    def _least_needed_end(self) -> Ints:
        if self.least_start is None:
            return self.least_end
        return np.maximum(self.least_end, saturating_add(self.least_start, 1))


class WindowAssigner:
    """The defaults fit windows that are cut from the events themselves."""

    lag = 0
    """1 if a change at the CTI can make or move a window that ends there."""
    is_fixed = False
    """Whether the windows are known from time alone."""
    waits_for_events = False
    """Whether only a further event can settle what an idle key holds."""
    counts_events = False
    """Whether members are counted off in event order, so that two windows can have one span."""
    ends_after_its_events = False
    """Whether a window's end follows from time alone, and may come after its key has expired."""
    stops_at_horizon = False
    """Whether an open event would be in endless windows, if the horizon did not end them."""
    is_gapless = False
    """Whether an event that began before the first unsettled window is a member of every window until its end."""
    looks_windows_up = False
    """Whether it must `cover` a slice before it can list that slice's windows."""
    edges: Edges | None = None
    """If events that differ in time can share a slice: where slices must be cut."""
    needs_exact_times = False
    """Whether it reads the `first` and `last` times of slices that are cut at edges."""

    def __init__(self, members: str) -> None:
        self.members = members

    def windows(self, slices: SliceView, scope: Scope) -> WindowRanges:
        """The windows in scope that have members."""
        return self.with_members(slices, self.spans(slices, scope))

    def spans(self, slices: SliceView, scope: Scope) -> WindowRanges:
        """The windows in scope, with the slices that start in each. Some may turn out to have no members."""
        raise NotImplementedError

    def with_members(self, slices: SliceView, windows: WindowRanges) -> WindowRanges:
        if self.members == "end":
            windows = windows.by_last_ticks(slices)
        elif self.members == "overlap":
            windows = windows.with_earlier_rows(slices)
        return windows.only(windows.sizes() > 0 if len(windows.carried.row) else windows.low < windows.high)

    def outlook(self, slices: SliceView, settled: Ints, *, begun: bool) -> Outlook:
        raise NotImplementedError

    def distinctions(self, slices: SliceView, group: Ints, rows: Ints, settled: Ints) -> list[Ints]:
        """For slices that start before the settled time: values that are equal for neighbours that may be merged."""
        return [slices.start[rows], slices.end[rows]]

    def first_end(self, settled: Ints) -> Ints:
        """A time before which no window ends that ends after `settled`, whatever the events."""
        return settled + 1

    def first_starts(self, settled: Ints) -> Ints:
        """How early a window can start that an event at these times makes."""
        return settled

    def first_start(self, settled: int) -> int:
        """The earliest start of an unsettled window of a key that has no events yet."""
        return moved(settled, self.lag)

    def earliest_result(self, settled: int, stamping: str) -> int:
        """The earliest start of an unsettled result, apart from windows that a key's own events have begun."""
        return int(self.first_end(np.array([settled]))[0]) - 1 if stamping == "end" else self.first_start(settled)

    def earliest_results(self, settled: Ints, stamping: str) -> Ints:
        """The `earliest_result` at each of some finite times."""
        if stamping == "end":
            return self.first_end(settled) - 1
        return saturating_add(self.first_starts(settled), self.lag)

    def last_end_before(self, time: int) -> int | None:
        """Where the last window ends that starts before this time, if time alone tells."""
        return None

    def check(self, events: Batch, horizon: int) -> None:
        """Refuses inserts that reach beyond the clock, or that one by one open too many windows."""

    def check_span(self, start: int, end: int, culprit: str) -> None:
        """Refuses a span that overlaps too many windows."""

    def cover(self, start: Ints, end: Ints) -> None:
        """Told of new slices' lifetimes, by an assigner that looks its windows up."""

    def forget_before(self, settled: int) -> None:
        """Frees whatever it has cached about settled windows."""


def next_change(slices: SliceView, settled: Ints) -> Ints:
    """Each key's first start or end after the settled time. A start at that time counts as a tick later."""
    return next_endpoint(*slices.reaching(settled).times, settled)


def steps_between(slices: SliceView, group: Ints, rows: Ints) -> WindowRanges:
    """The spans from each distinct start among these rows to its group's next. The last is open."""
    is_new = run_starts(group, slices.start[rows])
    group, start = group[is_new], slices.start[rows[is_new]]
    end = np.full(len(start), INFINITY)
    end[:-1] = np.where(group[1:] == group[:-1], start[1:], INFINITY)
    return WindowRanges.by_span(slices, group, start, end)


def membership_spans(members: str, start: Ints, end: Ints) -> tuple[Ints, Ints]:
    """The part of each lifetime that makes it a member. For an open event by its end, that is empty."""
    if members == "start":
        return start, start + 1
    if members == "end":
        return np.where(end == INFINITY, start, end - 1), np.where(end == INFINITY, start, end)
    return start, end
