"""The calculators of the indexed strategy: aggregates of every kind, and user-defined operators."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

import udm
from temporal.model import columns
from temporal.model.columns import Columns
from temporal.model.compiled import Ints
from temporal.model.errors import ModuleError
from temporal.model.ordering import EventOrder, run_starts
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.aggregates.combiner import Arguments, Combiner
from temporal.operators.aggregates.programs import Fold
from temporal.operators.base import Saved
from temporal.operators.feeds import Feed
from temporal.operators.outputs import RowReader, as_list
from temporal.operators.user_code import detached, typed_results
from temporal.operators.windows.hosts import Host
from temporal.operators.windows.members import Calculator, Members, Results
from temporal.query.aggregates import Aggregate, needs_order
from temporal.query.modules import ModuleRef

HostFactory = Callable[[Feed, Callable[[Any], Any]], Host]


class HostingCalculator(Calculator):
    _hosts: dict[str, Host]

    def forget(self, keys: Ints, settled: Ints, window_start: Ints) -> None:
        for host in self._hosts.values():
            host.forget(keys, settled, window_start)

    def __len__(self) -> int:
        return sum(len(host.index) for host in self._hosts.values())

    def save(self) -> Saved:
        return {name: host.index.save(host.feed.name) for name, host in self._hosts.items()}

    def load(self, saved: Saved) -> None:
        for name, host in self._hosts.items():
            host.load(saved[name])


class Aggregation(HostingCalculator):
    """Those aggregates that can combine do so here too, on slices that are made for one computation."""

    def __init__(self, aggregates: Mapping[str, Aggregate], arguments: Arguments, host_for: HostFactory) -> None:
        self._arguments = arguments
        self._listed = {k: arguments.names(each)[0] for k, each in aggregates.items() if each.function == "collect"}
        folded = {k: each for k, each in aggregates.items() if k not in self._listed and not _is_hosted(each)}
        self._combiner = Combiner(folded, arguments)
        self._folds_in_order = not all(each.combines for each in folded.values())
        self._sorts = any(each.needs_order and not each.combines for each in aggregates.values())

        hosted = {name: each for name, each in aggregates.items() if _is_hosted(each)}
        self._hosts = {name: host_for(arguments.feed(each), detached) for name, each in hosted.items()}
        types = {field.name: field.type for field in self._combiner.schema}
        types |= {name: arguments.output_type(each) for name, each in hosted.items()}
        types |= {name: pa.list_(arguments.schema.field(column).type) for name, column in self._listed.items()}
        self.schema = pa.schema({name: types[name] for name in aggregates})

    def compute(self, members: Members) -> Results:
        if self._sorts:
            members = members.sorted(self._arguments.order)
        results = self._fold(members) if len(self._combiner.schema) else {}
        for name, column in self._listed.items():
            values = members.events.payload[column]
            rows = columns.validity(values).nonzero()[0]
            lists = members.where(columns.validity(values)).lists()
            results[name] = pa.concat_arrays([_as_lists(values.take(rows[at]), bounds) for _, bounds, at in lists])
        for name, host in self._hosts.items():
            kind = self.schema.field(name).type
            results[name] = typed_results(host.feed.name, host.results(members), kind, members.place)
        return Results({name: results[name] for name in self.schema.names})

    def _fold(self, members: Members) -> Columns:
        cut = members.cut
        # Where order is free, neighbours that are in the same windows share a slice.
        opens = np.ones(len(cut.first), np.bool_) if self._folds_in_order else run_starts(cut.first, cut.stop)
        first, stop = cut.first[opens], cut.stop[opens]
        slots = np.arange(len(first))
        self._combiner.clear(slots, len(slots))
        self._combiner.add(np.cumsum(opens) - 1, members.events, lambda row: members.place(int(cut.first[row])))
        fold = Fold(slots, first, stop, len(cut), len(slots))
        if self._folds_in_order and not fold.slides:
            # Overlapping lifetimes share no runs of members, so each window folds its own list.
            rows = np.concatenate([rows for _, _, rows in members.lists()])
            window = np.repeat(np.arange(len(cut)), cut.totals())
            fold = Fold(rows, window, window + 1, len(cut), len(slots))
        results = self._combiner.fold(fold, members.place)
        self._combiner.forget()
        return results


class Application(HostingCalculator):
    """A UDO's rows."""

    def __init__(
        self, udo: ModuleRef, schema: pa.Schema, keys: tuple[str, ...], order: EventOrder, host_for: HostFactory
    ) -> None:
        feed = Feed(udo, schema)
        self._reader, self._order = (RowReader(udo, schema, feed.names, keys), order if needs_order(udo) else None)
        self._gives_events, self.schema = udo.module.time_sensitive, self._reader.schema
        self._hosts, self._keys = {"udo": host_for(feed, as_list)}, keys

    def compute(self, members: Members) -> Results:
        lists = self._hosts["udo"].results(members.sorted(self._order) if self._order else members)
        window = np.repeat(np.arange(len(lists)), list(map(len, lists)))
        rows, name = list(itertools.chain.from_iterable(lists)), self._reader.name

        def place(row: int) -> str:
            return members.place(int(window[row]))

        keys = _key_columns(members, self._keys, window)
        if not self._gives_events:
            return Results(self._reader.columns(rows, keys, place), window)
        self._reader.require(rows, lambda row: isinstance(row, udm.Event), "udm.Event objects", place)
        start = typed_results(name, [event.start for event in rows], pa.int64(), place).fill_null(BEGINNING).to_numpy()
        end = typed_results(name, [event.end for event in rows], pa.int64(), place).fill_null(INFINITY).to_numpy()
        for row in np.flatnonzero((end < start) | (start <= BEGINNING))[:1].tolist():
            raise ModuleError(f"Module {name!r} gave {rows[row]} {place(row)}, which is no lifetime.")
        return Results(self._reader.columns([event.payload for event in rows], keys, place), window, start, end)


def _as_lists(values: pa.Array, bounds: Ints) -> pa.Array:
    """Window w has the values from `bounds[w]` up to `bounds[w + 1]`, and is null if those are none."""
    return pa.ListArray.from_arrays(pa.array(bounds, pa.int32()), values, mask=pa.array(np.diff(bounds) == 0))


def _is_hosted(aggregate: Aggregate) -> bool:
    return aggregate.uda is not None and not isinstance(aggregate.uda.module, udm.AlgebraicUDA)


def _key_columns(members: Members, names: tuple[str, ...], window: Ints) -> Columns:
    """The keys of these windows, read from a member of each one's group. A key that was not stored is left out."""
    cut, stored = members.cut, members.events.payload
    member = np.zeros(len(members.keys), np.int64)
    member[cut.group[cut.first]] = np.arange(len(cut.first))
    return columns.take({name: stored[name] for name in names if name in stored}, member[cut.group[window]])
