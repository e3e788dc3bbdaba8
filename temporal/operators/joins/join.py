"""A symmetric hash join. It has given the pairs of all events that start before its *frontier*.

A change to such an event is joined at once with what the other side holds, and other events wait until the frontier
passes them. That is the end of time, except for final output over inputs that have themselves waited: there it is the
CTI, since an open edge would pair with every later point only to be cut short.

    left       2     5     9             with a frontier of 7, the 9 waits
    right   [1 .. 4) [4 .. open

A side keeps an event only while a partner can still come, and does not store one that can have none.
"""

import functools
from collections.abc import Callable

import numpy as np

from temporal.model import columns
from temporal.model.batch import Batch, Progress, Shape
from temporal.model.compiled import Ints
from temporal.model.difference import consolidated
from temporal.model.interner import ABSENT, pair_up
from temporal.model.ordering import sort_order
from temporal.model.time import BEGINNING, INFINITY, moved
from temporal.operators.base import Operator, Saved, Standing
from temporal.operators.joins.common import SharedKeys, combined, require_one_clock, with_key_ctis
from temporal.operators.joins.layout import JoinLayout
from temporal.operators.joins.pairings import BandPairing, Overlap, pairs
from temporal.operators.sequences.coverage import Coverage, with_origin
from temporal.operators.spans.evaluation import holds
from temporal.operators.state.frontier import frontier_of
from temporal.operators.state.keyed_events import KeyedEvents
from temporal.operators.state.keyed_state import KeyedState
from temporal.operators.state.run_searches import rows_between
from temporal.operators.state.searches import expand_ranges
from temporal.operators.state.timers import TimerQueue
from temporal.query.binary import BandJoin, Join
from temporal.query.per_key import first, key_columns


class JoinOperator(KeyedState, Operator):
    _keys: SharedKeys
    relays = True

    def __init__(self, node: Join, left: Shape, right: Shape, emit: str) -> None:
        self._is_static, self._key_names = node.right.is_static, (node.left_keys, node.right_keys)
        self._empty_twin = functools.partial(JoinOperator, node, left, right, emit)
        if not self._is_static:
            require_one_clock("the join", left, right)
        self._keys, self._layout = SharedKeys("the join", node, left, right), JoinLayout(node, left, right)
        self.shape, self._where, self._how = Shape(self._layout.schema, left.clock), node.where, node.left_part
        self._pairing = Overlap()
        if isinstance(node, BandJoin):
            before, after = left.clock.ticks(node.before, "before"), left.clock.ticks(node.after, "after")
            self._pairing = BandPairing(before, after, node.time)
        self._sides = [KeyedEvents(schema) for schema in self._layout.stored]
        self.keeps_input = any(side.payloads.keeps_arrays for side in self._sides)
        traits = [side.traits(emit) for side in node.inputs]
        self._only_points = [isinstance(node, BandJoin) or each.only_points for each in traits]
        self._key_columns, given = key_columns(node)
        waits = node.waits_for_cti(emit) and not any(self._key_columns)
        self._frontier = self._least_frontier = BEGINNING if waits else INFINITY
        ours, theirs = (None, None) if self._is_static else self._key_columns
        self._others = [frontier_of(self._keys, self._keys.name_of(*each)) for each in ((None, theirs), (ours, None))]
        """For each side, the CTIs of the other, by which it is freed."""
        self._lags = [-self._pairing.least_end(port, 0) for port in (0, 1)]
        self._expiries = [other.timers(lag + 1) for other, lag in zip(self._others, self._lags, strict=True)]
        self._waiting = TimerQueue()
        self._stores = {"left": self._sides[0], "right": self._sides[1]}
        self._timers = (*self._expiries, self._waiting)
        self._least_ends = [INFINITY if self._is_static else BEGINNING, BEGINNING]
        self._received: tuple[list[Batch], list[Batch]] = [], []
        self._output: list[Batch] = []
        self._covers: list[Batch] = []

        nothing = [Batch.empty(schema) for schema in self._layout.stored]
        self._no_covers = with_origin(nothing[0], nothing[0].start)
        mode = "inside" if node.how == "semi" else "outside"
        self._coverage = (
            None if self._how == "inner" else Coverage(columns.schema_of(self._no_covers.payload), mode, first(given))
        )
        if node.where:
            holds(node.where, nothing[0].with_payload(nothing[0].payload | nothing[1].payload), left.clock)

    def receive(self, port: int, batch: Batch) -> Batch | None:
        self._received[port].append(batch)
        return None

    def advance(self, *inputs: Progress) -> tuple[list[Batch], Progress]:
        (left, right), (received, self._received) = inputs, (self._received, ([], []))
        right_cti = INFINITY if self._is_static else right.cti
        subjects = [self._no_covers]
        # The right side goes first, so that a table is whole before anything looks into it.
        for port in (1, 0):
            for changes in received[port]:
                if port == 0 and self._coverage:
                    lefts = changes.with_payload(self._layout.side(0, changes.payload))
                    subjects.append(with_origin(lefts, changes.start))
                self._apply(port, self._keys.matchable(port, changes))
            if port == 1:
                self._least_ends[0] = self._pairing.least_end(0, min(right_cti, self._frontier))
        self._move_frontier(max(self._frontier, self._least_frontier, min(left.cti, right_cti)))
        for port, other_cti in enumerate((right_cti, left.cti)):
            self._least_ends[port] = self._pairing.least_end(port, min(other_cti, self._frontier))
            self._others[port].advance(inputs[1 - port])
            self._forget(port)

        output, covers, self._output, self._covers = self._output, [self._no_covers, *self._covers], [], []
        if self._coverage:
            if len(subjects) > 1 or len(covers) > 1:
                pieces = self._coverage.update(Batch.concatenate(covers), Batch.concatenate(subjects))
                output.append(self._padded(pieces))
            self._coverage.forget_before(self._progress(left, right, self._pairing.left_cti))
        return output, self._progress(left, right, self._output_cti)

    def _output_cti(self, left: int, right: int) -> int:
        if self._how == "inner":
            return self._pairing.cti(left, right)
        settled = self._pairing.left_cti(left, right)
        return min(self._pairing.cti(left, right), settled) if self._how == "left" else settled

    def _progress(self, left: Progress, right: Progress, rule: Callable[[int, int], int]) -> Progress:
        if self._is_static:
            return left
        return with_key_ctis(combined(left, right, rule(left.cti, right.cti)), (left, right), self._key_columns, rule)

    def standing(self, *inputs: Standing) -> list[Batch] | None:
        """Pairs are not stored, so a twin finds them again: among the stored events, and those that can only change."""
        found = []
        if self._coverage:
            pieces = self._coverage.standing()
            found.append(self._padded(pieces))
        if self._how not in ("inner", "left"):
            return found
        twin = self._empty_twin()
        twin._frontier, twin._coverage = self._frontier, None
        ctis = inputs[0].progress.cti, INFINITY if self._is_static else inputs[1].progress.cti
        for port, (events, _) in enumerate(inputs):
            least_end = self._pairing.least_end(port, min(ctis[1 - port], self._frontier))
            if events is None and ctis[port] < max(least_end, moved(self._others[port].greatest, -self._lags[port])):
                return None
            stored = self._stored(port)
            twin.receive(port, stored.where(stored.end >= self._least_ends_of(port, stored, least_end)))
            for batch in events or ():
                is_gone = batch.end < self._least_ends_of(port, batch, least_end)
                twin.receive(port, batch.where(is_gone | (least_end == INFINITY)))
        return found + twin.advance(Progress(), Progress())[0]

    def kept_columns(self, port: int) -> list[str]:
        return [*self._key_names[port], *self._layout.names(port).values()]

    def state_size(self) -> tuple[int, int]:
        rows, size = super().state_size()
        covering = self._coverage.state_size() if self._coverage else (0, 0)
        return rows + covering[0], size + covering[1]

    def save(self) -> Saved:
        coverage = self._coverage.save() if self._coverage else None
        return (
            super().save()
            | {"coverage": coverage, "frontier": self._frontier}
            | {
                f"{name} freed by": ctis
                for name, other in zip(self._stores, self._others, strict=True)
                if (ctis := other.save())
            }
        )

    def load(self, saved: Saved) -> None:
        for name, other in zip(self._stores, self._others, strict=True):
            other.load(saved.get(f"{name} freed by", {}))
        super().load(saved)
        self._frontier = saved["frontier"]
        if self._coverage:
            self._coverage.load(saved["coverage"])

    def _least_ends_of(self, port: int, events: Batch, least_end: int) -> Ints | int:
        """For each of a side's events, the end below which it is not kept."""
        if not self._key_columns[1 - port] or self._is_static:
            return least_end
        return self._others[port].of_rows(self._keys.keys_of(port, events).payload, least_end, self._lags[port])

    def _stored(self, port: int) -> Batch:
        """A side's events, with its input's names."""
        side = self._sides[port]
        rows = side.runs.select(np.arange(side.runs.keys))
        events, keys = side.events(rows), self._keys.values(rows.group).values()
        payload = {name: events.payload[stored] for stored, name in self._layout.names(port).items()}
        return events.with_payload(dict(zip(self._key_names[port], keys, strict=True)) | payload)

    def _apply(self, port: int, changes: Batch) -> None:
        if not len(changes):
            return
        ids = self._keys.encode(self._keys.keys_of(port, changes))
        self._reserve()
        # A key whose events are not stored falls due too, and is freed.
        self._expiries[port].bring_forward(ids, np.minimum(changes.end, INFINITY - 1))
        if self._frontier != INFINITY:
            self._waiting.bring_forward(ids, changes.start)
            # The points before the frontier have ended by it, so a change from there on misses them all.
            if (changes.sync if self._only_points[1 - port] else changes.start).min() >= self._frontier:
                self._store(port, ids, changes.with_payload(self._layout.side(port, changes.payload)))
                return
        if _has_chains(ids, changes):
            changes = consolidated(changes)
            ids = self._keys.encode(self._keys.keys_of(port, changes))
        changes = changes.with_payload(self._layout.side(port, changes.payload))
        if self._frontier != INFINITY and not (is_due := changes.start < self._frontier).all():
            self._store(port, ids[~is_due], changes.where(~is_due))
            ids, changes = ids[is_due], changes.where(is_due)
        # Sorted once here, so that sweeping, gathering pairs and storing all go through memory in order.
        order = sort_order(ids, changes.sync)
        changes, ids = changes.take(order), columns.gather(ids, order)
        self._join(port, *self._keys.groups(ids), changes, changes.take, self._frontier)
        self._store(port, ids, changes)

    def _move_frontier(self, frontier: int) -> None:
        """Joins the events that it passes. Two that it passes together meet in the left one's turn."""
        previous, self._frontier = self._frontier, frontier
        if frontier > previous and len(keys := self._waiting.due(frontier - 1)):
            self._waiting.clear(keys)
            for port, others_before in ((1, previous), (0, frontier)):
                side = self._sides[port]
                view = side.runs.view(keys)
                first, stop, following = rows_between(view.start, view.head, view.tail, previous, frontier)
                self._waiting.bring_forward(keys, following)
                if port == 0 or not self._only_points[0]:
                    rows = side.runs.at(*expand_ranges(first, stop))
                    events = Batch(rows.start, rows.end, None, {})
                    self._join(port, keys, rows.group, events, functools.partial(side.events, rows), others_before)

    def _join(
        self, port: int, keys: Ints, group: Ints, changes: Batch, take: Callable[[Ints], Batch], frontier: int
    ) -> None:
        """The changes are sorted by group and sync time, and `take` gives some of them with their payloads."""
        other, only_points = self._sides[1 - port], self._only_points[1 - port]
        view, spans = other.runs.view(keys), self._pairing.spans(port, changes)
        for change, place in pairs(group, spans, view, frontier, only_points=only_points):
            start, end = columns.gather(view.start, place), None if only_points else columns.gather(view.end, place)
            payload = other.payloads.take(columns.gather(view.ref, place))
            self._give(port, take(change), Batch(start, end, None, payload))

    def _give(self, port: int, own: Batch, partners: Batch) -> None:
        if self._where:
            passes = holds(self._where, own.with_payload(own.payload | partners.payload), self.shape.clock)
            own, partners = own.where(passes), partners.where(passes)
        self._give_pairs(port, own, partners)

    def _give_pairs(self, port: int, own: Batch, partners: Batch) -> None:
        if self._how in ("inner", "left"):
            times = self._pairing.times(port, own, partners)
            self._output.append(self._padded(Batch(*times, own.payload | partners.payload)))
        if self._coverage:
            self._covers.append(self._cover(0, port, own, partners))

    def _cover(self, side: int, port: int, own: Batch, partners: Batch) -> Batch:
        """What these pairs cover of their events on one side."""
        events = own if side == port else partners
        payload = {name: events.payload[name] for name in self._layout.stored[side].names}
        return with_origin(Batch(*self._pairing.covered(events, own, partners), payload), events.start)

    def _padded(self, results: Batch) -> Batch:
        return results.with_payload(self._layout.result(results.payload, len(results)))

    def _store(self, port: int, ids: Ints, changes: Batch) -> None:
        least_end = self._least_ends[port]
        if least_end != INFINITY:
            can_match = (changes.end if changes.old_ends is None else np.maximum(changes.was, changes.end)) >= least_end
            kept = changes.where(can_match)
            self._sides[port].apply(ids if kept is changes else ids[can_match], kept)

    def _forget(self, port: int) -> None:
        side, timers, least_end = self._sides[port], self._expiries[port], self._least_ends[port]
        self._others[port].settle()
        if len(keys := timers.before(least_end)):
            due = side.runs.expire(keys, self._others[port].of(keys, least_end, self._lags[port]))
            timers.set(keys, due)
            side.collect_garbage()
            if len(keys := keys[due == INFINITY]):
                keys = keys[self._sides[1 - port].runs.sizes(keys) == 0]
                self._expiries[1 - port].clear(keys)
                self._waiting.clear(keys)
                self._keys.release(keys)


def _has_chains(ids: Ints, changes: Batch) -> bool:
    """Whether a change may name an event that another has made, so that sorting could put it first."""
    if changes.old_ends is None:
        return False
    partners = pair_up((ids, changes.start, changes.was), (ids, changes.start, changes.end))
    return bool((partners[changes.was != changes.start] != ABSENT).any())
