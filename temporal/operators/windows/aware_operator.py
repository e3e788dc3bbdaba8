"""The operator for a context-aware window type.

It shares its store and its way of revising output with `WindowOperator`, but not its sense of time. There the
windows that end by the CTI are final. Here the type says how far each key is settled, the windows that start
before that are final, and any change can alter all the others.
"""

import itertools
from typing import Any

import numpy as np
import pyarrow as pa

from temporal.model.batch import Batch, Progress, Shape
from temporal.model.compiled import Ints, grown
from temporal.model.time import BEGINNING, INFINITY, moved
from temporal.operators.base import Operator, Saved, saved_ints
from temporal.operators.state.agenda import KEYS_AT_ONCE, Agenda
from temporal.operators.state.keys import KeyTable
from temporal.operators.state.lane_searches import distinct_starts_back, first_start_reaching, next_endpoint
from temporal.operators.state.lanes import Rows, View
from temporal.operators.state.searches import extremes, saturating_add
from temporal.operators.windows.geometry.base import Cut, Reach
from temporal.operators.windows.geometry.context_aware import Answer, ContextAware, Promise
from temporal.operators.windows.geometry.spans import cut_ascending
from temporal.operators.windows.policy import Policy
from temporal.operators.windows.revision import Reviser
from temporal.operators.windows.stores import EventStore
from udm.spans import WindowTypeError

_NEW_KEY = {"settled": INFINITY, "asked_at": BEGINNING, "last_start": BEGINNING}
"""Each key has the two parts of its last `Promise`, and its last start before the CTI, for `expire`."""


class ContextAwareOperator(Operator):
    gives_net_changes = True

    def __init__(
        self,
        shape: Shape,
        keys: KeyTable,
        window_type: ContextAware,
        store: EventStore,
        policy: Policy,
        *,
        members: str,
        ends_move: bool,
    ) -> None:
        self.shape, self._keys, self._type, self._store, self._policy = shape, keys, window_type, store, policy
        self._members, self._ends_move, self._reviser = members, ends_move, Reviser(keys, store, policy, shape)
        self._times = {name: np.zeros(0, np.int64) for name in _NEW_KEY}
        self._on_cti, self._on_watermark, self._holds = Agenda(), Agenda(), Agenda()
        self._progress, self._promised = Progress(), BEGINNING
        self._floor = BEGINNING  # how far a key without events is settled

    def receive(self, port: int, batch: Batch) -> Batch | None:
        keys = self._keys.encode(batch)
        self._reserve()
        settled = self._times["settled"]
        settled[keys[settled[keys] == INFINITY]] = self._floor
        keys, sync = self._store.apply(keys, batch, lambda row: "")
        # Nothing is settled by a change until the CTI has passed it.
        self._on_cti.bring_forward(keys, np.full(len(keys), BEGINNING) if self._policy.corrects else sync + 1)
        return None

    def advance(self, *inputs: Progress) -> tuple[list[Batch], Progress]:
        (self._progress,) = (progress,) = inputs
        if progress.finished and not self.busy:
            self._on_cti.set(self._keys.ids(), np.full(len(self._keys), BEGINNING))
        due = np.union1d(
            self._on_cti.due(self._now, KEYS_AT_ONCE), self._on_watermark.due(progress.watermark, KEYS_AT_ONCE)
        )
        output = self._visit(due) if len(due) else []
        self.busy = len(due) >= KEYS_AT_ONCE
        if not self.busy:
            held = self._store.earliest_result(progress.cti)
            self._floor = max(self._floor, self._type.settled_without_events(self._now))
            self._promised = max(self._promised, min(self._floor, self._holds.earliest, held))
        return output, Progress(self._promised, progress.horizon, max(progress.watermark, self._promised))

    def stats(self) -> dict[str, object]:
        return self._store.stats()

    def state_size(self) -> tuple[int, int]:
        rows, size = self._store.state_size()
        parts: list[Any] = [self._reviser.ledger, self._keys, *self._times.values(), *self._agendas().values()]
        return rows + len(self._reviser.ledger) + len(self._keys), size + sum(part.nbytes for part in parts)

    def save(self) -> Saved:
        ids, times = self._keys.ids(), self._times.items()
        by_key = {name: each[ids] for name, each in times} | {n: each.times(ids) for n, each in self._agendas().items()}
        return {
            "keys": self._keys.save(),
            "times": pa.table({"key": ids} | by_key),
            "floor": self._floor,
            "promised": self._promised,
            "store": self._store.save(),
            "ledger": self._reviser.ledger.save(),
        }

    def load(self, saved: Saved) -> None:
        self._keys.load(saved["keys"])
        self._reserve()
        ids = saved_ints(saved["times"], "key")
        for name, times in self._times.items():
            times[ids] = saved_ints(saved["times"], name)
        for name, agenda in self._agendas().items():
            agenda.set(ids, saved_ints(saved["times"], name))
        self._floor, self._promised = saved["floor"], saved["promised"]
        self._store.load(saved["store"])
        self._reviser.ledger.load(saved["ledger"])

    @property
    def _now(self) -> int:
        return moved(self._progress.cti, -self._policy.lag)

    def _agendas(self) -> dict[str, Agenda]:
        return {"on_cti": self._on_cti, "on_watermark": self._on_watermark, "holds": self._holds}

    def _reserve(self) -> None:
        capacity = self._keys.capacity
        self._times = {name: grown(times, capacity, _NEW_KEY[name]) for name, times in self._times.items()}
        self._store.lanes.reserve(capacity)
        self._reviser.ledger.lanes.reserve(capacity)
        for agenda in self._agendas().values():
            agenda.reserve(capacity)

    def _visit(self, keys: Ints) -> list[Batch]:
        times, lanes = self._times, self._store.lanes
        rows, since, now = lanes.select(keys), times["settled"][keys], self._now_by_key(keys, lanes.view(keys))
        promises = list(map(Promise, since.tolist(), times["asked_at"][keys].tolist()))
        answers = self._type.ask(
            rows.group, self._store.events(rows), promises, now, lambda group: self._keys.describe(int(keys[group]))
        )
        settled, times["asked_at"][keys] = np.array([answer.promise for answer in answers]).T.copy()
        times["settled"][keys] = settled

        cut = self._shown(keys, rows, answers, settled)
        if self._policy.corrects:
            output = self._reviser.revise(keys, rows, cut, since, settled)
            self._reviser.ledger.discard_through(keys, settled)
        else:
            output = [self._reviser.first_word(keys, rows, cut)] if len(cut) else []
        self._require_cti_kept(output)
        self._plan_next_visit(keys, settled, np.array([answer.next_edge for answer in answers]))
        self._free(keys, settled)
        return output

    def _now_by_key(self, keys: Ints, lanes: View) -> Ints:
        """Behind the CTI while an end that a module sees can change, and infinite once a key has expired."""
        policy, now, cti = self._policy, np.full(len(keys), self._now), np.full(len(keys), self._progress.cti)
        if self._progress.finished:
            return now
        movable_from = first_start_reaching(*lanes.times, cti) if self._ends_move else np.full(len(keys), INFINITY)
        if policy.sees_moving_ends:
            now = np.minimum(now, movable_from)
        if policy.expire is not None:
            # A start from the CTI on may yet be deleted, so it does not count, but the key must wait for it.
            last, last_start = (
                distinct_starts_back(lanes.start, lanes.head, lanes.tail, cti, 1),
                self._times["last_start"],
            )
            last_start[keys] = np.maximum(last_start[keys], np.where(last == INFINITY, BEGINNING, last))
            is_idle = (lanes.head == lanes.tail) | (lanes.start[lanes.tail - 1] < cti)
            now[is_idle & (movable_from == INFINITY) & (self._expiry(keys) <= self._now)] = INFINITY
        return now

    def _expiry(self, keys: Ints) -> Ints:
        assert self._policy.expire is not None
        return saturating_add(self._times["last_start"][keys], self._policy.expire + 1 - self._policy.lag)

    def _shown(self, keys: Ints, rows: Rows, answers: list[Answer], settled: Ints) -> Cut:
        group = np.repeat(np.arange(len(keys)), [len(answer.spans) for answer in answers])
        spans = np.array(list(itertools.chain.from_iterable(answer.spans for answer in answers)), np.int64)
        start, end = spans.reshape(-1, 2).T.copy()
        is_shown = (start < settled[group]) | (self._policy.emit == "eager")
        if self._policy.emit == "speculative":
            is_shown |= end <= self._progress.watermark
            self._on_watermark.set(keys, extremes(group[~is_shown], end[~is_shown], len(keys))[0])
        cut = cut_ascending(group[is_shown], start[is_shown], end[is_shown], rows, self._members)
        cut.anchor = cut.start + 1  # the ledger settles a window by its anchor
        return self._policy.whole(cut.only(cut.totals() > 0))

    def _require_cti_kept(self, output: list[Batch]) -> None:
        altered = min((int(changes.sync.min(initial=INFINITY)) for changes in output), default=INFINITY)
        if altered < self._promised:
            raise WindowTypeError(
                f"it broke its promise that time is settled up to the tick {self._promised}. "
                "Have its method `settled` return an earlier tick."
            ).located(self._type.name, f"for a window at {self.shape.clock.show(altered)}")

    def _plan_next_visit(self, keys: Ints, settled: Ints, next_span_edge: Ints) -> None:
        now = np.full(len(keys), self._now)
        if self._type.settles_at_edges:
            next_edge = np.minimum(next_endpoint(*self._store.lanes.view(keys).times, now - 1), next_span_edge)
            due = saturating_add(np.maximum(next_edge, now), 1)
            # A key that is settled up to the present stays so until its next edge.
            self._holds.set(keys, np.where(settled < now, settled, INFINITY))
        else:
            due = saturating_add(now, 1)
            self._holds.set(keys, settled)
        if self._policy.expire is not None:
            expiry = self._expiry(keys)
            due = np.minimum(due, np.where(expiry > now, expiry, INFINITY))
        self._on_cti.set(keys, due)

    def _free(self, keys: Ints, settled: Ints) -> None:
        least_end = saturating_add(settled, 1)
        if self._ends_move:  # an event that ends at the CTI can still be extended
            least_end = np.minimum(least_end, self._progress.cti)
        reach = Reach(settled, np.where(settled == INFINITY, INFINITY, BEGINNING), least_end)
        gone = keys[self._store.discard(keys, settled, reach) == 0]
        if len(gone):
            for name, times in self._times.items():
                times[gone] = _NEW_KEY[name]
            for agenda in self._agendas().values():
                agenda.clear(gone)
            self._keys.release(gone)
