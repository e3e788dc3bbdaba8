"""Aggregates that need the events of each frame: `collect`, and the UDAs that do not combine partial results."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.columns import Columns
from temporal.model.compiled import Ints, grown
from temporal.model.ordering import run_starts
from temporal.model.time import Clock
from temporal.operators.aggregates.combiner import Arguments
from temporal.operators.module_calls import IncrementalCalls
from temporal.operators.module_input import ArgumentGetter
from temporal.operators.results import typed_results
from temporal.operators.sequences.figures.calculator import Calculator
from temporal.operators.sequences.figures.frames import Frame, Source, Stretch
from temporal.operators.state.searches import expand_ranges, saturating_add
from temporal.operators.user_code import ErrorLocator, detached, failure
from temporal.operators.windows.indexed.calculators import Aggregation
from temporal.operators.windows.indexed.invoker import ModuleInvoker
from temporal.operators.windows.members import MemberLists, parts_of_lists
from temporal.query.aggregates import Aggregate


class ListedFrames(Calculator):
    """Hands over all the members of each frame. A time-sensitive module sees the frame's span as its window."""

    reads_payloads = True

    def __init__(self, aggregates: Mapping[str, Aggregate], arguments: Arguments, frame: Frame, clock: Clock) -> None:
        self._aggregation = Aggregation(
            aggregates,
            arguments,
            pa.schema([]),
            lambda feed, finish: ModuleInvoker(feed, "full", clock.for_modules(), finish),
        )
        self.schema, self.frame = self._aggregation.schema, frame
        self._names = list(dict.fromkeys(name for each in aggregates.values() for name in arguments.reads(each)))

    def compute(self, subjects: Stretch, members: Source) -> Columns:
        (low, high), starts = self.frame.bounds(members.view, subjects), members.view.start
        if self.frame.counts_rows:
            start, end = starts.take(low, mode="clip"), starts.take(high - 1, mode="clip") + 1
        else:
            start, end = (saturating_add(subjects.start, by) for by in (self.frame.first, self.frame.last + 1))
        results = []
        for first, stop in parts_of_lists(high - low):
            bounds, rows = np.append(0, np.cumsum((high - low)[first:stop])), slice(first, stop)
            events = members.events(expand_ranges(low[rows], high[rows])[1], self._names)
            place = functools.partial(_place_from, subjects.place, first)
            results.append(self._aggregation.of_lists(MemberLists(start[rows], end[rows], bounds, events, place)))
        return columns.concatenate(results)


class RollingFrames(Calculator):
    """An incremental module has one state for each key, and is handed just the members that came and went.

    The states follow from the members, so they are never saved. One is begun afresh if a change falls within it.
    """

    reads_payloads = True

    def __init__(self, name: str, aggregate: Aggregate, arguments: Arguments, frame: Frame) -> None:
        self._feed, self._names, self.frame = arguments.feed(aggregate), arguments.reads(aggregate), frame
        self._calls = IncrementalCalls(self._feed.module, detached)
        self.schema = pa.schema({name: arguments.output_type(aggregate)})
        self._states: dict[int, tuple[Any, int]] = {}
        """For a key whose state holds values: the state, and how many."""
        self._held = np.zeros((0, 2), np.int64)
        """For each key, the members that its state has been rolled over, counted from its run's origin."""

    def admit(self, members: Stretch) -> None:
        self._held = grown(self._held, int(members.keys.max(initial=-1)) + 1, 0)
        self._drop(members.keys[members.first - members.view.origin < self._held[members.keys, 1]])

    def compute(self, subjects: Stretch, members: Source) -> Columns:
        low, high = self.frame.bounds(members.view, subjects)
        results = self._roll(subjects.keys, subjects.group, (low, high), members, subjects.place)
        (field,) = self.schema
        return {
            field.name: typed_results(self._feed.name, results, field.type, subjects.place, self._feed.tells_output)
        }

    def discard(self, keys: Ints, members: Source, kept: Ints) -> None:
        low, high = self._held[keys].T + members.view.origin
        self._drop(keys[high <= kept])
        if len(group := np.flatnonzero((low < kept) & (kept < high))):
            self._roll(keys, group, (kept[group], high[group]), members, None)

    def _roll(
        self,
        keys: Ints,
        group: Ints,
        frames: tuple[Ints, Ints],
        members: Source,
        place: ErrorLocator | None,
    ) -> list[Any]:
        """Takes each key's state through its frames, which ascend. Without a `place`, no result is read."""
        (low, high), own, origin, is_first = frames, keys[group], members.view.origin[group], run_starts(group)
        was_low, was_high = np.roll(low, 1), np.roll(high, 1)
        was_low[is_first], was_high[is_first] = self._held[own[is_first]].T + origin[is_first]
        is_fresh = (low < was_low) | (high < was_high) | (low >= was_high)
        leaving, lefts = self._values(members, np.where(is_fresh, low, was_low), low)
        entering, entereds = self._values(members, np.where(is_fresh, low, was_high), high)
        calls, states, results, left_at, entered_at = self._calls, self._states, list[Any](), 0, 0
        try:
            for key, fresh, left, entered in zip(own.tolist(), is_fresh.tolist(), lefts, entereds, strict=True):
                state, size = (None, 0) if fresh else states.get(key, (None, 0))
                if (size := size - (left - left_at)) and left > left_at:
                    state = calls.update("remove", state, leaving(left_at, left))
                if entered > entered_at:
                    state = calls.update("add", state if size else calls.create_state(), entering(entered_at, entered))
                size, left_at, entered_at = size + entered - entered_at, left, entered
                states[key] = state, size
                results.append(detached(next(calls.results)(state)) if size and place else None)
        except Exception as error:
            where = place(len(results)) if place else "as events left its frame"
            raise failure(self._feed.name, where, error) from error
        self._held[own] = np.stack([low - origin, high - origin], axis=1)  # the last of each key stands
        return results

    def _values(self, members: Source, first: Ints, stop: Ints) -> tuple[ArgumentGetter, list[int]]:
        """The module's values in these ranges of members, and where those of each range stop."""
        owner, places = expand_ranges(first, stop)
        events = members.events(places, self._names)
        takes = self._feed.takes(events)
        return self._feed.slicer(events.where(takes)), np.bincount(owner[takes], minlength=len(first)).cumsum().tolist()

    def _drop(self, keys: Ints) -> None:
        for key in keys[self._held[keys, 1] > 0].tolist():
            self._states.pop(key, None)
        self._held[keys] = 0


def _place_from(place: ErrorLocator, first: int, row: int) -> str:
    return place(first + row)
