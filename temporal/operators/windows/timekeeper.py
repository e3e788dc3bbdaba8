"""A window operator's sense of time: what is settled, what is shown, when each key is next due, and the CTI."""

from typing import NamedTuple

import numpy as np

from temporal.model.batch import Progress
from temporal.model.compiled import Ints
from temporal.model.time import BEGINNING, INFINITY, moved
from temporal.operators.base import Saved
from temporal.operators.state.lane_searches import distinct_starts_back, first_start_reaching, next_endpoint
from temporal.operators.state.lanes import View
from temporal.operators.state.searches import saturating_add
from temporal.operators.windows.geometry.base import Geometry, Scope
from temporal.operators.windows.policy import Policy
from temporal.operators.windows.schedule import Schedule


class Visit(NamedTuple):
    """What to do for each of some due keys."""

    scope: Scope
    settled: Ints
    changed_from: Ints
    """Nothing before this has changed."""


class Timekeeper:
    def __init__(self, geometry: Geometry, policy: Policy) -> None:
        self._geometry, self._policy = geometry, policy
        self.schedule, self.now, self.promised = Schedule(), Progress(), BEGINNING

    @property
    def shown_until(self) -> tuple[int, int]:
        """Windows are shown if they end by the first time, or start by the second."""
        policy, now = self._policy, self.now
        if policy.emit == "eager" or now.finished:
            return INFINITY, INFINITY
        if policy.emit == "speculative":
            return now.watermark, now.watermark if policy.shows_begun else BEGINNING
        return self._settled, moved(now.cti, -1) if policy.runs_with_cti else BEGINNING

    def note_changes(self, keys: Ints, sync: Ints) -> None:
        policy, schedule = self._policy, self.schedule
        keys, sync = schedule.earliest_by_key(keys, sync)
        since = sync - policy.lag
        schedule.current[keys] = np.minimum(schedule.current[keys], since)
        first_end = since if policy.sees_moving_ends else self._geometry.first_end(since)
        schedule.on_cti.bring_forward(keys, since if policy.runs_with_cti else first_end)
        if policy.emit != "final":
            # A change beyond the watermark can alter a window that is shown, if that reaches so far.
            at_once = policy.emit == "eager" or policy.shows_begun or policy.sees_moving_ends
            schedule.on_watermark.bring_forward(keys, np.full(len(keys), BEGINNING) if at_once else first_end)

    def wake(self, keys: Ints) -> None:
        self.schedule.on_cti.set(keys, np.full(len(keys), BEGINNING))

    def wake_for_the_horizon(self) -> None:
        """An open event's window that starts at the watermark comes to exist when the horizon alone moves."""
        waiting = self.schedule.on_watermark.due(moved(self._front, 1))
        self.schedule.on_watermark.set(waiting, np.full(len(waiting), BEGINNING))

    def due(self, limit: int) -> Ints:
        return self.schedule.due(self._settled, self._front, limit)

    def plan_visit(self, keys: Ints, lanes: View) -> Visit:
        settled, current = self._settled_by_key(keys, lanes), self.schedule.current[keys]
        since = (
            np.minimum(current, first_start_reaching(*lanes.times, current))
            if self._policy.sees_moving_ends
            else current
        )
        last_end, last_start = self.shown_until
        last_ends = settled if self._policy.emit == "final" else np.maximum(settled, last_end)
        scope = Scope(np.maximum(since, self.schedule.closed[keys]), last_ends, last_start, self.now.horizon)
        return Visit(scope, settled, current)

    def end_visit(self, keys: Ints, lanes: View, settled: Ints, window_start: Ints) -> None:
        """For the keys that still have state. `window_start` is that of each one's first unsettled window."""
        policy, schedule, geometry = self._policy, self.schedule, self._geometry
        schedule.closed[keys] = settled
        schedule.current[keys] = settled if policy.emit == "final" else self._front
        schedule.on_cti.set(keys, self._next_settlement(keys, lanes))
        if policy.emit == "eager" and not geometry.is_fixed:
            schedule.on_watermark.clear(keys)
        elif policy.emit != "final":
            begun = policy.shows_begun or policy.emit == "eager"
            schedule.on_watermark.set(keys, geometry.next_change(lanes, np.full(len(keys), self._front), begun=begun))
        if not policy.runs_with_cti and (policy.sees_moving_ends or not geometry.is_fixed):
            schedule.holds.set(keys, self._holds(settled, window_start))

    def promise(self, at_most: int) -> None:
        """Raises the output CTI, though not above `at_most`. No key may be due."""
        settled, holds = self._settled, self.schedule.holds.earliest
        if self._policy.runs_with_cti or self._policy.stamping == "match" or settled in (BEGINNING, INFINITY):
            cti = self.now.cti
        else:
            cti = min(holds, self._geometry.earliest_result(settled, self._policy.stamping))
        self.promised = max(self.promised, min(cti, at_most))
        self._geometry.forget_before(settled)

    def save(self, keys: Ints) -> Saved:
        now = [self.now.cti, self.now.horizon, self.now.watermark]
        return {"schedule": self.schedule.save(keys), "progress": now, "promised": self.promised}

    def load(self, saved: Saved) -> None:
        self.schedule.load(saved["schedule"])
        self.now, self.promised = Progress(*saved["progress"]), saved["promised"]

    @property
    def _settled(self) -> int:
        return moved(self.now.cti, -self._policy.lag)

    @property
    def _front(self) -> int:
        """How far speculation has come. Eager output waits only for the windows of open events to exist."""
        now = self.now
        return max(now.watermark, moved(now.horizon, -1)) if self._policy.emit == "eager" else now.watermark

    def _settled_by_key(self, keys: Ints, lanes: View) -> Ints:
        """Less than the common time while an end that a module sees can change; infinite once a key expires."""
        policy, settled = self._policy, np.full(len(keys), self._settled)
        if self.now.finished or not (policy.sees_moving_ends or policy.expire is not None):
            return settled
        movable_from = first_start_reaching(*lanes.times, np.full(len(keys), self.now.cti))
        if policy.sees_moving_ends:
            settled = np.maximum(np.minimum(settled, movable_from), self.schedule.closed[keys])
        if policy.expire is not None:
            is_over = self._expiry(keys, lanes, policy.expire) <= self._settled
            is_over &= (lanes.head == lanes.tail) | (lanes.start[lanes.tail - 1] < self.now.cti)
            if policy.expiry_waits_for_ends:
                is_over &= movable_from == INFINITY
            settled[is_over] = INFINITY
        return settled

    def _expiry(self, keys: Ints, lanes: View, gap: int) -> Ints:
        """Goes by the last start before the CTI, since a later event may yet be deleted."""
        last = distinct_starts_back(lanes.start, lanes.head, lanes.tail, np.full(len(keys), self.now.cti), 1)
        expiry = saturating_add(last, gap + 1 - self._policy.lag)
        if self._geometry.ends_after_its_events:
            expiry = np.maximum(expiry, self._geometry.first_end(last))
        expiry[last == INFINITY] = BEGINNING
        self.schedule.expiry[keys] = expiry = np.maximum(expiry, self.schedule.expiry[keys])
        return expiry

    def _next_settlement(self, keys: Ints, lanes: View) -> Ints:
        policy, now = self._policy, np.full(len(keys), self._settled)
        change = self._geometry.next_change(lanes, now, begun=policy.runs_with_cti)
        if policy.sees_moving_ends or policy.expiry_waits_for_ends or policy.keeps_moving_ends:
            # An end at the settled time itself is safe from change one tick later.
            change = np.minimum(change, np.maximum(next_endpoint(*lanes.times, now - 1), now + 1))
        if policy.expire is not None:
            expiry = self.schedule.expiry[keys]
            change = np.minimum(change, np.where(expiry > now, expiry, INFINITY))
        return change

    def _holds(self, settled: Ints, window_start: Ints) -> Ints:
        """The earliest time at which each key's output can still change, where that is the key's own matter."""
        is_behind = settled < self._settled
        if self._policy.stamping == "end":
            return np.where(is_behind, self._geometry.first_end(settled) - 1, INFINITY)
        if self._geometry.is_fixed:
            return np.where(is_behind, window_start, INFINITY)
        return np.where(is_behind, np.minimum(window_start, self._geometry.first_starts(settled)), window_start)
