"""A source's rows once they are decoded, and before they are screened."""

from collections.abc import Sequence

import attrs
import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch
from temporal.model.columns import Columns
from temporal.model.compiled import Bools, Ints
from temporal.model.time import BEGINNING, INFINITY

INSERT, RETRACT, CTI, CANCEL, WITHDRAW, CLOSE = range(6)
"""The last two are rows from the other side of a backfill's cut, which are not counted and may match nothing.

`WITHDRAW` deletes its id's event if that has not begun, and `CLOSE` ends it if it has begun and is open.
"""
NO_COLUMNS: Columns = {}


@attrs.define(eq=False)
class Arrivals:
    """Rows as they came, not yet checked. A null time is `INFINITY`.

    On a source that retracts, `kinds` tells each row's kind. Then `rows.was` is the end that a row names,
    and `rows.end` the new end of a retraction.
    """

    rows: Batch
    kinds: Ints | None = None
    unfitted: Columns = NO_COLUMNS
    """Columns that no query reads and that are null in `rows`, as they came, for the report of a rejected row."""
    numbers: Ints | None = None
    """Each row's place in its feed, if a debugger follows the rows."""

    @property
    def is_event(self) -> Bools:
        """Which rows insert a possible event."""
        start, is_insert = self.rows.start, True if self.kinds is None else self.kinds == INSERT
        end = self.rows.end if self.kinds is None else self.rows.was
        return (start > BEGINNING) & (start < INFINITY - 1) & (end > start) & is_insert

    def take(self, rows: Ints) -> "Arrivals":
        kinds, numbers = (None if each is None else each[rows] for each in (self.kinds, self.numbers))
        return Arrivals(self.rows.take(rows), kinds, columns.take(self.unfitted, rows), numbers)

    def on_one_side(self, time: int, *, before: bool, moves_events: bool = False) -> "Arrivals":
        """The changes whose sync time is before `time`, without CTIs, or the rest. Both have those with no time.

        Both have the cancels too, whose events may lie on either side. Where an insert `moves_events`, one on the
        other side may still take an event out of this side, or end it.
        """
        sync, kinds, is_cti = self.rows.start, self.kinds, np.zeros(len(self.rows), np.bool_)
        if kinds is not None:
            sync, is_cti = np.where(kinds == RETRACT, self.rows.sync, sync), kinds == CTI
            is_quiet = (kinds == CANCEL) & (before | (sync < time))
            is_across = self.is_event & ((sync < time) != before) & moves_events
            kinds = np.where(is_quiet, WITHDRAW, np.where(is_across, WITHDRAW if before else CLOSE, kinds))
            sync = np.where(kinds >= WITHDRAW, INFINITY, sync)
        keep = np.where(is_cti, not before, ((sync < time) == before) | (sync == INFINITY))
        arrivals = attrs.evolve(self, kinds=kinds)
        return arrivals if keep.all() else arrivals.take(np.flatnonzero(keep))

    def recast(self, schema: pa.Schema) -> "Arrivals":
        return attrs.evolve(self, rows=self.rows.recast(schema))

    @classmethod
    def concatenate(cls, parts: Sequence["Arrivals"]) -> "Arrivals":
        if len(parts) == 1:
            return parts[0]
        # What came before the first events could not settle the payload's columns.
        schema = columns.schema_of(parts[-1].rows.payload)
        batches = [_padded(part.rows, schema) for part in parts]
        kinds = [part.kinds for part in parts if part.kinds is not None]
        numbers = [part.numbers for part in parts if part.numbers is not None]
        unfitted = [part.unfitted for part in parts]
        is_alike = len(set(map(columns.schema_of, unfitted))) == 1
        return cls(
            Batch.concatenate(batches),
            np.concatenate(kinds) if kinds else None,
            columns.concatenate(unfitted) if is_alike else {},
            np.concatenate(numbers) if numbers else None,
        )


def _padded(rows: Batch, schema: pa.Schema) -> Batch:
    if columns.schema_of(rows.payload) == schema:
        return rows
    fitting = {name: column for name, column in rows.payload.items() if pa.field(name, column.type) in schema}
    return rows.with_payload({f.name: fitting.get(f.name, pa.nulls(len(rows), f.type)) for f in schema})
