"""`group_by(expire=)`: labels each event with the first start of its episode, a run without a longer gap.

starts      1  3  4        12  13          with a gap of 5
episode     1  1  1        12  12          a late 8 would relabel the last two
"""

import numpy as np
import pyarrow as pa

from temporal.model.batch import Batch, Shape
from temporal.model.compiled import Ints, kernel
from temporal.operators.sequences.annotating import NOTE, AnnotatingOperator, next_start
from temporal.operators.state.keys import KeyTable
from temporal.operators.state.sorted_runs import RunRows
from temporal.query.nodes import EPISODE, Episodes
from temporal.query.per_key import settling_column


class EpisodesOperator(AnnotatingOperator):
    def __init__(self, node: Episodes, upstream: Shape, emit: str, *, ends_move: bool) -> None:
        shape = Shape(upstream.schema.append(pa.field(EPISODE, pa.int64())), upstream.clock)
        super().__init__(shape, KeyTable(upstream.schema, node.keys), upstream.schema, emit, settling_column(node))
        self._gap, self._ends_move = upstream.clock.ticks(node.gap, "expire"), ends_move

    def annotate(self, keys: Ints, rows: RunRows, since: Ints) -> Ints:
        return _label(rows.group, rows.start, rows.fields[NOTE], np.maximum(since, self.settled(keys)), self._gap)

    def render(self, rows: RunRows) -> Batch:
        events = self.stored.events(rows)
        return events.with_payload(events.payload | {EPISODE: pa.array(rows.fields[NOTE])})

    def last_use(self, rows: RunRows) -> Ints:
        as_predecessor = next_start(rows, self._gap)
        return np.maximum(as_predecessor, rows.end) if self._ends_move else as_predecessor


@kernel
def _label(group: Ints, start: Ints, known: Ints, since: Ints, gap: int) -> Ints:
    labels = known.copy()
    for row in range(len(group)):
        if start[row] >= since[group[row]]:
            follows = row > 0 and group[row] == group[row - 1]
            goes_on = follows and np.uint64(start[row]) - np.uint64(start[row - 1]) <= np.uint64(gap)
            labels[row] = labels[row - 1] if goes_on else start[row]
    return labels
