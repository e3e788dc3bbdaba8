"""Names the partitions that hold a source's time back by saying nothing."""

import time
import warnings
from collections.abc import Iterable

import temporal as tp

_EMPTY_SECONDS, _SILENT_SECONDS = 3.0, 60.0


class SilenceWatch:
    """`empty` are the partitions that have had no message since the first run began."""

    def __init__(self, topic: str, partitions: Iterable[int], empty: Iterable[int]) -> None:
        self._topic, self.empty = topic, set(empty)
        self._heard_at = dict.fromkeys(partitions, time.monotonic())
        self._empty_since: float | None = None
        self._named: set[int] = set()

    def add(self, partitions: Iterable[int]) -> None:
        self.empty.update(partitions)
        self._heard_at |= dict.fromkeys(partitions, time.monotonic())
        self._empty_since = None

    def note_messages(self, partitions: set[int]) -> None:
        self.empty -= partitions
        self._heard_at |= dict.fromkeys(partitions, time.monotonic())

    def warn(self, at_end: set[int], *, is_last_chance: bool) -> None:
        """Only partitions that are read to their end count, and only while others have spoken."""
        now, newest = time.monotonic(), max(self._heard_at.values())
        if self.empty == self._heard_at.keys():
            return
        self._empty_since = self._empty_since or now
        silent = {partition for partition, heard_at in self._heard_at.items() if newest - heard_at > _SILENT_SECONDS}
        silent |= self.empty if is_last_chance or now - self._empty_since > _EMPTY_SECONDS else set()
        if new := (silent & at_end) - self._named:
            self._named |= new
            message = (
                f"Output waits for the partition(s) {sorted(new)} of the topic {self._topic!r}, which are empty or "
                "silent: time is only as far as the slowest partition. Give the topic idle= to leave such ones out."
            )
            warnings.warn(message, tp.TemporalWarning, stacklevel=2)
