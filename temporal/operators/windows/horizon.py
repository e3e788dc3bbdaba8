"""Open events under windows that follow from time alone: they would be in infinitely many."""

import numpy as np

from temporal.model.batch import Batch, Progress
from temporal.model.difference import consolidated
from temporal.model.time import INFINITY
from temporal.operators.windows.geometry.context_free import ContextFree
from temporal.operators.windows.geometry.grid import Grid


class OpenEvents:
    """Counts open events, ends their windows at the horizon, and refuses a step that opens too many."""

    def __init__(self, grid: Grid | ContextFree) -> None:
        self._grid = grid
        self.total = 0

    def count(self, batch: Batch) -> None:
        if batch.new_ends is not None and self._grid.members == "overlap":
            self.total += int(np.count_nonzero(batch.end == INFINITY) - np.count_nonzero(batch.was == INFINITY))

    def capped(self, progress: Progress, before: Progress) -> Progress:
        """A window beyond the horizon may yet come to exist, so the CTI must not close it."""
        if self.total and not progress.finished:
            cti, watermark = min(progress.cti, progress.horizon), min(progress.watermark, progress.horizon)
            progress = Progress(max(cti, before.cti), progress.horizon, max(watermark, before.watermark))
        return progress

    def check(self, batches: list[Batch], last_horizon: int, horizon: int) -> None:
        still_open = self.total
        for batch in map(consolidated, batches):
            self._grid.check(batch.added(), horizon)
            if batch.old_ends is not None:
                still_open -= int(np.count_nonzero(batch.was == INFINITY))
        if still_open > 0:
            self._grid.check_span(last_horizon, horizon, "With an event open, this advance of time")
