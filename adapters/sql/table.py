"""A table in a database, and the statements that its dialects share.

It has no column for a key. A row to delete is found by all its values, through an index that begins with `_start`.
So a value must be stored in one way only, and unequal values never alike.
"""

import abc
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar

import pyarrow as pa
import sqlalchemy as sa

import temporal as tp
from adapters.sql import texts

RECEIPTS = "_spanwise_receipts"


class SqlTable(abc.ABC):
    ROW_ID: ClassVar[str]
    connection: sa.Connection
    """That of the current transaction."""

    def __init__(self, url: sa.URL, name: str, schema: str | None, **engine_options: Any) -> None:
        if not isinstance(name, str) or not name or "\0" in name or name.lower().startswith("_spanwise_"):
            raise tp.QueryError(f"{name!r} is not a name for a table. Choose another.")
        try:
            self.engine = sa.create_engine(url, hide_parameters=True, **engine_options)
        except (ImportError, sa.exc.NoSuchModuleError) as error:
            raise tp.QueryError(f"The driver for {url.drivername!r} is missing: {error}. Install it.") from None
        except sa.exc.ArgumentError:
            raise tp.QueryError(f"The URL is not of the form that SQLAlchemy takes for {url.drivername!r}.") from None
        self.name = self.key = name
        self._prefix = f"{self._quoted(schema)}." if schema else ""
        self._target = self._prefix + self._quoted(name)
        self.receipts = sa.Table(
            RECEIPTS,
            sa.MetaData(schema),
            sa.Column("table_name", sa.Text, primary_key=True),
            *(sa.Column(each, sa.Text) for each in ("writer", "layout", "last_start")),
            *(sa.Column(each, sa.BigInteger) for each in ("sequence", "run")),
        )

    @abc.abstractmethod
    def lock(self) -> None:
        """Keeps other sinks from the table until the transaction ends. Readers go on."""

    @abc.abstractmethod
    def exists(self, name: str) -> bool: ...

    @abc.abstractmethod
    def insert(self, rows: pa.RecordBatch) -> None: ...

    @abc.abstractmethod
    def delete(self, rows: pa.RecordBatch) -> int:
        """Deletes one copy for each of the rows. Returns how many it found."""

    @abc.abstractmethod
    def objection(self, rows: pa.Table) -> str | None: ...

    @abc.abstractmethod
    def may_pass(self, error: sa.exc.DBAPIError) -> bool:
        """Whether the database is only away or locked."""

    @abc.abstractmethod
    def _quoted(self, name: str) -> str: ...

    @abc.abstractmethod
    def _type(self, kind: pa.DataType) -> str: ...

    @abc.abstractmethod
    def _index_terms(self, layout: pa.Schema) -> str: ...

    @abc.abstractmethod
    def _retype(self, fields: list[pa.Field]) -> None: ...

    @abc.abstractmethod
    def _update(self, name: str, row_ids: Sequence[Any], documents: pa.Array) -> None:
        """Sets a JSON column in the given rows."""

    def create(self, layout: pa.Schema) -> None:
        if not self.exists(RECEIPTS):
            self.receipts.create(self.connection)
        self._run(f"CREATE TABLE {self._target} ({', '.join(map(self._definition, layout))})")
        self._drop_index()  # a table that was renamed has kept it
        self._create_index(layout)

    def alter(self, old: pa.Schema, new: pa.Schema) -> None:
        """`new` begins with the columns of `old`."""
        self._drop_index()
        pairs = [(was, now) for was, now in zip(old, new, strict=False) if was != now]
        if retyped := [now for was, now in pairs if self._type(was.type) != self._type(now.type)]:
            self._retype(retyped)
        for was, now in pairs:
            if pa.types.is_nested(now.type):  # a retraction will spell its value with the new fields and types
                for row_ids, stored in self.texts_of(now.name):
                    self._update(now.name, row_ids, texts.widened(stored, was.type, now.type))
        for field in list(new)[len(old) :]:
            self._run(f"ALTER TABLE {self._target} ADD COLUMN {self._definition(field)}")
        self._create_index(new)

    def last_start(self) -> str | None:
        return self._run(f"SELECT CAST(max(_start) AS text) FROM {self._target}").scalar()

    def has_values(self, name: str) -> bool:
        return bool(self._run(f"SELECT 1 FROM {self._target} WHERE {self._quoted(name)} IS NOT NULL LIMIT 1").first())

    def texts_of(self, name: str) -> Iterator[tuple[Sequence[Any], Sequence[str]]]:
        """The ids of the rows that have a value in the column, and those values as text, a part at a time."""
        column = self._quoted(name)
        query = f"SELECT {self.ROW_ID}, CAST({column} AS text) FROM {self._target} WHERE {column} IS NOT NULL"
        with self.connection.exec_driver_sql(query, execution_options={"stream_results": True}) as found:
            for rows in found.partitions(10_000):
                row_ids, stored = zip(*rows, strict=True)
                yield row_ids, stored

    @property
    def _index(self) -> str:
        return f"_spanwise_{hashlib.sha256(self.key.encode()).hexdigest()[:16]}"

    def _drop_index(self) -> None:
        self._run(f"DROP INDEX IF EXISTS {self._prefix}{self._index}")

    def _create_index(self, layout: pa.Schema) -> None:
        self._run(f"CREATE INDEX {self._index} ON {self._target} ({self._index_terms(layout)})")

    def _definition(self, field: pa.Field) -> str:
        return f"{self._quoted(field.name)} {self._type(field.type)}"

    def _listed(self, names: Iterable[str]) -> str:
        return ", ".join(map(self._quoted, names))

    def _run(self, statement: str, parameters: Any = None) -> sa.CursorResult[Any]:
        return self.connection.exec_driver_sql(statement, parameters)
