"""The rows that a UDO or a scan gives, checked and turned into columns."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow as pa

import udm
from temporal.model import columns
from temporal.model.columns import Columns
from temporal.model.errors import ModuleError, QueryError
from temporal.operators.user_code import Place, typed_results
from temporal.query.modules import ModuleRef


class RowReader:
    """The operator puts the keys in front of each row, so a module's own copy of a key is left out."""

    def __init__(self, reference: ModuleRef, upstream: pa.Schema, reads: Sequence[str], keys: Sequence[str]) -> None:
        self.name, declared = reference.name, reference.loaded.output
        if declared is None:
            declared = {name: upstream.field(name).type for name in reads}
        elif isinstance(declared, pa.Schema):
            declared = dict(zip(declared.names, declared.types, strict=True))
        types = {
            name: columns.arrow_type(kind, f"The output {name!r} of {self.name!r}") for name, kind in declared.items()
        }
        for name in types.keys() & columns.RESERVED:
            raise QueryError(f"Module {self.name!r} has the output {name!r}, a name that is the engine's own.")
        self._allowed = types.keys() | keys
        self.schema = pa.schema({name: kind for name, kind in types.items() if name not in keys})

    def columns(self, rows: list[Any], place: Place) -> Columns:
        wanted = f"dicts with the columns {self.schema.names}, which `output` declares"
        self.require(rows, lambda row: isinstance(row, dict | Mapping) and row.keys() <= self._allowed, wanted, place)
        return {
            name: typed_results(self.name, [row.get(name) for row in rows], kind, place)
            for name, kind in zip(self.schema.names, self.schema.types, strict=True)
        }

    def require(self, rows: list[Any], fits: Callable[[Any], bool], wanted: str, place: Place) -> None:
        for number, row in enumerate(rows):
            if not fits(row):
                raise ModuleError(
                    f"Module {self.name!r} gave {repr(row)[:200]} {place(number)}, but must give {wanted}."
                )


def as_list(rows: Any) -> list[Any]:
    if isinstance(rows, dict | udm.Event):
        raise TypeError("it gave a single row, but must return or yield a sequence of rows")
    # Copied, since an incremental module may hand out parts of a state that it goes on changing.
    return [dict(row) if isinstance(row, dict) else row for row in (() if rows is None else rows)]
