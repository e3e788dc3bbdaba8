"""Partial results of an `AlgebraicUDA` that is not compiled."""

import numpy as np
import pyarrow as pa

from temporal.model.batch import Batch
from temporal.model.compiled import Ints, IntTable
from temporal.operators import module_calls
from temporal.operators.aggregates.objects import ObjectPartials
from temporal.operators.aggregates.words import NOTHING
from temporal.operators.module_input import ModuleInput
from temporal.operators.user_code import ErrorLocator


class AlgebraicPartials(ObjectPartials):
    def __init__(self, feed: ModuleInput, kind: pa.DataType) -> None:
        super().__init__(feed, kind, module_calls.lower(feed.module))
        self._lift = module_calls.returning(feed.module.lift, "lift")
        self._combines = module_calls.combine(feed.module)

    def add(self, slots: Ints, events: Batch, place: ErrorLocator) -> None:
        (slots, rows, events, bounds), lift, partials = self._by_slot(slots, events), self._lift, self._partials
        if (lifted := self._feed.call_batched(events, bounds)) is not None:
            lift, bounds = lambda partial: partial, np.arange(len(bounds))  # each slot's one value is its partial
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
