"""Pushes what one feed delivers to the engine, and turns the rows that cannot go in into dead letters."""

import datetime
from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa

import temporal as tp
from adapters.runner.dead_letters import DeadLetters
from adapters.runner.ports import PARTITION, Delivery, Feed, PartitionStates
from temporal import hosting


class Intake:
    """Joins a feed, which must be open, to the engine's source of that name."""

    def __init__(self, name: str, feed: Feed, source: hosting.Declaration, dead_letters: DeadLetters) -> None:
        self.name, self.feed, self._source, self._dead_letters = name, feed, source, dead_letters
        self.read = 0
        self._is_partitioned = feed.partitions is not None
        self._follows_partitions = self._is_partitioned and source.follows_starts
        self._heartbeat: tp.Heartbeat | None = None
        self._partitions: PartitionStates | None = None

    def fitted(self, stream: tp.Stream) -> tp.Stream:
        """The query as it runs over this feed."""
        if not self._follows_partitions:
            return stream
        return hosting.with_partitions(stream, self.name, PARTITION, self.feed.partitions or (), self.feed.idle)

    def connect(self, engine: hosting.DurableEngine, heartbeat: str | datetime.timedelta | None) -> None:
        self._engine, self._delay = engine, heartbeat
        self._restart_heartbeat()

    def take(self, delivery: Delivery) -> None:
        rows, before = delivery.rows, delivery.history_until
        if (states := delivery.partitions) and states != self._partitions and self._follows_partitions:
            hosting.follow_partitions(self._engine, self.name, states.present, states.backlogged)
            self._partitions = states
        for unreadable in delivery.unreadable:
            self._dead_letters.add_unreadable(self.name, unreadable)
        self.read += len(delivery.unreadable) + (0 if rows is None else len(rows))
        if rows is not None and before is None:
            self._push(lambda part: self._engine.push(self.name, part), self._for_source(rows, is_live=True))
        elif rows is not None:
            rows = self._for_source(rows, is_live=False)
            self._push(lambda part: self._engine.push_history(self.name, part, before), rows)
        elif before is not None:
            self._engine.end_history(self.name, before)

    def beat(self) -> None:
        """Called while no feed has anything. The delay counts anew after a time in which this one may have had rows."""
        if self._heartbeat and self.feed.is_silent:
            self._heartbeat.beat()
        else:
            self._restart_heartbeat()

    def _for_source(self, rows: pa.Table, *, is_live: bool) -> pa.Table:
        """The rows, with a `PARTITION` column just if the source has one. A history's rows come from no partition."""
        has_column = is_live and self._is_partitioned
        if has_column == self._follows_partitions:
            return rows
        return rows.drop_columns(PARTITION) if has_column else rows.append_column(PARTITION, pa.repeat(0, len(rows)))

    def _restart_heartbeat(self) -> None:
        if self._delay is not None:
            self._heartbeat = tp.Heartbeat(self._engine, self.name, self._delay)

    def _push(self, push: Callable[[pa.Table], None], rows: pa.Table) -> None:
        """A refused push changes nothing, so the rows that it was refused for can be looked for, and set aside."""
        try:
            push(rows)
            return
        except tp.DataError as error:
            if isinstance(error, tp.LateError) or self._source.refuses_invalid:
                raise
        push(rows[:0])  # raises if the fault is in the columns, and so in every row
        for row, fault in hosting.bisect_errors(
            lambda first, stop: push(rows[first:stop]), 0, len(rows), (tp.DataError,)
        ):
            if isinstance(fault, tp.LateError):
                raise fault
            self._dead_letters.add_refused(self.name, fault, rows[row : row + 1])


def feeds_and_tables(
    inputs: Mapping[str, Any], sources: Mapping[str, hosting.Declaration]
) -> tuple[dict[str, Feed], dict[str, Any]]:
    for name, given in inputs.items():
        if sources[name].kind == "table" and isinstance(given, Feed):
            raise tp.QueryError(
                f"{name!r} is a table, so it takes ordinary data such as files.read(path), not {given}."
            )
        if sources[name].kind != "table" and not isinstance(given, Feed):
            raise tp.QueryError(
                f"Source {name!r} needs a feed that can be read again after a crash: a GrowingFile, a Folder or a "
                f"kafka.Topic, not a {type(given).__name__}."
            )
    feeds = {name: given for name, given in inputs.items() if isinstance(given, Feed)}
    return feeds, {name: given for name, given in inputs.items() if name not in feeds}
