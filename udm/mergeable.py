"""The base class of aggregates whose states merge, such as sketches and sets."""

from abc import abstractmethod
from typing import Generic

from udm.modules import Aggregate, Input, Result, State


class MergeableUDA(Aggregate, Generic[State, Input, Result]):
    """An aggregate with a state for each slice of time, which overlapping windows share by merging.

    - The result depends only on the multiset of values: not on their order, on how they were divided among
      states and calls of `add`, or on the order of the merges.
    - `add` and `merge` may change `state`, and return it. `merge` leaves `other` as it is, and keeps no part of it
      that a later call would change.
    - States are picklable.

    There is no `remove`: after a retraction, the engine makes the slice's state again from its other events.
    """

    commutative = True

    @abstractmethod
    def create_state(self) -> State:
        """Return a new state that holds nothing."""

    @abstractmethod
    def add(self, state: State, values: Input, /) -> State:
        """Return `state` with the list of `values` added. It may be changed in place."""

    @abstractmethod
    def merge(self, state: State, other: State, /) -> State:
        """Return a state that holds the values of `state` and of `other`. Only `state` may be changed in place."""

    @abstractmethod
    def compute_result(self, state: State, /) -> Result:
        """Return the result for the values in `state`, and leave it fit for further calls."""
