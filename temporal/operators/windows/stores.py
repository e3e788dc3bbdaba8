"""What a window operator keeps of its input, and the indexed strategy's way: the events themselves."""

import numpy as np
import pyarrow as pa

from temporal.model.batch import Batch
from temporal.model.compiled import Ints
from temporal.model.ordering import EventOrder
from temporal.model.time import INFINITY
from temporal.operators.base import Saved
from temporal.operators.state.event_index import EventIndex
from temporal.operators.state.lanes import Lanes, Rows
from temporal.operators.ties import TieWarning
from temporal.operators.user_code import Place
from temporal.operators.windows.geometry.base import Cut, Reach
from temporal.operators.windows.members import Calculator, Members, Results


class Store:
    """Holds rows with lifetimes in `lanes`, where the geometry finds them, and computes results from them."""

    lanes: Lanes
    schema: pa.Schema
    """The columns of the results."""
    computes_cheaply = False
    """Whether it gives one result for each window, and calls no module to do so."""

    def apply(self, keys: Ints, batch: Batch, place: Place) -> tuple[Ints, Ints]:
        """Returns the keys that changed, perhaps with repeats, and from when."""
        raise NotImplementedError

    def prepare(self, keys: Ints, until: int) -> None:
        """Called before these keys' lanes are searched for windows that start or end by `until`."""

    def in_event_order(self, rows: Rows) -> Rows:
        raise NotImplementedError

    def marks(self, rows: Rows, which: Ints) -> Ints | None:
        """Numbers that change when the events behind these rows do, other than by a new end. None is all 1."""
        return rows.mark[which]

    def withdraw(self, keys: Ints, since: Ints) -> None:
        """Called before the results of the windows whose anchors are after `since` are revised."""

    def earliest_result(self, cti: int) -> int:
        """A bound on the output CTI, where a result can start before its window."""
        return INFINITY

    def stats(self) -> dict[str, object]:
        return {}

    def compute(self, keys: Ints, rows: Rows, cut: Cut, place: Place) -> Results:
        raise NotImplementedError

    def discard(self, keys: Ints, settled: Ints, reach: Reach) -> Ints:
        """Frees what no unsettled window needs, and returns how many rows each key has left."""
        raise NotImplementedError

    def state_size(self) -> tuple[int, int]:
        raise NotImplementedError

    def save(self) -> Saved:
        raise NotImplementedError

    def load(self, saved: Saved) -> None:
        raise NotImplementedError


class EventStore(Store):
    def __init__(self, index: EventIndex, calculator: Calculator, order: EventOrder) -> None:
        self._index, self._calculator, self._order = index, calculator, order
        self.lanes, self.schema = index.lanes, calculator.schema
        self._ties = TieWarning("the members of a row window", order)

    def events(self, rows: Rows) -> Batch:
        return self._index.events(rows)

    def in_event_order(self, rows: Rows) -> Rows:
        order = self._ties.sort(self._order, rows.group, rows.start, lambda tied: self._index.events(rows, tied))
        return Rows(rows.group, rows.fields.take(order, axis=1))

    def apply(self, keys: Ints, batch: Batch, place: Place) -> tuple[Ints, Ints]:
        self._index.apply(keys, batch)
        return keys, batch.sync

    def compute(self, keys: Ints, rows: Rows, cut: Cut, place: Place) -> Results:
        return self._calculator.compute(
            Members(cut, self._index.events(rows, cut.event), rows.mark[cut.event], keys, place)
        )

    def discard(self, keys: Ints, settled: Ints, reach: Reach) -> Ints:
        self._index.discard(keys, reach.least_start, reach.least_end)
        left = self.lanes.sizes(keys)
        self._calculator.forget(keys, np.where(left > 0, settled, INFINITY), reach.window_start)
        return left

    def state_size(self) -> tuple[int, int]:
        return len(self._index) + len(self._calculator), self._index.nbytes

    def save(self) -> Saved:
        return {"events": self._index.save(), "modules": self._calculator.save()}

    def load(self, saved: Saved) -> None:
        self._index.load(saved["events"])
        self._calculator.load(saved["modules"])
