"""`union`: passes on both streams' events, and buffers nothing."""

import pyarrow as pa
import pyarrow.compute as pc

from temporal.model import columns
from temporal.model.batch import Batch, Progress, Shape
from temporal.model.errors import QueryError, suggest
from temporal.operators.base import Operator
from temporal.operators.joins.common import combined, common_type, converted, require_one_clock, with_key_ctis
from temporal.operators.spans.numbering import INPUT_STRIDE
from temporal.query.binary import Union
from temporal.query.per_key import key_columns


class UnionOperator(Operator):
    is_pure = True

    def __init__(self, node: Union, left: Shape, right: Shape) -> None:
        require_one_clock("union", left, right)
        ours, theirs = (
            [name for name in columns.visible(side.schema.names) if node.columns is None or name in node.columns]
            for side in (left, right)
        )
        if node.diagonal:
            ours = theirs = list(dict.fromkeys(ours + theirs))
        for side, names, others in (("right", ours, theirs), ("left", theirs, ours)):
            for name in (name for name in names if name not in others):
                raise QueryError(
                    f"union needs the same columns on both sides, but the {side} has no {name!r}."
                    f"{suggest(name, set(others) - set(names))} Use select, rename or drop first, "
                    "or pass diagonal=True to have nulls there."
                )
        sides = [dict(zip(side.schema.names, side.schema.types, strict=True)) for side in (left, right)]
        is_ordered = [not side.keys().isdisjoint(columns.TIE_BREAKERS) for side in sides]
        if all(is_ordered) or columns.ROW_NUMBER in sides[0] | sides[1]:
            ours += [name for name in columns.TIE_BREAKERS if name in sides[0] | sides[1]]
        types = {
            name: common_type("union", name.removeprefix(columns.HIDDEN), *(s.get(name, pa.null()) for s in sides))
            for name in ours
        }
        self.shape = Shape(pa.schema(types), left.clock)
        self._key_columns = key_columns(node).inputs
        self._right_numbers_from = INPUT_STRIDE * node.left.united_sources

    def receive(self, port: int, batch: Batch) -> Batch | None:
        schema = self.shape.schema
        payload = converted(columns.padded(batch.payload, schema, len(batch)), schema, schema.names)
        if port and columns.ROW_NUMBER in payload:
            payload[columns.ROW_NUMBER] = pc.add(payload[columns.ROW_NUMBER], self._right_numbers_from)
        return batch.with_payload(payload)

    def advance(self, *inputs: Progress) -> tuple[list[Batch], Progress]:
        left, right = inputs
        return [], with_key_ctis(combined(left, right, min(left.cti, right.cti)), inputs, self._key_columns)
