"""One query's window over shared slices: it takes its reader's results, and works out its CTI."""

from collections.abc import Sequence

import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch, Progress, Shape
from temporal.model.time import BEGINNING, INFINITY, Clock, moved
from temporal.operators.base import Operator, Saved
from temporal.operators.slicing import readers
from temporal.operators.slicing.hopping import HoppingReader, LastRowsReader
from temporal.operators.slicing.operator import SlicesOperator
from temporal.operators.slicing.sessions import SessionReader
from temporal.operators.windows.geometry.base import Geometry
from temporal.operators.windows.geometry.build import geometry_of
from temporal.operators.windows.geometry.calendar import CalendarGrid
from temporal.operators.windows.geometry.grid import Grid
from temporal.operators.windows.policy import Policy
from temporal.query import windows
from temporal.query.slices import Slices
from temporal.query.window_node import Window


class SlicedWindow(Operator):
    gives_net_changes = True

    def __init__(self, node: Window, upstream: Shape, max_windows: int) -> None:
        assert isinstance(node.input, Slices)
        self._geometry = geometry_of(node.spec, upstream.clock, "start", max_windows)
        self._reader, self._grid = _reader_for(node.spec, self._geometry, upstream.clock)
        self._policy = Policy("final", self._geometry.lag, node.stamping, first_whole=node.first_whole)
        self._promised = BEGINNING
        self._origins = {name: name for name in node.keys}
        self._origins |= {
            name: f"{columns.HIDDEN}{node.input.aggregates.index(each)}" for name, each in node.aggregates
        }
        types = {name: upstream.schema.field(origin).type for name, origin in self._origins.items()}
        self.shape = Shape(pa.schema(types), upstream.clock)

    def connect(self, inputs: Sequence[Operator | None]) -> None:
        assert isinstance(inputs[0], SlicesOperator)
        self._slices = inputs[0]
        self._slices.subscribe(self._reader, self._grid)
        self._holds = self._slices.holds[self._reader]

    def disconnect(self) -> None:
        self._slices.unsubscribe(self._reader)

    def advance(self, *inputs: Progress) -> tuple[list[Batch], Progress]:
        (progress,), reader, output = inputs, self._reader, []
        if reader.error:
            raise reader.error
        if reader.output:
            output, reader.output = list(map(self._presented, reader.output)), []
        if not self._slices.busy:
            self._promised = max(self._promised, self._cti(progress.cti))
        return output, progress.with_cti(self._promised)

    def idle_until(self, cti: int, *, gets_events: bool) -> int:
        return INFINITY

    def save(self) -> Saved:
        return {"promised": self._promised, "reader": self._reader.save(self._slices.table)}

    def load(self, saved: Saved) -> None:
        self._promised = saved["promised"]
        self._reader.load(self._slices.table, saved["reader"])

    def _presented(self, results: Batch) -> Batch:
        payload = {name: results.payload[origin] for name, origin in self._origins.items()}
        if self._policy.first_whole != BEGINNING or self._policy.stamping == "end":
            start, end = self._policy.window_lifetimes(results.start, results.end)
            return Batch(start, end, None, payload).where((results.start >= self._policy.first_whole) & (start < end))
        return results.with_payload(payload)

    def _cti(self, cti: int) -> int:
        if cti in (BEGINNING, INFINITY):
            return cti
        earliest = self._geometry.earliest_result(moved(cti, -self._geometry.lag), self._policy.stamping)
        return earliest if self._policy.stamping == "end" else min(earliest, self._holds.earliest)


def _reader_for(spec: windows.WindowSpec, geometry: Geometry, clock: Clock) -> tuple[readers.Reader, Grid | None]:
    match spec:
        case windows.Hopping() | windows.Calendar():
            assert isinstance(geometry, Grid)
            return (readers.CalendarReader if isinstance(geometry, CalendarGrid) else HoppingReader)(geometry), geometry
        case windows.LastRows(n, every):
            grid = geometry_of(windows.Tumbling(every), clock, "start")  # type: ignore[arg-type]
            assert isinstance(grid, Grid)
            return LastRowsReader(n, grid), grid
        case windows.Session(gap):
            return SessionReader(clock.ticks(gap, "gap")), None
        case windows.Trailing(size):
            return readers.TrailingReader(clock.ticks(size, "size")), None
        case windows.Count(n):
            return readers.CountReader(int(n)), None
        case windows.Rows(size, hop, partial):
            return readers.RowsReader(size, hop, partial=partial), None
        case windows.Delimited():
            return readers.DelimitedReader(), None
    raise AssertionError(spec)
