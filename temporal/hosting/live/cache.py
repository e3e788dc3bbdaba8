"""Keeps engines in a worker between micro-batches. Nothing here is trusted until the store confirms its stamp."""

import random
import threading
from typing import NamedTuple

from temporal.hosting.live.bucket_engine import BucketEngine

CACHE_BYTES = 1 << 29


class Cached(NamedTuple):
    engine: BucketEngine
    stamp: str | None
    entries: int
    """How many of the log's entries it has had."""
    size: int


class EngineCache:
    def __init__(self) -> None:
        self._engines: dict[object, Cached] = {}
        self._lock, self._random = threading.Lock(), random.Random(0)

    def take(self, key: object) -> Cached | None:
        """Removes and returns a bucket's engine, so that a step that fails leaves nothing behind."""
        with self._lock:
            return self._engines.pop(key, None)

    def put(self, key: object, cached: Cached, limit: int) -> None:
        """Keeps an engine. A random one makes room: buckets come in turn, so the least recently used is needed next."""
        with self._lock:
            room = limit - cached.size - sum(each.size for each in self._engines.values())
            while room < 0 and self._engines:
                room += self._engines.pop(self._random.choice(list(self._engines))).size
            if limit:
                self._engines[key] = cached


ENGINES = EngineCache()
