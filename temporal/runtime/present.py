"""The results of a query that are alive at its watermark."""

import pyarrow as pa

from temporal.model.batch import Batch, Progress, Shape
from temporal.model.changes import history_table
from temporal.model.time import BEGINNING, INFINITY, moved
from temporal.operators.base import Saved
from temporal.operators.state.unsettled import UnsettledEvents


class CurrentResults:
    """Keeps each result until the CTI has passed its end. At the end of time, the present is where the data ended."""

    def __init__(self) -> None:
        self._events: UnsettledEvents | None = None
        self._now = BEGINNING

    def follow(self, batches: list[Batch], progress: Progress, shape: Shape) -> None:
        if batches and self._events is None:
            self._events = UnsettledEvents(shape.schema, ends_move=True)
        self._now = max(
            self._now, moved(progress.horizon, -1) if progress.watermark == INFINITY else progress.watermark
        )
        if self._events is not None:
            for batch in batches:
                self._events.apply(batch)
            self._events.pop_settled(min(progress.cti, self._now))

    def table(self, shape: Shape) -> pa.Table:
        events = Batch.empty(shape.schema) if self._events is None else self._events.all()
        return history_table(events.where((events.start <= self._now) & (events.end > self._now)), shape)

    def change_columns(self, schema: pa.Schema) -> None:
        """Results from before an edit are null in the columns that are new, or have another type."""
        saved = self.save()
        if events := saved["events"]:
            events["payload"] = events["payload"].select(
                [each.name for each in events["payload"].schema if each in schema]
            )
        self.load(saved, schema)

    def save(self) -> Saved:
        return {"now": self._now, "events": None if self._events is None else self._events.save()}

    def load(self, saved: Saved, schema: pa.Schema | None) -> None:
        self._now = saved["now"]
        if saved["events"] is not None:
            self._events = UnsettledEvents(schema or saved["events"]["payload"].schema, ends_move=True)
            self._events.load(saved["events"])
