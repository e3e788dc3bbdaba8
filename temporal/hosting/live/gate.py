"""A bucket's share of a source. Every bucket of a source keeps the same progress, from what all partitions tell.

A micro-batch has no order, so all its rows are judged by the CTI from before it, and only then move time on.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from temporal.hosting import packing
from temporal.hosting.live.messages import Message
from temporal.model import columns
from temporal.model.batch import Batch
from temporal.model.columns import HIDDEN
from temporal.model.interner import Interner
from temporal.model.time import BEGINNING, moved
from temporal.operators.state.keys import identities
from temporal.operators.state.searches import extremes
from temporal.query.nodes import Source
from temporal.runtime.ingress.decoder import RETRACT, Arrivals
from temporal.runtime.ingress.screening import LATE, NO_LATENESS, UNMATCHED, Pace, Screened
from temporal.runtime.ingress.source import Ingress, Push

KINDS = f"{HIDDEN}kinds"


def leaders(arrivals: Arrivals, source: Source) -> Batch:
    """The few points that move time as all these rows do: the earliest, and the latest of each `progress_by` value."""
    rows, counts = arrivals.rows, arrivals.is_event
    if source.id in rows.payload:
        counts &= columns.validity(rows.payload[source.id])
    payload = {name: column for name, column in rows.payload.items() if name == source.progress_by}
    points = Batch(rows.start, None, None, payload).where(counts)
    if not len(points):
        return points
    chosen = np.array([points.start.argmax()])
    if payload:
        values = Interner()
        ids, _ = values.intern(*identities(list(points.payload.values()), len(points)))
        chosen = np.flatnonzero(points.start == extremes(ids, points.start, values.capacity)[1][ids])
        chosen = chosen[np.unique(ids[chosen], return_index=True)[1]]
    return points.take(np.append(points.start.argmin(), chosen))


class Gate(Ingress):
    def prepare_messages(self, messages: Sequence[Message], number: int) -> Push:
        push, told = self._begin(), [message for message in messages if message["is_progress"]]
        self._admitted: list[Batch] = []
        if parts := [self._arrivals(each["events"]) for each in messages if not each["is_progress"]]:
            self._screen(push, self._in_matching_order(Arrivals.concatenate(parts), number), number, backfill=False)
        # A row that has jumped must not move time, and only this bucket knows which have.
        ahead = [packing.unpacked(each["events"]) for each in told] if self.source.max_jump is None else self._admitted
        cti = self._follow(push, Batch.concatenate(ahead)) if any(map(len, ahead)) else BEGINNING
        self._advance(push, cti)
        self._advance(push, max(each["cti"] for each in told), max(each["horizon"] for each in told))
        return push

    def _judge(self, push: Push, arrivals: Arrivals, number: int, *, backfill: bool) -> Screened:
        if self.source.max_jump is not None:
            self._admitted = [leaders(arrivals, self.source)]
        return self._by_kind(push, arrivals, Pace(push.progress.cti, push.greatest_start), number)

    def _follow(self, push: Push, ahead: Batch) -> int:
        """The CTI that `lateness` gives after these points."""
        ahead, lateness = ahead.take(np.argsort(ahead.start)), self._ticks("lateness", push.decoder.clock)
        push.greatest_start = max(push.greatest_start, int(ahead.start[-1]))
        if lateness == NO_LATENESS:
            return BEGINNING
        if self.source.progress_by:
            return int(self._follow_partitions(push, lateness, Arrivals(ahead)).max())
        return moved(int(ahead.start[-1]), -lateness)

    def _arrivals(self, data: bytes) -> Arrivals:
        rows, shape = packing.unpacked(data), self.decoder.shape
        assert shape is not None
        given = rows.payload
        payload = {f.name: given[f.name] if f.name in given else pa.nulls(len(rows), f.type) for f in shape.schema}
        return Arrivals(rows.with_payload(payload), columns.order_codes(given[KINDS]) if KINDS in given else None)

    def _in_matching_order(self, arrivals: Arrivals, number: int) -> Arrivals:
        """Without an id, a retraction may come before what it names. Those that fail go last, while that helps."""
        if arrivals.kinds is None or self.source.id or RETRACT not in arrivals.kinds:
            return arrivals
        failures = len(arrivals.rows) + 1
        while True:
            verdicts = self._by_kind(self._begin(), arrivals, Pace(self.progress.cti, BEGINNING), number).verdicts
            if verdicts is None:
                return arrivals
            failed = np.isin(verdicts, (UNMATCHED, LATE)) & (arrivals.kinds == RETRACT)
            if np.count_nonzero(failed) in (0, failures):
                return arrivals
            arrivals, failures = arrivals.take(np.argsort(failed, kind="stable")), int(np.count_nonzero(failed))
