"""`match`, where each event opens a window.

A key's *frontier* is the start of its first window that the CTI has not decided. Nothing before it is kept but which
later events it consumed. A visit searches again from the frontier, and emits what differs from last time.
"""

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch, Progress, Shape
from temporal.model.compiled import Ints
from temporal.model.difference import difference
from temporal.model.ordering import EventOrder
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.base import Operator, Saved
from temporal.operators.patterns.bitmaps import packed
from temporal.operators.patterns.matcher import Haystack, Matcher, Windows
from temporal.operators.patterns.tape import NO_ROW, Matches
from temporal.operators.state.keyed_events import KeyedEvents
from temporal.operators.state.keys import KeyTable
from temporal.operators.state.saving import load_events, save_events
from temporal.operators.state.searches import extremes, places, saturating_add
from temporal.operators.state.sorted_runs import END, RunRows
from temporal.operators.state.timers import KEYS_AT_ONCE, TimerQueue
from temporal.operators.ties import TieWarning
from temporal.query.nodes import Revisions
from temporal.query.patterns import Match


class MatchOperator(Operator):
    gives_net_changes = True

    def __init__(self, node: Match, upstream: Shape, emit: str, workers: int) -> None:
        self._keys, self._matcher = KeyTable(upstream.schema, node.keys), Matcher(node.pattern, upstream, workers)
        keys = map(self._keys.schema.field, columns.visible(node.keys))
        self.shape, self._works_ahead = (
            Shape(pa.schema([*keys, *self._matcher.schema]), upstream.clock),
            emit != "final",
        )
        self._expire = INFINITY if node.expire is None else upstream.clock.ticks(node.expire, "expire")
        self._order = EventOrder.of(upstream.schema, node.order_by)
        self._ties = TieWarning(f"the pattern {node.pattern.text!r}", self._order)
        retractable = node.input.traits(emit).revisions != Revisions.NONE
        self._events = KeyedEvents(self._matcher.stored, retractable=retractable)
        self._emitted = KeyedEvents(self.shape.schema, retractable=False)  # the matches from each frontier on
        self._due, self._holds, self._promised = TimerQueue(), TimerQueue(), BEGINNING

    def receive(self, port: int, batch: Batch) -> Batch | None:
        ids = self._keys.encode(batch)
        self._reserve()
        self._events.apply(ids, self._matcher.prepared(batch))
        keys, group = self._keys.groups(ids)
        first_change = extremes(group, batch.start, len(keys))[0]
        self._due.bring_forward(keys, np.full(len(keys), BEGINNING) if self._works_ahead else first_change + 1)
        return None

    def advance(self, *inputs: Progress) -> tuple[list[Batch], Progress]:
        (progress,) = inputs
        keys = self._keys.ids()[:KEYS_AT_ONCE] if progress.finished else self._due.due(progress.cti, KEYS_AT_ONCE)
        output = [self._visit(keys, progress.cti)] if len(keys) else []
        self.busy = len(keys) == KEYS_AT_ONCE
        if not self.busy:
            self._promised = max(self._promised, min(progress.cti, self._holds.earliest))
        return output, progress.with_cti(self._promised)

    def stats(self) -> dict[str, object]:
        return self._matcher.stats()

    def state_size(self) -> tuple[int, int]:
        size = self._events.nbytes + self._emitted.nbytes + self._keys.nbytes + 2 * self._due.nbytes
        return len(self._events) + len(self._emitted) + len(self._keys), size

    def save(self) -> Saved:
        """Saves a consumed event with an empty lifetime."""
        events, emitted = (save_events(self._keys, each) for each in (self._events, self._emitted))
        return {"events": events, "emitted": emitted, "promised": self._promised}

    def load(self, saved: Saved) -> None:
        load_events(self._keys, self._events, saved["events"])
        load_events(self._keys, self._emitted, saved["emitted"])
        self._reserve()
        self._due.wake(self._keys.ids())
        self._promised = saved["promised"]

    def _reserve(self) -> None:
        for part in (self._events.runs, self._emitted.runs, self._due, self._holds):
            part.reserve(self._keys.capacity)

    def _visit(self, keys: Ints, cti: int) -> Batch:
        rows = self._events.runs.pop_from(keys, np.full(len(keys), BEGINNING))
        order = self._ties.sort(self._order, rows.group, rows.start, lambda tied: self._events.events(rows, tied))
        rows = RunRows(rows.group, rows.fields.take(order, axis=1))
        matcher, groups = self._matcher, np.arange(len(keys))
        haystack = matcher.lay_out(
            self._events.events(rows), rows.group, lambda row: self._keys.describe(int(keys[rows.group[row]]))
        )
        # No retraction can name a consumed event any more, so its run marks it by taking its lifetime away.
        was_consumed, settled_stop = (
            rows.end == rows.start,
            places(rows.group, rows.start, groups, np.full(len(keys), cti)),
        )

        bounds = np.searchsorted(rows.group, np.arange(len(keys) + 1))
        windows = matcher.windows(haystack, bounds[:-1], settled_stop)
        group = windows.owner
        closes_at = np.minimum(windows.end if matcher.within else INFINITY, self._expiry(rows, settled_stop[group]))
        is_closed = windows.is_full | (closes_at <= cti)
        matches, earliest_ends = matcher.search(haystack, windows.attempts, is_closed, packed(was_consumed))
        undecided = (earliest_ends != NO_ROW).nonzero()[0]
        opened_at = rows.start[windows.attempts.opener]
        frontier = np.minimum(extremes(group[undecided], opened_at[undecided], len(keys))[0], cti)
        is_past = (opened_at < frontier[group])[matches.attempt]
        used_up = matches.rows[is_past[matches.owners] & matcher.consumes(matches)]

        held_at = opened_at[undecided]
        if matcher.pattern.at_end:
            last = earliest_ends[undecided]
            # The last tick of a window of rows is a start, and stays the last settled one if no event follows.
            ends_with_rows = matcher.pattern.ends_in_absence and matcher.within is None
            stop = windows.attempts.stop[undecided]
            held_at = np.where((last < stop) | ends_with_rows, rows.start[np.minimum(last, stop - 1)], INFINITY)
        self._holds.set(keys, extremes(group[undecided], held_at, len(keys))[0])
        unsettled = (rows.start >= cti).nonzero()[0]
        next_event = extremes(rows.group[unsettled], rows.start[unsettled] + 1, len(keys))[0]
        self._due.set(keys, np.minimum(next_event, extremes(group[undecided], closes_at[undecided], len(keys))[0]))

        if self._works_ahead and not (is_closed.all() and not len(unsettled)):
            windows = matcher.windows(haystack, bounds[:-1], bounds[1:])
            matches, _ = matcher.search(haystack, windows.attempts, np.ones_like(windows.is_full), packed(was_consumed))
        output = self._revise(keys, haystack, windows, matches, frontier)
        rows.fields[END, used_up] = rows.start[used_up]
        self._keep(keys, rows, frontier)
        return output

    def _expiry(self, rows: RunRows, settled_stop: Ints) -> Ints:
        """When each key expires, going by its last start before the CTI, since a later event may be deleted."""
        return saturating_add(rows.start[settled_stop - 1] + 1, self._expire)

    def _revise(self, keys: Ints, haystack: Haystack, windows: Windows, matches: Matches, frontier: Ints) -> Batch:
        opener = windows.attempts.opener[matches.attempt]
        results = self._matcher.results(haystack, matches, windows.end)
        group, opened_at = haystack.run[opener], haystack.events.start[opener]
        payload = self._keys.values(keys[group]) | results.payload
        results = results.with_payload({name: payload[name] for name in self.shape.schema.names})
        before = self._emitted.events(self._emitted.runs.pop_from(keys, np.full(len(keys), BEGINNING)))
        again = ((opened_at >= frontier[group]) & (results.start < results.end)).nonzero()[0]
        self._emitted.add(keys[group[again]], results.take(again), np.zeros_like(again))
        self._emitted.collect_garbage()
        return difference(before, results.where(results.start < results.end))

    def _keep(self, keys: Ints, rows: RunRows, frontier: Ints) -> None:
        kept = (rows.start >= frontier[rows.group]).nonzero()[0]
        self._events.runs.insert(keys[rows.group[kept]], *rows.fields.take(kept, axis=1))
        self._events.collect_garbage()
        self._keys.release(keys[np.bincount(rows.group[kept], minlength=len(keys)) == 0])
