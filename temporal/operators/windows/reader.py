"""A reader finds one kind of window in a slice store, and keeps the output of its queries up to date.

Input only updates the store and the reader's timers. When progress makes keys due, the reader lists their windows that
may have changed, has those computed and emitted, and says which slices it still needs. Idle keys are not visited.
"""

import functools

import numpy as np

from temporal.model.batch import Batch, Progress
from temporal.model.compiled import Ints
from temporal.model.difference import consolidated
from temporal.model.errors import LimitError, ModuleError
from temporal.model.time import BEGINNING, INFINITY, moved
from temporal.operators.state.searches import saturating_add
from temporal.operators.state.timers import KEYS_AT_ONCE
from temporal.operators.windows.assigners.base import Outlook, WindowAssigner
from temporal.operators.windows.members import Calculator, Members
from temporal.operators.windows.output import WindowOutput
from temporal.operators.windows.policy import Policy
from temporal.operators.windows.ranges import SliceView
from temporal.operators.windows.schedule import Schedule, Timers
from temporal.operators.windows.slices.store import SliceStore
from temporal.operators.windows.slices.table import END, FIRST


class WindowReader:
    def __init__(self, store: SliceStore, assigner: WindowAssigner, calculator: Calculator, policy: Policy) -> None:
        self.store, self.calculator, self.policy = store, calculator, policy
        self.output, self.schedule = WindowOutput(store, calculator, policy), Schedule(assigner, policy, store.frontier)
        self.timers: Timers = self.schedule
        self._promised = BEGINNING

    @property
    def assigner(self) -> WindowAssigner:
        return self.schedule.assigner

    def reserve(self) -> None:
        self.timers.reserve(self.store.keys.capacity)
        self.output.emitted.runs.reserve(self.store.keys.capacity)

    def check(self, batches: list[Batch], horizon: int) -> None:
        """Refuses a step that would open too many windows."""
        try:
            self._check(batches, horizon)
        except LimitError:  # which a later change of the same batch may have mended
            self._check(list(map(consolidated, batches)), horizon)

    def cover(self, slots: Ints) -> None:
        """Has an assigner that looks its windows up fetch those of these slices."""
        if self.assigner.looks_windows_up:
            start, end = self.store.table[FIRST][slots], self.store.table[END][slots]
            self.assigner.cover(np.minimum(start, end - 1), end)

    def note_changes(self, keys: Ints, sync: Ints) -> None:
        self.schedule.note_changes(keys, sync)

    def advance(self, progress: Progress) -> Ints:
        """Returns keys that are due, up to a limit. They stay so until they are visited."""
        schedule, before = self.schedule, self.schedule.now
        if self.has_open_events:
            if progress.horizon > before.horizon:
                # An open event's window that starts at the watermark comes to exist when the horizon alone moves.
                schedule.on_watermark.wake(schedule.on_watermark.due(moved(schedule.front, 1)))
            if not progress.finished:  # a window beyond the horizon may yet come to exist, so the CTI must not close it
                cti, watermark = min(progress.cti, progress.horizon), min(progress.watermark, progress.horizon)
                progress = Progress(max(cti, before.cti), progress.horizon, max(watermark, before.watermark))
        schedule.move_to(progress)
        return schedule.due(schedule.settled, schedule.front, KEYS_AT_ONCE)

    def visit(self, keys: Ints, slices: SliceView) -> tuple[Ints, Outlook]:
        """Returns each key's settled time, and what is left after that."""
        changed_from, (scope, settled) = self.schedule.times["current"][keys], self.schedule.plan_visit(keys, slices)
        windows = self.assigner.windows(slices, scope)
        output = self.output.update(Members(self.store, keys, slices, windows), scope.since, settled)
        if self.policy.module and self.policy.stamping == "time_bound":
            self._require_time_bound(output, max(int(changed_from.min()), self._promised))
        return settled, self.schedule.end_visit(keys, slices, settled)

    def promise(self, assigner: WindowAssigner, cti: int) -> int:
        """The output CTI of the query with this assigner, given the input's. No key may be due."""
        schedule, policy, settled = self.schedule, self.policy, self.schedule.settled
        if policy.runs_with_cti or policy.stamping == "match" or settled in (BEGINNING, INFINITY):
            self._promised = schedule.now.cti
        else:
            self._promised = min(schedule.holds.earliest, assigner.earliest_result(settled, policy.stamping))
        if policy.sees_moving_ends:
            settled = int(schedule.times["final_until"][self.store.keys.ids()].min(initial=settled))
        assigner.forget_before(settled)
        return min(self._promised, self.calculator.earliest_result(cti))

    def passed_on(self, assigner: WindowAssigner, progress: Progress) -> Progress:
        """That output's progress, with the same promise for each value that has a CTI of its own."""
        promise = functools.partial(self._promises, assigner)
        return self.store.frontier.passed_on(progress, self.timers.holds, *self.calculator.holds, promise=promise)

    def restart(self, progress: Progress, promised: int) -> None:
        """After a load: every window that is not final is looked at again, which also sets the timers."""
        keys, times = self.store.keys.ids(), self.schedule.times
        self.schedule.move_to(progress)
        self._promised = promised
        given_until = BEGINNING if self.policy.sees_moving_ends else self.schedule.settled_of(keys)
        times["current"][keys] = np.maximum(times["final_until"][keys], given_until)

    @property
    def has_open_events(self) -> bool:
        return bool(self.store.open_events) and self.assigner.stops_at_horizon and self.assigner.members == "overlap"

    def _promises(self, assigner: WindowAssigner, ctis: Ints) -> Ints:
        policy = self.policy
        if policy.runs_with_cti or policy.stamping == "match":
            return ctis
        return assigner.earliest_results(saturating_add(ctis, -policy.lag), policy.stamping)

    def _check(self, batches: list[Batch], horizon: int) -> None:
        still_open = self.store.open_events if self.has_open_events else 0
        for batch in (
            filter(len, batches) if self.assigner.stops_at_horizon or self.assigner.ends_after_its_events else ()
        ):
            self.assigner.check(batch, horizon)
            if still_open and batch.old_ends is not None:
                still_open -= int(np.count_nonzero(batch.old_ends == INFINITY))
        if still_open > 0:
            self.assigner.check_span(self.schedule.now.horizon, horizon, "With an event open, this advance of time")

    def _require_time_bound(self, output: list[Batch], bound: int) -> None:
        altered = min((int(changes.sync.min(initial=INFINITY)) for changes in output), default=INFINITY)
        if altered < bound:
            show = self.store.clock.show
            raise ModuleError(
                f"Module {self.policy.module!r} is not time-bound: a change at {show(bound)} or later altered "
                f"its output at {show(altered)}. Have it leave the past alone, or use timestamps='keep'."
            )
