"""For each key of a window operator: how far its output is up to date, and when to look at it again."""

import numpy as np
import pyarrow as pa

from temporal.model.compiled import Ints, MutableInts, grown, kernel
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.base import saved_ints
from temporal.operators.state.agenda import Agenda


class Schedule:
    def __init__(self) -> None:
        self.current = np.zeros(0, np.int64)
        """The output is up to date for the windows that end by this time."""
        self.closed = np.zeros(0, np.int64)
        """The windows that end by this time are final, and their events may be gone."""
        self.expiry = np.zeros(0, np.int64)
        """The settled time at which no more events can come for the key."""
        self.on_cti, self.on_watermark = Agenda(), Agenda()
        self.holds = Agenda()
        """The earliest time at which the key's output can still change."""
        self._earliest = np.zeros(0, np.int64)

    @property
    def nbytes(self) -> int:
        return 4 * self.current.nbytes + 3 * self.holds.nbytes

    def reserve(self, keys: int) -> None:
        if keys > len(self.current):
            self.current, self._earliest = (grown(self.current, keys, INFINITY), grown(self._earliest, keys, INFINITY))
            self.closed, self.expiry = (grown(self.closed, keys, BEGINNING), grown(self.expiry, keys, BEGINNING))
            for agenda in self._agendas().values():
                agenda.reserve(keys)

    def earliest_by_key(self, keys: Ints, times: Ints) -> tuple[Ints, Ints]:
        return _earliest_by_key(self._earliest, keys, times)

    def due(self, settled: int, watermark: int, limit: int) -> Ints:
        by_cti, by_watermark = self.on_cti.due(settled, limit), self.on_watermark.due(watermark, limit)
        return (
            np.union1d(by_cti, by_watermark)
            if len(by_cti) and len(by_watermark)
            else max(by_cti, by_watermark, key=len)
        )

    def release(self, keys: Ints) -> None:
        self.current[keys], self.closed[keys], self.expiry[keys] = INFINITY, BEGINNING, BEGINNING
        for agenda in self._agendas().values():
            agenda.clear(keys)

    def save(self, keys: Ints) -> pa.Table:
        times = {"current": self.current[keys], "closed": self.closed[keys], "expiry": self.expiry[keys]}
        return pa.table({"key": keys} | times | {name: each.times(keys) for name, each in self._agendas().items()})

    def load(self, saved: pa.Table) -> None:
        keys = saved_ints(saved, "key")
        self.current[keys], self.closed[keys] = saved_ints(saved, "current"), saved_ints(saved, "closed")
        self.expiry[keys] = saved_ints(saved, "expiry")
        for name, agenda in self._agendas().items():
            agenda.set(keys, saved_ints(saved, name))

    def _agendas(self) -> dict[str, Agenda]:
        return {"on_cti": self.on_cti, "on_watermark": self.on_watermark, "holds": self.holds}


@kernel
def _earliest_by_key(earliest: MutableInts, keys: Ints, times: Ints) -> tuple[Ints, Ints]:
    """`earliest` is all `INFINITY` before and after, which keeps the cost apart from the number of keys."""
    seen, count = np.empty(len(keys), np.int64), 0
    for row in range(len(keys)):
        key = np.uint64(keys[row])
        if times[row] < earliest[key]:
            if earliest[key] == INFINITY:
                seen[count] = key
                count += 1
            earliest[key] = times[row]
    least = np.empty(count, np.int64)
    for row in range(count):
        least[row], earliest[seen[row]] = earliest[seen[row]], INFINITY
    return seen[:count], least
