"""SQLite. Its driver takes rows only as Python values, in one call for many."""

import sqlite3
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

import temporal as tp
from adapters.sql import texts
from adapters.sql.table import SqlTable
from adapters.tables import layouts

_MOST_COLUMNS = 2000
_TYPES = {
    pa.bool_(): "BOOLEAN",
    pa.int64(): "INTEGER",
    pa.duration("us"): "INTEGER",
    pa.float64(): "REAL",
    pa.binary(): "BLOB",
    pa.uint64(): "",  # an INTEGER column would round one of 2**63 or more to a float
}
"""These are stored as they are, and other types as text."""


class SqliteTable(SqlTable):
    ROW_ID = "_rowid_"

    def __init__(self, url: sa.URL, name: str, schema: str | None) -> None:
        if url.database in (None, "", ":memory:") or url.query.get("mode") == "memory":
            raise tp.QueryError("A database in memory would not outlast the runner. Give a file: 'sqlite:///out.db'.")
        if schema:
            raise tp.QueryError("SQLite has no schemas. Leave schema= out.")
        # The driver would begin a transaction only at the first INSERT or DELETE.
        super().__init__(url, name, schema, connect_args={"isolation_level": None})
        self.key = name.encode().lower().decode()  # SQLite ignores the case of ASCII letters

    def lock(self) -> None:
        if not self._run("PRAGMA page_count").scalar():
            self._run("PRAGMA journal_mode = WAL")  # in a new file, so that readers and the sink never wait
        self._run("BEGIN IMMEDIATE")

    def exists(self, name: str) -> bool:
        return bool(self._run("SELECT 1 FROM sqlite_master WHERE name = ? COLLATE NOCASE", (name,)).first())

    def insert(self, rows: pa.RecordBatch) -> None:
        self._for_each(f"INSERT INTO {self._target} ({self._listed(rows.schema.names)}) VALUES ({_marks(rows)})", rows)

    def delete(self, rows: pa.RecordBatch) -> int:
        one = f"SELECT _rowid_ FROM {self._target} WHERE ({self._listed(rows.schema.names)}) IS ({_marks(rows)})"
        return self._for_each(f"DELETE FROM {self._target} WHERE _rowid_ = ({one} LIMIT 1)", rows)

    def objection(self, rows: pa.Table) -> str | None:
        if rows.num_columns > _MOST_COLUMNS:
            return f"SQLite allows {_MOST_COLUMNS:,} columns. Drop some"
        if self.ROW_ID in map(str.lower, rows.schema.names):
            return f"SQLite has a column {self.ROW_ID!r} of its own. Rename it"
        clash = layouts.case_clash(rows.schema.names)
        return clash and f"{clash}, which SQLite ignores. Rename one"

    def may_pass(self, error: sa.exc.DBAPIError) -> bool:
        return getattr(error.orig, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)

    def _quoted(self, name: str) -> str:
        """SQLite would take a missing column in double quotes for a string."""
        return "`" + name.replace("`", "``") + "`"

    def _type(self, kind: pa.DataType) -> str:
        return _TYPES.get(kind, "TEXT")

    def _index_terms(self, layout: pa.Schema) -> str:
        return self._listed(layout.names)

    def _retype(self, fields: list[pa.Field]) -> None:
        """SQLite cannot alter a column, so the table is made again, with any indexes and triggers of the user's."""
        types = {row.name: row.type for row in self._run("SELECT * FROM pragma_table_info(?)", (self.name,))}
        types |= {field.name: self._type(field.type) for field in fields}
        attached = "SELECT sql FROM sqlite_master WHERE tbl_name = ? COLLATE NOCASE AND type IN ('index', 'trigger')"
        for statement in (
            f"CREATE TABLE _spanwise_copy AS SELECT * FROM {self._target}",
            f"DROP TABLE {self._target}",
            f"CREATE TABLE {self._target} ({', '.join(f'{self._quoted(name)} {types[name]}' for name in types)})",
            f"INSERT INTO {self._target} SELECT * FROM _spanwise_copy",
            "DROP TABLE _spanwise_copy",
            *self._run(attached, (self.name,)).scalars(),
        ):
            self._run(statement)

    def _update(self, name: str, row_ids: Sequence[Any], documents: pa.Array) -> None:
        statement = f"UPDATE {self._target} SET {self._quoted(name)} = ? WHERE _rowid_ = ?"
        self._run(statement, list(zip(documents.to_pylist(), row_ids, strict=True)))

    def _for_each(self, statement: str, rows: pa.RecordBatch) -> int:
        return self._run(statement, list(zip(*map(_values, rows.columns), strict=True))).rowcount


def _marks(rows: pa.RecordBatch) -> str:
    return ", ".join("?" * rows.num_columns)


def _values(column: pa.Array) -> list[Any]:
    kind, values = column.type, column
    if kind not in _TYPES:
        values = texts.as_text(column)
    elif kind == pa.float64():
        values = _text_where(pc.is_nan(column), pa.repeat("NaN", len(column)), column)  # SQLite would make it null
    elif kind == pa.uint64():
        values = _text_where(pc.greater(column, pa.scalar(2**63 - 1, kind)), column.cast(pa.string()), column)
    elif pa.types.is_duration(kind):
        values = column.cast(pa.int64())
    return list(values.to_pylist())


def _text_where(is_text: pa.Array, text: pa.Array, column: pa.Array) -> pa.Array:
    if not is_text.true_count:
        return column
    return pa.UnionArray.from_sparse(is_text.fill_null(False).cast(pa.int8()), [column, text])
