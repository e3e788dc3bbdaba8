"""Threads for a step that is long enough to be shared out. Kernels release the GIL."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
ROWS_FOR_A_THREAD = 16_384


class Crew:
    """Its threads start when first needed, and end with it."""

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._helpers = ThreadPoolExecutor(max(workers - 1, 1), "spanwise")

    def shares(self, rows: int) -> int:
        """How many threads so many rows are worth. It is a power of two."""
        return 1 << max(min(self._workers, rows // ROWS_FOR_A_THREAD), 1).bit_length() - 1

    def map(self, work: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
        first, *others = items
        futures = [self._helpers.submit(work, item) for item in others]
        try:
            own = work(first)
        finally:
            results = [future.result() for future in futures]
        return [own, *results]
