"""The warning that one source holds a join back, while the join's state grows with the events of another."""

import warnings
from collections.abc import Mapping

from temporal.model.errors import TemporalWarning
from temporal.model.time import BEGINNING
from temporal.runtime.graph import Vertex, upstream_of
from temporal.runtime.ingress.source import Ingress

STALLED_ROWS, STALLED_PUSHES = 100_000, 10
"""A wait is reported once it has cost this many rows of state over this many pushes, and twice any wait that ended."""


class StallWatch:
    """Watches one join. A wait begins with a push to the leading input, and ends when the other has come as far."""

    def __init__(self, join: Vertex, query: str) -> None:
        self._join, self._query = join, query
        self._sides = [[each.source for each in upstream_of(side) if each.source] for side in join.inputs]
        self._limit = STALLED_ROWS
        self._cti = self._target = BEGINNING  # where the slow source stood as the wait began, and the fast one
        self._pushes = self._events = self._next_look = 0

    def warn_if_stalled(self, sources: Mapping[str, Ingress], pushed: str, named: set[str]) -> None:
        """Warns of a source that holds the join back, unless it is among those already `named`."""
        join, (left, right) = self._join, (side.progress.cti for side in self._join.inputs)
        if left == right or pushed not in self._sides[left < right]:
            return
        timed = [sources[name] for name in self._sides[left > right] if not sources[name].source.is_static]
        slow = min(timed, key=lambda each: each.progress.cti, default=None)
        if slow is None or slow is sources[pushed] or slow.source.name in named or join.operator is None:
            return
        if not self._pushes or (slow.progress.cti > self._cti and slow.progress.watermark >= self._target):
            self._limit = max(self._limit, 2 * (join.events_in - self._events) if self._pushes else 0)
            self._cti, self._target = slow.progress.cti, sources[pushed].progress.watermark
            self._pushes, self._events, self._next_look = 0, join.events_in, join.events_in + self._limit
        self._pushes += 1
        if self._pushes < STALLED_PUSHES or join.events_in < self._next_look:
            return
        if (rows := join.operator.state_size()[0]) < self._limit:
            self._next_look = join.events_in + self._limit - rows
            return
        named.add(slow.source.name)
        message = (
            f"Source {slow.source.name!r} holds back query {self._query!r}: its CTI lags, so the {join.label} keeps "
            f"{rows:,} rows, and more with each push to {pushed!r}. Call advance() on it while it is quiet."
        )
        warnings.warn(message, TemporalWarning, stacklevel=4)


def stall_watches(output: Vertex, query: str) -> list[StallWatch]:
    joins = [
        each for each in upstream_of(output) if len(each.inputs) == 2 and each.operator and not each.operator.is_pure
    ]
    return [StallWatch(join, query) for join in joins]
