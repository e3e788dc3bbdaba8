"""Several aggregates that combine partial results, run side by side over the same slots."""

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch
from temporal.model.columns import Columns
from temporal.model.compiled import Ints, IntTable
from temporal.model.errors import QueryError
from temporal.model.ordering import EventOrder
from temporal.model.time import BEGINNING
from temporal.operators.aggregates import partials
from temporal.operators.aggregates.added import MissedEvents, missed_column, spread_over, whole_windows
from temporal.operators.aggregates.algebraic import AlgebraicPartials
from temporal.operators.aggregates.compiled_algebraic import CompiledPartials
from temporal.operators.aggregates.holistic import DistinctCounts, Quantiles
from temporal.operators.aggregates.invertible import InvertiblePartials
from temporal.operators.aggregates.mergeable import MergeablePartials
from temporal.operators.aggregates.partials import Partials
from temporal.operators.aggregates.picks import Picks
from temporal.operators.aggregates.programs import Fold
from temporal.operators.base import Saved
from temporal.operators.module_input import ModuleInput
from temporal.operators.user_code import ErrorLocator
from temporal.query.aggregates import Aggregate, are_invertible
from temporal.query.description import aggregate_names
from temporal.query.terms import Term

_MISSED = "missed"
_TWINS = (("sum(", "mean("), ("mean(", "sum("))


class Arguments:
    """Where a window's aggregates find their arguments, and in which order events come."""

    def __init__(self, schema: pa.Schema, names: Mapping[Term, str], order: EventOrder) -> None:
        columns.require_columns(names.values(), schema.names)
        self.schema, self.order, self._names = schema, order, names

    def names(self, aggregate: Aggregate) -> list[str]:
        return [self._names[term] for term in aggregate.arguments]

    def reads(self, aggregate: Aggregate) -> list[str]:
        """The columns of its arguments, or of the payloads that it is handed."""
        return self.feed(aggregate).names if aggregate.uda else self.names(aggregate)

    def feed(self, aggregate: Aggregate) -> ModuleInput:
        assert aggregate.uda is not None
        names = self.names(aggregate)
        marker = names.pop() if aggregate.has_marker else None
        return ModuleInput(aggregate.uda, self.schema, names, as_tuples=aggregate.as_tuples, marker=marker)

    def output_type(self, aggregate: Aggregate) -> pa.DataType:
        assert aggregate.uda is not None
        inputs = [self.schema.field(name).type for name in self.feed(aggregate).handed]
        declared = aggregate.uda.module.output_for(inputs) or aggregate.uda.loaded.output
        return columns.arrow_type(declared, f"The output of {aggregate.uda.name!r}")

    def number_type(self, aggregate: Aggregate) -> pa.DataType:
        kind = self.schema.field(self.names(aggregate)[0]).type
        sums = aggregate.function in ("sum", "mean") and (pa.types.is_duration(kind) or pa.types.is_boolean(kind))
        if not (sums or columns.is_number(kind) or pa.types.is_null(kind)):
            raise QueryError(
                f"Wrong type in {aggregate}: {aggregate.arguments[0]} is {kind}, not a number. "
                "Convert it with .cast(float), or count it instead."
            )
        return kind


class Combiner:
    """Aggregates that can be read from the same partials, such as a sum and a mean, share them.

    For those that an edit added, also among the `others` that need events, it counts the members that they missed.
    """

    def __init__(
        self, aggregates: Mapping[str, Aggregate], arguments: Arguments, others: Iterable[Aggregate] = ()
    ) -> None:
        added = [each for each in (*aggregates.values(), *others) if each.since != BEGINNING]
        aggregates = {missed_column(each): Aggregate(_MISSED, since=each.since) for each in added} | dict(aggregates)
        shared: dict[object, Partials] = {}
        self._outputs: dict[str, tuple[Partials, str]] = {}
        for name, aggregate in aggregates.items():
            made = _partials_for(aggregate, arguments)
            is_shared = isinstance(made, partials.TablePartials | Quantiles)
            twin = (type(made), aggregate.arguments, aggregate.since) if is_shared else aggregate
            function = str(aggregate.fraction) if isinstance(made, Quantiles) else aggregate.function
            self._outputs[name] = shared.setdefault(twin, made), function
        self._partials = list(shared.values())
        self._added = {name: each for name, each in aggregates.items() if each in added}
        self._since = {self._outputs[name][0]: each.since for name, each in self._added.items()}
        self._aggregates, self.is_commutative = aggregates, all(each.is_commutative for each in aggregates.values())
        self.is_flat = all(isinstance(each, partials.TablePartials | CompiledPartials) for each in self._partials)
        """Whether a slot is just numbers, and so keeps nothing else alive."""
        self.is_invertible = are_invertible(aggregates.values())
        self.is_holistic = any(isinstance(each, DistinctCounts | Quantiles) for each in self._partials)
        nothing = np.empty(0, np.int64)
        self.schema = columns.schema_of({k: p.result(f, nothing, str) for k, (p, f) in self._outputs.items()})

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self._partials)

    def clear(self, slots: Ints, capacity: int) -> None:
        for each in self._partials:
            each.reserve(capacity)
            each.clear(slots)

    def release(self, slots: Ints) -> None:
        """Without this, a slot that is no longer in use keeps a holistic aggregate's values until it is cleared."""
        for each in self._partials:
            each.release(slots)

    def add(self, slots: Ints, events: Batch, place: ErrorLocator, sizes: tuple[Ints, Ints] | None = None) -> None:
        """`sizes` has, if they are known, distinct slots and how many of the events each gets."""
        for each in self._partials:
            if each in self._since:  # earlier events may lack its columns
                if len(rows := np.flatnonzero(events.start >= self._since[each])):
                    each.add(slots[rows], events.take(rows), _among(place, rows))
            elif sizes:
                each.add_counted(slots, events, place, *sizes)
            else:
                each.add(slots, events, place)

    def remove(self, slots: Ints, events: Batch, scratch: int, place: ErrorLocator) -> None:
        """Takes events out of their slots, for aggregates that are invertible. `scratch` is the first free slot."""
        distinct, first, parts = np.unique(slots, return_index=True, return_inverse=True)
        spare = scratch + np.arange(len(distinct))
        self.clear(spare, scratch + len(distinct))
        self.add(spare[parts], events, place)
        steps = np.stack([distinct, distinct, ~spare], axis=1)
        self.run(steps, 0, lambda slot: place(int(first[distinct.searchsorted(slot)])))
        self.forget(scratch)

    def run(self, steps: IntTable, capacity: int, place: ErrorLocator) -> None:
        for each in self._partials:
            each.reserve(capacity)
            each.run(steps, place)

    def condense(self, slots: Ints) -> None:
        for each in self._partials:
            each.condense(slots)

    def fold(self, fold: Fold, place: ErrorLocator) -> Columns:
        """Each window's results."""
        return self._results({each: each.fold(fold, place) for each in self._partials}, place)

    def read(self, slots: Ints, place: ErrorLocator) -> Columns:
        return self._results(dict.fromkeys(self._partials, slots), place)

    def forget(self, live_slots: int = 0) -> None:
        """Frees what the slots from `live_slots` on refer to, when none of them will be read again."""
        for each in self._partials:
            each.collect_garbage(live_slots)

    def save(self, slots: Ints) -> Saved:
        """Partials that several aggregates share are filed under the first, which the others name."""
        filed = self._names().items()
        others = {name: names[0] for _, names in filed for name in names[1:]}
        return others | {names[0]: each.save(slots) for each, names in filed}

    def load(self, slots: Ints, saved: Saved) -> None:
        """A sum and a mean may have shared their partials while their column had another type."""
        for each, names in self._names().items():
            names += [name.replace(a, b, 1) for name in names for a, b in _TWINS if name.startswith(a)]
            if (name := next((name for name in names if name in saved), None)) is not None:
                each.load(slots, saved[saved[name]] if isinstance(saved[name], str) else saved[name])
            elif isinstance(each, MissedEvents):  # the slices are from before the edit
                each.count_one(slots)
            elif each not in self._since:
                raise KeyError(names[0])

    def _results(self, slots: Mapping[Partials, Ints], place: ErrorLocator) -> Columns:
        results: Columns = {}
        for name, (each, function) in self._outputs.items():
            if name in self._added:
                whole = whole_windows(self._added[name], results)
                values = each.result(function, slots[each][whole], _among(place, np.flatnonzero(whole)))
                results[name] = spread_over(values, whole)
            else:
                results[name] = each.result(function, slots[each], place)
        return results

    def _names(self) -> dict[Partials, list[str]]:
        described, found = aggregate_names(self._aggregates.values()), dict[Partials, list[str]]()
        for name, aggregate in self._aggregates.items():
            found.setdefault(self._outputs[name][0], []).append(described[aggregate])
        return found


def _among(place: ErrorLocator, rows: Ints) -> ErrorLocator:
    return lambda row: place(int(rows[row]))


def _partials_for(aggregate: Aggregate, arguments: Arguments) -> Partials:
    function, names = aggregate.function, arguments.names(aggregate)
    if function == _MISSED:
        return MissedEvents(aggregate.since)
    if aggregate.is_mergeable:
        return MergeablePartials(arguments.feed(aggregate), arguments.output_type(aggregate), aggregate.phase)
    if aggregate.uda and aggregate.uda.module.compiled:
        if aggregate.takes_payloads:
            raise QueryError(f"{aggregate} is compiled, so it takes numbers and not payload dicts. Name its columns.")
        feed, kind = arguments.feed(aggregate), arguments.output_type(aggregate)
        return CompiledPartials(feed, arguments.schema, kind, as_tuples=aggregate.as_tuples)
    if aggregate.uda:
        make = InvertiblePartials if aggregate.uda.module.exact_invert else AlgebraicPartials
        return make(arguments.feed(aggregate), arguments.output_type(aggregate))
    if function == "count":
        return partials.Counts(names[0] if names else None, pa.int64())
    if function == "count_distinct":
        return DistinctCounts(names[0], arguments.schema.field(names[0]).type)
    if function in ("median", "quantile"):
        arguments.number_type(aggregate)
        return Quantiles(names[0])
    if function in ("sum", "mean", "variance", "stddev"):
        kind = arguments.number_type(aggregate)
        if function in ("variance", "stddev"):
            return partials.Moments(names[0], kind)
        if pa.types.is_decimal(kind):
            return (partials.DecimalSums if function == "sum" else partials.FloatSums)(names[0], kind)
        is_float = pa.types.is_floating(kind) or pa.types.is_null(kind)
        return (partials.FloatSums if is_float else partials.ExactSums)(names[0], kind)
    kind, greatest = arguments.schema.field(names[0]).type, function in ("max", "last", "arg_max")
    is_extreme = function in ("min", "max")
    if is_extreme and columns.has_codes(kind):
        return (partials.Maxima if greatest else partials.Minima)(names[0], kind)
    by, order = None if function in ("first", "last") else names[-1], None if is_extreme else arguments.order
    return Picks(arguments.schema, names[0], by, greatest=greatest, order=order, label=str(aggregate))
