"""The state of an operator that keeps events by key: its keys, its named stores of events, and its timers."""

from collections.abc import Mapping
from typing import Any

from temporal.operators.base import Saved
from temporal.operators.state.keyed_events import KeyedEvents
from temporal.operators.state.keys import KeyTable
from temporal.operators.state.saving import load_events, save_events
from temporal.operators.state.sorted_runs import SortedRuns
from temporal.operators.state.timers import TimerQueue


class KeyedState:
    """A base class. Each store is saved under its name. Timers are not saved, so a load makes every key due."""

    _keys: KeyTable
    _stores: Mapping[str, SortedRuns | KeyedEvents]
    _timers: tuple[TimerQueue, ...]

    def state_size(self) -> tuple[int, int]:
        parts: list[Any] = [self._keys, *self._stores.values()]
        return sum(map(len, parts)), sum(part.nbytes for part in (*parts, *self._timers))

    def save(self) -> Saved:
        return {name: save_events(self._keys, store) for name, store in self._stores.items()}

    def load(self, saved: Saved) -> None:
        for name, store in self._stores.items():
            load_events(self._keys, store, saved[name])
        self._reserve()
        for timers in self._timers:
            timers.wake(self._keys.ids())

    def _reserve(self) -> None:
        """Makes room for the keys that have been encoded."""
        for store in self._stores.values():
            (store if isinstance(store, SortedRuns) else store.runs).reserve(self._keys.capacity)
        for timers in self._timers:
            timers.reserve(self._keys.capacity)
