"""The reader for a context-aware window type.

It shares its store and its way of revising output with other windows, but not their sense of time. There the windows
that end by the CTI are final. Here the type says how far each key is settled, the windows that start before that are
final, and any change can alter all the others.
"""

import itertools

import numpy as np

from temporal.model.batch import Batch, Progress
from temporal.model.compiled import Ints
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.state.run_searches import first_start_reaching, next_endpoint
from temporal.operators.state.searches import expand_ranges, extremes, saturating_add
from temporal.operators.state.timers import KEYS_AT_ONCE
from temporal.operators.windows.assigners.base import Outlook, WindowAssigner
from temporal.operators.windows.assigners.context_aware import Answer, ContextAware, Promise
from temporal.operators.windows.members import Calculator, Members
from temporal.operators.windows.policy import Policy
from temporal.operators.windows.ranges import SliceView, WindowRanges
from temporal.operators.windows.reader import WindowReader
from temporal.operators.windows.schedule import Timers
from temporal.operators.windows.slices.store import SliceStore
from udm.spans import WindowTypeError

_NEW_KEY = {"settled": INFINITY, "asked_at": BEGINNING, "last_start": BEGINNING}
"""Each key has the two parts of its last `Promise`, and its last start before the CTI, for `expire`."""


class ContextAwareReader(WindowReader):
    def __init__(self, store: SliceStore, window_type: ContextAware, calculator: Calculator, policy: Policy) -> None:
        super().__init__(store, window_type, calculator, policy)
        self._type, self.timers = window_type, Timers(_NEW_KEY, tuple(_NEW_KEY), store.frontier, policy.lag)
        self._floor = BEGINNING  # how far a key without events is settled

    def note_changes(self, keys: Ints, sync: Ints) -> None:
        settled = self.timers.times["settled"]
        settled[keys[settled[keys] == INFINITY]] = self._floor
        # Nothing is settled by a change until the CTI has passed it.
        self.timers.on_cti.bring_forward(keys, np.full(len(keys), BEGINNING) if self.policy.corrects else sync + 1)

    def advance(self, progress: Progress) -> Ints:
        self.schedule.move_to(progress)
        return self.timers.due(self.schedule.settled, progress.watermark, KEYS_AT_ONCE)

    def visit(self, keys: Ints, slices: SliceView) -> tuple[Ints, Outlook]:
        times, (group, rows) = self.timers.times, expand_ranges(slices.head, slices.tail)
        since, now = times["settled"][keys], self._now_by_key(keys, slices)
        promises = list(map(Promise, since.tolist(), times["asked_at"][keys].tolist()))
        events = self.store.events(slices.slot[rows])
        answers = self._type.ask(group, events, promises, now, lambda group: self.store.keys.describe(int(keys[group])))
        settled, times["asked_at"][keys] = np.array([answer.promise for answer in answers]).T.copy()
        times["settled"][keys] = settled
        members = Members(self.store, keys, slices, self._shown(keys, slices, answers, settled))
        self._require_cti_kept(self.output.update(members, since, settled))
        self._plan_next_visit(keys, slices, settled, np.array([answer.next_edge for answer in answers]))
        least_end = saturating_add(settled, 1)
        if self.store.layout.ends_move:  # an event that ends at the CTI can still be extended
            least_end = np.minimum(least_end, self.schedule.cti_of(keys))
        return settled, Outlook(settled, settled, least_end, np.where(settled == INFINITY, INFINITY, BEGINNING))

    def promise(self, assigner: WindowAssigner, cti: int) -> int:
        self._floor = max(self._floor, self._type.settled_without_events(self.schedule.settled))
        held = min(self._floor, self.timers.holds.earliest, self.calculator.earliest_result(cti))
        self._promised = max(self._promised, held)
        return self._promised

    def restart(self, progress: Progress, promised: int) -> None:
        self.schedule.move_to(progress)
        self._promised = promised
        self._floor = max(promised, self._type.settled_without_events(self.schedule.settled))

    def _promises(self, assigner: WindowAssigner, ctis: Ints) -> Ints:
        times, places = np.unique(saturating_add(ctis, -self.policy.lag), return_inverse=True)
        floors = np.array(list(map(self._type.settled_without_events, times.tolist())), np.int64)[places]
        return np.minimum(floors, ctis) if self.policy.stamping == "match" else floors

    def _now_by_key(self, keys: Ints, slices: SliceView) -> Ints:
        """Behind the CTI while an end that a module sees can change, and infinite once a key has expired."""
        policy, now, cti = self.policy, self.schedule.settled_of(keys), self.schedule.cti_of(keys)
        if self.schedule.now.finished:
            return now
        ends_move = self.store.layout.ends_move
        movable_from = first_start_reaching(*slices.times, cti) if ends_move else np.full(len(keys), INFINITY)
        if policy.sees_moving_ends:
            now = np.minimum(now, movable_from)
        if policy.expire is not None:
            # A start from the CTI on may yet be deleted, so it does not count, but the key must wait for it.
            unsettled, last_start = slices.rows_from(cti), self.timers.times["last_start"]
            last = slices.starts_at(unsettled - 1)
            last_start[keys] = np.maximum(last_start[keys], np.where(last == INFINITY, BEGINNING, last))
            is_idle = (unsettled == slices.tail) & (movable_from == INFINITY)
            now[is_idle & (self._expiry(keys) <= self.schedule.settled_of(keys))] = INFINITY
        return now

    def _expiry(self, keys: Ints) -> Ints:
        assert self.policy.expire is not None
        return saturating_add(self.timers.times["last_start"][keys], self.policy.expire + 1 - self.policy.lag)

    def _shown(self, keys: Ints, slices: SliceView, answers: list[Answer], settled: Ints) -> WindowRanges:
        group = np.repeat(np.arange(len(keys)), [len(answer.spans) for answer in answers])
        spans = np.array(list(itertools.chain.from_iterable(answer.spans for answer in answers)), np.int64)
        start, end = spans.reshape(-1, 2).T.copy()
        is_shown = (start < settled[group]) | (self.policy.emit == "eager")
        if self.policy.emit == "speculative":
            is_shown |= end <= self.schedule.now.watermark
            self.timers.on_watermark.set(keys, extremes(group[~is_shown], end[~is_shown], len(keys))[0])
        windows = WindowRanges.by_span(slices, group[is_shown], start[is_shown], end[is_shown])
        windows.final_at = windows.start + 1
        return self._type.with_members(slices, windows)

    def _require_cti_kept(self, output: list[Batch]) -> None:
        altered = min((int(changes.sync.min(initial=INFINITY)) for changes in output), default=INFINITY)
        if altered < self._promised:
            raise WindowTypeError(
                f"it broke its promise that time is settled up to the tick {self._promised}. "
                "Have its method `settled` return an earlier tick."
            ).located(self._type.name, f"for a window at {self.store.clock.show(altered)}")

    def _plan_next_visit(self, keys: Ints, slices: SliceView, settled: Ints, next_span_edge: Ints) -> None:
        now = self.schedule.settled_of(keys)
        if self._type.settles_at_edges:
            next_edge = np.minimum(next_endpoint(*slices.times, now - 1), next_span_edge)
            due = saturating_add(np.maximum(next_edge, now), 1)
            # A key that is settled up to the present stays so until its next edge.
            self.timers.holds.set(keys, np.where(settled < now, settled, INFINITY))
        else:
            due = saturating_add(now, 1)
            self.timers.holds.set(keys, settled)
        if self.policy.expire is not None:
            expiry = self._expiry(keys)
            due = np.minimum(due, np.where(expiry > now, expiry, INFINITY))
        self.timers.on_cti.set(keys, due)
