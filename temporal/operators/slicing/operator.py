"""The operator that cuts a stream into slices, and has each query's reader find its windows in them."""

import hashlib
from typing import Any

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch, Progress, Shape
from temporal.model.compiled import Ints, grown
from temporal.model.interner import occurrences
from temporal.model.ordering import EventOrder, run_starts
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.aggregates.combiner import Arguments, Combiner
from temporal.operators.base import Operator, Saved, saved_ints
from temporal.operators.shortcuts.base import Shortcut
from temporal.operators.shortcuts.hopping import FinalRing
from temporal.operators.shortcuts.ring import Ring
from temporal.operators.shortcuts.sessions import SessionSweep
from temporal.operators.slicing.edges import Edges
from temporal.operators.slicing.hopping import HoppingReader, HoppingReaders
from temporal.operators.slicing.readers import Reader, Visit
from temporal.operators.slicing.sessions import SessionReader
from temporal.operators.slicing.table import SliceTable
from temporal.operators.state.agenda import KEYS_AT_ONCE, Agenda
from temporal.operators.state.keys import KeyTable
from temporal.operators.state.unsettled import UnsettledEvents
from temporal.operators.ties import TieWarning
from temporal.operators.windows.geometry.grid import Grid
from temporal.query.slices import Slices


class SlicesOperator(Operator):
    """Its readers take the results, so it passes on only progress. Its shape is that of their output."""

    def __init__(self, node: Slices, upstream: Shape) -> None:
        self.keys, self._node = KeyTable(upstream.schema, node.keys), node
        self._order = EventOrder.of(upstream.schema, node.order_by)
        aggregates = {f"{columns.HIDDEN}{number}": each for number, each in enumerate(node.aggregates)}
        self.table = SliceTable(Combiner(aggregates, Arguments(upstream.schema, dict(node.arguments), self._order)))
        self.shape = Shape(pa.schema([*self.keys.schema, *self.table.combiner.schema]), upstream.clock)
        self.serves_late_starters = node.grain != "rows"
        self._early = UnsettledEvents(upstream.schema, ends_move=False) if node.in_order else None
        self._ties = TieWarning("the members of a row window", self._order if node.grain == "rows" else None)

        self.holds: dict[Reader, Agenda] = {}
        """For each reader, where each key's first unfinished window starts."""
        self._grids: dict[Reader, Grid] = {}
        self._readers: list[Reader] = []
        self._edges: Edges | None = None
        self._edges_digest = ""
        self._tightest: Grid | None = None

        self._shortcut: Shortcut | None = None
        self._may_take_shortcut = not node.in_order

        self._agenda, self._settled = Agenda(), BEGINNING
        self._since, self._counted, self._counts = (np.zeros(0, np.int64) for _ in range(3))
        self._reserve()

    def subscribe(self, reader: Reader, grid: Grid | None) -> None:
        """Times must stay within what the `grid` can take."""
        self._leave_shortcut()
        self.holds[reader], self._edges = Agenda(), None
        if grid:
            self._grids[reader] = grid

    def unsubscribe(self, reader: Reader) -> None:
        self._leave_shortcut()
        del self.holds[reader]
        self._grids.pop(reader, None)
        reader.leave(self.table)
        self._edges = None
        self._wake(self.keys.ids())

    def check(self, batches: list[Batch], progress: Progress) -> None:
        self._arrange()
        for batch in batches if self._tightest else ():
            assert self._tightest
            self._tightest.check_times(*batch.extent)

    def receive(self, port: int, batch: Batch) -> Batch | None:
        if self._may_take_shortcut:
            self._shortcut, self._may_take_shortcut = self._shortcut_for_readers(), False
        if self._early is not None:
            self._early.apply(batch)
        elif not (self._shortcut and self._shortcut.take(batch)):
            self._leave_shortcut()
            self._slice(self._encode(batch), batch)
        return None

    def advance(self, *inputs: Progress) -> tuple[list[Batch], Progress]:
        (progress,), cti = inputs, inputs[0].cti
        if self._shortcut and self._shortcut.advance(cti):
            self._settled = cti
            return [], progress
        self._leave_shortcut()
        if self._early is not None and (events := self._early.pop_settled(cti)):
            self._slice_in_order(events)
        if len(keys := self.table.list_before(cti)):
            self._wake(keys)
        if progress.finished and not self.busy:
            self._wake(self.keys.ids())
        if len(due := self._agenda.due(cti, KEYS_AT_ONCE)):
            self._visit(due, cti)
        self.busy = len(due) >= KEYS_AT_ONCE
        if not self.busy:
            self._settled = cti
        return [], progress.with_cti(self._settled)

    def state_size(self) -> tuple[int, int]:
        parts: list[Any] = [self.table, self.keys, *([] if self._early is None else [self._early])]
        rows, size = self._shortcut.state_size() if self._shortcut else (0, 0)
        size += self._agenda.nbytes + 3 * self._since.nbytes
        return rows + sum(map(len, parts)), size + sum(part.nbytes for part in parts)

    def idle_until(self, cti: int, *, gets_events: bool) -> int:
        are_hopping = all(isinstance(each, HoppingReader) for each in self.holds)
        if not (are_hopping and self.table.combiner.is_built_in) or self._early is not None:
            return BEGINNING
        return min((grid.next_end(cti) for grid in self._grids.values()), default=BEGINNING)

    def save(self) -> Saved:
        self._leave_shortcut()
        keys = self.keys.ids()
        return {
            "keys": self.keys.save(),
            "counts": pa.table({"events": self._counts[keys], "since": self._since[keys]}),
            "table": self.table.save(),
            "edges": self._edges_digest,
            "settled": self._settled,
            "early": None if self._early is None else self._early.save(),
        }

    def load(self, saved: Saved) -> None:
        self.keys.load(saved["keys"])
        self._reserve()
        keys, self._edges_digest, self._settled = self.keys.ids(), saved["edges"], saved["settled"]
        self._counts[keys] = self._counted[keys] = saved_ints(saved["counts"], "events")
        self._edges, self._may_take_shortcut = None, False
        self._since[keys] = saved_ints(saved["counts"], "since")
        self.table.load(saved["table"])
        self._wake(keys)
        if self._early is not None:
            self._early.load(saved["early"])

    def _shortcut_for_readers(self) -> Shortcut | None:
        (reader, *others), combiner = self.holds, self.table.combiner
        self._arrange()
        if others or not combiner.is_flat:
            return None
        if isinstance(reader, HoppingReader) and self._grids[reader].windows_per_point:
            return FinalRing(reader, Ring(self._grids[reader], self.keys, combiner, self.shape.clock))
        if isinstance(reader, SessionReader) and combiner.is_built_in:
            return SessionSweep(reader, self.holds[reader], self.keys, combiner, self.shape.clock)
        return None

    def _leave_shortcut(self) -> None:
        if self._shortcut:
            remains, self._shortcut = self._shortcut.remains(), None
            for holds in self.holds.values():
                holds.clear(np.zeros(1, np.int64))
            self._reserve()
            if remains.events:
                self._slice(self._encode(remains.events), remains.events)
            elif remains.slices:  # unlike events, they have been read up to the CTI
                self.table.load(remains.slices)
                self._since[self.keys.ids()] = self._settled
            self._wake(self.keys.ids())

    def _arrange(self) -> Edges:
        """Works out what follows from the readers, once for all the changes to them since the last step."""
        if self._edges is None:
            readers = list(self.holds)
            hopping = [each for each in readers if isinstance(each, HoppingReader)]
            self._readers = [each for each in readers if not isinstance(each, HoppingReader)]
            self._readers += [HoppingReaders(hopping)] if hopping else []
            self._tightest = min(self._grids.values(), key=lambda grid: grid.numbers[3], default=None)
            self.table.is_exact = any(each.needs_exact_times for each in readers)
            periods = sorted({period for each in readers for period in each.periods})
            calendars = {grid.label: grid for each in readers for grid in each.calendars}
            self._edges = Edges(periods, calendars.values())
            # A slice that other edges cut is complete, so that what was combined from it stays true.
            digest = hashlib.sha256(repr((periods, sorted(calendars), self.table.is_exact)).encode()).hexdigest()
            self.table.generation += digest != self._edges_digest and len(self.table) > 0
            self._edges_digest = digest
        return self._edges

    def _encode(self, events: Batch) -> Ints:
        keys = self.keys.encode(events)
        if self.keys.capacity > len(self._since):
            self._reserve()
        return keys

    def _reserve(self) -> None:
        capacity = self.keys.capacity
        self._since = grown(self._since, capacity, BEGINNING)
        self._counts, self._counted = grown(self._counts, capacity, 0), grown(self._counted, capacity, 0)
        self._agenda.reserve(capacity)
        self.table.reserve(capacity)

    def _wake(self, keys: Ints) -> None:
        self._agenda.set(keys, np.full(len(keys), BEGINNING))

    def _slice(self, keys: Ints, events: Batch, edges: Ints | None = None) -> None:
        def place(row: int) -> str:
            return self.keys.describe_event(self.shape.clock, events.start[row], keys[row])

        by_time = self._arrange()
        if edges is None and (cells := by_time.cells(keys, self.keys.capacity, events)):
            self.table.add_cells(cells, events, place)
        else:
            self.table.add(keys, by_time.floor(events.start) if edges is None else edges, events, place)

    def _slice_in_order(self, events: Batch) -> None:
        keys, edges = self._encode(events), None
        order = self._ties.sort(self._order, keys, events.start, events.take)
        keys, events = keys[order], events.take(order)
        self._wake(keys[run_starts(keys)])
        if self._node.grain == "rows":
            edges = self._arrange().floor(self._counts[keys] + occurrences(keys))
            np.add.at(self._counts, keys, 1)
        elif self._node.delimiter:
            edges = self._last_delimiters(keys, events.start, events.payload[self._node.delimiter])
            keys, events, edges = keys[is_member := edges != BEGINNING], events.where(is_member), edges[is_member]
        if len(keys):
            self._slice(keys, events, edges)

    def _last_delimiters(self, keys: Ints, start: Ints, condition: pa.Array) -> Ints:
        """For events in order: the last start up to their own at which the condition held, or `BEGINNING`."""
        is_new_tick, lanes = run_starts(keys, start), self.table.lanes.view(keys)
        tick = np.cumsum(is_new_tick) - 1
        is_delimiter = np.bincount(tick, columns.truth(condition.cast(pa.bool_())))[tick] > 0
        earlier = np.where(lanes.head < lanes.tail, lanes.start.take(lanes.tail - 1, mode="clip"), BEGINNING)
        latest = np.maximum.accumulate(np.where(is_delimiter | run_starts(keys), np.arange(len(keys)), 0))
        return np.where(is_delimiter, start, earlier)[latest]

    def _visit(self, keys: Ints, cti: int) -> None:
        self._arrange()
        table, counts = self.table, self._counts[keys]
        counted = self._counted[keys], counts
        visit = Visit(keys, table.lanes.view(keys), self._since[keys], cti, counted, table, self.keys, self.shape.clock)
        needed = due = np.full(len(keys), INFINITY)
        for reader in self._readers:
            try:
                wishes = reader.read(visit)
            except Exception as error:
                reader.fail(error)
                continue
            if cti != INFINITY:
                needed, due = np.minimum(needed, wishes.needed), np.minimum(due, wishes.due)
            if wishes.holds is not None:
                self.holds[reader].reserve(self.keys.capacity)
                self.holds[reader].set(keys, wishes.holds)
        table.release(table.lanes.discard(keys, needed))
        table.tidy()
        self._agenda.set(keys, due)
        self._since[keys], self._counted[keys] = cti, counts
        # A key that numbers its rows is needed for that, even between its windows.
        is_over = (table.held[keys] == 0) & ((counts == 0) | (cti == INFINITY))
        if is_over.any():
            self._since[keys[is_over]] = BEGINNING
            self.keys.release(keys[is_over])
