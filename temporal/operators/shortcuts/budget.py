"""When a shortcut pays."""

LEAST_EVENTS = 4096
"""A sweep keeps events that slices would not, so it is only for a feed that comes in batches of at least this many."""
MOST_EVENTS = 1 << 18
MOST_CELLS = 1 << 21
_WORK_FOR_AN_EVENT = 4


class Budget:
    """Each event earns some work, so a shortcut can never cost more than a constant for each."""

    def __init__(self, allowance: int = 0) -> None:
        self._left = allowance

    def earn(self, events: int) -> None:
        self._left = min(self._left + _WORK_FOR_AN_EVENT * events, 4 * MOST_CELLS)

    def spend(self, work: int) -> bool:
        self._left -= work
        return self._left >= 0
