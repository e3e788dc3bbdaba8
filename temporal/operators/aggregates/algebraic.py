"""Partial results of an `AlgebraicUDA`, as Python objects."""

from typing import Any

import numpy as np
import pyarrow as pa

from temporal.model.batch import Batch
from temporal.model.compiled import NO_INTS, Ints, IntTable
from temporal.model.errors import ModuleError, SnapshotError
from temporal.model.ordering import run_starts, sort_order
from temporal.operators import module_calls
from temporal.operators.aggregates.partials import Partials
from temporal.operators.aggregates.words import NOTHING, values_of
from temporal.operators.base import Saved
from temporal.operators.migration import migration, written_by
from temporal.operators.module_input import ModuleInput
from temporal.operators.results import typed_results
from temporal.operators.user_code import SCALARS, ContractError, ErrorLocator, detached, failure
from temporal.query.pickling import pickled, unpickled


class AlgebraicPartials(Partials):
    def __init__(self, feed: ModuleInput, kind: pa.DataType) -> None:
        self._feed, self._kind = feed, kind
        self._lift = module_calls.returning(feed.module.lift, "lift")
        self._combines, self._lowers = module_calls.combine(feed.module), module_calls.lower(feed.module)
        self._partials: list[Any] = []
        self._violation: ModuleError | None = None

    def reserve(self, slots: int) -> None:
        self._partials += [NOTHING] * (slots - len(self._partials))

    def clear(self, slots: Ints) -> None:
        for slot in slots.tolist():
            self._partials[slot] = NOTHING

    def release(self, slots: Ints) -> None:
        self.clear(slots[slots < len(self._partials)])

    def add(self, slots: Ints, events: Batch, place: ErrorLocator) -> None:
        rows = self._feed.takes(events).nonzero()[0]
        rows = rows[sort_order(NO_INTS, slots[rows])]
        slots, events, lift, partials = slots[rows], self._feed.narrowed(events).take(rows), self._lift, self._partials
        bounds = np.append(run_starts(slots).nonzero()[0], len(rows))
        slots, rows, lifted = slots[bounds[:-1]], rows[bounds[:-1]], self._feed.call_batched(events, bounds)
        if lifted is not None:  # then each slot has one value, which is its partial result already
            lift, bounds = lambda partial: partial, np.arange(len(bounds))
        values, combines, first = lifted or self._feed.plain_values(events), self._combines, 0
        try:
            for slot, stop in zip(slots.tolist(), bounds[1:].tolist(), strict=True):
                held, run = partials[slot], values[first:stop]
                if held is NOTHING:
                    held = lift(run.pop(0))
                for value in run:
                    held = next(combines)(held, lift(value))
                partials[slot], first = held, stop
        except Exception as error:
            raise self._failure(place(int(rows[bounds.searchsorted(first)])), error) from error

    def run(self, steps: IntTable, place: ErrorLocator) -> None:
        partials = self._partials
        try:
            for target, left, right, combine in zip(*steps.T.tolist(), self._combines, strict=False):
                a, b = partials[left], partials[right]
                partials[target] = b if a is NOTHING else a if b is NOTHING else combine(a, b)
        except Exception as error:
            raise self._failure(place(target), error) from error

    def result(self, function: str, slots: Ints, place: ErrorLocator) -> pa.Array:
        if self._violation:
            raise self._violation
        results: list[Any] = []
        try:
            for partial, lower in zip(map(self._partials.__getitem__, slots.tolist()), self._lowers, strict=False):
                result = None if partial is NOTHING else lower(partial)
                results.append(result if type(result) in SCALARS else detached(result))
        except Exception as error:
            raise self._failure(place(len(results)), error) from error
        return typed_results(self._feed.name, results, self._kind, place)

    def collect_garbage(self, live_slots: int) -> None:
        del self._partials[live_slots:]

    @property
    def nbytes(self) -> int:
        return 8 * len(self._partials)

    def save(self, slots: Ints) -> Saved:
        return {"pickled": pickled([self._partials[slot] for slot in slots.tolist()], self._feed)} | written_by(
            self._feed
        )

    def load(self, slots: Ints, saved: Saved) -> None:
        for slot, partial in zip(slots.tolist(), loaded_partials(saved, len(slots), self._feed), strict=True):
            self._partials[slot] = partial

    def _failure(self, place: str, error: Exception) -> ModuleError:
        """After an edit no partial can be trusted, yet the caller may retry, or read them for another query."""
        failed = failure(self._feed.name, place, error)
        if isinstance(error, ContractError):
            self._violation = failed
        return failed


def loaded_partials(saved: Saved, count: int, feed: ModuleInput) -> list[Any]:
    """The partial results that a version of the module saved, compiled or not, as the present one has them."""
    migrate = migration(saved, feed)
    if not saved.keys() & {"pickled", "form"}:
        raise SnapshotError(
            f"Module {feed.name!r} cannot take over compiled partial results that an earlier release stored without "
            "their types. Run its earlier version once first."
        )
    partials = unpickled(saved["pickled"], feed) if "pickled" in saved else values_of(saved, count)
    return [migrate(each) if migrate and each is not NOTHING else each for each in partials]
