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
from temporal.model.errors import ModuleError, QueryError
from temporal.model.ordering import EventOrder
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.aggregates.combiner import Arguments, Combiner
from temporal.operators.aggregates.holistic import holistic
from temporal.operators.aggregates.programs import Fold
from temporal.operators.base import Saved
from temporal.operators.feeds import Feed
from temporal.operators.user_code import typed_results
from temporal.operators.windows.hosts import Host
from temporal.operators.windows.members import Calculator, Members, Results
from temporal.query.aggregates import HOLISTIC, Aggregate, needs_order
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
        return {name: host.index.save() for name, host in self._hosts.items()}

    def load(self, saved: Saved) -> None:
        for name, host in self._hosts.items():
            host.load(saved[name])


class Aggregation(HostingCalculator):
    """Those aggregates that can combine do so here too, with each event as a slice of its own."""

    def __init__(
        self, aggregates: Mapping[str, Aggregate], arguments: Arguments, host_for: HostFactory
    ) -> None:
        self._arguments = arguments
        self._holistic = {name: each for name, each in aggregates.items() if each.function in HOLISTIC}
        folded = {
            name: each
            for name, each in aggregates.items()
            if name not in self._holistic and not _is_hosted(each)
        }
        self._combiner = Combiner(folded, arguments)
        self._folds_in_order = not all(each.combines for each in folded.values())
        self._sorts = any(each.needs_order and not each.combines for each in aggregates.values())

        hosted = {name: each for name, each in aggregates.items() if _is_hosted(each)}
        self._hosts = {name: host_for(arguments.feed(each), _unchanged) for name, each in hosted.items()}
        types = {field.name: field.type for field in self._combiner.schema}
        types |= {name: arguments.output_type(each) for name, each in hosted.items()}
        types |= {name: self._holistic_type(each) for name, each in self._holistic.items()}
        self.schema = pa.schema({name: types[name] for name in aggregates})

    def compute(self, members: Members) -> Results:
        if self._sorts:
            members = members.sorted(self._arguments.order)
        results = self._fold(members) if len(self._combiner.schema) else {}
        for name, aggregate in self._holistic.items():
            values = members.events.payload[self._arguments.names(aggregate)[0]]
            rows = columns.validity(values).nonzero()[0]
            lists = members.where(columns.validity(values)).lists()
            results[name] = pa.concat_arrays(
                [holistic(aggregate, values.take(rows[at]), b) for _, b, at in lists]
            )
        for name, host in self._hosts.items():
            kind = self.schema.field(name).type
            results[name] = typed_results(host.feed.name, host.results(members), kind, members.place)
        return Results({name: results[name] for name in self.schema.names})

    def _fold(self, members: Members) -> Columns:
        cut, slots = members.cut, np.arange(len(members.events))
        self._combiner.clear(slots, len(slots))
        self._combiner.add(slots, members.events, lambda row: members.place(int(cut.first[row])))
        fold = Fold(slots, cut.first, cut.stop, len(cut), len(slots))
        if self._folds_in_order and not fold.slides:
            # Overlapping lifetimes share no runs of members, so each window folds its own list.
            rows = np.concatenate([rows for _, _, rows in members.lists()])
            window = np.repeat(np.arange(len(cut)), cut.totals())
            fold = Fold(rows, window, window + 1, len(cut), len(slots))
        results = self._combiner.fold(fold, members.place)
        self._combiner.forget()
        return results

    def _holistic_type(self, aggregate: Aggregate) -> pa.DataType:
        if aggregate.function == "count_distinct":
            return pa.int64()
        if aggregate.function == "collect":
            return pa.list_(self._arguments.schema.field(self._arguments.names(aggregate)[0]).type)
        self._arguments.number_type(aggregate)
        return pa.float64()


class Application(HostingCalculator):
    """A UDO's rows. The operator puts the keys in front, so a UDO's own copy of a key is left out."""

    def __init__(
        self,
        udo: ModuleRef,
        schema: pa.Schema,
        keys: tuple[str, ...],
        order: EventOrder,
        host_for: HostFactory,
    ) -> None:
        feed, declared = Feed(udo, schema), udo.loaded.output
        self._name, self._order = udo.name, order if needs_order(udo) else None
        self._gives_events = udo.module.time_sensitive
        if declared is None:
            types = {name: schema.field(name).type for name in feed.names}
        else:
            pairs = (
                zip(declared.names, declared.types, strict=True)
                if isinstance(declared, pa.Schema)
                else declared.items()
            )
            types = {
                name: columns.arrow_type(kind, f"The output {name!r} of {udo.name!r}") for name, kind in pairs
            }
        for name in types.keys() & columns.RESERVED:
            raise QueryError(f"Module {udo.name!r} has the output {name!r}, a name that is the engine's own.")
        self._allowed = types.keys() | keys
        self.schema = pa.schema({name: kind for name, kind in types.items() if name not in keys})
        self._hosts = {"udo": host_for(feed, _as_list)}

    def compute(self, members: Members) -> Results:
        lists = self._hosts["udo"].results(members.sorted(self._order) if self._order else members)
        window = np.repeat(np.arange(len(lists)), list(map(len, lists)))
        rows = list(itertools.chain.from_iterable(lists))

        def place(row: int) -> str:
            return members.place(int(window[row]))

        start = end = None
        if self._gives_events:
            self._require(rows, lambda row: isinstance(row, udm.Event), "udm.Event objects", place)
            start = typed_results(self._name, [event.start for event in rows], pa.int64(), place).fill_null(
                BEGINNING
            )
            end = typed_results(self._name, [event.end for event in rows], pa.int64(), place).fill_null(
                INFINITY
            )
            start, end = start.to_numpy(), end.to_numpy()
            for row in ((end < start) | (start <= BEGINNING)).nonzero()[0][:1].tolist():
                raise ModuleError(
                    f"Module {self._name!r} gave {rows[row]} {place(row)}, which is no lifetime."
                )
            rows = [event.payload for event in rows]
        wanted = f"dicts with the columns {self.schema.names}, which `output` declares"
        self._require(
            rows, lambda row: isinstance(row, Mapping) and row.keys() <= self._allowed, wanted, place
        )
        payload = {
            field.name: typed_results(self._name, [row.get(field.name) for row in rows], field.type, place)
            for field in self.schema
        }
        return Results(payload, window, start, end)

    def _require(
        self, rows: list[Any], fits: Callable[[Any], bool], wanted: str, place: Callable[[int], str]
    ) -> None:
        for number, row in enumerate(rows):
            if not fits(row):
                raise ModuleError(
                    f"Module {self._name!r} gave {repr(row)[:200]} {place(number)}, but must give {wanted}."
                )


def _is_hosted(aggregate: Aggregate) -> bool:
    return aggregate.uda is not None and not isinstance(aggregate.uda.module, udm.AlgebraicUDA)


def _unchanged(result: Any) -> Any:
    return result


def _as_list(rows: Any) -> list[Any]:
    if isinstance(rows, Mapping | udm.Event):
        raise TypeError("compute_result returned a single row, but must return or yield a sequence of rows")
    # Copied, since an incremental module may hand out parts of a state that it goes on changing.
    return [dict(row) if isinstance(row, dict) else row for row in (() if rows is None else rows)]
