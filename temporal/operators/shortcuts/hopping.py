"""Hopping windows from a ring: final ones for a table of slices, and speculative ones before a window operator."""

import numpy as np
import pyarrow as pa

from temporal.model.batch import Batch, Progress, Shape
from temporal.model.compiled import NO_INTS
from temporal.model.difference import difference
from temporal.model.time import BEGINNING
from temporal.operators.aggregates.combiner import Combiner
from temporal.operators.shortcuts.base import Remains, Shortcut
from temporal.operators.shortcuts.front import Front
from temporal.operators.shortcuts.ring import Ring
from temporal.operators.slicing.hopping import HoppingReader
from temporal.operators.state.keys import KeyTable
from temporal.operators.windows.geometry.grid import Grid
from temporal.operators.windows.operator import WindowOperator
from temporal.query.nodes import Revisions
from temporal.query.window_node import Window


class FinalRing(Shortcut):
    def __init__(self, reader: HoppingReader, ring: Ring) -> None:
        self._reader, self._ring = reader, ring

    def take(self, events: Batch) -> bool:
        return self._ring.take(events)

    def advance(self, cti: int) -> bool:
        if not self._ring.affords(cti):
            return False
        if self._ring.has_windows_by(cti):
            self._reader.deliver(lambda: self._ring.close(cti))
        return True

    def remains(self) -> Remains:
        key, edge, _, partials = self._ring.slices()
        slices = pa.table({"key": key, "edge": edge, "generation": np.zeros_like(key), "first": edge, "last": edge})
        return Remains({"slices": slices, "partials": partials, "generation": 0})

    def state_size(self) -> tuple[int, int]:
        return self._ring.state_size()


def can_speculate(node: Window, emit: str, grid: Grid, combiner: Combiner) -> bool:
    traits = node.input.traits(emit)
    is_plain = (emit, node.stamping, node.first_whole, node.stripe) == ("speculative", "window", BEGINNING, None)
    has_fixed_points = traits.only_points and traits.revisions == Revisions.NONE and node.members != "end"
    return is_plain and has_fixed_points and bool(grid.windows_per_point) and combiner.is_flat and node.expire is None


class SpeculativeRing(Front):
    """It remembers its results between the CTI and the watermark, and revises those that have new events."""

    def __init__(self, node: Window, upstream: Shape, grid: Grid, combiner: Combiner, general: WindowOperator) -> None:
        super().__init__(general)
        self._keys, self._grid, self._combiner = KeyTable(upstream.schema, node.keys), grid, combiner
        self._ring = Ring(grid, self._keys, combiner, upstream.clock)
        self._said, self._owners, self._now = Batch.empty(self.shape.schema), NO_INTS, Progress()

    def _take(self, events: Batch) -> bool:
        return self._ring.take(events)

    def _step(self, progress: Progress) -> tuple[list[Batch], Progress] | None:
        if not self._ring.affords(progress.watermark, looks_ahead=True):
            return None
        output = []
        if self._ring.has_windows_by(progress.watermark):
            before, revised_after = self._said, self._ring.take_news(self._now.watermark)
            owners, after = self._ring.look_ahead(progress.watermark, revised_after)
            is_revised, is_old = before.end > revised_after[self._owners], after.end <= self._now.watermark
            output = [difference(before.where(is_revised), after.where(is_old)), after.where(~is_old)]
            stays, is_open = ~is_revised & (before.end > progress.cti), after.end > progress.cti
            self._said = Batch.concatenate([before.where(stays), after.where(is_open)])
            self._owners = np.concatenate([self._owners[stays], owners[is_open]])
            self._ring.discard(progress.cti)
        self._now, cti = progress, progress.cti if progress.cti == BEGINNING else self._grid.first_start(progress.cti)
        return output, progress.with_cti(cti)

    def _hand_over(self) -> list[Batch]:
        key, edge, sizes, partials = self._ring.slices()
        keys = Batch(edge, None, None, self._keys.values(key))
        self._general.adopt(keys, sizes, partials, self._now.cti)
        said = self._said
        return [Batch(said.start, said.start, said.end, said.payload)] if said else []

    def _own_size(self) -> tuple[int, int]:
        rows, size = self._ring.state_size()
        return rows + len(self._keys) + len(self._said), size + self._keys.nbytes + self._combiner.nbytes
