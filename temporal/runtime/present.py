"""The results of a query that are alive at its watermark."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch, Progress, Shape
from temporal.model.casts import exact_cast
from temporal.model.changes import history_table
from temporal.model.errors import QueryError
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

    def table(self, shape: Shape, key: Mapping[str, Any]) -> pa.Table:
        """Those with the values in `key`. A query that has seen no data has no columns to check it against."""
        events = Batch.empty(shape.schema)
        values = {name: _as_held(value, name, shape) for name, value in key.items()} if len(shape.schema) else {}
        if self._events is not None and all(map(len, values.values())):
            events = self._events.having(values) if values else self._events.all()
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


def _as_held(value: Any, name: str, shape: Shape) -> pa.Array:
    """The value as the only one of a column with that column's type, which is empty if no row can have it."""
    columns.require_columns([name], shape.visible.schema.names)
    kind = shape.schema.field(name).type
    try:
        given = pa.repeat(columns.scalar(value), 1)
        if _family(given.type) == _family(kind) or pa.null() in (given.type, kind):
            return given[:0] if kind == pa.null() and value is not None else exact_cast(given, kind)
    except pa.ArrowInvalid:
        return pa.nulls(0, kind)
    except columns.CONVERSION_ERRORS:
        pass
    raise QueryError(f"Wrong type in current({name}={value!r}): the column {name!r} is {kind}.")


def _family(kind: pa.DataType) -> object:
    """Values of two types can be equal if this is."""
    if pa.types.is_timestamp(kind):
        return kind.id, kind.tz is None
    return "number" if columns.is_number(kind) else kind.id
