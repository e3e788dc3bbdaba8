"""Several queries, tables, edits, history and metrics."""

import contextlib
import shutil
import socket
import sqlite3
from pathlib import Path

import pyarrow as pa
import pytest

from adapters import files

TOTALS = [(0, 10, "a", 5), (10, 20, "a", 4), (30, 40, "b", -1)]


def add(path, text):
    Path(path).write_text(Path(path).read_text() + text)


def rows(path):
    return sorted(tuple(row.values()) for row in pa.table(files.read(path)).to_pylist())


def table(name):
    with contextlib.closing(sqlite3.connect("out.db")) as database:
        return sorted(database.execute(f"select * from {name}"))


def succeeds(done):
    assert done.exit_code == 0, done.stderr
    return done.stderr.splitlines()[-1]


def test_several_queries_run_once_and_count_their_input_once(spanwise):
    add("q.py", "big = sales.where(tp.col('v') > 3).select('v')")
    add("sales.csv", ",a,1\n")
    done = spanwise("run q.py sales.csv -o totals=t.csv -o big=- --format jsonl --rejects bad.jsonl")
    assert succeeds(done) == "5 rows read, 1 rejected, 4 written"
    assert (rows("t.csv"), done.stdout) == (TOTALS, '{"_start":12,"_end":13,"v":4}\n')
    assert len(Path("bad.jsonl").read_text().splitlines()) == 1


def test_a_query_joins_a_running_one_with_its_own_output_and_mode(spanwise):
    line = "run q.py sales.csv --checkpoint state -o sqlite:///out.db --emit totals=eager"
    succeeds(spanwise(line))
    add("q.py", "big = sales.where(tp.col('v') > 3).select('v')")
    add("sales.csv", "31,b,7\n")
    succeeds(spanwise(f"{line} -o big=big.csv"))
    assert table("totals") == [(0, 10, "a", 2), (10, 20, "a", 4), (30, 40, "b", 6)]
    assert rows("big.csv") == [(31, 32, 7)]


@pytest.mark.parametrize(
    ("flags", "name"), [("", "totals"), ("--table sums", "sums"), ("--table totals=sums --emit speculative", "sums")]
)
def test_a_history_goes_to_a_database(spanwise, flags, name):
    Path("q.py").write_text(Path("q.py").read_text().replace("lateness=5", "lateness=50" if "emit" in flags else ""))
    succeeds(spanwise(f"run q.py sales.csv -o sqlite:///out.db {flags}"))
    assert table(name) == TOTALS


@pytest.mark.parametrize("flags", ["out.delta", "out --format delta"])
def test_a_history_goes_to_a_delta_table(spanwise, flags):
    succeeds(spanwise(f"run q.py sales.csv -o {flags}"))
    assert rows(flags.split()[0]) == TOTALS


def test_a_history_comes_before_the_feed_and_may_then_be_deleted(spanwise):
    Path("lake").mkdir()
    for name in "xy":
        Path(f"lake/{name}.csv").write_text("t,k,v\n19,a,1\n1,a,1\n25,a,100\n")
    line = "run q.py sales.csv --checkpoint state -o out.csv --backfill lake --backfill-until 20"
    succeeds(spanwise(line))
    shutil.rmtree("lake")
    add("sales.csv", "50,a,1\n")
    succeeds(spanwise(line))
    assert rows("out.csv") == [(0, 10, "a", 2), (10, 20, "a", 2), (30, 40, "b", -1)]


def test_an_edit_that_mixes_old_with_new_needs_its_flag(spanwise):
    line = "run q.py sales.csv --checkpoint state -o out.jsonl"
    succeeds(spanwise(line))
    Path("q.py").write_text(Path("q.py").read_text().replace("sales.group", "sales.where(tp.col('v') > 0).group"))
    add("sales.csv", "31,b,-5\n50,a,1\n")
    assert "--evolve" in spanwise(line).stderr
    succeeds(spanwise(f"{line} --evolve"))
    assert rows("out.jsonl")[-1] == (30, 40, "b", -1)


def test_metrics_are_served_while_it_runs(spanwise):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    connect = f"socket.create_connection(('127.0.0.1', {port}), 60).close() is None"
    add("q.py", f"import socket\nquery = sales.select(is_served=tp.call(lambda v: {connect}, 'v'))")
    succeeds(spanwise(f"run q.py sales.csv --checkpoint state -o out.csv --metrics-port {port}"))
    assert rows("out.csv")[0] == (1, 2, True)


def test_a_folder_may_be_named_like_a_query_and_its_output(spanwise):
    Path("year=2025").mkdir()
    succeeds(spanwise("run q.py sales.csv -o year=2025/out.csv"))
    assert rows("year=2025/out.csv") == TOTALS


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("-o total=a.csv", "Did you mean 'totals'"),
        ("-o a.csv -o b.csv", "QUERY=VALUE"),
        ("-o totals=a.csv -o sales=./a.csv", "same output"),
        ("-o totals=sqlite:///a.db -o sales=sqlite:///a.db --table t", "same output"),
        ("--emit eagre", "Did you mean 'eager'"),
        ("--emit sales=eager", "'sales'"),
        ("-o a.csv --table t", "database's URL"),
        ("--evolve", "--checkpoint"),
        ("--metrics-port 9000", "--follow"),
        ("--backfill sales.csv", "--backfill-until"),
        ("-o totals=a.csv -o sales=b.csv --spark local --checkpoint state", "several queries"),
        ("--spark local --rejects bad.jsonl", "--rejects"),
        ("-o mysql://me:secret@127.0.0.1/db", "PostgreSQL and SQLite"),
        ("-o postgresql://me:secret@secret@127.0.0.1/db", "%40"),
        ("-o postgre://me:secret@127.0.0.1/db?password=secret", "is a URL"),
        ("-o a.csv --emit postgresql://me:secret@127.0.0.1/db", "output mode"),
        ("--checkpoint s3://me:secret@bucket/state", "is a URL"),
    ],
)
def test_a_mistake_gets_a_message_without_a_password(spanwise, flags, words):
    done = spanwise(f"run q.py sales.csv {flags}")
    assert (done.exit_code, done.stdout) == (2, "")
    assert words in done.stderr
    assert "secret" not in done.stderr
    assert sorted(path.name for path in Path().iterdir()) == ["q.py", "sales.csv"]
