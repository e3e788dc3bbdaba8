"""A symmetric hash join. Each change is joined at once with what the other side holds.

A side keeps an event only while the other side's CTI leaves room for a partner, and does not store one that
already has none.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from temporal.model import columns
from temporal.model.batch import Batch, Progress, Shape
from temporal.model.compiled import Ints
from temporal.model.difference import consolidated
from temporal.model.ordering import sort_order
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.base import Operator, Saved
from temporal.operators.joins.common import SharedKeys, combined, require_one_clock
from temporal.operators.joins.layout import JoinLayout
from temporal.operators.joins.pairings import BandPairing, Overlap, Ranges
from temporal.operators.sequences.coverage import Coverage, with_origin
from temporal.operators.spans.evaluation import holds
from temporal.operators.state.keyed_events import KeyedEvents
from temporal.operators.state.run_searches import next_endpoint
from temporal.operators.state.saving import load_events, save_events
from temporal.operators.state.searches import expand_ranges, extremes
from temporal.operators.state.timers import TimerQueue
from temporal.query.binary import BandJoin, Join
from temporal.query.nodes import Revisions

PAIRS_AT_ONCE = 1 << 19


class JoinOperator(Operator):
    def __init__(self, node: Join, left: Shape, right: Shape, emit: str) -> None:
        self._is_static = node.right.is_static
        if not self._is_static:
            require_one_clock("the join", left, right)
        self._keys, self._layout = SharedKeys("the join", node, left, right), JoinLayout(node, left, right)
        self.shape, self._where, self._how = Shape(self._layout.schema, left.clock), node.where, node.how
        self._pairing = Overlap()
        if isinstance(node, BandJoin):
            before, after = left.clock.ticks(node.before, "before"), left.clock.ticks(node.after, "after")
            self._pairing = BandPairing(before, after, node.time)
        self._sides = [
            KeyedEvents(schema, retractable=side.traits(emit).revisions != Revisions.NONE)
            for schema, side in zip(self._layout.stored, node.inputs, strict=True)
        ]
        self._timer_queues = [TimerQueue(), TimerQueue()]
        self._least_ends = [INFINITY if self._is_static else BEGINNING, BEGINNING]
        self._received: tuple[list[Batch], list[Batch]] = [], []

        nothing = [Batch.empty(schema) for schema in self._layout.stored]
        self._no_covers = with_origin(nothing[0], nothing[0].start)
        mode = "inside" if node.how == "semi" else "outside"
        self._coverage = None if node.how == "inner" else Coverage(columns.schema_of(self._no_covers.payload), mode)
        if node.where:
            holds(node.where, nothing[0].with_payload(nothing[0].payload | nothing[1].payload), left.clock)

    def receive(self, port: int, batch: Batch) -> Batch | None:
        self._received[port].append(batch)
        return None

    def advance(self, *inputs: Progress) -> tuple[list[Batch], Progress]:
        (left, right), (received, self._received) = inputs, (self._received, ([], []))
        right_cti = INFINITY if self._is_static else right.cti
        output: list[Batch] = []
        covers, subjects = [self._no_covers], self._no_covers
        # The right side goes first, so that a table is whole before anything looks into it.
        for port in (1, 0):
            if received[port]:
                changes = consolidated(Batch.concatenate(received[port]))
                if port == 0 and self._coverage:
                    subjects = with_origin(changes.with_payload(self._layout.side(0, changes.payload)), changes.start)
                self._join(port, self._keys.matchable(port, changes), output, covers)
            if port == 1:
                self._least_ends[0] = self._pairing.least_end(0, right_cti)
        self._least_ends[1] = self._pairing.least_end(1, left.cti)
        self._forget()

        cti = self._pairing.cti(left.cti, right_cti)
        if self._coverage:
            settled = self._pairing.left_cti(left.cti, right_cti)
            cti = min(cti, settled) if self._how == "left" else settled
            if len(subjects) or len(covers) > 1:
                pieces = self._coverage.update(Batch.concatenate(covers), subjects)
                output.append(pieces.with_payload(self._layout.result(pieces.payload, len(pieces))))
            self._coverage.forget_before(settled)
        return output, left.with_cti(cti) if self._is_static else combined(left, right, cti)

    def state_size(self) -> tuple[int, int]:
        rows, size = self._coverage.state_size() if self._coverage else (0, 0)
        parts: list[Any] = [self._keys, *self._sides]
        return rows + sum(map(len, parts)), size + sum(part.nbytes for part in parts)

    def save(self) -> Saved:
        left, right = (save_events(self._keys, side) for side in self._sides)
        return {"left": left, "right": right, "coverage": self._coverage.save() if self._coverage else None}

    def load(self, saved: Saved) -> None:
        for side, name in zip(self._sides, ("left", "right"), strict=True):
            load_events(self._keys, side, saved[name])
        self._reserve()
        for timers in self._timer_queues:
            timers.wake(self._keys.ids())
        if self._coverage:
            self._coverage.load(saved["coverage"])

    def _join(self, port: int, changes: Batch, output: list[Batch], covers: list[Batch]) -> None:
        ids = self._keys.encode(self._keys.keys_of(port, changes))
        changes = changes.with_payload(self._layout.side(port, changes.payload))
        if not len(changes):
            return
        self._reserve()
        keys, group = self._keys.groups(ids, in_order=True)
        # Sorted once here, so that searching, gathering pairs and storing all go through memory in order.
        order, other = sort_order(group, changes.sync), self._sides[1 - port]
        changes, ids, group = changes.take(order), columns.gather(ids, order), columns.gather(group, order)
        rows, ranges = self._pairing.find(port, keys, group, changes, other.runs)
        for change, row in (pairs for each in ranges for pairs in _pairs(each)):
            self._give(port, changes.take(change), other.events(rows, row), output, covers)
        self._store(port, changes, ids, keys, group)

    def _give(self, port: int, own: Batch, partners: Batch, output: list[Batch], covers: list[Batch]) -> None:
        if self._where:
            passes = holds(self._where, own.with_payload(own.payload | partners.payload), self.shape.clock)
            own, partners = own.where(passes), partners.where(passes)
        payload = own.payload | partners.payload
        if self._how in ("inner", "left"):
            output.append(Batch(*self._pairing.times(port, own, partners), self._layout.result(payload, len(own))))
        if self._coverage:
            lefts = {name: payload[name] for name in self._layout.stored[0].names}
            cover = Batch(*self._pairing.left_times(port, own, partners), lefts)
            covers.append(with_origin(cover, (partners if port else own).start))

    def _store(self, port: int, changes: Batch, ids: Ints, keys: Ints, group: Ints) -> None:
        least_end = self._least_ends[port]
        end = changes.end
        reach = end if changes.old_ends is None else np.maximum(changes.old_ends, end)
        can_match = reach >= least_end if least_end != INFINITY else np.zeros(len(reach), np.bool_)
        self._sides[port].apply(ids if can_match.all() else ids[can_match], changes.where(can_match))
        # A key whose events were not stored falls due at once, and is freed.
        first_end = extremes(group, end, len(keys))[0]
        is_unstored = (first_end < least_end) | (least_end == INFINITY)
        self._timer_queues[port].bring_forward(keys, np.where(is_unstored, BEGINNING, first_end))

    def _forget(self) -> None:
        emptied = []
        for side, timers, least_end in zip(self._sides, self._timer_queues, self._least_ends, strict=True):
            is_over = least_end == INFINITY
            keys = self._keys.ids() if is_over and len(side) else timers.due(max(least_end - 1, BEGINNING))
            if len(keys):
                bound = np.full(len(keys), least_end)
                side.discard(keys, bound if is_over else None, bound)
                timers.set(keys, next_endpoint(*side.runs.view(keys).times, np.maximum(bound, BEGINNING + 1) - 1))
                emptied.append(keys)
        if emptied:
            keys = np.unique(np.concatenate(emptied))
            keys = keys[self._sides[0].runs.sizes(keys) + self._sides[1].runs.sizes(keys) == 0]
            for timers in self._timer_queues:
                timers.clear(keys)
            self._keys.release(keys)

    def _reserve(self) -> None:
        for side, timers in zip(self._sides, self._timer_queues, strict=True):
            side.runs.reserve(self._keys.capacity)
            timers.reserve(self._keys.capacity)


def _pairs(ranges: Ranges) -> Iterator[tuple[Ints, Ints]]:
    """Changes and their stored partners, a bounded number at a time."""
    totals = np.cumsum(np.maximum(ranges.stop - ranges.first, 0))
    done = pairs = 0
    while len(totals) and pairs < totals[-1]:
        stop = max(int(np.searchsorted(totals, pairs + PAIRS_AT_ONCE, "right")), done + 1)
        owner, partner = expand_ranges(ranges.first[done:stop], ranges.stop[done:stop])
        owner += done
        yield (owner, partner) if ranges.owners_are_changes else (partner, owner)
        done, pairs = stop, totals[stop - 1]
