"""Partial results that a user's module makes, as Python objects."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from temporal.model.batch import Batch
from temporal.model.compiled import NO_INTS, Ints
from temporal.model.errors import ModuleError, SnapshotError
from temporal.model.ordering import run_starts, sort_order
from temporal.operators.aggregates.partials import Partials
from temporal.operators.aggregates.words import NOTHING, values_of
from temporal.operators.base import Saved
from temporal.operators.migration import migration, written_by
from temporal.operators.module_calls import Method
from temporal.operators.module_input import ModuleInput
from temporal.operators.results import typed_results
from temporal.operators.user_code import SCALARS, ContractError, ErrorLocator, detached, failure
from temporal.query.pickling import pickled, unpickled


class ObjectPartials(Partials):
    """`lowers` yields, for each call, the method that turns a partial result into a result of type `kind`."""

    def __init__(self, feed: ModuleInput, kind: pa.DataType, lowers: Iterator[Method]) -> None:
        self._feed, self._kind, self._lowers = feed, kind, lowers
        self._partials: list[Any] = []
        self._violation: ModuleError | None = None

    def reserve(self, slots: int) -> None:
        self._partials += [NOTHING] * (slots - len(self._partials))

    def clear(self, slots: Ints) -> None:
        for slot in slots.tolist():
            self._partials[slot] = NOTHING

    def release(self, slots: Ints) -> None:
        self.clear(slots[slots < len(self._partials)])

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
        return typed_results(self._feed.name, results, self._kind, place, self._feed.tells_output)

    def collect_garbage(self, live_slots: int) -> None:
        del self._partials[live_slots:]

    @property
    def nbytes(self) -> int:
        return 8 * len(self._partials)

    def save(self, slots: Ints) -> Saved:
        partials = [self._partials[slot] for slot in slots.tolist()]
        return {"pickled": pickled(partials, self._feed)} | written_by(self._feed)

    def load(self, slots: Ints, saved: Saved) -> None:
        for slot, partial in zip(slots.tolist(), loaded_partials(saved, len(slots), self._feed), strict=True):
            self._partials[slot] = partial

    def _by_slot(self, slots: Ints, events: Batch) -> tuple[Ints, Ints, Batch, Ints]:
        """The distinct slots, a row that each came in, the events that the module takes, and each slot's bounds."""
        rows = self._feed.takes(events).nonzero()[0]
        rows = rows[sort_order(NO_INTS, slots[rows])]
        bounds = np.append(run_starts(slots[rows]).nonzero()[0], len(rows))
        firsts = rows[bounds[:-1]]
        return slots[firsts], firsts, self._feed.narrowed(events).take(rows), bounds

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
