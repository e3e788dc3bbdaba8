"""`window_join`: the figures of left events, whose members are the right events that start near them.

No pair is ever made. Right events are kept until no unsettled or later left event reaches them.

    right     1   4   6   7   9        with before=3, the left event at 7 has the members 4, 6 and 7
    left                  7            it is final once both CTIs have passed 7, and 1 is freed at a CTI of 5
"""

import pyarrow as pa

from temporal.model.batch import Batch, Progress, Shape
from temporal.model.compiled import Ints
from temporal.model.ordering import EventOrder
from temporal.model.time import moved
from temporal.operators.aggregates.combiner import Arguments
from temporal.operators.joins.common import SharedKeys, combined, require_one_clock, with_key_ctis
from temporal.operators.sequences.figures.build import of_aggregates
from temporal.operators.sequences.figures.frames import Frame, shifted
from temporal.operators.sequences.figures.operator import FigureOperator
from temporal.operators.sequences.figures.store import OrderedEvents
from temporal.operators.spans.lifetimes import points_at_starts
from temporal.query.figures import WindowJoin
from temporal.query.nodes import Traits
from temporal.query.per_key import key_columns


class WindowJoinOperator(FigureOperator):
    _keys: SharedKeys

    def __init__(self, node: WindowJoin, left: Shape, right: Shape, emit: str) -> None:
        require_one_clock("window_join", left, right)
        keys, clock, traits = SharedKeys("window_join", node, left, right), left.clock, node.left.traits(emit)
        before, after = clock.ticks(node.before, "before"), clock.ticks(node.after, "after")
        frame, order = Frame.between(before, after, node.closed, counts_rows=False), EventOrder.of(right.schema, None)
        arguments = Arguments(right.schema, node.argument_columns, order)
        calculators = of_aggregates(dict(node.figures), frame, arguments, clock, emit)
        read = node.argument_columns.values()
        stored = Shape(pa.schema([each for each in right.schema if node.reads_whole_rows or each.name in read]), clock)
        points = Traits(node.right.traits(emit).revisions, only_points=True)
        members = OrderedEvents(stored, keys, calculators, order if node.needs_order else None, traits=points)
        subjects, self._key_columns = OrderedEvents(left, keys, traits=traits), key_columns(node).inputs
        super().__init__(node, left, keys, [subjects, members], emit, keys.name_of(*self._key_columns))
        self._reach = frame.last

    def encode(self, batch: Batch) -> Ints:
        return self._keys.encode(self._keys.keys_of(0, batch))

    def receive(self, port: int, batch: Batch) -> Batch | None:
        if not port:
            return super().receive(port, batch)
        if len(batch := self._keys.matchable(1, points_at_starts(batch))):
            ids = self._keys.encode(self._keys.keys_of(1, batch))
            self._reserve()
            keys, earliest = self._members.change(ids, batch)
            self._outdate(keys, shifted(earliest, -self._reach), shifted(earliest, self._memory), batch)
        return None

    def advance(self, *inputs: Progress) -> tuple[list[Batch], Progress]:
        left, right = inputs
        output = self._step(
            with_key_ctis(Progress(self._least(left.cti, right.cti)), inputs, self._key_columns, self._least)
        )
        return output, self._key_ctis.passed_on(combined(left, right, min(left.cti, self._holds.earliest)), self._holds)

    def _least(self, left: int, right: int) -> int:
        return min(left, moved(right, -self._reach))
