"""The sink for a database: its URL, its transactions, and the receipts that it keeps beside the table."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

import temporal as tp
from adapters.sql import texts
from adapters.sql.postgres import PostgresTable
from adapters.sql.sqlite import SqliteTable
from adapters.sql.table import RECEIPTS, SqlTable
from adapters.tables import layouts
from adapters.tables.netting import Difference
from adapters.tables.sink import FOREIGN, HistorySink, Receipt

_DIALECTS: dict[str, type[SqlTable]] = {"postgresql": PostgresTable, "sqlite": SqliteTable}
_FIRST_CONTACT_SECONDS = 5
"""A database that has never answered more likely has a wrong address than an outage."""


class SqlSink(HistorySink):
    """Keeps `table` equal to the CHT so far, exactly once: `_start`, `_end` and the payload.

    `url` is a SQLAlchemy URL of PostgreSQL or SQLite. The sink makes the table, in PostgreSQL's `schema` if one is
    given. It waits up to `retry_for` for a database that is away or locked. With `allow_gap` it goes on with a table
    that has lost earlier results.
    """

    def __init__(
        self,
        url: str | sa.URL,
        table: str,
        *,
        schema: str | None = None,
        retry_for: str = "5m",
        allow_gap: bool = False,
    ) -> None:
        url = _parsed(url)
        self._shown = sa.URL.create(url.drivername, None, None, url.host, url.port, url.database).render_as_string()
        self._table, self._has_answered = _DIALECTS[url.get_backend_name()](url, table, schema), False
        super().__init__(f"The table {table!r} of {self._shown!r}", retry_for=retry_for, allow_gap=allow_gap)

    def __repr__(self) -> str:
        return f"SqlSink({self._shown!r}, {self._table.name!r})"

    def close(self) -> None:
        super().close()
        self._table.engine.dispose()

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[Receipt | None]:
        table = self._table
        with table.engine.begin() as table.connection:
            self._has_answered = True
            table.lock()
            yield self._receipt() if table.exists(table.name) else None

    def _receipt(self) -> Receipt:
        table, receipts = self._table, self._table.receipts
        query = receipts.select().where(receipts.c.table_name == table.key)
        if not (table.exists(RECEIPTS) and (row := table.connection.execute(query).first())):
            return FOREIGN
        # The table can be emptied or restored without its receipt. Deleting old rows leaves the last start alone.
        is_intact = row.writer == self._writer and row.last_start == table.last_start()
        return Receipt(row.writer, row.sequence, row.run, layouts.layout_from(row.layout), is_intact)

    def _write(self, before: Receipt | None, after: Receipt, parts: Iterable[tuple[Difference, Sequence[Any]]]) -> int:
        table, receipts = self._table, self._table.receipts
        if before is None:
            table.create(after.layout)
        elif before.layout != after.layout:
            table.alter(before.layout, after.layout)
        missed = 0
        for difference, _ in parts:
            missed += len(difference.deleted) - sum(map(table.delete, _slices(difference.deleted)))
            for rows in _slices(difference.inserted):
                table.insert(rows)
        receipt = {"table_name": table.key, "writer": after.writer, "sequence": after.sequence, "run": after.run}
        receipt |= {"layout": layouts.layout_text(after.layout), "last_start": table.last_start()}
        table.connection.execute(receipts.delete().where(receipts.c.table_name == table.key))
        table.connection.execute(receipts.insert(), receipt)
        return missed

    def _column_type(self, kind: pa.DataType) -> pa.DataType:
        if pa.types.is_integer(kind) and kind != pa.uint64():
            return pa.int64()
        return pa.float64() if pa.types.is_floating(kind) else kind

    def _objection(self, rows: pa.Table) -> str | None:
        return self._table.objection(rows)

    def _has_values(self, name: str) -> bool:
        return self._table.has_values(name)

    def _try_widening(self, old: pa.Field, new: pa.DataType) -> None:
        for _, stored in self._table.texts_of(old.name):
            texts.widened(stored, old.type, new)

    def _failure(self, error: Exception, waited: float) -> tuple[str, bool] | None:
        if not isinstance(error, sa.exc.DBAPIError):
            return None
        words, url = str(error.orig).strip().partition("\n")[0], self._table.engine.url
        in_query = (value for key, values in url.normalized_query.items() if "pass" in key for value in values)
        for secret in (url.password, *in_query):
            words = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", words) if secret else words
        return words, self._table.may_pass(error) and (self._has_answered or waited < _FIRST_CONTACT_SECONDS)


def _parsed(url: str | sa.URL) -> sa.URL:
    """No message quotes the URL, since a password in one that is malformed could be anywhere."""
    if isinstance(url, str) and re.search(r"://[^:/]*:[^@]*@.*@", url):
        raise tp.QueryError("The database's URL has an @ in or after its password. Write that as %40.")
    parsed = None
    with contextlib.suppress(sa.exc.ArgumentError, ValueError):
        parsed = sa.make_url(url)
    if parsed is None:
        raise tp.QueryError("SqlSink needs a URL such as 'postgresql://user@host/database' or 'sqlite:///out.db'.")
    if parsed.drivername == "postgres":  # libpq's other spelling, which hosting services hand out
        parsed = parsed.set(drivername="postgresql")
    if parsed.get_backend_name() not in _DIALECTS:
        raise tp.QueryError(
            f"SqlSink writes to PostgreSQL and SQLite, not to {parsed.get_backend_name()!r}. Use a function sink."
        )
    return parsed


def _slices(rows: pa.Table) -> Iterator[pa.RecordBatch]:
    """The rows in slices of about 4 MB, which bounds the size of a statement."""
    yield from rows.to_batches(max(len(rows) * 2**22 // max(rows.nbytes, 1), 1)) if len(rows) else ()
