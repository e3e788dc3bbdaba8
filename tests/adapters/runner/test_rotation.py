"""Whatever happens to the files of a log or a folder, each row is read once."""

import gzip
import json
import os
import random
import shutil
import time
from pathlib import Path

import pyarrow as pa
import pytest

import temporal as tp
from adapters import files
from adapters.runner import Folder, GrowingFile, folder, listing
from adapters.runner.ports import Until
from temporal import hosting

SOURCE = hosting.declarations(tp.points("a", time="t"))["a"]
LOG = Path("in/log.csv")


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()


class Reader:
    """Drives a feed as the runner does."""

    def __init__(self, kind, position=None, **options):
        self._make = lambda: Folder("in", **options) if kind is Folder else GrowingFile(LOG, **options)
        self.times, self.letters, self.feed = [], [], self._make()
        self.feed.open(position, SOURCE)

    def restart(self):
        position = json.loads(json.dumps(self.feed.position()))
        self.feed.close()
        self.feed = self._make()
        self.feed.open(position, SOURCE)
        return self

    def poll(self, until=Until.IDLE):
        if delivery := self.feed.poll(until):
            self.times += delivery.rows["t"].to_pylist() if delivery.rows else []
            self.letters += delivery.unreadable
        return delivery

    def drain(self, until=Until.IDLE):
        while self.poll(until) or not self.feed.is_caught_up:
            pass
        return self.times


@pytest.fixture
def reader():
    made = []
    yield lambda *arguments, **options: made.append(Reader(*arguments, **options)) or made[-1]
    for each in made:
        each.feed.close()


def write(path, *times):
    """Appends, under a header if the file is new or empty."""
    with Path(path).open("a") as file:
        file.write(("" if file.tell() else "t\n") + "".join(f"{t}\n" for t in times))


def compress(path):
    Path(f"{path}.gz").write_bytes(gzip.compress(Path(path).read_bytes()))
    Path(path).unlink()


def copy_to_another_disk():
    shutil.copytree("in", "copy", copy_function=shutil.copyfile)
    shutil.rmtree("in")
    Path("copy").rename("in")


def rotate(count, name, *, copies, plain):
    """As logrotate does for the `count`th time. The `plain` newest files stay uncompressed."""
    is_dated = name.endswith("{:02}")
    for number in () if is_dated else range(count - 1, 0, -1):
        for suffix in ("", ".gz"):
            if (path := Path(name.format(number) + suffix)).exists():
                path.rename(name.format(number + 1) + suffix)
    (shutil.copyfile if copies else os.rename)(LOG, name.format(count if is_dated else 1))
    LOG.write_bytes(b"")
    if (path := Path(name.format(count - plain if is_dated else plain + 1))).exists():
        compress(path)


@pytest.mark.parametrize("kind", [Folder, GrowingFile])
@pytest.mark.parametrize("seed", range(20))
def test_a_log_is_read_once_through_any_rotations_stops_and_moves(reader, kind, seed):
    draw, written, rotations = random.Random(seed), 0, 0
    name = draw.choice(["in/log.csv.{}", "in/log.{}.csv", "in/log.csv-202401{:02}"])
    style = {"copies": draw.random() < 0.5, "plain": draw.choice([0, 1, 99])}
    write(LOG)
    log = reader(kind, batch_size=draw.choice([2, 1000]))
    for action in draw.choices(["write", "rotate", "poll", "drain", "restart", "move"], [8, 4, 3, 2, 2, 1], k=40):
        if action == "write":
            write(LOG, *range(written, written := written + draw.choice([1, 2, 15])))
        elif action == "rotate":
            rotate(rotations := rotations + 1, name, **style)
        elif action == "move":
            copy_to_another_disk()
            log.restart()
        else:
            getattr(log, action)()
    times = log.restart().drain(Until.END)
    assert (times if kind is GrowingFile else sorted(times), log.letters) == (list(range(written)), [])
    assert log.feed.lag() == {"bytes": 0, "files": 0}


@pytest.mark.parametrize("name", ["log.csv.{}", "log.{}.csv"])
def test_a_folders_rotated_logs_are_read_oldest_first(reader, name):
    for t, path in enumerate([name.format(10), name.format(2), name.format(1), "log.csv", "m.1.csv", "m.2.csv"]):
        write(f"in/{path}", t)
    assert reader(Folder).drain() == list(range(6))


def test_a_replacement_of_the_same_size_and_time_is_read(reader):
    write(LOG, 1)
    inbox, before = reader(Folder), LOG.stat()
    inbox.drain()
    time.sleep(0.02)  # a tick of the file system's clock
    LOG.write_text("t\n2\n")
    os.utime(LOG, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert inbox.drain() == [1, 2]


def test_files_with_equal_content_are_each_read(reader):
    write("in/a.csv", 1), write("in/b.csv", 1)
    os.utime("in/a.csv", (1, 1))
    inbox = reader(Folder)
    assert inbox.drain() == [1, 1]
    Path("in/a.csv").unlink()
    write("in/c.csv", 1)
    assert inbox.restart().drain() == [1, 1, 1]
    copy_to_another_disk()
    assert inbox.restart().drain() == [1, 1, 1]


def test_a_file_that_was_away_touched_or_compressed_beside_itself_is_not_read_again(reader):
    write(LOG, 1)
    inbox = reader(Folder)
    inbox.drain()
    LOG.rename("away")
    inbox.restart().drain()
    shutil.copyfile("away", LOG)
    inbox.restart().drain()
    os.utime(LOG, (1, 1))
    Path("in/log.csv.gz").write_bytes(gzip.compress(LOG.read_bytes()))
    assert (inbox.restart().drain(), inbox.letters) == ([1], [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_the_rest_of_a_line_that_was_read_unfinished_is_a_dead_letter(reader, encoding):
    inbox = reader(Folder)
    for text in ("\ufefft\n1\n2", "\n3", "45\n6\nx\n"):
        with LOG.open("ab") as file:
            file.write(text.encode(encoding))
        inbox.restart().drain()
    assert inbox.times == [1, 2, 3, 6]
    assert [each.text.replace("\0", "") for each in inbox.letters] == ["45", "x"]


@pytest.mark.parametrize("name", ["a.parquet", "a.csv.gz"])
def test_a_file_whose_upload_stalled_is_read_once_it_is_whole(reader, name):
    files.write(pa.table({"t": [1, 2]}), name)
    inbox, content = reader(Folder), Path(name).read_bytes()
    for length in (len(content) - 9, len(content)):
        Path("in", name).write_bytes(content[:length])
        inbox.restart().drain()
    assert (inbox.times, len(inbox.letters)) == ([1, 2], 1)


def test_a_file_that_goes_in_the_middle_is_reported_and_taken_up_if_it_returns(reader):
    write(LOG, 1, 2, 3)
    inbox = reader(Folder, batch_size=2)
    inbox.poll()
    LOG.rename("away")
    assert inbox.restart().drain() == inbox.restart().drain() == [1, 2]
    assert [each.place for each in inbox.letters] == [f"{LOG}, from row 3 on"]
    Path("away").rename(LOG)
    assert inbox.drain() == [1, 2, 3]


def test_a_file_is_waited_for_until_it_is_still_but_not_for_ever(reader, monkeypatch):
    now = [0]
    monkeypatch.setattr(listing, "STILL_SECONDS", 100)
    monkeypatch.setattr(folder, "_PATIENCE_SECONDS", 250)
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    write("in/a.csv", 1), write("in/b.csv", 9)
    inbox = reader(Folder)
    for now[0] in (0, 101, 202):
        write("in/a.csv", 2)
        assert (inbox.poll(), inbox.feed.is_caught_up) == (None, False)
    assert inbox.feed.lag() == {"bytes": 14, "files": 2}
    now[0] = 303
    write("in/a.csv", 3)
    with pytest.warns(tp.TemporalWarning, match="keeps changing"):
        assert inbox.drain() == [9]
    assert (inbox.poll(Until.END), inbox.feed.is_caught_up) == (None, False)
    now[0] = 404
    assert inbox.drain(Until.END) == [9, 1, 2, 2, 2, 3]


def test_an_idle_poll_does_not_grow_with_the_files_and_yet_finds_any_change(reader, monkeypatch):
    for number in range(150):
        Path(f"in/{number}").mkdir()
        write(f"in/{number}/a.csv", number)
    inbox, calls, stat = reader(Folder), [], os.stat
    inbox.drain()
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", lambda *arguments, **options: calls.append(1) or stat(*arguments, **options))
        patch.delattr(os, "scandir")
        assert inbox.poll() is None
    assert len(calls) < 70
    write("in/3/a.csv", 150)
    for _ in range(10):
        inbox.drain()
    assert inbox.times == list(range(151))


def test_a_folders_position_of_format_1_opens(reader):
    write("in/a.csv", 1), write("in/b.csv", 2, 3), write("in/c.csv", 4), write("in/d.csv", 5, 6)
    done = {"a.csv": 4, "c.csv": 3, "gone.csv": 4}
    inbox = reader(Folder, {"done": done, "current": {"name": "d.csv", "size": 6, "rows": 1}, "types": None})
    assert inbox.restart().drain() == [2, 3, 6]
    write("in/a.csv", 7), write("in/gone.csv", 8)
    assert inbox.restart().drain() == [2, 3, 6, 7, 8]
    assert [each.place for each in inbox.letters] == ["in/c.csv"]


def test_a_logs_position_of_format_1_follows_a_rotation(reader):
    write(LOG, 0)
    rotate(1, "in/log.csv.{}", copies=False, plain=9)
    write(LOG, 1)
    first = reader(GrowingFile)
    first.drain()
    position = {key: first.feed.position()[key] for key in ("offset", "line", "checksum", "header", "delimiter")}
    for count in (2, 3):
        write(LOG, count)
        rotate(count, "in/log.csv.{}", copies=False, plain=9)
    write(LOG, 4)
    assert reader(GrowingFile, position).drain() == [2, 3, 4]


def test_a_writer_may_go_on_in_the_renamed_file_and_the_new_one_has_its_own_header(reader):
    write(LOG, 1)
    log = reader(GrowingFile)
    log.drain()
    LOG.rename("elsewhere")
    LOG.touch()
    log.drain()
    with Path("elsewhere").open("a") as file:
        file.write("2")
    LOG.write_text("v;t\n9;3\n")
    assert log.feed.lag()["bytes"] >= 8
    assert (log.drain(), log.letters) == ([1, 2, 3], [])


def test_rows_that_were_read_between_the_copy_and_the_truncation_are_not_read_again(reader):
    write(LOG, 1, 2)
    log = reader(GrowingFile)
    shutil.copyfile(LOG, "copy")
    write(LOG, 3)
    log.drain()
    Path("copy").rename("in/log.csv.1")
    LOG.write_bytes(bytes(8) + b"t\n4\n")  # its writer keeps its offset
    assert (log.drain(), log.letters) == ([1, 2, 3, 4], [])


def test_backups_neighbours_and_a_file_that_is_saved_anew_are_no_rotation(reader):
    write(LOG, 1), write("in/log.csv.7", 99)
    log = reader(GrowingFile)
    log.drain()
    shutil.copyfile(LOG, "in/log.csv.20240101")
    write("in/log-errors.csv", 98), write("draft", 1, 2)
    Path("draft").replace(LOG)
    assert log.drain() == [1, 2]
    LOG.rename("in/log.csv.1")
    write(LOG, 3)
    assert (log.drain(), log.letters) == ([1, 2, 3], [])


def test_a_log_whose_end_is_nowhere_goes_on_with_a_dead_letter(reader):
    write(LOG, 1)
    log = reader(GrowingFile)
    log.drain()
    LOG.write_text("t\n2\n")
    assert log.restart().drain() == log.restart().drain() == [1, 2]
    assert [each.place for each in log.letters] == [f"{LOG}, after byte 4"]


def test_a_log_that_is_seen_empty_while_it_is_written_again_is_read_once(reader):
    write(LOG, 1)
    log = reader(GrowingFile)
    log.drain()
    LOG.write_text("")
    log.drain()
    write(LOG, 1, 2)
    assert (log.drain(), log.letters) == ([1, 2], [])


def test_an_edited_log_is_not_read_again(reader):
    write(LOG, *range(20))
    log = reader(GrowingFile)
    log.drain()
    LOG.write_text(LOG.read_text().replace("15\n", ""))
    with pytest.raises(tp.DataError, match="edited"):
        log.restart().drain()
