import gzip
import os
from datetime import UTC, datetime

import pyarrow as pa
import pytest

import temporal as tp
from adapters import files
from adapters.runner import FileSink, Folder, GrowingFile, Runner
from tests.adapters.runner.support import TOTALS, append, clicks, lines, multiset

pytestmark = pytest.mark.filterwarnings("ignore::temporal.TemporalWarning")
ROWS = tp.points("rows", time="t")


def drained(folder, feed, until="idle", query=ROWS):
    """The payloads that this run gives, and the dead letters of all runs."""
    output = []
    Runner(query, feed, output.extend, folder / "state").run(until)
    payloads = [change.payload for change in output if isinstance(change, tp.Insert)]
    return payloads, lines(folder / "state" / "dead_letters.jsonl")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 't,k\n1,007\n2,"a,\n""b"""\n\n3,5" é'),
        ("a.csv", '\ufeff"t"; k \r\n1;007\r\n2;"a,\n""b"""\r\n  \r\n3;5" é\r\n'),
        ("a.tsv", 't\tk\n1\t007\n2\t"a,\n""b"""\n3\t5" é\n'),
        ("a.jsonl", '{"t": 1, "k": "007"}\r\n\n{"k": "a,\\n\\"b\\"", "t": 2}\n{"t": 3, "k": "5\\" é", "new": 1}'),
    ],
)
def test_a_file_may_grow_a_few_bytes_at_a_time(tmp_path, name, content):
    path, data, found = tmp_path / name, content.encode(), []
    for length in range(0, len(data), 3):
        path.write_bytes(data[:length])
        found += drained(tmp_path, GrowingFile(path))[0]
    path.write_bytes(data)
    last, letters = drained(tmp_path, GrowingFile(path), "end")
    assert found + last == [{"t": 1, "k": "007"}, {"t": 2, "k": 'a,\n"b"'}, {"t": 3, "k": '5" é'}]
    assert not letters


@pytest.mark.parametrize(
    ("name", "bad"),
    [
        *(("a.csv", bad) for bad in (b"2", b"2,3,4", b"2,x", b"2,\x81", b'2,"3', b"2," + b"3" * 5_000_000)),
        *(("a.jsonl", bad) for bad in (b"[1]", b"null", b'{"t": 2', b'{"t": 2, "v": 2.5}', b'{"t": 2} {"t": 2}')),
        ("a.jsonl", b'{"t": 2, "v": ' + b"[" * 100_000 + b"]" * 100_000 + b"}"),
    ],
    ids=lambda value: str(value[:20]),
)
def test_a_bad_line_costs_only_itself(tmp_path, name, bad):
    path, good = tmp_path / name, b"1,1\n" if name == "a.csv" else b'{"t": 1, "v": 1}\n'
    path.write_bytes((b"t,v\n" if name == "a.csv" else b"\n") + good + bad + b"\n" + good)
    found, letters = drained(tmp_path, GrowingFile(path), "end", tp.points("a", time="t", schema={"t": int, "v": int}))
    assert found == [{"t": 1, "v": 1}] * 2
    assert {each["place"] for each in letters} == {f"{path}, line 3"}
    assert "".join(each["text"] for each in letters) == bad.decode(errors="backslashreplace")


@pytest.mark.parametrize("content", ['[{"t": 1}]', '[\n {"t": 1}\n]\n', '\ufeff{\r\n  "t": 1\r\n}\r\n'])
def test_a_json_document_is_refused_and_not_turned_into_dead_letters(tmp_path, content):
    path = tmp_path / "a.jsonl"
    path.write_bytes(content.encode())
    assert pa.table(files.read(path)).to_pylist() == [{"t": 1}]
    with pytest.raises(tp.DataError, match="one object on each line"):
        drained(tmp_path, GrowingFile(path), "end")


@pytest.mark.parametrize("first", ["[INFO] starting", "{", '{"t": 1,'])
def test_a_bad_first_line_is_not_taken_for_a_document(tmp_path, first):
    path = tmp_path / "a.jsonl"
    path.write_text(first + '\n{"t": 2}\n')
    found, letters = drained(tmp_path, GrowingFile(path), "end")
    assert (found, [each["text"] for each in letters]) == ([{"t": 2}], [first])


def test_bad_first_lines_do_not_decide_the_types(tmp_path):
    path, time = tmp_path / "a.jsonl", "2025-01-01T10:00:00+01:00"
    path.write_text('garbage\n{"t": "never", "v": "x"}\n')
    append(path, [{"t": time, "v": 1}, {"t": time, "v": 2.5}, {"t": time, "v": None}])
    found, letters = drained(tmp_path, GrowingFile(path))
    assert found == [{"t": datetime(2025, 1, 1, 9, tzinfo=UTC), "v": value} for value in (1.0, 2.5, None)]
    assert len(letters) == 2


def test_one_runner_reads_the_change_log_of_another(tmp_path):
    append(tmp_path / "in.jsonl", clicks(100))
    feed, log = GrowingFile(tmp_path / "in.jsonl", batch_size=9), tmp_path / "log.csv"
    Runner(TOTALS, feed, FileSink(log), tmp_path / "first", emit="eager").run("end")
    second = Runner(
        tp.changes("log"), GrowingFile(log, batch_size=9), FileSink(tmp_path / "out.jsonl"), tmp_path / "state"
    )
    assert second.run("end").rejected == 0
    assert multiset(lines(tmp_path / "out.jsonl")) == multiset(tp.evaluate(TOTALS, clicks(100)))


def test_files_of_any_format_arrive_in_a_folder_and_each_is_read_once(tmp_path):
    inbox = tmp_path / "inbox"
    inbox.mkdir()
    (inbox / "part-10.csv").write_text("t,v\n3,3\n")
    (inbox / "part-2.csv.gz").write_bytes(gzip.compress(b"v,t\n1,1\n2,2\n"))
    (inbox / "part-3.csv.tmp").write_text("t,v\n9,9\n")
    assert [row["v"] for row in drained(tmp_path, Folder(inbox))[0]] == [1, 2, 3]

    (inbox / "part-2.csv.gz").unlink()
    files.write(pa.table({"t": [4], "v": [4]}), inbox / "earlier.parquet")
    (inbox / "misfit.csv").write_text("t,v\n5,5\n6,six\n7,7\n")
    (inbox / "torn.parquet").write_bytes(b"PAR1")
    (inbox / "part-10.csv").write_text("t,v\n3,3\n8,8\n")
    found, letters = drained(tmp_path, Folder(inbox))
    assert [row["v"] for row in found] == [8, 4, 5, 7]
    places = [each["place"].removeprefix(f"{inbox}{os.sep}") for each in letters]
    assert places == ["misfit.csv, line 3", "torn.parquet, from row 1 on"]
    assert drained(tmp_path, Folder(inbox)) == ([], letters)


def test_reading_goes_on_in_the_middle_of_a_file(tmp_path):
    inbox, found = tmp_path / "inbox", []
    inbox.mkdir()
    append(inbox / "a.jsonl", clicks(20))
    feed = Folder(inbox, batch_size=7)
    first = Runner(ROWS, feed, lambda rows: (found.extend(rows), first.stop()), tmp_path / "state", every=0)
    assert first.run("idle").read == 7
    assert [change.payload for change in found] + drained(tmp_path, Folder(inbox, batch_size=5))[0] == clicks(20)
