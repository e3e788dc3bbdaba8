"""`per_key=True`: what the property tests cannot show."""

import contextlib
import random
import sqlite3
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest

import temporal as tp
from adapters.runner import GrowingFile, Runner
from adapters.sql import SqlSink
from temporal import agg, col
from temporal.model.time import INFINITY
from temporal.operators.state import keyed_timers
from temporal.operators.state.keyed_timers import KeyedTimers, ValueCtis
from tests.adapters.micro_batches import Host
from tests.properties import modules
from tests.properties.window_types import Frames
from tests.temporal.support import at, counted, output_cti, quiet, refused, rows, started, state

PER_KEY = {"progress_by": "k", "per_key": True}
READINGS = tp.points("s", time="t", partitions=["quick", "slow"], **PER_KEY)
COUNTS = counted(READINGS.group_by("k"))


def given(query, *names):
    return sorted(rows(tp.history(query.read()).select(names or ["k", "_start"])), key=repr)


def late(engine):
    return engine.stats()["sources"]["s"]["late"]


def test_devices_that_upload_seldom_hold_back_no_other_and_lose_no_row():
    source = tp.points("s", time="t", partitions=range(20), **PER_KEY)
    query, sent = counted(source.group_by("k")).group_by("k").with_columns(before=col("n").lag()), []
    engine, running = started(query)
    for minute in range(0, 721, 10):
        push = [{"t": minute, "k": device} for device in range(2, 20)]
        if minute in (360, 720):
            push += [{"t": t, "k": device} for device in (0, 1) for t in range(minute - 360, minute, 10)]
        engine.push("s", push)
        sent += push
        quick = [row for row in given(running) if row[0] >= 2]
        assert sorted(quick) == [(device, minute - 10) for device in range(2, 20) if minute]
        assert state(engine) <= 20 * 8
    assert (late(engine), output_cti(engine, running)) == (0, 710)


@quiet
def test_a_value_that_is_first_seen_late_goes_by_the_sources_cti():
    engine, query = started(counted(tp.points("s", time="t", **PER_KEY).group_by("k")))
    engine.push("s", [*at(20, k="a"), *at(50, k="b"), *at(19, 21, 35, k=None), *at(49, k="b")])
    assert (late(engine), given(query)) == (2, [(None, 20)])


@quiet
def test_an_idle_value_is_passed_by_the_sources_cti():
    engine, query = started(counted(tp.points("s", time="t", idle=30, **PER_KEY).group_by("k")))
    engine.push("s", [*at(1, k="a"), *at(1, 25, k="b")])
    assert given(query) == [("b", 0)]
    engine.push("s", [*at(32, k="b"), *at(5, k="a")])
    assert (late(engine), given(query)) == (1, [("a", 0), ("b", 20)])


@quiet
@pytest.mark.parametrize("options", [{}, {"max_jump": 100}])
def test_a_stray_time_makes_no_row_of_its_value_late(options):
    engine, query = started(counted(tp.points("s", time="t", **PER_KEY, **options).group_by("k")))
    engine.push("s", [*at(1, k="a"), *at(1, 10**12, 2, 12, k="b")])
    assert (late(engine), given(query, "k", "n")) == (0, [("b", 2)])


@quiet
def test_the_row_that_confirms_a_jump_moves_its_value_only_to_its_own_time():
    engine, _ = started(counted(tp.points("s", time="t", partitions=list("abc"), **PER_KEY).group_by("k")))
    engine.push("s", [*at(1, k="a"), *at(*[10**12 + 9] * 10, k="a"), *at(10**12, 10**12 + 1, k="b")])
    assert late(engine) == 0


def test_a_refused_push_moves_no_value():
    engine, query = started(counted(tp.points("s", time="t", late="error", **PER_KEY).group_by("k")))
    engine.push("s", [*at(1, k="a"), *at(1, k="b")])
    before = engine.snapshot()
    with pytest.raises(tp.LateError):
        engine.push("s", [*at(5, k="c"), *at(50, 40, k="a")])
    assert engine.snapshot() == before
    engine.push("s", at(2, 10, k="a"))
    assert given(query, "k", "n") == [("a", 2)]


@quiet
def test_the_ctis_of_whole_numbers_outlast_their_widening():
    engine, query = started(counted(tp.points("s", time="t", **PER_KEY).group_by("k")))
    engine.push("s", [*at(1, k=1), *at(1, 25, k=2)])
    engine.push("s", [*at(3, k=0.5), *at(4, 31, k=2.0)])
    assert (late(engine), given(query)) == (1, [(2.0, 0), (2.0, 20)])


def test_a_union_of_two_types_settles_each_value_when_both_inputs_have():
    narrow, wide = (
        tp.points(name, time="t", schema={"t": int, "k": kind}, **PER_KEY) for name, kind in (("s", int), ("o", float))
    )
    engine, query = started(counted(narrow.union(wide).group_by("k")))
    engine.push("s", [*at(1, k=1), *at(1, 35, k=2)])
    engine.push("o", [*at(1, k=1.0), *at(12, k=2.0)])
    assert given(query) == [(2.0, 0)]
    engine.advance("o", 30)
    assert given(query) == [(2.0, 10)]


def test_queries_that_share_slices_and_one_that_starts_late_are_each_settled_by_key():
    engine, tens = started(COUNTS)
    fives = engine.start(counted(READINGS.group_by("k"), tp.Tumbling(5)), "speculative")
    engine.push("s", [*at(1, k="slow"), *at(1, 7, k="quick")])
    later = engine.start(counted(READINGS.group_by("k"), tp.Tumbling(20)))
    engine.push("s", [*at(2, k="slow"), *at(21, 45, k="quick")])
    assert given(tens) == [("quick", 0), ("quick", 20)]
    assert given(fives) == [("quick", 0), ("quick", 20), ("quick", 5), ("slow", 0)]
    assert given(later) == [("quick", 20)]


@pytest.mark.parametrize(
    "step",
    [
        lambda groups: groups.window(tp.Rows(3)).aggregate(n=agg.count()),
        lambda groups: groups.window(tp.Band(0, None)).aggregate(n=agg.sum("t")),
        lambda groups: groups.scan(modules.Previous),
    ],
)
def test_a_quick_value_frees_its_state_while_another_is_silent(step):
    source = tp.changes("s", id="t", partitions=["quick", "slow"], **PER_KEY)
    engine, _ = started(step(source.group_by("k")))
    for first in range(0, 60_000, 3_000):
        times = np.arange(first, first + 3_000)
        engine.push(
            "s",
            pa.table({"_start": times, "_end": times + 1, "t": times, "v": times, "n": times, "k": ["quick"] * 3_000}),
        )
    assert state(engine) < 30_000


@pytest.mark.parametrize("build", [lambda s: s.to_edges("k"), lambda s: counted(s.group_by("k"), Frames)])
def test_state_grows_no_more_than_for_one_key_alone(build):
    def growth(source):
        (engine, _), sizes = started(build(source)), []
        for time in range(60):
            engine.push("s", at(time, k="quick", v=time % 2 * 9, n=time % 2))
            sizes.append(state(engine, "state_bytes"))
        return np.median(np.diff(sizes))  # of a usual push, in which no array doubles

    assert growth(READINGS) <= growth(tp.points("s", time="t", lateness=0))


def test_a_runner_writes_rows_that_are_ahead_of_the_cti_once(tmp_path):
    def written(lines):
        with (tmp_path / "s.csv").open("a") as file:
            file.write(lines)
        sink = SqlSink(f"sqlite:///{tmp_path}/out.db", "counts")
        Runner(COUNTS, GrowingFile(tmp_path / "s.csv"), sink, tmp_path / "state").run("idle")
        with contextlib.closing(sqlite3.connect(tmp_path / "out.db")) as database:
            return database.execute("select k, _start, n from counts order by 1, 2").fetchall()

    assert written("t,k\n2,quick\n15,quick\n") == [("quick", 0, 1)]
    assert written("1,slow\n5,slow\n12,slow\n21,quick\n") == [("quick", 0, 1), ("quick", 10, 1), ("slow", 0, 2)]


def edited(old, new, first, second, **options):
    engine = tp.Engine()
    before = engine.start(old, name="q")
    engine.push("s", first)
    early, snapshot = given(before), engine.snapshot()
    engine = tp.Engine()
    after = engine.start(new, name="q")
    engine.restore(snapshot, **options)
    engine.push("s", second)
    engine.finish()
    return early, given(after), late(engine)


def test_an_edit_does_not_give_a_values_final_results_again():
    scan = READINGS.group_by("k").scan(modules.Previous)
    first = [*at(1, k="slow", v=1, n=0), *at(5, 6, 6, k="quick", v=2, n=0)]
    early, rest, _ = edited(scan, scan.with_columns(more=1), first, [], evolve=True)
    assert (early, rest) == ([("quick", 5)], [("quick", 6), ("quick", 6), ("slow", 1)])


@quiet
def test_more_lateness_takes_no_values_cti_back():
    patient = tp.points("s", time="t", partitions=["quick", "slow"], lateness=100, **PER_KEY)
    found = edited(COUNTS, counted(patient.group_by("k")), at(1, 15, k="quick"), at(16, 2, k="quick"))
    assert found == ([("quick", 0)], [("quick", 10)], 1)


def test_an_edit_that_changes_the_column_is_refused():
    changed = counted(READINGS.with_columns(k=col("k").fill_null("slow")).group_by("k"))
    with refused(tp.SnapshotError, "no longer reaches them unchanged"):
        edited(COUNTS, changed, at(1, 15, k="quick"), [], evolve=True)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_host_settles_by_key_across_its_stages(restarts):
    query = counted(counted(READINGS.union(READINGS.shift_time(1)).group_by("k", "v")).group_by("k"), tp.Tumbling(20))
    batches = [[*at(1, k="slow", v=0), *at(2, 15, k="quick", v=1)], at(25, k="quick", v=2), at(3, 22, k="slow", v=3)]
    tables, found = list(map(pa.Table.from_pylist, batches)), []
    host = Host(query, tables[0].schema, buckets=3)
    for table in [*tables, pa.Table.from_pylist(at(24, k="quick", v=0))]:
        host = Host(query, table.schema, buckets=3, states=host.states) if restarts else host
        found.append(rows(tp.history(host.run(table)).select(["k", "n"])))
    assert found == [[], [("quick", 2)], [("slow", 2)], []]
    assert host.counts["late"] == 1


def test_explain_says_which_operators_settle_by_key():
    plan = counted(READINGS.to_edges("k").group_by("k"), tp.Snapshot())
    assert plan.explain().count("settles each k by its own CTI") == 2
    assert "releases each result by the CTI of its k" in READINGS.to_edges("k").explain()
    assert counted(plan).explain().count("goes by the least CTI, not that of each k") == 1


def test_per_key_needs_a_column():
    with refused(tp.QueryError, "per_key=", "progress_by="):
        tp.points("s", time="t", per_key=True)
    with refused(tp.QueryError, "True or False", "progress_by="):
        tp.points("s", time="t", per_key="k")


def test_a_push_visits_only_the_groups_that_it_closes():
    engine, query = started(counted(tp.points("s", time="t", **PER_KEY).group_by("k", "v")))
    engine.push("s", pa.table({"t": [1] * 2_000, "k": np.arange(2_000) // 2, "v": np.arange(2_000) % 2}))
    with mock.patch.object(keyed_timers, "_refile", wraps=keyed_timers._refile) as refile:
        engine.push("s", at(10, k=7, v=0))
    assert given(query, "k", "v") == [(7, 0), (7, 1)]
    assert max(len(call.args[2]) for call in refile.call_args_list) == 2


def test_each_values_heap_gives_the_ids_that_are_due():
    draw, values = random.Random(0), ValueCtis(np.arange(300) % 3, np.zeros(3, np.int64))
    timers, times = KeyedTimers(values, 0, []), np.full(300, INFINITY)
    timers.reserve(300)
    for _ in range(200):
        ids = np.array(draw.sample(range(300), 20))
        times[ids] = [draw.choice([INFINITY, *range(1, 50)]) for _ in ids]
        timers.set(ids, times[ids])
        values.ctis = np.array([draw.randrange(50) for _ in range(3)])
        timers.pending.append(np.arange(3))
        assert timers.due(0).tolist() == np.flatnonzero(times <= values.ctis[values.of_id]).tolist()
        assert timers.earliest_of(np.arange(3)).tolist() == [times[value::3].min() for value in range(3)]
