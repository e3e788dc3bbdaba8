"""`asof_join`: each left event with the nearest right point on one side of its start. That partner is its note.

    right      1       5           11        the right's CTI is 9
    left           3       6   8      12
    backward       1       5   5      11     only the last can change
    forward        5      11  11       -     the last three are *provisional*, and hold the CTI at 6

For final output an event waits until the right's CTI has settled its partner, so nothing is taken back on the right's
account. A note is twice the partner's ref, plus one if it is provisional. `NO_NOTE` is odd too.
"""

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch, Progress, Shape
from temporal.model.compiled import Bools, Ints
from temporal.model.difference import consolidated
from temporal.model.interner import ABSENT
from temporal.model.ordering import run_starts
from temporal.model.time import BEGINNING, INFINITY, moved
from temporal.operators.base import Saved, saved_ints
from temporal.operators.joins.candidates import NO_PARTNER, Candidates
from temporal.operators.joins.common import SharedKeys, combined, require_one_clock, with_key_ctis
from temporal.operators.joins.layout import JoinLayout
from temporal.operators.sequences.annotating import NO_NOTE, NOTE, AnnotatingOperator
from temporal.operators.spans.lifetimes import unfolded
from temporal.operators.state.frontier import frontier_of
from temporal.operators.state.run_searches import distinct_starts_back
from temporal.operators.state.saving import load_events, prefixed, save_events, unprefixed
from temporal.operators.state.searches import saturating_add
from temporal.operators.state.sorted_runs import RunRows
from temporal.query.binary import AsofJoin
from temporal.query.numbering import has_unique_numbers
from temporal.query.per_key import key_columns


class AsofOperator(AnnotatingOperator):
    def __init__(self, node: AsofJoin, left: Shape, right: Shape, emit: str) -> None:
        require_one_clock("asof_join", left, right)
        self._shared, self._layout = SharedKeys("asof_join", node, left, right), JoinLayout(node, left, right)
        self._key_columns, shape = key_columns(node).inputs, Shape(self._layout.schema, left.clock)
        super().__init__(shape, self._shared, self._layout.stored[0], emit, self._shared.name_of(*self._key_columns))
        self.key_frontiers = frontier_of(self.keys, self._shared.name_of(right=self._key_columns[1]))
        self.changes = self.key_frontiers.timers(lag=1)
        self._node, self._is_forward, self._is_final = node, node.direction == "forward", emit == "final"
        self._tolerance = INFINITY if node.tolerance is None else left.clock.ticks(node.tolerance, "tolerance")
        # Where no row number does, the whole row settles a tie.
        needed = (*self._layout.names(1).values(), columns.ROW_NUMBER)
        names = needed if has_unique_numbers(node.right) else right.schema.names
        kept = pa.schema(field for field in right.schema if field.name in names and field.name not in node.right_keys)
        self._right = Candidates(kept, self._tolerance, forward=self._is_forward)
        self.keeps_input |= self._right.payloads.keeps_arrays
        traits = node.traits(emit)
        # Where the plan says that ends stay put, one event must not pass for another with a new end.
        self._ends_move, self.gives_net_changes = traits.settles_by_end, traits.ends_move or traits.only_points
        self._provisional, self._decisions = self.key_ctis.holds(), self.key_frontiers.timers(lag=1)
        """For each key, the start of its first provisional event, and the time that the right's CTI must pass."""
        self._right_cti = self._promised = BEGINNING

    def receive(self, port: int, batch: Batch) -> Batch | None:
        if port == 0:
            return super().receive(port, batch)
        points = consolidated(self._shared.matchable(1, batch))
        ids = super().encode(self._shared.keys_of(1, points))
        keys, since = self.keys.earliest(ids, points.start)
        self._right.apply(ids, points)
        if self._is_forward:  # only the provisional events after the previous point can get another partner
            view = self._right.runs.view(keys)
            previous = distinct_starts_back(view.start, view.head, view.tail, since, 1)
            since = np.minimum(since, self._provisional.times(keys))
            since = np.maximum(since, np.where(previous == INFINITY, BEGINNING, previous))
        self.changes.bring_forward(keys, since)
        return None

    def encode(self, batch: Batch) -> Ints:
        return super().encode(self._shared.keys_of(0, batch))

    def advance(self, *inputs: Progress) -> tuple[list[Batch], Progress]:
        left, right = inputs
        self._right_cti = right.cti
        self.key_frontiers.advance(right.moved(1) if self._node.strict and not self._is_forward else right)
        self.key_frontiers.settle()
        if len(keys := self._decisions.before(right.cti)):
            self.changes.bring_forward(keys, self._provisional.times(keys))
        output, progress = super().advance(
            with_key_ctis(combined(left, right, min(left.cti, right.cti)), inputs, self._key_columns)
        )
        if not self.busy:
            self._promised = min(left.cti, self.frontier_for(progress), self._provisional.earliest)
        progress = self.key_ctis.passed_on(progress.with_cti(self._promised), self._provisional)
        return output if self.gives_net_changes else list(map(unfolded, output)), progress

    def frontier_for(self, progress: Progress) -> int:
        return moved(self._right_cti, self._node.strict and not self._is_forward)

    def annotate(self, keys: Ints, rows: RunRows, since: Ints) -> Ints:
        view, was = self._right.runs.view(keys), rows.fields[NOTE]
        places, refs = self._right.partners(view, rows.group, rows.start, strict=self._node.strict)
        # A settled event keeps its note, since its partner may have left the runs.
        notes, is_settled = 2 * refs, (rows.start < self.settled(keys)[rows.group]) & (was & 1 == 0)
        if self._is_forward:
            reach = np.where(places == ABSENT, saturating_add(rows.start, self._tolerance), view.start[places])
            right_ctis = self.key_frontiers.of(keys, self._right_cti)
            may_change = self._can_match(keys) & (right_ctis != INFINITY)
            is_open = (reach >= right_ctis[rows.group]) & may_change[rows.group] & ~is_settled
            self._await_decisions(keys, rows, since, is_open.nonzero()[0], reach)
            notes[is_open] = NO_NOTE if self._is_final else notes[is_open] + 1
        np.copyto(notes, was, where=is_settled)
        return notes

    def correct(self, keys: Ints, rows: RunRows, notes: Ints) -> list[Batch]:
        """A partner that stops being provisional changes nothing."""
        was = rows.fields[NOTE]
        differs = notes >> 1 != was >> 1
        old, rows.fields[NOTE] = rows.where(differs & (was != NO_NOTE)), notes
        self._replace(old, rows if differs.all() else rows.where(differs))
        return []

    def render(self, rows: RunRows) -> Batch:
        rows = rows.where(rows.fields[NOTE] >> 1 > NO_PARTNER) if self._node.how == "inner" else rows
        events, names = self.stored.events(rows), self._layout.names(1)
        partners = self._right.payloads.take(rows.fields[NOTE] >> 1, list(names.values()))
        return events.with_payload(self._layout.result(events.payload | self._layout.side(1, partners), len(events)))

    def last_use(self, rows: RunRows) -> Ints:
        last_change = rows.end if self._ends_move else rows.start
        return np.where(rows.fields[NOTE] & 1, INFINITY, last_change) if self._is_forward else last_change

    def forget_more(self, keys: Ints, ctis: Ints) -> Ints:
        return self._right.expire(keys, ctis)

    def settle(self, cti: int) -> None:
        super().settle(cti)
        if self._right.payloads.is_mostly_garbage(len(self._right) + len(self.stored) + 1):
            runs, places = self.stored.runs, self.stored.runs.places()
            places = places[runs.arena[NOTE, places] != NO_NOTE]
            notes = runs.arena[NOTE, places]
            runs.overwrite(NOTE, places, 2 * self._right.compact(notes >> 1) + (notes & 1))

    def reserve(self) -> None:
        super().reserve()
        for part in (self._right.runs, self._provisional, self._decisions):
            part.reserve(self.keys.capacity)

    def kept_columns(self, port: int) -> list[str]:
        if port:
            return [*self._node.right_keys, *self._right.payloads.schema.names]
        return [*self._node.left_keys, *self._layout.names(0)]

    def state_size(self) -> tuple[int, int]:
        rows, size = super().state_size()
        return rows + len(self._right), size + self._right.nbytes

    def save(self) -> Saved:
        """The table "partners" has a row for each event. A saved note is as if every partner had the ref 1."""
        saved = super().save()
        events, notes = saved["events"], saved_ints(saved["events"], "note")
        partners = prefixed("payload", self._right.payloads.chunked(np.maximum(notes >> 1, NO_PARTNER)))
        return saved | {
            "events": _with_notes(events, np.where(notes > 1, 2 + (notes & 1), notes)),
            "partners": pa.table({"start": events["start"]} | partners),
            "right": save_events(self.keys, self._right),
            "promised": self._promised,
            **({"right CTIs": ctis} if (ctis := self.key_frontiers.save()) else {}),
        }

    def load(self, saved: Saved) -> None:
        self.key_frontiers.load(saved.get("right CTIs", {}))
        load_events(self.keys, self._right, saved["right"])
        payloads, notes = self._right.payloads, saved_ints(saved["events"], "note")
        refs = len(payloads) + np.arange(len(notes))
        for chunk in saved["partners"].to_batches():
            payloads.append(unprefixed("payload", payloads.schema, chunk), len(chunk))
        notes = np.where(notes > 1, 2 * refs + (notes & 1), notes)
        super().load(saved | {"events": _with_notes(saved["events"], notes)})
        rows = self.stored.runs.select(np.arange(self.stored.runs.keys))
        rows = rows.where(rows.fields[NOTE] & 1 == 1)
        self.changes.bring_forward(rows.group, rows.start)
        self._promised = saved["promised"]

    def _can_match(self, keys: Ints) -> Bools:
        has_no_null = np.ones(len(keys), np.bool_)
        for column in self.keys.values(keys).values():
            has_no_null &= columns.validity(column)
        return has_no_null

    def _await_decisions(self, keys: Ints, rows: RunRows, since: Ints, provisional: Ints, reach: Ints) -> None:
        """Sets the timers of the keys whose first provisional event was among these rows, or that had none."""
        first, times = provisional[run_starts(rows.group[provisional])], np.full((2, len(keys)), INFINITY)
        times[:, rows.group[first]] = rows.start[first], np.minimum(reach[first], INFINITY - 1)
        is_renewed = since <= self._provisional.times(keys)
        for timers, due in zip((self._provisional, self._decisions), times, strict=True):
            timers.set(keys[is_renewed], due[is_renewed])


def _with_notes(events: pa.Table, notes: Ints) -> pa.Table:
    return events.set_column(events.schema.get_field_index("note"), "note", pa.array(notes, pa.int64()))
