"""Spreads the hopping windows of one key over engines, by where they start.

Time is cut into ranges, which are dealt out in turn to the stripes, so the data's extent need not be known. An event
goes to each stripe that has one of its windows:

    stripe      0       1       2       0
    ranges  |-------|-------|-------|-------|
    windows       [-----)                         belongs to stripe 0
    event             x                           goes to stripes 0 and 1
"""

import attrs
import numpy as np

from temporal.model.batch import Batch
from temporal.model.compiled import Ints
from temporal.model.time import INFINITY, Clock
from temporal.operators.windows.assigners.base import membership_spans
from temporal.query.nodes import Node, replace_all
from temporal.query.window_node import Stripe, Window
from temporal.query.windows import Hopping, fixed_lengths

_RANGE_PER_OVERLAP = 8  # so at most one point in eight is sent twice


@attrs.frozen
class Stripes:
    """Each of `count` stripes has `groups` buckets, among which the keys are hashed."""

    keys: tuple[str, ...]
    members: str
    size: int
    hop: int
    origin: int
    count: int
    groups: int

    @classmethod
    def of(cls, window: Window, clock: Clock, count: int, groups: int) -> "Stripes | None":
        """A window's stripes. None where one window's result depends on another's, or on the events between."""
        spec = window.spec
        if count == 1 or not isinstance(spec, Hopping) or window.pattern or window.expire is not None:
            return None
        if (lengths := fixed_lengths(spec, clock)) is None:
            return None
        size, hop, offset = lengths
        stripes = cls(window.keys, window.members, size, hop, offset % hop, count, groups)
        return stripes if stripes._hops_per_range * hop < INFINITY else None

    @property
    def buckets(self) -> int:
        return self.count * self.groups

    def destinations(self, events: Batch, key_hashes: Ints) -> tuple[Ints, Ints]:
        """Rows, some of them repeated, and the bucket of each."""
        start, end = membership_spans(self.members, events.start, events.end)
        first = ((start - self.origin - self.size) // self.hop + 1) // self._hops_per_range
        last = (end - 1 - self.origin) // self.hop // self._hops_per_range
        copies = np.where(end == INFINITY, self.count, np.clip(last - first + 1, 1, self.count))
        rows = np.repeat(np.arange(len(events)), copies)
        stripe = (first[rows] + np.arange(len(rows)) - (np.cumsum(copies) - copies)[rows]) % self.count
        # Adding the stripe takes a key to another partition in each.
        return rows, stripe * self.groups + (key_hashes[rows] % self.groups + stripe) % self.groups

    def plan_for(self, plan: Node, exchange: Node, bucket: int) -> Node:
        """The plan in which the window that reads `exchange` keeps to this bucket's stripe."""
        stripe = Stripe(self.origin, self._hops_per_range * self.hop, self.count, bucket // self.groups)

        def kept(window: Window) -> Node:
            if window.input == exchange:
                return attrs.evolve(window, stripe=stripe)
            return window.with_inputs(replace_all(window.input, Window, kept))

        return replace_all(plan, Window, kept)

    @property
    def _hops_per_range(self) -> int:
        return max(1, _RANGE_PER_OVERLAP * ((self.size - 1) // self.hop))
