import errno
import os
import threading
import zipfile
from datetime import UTC, datetime

import pyarrow as pa
import pytest

import temporal as tp
from adapters import files
from adapters.runner import FileSink, GrowingFile, Runner, Summary
from temporal import agg
from tests.adapters.runner.support import CLICKS, TOTALS, append, clicks, lines, multiset

pytestmark = pytest.mark.filterwarnings("ignore::temporal.TemporalWarning")


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def runner(query=TOTALS, output="out.jsonl", **options):
    return Runner(query, GrowingFile("in.jsonl", batch_size=25), FileSink(output), "state", **options)


@pytest.mark.parametrize("emit", ["final", "speculative", "eager"])
@pytest.mark.parametrize("output", ["out.jsonl", "out.csv", "out.csv.gz", "out.parquet", "out.arrow"])
def test_runs_that_take_up_from_each_other_give_the_whole_answer(tmp_path, output, emit):
    for first in (0, 100, 200):
        append(tmp_path / "in.jsonl", clicks(100, first))
        summary = runner(output=output, emit=emit).run("end" if first == 200 else "idle")
    expected = tp.evaluate(TOTALS, clicks(300))
    assert multiset(tp.history(files.read(output))) == multiset(expected)
    assert (summary.read, summary.rejected) == (300, 0)
    assert summary.written == len(expected) or emit != "final"


def test_stopping_flushes_no_window(tmp_path):
    append(tmp_path / "in.jsonl", clicks(100))
    runner().run("idle")
    cti = max(row["t"] for row in clicks(100)) - 5
    assert multiset(lines(tmp_path / "out.jsonl")) == multiset(tp.evaluate(TOTALS, clicks(100), until=cti))


def test_a_run_that_ended_can_be_repeated_but_takes_no_more(tmp_path):
    append(tmp_path / "in.jsonl", clicks(50))
    summary, output = runner().run("end"), (tmp_path / "out.jsonl").read_bytes()
    assert runner().run("end") == summary
    append(tmp_path / "in.jsonl", clicks(1, 50))
    with pytest.raises(tp.DataError, match="ran to its end"):
        runner().run("end")
    assert (tmp_path / "out.jsonl").read_bytes() == output


def test_what_the_query_does_not_take_goes_to_the_dead_letters_once(tmp_path):
    append(tmp_path / "in.jsonl", clicks(50))
    with (tmp_path / "in.jsonl").open("a") as file:
        file.write('{"t": 1, "user": "late", "v": 1}\n{"t": 50, oops\n{"user": "timeless"}\n{"t": "soon"}\n')
    append(tmp_path / "in.jsonl", clicks(50, 50))
    with pytest.warns(tp.TemporalWarning, match="dead_letters.jsonl"):
        runner().run("idle")
    assert runner().run("end") == Summary(104, 4, len(tp.evaluate(TOTALS, clicks(100))))

    letters = lines(tmp_path / "state" / "dead_letters.jsonl")
    assert [(each["reason"], each.get("place"), each.get("text") or each["row"]["user"]) for each in letters] == [
        ("unreadable", "in.jsonl, line 52", '{"t": 50, oops'),
        ("unreadable", "in.jsonl, line 54", '{"t": "soon"}'),
        ("late", None, "late"),
        ("invalid", None, "timeless"),
    ]
    assert all(each["detail"] and each["source"] == "clicks" for each in letters)


def test_a_row_that_the_engine_refuses_does_not_stop_it(tmp_path):
    query = tp.intervals("a", start="s", end="e").window(tp.Tumbling(1)).aggregate(n=agg.count())
    append(tmp_path / "in.jsonl", [{"s": 0, "e": 2}, {"s": 0, "e": 10**12}, {"s": 1, "e": 2}])
    assert runner(query, dead_letters="bad.jsonl").run("end") == Summary(3, 1, 2)
    assert "windows" in lines(tmp_path / "bad.jsonl")[0]["detail"]


@pytest.mark.parametrize(
    ("query", "error"),
    [
        (tp.points("a", time="t", lateness=0, late="error"), tp.LateError),
        (tp.points("a", time="tt"), tp.DataError),
        (CLICKS.select("vv"), tp.QueryError),
        (CLICKS.select(x=tp.call(lambda v: v / 0, "v")), tp.ModuleError),
    ],
)
def test_an_error_in_the_query_ends_the_run_and_rejects_nothing(tmp_path, query, error):
    append(tmp_path / "in.jsonl", clicks(100))
    with pytest.raises(error):
        runner(query, every="1h").run("end")
    assert not lines(tmp_path / "state" / "dead_letters.jsonl")


def test_two_feeds_and_a_table(tmp_path):
    users, names = tp.points("users", time="t", lateness=5), [{"user": f"u{n}", "name": n} for n in range(3)]
    query = CLICKS.band_join(users, on="user", after=2).join(tp.table("names"), on="user")
    for first in (0, 60):
        append(tmp_path / "a.jsonl", clicks(60, first))
        append(tmp_path / "b.jsonl", clicks(60, first))
        inputs = {"clicks": GrowingFile("a.jsonl", batch_size=7), "users": GrowingFile("b.jsonl"), "names": names}
        Runner(query, inputs, FileSink("out.jsonl"), "state").run("end" if first else "idle")
    expected = tp.evaluate(query, {"clicks": clicks(120), "users": clicks(120), "names": names})
    assert multiset(lines(tmp_path / "out.jsonl")) == multiset(expected)


def test_nothing_is_read_while_the_sink_is_busy_and_no_second_runner_starts(tmp_path):
    append(tmp_path / "in.jsonl", clicks(1000))
    is_busy, may_go_on = threading.Event(), threading.Event()
    feed = GrowingFile("in.jsonl", batch_size=25)
    first = Runner(CLICKS, feed, lambda _: (is_busy.set(), may_go_on.wait()), "state", every=0)
    thread = threading.Thread(target=first.run)
    thread.start()
    try:
        assert is_busy.wait(120)
        with pytest.raises(tp.TemporalError, match="Another runner"):
            runner(CLICKS).run("idle")
    finally:
        first.stop()
        may_go_on.set()
        thread.join()
    assert first.summary == Summary(25, 0, 25)


def test_a_silent_source_follows_the_wall_clock(tmp_path):
    query = tp.points("a", time="t", unit="s", lateness="1s").window(tp.Tumbling("10s")).aggregate(n=agg.count())
    append(tmp_path / "in.jsonl", [{"t": 1000}])
    output = []

    def sink(changes):
        output.extend(change for change in changes if isinstance(change, tp.Insert))
        if output:
            live.stop()

    live = Runner(query, GrowingFile("in.jsonl"), sink, "state", heartbeat="1ms")
    live.run()
    assert [each.start for each in output] == [datetime.fromtimestamp(1000, UTC)]


@pytest.mark.parametrize("failing_call", range(1, 13))
def test_a_full_disk_leaves_the_last_checkpoint_usable(tmp_path, monkeypatch, failing_call):
    """From some write on, only half of what was to be written gets there."""
    append(tmp_path / "in.jsonl", [*clicks(60), {"t": 0}, *clicks(90, 60)])
    calls, fsync = [], os.fsync

    def filling_up(descriptor):
        calls.append(descriptor)
        if len(calls) < failing_call:
            return fsync(descriptor)
        os.ftruncate(descriptor, os.fstat(descriptor).st_size - 20)
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", filling_up)
        with pytest.raises(OSError, match="No space"):
            runner(every=0).run("end")
    assert runner().run("end").rejected == len(lines(tmp_path / "state" / "dead_letters.jsonl")) == 1
    assert multiset(lines(tmp_path / "out.jsonl")) == multiset(tp.evaluate(TOTALS, clicks(150)))
    assert not list((tmp_path / "state").glob("*.tmp"))


def newer(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("manifest.json", '{"version": 3}')


def flipped(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("name", "harm", "message"),
    [
        ("state/checkpoint.zip", lambda path: path.write_bytes(path.read_bytes()[:100]), "damaged"),
        ("state/checkpoint.zip", flipped, "damaged"),
        ("state/checkpoint.zip", newer, "Upgrade"),
        ("state/checkpoint.zip", lambda path: path.unlink(), "there already"),
        ("out.jsonl", lambda path: append(path, [{}]), "not the file"),
        ("in.jsonl", lambda path: path.write_text(path.read_text().replace("u1", "u2")), "edited"),
        ("in.jsonl", lambda path: os.truncate(path, 1000), "cut short"),
    ],
)
def test_it_refuses_to_go_on_from_what_has_been_harmed(tmp_path, name, harm, message):
    append(tmp_path / "in.jsonl", clicks(100))
    runner().run("idle")
    harm(tmp_path / name)
    output = lines(tmp_path / "out.jsonl")
    with pytest.raises(tp.TemporalError, match=message):
        runner().run("end")
    assert lines(tmp_path / "out.jsonl") == output


@pytest.mark.parametrize("changed", [{"query": CLICKS}, {"emit": "eager"}, {"query": tp.points("other", time="t")}])
def test_a_changed_query_is_refused(tmp_path, changed):
    append(tmp_path / "in.jsonl", clicks(100))
    runner().run("idle")
    with pytest.raises(tp.SnapshotError):
        runner(**changed).run("end")


def test_data_that_cannot_be_read_again_is_refused():
    with pytest.raises(tp.QueryError, match="read again"):
        Runner(CLICKS, pa.table({"t": [1]}), print, "state")
