"""The columns of a join: which side each comes from, and under what name."""

import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Shape
from temporal.model.columns import HIDDEN, TIE_BREAKERS, Columns
from temporal.model.errors import QueryError
from temporal.operators.joins.common import common_type, converted
from temporal.query.binary import Join
from temporal.query.terms import LIFETIME


class JoinLayout:
    """The left's columns, then the right's without its keys. A name that clashes ends in `_right`.

    Where a right event can come out alone, the keys have the type that both sides share, and are then the right's.
    """

    def __init__(self, node: Join, left: Shape, right: Shape) -> None:
        lefts = left.schema.names
        rights = {}
        for name in columns.visible(right.schema.names):
            if name not in node.right_keys:
                output = f"{name}_right" if name in lefts else name
                while output != name and (output in lefts or output in right.schema.names or output in rights):
                    output += "_right"
                rights[output] = name
        tested = node.where.reads if node.where else frozenset()
        if tested & LIFETIME:
            raise QueryError(
                "A join's where= cannot read _start or _end. Copy them into columns with with_columns first."
            )
        columns.require_columns(tested, [*lefts, *rights])

        given = lefts if node.how in ("semi", "anti") else [*lefts, *rights]
        self.output = [name for name in given if node.columns is None or name in (*node.columns, *TIE_BREAKERS)]
        used = tested.union(self.output)
        # Semi and anti joins tell left events apart by all that decides their partners, so the keys stay.
        keys = () if node.how == "inner" else node.left_keys
        stand_ins = {f"{HIDDEN}key {place}": name for place, name in enumerate(node.right_keys) if node.keeps_right}
        self._sources = (
            {name: name for name in lefts if name in used or name in keys},
            {k: v for k, v in rights.items() if k in used} | stand_ins,
        )
        self.stored = [
            pa.schema({output: side.schema.field(name).type for output, name in sources.items()})
            for side, sources in zip((left, right), self._sources, strict=True)
        ]
        fields = {field.name: field for schema in self.stored for field in schema}
        self.stand_ins = {k: v for k, v in zip(node.left_keys, stand_ins, strict=False) if k in self.output}
        """For each key in the output, the name under which the right side stores its own."""
        for key, stand_in in self.stand_ins.items():
            fields[key] = pa.field(key, common_type("the join", key, fields[key].type, fields[stand_in].type))
        self.schema = pa.schema([fields[name] for name in self.output])

    def side(self, port: int, payload: Columns) -> Columns:
        return {output: payload[name] for output, name in self._sources[port].items()}

    def names(self, port: int) -> dict[str, str]:
        """The stored columns of a side, each with its name in the input."""
        return self._sources[port]

    def result(self, payload: Columns, count: int) -> Columns:
        """The output's columns. Those that are missing are padded with nulls."""
        if self.stand_ins:
            names = [key if key in payload else stand_in for key, stand_in in self.stand_ins.items()]
            payload = payload | converted(payload, pa.schema(map(self.schema.field, self.stand_ins)), names)
        return columns.padded(payload, self.schema, count)
