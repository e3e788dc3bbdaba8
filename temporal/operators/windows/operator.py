"""The window operator. Input only updates the store; windows are cut when a key falls due."""

import numpy as np

from temporal.model.batch import Batch, Progress, Shape
from temporal.model.compiled import Ints
from temporal.model.errors import ModuleError
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.base import Operator, Saved
from temporal.operators.state.agenda import KEYS_AT_ONCE
from temporal.operators.state.keys import KeyTable
from temporal.operators.state.lane_searches import first_start_reaching
from temporal.operators.windows.geometry.base import Geometry
from temporal.operators.windows.geometry.running import running_pieces
from temporal.operators.windows.horizon import OpenEvents
from temporal.operators.windows.policy import Policy
from temporal.operators.windows.revision import Reviser
from temporal.operators.windows.slices import SliceStore
from temporal.operators.windows.stores import Store
from temporal.operators.windows.timekeeper import Timekeeper


class WindowOperator(Operator):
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
        self.shape, self._keys, self._open_events = shape, keys, open_events
        self._geometry, self._store, self._policy = geometry, store, policy
        self._reviser, self._time = Reviser(keys, store, policy, shape), Timekeeper(geometry, policy)

    def check(self, batches: list[Batch], progress: Progress) -> None:
        if self._open_events:
            self._open_events.check(batches, self._time.now.horizon, progress.horizon)

    def receive(self, port: int, batch: Batch) -> Batch | None:
        keys = self._keys.encode(batch)
        self._reserve()
        if self._open_events:
            self._open_events.count(batch)
        if self._geometry.waits_for_events and batch.old_ends is not None:
            keys, batch = self._without_discarded(keys, batch)

        def place(row: int) -> str:
            return self._keys.describe_event(self.shape.clock, batch.start[row], keys[row])

        self._time.note_changes(*self._store.apply(keys, batch, place))
        return None

    def adopt(self, slices: Batch, sizes: Ints, partials: Saved, cti: int) -> None:
        """Takes over slices of points, each given as one of them. The windows that end by the CTI are done."""
        assert isinstance(self._store, SliceStore)
        if len(slices):
            keys = self._keys.encode(slices)
            self._reserve()
            self._store.adopt(keys, slices, sizes, partials)
            self._time.schedule.closed[keys] = cti
            self._time.note_changes(keys, slices.start)

    def advance(self, *inputs: Progress) -> tuple[list[Batch], Progress]:
        (progress,), time = inputs, self._time
        if self._open_events and self._open_events.total and progress.horizon > time.now.horizon:
            time.wake_for_the_horizon()
        time.now = self._open_events.capped(progress, time.now) if self._open_events else progress
        if progress.finished and not self.busy:
            time.wake(self._keys.ids())
        due = time.due(KEYS_AT_ONCE)
        output = self._visit(due) if len(due) else []
        self.busy = len(due) >= KEYS_AT_ONCE
        if not self.busy:
            time.promise(self._store.earliest_result(progress.cti))
        return output, Progress(time.promised, progress.horizon, max(progress.watermark, time.promised))

    def stats(self) -> dict[str, object]:
        return self._store.stats()

    def state_size(self) -> tuple[int, int]:
        (rows, size), ledger = self._store.state_size(), self._reviser.ledger
        size += ledger.nbytes + self._keys.nbytes + self._time.schedule.nbytes
        return rows + len(ledger) + len(self._keys), size

    def save(self) -> Saved:
        return {
            "keys": self._keys.save(),
            "time": self._time.save(self._keys.ids()),
            "store": self._store.save(),
            "ledger": self._reviser.ledger.save(),
            "open_events": self._open_events.total if self._open_events else 0,
        }

    def load(self, saved: Saved) -> None:
        self._keys.load(saved["keys"])
        self._reserve()
        self._time.load(saved["time"])
        self._store.load(saved["store"])
        self._reviser.ledger.load(saved["ledger"])
        if self._open_events:
            self._open_events.total = saved["open_events"]

    def _reserve(self) -> None:
        for part in (self._time.schedule, self._store.lanes, self._reviser.ledger.lanes):
            part.reserve(self._keys.capacity)

    def _without_discarded(self, keys: Ints, batch: Batch) -> tuple[Ints, Batch]:
        """A new end must not bring back an event that was counted, or whose key has expired."""
        first = first_start_reaching(*self._store.lanes.view(keys).times, np.full(len(keys), BEGINNING))
        is_held = batch.start >= np.minimum(first, self._time.now.cti)
        self._time.wake(keys[~is_held])  # to free a key that this batch has just made anew
        return keys[is_held], batch.where(is_held)

    def _visit(self, keys: Ints) -> list[Batch]:
        """Brings the output of some due keys up to date, all at once."""
        geometry, lanes = self._geometry, self._store.lanes
        self._store.prepare(keys, max(self._time.shown_until))
        view = lanes.view(keys)
        scope, settled, changed_from = self._time.plan_visit(keys, view)

        needed = geometry.reach(view, scope.since)
        # A fixed window that is shown once it has begun has members that start later.
        reads_ahead = geometry.is_fixed and scope.last_start != BEGINNING
        until = None if reads_ahead else np.maximum(scope.last_end, scope.last_start)
        rows = lanes.select(keys, needed.least_start, needed.least_end, until)
        if geometry.counts_events:
            rows, scope = self._store.in_event_order(rows), scope._replace(skipped=needed.skipped)
        cut = self._policy.whole(geometry.cut(rows, scope))
        cut = (running_pieces(cut, rows.start) if self._policy.running_results else cut).within(scope)

        if self._policy.corrects:
            output = self._reviser.revise(keys, rows, cut, scope.since, settled)
            self._check_time_bound(output, changed_from)
        else:
            output = [self._reviser.first_word(keys, rows, cut)] if len(cut) else []
        self._free(keys, settled)
        return output

    def _free(self, keys: Ints, settled: Ints) -> None:
        """Frees what is settled, and the keys that have nothing left."""
        lanes = self._store.lanes
        reach = self._geometry.reach(lanes.view(keys), settled)
        if self._policy.keeps_moving_ends and reach.least_end is not None:
            reach = reach._replace(least_end=np.minimum(reach.least_end, self._time.now.cti))
        if np.count_nonzero(is_over := settled == INFINITY):
            least_start = BEGINNING if reach.least_start is None else reach.least_start
            reach = reach._replace(least_start=np.where(is_over, INFINITY, least_start))
        is_live, window_start = self._store.discard(keys, settled, reach) > 0, reach.window_start
        if self._policy.corrects:
            self._reviser.ledger.discard_through(keys, settled)
        if np.count_nonzero(is_live) < len(keys):
            self._time.schedule.release(keys[~is_live])
            self._keys.release(keys[~is_live])
            keys, settled, window_start = keys[is_live], settled[is_live], window_start[is_live]
        if len(keys):
            self._time.end_visit(keys, lanes.view(keys), settled, window_start)

    def _check_time_bound(self, output: list[Batch], changed_from: Ints) -> None:
        if not (self._policy.module and self._policy.stamping == "time_bound"):
            return
        altered = min(int(changes.sync.min(initial=INFINITY)) for changes in output)
        bound, show = max(int(changed_from.min()), self._time.promised), self.shape.clock.show
        if altered < bound:
            raise ModuleError(
                f"Module {self._policy.module!r} is not time-bound: a change at {show(bound)} or later altered "
                f"its output at {show(altered)}. Have it leave the past alone, or use timestamps='keep'."
            )
