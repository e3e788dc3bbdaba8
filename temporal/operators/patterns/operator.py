"""`match`, where each event opens a window.

A key's *frontier* is the start of its first window that the CTI has not decided. The events from there up to the CTI
*wait*, in event order and with their verdicts. A visit searches them together with those that the CTI has passed
since, and emits what differs from last time. Early output searches on to the key's last event.

    events    a  b  a  c  c  a  c | b  a
                    ^ frontier    ^ CTI
              freed waiting         unsettled

A key *sleeps* until one of its windows closes or an event comes that may decide one. Its waiting events are not read.
"""

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch, Progress, Shape
from temporal.model.compiled import NO_INTS, Bools, Ints, grown
from temporal.model.difference import difference
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.base import Saved, Standing
from temporal.operators.patterns.bitmaps import packed
from temporal.operators.patterns.matcher import Haystack, Matcher, Windows
from temporal.operators.patterns.previous import OrderedOperator
from temporal.operators.patterns.tape import NO_ROW, Matches
from temporal.operators.state.keyed_events import KeyedEvents
from temporal.operators.state.run_searches import first_rows_from
from temporal.operators.state.searches import expand_ranges, extremes, places, saturating_add
from temporal.operators.state.timers import KEYS_AT_ONCE
from temporal.query.patterns import Match


class MatchOperator(OrderedOperator):
    gives_net_changes = True

    def __init__(self, node: Match, upstream: Shape, emit: str, workers: int) -> None:
        pattern, previous = node.pattern.with_previous_columns()
        super().__init__(node, previous, upstream, f"the pattern {pattern.text!r}")
        self._matcher, self._works_ahead = Matcher(pattern, self._input, workers), emit != "final"
        keys = map(self._keys.schema.field, columns.visible(node.keys))
        self.shape = Shape(pa.schema([*keys, *self._matcher.schema]), upstream.clock)
        self._columns = pattern.columns_among(self._input.schema.names)
        self._waiting = KeyedEvents(self._matcher.stored(self._columns))  # a consumed one has an empty lifetime
        self._emitted = KeyedEvents(self.shape.schema)  # the matches from each frontier on
        self._stores = {**self._stores, "waiting": self._waiting, "emitted": self._emitted}
        self._holds, self._promised, self._cti = self._frontier.holds(), BEGINNING, BEGINNING
        self._visited_at = self._sleeps_until = NO_INTS  # a CTI for each key

    def receive(self, port: int, batch: Batch) -> Batch | None:
        ids = self._keys.encode(batch)
        self._reserve()
        self._events.apply(ids, batch)
        self._due.bring_forward(ids, np.full(len(ids), BEGINNING) if self._works_ahead else batch.start + 1)
        return None

    def advance(self, *inputs: Progress) -> tuple[list[Batch], Progress]:
        (progress,) = inputs
        self._cti = max(self._cti, progress.cti)
        self._frontier.advance(progress)
        keys = self._keys.ids()[:KEYS_AT_ONCE] if progress.finished else self._due.due(self._cti, KEYS_AT_ONCE)
        output = [self._visit(keys, self._frontier.of(keys, self._cti))] if len(keys) else []
        self.busy = len(keys) == KEYS_AT_ONCE
        if not self.busy:
            self._promised = max(self._promised, min(progress.cti, self._holds.earliest))
            self._frontier.settle()
        return output, self._frontier.passed_on(progress.with_cti(self._promised), self._holds)

    def standing(self, *inputs: Standing) -> list[Batch]:
        return [self._emitted.events(self._emitted.runs.select(np.arange(self._emitted.runs.keys)))]

    def stats(self) -> dict[str, object]:
        return self._matcher.stats()

    def save(self) -> Saved:
        return super().save() | {"cti": self._cti, "promised": self._promised}

    def load(self, saved: Saved) -> None:
        super().load(saved)
        self._cti, self._promised, keys = saved["cti"], saved["promised"], self._keys.ids()
        self._visited_at[keys] = self._frontier.of(keys, self._cti)

    def _reserve(self) -> None:
        super()._reserve()
        self._holds.reserve(self._keys.capacity)
        self._visited_at = grown(self._visited_at, self._keys.capacity, BEGINNING)
        self._sleeps_until = grown(self._sleeps_until, self._keys.capacity, BEGINNING)

    def _visit(self, keys: Ints, cti: Ints) -> Batch:
        matcher, until = self._matcher, INFINITY if self._works_ahead else cti
        group, fresh = self._read(keys, self._visited_at[keys], until, self._columns)
        fresh = matcher.prepared(fresh)
        # The start of each key's last event that may decide a window.
        deciding = matcher.deciding_rows(fresh)
        decisive_at = extremes(group[deciding], fresh.start[deciding], len(keys))[1]
        is_awake = (self._sleeps_until[keys] <= cti) | (decisive_at != BEGINNING)
        haystack, first, stop = self._lay_out(keys, is_awake, group, fresh)
        start, is_consumed = haystack.start, (haystack.events.end == haystack.events.start).take(haystack.order)
        settled_stop = first_rows_from(start, first, stop, cti, NO_INTS)
        was_consumed = packed(is_consumed)

        windows = matcher.windows(haystack, np.where(is_awake, first, stop), settled_stop)
        closes_at = self._closing_times(start, settled_stop, windows)
        is_closed = windows.is_full | (closes_at <= cti[windows.owner])
        matches, earliest_ends = matcher.search(haystack, windows.attempts, is_closed, was_consumed.copy())
        undecided = (earliest_ends != NO_ROW).nonzero()[0]
        owner, opened_at = windows.owner[undecided], start[windows.attempts.opener[undecided]]
        frontier = np.where(is_awake, np.minimum(extremes(owner, opened_at, len(keys))[0], cti), BEGINNING)
        if matcher.pattern.consume:
            is_past = start[matches.first_rows] < frontier[windows.owner[matches.attempt]]
            is_consumed[matches.rows[is_past[matches.owners] & matcher.consumes(matches)]] = True
        group, kept = expand_ranges(first_rows_from(start, first, stop, frontier, NO_INTS), settled_stop)
        events = haystack.events.take(haystack.order[kept])
        end = np.where(is_consumed[kept], events.start, events.end)
        self._waiting.add(keys[group], Batch(events.start, end, None, events.payload))
        self._waiting.collect_garbage()

        if matcher.pattern.at_end:
            opened_at = self._earliest_stamps(start, windows.attempts.stop[undecided], earliest_ends[undecided])
        self._holds.set(keys[is_awake], extremes(owner, opened_at, len(keys))[0][is_awake])
        closing = np.where(is_awake, extremes(owner, closes_at[undecided], len(keys))[0], self._sleeps_until[keys])
        # Early matches that rest on an unsettled event must be revised if that is deleted.
        may_sleep = matcher.may_sleep & (frontier < cti) & (decisive_at < cti)
        self._sleeps_until[keys], self._visited_at[keys] = np.where(may_sleep, closing, BEGINNING), cti
        self._due.set(keys, np.minimum(self._free(keys, cti), closing))

        if self._works_ahead and (len(undecided) or (settled_stop < stop).any()):
            windows = matcher.windows(haystack, np.where(is_awake, first, stop), stop)
            matches, _ = matcher.search(haystack, windows.attempts, np.ones_like(windows.is_full), was_consumed)
        output = self._revise(keys, is_awake, haystack, windows, matches, frontier)
        self._keys.release(over := keys[(frontier == cti) & (self._events.runs.sizes(keys) == 0)])
        self._visited_at[over] = BEGINNING  # the next key with that id may be further behind
        return output

    def _lay_out(self, keys: Ints, is_awake: Bools, group: Ints, fresh: Batch) -> tuple[Haystack, Ints, Ints]:
        """Puts each key's fresh events after its waiting ones, if it is awake. Returns the range of its rows too."""
        waiting = self._waiting.runs.pop_from(keys, np.where(is_awake, BEGINNING, INFINITY))
        groups = np.arange(len(keys) + 1)
        old, new = (places(each, each, groups, groups) for each in (waiting.group, group))
        bounds, parts = old + new, np.column_stack([old, new + old[-1]])
        order = expand_ranges(parts[:-1].ravel(), parts[1:].ravel())[1]
        events = Batch.concatenate([self._waiting.events(waiting), fresh]) if old[-1] else fresh

        def describe(row: int) -> str:
            return self._keys.describe(int(keys[np.searchsorted(bounds, row, "right") - 1]))

        return self._matcher.lay_out(events, order, describe), bounds[:-1], bounds[1:]

    def _closing_times(self, start: Ints, settled_stop: Ints, windows: Windows) -> Ints:
        """A key expires by its last start before the CTI, since a later event may be deleted."""
        ends = windows.end if self._matcher.within else np.full(len(windows.end), INFINITY)
        if self._expire == INFINITY:
            return ends
        return np.minimum(ends, saturating_add(start[settled_stop[windows.owner] - 1] + 1, self._expire))

    def _earliest_stamps(self, start: Ints, stop: Ints, last: Ints) -> Ints:
        """Under `timestamps="end"`, where undecided windows hold the CTI, given the first rows that may end them."""
        # The last tick of a window of rows is a start, and stays the last settled one if no event follows.
        ends_with_rows = self._matcher.pattern.ends_in_absence and self._matcher.within is None
        return np.where((last < stop) | ends_with_rows, start[np.minimum(last, stop - 1)], INFINITY)

    def _revise(
        self, keys: Ints, is_awake: Bools, haystack: Haystack, windows: Windows, matches: Matches, frontier: Ints
    ) -> Batch:
        results, group = self._matcher.results(haystack, matches, windows.end), windows.owner[matches.attempt]
        payload = self._keys.values(keys[group]) | results.payload
        results = results.with_payload({name: payload[name] for name in self.shape.schema.names})
        before = self._emitted.events(self._emitted.runs.pop_from(keys, np.where(is_awake, BEGINNING, INFINITY)))
        is_event = results.start < results.end
        again = ((haystack.start[matches.first_rows] >= frontier[group]) & is_event).nonzero()[0]
        self._emitted.add(keys[group[again]], results.take(again))
        self._emitted.collect_garbage()
        return difference(before, results.where(is_event))
