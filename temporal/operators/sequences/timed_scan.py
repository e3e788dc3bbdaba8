"""The scan of a `TimeSensitiveScan`: steps see lifetimes and set them, and each key has a timer.

A timer that comes due between events is given a row of its own, an *alarm*, which has an empty lifetime. Every row's
step fires the timers that are due at its start, so output never starts before its row. Alarms are thus replayed,
saved and freed as events are, and one that a straggler has made needless does nothing.

    events    0              15         a timer is set 10 after each event
    alarms           10          25
    a late 8 replays from there: the alarm at 10 now fires nothing, and its output is taken back
"""

import operator
from typing import Any, NamedTuple

import numpy as np

import udm
from temporal.model import columns
from temporal.model.batch import Batch, Progress, Shape
from temporal.model.compiled import NO_INTS, Ints
from temporal.model.errors import LimitError
from temporal.model.ordering import run_starts, sort_order
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.base import Saved
from temporal.operators.migration import Migration
from temporal.operators.sequences.annotating import NO_NOTE, NOTE, next_start
from temporal.operators.sequences.scan import ScanOperator
from temporal.operators.sequences.timed_calls import Moment, TimedCalls
from temporal.operators.state.sorted_runs import RunRows
from temporal.operators.user_code import failure
from temporal.query.sequences import Scan

_NO_ROWS = RunRows(NO_INTS, np.zeros((NOTE + 1, 0), np.int64))


class _Alarm(NamedTuple):
    key: int
    time: int
    step: int


class TimedScanOperator(ScanOperator):
    """A step's state is a `Moment`, or None before a key's first event, and its rows are (start, end, payload)."""

    notes_read_ends = True

    def __init__(self, node: Scan, upstream: Shape, emit: str, most_timers: int) -> None:
        super().__init__(node, upstream, emit)
        self._calls = TimedCalls(self._feed.module, upstream.clock, self._expire, self._reader.copy)
        self._speculates, self._most_timers = emit != "final", most_timers
        self._timers = self.key_ctis.timers(lag=1)  # for each key, the timer that its last step has left
        self._reach = self._horizon = BEGINNING
        self._alarms: list[_Alarm] = []  # those that have had their steps, and are not stored yet
        self._untabled: list[tuple[int, int]] = []  # for each newest step, which it follows and how many rows it gave

    def follow(self, progress: Progress) -> None:
        cti, self._horizon, watermark = progress
        self.key_ctis.advance(progress, limit=self._horizon)  # beyond which a timer's timer does not fire yet
        ahead = min(watermark, self._horizon) if self._speculates else BEGINNING
        self._reach = INFINITY if cti == INFINITY else max(cti - 1, ahead)
        if len(keys := self._timers.due(self._reach)):
            self.changes.bring_forward(keys, self._timers.times(keys))

    def reserve(self) -> None:
        super().reserve()
        self._timers.reserve(self.keys.capacity)

    def finish_stretch(self, keys: Ints, rows: RunRows, places: Ints, rest: Ints) -> None:
        """Fires the timers that follow each key's last step, and stores the new alarms."""
        self._timers.clear(keys)
        group, steps = self._last_steps(rows)
        until = np.minimum(self.key_ctis.of(keys[group], self._reach, lag=1), rest[group] - 1)
        timers = list(map(self._run_out, keys[group].tolist(), steps.tolist(), until.tolist()))
        self._timers.set(keys[group], np.array(timers, np.int64))
        self._table_steps()
        if self._alarms:
            since = np.full(len(keys), INFINITY)
            np.minimum.at(since, rows.group, rows.start)
            self._store_alarms()
            rows, places = self.stretch(keys, since, rest)
        super().finish_stretch(keys, rows, places, rest)

    def last_use(self, rows: RunRows) -> Ints:
        following, until = next_start(rows), np.full(rows.group.max(initial=-1) + 1, INFINITY)
        group, steps = self._last_steps(rows)
        until[group] = [self._calls.kept_until(self._states[step]) for step in steps.tolist()]
        return np.where(following == INFINITY, np.maximum(rows.start, until[rows.group]), following)

    def load(self, saved: Saved) -> None:
        super().load(saved)
        keys = self.keys.ids()
        group, steps = self._last_steps(self.stored.runs.select(keys))
        moments = [self._states[step] for step in steps.tolist()]
        self._timers.set(keys[group], np.array([each.timer if each else INFINITY for each in moments], np.int64))

    def _take_steps(self, keys: Ints, rows: RunRows, due: Ints, follows: Ints, notes: Ints) -> None:
        first, is_event, step = len(self._states), rows.end[due] != rows.start[due], NO_NOTE
        events = self.stored.events(rows, due[is_event])
        seen = iter(self._feed.slicer(events)(0, len(events)))
        fields = due, keys[rows.group[due]], rows.start[due], follows, is_event
        for row, key, start, previous, has_event in zip(*(field.tolist() for field in fields), strict=True):
            step = self._fire(key, step if previous >= first else previous, start - 1, INFINITY)
            notes[row] = step = self._step(key, step, start, next(seen) if has_event else None)
        self._table_steps()

    def _run_out(self, key: int, step: int, until: int) -> int:
        """Fires the timers after a key's last step that time has reached. Returns the one to wait for."""
        moment = self._states[self._fire(key, step, until, max(self._horizon, self.cti))]
        return moment.timer if moment and self._reach != INFINITY else INFINITY

    def _fire(self, key: int, step: int, until: int, horizon: int) -> int:
        """Adds an alarm for each timer up to a time, but none that a timer has set beyond the horizon."""
        most = len(self._alarms) + self._most_timers
        while step != NO_NOTE and (moment := self._states[step]) and moment.timer <= until:
            # Only a new version of the module can find a timer due that time has already passed.
            cti = self.cti if self.key_ctis.greatest <= self.cti else int(self.settled(np.array([key]))[0])
            time = max(moment.timer, moment.time + 1, cti)
            if time > until or (moment.has_fired and time > horizon):
                break
            if len(self._alarms) == most:
                raise LimitError(
                    f"Module {self._feed.name!r} has set {self._most_timers:,} timers in a row "
                    f"{self._place(key, time, 'timer')}. Set them further apart, or raise max_windows."
                )
            step = self._step(key, step, time, None)
            self._alarms.append(_Alarm(key, time, step))
        return step

    def _step(self, key: int, follows: int, time: int, event: udm.Event | None) -> int:
        count = len(self._rows)
        try:
            moment = self._calls.step(None if follows == NO_NOTE else self._states[follows], time, event, self._rows)
        except Exception as error:
            raise failure(self._feed.name, self._place(key, time, self._calls.cause), error) from error
        self._states.append(moment)
        self._untabled.append((follows, len(self._rows) - count))
        return len(self._states) - 1

    def _table_steps(self) -> None:
        if self._untabled:
            self._record(*np.array(self._untabled, np.int64).T)
            self._untabled = []

    def _store_alarms(self) -> None:
        (keys, times, steps), self._alarms = np.array(self._alarms, np.int64).T.copy(), []
        blank = columns.padded({}, self.stored.payloads.schema, len(keys))
        self.stored.add(keys, Batch(times, times, None, blank), steps)
        alarms = RunRows(keys, np.array([times, times, times, steps]))
        self._replace(_NO_ROWS, alarms)

    def _retract(self, ids: Ints, changes: Batch) -> None:
        """An alarm beyond the horizon is there for a later event, so it goes too, and is set again if it is needed."""
        super()._retract(ids, changes)
        keys, bound = np.unique(ids), min(max(self._horizon, self.cti) + 1, INFINITY)
        rows = self.stored.runs.select(keys, np.full(len(keys), bound))
        rows = rows.where(rows.start == rows.end)
        if len(rows.group):
            _, alarms = self.stored.runs.remove(keys[rows.group], rows.start, rows.end)
            self.changes.bring_forward(alarms.group, alarms.start)
            self._replace(alarms, _NO_ROWS)

    def _sorted(self, rows: RunRows) -> Ints:
        """An alarm comes before the events that start with it."""
        if (is_event := rows.end != rows.start).all():
            return super()._sorted(rows)
        order = np.append((~is_event).nonzero()[0], is_event.nonzero()[0][super()._sorted(rows.where(is_event))])
        return columns.gather(order, sort_order(rows.group[order], rows.start[order]))

    def _last_steps(self, rows: RunRows) -> tuple[Ints, Ints]:
        """The groups that have a step, and the last of each."""
        rows = rows.where(rows.fields[NOTE] != NO_NOTE)
        rows = rows.where(next_start(rows) == INFINITY)
        last = self._sorted(rows)[np.roll(run_starts(rows.group), -1)]
        return rows.group[last], rows.fields[NOTE][last]

    def _lifetimes(self, start: Ints, given: list[Any]) -> tuple[Ints, Ints | None, list[Any]]:
        starts, ends, payloads = (list(map(operator.itemgetter(field), given)) for field in range(3))
        return np.array(starts, np.int64), np.array(ends, np.int64), payloads

    def _saved_state(self, state: Moment | None) -> Any:
        return state and tuple(state[:-1])

    def _loaded_state(self, saved: Any, migrate: Migration | None) -> Moment | None:
        if saved is None:
            return None
        state = super()._loaded_state(saved[0], migrate)
        try:
            return self._calls.moment(state, *saved[1:])
        except Exception as error:
            raise failure(self._feed.name, "on a stored state", error) from error

    def _upgraded_row(self, row: Any) -> Any:
        return *row[:2], super()._upgraded_row(row[2])
