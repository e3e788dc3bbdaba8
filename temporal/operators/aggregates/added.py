"""An aggregate that an edit added to a running window. It is null for the windows that have a member that it missed."""

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch
from temporal.model.columns import HIDDEN, Columns
from temporal.model.compiled import Bools, Ints
from temporal.operators.aggregates.partials import Counts
from temporal.operators.user_code import ErrorLocator
from temporal.query.aggregates import Aggregate


class MissedEvents(Counts):
    """Counts the events that start before `since`. A slice from before the edit is loaded with a count of one."""

    def __init__(self, since: int) -> None:
        super().__init__(None, pa.int64())
        self._since = since

    def count_one(self, slots: Ints) -> None:
        self._table[slots] = 1

    def add_counted(self, slots: Ints, events: Batch, place: ErrorLocator, distinct: Ints, sizes: Ints) -> None:
        self.add(slots, events, place)

    def add(self, slots: Ints, events: Batch, place: ErrorLocator) -> None:
        super().add(slots[events.start < self._since], events, place)


def missed_column(aggregate: Aggregate) -> str:
    return f"{HIDDEN}missed before {aggregate.since}"


def whole_windows(aggregate: Aggregate, results: Columns) -> Bools:
    return np.asarray(columns.raw_values(results[missed_column(aggregate)], np.int64) == 0)


def spread_over(values: pa.Array, whole: Bools) -> pa.Array:
    """The results of the whole windows, with nulls for the others."""
    return values.take(pa.array(np.cumsum(whole) - 1, mask=~whole))
