"""Finds the rows of an event log by the values of some columns.

Rows with one hash are chained, newest first. A look-up first links the rows that have come since the last one, and
unlinks the dead ones that it meets, so an index costs nothing while nobody asks.
"""

import numpy as np
import pyarrow as pa

from temporal.model.compiled import NO_INTS, Ints, IntTable, MutableInts, MutableIntTable, kernel
from temporal.model.fingerprints import fingerprint
from temporal.model.interner import ABSENT
from temporal.operators.state.event_log import EventLog, is_live

_HASH, _CHECK, _OLDER = range(3)


class LogIndex:
    def __init__(self, log: EventLog, names: tuple[str, ...]) -> None:
        self._log, self._names = log, names
        self._records: IntTable | None = None  # the log has new ones whenever its rows have moved
        self._newest, self._links, self._linked = NO_INTS, np.empty((0, 3), np.int64), 0

    def find(self, values: list[pa.Array]) -> Ints:
        """The positions of the live rows with these values, of which each column has one."""
        log = self._log
        if log.records is not self._records:
            self._records, self._linked = log.records, 0
            self._newest, self._links = np.full(log.capacity, ABSENT), np.empty((log.capacity, 3), np.int64)
        if len(numbers := np.arange(max(self._linked, log.first), log.first + log.held)):
            rows = log.payloads(numbers % log.capacity, self._names)
            _link(self._newest, self._links, numbers, *_hashes([rows[name] for name in self._names]))
            self._linked = log.first + log.held
        (hashed,), (check,) = _hashes(values)
        return _find(self._newest, self._links, log.records, log.first, log.cti, hashed, check)


def _hashes(values: list[pa.Array]) -> tuple[Ints, Ints]:
    """128 bits, as for any key of several columns."""
    return fingerprint(values, len(values[0]), seed=1), fingerprint(values, len(values[0]), seed=2)


@kernel
def _link(newest: MutableInts, links: MutableIntTable, numbers: Ints, hashes: Ints, checks: Ints) -> None:
    mask = len(newest) - 1
    for row, number in enumerate(numbers):
        at, bucket = number & mask, hashes[row] & mask
        links[at, _HASH], links[at, _CHECK], links[at, _OLDER] = hashes[row], checks[row], newest[bucket]
        newest[bucket] = number


@kernel
def _find(
    newest: MutableInts, links: MutableIntTable, records: IntTable, first: int, cti: int, hashed: int, check: int
) -> Ints:
    mask, found, newer = len(newest) - 1, [0][:0], ABSENT
    number = newest[hashed & mask]
    while number >= first:
        at = number & mask
        number = links[at, _OLDER]
        if is_live(records, at, cti):
            newer = at
            if links[at, _HASH] == hashed and links[at, _CHECK] == check:
                found.append(at)
        elif newer == ABSENT:
            newest[hashed & mask] = number
        else:
            links[newer, _OLDER] = number
    return np.array(found[::-1], np.int64)
