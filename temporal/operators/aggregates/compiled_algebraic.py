"""Partial results of an `AlgebraicUDA` that declares `compiled = True`."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch
from temporal.model.casts import exact_cast
from temporal.model.compiled import Ints, IntTable, grown
from temporal.model.errors import DataError, ModuleError, SnapshotError
from temporal.operators.aggregates.objects import loaded_partials
from temporal.operators.aggregates.partials import Partials, as_floats
from temporal.operators.aggregates.user_kernels import compile_module, parameters_of
from temporal.operators.aggregates.words import saved_counts, words_of
from temporal.operators.base import Saved, saved_ints
from temporal.operators.migration import migration, written_by
from temporal.operators.module_input import ModuleInput
from temporal.operators.results import typed_results
from temporal.operators.user_code import ErrorLocator, failure


class CompiledPartials(Partials):
    def __init__(self, feed: ModuleInput, schema: pa.Schema, kind: pa.DataType, *, as_tuples: bool) -> None:
        self._feed, self._kind, self._parameters = feed, kind, parameters_of(feed.module)
        try:
            types = [_value_type(schema.field(name)) for name in feed.handed]
            value = numba.types.Tuple(types) if as_tuples else types[0]
            cls: Any = type(feed.module)
            self._kernels = compile_module(cls, numba.typeof(self._parameters), value, bool(feed.module.exact_invert))
        except (numba.errors.NumbaError, numba.errors.UnsupportedBytecodeError, TypeError, ValueError) as error:
            reason = next((line for line in str(error).splitlines() if line and "pipeline" not in line), "")
            raise ModuleError(
                f"Module {feed.name!r} declares compiled = True, but cannot be compiled: {reason.strip()}. Its "
                "methods may use numbers, tuples of numbers, and such attributes of self. Or drop the declaration."
            ) from error
        self._table = np.empty((0, self._kernels.words), np.int64)
        self._is_of_its_type = kind != pa.bool_() and kind == pa.from_numpy_dtype(self._kernels.result_type)

    def reserve(self, slots: int) -> None:
        self._table = grown(self._table, slots, 0)

    def clear(self, slots: Ints) -> None:
        self._table[:, 0][slots] = 0

    def add(self, slots: Ints, events: Batch, place: ErrorLocator) -> None:
        events, rows = self._feed.narrowed(events), None
        if any(column.null_count for column in events.payload.values()):
            rows = np.flatnonzero(self._feed.takes(events))
            slots, events = slots[rows], events.take(rows)
        values = [events.payload[name] for name in self._feed.handed]
        if any(column.null_count for column in values):
            raise ModuleError(
                f"Module {self._feed.name!r} is compiled, so its tuples cannot hold nulls. Use fill_null."
            )
        words = [columns.order_codes(v) if pa.types.is_integer(v.type) else as_floats(v).view(np.int64) for v in values]
        table = words[0].reshape(-1, 1) if len(words) == 1 else np.stack(words, axis=1)
        self._call(self._kernels.add, place if rows is None else lambda row: place(int(rows[row])), slots, table)

    def run(self, steps: IntTable, place: ErrorLocator) -> None:
        self._call(self._kernels.run, place, steps)

    def result(self, function: str, slots: Ints, place: ErrorLocator) -> pa.Array:
        results = np.zeros(len(slots), self._kernels.result_type)
        self._call(self._kernels.lower, place, slots, results)
        has_values = self._table[:, 0][slots] != 0
        if self._is_of_its_type:
            return columns.from_numpy(results, self._kind, has_values)
        values = np.ma.MaskedArray(results, ~has_values)
        return typed_results(self._feed.name, values, self._kind, place, self._feed.tells_output)  # type: ignore[arg-type]

    @property
    def nbytes(self) -> int:
        return self._table.nbytes

    def save(self, slots: Ints) -> Saved:
        types = {"layout": self._kernels.layout, "form": self._kernels.form}
        return {"words": pa.table({"word": self._table[slots].ravel()})} | types | written_by(self._feed)

    def load(self, slots: Ints, saved: Saved) -> None:
        """Numbers of the partial results change their type when the values do."""
        fits = "words" in saved and len(saved["words"]) == len(slots) * self._kernels.words
        if migration(saved, self._feed) or not fits:
            self._table[slots] = self._as_words(loaded_partials(saved, len(slots), self._feed))
            self._table[slots, 0] *= saved_counts(saved, len(slots))
            return
        rows, layout = saved_ints(saved["words"], "word").reshape(len(slots), self._kernels.words), self._kernels.layout
        held, was = rows[:, 0].nonzero()[0], saved.get("layout", layout)
        self._table[slots] = rows
        for word, (old, new) in enumerate(zip(was, layout, strict=True), 1):
            if old != new and len(held):
                if not {*was, *layout} <= {"int64", "float64"}:  # smaller numbers share words
                    raise DataError(f"module {self._feed.name!r} has partial results that cannot be converted")
                numbers = exact_cast(pa.array(rows[held, word].view(old)), pa.from_numpy_dtype(np.dtype(new)))
                self._table[slots[held], word] = columns.raw_values(numbers, np.int64)

    def _as_words(self, partials: list[Any]) -> IntTable:
        try:
            return words_of(partials, self._kernels.form, self._kernels.words)
        except ValueError as error:
            raise SnapshotError(
                f"Module {self._feed.name!r} cannot take over its stored partial results: {error}. Raise its "
                "state_version, and have migrate return what lift and combine do."
            ) from None

    def _call(self, kernel: Callable[..., None], place: ErrorLocator, *arguments: Any) -> None:
        at = np.zeros(1, np.int64)
        try:
            kernel(self._parameters, self._table, *arguments, at)
        except Exception as error:
            raise failure(self._feed.name, place(int(at[0])), error) from error


def _value_type(field: pa.Field) -> Any:
    if pa.types.is_floating(field.type) or pa.types.is_null(field.type):
        return numba.float64
    if pa.types.is_integer(field.type) and field.type != pa.uint64():
        return numba.int64
    raise TypeError(f"it is handed {field.type}, not signed integers or floats")
