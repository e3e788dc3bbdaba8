import datetime as dt
from pathlib import Path

import deltalake
import pyarrow as pa
import pytest

import temporal as tp
from adapters.delta import DeltaSink, data_files, file_writer, sink
from tests.adapters.tables.support import Delta, Writer, held, inserts, retracts

pytestmark = pytest.mark.filterwarnings("error::temporal.TemporalWarning")


@pytest.fixture
def delta(tmp_path):
    return Delta(tmp_path / "out")


def test_a_batch_is_one_commit_that_rewrites_only_the_files_around_its_deletions(delta, monkeypatch):
    monkeypatch.setattr(data_files, "FILE_ROWS", 100)
    monkeypatch.setattr(file_writer, "FILE_ROWS", 100)
    numbers, read = pa.array(range(2000)), []
    writer = Writer(delta.sink()).send(inserts(numbers, v=numbers))
    before, reading = delta.table, data_files.DataFiles._read
    monkeypatch.setattr(data_files.DataFiles, "_read", lambda *given: read.append(1) or reading(*given))
    writer.send(retracts(5, v=[5]), retracts(1999, v=[1999]), inserts(2000, v=[0]))
    assert (len(read), delta.table.version()) == (2, before.version() + 1)
    assert len(set(before.file_uris()) - set(delta.table.file_uris())) == 2
    writer.send(retracts(numbers[6:1999], v=numbers[6:1999]))
    assert held(delta, "_start") == [0, 1, 2, 2000, 3, 4]


def test_small_files_and_the_log_stay_few(delta, monkeypatch):
    monkeypatch.setattr(data_files, "SMALL_FILES", 4)
    monkeypatch.setattr(sink, "VACUUM_EVERY", 10)
    for kind in ("log", "deletedFile"):
        monkeypatch.setitem(sink.PROPERTIES, f"delta.{kind}RetentionDuration", "interval 0 seconds")
    writer = Writer(delta.sink()).send(inserts(0, v=["shown"]))
    Path(delta.url, "part-of-a-crash.parquet").touch()
    for start in range(1, 50):
        writer.send(retracts(start - 1, v=["shown"]), inserts(start - 1, v=["final"]), inserts(start, v=["shown"]))
    assert len(list(Path(delta.url).glob("*.parquet"))) == len(delta.table.file_uris()) < 8
    assert len(list(Path(delta.url, "_delta_log").iterdir())) < 20
    Writer(delta.sink(), 50).send(retracts(49, v=["shown"]))
    assert held(delta, "v") == ["final"] * 49


@pytest.mark.parametrize("zone", [None, "UTC"])
def test_other_programs_can_filter_and_compact_the_table(delta, zone):
    times = pa.array([dt.datetime(2024, 1, 1, microsecond=n) for n in (1, 1500, 1999)], pa.timestamp("us", zone))
    writer = Writer(delta.sink()).send(inserts(times[:1], v=[0])).send(inserts(times[1:], v=[1, 2]))
    assert delta.table.to_pyarrow_table(filters=[("_start", ">", times[1].as_py())])["v"].to_pylist() == [2]
    assert delta.table.to_pyarrow_table(filters=[("v", "=", 1)])["v"].to_pylist() == [1]
    delta.table.optimize.compact()
    writer.send(retracts(times[2:], v=[2])).send(retracts(times[:1], v=[0]))
    assert held(delta, "v") == [1]


def test_a_compaction_in_the_middle_of_a_batch_loses_nothing(delta, monkeypatch):
    writer = Writer(delta.sink()).send(inserts(v=[1])).send(inserts(v=[2]))
    rewrite = data_files.DataFiles.rewrite
    monkeypatch.setattr(data_files.DataFiles, "rewrite", lambda *a: delta.table.optimize.compact() and rewrite(*a))
    with pytest.warns(tp.TemporalWarning, match="Trying again"):
        writer.send(retracts(v=[1]))
    assert held(delta, "v") == [2]


def test_a_restore_is_noticed(delta):
    Writer(delta.sink()).send(inserts(v=[1])).send(inserts(v=[2]))
    delta.table.restore(1)
    with pytest.raises(tp.DataError, match="restored"):
        Writer(delta.sink(), 2)


def test_deletion_vectors_are_refused(delta):
    Writer(delta.sink()).send(inserts(v=[1]))
    delta.table.alter.add_feature(deltalake.TableFeatures.DeletionVectors, True)
    with pytest.raises(tp.DataError, match="deletion vectors"):
        Writer(delta.sink(), 1)


def test_a_folder_with_other_files_is_not_taken(tmp_path):
    Writer(DeltaSink(tmp_path))
    (tmp_path / "notes.txt").touch()
    for path in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(tp.DataError, match="there already"):
            Writer(DeltaSink(path))


def test_a_url_is_not_a_folder_and_its_password_is_not_shown(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    unknown = DeltaSink("nosuchscheme://me:hunter2@bucket/out?signature=hunter2")
    with pytest.raises(tp.DataError, match="nosuchscheme://bucket/out") as raised:
        Writer(unknown)
    assert "hunter2" not in f"{raised.value} {unknown}"
    assert not list(tmp_path.iterdir())
