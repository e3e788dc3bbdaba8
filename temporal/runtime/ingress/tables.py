"""A `table` source: static rows, which are events that live for all time."""

from collections.abc import Callable, Mapping

import numpy as np

from temporal.model.errors import DataError
from temporal.model.time import BEGINNING, INFINITY, Clock
from temporal.query.nodes import Source
from temporal.runtime.ingress.arrivals import Arrivals
from temporal.runtime.ingress.data import Chunk
from temporal.runtime.ingress.decoder import Decoder
from temporal.runtime.ingress.demand import Demand


class TableDecoder(Decoder):
    def __init__(self, source: Source, demand: Callable[[], Demand]) -> None:
        super().__init__(source, demand)
        self.clock = Clock()  # a join takes its clock from the other side

    def decode(self, chunk: Chunk) -> Arrivals:
        if isinstance(chunk, list) and not all(issubclass(kind, Mapping) for kind in set(map(type, chunk))):
            raise DataError("a table takes plain rows")
        start, end = np.full(len(chunk), BEGINNING + 1), np.full(len(chunk), INFINITY)
        return self._arrivals(start, end, None, self._columns(chunk))
