"""The three kinds of table behind one interface, and batches of changes to send them."""

import contextlib
import shutil

import deltalake
import pyarrow as pa
import sqlalchemy as sa

from adapters import files
from adapters.delta import DeltaSink
from adapters.runner.batch_sinks import NumberedChanges
from adapters.sql import SqlSink


class Database:
    def __init__(self, url, name="results"):
        self.url, self.name, self.kind = url, name, url.partition(":")[0]

    def sink(self, **options):
        return SqlSink(self.url, self.name, **options)

    @contextlib.contextmanager
    def connection(self):
        with sa.create_engine(self.url, poolclass=sa.NullPool).begin() as connection:
            yield connection

    def run(self, *statements):
        with self.connection() as connection:
            for statement in statements:
                result = connection.exec_driver_sql(statement)
            return [dict(row) for row in result.mappings()] if result.returns_rows else None

    def rows(self):
        with self.connection() as connection:
            query = sa.select(sa.text("*")).select_from(sa.table(self.name))
            return [dict(row) for row in connection.execute(query).mappings()]

    def drop(self):
        self.run(f"DROP TABLE {self.name}")

    def empty(self):
        self.run(f"DELETE FROM {self.name}")

    def make_foreign(self):
        self.run(f"CREATE TABLE {self.name} (_start bigint)", f"INSERT INTO {self.name} VALUES (1)")


class Delta:
    kind = "delta"

    def __init__(self, path):
        self.url = str(path)

    def sink(self, **options):
        return DeltaSink(self.url, **options)

    @property
    def table(self):
        return deltalake.DeltaTable(self.url)

    def rows(self):
        return pa.table(files.read(self.url)).to_pylist()

    def drop(self):
        shutil.rmtree(self.url)

    def empty(self):
        self.table.delete()

    def make_foreign(self):
        deltalake.write_deltalake(self.url, pa.table({"_start": [1]}))


class Writer:
    """Drives a sink as a runner does."""

    def __init__(self, sink, delivered=0, writer="us"):
        self.sink, self.sequence = sink, delivered
        sink.connect(writer, delivered, "eager")

    def check(self, *parts):
        changes = NumberedChanges(pa.concat_tables(parts), self.sequence + 1)
        self.sink.check(changes)
        return changes

    def send(self, *parts):
        self.sink.apply(self.check(*parts))
        self.sequence += 1
        return self


def inserts(start=1, end=None, /, **payload):
    """A row for each value of the payload's columns. A time is one for all rows, or a column."""
    return _changes("insert", start, end, None, payload)


def retracts(start=1, end=None, new_end=..., /, **payload):
    return _changes("retract", start, end, start if new_end is ... else new_end, payload)


def _changes(kind, start, end, new_end, payload):
    count = len(next(iter(payload.values())))
    start = start if isinstance(start, pa.Array) else pa.repeat(start, count)
    end, new_end = (t if isinstance(t, pa.Array) else pa.array([t] * count, start.type) for t in (end, new_end))
    return pa.table({"_kind": [kind] * count, "_start": start, "_end": end, "_new_end": new_end} | payload)


def progress(time):
    return pa.table({"_kind": ["cti"], "_start": [time]} | dict.fromkeys(["_end", "_new_end"], pa.nulls(1, pa.int64())))


def held(target, *names):
    """The table's rows in those columns, or the values of one, in a fixed order."""
    return sorted((tuple(map(row.get, names)) if names[1:] else row[names[0]] for row in target.rows()), key=repr)
