"""Whose table it is, and which batches it has had."""

import contextlib

import pytest

import temporal as tp
from adapters.runner import GrowingFile, Runner
from adapters.runner.batch_sinks import NumberedChanges
from temporal import agg, col
from tests.adapters.runner.support import CLICKS, append, clicks, multiset
from tests.adapters.tables.support import Writer, held, inserts, progress, retracts

SESSIONS = CLICKS.group_by("user").window(tp.Session(2)).aggregate(n=agg.count(), total=agg.sum("v"))


@pytest.mark.parametrize("emit", ["final", "eager", "speculative"])
def test_a_runner_keeps_the_table_equal_to_the_history(target, tmp_path, emit):
    rows = clicks(100) + [row | {"v": row["v"] + 0.5} for row in clicks(100, 100)]
    for first, until in ((0, "idle"), (100, "end")):
        append(tmp_path / "in.jsonl", rows[first : first + 100])
        feed = GrowingFile(tmp_path / "in.jsonl", batch_size=17)
        Runner(SESSIONS, feed, target.sink(), tmp_path / "state", emit=emit, every=0).run(until)
    assert multiset(target.rows()) == multiset(tp.evaluate(SESSIONS, rows))


def test_a_query_without_results_leaves_an_empty_table(target, tmp_path):
    append(tmp_path / "in.jsonl", clicks(20))
    Runner(SESSIONS.where(col("n") < 0), GrowingFile(tmp_path / "in.jsonl"), target.sink(), tmp_path / "state").run(
        "end"
    )
    assert target.rows() == []


def test_the_last_batch_again_changes_nothing(target):
    Writer(target.sink()).send(progress(0)).send(inserts(v=[1, 1])).send(retracts(v=[1]))
    restarted = Writer(target.sink(), 2)
    restarted.sink.apply(NumberedChanges(retracts(v=[1]), 3))
    restarted.sequence = 3
    restarted.send(progress(1)).send(inserts(v=[2]))
    assert held(target, "v") == [1, 2]


def test_a_commit_whose_answer_was_lost_is_not_made_twice(target, monkeypatch):
    writer = Writer(target.sink()).send(inserts(v=[1]))
    transaction, losses = writer.sink._transaction, [ConnectionError()]

    @contextlib.contextmanager
    def unanswered():
        with transaction() as receipt:
            yield receipt
        if losses:
            raise losses.pop()

    monkeypatch.setattr(writer.sink, "_transaction", unanswered)
    monkeypatch.setattr(writer.sink, "_failure", lambda *_: ("no answer", True))
    with pytest.warns(tp.TemporalWarning, match="Trying again"):
        writer.send(inserts(v=[2]))
    assert held(target, "v") == [1, 2]


def test_a_table_that_is_not_ours_is_left_alone(target):
    target.make_foreign()
    with pytest.raises(tp.DataError, match="there already, and no checkpoint"):
        Writer(target.sink(allow_gap=True))
    assert target.rows() == [{"_start": 1}]


def test_of_two_runners_the_first_to_write_has_the_table(target):
    first, second = Writer(target.sink()), Writer(target.sink(), writer="them")
    first.send(inserts(v=[1]))
    with pytest.raises(tp.DataError, match="another checkpoint"):
        second.send(inserts(v=[2]))
    target.drop()
    Writer(target.sink(), writer="them").send(inserts(v=[3]))
    assert held(target, "v") == [3]


def test_a_copy_of_the_checkpoint_cannot_write_too(target):
    first = Writer(target.sink()).send(inserts(v=[1]))
    twin = Writer(target.sink(), 1)
    first.send(inserts(v=[2]))
    for attempt in (
        lambda: twin.send(inserts(v=[3])),
        lambda: Writer(target.sink(), 1).check(inserts(v=[3])),
        lambda: Writer(target.sink(), 0),
    ):
        with pytest.raises(tp.DataError, match="later results"):
            attempt()
    assert held(target, "v") == [1, 2]


@pytest.mark.parametrize(("loss", "words"), [("drop", "not there"), ("empty", "emptied")])
def test_a_table_that_lost_its_rows_stops_the_runner_unless_that_is_allowed(target, loss, words):
    running = Writer(target.sink()).send(inserts(v=[1]))
    getattr(target, loss)()
    for attempt in (lambda: running.send(inserts(v=[2])), lambda: Writer(target.sink(), 1)):
        with pytest.raises(tp.DataError, match=f"{words}.*allow_gap"):
            attempt()
    with pytest.warns(tp.TemporalWarning, match="lacked 1 "):
        Writer(target.sink(allow_gap=True), 1).send(retracts(v=[1]), inserts(v=[2]))
    Writer(target.sink(), 2).send(inserts(v=[3]))
    assert held(target, "v") == [2, 3]


def test_a_table_from_a_backup_is_noticed(target):
    Writer(target.sink()).send(inserts(v=[1]))
    with pytest.raises(tp.DataError, match="restored"):
        Writer(target.sink(), 2)


def test_old_rows_may_be_deleted(target):
    Writer(target.sink()).send(inserts(1, v=[1]), inserts(2, v=[2]))
    target.table.delete("_start < 2") if target.kind == "delta" else target.run("DELETE FROM results WHERE _start < 2")
    Writer(target.sink(), 1).send(retracts(2, v=[2]), inserts(2, v=[3]))
    assert held(target, "v") == [3]


def test_an_edit_keeps_final_rows_and_replaces_those_that_were_only_shown(target, tmp_path):
    windows = CLICKS.window(tp.Tumbling(10))
    old, new = windows.aggregate(n=agg.count()), windows.aggregate(n=agg.count(), top=agg.max("v"))
    for query, times, until in ((old, (1, 12, 21), "idle"), (new, (19, 35), "end")):
        append(tmp_path / "in.jsonl", [{"t": t, "v": t} for t in times])
        feed = GrowingFile(tmp_path / "in.jsonl")
        Runner(query, feed, target.sink(), tmp_path / "state", emit="eager", evolve=True).run(until)
    assert held(target, "_start", "n", "top") == [(0, 1, None), (10, 2, None), (20, 1, None), (30, 1, 35)]
