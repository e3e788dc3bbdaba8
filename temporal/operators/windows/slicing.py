"""The operator that keeps a slice store, and takes its readers through each step.

    receive    fold the changes into slices, and tell each reader from when each key has changed
    advance    visit the due keys with every reader, and free the slices that none of them needs

Queries whose windows differ share one, in any output mode. Its readers deliver the results, so it gives only progress.
"""

import functools
import itertools
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch, Progress, Shape
from temporal.model.compiled import Bools, Ints, grown
from temporal.model.interner import ABSENT
from temporal.model.ordering import run_starts
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.base import Operator, Saved
from temporal.operators.state.searches import expand_ranges, saturating_add
from temporal.operators.state.timers import KEYS_AT_ONCE
from temporal.operators.windows.assigners.base import Outlook, WindowAssigner
from temporal.operators.windows.assigners.hopping import Hopping, HoppingFamily
from temporal.operators.windows.members import Calculator
from temporal.operators.windows.output import Subscription
from temporal.operators.windows.policy import Policy
from temporal.operators.windows.reader import WindowReader
from temporal.operators.windows.slices.inverting import Inverter
from temporal.operators.windows.slices.saved import load_store, save_store
from temporal.operators.windows.slices.store import SliceStore
from temporal.operators.windows.slices.table import KEY, NEWEST, SIZE, START

PARK_FROM = 256
"""With fewer long slices for a key, folding them all again is cheaper than parking them."""
PARK_FOR_STEPS = 16
"""A slice is parked if it would outlast this many steps like the last."""
MERGE_FROM = 4
"""A key's settled slices are merged when it has this many, and again whenever that number has doubled."""
MERGE_ONE_IN = 8
"""Merging renews the tree over a key's slices, which is worth it if at least one in this many goes."""

Outlooks = dict[WindowReader, tuple[Ints, Outlook]]
"""For each reader that has visited some keys: how far each is settled, and what is left after that."""


class SlicingOperator(Operator):
    """Its shape is that of its readers' results. `prepare` turns input into the changes that the store is to have."""

    def __init__(
        self, store: SliceStore, calculator: Calculator, prepare: Callable[[Batch], Batch] | None = None
    ) -> None:
        keys = map(store.keys.schema.field, columns.visible(store.keys.names))
        self.shape = Shape(pa.schema([*keys, *calculator.schema]), store.clock)
        self.store, self.calculator, self._prepare = store, calculator, prepare
        self.keeps_input = store.index is not None or (store.log is not None and store.log.keeps_arrays)
        self.readers: list[WindowReader] = []
        self._assigners: dict[Subscription, WindowAssigner] = {}
        self._families: dict[tuple[Policy, str], WindowReader] = {}
        self._numbers, self._is_arranged, self._is_finished = itertools.count(), False, False
        self._merge_at, self._shown = np.zeros(0, np.int64), (BEGINNING, BEGINNING)

    def subscribe(self, reader: WindowReader, subscription: Subscription) -> WindowReader:
        """Returns the reader that will serve it. Hopping windows under one policy all have the same."""
        self._assigners[subscription], self._is_arranged = reader.assigner, False
        if type(reader.assigner) is Hopping and reader.assigner.members != "end":
            reader = self._families.setdefault((reader.policy, reader.assigner.members), reader)
        if reader not in self.readers:
            self.readers.append(reader)
            reader.reserve()
        subscription.number = next(self._numbers)
        reader.output.subscriptions[subscription.number] = subscription
        return reader

    def unsubscribe(self, reader: WindowReader, subscription: Subscription) -> None:
        del reader.output.subscriptions[subscription.number], self._assigners[subscription]
        if not reader.output.subscriptions:
            self._drop(reader)
        self._is_arranged = False
        self._wake()

    def check(self, batches: list[Batch], progress: Progress) -> None:
        self._arrange()
        for reader in self.readers:
            reader.check(batches, progress.horizon)

    def receive(self, port: int, batch: Batch) -> Batch | None:
        self._arrange()
        if self._prepare and not len(batch := self._prepare(batch)):
            return None
        store, capacity = self.store, self.store.keys.capacity
        keys = store.encode(batch)
        for reader in self.readers if store.keys.capacity > capacity else ():
            reader.reserve()
        self.calculator.receive(keys, batch)
        slots = store.apply(keys, batch)
        if batch.old_ends is None and len(slots) < len(keys):  # fewer to go through, and to the same effect
            changed, since = store.keys.earliest(store.table[KEY][slots], store.table[START][slots])
        else:
            changed, since = store.keys.earliest(keys, batch.sync)
        for reader in self.readers:
            try:
                reader.cover(slots)
                reader.note_changes(changed, since)
            except Exception as error:
                self._fail(reader, error)
        return None

    def advance(self, *inputs: Progress) -> tuple[list[Batch], Progress]:
        (progress,), store = inputs, self.store
        self._arrange()
        frontier, has_open_events = store.frontier, store.open_events and any(r.has_open_events for r in self.readers)
        frontier.advance(progress, progress.horizon if has_open_events and not progress.finished else INFINITY)
        store.settle(progress.cti)
        if progress.finished and not self._is_finished:
            self._is_finished = True
            self._wake()
        due, self.busy = [keys for reader in self.readers if len(keys := reader.advance(progress))], False
        if due:
            self._visit(functools.reduce(np.union1d, due))
            self.busy = max(map(len, due)) >= KEYS_AT_ONCE
        if not self.busy:
            frontier.settle()
        return [], progress

    def kept_columns(self, port: int) -> list[str]:
        return [*self.store.keys.names, *self.store.layout.schema.names]

    def state_size(self) -> tuple[int, int]:
        rows, size = self.store.state_size()
        rows += self.calculator.state_rows() + sum(len(reader.output.emitted) for reader in self.readers)
        return rows, size + sum(reader.output.emitted.nbytes + reader.timers.nbytes for reader in self.readers)

    def save(self) -> Saved:
        return save_store(self.store)

    def load(self, saved: Saved) -> None:
        self._arrange()
        load_store(self.store, saved)
        for reader in self.readers:
            reader.reserve()

    def _arrange(self) -> None:
        """Works out what follows from the readers, once for all the changes to them since the last step."""
        if self._is_arranged or not self.readers:
            return
        for reader in self.readers:
            reader.output.arrange()
            family = [self._assigners[each] for each in reader.output.subscriptions.values()]
            hopping = [each for each in family if isinstance(each, Hopping)]
            reader.schedule.assigner = HoppingFamily(hopping) if len(family) > 1 else family[0]
        assigners = [reader.assigner for reader in self.readers]
        edges = [each.edges for each in assigners if each.edges]
        shares = len(edges) == len(assigners) and not (self.store.layout.order or self.store.layout.keeps_events)
        self.store.cut_at(
            edges[0].united(edges[1:]) if shares else None,
            exact_times=any(each.needs_exact_times for each in assigners),
        )
        self._is_arranged = True

    def _visit(self, keys: Ints) -> None:
        store, outlooks = self.store, Outlooks()
        shown = max(store.frontier.greatest, *(max(reader.schedule.shown_until) for reader in self.readers))
        self._shown = (self._shown[1], shown) if shown != self._shown[1] else self._shown
        # Eager output has the windows of all finite ends, so only open events stay parked.
        store.long_intervals.unpark_ending_by(
            keys, shown if self.readers[0].schedule.now.finished else min(shown, INFINITY - 1)
        )
        store.refresh()
        slices = store.order.view(keys)
        for reader in list(self.readers):
            try:
                outlooks[reader] = reader.visit(keys, slices)
            except Exception as error:
                self._fail(reader, error)
        if outlooks:
            self._free(keys, outlooks)

    def _free(self, keys: Ints, outlooks: Outlooks) -> None:
        store, (settled, outlook) = self.store, next(iter(outlooks.values()))
        needs = functools.reduce(Outlook.with_needs_of, (each for _, each in outlooks.values()))
        if store.inverter:
            needs = self._with_retractable(store.inverter, keys, needs, outlooks)
        store.release(store.order.discard(keys, needs.least_start, needs.least_end))

        self._merge_at = grown(self._merge_at, store.keys.capacity, MERGE_FROM)
        sizes = store.order.sizes(keys)
        if store.index is None and np.count_nonzero(crowded := sizes >= self._merge_at[keys]):
            self._merge(keys, crowded, outlooks)
        may_park = store.order.longest > 1 and not (store.layout.order or store.inverter)
        if may_park and np.count_nonzero(crowded := sizes >= PARK_FROM):
            self._park(keys, crowded, outlooks)
        is_over = sizes == 0
        if store.layout.rank_by == SIZE:  # a key that numbers its events is needed for that, even between its windows
            is_over &= (store.order.passed[keys] == 0) | (settled == INFINITY)
        self.calculator.forget(
            keys, np.where(is_over, INFINITY, settled) if store.index is not None else settled, outlook.window_start
        )
        if np.count_nonzero(is_over):
            over = keys[is_over]
            for reader in self.readers:
                reader.timers.release(over)
            store.order.passed[over], self._merge_at[over] = 0, MERGE_FROM
            store.keys.release(over)

    def _with_retractable(self, inverter: Inverter, keys: Ints, needs: Outlook, outlooks: Outlooks) -> Outlook:
        """Also keeps the slices that only a retraction needs, and has their keys visited again to free them."""
        first = inverter.first_cells(self.readers[0].schedule.cti_of(keys))
        least_end = np.minimum(needs.least_end, saturating_add(first, 1))
        if (lingers := least_end < needs.least_end).any():
            for reader, (settled, _) in outlooks.items():
                reader.timers.on_cti.bring_forward(keys[lingers], reader.assigner.first_end(settled[lingers]))
        least_start = None if needs.least_start is None else np.minimum(needs.least_start, first)
        return needs._replace(least_end=least_end, least_start=least_start)

    def _merge(self, keys: Ints, crowded: Bools, outlooks: Outlooks) -> None:
        """Merges the settled neighbours that no reader tells apart."""
        keys, table = keys[crowded], self.store.table
        slices, settled = (
            self.store.order.view(keys),
            {reader: times[crowded] for reader, (times, _) in outlooks.items()},
        )
        group, rows = expand_ranges(slices.head, slices.rows_from(functools.reduce(np.minimum, settled.values())))
        slots = slices.slot[rows]
        is_apart = (table[NEWEST][slots] != ABSENT) | (slices.start[rows] <= BEGINNING + 1)
        if self.store.inverter and len(slots):
            is_apart |= self.store.inverter.can_change(slots, self.readers[0].schedule.cti_of(keys)[group])
        if np.count_nonzero(~is_apart) > 1:
            labels = [
                each
                for reader in outlooks
                for each in reader.assigner.distinctions(slices, group, rows, settled[reader])
            ]
            joins = ~run_starts(group, np.where(is_apart, rows, ABSENT), *labels)
            if MERGE_ONE_IN * np.count_nonzero(joins) >= len(joins):
                is_involved = joins | np.roll(joins, -1)
                self.store.merge(slots[is_involved], joins[is_involved])
        self._merge_at[keys] = 2 * self.store.order.sizes(keys) + MERGE_FROM // 2

    def _park(self, keys: Ints, crowded: Bools, outlooks: Outlooks) -> None:
        """Parks the slices that began before every unsettled window, and will be in all for a long while."""
        store, (before, shown) = self.store, self._shown
        if before == BEGINNING and shown != INFINITY:
            return
        if not all(reader.assigner.is_gapless and reader.assigner.members == "overlap" for reader in outlooks):
            return
        begun = functools.reduce(np.minimum, (np.minimum(at, each.window_start) for at, each in outlooks.values()))
        slices, far = store.order.view(keys[crowded]), min(shown + PARK_FOR_STEPS * (shown - before), INFINITY - 1)
        if store.order.longest < far - shown:
            return
        group, rows = expand_ranges(slices.head, slices.rows_from(begun[crowded]))
        is_long = (slices.end[rows] > far) & (slices.start[rows] > BEGINNING + 1)
        group, slots = group[is_long], slices.slot[rows[is_long]]
        is_long = self.calculator.can_do_without(slots)
        # Parking renews the tree over all of a key's slices, which only a fair share of long ones is worth.
        is_long &= (4 * np.bincount(group[is_long], minlength=len(slices.head)) >= slices.tail - slices.head)[group]
        if is_long.any():
            store.long_intervals.park(slots[is_long], store.keys.capacity)
            store.refresh()

    def _wake(self) -> None:
        for reader in self.readers:
            reader.timers.on_cti.wake(self.store.keys.ids())

    def _fail(self, reader: WindowReader, error: Exception) -> None:
        for subscription in reader.output.subscriptions.values():
            subscription.error = error
        self._drop(reader)

    def _drop(self, reader: WindowReader) -> None:
        self.readers = [each for each in self.readers if each is not reader]
        self._families = {family: each for family, each in self._families.items() if each is not reader}
