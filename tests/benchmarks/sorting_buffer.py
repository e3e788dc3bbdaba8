"""What an in-order system does first: it holds rows back until every input has passed them."""

import pyarrow as pa
import pyarrow.compute as pc


class SortingBuffer:
    def __init__(self, time, inputs):
        self._time, self._ctis, self._held = time, dict.fromkeys(inputs, -(2**62)), []

    @property
    def nbytes(self):
        return sum(rows.nbytes for rows in self._held)

    def add(self, rows):
        self._held.append(rows.sort_by(self._time))

    def release(self, source, cti):
        """The rows that all inputs have now passed, in order, and that common CTI."""
        self._ctis[source] = cti
        common = min(self._ctis.values())
        splits = [(rows, pc.sum(pc.less(rows[self._time], common), min_count=0).as_py()) for rows in self._held]
        self._held = [rows[ready:] for rows, ready in splits if ready < len(rows)]
        return pa.concat_tables([rows[:ready] for rows, ready in splits]).sort_by(self._time), common
