"""The window operator. It decides when each key is looked at, what is shown, and which CTI goes out."""

import numpy as np

from temporal.model.batch import Batch, Progress, Shape
from temporal.model.compiled import Ints
from temporal.model.errors import ModuleError
from temporal.model.time import BEGINNING, INFINITY, moved
from temporal.operators.base import Operator, Saved
from temporal.operators.state.keys import KeyTable
from temporal.operators.state.lanes import View
from temporal.operators.windows.geometry.base import Geometry, Reach, Scope
from temporal.operators.windows.geometry.running import running_pieces
from temporal.operators.windows.geometry.searches import (
    distinct_starts_back,
    first_start_reaching,
    next_endpoint,
)
from temporal.operators.windows.horizon import OpenEvents
from temporal.operators.windows.policy import Policy
from temporal.operators.windows.revision import Reviser
from temporal.operators.windows.schedule import Schedule
from temporal.operators.windows.stores import Store

KEYS_AT_ONCE = 1 << 15


class WindowOperator(Operator):
    """Input only updates the store. Windows are cut when a key falls due, for all due keys at once."""

    gives_net_changes = True

    def __init__(
        self,
        shape: Shape,
        keys: KeyTable,
        geometry: Geometry,
        store: Store,
        policy: Policy,
        open_events: OpenEvents | None = None,
    ) -> None:
        self.shape, self._keys, self._geometry, self._store, self._policy = (
            shape,
            keys,
            geometry,
            store,
            policy,
        )
        self._open_events = open_events
        self._reviser, self._schedule = Reviser(keys, store, policy, shape), Schedule()
        self._now, self._promised = Progress(), BEGINNING

    def check(self, batches: list[Batch], progress: Progress) -> None:
        if self._open_events:
            self._open_events.check(batches, self._now.horizon, progress.horizon)

    def receive(self, port: int, batch: Batch) -> Batch | None:
        policy, schedule = self._policy, self._schedule
        keys = self._keys.encode(batch)
        self._reserve()
        if self._open_events:
            self._open_events.count(batch)

        def place(row: int) -> str:
            start = self.shape.clock.show(batch.start[row])
            return f"for the event at {start}, in the windows{self._keys.describe(int(keys[row]))}"

        changed, sync = schedule.earliest_by_key(*self._store.apply(keys, batch, place))
        since = sync - policy.lag
        schedule.current[changed] = np.minimum(schedule.current[changed], since)
        ended = since if policy.sees_moving_ends else self._geometry.first_end(since)
        schedule.on_cti.bring_forward(changed, since if policy.runs_with_cti else ended)
        if policy.emit == "eager" or (
            policy.emit == "speculative" and (policy.shows_begun or policy.sees_moving_ends)
        ):
            schedule.on_watermark.bring_forward(changed, np.full(len(changed), BEGINNING))
        elif policy.emit == "speculative":
            schedule.on_watermark.bring_forward(changed, ended)
        return None

    def advance(self, *inputs: Progress) -> tuple[list[Batch], Progress]:
        if inputs[0].horizon > self._now.horizon and self._open_events and self._open_events.total:
            # The window that starts at the watermark comes to exist when the horizon moves, even by itself.
            waiting = self._schedule.on_watermark.due(moved(self._front, 1))
            self._schedule.on_watermark.set(waiting, np.full(len(waiting), BEGINNING))
        self._now = now = self._open_events.capped(inputs[0], self._now) if self._open_events else inputs[0]
        settled, front = moved(now.cti, -self._policy.lag), self._front
        if now.finished and not self.busy:
            self._schedule.on_cti.set(self._keys.ids(), np.full(len(self._keys), BEGINNING))
        due = self._schedule.due(settled, front, KEYS_AT_ONCE)
        output = self._attend(due, settled) if len(due) else []
        self.busy = len(due) >= KEYS_AT_ONCE
        if not self.busy:
            self._promised = max(self._promised, self._promise(settled))
        return output, Progress(self._promised, inputs[0].horizon, max(inputs[0].watermark, self._promised))

    def state_size(self) -> tuple[int, int]:
        rows, size = self._store.state_size()
        ledger = self._reviser.ledger
        return rows + len(ledger) + len(
            self._keys
        ), size + ledger.nbytes + self._keys.nbytes + self._schedule.nbytes

    def save(self) -> Saved:
        return {
            "keys": self._keys.save(),
            "schedule": self._schedule.save(self._keys.ids()),
            "store": self._store.save(),
            "ledger": self._reviser.ledger.save(),
            "progress": [self._now.cti, self._now.horizon, self._now.watermark],
            "promised": self._promised,
            "open_events": self._open_events.total if self._open_events else 0,
        }

    def load(self, saved: Saved) -> None:
        self._keys.load(saved["keys"])
        self._reserve()
        self._schedule.load(saved["schedule"])
        self._store.load(saved["store"])
        self._reviser.ledger.load(saved["ledger"])
        self._now, self._promised = Progress(*saved["progress"]), saved["promised"]
        if self._open_events:
            self._open_events.total = saved["open_events"]

    @property
    def _front(self) -> int:
        """How far speculation has come. Eager output waits only for the windows of open events to exist."""
        now = self._now
        return max(now.watermark, moved(now.horizon, -1)) if self._policy.emit == "eager" else now.watermark

    def _reserve(self) -> None:
        for part in (self._schedule, self._store.lanes, self._reviser.ledger.lanes):
            part.reserve(self._keys.capacity)

    def _attend(self, keys: Ints, common_settled: int) -> list[Batch]:
        policy, schedule, geometry = self._policy, self._schedule, self._geometry
        last_end, last_start = self._shown_until(common_settled)
        self._store.prepare(keys, max(last_end, last_start))
        lanes = self._store.lanes.view(keys)
        settled, since = self._settled(keys, lanes, common_settled), schedule.current[keys]
        changed_from = since
        if policy.sees_moving_ends:
            since = np.minimum(since, first_start_reaching(*lanes, since))
        since = np.maximum(since, schedule.closed[keys])
        last_ends = settled if policy.emit == "final" else np.maximum(settled, last_end)

        needed = geometry.reach(lanes, since)
        reads_ahead = (
            geometry.is_fixed and last_start != BEGINNING
        )  # a window that has begun has later members
        until = None if reads_ahead else np.maximum(last_ends, last_start)
        rows = self._store.lanes.select(keys, needed.least_start, needed.least_end, until)
        scope = Scope(since, last_ends, last_start, self._now.horizon)
        cut = geometry.cut(rows, scope)
        cut = (running_pieces(cut, rows.start) if policy.running_results else cut).within(scope)

        if policy.corrects:
            output = self._reviser.revise(keys, rows, cut, since, settled)
            for changes in output:
                self._check_time_bound(changes, int(changed_from.min()))
        else:
            output = [self._reviser.first_word(keys, rows, cut)] if len(cut) else []
        self._close(keys, settled, common_settled)
        return output

    def _shown_until(self, settled: int) -> tuple[int, int]:
        """Windows are shown if they end by the first time, or start by the second."""
        policy, now = self._policy, self._now
        if policy.emit == "eager" or now.finished:
            return INFINITY, INFINITY
        if policy.emit == "speculative":
            return now.watermark, now.watermark if policy.shows_begun else BEGINNING
        return settled, moved(now.cti, -1) if policy.runs_with_cti else BEGINNING

    def _settled(self, keys: Ints, lanes: View, common: int) -> Ints:
        policy, settled = self._policy, np.full(len(keys), common)
        if common == INFINITY or not (policy.sees_moving_ends or policy.expire is not None):
            return settled
        unsettled_from = first_start_reaching(*lanes, settled + 1 if policy.lag else settled)
        if policy.sees_moving_ends:
            settled = np.maximum(np.minimum(settled, unsettled_from), self._schedule.closed[keys])
        if policy.expire is not None:
            has_pending = (lanes.head < lanes.tail) & (lanes.start[lanes.tail - 1] >= self._now.cti)
            is_over = (self._expiry(keys, lanes, policy.expire) <= common) & ~has_pending
            settled[is_over & (unsettled_from == INFINITY) if policy.expiry_waits_for_ends else is_over] = (
                INFINITY
            )
        return settled

    def _expiry(self, keys: Ints, lanes: View, gap: int) -> Ints:
        """Goes by the last start before the CTI, since a later event may yet be deleted."""
        last = distinct_starts_back(lanes.start, lanes.head, lanes.tail, np.full(len(keys), self._now.cti), 1)
        expiry = np.where(
            last == INFINITY, BEGINNING, np.minimum(last, INFINITY - 2 - gap) + gap + 1 - self._policy.lag
        )
        self._schedule.expiry[keys] = expiry = np.maximum(expiry, self._schedule.expiry[keys])
        return expiry

    def _close(self, keys: Ints, settled: Ints, common: int) -> None:
        """Frees what is settled, and sets when these keys are next due and how they hold the CTI."""
        policy, schedule, geometry, store = self._policy, self._schedule, self._geometry, self._store
        reach = geometry.reach(store.lanes.view(keys), settled)
        if (settled == INFINITY).any():
            least_start = BEGINNING if reach.least_start is None else reach.least_start
            reach = Reach(
                reach.window_start, np.where(settled == INFINITY, INFINITY, least_start), reach.least_end
            )
        is_live = store.discard(keys, settled, reach) > 0
        if policy.corrects:
            self._reviser.ledger.discard_through(keys, settled)
        if not is_live.all():
            schedule.release(keys[~is_live])
            self._keys.release(keys[~is_live])
            keys, settled, reach = keys[is_live], settled[is_live], Reach(reach.window_start[is_live])
            if not len(keys):
                return

        lanes, now, front = (
            store.lanes.view(keys),
            np.full(len(keys), common),
            np.full(len(keys), self._front),
        )
        schedule.closed[keys] = settled
        schedule.current[keys] = settled if policy.emit == "final" else front
        change = geometry.next_change(lanes, now, begun=policy.runs_with_cti)
        if policy.sees_moving_ends or policy.expiry_waits_for_ends:
            is_ending = first_start_reaching(*lanes, now) < first_start_reaching(
                *lanes, np.minimum(now, INFINITY - 1) + 1
            )
            change = np.where(is_ending, now + 1, np.minimum(change, next_endpoint(*lanes, now)))
        if policy.expire is not None:
            change = np.minimum(
                change, np.where(schedule.expiry[keys] > common, schedule.expiry[keys], INFINITY)
            )
        schedule.on_cti.set(keys, change)
        if policy.emit == "eager" and not geometry.is_fixed:
            schedule.on_watermark.clear(keys)
        elif policy.emit != "final":
            begun = policy.shows_begun or policy.emit == "eager"
            schedule.on_watermark.set(keys, geometry.next_change(lanes, front, begun=begun))
        if not policy.runs_with_cti and (policy.sees_moving_ends or not geometry.is_fixed):
            earliest = geometry.first_end(settled) - 1 if policy.stamping == "end" else reach.window_start
            if not geometry.is_fixed and policy.stamping != "end":
                earliest = np.minimum(earliest, np.where(settled < common, settled, INFINITY))
            is_holding = (settled < common) | (not geometry.is_fixed and policy.stamping != "end")
            schedule.holds.set(keys, np.where(is_holding, earliest, INFINITY))

    def _promise(self, settled: int) -> int:
        if self._policy.runs_with_cti or settled in (BEGINNING, INFINITY):
            return self._now.cti
        if self._policy.stamping == "end":
            idle = min(int(self._geometry.first_end(np.array([settled]))[0]), INFINITY) - 1
        else:
            idle = self._geometry.first_start(settled)
        return min(idle, self._schedule.holds.earliest)

    def _check_time_bound(self, output: Batch, changed_from: int) -> None:
        if self._policy.module and self._policy.stamping == "time_bound" and len(output):
            altered, show = int(output.sync.min()), self.shape.clock.show
            if altered < (bound := max(changed_from, self._promised)):
                raise ModuleError(
                    f"Module {self._policy.module!r} is not time-bound: a change at {show(bound)} or later "
                    f"altered its output at {show(altered)}. Have it leave the past alone, or use "
                    "timestamps='keep'."
                )
