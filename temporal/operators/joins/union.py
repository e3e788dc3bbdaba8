"""Both streams' events. Nothing is buffered."""

import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch, Progress, Shape
from temporal.model.errors import QueryError, suggest
from temporal.operators.base import Operator
from temporal.operators.joins.common import combined, common_type, converted, require_one_clock
from temporal.query.binary import Union


class UnionOperator(Operator):
    is_pure = True

    def __init__(self, node: Union, left: Shape, right: Shape) -> None:
        require_one_clock("union", left, right)
        ours, theirs = (
            [name for name in columns.visible(side.schema.names) if node.columns is None or name in node.columns]
            for side in (left, right)
        )
        for side, names, others in (("right", ours, theirs), ("left", theirs, ours)):
            for name in (name for name in names if name not in others):
                raise QueryError(
                    f"union needs the same columns on both sides, but the {side} has no {name!r}."
                    f"{suggest(name, set(others) - set(names))} Use select, rename or drop first."
                )
        if all(columns.SEQUENCE in side.schema.names for side in (left, right)):
            ours.append(columns.SEQUENCE)
        types = {
            name: common_type(
                "union", name.removeprefix(columns.HIDDEN), left.schema.field(name).type, right.schema.field(name).type
            )
            for name in ours
        }
        self.shape = Shape(pa.schema(types), left.clock)

    def receive(self, port: int, batch: Batch) -> Batch | None:
        return batch.with_payload(converted(batch.payload, self.shape.schema, self.shape.schema.names))

    def advance(self, *inputs: Progress) -> tuple[list[Batch], Progress]:
        left, right = inputs
        return [], combined(left, right, min(left.cti, right.cti))
