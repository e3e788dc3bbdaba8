import random
import threading
import warnings

import numpy as np
import pyarrow as pa
import pytest

import temporal as tp
from temporal import agg

pytestmark = pytest.mark.filterwarnings("ignore:.*rejected")


def fed(source, rows, size, restoring=False):
    """The starts that got in, the starts that were rejected, and the CTI."""
    accepted, rejected = [], []

    def fresh():
        engine = tp.Engine(on_reject=lambda found: rejected.extend(found.rows["t"].to_pylist()))
        return engine, engine.start(source)

    engine, query = fresh()
    for first in range(0, len(rows), size):
        engine.push("s", rows[first : first + size])
        accepted += [change.start for change in query.read() if isinstance(change, tp.Insert)]
        if restoring:
            snapshot = engine.snapshot()
            engine, query = fresh()
            engine.restore(snapshot)
    return accepted, sorted(rejected), engine.stats()["sources"]["s"]["cti"]


def by_the_rules(rows, lateness, partitions, idle):
    greatest, cti, accepted, rejected = dict.fromkeys(partitions), None, [], []
    for row in rows:
        (rejected if cti is not None and row["t"] < cti else accepted).append(row["t"])
        known = greatest.get(row["p"])
        greatest[row["p"]] = row["t"] if known is None else max(known, row["t"])
        newest = max(time for time in greatest.values() if time is not None)
        active = [
            time
            for time in greatest.values()
            if idle is None or newest - (rows[0]["t"] if time is None else time) <= idle
        ]
        if None not in active:
            cti = max(min(active) - lateness, -(10**9) if cti is None else cti)
    return accepted, sorted(rejected), cti


@pytest.mark.parametrize("seed", range(12))
def test_the_cti_follows_the_slowest_partition_at_any_batch_size(seed):
    rng = random.Random(seed)
    lags = {"a": 0, "b": rng.choice([0, 5, 40]), None: 3}
    rows = [{"t": n - lags[p] - rng.randrange(6), "p": p} for n in range(60) for p in [rng.choice(list(lags))]]
    partitions, idle = rng.choice([[], ["a", "b"], ["a", "silent"]]), rng.choice([None, 15])
    source = tp.points(
        "s", time="t", schema={"t": int, "p": str}, lateness=2, progress_by="p", partitions=partitions, idle=idle
    )
    expected = by_the_rules(rows, 2, partitions, idle)
    assert fed(source, rows, 1) == fed(source, rows, 60) == fed(source, rows, 7, restoring=True) == expected


def test_a_changes_source_follows_its_partitions_too():
    engine = tp.Engine()
    engine.start(tp.changes("s", progress_by="p", partitions=["a", "b"]))
    engine.push("s", [tp.Insert(9, None, {"p": "a"}), tp.Insert(4, 6, {"p": "b"}), tp.Insert(3, 5, {"p": "b"})])
    source = engine.stats()["sources"]["s"]
    assert (source["cti"], source["late"]) == (4, 1)


def test_options_about_partitions_need_their_column():
    with pytest.raises(tp.QueryError, match="progress_by"):
        tp.points("s", time="t", idle=5)


@pytest.mark.parametrize("size", [1, 3, 100])
def test_one_bad_clock_makes_no_later_row_late(size):
    source = tp.points("s", time="t", lateness=0, max_jump=50)
    rows = [{"t": t} for t in (1, 2, 10**6, 3, *[10**6] * 10, 4)]
    assert fed(source, rows, size, restoring=True) == ([1, 2, 3, 4], [10**6] * 11, 4)


@pytest.mark.parametrize("size", [1, 3, 100])
def test_eleven_rows_ahead_show_that_time_has_moved_on(size):
    source, times = tp.points("s", time="t", lateness=0, max_jump=50), [1, *range(500, 512)]
    assert fed(source, [{"t": t} for t in times], size, restoring=True) == (times, [], 511)


def test_a_row_that_is_still_held_at_the_end_is_reported():
    rejected = []
    feed = [{"t": 1}, {"t": 999}]
    output = list(tp.run(tp.points("s", time="t", max_jump=5), feed, on_reject=rejected.append))
    assert tp.history(output)["t"].to_pylist() == [1]
    assert [(each.reason, each.rows["t"].to_pylist()) for each in rejected] == [("invalid", [999])]


def test_a_heartbeat_leaves_a_source_alone_while_it_speaks():
    now = 100
    engine = tp.Engine()
    engine.start(tp.points("s", time="t", unit="s"))
    heartbeat = tp.Heartbeat(engine, "s", "5s", clock=lambda: now)
    for now in range(100, 120, 4):
        engine.push("s", [{"t": now}])
        heartbeat.beat()
    assert engine.stats()["sources"]["s"]["cti"] is None
    now = 130
    heartbeat.beat()
    assert engine.stats()["sources"]["s"]["cti"].timestamp() == 125


def test_a_heartbeat_thread_closes_windows():
    closed, engine = threading.Event(), tp.Engine()
    counts = tp.points("s", time="t", unit="s").window(tp.Tumbling("1s")).aggregate(n=agg.count())
    engine.start(counts, sink=lambda changes: any(isinstance(c, tp.Insert) for c in changes) and closed.set())
    engine.push("s", [{"t": 5}])
    ticks = iter(range(10**9))
    with tp.Heartbeat(engine, "s", "3s", every="1ms", clock=lambda: next(ticks)):
        assert closed.wait(120)


def test_a_heartbeat_refuses_an_integer_clock():
    engine = tp.Engine()
    engine.start(tp.points("s", time="t", schema={"t": int}))
    with pytest.raises(tp.QueryError, match="wall clock"):
        tp.Heartbeat(engine, "s", "1s").beat()


def test_a_query_that_waits_for_a_cti_warns_once_and_names_the_source():
    fast, slow = (tp.points(name, time="t", schema={"t": int}, lateness=0) for name in ("fast", "slow"))
    engine = tp.Engine()
    engine.start(fast.union(slow).window(tp.Tumbling(5)).aggregate(n=agg.count()))
    engine.start(fast.union(slow))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for t in range(40):
            engine.push("fast", [{"t": t}])
    assert ["'query 1'" in str(each.message) and "'slow'" in str(each.message) for each in caught] == [True]


def test_a_cti_that_closes_many_groups_is_worked_off_in_parts_with_the_cti_last():
    groups, calls, engine = 150_000, [], tp.Engine()

    def sink(changes):
        calls.append((changes.table["_kind"].to_pylist(), engine.stats()["operators"][-3]["state_rows"]))

    engine.start(tp.points("s", time="t").group_by("k").window(tp.Tumbling(10)).aggregate(n=agg.count()), sink=sink)
    engine.push("s", pa.table({"t": np.zeros(groups, int), "k": np.arange(groups)}))
    engine.advance("s", 10)
    assert max(len(kinds) for kinds, _ in calls) <= 65_536
    assert [kind for kinds, _ in calls for kind in kinds] == ["insert"] * groups + ["cti"]
    assert calls[0][1] > calls[1][1] > calls[-1][1] == 0
