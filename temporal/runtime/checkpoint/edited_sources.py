"""Restores an engine's sources, with edited options, columns that are newly read, and tables that have other rows."""

from collections.abc import Collection, Mapping
from typing import Any

import pyarrow as pa

from temporal.model.batch import Batch
from temporal.model.casts import wider_type
from temporal.model.difference import difference
from temporal.model.errors import SnapshotError
from temporal.model.ownership import owned
from temporal.model.time import BEGINNING
from temporal.operators.base import Saved, load_batch, save_batch
from temporal.query.description import describe
from temporal.query.edits import Comparison
from temporal.runtime.dispatch import Dispatcher
from temporal.runtime.ingress.source import Ingress
from temporal.runtime.retained import table_label


class RestoredSources:
    """`continued` names the sources of the saved queries that go on. Any other may differ, and then begins afresh."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        saved: Saved,
        continued: Collection[str],
        tables: Mapping[str, Any],
        *,
        evolve: bool,
    ) -> None:
        self._dispatcher, self._evolve, self._retained = dispatcher, evolve, dict(saved["retained"])
        self.by_name = {name: dispatcher.new_ingress(each.source) for name, each in dispatcher.sources.items()}
        self.changed: set[str] = set()
        """The sources with other columns, and the tables with other rows."""
        for name, ingress in self.by_name.items():
            state = saved["sources"].get(name)
            edit = state and Comparison(state["source"], describe(ingress.source))
            if edit and (edit.refused or (edit.mixing and name not in continued)):
                state = None
                self._retained.pop(table_label(name), None)
            if name in tables:
                state = self._with_rows(ingress, state, tables[name])
            elif state and state["schema"] is not None:
                state = self._with_columns(ingress, state)
            if state:
                ingress.load(state)
        self.retained = dispatcher.retained.restored(self._retained, self.by_name)

    def _with_columns(self, ingress: Ingress, state: Saved) -> Saved:
        """A column that is newly read has the type of its first values, and is null in the rows so far."""
        source, was = ingress.source, state["schema"].schema
        if "present columns" in state:  # a host knows them before any row
            now = state["present columns"]
        elif source.schema is None:
            named = {
                name
                for job in self._dispatcher.jobs
                if source.name in job.sources
                for name in job.demands[source.name].named
            }
            new = sorted(name for name in named - {*was.names} if self._evolve or name in state.get("left_out", ()))
            retyped = [] if source.is_static else state.get("retyped", [])
            if retyped and state["live"] and len(state["live"]["events"]) and not self._evolve:
                raise SnapshotError(
                    f"Source {source.name!r} has live events whose columns {retyped} were not read, and so would be "
                    "null. Pass evolve=True to carry on all the same."
                )
            kept = (field.with_type(pa.null()) if field.name in retyped else field for field in was)
            now = pa.schema([*kept, *(pa.field(name, pa.null()) for name in new if not source.is_static)])
        elif state["source"][0]["options"].get("schema") == describe(source)[0]["options"]["schema"]:
            return state
        else:  # a declared timestamp has taken its zone and its unit from the data
            known = {each.name: each for each in was if pa.types.is_timestamp(each.type)}
            now = pa.schema([known.get(f.name, f) if pa.types.is_timestamp(f.type) else f for f in source.schema])
        if now == was:
            return state
        if source.id is None and state["live"] and len(state["live"]["events"]):
            raise SnapshotError(
                f"Source {source.name!r} had the columns {was.names}, and would now have {now.names}. Without id= a "
                "retraction names its event by all of them, so they cannot change until the CTI has passed its events."
            )
        self.changed.add(source.name)
        held = state["held"] and save_batch(load_batch(state["held"]).recast(ingress.decoder.payload_schema(now)))
        left_out = [name for name in state.get("left_out", ()) if name not in now.names]
        return state | {"schema": now.empty_table(), "held": held, "left_out": left_out}

    def _with_rows(self, ingress: Ingress, state: Saved | None, data: Any) -> Saved | None:
        """The state of a table that has these rows. A column keeps its type as far as that holds its values."""
        name, reader = ingress.source.name, self._dispatcher.new_ingress(ingress.source)
        reader.commit(push := reader.prepare(data, 0))
        was, now = state and state["schema"] is not None and state["schema"].schema, reader.decoder.schema or None
        if (schema := now or was or None) is None:
            return state
        rows = Batch.concatenate([owned(each) for each in push.batches] or [Batch.empty(schema)])
        if was and now and ingress.source.schema is None:
            fields = sorted(now, key=lambda field: was.names.index(field.name) if field.name in was.names else len(was))
            schema = pa.schema([_roomier(field, was, rows) for field in fields])
        rows, kept = rows.recast(schema), self._retained.get(table_label(name))
        if state and kept and was == schema:
            before = Batch.concatenate([*map(load_batch, kept["rows"])] or [Batch.empty(schema)])
            if not len(difference(before, rows)):
                return state
        self.changed.add(name)
        version = kept.get("version", 0) + 1 if kept else 1
        self._retained[table_label(name)] = {
            "until": BEGINNING,
            "version": version,
            "rows": [save_batch(rows)] * bool(len(rows)),
        }
        return reader.save() | {"schema": schema.empty_table()} | ({"progress": state["progress"]} if state else {})


def _roomier(field: pa.Field, was: pa.Schema, rows: Batch) -> pa.Field:
    if field.name not in was.names or (before := was.field(field.name)).type == field.type:
        return field
    try:
        wider = field.with_type(wider_type(before.type, field.type))
        rows.recast(pa.schema([wider]))
    except pa.ArrowException:
        return field
    return wider
