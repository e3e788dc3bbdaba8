"""What an engine retains for queries that start late: the tables, and the rows of each key's open edge."""

from collections.abc import Mapping

import attrs
import numpy as np
import pyarrow as pa

from temporal.model.batch import Batch
from temporal.model.columns import schema_of
from temporal.model.compiled import Bools, Ints, kernel
from temporal.model.errors import QueryError, TemporalError
from temporal.model.ownership import owned
from temporal.model.time import BEGINNING
from temporal.operators.base import Saved, load_batch, save_batch
from temporal.operators.spans.evaluation import holds
from temporal.operators.state.keys import KeyTable
from temporal.operators.state.rows import RUN_BYTES
from temporal.query.nodes import Node, Source, ToEdges, ToPoints
from temporal.runtime.ingress.source import Ingress
from temporal.runtime.late_start import edge_kind

_SLACK_ROWS, _MOST_BATCHES = 4096, 256


@attrs.define
class _KeptRows:
    """All the rows of a table, or with `edges` those rows of a source whose edges can reach beyond its CTI."""

    source: str
    edges: ToEdges | None = None
    batches: list[Batch] = attrs.field(factory=list)
    dropped_until: int = BEGINNING
    """The edges of the rows that it no longer has end by this time."""
    room: int = _SLACK_ROWS
    """How many more rows it takes before it is compacted, which keeps the cost for each row constant."""
    version: int = 0
    """How often a table has been given other rows."""
    keys: KeyTable | None = None
    """The keys that the last compaction met, if they were few."""

    def add(self, batches: list[Batch], ingress: Ingress) -> None:
        self.room -= sum(map(len, batches))
        if self.edges and (self.room < 0 or ingress.progress.finished) and self.compact(ingress, *batches):
            return
        self.batches += map(owned, batches)
        if len(self.batches) > _MOST_BATCHES:
            self.batches[1:] = [Batch.concatenate(self.batches[1:])]

    def compact(self, ingress: Ingress, *new: Batch) -> bool:
        """Keeps the rows that the CTI has not passed, and of the others those at each key's last start, if it can."""
        parts = [Batch.concatenate(self.batches), *new] if self.batches else new
        if not (self.edges and parts and all(name in parts[0].payload for name in self.edges.keys)):
            return False
        keys, cti = self.keys or KeyTable(schema_of(parts[0].payload), self.edges.keys), ingress.progress.cti
        ids = list(map(keys.encode, parts))
        key, start = np.concatenate(ids), np.concatenate([part.start for part in parts])
        places, until = _from_last_starts(key, start, keys.capacity, cti)
        bounds = np.cumsum([0, *map(len, parts)])
        pieces = zip(parts, np.split(places, places.searchsorted(bounds[1:-1])), bounds, strict=False)
        rows = Batch.concatenate([part.take(at - first) for part, at, first in pieces])
        if self.edges.delete:
            key, is_settled = key[places], rows.start < cti
            is_open = np.bincount(key[is_settled & ~self._deletes(rows, ingress)], minlength=keys.capacity) > 0
            is_closed = is_settled & ~is_open[key]
            rows, until = rows.where(~is_closed), int(rows.start[is_closed].max(initial=until))
        self.batches, self.room = [rows] if len(rows) else [], len(rows) + _SLACK_ROWS
        self.dropped_until, self.keys = max(self.dropped_until, until), keys if len(keys) <= _SLACK_ROWS else None
        return True

    def save(self) -> Saved:
        size = sum(column.get_total_buffer_size() for batch in self.batches for column in batch.payload.values())
        batches = [Batch.concatenate(self.batches)] if self.batches and size <= RUN_BYTES else self.batches
        return {"until": self.dropped_until, "version": self.version, "rows": list(map(save_batch, batches))}

    def _deletes(self, rows: Batch, ingress: Ingress) -> Bools:
        """The rows that surely only end an edge. Missing one costs only memory."""
        delete, clock = self.edges and self.edges.delete, ingress.decoder.clock
        try:
            if delete and clock and not delete.calls_user_code:
                return holds(delete, rows, clock)
        except TemporalError:
            pass  # it stops the queries that evaluate it, not the engine
        return np.zeros(len(rows), np.bool_)


class Retained:
    """Retains a source's rows from its first one on or not at all, and also once their query has stopped."""

    def __init__(self, *, is_on: bool) -> None:
        self._is_on = is_on
        self._rows: dict[str, _KeptRows] = {}

    def declare(self, plan: Node, sources: Mapping[str, Ingress]) -> None:
        for label, rows in _wanted_by(plan).items() if self._is_on else ():
            if not sources[rows.source].counts["events_out"]:
                self._rows.setdefault(label, rows)

    def follow(self, ingress: Ingress, batches: list[Batch]) -> None:
        for rows in self._rows.values():
            if rows.source == ingress.source.name:
                rows.add(batches, ingress)

    def given_to(self, plan: Node, sources: Mapping[str, Ingress]) -> tuple[list[tuple[str, Batch]], dict[str, int]]:
        """The rows for a query that starts now, and for each kind of edge when the last one that it lacks ended."""
        given: dict[str, list[Batch]] = {}
        edges: dict[str, int] = {}
        for label, wanted in _wanted_by(plan).items():
            name, rows = wanted.source, self._rows.get(label)
            # Rows that were retained for two kinds of edge would come twice.
            if not sources[name].counts["events_out"] or name in given:
                continue
            if rows:
                rows.compact(sources[name])
                given[name] = rows.batches
                edges |= {label: rows.dropped_until} if rows.edges else {}
            elif not wanted.edges:
                raise QueryError(
                    f"A new query cannot be given the table {name!r}, because the snapshot is from a release that did "
                    "not keep its rows. Let the query read a table of another name, and push the rows to that."
                )
        return [(name, batch) for name, batches in given.items() for batch in batches], edges

    def recast(self, source: str, schema: pa.Schema) -> dict[str, _KeptRows]:
        """Copies of a source's rows with wider types, which count once they are adopted."""
        return {
            label: attrs.evolve(rows, batches=[batch.recast(schema) for batch in rows.batches], keys=None)
            for label, rows in self._rows.items()
            if rows.source == source
        }

    def adopt(self, recast: dict[str, _KeptRows]) -> None:
        self._rows |= recast

    def table(self, name: str) -> list[Batch] | None:
        """None if its rows were not retained."""
        return rows.batches if (rows := self._rows.get(table_label(name))) else None

    def version(self, table: str) -> int:
        return rows.version if (rows := self._rows.get(table_label(table))) else 0

    def save(self) -> Saved:
        return {label: rows.save() for label, rows in self._rows.items()}

    def restored(self, saved: Saved, sources: Mapping[str, Ingress]) -> "Retained":
        """A copy with the saved rows of the tables and edges that this engine's queries have declared."""
        twin = Retained(is_on=self._is_on)
        tables = {table_label(name): _KeptRows(name) for name in sources if table_label(name) in saved}
        for label, rows in (tables | self._rows).items():
            if state := saved.get(label):
                shape = sources[rows.source].decoder.shape
                batches = [load_batch(each).recast(shape.schema) for each in state["rows"]] if shape else []
                twin._rows[label] = _KeptRows(
                    rows.source, rows.edges, batches, state["until"], version=state.get("version", 0)
                )
            elif not sources[rows.source].counts["events_out"]:
                twin._rows[label] = _KeptRows(rows.source, rows.edges)
        return twin


def table_label(name: str) -> str:
    return f"table {name}"


def _wanted_by(plan: Node) -> dict[str, _KeptRows]:
    """The tables of a plan as written, and the edges that it makes straight from the rows of a source."""
    wanted, derived = {}, set()
    for node in plan.walk():
        if isinstance(node, Source) and node.is_static:
            wanted[table_label(node.name)] = _KeptRows(node.name)
        elif isinstance(node, ToEdges):
            source = node.input.input if isinstance(node.input, ToPoints) else node.input
            if isinstance(source, Source) and not source.retracts:
                wanted[edge_kind(node)] = _KeptRows(source.name, node)
            else:
                derived.add(edge_kind(node))
    return {label: rows for label, rows in wanted.items() if label not in derived}


@kernel
def _from_last_starts(key: Ints, start: Ints, keys: int, cti: int) -> tuple[Ints, int]:
    """The rows from their key's last start before the CTI on, and the latest such start that has an earlier row."""
    last, places, count, until = np.full(keys, BEGINNING), np.empty(len(key) + 1, np.int64), 0, BEGINNING
    for row in range(len(key)):
        last[np.uint64(key[row])] = max(last[np.uint64(key[row])], start[row] if start[row] < cti else BEGINNING)
    for row in range(len(key)):
        least = last[np.uint64(key[row])]
        places[np.uint64(count)], count = row, count + (start[row] >= least)
        until = max(until, least if start[row] < least else BEGINNING)
    return places[:count], until
