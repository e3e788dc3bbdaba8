"""One query's way to its sink: its output waits here until a checkpoint takes it."""

import pyarrow as pa

import temporal as tp
from adapters.batches import count_events, is_only_progress, result_batches
from adapters.runner.ports import Position, Sink, Staged
from temporal import hosting

_ROWS_AT_ONCE = 1 << 16
_MOST_WAITING_BYTES = 1 << 26


class Outbox:
    def __init__(self, query: tp.Query, sink: Sink, written: int) -> None:
        self.query, self.sink = query, sink
        self.written = written
        """The events that were staged, since the checkpoint folder was empty."""
        self.position: Position = {}
        """The sink's, before the last batch."""
        self._waiting: list[pa.Table] = []
        self._waiting_bytes = 0

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def collect(self) -> bool:
        """Reads the query's output. False asks for a checkpoint first: the batch is full, or other columns follow."""
        layouts = hosting.earlier_layouts(self.query)
        while self._waiting_bytes < _MOST_WAITING_BYTES and hosting.earlier_layouts(self.query) == layouts:
            if not (changes := self.query.read(_ROWS_AT_ONCE)):
                return True
            self._waiting.append(table := changes.table)
            self._waiting_bytes += table.nbytes + 200 * table.num_columns  # a table costs something, however short
        return False

    def stage(self) -> Staged:
        waiting, self._waiting, self._waiting_bytes, changes = self._waiting, [], 0, None
        if waiting:
            if is_only_progress(waiting[0]):
                waiting = [pa.table(batch) for batch in result_batches(waiting)]
            changes = hosting.in_common_types(waiting).combine_chunks()
        staged = self.sink.stage(changes)
        self.written, self.position = self.written + (count_events(changes) if changes else 0), staged.position
        return staged
