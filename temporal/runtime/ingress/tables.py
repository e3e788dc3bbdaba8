"""A `table` source: static rows, which are events that live for all time."""

from collections.abc import Mapping

import numpy as np

from temporal.model.batch import Batch
from temporal.model.errors import DataError
from temporal.model.time import BEGINNING, INFINITY, Clock
from temporal.query.nodes import Source
from temporal.runtime.ingress.conform import columns_from_rows
from temporal.runtime.ingress.data import Chunk
from temporal.runtime.ingress.decoder import Arrivals, Decoder, _named_columns


class TableDecoder(Decoder):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.clock = Clock()  # a join takes its clock from the other side

    def decode(self, chunk: Chunk) -> Arrivals:
        if isinstance(chunk, list) and not all(issubclass(kind, Mapping) for kind in set(map(type, chunk))):
            raise DataError("a table takes plain rows")
        given = columns_from_rows(chunk, self._expected) if isinstance(chunk, list) else _named_columns(chunk)
        start, end = np.full(len(chunk), BEGINNING + 1), np.full(len(chunk), INFINITY)
        return Arrivals(Batch(start, end, None, self._payload(given)))
