"""The filter by which a query that started late drops the events that it may have wrong."""

from typing import ClassVar

import attrs

from temporal.model.batch import Batch, Shape
from temporal.operators.base import Operator
from temporal.query.nodes import Unary


@attrs.frozen(cache_hash=True)
class StartingFrom(Unary):
    time: int
    inverted: bool = False
    """Whether it keeps the earlier events instead."""

    takes_key_ctis: ClassVar[bool] = True

    def __str__(self) -> str:
        return f"{'keep' if self.inverted else 'drop'} what may depend on input from before the query's start"


class StartFilter(Operator):
    is_pure = True

    def __init__(self, node: StartingFrom, upstream: Shape) -> None:
        self.shape, self._node = upstream, node

    def receive(self, port: int, batch: Batch) -> Batch | None:
        return batch.where((batch.start >= self._node.time) != self._node.inverted)
