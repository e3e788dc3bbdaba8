import contextlib
import sqlite3
import threading
import traceback

import psycopg
import pyarrow as pa
import pytest
import sqlalchemy as sa

import temporal as tp
from adapters.runner import GrowingFile, Runner
from adapters.sql import SqlSink
from adapters.sql.postgres import SETTINGS
from tests.adapters.runner.support import TOTALS, append, clicks
from tests.adapters.servers.postgres import PASSWORD
from tests.adapters.tables.support import Database, Writer, held, inserts, retracts

on_postgres = pytest.mark.xdist_group("postgres")


def test_a_batch_that_fails_half_way_leaves_no_trace(database):
    writer = Writer(database.sink()).send(inserts(v=[1, 2]))
    database.run("CREATE UNIQUE INDEX theirs ON results (v)")
    with pytest.raises(tp.DataError, match=r"(?i)cannot be written.*unique"):
        writer.send(retracts(v=[1.0], more=[None]), inserts(v=[2.0], more=[None]))
    assert sorted(database.rows(), key=repr) == [{"_start": 1, "_end": None, "v": v} for v in (1, 2)]


def test_a_users_columns_and_views_outlast_a_widening(database):
    writer = Writer(database.sink()).send(inserts(k=["a"], v=[1]))
    database.run(
        "ALTER TABLE results ADD note text",
        "UPDATE results SET note = 'seen'",
        "CREATE VIEW ks AS SELECT k FROM results",
    )
    writer.send(inserts(k=["b"], v=[0.5]))
    assert held(database, "v", "note") == [(0.5, None), (1.0, "seen")]
    assert len(database.run("SELECT * FROM ks")) == 2


def test_tables_in_one_database_have_a_receipt_each(database):
    other = Database(database.url, "other")
    Writer(database.sink()).send(inserts(v=[1])).send(inserts(v=[2]))
    Writer(other.sink(), writer="them").send(inserts(v=[3]))
    Writer(database.sink(), 2).send(inserts(v=[4]))
    assert (held(database, "v"), held(other, "v")) == ([1, 2, 4], [3])


def test_a_locked_table_is_waited_for(database, monkeypatch):
    database.url += "?timeout=0.01" * (database.kind == "sqlite")
    monkeypatch.setitem(SETTINGS, "lock_timeout", "10ms")
    writer = Writer(database.sink()).send(inserts(v=[1]))
    impatient = Writer(database.sink(retry_for="0s"), 1)
    with database.connection() as holder:
        holder.exec_driver_sql("BEGIN IMMEDIATE" if database.kind == "sqlite" else "LOCK TABLE results")
        with pytest.raises(tp.DataError, match="lock"):
            impatient.send(inserts(v=[3]))
        monkeypatch.setattr("adapters.tables.sink.time.sleep", lambda _: holder.connection.rollback())
        with pytest.warns(tp.TemporalWarning, match="lock"):
            writer.send(inserts(v=[2]))
    assert held(database, "v") == [1, 2]


@on_postgres
def test_a_server_that_is_away_is_waited_for(postgres):
    database = Database(postgres.create_database())
    writer, restart = Writer(database.sink()).send(inserts(v=[1])), threading.Timer(0.3, postgres.start)
    postgres.stop()
    restart.start()
    with pytest.warns(tp.TemporalWarning, match="Trying again"):
        writer.send(inserts(v=[2]))
    restart.join()
    assert held(database, "v") == [1, 2]


@on_postgres
def test_a_table_in_a_schema(postgres):
    database = Database(postgres.create_database())
    database.run('CREATE SCHEMA "Live: data"')
    database.make_foreign()
    Writer(database.sink(schema="Live: data")).send(inserts(v=[1, 2]))
    Writer(database.sink(schema="Live: data"), 1).send(retracts(v=[1.0]))
    assert database.run('SELECT v FROM "Live: data".results') == [{"v": 2}]


@on_postgres
def test_a_database_that_cannot_hold_all_text_is_refused(postgres):
    url = postgres.create_database()
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    with pytest.raises(tp.DataError, match="LATIN1"):
        Writer(SqlSink(f"{url.rpartition('/')[0]}/latin", "results"))


MANY = {"k": pa.array(range(20_000)), "v": pa.nulls(20_000, pa.string())}
FEW = {name: column[-10:] for name, column in MANY.items()}


@on_postgres
def test_postgres_reads_only_the_rows_that_it_deletes(postgres):
    writer = Writer(Database(postgres.create_database()).sink()).send(inserts(k=[-1], v=["small"]))
    writer.send(retracts(k=[-1], v=["small"]), inserts(**MANY))
    query = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'results'"
    read = []
    for event in ("begin", "commit"):
        sa.event.listen(
            writer.sink._table.engine, event, lambda c: read.append(c.connection.execute(query).fetchone()[0])
        )
    writer.send(retracts(**FEW))
    assert 10 <= read[1] - read[0] < 100


def test_sqlite_reads_only_the_rows_that_it_deletes(tmp_path):
    writer, steps = Writer(Database(f"sqlite:///{tmp_path}/out.db").sink()).send(inserts(**MANY)), []
    count = lambda connection, *_: connection.set_progress_handler(lambda: steps.append(1), 1)  # noqa: E731
    sa.event.listen(writer.sink._table.engine, "checkout", count)
    writer.send(retracts(**FEW))
    assert 0 < len(steps) < 5000


def test_a_reader_of_sqlite_neither_waits_nor_holds_the_sink_up(tmp_path):
    writer = Writer(SqlSink(f"sqlite:///{tmp_path}/out.db", "results", retry_for="0s")).send(inserts(v=[1]))
    with contextlib.closing(sqlite3.connect(tmp_path / "out.db")) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM results").fetchall()
        writer.send(retracts(v=[1]))
        assert reader.execute("SELECT v FROM results").fetchall() == [(1,)]


@on_postgres
@pytest.mark.parametrize(
    ("form", "words"),
    [
        ("postgres://tests:{secret}@{host}/postgres", "authentication failed"),
        ("postgresql://tests@{host}/postgres?password={secret}", "authentication failed"),
        ("postgresql://tests:a@{secret}@{host}/postgres", "%40"),
        ("postgresql://tests:{secret}/postgres", "needs a URL"),
        ("host=127.0.0.1 password={secret}", "needs a URL"),
        ("mysql://tests:{secret}@{host}/db", "PostgreSQL and SQLite"),
        ("postgresql+nosuch://tests:{secret}@{host}/db", "driver"),
    ],
)
def test_no_error_shows_a_password(postgres, form, words):
    url = form.format(secret=PASSWORD[::-1], host=f"127.0.0.1:{postgres.port}")
    with pytest.raises(tp.TemporalError, match=words) as raised:
        Writer(SqlSink(url, "results"))
    assert PASSWORD[::-1] not in "".join(traceback.format_exception(raised.value))


@on_postgres
def test_no_password_is_stored(postgres, tmp_path):
    database = Database(postgres.create_database())
    append(tmp_path / "in.jsonl", clicks(50))
    Runner(TOTALS, GrowingFile(tmp_path / "in.jsonl"), database.sink(), tmp_path / "state").run("idle")
    stored = b"".join(path.read_bytes() for path in (tmp_path / "state").rglob("*") if path.is_file())
    assert PASSWORD not in f"{stored} {database.sink()} {database.run('SELECT * FROM _spanwise_receipts')}"


@pytest.mark.parametrize(
    ("url", "table", "words"),
    [
        ("sqlite://", "t", "in memory"),
        ("sqlite:///{folder}/out.db", "", "not a name"),
        ("sqlite:///{folder}/out.db", "_spanwise_receipts", "not a name"),
        ("sqlite:///{folder}/no/such.db", "t", "unable to open"),
        ("postgresql:///db?host={folder}", "t" * 64, "63 bytes"),
    ],
)
def test_bad_places_are_refused(tmp_path, url, table, words):
    with pytest.raises(tp.TemporalError, match=words):
        Writer(SqlSink(url.format(folder=tmp_path), table))
