import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest

from adapters import files
from tests.adapters.cluster import ROOT, environment

WHOLE = ["_start,_end,k,total", "0,10,a,5", "10,20,a,4", "30,40,b,-1"]
LIVE = ["_start,_end,k,total", "0,10,a,2", "10,20,a,4", "30,40,b,-1"]


def started(line, **options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-m", "adapters.cli", *line.split()]
    return subprocess.Popen(command, env=os.environ | environment(), text=True, **pipes | options)


@pytest.mark.parametrize(
    "line", ["q.py sales.csv", "q.py:totals sales=sales.csv", "q.py -", "q.py", "q.py s*.csv -o -"]
)
def test_a_pipe_gets_csv_and_the_counts_go_beside_it(spanwise, line):
    done = spanwise(f"run {line}", input=Path("sales.csv").read_text())
    assert (done.exit_code, done.stdout.splitlines()) == (0, WHOLE)
    assert done.stderr.splitlines() == ["loaded", "4 rows read, 0 rejected, 3 written"]


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl.gz", "out.parquet"])
def test_the_extension_tells_a_files_format(spanwise, name):
    assert spanwise(f"run q.py sales.csv -o {name}").stdout == ""
    assert pa.table(files.read(name))["total"].to_pylist() == [5, 4, -1]


def test_live_rejects_what_is_late(spanwise):
    done = spanwise("run q.py sales.csv --live --strict --rejects late.jsonl")
    assert (done.exit_code, done.stdout.splitlines()) == (3, LIVE)
    assert "4 rows read, 1 rejected, 3 written" in done.stderr
    assert json.loads(Path("late.jsonl").read_text())["row"] == {"t": 8, "k": "a", "v": 3}


def test_early_output_is_a_log_of_changes(spanwise):
    lines = spanwise("run q.py sales.csv --emit eager --format jsonl").stdout.splitlines()
    assert {json.loads(line)["_kind"] for line in lines} == {"insert", "cti"}


@pytest.mark.parametrize("flags", ["", "--live"])
def test_no_result_still_gives_a_header(spanwise, flags):
    assert spanwise(f"run q.py {flags}", input="t,k,v\n-,a,1\n").stdout.splitlines() == WHOLE[:1]


@pytest.mark.parametrize("flags", ["", "-o out.csv", "-o out.csv --checkpoint state"])
def test_a_formula_stays_text_unless_output_is_raw(spanwise, flags):
    Path("sales.csv").write_text("t,k,v\n1,=1+1,-2\n11,@x,1\n21,-,1\n99,z,1\n")
    done = spanwise(f"run q.py sales.csv {flags}")
    lines = (Path("out.csv").read_text() if flags else done.stdout).splitlines()
    assert lines[1:4] == ["0,10,'=1+1,-2", "10,20,'@x,1", "20,30,'-,1"]
    assert "0,10,=1+1,-2" in spanwise("run q.py sales.csv --raw").stdout


def test_a_table_shows_text_as_it_is(spanwise):
    shown = spanwise("run q.py --format table", input="t,k,v\n1,[red]x\x1b[2J,2\n").stdout
    assert r"[red]x\x1b[2J" in shown
    assert "\x1b" not in shown


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("none.py sales.csv", 2, "There is no script 'none.py'"),
        ("sales.csv q.py", 2, "script first"),
        ("q.py:total sales.csv", 2, "Did you mean 'totals'"),
        ("q.py sale=sales.csv", 2, "Did you mean 'sales'"),
        ("q.py sale.csv", 1, "Did you mean 'sales.csv'"),
        ("q.py sales.csv -o sales.csv", 2, "is an input"),
        ("q.py sales.csv -o out.xlsx", 2, "tells no format"),
        ("q.py sales.csv -o no/out.csv", 1, "cannot be written"),
        ("q.py sales.csv --type v=text", 2, "Unknown type 'text'"),
        ("q.py kafka://topic", 2, "kafka://HOST:PORT/TOPIC"),
        ("q.py - --checkpoint state", 2, "cannot be read again"),
        ("q.py -", 1, "standard input, line 2: '1.234' in the column 'v' may have a decimal mark"),
        ("q.py -", 1, "Give --decimal ',' or --decimal '.'"),
    ],
)
def test_a_mistake_gets_a_message_and_a_code(spanwise, line, code, words):
    done = spanwise(f"run {line}", input="t;k;v\n1;a;1.234\n")
    assert (done.exit_code, done.stdout) == (code, "")
    assert words in done.stderr


@pytest.mark.parametrize(
    ("added", "code", "words"),
    [
        ("oops", 2, "q.py, line 8: NameError"),
        ("other = sales.where(tp.col('v') > 0)", 2, "several queries. Choose one of ['totals', 'other']"),
        ("query = totals.select('totl')", 2, "Did you mean 'total'"),
        ("query = totals.select(x=tp.call(lambda v: 1 / (v - 4), 'total'))", 1, "q.py, line 8: "),
    ],
)
def test_a_script_that_fails_leaves_the_old_output(spanwise, added, code, words):
    Path("q.py").write_text(Path("q.py").read_text() + added)
    Path("out.csv").write_text("old")
    done = spanwise("run q.py sales.csv -o out.csv")
    assert (done.exit_code, Path("out.csv").read_text()) == (code, "old")
    assert words in done.stderr


def test_a_checkpoint_is_taken_up(spanwise):
    for added in ("", "50,a,1\n"):
        Path("sales.csv").write_text(Path("sales.csv").read_text() + added)
        done = spanwise("run q.py sales.csv --checkpoint state -o out.csv")
    assert Path("out.csv").read_text().splitlines() == LIVE
    assert "5 rows read, 1 rejected, 3 written" in done.stderr


@pytest.mark.parametrize("source", ["-", "sales.csv --checkpoint state"])
def test_following_answers_while_the_input_is_open(spanwise, source):
    with started(f"run q.py {source} --follow") as command:
        command.stdin.write(Path("sales.csv").read_text())
        command.stdin.flush()
        assert [command.stdout.readline().strip() for _ in range(3)] == LIVE[:3]
        if source != "-":
            command.send_signal(signal.SIGTERM)
        rest, _ = command.communicate(timeout=100)
    assert (command.returncode, rest.splitlines()) == (0, LIVE[3:] if source == "-" else [])


def test_a_terminal_gets_a_table(spanwise):
    ours, theirs = os.openpty()
    with started("run q.py sales.csv", stdout=theirs) as command:
        command.communicate(timeout=300)
    shown = os.read(ours, 9999).decode()
    assert "───" in shown
    assert ["0", "10", "a", "5"] in [line.split() for line in shown.splitlines()]


@pytest.mark.xdist_group("spark scripts")
def test_spark_gives_the_same(spanwise):
    Path("sales.csv").write_text(Path("sales.csv").read_text().replace(",", ";") + ";a;1\n")
    output, said = started("run q.py sales.csv --spark local[2]").communicate(timeout=500)
    assert output.splitlines() == WHOLE
    assert said.splitlines()[-1] == "5 rows read, 1 rejected, 3 written"


def test_help_does_not_load_the_engine():
    script = "import sys, adapters.cli.commands; print({'temporal', 'pyarrow', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True, cwd=ROOT).strip() == "set()"
