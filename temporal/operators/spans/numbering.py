"""Numbers a source's rows as they come, so that events with one start keep their source's order.

A union puts each input's numbers above those of the inputs before it, by adding multiples of `INPUT_STRIDE`.
"""

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch, Shape
from temporal.operators.base import Operator, Saved

INPUT_STRIDE = 1 << 53


class RowNumbering(Operator):
    """Adds the row number. It counts as pure, since the gap that a refused push leaves changes no order."""

    is_pure = True

    def __init__(self, upstream: Shape) -> None:
        self.shape = Shape(upstream.schema.append(pa.field(columns.ROW_NUMBER, pa.int64())), upstream.clock)
        self.next_number = 0

    def receive(self, port: int, batch: Batch) -> Batch | None:
        numbers = np.arange(self.next_number, self.next_number + len(batch))
        self.next_number += len(batch)
        return batch.with_payload(batch.payload | {columns.ROW_NUMBER: columns.from_numpy(numbers, pa.int64())})

    def save(self) -> Saved:
        return {"next_number": self.next_number}

    def load(self, saved: Saved) -> None:
        self.next_number = saved["next_number"]
