"""Payload rows that an index refers to by number."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.columns import Columns
from temporal.model.compiled import Ints

RUN_BYTES = 1 << 26  # keeps a run far from the 2 GB that Arrow's text offsets can address
_TOLERATED_GARBAGE = 1024


class RowStore:
    """An append-only log of Arrow runs. Neighbours of like size merge, so there are few.

    Rows are never freed one by one. When most are garbage, the owner calls `compact` with those it needs.
    """

    def __init__(self, schema: pa.Schema) -> None:
        self.schema = schema
        self._runs: list[Columns] = []
        self._bounds = [0]

    def __len__(self) -> int:
        return self._bounds[-1]

    @property
    def nbytes(self) -> int:
        return sum(map(_size, self._runs))

    def append(self, rows: Columns, count: int) -> Ints:
        """Stores this store's columns of `rows`, and returns their numbers."""
        runs, bounds, first = self._runs, self._bounds, len(self)
        if count:
            runs.append({name: rows[name] for name in self.schema.names})
            bounds.append(first + count)
        while len(runs) > 1 and bounds[-2] - bounds[-3] <= 2 * (bounds[-1] - bounds[-2]):
            at_most = sum(column.get_total_buffer_size() for run in runs[-2:] for column in run.values())  # is quick
            if at_most > RUN_BYTES and _size(runs[-2]) + _size(runs[-1]) > RUN_BYTES:
                break
            runs[-2:] = [columns.concatenate(runs[-2:])]
            del bounds[-2]
        return np.arange(first, first + count)

    def take(self, numbers: Ints, names: Sequence[str] | None = None) -> Columns:
        """All the columns, or these."""
        names = self.schema.names if names is None else names
        if not len(numbers) or not names:
            return columns.empty_columns(pa.schema(map(self.schema.field, names)))
        first = self._bounds[0]
        if len(self._runs) > 1 and 8 * len(numbers) >= len(self) - first and self.nbytes <= RUN_BYTES:
            # For so many rows, copying all is cheaper than sorting out which run has each.
            self._runs, self._bounds = [columns.concatenate(self._runs)], [first, len(self)]
        runs = [{name: run[name] for name in names} for run in self._runs]
        if len(runs) == 1:
            return columns.take(runs[0], numbers - first if first else numbers)
        homes = np.searchsorted(self._bounds, numbers, "right") - 1
        used = np.bincount(homes).nonzero()[0].tolist()
        if len(used) == 1:
            return columns.take(runs[used[0]], numbers - self._bounds[used[0]])
        places = [(homes == run).nonzero()[0] for run in used]
        parts = [columns.take(runs[run], numbers[at] - self._bounds[run]) for run, at in zip(used, places, strict=True)]
        back = np.empty(len(numbers), np.int64)
        back[np.concatenate(places)] = np.arange(len(numbers))
        return columns.take(columns.concatenate(parts), back)

    def drop_before(self, number: int) -> None:
        """Frees the rows before this one. The others keep their numbers."""
        runs, bounds = self._runs, self._bounds
        while runs and bounds[1] <= number:
            del runs[0], bounds[0]
        if runs and 2 * number > bounds[0] + bounds[1]:  # so that no merge carries a dead half along
            runs[0], bounds[0] = {name: column[number - bounds[0] :] for name, column in runs[0].items()}, number

    def is_mostly_garbage(self, live: int) -> bool:
        return len(self) > (2 * live + _TOLERATED_GARBAGE if live else 0)

    def compact(self, numbers: Ints) -> Ints:
        """Keeps only these rows, and returns their new numbers."""
        kept = [(self.take(part), len(part)) for part in self._parts(numbers)]
        self._runs, self._bounds = [], [0]
        return np.concatenate([self.append(*run) for run in kept])

    def chunked(self, numbers: Ints) -> dict[str, pa.ChunkedArray]:
        """As `take`, for more rows than one array may hold."""
        runs = list(map(self.take, self._parts(numbers)))
        return {name: pa.chunked_array([run[name] for run in runs]) for name in self.schema.names}

    def _parts(self, numbers: Ints) -> list[Ints]:
        """Divides row numbers into stretches whose rows take about `RUN_BYTES`."""
        widths = np.array(list(map(_size, self._runs))) / np.diff(self._bounds)
        if len(numbers) * widths.max(initial=0) <= RUN_BYTES:
            return [numbers]
        stretch = np.cumsum(widths[np.searchsorted(self._bounds, numbers, "right") - 1]) // RUN_BYTES
        return np.split(numbers, np.flatnonzero(np.diff(stretch)) + 1)


def _size(run: Columns) -> int:
    return sum(column.nbytes for column in run.values())
