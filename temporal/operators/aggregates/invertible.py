"""Partial results of an `AlgebraicUDA` that declares `exact_invert`, and is not compiled.

Each slot also counts its values, since `invert` cannot say that nothing is left, and the result must then be null.
"""

import numpy as np
import pyarrow as pa

from temporal.model.batch import Batch
from temporal.model.compiled import Ints, IntTable
from temporal.operators import module_calls
from temporal.operators.aggregates.algebraic import AlgebraicPartials
from temporal.operators.aggregates.words import NOTHING, saved_counts
from temporal.operators.base import Saved
from temporal.operators.module_input import ModuleInput
from temporal.operators.user_code import ErrorLocator


class InvertiblePartials(AlgebraicPartials):
    def __init__(self, feed: ModuleInput, kind: pa.DataType) -> None:
        super().__init__(feed, kind)
        self._inverts, self._counts = module_calls.invert(feed.module), list[int]()

    def reserve(self, slots: int) -> None:
        super().reserve(slots)
        self._counts += [0] * (slots - len(self._counts))

    def clear(self, slots: Ints) -> None:
        super().clear(slots)
        for slot in slots.tolist():
            self._counts[slot] = 0

    def add(self, slots: Ints, events: Batch, place: ErrorLocator) -> None:
        super().add(slots, events, place)
        slots, counts = np.unique(slots[self._feed.takes(events)], return_counts=True)
        for slot, count in zip(slots.tolist(), counts.tolist(), strict=True):
            self._counts[slot] += count

    def run(self, steps: IntTable, place: ErrorLocator) -> None:
        partials, counts = self._partials, self._counts
        try:
            for target, left, right in zip(*steps.T.tolist(), strict=True):
                sign, right, methods = (-1, ~right, self._inverts) if right < 0 else (1, right, self._combines)
                a, b, count = partials[left], partials[right], counts[left] + sign * counts[right]
                if not count:
                    partials[target] = NOTHING
                else:
                    partials[target] = b if a is NOTHING else a if b is NOTHING else next(methods)(a, b)
                counts[target] = count
        except Exception as error:
            raise self._failure(place(target), error) from error

    def collect_garbage(self, live_slots: int) -> None:
        super().collect_garbage(live_slots)
        del self._counts[live_slots:]

    def save(self, slots: Ints) -> Saved:
        counts = pa.array([self._counts[slot] for slot in slots.tolist()], pa.int64())
        return super().save(slots) | {"counts": pa.table({"count": counts})}

    def load(self, slots: Ints, saved: Saved) -> None:
        super().load(slots, saved)
        for slot, count in zip(slots.tolist(), saved_counts(saved, len(slots)).tolist(), strict=True):
            self._counts[slot] = 0 if self._partials[slot] is NOTHING else count
