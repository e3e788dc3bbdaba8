"""The rows that a UDO or a scan gives, checked and turned into columns."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

import udm
from temporal.model import columns
from temporal.model.columns import Columns
from temporal.model.errors import ModuleError, QueryError
from temporal.operators.results import typed_column, typed_results
from temporal.operators.user_code import ContractError, ErrorLocator, detached
from temporal.query.modules import ModuleRef
from udm.columns import columns_in, is_array, rows_in
from udm.records import as_mapping


class RowReader:
    """Reads a module's rows. The operator adds the keys, so a module's own copy of one is checked and left out."""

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
        self._keys = columns.visible(keys)
        self._declared, self._allowed = list(types), types.keys() | keys
        self.schema = pa.schema({name: kind for name, kind in types.items() if name not in keys})
        is_flat = all(columns.has_codes(kind) or kind == pa.string() for kind in self.schema.types)
        self.copy: Callable[[dict[str, Any]], Any] = dict.copy if is_flat else detached
        """Copies a row as deeply as a value of the declared types can be changed."""

    def listed(self, returned: Any) -> list[Any]:
        """A UDO's result as a list of rows or events. It may be columns, or one event whose fields are columns."""
        if isinstance(returned, udm.Event) and (is_array(returned.start) or is_array(returned.end)):
            times = rows_in(self._columns_in({"start": returned.start, "end": returned.end}) or {})
            payloads = self.listed(returned.payload) if self.schema else [{}] * len(times)
            if len(payloads) != len(times):
                raise ContractError(f"it gave {len(times)} lifetimes for {len(payloads)} rows.")
            return [udm.Event(**time, payload=payload) for time, payload in zip(times, payloads, strict=True)]
        if isinstance(returned, udm.Event) or (found := self._columns_in(returned)) is None:
            return as_list(returned)
        for name in found.keys() & set(self.schema.names):
            kind = self.schema.field(name).type
            try:
                found[name] = typed_column(found[name], kind)
            except columns.CONVERSION_ERRORS as error:
                raise ContractError(f"its column {name!r} does not fit its output type, {kind}: {error}") from None
        return rows_in(found)

    def _columns_in(self, returned: Any) -> dict[str, Any] | None:
        try:
            return columns_in(returned, self._declared)
        except ValueError as error:
            raise ContractError(error) from None

    def columns(self, rows: list[Any], keys: Columns, place: ErrorLocator) -> Columns:
        """The rows as columns. `keys` has each row's group key, perhaps without columns that the module ignores."""
        names = self.schema.names
        if (values := _exactly(rows, names)) is None:
            wanted = f"dicts with the columns {names}, which `output` declares"
            self.require(rows, lambda row: isinstance(row, dict) and row.keys() <= self._allowed, wanted, place)
            for name in self._keys:
                self._require_key(rows, name, keys.get(name), place)
            values = [[row.get(name) for row in rows] for name in names]
        return {
            name: typed_results(self.name, each, kind, place)
            for name, each, kind in zip(names, values, self.schema.types, strict=True)
        }

    def require(self, rows: list[Any], fits: Callable[[Any], bool], wanted: str, place: ErrorLocator) -> None:
        for number, row in enumerate(rows):
            if not fits(row):
                raise ModuleError(
                    f"Module {self.name!r} gave {repr(row)[:200]} {place(number)}, but must give {wanted}."
                )

    def _require_key(self, rows: list[Any], name: str, keys: pa.Array | None, place: ErrorLocator) -> None:
        numbers = [number for number, row in enumerate(rows) if name in row]
        if not numbers:
            return
        if keys is None:
            raise ModuleError(
                f"Module {self.name!r} gave the column {name!r} {place(numbers[0])}, which is a key of the group, "
                "and is not in its `reads`. Leave it out, or give the column another name."
            )
        values, kind = columns.python_values(keys), keys.type
        for number in numbers:
            given, key = rows[number][name], values[number]
            if not _is_key(given, key, kind):
                raise ModuleError(
                    f"Module {self.name!r} gave {name}={repr(given)[:200]} {place(number)}, which contradicts the "
                    "group's key. Leave it out, or give the column another name."
                )


def as_list(rows: Any) -> list[Any]:
    """Copies each row as it comes, since a generator may change one after yielding it."""
    if rows is None:
        raise ContractError("it gave None in place of its rows. Is a `return` missing? For no rows, give [].")
    if type(rows) is not list and isinstance(as_mapping(rows), Mapping):
        raise ContractError("it gave a single row, but must return or yield a sequence of rows.")
    return [row if type(row) is dict else _row(row) for row in map(detached, rows)]


def _row(given: Any) -> Any:
    if isinstance(given, udm.Event):
        return given if type(given.payload) is dict else given._replace(payload=as_mapping(given.payload))
    return as_mapping(given)


def as_step(returned: Any, method: str = "step") -> tuple[Any, list[Any]]:
    """What a scan's method returned, as the next state and a list of rows."""
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise ContractError(f"{method} returned {repr(returned)[:200]}, but must return a pair (state, rows).")
    return returned[0], as_list(returned[1])


def _exactly(rows: list[Any], names: list[str]) -> list[list[Any]] | None:
    """The values of each column, if every row has these columns and no others."""
    try:
        if names and sum(map(len, rows)) == len(names) * len(rows):
            return [list(map(operator.itemgetter(name), rows)) for name in names]
    except (KeyError, TypeError):
        pass
    return None


def _is_key(given: Any, key: Any, kind: pa.DataType) -> bool:
    """Whether a row's value is the key, perhaps as a vectorized module sees it: in another type, or NaN for null."""
    try:
        if not isinstance(given, np.ndarray) and (given == key or (given != given and (key is None or key != key))):
            return True
        found = pa.array([given], from_pandas=True)
        if kind == pa.bool_() and columns.is_number(found.type):  # a cast would make every number but 0 true
            return False
        return bool(found.cast(kind).equals(pa.array([key], kind, from_pandas=True)))
    except columns.CONVERSION_ERRORS:
        return False
