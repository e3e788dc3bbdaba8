import lzma
from pathlib import Path

import pytest

import temporal as tp
import udm
from temporal import agg, col
from tests.temporal.support import INTERVALS, POINTS, at, counted, refused, rows, started, state


def seen_late(stream, before, after, emit="final", optimize=True):
    engine, _ = started(stream, emit, optimize=optimize)
    engine.push("s", before)
    late = engine.start(stream, emit)
    engine.push("s", after)
    engine.finish()
    return rows(tp.history(late.read()))


@pytest.mark.parametrize(("emit", "optimize"), [("final", True), ("final", False), ("eager", True)])
@pytest.mark.parametrize(
    ("stream", "expected"),
    [
        (counted(POINTS), [(20, 30, 2)]),
        (counted(POINTS, tp.Hopping(10, 5)), [(15, 25, 2), (20, 30, 2), (25, 35, 1)]),
        (counted(POINTS, tp.Session(3)), [(21, 24, 1), (28, 31, 1)]),
        (counted(POINTS, tp.Trailing(8)), [(14, 22, 2), (21, 29, 2)]),
        (counted(POINTS, tp.Count(2)), [(15, 22, 2), (21, 29, 2)]),
        (counted(POINTS.shift_time(10)), [(30, 40, 2)]),
        (counted(POINTS.with_duration(9)), [(30, 40, 1)]),
        (counted(counted(POINTS), tp.Tumbling(5)), [(20, 25, 1), (25, 30, 1)]),
    ],
)
def test_a_late_starter_reports_only_windows_that_it_saw_whole(stream, expected, emit, optimize):
    assert seen_late(stream, at(3, 12), at(11, 15, 21, 28), emit, optimize) == expected


def test_a_missed_interval_spoils_the_windows_that_it_is_a_member_of():
    before, after = [{"a": 1, "b": 25}], [{"a": 12, "b": 13}, {"a": 31, "b": 32}]
    assert seen_late(counted(INTERVALS), before, after) == [(30, 40, 1)]
    assert seen_late(counted(INTERVALS, members="start"), before, after) == [(10, 20, 1), (30, 40, 1)]


OTHERS = tp.points("o", time="t", schema={"t": int})
RATES = tp.edges("s", time="t", by="k", delete=col("x") < 0, lateness=0)
STORED = Path(__file__).parents[2] / "stored" / "format-1"


def asked_late(answers, before, after, asked):
    """The count that a late left join finds at each time that is asked."""
    engine, _ = started(POINTS)
    engine.push("s", at(*before))
    late = engine.start(OTHERS.join(answers, how="left").select(n=col("n").fill_null(0)))
    engine.push("s", at(*after))
    engine.push("o", at(*asked))
    assert "started late" not in engine.explain()
    engine.finish()
    return {start: n for start, _, n in rows(tp.history(late.read()))}


def test_a_left_join_gives_no_null_for_a_partner_that_it_missed():
    recent = counted(POINTS.with_duration(100), tp.Snapshot())
    assert asked_late(recent, range(50), [55, 250], [60, 150, 200, 300]) == {150: 1, 200: 0, 300: 1}


def test_a_left_join_waits_for_the_end_of_a_session_that_it_saw_in_part():
    sessions = counted(POINTS, tp.Session(3))
    assert asked_late(sessions, [1], [*range(3, 50), 70], [2, 40, 60, 71]) == {60: 0, 71: 1}


@pytest.mark.parametrize("restores", [False, True])
def test_a_late_starter_is_given_the_tables_and_open_edges(restores):
    names = tp.table("names")
    stream = OTHERS.join(RATES.drop("t")).join(names, on="k", how="left").drop("t")
    engine = tp.Engine()
    engine.start(RATES.join(names, on="k"), name="early")
    engine.push("names", [{"k": 1, "name": "one"}])
    engine.push("s", [*at(0, k=1, x=5), *at(1, k=2, x=6), *at(2, k=2, x=-1), *at(*range(3, 9000), k=3, x=7)])
    if restores:
        saved, engine = engine.snapshot(), tp.Engine()
    late = engine.start(stream, name="late")
    if restores:
        engine.restore(saved)
    engine.push("o", at(9000))
    engine.finish()
    assert sorted(rows(tp.history(late.read()))) == [(9000, 9001, 1, 5, "one"), (9000, 9001, 3, 7, None)]


def test_a_late_starter_can_join_open_edges_with_a_new_table():
    engine, _ = started(RATES)
    engine.push("s", at(0, k=1, x=5))
    late = engine.start(RATES.join(tp.table("names", schema={"k": int, "name": str}), on="k").select("name"))
    engine.push("names", [{"k": 1, "name": "one"}])
    engine.finish()
    assert rows(tp.history(late.read())) == [(0, None, "one")]


def test_the_edges_of_deleted_keys_are_not_retained():
    engine, query = started(RATES)
    query.stop()
    for first in range(0, 40_000, 2000):
        engine.push("s", [{"t": t, "k": t // 2, "x": -(t % 2)} for t in range(first, first + 2000)])
    assert len(engine.snapshot()) < 400_000


@pytest.mark.parametrize(
    "stream",
    [
        counted(POINTS, tp.Rows(2)),
        counted(POINTS.with_duration(None), tp.Snapshot()),
        counted(POINTS).fill(0),
        POINTS.to_edges(),
        POINTS.match("a b", contiguity="strict"),
    ],
)
def test_explain_says_what_counts_from_a_late_start(stream):
    engine, _ = started(POINTS)
    engine.push("s", at(1))
    assert "counts from" not in engine.explain()
    engine.start(stream)
    assert "counts from the query's start" in engine.explain()


def test_a_late_starter_of_format_1_carries_on():
    """It started after the points 3 and 12, and then saw 11, 15 and 21."""
    engine = tp.Engine()
    late = engine.start(counted(counted(POINTS, tp.Trailing(2)).merge_adjacent(), tp.Snapshot()), name="late")
    engine.restore(lzma.decompress((STORED / "late-starter.xz").read_bytes()))
    engine.push("s", at(28))
    engine.finish()
    assert rows(tp.history(late.read())) == [(14, 16, 1), (20, 22, 1), (27, 29, 1)]


def test_a_new_query_is_refused_a_table_that_format_1_did_not_keep():
    engine = tp.Engine()
    engine.start(POINTS.join(tp.table("names"), on="k"), name="new")
    with refused(tp.SnapshotError, "table 'names'", "another name"):
        engine.restore(lzma.decompress((STORED / "snapshots" / "table-join.final.xz").read_bytes()))


class Lifts(udm.AlgebraicUDA):
    commutative, calls = True, 0

    def lift(self, value):
        Lifts.calls += 1
        return value

    def combine(self, a, b):
        return a + b

    def lower(self, partial):
        if partial > 100:
            raise ValueError("too much")
        return partial


def test_each_event_is_lifted_once_however_many_windows_read_it():
    def total(spec, name):
        return POINTS.where(col("t") >= 0).window(spec).aggregate(**{name: agg.call(Lifts, "x")})

    engine, Lifts.calls = tp.Engine(), 0
    first, second = engine.start(total(tp.Tumbling(4), "a")), engine.start(total(tp.Session(2), "b"))
    engine.push("s", at(1, 2, 5, x=1))
    third = engine.start(total(tp.Hopping(6, 3), "c"))
    assert engine.explain().count("as above") == 2
    engine.push("s", at(6, 7, x=1))
    first.stop()
    engine.push("s", at(9, x=1))
    engine.finish()
    assert Lifts.calls == 6
    assert rows(tp.history(second.read())) == [(1, 4, 2.0), (5, 11, 4.0)]
    assert rows(tp.history(third.read())) == [(6, 12, 3.0), (9, 15, 1.0)]


def test_an_error_in_one_window_spares_the_queries_that_share_its_slices():
    engine = tp.Engine()
    small, large = (engine.start(POINTS.window(tp.Tumbling(n)).aggregate(x=agg.call(Lifts, "x"))) for n in (2, 4))
    engine.push("s", at(1, 3, x=60))
    engine.advance("s", 4)
    with refused(tp.TemporalError, "Lifts", "in window [0, 4)", "too much"):
        large.read()
    assert rows(tp.history(small.read())) == [(0, 2, 60.0), (2, 4, 60.0)]


@pytest.mark.parametrize("aggregate", [agg.sum("x"), agg.median("x")], ids=str)
def test_a_session_that_never_ends_stays_small(aggregate):
    engine, _ = started(tp.points("s", time="t", lateness=0).window(tp.Session(2)).aggregate(x=aggregate))
    sizes = []
    for first in range(0, 120_000, 1000):
        engine.push("s", at(*range(first, first + 1000), x=1))
        sizes.append(state(engine, "state_bytes"))
    assert state(engine) < 5
    assert max(sizes[80:]) <= 1.25 * max(sizes[:40])


def test_the_history_of_ctis_alone_has_the_columns():
    engine, query = started(counted(POINTS))
    engine.push("s", at(1))
    engine.advance("s", 5)
    assert tp.history(query.read()).column_names == ["_start", "_end", "n"]
