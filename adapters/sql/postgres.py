"""PostgreSQL, from version 14. Each column of a batch is sent as one array, so no Python runs for each row."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

import temporal as tp
from adapters.sql import texts
from adapters.sql.table import RECEIPTS, SqlTable
from adapters.tables import layouts

_LONGEST_NAME, _MOST_COLUMNS = 63, 1600
_ROW_BYTES, _INLINE_BYTES = 7900, 24
"""What a page has for one row's values, and the size from which a value can be moved out of its row."""
_HASHED_COLUMNS = 200
"""An index's definition must fit in a page too."""
_SYSTEM_COLUMNS = {"tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"}
_TYPES = {
    pa.bool_(): "boolean",
    pa.int64(): "bigint",
    pa.uint64(): "numeric",
    pa.float64(): "double precision",
    pa.binary(): "bytea",
    pa.date32(): "date",
    pa.time64("us"): "time",
    pa.duration("us"): "interval",
    pa.timestamp("us"): "timestamp",
    pa.timestamp("us", "UTC"): "timestamptz",
}
SETTINGS = {
    # Statistics lag behind a table that grows fast, and a wrong plan would scan it for each row.
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "jit": "off",
    # Readers queue behind an ALTER that waits, and the next runner behind a transaction whose host has gone.
    "lock_timeout": "5s",
    "idle_in_transaction_session_timeout": "2min",
    # A receipt holds a time as text.
    "TimeZone": "UTC",
    "DateStyle": "ISO",
}
_LOCK = "SELECT pg_advisory_xact_lock(hashtext('spanwise'), hashtext(:name))"


class PostgresTable(SqlTable):
    ROW_ID = "CAST(ctid AS text)"

    def __init__(self, url: sa.URL, name: str, schema: str | None) -> None:
        if url.get_driver_name().startswith("psycopg"):  # libpq would wait for ever for a host that has gone
            limits = {"connect_timeout": "10", "keepalives_idle": "30", "tcp_user_timeout": "60000"}
            url = url.set(query={**limits, **url.query})
        # At a stricter level, the receipt would be read as it was before the lock was granted.
        super().__init__(url, name, schema, client_encoding="utf8", isolation_level="READ COMMITTED")
        if max(len(name.encode()), len((schema or "").encode())) > _LONGEST_NAME:
            raise tp.QueryError(f"PostgreSQL cuts a name at {_LONGEST_NAME} bytes. Give {name!r} a shorter one.")

    def lock(self) -> None:
        self._run("SELECT " + ", ".join(f"set_config('{name}', '{value}', true)" for name, value in SETTINGS.items()))
        if (encoding := self._run("SHOW server_encoding").scalar()) not in ("UTF8", "SQL_ASCII"):
            raise tp.DataError(f"The database is in {encoding}, which cannot hold all text. Use one in UTF8.")
        self._execute(_LOCK, name=self.key)

    def exists(self, name: str) -> bool:
        query = """SELECT 1 FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
            WHERE relname = :name AND nspname = coalesce(:schema, current_schema())"""
        return bool(self._execute(query, name=name, schema=self.receipts.schema).first())

    def create(self, layout: pa.Schema) -> None:
        self._execute(_LOCK, name=RECEIPTS)  # the sinks of other tables may be making it too
        super().create(layout)

    def insert(self, rows: pa.RecordBatch) -> None:
        query, arrays = self._unnested(rows)
        self._execute(f"INSERT INTO {self._target} ({self._listed(rows.schema.names)}) {query}", **arrays)

    def delete(self, rows: pa.RecordBatch) -> int:
        query, arrays = self._unnested(rows)
        gone, held = [f"gone.{name}" for name in arrays], [f"held.{self._quoted(name)}" for name in rows.schema.names]
        given = ", ".join(gone)
        statement = f"""
            DELETE FROM {self._target} WHERE ctid = ANY(ARRAY(
                SELECT found.ctid
                FROM (SELECT {given}, count(*) AS copies FROM ({query}) AS gone GROUP BY {given}) AS gone,
                LATERAL (
                    SELECT ctid FROM {self._target} AS held
                    WHERE held._start = gone.c0 AND {_hash(held)} = {_hash(gone)}
                        AND ROW({", ".join(held)}) IS NOT DISTINCT FROM ROW({given})
                    LIMIT gone.copies
                ) AS found
            ))"""
        return self._execute(statement, **arrays).rowcount

    def objection(self, rows: pa.Table) -> str | None:
        if rows.num_columns > _MOST_COLUMNS or _may_overflow_a_page(rows):
            return f"{rows.num_columns:,} columns are too many for a row in PostgreSQL. Drop some"
        for name, column in zip(rows.schema.names, rows.columns, strict=True):
            if name in _SYSTEM_COLUMNS:
                return f"PostgreSQL has a column {name!r} of its own. Rename it"
            if len(name.encode()) > _LONGEST_NAME:
                return f"PostgreSQL would cut the name {name!r} at {_LONGEST_NAME} bytes. Rename it"
            strings = (leaf for leaf in layouts.leaves(column.combine_chunks()) if leaf.type == pa.string())
            if "\0" in str(column.type) or any(pc.match_substring(leaf, "\0").true_count for leaf in strings):
                return (
                    f"{name!r} has a NUL character, which PostgreSQL's text cannot hold. Replace it, or cast to bytes"
                )
        return None

    def may_pass(self, error: sa.exc.DBAPIError) -> bool:
        if error.connection_invalidated:
            return True
        if state := getattr(error.orig, "sqlstate", None) or getattr(error.orig, "pgcode", None):
            # Connections, deadlocks, resources, shutdowns, locks, and a standby that is not yet promoted.
            return str(state).startswith(("08", "40", "53", "57", "55P03", "25006"))
        is_refused = re.search("authentication failed|no password|does not exist|pg_hba", str(error.orig))
        return isinstance(error, sa.exc.OperationalError | sa.exc.InterfaceError) and not is_refused

    def _quoted(self, name: str) -> str:
        """With Unicode escapes, since drivers and SQLAlchemy read % and : as parameters even within quotes."""
        return 'U&"' + re.sub(r"""["'\\%:]""", lambda found: f"\\{ord(found[0]):04x}", name) + '"'

    def _type(self, kind: pa.DataType) -> str:
        return (
            "jsonb"
            if pa.types.is_nested(kind)
            else "numeric"
            if pa.types.is_decimal(kind)
            else _TYPES.get(kind, "text")
        )

    def _index_terms(self, layout: pa.Schema) -> str:
        """An index holds no long values, and cannot be searched for a null among others."""
        return f"_start, {_hash(list(map(self._quoted, layout.names)))}"

    def _retype(self, fields: list[pa.Field]) -> None:
        for field in fields:
            name, kind = self._quoted(field.name), self._type(field.type)
            self._run(f"ALTER TABLE {self._target} ALTER {name} TYPE {kind} USING CAST(CAST({name} AS text) AS {kind})")

    def _update(self, name: str, row_ids: Sequence[Any], documents: pa.Array) -> None:
        self._execute(
            f"""UPDATE {self._target} AS held SET {self._quoted(name)} = given.document
            FROM unnest(CAST(:ids AS tid[]), CAST(:documents AS jsonb[])) AS given (id, document)
            WHERE held.ctid = given.id""",
            ids=_array(pa.array(row_ids)),
            documents=_array(documents),
        )

    def _unnested(self, rows: pa.RecordBatch) -> tuple[str, dict[str, str]]:
        """A query that gives the rows, in the columns c0, c1 and so on, and its parameters."""
        terms = (f"unnest(CAST(:c{n} AS {self._type(kind)}[])) AS c{n}" for n, kind in enumerate(rows.schema.types))
        return f"SELECT {', '.join(terms)}", {f"c{n}": _array(column) for n, column in enumerate(rows.columns)}

    def _execute(self, statement: str, **parameters: Any) -> sa.CursorResult[Any]:
        return self.connection.execute(sa.text(statement), parameters)


def _hash(columns: list[str]) -> str:
    return f"hash_record_extended(ROW({', '.join(columns[:_HASHED_COLUMNS])}), 0)"


def _may_overflow_a_page(rows: pa.Table) -> bool:
    if rows.num_columns * _INLINE_BYTES <= _ROW_BYTES:
        return False
    sizes = np.zeros(len(rows), np.int64)
    for column in rows.columns:
        if column.type in (pa.string(), pa.binary()):  # with a header, and padding for the next value
            sizes += np.minimum((pc.binary_length(column).fill_null(-8).to_numpy() + 8) // 8 * 8, _INLINE_BYTES)
        else:
            is_word = pa.types.is_primitive(column.type) and column.type not in (pa.uint64(), pa.duration("us"))
            sizes += column.is_valid().to_numpy() * (8 if is_word else _INLINE_BYTES)
    return bool((sizes > _ROW_BYTES).any())


def _array(column: pa.Array) -> str:
    """The column as an array literal."""
    kind, text = column.type, texts.as_text(column)
    if kind == pa.string() or pa.types.is_nested(kind):
        text = pc.replace_substring(pc.replace_substring(text, "\\", "\\\\"), '"', '\\"')
    opening = '"\\\\x' if kind == pa.binary() else '"'
    closing = ' microseconds"' if pa.types.is_duration(kind) else '"'
    items = pc.binary_join_element_wise(opening, text.cast(pa.string()), closing, "").fill_null("NULL")
    return f"{{{pc.binary_join(pa.ListArray.from_arrays([0, len(items)], items), ',')[0].as_py()}}}"
