"""Evaluates expressions over matches: `ref`, aggregates, and plain columns, which read the last event."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch, Shape
from temporal.model.columns import HIDDEN, Columns
from temporal.model.compiled import NO_INTS, Ints
from temporal.model.ordering import EventOrder
from temporal.operators.aggregates.combiner import Arguments, Combiner
from temporal.operators.patterns.tape import Matches
from temporal.operators.spans.evaluation import evaluate
from temporal.operators.user_code import ErrorLocator
from temporal.operators.windows.indexed.calculators import Aggregation
from temporal.operators.windows.indexed.invoker import ModuleInvoker
from temporal.operators.windows.members import MemberLists
from temporal.query.aggregates import Aggregate, Aggregated, require_kind
from temporal.query.nodes import replace_all
from temporal.query.terms import Alias, Reference, Term

_POSITION = f"{HIDDEN}position"


class Measures:
    """Computes expressions for just the events that matches bind, so that none can fail on the others."""

    def __init__(self, terms: Mapping[str, Term], variables: Sequence[str], upstream: Shape) -> None:
        self._clock, self._numbers = upstream.clock, {name: number for number, name in enumerate(variables)}
        parts = dict.fromkeys(part for term in terms.values() for part in term.outermost((Reference, Aggregated)))
        names = {part: f"{HIDDEN}part {number}" for number, part in enumerate(parts)}
        self.terms = {
            name: replace_all(term, (Reference, Aggregated), lambda part: Alias(names[part], str(part)))
            for name, term in terms.items()
        }
        self._references = {names[part]: part for part in parts if isinstance(part, Reference)}
        by_variable: dict[str | None, dict[str, Aggregate]] = {}
        for part in parts:
            if isinstance(part, Aggregated):
                by_variable.setdefault(part.variable, {})[names[part]] = part.aggregate
        self._totals = {variable: _Totals(aggregates, upstream) for variable, aggregates in by_variable.items()}
        self.nothing = self.context(Batch.empty(upstream.schema), Matches.concatenate([]), str)
        self.schema = columns.schema_of(self._computed(self.nothing))

    def compute(self, events: Batch, matches: Matches, place: ErrorLocator) -> Columns:
        return self._computed(self.context(events, matches, place))

    def context(self, events: Batch, matches: Matches, place: ErrorLocator) -> Batch:
        """Each match's last event, with a column for each `ref` and aggregate."""
        count, supplied = len(matches.attempt), {}
        owners = matches.owners if self._references or self._totals else NO_INTS
        for name, reference in self._references.items():
            bound = np.flatnonzero(matches.variables == self._numbers[reference.variable])
            last = bound[np.diff(owners[bound], append=count) > 0]
            values = evaluate(
                reference.operands[0], _reading(events, [reference]).take(matches.rows[last]), self._clock
            )
            supplied[name] = _spread(values, owners[last], count)
        for variable, totals in self._totals.items():
            chosen = slice(None) if variable is None else matches.variables == self._numbers[variable]
            supplied |= totals.compute(events, matches.rows[chosen], owners[chosen], count, place)
        last_events = _reading(events, list(self.terms.values())).take(matches.rows[matches.bounds[1:] - 1])
        return last_events.with_payload(last_events.payload | supplied)

    def _computed(self, context: Batch) -> Columns:
        return {name: evaluate(term, context, self._clock) for name, term in self.terms.items()}


class _Totals:
    """Aggregates over the events of one variable. To a time-sensitive module, their span is the window."""

    def __init__(self, aggregates: Mapping[str, Aggregate], upstream: Shape) -> None:
        self._clock, self._aggregates = upstream.clock, aggregates
        for reference in (aggregate.uda for aggregate in aggregates.values() if aggregate.uda):
            require_kind(reference, is_udo=False)
        terms = dict.fromkeys(term for aggregate in aggregates.values() for term in aggregate.arguments)
        self._names = {term: f"{HIDDEN}argument {number}" for number, term in enumerate(terms)}
        schema = columns.schema_of(self._members(Batch.empty(upstream.schema), np.arange(0)).payload)
        arguments = Arguments(schema, self._names, EventOrder((_POSITION,), ()))
        self._combiner = Combiner({name: each for name, each in aggregates.items() if not each.needs_events}, arguments)
        self._aggregation = Aggregation(
            aggregates,
            arguments,
            self._combiner.schema,
            lambda feed, finish: ModuleInvoker(feed, "full", self._clock.for_modules(), finish),
        )

    def compute(self, events: Batch, rows: Ints, owners: Ints, count: int, place: ErrorLocator) -> Columns:
        if not len(rows):
            found, having = columns.empty_columns(self._aggregation.schema), rows
        else:
            members, is_first = self._members(events, rows), np.diff(owners, prepend=-1) > 0
            having, bounds = owners[is_first], np.append(np.flatnonzero(is_first), len(rows))
            start, end = members.start[is_first], members.start[bounds[1:] - 1] + 1
            lists = MemberLists(start, end, bounds, members, lambda match: place(having[match]))
            found = self._combined(lists, np.cumsum(is_first) - 1) | self._aggregation.of_lists(lists)
        spread = {name: _spread(values, having, count) for name, values in found.items()}
        counts = [name for name, each in self._aggregates.items() if each.function in ("count", "count_distinct")]
        return spread | {name: spread[name].fill_null(0) for name in counts}

    def _members(self, events: Batch, rows: Ints) -> Batch:
        takes_all = any(aggregate.takes_payloads for aggregate in self._aggregates.values())
        bound = (events if takes_all else _reading(events, list(self._names))).take(rows)
        arguments = {name: evaluate(term, bound, self._clock) for term, name in self._names.items()}
        return bound.with_payload(bound.payload | arguments | {_POSITION: pa.array(np.arange(len(rows)))})

    def _combined(self, lists: MemberLists, match: Ints) -> Columns:
        slots = np.arange(len(lists.start))
        try:
            self._combiner.clear(slots, len(slots))
            self._combiner.add(match, lists.events, lambda row: lists.place(match[row]))
            return self._combiner.read(slots, lists.place)
        finally:
            self._combiner.forget()


def _reading(events: Batch, terms: list[Term]) -> Batch:
    """The events with only the columns that the terms read. An empty batch keeps all, for errors to suggest."""
    names = frozenset[str]().union(*(term.reads for term in terms))
    return events.with_payload({k: v for k, v in events.payload.items() if k in names}) if len(events) else events


def _spread(values: pa.Array, places: Ints, count: int) -> pa.Array:
    """The values at these places, in order, and nulls at the others."""
    if len(places) == count:
        return values
    sources = np.full(count, -1)
    sources[places] = np.arange(len(places))
    return values.take(columns.from_numpy(sources, pa.int64(), sources >= 0))
