"""What each kind of edit needs, and what it gives."""

import lzma

import pytest

import temporal as tp
from temporal import Cti, Insert, Retract, agg, col
from temporal.runtime.durable import DurableEngine
from tests.stored.queries import HERE, QUERIES, halves
from tests.temporal.support import CHANGES, POINTS, at, counted, quiet, refused, rows, started, state

EDGES = tp.edges("s", time="t", by="k")
NAMED = tp.changes("s", id="id")
BY_KEY = counted(POINTS.group_by("k"))


def double(v: int) -> int:
    return 2 * v


def edited(engine, stream, emit="final", **options):
    restored, query = started(stream, emit)
    restored.restore(engine.snapshot(), **options)
    return restored, query


def after(stream, *pushes, emit="final"):
    """An engine whose output so far has been read."""
    engine, query = started(stream, emit)
    for data in pushes:
        engine.push("s", data)
    query.read()
    return engine


def finished(engine, query, *pushes):
    for data in pushes:
        engine.push("s", data)
    engine.finish()
    return sorted(rows(tp.history(query.read())), key=repr)


@quiet
def test_more_lateness_does_not_take_the_cti_back():
    engine = after(counted(tp.points("s", time="t", lateness=1)), at(1, 12))
    engine, query = edited(engine, counted(tp.points("s", time="t", lateness=50, max_jump=100, invalid="error")))
    assert finished(engine, query, at(5, 40, 13)) == [(10, 20, 2), (40, 50, 1)]
    assert engine.stats()["sources"]["s"]["late"] == 1


def test_rows_that_max_jump_held_count_once_it_is_removed():
    engine = after(counted(tp.points("s", time="t", max_jump=5)), at(1, 50))
    assert finished(*edited(engine, counted(POINTS)), at(2)) == [(0, 10, 2), (50, 60, 1)]


def test_shown_results_are_taken_back_in_their_own_columns_and_cut_at_the_cti():
    engine, _ = started(EDGES.select("v"), "eager")
    engine.push("s", [*at(2, k="a", v=1), Cti(6)])
    with refused(tp.SnapshotError, "its columns were ['v'] and are now ['w']", "evolve=True"):
        edited(engine, EDGES.select(w=col("v") * 10), "eager")
    engine, _ = edited(engine, EDGES.select(w=col("v") * 10), "eager", evolve=True)
    engine, query = edited(engine, EDGES.select(w=col("v") * 10), "eager")
    engine.push("s", at(8, k="a", v=2))
    assert list(query.read()) == [Insert(2, None, {"v": 1}), Cti(6), Retract(2, None, 6, {"v": 1})]
    assert list(query.read()) == [
        Insert(6, None, {"w": 10}),
        Retract(6, None, 8, {"w": 10}),
        Insert(8, None, {"w": 20}),
    ]


def test_a_sink_and_the_current_results_follow_other_columns():
    engine, restored, received = tp.Engine(), tp.Engine(), []
    engine.start(EDGES.select("v"), "eager", sink=lambda changes: None, current=True)
    engine.push("s", [*at(2, k="a", v=1), Cti(6)])
    query = restored.start(EDGES.select("k"), "eager", sink=received.append, current=True)
    restored.restore(engine.snapshot(), evolve=True)
    assert list(map(list, received)) == [[Retract(2, None, 6, {"v": 1})], [Insert(6, None, {"k": "a"})]]
    assert rows(query.current()) == [(6, None, "a")]


def test_withheld_rows_get_the_new_filter_and_formula():
    engine = after(EDGES.where(col("v") > 1).select("v"), [*at(1, k="a", v=1), *at(2, k="b", v=2), Cti(5)])
    stream = EDGES.where(col("v") < 2).select(v=col("v") + 10)
    assert finished(*edited(engine, stream)) == [(2, None, 11)]


def test_a_function_whose_code_has_changed_retracts_what_it_showed():
    def stream(factor):
        return counted(POINTS).select(n=tp.call(lambda n: n * factor, "n"))

    _, query = edited(after(stream(2), at(1), emit="eager"), stream(3), "eager")
    assert list(query.read()) == [Retract(0, 10, 0, {"n": 2}), Insert(0, 10, {"n": 3})]


def test_a_new_filter_on_a_key_can_be_removed_again():
    engine, _ = edited(after(BY_KEY, at(1, k="a")), BY_KEY.where(col("k") == "b"))
    engine, _ = edited(engine, BY_KEY.where(col("k") == "b"))
    engine.push("s", at(2, k="a"))
    assert finished(*edited(engine, BY_KEY)) == [(0, 10, "a", 2)]


def test_a_filter_that_ran_ahead_has_left_no_state_for_other_keys():
    engine = after(BY_KEY.where(col("k") == "b"), at(1, k="a"), at(2, k="b"))
    assert finished(*edited(engine, BY_KEY.where(col("k") == "b").where(col("n") > 0))) == [(0, 10, "b", 1)]
    with refused(tp.SnapshotError, "filters that run ahead", "evolve=True"):
        edited(engine, BY_KEY)


@pytest.mark.parametrize(
    ("stream", "words"),
    [
        (counted(POINTS.where(col("v") > 0)), "before operator 3, the window, the steps were none and are now"),
        (POINTS.window(tp.Tumbling(10)).aggregate(n=agg.count(), s=agg.sum("v")), "aggregates was n and is now n, s"),
        (POINTS.window(tp.Tumbling(10)).aggregate(m=agg.count()), "aggregates was n and is now m"),
    ],
)
def test_an_edit_that_mixes_says_what_it_needs(stream, words):
    with refused(tp.SnapshotError, words, "evolve=True"):
        edited(after(counted(POINTS), at(1, v=1)), stream)


@pytest.mark.parametrize("stream", [counted(POINTS, tp.Tumbling(5)), BY_KEY, counted(POINTS).where(col("nope") > 0)])
def test_a_refusal_leaves_the_engine_as_it_was(stream):
    engine, _ = started(stream)
    before = engine.snapshot()
    with pytest.raises(tp.TemporalError):
        engine.restore(after(counted(POINTS), at(1, k=1)).snapshot(), evolve=True)
    assert engine.snapshot() == before


@quiet
@pytest.mark.parametrize("declares", [False, True])
def test_an_added_aggregate_may_read_a_column_that_the_source_never_had(declares):
    old, new = (
        tp.points("s", time="t", schema=each if declares else None) for each in ({"t": int}, {"t": int, "v": int})
    )
    stream = new.window(tp.Tumbling(10)).aggregate(n=agg.count(), s=agg.sum("v"), all=agg.collect("v"))
    engine, query = edited(after(counted(old), at(1)), stream, evolve=True)
    assert finished(engine, query, at(2, 15, v=7)) == [(0, 10, 2, None, None), (10, 20, 1, 7, [7])]


def test_an_aggregate_keeps_the_partials_that_it_shared_with_a_removed_one():
    window = POINTS.window(tp.Tumbling(10))
    engine = after(window.aggregate(a=agg.median("t"), b=agg.quantile("t", 1.0)), at(1, 7))
    assert finished(*edited(engine, window.aggregate(b=agg.quantile("t", 1.0)), evolve=True), at(2)) == [(0, 10, 7.0)]


def test_a_join_has_nulls_in_a_column_that_it_did_not_store():
    joined = NAMED.join(tp.points("r", time="t"), on="k")
    engine, query = started(joined.select("k"), "eager")
    engine.push("s", [Insert(0, 9, {"id": 1, "k": 1, "v": 5})])
    engine.push("r", at(3, k=1))
    with refused(tp.SnapshotError, "it needs the columns ['v']", "evolve=True"):
        edited(engine, joined.select(k=col("v")), "eager")
    engine, query = edited(engine, joined.select(k=col("v")), "eager", evolve=True)
    changes = [Retract(0, 9, 2, {"id": 1}), Insert(1, 9, {"id": 2, "k": 1, "v": 6})]
    assert finished(engine, query, changes) == [(3, 4, 6)]


def test_a_join_has_a_key_that_it_did_not_give():
    joined = POINTS.with_duration(9).join(tp.points("r", time="t"), on="k")
    engine, _ = started(joined.select("v"))
    engine.push("s", at(1, k=7, v=5))
    engine.push("r", at(2, k=0))
    engine, query = edited(engine, joined.select(v=col("k")))
    engine.push("r", at(3, k=7))
    assert finished(engine, query) == [(3, 4, 7)]


def test_an_added_aggregate_that_orders_whole_rows_still_finds_retracted_events():
    window = NAMED.group_by("k").window(tp.Tumbling(10))
    engine = after(window.aggregate(n=agg.count()), [Insert(1, 2, {"id": n, "k": 1, "v": n}) for n in range(2)])
    engine, query = edited(engine, window.aggregate(n=agg.count(), v=agg.first("v")), evolve=True)
    assert finished(engine, query, [Retract(1, 2, 1, {"id": 0})]) == [(0, 10, 1, 1, None)]


def test_earlier_steps_serve_their_events_and_then_go():
    def total(stream):
        return stream.window(tp.Snapshot()).aggregate(s=agg.sum("v"))

    passed, held_back = {"v": 1}, {"v": 0}
    old = CHANGES.where(col("v") > 0).with_columns(v=tp.call(double, "v"))
    engine = after(total(old), [Insert(0, None, passed), Insert(0, None, held_back)])
    engine, query = edited(engine, total(CHANGES), evolve=True)
    engine.push("s", [Insert(0, 2, passed), Retract(0, None, 4, passed), Retract(0, None, 6, held_back), Cti(7)])
    assert sorted(rows(tp.history(query.read()))) == [(0, 2, 3), (2, 4, 2)]
    engine.push("s", [Insert(8, None, passed)])
    assert state(engine) == state(after(total(CHANGES), [Cti(7), Insert(8, None, passed)]))


def test_a_lost_function_is_named_if_its_events_can_still_be_retracted():
    engine = after(counted(CHANGES.where(tp.call(lambda v: v, "v") > 0)), [Insert(0, 5, {"v": 1})])
    with refused(tp.SnapshotError, "the function <lambda>", "not found again"):
        edited(engine, counted(CHANGES), evolve=True)
    engine.advance("s", 6)
    assert finished(*edited(engine, counted(CHANGES), evolve=True)) == [(0, 10, 1)]


def test_results_of_a_source_without_an_id_cannot_change_their_columns():
    engine = after(CHANGES, [Insert(0, 5, {"v": 1})], emit="eager")
    with refused(tp.SnapshotError, "cannot be taken back", "id="):
        edited(engine, CHANGES.select(w="v"), "eager", evolve=True)
    engine, query = edited(engine, CHANGES.where(col("v") > 1), "eager")
    engine.push("s", [Insert(1, 5, {"v": 1}), Retract(0, 5, 3, {"v": 1})])
    assert list(query.read()) == [Retract(0, 5, 3, {"v": 1})]


def test_an_edit_of_one_query_leaves_another_that_shared_its_state():
    engine, restored = tp.Engine(), tp.Engine()
    for name in "ab":
        engine.start(counted(POINTS.where(col("t") > 0) if name == "a" else POINTS), name=name)
    engine.start(counted(POINTS), name="c")
    engine.push("s", at(0, 1))
    streams = {"a": POINTS, "b": POINTS, "c": POINTS.where(col("t") > 5)}
    queries = [restored.start(counted(stream), name=name) for name, stream in streams.items()]
    restored.restore(engine.snapshot(), evolve=True)
    restored.push("s", at(2))
    assert [finished(restored, query) for query in queries] == [[(0, 10, 2)], [(0, 10, 3)], [(0, 10, 2)]]


def test_a_query_that_extends_another_shares_its_operators():
    engine, restored = tp.Engine(), tp.Engine()
    engine.start(BY_KEY, name="counts")
    engine.push("s", at(1, 2, k="a"))
    query = restored.start(BY_KEY.where(col("n") > 2).where(col("k") == "a").select("n"), name="large")
    restored.start(BY_KEY, name="counts")
    restored.start(counted(tp.points("other", time="t")), name="other")
    restored.restore(engine.snapshot())
    assert state(restored) == state(engine)
    restored.push("other", at(1))
    assert finished(restored, query, at(3, k="a")) == [(0, 10, 3)]


@pytest.mark.parametrize(("cti", "expected"), [(5, [(0, 20, 3), (20, 40, 1)]), (12, [(20, 40, 1)])])
def test_a_window_over_a_running_one_lacks_only_what_that_had_given(cti, expected):
    engine, restored = tp.Engine(), tp.Engine()
    engine.start(counted(POINTS), name="tens")
    engine.push("s", [*at(1, 13), Cti(cti)])
    restored.start(counted(POINTS), name="tens")
    query = restored.start(counted(POINTS).window(tp.Tumbling(20)).aggregate(n=agg.sum("n")), name="twenties")
    restored.restore(engine.snapshot())
    assert sum("window Tumbling(10" in each["operator"] for each in restored.stats()["operators"]) == 1
    assert finished(restored, query, at(14, 25)) == expected


def test_a_row_that_the_new_formula_fails_on_is_set_aside_by_a_service():
    rejected = []
    engine, restored = DurableEngine(), DurableEngine(on_reject=rejected.append)
    engine.start(EDGES.select("v"), name="q")
    engine.push("s", [*at(1, k="a", v=0), *at(1, k="b", v=2), Cti(5)])
    query = restored.start(EDGES.select(v=tp.call(lambda v: 4 // v, "v")), name="q")
    restored.restore(engine.snapshot())
    assert [each.reason for each in rejected] == ["failed"]
    assert finished(restored, query) == [(1, None, 2)]


def test_a_paused_query_catches_up_with_edits_and_tables_that_it_missed():
    def run(saved, stream, name, pushes, *, pauses=False):
        engine = DurableEngine()
        query = engine.start(stream.join(tp.table("names"), on="k").select("v", "name"), "eager", name="q")
        engine.start(CHANGES.join(tp.table("names"), on="k").select("v"), name="other")
        if pauses:
            engine.pause(query)
        tables = {"names": [{"k": 1, "name": name}]}
        engine.restore(saved, evolve=True, tables=tables) if saved else engine.push("names", tables["names"])
        engine.push("s", pushes)
        return engine.snapshot(), query

    one, two, large = {"k": 1, "v": 1}, {"k": 1, "v": 2}, CHANGES.where(col("v") > 1)
    saved, _ = run(None, CHANGES, "old", [Insert(0, None, one)])
    saved, _ = run(saved, large, "old", [Insert(1, 9, one)])
    saved, _ = run(saved, large, "new", [Retract(0, None, 5, one), Cti(2)], pauses=True)
    _, query = run(saved, large, "new", [Insert(3, 4, two)])
    assert rows(tp.history(query.read())) == [(0, 5, 1, "old"), (3, 4, 2, "new")]


class TestTables:
    JOINED = POINTS.join(tp.table("names"), on="k").select("name")

    def running(self, names):
        engine, query = started(self.JOINED)
        engine.push("names", names)
        engine.push("s", at(1, k=1))
        query.read()
        return engine

    def test_equal_rows_change_nothing(self):
        names = [{"k": 1, "name": "a"}, {"k": 2, "name": "b"}]
        engine = self.running(names)
        assert (
            edited(engine, self.JOINED, tables={"names": names[::-1]})[0].snapshot()
            == edited(engine, self.JOINED)[0].snapshot()
        )

    def test_other_rows_serve_later_events_and_late_starters(self):
        names = [{"k": 1.0, "name": "new", "more": 1}]
        engine, query = edited(self.running([{"k": 1, "name": "old"}]), self.JOINED, tables={"names": names})
        late = engine.start(POINTS.join(tp.table("names"), on="k").select("more"))
        assert [finished(engine, query, at(2, k=1)), finished(engine, late)] == [[(2, 3, "new")], [(2, 3, 1)]]

    def test_it_may_become_empty(self):
        engine, query = edited(self.running([{"k": 1, "name": "old"}]), self.JOINED, tables={"names": []})
        assert finished(engine, query, at(2, k=1)) == []

    def test_a_column_that_was_pruned_is_there_again(self):
        stream = POINTS.join(tp.table("names"), on="k").select(name="other")
        engine, query = edited(self.running([{"k": 1, "name": "a", "other": "b"}]), stream)
        assert finished(engine, query, at(2, k=1)) == [(2, 3, "b")]

    def test_a_new_query_gets_a_new_table(self):
        engine, restored = tp.Engine(), tp.Engine()
        engine.start(POINTS, name="old")
        engine.push("s", at(1, k=1))
        query = restored.start(self.JOINED, name="new")
        restored.restore(engine.snapshot(), tables={"names": [{"k": 1, "name": "a"}]})
        assert finished(restored, query, at(2, k=1)) == [(2, 3, "a")]

    def test_only_a_table_takes_rows(self):
        with refused(tp.QueryError, "'s' is no table"):
            edited(self.running([{"k": 1, "name": "a"}]), self.JOINED, tables={"s": at(1)})


@pytest.mark.parametrize("emit", ["final", "eager"])
class TestFormat1:
    def restored(self, name, stream, emit, **options):
        engine = tp.Engine()
        query = engine.start(stream, emit, name=name)
        engine.restore(lzma.decompress((HERE / f"format-1/snapshots/{name}.{emit}.xz").read_bytes()), **options)
        for source, data in halves(QUERIES[name])[1].items():
            engine.push(source, data)
        engine.finish()
        return tp.history(query.read())

    def test_an_added_filter_is_found(self, emit):
        before, condition = self.restored("hopping", QUERIES["hopping"], emit), col("_start") < 0
        assert 0 < len(self.restored("hopping", QUERIES["hopping"].where(condition), emit)) < len(before)

    def test_a_table_may_be_given(self, emit):
        stream = QUERIES["table-join"]
        tables = {name: data for name, data in halves(stream)[0].items() if name not in halves(stream)[1]}
        assert tables
        assert self.restored("table-join", stream, emit, tables=tables) == self.restored("table-join", stream, emit)

    def test_what_it_cannot_tell_needs_a_run_without_the_edit(self, emit):
        with refused(tp.SnapshotError, "Run once unedited first"):
            self.restored("hopping", counted(POINTS), emit)


@pytest.mark.parametrize("source", [CHANGES, NAMED])
def test_new_code_under_an_old_name_is_refused_while_its_events_can_be_retracted(source):
    def triple(v: int) -> int:
        return 3 * v

    def summed(function):
        return source.select(x=tp.call(function, "v")).window(tp.Tumbling(100)).aggregate(x=agg.sum("x"))

    engine, payload = after(summed(double), [Insert(1, 25, {"v": 1, "id": 1})]), {"v": 1, "id": 1}
    changes = [Retract(1, 25, 5, payload), Insert(2, 3, {"v": 10, "id": 2})]
    assert finished(*edited(engine, summed(triple), evolve=True), changes) == [(0, 100, 32)]
    triple.__name__ = "double"
    with pytest.raises(tp.SnapshotError, match="other code in the function 'double'"):
        edited(engine, summed(triple), evolve=True)
    engine.advance("s", 30)
    assert finished(*edited(engine, summed(triple))) == [(0, 100, 2)]
