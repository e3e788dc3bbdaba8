import random
from pathlib import Path

import pyarrow as pa
import pytest

import temporal as tp
from adapters import files
from adapters.runner import Backfill, FileSink, GrowingFile, Runner
from temporal import agg
from tests.adapters.runner.support import CLICKS, TOTALS, append, clicks, lines, multiset

pytestmark = pytest.mark.filterwarnings("ignore::temporal.TemporalWarning")


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


LIVE = Path("live.jsonl")
SESSIONS = CLICKS.group_by("user", "v").window(tp.Session(12)).aggregate(n=agg.count())


def lake(rows):
    Path("lake").mkdir()
    for user in ("u0", "u1"):
        append(Path(f"lake/{user}.jsonl"), [row for row in rows if row["user"] == user])


@pytest.mark.parametrize("emit", ["final", "eager"])
@pytest.mark.parametrize("query", [TOTALS, SESSIONS, CLICKS])
def test_history_and_feed_overlap_with_no_gap_and_no_double_count(query, emit):
    lake(random.Random(1).sample(clicks(200), 200))
    append(LIVE, clicks(150, 150))
    output = []

    def sink(changes):
        output.extend(changes)
        runner.stop()

    while tp.Cti(None) not in output:
        feed = Backfill(files.read("lake", batch_size=30), then=GrowingFile(LIVE, batch_size=40), at=173)
        runner = Runner(query, feed, sink, "state", emit=emit, every=0)
        summary = runner.run("end")
    assert multiset(tp.history(output)) == multiset(tp.evaluate(query, clicks(300)))
    assert summary.rejected == 0


def test_the_feed_alone_goes_on_once_the_history_is_read():
    append(LIVE, clicks(20, 50))
    Runner(TOTALS, Backfill(clicks(120), GrowingFile(LIVE), at=100), FileSink("out.jsonl"), "state").run("idle")
    append(LIVE, [*clicks(130, 70), {"t": 120, "user": "late", "v": 0}])
    assert Runner(TOTALS, GrowingFile(LIVE), FileSink("out.jsonl"), "state").run("end").rejected == 1
    assert multiset(lines(Path("out.jsonl"))) == multiset(tp.evaluate(TOTALS, clicks(200)))


def test_times_as_text_and_a_row_without_one():
    Path("old.csv").write_text("t,v\n2024-01-02 10:00,1\n,8\n2024-01-01 10:00,2\n2024-01-02 13:00,4\n")
    Path("new.csv").write_text("t,v\n2024-01-02 10:00,1\n2024-01-02 13:00,4\n")
    query = tp.points("a", time="t", lateness="1m").window(tp.Tumbling("1d")).aggregate(v=agg.sum("v"))
    feed = Backfill("old.csv", GrowingFile("new.csv"), at="2024-01-02 12:00")
    assert Runner(query, feed, FileSink("out.jsonl"), "state").run("end").rejected == 1
    assert [row["v"] for row in lines(Path("out.jsonl"))] == [2, 5]


def test_a_live_retraction_finds_an_event_of_the_history():
    log = [{"_kind": "insert", "_start": 1, "_end": None, "_new_end": None, "v": 1}]
    append(LIVE, [*log, log[0] | {"_kind": "retract", "_new_end": 30}])
    feed = Backfill(pa.Table.from_pylist(log), GrowingFile(LIVE), at=10)
    Runner(tp.changes("a"), feed, FileSink("out.jsonl"), "state").run("end")
    assert lines(Path("out.jsonl")) == [{"_start": 1, "_end": 30, "v": 1}]


def test_a_history_that_changes_halfway_is_refused():
    LIVE.touch()

    def run(rows):
        feed = Backfill([pa.Table.from_pylist(rows[:50]), pa.Table.from_pylist(rows[50:])], GrowingFile(LIVE), at=100)
        runner = Runner(CLICKS, feed, lambda changes: runner.stop(), "state", every=0)
        runner.run("idle")

    run(clicks(100))
    with pytest.raises(tp.SnapshotError, match="has changed"):
        run(clicks(100)[::-1])
