"""What a rewritten plan cannot say: the tags behind the rows of a UDO or a scan, and keys that match when null."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

import udm
from temporal.hosting.tracing.lineage.plans import KEY, HashedKeys
from temporal.hosting.tracing.lineage.tags import TAG, as_bytes, behind, mask_of
from temporal.model import columns
from temporal.model.batch import Batch, Shape
from temporal.model.compiled import Ints
from temporal.model.fingerprints import fingerprint
from temporal.operators.base import Operator
from temporal.operators.sequences.annotating import NO_NOTE, NOTE, next_start
from temporal.operators.sequences.scan import ScanOperator
from temporal.operators.sequences.timed_scan import TimedScanOperator
from temporal.operators.state.sorted_runs import RunRows
from temporal.operators.windows.build import StoreFor, build_window
from temporal.operators.windows.indexed.calculators import Application
from temporal.operators.windows.indexed.invoker import ModuleInvoker
from temporal.operators.windows.members import Members, Results
from temporal.operators.windows.slicing import SlicingOperator
from temporal.query.nodes import EPISODE
from temporal.query.sequences import Scan
from temporal.query.window_node import Window

_BEHIND = pa.field(behind(0), pa.binary())


class _ApplicationWithMembers(Application):
    """A time-bound module's event knows nothing of the members that start after it."""

    def __init__(self, node: Window, upstream: Shape) -> None:
        assert node.udo is not None
        clock, self._is_time_bound = upstream.clock.for_modules(), node.stamping == "time_bound"
        super().__init__(node.udo, upstream.schema, node.keys, lambda f, end: ModuleInvoker(f, node.clip, clock, end))
        self.schema = self.schema.append(_BEHIND)

    def compute(self, members: Members) -> Results:
        results = super().compute(members)
        assert results.window is not None
        windows = list(_starts_and_tags(members))
        if self._is_time_bound and results.start is not None:
            found = zip(map(windows.__getitem__, results.window), results.start, strict=True)
            sets = _column([tags[starts <= start] for (starts, tags), start in found])
        else:
            sets = _column([tags for _, tags in windows]).take(results.window)
        return results._replace(payload=results.payload | {_BEHIND.name: sets})


def _starts_and_tags(members: Members) -> Iterator[tuple[Ints, Ints]]:
    for _, _, bounds, events, _ in members.lists([TAG]):
        both = events.start, columns.raw_values(events.payload[TAG], np.int64)
        yield from zip(*(np.split(each, bounds[1:-1]) for each in both), strict=True)


def _column(sets: list[Ints]) -> pa.Array:
    return pa.array([as_bytes(mask_of(tags.tolist())) for tags in sets], pa.binary())


def applying_window(node: Window, upstream: Shape, emit: str, max_windows: int) -> Operator:
    def slices(store_for: StoreFor) -> SlicingOperator:
        stored = pa.schema(field for field in upstream.schema if field.name != EPISODE)
        return SlicingOperator(store_for(stored), _ApplicationWithMembers(node, upstream))

    return build_window(node, upstream, emit, max_windows, slices)


class ScanWithHistory(ScanOperator):
    """Behind a step's rows are its own event, and all that is behind the step which it follows."""

    def __init__(self, node: Scan, upstream: Shape, emit: str, *most_timers: int) -> None:
        super().__init__(node, upstream, emit, *most_timers)
        self.shape = Shape(self.shape.schema.append(_BEHIND), self.shape.clock)
        self._tags: dict[int, int | None] = {}  # of each new step's event. An alarm has none.
        self._histories = {NO_NOTE: 0}  # the set of tags after each step
        self._timers_rows: dict[int, int] = {}  # how many of a step's rows came before its event

    def render(self, rows: RunRows) -> Batch:
        histories, sets = self._histories, []
        for step in range(len(histories) - 1, len(self._states)):
            tag, (follows, *_) = self._tags.pop(step, None), self._steps[step].tolist()
            histories[step] = histories[follows] | (0 if tag is None else 1 << tag)
        steps = np.sort(rows.fields[NOTE])
        for step, (follows, first, stop) in zip(steps.tolist(), self._steps[steps].tolist(), strict=True):
            early = self._timers_rows.get(step, 0)
            sets += [histories[follows]] * early + [histories[step]] * (stop - first - early)
        results = super().render(rows)
        return results.with_payload(results.payload | {_BEHIND.name: pa.array(map(as_bytes, sets), pa.binary())})

    def _take_steps(self, keys: Ints, rows: RunRows, due: Ints, follows: Ints, notes: Ints) -> None:
        super()._take_steps(keys, rows, due, follows, notes)
        tags = self.stored.payloads.take(rows.ref[due], [TAG])[TAG].to_pylist()
        self._tags.update(zip(notes[due].tolist(), tags, strict=True))

    def _free_steps(self) -> None:
        """Steps keep their numbers."""


class TimedScanWithHistory(ScanWithHistory, TimedScanOperator):
    def last_use(self, rows: RunRows) -> Ints:
        """A key whose state is empty keeps its history, which must not depend on when the CTI passes."""
        return next_start(rows)

    def _step(self, key: int, follows: int, time: int, event: udm.Event | None) -> int:
        step, fired = super()._step(key, follows, time, event), list[object]()
        if event is not None and follows != NO_NOTE:
            self._calls.step(self._states[follows], time, None, fired)
        self._timers_rows[step] = len(fired)
        return step


class KeyHasher(Operator):
    is_pure = True

    def __init__(self, node: HashedKeys, upstream: Shape) -> None:
        self._keys = upstream.visible.schema.names if node.keys is None else node.keys
        self.shape = Shape(pa.schema({KEY: pa.int64(), TAG: pa.int64()}), upstream.clock)

    def receive(self, port: int, batch: Batch) -> Batch | None:
        hashes = fingerprint(map(batch.payload.__getitem__, self._keys), len(batch))
        return batch.with_payload({KEY: columns.from_numpy(hashes, pa.int64()), TAG: batch.payload[TAG]})
