"""A bucket's share of a source. Every bucket of a source keeps the same progress, from what all partitions tell.

A micro-batch has no order, so all its rows are judged by the CTI from before it, and only then move time on.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from temporal.hosting import packing
from temporal.hosting.live.backlog import FileCounter, Position
from temporal.hosting.live.messages import Message
from temporal.model import columns
from temporal.model.batch import Batch
from temporal.model.columns import HIDDEN
from temporal.model.interner import Interner
from temporal.model.ordering import sort_order
from temporal.model.time import BEGINNING, Clock, moved
from temporal.operators.base import Saved
from temporal.operators.state.keys import identities
from temporal.query.nodes import Source
from temporal.runtime.ingress.arrivals import RETRACT, Arrivals
from temporal.runtime.ingress.live_events import has_ids
from temporal.runtime.ingress.push import Push
from temporal.runtime.ingress.screener import Screener
from temporal.runtime.ingress.screening import LATE, NO_LATENESS, UNMATCHED, Screened, WatermarkState
from temporal.runtime.ingress.source import Ingress
from temporal.runtime.ingress.strays import Plausibility

KINDS, _ROWS = f"{HIDDEN}kinds", f"{HIDDEN}rows"


def progress_samples(arrivals: Arrivals, source: Source, clock: Clock) -> Batch:
    """The few points that move time as all these rows do, each with the `_ROWS` that it stands for.

    They are the first and last of each `progress_by` value in each stretch of time that is too short to hold a jump.
    """
    rows, counts = arrivals.rows, arrivals.is_event & has_ids(arrivals.rows, source)
    payload = {name: column for name, column in rows.payload.items() if name == source.progress_by}
    points = Batch(rows.start, None, None, payload).where(counts)
    lateness = 0 if source.lateness is None else clock.ticks(source.lateness, "lateness")
    values, _ = Interner().intern(*identities(list(points.payload.values()), len(points)))
    stretches, _ = Interner().intern(values, points.start // Plausibility.of(clock, lateness).least)
    order, sizes = sort_order(stretches, points.start), np.bincount(stretches)
    last = np.cumsum(sizes) - 1
    points = points.take(order[np.concatenate([last - sizes + 1, last])])
    return points.with_payload(points.payload | {_ROWS: pa.array(np.concatenate([sizes - sizes // 2, sizes // 2]))})


class _BucketScreener(Screener):
    """Judges rows by the CTI from before their micro-batch, and leaves the time where it is."""

    admitted: list[Batch]
    """Under `max_jump`, the progress samples of the rows that have not jumped."""

    def _judge(self, push: Push, arrivals: Arrivals, number: int, *, backfill: bool) -> Screened:
        if self.source.max_jump is not None:
            self.admitted = [progress_samples(arrivals, self.source, push.decoder.clock or Clock())]
        return self.judge_by_kind(push, arrivals, WatermarkState(push.progress.cti, push.greatest_start), number)


class BucketIngress(Ingress):
    _screener: _BucketScreener

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._screener = _BucketScreener(source, self.decoder.clock, whole_history=False)
        self._files_read = Position()

    def prepare_messages(self, messages: Sequence[Message], number: int) -> Push:
        push, reports = self._begin(), [message for message in messages if message["is_progress"]]
        self._screener.admitted = []
        if parts := [self._arrivals(each["events"]) for each in messages if not each["is_progress"]]:
            self._screener.screen(
                push, self._in_matching_order(Arrivals.concatenate(parts), number), number, backfill=False
            )
        # A row that has jumped must not move time, and only this bucket knows which have.
        samples = (packing.unpacked(each["events"]) for each in reports)
        ahead = list(samples) if self.source.max_jump is None else self._screener.admitted
        own_ctis = push.own_ctis
        cti = self._follow(push, Batch.concatenate(ahead)) if any(map(len, ahead)) else BEGINNING
        lateness = self._screener.options(push.decoder.clock).lateness
        if lateness != NO_LATENESS and self.source.progress_by is None:  # a backlog need not end with its latest rows
            cti = moved(push.front.time, -lateness)
        self._files_read, is_history = FileCounter.after(self._files_read, (each["files"] for each in reports))
        push.own_ctis = own_ctis if is_history else push.own_ctis
        self._screener.advance(push, BEGINNING if is_history else cti)
        self._screener.advance(push, max(each["cti"] for each in reports), max(each["horizon"] for each in reports))
        return push

    def save(self) -> Saved:
        return super().save() | {"files_read": self._files_read}

    def load(self, saved: Saved) -> None:
        super().load(saved)
        self._files_read = Position(*saved.get("files_read", ()))

    def _follow(self, push: Push, ahead: Batch) -> int:
        """The CTI that `lateness` gives after these progress samples."""
        ahead = ahead.take(np.argsort(ahead.start))
        push.greatest_start = max(push.greatest_start, int(ahead.start[-1]))
        return self._screener.follow_unordered(push, ahead, columns.order_codes(ahead.payload[_ROWS]))

    def _arrivals(self, data: bytes) -> Arrivals:
        rows, shape = packing.unpacked(data), self.decoder.shape
        assert shape is not None
        given = rows.payload
        payload = columns.padded(given, shape.schema, len(rows))
        return Arrivals(rows.with_payload(payload), columns.order_codes(given[KINDS]) if KINDS in given else None)

    def _in_matching_order(self, arrivals: Arrivals, number: int) -> Arrivals:
        """Without an id, a retraction may come before what it names. Those that fail go last, while that helps."""
        if arrivals.kinds is None or self.source.id or RETRACT not in arrivals.kinds:
            return arrivals
        failures = len(arrivals.rows) + 1
        while True:
            verdicts = self._screener.judge_by_kind(
                self._begin(), arrivals, WatermarkState(self.progress.cti, BEGINNING), number
            ).verdicts
            if verdicts is None:
                return arrivals
            failed = np.isin(verdicts, (UNMATCHED, LATE)) & (arrivals.kinds == RETRACT)
            if np.count_nonzero(failed) in (0, failures):
                return arrivals
            arrivals, failures = arrivals.take(np.argsort(failed, kind="stable")), int(np.count_nonzero(failed))
