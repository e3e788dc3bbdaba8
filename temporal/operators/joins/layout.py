"""The columns of a join: which side each comes from, and under what name."""

import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Shape
from temporal.model.columns import TIE_BREAKERS, Columns
from temporal.model.errors import QueryError
from temporal.query.binary import Join
from temporal.query.terms import LIFETIME


class JoinLayout:
    """The left's columns, then the right's without its keys. A name that clashes ends in `_right`."""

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

        given = [*lefts, *rights] if node.how in ("inner", "left") else lefts
        self.output = [name for name in given if node.columns is None or name in (*node.columns, *TIE_BREAKERS)]
        used = tested.union(self.output)
        # Semi and anti joins tell left events apart by all that decides their partners, so the keys stay.
        keys = () if node.how == "inner" else node.left_keys
        self._sources = (
            {name: name for name in lefts if name in used or name in keys},
            {k: v for k, v in rights.items() if k in used},
        )
        self.stored = [
            pa.schema({output: side.schema.field(name).type for output, name in sources.items()})
            for side, sources in zip((left, right), self._sources, strict=True)
        ]
        fields = {field.name: field for schema in self.stored for field in schema}
        self.schema = pa.schema([fields[name] for name in self.output])

    def side(self, port: int, payload: Columns) -> Columns:
        return {output: payload[name] for output, name in self._sources[port].items()}

    def names(self, port: int) -> dict[str, str]:
        """The stored columns of a side, each with its name in the input."""
        return self._sources[port]

    def result(self, payload: Columns, count: int) -> Columns:
        """The output's columns. Those that are missing are padded with nulls."""
        return columns.padded(payload, self.schema, count)
