"""What a module is handed for each event: a value, a tuple or a payload dict, perhaps with its lifetime."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

import udm
from temporal.model import columns
from temporal.model.batch import Batch
from temporal.model.compiled import Bools, Ints
from temporal.model.errors import QueryError
from temporal.operators.user_code import exact_values, module_values
from temporal.query.modules import ModuleRef
from udm.batching import as_results, batched_method, takes_arrow
from udm.frames import numpy_values

ArgumentGetter = Callable[[int, int], Any]
"""Gives the module's argument for the events from one row up to another."""


class ModuleInput:
    """Makes a module's arguments from the columns `names`, or payload dicts if there are none.

    Events that are null in the column `marker` are left out.
    """

    def __init__(
        self,
        reference: ModuleRef,
        schema: pa.Schema,
        names: Sequence[str] = (),
        *,
        as_tuples: bool = False,
        marker: str | None = None,
    ) -> None:
        self.name, self.version, self.module = reference.name, reference.loaded.version, reference.module
        self.tells_output = reference.loaded.tells_output
        self._batched = batched_method(self.module)
        self.is_batched = self._batched is not None
        self._form = "payload" if not names else "tuple" if as_tuples else "value"
        declared = self.module.reads
        self.handed = list(names or (columns.visible(schema.names) if declared is None else declared))
        self.names = [*self.handed, marker] if marker else self.handed
        """All the columns that it needs."""
        self._marker = self.handed[0] if self._form == "value" else marker  # one column skips its nulls, as in SQL
        columns.require_columns(self.names, schema.names)
        self._in_columns = reference.loaded.in_columns and not self._batched
        self._holder = holder = reference.loaded.window_form(takes_payloads=not names)
        if holder and holder.is_series and self._form != "value":
            raise QueryError(f"Module {self.name!r} takes a {holder.name}, so give it one column.")

    def takes(self, events: Batch) -> Bools:
        """Which events the module is handed."""
        return columns.validity(events.payload[self._marker]) if self._marker else np.ones(len(events), np.bool_)

    def narrowed(self, events: Batch) -> Batch:
        return events.with_payload({name: events.payload[name] for name in self.names})

    def slicer(self, events: Batch) -> ArgumentGetter:
        if self._holder:
            return lambda first, stop: self._held(events.slice(first, stop - first))
        if self._in_columns:
            arrays = [numpy_values(events.payload[name]) for name in self.handed]
            return lambda first, stop: self._of_arrays(events, arrays, slice(first, stop))
        values = self.plain_values(events)
        if self.module.time_sensitive:  # the constructor of a named tuple would be a Python call for each event
            fields = zip(events.start.tolist(), events.end.tolist(), values, strict=True)
            values = list(map(tuple.__new__, itertools.repeat(udm.Event), fields))
        return lambda first, stop: values[first:stop]

    def plain_values(self, events: Batch) -> list[Any]:
        if self._form == "payload":
            return columns.python_rows({name: events.payload[name] for name in self.handed}, len(events), module_values)
        values = [module_values(events.payload[name]) for name in self.handed]
        return values[0] if self._form == "value" else list(zip(*values, strict=True))

    def call_batched(
        self, events: Batch, bounds: Ints, *windows: udm.Window, states: list[Any] | None = None
    ) -> list[Any] | None:
        """A result for each group of events, if the module has a batched method and that succeeds.

        Otherwise the caller goes one by one, which also finds the window or event to blame. No group may be empty.
        A batched `add` takes each group's state too.
        """
        if self._batched and len(events):
            arrays = [events.payload[name] for name in self.handed]
            arrays = arrays if takes_arrow(self._batched) else list(map(exact_values, arrays))
            values = self._of_arrays(events, arrays, slice(None))
            arguments = (values,) if states is None else (states, values)
            with contextlib.suppress(Exception):
                return as_results(self._batched(self.module, *arguments, bounds.copy(), *windows), len(bounds) - 1)
        return None

    def _held(self, events: Batch) -> Any:
        """The events in the frame that the module asks for. A computed column is named by its place."""
        assert self._holder is not None
        labels = (str(place) if name.startswith(columns.HIDDEN) else name for place, name in enumerate(self.handed))
        values = self._holder.holding({label: events.payload[n] for label, n in zip(labels, self.handed, strict=True)})
        return self._with_lifetimes(events, slice(None), values)

    def _of_arrays(self, events: Batch, arrays: list[Any], rows: slice) -> Any:
        parts = tuple(array[rows] for array in arrays)
        payload = dict(zip(self.handed, parts, strict=True)) if self._form == "payload" else parts
        values = parts[0] if self._form == "value" else payload
        return self._with_lifetimes(events, rows, values)

    def _with_lifetimes(self, events: Batch, rows: slice, values: Any) -> Any:
        if self.module.time_sensitive:
            return udm.Event(events.start[rows].copy(), events.end[rows].copy(), values)  # type: ignore[arg-type]
        return values
