"""`group_by(expire=)`: labels each event with the first start of its episode, a run without a longer gap.

    starts      1  3  4        12  13          with a gap of 5
    episode     1  1  1        12  12          a late 8 would relabel the last two

A label depends only on earlier starts, so the CTI passes straight through.
"""

import numpy as np
import pyarrow as pa

from temporal.model.batch import Batch, Progress, Shape
from temporal.model.compiled import Ints, IntTable, grown, kernel
from temporal.model.difference import consolidated, difference, payload_marks, unclaimed
from temporal.model.interner import ABSENT, pair_up
from temporal.model.ordering import sort_order
from temporal.model.time import BEGINNING, INFINITY, moved
from temporal.operators.base import Operator, Saved, saved_ints
from temporal.operators.state.agenda import Agenda
from temporal.operators.state.event_index import PayloadLanes
from temporal.operators.state.keys import KeyTable
from temporal.operators.state.lanes import END, REF, START
from temporal.operators.windows.geometry.searches import next_endpoint
from temporal.query.nodes import EPISODE, Episodes

_LABEL = 4


class EpisodesOperator(Operator):
    """Keeps the events that can still change, and for each key the last start that cannot, with its label."""

    def __init__(self, node: Episodes, upstream: Shape, *, ends_move: bool) -> None:
        self.shape = Shape(upstream.schema.append(pa.field(EPISODE, pa.int64())), upstream.clock)
        self._gap, self._ends_move = upstream.clock.ticks(node.gap, "expire"), ends_move
        self._keys, self._events = (
            KeyTable(upstream.schema, node.keys),
            PayloadLanes(upstream.schema, "episode"),
        )
        self._last_settled = np.zeros((0, 2), np.int64)  # a start and its label
        self._agenda, self._cti = Agenda(), BEGINNING

    def receive(self, port: int, batch: Batch) -> Batch | None:
        batch = consolidated(batch)
        if not len(batch):
            return None
        ids = self._keys.encode(batch)
        self._reserve()
        keys, group = np.unique(ids, return_inverse=True)
        since = np.full(len(keys), self._cti)
        np.minimum.at(since, group, batch.start)
        old = self._events.lanes.pop_from(keys, since)

        marks, come, gone = payload_marks(batch), batch.end != batch.start, batch.was != batch.start
        named = pair_up(
            (group[gone], batch.start[gone], marks[gone] ^ batch.was[gone]),
            (old.group, old.start, old.mark ^ old.end),
        )
        assert (named != ABSENT).all(), "a retraction names a live event"
        labels = np.full(len(batch), BEGINNING)
        labels[gone] = old.fields[_LABEL][named]
        stays, added = unclaimed(named, len(old.group)), batch.added()
        refs = self._events.payloads.append(added.payload, len(added))
        fields = np.concatenate(
            [old.fields[:, stays], [added.start, added.end, refs, marks[come], labels[come]]], axis=1
        )
        groups = np.concatenate([old.group[stays], group[come]])
        order = sort_order(groups, fields[START].copy())
        groups, fields, is_new = groups[order], fields.take(order, axis=1), order >= np.count_nonzero(stays)

        last_start, last_label = np.ascontiguousarray(self._last_settled[keys].T)
        relabelled = fields.copy()
        relabelled[_LABEL] = _label(
            groups, fields[START], fields[_LABEL], last_start, last_label, self._cti, self._gap
        )
        moves = relabelled[_LABEL] != fields[_LABEL]
        before = self._labelled(np.concatenate([old.fields[:, ~stays], fields[:, moves & ~is_new]], axis=1))
        after = self._labelled(relabelled[:, moves | is_new])
        self._events.lanes.insert(keys[groups], *relabelled)
        self._agenda.bring_forward(keys, np.full(len(keys), BEGINNING))
        return difference(before, after)

    def advance(self, *inputs: Progress) -> tuple[list[Batch], Progress]:
        cti = inputs[0].cti
        keys = self._keys.ids() if cti == INFINITY else self._agenda.due(cti)
        if len(keys) and cti > self._cti:
            self._settle(keys, cti)
        self._cti = cti
        return [], inputs[0]

    def state_size(self) -> tuple[int, int]:
        parts = (self._events, self._keys, self._last_settled, self._agenda)
        return len(self._events) + len(self._keys), sum(part.nbytes for part in parts)

    def save(self) -> Saved:
        keys = self._keys.ids()
        start, label = np.ascontiguousarray(self._last_settled[keys].T)
        last = pa.table({"key": keys, "start": start, "episode": label})
        return {"keys": self._keys.save(), "events": self._events.save(), "last": last, "cti": self._cti}

    def load(self, saved: Saved) -> None:
        self._keys.load(saved["keys"])
        self._reserve()
        self._events.load(saved["events"])
        keys, start, label = (saved_ints(saved["last"], name) for name in ("key", "start", "episode"))
        self._last_settled[keys], self._cti = np.stack([start, label], axis=1), saved["cti"]
        self._agenda.set(keys, np.full(len(keys), BEGINNING))

    def _reserve(self) -> None:
        self._last_settled = grown(self._last_settled, self._keys.capacity, BEGINNING)
        self._events.lanes.reserve(self._keys.capacity)
        self._agenda.reserve(self._keys.capacity)

    def _labelled(self, fields: IntTable) -> Batch:
        fields = np.ascontiguousarray(fields)
        payload = self._events.payloads.take(fields[REF]) | {EPISODE: pa.array(fields[_LABEL])}
        return Batch(fields[START], fields[END], None, payload)

    def _settle(self, keys: Ints, cti: int) -> None:
        lanes, now = self._events.lanes, np.full(len(keys), cti)
        rows = lanes.select(keys, np.full(len(keys), self._cti), until=now)
        is_last = rows.start < cti
        is_last[:-1] &= ~is_last[1:] | (rows.group[1:] != rows.group[:-1])
        self._last_settled[keys[rows.group[is_last]]] = rows.fields[[START, _LABEL]][:, is_last].T
        self._events.discard(keys, *((None, now) if self._ends_move and cti != INFINITY else (now, None)))

        last_start = self._last_settled[keys, 0]
        may_go_on = (last_start >= moved(cti, -self._gap)) & (last_start != BEGINNING)
        expiry = np.where(
            may_go_on, np.minimum(last_start, INFINITY - 2 - self._gap) + self._gap + 1, INFINITY
        )
        is_live = may_go_on | (lanes.sizes(keys) > 0)
        # One tick back, so that an event that ends at the CTI is looked at again.
        change = np.maximum(next_endpoint(*lanes.view(keys), now - 1), min(cti, INFINITY - 1) + 1)
        self._agenda.set(keys, np.where(is_live, np.minimum(change, expiry), INFINITY))
        self._last_settled[keys[~is_live]] = BEGINNING
        self._keys.release(keys[~is_live])


@kernel
def _label(
    group: Ints, start: Ints, known: Ints, last_start: Ints, last_label: Ints, cti: int, gap: int
) -> Ints:
    labels, previous, label = known.copy(), BEGINNING, BEGINNING
    for row in range(len(group)):
        if row == 0 or group[row] != group[row - 1]:
            previous, label = last_start[group[row]], last_label[group[row]]
        if start[row] >= cti:
            if previous == BEGINNING or np.uint64(start[row]) - np.uint64(previous) > np.uint64(gap):
                label = start[row]
            labels[row], previous = label, start[row]
    return labels
