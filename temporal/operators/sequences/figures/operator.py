"""Gives each event, the *subject*, figures that are computed from the *members* of its frames.

It keeps each key's unsettled subjects, the members that those and later ones need, and the output that can still be
retracted. Input only updates the stores. A step visits the keys that are due: it admits their changed members, computes
the figures that are missing or out of date, and frees what no frame reaches any more. For final output that happens
up to the *frontier*, which follows the CTI, so each figure is computed once. Otherwise it goes on to the last event.

    starts     1   4   6   7   9        the frontier is 8, and the figures are lag(1) and lead(1)
                       ^ settled up to 7, which waits for 9 and holds the CTI
    kept               6   7   9        6 is the lag of 7
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from temporal.model.batch import Batch, Progress, Shape
from temporal.model.compiled import Ints, grown
from temporal.model.difference import consolidated
from temporal.model.time import BEGINNING, INFINITY, moved
from temporal.operators.base import Operator, Saved, Standing
from temporal.operators.sequences.annotating import NOTES_AT_ONCE
from temporal.operators.sequences.figures.combining import CHECKSUM
from temporal.operators.sequences.figures.frames import Stretch, shifted, starts_at
from temporal.operators.sequences.figures.revisions import ShownOutput, move_ends
from temporal.operators.sequences.figures.store import OrderedEvents
from temporal.operators.state.frontier import frontier_of
from temporal.operators.state.keys import KeyTable
from temporal.operators.state.saving import load_events, save_events
from temporal.operators.state.sorted_runs import END, START, RunView
from temporal.operators.state.timers import KEYS_AT_ONCE
from temporal.query.figures import Figures, WindowJoin
from temporal.query.nodes import EPISODE

_STORES = "events", "right events"
_AT_THE_END = INFINITY - 1
"""When a key is due that has state, but nothing to do before the end of time."""


class FigureOperator(Operator):
    """The subjects and the members may be one store."""

    gives_net_changes = True
    _reach = 0
    """How many ticks after its start a subject's members may start."""
    _lead = 0
    """How many later events a subject waits for."""
    _expire = INFINITY

    def __init__(
        self,
        node: Figures | WindowJoin,
        passed: Shape,
        keys: KeyTable,
        stores: Sequence[OrderedEvents],
        emit: str,
        column: str | None,
    ) -> None:
        """`passed` has the subjects' columns that go on. `stores` has the subjects, and any other members.

        Each key goes by the CTI of its value in the `column`, if that is ahead.
        """
        self._keys, self._stores, self._subjects, self._members = keys, stores, stores[0], stores[-1]
        self._is_final, self._ends_move, members = emit == "final", node.traits(emit).settles_by_end, self._members
        figures = {field.name: field.type for each in members.calculators for field in each.schema}
        types = dict(zip(passed.schema.names, passed.schema.types, strict=True))
        types |= {name: figures[name] for name in (*dict(node.figures), *figures)}
        self._passed = [name for name in passed.schema.names if name not in figures]
        self._shown = ShownOutput(pa.schema(types), [name for each in members.calculators for name in each.rounded])
        given = {name: kind for name, kind in types.items() if not name.startswith((CHECKSUM, EPISODE))}
        self.shape = Shape(pa.schema(given), passed.clock)
        self.keeps_input = any(each.payloads.keeps_arrays for each in self._stores)
        frames = [each.frame for each in members.calculators]
        self._memory = max([0, *(-each.first for each in frames if not each.counts_rows)])
        """For how many ticks a member stays in the frames that are lengths of time."""
        self._counts_rows = any(each.counts_rows for each in frames)
        self._key_ctis = frontier_of(keys, column)
        self._due = self._key_ctis.timers()
        """For each key, the least frontier at which it needs a visit."""
        self._holds = self._key_ctis.holds()
        """For each key, the start of its first unsettled subject."""
        self._stale = np.zeros(0, np.int64)
        """For each key, the time from which its speculative figures are out of date."""
        self._stale_until = BEGINNING
        self._moves: list[Batch] = []

    def encode(self, batch: Batch) -> Ints:
        """The keys of subjects, or of output."""
        return self._keys.encode(batch)

    def receive(self, port: int, batch: Batch) -> Batch | None:
        batch = consolidated(batch)
        ids = self.encode(batch)
        self._reserve()
        if self._ends_move and (moves := (batch.was != batch.start) & (batch.end != batch.start)).any():
            self._move_ends(ids[moves], batch.where(moves))
            ids, batch = ids[~moves], batch.where(~moves)
        if len(batch):
            keys, earliest = self._subjects.change(ids, batch)
            if batch.old_ends is None:
                self._holds.bring_forward(keys, earliest)
            else:
                self._hold(keys, self._subjects.runs.view(keys))
            self._outdate(keys, earliest, earliest, batch)
        return None

    def advance(self, *inputs: Progress) -> tuple[list[Batch], Progress]:
        output, progress = self._step(inputs[0]), inputs[0].with_cti(min(inputs[0].cti, self._holds.earliest))
        return output, self._key_ctis.passed_on(progress, self._holds)

    def standing(self, *inputs: Standing) -> list[Batch]:
        return [self._narrowed(self._shown.events(self._shown.runs.select(np.arange(self._shown.runs.keys))))]

    def state_size(self) -> tuple[int, int]:
        parts: list[Any] = [*self._stores, self._shown, self._keys]
        return sum(map(len, parts)), sum(each.nbytes for each in (*parts, self._due, self._holds, self._stale))

    def save(self) -> Saved:
        stores = {name: store.save() for name, store in zip(_STORES, self._stores, strict=False)}
        return stores | {"shown": save_events(self._keys, self._shown)} | self._key_ctis.save()

    def load(self, saved: Saved) -> None:
        self._key_ctis.load(saved)
        for name, store in zip(_STORES, self._stores, strict=False):
            store.load(saved[name])
        load_events(self._keys, self._shown, saved["shown"])
        self._reserve()
        keys = self._keys.ids()
        self._hold(keys, self._subjects.runs.view(keys))
        self._stale[keys], self._stale_until = self._holds.times(keys), INFINITY
        self._due.wake(keys)

    def _reserve(self) -> None:
        if (capacity := self._keys.capacity) > len(self._stale):
            self._stale = grown(self._stale, capacity, INFINITY)
            parts: list[Any] = [self._shown.runs, self._due, self._holds, *self._stores]
            for part in parts:
                part.reserve(len(self._stale))

    def _move_ends(self, ids: Ints, moves: Batch) -> None:
        waits = moves.start >= self._subjects.settled[ids]
        move_ends(self._subjects, ids[waits], moves.where(waits), self._passed)
        self._moves.append(move_ends(self._shown, ids, moves, self._passed))
        self._due.bring_forward(ids, _after(moves.end))

    def _outdate(self, keys: Ints, since: Ints, passed: Ints, changes: Batch) -> None:
        """These keys' figures change from `since` on. For final output they are due once the frontier has `passed`."""
        if self._is_final:
            self._due.bring_forward(keys, _after(passed))
            return
        self._due.wake(keys)
        self._stale[keys] = np.minimum(self._stale[keys], since)
        last = INFINITY if self._counts_rows else moved(changes.extent[1], self._memory)
        self._stale_until = max(self._stale_until, min(last + 1, INFINITY))

    def _step(self, progress: Progress) -> list[Batch]:
        self._key_ctis.advance(progress)
        output, self._moves, frontier = self._moves, [], progress.cti
        now = frontier if frontier == INFINITY else min(frontier, _AT_THE_END - 1)
        if len(keys := self._due.due(now, KEYS_AT_ONCE if self._is_final else INFINITY)):
            output.append(self._visit(*self._portion(keys, frontier)))
        self.busy, self._stale_until = len(self._due.due(now, 1)) > 0, BEGINNING
        if not self.busy:
            self._key_ctis.settle()
        output = [self._narrowed(each) for each in output if len(each)]
        return output if len(output) < 2 else [consolidated(Batch.concatenate(output))]

    def _portion(self, keys: Ints, frontier: int) -> tuple[Ints, Ints]:
        """The keys that this step takes, and the frontier of each. Final output comes in portions, to stay small."""
        frontiers = self._key_ctis.of(keys, frontier)
        if not self._is_final or len(self._subjects) <= NOTES_AT_ONCE:
            return keys, frontiers
        view = self._subjects.runs.view(keys)
        first, stop = view.rows_from(self._subjects.settled[keys]), view.rows_from(frontiers)
        total = np.cumsum(np.maximum(stop - first, 0))
        if (last := int(np.searchsorted(total, NOTES_AT_ONCE, "right"))) < len(keys):
            cut = view.start[stop[last] - (total[last] - NOTES_AT_ONCE)] + 1
            due = self._due.times(keys)[last]
            frontiers[last] = frontiers[last] if due == _AT_THE_END else max(cut, due)
        return keys[: last + 1], frontiers[: last + 1]

    def _visit(self, keys: Ints, frontier: Ints) -> Batch:
        members = self._members.runs.view(keys)
        subjects = members if self._subjects is self._members else self._subjects.runs.view(keys)
        until = shifted(frontier, self._reach) if self._is_final else np.full(len(keys), INFINITY)
        admitted = self._members.admit(keys, members, until)
        closes = self._closing_times(subjects)
        is_closed = (closes < frontier) | (frontier == INFINITY)
        settled = np.where(is_closed, frontier, self._back(subjects, frontier))
        np.maximum(settled, self._subjects.settled[keys], out=settled)
        output = (
            self._give(keys, subjects, settled, admitted) if self._is_final else self._revise(keys, subjects, admitted)
        )
        self._members.settled[keys] = np.maximum(self._members.settled[keys], shifted(settled, self._reach))
        self._subjects.settled[keys] = settled
        self._hold(keys, subjects)

        due = np.minimum(closes, starts_at(subjects, subjects.rows_from(frontier)))
        if self._memory or self._members is not self._subjects:
            oldest = starts_at(members, members.rows_from(shifted(frontier, -self._memory)))
            due = np.minimum(due, shifted(oldest, self._memory))
        for store, view in {self._subjects: subjects, self._members: members}.items():
            store.free(keys, view, settled, is_closed)
        self._schedule(keys, np.minimum(due, self._free_shown(keys, settled, frontier)))
        return output

    def _hold(self, keys: Ints, subjects: RunView) -> None:
        self._holds.set(keys, starts_at(subjects, subjects.rows_from(self._subjects.settled[keys])))

    def _closing_times(self, subjects: RunView) -> Ints:
        """For each key, the last time at which an event can still join it."""
        if self._expire == INFINITY:
            return np.full(len(subjects.head), INFINITY)
        return shifted(starts_at(subjects, np.maximum(subjects.tail - 1, subjects.head)), self._expire)

    def _back(self, subjects: RunView, times: Ints) -> Ints:
        """For each key, the time from which subjects have a lead that starts at or after this one."""
        if not self._lead:
            return times
        return np.minimum(times, starts_at(subjects, np.maximum(subjects.rows_from(times) - self._lead, subjects.head)))

    def _computed(
        self, keys: Ints, subjects: RunView, times: tuple[Ints, Ints], admitted: Stretch
    ) -> tuple[Stretch, Batch]:
        """The subjects that start between two times, and their output."""
        first, stop = map(subjects.rows_from, times)
        is_same = admitted.view is subjects and (first == admitted.first).all() and (stop == admitted.stop).all()
        rows = admitted if is_same else Stretch(self._subjects.source(subjects), keys, first, np.maximum(first, stop))
        schema = self._shown.payloads.schema
        if not len(rows):
            return rows, Batch.empty(schema)
        payload = rows.events.payload | self._members.figures(rows, admitted.source)
        return rows, rows.events.with_payload({name: payload[name] for name in schema.names})

    def _give(self, keys: Ints, subjects: RunView, until: Ints, admitted: Stretch) -> Batch:
        rows, output = self._computed(keys, subjects, (self._subjects.settled[keys], until), admitted)
        if self._ends_move:
            self._shown.add(keys[rows.group], output)
        return output

    def _revise(self, keys: Ints, subjects: RunView, admitted: Stretch) -> Batch:
        stale, until = self._stale[keys], np.full(len(keys), self._stale_until)
        since = np.maximum(self._back(subjects, stale), self._subjects.settled[keys])
        since[stale == INFINITY], self._stale[keys] = INFINITY, INFINITY
        _, output = self._computed(keys, subjects, (since, until), admitted)
        changes = self._shown.corrections(keys, since, until, output)
        self._shown.apply(self.encode(changes), changes)
        return changes

    def _free_shown(self, keys: Ints, settled: Ints, frontier: Ints) -> Ints | int:
        """Frees the output that cannot change, and says for each key what the frontier must pass for more to go."""
        if not len(self._shown):
            return INFINITY
        due = self._shown.runs.expire(keys, settled, END if self._ends_move else START)
        self._shown.collect_garbage()
        return np.where(due < frontier, INFINITY, due)  # what waits for a lead goes when that comes

    def _schedule(self, keys: Ints, passed: Ints) -> None:
        is_empty = sum(each.runs.sizes(keys) for each in (*self._stores, self._shown)) == 0
        self._due.set(keys, np.where(is_empty, INFINITY, _after(passed)))
        if len(empty := keys[is_empty]):
            for store in self._stores:
                store.settled[empty] = BEGINNING
            self._keys.release(empty)

    def _narrowed(self, output: Batch) -> Batch:
        return output.with_payload({name: output.payload[name] for name in self.shape.schema.names})


def _after(times: Ints) -> Ints:
    return np.minimum(times, _AT_THE_END - 1) + 1
