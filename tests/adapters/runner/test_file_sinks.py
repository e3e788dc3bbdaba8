import gzip
import os
from pathlib import Path

import pyarrow as pa
import pytest

import temporal as tp
from adapters import files
from adapters.runner import FileSink, GrowingFile, Runner
from tests.adapters.runner.support import append, lines

pytestmark = pytest.mark.filterwarnings("ignore::temporal.TemporalWarning")
ROWS = tp.points("a", time="t", lateness=0)


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def batch(t, **payload):
    return pa.Table.from_pylist([{"_kind": "insert", "_start": t, "_end": t + 1, "_new_end": None, **payload}])


def opened(path, staged=None):
    sink = FileSink(path)
    sink.open(staged, "final")
    return sink


def text(path):
    return (gzip.decompress if path.endswith(".gz") else bytes)(Path(path).read_bytes()).decode()


@pytest.mark.parametrize("path", ["out.csv", "out.csv.gz"])
@pytest.mark.parametrize("harm", [lambda path: Path(path).rename("moved"), lambda path: os.truncate(path, 0)])
@pytest.mark.parametrize("when", ["running", "stopped", "staged", "crashed", "crashed twice"])
def test_an_output_that_is_moved_away_or_emptied_begins_afresh(path, harm, when):
    sink = opened(path)
    sink.publish(sink.stage(batch(1)))
    staged = sink.stage(None if when in ("running", "stopped") else batch(2))
    harm(path)
    for _ in range({"stopped": 1, "crashed": 1, "crashed twice": 2}.get(when, 0)):
        sink = opened(path, staged)
    if when == "staged":
        sink.publish(staged)
    elif when in ("running", "stopped"):
        sink.publish(sink.stage(batch(2)))
    sink.publish(sink.stage(batch(3)))
    assert text(path) == "_start,_end\n2,3\n3,4\n"


def test_a_batch_that_was_rotated_after_a_crash_is_not_written_again():
    sink = opened("out.csv")
    sink.publish(staged := sink.stage(batch(1)))
    Path("out.csv").rename("out.csv.1")
    sink = opened("out.csv", staged)
    sink.publish(sink.stage(batch(2)))
    assert text("out.csv") == "_start,_end\n2,3\n"


def test_another_file_of_the_same_length_is_left_alone():
    sink = opened("out.csv")
    sink.publish(sink.stage(batch(1)))
    staged, other = sink.stage(batch(2)), text("out.csv").upper()
    Path("out.csv").write_text(other)
    with pytest.raises(tp.DataError, match="not the file"):
        opened("out.csv", staged)
    assert text("out.csv") == other


def test_dead_letters_and_numbered_files_begin_afresh_too():
    for t in (10, 20):
        append(Path("in.jsonl"), [{"t": t}, {"t": 0}])
        Runner(ROWS, GrowingFile("in.jsonl"), FileSink("out.parquet"), "state").run("idle")
        Path("out.parquet").rename(f"{t}.parquet"), Path("state/dead_letters.jsonl").rename(f"{t}.jsonl")
        assert (pa.table(files.read(f"{t}.parquet"))["t"].to_pylist(), len(lines(Path(f"{t}.jsonl")))) == ([t], 1)


@pytest.mark.parametrize("path", ["out.jsonl", "out.parquet", "out.arrow"])
def test_other_columns_are_taken_where_the_format_can(path):
    sink = opened(path)
    sink.publish(sink.stage(batch(1, a=1)))
    sink = opened(path, sink.stage(None))
    sink.publish(sink.stage(batch(2, b=2)))
    assert pa.table(files.read(path)).select(["a", "b"]).to_pydict() == {"a": [1, None], "b": [None, 2]}


@pytest.mark.parametrize("path", ["out.csv", "out.tsv.gz"])
def test_other_columns_are_refused_under_a_header_until_the_file_is_moved(path):
    sink = opened(path)
    sink.publish(sink.stage(batch(1, **{'=a,\n"': 1})))
    sink = opened(path, sink.stage(None))
    sink.publish(sink.stage(batch(1, **{'=a,\n"': 2})))
    with pytest.raises(tp.DataError, match=r"now gives \['_start', '_end', 'b'\]"):
        sink.stage(batch(2, b=2))
    Path(path).rename("moved")
    sink.publish(sink.stage(batch(2, b=2)))
    assert pa.table(files.read(path)).to_pylist() == [{"_start": 2, "_end": 3, "b": 2}]


@pytest.mark.parametrize("url", ["s3://me:secret@bucket/a", Path("s3://bucket/a"), "dbfs:/a", "file://host/a"])
@pytest.mark.parametrize("option", ["checkpoint", "dead_letters"])
def test_a_url_is_refused(url, option):
    with pytest.raises(tp.QueryError, match="local path") as caught:
        Runner(ROWS, GrowingFile("in.jsonl"), print, **{"checkpoint": "state", option: url})
    assert "secret" not in str(caught.value)
    assert not any(Path().iterdir())


def test_a_file_url_is_its_path(tmp_path):
    append(Path("in.jsonl"), [{"t": 1}])
    Runner(ROWS, GrowingFile("in.jsonl"), FileSink((tmp_path / "o.csv").as_uri()), (tmp_path / "s").as_uri()).run("end")
    assert sorted(map(str, Path().iterdir())) == ["in.jsonl", "o.csv", "s"]


def test_another_programs_folder_is_no_empty_checkpoint():
    Path("state/offsets").mkdir(parents=True)
    Path("state/offsets/0").write_text("v1")
    with pytest.raises(tp.SnapshotError, match="offsets/0"):
        Runner(ROWS, GrowingFile("in.jsonl"), print, "state").run("idle")
    assert list(Path("state").iterdir()) == [Path("state/offsets")]
