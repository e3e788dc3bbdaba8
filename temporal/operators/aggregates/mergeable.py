"""Partial results of a `MergeableUDA`: states that the module changes in place.

A slot may share its state with others, as a tree's node does with its only child that has values. A state is changed
only while one slot *owns* it. Otherwise it is first merged into a new one, which copies it.
"""

import contextlib
import copy
import itertools
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from temporal.model.batch import Batch
from temporal.model.compiled import Ints, IntTable
from temporal.operators.aggregates.objects import ObjectPartials
from temporal.operators.aggregates.words import NOTHING
from temporal.operators.base import Saved
from temporal.operators.module_calls import EditWatch, StateCalls, returning
from temporal.operators.module_input import ModuleInput
from temporal.operators.user_code import ContractError, ErrorLocator, detached
from temporal.query.pickling import pickled, unpickled

_COST_OF_A_CHECK = 8192
"""Sketches are mostly arrays, which are slow to pickle for their size."""


class MergeablePartials(ObjectPartials):
    """`phase` is an `Aggregate`'s: states go from one phase to the next as pickles."""

    def __init__(self, feed: ModuleInput, kind: pa.DataType, phase: str) -> None:
        self._calls, self._takes_states = _Calls(feed.module, detached), phase == "final"
        if phase == "partial":
            super().__init__(feed, pa.binary(), itertools.repeat(lambda state: pickled(state, feed)))
        else:
            super().__init__(feed, kind, self._calls.results)
        self._merge, self._owned = _Merges(feed.module, self._calls).merged, list[bool]()

    def reserve(self, slots: int) -> None:
        super().reserve(slots)
        self._owned += [False] * (slots - len(self._owned))

    def add(self, slots: Ints, events: Batch, place: ErrorLocator) -> None:
        (slots, rows, events, bounds), done = self._by_slot(slots, events), 0
        try:
            for slot, state in zip(slots.tolist(), self._added(slots.tolist(), events, bounds), strict=True):
                self._partials[slot], self._owned[slot], done = state, True, done + 1
        except Exception as error:
            raise self._failure(place(int(rows[min(done, len(rows) - 1)])), error) from error

    def run(self, steps: IntTable, place: ErrorLocator) -> None:
        states, owned, merge, create = self._partials, self._owned, self._merge, self._feed.module.create_state
        try:
            for target, left, right in zip(*steps.T.tolist(), strict=True):
                if states[left] is NOTHING or (right == target and states[right] is not NOTHING):
                    left, right = right, left
                state, other = states[left], states[right]
                if other is NOTHING:
                    if left != target:
                        states[target], owned[target], owned[left] = state, False, False
                    continue
                if left != target or left == right or not owned[left]:
                    state = merge(create(), state)
                states[target], owned[target] = merge(state, other), True
        except Exception as error:
            raise self._failure(place(target), error) from error

    def load(self, slots: Ints, saved: Saved) -> None:
        super().load(slots, saved)
        for slot in slots.tolist():  # states that were shared when they were saved still are
            self._owned[slot] = False

    def _own(self, slot: int) -> Any:
        """The slot's state, or a copy of it, which may be changed."""
        if (state := self._partials[slot]) is NOTHING:
            return self._calls.create_state()
        return state if self._owned[slot] else self._merge(self._calls.create_state(), state)

    def _added(self, slots: list[int], events: Batch, bounds: Ints) -> Iterator[Any]:
        """Each slot's state with its events. They come one by one, so that an error can be placed."""
        feed, calls, runs = self._feed, self._calls, itertools.pairwise(bounds.tolist())
        if self._takes_states:
            pickles = feed.plain_values(events)
            for state, (first, stop) in zip(map(self._own, slots), runs, strict=True):
                for each in pickles[first:stop]:
                    state = self._merge(state, unpickled(each, feed))
                yield state
        elif feed.is_batched:
            if (states := feed.call_batched(events, bounds, states=list(map(self._own, slots)))) is None and slots:
                values = feed.slicer(events)
                for run in runs:  # the states may be half changed, so this only finds the slice to blame
                    yield calls.update("add", calls.create_state(), values(*run))
                raise ContractError("its batched add failed for many states, though not for any one of them.")
            yield from states or ()
        else:
            values = feed.slicer(events)
            for state, run in zip(map(self._own, slots), runs, strict=True):
                yield calls.update("add", state, values(*run))


class _Calls(StateCalls):
    cost_of_a_check = _COST_OF_A_CHECK


class _Merges(EditWatch):
    """Sees to it that the state which `merge` returns has no changeable part of `other`.

    It is natural to take over a part that `state` lacks, such as a key's set. That is looked for in the calls that are
    watched, ever more rarely, and a module that does it is handed copies from then on.
    """

    cost_of_a_check = _COST_OF_A_CHECK

    def __init__(self, module: Any, calls: StateCalls) -> None:
        mend = "Other windows share `other`, so change only `state`."
        super().__init__(returning(module.merge, "merge"), "merge", mend, watched=slice(1, 2))
        self._calls, self._checks, self._keeps_parts = calls, 0, False

    def merged(self, state: Any, other: Any) -> Any:
        merge = next(self.methods)
        if (state := merge(state, copy.deepcopy(other) if self._keeps_parts else other)) is None:
            self._calls.require_no_state("merge")
        return copy.deepcopy(state) if state is other else state

    def _checked(self, *arguments: Any) -> Any:
        (state, other), self._checks = arguments, self._checks + 1
        if not self._keeps_parts and self._checks.bit_count() == 1:
            self._keeps_parts = _share_parts(super()._checked(self._calls.create_state(), other), other)
            other = copy.deepcopy(other) if self._keeps_parts else other
        return super()._checked(state, other)


def _share_parts(a: Any, b: Any) -> bool:
    """Whether they have an object in common that can change, which is one that `deepcopy` would copy."""
    of_a, of_b = dict[int, Any](), dict[int, Any]()
    with contextlib.suppress(Exception):  # a state that cannot be copied is reported when it is saved
        copy.deepcopy(a, of_a), copy.deepcopy(b, of_b)
    return not of_a.keys().isdisjoint(of_b)
