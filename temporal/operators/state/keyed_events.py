"""The live events of each key, in order of their starts."""

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch
from temporal.model.compiled import Ints
from temporal.model.difference import row_hashes
from temporal.model.fingerprints import mixed
from temporal.operators.state.rows import RowStore
from temporal.operators.state.sorted_runs import RunRows, SortedRuns

NO_ROW = -1


class PayloadRuns:
    """Sorted runs whose refs are payload rows, or `NO_ROW`."""

    def __init__(self, schema: pa.Schema, *extra_fields: str) -> None:
        self.runs = SortedRuns(("start", "end", "ref", "hash", *extra_fields))
        self.payloads = RowStore(schema)

    def __len__(self) -> int:
        return len(self.runs)

    @property
    def nbytes(self) -> int:
        return self.runs.nbytes + self.payloads.nbytes

    def discard(self, keys: Ints, least_start: Ints | None = None, least_end: Ints | None = None) -> None:
        self.runs.discard(keys, least_start, least_end)
        self.collect_garbage()

    def collect_garbage(self) -> None:
        if self.payloads.is_mostly_garbage(len(self)):
            self._compact()

    def _compact(self) -> None:
        refs = self.runs.refs()
        has_row = refs != NO_ROW
        refs[has_row] = self.payloads.compact(refs[has_row])
        self.runs.renumber(refs)


class KeyedEvents(PayloadRuns):
    """An event's hash tells it from others, and stays the same when its end changes."""

    def __init__(self, schema: pa.Schema, *, retractable: bool) -> None:
        super().__init__(schema)
        self.retractable = retractable
        self._arrivals = 0

    def apply(self, keys: Ints, batch: Batch) -> None:
        """A retraction of an event that was discarded brings it back, if any of it is left."""
        hashes = self.hashes(batch)
        if batch.old_ends is None:
            self.add(keys, batch, hashes)
            return
        come, gone = (batch.end != batch.start).nonzero()[0], (batch.was != batch.start).nonzero()[0]
        # Additions go first, since a batch may retract an event that it inserts.
        self.add(keys[come], batch.take(come), hashes[come])
        self.runs.remove(keys[gone], batch.start[gone], batch.was[gone], hashes[gone])
        self.collect_garbage()

    def add(self, keys: Ints, events: Batch, hashes: Ints) -> None:
        self.runs.insert(keys, events.start, events.end, self.payloads.append(events.payload, len(events)), hashes)

    def hashes(self, batch: Batch) -> Ints:
        if self.retractable:
            stored = batch.with_payload({name: batch.payload[name] for name in self.payloads.schema.names})
            return mixed(row_hashes(stored), batch.start)
        # Nothing will look these events up, so they need not be hashed.
        self._arrivals += len(batch)
        return mixed(np.arange(self._arrivals - len(batch), self._arrivals))

    def events(self, rows: RunRows, which: Ints | None = None) -> Batch:
        fields = rows.start, rows.end, rows.ref
        start, end, ref = fields if which is None else (columns.gather(field, which) for field in fields)
        return Batch(start, end, None, self.payloads.take(ref))
