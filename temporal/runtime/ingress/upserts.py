"""An `upserts` source: plain rows, each of which inserts the event of its id anew, or cancels it."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch
from temporal.model.columns import Columns
from temporal.model.compiled import Bools
from temporal.model.time import INFINITY, Clock
from temporal.operators.spans.evaluation import predicate
from temporal.operators.state.searches import saturating_add
from temporal.query.nodes import Source
from temporal.runtime.ingress.arrivals import CANCEL, INSERT, Arrivals
from temporal.runtime.ingress.conform import conformed
from temporal.runtime.ingress.data import Chunk
from temporal.runtime.ingress.decoder import Decoder, require
from temporal.runtime.ingress.demand import Demand
from udm.errors import suggest


class UpsertDecoder(Decoder):
    def __init__(self, source: Source, demand: Callable[[], Demand]) -> None:
        super().__init__(source, demand)
        self._tested = sorted(source.delete.reads) if source.delete else []
        if self._declared is not None:
            self._cancels(columns.empty_columns(self._declared), 0)

    def decode(self, chunk: Chunk) -> Arrivals:
        count, given = len(chunk), self._row_columns(chunk)
        if isinstance(chunk, list):
            # Dicts leave out what is null, such as a flag that only cancels carry. A near miss is a misspelling.
            others = given.keys() - set(self.source.own_columns)
            absent = [name for name in (*self._tested, self.source.end) if name and name not in given]
            given |= {name: pa.nulls(count) for name in absent if not suggest(name, others)}
        require([*self.source.ids, *self._tested], given)
        kinds, no_times = np.where(self._cancels(given, count), CANCEL, INSERT), np.full(count, INFINITY)
        if count and INSERT not in kinds:
            if self.schema is None:  # cancels may lack columns, so they must not settle the types
                return Arrivals(Batch(no_times, no_times, no_times, given), kinds)
            given = columns.padded(given, self.schema, count)
        arrivals = self._from_rows(given)
        rows = arrivals.rows
        end = saturating_add(rows.start, 1) if rows.new_ends is None else rows.new_ends
        return Arrivals(Batch(rows.start, no_times, end, rows.payload), kinds, arrivals.unfitted)

    def _cancels(self, given: Columns, count: int) -> Bools:
        if self.source.delete is None:
            return np.zeros(count, np.bool_)
        tested = {name: columns.plain(given[name]) for name in self._tested}
        if (declared := self._declared) is not None:
            tested = {n: conformed(n, column, declared.field(n).type, declared=True) for n, column in tested.items()}
        rows = Batch(np.zeros(count, np.int64), None, None, tested)
        return predicate(self.source.delete, self.clock or Clock())(rows)
