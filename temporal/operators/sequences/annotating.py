"""The frame of operators that give each event a *note*, from which its output follows.

A note depends on the events around it: an edge's end, an episode's label, a rank, a scan's state. Input only updates
the stored events. A step then works out each key's notes from its first change up to the *frontier*, emits what
differs, and frees what the CTI has passed. For final output the frontier follows the CTI. Otherwise it is infinite.

    starts    1   4   6   7   9         a late 6 has come, and the frontier is 8
    notes     a   b   ?   c   ?
                  ^ context, then 6 and 7 are worked out, and 9 waits
"""

import numpy as np
import pyarrow as pa

from temporal.model.batch import Batch, Progress, Shape
from temporal.model.compiled import Ints, kernel
from temporal.model.difference import consolidated, difference
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.base import Operator, Saved, Standing
from temporal.operators.state.frontier import frontier_of
from temporal.operators.state.keyed_events import KeyedEvents
from temporal.operators.state.keys import KeyTable
from temporal.operators.state.run_searches import first_from
from temporal.operators.state.saving import save_events, saved_events
from temporal.operators.state.searches import expand_ranges, saturating_add
from temporal.operators.state.sorted_runs import RunRows

NOTE, _LAST_USE = 3, 4
NO_NOTE = BEGINNING
NOTES_AT_ONCE = 1 << 17
"""Events that have waited for the CTI are worked off in steps of about this many, to keep the output small."""


class AnnotatingOperator(Operator):
    """Keeps events with their notes. No change alters output before its sync time, so the CTI passes through."""

    gives_net_changes = True

    notes_read_ends = False
    """Whether an event needs a new note when its end moves."""

    def __init__(self, shape: Shape, keys: KeyTable, stored: pa.Schema, emit: str, column: str | None = None) -> None:
        """Each key goes by the CTI of its value in the `column`, if that is ahead."""
        self.shape, self.keys, self.cti, self.key_ctis = shape, keys, BEGINNING, frontier_of(keys, column)
        self.stored = KeyedEvents(stored, "note", "last use")
        self.keeps_input = self.stored.payloads.keeps_arrays
        self.key_frontiers = self.key_ctis
        """How far each key's frontier must have come, where that is beyond the common one."""
        self.changes = self.key_ctis.timers(lag=1)
        """For each key, the start from which its notes are missing or out of date."""
        self._expiries = self.key_ctis.timers(lag=1)
        self._frontier = BEGINNING if emit == "final" else INFINITY
        self._before: list[Batch] = []  # the output that this step takes back
        self._after: list[Batch] = []  # and the output that it gives

    def annotate(self, keys: Ints, rows: RunRows, since: Ints) -> Ints:
        """The notes of these rows. Those before `since` are context, and new ones have `NO_NOTE`."""
        raise NotImplementedError

    def render(self, rows: RunRows) -> Batch:
        """The output of these rows, given their notes. Their `group` is their key."""
        raise NotImplementedError

    def last_use(self, rows: RunRows) -> Ints:
        """For each row, a time at or after its start. A CTI beyond it frees the row."""
        raise NotImplementedError

    def receive(self, port: int, batch: Batch) -> Batch | None:
        batch = consolidated(batch)
        ids = self.encode(batch)
        self.changes.bring_forward(ids, batch.start)
        if batch.old_ends is not None:
            is_insert = batch.was == batch.start
            self._retract(ids[~is_insert], batch.where(~is_insert))
            ids, batch = ids[is_insert], batch.where(is_insert)
        self.stored.add(ids, batch, np.full(len(ids), NO_NOTE))
        return None

    def encode(self, batch: Batch) -> Ints:
        ids = self.keys.encode(batch)
        self.reserve()
        return ids

    def advance(self, *inputs: Progress) -> tuple[list[Batch], Progress]:
        self.follow(inputs[0])
        output = self.revise(self.frontier_for(inputs[0]))
        if not self.busy:
            self.settle(inputs[0].cti)
        return output, self.key_ctis.passed_on(inputs[0].with_cti(self.cti))

    def follow(self, progress: Progress) -> None:
        """Takes the step's progress, before any note is worked out."""
        self.key_ctis.advance(progress)

    def settled(self, keys: Ints) -> Ints:
        """Each key's CTI before this step. What lies before that is final, and its context may be gone."""
        return self.key_ctis.settled(keys, self.cti)

    def frontier_for(self, progress: Progress) -> int:
        """How far the frontier must have come. It never goes back."""
        return progress.cti

    def has_few_due(self, most: int) -> bool:
        """Whether it waits for the CTI, although fewer than so many notes are missing or out of date."""
        if self._frontier == INFINITY or len(keys := self.changes.due(INFINITY, most)) == most:
            return False
        view = self.stored.runs.view(keys)
        return bool((view.tail - view.rows_from(self.changes.times(keys))).sum() < most)

    def revise(self, frontier: int) -> list[Batch]:
        """Brings the notes before the frontier up to date, and returns the step's net changes."""
        budget = INFINITY if self._frontier == INFINITY and not self.busy else NOTES_AT_ONCE
        self._frontier = frontier = max(self._frontier, frontier)
        output = []
        if len(keys := self.changes.before(frontier, budget)):
            runs, frontiers = self.stored.runs, self.key_frontiers.of(keys, frontier)
            view, since = runs.view(keys), self.changes.times(keys)
            first, stop, earliest, rest = _stretches(view.start, view.head, view.tail, since, frontiers, budget)
            keys, since = keys[: len(first)], since[: len(first)]
            group, places = expand_ranges(first, stop)
            rows = runs.at(group, places)
            notes = self.annotate(keys, rows, since)
            output, rows.fields[NOTE] = self.correct(keys, rows, notes), notes
            runs.overwrite(NOTE, places, notes)
            self.finish_stretch(keys, rows, places, rest)
            self.changes.set(keys, rest)
            self._expiries.bring_forward(keys, earliest)
        self.busy = len(self.changes.before(frontier, 1)) > 0
        before, after, self._before, self._after = self._before, self._after, [], []
        if not before:
            return output + after
        return [*output, difference(Batch.concatenate(before), Batch.concatenate(after or [before[0].slice(0, 0)]))]

    def finish_stretch(self, keys: Ints, rows: RunRows, places: Ints, rest: Ints) -> None:
        """Called when these rows have their notes. `rest` is the start of each key's next row."""
        self.stored.runs.overwrite(_LAST_USE, places, self.last_use(rows))

    def stretch(self, keys: Ints, since: Ints, until: Ints) -> tuple[RunRows, Ints]:
        """Each key's rows from one start up to another, and their places."""
        view = self.stored.runs.view(keys)
        group, places = expand_ranges(view.rows_from(since), view.rows_from(until))
        return self.stored.runs.at(group, places), places

    def correct(self, keys: Ints, rows: RunRows, notes: Ints) -> list[Batch]:
        """Replaces the output of rows whose notes change. An override may return changes that need no comparing."""
        rows, was = RunRows(keys[rows.group], rows.fields), rows.fields[NOTE]
        differs = notes != was
        new = rows.where(differs)
        new.fields[NOTE] = notes[differs]
        self._replace(rows.where(differs & (was != NO_NOTE)), new)
        return []

    def last_before(self, keys: Ints, times: Ints) -> tuple[RunRows, Ints]:
        """The last row of each key that starts before its time, if any, and their places. `group` is the key."""
        view = self.stored.runs.view(keys)
        places = view.rows_from(times) - 1
        places, first = np.unique(places[has_one := places >= view.head], return_index=True)
        return self.stored.runs.at(keys[has_one][first], places), places

    def take_back_before(self, keys: Ints, starts: Ints) -> None:
        """For output that reads the next event too: takes it back while it can still be rendered as it was."""
        rows, places = self.last_before(keys, starts)
        self._replace(rows.where(rows.fields[NOTE] != NO_NOTE), rows.where(np.zeros(len(places), np.bool_)))
        self.stored.runs.overwrite(NOTE, places, np.full(len(places), NO_NOTE))
        self.changes.bring_forward(rows.group, rows.start)

    def settle(self, cti: int) -> None:
        self.cti = cti
        if len(keys := self._expiries.before(cti)):
            ctis = self.key_ctis.of(keys, cti)
            due = np.minimum(self.stored.runs.expire(keys, ctis, _LAST_USE), self.forget_more(keys, ctis))
            self._expiries.set(keys, due)
            if len(empty := keys[due == INFINITY]):
                self.release(empty)
            self.stored.collect_garbage()
        self.key_ctis.settle()

    def release(self, keys: Ints) -> None:
        self.changes.clear(keys)
        self.keys.release(keys)

    def forget_more(self, keys: Ints, ctis: Ints) -> Ints | int:
        """Frees whatever else these keys hold, and says when there is more to free."""
        return INFINITY

    def reserve(self) -> None:
        for part in (self.stored.runs, self.changes, self._expiries):
            part.reserve(self.keys.capacity)

    def standing(self, *inputs: Standing) -> list[Batch]:
        rows = self.stored.runs.select(np.arange(self.stored.runs.keys))
        rows = rows.where(rows.fields[NOTE] != NO_NOTE)
        firsts = range(0, len(rows.group), NOTES_AT_ONCE)
        parts = (slice(first, first + NOTES_AT_ONCE) for first in firsts)
        return [self.render(RunRows(rows.group[part], rows.fields[:, part].copy())) for part in parts]

    def state_size(self) -> tuple[int, int]:
        return len(self.stored) + len(self.keys), self.stored.nbytes + self.keys.nbytes + 2 * self.changes.nbytes

    def save(self) -> Saved:
        return {"events": save_events(self.keys, self.stored, note=NOTE), "cti": self.cti} | self.key_ctis.save()

    def load(self, saved: Saved) -> None:
        """The frontier lies beyond every event that has a note, since it may have been ahead of the CTI.

        Events that lack a note may lie before it, if they were saved with final output.
        """
        self.cti = saved["cti"]
        self.key_ctis.load(saved)
        self._frontier = max(self._frontier, self.cti)
        for ids, events, (notes,) in saved_events(self.keys, self.stored.payloads.schema, saved["events"], "note"):
            self.stored.add(ids, events, notes)
            is_ahead = (notes != NO_NOTE) & (events.start >= self.key_frontiers.of(ids, self.cti))
            self._frontier = int(np.max(events.start + 1, where=is_ahead, initial=self._frontier))
            self.reserve()
            self.changes.bring_forward(ids[notes == NO_NOTE], events.start[notes == NO_NOTE])
        self.reserve()
        frontiers = self.key_frontiers.of(self.keys.ids(), self._frontier)
        self.changes.bring_forward(self.keys.ids(), frontiers)
        self._expiries.wake(self.keys.ids())
        rows, places = self.stretch(self.keys.ids(), np.full(len(self.keys), BEGINNING), frontiers)
        self.stored.runs.overwrite(_LAST_USE, places, self.last_use(rows))

    def _retract(self, ids: Ints, changes: Batch) -> None:
        """An event that was freed cannot change the output any more."""
        found, old = self.stored.remove(ids, changes.removed())
        notes = np.full(len(found), NO_NOTE) if self.notes_read_ends else old.fields[NOTE]
        new = RunRows(old.group, np.array([old.start, changes.end[found], old.ref, notes]))
        new = new.where(new.end != new.start)
        self.stored.runs.insert(new.group, *new.fields)
        self._replace(old.where(old.fields[NOTE] != NO_NOTE), new.where(new.fields[NOTE] != NO_NOTE))

    def _replace(self, old: RunRows, new: RunRows) -> None:
        for rows, batches in ((old, self._before), (new, self._after)):
            if len(rows.group) and len(output := self.render(rows)):
                batches.append(output)


def next_start(rows: RunRows, within: int = INFINITY) -> Ints:
    """For each row, the next later start of its group, or `INFINITY`, but at most `within` after its own."""
    following = _next_start(rows.group, rows.start)
    if within != INFINITY:
        np.minimum(following, saturating_add(rows.start, within), out=following)
    return following


@kernel
def _next_start(group: Ints, start: Ints) -> Ints:
    following, time = np.full(len(group), INFINITY), INFINITY
    for row in range(len(group) - 1, 0, -1):
        at, previous = np.uint64(row), np.uint64(row - 1)
        time = start[at] if start[at] != start[previous] else time
        following[previous] = time = time if group[at] == group[previous] else INFINITY
    return following


@kernel
def _stretches(
    start: Ints, head: Ints, tail: Ints, since: Ints, frontiers: Ints, budget: int
) -> tuple[Ints, Ints, Ints, Ints]:
    """For the keys that the budget allows: the rows to work out, context first, and their first start and the next."""
    first, stop, earliest, rest, group = head.copy(), tail.copy(), since.copy(), np.full(len(head), INFINITY), 0
    while group < len(head) and budget > 0:
        changed = first_from(start, head[group], tail[group], since[group])
        if changed > head[group]:
            earliest[group] = start[changed - 1]
            first[group] = first_from(start, head[group], changed, earliest[group])
        last = first_from(start, changed, tail[group], frontiers[group])
        if last - changed > budget:
            last = first_from(start, changed, last, start[changed + budget - 1] + 1)
        stop[group], rest[group] = last, start[last] if last < tail[group] else INFINITY
        group, budget = group + 1, budget - (last - changed)
    return first[:group], stop[:group], earliest[:group], rest[:group]
