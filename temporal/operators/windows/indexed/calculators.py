"""Calculators for the aggregates that need events, beside any that combine, and for user-defined operators."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

import udm
from temporal.model import columns
from temporal.model.batch import Batch
from temporal.model.columns import Columns
from temporal.model.compiled import Bools, Ints
from temporal.model.errors import ModuleError
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.aggregates.added import spread_over, whole_windows
from temporal.operators.aggregates.combiner import Arguments
from temporal.operators.module_input import ModuleInput
from temporal.operators.outputs import RowReader
from temporal.operators.results import typed_results
from temporal.operators.user_code import detached
from temporal.operators.windows.indexed.invoker import ModuleInvoker
from temporal.operators.windows.members import Calculator, MemberLists, Members, Results
from temporal.operators.windows.slices.combining import combined
from temporal.query.aggregates import Aggregate
from temporal.query.modules import ModuleRef

InvokerFactory = Callable[[ModuleInput, Callable[[Any], Any]], ModuleInvoker]


class _Invoking(Calculator):
    """Passes on what its modules must know."""

    invokers: dict[str, ModuleInvoker]

    def receive(self, keys: Ints, changes: Batch) -> None:
        for invoker in self.invokers.values():
            invoker.receive(keys, changes)

    def forget(self, keys: Ints, settled: Ints, window_start: Ints) -> None:
        for invoker in self.invokers.values():
            invoker.forget(keys, settled, window_start)

    def can_do_without(self, slots: Ints) -> Bools:
        answers = [invoker.can_do_without(slots) for invoker in self.invokers.values()]
        return np.logical_and.reduce([np.ones(len(slots), np.bool_), *answers])  # type: ignore[no-any-return]

    def state_rows(self) -> int:
        return sum(invoker.state_rows() for invoker in self.invokers.values())


class Aggregation(_Invoking):
    """The aggregates that do not need events are read from the slices, and have the types in `sliced`."""

    def __init__(
        self, aggregates: Mapping[str, Aggregate], arguments: Arguments, sliced: pa.Schema, invoker_for: InvokerFactory
    ) -> None:
        self.collected = {k: arguments.names(each)[0] for k, each in aggregates.items() if each.function == "collect"}
        hosted = {name: each for name, each in aggregates.items() if each.uda and each.needs_events}
        self.invokers = {name: invoker_for(arguments.feed(each), detached) for name, each in hosted.items()}
        types = {field.name: field.type for field in sliced}
        types |= {name: arguments.output_type(each) for name, each in hosted.items()}
        types |= {name: pa.list_(arguments.schema.field(column).type) for name, column in self.collected.items()}
        self.schema, self._aggregates = pa.schema({name: types[name] for name in aggregates}), aggregates

    def compute(self, members: Members) -> Results:
        results = combined(*members, members.place)
        for name in (*self.collected, *self.invokers):
            if (aggregate := self._aggregates[name]).since == BEGINNING:
                results[name] = self._from_events(name, members)
            else:
                whole = whole_windows(aggregate, results)
                results[name] = spread_over(self._from_events(name, members.only(whole)), whole)
        return Results({name: results[name] for name in self._aggregates})

    def _from_events(self, name: str, members: Members) -> pa.Array:
        kind = self.schema.field(name).type
        if not len(members.windows):
            return pa.nulls(0, kind)
        if (column := self.collected.get(name)) is not None:
            return pa.concat_arrays([collected(lists, column) for lists in members.lists([column])])
        invoker = self.invokers[name]
        return typed_results(
            invoker.feed.name, invoker.results(members), kind, members.place, invoker.feed.tells_output
        )

    def of_lists(self, lists: MemberLists) -> Columns:
        """The aggregates that need events, over events that no store has."""
        results = {name: collected(lists, column) for name, column in self.collected.items()}
        for name, invoker in self.invokers.items():
            kind = self.schema.field(name).type
            results[name] = typed_results(
                invoker.feed.name, invoker.results_of(lists), kind, lists.place, invoker.feed.tells_output
            )
        return results

    def can_do_without(self, slots: Ints) -> Bools:
        return super().can_do_without(slots) & (not self.collected)


class Application(_Invoking):
    """A UDO's rows."""

    def __init__(self, udo: ModuleRef, schema: pa.Schema, keys: tuple[str, ...], invoker_for: InvokerFactory) -> None:
        feed = ModuleInput(udo, schema)
        self._reader, self._gives_events = RowReader(udo, schema, feed.names, keys), udo.module.time_sensitive
        self.schema, self.invokers = self._reader.schema, {"udo": invoker_for(feed, self._reader.listed)}

    def compute(self, members: Members) -> Results:
        lists = self.invokers["udo"].results(members)
        window = np.repeat(np.arange(len(lists)), list(map(len, lists)))
        rows, name = list(itertools.chain.from_iterable(lists)), self._reader.name
        keys = members.store.keys.values(members.keys[members.windows.group[window]])

        def place(row: int) -> str:
            return members.place(int(window[row]))

        if not self._gives_events:
            return Results(self._reader.columns(rows, keys, place), window)
        self._reader.require(rows, lambda row: isinstance(row, udm.Event), "udm.Event objects", place)
        start = typed_results(name, [event.start for event in rows], pa.int64(), place).fill_null(BEGINNING).to_numpy()
        end = typed_results(name, [event.end for event in rows], pa.int64(), place).fill_null(INFINITY).to_numpy()
        for row in np.flatnonzero((end < start) | (start <= BEGINNING))[:1].tolist():
            raise ModuleError(f"Module {name!r} gave {rows[row]} {place(row)}, which is no lifetime.")
        return Results(self._reader.columns([event.payload for event in rows], keys, place), window, start, end)


def collected(lists: MemberLists, column: str) -> pa.Array:
    """Each window's values as a list, which is null if there are none."""
    _, _, bounds, events, _ = lists.where(columns.validity(lists.events.payload[column]))
    values = events.payload[column]
    return pa.ListArray.from_arrays(pa.array(bounds, pa.int32()), values, mask=pa.array(np.diff(bounds) == 0))
