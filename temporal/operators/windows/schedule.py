"""A reader's sense of time: for each key, how far its output is up to date, and when to look at it again."""

import numpy as np

from temporal.model.batch import Progress
from temporal.model.compiled import Ints, grown
from temporal.model.time import BEGINNING, INFINITY, moved
from temporal.operators.state.frontier import Frontier
from temporal.operators.state.run_searches import first_start_reaching, next_endpoint
from temporal.operators.state.searches import saturating_add
from temporal.operators.state.timers import TimerQueue
from temporal.operators.windows.assigners.base import Outlook, Scope, WindowAssigner
from temporal.operators.windows.policy import Policy
from temporal.operators.windows.ranges import SliceView


class Timers:
    """Some times for each key, of which the `saved` ones are state, and when each key is due."""

    def __init__(self, new_key: dict[str, int], saved: tuple[str, ...], frontier: Frontier, lag: int) -> None:
        self._new_key, self.saved = new_key, saved
        self.times = {name: np.zeros(0, np.int64) for name in new_key}
        self.on_cti, self.on_watermark = frontier.timers(lag), TimerQueue()
        self.holds = frontier.holds()
        """The earliest time at which each key's output can still change."""
        self._keys = 0

    @property
    def nbytes(self) -> int:
        return 8 * self._keys * len(self.times) + 3 * self.holds.nbytes

    def reserve(self, keys: int) -> None:
        if keys > self._keys:
            self._keys, self.times = (
                keys,
                {name: grown(self.times[name], keys, new) for name, new in self._new_key.items()},
            )
            for timers in (self.on_cti, self.on_watermark, self.holds):
                timers.reserve(keys)

    def due(self, settled: int, watermark: int, limit: int) -> Ints:
        by_cti, by_watermark = self.on_cti.due(settled, limit), self.on_watermark.due(watermark, limit)
        return (
            np.union1d(by_cti, by_watermark)
            if len(by_cti) and len(by_watermark)
            else max(by_cti, by_watermark, key=len)
        )

    def release(self, keys: Ints) -> None:
        for name, new in self._new_key.items():
            self.times[name][keys] = new
        for timers in (self.on_cti, self.on_watermark, self.holds):
            timers.clear(keys)


class Schedule(Timers):
    """For windows that are final once they end by the settled time. A key has three times.

    Its output is up to date for the windows that are final by `current`. Those by `final_until` were given as final,
    and their slices may be gone. At the settled time `expires`, no more events can come for it.
    """

    def __init__(self, assigner: WindowAssigner, policy: Policy, frontier: Frontier) -> None:
        super().__init__(
            {"current": INFINITY, "final_until": BEGINNING, "expires": BEGINNING},
            ("final_until", "expires"),
            frontier,
            policy.lag,
        )
        self.assigner, self._policy, self._frontier = assigner, policy, frontier
        self.move_to(Progress())

    def move_to(self, now: Progress) -> None:
        policy, self.now, self.settled = self._policy, now, moved(now.cti, -self._policy.lag)
        self.front = max(now.watermark, moved(now.horizon, -1)) if policy.emit == "eager" else now.watermark
        """How far speculation has come. Eager output waits only for the windows of open events to exist."""
        self.shown_until = self.settled, moved(now.cti, -1) if policy.runs_with_cti else BEGINNING
        """Windows are shown if they end by the first time, or start by the second."""
        if policy.emit == "eager" or now.finished:
            self.shown_until = INFINITY, INFINITY
        elif policy.emit == "speculative":
            self.shown_until = now.watermark, now.watermark if policy.shows_begun else BEGINNING

    def cti_of(self, keys: Ints) -> Ints:
        return self._frontier.of(keys, self.now.cti)

    def settled_of(self, keys: Ints) -> Ints:
        """How far each key's CTI settles it, whatever its events."""
        return self._frontier.of(keys, self.settled, self._policy.lag)

    def note_changes(self, keys: Ints, sync: Ints) -> None:
        """Takes distinct keys, and the earliest change to each."""
        policy, current = self._policy, self.times["current"]
        since = saturating_add(sync, -1) if policy.lag else sync
        current[keys] = np.minimum(current[keys], since)
        first_end = since if policy.sees_moving_ends else self.assigner.first_end(since)
        self.on_cti.bring_forward(keys, since if policy.runs_with_cti else first_end)
        if policy.emit != "final":
            # A change beyond the watermark can alter a window that is shown, if that reaches so far.
            at_once = policy.emit == "eager" or policy.shows_begun or policy.sees_moving_ends
            self.on_watermark.bring_forward(keys, np.full(len(keys), BEGINNING) if at_once else first_end)

    def plan_visit(self, keys: Ints, slices: SliceView) -> tuple[Scope, Ints]:
        """The windows to bring up to date, and each key's settled time."""
        settled, since = self._settled_by_key(keys, slices), self.times["current"][keys]
        if self._policy.sees_moving_ends:
            since = np.minimum(since, first_start_reaching(*slices.times, since))
        since, (last_end, last_start) = np.maximum(since, self.times["final_until"][keys]), self.shown_until
        last_ends = settled if self._policy.emit == "final" else np.maximum(settled, last_end)
        runs_with_cti = self._policy.runs_with_cti
        last_starts = self._frontier.of(keys, last_start, 1) if runs_with_cti else np.full(len(keys), last_start)
        return Scope(since, last_ends, last_starts, self.now.horizon), settled

    def end_visit(self, keys: Ints, slices: SliceView, settled: Ints) -> Outlook:
        """Sets the keys' timers. In the outlook that it returns, a key that is over needs no slices."""
        policy, assigner = self._policy, self.assigner
        self.times["final_until"][keys] = settled
        self.times["current"][keys] = settled if policy.emit == "final" else min(self.front, INFINITY - 1)
        if self.now.finished:
            return Outlook(settled, settled, settled, settled)
        is_common = not policy.sees_moving_ends and policy.expire is None
        now = settled if is_common else self.settled_of(keys)
        outlook = assigner.outlook(
            slices, settled if is_common else np.minimum(settled, now), begun=policy.runs_with_cti
        )
        self.on_cti.set(
            keys, outlook.due if is_common and not policy.keeps_moving_ends else self._due_by_key(keys, slices)
        )
        if policy.emit == "eager" and not assigner.is_fixed:
            self.on_watermark.clear(keys)
        elif policy.emit != "final":
            begun = policy.shows_begun or policy.emit == "eager"
            self.on_watermark.set(keys, assigner.outlook(slices, np.full(len(keys), self.front), begun=begun).due)
        if not policy.runs_with_cti and (policy.sees_moving_ends or not assigner.is_fixed):
            self.holds.set(keys, self._holds(settled, now, outlook.window_start))
        if policy.keeps_moving_ends and outlook.least_start is None:
            outlook = outlook._replace(least_end=np.minimum(outlook.least_end, self.cti_of(keys)))
        if policy.expire is not None:
            least_start = BEGINNING if outlook.least_start is None else outlook.least_start
            outlook = outlook._replace(least_start=np.where(settled == INFINITY, INFINITY, least_start))
        return outlook

    def _settled_by_key(self, keys: Ints, slices: SliceView) -> Ints:
        """Less than the common time while an end that a module sees can change; infinite once a key expires."""
        policy, settled = self._policy, self.settled_of(keys)
        if self.now.finished or not (policy.sees_moving_ends or policy.expire is not None):
            return settled
        cti = self.cti_of(keys)
        movable_from = first_start_reaching(*slices.reaching(cti).times, cti)
        if policy.sees_moving_ends:
            settled = np.maximum(np.minimum(settled, movable_from), self.times["final_until"][keys])
        if policy.expire is not None:
            unsettled = slices.rows_from(cti)
            is_over = (self._expiry(keys, slices.starts_at(unsettled - 1), policy.expire) <= self.settled_of(keys)) & (
                unsettled == slices.tail
            )
            if policy.expiry_waits_for_ends:
                is_over &= movable_from == INFINITY
            settled[is_over] = INFINITY
        return settled

    def _expiry(self, keys: Ints, last: Ints, gap: int) -> Ints:
        """Goes by the last start before the CTI, since a later event may yet be deleted."""
        expiry = saturating_add(last, gap + 1 - self._policy.lag)
        if self.assigner.ends_after_its_events:
            expiry = np.maximum(expiry, self.assigner.first_end(last))
        expiry[last == INFINITY] = BEGINNING
        self.times["expires"][keys] = expiry = np.maximum(expiry, self.times["expires"][keys])
        return expiry

    def _due_by_key(self, keys: Ints, slices: SliceView) -> Ints:
        """When keys are next due, where the end of an event or of a key can settle something too."""
        policy, now = self._policy, self.settled_of(keys)
        due = self.assigner.outlook(slices, now, begun=policy.runs_with_cti).due
        if policy.sees_moving_ends or policy.expiry_waits_for_ends or policy.keeps_moving_ends:
            # An end at the settled time itself is safe from change one tick later.
            due = np.minimum(due, np.maximum(next_endpoint(*slices.times, saturating_add(now, -1)), now + 1))
        if policy.expire is not None:
            expiry, next_start = self.times["expires"][keys], slices.starts_at(slices.rows_from(now))
            due = np.minimum(np.minimum(due, saturating_add(next_start, 1)), np.where(expiry > now, expiry, INFINITY))
        return due

    def _holds(self, settled: Ints, now: Ints, window_start: Ints) -> Ints:
        """The earliest time at which each key's output can still change, where that is the key's own matter."""
        is_behind = settled < now
        if self._policy.stamping == "end":
            return np.where(is_behind, self.assigner.first_end(settled) - 1, INFINITY)
        if self.assigner.is_fixed:
            return np.where(is_behind, window_start, INFINITY)
        return np.where(is_behind, np.minimum(window_start, self.assigner.first_starts(settled)), window_start)
