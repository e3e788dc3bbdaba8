"""A partition's share of a source, up to a CTI."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from temporal.model.batch import Batch, Shape
from temporal.model.time import BEGINNING
from temporal.operators.base import Saved, save_batch
from temporal.query.nodes import Source
from temporal.runtime.ingress.arrivals import INSERT, Arrivals
from temporal.runtime.ingress.live_events import LiveEvents
from temporal.runtime.ingress.push import Push
from temporal.runtime.ingress.screening import WatermarkState
from temporal.runtime.ingress.source import Ingress
from temporal.runtime.running import OnReject


class IngressUntil(Ingress):
    """Ends at the CTI `until`. With `hands_over` it skips the changes from then on, and keeps a live source's state."""

    def __init__(self, source: Source, shape: Shape, until: Any, *, hands_over: bool) -> None:
        super().__init__(source, whole_history=True)
        self._until, self._hands_over, self._table = until, hands_over, list[Batch]()
        self._is_signed = source.kind == "changes" and source.id is None
        self.decoder.clock = shape.clock

    def pushes(self, schema: pa.Schema, rows: Iterable[pa.RecordBatch], on_reject: OnReject) -> Iterator[Push]:
        """Commits and yields the pushes of the rows, and then that of the CTI."""
        self.commit(self.prepare(schema.empty_table(), 0))
        is_cut = self._hands_over and not self.source.is_static
        for data in [rows] if self._is_signed else rows:  # signed changes cancel in any order
            push = self.prepare_history(data, 0, self._until) if is_cut else self.prepare(data, 0)
            self.report(push, on_reject)
            self.commit(push)
            if is_cut and self._is_signed:
                self._keep_live(push)
            self._table += push.batches if self._hands_over and self.source.is_static else []
            yield push
        if not self.source.is_static:
            self.commit(push := self.prepare_end_of_history(self._until))
            yield push

    def save(self) -> Saved:
        return super().save() | {"table": list(map(save_batch, self._table))}

    def _keep_live(self, push: Push) -> None:
        """A signed multiset keeps no names, so the events that a retraction can still name are entered now."""
        assert self.decoder.shape is not None
        self._live = LiveEvents(self.source, self.decoder.shape)
        for events in (batch.where(batch.end >= push.history_ends) for batch in push.batches):
            inserts = Arrivals(
                Batch(events.start, events.end, events.end, events.payload), np.full(len(events), INSERT)
            )
            _, commit = self._live.screen(inserts, WatermarkState(BEGINNING, BEGINNING), "drop", 0)
            commit()
